"""Soft actor-critic (Haarnoja and others, 2018), with an exact mean over each category (Christodoulou, 2019)."""

import math

import numpy as np
import torch
from torch import Tensor

from mdpkit.evaluation.problem import Problem
from mdpkit.solvers.base import Run
from mdpkit.solvers.deep.actor_settings import SACOptions
from mdpkit.solvers.deep.critic import mean_over
from mdpkit.solvers.deep.off_policy import Choice, OffPolicyLearner
from mdpkit.solvers.learning import falling

_FIRST_TEMPERATURE = 0.02  # in the critic's units
_TEMPERATURES = 1e-6, 1.0
_TEMPERATURE_PACE = 0.01
_REAL_ENTROPIES = -1.0, -4.0  # the targets at the start and at the end
_CATEGORY_ENTROPIES = 0.5, 0.02  # as shares of the greatest


class SACLearner(OffPolicyLearner):
    """The reals have one temperature and the categories another, or one kind could hold all of the entropy."""

    RESUMED = (*OffPolicyLearner.RESUMED, "_temperatures")
    options: SACOptions

    def __init__(self, problem: Problem, options: SACOptions, run: Run, seeds: int) -> None:
        super().__init__(problem, options, run, seeds)
        self._temperatures = torch.full((2, self.members, 1), _FIRST_TEMPERATURE, device=self.device)

    def explore(self, inputs: Tensor, allowed: Tensor) -> Tensor:
        distribution = self.heads.distribution(self.actor_outputs(inputs), allowed)
        return self.heads.choices(self.heads.draw(distribution, self.generator))

    def _choice(self, inputs: Tensor, allowed: Tensor) -> tuple[Choice, Tensor]:
        """With the entropies of the reals and of the categories, as (2, members, samples)."""
        heads = self.heads
        distribution = heads.distribution(self.actor_outputs(inputs), allowed)
        raw = torch.addcmul(
            distribution.means, distribution.log_spreads.exp(), heads.noise(distribution.means, self.generator)
        )
        entropies = heads.continuous_entropy(distribution, raw), heads.categorical_entropy(distribution)
        return Choice(heads.squashed(raw), distribution.log_chances.exp()), torch.stack(entropies)

    def _bonus(self, entropies: Tensor) -> Tensor:
        if self.options.temperature is None:
            return (self._temperatures * entropies).sum(0)
        return (self.options.temperature / self.critic.scale).nan_to_num(0.0, 0.0) * entropies.sum(0)

    def next_choice(self, inputs: Tensor, allowed: Tensor) -> tuple[Choice, Tensor]:
        choice, entropies = self._choice(inputs, allowed)
        return choice, self._bonus(entropies)

    def improve(self, inputs: Tensor, allowed: Tensor, context: Tensor, weights: Tensor) -> None:
        choice, entropies = self._choice(inputs, allowed)
        gains = self.q(context, choice).amin(0) + self._bonus(entropies)
        self.actor_optimiser.descend(-mean_over(gains, weights), None, self.actor_rate)
        self._tune(entropies.detach(), allowed)

    def _tune(self, entropies: Tensor, allowed: Tensor) -> None:
        """Each temperature rises while its entropy is under the target."""
        heads = self.heads
        given = self.options.target_entropy
        reals = heads.is_continuous.sum(2)
        greatest = heads.is_category @ self.tensor(np.log(heads.columns.categories).astype(np.float32))
        if allowed.shape[2]:
            greatest = allowed.sum(2).log().mean(1, keepdim=True)
        real_target = reals * (falling(*_REAL_ENTROPIES, self.done) if given is None else given)
        targets = torch.stack([real_target, greatest * falling(*_CATEGORY_ENTROPIES, self.done)])
        sizes = torch.stack([reals, greatest]).clamp_min(math.log(2))
        shortfall = ((targets - entropies.mean(2, keepdim=True)) / sizes).clamp(-1, 1)
        self._temperatures = (self._temperatures * (_TEMPERATURE_PACE * shortfall).exp()).clamp(*_TEMPERATURES)
