"""Where to cut a graph of scalars so that its draws can be summed out a few at a time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mdpkit._support import timing
from mdpkit.codegen.numpy_backend import kernel_for
from mdpkit.exact.integration.outcomes import Outcomes
from mdpkit.ir.analysis.simplify import simplify
from mdpkit.ir.expressions.graph import operands_first, transform
from mdpkit.ir.expressions.nodes import Apply, Check, Cond, Const, Draw, Fails, Input, Node, Sample
from mdpkit.ir.records.distributions import STANDARD, Continuous
from mdpkit.ir.types import BOOLEANS, Batch, Domain, FiniteSet, Interval, Kind
from mdpkit.runtime.batches import chunks, take

Nodes = tuple[Node, ...]
_MOST_EDGES = 64


def is_continuous(draw: Node) -> bool:
    return draw.type.kind is Kind.REAL


def continuous_draws(*nodes: Node) -> frozenset[Draw]:
    return frozenset(draw for node in nodes for draw in node.draws if is_continuous(draw))


def evaluate(nodes: Nodes, batch: Batch, lanes: int) -> Outcomes:
    """Nodes that read no draw."""
    kernel = kernel_for(*nodes, *map(Fails, nodes))
    parts = [kernel(take(batch, part), part.stop - part.start) for part in chunks(lanes, kernel.width)] or [
        kernel(batch, 0)
    ]
    columns = parts[0] if len(parts) == 1 else [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
    return Outcomes.certain(columns[: len(nodes)], columns[len(nodes) :], lanes)


def _domain_like(node: Node) -> Domain:
    if node.type.kind is Kind.BOOL:
        return BOOLEANS
    if node.type.kind is Kind.REAL:
        return Interval()
    # Rounded outward, so that the same formula under another action meets the same compiled kernel.
    low, high = (1 << max(8, max(0, end).bit_length()) for end in (-node.type.low, node.type.high))
    is_narrow = max(low, high) < 1 << 61
    return FiniteSet(Kind.INT, range(-low if node.type.low < 0 else 0, high)) if is_narrow else Interval(Kind.INT)


@dataclass(frozen=True)
class Cut:
    """`above` computes the original nodes from inputs that stand for the values of `below`."""

    below: Nodes
    above: Nodes
    prefix: str

    def inputs(self, outcomes: Outcomes, rows: np.ndarray) -> dict[str, np.ndarray]:
        batch = {f"{self.prefix}{n}": values[rows] for n, values in enumerate(outcomes.values)}
        return batch | {
            f"{self.prefix}{n}?": ~outcomes.failed[n][rows] for n, node in enumerate(self.below) if node.can_fail
        }


def cut_at(nodes: Nodes, below: Iterable[Node], prefix: str) -> Cut:
    stand_ins: dict[Node, Node] = {}
    for number, node in enumerate(below):
        value = Input(f"{prefix}{number}", "internal", _domain_like(node))
        stand_ins[node] = Check(value, Input(f"{prefix}{number}?", "internal", BOOLEANS)) if node.can_fail else value
    return Cut(tuple(stand_ins), tuple(transform(nodes, given=stand_ins)), prefix)


def topmost(nodes: Nodes, test: Callable[[Node], bool]) -> list[Node]:
    """The highest scalars that pass a test."""

    def passes(node: Node) -> bool:
        return node.is_scalar and test(node)

    return list(filter(passes, operands_first(nodes, passes)))


@lru_cache(maxsize=4096)
@timing.phase("compile")
def cut_inputs(nodes: Nodes) -> Cut:
    """Below go the largest formulas that read no draw: all that the draws need to know of a lane."""
    below = topmost(nodes, lambda node: bool(node.inputs) and not node.draws)
    return cut_at(nodes, below, "#in")


def groups(nodes: Sequence[Node]) -> list[list[int]]:
    """The nodes' numbers, in groups that share no draw. A node that reads no draw is a group of its own."""
    found: list[tuple[set[Draw], list[int]]] = []
    for number, node in enumerate(nodes):
        linked = [group for group in found if not group[0].isdisjoint(node.draws)]
        found = [group for group in found if group[0].isdisjoint(node.draws)]
        members = sorted([number, *(member for group in linked for member in group[1])])
        found.append((set(node.draws).union(*(group[0] for group in linked)), members))
    return sorted(members for _, members in found)


@lru_cache(maxsize=4096)
def guard_of(nodes: Nodes) -> Input | None:
    """An input that decides which continuous draws are read, if there is one."""
    for node in reversed(operands_first(nodes) if continuous_draws(*nodes) else []):
        is_guard = isinstance(node, Cond) and node.is_scalar and node.test.inputs and not node.test.draws
        if is_guard and continuous_draws(node.then) != continuous_draws(node.otherwise):
            test = node.test.operand if isinstance(node.test, Check) else node.test
            if isinstance(test, Input):
                return test
    return None


@lru_cache(maxsize=4096)
def with_value(nodes: Nodes, leaf: Node, value: bool) -> Nodes:
    return tuple(simplify(nodes, {leaf: Const(value)}))


def _varying_smoothly(order: list[Node]) -> set[Node]:
    """The reals that a continuous draw moves without a discrete scalar in between."""
    smooth: set[Node] = set()
    for node in order:
        may_vary = node.type.kind is Kind.REAL or not node.is_scalar
        if may_vary and (isinstance(node, Sample) or any(part in smooth for part in node.args)):
            smooth.add(node)
    return smooth


def switches(nodes: Nodes) -> Nodes:
    """Discrete values that change wherever one of the nodes has a step or a kink in a continuous draw."""
    order = operands_first(nodes)
    smooth = _varying_smoothly(order)
    found = []
    for node in order:
        if isinstance(node, Draw) or not node.is_scalar or not any(part in smooth for part in node.args):
            continue
        operation = node.operation
        if node.type.kind is not Kind.REAL:
            found.append(node)
        elif operation in ("min", "max", "clip"):
            found += [Apply("<", node.left, other) for other in node.args[1:]]
        elif operation in ("abs", "%"):
            found.append(Apply("sign" if operation == "abs" else "//", *node.args))
    return tuple(dict.fromkeys(found))


def _before(nodes: Nodes, last: Node) -> list[Node]:
    return topmost(nodes, lambda node: bool(node.draws) and last not in node.draws)


def _absorbing(nodes: Nodes) -> list[Node]:
    """The lowest nodes through which the continuous draws reach the rest."""
    order = operands_first(nodes)
    smooth = _varying_smoothly(order)
    absorbers = {node for node in order if node in smooth or any(part in smooth for part in node.args)}
    inside = frozenset().union(*(node.draws for node in absorbers))
    return topmost(
        nodes,
        lambda node: node in absorbers or (bool(node.draws) and node.draws <= inside and not continuous_draws(node)),
    )


@lru_cache(maxsize=4096)
@timing.phase("compile")
def cut_draws(nodes: Nodes, with_edges: bool = True) -> Cut | None:
    """Puts some of a group's draws below. None when one draw is left and it is continuous or is the only node."""
    draws = [node for node in operands_first(nodes) if isinstance(node, Draw)]
    if continuous_draws(*nodes) and set(below := _absorbing(nodes)) != set(nodes):
        return cut_at(nodes, below, "#drawn")
    if len(draws) == 1:
        return None if is_continuous(draws[0]) or nodes == (draws[0],) else cut_at(nodes, draws, "#drawn")
    needed_first = frozenset().union(*(part.draws for draw in draws for part in draw.args))
    free = [draw for draw in draws if draw not in needed_first]
    # A continuous draw goes last where it can, so that it knows where its steps lie.
    free = [draw for draw in free if is_continuous(draw)] or free
    last = min(reversed(dict.fromkeys(free[:1] + free[-3:])), key=lambda draw: len(_before(nodes, draw)))
    return cut_at(nodes, dict.fromkeys([*_before(nodes, last), *(_edges(nodes, last) if with_edges else ())]), "#drawn")


def _edges(nodes: Nodes, last: Sample) -> list[Node]:
    """Values that change where a step in the last draw leaves its support, as in max(h1, h2) < t at h1 = t.

    Nothing reads them. They only make the rules of the earlier draws split there. Edges have edges in turn, which
    multiply with each draw, while their kinks grow smoother. So once they are many they are left out.
    """
    shared = [node for node in switches(nodes) if last in node.draws and len(continuous_draws(node)) > 1]
    shared = [node for node in shared if not any(last in draw.draws for draw in node.draws - {last})]
    law = STANDARD[last.distribution]
    ends = law.landmarks if isinstance(law, Continuous) else ()
    if len(shared) * len(ends) > _MOST_EDGES:
        return []
    return [edge for end in ends for edge in simplify(shared, {last: Const(end)}) if edge.draws]


@lru_cache(maxsize=4096)
def grid_dimensions(nodes: Nodes) -> tuple[int, int]:
    """Over how many continuous draws the nodes' joint outcomes form a grid, and the most that do on the way there.

    It follows the cuts, and computes nothing. Draws that end in a single real count as one, since that is thinned.
    """
    kept = most = 0
    for part in groups(nodes):
        group = tuple([nodes[number] for number in part])
        spanned = len(continuous_draws(*group))
        if spanned > 1 and (cut := cut_draws(group, with_edges=False)):
            first, most_below = grid_dimensions(cut.below)
            then, most_above = grid_dimensions(cut.above)
            spanned = first + then
            most = max(most, most_below, first + most_above)
        else:
            most = max(most, spanned)
        reals = len(_varying_smoothly(operands_first(group)).intersection(group)) if spanned else 0
        kept += spanned if reals > 1 else reals
    return kept, max(most, kept)


def last_continuous_draw(nodes: Nodes) -> Draw:
    """The one that is integrated with all the others fixed."""
    while len(draws := continuous_draws(*nodes)) > 1 and (cut := cut_draws(nodes)):
        nodes = cut.above if continuous_draws(*cut.above) else cut.below
    return next(iter(draws))
