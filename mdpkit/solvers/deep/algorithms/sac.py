"""Soft actor-critic with a tuned temperature (Haarnoja and others, 2018, arXiv:1812.05905).

Over a finite action it takes an exact mean (Christodoulou, 2019).
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdpkit.evaluation.problem import Problem
from mdpkit.solvers.base import Run
from mdpkit.solvers.deep.actor_settings import SACOptions
from mdpkit.solvers.deep.algorithms.off_policy import CriticAction, OffPolicyLearner
from mdpkit.solvers.deep.networks.actor_head import squashed
from mdpkit.solvers.deep.networks.critic import CriticInputs, beside, mean_over
from mdpkit.solvers.deep.networks.stack import Adam
from mdpkit.solvers.learning import falling

_FIRST_TEMPERATURE = 0.02  # in the critic's units
_TEMPERATURES = 1e-6, 1.0
_TEMPERATURE_STEP = 0.01
_REAL_ENTROPIES = -1.0, -4.0  # the targets at the start and at the end
_CATEGORY_ENTROPIES = 0.5, 0.02  # the same, as shares of the greatest possible entropy
_CITED_ENTROPIES = -1.0, 0.98  # the papers' targets for a real and for a category


class SACLearner(OffPolicyLearner):
    """The reals have one temperature and the categories another. With one, either kind could supply all the entropy."""

    RESUMED = (*OffPolicyLearner.RESUMED, "_temperatures", "_logarithms", "_temperature_optimiser")
    options: SACOptions

    def __init__(self, problem: Problem, options: SACOptions, run: Run, seeds: int) -> None:
        super().__init__(problem, options, run, seeds)
        columns = self.heads.columns
        self._anneals = options.temperature is None and options.keeps(options.anneal_entropy)
        self._is_dueling = options.keeps(options.dueling) or bool(columns.continuous)
        self._takes_means_first = options.min_of_means or len(columns.categories) != 1
        first = _FIRST_TEMPERATURE if self._anneals else 1.0
        self._temperatures = torch.full((2, self.members, 1), first, device=self.xp.device)
        self._greatest_entropy = self.heads.is_category @ self.tensor(np.log(columns.categories).astype(np.float32))
        self._logarithms = torch.zeros(self.members, 2, device=self.xp.device)  # of those, where they are not annealed
        self._learnt = self._logarithms.detach().requires_grad_()
        self._temperature_optimiser = Adam(self._logarithms, {"logarithms": self._learnt})

    def features(self) -> dict[str, Any]:
        """Beside a real action Q needs the shared output, and over several categories only its mean can be taken."""
        columns = self.heads.columns
        return super().features() | {
            "anneal_entropy": self._anneals,
            "dueling": self._is_dueling and not columns.continuous,
            "min_of_means": self._takes_means_first and len(columns.categories) == 1 and self.options.critics > 1,
        }

    def chosen(self) -> dict[str, Any]:
        given = self.options.target_entropy
        usual = "falling from {:g} to {:g}".format(*_REAL_ENTROPIES) if self._anneals else _CITED_ENTROPIES[0]
        is_tuned = self.options.temperature is None
        return super().chosen() | {"target_entropy": (usual if given is None else given) if is_tuned else "none"}

    def q_of(self, outputs: Tensor, choice: CriticAction) -> Tensor:
        """The first output is shared by all values of the categories, and each value adds an output of its own."""
        if not self.heads.columns.categories:
            return outputs[..., 0]
        shared = outputs[..., 0] if self._is_dueling else outputs[..., 0].detach()  # it then holds only the offset
        added = (self.heads.by_category(outputs[..., 1:]) * choice.probabilities).sum(4)
        return shared + (added * self.heads.is_category).sum(3)

    def least_q(self, context: CriticInputs, choice: CriticAction, is_target: bool = False) -> Tensor:
        if self._takes_means_first:
            return super().least_q(context, choice, is_target)
        outputs = self.critic.outputs(beside(context, choice.continuous), is_target)
        each = outputs[..., :1] + outputs[..., 1:] * self.heads.is_category
        return (each.amin(0) * choice.probabilities[:, :, 0]).sum(2)

    def explore(self, inputs: Tensor, allowed: Tensor) -> Tensor:
        distribution = self.heads.distribution(self.actor(inputs), allowed)
        return self.heads.choices(self.heads.sample(distribution, self.generator))

    def _choice(self, inputs: Tensor, allowed: Tensor) -> tuple[CriticAction, Tensor]:
        """With the entropies of the reals and of the categories, as (2, members, samples)."""
        heads = self.heads
        distribution = heads.distribution(self.actor(inputs), allowed)
        raw = heads.sample_reals(distribution, self.generator)
        entropies = heads.continuous_entropy(distribution, raw), heads.categorical_entropy(distribution)
        return CriticAction(squashed(raw, heads.columns), distribution.log_probabilities.exp()), torch.stack(entropies)

    def _bonus(self, entropies: Tensor) -> Tensor:
        if self.options.temperature is None:
            return (self._temperatures * entropies).sum(0)
        return (self.options.temperature / self.critic.scale).nan_to_num(0.0, 0.0) * entropies.sum(0)

    def next_choice(self, inputs: Tensor, allowed: Tensor) -> tuple[CriticAction, Tensor]:
        choice, entropies = self._choice(inputs, allowed)
        return choice, self._bonus(entropies)

    def improve(self, inputs: Tensor, allowed: Tensor, context: CriticInputs, weights: Tensor) -> None:
        choice, entropies = self._choice(inputs, allowed)
        gains = self.least_q(context, choice) + self._bonus(entropies)
        self.actor_optimiser.descend(-mean_over(gains, weights), None, self.actor_rate)
        if self.options.temperature is None:
            self._tune(entropies.detach(), allowed)

    def _tune(self, entropies: Tensor, allowed: Tensor) -> None:
        """Each temperature rises while its entropy is under the target."""
        heads = self.heads
        given = self.options.target_entropy
        reals = heads.is_continuous.sum(2)
        greatest = self._greatest_entropy
        if allowed.shape[2]:
            greatest = allowed.sum(2).log().mean(1, keepdim=True)
        real, share = _CITED_ENTROPIES
        if self._anneals:
            real, share = falling(*_REAL_ENTROPIES, self.done), falling(*_CATEGORY_ENTROPIES, self.done)
        targets = torch.stack([reals * (real if given is None else given), greatest * share])
        shortfall = targets - entropies.mean(2, keepdim=True)
        if self._anneals:
            shortfall = (shortfall / torch.stack([reals, greatest]).clamp_min(math.log(2))).clamp(-1, 1)
            self._temperatures = (self._temperatures * (_TEMPERATURE_STEP * shortfall).exp()).clamp(*_TEMPERATURES)
        else:
            self._temperature_optimiser.descend(self._learnt.exp(), -shortfall[..., 0].T, self.rate)
            self._temperatures = self._logarithms.T[..., None].exp()
