"""The one loop of every deep learner: act in a batch of environments, keep the samples, and update on schedule."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import torch

from mdpkit.solvers.deep.replay import Replay, Samples
from mdpkit.solvers.deep.settings import Plan
from mdpkit.solvers.deep.updates import QLearner

_SAMPLES_FOR_UNITS = 512
_UPDATES_TO_A_FIT = 50


class World(Protocol):
    """Lanes for each member of a stack to act in. A member may be a seed, or a network that some agents share."""

    readings: np.ndarray
    allowed: np.ndarray

    def step(self, actions: np.ndarray, memory: np.ndarray) -> Samples: ...


def choose(
    values: np.ndarray, allowed: np.ndarray, explores: np.ndarray, top_k: int, generator: np.random.Generator
) -> np.ndarray:
    """One of the `top_k` best allowed actions, or any allowed one in the lanes that explore. Overwrites `values`."""
    values[explores] = generator.random((np.count_nonzero(explores), values.shape[2]), np.float32)
    if allowed.shape[2]:
        values = np.where(allowed, values, -np.inf)
    if top_k == 1:
        return values.argmax(axis=2)
    top = np.argpartition(-values, min(top_k, values.shape[2]) - 1, axis=2)[..., :top_k]
    draws = np.where(np.take_along_axis(values, top, 2) > -np.inf, generator.random(top.shape), -1)
    return np.take_along_axis(top, draws.argmax(axis=2, keepdims=True), 2)[..., 0]


class Loop:
    """It acts at random until it is given a learner, whose inputs can then be scaled by what has been seen."""

    RESUMED: tuple[str, ...] = (
        "_world",
        "_generator",
        "_memory",
        "learner",
        "replay",
        "steps",
        "earned",
        "_episodes",
        "_kept",
        "_first_payoff",
        "_sums",
    )

    def __init__(self, world: World, plan: Plan, actions: int, lstm: int, generator: np.random.Generator) -> None:
        self._world = world
        self._plan = plan
        self._generator = generator
        self._is_centred = plan.is_centred
        members, self._lanes = world.readings.shape[:2]
        self._shape = (members, self._lanes, actions)
        self._sequences = max(1, plan.batch // plan.sequence)
        self._memory = np.zeros((members, self._lanes, 2 * lstm), np.float32)
        self.learner: QLearner | None = None
        self.replay = Replay(plan.replay)
        self.steps = 0
        self.earned = np.zeros(members)
        self._episodes = 0.0
        self._kept = 0
        self._first_payoff = np.zeros((members, 1))
        self._sums = np.zeros((2, members))

    def keep(self, samples: Samples) -> None:
        if not self._kept:
            self._first_payoff = samples.payoffs[:, :1] * self._is_centred
        self.replay.add(samples)
        changes = samples.payoffs - self._first_payoff
        self._kept += samples.length
        self._sums[0] += changes.sum(axis=1)
        self._sums[1] += np.square(changes).sum(axis=1)

    def _payoff_size(self) -> np.ndarray:
        mean, square = self._sums / self._kept
        return np.sqrt(np.maximum(square - mean**2 * self._is_centred, 0))

    @torch.no_grad()
    def _act(self) -> None:
        world = self._world
        learner = self.learner
        memory = self._memory
        if learner is None:
            values = np.empty(self._shape, np.float32)
            explores = np.ones(self._shape[:2], bool)
        else:
            network = learner.network
            inputs = learner.encode(world.readings)
            if network.shape.lstm:
                outputs, new_memory = network.recur(inputs, network.tensor(memory))
                memory = new_memory.cpu().numpy()
            else:
                outputs = network(inputs)
            epsilon = np.where(learner.scale[:, 0] > 0, self._plan.epsilon_at(self.steps, self._episodes), 1.0)
            values = outputs.cpu().numpy()
            explores = self._generator.random(self._shape[:2]) < epsilon
        actions = choose(values, world.allowed, explores, self._plan.options.top_k, self._generator)
        samples = world.step(actions, self._memory)
        self.keep(samples)
        self._memory = memory * samples.carries[..., None]
        self.steps += self._lanes
        self.earned += samples.payoffs.sum(axis=1)
        self._episodes += self._lanes - float(samples.carries.sum()) / len(actions)

    def _draw(self, sequences: int) -> tuple[Samples, int]:
        return self.replay.draw(self._generator, sequences, self._plan.sequence, self._lanes), sequences

    def _learn(self, learner: QLearner) -> None:
        plan = self._plan
        while (now := plan.warmup + (learner.updates + 1) * plan.train_every) <= self.steps:
            if learner.updates % _UPDATES_TO_A_FIT == 0:
                learner.fit_units(*self._draw(-(-_SAMPLES_FOR_UNITS // plan.sequence)), self._payoff_size())
            learner.update(*self._draw(self._sequences), plan.rate_at(now))
            if now % plan.target_every < plan.train_every:
                learner.copy_to_target()

    def run_to(self, steps: int) -> Iterator[None]:
        """Yields after each step of the batch, when its state is whole."""
        while self.steps < min(steps, self._plan.steps):
            self._act()
            if self.learner:
                self._learn(self.learner)
            yield
