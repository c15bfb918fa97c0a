"""A stack of networks in training, and its optimiser. The members share calls, and no weights or gradients."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from mdpkit.runtime.arrays import Namespace
from mdpkit.solvers.deep.networks.layers import Network, Shape, with_biases


class Stack(Network):
    """All weights are views of the one buffer `flat`, so a copy or an optimiser's step is one call at any depth."""

    RESUMED = ("flat",)

    def __init__(self, shape: Shape, members: int, xp: Namespace, sharing: np.ndarray | None = None) -> None:
        """`sharing` is that of one member."""
        matrices = shape.matrices
        if sharing is not None:
            matrices["shared"] = matrices["head"][0], len(sharing)
        sizes = with_biases(matrices)
        counts = [rows * columns for rows, columns in sizes.values()]
        self.flat = torch.zeros(members, sum(counts), dtype=torch.float32, device=xp.device)
        parts = zip(sizes.items(), self.flat.split(counts, dim=1), strict=True)
        weights = {name: part.view(members, *size).detach().requires_grad_() for (name, size), part in parts}
        super().__init__(shape, weights, xp, None if sharing is None else xp.from_numpy(np.stack([sharing] * members)))

    def copy(self) -> "Stack":
        sharing = None if self.sharing is None else self.xp.to_numpy(self.sharing[0])
        copy = Stack(self.shape, len(self.flat), self.xp, sharing)
        copy.flat.copy_(self.flat)
        return copy

    @torch.no_grad()
    def randomise(self, generators: Sequence[np.random.Generator]) -> None:
        """The head starts at 0, so that no action is favoured before it has been tried."""
        tensor = self.xp.from_numpy
        for member, generator in enumerate(generators):
            for name, (rows, columns) in self.shape.matrices.items():
                if not name.startswith("head"):
                    bound = (1 if name.startswith(("lstm", "recurrence")) else 3) ** 0.5 / rows**0.5
                    self.weights[name][member] = tensor(generator.uniform(-bound, bound, (rows, columns)))
                    self.weights[f"{name}_bias"][member] = tensor(generator.uniform(-0.1, 0.1, (1, columns)))
        for name, (_, columns) in self.shape.matrices.items():
            if name.startswith("lstm"):
                self.weights[f"{name}_bias"][..., : columns // 4] += 2  # the forget gates start open

    def output_biases(self) -> Tensor:
        """As (members, 1, outputs). The outputs of one channel of a graph network share theirs."""
        return self.weights["head_bias"][..., self.xp.constant(self.shape.output_channels)]

    @torch.no_grad()
    def set_output_biases(self, outputs: slice, values: Tensor | float) -> None:
        biases = self.output_biases().clone()
        biases[..., outputs] = values
        self.weights["head_bias"][..., self.shape.output_channels] = biases

    @torch.no_grad()
    def load(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, weights in self.weights.items():
            weights[:] = 0 if name.startswith("shared") else self.xp.from_numpy(np.array(arrays[name], np.float32))

    def arrays(self) -> dict[str, np.ndarray]:
        """A copy of the weights, with a plain head."""
        plain = {**self.weights, "head": self.head_weights(), "head_bias": self.head_weights("_bias")}
        return {name: self.xp.to_numpy(plain[name]).copy() for name in with_biases(self.shape.matrices)}

    @torch.no_grad()
    def rescale_outputs(self, factor: Tensor, shift: Tensor) -> None:
        """Each output becomes factor * output + shift."""
        for name, weights in self.weights.items():
            if name.startswith(("head", "shared")):
                weights *= factor
        self.weights["head_bias"].add_(shift)


class Adam:
    """Adam on a stack's one buffer. torch.optim takes longer to call than a small network takes to run."""

    _BETA1 = 0.9
    _BETA2 = 0.999
    _EPSILON = 1e-7
    RESUMED = ("_mean", "_square", "_steps")

    def __init__(self, flat: Tensor, weights: Mapping[str, Tensor]) -> None:
        """`weights` are views of `flat`, which is (members, all their elements)."""
        self._flat = flat
        self._weights = list(weights.values())
        self._mean = torch.zeros_like(flat)
        self._square = torch.zeros_like(flat)
        self._steps = 0

    def descend(self, outputs: Tensor, gradients: Tensor | None, rate: float, max_norm: float = 0.0) -> None:
        """`gradients` is the gradient of the loss in the outputs, or None if they are the loss.

        The norm of each member's gradient is clipped to `max_norm`, unless that is 0.
        """
        gradient = torch.cat([part.flatten(1) for part in torch.autograd.grad(outputs, self._weights, gradients)], 1)
        if max_norm:
            gradient *= max_norm / gradient.norm(dim=1, keepdim=True).clamp_min_(max_norm)
        self._steps += 1
        self._mean.lerp_(gradient, 1 - self._BETA1)
        self._square.lerp_(gradient.square_().add_(self._EPSILON**2), 1 - self._BETA2)
        correction = (1 - self._BETA2**self._steps) ** 0.5 / (1 - self._BETA1**self._steps)
        self._flat.addcmul_(self._mean, self._square.rsqrt(), value=-rate * correction)
        if self._steps % 128 == 0:  # an idle weight's mean would decay into the denormals, which are slow
            self._mean.masked_fill_(self._mean.abs() < 1e-20, 0)
