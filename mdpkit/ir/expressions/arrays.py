"""Builds formulas of whole arrays. Arrays over the same members align by member, whatever their order."""

from collections.abc import Callable, Sequence

from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.nodes import TRUE, Array, Const, Element, Index, Locate, Node, Reduce
from mdpkit.ir.types import FiniteSet, Kind


def element_at(array: Node, *members: Node) -> Node:
    return Element(array, *map(Locate, members, array.axes)) if array.axes else array


def new_indices(axes: Sequence[FiniteSet]) -> list[Index]:
    return [Index("", axis) for axis in axes]


def array_of(axes: Sequence[FiniteSet], element: Callable[..., Node]) -> Node:
    """`element` takes a member of each set. With no sets, the result is a scalar."""
    indices = new_indices(axes)
    return Array(element(*indices), *indices) if indices else element()


def mapped(change: Callable[..., Node], *arrays: Node) -> Node:
    """`change` takes an element of each array. The first gives the sets."""
    return array_of(arrays[0].axes, lambda *at: change(*(element_at(array, *at) for array in arrays)))


def filled(like: Node, value: Node | float) -> Node:
    """With the same value in every element. A number is taken as a real."""
    return array_of(like.axes, lambda *_: value if isinstance(value, Node) else Const(float(value)))


def from_elements(like: Node, elements: Sequence[Node]) -> Node:
    """An array from a formula for each of its elements, in their flat order."""
    indices = new_indices(like.axes)
    position = build.flat_position(list(map(build.position_of, indices)), like.shape)
    return Array(build.select(position, elements), *indices) if indices else elements[0]


def sum_over(axes: Sequence[FiniteSet], element: Callable[..., Node]) -> Node:
    indices = new_indices(axes)
    body = element(*indices)
    return Reduce("sum", build.as_kind(body, build.common_kind([body], Kind.INT)), TRUE, *indices)


def product(left: Node, right: Node) -> Node:
    """Sums over the last set of the left side and the first of the right."""
    split = len(left.axes) - 1

    def element(*at: Node) -> Node:
        def term(inner: Node) -> Node:
            return build.apply("*", element_at(left, *at[:split], inner), element_at(right, inner, *at[split:]))

        return sum_over(left.axes[-1:], term)

    return array_of((*left.axes[:-1], *right.axes[1:]), element)


def trace(matrix: Node) -> Node:
    return sum_over(matrix.axes[:1], lambda i: element_at(matrix, i, i))
