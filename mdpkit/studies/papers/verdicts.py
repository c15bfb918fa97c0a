"""Judges a paper's claims by a study's results.

A claim comes down to estimates that must each lie within bounds. It is reproduced if every 95% interval does, and not
reproduced if one lies wholly outside. That one is first widened by Bonferroni's rule, since among many estimates some
would stray by chance. Anything else is inconclusive, and so is a result that was got by breaking a constraint.
"""

import itertools
import math
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mdpkit._support import units
from mdpkit._support.formatting import joined
from mdpkit.errors import UsageError, suggestion
from mdpkit.evaluation.footnotes import BREAKS, Record, extensions_in, uses_in
from mdpkit.figures.tables import with_interval
from mdpkit.studies.papers.claimed import Claimed, si_unit
from mdpkit.studies.papers.claims import Choice, Claim, changed
from mdpkit.studies.results import estimates
from mdpkit.studies.results.constrained import in_unit
from mdpkit.studies.results.estimates import Allowance, Estimate
from mdpkit.studies.results.outcome import StudyResult

REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE = "reproduced", "not reproduced", "inconclusive"
_TIE = 1e-7  # relative; a smaller difference is rounding, and neither side wins
_MOST_SHOWN = 4
_NO_AXES = ("algo", "measure", "experiment")


@dataclass(frozen=True)
class Verdict:
    claim: str
    paper: str
    measured: str
    verdict: str  # reproduced, not reproduced or inconclusive
    criterion: str
    experiment: str
    estimates: list[dict[str, Any]]  # each with `where`, `value` and `error`
    assumes: Sequence[str] = ()
    variations: Sequence[dict[str, str]] = ()  # each with `setting`, `measured` and `verdict`
    uses: Mapping[str, list[str]] = field(default_factory=dict)  # by algorithm, of the runs that it reads
    extensions: Mapping[str, list[str]] = field(default_factory=dict)
    breach: str = ""  # of a constraint, where that leaves the claim inconclusive

    @property
    def caveat(self) -> str:
        return "; ".join(filter(None, [self.breach, self._assumptions]))

    @property
    def _assumptions(self) -> str:
        """What the verdict rests on, and whether it survives other values of that."""
        if not self.assumes:
            return ""
        text = f"rests on the assumed {', '.join(self.assumes)}"
        if not self.variations:
            return text
        changes = []
        for word in (REPRODUCED, INCONCLUSIVE):
            if settings := [each["setting"] for each in self.variations if each["verdict"] == word]:
                changes.append(f"{word} with {' or '.join(settings)}")
        return "; ".join([text, *(changes or [f"it survives every variation ({len(self.variations)})"])])


class Reading(NamedTuple):
    """Runs that a claim reads."""

    experiment: str
    algo: str
    points: list[int]


class _Check(NamedTuple):
    where: str
    estimate: Estimate
    low: float
    high: float
    only_refutes: bool = False  # as one step of a trend does
    is_void: bool = False  # it counts neither way, since the policy that the claim is of breaks a constraint


class _Absent(Exception):
    """The study lacks some runs that the claim reads."""


class _Sample(NamedTuple):
    runs: np.ndarray  # as (instances, seeds)
    has_spread: bool
    allowance: Allowance
    is_void: bool


def _estimate(estimate: Estimate, bound: float, *samples: _Sample) -> Estimate:
    if any(sample.has_spread for sample in samples):
        return replace(estimate, bound=bound)
    return Estimate(estimate.value, 0.0, 1, bound)


def _difference(sample: _Sample, base: _Sample) -> Estimate:
    return _estimate(estimates.mean(sample.runs - base.runs), sample.allowance.against(base.allowance), sample, base)


class Judge:
    def __init__(self, claim: Claim, studies: Mapping[str, StudyResult]) -> None:
        self._claim = claim
        self._studies = studies
        self._study = studies[claim.experiment]
        self._claimed = Claimed(self._study, claim.of.get("measure", claim.measure))
        self._written_unit = next((bound.unit for bound in claim.given_bounds.values() if bound.unit), "")
        unit = self._claimed.unit or self._written_unit
        self._unit = si_unit(unit) if units.is_level(unit) and claim.test != "level" else unit
        self.notes: set[str] = set()  # on the constraints, for the runs that were read
        self.records = defaultdict[str, list[Record]](list)  # those runs, by algorithm

    def _study_of(self, choice: Choice) -> StudyResult:
        if (name := str(choice.get("experiment", self._claim.experiment))) not in self._studies:
            raise UsageError(f"there is no experiment `{name}`{suggestion(name, self._studies)}")
        if any(self._studies[name].request[count] != self._study.request[count] for count in ("seeds", "instances")):
            raise UsageError(f"runs are paired, so `{name}` needs as many seeds and instances as this experiment")
        return self._studies[name]

    def _points(self, choice: Choice) -> list[int]:
        return self._study_of(choice).points_where({name: at for name, at in choice.items() if name not in _NO_AXES})

    def _algo(self, choice: Choice) -> str:
        study = self._study_of(choice)
        if "algo" not in choice and study.algos[1:]:
            raise UsageError(f"name an `algo`, among {', '.join(study.algos)}")
        study.check_algo(algo := str(choice.get("algo", study.algos[0])))
        return algo

    def _values_along(self, name: str, choice: Choice) -> list[str]:
        self._study.points_where({name: []})
        return list(dict.fromkeys(self._study.labels(point)[name] for point in self._points(choice)))

    def _cases(self) -> Iterator[tuple[str, Choice]]:
        claim = self._claim
        each = [claim.each] if isinstance(claim.each, str) else claim.each
        pattern = re.escape(claim.measure).replace(r"\[\*\]", r"\[.*\]")
        measures = [name for name in self._study.measure_names if re.fullmatch(pattern, name)] or [claim.measure]
        for measure, *texts in itertools.product(measures, *(self._values_along(name, claim.of) for name in each)):
            fixed = dict(zip(each, texts, strict=True))
            where = [f"{name} = {text}" for name, text in fixed.items()] + [measure] * (measure != claim.measure)
            yield ", ".join(where), {"measure": measure, **claim.of, **{name: [text] for name, text in fixed.items()}}

    def reads(self) -> Iterator[Reading]:
        for choice in self._claim.choices:
            experiment = str(choice.get("experiment", self._claim.experiment))
            yield Reading(experiment, self._algo(choice), self._points(choice))

    def check_names(self) -> None:
        """Before any run is made."""
        for bound in self._claim.given_bounds.values():
            self._claimed.check_unit(bound)
        for choice in self._claim.choices:
            self._algo(choice)
            others = {name: at for name, at in choice.items() if name in _NO_AXES}
            for name, given in choice.items():
                for one in given if isinstance(given, list) else [given]:
                    if not self._points({**others, name: one}):
                        raise UsageError(f"the experiment has no point at {name} = {one}")
        list(self._cases())
        if self._claim.along and len(self._values_along(self._claim.along, self._claim.of)) < 2:
            raise UsageError(f"a trend needs two values of `{self._claim.along}`")

    def _sample(self, choice: Choice) -> _Sample:
        study = self._study_of(choice)
        points = self._points(choice)
        algo = self._algo(choice)
        study.check_measure(choice["measure"])
        if not points:
            raise _Absent("its points were not run")
        if any(len(study.records(point, algo)) < study.samples(point, algo).size for point in points):
            raise _Absent("some of its runs failed")
        runs = np.mean([study.samples(point, algo, choice["measure"]) for point in points], axis=0)
        if np.isnan(runs).any():
            raise _Absent(f"its runs have no `{choice['measure']}`")
        self.notes |= {f"{algo} {note}" for point in points if (note := study.constraint_note(point, algo))}
        self.records[algo] += [record for point in points for record in study.records(point, algo)]
        has_spread = any(study.has_spread(point, algo) for point in points) or "seconds" in choice["measure"]
        each = [study.allowance(point, algo, choice["measure"]) for point in points]
        allowance = estimates.summed(each, 1 / len(points))
        breaks = any(study.constraint_note(point, algo) == BREAKS for point in points)
        is_void = breaks and self._claimed.needs_constraints_kept
        if any(study.is_simulated(point, algo) for point in points):
            return _Sample(runs, has_spread, allowance, is_void)
        rounded = np.where(np.abs(runs) <= allowance.whole, 0.0, runs)  # rounding may hide an exact 0
        return _Sample(rounded, has_spread, Allowance(0.0, 0.0), is_void)

    def _change(self, where: str, sample: _Sample, base: _Sample) -> _Check:
        if self._claim.test == "gain":
            gain = estimates.gain(sample.runs, base.runs)
            least = abs(float(base.runs.mean())) - base.allowance.whole
            missed = sample.allowance.against(base.allowance) + abs(gain.value) * base.allowance.whole
            bound = missed / least if least > 0 else math.inf
            return _Check(
                where, _estimate(gain, bound, sample, base), *self._claim.bounds(_TIE), is_void=sample.is_void
            )
        return _Check(where, _difference(sample, base), *self._claim.bounds(_tie(sample, base)), is_void=sample.is_void)

    def _trend(self, where: str, choice: Choice) -> Iterator[_Check]:
        """The last value must beat the first, and no step may go the wrong way."""
        name = self._claim.along
        texts = self._values_along(self._claim.along, choice)
        if len(texts) < 2:
            raise _Absent("its points were not run")
        samples = [self._sample({**choice, name: [text]}) for text in texts]
        steps = list(itertools.pairwise(range(len(texts)))) if texts[2:] else []
        for number, (first, last) in enumerate([(0, -1), *steps]):
            pair = samples[last], samples[first]
            margin = -_tie(*pair) if number else _tie(*pair)
            bounds = (margin, math.inf) if self._claim.test == "rises" else (-math.inf, -margin)
            label = joined(where, f"{name} from {texts[first]} to {texts[last]}")
            yield _Check(label, _difference(*pair), *bounds, bool(number), any(sample.is_void for sample in pair))

    def checks(self) -> list[_Check]:
        found: list[_Check] = []
        for where, choice in self._cases():
            if self._claim.along:
                found += self._trend(where, choice)
                continue
            sample = self._sample(choice)
            if self._claim.test == "level":
                level = _estimate(estimates.mean(sample.runs), sample.allowance.whole, sample)
                found.append(_Check(where, level, *self._claim.bounds(_tie(sample)), is_void=sample.is_void))
            for other in self._claim.others:
                names = [str(at) if name in _NO_AXES else f"{name} = {at}" for name, at in other.items()]
                label = joined(where, f"against {', '.join(names)}" if self._claim.others[1:] else "")
                found.append(self._change(label, sample, self._sample(changed(choice, other))))
        if not found:
            raise _Absent("its points were not run")
        return found

    def _bound_text(self, bound: float) -> str:
        """As it was written, so that a bare number shows as SI, and then as the tables would have it."""
        if self._claim.test == "gain":
            return f"{100 * bound:.4g}%"
        own = units.show(bound, self._written_unit or si_unit(self._unit), 6)
        usual = units.show(bound, self._unit, 6)
        return own if own == usual or not bound else f"{own} ({usual})"

    @property
    def criterion(self) -> str:
        claim = self._claim
        name = self._claimed.label
        if claim.along:
            return f"{name} {claim.test} along {claim.along}"
        what = name if claim.test == "level" else f"{claim.test} in {name}"
        if claim.test == "gain" and self._claimed.is_cost:  # a gain would read as a saving
            what = f"rise in cost ({name})"
        low, high = claim.bounds(0.0)
        if math.isinf(high):
            return f"{what} {'at least' if claim.above is None else 'above'} {self._bound_text(low)}"
        if math.isinf(low):
            return f"{what} {'at most' if claim.below is None else 'below'} {self._bound_text(high)}"
        return f"{what} from {self._bound_text(low)} to {self._bound_text(high)}"

    def breach(self, check: _Check) -> str:
        where = f" ({check.where})" * bool(check.where and self._claim.each)
        return f"{self._algo(self._claim.of)} {BREAKS}{where}, so its {self._claimed.measure} does not count"

    def shown(self, check: _Check) -> str:
        found = check.estimate.value, check.estimate.half_width()
        if self._claim.test == "gain":
            text = with_interval(100 * found[0], 100 * found[1], digits=4) + "%"
        else:
            text = f"{with_interval(*in_unit(self._unit, *found), digits=4)} {self._unit}".rstrip()
        text += ", with no interval" * math.isinf(check.estimate.deviation)
        return f"{text} ({check.where})" if check.where else text


def _tie(*samples: _Sample) -> float:
    """Never quite 0, so that an exact 0 is neither above nor below 0."""
    return max(_TIE * max(float(np.abs(sample.runs).max()) for sample in samples), sys.float_info.min)


def _room(check: _Check, level: float = 0.95) -> tuple[float, float]:
    """How far the interval lies inside the bounds, and how far outside; each is negative if it does not."""
    low, high = (check.estimate.value + sign * check.estimate.half_width(level) for sign in (-1, 1))
    if not math.isfinite(high - low):
        return -math.inf, -math.inf
    return min(low - check.low, check.high - high), max(check.low - high, low - check.high)


def experiments_of(claim: Claim) -> set[str]:
    return {str(choice.get("experiment", claim.experiment)) for choice in claim.choices}


def judge(claim: Claim, studies: Mapping[str, StudyResult]) -> Verdict:
    def verdict(word: str, measured: str, criterion: str) -> Verdict:
        return Verdict(claim.claim, claim.paper, measured, word, criterion, claim.experiment, [], claim.assumes)

    if claim.untested:
        return verdict(INCONCLUSIVE, f"not measured: {claim.untested}", claim.untested)
    own_judge = Judge(claim, studies)
    try:
        checks = own_judge.checks()
    except _Absent as reason:
        return verdict(INCONCLUSIVE, f"not measured: {reason}", own_judge.criterion)
    word, measured = _weighed(checks, own_judge.shown)
    runs = own_judge.records.items()
    return replace(
        verdict(word, "; ".join([measured, *sorted(own_judge.notes)]), own_judge.criterion),
        breach=next((own_judge.breach(check) for check in checks if check.is_void and word == INCONCLUSIVE), ""),
        estimates=[{"where": c.where, "value": c.estimate.value, "error": c.estimate.half_width()} for c in checks],
        uses={algo: found for algo, records in runs if (found := uses_in(records))},
        extensions={algo: found for algo, records in runs if (found := extensions_in(records))},
    )


def _weighed(checks: Sequence[_Check], text_of: Callable[[_Check], str]) -> tuple[str, str]:
    """The verdict, and what was measured."""
    broken = [check for check in checks if not check.is_void and _room(check, 1 - 0.05 / len(checks))[1] > 0]
    main = [check for check in checks if not check.only_refutes]
    is_met = all(_room(comparison)[0] >= 0 for comparison in main) and not any(check.is_void for check in checks)
    word = NOT_REPRODUCED if broken else REPRODUCED if is_met else INCONCLUSIVE
    shown = main + [check for check in broken if check.only_refutes][:1]
    if len(shown) <= _MOST_SHOWN:
        return word, "; ".join(map(text_of, shown))
    ranked = sorted(shown, key=lambda check: check.estimate.value)
    return word, f"{len(shown)} cases, from {text_of(ranked[0])} to {text_of(ranked[-1])}"
