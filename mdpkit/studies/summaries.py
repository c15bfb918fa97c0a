"""Writes a study's result tables into its folder."""

from pathlib import Path

from mdpkit.figures.tables import Table, Uncertain, write_csv, write_latex
from mdpkit.saved import storage
from mdpkit.studies import measures
from mdpkit.studies.outcome import StudyResult
from mdpkit.studies.study_charts import optimum_at, optimum_label


def write_tables(study: StudyResult, folder: Path) -> list[Path]:
    paths = [folder / name for name in ("results.json", "results.csv", "results.tex", "runs.csv", "seconds.csv")]
    storage.write_json(paths[0], study.as_json())
    write_csv(paths[1], _means(study))
    write_latex(paths[2], _for_a_paper(study))
    write_csv(paths[3], _runs(study))
    write_csv(paths[4], _seconds(study))
    return paths


def _place(study: StudyResult, point: int) -> list[float | str]:
    return [axis.shown(value) for axis, value in zip(study.axes, study.points[point], strict=True)]


def _headings(study: StudyResult, names: list[str], terms: list[str]) -> list[str]:
    """A name of the model's that is also one of ours gets a `_`, so that no two columns have one name."""
    before = [axis.heading + "_" * (axis.heading in names) for axis in study.axes]
    return [*before, *names, *(name + "_" * (name in names) for name in terms)]


def _quantities(study: StudyResult) -> dict[str, str]:
    """Each term and report, with its measure."""
    return {
        name: f"{group}.{name}" for row in study.rows for group in ("terms", "reports") for name in getattr(row, group)
    }


def _mark_headings(study: StudyResult) -> list[str]:
    has_constraints = any((study.record(cell) or {}).get("constraints") for cell in study.cells)
    hidden = ["reads_hidden_state"] * any(map(study.reads_hidden_state, study.algos))
    return ["breaks_constraint"] * has_constraints + hidden


def _marks(headings: list[str], records: list[measures.Record]) -> list[bool | str]:
    note = measures.constraint_note(records)
    marks: dict[str, bool | str] = {
        "breaks_constraint": "undecided" if note == measures.MAY_BREAK else bool(note),
        "reads_hidden_state": any(record.get("reads_hidden_state") for record in records),
    }
    return [marks[heading] for heading in headings]


def _means(study: StudyResult) -> Table:
    headings = ["algo", "value", "error", "gap", "optimum", "runs", "failed"]
    quantities = _quantities(study)
    last = _mark_headings(study)
    rows = [
        [
            *_place(study, point := number // len(study.algos)),
            *(getattr(row, name) for name in headings),
            *_marks(last, study.records(point, row.algo)),
            *(cell for measure in quantities.values() for cell in study.mean(point, row.algo, measure)),
        ]
        for number, row in enumerate(study.rows)
    ]
    terms = [f"{name}{end}" for name in quantities for end in ("", " error")]
    return Table(_headings(study, headings + last, terms), rows)


def _runs(study: StudyResult) -> Table:
    headings = ["value", "error", "gap", "optimum", "steps"]
    quantities = _quantities(study)
    last = _mark_headings(study)
    rows = [
        [
            *_place(study, cell.point),
            *(cell.algo, cell.instance, cell.seed),
            *(measures.read(record, name) for name in headings),
            *_marks(last, [record]),
            *(measures.read(record, name) for name in quantities.values()),
        ]
        for cell in study.cells
        if (record := study.record(cell))
    ]
    return Table(_headings(study, ["algo", "instance", "seed", *headings, *last], list(quantities)), rows)


def _seconds(study: StudyResult) -> Table:
    """Apart from the other tables, which are the same on every run."""
    pairs = [(point, algo) for point in range(len(study.points)) for algo in study.algos]
    rows = [[*_place(study, point), algo, *study.mean(point, algo, "seconds")] for point, algo in pairs]
    return Table(_headings(study, ["algo", "seconds", "error"], []), rows)


def _for_a_paper(study: StudyResult) -> Table:
    if not study.axes:
        terms = list(dict.fromkeys(name for row in study.rows for name in row.terms))
        rows = [
            [
                study.marked(row.algo),
                Uncertain(row.value, row.error, study.constraint_note(0, row.algo)),
                round(100 * row.gap, 2),
                *(Uncertain(*study.mean(0, row.algo, f"terms.{name}")) for name in terms),
            ]
            for row in study.rows
        ]
        return Table(["", "value", "gap (%)", *terms], rows)
    has_optimum = study.optimum_kind is not None
    rows = [
        [
            *_place(study, point),
            *(Uncertain(*study.mean(point, algo), study.constraint_note(point, algo)) for algo in study.algos),
            *[optimum_at(study, [point], study.algos)] * has_optimum,
        ]
        for point in range(len(study.points))
    ]
    headings = [axis.heading for axis in study.axes]
    return Table([*headings, *map(study.marked, study.algos), *[optimum_label(study.optimum_kind)] * has_optimum], rows)
