"""What the learners that learn from fresh rollouts share: noise whose spread is the same in every state."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdpkit.exact.algorithms.constraints import usage_of
from mdpkit.ir.types import Batch
from mdpkit.runtime.batches import lanes_of
from mdpkit.solvers.deep.actor_settings import OnPolicyOptions
from mdpkit.solvers.deep.algorithms.actor_critic import ActorCritic
from mdpkit.solvers.deep.networks.heads import ActionDistribution, saturation

_FLAT = 6.0  # a mean of this size is within 1e-5 of its range from an end
_PULL = 1e-3


class OnPolicyLearner(ActorCritic):
    FIRST_ENTROPY: float
    CENTRE_STEP = 0.05  # of the running mean of the rewards
    options: OnPolicyOptions

    @cached_property
    def _usage(self) -> tuple[np.ndarray, np.ndarray]:
        return usage_of(self.problem.model)

    def _log_stds(self) -> Tensor:
        """They do not depend on the state, so they are only the biases of the actor's last outputs."""
        bias = self.actor.output_biases()
        return bias[..., bias.shape[2] - self.heads.columns.continuous :]

    @torch.no_grad()
    def begin(self) -> None:
        self.warm_up()
        first = self.actor.shape.actions - self.heads.columns.continuous
        self.actor.set_output_biases(np.s_[first:], math.log(self.options.spread))

    def distribution(self, inputs: Tensor, allowed: Tensor) -> ActionDistribution:
        return self.heads.distribution(self.actor(inputs), allowed, self._log_stds())

    def saturation(self, distribution: ActionDistribution) -> Tensor:
        """For each element. Where an end is best, Adam would drive a mean ever further, until no gradient is left."""
        return _PULL * saturation(distribution.means, _FLAT) / self.heads.columns.width

    def actor_inputs(self, states: Batch) -> Tensor:
        inputs, scaling = self.inputs, self.scalings[0]
        shape = self.space.agent_count, lanes_of(states)
        packed = inputs.packed(inputs.space.observe(states), shape, scaling.is_double)
        return self.tensor(inputs.encode(self.layout.stacked(packed), scaling))

    def whole_inputs(self, states: Batch) -> Tensor:
        """Those of a critic that serves all agents."""
        if not self.is_central:
            return self.actor_inputs(states)
        inputs, scaling = self.all_inputs[-1], self.scalings[-1]
        shape = self.seeds, lanes_of(states) // self.seeds
        packed = inputs.packed(inputs.space.observe(states), shape, scaling.is_double)
        return self.tensor(inputs.encode(packed, scaling))

    @property
    def entropy_weight(self) -> float:
        if self._anneals_entropy:
            return self.FIRST_ENTROPY * max(0.0, 1 - self.done / 0.8) ** 2
        return self.options.entropy or 0.0

    @property
    def _anneals_entropy(self) -> bool:
        return self.options.entropy is None and self.options.keeps(self.options.anneal_entropy)

    @property
    def max_gradient(self) -> float:
        return self.options.max_gradient * self.options.keeps(self.options.clip_gradient)

    def chosen(self) -> dict[str, Any]:
        found = {"entropy": f"falling from {self.FIRST_ENTROPY:g} to 0"} if self.features()["anneal_entropy"] else {}
        return super().chosen() | found

    def features(self) -> dict[str, Any]:
        return super().features() | {"anneal_entropy": self._anneals_entropy, "clip_gradient": self.max_gradient}
