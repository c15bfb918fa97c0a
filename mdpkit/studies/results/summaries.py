"""A study's result tables, and the files that hold them."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mdpkit._support.files import replacing
from mdpkit._support.overwriting import note_written
from mdpkit.figures.tables import Noted, Sheet, Uncertain, evenly, write_csv, write_latex
from mdpkit.inspection.document import parameter_table
from mdpkit.saved import storage
from mdpkit.studies.planning.design import Design
from mdpkit.studies.results.constrained import Constrained
from mdpkit.studies.results.differences import Contrast, best_at, contrasts, from_the_best
from mdpkit.studies.results.methods import methods
from mdpkit.studies.results.outcome import StudyResult
from mdpkit.studies.results.study_charts import measure_label, optimum_at, optimum_label
from mdpkit.studies.storage.store import TABLES

Cells = Mapping[tuple[int, str], Any]  # by point and algorithm


def write_tables(study: StudyResult, design: Design, folder: Path) -> list[Path]:
    """A table that this study has nothing for is removed."""
    found = contrasts(study)
    swept = {axis.name: [value.text for value in axis.values] for axis in study.axes}
    contents = {
        "results.json": study.as_json(),
        "results.csv": study.table_of_means(),
        "results.tex": _results(study),
        "runs.csv": study.table_of_runs(),
        "differences.csv": _all_differences(study, found),
        "differences.tex": _differences(study, found),
        "constraints.tex": _constraints(study),
        "seconds.csv": _seconds(study),
        "seconds.tex": _run_times(study),
        "methods.tex": methods(study, design),
        "parameters.tex": parameter_table(design.model.written, swept),
    }
    paths = []
    for name in TABLES:
        path, content = folder / name, contents[name]
        if not (content.rows if isinstance(content, Sheet) else content):
            path.unlink(missing_ok=True)
            continue
        if isinstance(content, Sheet):
            (write_csv if path.suffix == ".csv" else write_latex)(path, content)
        elif isinstance(content, str):
            with replacing(path) as file:
                file.write(content)
        else:
            storage.write_json(path, content)
        paths.append(path)
    note_written(paths, "table")
    return paths


def values(study: StudyResult) -> dict[tuple[int, str], Uncertain]:
    """Each that equals the best at its point is marked too."""
    best = {at: study.mean(at, algo)[0] for at in range(len(study.points)) if (algo := best_at(study, at))}
    cells = {}
    for at, row in study.placed_rows:
        is_best = row.value == best.get(at) and not row.breaks_constraint
        note = study.lacking([at], row.algo, "value") or study.constraint_note(at, row.algo)
        cells[at, row.algo] = Uncertain(row.value, row.error, note, is_best)
    return evenly(cells)


def usage(study: StudyResult, constrained: Constrained) -> tuple[str, dict[tuple[int, str], Uncertain]]:
    """A heading, and the cells. The bound is in the heading, or beside each value if it varies."""
    used = {(at, row.algo): study.usage(at, row.algo, constrained) for at, row in study.placed_rows}
    relations = {key: constrained.relation(bound) for key, (_, _, bound) in used.items() if math.isfinite(bound)}
    shared = distinct.pop() if len(distinct := set(relations.values())) == 1 else ""
    cells = {
        key: Uncertain(*constrained.in_unit(value, error), beside="" if shared else relations.get(key, ""))
        for key, (value, error, _) in used.items()
    }
    return f"{constrained.name} {shared} {constrained.unit}".rstrip() if shared else constrained.label, evenly(cells)


def term_columns(study: StudyResult) -> dict[str, dict[tuple[int, str], Uncertain]]:
    """The terms and the reports, by their headings. A constrained term is shown as its bound is written."""
    columns: dict[str, dict[tuple[int, str], Uncertain]] = {}
    for name, measure in study.quantities.items():
        if own := [constrained for constrained in study.constrained if constrained.term == name]:
            columns |= dict(usage(study, constrained) for constrained in own)
        else:
            cells = {
                (at, row.algo): Uncertain(*study.mean(at, row.algo, measure), study.lacking([at], row.algo, measure))
                for at, row in study.placed_rows
            }
            columns[study.with_unit(name, name)] = evenly(cells, digits=4)
    return columns


def gaps(study: StudyResult) -> dict[tuple[int, str], Uncertain]:
    means = {(at, row.algo): study.mean(at, row.algo, "gap") for at, row in study.placed_rows}
    return {key: Uncertain(100 * gap, 100 * error, places=2) for key, (gap, error) in means.items()}


def one_under_another(study: StudyResult, columns: Sequence[tuple[str, Cells]], with_notes: bool = True) -> Sheet:
    """A row for each point and algorithm that the first column has."""
    rows = []
    last_point = None
    for point, row in study.placed_rows:
        if (key := (point, row.algo)) in columns[0][1]:
            place = study.place(point) if point != last_point else [""] * len(study.axes)
            name = Noted(row.algo, study.row_notes(point, row.algo) if with_notes else [])
            rows.append([*place, name, *(cells.get(key, "") for _, cells in columns)])
            last_point = point
    return Sheet([*(axis.heading for axis in study.axes), "", *(heading for heading, _ in columns)], rows)


def side_by_side(study: StudyResult, cells: Cells, are_values: bool = True, places: int | None = None) -> Sheet:
    """A row for each point, and a column for each algorithm. Marks that differ between points go in the cells."""
    has_optimum = are_values and study.optimum_kind is not None
    notes = {(at, row.algo): study.row_notes(at, row.algo) for at, row in study.placed_rows if row.runs and are_values}
    variants = {algo: {tuple(each) for (_, of), each in notes.items() if of == algo} for algo in study.algos}
    shared = {algo: each.pop() for algo, each in variants.items() if len(each) == 1}
    rows: list[list[Any]] = [study.place(point) for point in range(len(study.points))]
    for point, row in study.placed_rows:
        key = point, row.algo
        rows[point].append(Noted(cells.get(key, ""), [] if row.algo in shared else notes.get(key, [])))
    for point, line in enumerate(rows if has_optimum else []):
        line.append(Uncertain(optimum_at(study, [point], study.algos), 0.0, places=places))
    algos = [Noted(algo, shared.get(algo, [])) for algo in study.algos]
    last = [optimum_label(study.optimum_kind)] * has_optimum
    title = measure_label(study, "value") if are_values else ""
    return Sheet([*(axis.heading for axis in study.axes), *algos, *last], rows, title)


def _results(study: StudyResult) -> Sheet:
    cells = values(study)
    if study.axes:
        return side_by_side(study, cells, places=next(iter(cells.values())).places)
    first = [(measure_label(study, "value"), cells), ("gap (%)", gaps(study))]
    return one_under_another(study, [*first, *term_columns(study).items()])


def _constraints(study: StudyResult) -> Sheet:
    """For a sweep, whose results have no room for them."""
    columns = [usage(study, constrained) for constrained in study.constrained if study.axes]
    return one_under_another(study, columns) if columns else Sheet([], [])


def difference_cells(study: StudyResult, found: Mapping[tuple[int, str], Contrast]) -> dict[tuple[int, str], Uncertain]:
    return evenly({key: Uncertain(each.value, each.error, study.constraint_note(*key)) for key, each in found.items()})


def _differences(study: StudyResult, found: Sequence[Contrast]) -> Sheet:
    shown = from_the_best(study, found)

    def column(read: Callable[[Contrast], Any]) -> Cells:
        return {key: read(each) for key, each in shown.items()}

    def best(each: Contrast) -> Noted:
        place = each.point, each.against
        return Noted(each.against, [*study.row_notes(*place), study.constraint_note(*place)])

    def p_value(each: Contrast) -> Any:
        return "< 0.001" if each.holm < 0.001 else Uncertain(each.holm, 0.0, places=3)

    columns = [
        ("minus", column(best)),
        (study.with_unit("difference", "value"), difference_cells(study, shown)),
        ("p (Holm)", column(p_value)),
        (f"{study.sample_name} needed", column(lambda each: each.needed_text)),
    ]
    return one_under_another(study, columns)


def _all_differences(study: StudyResult, found: Sequence[Contrast]) -> Sheet:
    names = ["algo", "against", "difference", "error", "low", "high", "p", "p_holm", f"{study.sample_name}_needed"]
    rows = []
    for each in found:
        interval = each.value, each.error, each.value - each.error, each.value + each.error
        needed = int(each.needed) if math.isfinite(each.needed) else each.needed_text
        rows.append([*study.place(each.point), each.algo, each.against, *interval, each.p, each.holm, needed])
    return Sheet(study.headings(names), rows)


def _seconds(study: StudyResult) -> Sheet:
    """Apart from the other tables, which are the same on every run."""
    rows = [
        [*study.place(at), row.algo, *(n for m in ("seconds", "decision_seconds") for n in study.mean(at, row.algo, m))]
        for at, row in study.placed_rows
    ]
    return Sheet(study.headings(["algo", "seconds", "error", "decision_seconds", "decision_seconds error"]), rows)


def times(study: StudyResult, measure: str, scale: float = 1.0) -> dict[tuple[int, str], float]:
    """To two digits. NaN for a policy that needed no making."""
    means = {(at, row.algo): study.mean(at, row.algo, measure)[0] for at, row in study.placed_rows}
    return {key: float(f"{scale * mean:.2g}") or math.nan for key, mean in means.items()}


def _run_times(study: StudyResult) -> Sheet:
    solving = "solving or learning (s)", times(study, "seconds")
    return one_under_another(study, [solving, ("one decision (ms)", times(study, "decision_seconds", 1000))])
