"""A policy that draws which of several to follow."""

from collections.abc import Sequence

import numpy as np

from mdpkit.ir.model import Model
from mdpkit.ir.types import Batch
from mdpkit.runtime.actions import JointActions
from mdpkit.runtime.batches import lanes_of
from mdpkit.runtime.policies import ListedPolicy, Policy

_FOLLOWED = "(followed)"


class Mixture(Policy):
    """It draws at each step. Each member keeps its own memory, whichever is followed."""

    saved_as = "mixture"

    def __init__(self, policies: Sequence[Policy], weights: np.ndarray) -> None:
        self.policies = policies
        self.weights = weights
        self.work = sum(policy.work for policy in policies)
        self.made_for = policies[0].made_for
        self.also_uses(use for policy in policies for use in policy.uses)

    def mixture_weights(self) -> list[float]:
        return self.weights.tolist()

    def hidden_variables(self, model: Model) -> list[str] | None:
        found = [policy.hidden_variables(model) for policy in self.policies]
        return None if None in found else [name for names in found for name in names or ()]

    def exact_form(self, actions: JointActions) -> Policy:
        members = [policy.exact_form(actions).listed_form for policy in self.policies]
        return self if None in members else ListedMixture(list(filter(None, members)), self.weights)

    def first_memory(self, lanes: int) -> Batch:
        memories = enumerate(policy.first_memory(lanes) for policy in self.policies)
        return {f"{name} {number}": values for number, memory in memories for name, values in memory.items()}

    def _drawn(self, states: Batch, generator: np.random.Generator) -> np.ndarray:
        return generator.choice(len(self.policies), lanes_of(states), p=self.weights)

    def act(self, states: Batch, generator: np.random.Generator) -> Batch:
        return self._following(self._drawn(states, generator), states, generator)

    def _following(self, followed: np.ndarray, states: Batch, generator: np.random.Generator) -> Batch:
        chosen: dict[str, np.ndarray] = {}
        for number, policy in enumerate(self.policies):
            memory = {name: states[f"{name} {number}"] for name in policy.first_memory(0)}
            for name, values in policy.act({**states, **memory}, generator).items():
                key = f"{name} {number}" if name in memory else name
                chosen[key] = np.where(followed == number, values, chosen.get(key, values))
        return chosen


class EpisodeMixture(Mixture):
    """It draws once for each episode, so that its sums are its members', weighed."""

    def episode_mixture(self) -> list[tuple[float, Policy]]:
        return list(zip(self.weights.tolist(), self.policies, strict=True))

    def first_memory(self, lanes: int) -> Batch:
        return {**super().first_memory(lanes), _FOLLOWED: np.full(lanes, -1)}

    def act(self, states: Batch, generator: np.random.Generator) -> Batch:
        followed = np.where(states[_FOLLOWED] < 0, self._drawn(states, generator), states[_FOLLOWED])
        return {**self._following(followed, states, generator), _FOLLOWED: followed}


class ListedMixture(Mixture, ListedPolicy):
    def __init__(self, policies: Sequence[ListedPolicy], weights: np.ndarray) -> None:
        super().__init__(policies, weights)
        self._listed = policies
        self.actions = policies[0].actions
        self.reads_time = any(policy.reads_time for policy in policies)

    def probabilities(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, [policy.probabilities(states, allowed) for policy in self._listed], 1)


def mixed(policies: Sequence[Policy], weights: np.ndarray, is_by_episode: bool) -> Policy:
    if len(policies) == 1:
        return policies[0]
    if is_by_episode:
        return EpisodeMixture(policies, weights)
    listed = [policy.listed_form for policy in policies if policy.listed_form]
    return ListedMixture(listed, weights) if len(listed) == len(policies) else Mixture(policies, weights)
