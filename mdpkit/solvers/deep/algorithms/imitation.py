"""The cross-entropy of the online Boltzmann policy against an offline network's, as an extra loss."""

import torch
from torch import Tensor

from mdpkit.runtime.arrays import Namespace
from mdpkit.solvers.deep.networks.layers import masked
from mdpkit.solvers.deep.networks.stack import Stack
from mdpkit.solvers.deep.policies.trained import TrainedNetwork

_WINDOW = 50  # updates over which the error is averaged
_SETTLED = 0.05  # a member stops once its error changes by less than this share between two windows


class Imitation:
    """A member stops imitating once its error has stopped changing, and after `most_updates` at the latest."""

    RESUMED = ("_temperature", "_most_updates", "_calls", "_is_active", "_error", "_last_error", "updates")

    def __init__(
        self, teacher: TrainedNetwork, xp: Namespace, weight: float, temperature: float | None, most_updates: int
    ) -> None:
        self._scale = xp.from_numpy(teacher.arrays["scale"].astype(float).reshape(-1, 1, 1))
        self._teacher = Stack(teacher.shape, len(self._scale), xp)
        self._teacher.load(teacher.arrays)
        # It is held in the units of the teacher's outputs.
        self._temperature = None if temperature is None else (temperature / self._scale).float().clamp(1e-6, 1e6)
        self._weight = weight
        self._most_updates = most_updates
        self._calls = 0
        self._is_active = self._scale > 0
        self._error = torch.zeros_like(self._scale)
        self._last_error = torch.full_like(self._scale, torch.inf)
        self.updates = torch.zeros_like(self._scale, dtype=torch.int64)  # in which each member has imitated

    @property
    def is_running(self) -> bool:
        return self._calls < self._most_updates

    @torch.no_grad()
    def teachers_outputs(self, inputs: Tensor) -> Tensor:
        return self._teacher(inputs)

    @torch.no_grad()
    def gradients(self, theirs: Tensor, outputs: Tensor, allowed: Tensor, scale: Tensor) -> Tensor:
        """The gradient of the loss in each sample's outputs, whose unit is `scale`. `theirs` are the teacher's."""
        theirs = masked(theirs, allowed)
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
        self.updates += self._is_active
        if self._calls % _WINDOW == 0:
            self._is_active &= (self._error - self._last_error).abs() > _SETTLED * self._error
            self._last_error = self._error
            self._error = torch.zeros_like(self._error)
            if not self._teacher.xp.any_or(self._is_active, True):
                self._most_updates = self._calls
