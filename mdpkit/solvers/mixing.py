"""Ends a run under a `constraint`: the best mixture of its policies that keeps the bounds, by a linear programme."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy  # which imports `optimize`, a slow one, on first use

from mdpkit._support import progress
from mdpkit.errors import NotConverged, Unsuited
from mdpkit.evaluation.evaluator import FULL, ROUGH, evaluate
from mdpkit.evaluation.problem import Problem
from mdpkit.evaluation.simulation.sampler import Effort
from mdpkit.exact.algorithms.constraints import bounds_of, totals_of, usage_of
from mdpkit.runtime.mixtures import mixed
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.uses import Use
from mdpkit.solvers.base import Solution
from mdpkit.solvers.multipliers import Multipliers

_CORRECTIONS = 16, 3  # of the weights, where scores are exact and where they are simulated
_SEARCHES = 3
_SHORTFALL = 1e-3  # by which a mixture may fall short of its members' mean value
_FEWEST_POLICIES = 4  # that are simulated, however short the run was
_FEWEST_STEPS = 20_000  # of each
_ERRORS_INSIDE = 2.0  # a mixture stays inside a bound by this many errors of its simulation
_SEED_OFFSET = 1 << 40  # so that the result's own score takes other draws


class Candidate(NamedTuple):
    """A scored policy that the mixture may use."""

    policy: Policy
    value: float
    value_error: float
    excess: np.ndarray  # over each bound
    error: np.ndarray  # of that, where it is simulated
    steps: float
    is_simulated: bool


def within_bounds(problem: Problem, solution: Solution, multipliers: Multipliers, seed: int) -> Solution:
    """The solution with that mixture, and with its prices. After Ctrl-C it has the last policy alone.

    Simulating the policies takes about as many steps as the run did, and so does simulating each mixture.
    """
    steps = max(solution.steps, _FEWEST_POLICIES * _FEWEST_STEPS)
    rough = replace(ROUGH, steps=np.clip(steps / 20, _FEWEST_STEPS, ROUGH.steps), precision=0, is_literal=True)
    fine = replace(rough, steps=min(steps, FULL.steps), precision=FULL.precision / 2)
    settled = multipliers.settled_prices()
    candidates: list[Candidate] = []
    for policy in [solution.policy, *multipliers.policies()]:
        if progress.is_stopping() or sum(each.is_simulated for each in candidates) >= steps // rough.steps:
            break
        candidates += filter(None, [_scored(problem, policy, seed, rough)])
        if not settled.any() and len(candidates) == 1 and _merit(candidates[0])[0] == 0:
            break  # no bound binds
    best = next(iter(candidates), None)
    if len(candidates) > 1:
        best = _as_good_alone(candidates) or _searched(problem, candidates, seed, fine)
    if best and not all(each.is_simulated for each in candidates):
        best.policy.also_uses([Use.MODEL_TO_LEARN])
    bounds = bounds_of(problem.model)
    length = best.steps if best else 1.0
    units = [problem.model.objective.sign * bound.sign * (length if bound.per_step else 1.0) for bound in bounds]
    prices = _last_prices(candidates, settled) * units
    training = solution.extras["training"] | {"prices": (prices + 0.0).tolist(), "price_steps": multipliers.steps}
    return replace(
        solution, policy=best.policy if best else solution.policy, extras=solution.extras | {"training": training}
    )


def _scored(problem: Problem, policy: Policy, seed: int, effort: Effort) -> Candidate | None:
    try:
        with progress.during("meeting the constraints"):
            score = evaluate(problem, policy, seed + _SEED_OFFSET, effort)
    except (NotConverged, Unsuited):  # an early policy may have no value
        return None
    weights, offsets = usage_of(problem.model)
    excess = weights @ score.columns + np.where(offsets, offsets * score.steps, 0) - totals_of(problem.model)
    if not np.isfinite([score.value, *excess]).all():
        return None
    is_simulated = score.method == "simulation"
    error = np.abs(weights) @ np.nan_to_num(score.column_errors, posinf=0) * is_simulated
    return Candidate(policy, score.value, score.error, excess, error, score.steps, is_simulated)


def _as_good_alone(candidates: list[Candidate]) -> Candidate | None:
    """Of the policies that keep the bounds and on which mixing gains next to nothing, the one furthest inside them.

    A mixture spends all the slack for any gain, even one that is only noise, and leaves none for another layout.
    """
    promised = _best_mixture(candidates, np.zeros_like(candidates[0].excess)) @ [each.value for each in candidates]
    as_good = [
        each
        for each in candidates
        if _merit(each)[0] == 0 and promised - each.value < min(each.value_error, _SHORTFALL * abs(promised))
    ]
    spread = _spread(candidates)
    return min(as_good, key=lambda each: (each.excess / spread).max(), default=None)


def _searched(problem: Problem, candidates: list[Candidate], seed: int, effort: Effort) -> Candidate:
    """Policies that keep to different states can mix badly at each step. Then the far ones are left out."""
    alone = max(candidates, key=_merit)
    tried: list[Candidate] = []
    for _ in range(_SEARCHES):
        if not (found := _mixtures(problem, candidates, seed, effort)):
            break
        tried.append(best := max(found, key=_merit))
        weights = _best_mixture(candidates, 2 * _ERRORS_INSIDE * best.error)
        members = [each for each, weight in zip(candidates, weights, strict=True) if weight]
        promised = weights[weights > 0] @ [each.value - each.value_error for each in members]
        if best.value + best.value_error >= promised - _SHORTFALL * abs(promised):
            break
        spread = _spread(candidates)
        reach = max(np.abs(each.excess / spread).max() for each in members)
        candidates = [each for each in candidates if np.abs(each.excess / spread).max() < 0.9 * reach]
    best = max(tried, key=_merit, default=alone)
    has_failed = (best.excess > best.error).any() or _is_surely_worse(best, alone)
    return alone if has_failed and _merit(alone)[0] >= _merit(best)[0] else best


def _is_surely_worse(one: Candidate, other: Candidate) -> bool:
    return one.value + one.value_error < other.value - other.value_error


def _mixtures(problem: Problem, candidates: list[Candidate], seed: int, effort: Effort) -> list[Candidate]:
    """Those that were tried.

    The linear programme's prediction is inexact, since scores have errors and mixing at each step is not linear.
    So the margin that it leaves is corrected until the mixture's own score keeps the bounds.
    """
    tried: list[Candidate] = []
    margin = moved = last_miss = np.zeros(len(bounds_of(problem.model)))
    is_by_episode = not problem.model.objective.is_long_run  # a long run must mix within itself
    for _ in range(_CORRECTIONS[candidates[-1].is_simulated] if candidates else 0):
        weights = _best_mixture(candidates, margin)
        members = [each for each, weight in zip(candidates, weights, strict=True) if weight]
        mixture = mixed([each.policy for each in members], weights[weights > 0], is_by_episode)
        if progress.is_stopping() or (found := _scored(problem, mixture, seed, effort)) is None:
            break
        tried.append(found)
        if all(_is_surely_worse(found, each) for each in members):
            break  # they undo each other's work, whatever their weights
        noise = found.error / 2 + 1e-6 * np.abs([each.excess for each in candidates]).max(axis=0)
        wanted = found.excess + _ERRORS_INSIDE * found.error + noise - weights @ [each.excess for each in candidates]
        miss = wanted - margin
        if (np.abs(miss) <= noise).all():
            break
        is_new = np.abs(last_miss - miss) > noise
        gain = np.divide(moved, last_miss - miss, out=np.ones_like(miss), where=is_new & (moved != 0))
        moved = np.clip(gain, 0.1, 10) * miss  # the secant method
        last_miss = miss
        margin = margin + moved
    return tried


def _last_prices(candidates: list[Candidate], settled: np.ndarray) -> np.ndarray:
    """The duals of the linear programme, if the scores are exact. Otherwise the learner's own multipliers."""
    if candidates and not any(each.is_simulated for each in candidates):
        found, units = _programme(candidates, np.zeros(len(settled)))
        if not found.x[len(candidates) :].any():
            return -found.ineqlin.marginals * units
    return settled


def _merit(candidate: Candidate) -> tuple[float, float]:
    return -np.maximum(candidate.excess + _ERRORS_INSIDE * candidate.error, 0).sum(), candidate.value


def _spread(candidates: list[Candidate]) -> np.ndarray:
    spread = np.abs([each.excess for each in candidates]).max(axis=0)
    return np.where(spread > 0, spread, 1.0)


def _programme(candidates: list[Candidate], margin: np.ndarray) -> tuple[Any, np.ndarray]:
    """Solves for the best weights, and gives the factors that turn its duals into prices.

    After the weights come variables for the breach of each bound, which costs more than any value is worth.
    """
    values = np.array([each.value for each in candidates])
    spread = _spread(candidates)
    excesses = ((np.array([each.excess for each in candidates]) + margin) / spread).T
    count = len(margin)
    unit = np.ptp(values) or 1.0
    losses = np.append((values.max() - values) / unit, np.full(count, 1e6))
    sums = np.append(np.ones(len(values)), np.zeros(count))[None]
    found = scipy.optimize.linprog(losses, np.hstack([excesses, -np.eye(count)]), np.zeros(count), sums, [1.0])
    return found, unit / spread


def _best_mixture(candidates: list[Candidate], margin: np.ndarray) -> np.ndarray:
    """The weights of the best mixture that stays this far inside the bounds, or else of the one that comes nearest."""
    weights = _programme(candidates, margin)[0].x[: len(candidates)]
    weights = np.where(weights > 1e-12, weights, 0)
    return weights / weights.sum()
