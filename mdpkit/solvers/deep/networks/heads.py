"""An actor's outputs as a distribution over choices: a squashed normal for each real, a softmax for each category."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdpkit.runtime.arrays import Namespace
from mdpkit.runtime.scaled_actions import Columns
from mdpkit.solvers.deep.networks.actor_head import LOG_STDS, output_sizes, squashed

_NEVER = -1e9  # the logit of a value that cannot be taken


class ActionDistribution(NamedTuple):
    means: Tensor  # (members, samples, continuous columns), before squashing
    log_stds: Tensor
    log_probabilities: Tensor  # (members, samples, categories, values)


class ActionSample(NamedTuple):
    raw: Tensor  # before squashing; it carries the gradient of the means and deviations
    positions: Tensor  # (members, samples, categories)


def saturation(means: Tensor, flat: float) -> Tensor:
    """A penalty on means beyond `flat`, where squashing passes almost no gradient that could bring them back."""
    return (means.abs() - flat).relu().square().sum(2)


class Heads:
    """`is_used` is (members, 1, columns). Agents of different blocks use different columns, and sums skip the rest."""

    def __init__(self, columns: Columns, is_used: np.ndarray, xp: Namespace) -> None:
        self.columns = columns
        self._tensor = xp.from_numpy
        used = self._tensor(is_used.astype(np.float32))
        self.is_continuous, self.is_category = used.split([columns.continuous, len(columns.categories)], 2)
        sizes = np.array(columns.categories, np.int64)
        values = np.arange(sizes.max(initial=1))
        self._is_value = self._tensor(values < sizes[:, None])
        places = (np.cumsum(sizes) - sizes)[:, None] + np.minimum(values, sizes[:, None] - 1)
        self._places = self._tensor(places)

    def by_category(self, values: Tensor) -> Tensor:
        """From a column for each value to (…, categories, values), with a category's last value as padding."""
        return values[..., self._places]

    def distribution(self, outputs: Tensor, allowed: Tensor, log_stds: Tensor | None = None) -> ActionDistribution:
        """`log_stds` stand in for those among the outputs. `allowed` masks the values of a single category."""
        means, logits, own_log_stds = outputs.split(output_sizes(self.columns), 2)
        if self.columns.categories:
            is_open = allowed[:, :, None] if allowed.shape[2] else self._is_value
            logits = torch.where(is_open, self.by_category(logits), _NEVER).log_softmax(3)
        else:
            logits = logits.detach()[..., None]
        return ActionDistribution(means, (own_log_stds if log_stds is None else log_stds).clamp(*LOG_STDS), logits)

    def noise(self, like: Tensor, generator: np.random.Generator) -> Tensor:
        return self._tensor(generator.standard_normal(like.shape, np.float32))

    def sample_reals(self, distribution: ActionDistribution, generator: np.random.Generator) -> Tensor:
        return torch.addcmul(distribution.means, distribution.log_stds.exp(), self.noise(distribution.means, generator))

    def sample(self, distribution: ActionDistribution, generator: np.random.Generator) -> ActionSample:
        raw = self.sample_reals(distribution, generator)
        log_probabilities = distribution.log_probabilities
        # The greatest logit plus Gumbel noise is a sample of the softmax.
        gumbel = self._tensor(generator.gumbel(size=log_probabilities.shape))
        return ActionSample(raw, (log_probabilities.detach() + gumbel).argmax(3))

    def choices(self, sample: ActionSample) -> Tensor:
        continuous = squashed(sample.raw, self.columns)
        return torch.cat([continuous, sample.positions.float()], 2) if self.columns.categories else continuous

    def log_densities(self, distribution: ActionDistribution, raw: Tensor) -> Tensor:
        """Of each continuous column, before squashing."""
        deviations = (raw - distribution.means) * (-distribution.log_stds).exp()
        return -0.5 * deviations.square() - distribution.log_stds - 0.5 * math.log(math.tau)

    def log_probability(
        self, distribution: ActionDistribution, sample: ActionSample, counted: Tensor | float = 1.0
    ) -> Tensor:
        """Of a sample before squashing, as (members, samples). `counted` weighs the continuous columns."""
        log_probabilities = distribution.log_probabilities
        total = distribution.means.new_zeros(())
        if self.columns.continuous:
            total = (self.log_densities(distribution, sample.raw) * (self.is_continuous * counted)).sum(2)
        if self.columns.categories:
            total = total + (log_probabilities.gather(3, sample.positions[..., None])[..., 0] * self.is_category).sum(2)
        return total

    def continuous_entropy(self, distribution: ActionDistribution, raw: Tensor) -> Tensor:
        """The normal's entropy, plus the log Jacobian of the squashing at one sample."""
        columns = self.columns
        reals, x, y = raw.split([columns.reals, columns.angles, columns.angles], 2)
        log_jacobians = 2 * (math.log(2) - reals - torch.nn.functional.softplus(-2 * reals))
        if columns.angles:
            shrinking = -torch.log1p(x * x + y * y)
            log_jacobians = torch.cat([log_jacobians, shrinking, shrinking], 2)
        return ((log_jacobians + distribution.log_stds + 0.5 * math.log(math.tau * math.e)) * self.is_continuous).sum(2)

    def categorical_entropy(self, distribution: ActionDistribution) -> Tensor:
        log_probabilities = distribution.log_probabilities
        return -((log_probabilities.exp() * log_probabilities).sum(3) * self.is_category).sum(2)

    def entropy(self, distribution: ActionDistribution, raw: Tensor) -> Tensor:
        return self.continuous_entropy(distribution, raw) + self.categorical_entropy(distribution)
