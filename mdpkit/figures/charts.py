"""The kinds of figure, as plain data. Each can list its numbers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, Literal, Self

import numpy as np

from mdpkit.figures.tables import Sheet

Limits = tuple[float | None, float | None]
_WORDED = (
    "x_label",
    "y_label",
    "title",
    "series",
    "tracks",
    "entries",
    "reference",
    "reference_label",
    "panels",
    "ticks",
    "cell_label",
    "tracks_label",
    "measure",
)


@dataclass(frozen=True)
class Series:
    label: str
    x: Sequence[float]
    y: Sequence[float]
    error: Sequence[float] | None = None  # half-widths of 95% intervals
    is_reference: bool = False  # such as the optimum
    ticks: Sequence[str] = ()  # the names of y = 0, 1, …, for a variable of symbols
    look: tuple[int, int] | None = None  # the number of its colour and marker, and that of its dashes
    is_level: bool = False  # a baseline across learning curves
    notes: Sequence[str] = ()  # for each point, a note on the constraints to mark it with, or nothing
    runs: Sequence[float] = ()  # the values behind y
    x_error: Sequence[float] = ()
    places: Sequence[str] = ()  # for each point, where in a sweep it lies


@dataclass(frozen=True, kw_only=True)
class Chart(ABC):
    x_label: str = ""
    y_label: str = ""
    title: str = ""
    is_share: bool = False  # what is measured is shown as a percentage
    footnotes: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by the label of what they are about
    log_x: bool = False
    log_y: bool = False
    x_limits: Limits = (None, None)
    y_limits: Limits = (None, None)
    x_runs: Sequence[float] = ()  # the values behind the means. An interval is clipped some way beyond them
    y_runs: Sequence[float] = ()

    @abstractmethod
    def table(self) -> Sheet: ...

    def reworded(self, change: Callable[[str], str]) -> Self:
        """With each label changed."""

        def changed(part: Any) -> Any:
            if isinstance(part, Series):
                return replace(part, label=change(part.label))
            if isinstance(part, list | tuple):
                return type(part)(map(changed, part))
            return change(part) if isinstance(part, str) else part

        worded = {name: changed(getattr(self, name)) for name in _WORDED if hasattr(self, name)}
        return replace(self, footnotes={change(label): notes for label, notes in self.footnotes.items()}, **worded)

    def table_with_footnotes(self) -> Sheet:
        table = self.table()
        if not (any(self.footnotes.values()) and "series" in table.headings):
            return table
        at = table.headings.index("series")
        rows = [(*row, "; ".join(self.footnotes.get(row[at], ()))) for row in table.rows]
        return Sheet([*table.headings, "footnotes"], rows)


def _with_notes(table: Sheet, notes: Sequence[str]) -> Sheet:
    if not any(notes):
        return table
    return Sheet(
        [*table.headings, "note"], [(*row, note) for row, note in zip_longest(table.rows, notes, fillvalue="")]
    )


def _named(values: Sequence[float], names: Sequence[str]) -> Sequence[float | str]:
    return [names[int(value)] for value in values] if names else values


@dataclass(frozen=True, kw_only=True)
class Lines(Chart):
    series: Sequence[Series]
    style: Literal["markers", "bands", "steps"] = "markers"
    ticks: Sequence[str] = ()  # the names of x = 0, 1, …, where x is no number
    reference_label: str = ""  # one entry in the legend for all the references
    sign: int = 0  # 1 if more is better and -1 if less is. A baseline that is better than the curves is always drawn

    def table(self) -> Sheet:
        has_errors = any(line.error is not None for line in self.series)
        rows = [
            (line.label, *cells[: 2 + has_errors])
            for line in self.series
            for cells in zip(_named(line.x, self.ticks), line.y, line.error or [np.nan] * len(line.x), strict=True)
        ]
        notes = [note for line in self.series for note in line.notes or [""] * len(line.x)]
        return _with_notes(Sheet(["series", self.x_label, self.y_label, "error"][: 3 + has_errors], rows), notes)


@dataclass(frozen=True, kw_only=True)
class Tradeoff(Chart):
    """Both coordinates are measured, so both have intervals."""

    series: Sequence[Series]

    def table(self) -> Sheet:
        rows = [
            (line.label, *cells)
            for line in self.series
            for cells in zip(line.places, line.x, line.x_error, line.y, line.error or (), strict=True)
        ]
        headings = ["series", "point", self.x_label, "x error", self.y_label, "y error"]
        return _with_notes(Sheet(headings, rows), [note for line in self.series for note in line.notes])


@dataclass(frozen=True, kw_only=True)
class Dots(Chart):
    """One value with its interval for each name. A reference is a line across them."""

    entries: Sequence[tuple[str, float, float]]
    reference: tuple[str, float] | None = None
    notes: Sequence[str] = ()  # as for a series
    looks: Sequence[int] = ()

    def table(self) -> Sheet:
        reference = [(*self.reference, np.nan)] if self.reference else []
        return _with_notes(Sheet(["series", self.x_label, "error"], [*self.entries, *reference]), self.notes)


@dataclass(frozen=True, kw_only=True)
class Matrix(Chart):
    """A row of numbers for each series, at x = 0, 1, …. Its `places` say what it learnt on.

    A cell is shaded by how far it falls short of the best in its column.
    """

    series: Sequence[Series]
    ticks: Sequence[str]
    measure: str
    sign: int  # 1 if more is better, -1 if less is, and 0 for no shading

    def table(self) -> Sheet:
        rows = [
            (line.label, *cells)
            for line in self.series
            for cells in zip(line.places, self.ticks, line.y, line.error or (), strict=True)
        ]
        headings = ["series", self.y_label, self.x_label, self.measure, "error"]
        return _with_notes(Sheet(headings, rows), [note for line in self.series for note in line.notes])


@dataclass(frozen=True, kw_only=True)
class Panels(Chart):
    """Quantities over time. Each panel has a label and its series."""

    panels: Sequence[tuple[str, Sequence[Series]]]

    def table(self) -> Sheet:
        rows = [
            (label, line.label, x, y)
            for label, series in self.panels
            for line in series
            for x, y in zip(line.x, _named(line.y, line.ticks), strict=True)
        ]
        return Sheet(["quantity", "series", self.x_label, "value"], rows)


@dataclass(frozen=True, kw_only=True)
class Paths(Chart):
    series: Sequence[Series]
    tracks: Sequence[Series] = ()  # of other things that move
    tracks_label: str = ""
    circles: Sequence[tuple[float, float, float]] = ()

    def table(self) -> Sheet:
        lines = [*self.series, *self.tracks]
        rows = [(line.label, x, y, np.nan) for line in lines for x, y in zip(line.x, line.y, strict=True)]
        return Sheet(["series", self.x_label, self.y_label, "radius"], rows + [("circle", *c) for c in self.circles])


@dataclass(frozen=True, kw_only=True)
class Map(Chart):
    """`cells` is (y, x), with NaN where there is no value. If there are `actions`, a value is a position in those."""

    x_values: Sequence[float | str]
    y_values: Sequence[float | str]
    cells: np.ndarray
    cell_label: str
    actions: Sequence[str] = ()

    def table(self) -> Sheet:
        rows = [
            (self.x_values[x], self.y_values[y], self.actions[int(cell)] if self.actions and cell >= 0 else float(cell))
            for (y, x), cell in np.ndenumerate(self.cells)
        ]
        return Sheet([self.x_label, self.y_label, self.cell_label], rows)
