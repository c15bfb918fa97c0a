"""What a study's paired differences show: their p-values, and the seeds that would tell two algorithms apart."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr, stdtrit

from mdpkit.runtime.uses import Use
from mdpkit.studies.results.outcome import Row, StudyResult

_MOST_SEEDS = 1000
_POWER = 0.8
_NORMAL = 10**6  # degrees of freedom, for an interval that comes from the evaluations alone


@dataclass(frozen=True)
class Contrast:
    """`algo` minus `against`, at one point."""

    point: int
    algo: str
    against: str
    value: float
    error: float
    p: float
    needed: float  # the seeds or instances that would tell them apart; NaN where none are wanting
    holm: float = math.nan

    @property
    def needed_text(self) -> str:
        if math.isnan(self.needed):
            return "2 or more" * (math.isinf(self.error) and math.isfinite(self.value))
        return f"over {_MOST_SEEDS:,}" if math.isinf(self.needed) else f"about {self.needed:.0f}"

    def reversed(self) -> "Contrast":
        return replace(self, algo=self.against, against=self.algo, value=-self.value)


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's step-down correction (Scandinavian Journal of Statistics, 1979). A NaN is no test."""
    p = np.array(p_values, float)
    order = np.argsort(p)[: np.isfinite(p).sum()]
    p[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)))
    return p


def samples_needed(value: float, deviation: float) -> float:
    """The fewest with which a t-test at 5% finds this difference four times in five. `deviation` is of one sample."""
    counts = np.arange(2, _MOST_SEEDS + 1)
    reach = (stdtrit(counts - 1, 0.975) + stdtrit(counts - 1, _POWER)) * deviation / np.sqrt(counts)
    return float(np.min(counts[reach <= abs(value)], initial=_MOST_SEEDS + 1)) if reach[-1] <= abs(value) else math.inf


def _contrast(study: StudyResult, point: int, algo: str, against: str) -> Contrast:
    """The test is the one that its interval implies, so p is under 0.05 just where the interval leaves out 0."""
    found = study.difference(point, algo, against)
    is_paired = np.isfinite(study.samples(point, algo) - study.samples(point, against))
    count = int(is_paired.any(axis=1).sum() if len(is_paired) > 1 else is_paired.sum())
    has_spread = any(study.has_spread(point, name) for name in (algo, against))
    freedom = count - 1 if has_spread and count > 1 else _NORMAL
    deviation = found.error / stdtrit(freedom, 0.975)
    if not (math.isfinite(found.value) and math.isfinite(deviation)):
        return Contrast(point, algo, against, found.value, found.error, math.nan, math.nan)
    p = 2 * float(stdtr(freedom, -abs(found.value) / deviation)) if deviation else float(not found.value)
    differences = (study.samples(point, algo) - study.samples(point, against))[is_paired]
    is_noisy = np.ptp(differences) > 0 or any(study.is_simulated(point, name) for name in (algo, against))
    is_open = is_noisy and 0 < found.error >= abs(found.value)
    needed = samples_needed(found.value, deviation * math.sqrt(count)) if is_open else math.nan
    return Contrast(point, algo, against, found.value, found.error, p, needed)


def contrasts(study: StudyResult) -> list[Contrast]:
    """Of every pair at every point. They are one family for the correction."""
    pairs = list(itertools.combinations(study.algos, 2))
    found = [_contrast(study, point, *pair) for point in range(len(study.points)) for pair in pairs]
    return [replace(each, holm=float(p)) for each, p in zip(found, holm([each.p for each in found]), strict=True)]


def best_at(study: StudyResult, point: int) -> str | None:
    """Of those that keep the constraints; one that knows more than a learner can comes last. None without a rival."""

    def rank(row: Row) -> tuple[bool, float]:
        return not {Use.HIDDEN_STATE, Use.FUTURE} & set(row.uses), study.sign * row.value

    scored = [row for row in study.rows_at(point) if math.isfinite(row.value)]
    ranked = [row for row in scored if not row.breaks_constraint]
    return max(ranked, key=rank).algo if ranked and scored[1:] else None


def from_the_best(study: StudyResult, found: Sequence[Contrast]) -> dict[tuple[int, str], Contrast]:
    """Each other algorithm minus the best, by point and algorithm."""
    best = [best_at(study, point) for point in range(len(study.points))]
    turned = (each.reversed() if each.algo == best[each.point] else each for each in found)
    return {(each.point, each.algo): each for each in turned if each.against == best[each.point]}
