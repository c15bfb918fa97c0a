"""The Q-learning update of a stack of networks.

A network's outputs are (Q - offset) / scale. Both follow the targets, and the head is corrected whenever they move so
that Q stays as it was (Pop-Art; van Hasselt and others, 2016). So the payoff's unit does not matter.
The loss is the squared error: Huber's would learn something nearer the median of a rare large payoff than its mean.
"""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from mdpkit.errors import NotConverged
from mdpkit.solvers.deep.inputs import Inputs, Scaling
from mdpkit.solvers.deep.network import Adam, Stack
from mdpkit.solvers.deep.policy import QFunction
from mdpkit.solvers.deep.replay import Samples
from mdpkit.solvers.deep.settings import Plan


class ExtraLoss(Protocol):
    def gradients(self, inputs: Tensor, outputs: Tensor, allowed: Tensor, scale: Tensor) -> Tensor | None:
        """Its gradient in the outputs, for each sample; None once it no longer counts."""


class _Passes(NamedTuple):
    inputs: Tensor
    outputs: Tensor
    following: Tensor  # what each next state is worth
    gaps: Tensor | None  # how far the action taken falls short of the best, by the target network


def masked(values: Tensor, allowed: Tensor) -> Tensor:
    return torch.where(allowed, values, -torch.inf) if allowed.shape[2] else values


def next_values(valuing: Tensor, picking: Tensor | None, allowed: Tensor) -> Tensor:
    """The value of the best allowed action. In Double DQN, another network's outputs pick it."""
    if picking is None:
        return masked(valuing, allowed).amax(2, keepdim=True)
    return valuing.gather(2, masked(picking, allowed).max(2, keepdim=True).indices)


class QLearner:
    RESUMED = (
        "network",
        "_target",
        "_optimiser",
        "extra_loss",
        "updates",
        "offset",
        "scale",
        "_centre",
        "_mean_centre",
    )

    def __init__(self, network: Stack, inputs: Inputs, scaling: Scaling, plan: Plan) -> None:
        self.network = network
        self.inputs = inputs
        self.scaling = scaling
        self.updates = 0
        self.extra_loss: ExtraLoss | None = None
        self._discount = plan.discount
        self._is_double = plan.options.double
        self._is_centred = plan.is_centred
        self._gap_gain = plan.gap_gain
        self._target = network.twin()
        self._optimiser = Adam(network)
        # A scale of 0 marks a member that has met no payoff yet, and so has nothing to learn from.
        self.offset, self.scale, self._centre, self._mean_centre = np.zeros((4, network.members, 1, 1))

    def start_from(self, member: int, q: QFunction) -> None:
        self.network.load(member, q.arrays)
        self._target.load(member, q.arrays)
        self.offset[member], self.scale[member] = q.arrays["offset"], q.arrays["scale"]

    def q_function(self, member: int) -> QFunction:
        arrays = self.network.arrays(member) | {name: own[member] for name, own in self.scaling._asdict().items()}
        level = self._mean_centre[member].item() / (1 - self._discount) if self._discount < 1 else 0.0
        arrays |= {"offset": np.array(self.offset[member].item() + level), "scale": np.array(self.scale[member].item())}
        return QFunction(self.inputs, self.network.shape, arrays)

    def encode(self, readings: np.ndarray) -> Tensor:
        return self.network.tensor(self.inputs.encode(readings, self.scaling))

    def _passes(self, samples: Samples, sequences: int) -> _Passes:
        network = self.network
        target = self._target
        tensor = self.network.tensor
        count = samples.length
        both = self.encode(np.concatenate([samples.readings, samples.next_readings], axis=1))
        inputs = both[:, :count]
        following = both[:, count:]
        if network.shape.lstm:
            first = tensor(samples.memory[:, :sequences])
            carries = tensor(samples.carries[..., None])
            outputs, memory = network.unroll(inputs, first, carries)
            with torch.no_grad():
                held, target_memory = target.unroll(inputs, first, carries)
                valuing = target.recur(following, target_memory)[0]
                picking = network.recur(following, memory)[0] if self._is_double else None
        else:
            outputs = network(inputs)
            with torch.no_grad():
                held = target(both if self._gap_gain else following)
                held, valuing = held[:, :count], held[:, -count:]
                picking = network(following) if self._is_double else None
        gaps = None
        if self._gap_gain:
            gaps = next_values(held, None, tensor(samples.allowed)) - held.gather(2, tensor(samples.actions[..., None]))
        return _Passes(inputs, outputs, next_values(valuing, picking, tensor(samples.next_allowed)), gaps)

    def update(self, samples: Samples, sequences: int, rate: float) -> None:
        tensor = self.network.tensor
        weight = self._discount * samples.goes_on[..., None]
        inputs, outputs, following, gaps = self._passes(samples, sequences)
        # In double precision, since the offset may be far larger than the scale.
        gain = (samples.payoffs[..., None] - self._centre + (weight - 1) * self.offset) * self._inverse_scale()
        targets = torch.addcmul(tensor(gain.astype(np.float32)), tensor(weight), following)
        if gaps is not None:
            targets.sub_(gaps, alpha=self._gap_gain)
        values = outputs.detach()
        actions = tensor(samples.actions[..., None])
        errors = values.gather(2, actions).sub_(targets)
        if self._is_centred:
            self._recentre(errors)
        gradients = torch.zeros_like(values).scatter_(2, actions, errors)
        if self.extra_loss:
            extra = self.extra_loss.gradients(inputs, values, tensor(samples.allowed), tensor(self.scale))
            gradients = gradients if extra is None else gradients + extra
        self._optimiser.descend(outputs, gradients.div_(samples.length), rate)
        self.updates += 1

    def _recentre(self, errors: Tensor) -> None:
        """The centre takes up the errors' mean at once. If the network did, all its values would drift."""
        common = errors.mean(1, keepdim=True).mul_(errors.shape[1] / (errors.shape[1] + 8))
        errors -= common
        self._centre = self._centre - self.scale * common.cpu().numpy()
        self._mean_centre += max(0.005, 1 / (self.updates + 1)) * (self._centre - self._mean_centre)

    def _inverse_scale(self) -> np.ndarray:
        return 1 / np.where(self.scale > 0, self.scale, np.inf)

    def copy_to_target(self) -> None:
        self._target.flat.copy_(self.network.flat)

    @torch.no_grad()
    def fit_units(self, samples: Samples, sequences: int, payoff_size: np.ndarray) -> None:
        """Fits the centre, the offset and the scale to the targets. `payoff_size` is each member's least scale."""
        tensor = self.network.tensor
        (_, outputs, following, gaps) = self._passes(samples, sequences)
        taken = outputs.gather(2, tensor(samples.actions[..., None]))
        now, later = (self.offset + self.scale * values.cpu().numpy() for values in (taken, following))
        targets = samples.payoffs[..., None] + self._discount * samples.goes_on[..., None].astype(float) * later
        if gaps is not None:
            targets -= self._gap_gain * self.scale * gaps.cpu().numpy()
        if not np.isfinite(targets).all():
            raise NotConverged("the network's values have grown without limit; lower `learning_rate` or `discount`")
        if self._is_centred and not self.updates:
            self._centre = (targets - now).mean(axis=1, keepdims=True)
        offset = targets.mean(axis=1, keepdims=True) - self._centre
        scale = np.maximum(targets.std(axis=1, keepdims=True), payoff_size.reshape(-1, 1, 1))
        scale = np.where(self.scale > 0, np.sqrt(self.scale * np.maximum(scale, 1e-3 * self.scale)), scale)
        inverse = 1 / np.where(self.scale > 0, scale, np.inf)
        factor, shift = (tensor((part * inverse).astype(np.float32)) for part in (self.scale, self.offset - offset))
        self.network.rescale_outputs(factor, shift)
        self._target.rescale_outputs(factor, shift)
        self.offset = offset
        self.scale = scale
