"""DQN with a head for each element of the actions, whose joint values are then never listed.

Q is the mean of the chosen values' outputs, so each head picks its best by itself (value decomposition; Sunehag and
others, 2017). It can miss a payoff that depends on two elements together.
"""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdpkit.evaluation.problem import Problem
from mdpkit.runtime.arrays import Array
from mdpkit.runtime.scaled_actions import ScaledActions
from mdpkit.solvers.deep.algorithms.dqn import DQNLearner
from mdpkit.solvers.deep.algorithms.imitation import Imitation
from mdpkit.solvers.deep.dqn_settings import DQNOptions, has_branches
from mdpkit.solvers.deep.networks.heads import Heads
from mdpkit.solvers.deep.policies.trained import ActorPolicy, TrainedNetwork


class BranchingLearner(DQNLearner):
    space: ScaledActions

    @cached_property
    def _heads(self) -> Heads:
        return Heads(self.space.columns, np.ones((1, 1, self.space.columns.width)), self.xp)

    @cached_property
    def _sizes(self) -> Tensor:
        return self.tensor(np.array(self.space.columns.categories))

    def _choose(self, outputs: Tensor, epsilon: Array) -> Array:
        """Each head explores by itself."""
        explores, shares = self.tensor(self.generator.random((2, *outputs.shape[:2], len(self._sizes))))
        best = self._heads.by_category(outputs).argmax(3).minimum(self._sizes - 1)
        chosen = torch.where(explores < self.tensor(epsilon)[..., None], (shares * self._sizes).long(), best)
        return self.env_xp.from_tensor(chosen)

    def _positions(self, actions: Array) -> Tensor:
        return self._sizes.cumsum(0) - self._sizes + self.tensor(actions)

    def _taken(self, outputs: Tensor, actions: Array) -> Tensor:
        return outputs.gather(2, self._positions(actions)).mean(2, keepdim=True)

    def _best(self, target: Tensor, online: Tensor | None, allowed: Array) -> Tensor:
        best = self._heads.by_category(target if online is None else online).argmax(3, keepdim=True)
        return self._heads.by_category(target).gather(3, best).mean(2)

    def _pull(self, imitation: Imitation, theirs: Tensor, outputs: Tensor, allowed: Tensor) -> Tensor:
        """The Boltzmann policy is a product over the heads, so each head counts as a sample of its own."""
        members, samples, count = outputs.shape
        places = self._heads.by_category(torch.arange(count, device=outputs.device))
        is_value = torch.arange(places.shape[1], device=outputs.device) < self._sizes[:, None]
        theirs, ours = (self._heads.by_category(each).flatten(1, 2) for each in (theirs, outputs))
        gradients = super()._pull(imitation, theirs, ours, is_value.repeat(1, samples, 1))
        # The padding has no gradient, so it adds nothing to the value whose place it shares.
        return torch.zeros_like(outputs).index_add_(2, places.flatten(), gradients.reshape(members, samples, -1))

    def _policy(self, network: TrainedNetwork) -> Any:
        return ActorPolicy(self.problem, network, self.space)


def q_learner_for(problem: Problem, options: DQNOptions) -> type[DQNLearner]:
    return BranchingLearner if has_branches(problem, options) else DQNLearner
