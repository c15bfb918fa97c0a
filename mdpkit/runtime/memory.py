"""Policies that remember. The memory rides in the batch of states, so it is dropped and restarted with its lane."""

from abc import abstractmethod

import numpy as np

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.simulator import Simulator, Step

MEMORY = "(memory)"  # no declared name can clash with it


class RememberingPolicy(Policy):
    """`act` finds its memory in the states, under MEMORY, and returns the next one among the actions."""

    @abstractmethod
    def blank_memory(self, lanes: int) -> np.ndarray:
        """At the start of an episode, as (elements, lanes)."""


class _CarryingSimulator(Simulator):
    def __init__(self, simulator: Simulator, policy: RememberingPolicy) -> None:
        vars(self).update(vars(simulator))  # what it has compiled
        self._policy = policy

    def start(self, lanes: int, generator: np.random.Generator) -> dict[str, np.ndarray]:
        return super().start(lanes, generator) | {MEMORY: self._policy.blank_memory(lanes)}

    def step(self, states: Batch, actions: Batch, generator: np.random.Generator) -> Step:
        step = super().step(states, actions, generator)
        return Step(step.states | {MEMORY: actions[MEMORY]}, step.terms)


def simulator_for(policy: Policy, simulator: Simulator) -> Simulator:
    return _CarryingSimulator(simulator, policy) if isinstance(policy, RememberingPolicy) else simulator
