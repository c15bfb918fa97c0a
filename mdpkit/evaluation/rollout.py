"""Runs a policy in a batch of environments, starting a new episode wherever one ends."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.codegen.randomness import two_generators
from mdpkit.errors import Unsuited
from mdpkit.runtime.batches import concatenated, lanes_of, take
from mdpkit.runtime.memory import simulator_for
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.simulator import Simulator, Step

_MOST_REDRAWS = 1000


class Moment(NamedTuple):
    states: Batch
    actions: Batch
    step: Step
    ended: np.ndarray


class NoLiveStart(Unsuited):
    """Next to no episode has a step."""


def live_starts(simulator: Simulator, lanes: int, generator: np.random.Generator) -> Batch:
    """Start states that are not terminal."""
    found = []
    count = 0
    for attempt in range(_MOST_REDRAWS):
        states = simulator.start(lanes if not attempt else max(lanes, 256), generator)
        is_live = ~simulator.is_terminal(states)
        found.append(states if is_live.all() else take(states, is_live))
        if (count := count + lanes_of(found[-1])) >= lanes:
            return take(concatenated(found), slice(lanes))
    raise NoLiveStart("nearly every start is terminal, so an episode has no steps", simulator.model.terminals[0].place)


def restarted(simulator: Simulator, states: Batch, ended: np.ndarray, generator: np.random.Generator) -> Batch:
    if not np.count_nonzero(ended):
        return states
    fresh = live_starts(simulator, int(ended.sum()), generator)
    mixed = {name: values.copy() for name, values in states.items()}
    for name, values in mixed.items():
        values[..., ended] = fresh[name]
    return mixed


def rollout(
    simulator: Simulator, policy: Policy, lanes: int, steps: int, seed: np.random.SeedSequence
) -> Iterator[Moment]:
    world, choices = two_generators(seed)
    simulator = simulator_for(policy, simulator)
    with suppress(NoLiveStart):
        states = live_starts(simulator, lanes, world)
        for _ in range(steps):
            actions = policy.act(states, choices)
            step = simulator.step(states, actions, world)
            ended = simulator.has_ended(step.states)
            yield Moment(states, actions, step, ended)
            states = restarted(simulator, step.states, ended, world)
