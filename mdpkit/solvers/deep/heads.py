"""An actor's outputs as a distribution over choices: a squashed normal for each real, a softmax for each category."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdpkit.runtime.scaled_actions import Columns
from mdpkit.solvers.deep.actor_policy import squashed

_LOG_SPREADS = -5.0, 1.0
_NEVER = -1e9  # the logit of a value that cannot be taken


class Distribution(NamedTuple):
    means: Tensor  # (members, samples, continuous columns), before squashing
    log_spreads: Tensor
    log_chances: Tensor  # (members, samples, categories, values)


class Draw(NamedTuple):
    raw: Tensor  # before squashing; it carries the gradient of the means and spreads
    positions: Tensor  # (members, samples, categories)


class Heads:
    """`is_used` is (members, 1, columns): whether a member's agents have that column. Sums leave out the others."""

    def __init__(self, columns: Columns, is_used: np.ndarray, device: torch.device) -> None:
        self.columns = columns
        self._device = device
        used = torch.from_numpy(is_used.astype(np.float32)).to(device)
        self.is_continuous, self.is_category = used.split([columns.continuous, len(columns.categories)], 2)
        sizes = np.array(columns.categories, np.int64)
        values = np.arange(sizes.max(initial=1))
        self._is_value = torch.from_numpy(values < sizes[:, None]).to(device)
        places = (np.cumsum(sizes) - sizes)[:, None] + np.minimum(values, sizes[:, None] - 1)
        self._places = torch.from_numpy(places).to(device)

    def by_category(self, values: Tensor) -> Tensor:
        """From a column for each value to (…, categories, values), with a category's last value as padding."""
        return values[..., self._places]

    def distribution(self, outputs: Tensor, allowed: Tensor, log_spreads: Tensor | None = None) -> Distribution:
        """`log_spreads` stand in for those among the outputs. `allowed` masks the values of a single category."""
        count = self.columns.continuous
        means, logits, own_spreads = outputs.split([count, sum(self.columns.categories), count], 2)
        if self.columns.categories:
            is_open = allowed[:, :, None] if allowed.shape[2] else self._is_value
            logits = torch.where(is_open, self.by_category(logits), _NEVER).log_softmax(3)
        else:
            logits = logits.detach()[..., None]
        return Distribution(means, (own_spreads if log_spreads is None else log_spreads).clamp(*_LOG_SPREADS), logits)

    def noise(self, like: Tensor, generator: np.random.Generator) -> Tensor:
        return torch.from_numpy(generator.standard_normal(like.shape, np.float32)).to(self._device)

    def draw(self, distribution: Distribution, generator: np.random.Generator) -> Draw:
        means, log_spreads, log_chances = distribution
        raw = torch.addcmul(means, log_spreads.exp(), self.noise(means, generator))
        gumbel = torch.from_numpy(generator.gumbel(size=log_chances.shape)).to(self._device)
        return Draw(raw, (log_chances.detach() + gumbel).argmax(3))

    def squashed(self, raw: Tensor) -> Tensor:
        return squashed(raw, self.columns, torch)

    def choices(self, draw: Draw) -> Tensor:
        continuous = self.squashed(draw.raw)
        return torch.cat([continuous, draw.positions.float()], 2) if self.columns.categories else continuous

    def log_probability(self, distribution: Distribution, draw: Draw, counted: Tensor | float = 1.0) -> Tensor:
        """Of a draw before squashing, as (members, samples). `counted` weighs the continuous columns."""
        means, log_spreads, log_chances = distribution
        total = torch.zeros((), device=self._device)
        if self.columns.continuous:
            deviations = (draw.raw - means) * (-log_spreads).exp()
            densities = -0.5 * deviations.square() - log_spreads - 0.5 * math.log(math.tau)
            total = (densities * (self.is_continuous * counted)).sum(2)
        if self.columns.categories:
            total = total + (log_chances.gather(3, draw.positions[..., None])[..., 0] * self.is_category).sum(2)
        return total

    def continuous_entropy(self, distribution: Distribution, raw: Tensor) -> Tensor:
        """Of the squashed choices, estimated from one draw."""
        columns = self.columns
        reals, x, y = raw.split([columns.reals, columns.angles, columns.angles], 2)
        log_slopes = 2 * (math.log(2) - reals - torch.nn.functional.softplus(-2 * reals))
        if columns.angles:
            shrinking = -torch.log1p(x * x + y * y)
            log_slopes = torch.cat([log_slopes, shrinking, shrinking], 2)
        return ((log_slopes + distribution.log_spreads + 0.5 * math.log(math.tau * math.e)) * self.is_continuous).sum(2)

    def categorical_entropy(self, distribution: Distribution) -> Tensor:
        log_chances = distribution.log_chances
        return -((log_chances.exp() * log_chances).sum(3) * self.is_category).sum(2)
