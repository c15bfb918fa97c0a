"""A trained network as a policy. It is plain arrays and NumPy, so it runs without torch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.evaluation.problem import Problem
from mdpkit.runtime.batches import lanes_of, take
from mdpkit.runtime.memory import MEMORY, RememberingPolicy
from mdpkit.runtime.policies import DeterministicPolicy, best_allowed
from mdpkit.solvers.deep.inputs import Inputs, Scaling
from mdpkit.solvers.deep.replay import Samples

KERNEL = 3  # the width of the convolution
_LANES_AT_ONCE = 2048


@dataclass(frozen=True)
class Shape:
    """An optional convolution, dense layers, an optional LSTM whose output joins theirs, and a linear head."""

    inputs: int
    actions: int
    hidden: tuple[int, ...]
    convolution: int = 0
    lstm: int = 0

    @property
    def layers(self) -> dict[str, tuple[int, int]]:
        """The inputs and outputs of each layer."""
        widths = [self.inputs * max(1, self.convolution), *self.hidden]
        layers = {"convolution": (KERNEL, self.convolution)} if self.convolution else {}
        layers |= {f"dense{n}": (widths[n], widths[n + 1]) for n in range(len(self.hidden))}
        if self.lstm:
            layers |= {"lstm": (widths[-1], 4 * self.lstm), "recurrence": (self.lstm, 4 * self.lstm)}
        return layers | {"head": (widths[-1] + self.lstm, self.actions)}

    @property
    def weights(self) -> int:
        return sum((rows + 1) * columns for rows, columns in self.layers.values())


@dataclass(frozen=True)
class QFunction:
    """`arrays` holds each layer's weights and bias, the inputs' scaling, and Q's `offset` and `scale`."""

    inputs: Inputs
    shape: Shape
    arrays: Mapping[str, np.ndarray]

    @property
    def scaling(self) -> Scaling:
        return Scaling(*(self.arrays[name][None] for name in Scaling._fields))

    def layer(self, name: str, values: np.ndarray) -> np.ndarray:
        outputs = values @ self.arrays[name]
        outputs += self.arrays[f"{name}_bias"]
        return outputs

    def hidden(self, values: np.ndarray) -> np.ndarray:
        """From the inputs to the last dense layer. The arrays may have a first axis over several networks."""
        if self.shape.convolution:
            padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(KERNEL // 2, KERNEL // 2)])
            windows = np.lib.stride_tricks.sliding_window_view(padded, KERNEL, axis=-1)
            channels = self.layer("convolution", windows.reshape(*values.shape[:-2], -1, KERNEL))
            values = np.maximum(channels, 0).reshape(*values.shape[:-1], -1)
        for number in range(len(self.shape.hidden)):
            values = self.layer(f"dense{number}", values)
            np.maximum(values, 0, out=values)
        return values

    def outputs(self, states: Batch) -> tuple[np.ndarray, np.ndarray | None]:
        """Q before its offset and scale, as (actions, lanes), and the memory after this step if there is one."""
        values = self.hidden(self.inputs.encode(self.inputs.read(states)[None], self.scaling)[0])
        memory = None
        if self.shape.lstm:
            output, cell = np.split(states[MEMORY].T, 2, axis=1)
            gates = self.layer("lstm", values) + self.layer("recurrence", output)
            keep, write, show = np.split(0.5 + 0.5 * np.tanh(0.5 * gates[:, : 3 * self.shape.lstm]), 3, axis=1)
            cell = keep * cell + write * np.tanh(gates[:, 3 * self.shape.lstm :])
            output = show * np.tanh(cell)
            values = np.hstack([values, output])
            memory = np.hstack([output, cell]).T
        return self.layer("head", values).T, memory

    def __call__(self, states: Batch) -> np.ndarray:
        """Q in the payoff's units, under the discount that was learnt with, as (actions, lanes)."""
        return float(self.arrays["offset"]) + float(self.arrays["scale"]) * self.outputs(states)[0].astype(float)


class NetworkPolicy(DeterministicPolicy):
    """`samples` are the last that it learnt from, which a transfer starts its replay with."""

    def __init__(self, problem: Problem, q: QFunction, samples: Samples | None = None) -> None:
        self.actions = problem.actions
        self.q = q
        self.samples = samples
        self.reads_time = q.inputs.reads_time

    def best(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        chosen = np.empty(lanes_of(states), np.int64)
        for first in range(0, len(chosen), _LANES_AT_ONCE):
            part = slice(first, first + _LANES_AT_ONCE)
            chosen[part] = best_allowed(self.q.outputs(take(states, part))[0], allowed[:, part])
        return chosen


class RecurrentPolicy(RememberingPolicy):
    def __init__(self, problem: Problem, q: QFunction) -> None:
        self.actions = problem.actions
        self.q = q

    def blank_memory(self, lanes: int) -> np.ndarray:
        return np.zeros((2 * self.q.shape.lstm, lanes), np.float32)

    def act(self, states: Batch, generator: np.random.Generator) -> Batch:
        outputs, memory = self.q.outputs(states)
        assert memory is not None
        return {**self.actions.values(best_allowed(outputs, self.actions.allowed(states))), MEMORY: memory}


def greedy_policy(problem: Problem, q: QFunction) -> NetworkPolicy | RecurrentPolicy:
    return RecurrentPolicy(problem, q) if q.shape.lstm else NetworkPolicy(problem, q)
