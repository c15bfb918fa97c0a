"""The layers of a graph network, for NumPy and torch alike.

There is a tensor for the sets of each input and output, and for each part of those sets: User × Cell brings User, Cell
and the whole. A layer works from the most sets down to none. Each element reads its own inputs, its last values, and
those of the elements that it lies in, as a pair lies in a user and a cell. It also reads means and maxima of the new
values along each further set. Where a set is repeated, it reads the transpose and the diagonal.
"""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise

import numpy as np

from mdpkit.runtime.arrays import Array, namespace_of
from mdpkit.solvers.deep.networks.graph.places import Places, Sets, Tensors
from mdpkit.solvers.deep.networks.layers import Activation, Network, Shape, Sizes

Matrices = Callable[[str, int, int], tuple[Array, Array]]  # from a name, rows and columns, to a matrix and its bias
_WAVES = 6  # channels that tell a set's members apart


def _without(sets: Sets, axis: int) -> Sets:
    return sets[:axis] + sets[axis + 1 :]


def _repeats(sets: Sets) -> list[int]:
    """The axes whose set is that of the next axis too."""
    return [axis for axis, (first, second) in enumerate(pairwise(sets)) if first == second]


def name_of(sets: Sets) -> str:
    """In the names of a tensor's matrices."""
    return f"sets{'_'.join(map(str, sets))}"


def width_over(sets: Sets, width: int) -> int:
    return max(1, width // 2) if len(sets) > 1 else width


def _identities(count: int) -> np.ndarray:
    """Cosines of each member's place in the set. A one-hot code would tie the weights to the set's size."""
    return np.cos(np.pi * np.outer(np.arange(1, _WAVES + 1), (np.arange(count) + 0.5) / count))


@dataclass(frozen=True, kw_only=True)
class GraphShape(Shape):
    """A tensor over several sets has half of each width in `hidden`."""

    given: Places
    asked: Places
    identified: Sequence[int]  # the sets whose members are given their identity

    @classmethod
    def of(
        cls, given: Places, asked: Places, identified: Sequence[int], hidden: tuple[int, ...], activation: Activation
    ) -> "GraphShape":
        return cls(
            given.size, asked.size, hidden, activation=activation, given=given, asked=asked, identified=identified
        )

    @property
    def output_channels(self) -> np.ndarray:
        return self.asked.channels

    @cached_property
    def layout(self) -> int:
        """A checksum of where each input and output lies. Samples serve only a network that has the same."""
        return zlib.crc32(repr([block.entries.tolist() for block in (*self.given.blocks, *self.asked.blocks)]).encode())

    @cached_property
    def lengths(self) -> dict[Sets, tuple[int, ...]]:
        """Of the axes of every tensor."""
        lengths: dict[Sets, tuple[int, ...]] = {}
        for sets, entries in (self.given.entries | self.asked.entries).items():
            for count in range(len(sets) + 1):
                lengths |= dict(zip(combinations(sets, count), combinations(entries.shape[1:], count), strict=True))
        return dict(sorted(lengths.items()))

    @cached_property
    def constants(self) -> dict[Sets, np.ndarray]:
        """Inputs that are the same in every state: the identities, and which elements lie on a diagonal."""
        constants = {}
        for sets, lengths in self.lengths.items():
            at = np.indices(lengths)
            marks = [at[axis] == at[axis + 1] for axis in _repeats(sets)]
            if len(sets) == 1 and sets[0] in self.identified:
                marks += list(_identities(lengths[0]))
            if not marks and sets not in self.given.entries:  # so that every tensor has something to read
                marks = [np.zeros(lengths)]
            if marks:
                constants[sets] = np.array(marks, np.float32)[None, ..., None]
        return constants

    def width(self, layer: int, sets: Sets) -> int:
        return width_over(sets, self.hidden[layer])

    @cached_property
    def values_in_a_sample(self) -> int:
        layers = range(len(self.hidden))
        return sum(self.width(n, sets) * math.prod(each) for n in layers for sets, each in self.lengths.items())

    @property
    def work(self) -> int:
        """As a policy's: a step of the model costs about as much as four values for each input."""
        return max(1, self.values_in_a_sample // (4 * self.inputs))

    @cached_property
    def matrices(self) -> Sizes:
        """Those that a pass asks for. So there is none that the outputs do not depend on."""
        sizes: Sizes = {}

        def noted(name: str, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
            sizes[name] = rows, columns
            return np.zeros((1, rows, columns), np.float32), np.zeros((1, 1, columns), np.float32)

        self._try_out(self._new_pass(noted, np.zeros((1, 1, self.inputs), np.float32)))
        return sizes

    def _try_out(self, run: "Pass") -> None:
        run.head("head", len(self.hidden) - 1, self.asked)

    def _new_pass(self, matrices: Matrices, inputs: Array) -> "Pass":
        return Pass(self, matrices, inputs)

    def start(self, network: Network, inputs: Array) -> "Pass":
        return self._new_pass(network.matrix_and_bias, inputs)

    def outputs(self, network: Network, inputs: Array) -> Array:
        return self.start(network, inputs).head("head", len(self.hidden) - 1, self.asked).swapaxes(1, 2)


class Pass:
    """One pass through the layers. Each value is computed when it is first needed."""

    def __init__(self, shape: GraphShape, matrices: Matrices, inputs: Array) -> None:
        """`inputs` are (members, samples, inputs)."""
        self._shape = shape
        self._matrices = matrices
        self.xp = xp = namespace_of(inputs)
        members, samples, _ = inputs.shape
        constants = {
            sets: xp.broadcast_to(xp.cast(xp.constant(values), inputs.dtype), (members, *values.shape[1:-1], samples))
            for sets, values in shape.constants.items()
        }
        self._inputs = [shape.given.as_tensors(xp.cast(inputs.swapaxes(1, 2), inputs.dtype)), constants]
        self.further_inputs: dict[int, Tensors] = {}  # of single layers
        self._known: dict[tuple[str, int, Sets], Array] = {}

    def _once(self, compute: Callable[[int, Sets], Array], layer: int, sets: Sets) -> Array:
        if (key := (compute.__name__, layer, sets)) not in self._known:
            self._known[key] = compute(layer, sets)
        return self._known[key]

    def _product(self, matrix: Array, bias: Array, values: Array) -> Array:
        flat = values.reshape(*values.shape[:2], math.prod(values.shape[2:]))
        product = self.xp.baddbmm(bias.swapaxes(1, 2), matrix.swapaxes(1, 2), flat)
        return product.reshape(*product.shape[:2], *values.shape[2:])

    def _affine(self, name: str, values: Array, width: int) -> Array:
        return self._product(*self._matrices(name, values.shape[1], width), values)

    def _joined(self, parts: list[Array]) -> Array:
        return self.xp.concatenate(parts, 1) if parts[1:] else parts[0]

    def _is_kept(self, sets: Sets) -> bool:
        """A tensor over several sets is large. Unless it has outputs, its values serve one layer, as messages."""
        return len(sets) < 2 or sets in self._shape.asked.entries

    def _own(self, layer: int, sets: Sets) -> Array:
        """What a tensor holds as the layer starts."""
        sources: list[Mapping[Sets, Array]] = [*self._inputs, self.further_inputs.get(layer, {})]
        parts = [source[sets] for source in sources if sets in source]
        if layer and self._is_kept(sets):
            parts.append(self._once(self._values, layer - 1, sets))
        return self._joined(parts)

    def _pooled(self, layer: int, sets: Sets) -> list[Array]:
        """Along each axis: the means of half of the channels, and the maxima of the others."""
        xp = self.xp
        values = self._once(self._values, layer, sets) if self._is_kept(sets) else self._values(layer, sets)
        half = values.shape[1] // 2
        first, second = xp.split(values, [half, values.shape[1] - half], 1)
        return [[first.mean(2 + axis), xp.amax(second, 2 + axis)] for axis in range(len(sets))]

    def _values(self, layer: int, sets: Sets) -> Array:
        xp, shape = self.xp, self._shape
        own = self._once(self._own, layer, sets)
        parts = [own, *(own.swapaxes(2 + axis, 3 + axis) for axis in _repeats(sets))]
        for larger in shape.lengths:
            for axis in range(len(larger)):
                if _without(larger, axis) != sets:
                    continue
                parts += self._once(self._pooled, layer, larger)[axis]
                if axis in _repeats(larger):
                    diagonal = self._once(self._own, layer, larger).diagonal(0, 2 + axis, 3 + axis)
                    parts.append(xp.moveaxis(diagonal, -1, 2 + axis))
        name = f"layer{layer}_{name_of(sets)}"
        width = shape.width(layer, sets)
        total = self._affine(name, self._joined(parts), width)
        for axis in range(len(sets)):
            smaller = self._affine(f"{name}_along{axis}", self._once(self._own, layer, _without(sets, axis)), width)
            total = total + smaller[:, :, *[slice(None)] * axis, None]
        if len(sets) > 1:
            return xp.relu(total)
        activation = getattr(xp, shape.activation)
        return activation(self._affine(f"{name}_again", activation(total), width))

    def head(self, name: str, layer: int, asked: Places) -> Array:
        """Linear outputs from a layer's values, as (members, outputs, samples)."""
        matrix, bias = self._matrices(name, self._shape.hidden[layer], asked.channel_count)
        counts = list(map(len, asked.entries.values()))
        tensors = []
        for sets, *own in zip(asked.entries, self.xp.split(matrix, counts), self.xp.split(bias, counts), strict=True):
            values = self._once(self._values, layer, sets)
            tensors.append(self._product(own[0][:, : values.shape[1]], own[1], values))
        return asked.as_flat(tensors)
