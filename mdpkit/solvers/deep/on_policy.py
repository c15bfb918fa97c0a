"""What the learners that learn from fresh rollouts share: noise whose spread is the same in every state."""

import math

import torch
from torch import Tensor

from mdpkit.solvers.deep.actor_critic import ActorCritic
from mdpkit.solvers.deep.actor_settings import OnPolicyOptions
from mdpkit.solvers.deep.heads import Distribution


class OnPolicyLearner(ActorCritic):
    FIRST_ENTROPY: float
    options: OnPolicyOptions

    def _log_spreads(self) -> Tensor:
        """They are the biases of the actor's last outputs."""
        bias = self.actor.weights["head_bias"]
        return bias[..., bias.shape[2] - self.heads.columns.continuous :]

    @torch.no_grad()
    def begin(self) -> None:
        self.warm_up()
        self._log_spreads().fill_(math.log(self.options.spread))

    def distribution(self, inputs: Tensor, allowed: Tensor) -> Distribution:
        return self.heads.distribution(self.actor_outputs(inputs), allowed, self._log_spreads())

    @property
    def entropy_weight(self) -> float:
        usual = self.FIRST_ENTROPY * max(0.0, 1 - self.done / 0.8) ** 2
        return usual if self.options.entropy is None else self.options.entropy
