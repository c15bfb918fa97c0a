"""The networks' layers, for NumPy and torch alike.

Several networks of one shape run as one *stack*, since a small network spends its time in the overhead of calls.
Each network is a *member*. Weights are (members, rows, columns), and values are (members, samples, features).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from mdpkit.runtime.arrays import Array, Namespace, namespace_of
from mdpkit.solvers.deep.networks.lstm import Affine, run_lstm

Activation = Literal["relu", "silu", "tanh"]
Sizes = dict[str, tuple[int, int]]  # the rows and columns of each matrix, by its name
_WINDOW = 3  # the width of the convolution


class Dense(NamedTuple):
    """A layer before the LSTM and the head gives the `sizes` of its matrices, and maps features to features."""

    name: str
    inputs: int
    outputs: int
    activation: Activation

    @property
    def sizes(self) -> Sizes:
        return {self.name: (self.inputs, self.outputs)}

    def __call__(self, network: "Network", values: Array) -> Array:
        return getattr(network.xp, self.activation)(network.affine(self.name, values))


class Convolution(NamedTuple):
    channels: int

    @property
    def sizes(self) -> Sizes:
        return {"convolution": (_WINDOW, self.channels)}

    def __call__(self, network: "Network", values: Array) -> Array:
        windows = network.xp.windows(values, _WINDOW).reshape(len(values), -1, _WINDOW)
        return network.xp.relu(network.affine("convolution", windows)).reshape(*values.shape[:2], -1)


@dataclass(frozen=True)
class Shape:
    """An optional convolution, dense layers, an optional LSTM, and a linear head. Saved policies store these fields."""

    inputs: int
    actions: int  # the number of outputs
    hidden: tuple[int, ...]
    convolution: int = 0
    lstm: int = 0
    activation: Activation = "relu"  # of the dense layers
    skip_connection: bool = True  # whether the head reads the dense layers beside an LSTM

    @property
    def _widths(self) -> list[int]:
        return [self.inputs * max(1, self.convolution), *self.hidden]

    @cached_property
    def layers(self) -> list[Convolution | Dense]:
        dense = [Dense(f"dense{n}", self._widths[n], width, self.activation) for n, width in enumerate(self.hidden)]
        return [Convolution(self.convolution), *dense] if self.convolution else [*dense]

    @property
    def matrices(self) -> Sizes:
        width = self._widths[-1]
        sizes = {name: size for layer in self.layers for name, size in layer.sizes.items()}
        if self.lstm:
            sizes |= {"lstm": (width, 4 * self.lstm), "recurrence": (self.lstm, 4 * self.lstm)}
        return sizes | {"head": (width * self.skip_connection + self.lstm, self.actions)}

    @property
    def values_in_a_sample(self) -> int:
        """Of all layers. Time and memory grow with it."""
        return sum(self.hidden)

    @property
    def memory_size(self) -> int:
        return 2 * self.lstm

    @property
    def output_channels(self) -> Any:
        """For each output, its column of the head."""
        return slice(None)

    def outputs(self, network: "Network", inputs: Array) -> Array:
        return network._head(network._features(inputs))

    def unroll(self, network: "Network", inputs: Array, memory: Array, not_done: Array) -> tuple[Array, Array]:
        xp = network.xp
        features = network._features(inputs)
        own, recurrence = map(network.matrix_and_bias, ("lstm", "recurrence"))
        output, cell = run_lstm(own, recurrence, features, memory, not_done)
        read = xp.concatenate([features, output], 2) if self.skip_connection else output
        return network._head(read), xp.concatenate([output, cell], 2)

    @property
    def weight_count(self) -> int:
        return sum((rows + 1) * columns for rows, columns in self.matrices.values())


def with_biases(matrices: Sizes) -> Sizes:
    sizes: Sizes = {}
    for name, (rows, columns) in matrices.items():
        sizes |= {name: (rows, columns), f"{name}_bias": (1, columns)}
    return sizes


class Network:
    """A dueling head has `sharing`: (members, shared outputs, actions), with 1 where an output adds to an action."""

    def __init__(self, shape: Shape, weights: Mapping[str, Array], xp: Namespace, sharing: Array = None) -> None:
        self.shape = shape
        self.weights = weights
        self.xp = xp
        self.sharing = sharing

    def matrix_and_bias(self, name: str, *_sizes: int) -> Affine:
        return self.weights[name], self.weights[f"{name}_bias"]

    def affine(self, name: str, values: Array) -> Array:
        return self.xp.baddbmm(self.weights[f"{name}_bias"], values, self.weights[name])

    def head_weights(self, suffix: str = "") -> Array:
        """A dueling head is linear, so its shared outputs fold into the matrix and the bias of a plain one."""
        own = self.weights[f"head{suffix}"]
        return own if self.sharing is None else self.xp.baddbmm(own, self.weights[f"shared{suffix}"], self.sharing)

    def _features(self, values: Array) -> Array:
        for layer in self.shape.layers:
            values = layer(self, values)
        return values

    def _head(self, features: Array) -> Array:
        return self.xp.baddbmm(self.head_weights("_bias"), features, self.head_weights())

    def __call__(self, inputs: Array) -> Array:
        """The outputs of a network without an LSTM."""
        return self.shape.outputs(self, inputs)

    def unroll(self, inputs: Array, memory: Array, not_done: Array = None) -> tuple[Array, Array]:
        """The outputs and the memory after each step of some sequences, which are laid out as for `run_lstm`."""
        return self.shape.unroll(self, inputs, memory, not_done)


def masked(values: Array, allowed: Array) -> Array:
    """With -inf for each forbidden action. `allowed` is empty if the model forbids none."""
    return namespace_of(values).where(allowed, values, -float("inf")) if allowed.shape[2] else values
