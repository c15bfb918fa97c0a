"""A graph network with a memory: each element of a tensor runs an LSTM, whose weights the whole tensor shares.

The LSTMs stand before the last layer, so that an element's outputs can depend on what the others remember.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from mdpkit.runtime.arrays import Array
from mdpkit.solvers.deep.networks.graph.layers import GraphShape, Matrices, Pass, name_of, width_over
from mdpkit.solvers.deep.networks.graph.places import Sets
from mdpkit.solvers.deep.networks.layers import Network
from mdpkit.solvers.deep.networks.lstm import run_lstm


@dataclass(frozen=True, kw_only=True)
class RecurrentShape(GraphShape):
    """Its memory is flat, as a dense network's is: by tensor, then by element, and then the output and the cell."""

    @classmethod
    def around(cls, plain: GraphShape, lstm: int, skip_connection: bool = True) -> "RecurrentShape":
        parts = {name: getattr(plain, name) for name in ("activation", "given", "asked", "identified")}
        return cls(plain.inputs, plain.actions, plain.hidden, lstm=lstm, skip_connection=skip_connection, **parts)

    @cached_property
    def _memory_sizes(self) -> dict[Sets, int]:
        """Only a tensor that the last layer reads has an LSTM."""
        return {
            sets: 2 * width_over(sets, self.lstm) * math.prod(lengths)
            for sets, lengths in self.lengths.items()
            if f"lstm_{name_of(sets)}" in self.matrices
        }

    @property
    def memory_size(self) -> int:
        return sum(self._memory_sizes.values())

    @cached_property
    def values_in_a_sample(self) -> int:
        """An LSTM has four gates beside its output and its cell."""
        return super().values_in_a_sample + 3 * self.memory_size

    def _new_pass(self, matrices: Matrices, inputs: Array) -> "_RecurrentPass":
        return _RecurrentPass(self, matrices, inputs)

    def unroll(self, network: Network, inputs: Array, memory: Array, not_done: Array) -> tuple[Array, Array]:
        sizes = self._memory_sizes
        run = self._new_pass(network.matrix_and_bias, inputs)
        run.memory = dict(zip(sizes, run.xp.split(memory, list(sizes.values())), strict=True))
        run.not_done = not_done
        outputs = run.head("head", len(self.hidden) - 1, self.asked).swapaxes(1, 2)
        return outputs, run.xp.concatenate([run.memory[sets] for sets in sizes], 2)


class _RecurrentPass(Pass):
    def __init__(self, shape: RecurrentShape, matrices: Matrices, inputs: Array) -> None:
        super().__init__(shape, matrices, inputs)
        self.memory: dict[Sets, Array] = {}  # before each sequence; once a tensor's LSTM has run, after each step
        self.not_done: Array = None

    def _own(self, layer: int, sets: Sets) -> Array:
        own = super()._own(layer, sets)
        if layer < len(self._shape.hidden) - 1 or not self._is_kept(sets):
            return own
        recalled = self._recalled(sets, own)
        return self._joined([own, recalled]) if self._shape.skip_connection else recalled

    def _recalled(self, sets: Sets, values: Array) -> Array:
        """The LSTM's output. To the cell, each element of each sequence is a sequence of its own."""
        xp = self.xp
        members, channels, *lengths, samples = values.shape
        elements = math.prod(lengths)
        size = width_over(sets, self._shape.lstm)
        own = self._matrices(f"lstm_{name_of(sets)}", channels, 4 * size)
        recurrence = self._matrices(f"recurrence_{name_of(sets)}", size, 4 * size)
        features = values.swapaxes(1, -1).reshape(members, samples * elements, channels)
        if sets in self.memory:
            memory = self.memory[sets].reshape(members, -1, 2 * size)
        else:
            memory = xp.zeros((members, samples * elements, 2 * size), dtype=values.dtype, device=xp.device)
        not_done = self.not_done
        if not_done is not None:
            not_done = xp.broadcast_to(not_done, (members, samples, elements)).reshape(members, -1, 1)
        output, cell = run_lstm(own, recurrence, features, memory, not_done)
        self.memory[sets] = xp.concatenate([output, cell], 2).reshape(members, samples, -1)
        return output.reshape(members, samples, *lengths, size).swapaxes(1, -1)
