"""A study's runs by point and algorithm, and their means with intervals."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mdpkit.errors import UsageError, suggestion
from mdpkit.evaluation.footnotes import Record, notes_on
from mdpkit.studies.planning.tasks import Cell, Done
from mdpkit.studies.planning.values import Axis, Value, values_of
from mdpkit.studies.results import estimates, measures
from mdpkit.studies.results.constrained import Constrained, constrained_terms
from mdpkit.studies.results.estimates import Allowance


@dataclass(frozen=True)
class Difference:
    """`algo` minus `against`, run by run."""

    params: dict[str, Any]
    algo: str
    against: str
    value: float
    error: float


class StudyRuns:
    def __init__(self, manifest: Mapping[str, Any], done: Mapping[str, Done]) -> None:
        self.request = manifest["request"]
        self.about = manifest["about"]
        self._done = done
        self.cells = [Cell(**cell) for cell in manifest["runs"]]
        self.axes = [Axis(axis["name"], tuple(Value(**v) for v in axis["values"])) for axis in self.request["over"]]
        self.points: list[tuple[Value, ...]] = list(itertools.product(*(axis.values for axis in self.axes)))
        self.contenders: dict[str, dict[str, Any]] = {entry["label"]: entry for entry in self.request["algos"]}
        self.algos = list(self.contenders)
        self.sign = -1 if self.about["objective"].startswith("minimise") else 1
        self.criterion = self.about["objective"].removeprefix("minimise ").split()[0]
        self.sample_name = "instances" if self.request["instances"] > 1 else "seeds"  # what an interval is over
        self._shape = (self.request["instances"], self.request["seeds"])
        self._cells = defaultdict[tuple[int, str], list[Cell]](list)
        for cell in self.cells:
            self._cells[cell.point, cell.algo].append(cell)

    def points_where(self, wanted: Mapping[str, Any]) -> list[int]:
        """`wanted` gives some axes a value, a list or a range."""
        names = [axis.name for axis in self.axes]
        chosen = list(range(len(self.points)))
        for name, given in wanted.items():
            if name not in names:
                raise UsageError(f"this study does not run over `{name}`{suggestion(name, names)}")
            values = values_of(name, given)
            at = names.index(name)
            chosen = [point for point in chosen if any(map(self.points[point][at].equals, values))]
        return chosen

    def check_algo(self, algo: str) -> None:
        if algo not in self.algos:
            raise UsageError(f"this study has no `{algo}`; it has {', '.join(self.algos)}")

    def record(self, cell: Cell) -> Record | None:
        done = self._done.get(cell.key)
        return done.results[cell.member] if done and done.results else None

    def records(self, point: int, algo: str) -> list[Record]:
        return [record for cell in self._cells[point, algo] if (record := self.record(cell))]

    def keys(self, point: int, algo: str) -> tuple[str, ...]:
        return tuple(cell.key for cell in self._cells[point, algo])

    def by_instance(self, point: int, algo: str) -> list[list[Record]]:
        groups = itertools.groupby(self._cells[point, algo], lambda cell: cell.instance)
        return [[record for cell in cells if (record := self.record(cell))] for _, cells in groups]

    def params(self, point: int) -> dict[str, Any]:
        return {axis.name: value.plain for axis, value in zip(self.axes, self.points[point], strict=True)}

    def labels(self, point: int) -> dict[str, str]:
        return {axis.name: value.text for axis, value in zip(self.axes, self.points[point], strict=True)}

    @cached_property
    def measure_names(self) -> list[str]:
        firsts = [records[0] for pair in self._cells if (records := self.records(*pair))]
        return list(dict.fromkeys(name for record in firsts for name in measures.names(record)))

    def check_measure(self, name: str) -> None:
        if self.measure_names:
            measures.check_name(name, self.measure_names)

    def samples(self, point: int, algo: str, measure: str = "value") -> np.ndarray:
        """As (instances, seeds), with NaN for a run that failed. If a run lacks the measure, all are NaN."""
        # A stack of seeds is timed once, so it is one sample of the time.
        is_time = measure.partition(".")[0].endswith("seconds")
        records = [None if is_time and cell.member else self.record(cell) for cell in self._cells[point, algo]]
        values = np.array([measures.read(record, measure) if record else math.nan for record in records])
        # Leaving out just the runs with no finite value would flatter the rest.
        is_whole = np.isnan(values).sum() == records.count(None)
        return (values if is_whole else np.full(len(values), math.nan)).reshape(self._shape)

    def lacking(self, points: Iterable[int], algo: str, measure: str) -> str:
        """Why there is no mean, if some runs lack the measure."""
        lacks = [math.isnan(measures.read(record, measure)) for at in points for record in self.records(at, algo)]
        return (
            f"no {measure.removeprefix('reports.').removeprefix('terms.')} in {sum(lacks)} of {len(lacks)} runs"
            * any(lacks)
        )

    def has_spread(self, point: int, algo: str) -> bool:
        """Whether its interval comes from the differences between runs. Otherwise `bound` is all of it."""
        if self.contenders[algo]["role"] == "learner" or self._shape[0] > 1:
            return True
        return self._shape[1] > 1 and self.is_simulated(point, algo)

    def is_simulated(self, point: int, algo: str) -> bool:
        return any(record["method"] == "simulation" for record in self.records(point, algo))

    def allowance(self, point: int, algo: str, measure: str = "value") -> Allowance:
        """The part of the runs' own errors that their spread does not show."""
        records = self.records(point, algo)
        is_pooled = self.is_simulated(point, algo) and self.has_spread(point, algo)
        found = [measures.allowance(record, measure, with_noise=not is_pooled) for record in records]
        if is_pooled:
            return estimates.summed(found, len(records) ** -1.5)
        return max(found, key=lambda allowance: allowance.whole, default=Allowance(0.0, 0.0))

    def bound(self, point: int, algo: str, measure: str = "value") -> float:
        return self.allowance(point, algo, measure).whole

    def mean(self, point: int, algo: str, measure: str = "value") -> tuple[float, float]:
        """With the half-width of its 95% interval."""
        estimate = estimates.mean(self.samples(point, algo, measure))
        spread = estimate.half_width() if self.has_spread(point, algo) else 0.0
        return estimate.value, math.nan if math.isnan(estimate.value) else spread + self.bound(point, algo, measure)

    def constraint_note(self, point: int, algo: str) -> str:
        """Empty if every run keeps the model's constraints."""
        return measures.constraint_note(self.records(point, algo))

    def notes(self, points: Iterable[int], algo: str) -> list[str]:
        """The footnotes of a row or a line that stands for the algorithm at these points."""
        return notes_on([record for point in points for record in self.records(point, algo)])

    @cached_property
    def constrained(self) -> list[Constrained]:
        return constrained_terms(filter(None, map(self.record, self.cells)), self.about.get("bound_units", {}))

    def usage(self, point: int, algo: str, constrained: Constrained) -> tuple[float, float, float]:
        """The value that a constraint bounds, its error, and the bound, in SI units."""
        if not (records := self.records(point, algo)):
            return math.nan, math.nan, math.nan
        entry = constrained.path(records)
        return *self.mean(point, algo, f"{entry}.value"), self.mean(point, algo, f"{entry}.bound")[0]

    def difference(self, point: int, algo: str, against: str) -> Difference:
        estimate = estimates.mean(self.samples(point, algo) - self.samples(point, against))
        spread = estimate.half_width() if self.has_spread(point, algo) or self.has_spread(point, against) else 0.0
        error = spread + self.allowance(point, algo).against(self.allowance(point, against))
        return Difference(self.params(point), algo, against, estimate.value, error)
