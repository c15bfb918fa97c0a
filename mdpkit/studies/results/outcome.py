"""What a study gives its user: a row for each point and algorithm, as objects, tables and JSON, and its policies."""

from __future__ import annotations

import itertools
import math
import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mdpkit._support.formatting import joined, strict
from mdpkit._support.markup import html_table, plain
from mdpkit._support.version import VERSION
from mdpkit.api import Model
from mdpkit.errors import MdpkitError, UsageError
from mdpkit.evaluation.footnotes import BREAKS, MAY_BREAK, Footnotes, Record, extensions_in, uses_in
from mdpkit.figures.tables import Sheet, Uncertain, with_interval
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.uses import Use
from mdpkit.saved import kinds, storage
from mdpkit.saved.bundle import Bundle
from mdpkit.saved.kept import NONE_KEPT, packed_policy
from mdpkit.saved.runs import MODEL
from mdpkit.studies.planning.tasks import Cell, Done
from mdpkit.studies.results import measures
from mdpkit.studies.results.runs import Difference, StudyRuns
from mdpkit.studies.storage.store import Store

if TYPE_CHECKING:
    import pandas as pd

_GROUPS = ("terms", "reports")
_NOT_RUN = "error: this run has not been made yet; the study's command finishes it"


@dataclass(frozen=True)
class Row:
    """One algorithm at one point. NaN stands for a number that there is none of."""

    params: dict[str, Any]  # numbers are in SI units
    labels: dict[str, str]  # the same, as they were written
    algo: str
    value: float
    error: float  # the half-width of a 95% interval; infinite for one run of a learner
    gap: float
    optimum: float
    terms: dict[str, float]
    term_errors: dict[str, float]
    reports: dict[str, float]
    runs: int
    failed: int
    values: list[float]  # of each run
    constraints: list[dict[str, Any]]  # each as it is written, and its numbers in SI units
    breaks_constraint: bool
    uses: list[str]  # of any run, as are the extensions
    extensions: list[str]


@dataclass(frozen=True)
class Failure:
    labels: dict[str, str]
    algo: str
    instance: int
    seed: int
    message: str


class StudyResult(StudyRuns):
    def __init__(
        self, manifest: Mapping[str, Any], done: Mapping[str, Done], bundle: Bundle, folder: Path | None = None
    ) -> None:
        super().__init__(manifest, done)
        self._release = storage.release_of(manifest) or VERSION
        self.folder = folder
        self._bundle = bundle
        self.looks = self.algos  # the order in which the algorithms take their colours and markers
        self.files: list[Path] = []  # the tables and figures that were just written
        self.inputs = list((folder / MODEL).rglob("*")) if folder else []  # the files that no figure may replace
        self.reused = 0  # the runs that its folder already held

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> StudyResult:
        manifest = storage.read_manifest(folder := Path(folder), "study")
        store = Store(folder)
        try:
            done = {key: record for key in {cell["key"] for cell in manifest["runs"]} if (record := store.read(key))}
            return cls(manifest, done, Bundle.read(folder / MODEL, manifest["request"]["model"]), folder)
        except (LookupError, TypeError, AttributeError):
            raise storage.Damaged(f"{folder / storage.MANIFESTS['study']} is damaged") from None

    def __repr__(self) -> str:
        return f"<mdpkit study of {self.about['name']}: {len(self.points)} points, {', '.join(self.algos)}>"

    def to_pandas(self, runs: bool = False) -> pd.DataFrame:
        """A row for each point and algorithm, or with `runs` for each run. These are the columns of the CSV files."""
        return (self.table_of_runs() if runs else self.table_of_means()).to_pandas()

    def table_of_means(self) -> Sheet:
        names = ["algo", "value", "error", "gap", "optimum", "runs", "failed"]
        rows = []
        for point, row in self.placed_rows:
            marks = self._marks(self.records(point, row.algo)).values()
            terms = [number for measure in self.quantities.values() for number in self.mean(point, row.algo, measure)]
            terms += [number for constrained in self.constrained for number in self.usage(point, row.algo, constrained)]
            rows.append([*self.place(point), *(getattr(row, name) for name in names), *marks, *terms])
        last = [name + end for name in self.quantities for end in ("", " error")]
        for constrained in self.constrained:
            against = f"{constrained.name} against its {constrained.bound_name}"
            last += [against, f"{against} error", f"{constrained.term} {constrained.bound_name}"]
        return Sheet(self.headings([*names, *self._marks([])], last), rows)

    def table_of_runs(self) -> Sheet:
        names = ["value", "error", "gap", "optimum", "steps"]
        rows = []
        for cell in self.cells:
            if record := self.record(cell):
                run = [*self.place(cell.point), cell.algo, cell.instance, cell.seed]
                terms = [measures.read(record, measure) for measure in self.quantities.values()]
                rows.append([*run, *(measures.read(record, n) for n in names), *self._marks([record]).values(), *terms])
        return Sheet(self.headings(["algo", "instance", "seed", *names, *self._marks([])], self.quantities), rows)

    @cached_property
    def quantities(self) -> dict[str, str]:
        """Each term and report, with its measure."""
        return {name: f"{group}.{name}" for row in self.rows for group in _GROUPS for name in getattr(row, group)}

    def trained_with(self, algo: str) -> dict[str, str]:
        """The params that differed while its policies were made."""
        contender = self.contenders[algo]
        return self.request["train"] | contender["train"] if contender["role"] in ("learner", "exact") else {}

    def row_notes(self, point: int, algo: str) -> list[str]:
        """The footnotes of a table, which say what a policy was trained with unless its label does."""
        given = joined(*(f"{name} = {text}" for name, text in self.trained_with(algo).items()))
        return self.notes([point], algo) + [f"trained with {given}"] * (given not in algo)

    def with_unit(self, label: str, name: str) -> str:
        """A label for `value`, a term or a report."""
        return f"{label} ({unit})" if (unit := self.about.get("units", {}).get(name)) else label

    def _marks(self, records: list[Record]) -> Mapping[str, object]:
        note = measures.constraint_note(records)
        marks = {"uses": ", ".join(uses_in(records)), "extensions": ", ".join(extensions_in(records))}
        breaks = "undecided" if note == MAY_BREAK else bool(note)
        return {"breaks_constraint": breaks, **marks} if self.constrained else marks

    def headings(self, ours: list[str], terms: Iterable[str] = ()) -> list[str]:
        """After those of the axes. A name of the model's that is also ours gets a `_`, so that no two are alike."""
        axes = [axis.heading + "_" * (axis.heading in ours) for axis in self.axes]
        return [*axes, *ours, *(name + "_" * (name in ours) for name in terms)]

    def place(self, point: int) -> list[float | str]:
        return [axis.shown(value) for axis, value in zip(self.axes, self.points[point], strict=True)]

    @property
    def placed_rows(self) -> list[tuple[int, Row]]:
        """Each with its point."""
        return [(at // len(self.algos), row) for at, row in enumerate(self.rows)]

    def rows_at(self, point: int) -> list[Row]:
        return self.rows[point * len(self.algos) : (point + 1) * len(self.algos)]

    def value_text(self, point: int, row: Row, places: int | None = None) -> str:
        """For a person to read."""
        if not row.runs:
            return "failed"
        notes = [f"{row.failed} failed"] * bool(row.failed) + [self.constraint_note(point, row.algo)]
        notes.append(self.lacking([point], row.algo, "value"))
        number = " ± ".join(Uncertain(row.value, row.error, places=places).texts)
        return number + "".join(f" ({note})" for note in notes if note)

    def gap_text(self, point: int, row: Row) -> str:
        gap, error = self.mean(point, row.algo, "gap")
        return with_interval(100 * gap, 100 * error, digits=3) + "%" * math.isfinite(gap)

    def _repr_html_(self) -> str:
        footnotes = Footnotes()
        rows = [
            (
                *row.labels.values(),
                footnotes.marked(row.algo, self.row_notes(point, row.algo)),
                self.value_text(point, row),
                self.gap_text(point, row),
            )
            for point, row in self.placed_rows
        ]
        table = html_table([*(axis.name for axis in self.axes), "", "value", "gap"], rows, footnotes.lines)
        return f"<div><b>{plain(self.about['name'])}</b>, {plain(self.about['objective'])}{table}</div>"

    @cached_property
    def rows(self) -> list[Row]:
        return [self._row(point, algo) for point in range(len(self.points)) for algo in self.algos]

    def _row(self, point: int, algo: str) -> Row:
        records = self.records(point, algo)
        terms, reports = (
            {name: self.mean(point, algo, f"{group}.{name}") for name in (records[0][group] if records else ())}
            for group in _GROUPS
        )
        return Row(
            self.params(point),
            self.labels(point),
            algo,
            *self.mean(point, algo),
            gap=self.mean(point, algo, "gap")[0],
            optimum=self.mean(point, algo, "optimum")[0],
            terms={name: value for name, (value, _) in terms.items()},
            term_errors={name: error for name, (_, error) in terms.items()},
            reports={name: value for name, (value, _) in reports.items()},
            runs=len(records),
            failed=math.prod(self._shape) - len(records),
            values=[measures.read(record, "value") for record in records],
            constraints=[each.entry(*self.usage(point, algo, each)) for each in self.constrained if records],
            breaks_constraint=self.constraint_note(point, algo) == BREAKS,
            uses=uses_in(records),
            extensions=extensions_in(records),
        )

    @cached_property
    def differences(self) -> list[Difference]:
        pairs = list(itertools.combinations(self.algos, 2))
        return [self.difference(point, *pair) for point in range(len(self.points)) for pair in pairs]

    @cached_property
    def failures(self) -> list[Failure]:
        def message(cell: Cell) -> str:
            return (self._done[cell.key].failure if cell.key in self._done else None) or _NOT_RUN

        failed = [cell for cell in self.cells if not self.record(cell)]
        return [Failure(self.labels(cell.point), cell.algo, cell.instance, cell.seed, message(cell)) for cell in failed]

    @cached_property
    def optimum_kind(self) -> str | None:
        """If the optimum is only a bound at some point, that is its kind."""
        kinds = [kind for cell in self.cells if (kind := (self.record(cell) or {}).get("optimum_kind"))]
        return max(kinds, key=lambda kind: "bound" in kind, default=None)

    def as_json(self) -> dict[str, Any]:
        """It holds no times, so the same study always gives the same."""
        parts = {name: list(map(asdict, getattr(self, name))) for name in ("rows", "differences", "failures")}
        if self.request.get("release") == "0.1.0":  # its rows lacked these, and an empty `uses` would say "none"
            for row, name in itertools.product(parts["rows"], ("uses", "extensions", "constraints")):
                if not row[name]:
                    del row[name]
        return strict(
            {
                "model": self.about["name"],
                "set": self.request["params"],
                **{name: self.request[name] for name in ("train", "seeds", "instances")},
                "optimum_kind": self.optimum_kind,
                "reads_hidden_state": list(
                    dict.fromkeys(row.algo for row in self.rows if Use.HIDDEN_STATE in row.uses)
                ),
                **parts,
            }
        )

    def policy(self, algo: str, point: int = 0) -> tuple[Model, Policy]:
        """The model at a point, and the policy of an algorithm's first run there."""
        self.check_algo(algo)
        cell = self._cells[point, algo][0]
        if not self.record(cell):
            raise MdpkitError(f"the first run of `{algo}` failed, so there is no policy")
        packed = self._done[cell.key].policy or (packed_policy(self.folder, cell.key) if self.folder else None)
        if packed is None:
            raise UsageError(NONE_KEPT)
        swept = {name: text for name, text in self.labels(point).items() if name in self.about["params"]}
        params = self.request["params"] | swept | self.contenders[algo]["params"]
        bundle = self._bundle
        with tempfile.TemporaryDirectory(prefix="mdpkit-") as scratch:
            root = self.folder / MODEL if self.folder else Path(scratch)
            if not self.folder:
                bundle.write(root)
            model = Model(bundle.source_at(root, self._release), bundle.params_at(root, params), cell.instance)
        return model, kinds.unpack(packed, model.problem)
