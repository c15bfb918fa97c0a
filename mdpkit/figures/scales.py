"""The scale, the ends and the ticks of an axis."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from mdpkit.errors import UsageError
from mdpkit.figures.charts import Chart, Dots, Map, Matrix

_MANY_CELLS = 30  # past this, ticks go at round numbers and not at cells
_ROOM = 0.25  # for intervals, on each side of the runs' range and as a share of it


def as_percent(share: float, _: Any) -> str:
    return f"{100 * share:.6g}%"


def is_whole(values: Sequence[float]) -> bool:
    return all(float(value).is_integer() for value in values)


def number_axis(axes: Axes, values: Sequence[float]) -> None:
    """Logarithmic for values that grow by about the same factor."""
    distinct = np.unique(values)
    if 3 <= len(distinct) <= 30 and distinct[0] > 0 and distinct[-1] >= 16 * distinct[0]:
        factors = np.diff(np.log(distinct))
        if factors.max() < 2.5 * factors.min():
            axes.set_xscale("log")
            axes.set_xticks(distinct[:: math.ceil(len(distinct) / 6)])
            axes.xaxis.set_minor_locator(NullLocator())
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    if axes.get_xscale() == "linear" and is_whole(values):
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    if is_whole(values) and distinct.max(initial=0) >= 1e4:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def scale_axes(axes: Axes, chart: Chart) -> None:
    is_grid = isinstance(chart, Map | Matrix)
    has_names = is_grid or bool(getattr(chart, "ticks", ())), is_grid or isinstance(chart, Dots)
    is_scaled = chart.log_x or chart.x_limits != (None, None), chart.log_y or chart.y_limits != (None, None)
    for name, is_named, is_set in zip("xy", has_names, is_scaled, strict=True):
        if is_named and is_set:
            raise UsageError(f"this figure has names or cells along {name}, so that takes no limits and no logarithm")
    for name in "x" * chart.log_x + "y" * chart.log_y:
        if not getattr(axes.dataLim, f"{name}1") > 0:
            raise UsageError("a logarithmic axis needs a value above 0, and this figure has none")
        axes.set(**{f"{name}scale": "log"})
    if chart.log_y and (top := axes.dataLim.y1) > axes.dataLim.minposy * 1e12:
        axes.set_ylim(top * 1e-12 / 2, top * 2)
    if chart.x_runs:
        axes.set_xlim(_clipped(axes.xaxis, axes.get_xlim(), chart.x_runs))
    if chart.y_runs:
        axes.set_ylim(_clipped(axes.yaxis, axes.get_ylim(), chart.y_runs))
    if chart.x_limits != (None, None):
        axes.set_xlim(*chart.x_limits)
    if chart.y_limits != (None, None):
        axes.set_ylim(*chart.y_limits)
    for axis in [axes.xaxis] * chart.log_x + [axes.yaxis] * chart.log_y:
        _log_ticks(axis, is_share=chart.is_share and (axis is axes.xaxis) == isinstance(chart, Dots))


def _clipped(axis: Axis, ends: tuple[float, float], runs: Sequence[float]) -> tuple[float, float]:
    """An interval over two seeds is 13 times their range, and would leave the means no room."""
    scale = axis.get_transform()
    places = scale.transform([run for run in runs if math.isfinite(run) and (run > 0 or axis.get_scale() != "log")])
    if not len(places) or not (room := _ROOM * np.ptp(places)):
        return ends
    low, high = scale.inverted().transform([places.min() - room, places.max() + room])
    return max(ends[0], low), min(ends[1], high)


def _log_ticks(axis: Axis, is_share: bool) -> None:
    """The usual labels are mathematics, which is turned off so that users' text stays text."""
    decades = np.ptp(np.log10(axis.get_view_interval()))
    axis.set_major_locator(MaxNLocator(4) if decades < 1 else LogLocator(subs=(1, 3) if decades < 2.5 else (1,)))
    is_large = max(axis.get_view_interval()) >= 1e4 and min(axis.get_view_interval()) >= 1
    numbers = EngFormatter(sep="") if is_large else FuncFormatter(lambda value, _: f"{value:g}")
    axis.set_major_formatter(as_percent if is_share else numbers)
    axis.set_minor_formatter(NullFormatter())


def _is_enough(values: Sequence[Any], digits: int) -> bool:
    """Whether rounding moves no tick by a noticeable part of a cell."""
    rounded = [float(f"{value:.{digits}g}") for value in values]
    return bool(np.abs(np.subtract(rounded, values)).max() <= np.ptp(values) / len(values) / 10)


def _are_even_reals(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return not is_whole(values.tolist()) and bool(steps[0] > 0 and np.allclose(steps, steps[0], rtol=1e-3, atol=0))


def cell_ticks(axis: Axis, values: Sequence[float | str]) -> None:
    is_text = any(isinstance(value, str) for value in values)
    if not is_text and len(values) > _MANY_CELLS and _are_even_reals(numbers := np.array(values, float)):
        ticks = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(numbers[0], numbers[-1])
        places = (ticks - numbers[0]) / (numbers[1] - numbers[0])
        is_inside = (places > -0.5) & (places < len(values) - 0.5)
        axis.set_ticks(places[is_inside], [f"{tick:.6g}" for tick in ticks[is_inside]])
        return
    most = 12 if is_text else 7
    step = next(n for n in (1, 2, 4, 5, 10, 20, 25, 50, math.ceil(len(values) / 5)) if len(values) <= n * most)
    at = range(values.index(0) % step if 0 in values else 0, len(values), step)
    size = 1 if is_text else max(abs(float(value)) for value in values)
    digits = next((n for n in (2, 3) if is_text or _is_enough(values, n)), 4)
    shown = EngFormatter(sep="") if not 1e-2 <= size < 1e4 else "{:g}".format
    axis.set_ticks(at, [str(values[n]) if is_text else shown(float(f"{values[n]:.{digits}g}")) for n in at])
