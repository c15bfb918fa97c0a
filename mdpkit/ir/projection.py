"""Formulas that take any real actions within their types to actions that a model's requirements allow.

Each comparison is met in turn. Where it fails, the actions that it reads move straight toward an *anchor* at which it
holds: 0, the lower ends or the upper ends. The anchors meet the earlier comparisons too, so those go on holding
if they are convex. An allowed action stays as it is, and so `sum(p) <= P` scales p down only where it must.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from mdpkit.ir import build
from mdpkit.ir.arrays import array_of, element_at, mapped
from mdpkit.ir.build import apply, both, choose
from mdpkit.ir.conjuncts import Conjunct, conjuncts
from mdpkit.ir.graph import operands_first, substitute, transform
from mdpkit.ir.nodes import (
    TRUE,
    Apply,
    Array,
    Carried,
    Cond,
    Const,
    Element,
    Fails,
    Index,
    Input,
    Locate,
    Node,
    Reduce,
    Round,
    Solve,
)
from mdpkit.ir.searches import solved
from mdpkit.ir.simplify import simplify
from mdpkit.ir.types import Kind, ends_of

Point = Mapping[Input, Node]  # a formula for each real action
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "!=": "=="}
_FAR = 1e9  # times an action, for an end that its type lacks
_INSIDE = 1 - 1e-9  # of the way from the anchor to the edge, for a strict comparison


@dataclass(frozen=True)
class _Limit:
    """For each member of the indexes at which the guard holds, `excess` must be at most 0, or exactly 0."""

    excess: Node
    sign: str  # <=, < or ==
    guard: Node
    indices: tuple[Index, ...]
    axes: Mapping[Input, tuple[int, ...]]  # for each action that it reads, the axis that each index runs along


def projected(actions: Sequence[Input], tests: Sequence[Node]) -> dict[Input, Node]:
    """A formula for each of these real actions. Where it finds no allowed value, its result breaks a test."""
    point: dict[Input, Node] = {action: action for action in actions}
    anchors = [{action: _anchor(action, side) for action in actions} for side in (0, -1, 1)]
    limits = [limit for test in simplify(tests) for limit in _limits(test, actions)]
    for limit in sorted(limits, key=lambda limit: (limit.sign == "==", not _is_elementwise(limit))):
        point, *anchors = (_moved(limit, each, anchors) for each in (point, *anchors))
    return point


def _anchor(action: Input, side: int) -> Node:
    low, high = ends_of(action.domain)
    end = (0.0, high, low)[side]
    return mapped(
        lambda x: apply("clip", end if abs(end) < float("inf") else apply("*", side * _FAR, x), low, high), action
    )


def _limits(test: Node, actions: Sequence[Input]) -> Iterator[_Limit]:
    for part in conjuncts(test, lambda node: not node.inputs.isdisjoint(actions)):
        sign = getattr(part.test, "operation", "")
        sign = sign if part.is_wanted else _OPPOSITES.get(sign, "")
        if sign not in ("<", "<=", ">", ">=", "==") or part.test.args[0].type.kind is not Kind.REAL:
            continue
        left, right = transform(part.test.args, _unsettled)
        excess = apply("-", right, left) if sign[0] == ">" else apply("-", left, right)
        sign = sign.replace(">", "<")
        axes = {action: _axes_along(part, excess, action) for action in actions if action in excess.inputs}
        if all(len(along) == len(part.indices) for along in axes.values()):
            yield from [_Limit(excess, sign, part.guard, part.indices, axes)] if axes else []
        elif sign != "==":  # the members share elements, so the worst decides for all
            fresh = {index: index.fresh() for index in part.indices}
            worst = Reduce("max", substitute([choose(part.guard, excess, -1.0)], fresh)[0], TRUE, *fresh.values())
            yield _Limit(worst, sign, TRUE, (), dict.fromkeys(axes, ()))


def _unsettled(node: Node) -> Node:
    return node.args[0] if getattr(node, "operation", "") == "settle" else node


def _axes_along(part: Conjunct, excess: Node, action: Input) -> tuple[int, ...]:
    """The axis on which every read of the action has each index, as far as there is one."""
    readers = [node for node in operands_first([excess]) if action in node.args]
    if not all(isinstance(node, Element) for node in readers):
        return ()
    found = []
    for index in part.indices:
        along = [at for at, axis in enumerate(action.axes) if axis == index.domain]
        found += [at for at in along if all(node.args[1 + at] is Locate(index, index.domain) for node in readers)][:1]
    return tuple(found)


def _is_elementwise(limit: _Limit) -> bool:
    return len(limit.axes) == 1 and all(len(along) == len(action.axes) for action, along in limit.axes.items())


def _is_affine(root: Node, actions: Mapping[Input, object]) -> bool:
    for node in operands_first([root], lambda node: node.inputs.isdisjoint(actions)):
        moving = [not operand.inputs.isdisjoint(actions) for operand in node.args]
        operation = getattr(node, "operation", "")
        is_scaled = (operation == "*" and not all(moving)) or (operation in ("/", "sum") and not moving[1])
        is_chosen = isinstance(node, Cond) and not moving[0]
        is_stored = isinstance(node, Array | Element) and not any(moving[1:])
        if any(moving) and not (operation in ("+", "-", "neg") or is_scaled or is_chosen or is_stored):
            return False
    return True


def _excess_at(limit: _Limit, element: Callable[..., Node]) -> Node:
    """`element` takes an action and members of its sets."""
    values = {action: array_of(action.axes, lambda *at, action=action: element(action, *at)) for action in limit.axes}
    owners = {value: action for action, value in values.items()}

    def without_copy(node: Node) -> Node:
        if not (isinstance(node, Element) and node.args[0] in owners):
            return node
        members = (
            at.args[0] if isinstance(at, Locate) else build.member_at(axis, at)
            for axis, at in zip(node.args[0].axes, node.args[1:], strict=True)
        )
        return element(owners[node.args[0]], *members)

    return transform(substitute([limit.excess], values), without_copy)[0]


def _moved(limit: _Limit, point: Point, anchors: Sequence[Point]) -> dict[Input, Node]:
    def excess_of(where: Point) -> Node:
        return _excess_at(limit, lambda action, *at: element_at(where[action], *at))

    def between(number: Node, share: Node, action: Input, *at: Node) -> Node:
        anchor = build.select(number, [element_at(each[action], *at) for each in anchors])
        return apply("+", anchor, apply("*", share, Apply("-", element_at(point[action], *at), anchor)))

    excess = excess_of(point)
    number: Node = Const(len(anchors) - 1)
    for at in reversed(range(len(anchors) - 1)):
        helps = apply("<=", apply("*", apply("sign", excess), excess_of(anchors[at])), 0.0)
        number = choose(both(apply("not", Fails(helps)), helps), at, number)
    if _is_affine(limit.excess, limit.axes):
        slack = _excess_at(limit, lambda *element: between(number, Const(0.0), *element))
        share = apply("clip", apply("/", slack, apply("-", slack, excess)), 0.0, 1.0)
    else:
        unknown = Carried(Round("share"), "share")
        along = _excess_at(limit, lambda *element: between(number, unknown, *element))
        share = solved(Solve("root", along, Const(0.0), Const(1.0), unknown.args[0], None))
    share = apply("*", share, _INSIDE) if limit.sign == "<" else share
    is_met = Apply(limit.sign, excess, Const(0.0))
    share = choose(both(limit.guard, apply("not", is_met)), share, 1.0)
    stored = [_for_each(limit, node) for node in (number, choose(Fails(share), 1.0, share))]

    def element(action: Input, *at: Node) -> Node:
        number, share = (element_at(array, *(at[axis] for axis in limit.axes[action])) for array in stored)
        moved = apply("clip", between(number, share, action, *at), *ends_of(action.domain))
        return choose(Apply("==", Apply("-", share, Const(1.0)), Const(0.0)), element_at(point[action], *at), moved)

    return {**point, **{a: array_of(a.axes, lambda *at, a=a: element(a, *at)) for a in limit.axes}}


def _for_each(limit: _Limit, node: Node) -> Node:
    axes = [index.domain for index in limit.indices]
    return array_of(axes, lambda *at: substitute([node], dict(zip(limit.indices, at, strict=True)))[0])
