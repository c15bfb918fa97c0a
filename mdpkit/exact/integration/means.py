"""The mean of a formula over its draws: summed where that is within reach, and else over a fixed sample."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from mdpkit.codegen.numpy_backend import Kernel
from mdpkit.codegen.randomness import ByInversion
from mdpkit.errors import Unsuited
from mdpkit.exact.integration import cuts
from mdpkit.exact.integration.summation import Summation, averaged_apart
from mdpkit.exact.integration.unroll import scalar_batch, unroll
from mdpkit.ir.analysis.summands import whole_parts
from mdpkit.ir.expressions.build import apply
from mdpkit.ir.expressions.graph import transform
from mdpkit.ir.expressions.nodes import TRUE, Apply, Draw, Fails, Index, Node, Reduce
from mdpkit.ir.types import Batch, positions
from mdpkit.runtime.batches import chunks, take

_MOST_DRAWS = 200
_NODES_OF_A_RULE = 100  # about


def is_summable(nodes: Sequence[Node]) -> bool:
    """Whether their joint law is within reach. Each joint integral multiplies the work a hundredfold."""
    draws = frozenset().union(*(node.draws for node in nodes))
    integrals = len(cuts.continuous_draws(*nodes))
    return len(draws) <= _MOST_DRAWS and (integrals <= 2 or (integrals == 3 and not cuts.switches(tuple(nodes))))


def summands(node: Node) -> list[Node]:
    """The parts whose means make up a node's mean."""
    return whole_parts(node, lambda part: averaged_apart(part) if isinstance(part, Apply) else ())


def have_summable_means(nodes: Sequence[Node]) -> bool:
    parts = [part for node in nodes for part in summands(node)]
    return sum(len(part.draws) for part in parts) <= 10 * _MOST_DRAWS and all(is_summable([part]) for part in parts)


class LatinHypercube(ByInversion):
    """One sample for all lanes, stratified along a draw's last index."""

    def _uniform(self, label: str, shape: tuple[int, ...]) -> np.ndarray:
        middles = np.broadcast_to((np.arange(shape[-1]) + 0.5) / shape[-1], shape)
        return np.random.default_rng(list(label.encode())).permuted(middles, axis=-1)[..., None]


def sample_mean(node: Node, count: int) -> Node:
    """Each draw gets one more index, so that what reads no draw is computed only once."""
    if not node.draws:
        return node
    sample = Index("", positions(count))
    (term,) = transform(
        [node], lambda part: part.func(*part.args, sample, rank=part.rank + 1) if isinstance(part, Draw) else part
    )
    return apply("/", Reduce("sum", term, TRUE, sample), count)


class ExactMean:
    """Of a real scalar, which is also given unrolled. `work` is about the evaluations that one lane takes."""

    def __init__(self, node: Node, unrolled: Node, integrals: int) -> None:
        self._node = node
        self._unrolled = unrolled
        self._width = Kernel([node, Fails(node)]).width
        self.work = 8 * _NODES_OF_A_RULE**integrals

    def __call__(self, batch: Batch, lanes: int) -> np.ndarray:
        """NaN where the formula may fail."""
        read = scalar_batch({leaf.name: batch[leaf.name] for leaf in self._node.inputs})
        parts = chunks(lanes, self.work * self._width)
        found = (Summation(1).expectation(self._unrolled, take(read, part), part.stop - part.start) for part in parts)
        return np.concatenate([np.where(failed, np.nan, means) for means, failed in found])


def exact_mean(node: Node, most_integrals: int) -> ExactMean | None:
    """None if the node draws nothing, or if its mean is out of reach with so many integrals taken jointly."""
    with suppress(Unsuited):
        if node.draws and have_summable_means(scalars := unroll([node])[0]):
            integrals = max(len(cuts.continuous_draws(part)) for part in summands(scalars[0]))
            return ExactMean(node, scalars[0], integrals) if integrals <= most_integrals else None
    return None
