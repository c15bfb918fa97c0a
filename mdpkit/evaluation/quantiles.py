"""Finds a `quantile` from the evaluator's own values of its distribution function, at thresholds that close in on it.

So it is exact where the model is finite, and otherwise has Woodruff's (1952) interval: the values at which the ends of
the distribution function's interval reach the level.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from mdpkit._support import progress
from mdpkit.evaluation.problem import Problem, seed_for
from mdpkit.evaluation.score import Score
from mdpkit.evaluation.simulation.sample import sample, sample_shape
from mdpkit.evaluation.simulation.system import System
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.arrays import array_of, element_at, mapped, sum_over
from mdpkit.ir.expressions.nodes import Data, Node
from mdpkit.ir.model import Definition, Quantile
from mdpkit.ir.types import Kind, positions
from mdpkit.runtime.policies import Policy

_THRESHOLDS = 24  # in one round
_MOST_ROUNDS = 8
_OFFSETS = np.sinh(np.linspace(-2, 2, _THRESHOLDS // 2 + 3)) * 0.6  # of the first thresholds, in the level's logit
_JUST_BELOW = 1e-9  # relative
_TIGHT = 1e-4  # an exact bracket, relative to the value
_FINE = 0.3  # a simulated bracket is interpolated once it holds no more than this share of the tail


class _Search:
    """For one level. It measures the smaller tail, whose error is the smaller."""

    def __init__(self, level: float, pilot: np.ndarray, is_whole: bool) -> None:
        self.is_upper = level > 0.5
        self._level = level
        self._pilot = pilot
        self._is_whole = is_whole
        self._known = np.zeros((3, 0))  # the thresholds in order, the distribution function, and its error
        self.value, self.error = math.nan, math.inf
        self.is_done = False
        levels = expit(logit(min(level, 1 - 1e-12)) + _OFFSETS)
        self.thresholds = self._around(np.quantile(pilot, levels, method="inverted_cdf"))

    def _around(self, values: np.ndarray) -> np.ndarray:
        """A value that recurs may be an atom, and a threshold just below it shows that."""
        values = np.unique(np.floor(values) if self._is_whole else values)
        atoms = np.array([value for value in values if np.count_nonzero(self._pilot == value) > 1])
        below = atoms - (1 if self._is_whole else _JUST_BELOW * np.abs(atoms) + 1e-300)
        return np.unique([*values, *below])

    def _are_adjacent(self, low: float, high: float) -> bool:
        return high - low <= (1 if self._is_whole else 2 * _JUST_BELOW * abs(high) + 1e-300)

    def _crossing(self, distribution: np.ndarray) -> tuple[int, float]:
        """The first threshold at which it reaches the level, and the value by interpolation."""
        thresholds = self._known[0]
        at = int(np.searchsorted(np.maximum.accumulate(distribution), self._level))
        if at in (0, len(thresholds)):
            return at, math.inf if at else -math.inf
        low, high = thresholds[at - 1 : at + 1]
        if self._are_adjacent(low, high):
            return at, high
        return at, float(np.interp(self._level, distribution[at - 1 : at + 1], (low, high)))

    def learn(self, tails: np.ndarray, errors: np.ndarray, is_exact: bool) -> None:
        found = np.array([self.thresholds, 1 - tails if self.is_upper else tails, errors])
        known = np.hstack([found[:, np.isfinite(tails)], self._known])  # the others stand if a share fails a check
        self._known = thresholds, distribution, errors = known[:, np.unique(known[0], return_index=True)[1]]
        if is_exact:  # a level that is reached but for rounding is reached
            distribution, errors = distribution + errors + 1e-13, 0 * errors
        at, value = self._crossing(distribution)
        ends = [self._crossing(distribution + sign * errors) for sign in (1, -1)]
        self.value = value if math.isfinite(value) else math.nan
        self.error = max(value - ends[0][1], ends[1][1] - value) if math.isfinite(value) else math.inf
        reach = (np.ptp(thresholds) or abs(thresholds[0]) or 1.0) * np.geomspace(0.1, 30, _THRESHOLDS // 2)
        if ends[0][0] == 0 or ends[1][0] == len(thresholds):
            self.is_done = errors.max() > min(self._level, 1 - self._level) and math.isfinite(value)  # too few samples
            self.thresholds = self._around(thresholds[0] - reach if ends[0][0] == 0 else thresholds[-1] + reach)
            return
        low, high = thresholds[at - 1 : at + 1]
        is_atom = value == high and self._are_adjacent(low, high)
        is_fine = distribution[at] - distribution[at - 1] <= _FINE * min(self._level, 1 - self._level) + errors[at]
        self.is_done = is_atom or high - low <= _TIGHT * abs(value) or (is_fine and not (is_exact or self._is_whole))
        self.error += (high - low) * (not is_atom and (is_exact or not is_fine))
        between = self._pilot[(low < self._pilot) & (self._pilot <= high)]
        seen = np.quantile(between, np.linspace(0, 1, 4), method="inverted_cdf") if len(between) else ()
        self.thresholds = self._around(np.array([*np.linspace(low, high, _THRESHOLDS - 8)[1:], *seen]))


def _with_metric(problem: Problem, policy: Policy, nodes: list[Node]) -> tuple[Problem, Policy]:
    model = problem.model
    more = (
        Definition(
            f"(quantile {number})", "metric", mapped(lambda x: build.as_kind(x, Kind.REAL), node), model.objective.place
        )
        for number, node in enumerate(nodes)
    )
    extended = Problem(replace(model, terms=(*model.terms, *more), quantiles=()))
    return extended, policy.carried_to(extended) if policy.markov_chain else policy


def _tails(quantile: Quantile, searches: list[_Search]) -> Node:
    """The share of the pooled elements that lie beyond each threshold, as (levels, thresholds)."""
    groups = quantile.variable.axes
    count = max(len(search.thresholds) for search in searches)
    for search in searches:
        search.thresholds = np.resize(search.thresholds, count)
    thresholds = Data(np.array([search.thresholds for search in searches]), (*groups, positions(count)))
    sides = np.array([[search.is_upper] for search in searches])
    pooled = quantile.samples.axes[len(groups) :]

    def tail(*at: Node) -> Node:
        def is_beyond(*element: Node) -> Node:
            is_above = build.apply(">", element_at(quantile.samples, *at[:-1], *element), element_at(thresholds, *at))
            return build.apply("==", is_above, element_at(Data(sides.repeat(count, 1), thresholds.axes), *at))

        return build.apply("/", sum_over(pooled, is_beyond), math.prod(map(len, pooled))) if pooled else is_beyond()

    return array_of(thresholds.axes, tail)


def _pilots(problem: Problem, policy: Policy, seed: int) -> list[np.ndarray]:
    """Some samples of each quantile, as (levels, samples), which only say where to look first."""
    quantiles = problem.model.quantiles
    extended, policy = _with_metric(problem, policy, [quantile.samples for quantile in quantiles])
    system = System(extended.simulator, policy)
    steps = []
    sample(
        system,
        seed_for(seed, "display"),
        *sample_shape(system, None, None),
        lambda at: steps.append(at.step.terms[-len(quantiles) :]),
    )
    return [
        np.hstack([values.reshape(len(quantile.levels), -1) for values in each])
        for quantile, *each in zip(quantiles, *steps, strict=True)
        if each
    ]


def find_quantiles(
    problem: Problem, policy: Policy, seed: int, score: Callable[[Problem, Policy], Score]
) -> dict[str, np.ndarray]:
    """For each quantile's name, its values and its errors. A model in which no step is taken has none."""
    searches = {
        quantile: [
            _Search(*pair, quantile.samples.type.kind is Kind.INT) for pair in zip(quantile.levels, pilot, strict=True)
        ]
        for quantile, pilot in zip(problem.model.quantiles, _pilots(problem, policy, seed), strict=False)
    }
    for _ in range(_MOST_ROUNDS):
        left = {quantile: each for quantile, each in searches.items() if not all(search.is_done for search in each)}
        if not left or progress.is_stopping():
            break
        found = score(*_with_metric(problem, policy, [_tails(*pair) for pair in left.items()]))
        first = len(problem.model.columns)
        for search in (search for each in left.values() for search in each):
            part = slice(first, first := first + len(search.thresholds))
            if not (0 < found.steps < math.inf and np.isfinite(found.columns[part]).any()):
                search.is_done = True
            elif not search.is_done:
                errors = found.column_errors[part] / found.steps
                search.learn(found.columns[part] / found.steps, errors, found.method == "exact")
    return {
        quantile.variable.name: np.array([(search.value, search.error) for search in each]).T
        for quantile, each in searches.items()
    }
