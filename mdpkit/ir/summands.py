"""Splits a simplified formula into summands that each read as few variables as its form allows."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple

from mdpkit.ir import build
from mdpkit.ir.graph import substitute
from mdpkit.ir.nodes import Apply, Array, Check, Cond, Element, Index, Input, Locate, Node, Reduce
from mdpkit.ir.types import FiniteSet, Kind


class Summand(NamedTuple):
    """It stands for the sum of `node` over all members of the indexes."""

    node: Node
    indices: tuple[Index, ...] = ()


def _is_at_an_index(position: Node, axis: FiniteSet) -> bool:
    return isinstance(position, Locate) and isinstance(position.args[0], Index) and position.args[0].domain == axis


def summands(root: Node, variables: Collection[Input]) -> Iterator[Summand]:
    """They add up to the root wherever that has a value."""

    def is_fixed(node: Node) -> bool:
        return node.inputs.isdisjoint(variables)

    def each(node: Node, change: Callable[[Node], Node], indices: tuple[Index, ...] = ()) -> Iterator[Summand]:
        return (Summand(change(part.node), (*indices, *part.indices)) for part in summands(node, variables))

    match None if is_fixed(root) else root:
        case Check(args=(value, *_)) | Apply(operation="as_real" | "as_int" | "settle", args=(value, *_)):
            yield from summands(value, variables)
        case Apply(operation="+" | "-", args=(left, right)):
            yield from summands(left, variables)
            yield from each(right, partial(build.apply, "*", 1.0 if root.operation == "+" else -1.0))
        case Apply(operation="neg", args=(value,)):
            yield from each(value, partial(build.apply, "neg"))
        case Apply(operation="*", args=(left, right)) if is_fixed(left) or is_fixed(right):
            factor, rest = (left, right) if is_fixed(left) else (right, left)
            yield from each(rest, partial(build.apply, "*", factor))
        case Apply(operation="/", args=(left, right)) if is_fixed(right):
            yield from each(left, lambda part: build.apply("/", part, right))
        case Cond(args=(test, then, otherwise)) if is_fixed(test):
            yield from each(then, lambda part: build.choose(test, part, 0.0))
            yield from each(otherwise, lambda part: build.choose(test, 0.0, part))
        case Reduce(operation="sum", args=(body, keep, *_)):
            yield from each(body, lambda part: build.choose(keep, part, 0.0), root.bound)
        case Element(args=(Array() as array, *at)) if all(map(_is_at_an_index, at, array.axes)):
            members = {index: place.args[0] for index, place in zip(array.bound, at, strict=True)}
            yield from summands(substitute(array.args[:1], members)[0], variables)
        case _:
            yield Summand(build.as_kind(root, Kind.REAL))
