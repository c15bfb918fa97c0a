"""Turns arrays of states and draws into scalars, so that independence between elements can be seen."""

import itertools
import math
from collections.abc import Iterator, Sequence, Sized
from typing import Any

import numpy as np

from mdpkit._support import limits, progress, timing
from mdpkit.exact.integration.outcomes import TooManyOutcomes
from mdpkit.ir.analysis.interpreter import Where
from mdpkit.ir.analysis.simplify import simplified, simplify
from mdpkit.ir.expressions import build, nodes
from mdpkit.ir.expressions.arrays import from_elements
from mdpkit.ir.expressions.graph import operands_first, substitute, unnamed
from mdpkit.ir.expressions.nodes import FALSE, TRUE, Const, Input, Node

_MOST_NODES = 300_000
_MOST_LINKS = 2e7  # each node of a running total lists all the leaves beneath it


def element_input(array: Input, element: int) -> Input:
    return Input(f"{array.name}[{element}]", array.role, array.domain) if array.axes else array


def elements_of(node: Node) -> list[Node]:
    """In the order of `unroll`, but as they are written. A scalar is its own one element."""
    return [nodes.Element(node, *map(Const, at)) if at else node for at in np.ndindex(node.shape)]


def scalar_batch(batch: Any) -> dict[str, Any]:
    """A batch under the names that `element_input` gives."""
    rows = {f"{name}[{n}]": row for name, values in batch.items() if values.ndim == 2 for n, row in enumerate(values)}
    return {name: values for name, values in batch.items() if values.ndim == 1} | rows


def action_constants(actions: Sequence[Input], joint: Any) -> dict[Input, Node]:
    """Each scalar action, or element of one, as the constant that it is in a batch of one lane."""
    values = scalar_batch(joint)
    leaves = (element_input(action, element) for action in actions for element in range(action.size))
    return {leaf: build.constant_for(leaf, values[leaf.name]) for leaf in leaves}


@timing.phase("compile")
def unroll(roots: Sequence[Node]) -> list[list[Node]]:
    """Each root's elements, simplified. Loops that read neither an array variable nor a draw stay loops."""
    unroller = _Unroller()
    with limits.deep_recursion():
        return [unroller.elements(root) if root.axes else [unroller.scalar(root, {})] for root in roots]


def _stays(node: Node) -> bool:
    return not node.draws and not any(leaf.axes for leaf in node.inputs)


def _refuse_if_many(operations: float) -> None:
    if operations > _MOST_NODES:
        raise TooManyOutcomes(f"written out element by element, a step has more than {_MOST_NODES:,} operations")


class _Unroller:
    def __init__(self) -> None:
        self._done: dict[tuple[Any, ...], Node] = {}

    def elements(self, array: Node, where: Where | None = None) -> list[Node]:
        return [self._element(array, at, where or {}) for at in self._each(array.axes)]

    def scalar(self, node: Node, where: Where) -> Node:
        key = (node, *(where[index] for index in node.indices))
        if key not in self._done:
            progress.pulse()
            _refuse_if_many(len(self._done))
            self._done[key] = self._unrolled(node, where)
        return self._done[key]

    def _each(self, sets: Sequence[Sized]) -> Iterator[tuple[int, ...]]:
        """A loop's positions. It is refused once its first elements show that the rest cannot fit."""
        count = math.prod(map(len, sets))
        for number, at in enumerate(itertools.product(*(range(len(members)) for members in sets))):
            if number == 1:  # the first also makes what they share
                before = len(self._done)
            elif number:
                each = (len(self._done) - before) / (2 * number + 60)  # well below their mean, the more so for few
                _refuse_if_many(len(self._done) + each * (count - number))
            yield at

    def _unrolled(self, node: Node, where: Where) -> Node:
        match node:
            case nodes.Index():
                return build.member_constant(node.domain, where[node])
            case nodes.Cond() if isinstance(test := self.scalar(node.test, where), Const):
                return self.scalar(node.then if test.value else node.otherwise, where)
            case nodes.Element():
                return self._read(node.array, [self.scalar(position, where) for position in node.positions], where)
            case nodes.Named(role=nodes.REWRITTEN | nodes.WITH_COMPLEMENT):
                return self.scalar(node.body, where)
            case nodes.Sample(parameters=(nodes.Named(role=nodes.WITH_COMPLEMENT) as chance,)):
                # Each outcome gets a formula of its own, so that a rare failure keeps its digits.
                probabilities = tuple([self.scalar(part, where) for part in reversed(chance.args)])
                element = tuple([self.scalar(position, where) for position in node.element])
                return build.apply("==", nodes.Sample("table", node.label, probabilities, element), 1)
            case nodes.Pick():
                (index,) = node.bound
                weights = tuple(
                    [self.scalar(node.weight, {**where, index: at}) for (at,) in self._each([index.domain])]
                )
                element = tuple([self.scalar(position, where) for position in node.element])
                return build.member_at(index.domain, nodes.Sample("table", node.label, weights, element))
            case nodes.Reduce() if not _stays(node):
                return self._reduced(node, where)
            case nodes.Reduce() | nodes.Array() | nodes.Loop() | nodes.Routine():
                return self._kept_whole(node, where)
        return simplified(node.func(*[self.scalar(operand, where) for operand in node.args]))

    def _kept_whole(self, node: Node, where: Where) -> Node:
        """Its own loops stay. Each array of variables or of draws beneath it is put together from scalars."""
        members = {index: build.member_constant(index.domain, where[index]) for index in node.indices}
        (node,) = substitute([node], members)

        def is_taken_apart(part: Node) -> bool:
            has_own_draws = isinstance(part, nodes.Array) and any(
                not draw.indices.isdisjoint(part.bound) for draw in part.draws
            )
            return not _stays(part) and (part.is_scalar or isinstance(part, Input) or has_own_draws)

        parts = [part for part in operands_first(node.args, is_taken_apart) if is_taken_apart(part)]
        given = {
            part: from_elements(part, self.elements(part)) if part.axes else self.scalar(part, {}) for part in parts
        }
        return simplify([node], given)[0]

    def _element(self, array: Node, at: tuple[int, ...], where: Where) -> Node:
        array = unnamed(array)
        if isinstance(array, nodes.Array):
            return self.scalar(array.body, {**where, **dict(zip(array.bound, at, strict=True))})
        if isinstance(array, Input):
            flat = 0
            for position, axis in zip(at, array.axes, strict=True):
                flat = flat * len(axis) + position
            return element_input(array, flat)
        return simplified(nodes.Element(self.scalar(array, where), *map(Const, at)))

    def _read(self, array: Node, at: list[Node], where: Where) -> Node:
        if all(isinstance(position, Const) for position in at):
            return self._element(array, tuple([position.value for position in at]), where)
        if _stays(array):
            return nodes.Element(self.scalar(array, where), *at)
        return build.select(build.flat_position(at, array.shape), self.elements(array, where))

    def _reduced(self, node: nodes.Reduce, where: Where) -> Node:
        kept = []
        leaves = set[Node]()
        for at in self._each([index.domain for index in node.bound]):
            inner = {**where, **dict(zip(node.bound, at, strict=True))}
            keep = self.scalar(node.keep, inner)
            if not (isinstance(keep, Const) and not keep.value):
                kept.append((keep, self.scalar(node.body, inner), self.scalar(node.bound[0], inner)))
                leaves.update(*(part.inputs | part.draws for part in kept[-1]))
                if len(kept) * len(leaves) > _MOST_LINKS:
                    raise TooManyOutcomes(f"a `{node.operation}` reads over {len(leaves):,} variables and draws")
        return simplify([_fold(node, kept)], {part: part for parts in kept for part in parts})[0]


def _fold(node: nodes.Reduce, kept: list[tuple[Node, Node, Node]]) -> Node:
    """A running total, so that a draw can be summed out as soon as its element is in."""
    operation = node.operation
    kind = node.body.type.kind
    if operation in ("any", "all"):  # counted, because unlike `or` these evaluate every element
        flags = [build.both(keep, body if operation == "any" else build.apply("not", body)) for keep, body, _ in kept]
        return build.apply(">" if operation == "any" else "==", build.total(flags), 0)
    if operation in ("sum", "prod"):
        result = neutral = Const(kind.cast(operation == "prod"))
        for keep, body, _ in kept:
            result = build.apply("+" if operation == "sum" else "*", result, build.choose(keep, body, neutral))
        return result
    found: Node = FALSE
    best: Node = Const(kind.cast(0))
    argument: Node = kept[0][2] if kept else Const(node.type.kind.cast(0))
    for keep, body, member in kept:
        beats = build.apply("<" if operation.endswith("min") else ">", body, best)
        is_first = build.apply("==", body, body)
        argument = build.choose(build.both(keep, build.choose(found, beats, is_first)), member, argument)
        best = build.choose(keep, build.choose(found, build.apply(operation[-3:], best, body), body), best)
        found = TRUE if found is TRUE or isinstance(keep, Const) else build.either(found, keep)
    return nodes.Check(argument if operation.startswith("arg") else best, found)
