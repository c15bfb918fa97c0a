"""A model's requirements, as formulas of its actions that must not exceed 0."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mdpkit.ir.analysis.conjuncts import Conjunct, conjuncts
from mdpkit.ir.analysis.simplify import simplify
from mdpkit.ir.analysis.summands import linear_operands, whole_parts
from mdpkit.ir.expressions.arrays import array_of
from mdpkit.ir.expressions.build import apply, as_kind, choose
from mdpkit.ir.expressions.graph import operands_first, rebound, substitute, transform
from mdpkit.ir.expressions.nodes import TRUE, Array, Check, Cond, Const, Element, Index, Input, Locate, Node, Reduce
from mdpkit.ir.types import FiniteSet, Interval, Kind


class Sphere(NamedTuple):
    """An equality such as `abs(z) == R`. Multiplying the actions by s multiplies `size` by s^degree."""

    actions: tuple[Input, ...]
    size: Node
    degree: float
    wanted: Node

    def elements_read(self, action: Input) -> np.ndarray:
        """Which elements of an array the size may read, as `abs(z[1])` reads only one."""
        is_read = np.zeros(action.shape, bool)
        for reader in (node for node in operands_first([self.size]) if action in node.args):
            positions = reader.positions if isinstance(reader, Element) else ()
            is_read[np.ix_(*map(_possible_positions, positions, action.axes))] = True
        return is_read


def _possible_positions(position: Node, axis: FiniteSet) -> Sequence[int]:
    if isinstance(position, Const):
        return [int(position.value)]
    if isinstance(position, Locate) and isinstance(position.operand, Index):
        return [at for member in position.operand.domain.members if (at := axis.position(member)) is not None]
    return range(len(axis))


@dataclass(frozen=True)
class Limit:
    """For each member of the indexes at which the guard holds, `excess` must be at most 0, or exactly 0."""

    excess: Node
    sign: str  # <=, < or ==
    guard: Node
    indices: tuple[Index, ...]
    axes: Mapping[Input, tuple[int, ...]]  # for each action that it reads, the axis that each index runs along
    jumps: bool  # whether the excess may pass 0 without meeting it

    @property
    def is_elementwise(self) -> bool:
        return len(self.axes) == 1 and all(len(along) == len(action.axes) for action, along in self.axes.items())

    @property
    def is_affine(self) -> bool:
        parts = whole_parts(self.excess, self._linear_operands)
        return not self.jumps and all(part in self.axes or self._is_fixed(part) for part in parts)

    @property
    def is_additive(self) -> bool:
        """Whether the excess is a sum of terms that each read one element of one action."""

        def split(node: Node) -> tuple[Node, ...]:
            is_whole = isinstance(node, Cond | Element) or _reads_one_element(node, self.axes)
            return () if is_whole else self._linear_operands(node)

        return all(_reads_one_element(part, self.axes) for part in whole_parts(self.excess, split))

    @cached_property
    def sphere(self) -> Sphere | None:
        """For an equality that is met by scaling actions that have no ends, as complex ones have none."""
        if self.sign != "==" or self.is_affine:
            return None
        sides = self.excess.args
        if isinstance(sides[1], Const) and sides[1].value == 0 and sides[0].operation == "-":
            sides = sides[0].args
        return self._sphere(*sides) or self._sphere(*sides[::-1])

    @cached_property
    def ball(self) -> Sphere | None:
        """For a bound such as `norm(w)^2 <= P`, which reads no other action: its edge."""
        if self.sign == "==" or self.jumps or self.excess.operation != "-" or self.is_affine:
            return None
        edge = self._sphere(*self.excess.args)
        return edge if edge and len(edge.actions) == len(self.axes) else None

    def _sphere(self, size: Node, wanted: Node) -> Sphere | None:
        actions = tuple(action for action in self.axes if action in size.inputs and action.domain == Interval())
        degree = _degree(size, actions)
        return Sphere(actions, size, degree, wanted) if degree > 0 and wanted.inputs.isdisjoint(actions) else None

    def _is_fixed(self, node: Node) -> bool:
        return node.inputs.isdisjoint(self.axes)

    def _linear_operands(self, node: Node) -> tuple[Node, ...]:
        return () if self._is_fixed(node) else linear_operands(node, self._is_fixed)

    def for_each(self, node: Node) -> Node:
        """An array over the indexes, of a formula that reads them."""
        axes = [index.domain for index in self.indices]
        return array_of(axes, lambda *at: substitute([node], dict(zip(self.indices, at, strict=True)))[0])


def limits_on(actions: Sequence[Input], tests: Sequence[Node]) -> Iterator[Limit]:
    for test in simplify(tests):
        for part in conjuncts(test, lambda node: not node.inputs.isdisjoint(actions)):
            excess, sign = _excess(part)
            axes = {action: _axes_along(part, excess, action) for action in actions if action in excess.inputs}
            jumps = _jumps(excess, axes)
            if all(len(along) == len(part.indices) for along in axes.values()):
                yield from [Limit(excess, sign, part.guard, part.indices, axes, jumps)] if axes else []
            elif sign != "==":  # the members share elements, so the worst decides for all
                worst = Reduce("max", *rebound([choose(part.guard, excess, -1.0), TRUE], part.indices))
                yield Limit(worst, sign, TRUE, (), dict.fromkeys(axes, ()), jumps)


def _excess(part: Conjunct) -> tuple[Node, str]:
    """With its sign. A test that compares no numbers has the excess 1 where it fails."""
    sign = part.sign
    if sign not in ("<", "<=", ">", ">=", "==") or part.test.left.type.kind not in (Kind.REAL, Kind.INT):
        return choose(part._replace(guard=TRUE).holds, -1.0, 1.0), "<="
    left, right = (as_kind(side, Kind.REAL) for side in transform(part.test.args, _unsettled))
    return apply("-", right, left) if sign[0] == ">" else apply("-", left, right), sign.replace(">", "<")


def _unsettled(node: Node) -> Node:
    return node.left if node.operation == "settle" else node


def _jumps(excess: Node, actions: Collection[Input]) -> bool:
    moving = [node for node in operands_first([excess]) if not node.inputs.isdisjoint(actions)]
    has_steps = any(node.type.kind is not Kind.REAL for node in moving)
    return has_steps or any(isinstance(action.domain, FiniteSet) for action in actions)


def _degree(root: Node, actions: Collection[Input]) -> float:
    """Of a formula that is positively homogeneous in the actions. For any other it is NaN."""
    degrees: dict[Node, float] = {}
    for node in operands_first([root]):
        found = [degrees[operand] for operand in node.args]
        operation = node.operation
        if node in actions or node.inputs.isdisjoint(actions):
            degrees[node] = float(node in actions)
        elif isinstance(node, Check) or operation in ("neg", "abs", "settle"):
            degrees[node] = found[0]
        elif isinstance(node, Array | Element | Reduce):
            is_rest_fixed = all(operand.inputs.isdisjoint(actions) for operand in node.args[1:])
            degrees[node] = found[0] if is_rest_fixed and operation in ("", "sum", "min", "max") else math.nan
        elif operation in ("+", "-", "hypot", "min", "max") and found[0] == found[1]:
            degrees[node] = found[0]
        elif operation in ("*", "/"):
            degrees[node] = found[0] + (found[1] if operation == "*" else -found[1])
        elif operation == "sqrt" or (operation == "^" and isinstance(node.right, Const)):
            degrees[node] = found[0] * (0.5 if operation == "sqrt" else node.right.value)
        else:
            degrees[node] = math.nan
    return degrees[root]


def _axes_along(part: Conjunct, excess: Node, action: Input) -> tuple[int, ...]:
    """The axis on which every read of the action has each index, as far as there is one."""
    readers = [node for node in operands_first([excess]) if action in node.args]
    if not all(isinstance(node, Element) for node in readers):
        return ()
    found = []
    for index in part.indices:
        along = [at for at, axis in enumerate(action.axes) if axis == index.domain]
        found += [at for at in along if all(node.positions[at] is Locate(index, index.domain) for node in readers)][:1]
    return tuple(found)


def _reads_one_element(whole: Node, actions: Collection[Input]) -> bool:
    """Of a sum, whether each term does."""
    roots = [whole.body, whole.keep] if isinstance(whole, Reduce) and whole.operation == "sum" else [whole]
    inner = operands_first(roots)
    reads = {node for node in inner if node in actions and not node.axes}
    reads |= {node for node in inner if any(operand.axes and operand in actions for operand in node.args)}
    free = frozenset().union(*(root.indices for root in roots))
    return len(reads) <= 1 and all(isinstance(read, Input | Element) and read.indices <= free for read in reads)
