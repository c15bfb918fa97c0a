"""The cross-entropy of the online Boltzmann policy against an offline network's, as an extra loss."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mdpkit.solvers.deep.network import Stack, masked
from mdpkit.solvers.deep.policy import QFunction

_WINDOW = 50  # updates over which the error is averaged
_SETTLED = 0.05  # a relative change between windows


class Imitation:
    """A member stops imitating once its error has stopped changing, and after `most_updates` at the latest."""

    RESUMED = ("_temperature", "_most_updates", "_calls", "_is_active", "_error", "_last_error", "updates")

    def __init__(
        self, teachers: Sequence[QFunction], like: Stack, weight: float, temperature: float | None, most_updates: int
    ) -> None:
        self._teacher = Stack(teachers[0].shape, like.members, like.device)
        for member, teacher in enumerate(teachers):
            self._teacher.load(member, teacher.arrays)
        self._scale = like.tensor(np.array([teacher.arrays["scale"] for teacher in teachers], float).reshape(-1, 1, 1))
        # In the teacher's units.
        self._temperature = None if temperature is None else (temperature / self._scale).float().clamp(1e-6, 1e6)
        self._weight = weight
        self._most_updates = most_updates
        self._calls = 0
        self._is_active = self._scale > 0
        self._error = torch.zeros_like(self._scale)
        self._last_error = torch.full_like(self._scale, torch.inf)
        self.updates = np.zeros(like.members, np.int64)  # in which each member has imitated

    @property
    def is_running(self) -> bool:
        return self._calls < self._most_updates

    @torch.no_grad()
    def gradients(self, inputs: Tensor, outputs: Tensor, allowed: Tensor, scale: Tensor) -> Tensor:
        """Of the loss in the outputs, for each sample."""
        theirs = masked(self._teacher(inputs), allowed)
        if self._temperature is None:
            gaps = theirs.amax(2, keepdim=True) - theirs
            self._temperature = gaps.where(gaps.isfinite(), torch.nan).nanmean((1, 2), keepdim=True).clamp(min=1e-6)
        temperature = self._temperature * (self._scale / scale).nan_to_num(1, 1).float().clamp(1e-3, 1e3)
        wanted = (theirs / self._temperature).softmax(2)
        logarithms = masked(outputs / temperature, allowed).log_softmax(2)
        # Times the temperature squared, the loss is in the units of the squared error of Q, whatever the model.
        gradients = (logarithms.exp() - wanted) * (self._weight * temperature * self._is_active)
        self._note(torch.where(wanted > 0, wanted * (wanted.log() - logarithms), 0).sum((1, 2), keepdim=True))
        return gradients

    def _note(self, error: Tensor) -> None:
        self._calls += 1
        self._error += error
        self.updates += self._is_active.cpu().numpy().ravel()
        if self._calls % _WINDOW == 0:
            self._is_active &= (self._error - self._last_error).abs() > _SETTLED * self._error
            self._last_error = self._error
            self._error = torch.zeros_like(self._error)
            if not self._is_active.any():
                self._most_updates = self._calls
