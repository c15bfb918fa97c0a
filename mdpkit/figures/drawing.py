"""Draws each kind of chart. No two series differ by colour alone, so that a figure can be read in grey."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Patch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter, MaxNLocator

from mdpkit._support.formatting import joined
from mdpkit.evaluation.footnotes import BREAKS
from mdpkit.figures.charts import Chart, Dots, Lines, Map, Matrix, Panels, Paths, Series, Tradeoff
from mdpkit.figures.scales import as_percent, cell_ticks, is_whole, number_axis, scale_axes
from mdpkit.figures.tables import SYMBOLS, Marks, Uncertain, evenly

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#AA4499", "#B8860B", "#333333", "#56B4E9")
_MARKERS = "os^DvPX<"
_DASHES = ("-", (0, (4, 1.5)), (0, (5, 1.2, 1, 1.2)), (0, (2, 1)), (0, (7, 2)), (0, (4, 1, 1, 1, 1, 1)))
_REFERENCE: dict[str, Any] = {"color": "black", "linestyle": (0, (1, 1.3)), "linewidth": 1.1, "zorder": 1.9}
_FILLS = [("#E3E3E3", ""), ("#9ECAE1", "////"), ("#0B4F8A", ""), ("#FDD49E", "...."), ("#D55E00", "\\" * 4)]
_FILLS += [("#A1D99B", "xxxx"), ("#969696", ""), ("#DADAEB", "||||")]
_LETTERS_TO_AN_INCH = 16
_LEGEND_ROW_INCHES = 0.15
_FOOTNOTE_LETTERS_TO_AN_INCH = 23
_FOOTNOTE_ROW_INCHES = 0.105
_MOST_MARKERS = 12


def _style(number: int) -> dict[str, Any]:
    return {"color": _COLOURS[number % len(_COLOURS)], "linestyle": _DASHES[number % len(_DASHES)]}


def _marker(number: int, points: int) -> dict[str, Any]:
    every = math.ceil(points / _MOST_MARKERS)
    spacing = {"markevery": (number % every, every)} if every > 1 else {}
    return {"marker": _MARKERS[number % len(_MARKERS)], "markerfacecolor": "white", **spacing}


def _look(series: Series, number: int, points: int) -> dict[str, Any]:
    """An algorithm's own, or else the next in turn."""
    own, dashes = series.look or (number, number)
    return _style(own) | _marker(own, points) | {"linestyle": _style(dashes)["linestyle"]}


def _wrapped(text: str, inches: float) -> str:
    return textwrap.fill(text, int(inches * _LETTERS_TO_AN_INCH))


def _footnotes(chart: Chart) -> Marks:
    marks = Marks()
    of_points = (part.notes for part in getattr(chart, "series", ()))
    for notes in (*chart.footnotes.values(), *of_points, getattr(chart, "notes", ())):
        marks.letters_for(notes)
    return marks


def _marked(chart: Chart, label: str) -> str:
    return _footnotes(chart).marked(label, chart.footnotes.get(label, ()))


def _title(chart: Chart, labels: Sequence[str]) -> str:
    """It names whatever has a footnote and is not in the legend, as the policy of a map."""
    shown = [*labels, *(entry[0] for entry in getattr(chart, "entries", ()))]
    shown += [line.label for line in getattr(chart, "series", ()) if line.is_level or isinstance(chart, Matrix)]
    unnamed = [label for label, notes in chart.footnotes.items() if notes and label not in shown]
    return joined(*(_marked(chart, label) for label in unnamed), "" if chart.title in unnamed else chart.title)


def _add_footnotes(figure: Figure, chart: Chart) -> None:
    letters = int(figure.get_figwidth() * _FOOTNOTE_LETTERS_TO_AN_INCH)
    notes = [f"[{mark}] {note}" for note, mark in _footnotes(chart).explained.items()]
    lines = [line for note in notes for line in textwrap.wrap(note, letters, subsequent_indent=" " * 5)]
    if lines:
        figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=6)
        figure.set_figheight(figure.get_figheight() + _FOOTNOTE_ROW_INCHES * len(lines))


def _finish(figure: Figure, axes: Axes, chart: Chart, handles: Sequence[Any], labels: Sequence[str]) -> None:
    width = figure.get_figwidth()
    for each in figure.axes if isinstance(chart, Panels) else [axes]:
        scale_axes(each, chart)
    axes.set_xlabel(_wrapped(chart.x_label, width - 0.5))
    if chart.y_label:
        axes.set_ylabel(_wrapped(chart.y_label, 2.1))
    figure.axes[0].set_title(_wrapped(_title(chart, labels), width - 0.5))
    _add_footnotes(figure, chart)
    if any(labels):
        labels = [_wrapped(_marked(chart, label), width - 0.3) for label in labels]
        columns = max(1, min(len(labels), int(width * 1.2 * _LETTERS_TO_AN_INCH / (max(map(len, labels)) + 9))))
        rows = math.ceil(len(labels) / columns)
        figure.legend(handles, labels, loc="outside upper center", ncols=math.ceil(len(labels) / rows))
        figure.set_figheight(figure.get_figheight() + _LEGEND_ROW_INCHES * rows)


def _finite(errors: Sequence[float]) -> np.ndarray:
    return np.where(np.isfinite(errors), errors, np.nan)


def _visible(errors: Sequence[float], values: Sequence[float]) -> np.ndarray:
    """An exact value's bar would be only its caps."""
    return np.where(np.greater(errors, 1e-6 * np.abs(values)), _finite(errors), np.nan)


def _mark_notes(axes: Axes, points: Iterable[tuple[float, float, str]]) -> None:
    for x, y, note in points:
        if note and math.isfinite(x) and math.isfinite(y):
            mark = axes.annotate(SYMBOLS[note], (x, y), (1.5, 2), textcoords="offset points", color="#C00000")
            mark.set(fontweight="bold", in_layout=False)
            axes.margins(y=0.1)  # so that the mark of the highest point stays inside


@singledispatch
def draw(chart: Chart, figure: Figure) -> None:
    raise TypeError(chart)


@draw.register
def _lines(chart: Lines, figure: Figure) -> None:
    axes = figure.subplots()
    handles: dict[str, Any] = {}
    heights: list[float] = []
    for number, series in enumerate(sorted(chart.series, key=lambda line: line.is_reference)):
        label = (series.is_reference and chart.reference_label) or series.label
        if _is_far_off(chart, series):
            label = f"{_marked(chart, label)} (at {series.y[0]:.3g})"
            (handles[label],) = axes.plot([], [], **_look(series, number, 1))
            continue
        handles[label] = _line(axes, chart, series, number)
        heights += [*series.y, *series.runs]
        _mark_notes(axes, zip(handles[label].get_xdata(), series.y, series.notes, strict=False))
    if chart.ticks:
        axes.set_xticks(range(len(chart.ticks)), chart.ticks)
        if sum(map(len, chart.ticks)) > 12 * figure.get_figwidth():
            axes.set_xticks(range(len(chart.ticks)), chart.ticks, rotation=30, ha="right")
        axes.set_xlim(-0.5, len(chart.ticks) - 0.5)
    else:
        number_axis(axes, [x for series in chart.series for x in series.x])
    if chart.is_share:
        axes.yaxis.set_major_formatter(as_percent)
    if any(series.runs for series in chart.series):
        chart = replace(chart, y_runs=heights)
    _finish(figure, axes, chart, list(handles.values()), list(handles))


def _is_far_off(chart: Lines, level: Series) -> bool:
    """Whether a baseline would squash the curves. The legend then gives its value."""
    if not level.is_level or chart.log_y or chart.y_limits != (None, None):
        return False
    heights = np.array([y for series in chart.series if not series.is_level for y in series.y], float)
    if not len(heights := heights[np.isfinite(heights)]):
        return False
    reach = max(2 * np.ptp(heights), 0.3 * np.abs(heights).min())
    is_below, is_above = level.y[0] < heights.min() - reach, level.y[0] > heights.max() + reach
    return (is_below and chart.sign >= 0) or (is_above and chart.sign <= 0)


def _line(axes: Axes, chart: Lines, series: Series, number: int) -> Any:
    x = np.array(series.x, float)
    y = np.array(series.y, float)
    if series.is_reference:
        style = dict(_REFERENCE)
        if chart.ticks or len(x) == 1:
            style |= {"linestyle": "", "marker": "_", "markersize": 24}
        return axes.plot(x, y, **style)[0]
    is_sparse = len(chart.series) == 1 and len(x) <= 2 * _MOST_MARKERS
    style = _look(series, number, 1 if is_sparse else len(x))
    if chart.ticks:  # nothing lies between two names, so no line joins them
        count = sum(not line.is_reference for line in chart.series)
        x = x + 0.5 * (number - (count - 1) / 2) / count
        style = _look(series, number, 1) | {"linestyle": ""}
    (line,) = axes.plot(x, y, drawstyle="steps-post" if chart.style == "steps" else "default", **style)
    if series.error is not None and (chart.style == "bands" or len(x) > 2 * _MOST_MARKERS) and not chart.ticks:
        error = _finite(series.error)
        axes.fill_between(x, y - error, y + error, color=style["color"], alpha=0.18, linewidth=0)
    elif series.error is not None:
        axes.errorbar(x, y, _finite(series.error), fmt="none", color=style["color"], elinewidth=0.7, capsize=1.8)
    return line


@draw.register
def _tradeoff(chart: Tradeoff, figure: Figure) -> None:
    axes = figure.subplots()
    handles = {}
    for number, series in enumerate(chart.series):
        style = _look(series, number, 1)
        (handles[series.label],) = axes.plot(series.x, series.y, **style)
        errors = _visible(series.error or (), series.y), _visible(series.x_error, series.x)
        axes.errorbar(series.x, series.y, *errors, fmt="none", color=style["color"], elinewidth=0.7, capsize=1.8)
        _mark_notes(axes, zip(series.x, series.y, series.notes, strict=True))
    axes.margins(0.08, 0.12)
    _finish(figure, axes, chart, list(handles.values()), list(handles))
    _name_ends(axes, max(chart.series, key=lambda series: (len(set(series.x)), np.mean(series.y))))


def _name_ends(axes: Axes, series: Series) -> None:
    """So that a reader sees which way the sweep runs. Each name lies toward the middle, and off the line."""
    middle = np.mean(axes.get_xlim())
    for at in {0, len(series.x) - 1}:
        point = series.x[at], series.y[at]
        side = "left" if point[0] < middle else "right"
        neighbour = series.y[at - 1 if at else min(1, len(series.y) - 1)]
        offset = (0, 5) if point[1] >= neighbour else (0, -10)
        axes.annotate(series.places[at], point, offset, textcoords="offset points", ha=side, fontsize=6)


@draw.register
def _dots(chart: Dots, figure: Figure) -> None:
    figure.set_figheight(0.8 + 0.24 * len(chart.entries))
    axes = figure.subplots()
    names, values, errors = zip(*chart.entries, strict=True)
    for at, look in enumerate(chart.looks or [0] * len(names)):
        style: dict[str, Any] = _style(look) | _marker(look, 1) | {"linestyle": ""}
        axes.errorbar(values[at], at, xerr=_finite(errors[at : at + 1]), capsize=2, **style)
    axes.set_yticks(range(len(names)), [_wrapped(_marked(chart, name), figure.get_figwidth() / 2) for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    if chart.is_share:
        axes.xaxis.set_major_formatter(as_percent)
    _mark_notes(axes, zip(values, range(len(names)), chart.notes, strict=False))
    handles = {}
    if chart.reference:
        handles[chart.reference[0]] = axes.axvline(chart.reference[1], **_REFERENCE)
    _finish(figure, axes, chart, list(handles.values()), list(handles))


@draw.register
def _matrix(chart: Matrix, figure: Figure) -> None:
    figure.set_figheight(0.9 + 0.26 * len(chart.series))
    axes = figure.subplots()
    cells = np.ma.masked_invalid([series.y for series in chart.series])
    notes = np.array([series.notes for series in chart.series])
    best = (chart.sign * np.ma.masked_where(notes == BREAKS, cells)).max(axis=0)
    shortfall = np.ma.clip((best - chart.sign * cells) / np.abs(best), 0, None)
    worst = float(np.clip(shortfall.filled(0).max(), 0.01, 1))
    # Only the lighter part of the scale is used, on which black numbers can be read.
    image = axes.imshow(np.ma.minimum(shortfall, worst), "Oranges", vmin=0, vmax=1.6 * worst, aspect="auto")
    if chart.sign:
        figure.colorbar(image, format=FuncFormatter(as_percent), label="short of the best").ax.set_ylim(0, worst)
    numbers = evenly({place: Uncertain(value, 0.0) for place, value in np.ndenumerate(cells.filled(np.nan))}, digits=3)
    for (row, column), cell in numbers.items():
        text = cell.texts[0] + SYMBOLS.get(chart.series[row].notes[column], "")
        axes.text(column, row, text, ha="center", va="center", fontsize=7)
    axes.set_xticks(range(len(chart.ticks)), chart.ticks)
    axes.set_yticks(range(len(chart.series)), [_marked(chart, series.label) for series in chart.series])
    axes.grid(False)
    _finish(figure, axes, replace(chart, y_label=""), [], [])


@draw.register
def _panels(chart: Panels, figure: Figure) -> None:
    figure.set_figheight(max(2.0, 0.5 + 0.8 * len(chart.panels)))
    column = figure.subplots(len(chart.panels), sharex=True, squeeze=False)[:, 0]
    handles = {}
    for axes, (label, series) in zip(column, chart.panels, strict=True):
        for number, line in enumerate(series):
            style = _look(line, number, 1) | {"marker": "", "drawstyle": "steps-post", "linewidth": 0.9}
            (handles[line.label],) = axes.plot(line.x, line.y, **style)
        axes.set_ylabel(_wrapped(label, figure.get_figheight() / len(column) - 0.05))
        if ticks := series[0].ticks:
            axes.set_yticks(range(len(ticks)), ticks, fontsize=6)
            axes.set_ylim(-0.4, len(ticks) - 0.6)
        elif is_whole([y for line in series for y in line.y]):
            axes.yaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    figure.align_ylabels(column)
    number_axis(column[-1], chart.panels[0][1][0].x)
    _finish(figure, column[-1], chart, list(handles.values()), list(handles) if len(handles) > 1 else [])


@draw.register
def _paths(chart: Paths, figure: Figure) -> None:
    figure.set_figheight(min(figure.get_figwidth(), 4.5) - 0.3)
    axes = figure.subplots()
    handles = []
    for x, y, radius in chart.circles:
        axes.add_patch(Circle((x, y), radius, facecolor="#E6E6E6", edgecolor="#999999", linewidth=0.5, alpha=0.8))
    for track in chart.tracks:
        colour = _style(track.look[0])["color"] if track.look else "#777777"
        axes.plot(track.x, track.y, color=colour, linewidth=0.6, marker=".", markevery=[-1])
    for number, series in enumerate(chart.series):
        style = _look(series, number, max(1, len(series.x) * len(chart.series) // 4))
        handles += axes.plot(series.x, series.y, **style)
        axes.plot(series.x[:1], series.y[:1], marker=style["marker"], color=style["color"], markersize=5)
    labels = [series.label for series in chart.series]
    if chart.tracks:
        handles += axes.plot([], [], color="#777777", linewidth=0.6, marker=".")
        labels.append(chart.tracks_label)
    if chart.circles or chart.tracks:
        axes.set_aspect("equal", adjustable="box" if any(chart.x_limits + chart.y_limits) else "datalim")
    _finish(figure, axes, chart, handles, labels)


def _cells(is_own: np.ndarray) -> Path:
    """One outline for all, so that the hatching runs on from cell to cell."""
    corners = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])
    return Path.make_compound_path_from_polys(np.argwhere(is_own.T)[:, None] + corners)


@draw.register
def _map(chart: Map, figure: Figure) -> None:
    axes = figure.subplots()
    handles = []
    height, width = chart.cells.shape
    if height == 1 and chart.actions:
        figure.set_figheight(1.2 if len(chart.actions) <= len(_FILLS) else 2.0)
    if 0 < len(chart.actions) <= len(_FILLS):
        for number, (colour, hatch) in enumerate(_FILLS[: len(chart.actions)]):
            style: dict[str, Any] = {"facecolor": colour, "hatch": hatch, "edgecolor": "#444444"}
            axes.add_artist(PathPatch(_cells(chart.cells == number), linewidth=0, **style))
            handles.append(Patch(linewidth=0.4, **style))
    else:
        image = axes.imshow(chart.cells, "viridis", origin="lower", aspect="auto", interpolation="nearest")
        scale = figure.colorbar(image, label=chart.cell_label)
        if chart.actions:
            cell_ticks(scale.ax.yaxis, chart.actions)
    cell_ticks(axes.xaxis, chart.x_values)
    cell_ticks(axes.yaxis, chart.y_values)
    axes.set(xlim=(-0.5, width - 0.5), ylim=(-0.5, height - 0.5))
    axes.grid(False)
    _finish(figure, axes, chart, handles, chart.actions if handles else ())
