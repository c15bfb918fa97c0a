"""A study or a reproduction, for a person to read."""

import math
import shlex
import sys
from collections import Counter, defaultdict
from functools import singledispatch
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mdpkit._support.formatting import joined, number
from mdpkit.cli.common import console
from mdpkit.cli.flags import with_flags
from mdpkit.cli.layout import facts, heading, section, table
from mdpkit.evaluation.footnotes import Footnotes
from mdpkit.figures.tables import Noted, Sheet, Uncertain
from mdpkit.studies.papers.reproduction import Reproduction
from mdpkit.studies.papers.verdicts import INCONCLUSIVE, NOT_REPRODUCED, REPRODUCED
from mdpkit.studies.results import summaries
from mdpkit.studies.results.differences import best_at, contrasts, from_the_best
from mdpkit.studies.results.outcome import Failure, StudyResult
from mdpkit.studies.results.study_charts import optimum_at, optimum_label
from mdpkit.studies.results.summaries import Cells, one_under_another, side_by_side
from mdpkit.studies.tuning.search import Tuning

_COLOURS = {REPRODUCED: "green", NOT_REPRODUCED: "red", INCONCLUSIVE: "yellow"}
_SHOWN_TERMS = 4
_SHOWN_FAILURES = 5
_TOO_FEW = "A count in brackets: the {0} are too few to tell. That many would do, if the difference is as measured."


def _with_remarks(text: str, *remarks: str) -> str:
    return f"{text} ({joined(*remarks)})" if any(remarks) else text


def _text(cell: Any, footnotes: Footnotes) -> str:
    if isinstance(cell, Noted):
        return footnotes.marked(_text(cell.cell, footnotes), cell.notes)
    if isinstance(cell, Uncertain):
        return _with_remarks(" ± ".join(cell.texts), cell.beside, cell.note)
    return cell if isinstance(cell, str) else "" if math.isnan(cell) else number(cell, 10)


def _lines(sheet: Sheet, footnotes: Footnotes) -> list[list[str]]:
    sheet = sheet.without_empty_columns()
    return [[_text(cell, footnotes) for cell in row] for row in (sheet.headings, *sheet.rows)]


def _table(lines: list[list[str]], axes: int) -> Table:
    shown = table(*lines[0], right=tuple(at for at in range(axes, len(lines[0])) if lines[0][at]))
    for line in lines[1:]:
        shown.add_row(*line)
    return shown


def _sweep(study: StudyResult, width: int, footnotes: Footnotes, wide: Sheet, tall: Sheet) -> Table:
    """The algorithms side by side, or one under another if that would be too wide."""
    is_too_wide = sum(max(map(cell_len, column)) + 3 for column in zip(*_lines(wide, Footnotes()), strict=True)) > width
    return _table(_lines(tall if is_too_wide else wide, footnotes), len(study.axes))


def _show_numbers(out: Console, study: StudyResult, with_terms: bool = True) -> None:
    footnotes = Footnotes()
    values = summaries.values(study)
    texts = {(at, row.algo): study.value_text(at, row, values[at, row.algo].places) for at, row in study.placed_rows}
    gaps = {(at, row.algo): study.gap_text(at, row) for at, row in study.placed_rows if not math.isnan(row.gap)}
    columns: list[tuple[str, Cells]] = [(study.with_unit("value", "value"), texts), ("gap", gaps)]
    paired = from_the_best(study, contrasts(study))
    changes = {
        key: cell._replace(beside=f"{needed} {study.sample_name}" if (needed := paired[key].needed_text) else "")
        for key, cell in summaries.difference_cells(study, paired).items()
    }
    if study.axes:
        wide = side_by_side(study, texts, places=next(iter(values.values())).places)
        section(out, _sweep(study, out.width, footnotes, wide, one_under_another(study, columns)))
    else:
        plain = {key: cell._replace(note="") for key, cell in changes.items()}  # the value beside it has the note
        columns += [(f"minus {best_at(study, 0)}", plain), ("seconds", summaries.times(study, "seconds"))]
        columns.append(("ms a decision", summaries.times(study, "decision_seconds", 1000)))
        section(out, _table(_lines(one_under_another(study, columns), footnotes), 0))
    if footnotes.letters:
        section(out, facts([(f"[{letter}]", note) for note, letter in footnotes.letters.items()]))
    if study.axes and changes:
        notes = {(at, row.algo): study.constraint_note(at, row.algo) for at, row in study.placed_rows}
        keys = [(each.point, each.against) for each in paired.values()]
        best = {key: _with_remarks("best", notes[key]) for key in keys}
        # Where all break a constraint there is no best, and the notes stand alone.
        alone = {key: note for key, note in notes.items() if note}
        _show_part(out, study, "minus the best, run by run", alone | changes | best)
    if any(cell.beside for cell in changes.values()):
        out.print(f"\n  {_TOO_FEW.format(study.sample_name)}")
    for constrained in study.constrained if study.axes else ():
        _show_part(out, study, *summaries.usage(study, constrained))
    terms = list(summaries.term_columns(study).items()) if with_terms and not study.axes else []
    for first in range(0, len(terms), _SHOWN_TERMS):
        sheet = one_under_another(study, terms[first : first + _SHOWN_TERMS], with_notes=False)
        section(out, _table(_lines(sheet, footnotes), 0))


def _show_part(out: Console, study: StudyResult, title: str, cells: Cells) -> None:
    out.print(f"\n  {title}", end="")
    tall = one_under_another(study, [(" ", cells)], with_notes=False)
    section(out, _sweep(study, out.width, Footnotes(), side_by_side(study, cells, are_values=False), tall))


def _basis(study: StudyResult) -> str:
    seeds = study.request["seeds"]
    instances = study.request["instances"]
    if instances > 1:
        return f"95%, over {instances} instances with {seeds} seed{'s' * (seeds > 1)} each"
    return (
        f"95%, over {seeds} seeds"
        if seeds > 1
        else "one seed, so a learner has none, and the others have their evaluation's"
    )


@singledispatch
def show(outcome: object) -> None:
    raise TypeError(outcome)


@show.register
def _show_study(study: StudyResult) -> None:
    out = console()
    request = study.request
    heading(out, study.about["name"], study.about["description"])
    rows: list[tuple[str, str | Text]] = [("objective", study.about["objective"])]
    for label, given in (("set", request["params"]), ("trained with", request["train"])):
        rows += [(label, ", ".join(f"{name} = {text}" for name, text in given.items()))] if given else []
    rows.append(("intervals", _basis(study)))
    if study.reused:
        rows.append(("reused", f"{study.reused:,} of {len(study.cells):,} runs, from the folder"))
    if not study.axes and study.optimum_kind:
        rows.append((optimum_label(study.optimum_kind), number(optimum_at(study, [0], study.algos))))
    section(out, facts(rows))
    _show_numbers(out, study)
    if study.folder:
        out.print(f"\n  Tables and figures are in {study.folder}", soft_wrap=True)


def _as_flags(options: dict[str, str]) -> str:
    return " ".join(f"--opt {shlex.quote(f'{name}={value}')}" for name, value in options.items())


@show.register
def _show_tuning(tuning: Tuning) -> None:
    out = console()
    final = tuning.final
    heading(out, final.about["name"], final.about["description"])
    held = final.contenders["defaults"]["options"]
    troubled = sum(bool(trial.trouble) for trial in tuning.trials)
    rows: list[tuple[str, str | Text]] = [
        ("objective", final.about["objective"]),
        ("trials", f"{len(tuning.trials)}" + f", of which {troubled} gave no usable policy" * bool(troubled)),
        ("the best", _as_flags(tuning.best)),
        *([("the defaults", f"{_as_flags(held)}, to have the same extensions")] if held else []),
        ("scored on", f"seeds that the search did not use, from {final.request['seed']} up"),
        ("intervals", _basis(final)),
    ]
    section(out, facts(rows))
    _show_numbers(out, final, with_terms=False)
    if not abs(tuning.gain.value) > tuning.gain.error:
        out.print("\n  On these seeds, the best trial cannot be told from the defaults.")
    if tuning.folder:
        out.print(f"\n  The trials, tables and figures are in {tuning.folder}", soft_wrap=True)


@show.register
def _show_reproduction(result: Reproduction) -> None:
    out = console()
    heading(out, result.name, result.title)
    for name, study in result.experiments.items():
        out.print()
        heading(out, f"  {name}", f"{result.titles[name]} (intervals: {_basis(study)})".strip())
        _show_numbers(out, study)
    if result.claims:
        has_paper = any(claim.paper for claim in result.claims)
        shown = table("claim", *["the paper"] * has_paper, "measured", "verdict")
        shown.columns[-1].min_width = len(NOT_REPRODUCED)
        shown.leading = 1
        for claim in result.claims:
            measured = Text.assemble(claim.measured, (f"\nneeds {claim.criterion}" if claim.estimates else "", "dim"))
            verdict = Text.assemble((claim.verdict, _COLOURS[claim.verdict]), f"\n{claim.caveat}" * bool(claim.caveat))
            shown.add_row(claim.claim, *[claim.paper] * has_paper, measured, verdict)
        section(out, shown)
    counts = Counter(claim.verdict for claim in result.claims)
    out.print("\n  " + ", ".join(f"{counts[word]} {word}" for word in _COLOURS) + ".", style="bold")
    if result.is_quick:
        out.print("  This was a quick run, on cut-down settings. Only a full run tests the paper.")
    out.print(f"  Tables and figures are in {result.folder}", soft_wrap=True)


def report_trouble(study: StudyResult) -> bool:
    """Says which runs failed, or have no value, and returns whether there were any."""
    by_message = defaultdict[str, list[Failure]](list)
    for failure in study.failures:
        by_message[failure.message].append(failure)
    for message, (first, *others) in list(by_message.items())[:_SHOWN_FAILURES]:
        where = [first.algo, *(f"{name} = {text}" for name, text in first.labels.items()), f"seed {first.seed}"]
        where += [f"instance {first.instance}"] * (study.request["instances"] > 1)
        more = f", and {len(others):,} more" if others else ""
        print(f"{with_flags(message)}\n  in the run of {', '.join(where)}{more}", file=sys.stderr)
    if study.failures:
        print(f"{len(study.failures):,} of {len(study.cells):,} runs failed", file=sys.stderr)
    causes = [
        (cell.algo, record.get("failure", "it may go on for ever, so it has no finite total"))
        for cell in study.cells
        if (record := study.record(cell)) and record["value"] is None
    ]
    for algo, cause in dict(causes).items():
        print(f"warning: a policy of `{algo}` has no value: {cause}", file=sys.stderr)
    for algo in dict.fromkeys(cell.algo for cell in study.cells if (study.record(cell) or {}).get("unplanned_share")):
        print(
            f"warning: `{algo}` meets states that its table lacks, and takes the first allowed action", file=sys.stderr
        )
    return bool(study.failures)
