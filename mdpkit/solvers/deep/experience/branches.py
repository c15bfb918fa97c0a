"""Rollouts that start in one state with different actions, and then meet the same random numbers.

The first branch of each root is the one that the others are compared with. Two branches that reach the same state have
the same future, so their difference is complete and they stop there.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mdpkit.codegen.randomness import Streams
from mdpkit.evaluation.problem import Problem
from mdpkit.ir.types import Batch
from mdpkit.runtime.batches import lanes_of, put, take
from mdpkit.runtime.scaled_actions import ScaledActions
from mdpkit.solvers.deep.settings import DeepSettings

Rewards = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from a step's columns and its discounts


class CommonNoise:
    """Stands in for a generator in an actor's sample. Lanes with the same root get the same noise."""

    def __init__(self, generator: np.random.Generator, roots: np.ndarray) -> None:
        self._generator = generator
        distinct, self._rows = np.unique(roots, return_inverse=True)
        self._count = len(distinct)

    def standard_normal(self, size: tuple[int, ...], dtype: Any) -> np.ndarray:
        return self._generator.standard_normal((1, self._count, *size[2:]), dtype)[:, self._rows]

    def gumbel(self, size: tuple[int, ...]) -> np.ndarray:
        return self._generator.gumbel(size=(1, self._count, *size[2:]))[:, self._rows]


class Returns(NamedTuple):
    advantages: np.ndarray  # (roots, branches after the first)
    values: np.ndarray  # of each root, from its first branch


class Branches:
    """The arrays are (roots, branches), and the lanes of `states` are in the same order."""

    def __init__(
        self, problem: Problem, space: ScaledActions, settings: DeepSettings, roots: Batch, width: int
    ) -> None:
        self._problem = problem
        self._space = space
        self._settings = settings
        self._shape = shape = lanes_of(roots), width
        self.states = take(roots, np.arange(shape[0]).repeat(width))
        self._weights = np.ones(shape)  # the discount so far; 0 once the episode has ended
        self._is_open = np.ones(shape, bool)
        self._gains = np.zeros(shape)  # over the first branch
        self._first_returns = np.zeros(shape[0])

    @property
    def running(self) -> np.ndarray:
        """The lanes that have yet to take a step."""
        return np.flatnonzero(self._is_open & (self._weights > 0))

    @property
    def roots(self) -> np.ndarray:
        """Of the running lanes."""
        return self.running // self._shape[1]

    def _add(self, lanes: np.ndarray, rewards: np.ndarray) -> None:
        weighted = np.zeros(self._shape)
        weighted.flat[lanes] = self._weights.flat[lanes] * rewards
        self._gains += self._is_open * (weighted - weighted[:, :1])
        self._first_returns += weighted[:, 0]

    def step(self, choices: np.ndarray, rewards_of: Rewards, generator: np.random.Generator) -> None:
        """`choices` are those of the running lanes."""
        model, simulator = self._problem.model, self._problem.simulator
        settings = self._settings
        lanes = self.running
        states = take(self.states, lanes)
        actions = self._space.actions(states, choices, generator)
        step = simulator.step(states, actions, Streams(generator, self._shape[0], self.roots))
        ends = simulator.is_terminal(step.states) if settings.is_stationary else simulator.has_ended(step.states)
        lengths = model.lengths_in(step.columns) / settings.usual_duration if model.is_timed else 1.0
        discounts = ~ends * settings.discount**lengths
        self._add(lanes, rewards_of(step.columns, discounts))
        self._weights.flat[lanes] *= discounts
        self.states = put(self.states, lanes, step.states)
        self._close_those_that_met()

    def _close_those_that_met(self) -> None:
        differs = self._weights != self._weights[:, :1]
        for values in self.states.values():
            by_root = values.reshape(-1, *self._shape)
            differs |= (by_root != by_root[..., :1]).any(axis=0)
        self._is_open &= differs
        self._is_open[:, 0] = self._is_open[:, 1:].any(axis=1)

    def finish(self, value_of: Callable[[Batch], np.ndarray]) -> Returns:
        """A critic values what lies beyond each branch that is still open, and beyond each first one."""
        self._is_open[:, 0] = True
        if len(lanes := self.running):
            self._add(lanes, value_of(take(self.states, lanes)))
        return Returns(self._gains[:, 1:], self._first_returns)
