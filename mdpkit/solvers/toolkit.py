"""Conveniences for writing a solver in plain NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.errors import Unsuited, UsageError
from mdpkit.evaluation.problem import Problem, seed_for
from mdpkit.evaluation.rollout import live_starts, restarted
from mdpkit.runtime.batches import take
from mdpkit.runtime.encoding import Encoding, observed_features
from mdpkit.runtime.policies import DeterministicPolicy, Policy, Rows, TablePolicy, best_allowed

_MOST_PAIRS = 200_000_000


class Transition(NamedTuple):
    """The last axis of each array runs over the environments."""

    payoffs: np.ndarray
    states: Batch  # where the step led, before any restart
    ended: np.ndarray  # terminal or at the horizon, and so worth 0
    allowed: np.ndarray  # (actions, environments) in those states; all true where the episode ended


class Environments:
    """Some environments side by side. One whose episode ends starts another at once."""

    def __init__(self, problem: Problem, count: int, seed: int) -> None:
        self._problem = problem
        self._generator = np.random.default_rng(seed_for(seed, "learning"))
        self._arrive(live_starts(problem.simulator, count, self._generator))

    def _arrive(self, states: Batch) -> None:
        self.states, self.allowed = states, self._problem.actions.allowed(states)

    def step(self, actions: np.ndarray) -> Transition:
        """`actions` holds the number of an allowed joint action for each environment."""
        problem = self._problem
        if not (is_allowed := self.allowed[actions, np.arange(len(actions))]).all():
            raise ValueError(f"the solver took a forbidden action: {problem.actions.label(actions[~is_allowed][0])}")
        step = problem.simulator.step(self.states, problem.actions.values(actions), self._generator)
        ended = problem.simulator.has_ended(step.states)
        self._arrive(restarted(problem.simulator, step.states, ended, self._generator))
        return Transition(problem.model.column_signs @ step.columns, step.states, ended, self.allowed | ended)


class TableIndex:
    """Numbers what a learner sees of a state, from 0 to `size` - 1."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._encoding = Encoding(problem.model, observed_features(problem.model))
        self.size = self._encoding.size
        if self.size * problem.actions.count > _MOST_PAIRS:
            raise Unsuited("the model has too many states for a dense table", problem.model.objective.place)

    def rows(self, states: Batch, ended: np.ndarray | None = None) -> np.ndarray:
        """Where `ended` is true, the row is 0 and the state is not looked at."""
        if ended is None or not ended.any():
            return self._encoding.keys(states)
        rows = np.zeros(len(ended), np.int64)
        rows[~ended] = self._encoding.keys(take(states, ~ended))
        return rows

    def policy(self, values: np.ndarray) -> Policy:
        """It takes the allowed action with the highest of these (rows, actions) values, and it can be saved."""
        return TablePolicy(self._problem.actions, Rows(self._encoding), np.array(values, float)[None])


class ScoredPolicy(DeterministicPolicy):
    """Takes the allowed action with the highest score. `scores` maps a batch of states to (actions, environments)."""

    def __init__(self, problem: Problem, scores: Callable[[Batch], np.ndarray]) -> None:
        self.actions = problem.actions
        self._scores = scores
        self.reads_time = problem.model.time is not None

    def best(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        scores = np.asarray(self._scores(states), float)
        if scores.shape != allowed.shape or np.isnan(scores[allowed]).any():
            given = "some are NaN" if scores.shape == allowed.shape else f"they are {scores.shape}"
            raise UsageError(
                f"a policy's scores must be numbers, as (actions, environments) = {allowed.shape}; {given}"
            )
        return best_allowed(scores, allowed)
