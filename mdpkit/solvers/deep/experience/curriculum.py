"""Short first episodes, for a model whose state runs away under random actions.

A few runaway steps would otherwise set the scale of the inputs and the values, and swamp the squared errors.
"""

from contextlib import suppress

import numpy as np

from mdpkit.errors import MdpkitError
from mdpkit.evaluation.baselines import named_policy
from mdpkit.evaluation.problem import Problem
from mdpkit.ir.jumps import steered
from mdpkit.ir.types import ends_of
from mdpkit.runtime.environment import rollout
from mdpkit.solvers.deep.settings import DeepSettings

_SHORTEST = 4  # steps
_SAMPLED = 32, 128  # lanes, and at most this many steps
_FALLS = 5, 30  # of the payoff, in deviations of the first steps': the most in a first episode, and that of a runaway
_GROWING_SHARE = 0.5  # of the run


def _has_no_end(problem: Problem) -> bool:
    """Whether actions move a state without ends. One with ends is best met over its whole range while learning."""
    model = problem.model
    moved = steered(model, model.actions) & frozenset().union(*(state.next.inputs for state in model.states))
    return any(variable in moved and np.isinf(ends_of(variable.domain)).any() for variable in model.variables)


def first_length(problem: Problem, settings: DeepSettings) -> int:
    """The steps that the payoff stays near its first level for, if it then runs away. Otherwise the usual length."""
    options = settings.options
    length = settings.episode_length
    if settings.carries_on:
        return length
    if options.curriculum:
        return min(_SHORTEST, length)
    may_run_away = length > 4 * _SHORTEST and _has_no_end(problem)
    if not (may_run_away and options.wants(options.curriculum)):
        return length
    lanes, steps = _SAMPLED
    payoffs = []
    with suppress(MdpkitError):  # as an overflow, which the short episodes may never meet
        policy = named_policy(problem, "random")
        for transition in rollout(problem.simulator, policy, lanes, min(steps, length), np.random.SeedSequence(0)):
            payoffs.append(problem.model.column_signs @ transition.step.columns)
    if len(payoffs) <= _SHORTEST:
        return length
    first = np.array(payoffs[:_SHORTEST])
    falls = first.mean() - np.median(payoffs, axis=1)
    if falls[-1] <= _FALLS[1] * first.std():
        return length
    return max(_SHORTEST, int((falls > _FALLS[0] * first.std()).argmax()))


def length_at(first: int, last: int, done: float) -> int:
    """Of the episodes, when this share of the run is done."""
    return round(first * (last / first) ** min(1.0, done / _GROWING_SHARE))
