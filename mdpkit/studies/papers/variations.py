"""Sensitivity analysis of verdicts: the runs behind a claim are made again with other values of an assumed constant."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mdpkit.errors import UsageError
from mdpkit.studies.papers.claims import Claim
from mdpkit.studies.papers.verdicts import Judge
from mdpkit.studies.planning.values import option_text
from mdpkit.studies.results.outcome import StudyResult


class Variation(NamedTuple):
    name: str  # as a claim's `assumes` gives it
    number: int
    values: tuple[tuple[str, str], ...]  # of params, options or `steps`

    def __str__(self) -> str:
        changes = ", ".join(f"{name} = {text}" for name, text in self.values)
        return f"{self.name} ({changes})" if self.values[1:] else changes


@dataclass
class Subset:
    """The part of an experiment that some claims read."""

    algos: set[str] = field(default_factory=set)
    points: set[int] = field(default_factory=set)
    is_a_reference: bool = True  # the claims belong to other experiments, so only its params are varied

    def over(self, study: StudyResult) -> dict[str, list[str]]:
        """The smallest grid that holds the points, with each axis in the experiment's order."""
        used = {pair for point in self.points for pair in study.labels(point).items()}
        return {
            axis.name: [
                v.plain if isinstance(v.plain, str) else v.text for v in axis.values if (axis.name, v.text) in used
            ]
            for axis in study.axes
        }


def _text(value: Any) -> str:
    """A number is written short, where that loses nothing."""
    return f"{value:g}" if isinstance(value, float) and float(f"{value:g}") == value else option_text(value)


def variations_of(name: str, given: Any) -> list[Variation]:
    """From an entry of `[assumed]`: a list of values, or of tables that each change several things at once."""
    if not isinstance(given, list) or not given or {} in given:
        raise UsageError("it takes a list of the other values to try, as in `[0.01, 0.1]`")
    tables = [entry if isinstance(entry, dict) else {name: entry} for entry in given]
    return [
        Variation(name, number, tuple((key, _text(value)) for key, value in table.items()))
        for number, table in enumerate(tables, 1)
    ]


def variations_for(claim: Claim, assumed: Mapping[str, list[Variation]]) -> list[Variation]:
    return [variation for name in claim.assumes for variation in assumed[name]]


def subsets_for(
    claims: list[Claim], assumed: Mapping[str, list[Variation]], studies: Mapping[str, StudyResult]
) -> dict[tuple[str, Variation], Subset]:
    """What must be run to judge these claims again, for each experiment and variation."""
    subsets = defaultdict[tuple[str, Variation], Subset](Subset)
    for claim in claims:
        for experiment, algo, points in Judge(claim, studies).reads():
            for variation in variations_for(claim, assumed):
                subset = subsets[experiment, variation]
                subset.algos.add(algo)
                subset.points.update(points)
                subset.is_a_reference &= experiment != claim.experiment
    return dict(subsets)


def studies_under(variation: Variation, varied: Mapping[tuple[str, Variation], StudyResult]) -> dict[str, StudyResult]:
    return {experiment: study for (experiment, each), study in varied.items() if each == variation}
