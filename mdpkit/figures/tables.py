"""Writes tables as CSV and as LaTeX. A user's text stays text in both."""

import csv
import itertools
import math
import statistics
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mdpkit._support.files import replacing
from mdpkit.evaluation.footnotes import BREAKS, MAY_BREAK, Footnotes
from mdpkit.inspection.latex import escaped

_FOOTNOTE_LETTERS = 60  # in a line, which then fits a journal's column
_MOST_ERROR_DIGITS = 3  # however many places the rest of its column has
SYMBOLS = {BREAKS: "†", MAY_BREAK: "‡"}
_LATEX_SYMBOLS = str.maketrans({"†": r"$\dagger$", "‡": r"$\ddagger$"})
K = TypeVar("K")


class Marks(Footnotes):
    """Footnotes, of which those on the constraints have the same symbols in every table and figure."""

    def __init__(self) -> None:
        super().__init__()
        self._met = set[str]()

    def letters_for(self, notes: Iterable[str]) -> str:
        self._met.update(notes := list(notes))
        letters = super().letters_for(note for note in notes if note and note not in SYMBOLS)
        return ",".join(filter(None, [letters, *(SYMBOLS.get(note) for note in notes)]))

    @property
    def explained(self) -> dict[str, str]:
        """The mark of each note that was met."""
        return {note: symbol for note, symbol in SYMBOLS.items() if note in self._met} | self.letters


class Sheet(NamedTuple):
    """A table for a reader or a spreadsheet."""

    headings: Sequence[Any]
    rows: Sequence[Sequence[Any]]
    title: str = ""  # what all its numbers are, where the headings do not say

    def without_empty_columns(self) -> "Sheet":
        kept = [at for at in range(len(self.headings)) if not all(_is_empty(row[at]) for row in self.rows)]
        headings, *rows = ([row[at] for at in kept] for row in (self.headings, *self.rows))
        return Sheet(headings, rows, self.title) if kept else self

    def to_pandas(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self.rows, columns=self.headings).replace([math.inf, -math.inf], math.nan)


class Uncertain(NamedTuple):
    value: float
    error: float
    note: str = ""  # for a footnote
    is_best: bool = False
    places: int | None = None  # after the point; None leaves them to its own error
    beside: str = ""  # such as its bound

    @property
    def texts(self) -> list[str]:
        """The value, and the error unless that is unknown or tiny. An error is never rounded to 0."""
        if self.places is None or not math.isfinite(self.value):
            return list(filter(None, rounded(self.value, self.error)))
        if not _shows_error(self.value, self.error):
            return [f"{round(self.value, self.places) + 0.0:.{self.places}f}"]
        places = min(self.places, max(0, _places(self.error, _MOST_ERROR_DIGITS)))
        return [f"{round(number, places) + 0.0:.{places}f}" for number in (self.value, max(self.error, 10.0**-places))]


class Noted(NamedTuple):
    """A cell of a LaTeX table, with its footnotes."""

    cell: Any
    notes: Sequence[str]


def _is_empty(cell: Any) -> bool:
    cell = cell.cell if isinstance(cell, Noted) else cell
    number = cell.value if isinstance(cell, Uncertain) and not cell.note else cell
    return cell == "" or (isinstance(number, float) and math.isnan(number))


def _shows_error(value: float, error: float) -> bool:
    return bool(1e-6 * abs(value) < error < math.inf)


def _places(number: float, digits: int) -> int:
    """After the point, for so many significant digits."""
    return digits - 1 - math.floor(math.log10(abs(number)))


def evenly(cells: Mapping[K, Uncertain], digits: int = 6) -> dict[K, Uncertain]:
    """With the same places in all, unless their sizes need powers of ten. Values that have no error get `digits`.

    The median error has two digits. A smaller one has at least one, as far as the fourth digit of its value.
    """
    sized = [cell for cell in cells.values() if math.isfinite(cell.value)]
    largest = max((abs(cell.value) for cell in sized), default=0.0) or 1.0
    if noisy := [cell for cell in sized if _shows_error(cell.value, cell.error)]:
        own = (min(_places(cell.error, 1), _places(cell.value or cell.error, 4)) for cell in noisy)
        places = max(_places(statistics.median_high(cell.error for cell in noisy), 2), *own)
    else:
        is_unknown = any(math.isinf(cell.error) for cell in sized)
        places = _places(largest, min(4, digits) if is_unknown else digits)
    exact = [cell.value for cell in sized if cell.value and not _shows_error(cell.value, cell.error)]
    exact = [value for value in exact if abs(value) > 1e-12 * largest]
    if exact:
        places = max(places, _places(max(map(abs, exact)), min(4, digits)), _places(min(map(abs, exact)), 2))
    places = max(0, places)
    while places and not noisy and all(round(value, places) == round(value, places - 1) for value in exact):
        places -= 1
    is_plain = places <= 7 and largest < 1e7
    return {key: cell._replace(places=places if is_plain else None) for key, cell in cells.items()}


def _csv_cell(cell: Any) -> Any:
    if isinstance(cell, str):  # a spreadsheet would run these as formulas
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
    return "" if isinstance(cell, float) and not math.isfinite(cell) else cell


def write_csv(path: Path, table: Sheet) -> None:
    with replacing(path) as file:
        csv.writer(file).writerows([_csv_cell(cell) for cell in row] for row in [table.headings, *table.rows])


def rounded(value: float, error: float, digits: int = 6) -> tuple[str, str]:
    """Both to the error's second digit. An error that is unknown or tiny is left out, and the value has `digits`."""
    if not math.isfinite(value):
        return "none", ""
    if not _shows_error(value, error):
        return f"{value + 0.0:.{digits}g}", ""
    places = _places(error, 2)
    if places <= 7 and max(abs(value), error) < 1e7:
        return f"{round(value, places) + 0.0:.{max(places, 0)}f}", f"{round(error, places):.{max(places, 0)}f}"
    decimals = math.floor(math.log10(abs(value))) + places if abs(value) > error else 1
    return f"{value:.{decimals}e}" if value else "0", f"{error:.1e}"


def with_interval(value: float, error: float, digits: int = 6) -> str:
    return " ± ".join(filter(None, rounded(value, error, digits)))


def latex_text(text: str) -> str:
    """Chinese shows as itself in a document that is set up for it, and still compiles in one that is not."""
    pieces = []
    for is_wide, letters in itertools.groupby(text, lambda letter: unicodedata.east_asian_width(letter) in "WF"):
        run = "".join(letters)
        pieces.append(rf"\ifdefined\CJKfamily {run}\else {escaped(run)}\fi{{}}" if is_wide else escaped(run))
    return "".join(pieces)


def _latex_number(text: str) -> str:
    digits, _, exponent = text.partition("e")
    return rf"{digits} \times 10^{{{int(exponent)}}}" if exponent else digits


def _raised(marks: str) -> str:
    return rf"\textsuperscript{{{marks.translate(_LATEX_SYMBOLS)}}}" * bool(marks)


def _latex_cell(cell: Any, marks: Marks) -> str:
    if isinstance(cell, Noted):
        return _latex_cell(cell.cell, marks) + _raised(marks.letters_for(cell.notes))
    if isinstance(cell, str | bool):
        return latex_text(str(cell))
    cell = cell if isinstance(cell, Uncertain) else Uncertain(cell, 0.0)
    mark = _raised(marks.letters_for([cell.note]))
    if not math.isfinite(cell.value):
        return "--" + mark
    number = r" \pm ".join(map(_latex_number, cell.texts))
    number = rf"{{\boldmath${number}$}}" if cell.is_best else f"${number}$"
    return number + mark + f" ({latex_text(cell.beside)})" * bool(cell.beside)


def write_latex(path: Path, table: Sheet) -> None:
    """A `tabular` to `\\input`, which needs no package."""
    table = table.without_empty_columns()
    cells = [[cell.cell if isinstance(cell, Noted) else cell for cell in row] for row in table.rows or [table.headings]]
    marks = Marks()

    def lines(rows: Iterable[Sequence[Any]]) -> list[str]:
        return [" & ".join(_latex_cell(cell, marks) for cell in row) + r" \\" for row in rows]

    columns = "".join(
        "l" if all(isinstance(cell, str) for cell in column) else "r" for column in zip(*cells, strict=True)
    )
    title = [rf"\multicolumn{{{len(columns)}}}{{c}}{{{latex_text(table.title)}}} \\"] * bool(table.title)
    body = [*title, r"\hline", *lines([table.headings]), r"\hline", *lines(table.rows), r"\hline"]
    for note, mark in marks.explained.items():  # a `tabular` breaks no line by itself
        for at, line in enumerate(textwrap.wrap(note, _FOOTNOTE_LETTERS)):
            text = rf"\footnotesize\makebox[0.7em][l]{{{'' if at else _raised(mark)}}}{latex_text(line)}"
            body.append(rf"\multicolumn{{{len(columns)}}}{{l}}{{{text}}} \\")
    with replacing(path) as file:
        file.write("\n".join([rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}", ""]))
