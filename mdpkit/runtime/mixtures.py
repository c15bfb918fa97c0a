"""A policy that draws, at each step, which of several to follow."""

from collections.abc import Sequence

import numpy as np

from mdpkit.ir.types import Batch
from mdpkit.runtime.batches import lanes_of
from mdpkit.runtime.policies import ListedPolicy, Policy


class Mixture(Policy):
    """Each member keeps its own memory, whichever is followed."""

    def __init__(self, policies: Sequence[Policy], weights: np.ndarray) -> None:
        self.policies = policies
        self.weights = weights
        self.work = sum(policy.work for policy in policies)

    def first_memory(self, lanes: int) -> Batch:
        memories = enumerate(policy.first_memory(lanes) for policy in self.policies)
        return {f"{name} {number}": values for number, memory in memories for name, values in memory.items()}

    def act(self, states: Batch, generator: np.random.Generator) -> Batch:
        followed = generator.choice(len(self.policies), lanes_of(states), p=self.weights)
        chosen: dict[str, np.ndarray] = {}
        for number, policy in enumerate(self.policies):
            memory = {name: states[f"{name} {number}"] for name in policy.first_memory(0)}
            for name, values in policy.act({**states, **memory}, generator).items():
                key = f"{name} {number}" if name in memory else name
                chosen[key] = np.where(followed == number, values, chosen.get(key, values))
        return chosen


class ListedMixture(Mixture, ListedPolicy):
    def __init__(self, policies: Sequence[ListedPolicy], weights: np.ndarray) -> None:
        super().__init__(policies, weights)
        self._listed = policies
        self.actions = policies[0].actions
        self.reads_time = any(policy.reads_time for policy in policies)

    def probabilities(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, [policy.probabilities(states, allowed) for policy in self._listed], 1)


def mixed(policies: Sequence[Policy], weights: np.ndarray) -> Policy:
    if len(policies) == 1:
        return policies[0]
    listed = [policy for policy in policies if isinstance(policy, ListedPolicy)]
    return ListedMixture(listed, weights) if len(listed) == len(policies) else Mixture(policies, weights)
