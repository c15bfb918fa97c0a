"""The environments that a stack of learners acts in, stepped as one batch."""

import numpy as np

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.evaluation.problem import Problem
from mdpkit.evaluation.rollout import live_starts, restarted
from mdpkit.solvers.deep.backtracking import Backtracking
from mdpkit.solvers.deep.best import BestStates
from mdpkit.solvers.deep.inputs import Inputs
from mdpkit.solvers.deep.replay import Samples


class Environments:
    """`readings` and `allowed` describe the present states, as (members, lanes, …)."""

    RESUMED = ("_generator", "_states", "_ages", "readings", "allowed", "best", "_backtracking")

    def __init__(
        self, problem: Problem, inputs: Inputs, members: int, lanes: int, length: int, generator: np.random.Generator
    ) -> None:
        self._problem = problem
        self._inputs = inputs
        self._generator = generator
        self._length = length
        self._shape = (members, lanes)
        self._signs = problem.model.column_signs
        self._has_masks = bool(problem.model.requirements)
        self._may_be_cut = length < (problem.model.objective.horizon or np.inf)
        # The first episodes are of unequal length, so that the lanes do not all start afresh together.
        self._ages = np.tile(np.arange(lanes) * length // lanes, members)
        self.best: BestStates | None = None
        self._backtracking: Backtracking | None = None
        self._enter(live_starts(problem.simulator, members * lanes, generator))

    def backtrack_in(self, lanes: np.ndarray) -> None:
        """`lanes` flags the same lanes for every member."""
        flags = np.tile(lanes, self._shape[0])
        self._backtracking = Backtracking(flags, self._states, self._problem.actions.count, self._length)

    def _enter(self, states: Batch) -> None:
        self._states = states
        self.readings = self._inputs.read(states).reshape(*self._shape, self._inputs.reading_size)
        if self._has_masks:
            self.allowed = np.ascontiguousarray(self._problem.actions.allowed(states).T).reshape(*self._shape, -1)
        else:
            self.allowed = np.zeros((*self._shape, 0), bool)

    def step(self, actions: np.ndarray, memory: np.ndarray) -> Samples:
        """`actions` are numbers, as (members, lanes). `memory` is only passed on into the samples."""
        simulator = self._problem.simulator
        generator = self._generator
        shape = self._shape
        readings = self.readings
        allowed = self.allowed
        step = simulator.step(self._states, self._problem.actions.values(actions.ravel()), generator)
        columns = step.columns
        payoffs = (self._signs @ columns).reshape(shape)
        ended = simulator.has_ended(step.states)
        if self.best:
            self.best.note(step.states, columns, payoffs)
        # A terminal state is never read, since its observations may have no value. Its successor's stand in, unused.
        self._enter(restarted(simulator, step.states, ended, generator))
        following = (self.readings, self.allowed)
        states = self._states
        self._ages += 1
        is_cut = returns = np.zeros_like(ended)
        if self._may_be_cut:
            is_cut = (self._ages >= self._length) & ~ended
        if self._backtracking:
            returns, gives_up = self._backtracking.decide(step.states, payoffs.ravel(), ended)
            states = self._backtracking.returned(states, returns)
            is_cut = np.where(self._backtracking.lanes, gives_up & ~ended, is_cut)
        if is_cut.any() or returns.any():
            self._enter(restarted(simulator, states, is_cut, generator))
        is_last = ended | is_cut | returns
        self._ages[is_last] = 0
        goes_on, carries = ((~flags).astype(np.float32).reshape(shape) for flags in (ended, is_last))
        return Samples(readings, allowed, actions, payoffs, *following, goes_on, carries, memory)
