"""Outcomes that the model allows but a run met seldom or never, and how much they could change its result.

Each is forced in a sample of the visited states. If that leads outside the visited range, the run is followed until it
returns, beside a twin: a copy that was not forced and that gets the same draws.
"""

import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mdpkit.codegen.randomness import Stream
from mdpkit.evaluation.simulation.mixing import is_significant
from mdpkit.evaluation.simulation.system import GROWING, KINKS, UNREACHABLE, Forcing, System, Trial, is_listed
from mdpkit.evaluation.simulation.visited import RARITIES, Visited
from mdpkit.ir.expressions.graph import operands_first
from mdpkit.ir.expressions.nodes import Data, Element, Input, Node
from mdpkit.ir.types import Batch, Kind
from mdpkit.runtime.batches import concatenated, in_any_element, lanes_of, take

SELDOM = 5  # times in the sample
_UNLIKELY = 2e-3  # an outcome of a finite distribution is rare below this probability
_UNSEEN = 3.0  # what did not happen in n trials has a probability below this over n, with 95% confidence
TWINS = 64
LONGEST_EXCURSION = 1024  # steps that are followed
_FEWEST_FORCED = 32  # states


class Excursion(NamedTuple):
    """What follows a forced step."""

    aftermath: np.ndarray | float = 0.0  # the total change in each column, up to the end of an episode
    ends: float = 0.0  # how often it changes whether the episode ends
    stranded: tuple[Input, ...] = ()  # the variables that showed no sign of coming back
    extrapolated: np.ndarray | float = 0.0  # the part of `aftermath` that lies past the steps that were followed
    ceiling: np.ndarray | float = math.inf  # how far that part can move a long-run average


@dataclass(frozen=True, eq=False)
class RareOutcome:
    """What is known of one such outcome. The arrays have an entry for each column of the terms."""

    name: str  # the same under every policy, if no policy bears on its chance; otherwise empty
    chance: float  # an upper bound on its probability in one step
    persistence: float = 1.0  # for about how many steps it goes on happening
    weight: float = 1.0  # the discount at the earliest time that it can happen
    is_certain: bool = False  # it happens at the same times in every run
    cost: np.ndarray | float = 0.0  # the mean size of the change in a step in which it happens, with the mean's sign
    aftermath: np.ndarray | float = 0.0
    ends: float = 0.0
    moved: tuple[Input, ...] = ()  # the state variables that it changes
    stranded: tuple[Input, ...] = ()
    extrapolated: np.ndarray | float = 0.0
    ceiling: np.ndarray | float = math.inf

    def _effect(self, unseen: float, spell: float, expected: float, more: np.ndarray | float) -> np.ndarray:
        """The lesser of what the run allows, `unseen` spells, and what the distributions do, `expected` steps."""
        later = np.abs(self.aftermath) + more
        size = np.minimum(unseen * (spell * np.abs(self.cost) + later), expected * (np.abs(self.cost) + later))
        return np.copysign(size, spell * self.cost + self.aftermath) * (not self.is_certain)

    def effect_in_the_long_run(self, lanes: int, steps: float) -> np.ndarray:
        """How far it could move an average over `lanes` runs of `steps` steps."""
        unseen = _UNSEEN / (lanes * steps)
        most = self.ceiling / np.clip(self.chance, 1e-30, unseen)
        capped = replace(self, aftermath=self.aftermath - self.extrapolated + np.clip(self.extrapolated, -most, most))
        return capped._effect(unseen, min(self.persistence, steps), self.chance, 0.0)

    def effect_in_episodes(self, episodes: int, steps: float, returns: np.ndarray) -> np.ndarray:
        """How far it could move a mean of episodes that have about `steps` discounted steps and sums like `returns`."""
        spell = 1.0 if self.ends > 0.5 else min(self.persistence, steps)
        return self._effect(_UNSEEN / episodes * self.weight, spell, self.chance * steps, self.ends * returns)


class _Unlucky(Stream):
    """Gives one draw an unlikely outcome wherever it has one. All other draws are those of a plain stream."""

    def __init__(self, visited: Visited, label: str) -> None:
        super().__init__(np.random.default_rng(visited.seed + 1), visited.lanes)
        self._label = label
        self._chooser = np.random.default_rng(visited.seed)
        self.chance = 0.0

    def sample(self, label: str, distribution: str, shape: tuple[int, ...], *parameters: Any) -> np.ndarray:
        drawn = super().sample(label, distribution, shape, *parameters)
        if label != self._label:
            return drawn
        weights = [1 - parameters[0], parameters[0]] if distribution == "bernoulli" else parameters
        return self._unlikely(drawn, np.array([np.broadcast_to(weight, drawn.shape) for weight in weights]))

    def pick(self, label: str, shape: tuple[int, ...], weights: np.ndarray) -> np.ndarray:
        drawn = super().pick(label, shape, weights)
        if label != self._label:
            return drawn
        return self._unlikely(drawn, np.array([np.broadcast_to(weight, drawn.shape) for weight in weights]))

    def _unlikely(self, drawn: np.ndarray, weights: np.ndarray) -> np.ndarray:
        is_unlikely = (weights > 0) & (weights < _UNLIKELY)
        has_one = is_unlikely.any(axis=0)
        self.chance = float((weights * is_unlikely).sum() / max(1, has_one.sum()))
        chosen = (is_unlikely * (1 + self._chooser.random(weights.shape))).argmax(axis=0)
        return np.where(has_one, chosen, drawn).astype(drawn.dtype)


def _name(system: System, node: Node, side: float) -> str:
    """A hash of all the formulas that bear on the node, which is the same in every process."""
    if not system.is_exogenous(node):
        return ""
    read = system.formulas.upstream(node)
    origins = [part for state in system.model.states if state.variable in read for part in (state.start, state.next)]
    parts = [
        part.values.tolist()
        if isinstance(part, Data)
        else [getattr(part, key, None) for key in ("operation", "distribution", "name", "value")]
        for part in operands_first([node, *origins])
    ]
    return hashlib.blake2b(repr([parts, side]).encode(), digest_size=6).hexdigest()


def rare_outcomes(visited: Visited) -> tuple[list[RareOutcome], int]:
    """Also gives how many more the budget did not reach. Those nearest to the terms come first."""
    system = visited.system
    formulas = system.formulas
    draws = [draw for draw in formulas.draws if is_listed(draw)]
    unmet = [found for number in reversed(range(len(formulas.watched))) for found in _unmet_values(visited, number)]
    # Half of the budget is for the forced steps, and the rest for what follows them.
    work = (visited.limit - system.spent) / 2 / max(1, len(draws) + len(unmet))
    few = visited.narrowed(int(max(_FEWEST_FORCED, (work - system.cost.call) / system.cost.lane)))
    affordable = max(0, int(visited.affordable_steps(few.lanes)) - len(draws))
    forced = []
    for draw in draws:
        stream = _Unlucky(few, draw.label)
        trial = system.trial(few.states, few.actions, stream)
        if stream.chance:
            forced.append(_compared(few, trial, RareOutcome(_name(system, draw, 0), stream.chance), 1))
    for forcing, outcome in unmet[:affordable]:
        trial = system.trial(few.states, few.actions, few.stream(), forcing)
        is_apart = not _has_common_cause(formulas.watched[forcing.number])  # it then happens to one element at a time
        forced.append(_compared(few, trial, outcome, max(1, is_apart * int(forcing.elements.sum()))))
    followed = iter(excursions(few, [step.away for step in forced if step.share_away]))
    outcomes = [step.completed(next(followed)) if step.share_away else step.outcome for step in forced]
    return outcomes, len(unmet[affordable:])


def _has_common_cause(node: Node) -> bool:
    """Whether its elements share a draw or a variable, so that a rare value may come to all of them at once."""
    return any(not leaf.axes for leaf in node.inputs) or any(not draw.element for draw in node.draws)


def _unmet_values(visited: Visited, number: int) -> Iterator[tuple[Forcing, RareOutcome]]:
    """The costliest value below a node's usual ones, and above them."""
    node = visited.system.formulas.watched[number]
    operation = getattr(node, "operation", "")
    extent = visited.extent(node)
    if operation in GROWING and not extent.size[-1, -1] <= 2 * extent.size[-3, -1] < math.inf:
        return  # a heavy tail, which `tails` handles
    ranked = np.sort(np.nan_to_num(1.0 * visited.step.watched[number]), axis=-1)
    seldom = min(SELDOM, visited.lanes // 4)
    low = ranked[..., seldom]
    high = ranked[..., -1 - seldom]
    # A piecewise linear node is as predictable as its operands, unless it was constant in the sample.
    is_curved = isinstance(node, Element) or (node.type.kind is Kind.REAL and operation not in KINKS)
    margin = np.where(is_curved | (low == high), np.maximum(high - low, 1e-9 * np.abs(high)), np.inf)
    draws = max(1, sum(math.prod(len(at.domain) for at in draw.element) for draw in node.draws))
    probabilities = np.append(1.0, 2 * draws * RARITIES[:-1])[:, None]
    weights = visited.system.objective.discount ** np.append(0, visited.times[:-1])
    for sign, ends, usual in ((-1, extent.low, low), (1, extent.high, high)):
        excess = np.where(np.abs(ends) < 1e18, sign * ends, 0.0) - (sign * usual + margin).min()
        is_unmet = (excess > 0) & (np.abs(ends) < 1e18)
        if is_unmet.any():
            stakes = (
                np.where(is_unmet, excess, 0.0) * np.minimum(probabilities, RARITIES[1]) * np.maximum(weights, 1e-200)
            )
            level, time = np.unravel_index(stakes.argmax(), stakes.shape)
            elements = np.asarray(sign * ends[level, time] > sign * usual + margin)
            name = _name(visited.system, node, sign)
            persistence, is_certain = visited.persistence(node), visited.system.is_certain(node)
            outcome = RareOutcome(name, probabilities[level, 0], persistence, weights[time], is_certain)
            yield Forcing(number, elements, ends[level, time]), outcome


class _Forced(NamedTuple):
    outcome: RareOutcome  # without its aftermath
    away: tuple[Batch, Batch]  # some of the states that it took outside the visited range, and their twins
    share_away: float
    elements: int  # that were forced together, and would not happen together

    def completed(self, excursion: Excursion) -> RareOutcome:
        return replace(
            self.outcome,
            aftermath=self.share_away * excursion.aftermath / self.elements,
            ends=self.outcome.ends + self.share_away * excursion.ends,
            stranded=excursion.stranded,
            extrapolated=self.share_away * excursion.extrapolated / self.elements,
            ceiling=excursion.ceiling,
        )


def _compared(visited: Visited, trial: Trial, outcome: RareOutcome, elements: int) -> _Forced:
    """Compares the forced step with the usual one."""
    usual = visited.step
    variables = visited.system.model.variables
    is_valid = trial.is_valid & usual.is_valid
    count = max(1, int(is_valid.sum()))
    changes = np.where(is_valid, trial.columns, 0.0) - np.where(is_valid, usual.columns, 0.0)
    continues = is_valid & ~trial.ended & ~usual.ended
    moved = tuple(
        variable for variable in variables if (_differs(variable, trial.states, usual.states) & continues).any()
    )
    is_away = continues & _are_away(visited, moved, trial.states, usual.states).any(axis=0) & (not outcome.is_certain)
    lanes = np.flatnonzero(is_away)[: min(TWINS, max(8, visited.lanes // 16))]
    cost = np.copysign(np.abs(changes).sum(axis=1), changes.sum(axis=1)) / count / elements
    ends = np.count_nonzero(is_valid & (trial.ended != usual.ended)) / count
    away = take(trial.states, lanes), take(usual.states, lanes)
    return _Forced(replace(outcome, cost=cost, ends=ends, moved=moved), away, is_away.sum() / count, elements)


def _differs(variable: Input, states: Batch, twins: Batch) -> np.ndarray:
    return in_any_element(states[variable.name] != twins[variable.name])


def _are_away(visited: Visited, variables: tuple[Input, ...], states: Batch, twins: Batch) -> np.ndarray:
    """As (variables, lanes): where forcing has taken a variable outside its visited range, and its twin is not."""
    away = np.zeros((len(variables), lanes_of(states)), bool)
    for row, variable in zip(away, variables, strict=True):
        is_new = visited.is_outside(variable, states) & ~visited.is_outside(variable, twins)
        row[:] = _differs(variable, states, twins) & (is_new | (variable in visited.frozen))
    return away


def excursions(visited: Visited, pairs: Sequence[tuple[Batch, Batch]]) -> list[Excursion]:
    """Runs groups of forced states beside their twins, all at once, until they are back in the visited range."""
    if not pairs:
        return []
    system = visited.system
    variables = system.model.variables
    discount = system.objective.discount
    groups = np.repeat(np.arange(len(pairs)), [lanes_of(states) for states, _ in pairs])
    states, twins = (concatenated(side) for side in zip(*pairs, strict=True))
    lanes = np.arange(len(groups))
    sums = np.zeros((2, len(system.model.columns), len(groups)))  # over the first half of the steps, and the second
    ends = np.zeros(len(groups))
    distances = np.zeros((2, len(variables), len(groups)))  # after each half
    distances[1] = _distances(visited, states, twins)
    away = np.zeros((len(variables), len(groups)), bool)
    time = 0
    while len(lanes) and time < LONGEST_EXCURSION and visited.affordable_steps(len(lanes)) > 2 * time:
        sums = np.array([sums.sum(axis=0), 0 * sums[1]])
        for _ in range(max(1, time)):
            time += 1
            try:
                step, twin = system.step_alike([states, twins], visited.seed + time)
                ended, twin_ended = (system.simulator.has_ended(side.states) for side in (step, twin))
            except UNREACHABLE:  # in some group, whose made-up states the model rules out
                if len(pairs) == 1:
                    return [Excursion(sums.sum(axis=0).mean(axis=1), ends.mean())]
                return [*excursions(visited, pairs[: len(pairs) // 2]), *excursions(visited, pairs[len(pairs) // 2 :])]
            sums[1][:, lanes] += discount**time * (step.columns - twin.columns)
            ends[lanes] += discount**time * (ended != twin_ended)
            still = _are_away(visited, variables, step.states, twin.states) & ~ended & ~twin_ended
            away[:, lanes] = still = still & (discount**time > 1e-4)
            states, twins = (take(side.states, still.any(axis=0)) for side in (step, twin))
            if not len(lanes := lanes[still.any(axis=0)]):
                break
        distances = np.array([distances[1], 0 * distances[1]])
        distances[1][:, lanes] = _distances(visited, states, twins)
    # Under a discount or a horizon, only so many more halves can count.
    half = max(1, time // 2)
    most = min(1e4, 1 / max(discount**-half - 1, 1e-4), (system.objective.horizon or math.inf) / half)
    found = []
    for is_member in groups == np.arange(len(pairs))[:, None]:
        first, second = sums[..., is_member].mean(axis=2)
        before, after = distances[..., is_member]
        # Extrapolate: the remaining distance is taken to shrink as fast as it did in the second half.
        left = after.sum(axis=1)
        halves = left / np.maximum(before.sum(axis=1) - left, left / most + 1e-300)
        shares = away[:, is_member].mean(axis=1)
        is_stranded = (shares > 1 / 8) & _stay_away(before, after) & (time == LONGEST_EXCURSION)
        stranded = tuple(itertools.compress(variables, is_stranded))
        later = second * halves[shares > 0].max(initial=0.0)
        # A change that the lanes agree on may pile up as the outcome recurs. Any other may be the noise of twins that
        # fell out of step, so at worst it holds on every step.
        ceiling = np.where(
            is_significant(sums[1][:, is_member], 4.0), np.inf, np.abs(second) / half / (shares.max() or 1)
        )
        found.append(Excursion(first + second + later, ends[is_member].mean(), stranded, later, ceiling))
    return found


def _stay_away(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Which variables do not return, from their distances at two times, each as (variables, lanes).

    A random walk returns although its mean distance is steady. It shows as distances that vary but are correlated.
    """
    changes = after - before
    noise = 3 * changes.std(axis=1) / math.sqrt(changes.shape[1]) + 1e-4 * before.mean(axis=1)
    covariance = (before * after).mean(axis=1) - before.mean(axis=1) * after.mean(axis=1)
    is_walking = (covariance > 0.35 * before.std(axis=1) * after.std(axis=1)) & (
        changes.std(axis=1) > 0.01 * before.std(axis=1)
    )
    return (changes.mean(axis=1) > noise) | ((changes.mean(axis=1) >= -noise) & ~is_walking)


def _distances(visited: Visited, states: Batch, twins: Batch) -> np.ndarray:
    """How far each variable is from its visited range. One with no such range is measured from its twin."""
    distances = []
    for variable in visited.system.model.variables:
        values = 1.0 * states[variable.name]
        has_range = variable.type.kind is not Kind.SYMBOL and variable not in visited.frozen
        nearest = np.clip(values, *visited.ranges[variable]) if has_range else twins[variable.name]
        distances.append(np.atleast_2d(np.abs(values - nearest)).sum(axis=0))
    return np.array(distances)
