"""Formulas that take any actions within their types to actions that a model's requirements allow.

Each comparison is met in turn. Where it fails, the actions that it reads move straight toward an *anchor* at which it
holds: 0, the lower ends or the upper ends. The anchors meet the earlier comparisons too, so those go on holding
if they are convex. An allowed action stays as it is, and so `sum(p) <= P` scales p down only where it must.

An equality such as `abs(z) == 1` has no inside, and is met by scaling z up or down.

A finite action moves as a real position in its set, which is rounded. So `sum(serve) <= 3` keeps the highest three.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from mdpkit.ir.analysis.action_limits import Limit, Sphere, limits_on
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.arrays import array_of, element_at, filled, mapped
from mdpkit.ir.expressions.build import apply, both, choose
from mdpkit.ir.expressions.graph import substitute, transform
from mdpkit.ir.expressions.nodes import (
    Apply,
    Carried,
    Const,
    Data,
    Element,
    Fails,
    Input,
    Locate,
    Loop,
    Node,
    Result,
    Round,
    Solve,
)
from mdpkit.ir.rewriting.searches import solved
from mdpkit.ir.types import FiniteSet, Kind, ends_of

Point = Mapping[Input, Node]  # for each action, a formula of its value, or of its position if it is finite
_FAR = 1e9  # times an action, for an end that its type lacks
_INSIDE = 1 - 1e-9  # of the way from the anchor to the edge, for a strict comparison
_HALVINGS = 32


def point_ends(action: Input) -> tuple[float, float]:
    return (-0.5, len(action.domain) - 0.5) if isinstance(action.domain, FiniteSet) else ends_of(action.domain)


def member_near(members: FiniteSet, position: Node) -> Node:
    return build.member_at(members, apply("clip", apply("round", position), 0, len(members) - 1))


def _value(action: Input, element: Node) -> Node:
    if isinstance(action.domain, FiniteSet):
        return member_near(action.domain, element)
    return apply("round", element) if action.domain.kind is Kind.INT else element


def values_at(point: Point) -> dict[Input, Node]:
    return {action: mapped(partial(_value, action), node) for action, node in point.items()}


def nearest_allowed(point: Point, tests: Sequence[Node]) -> dict[Input, Node]:
    """Each action's value. Where it finds no allowed one, its result breaks a test.

    The finite actions are settled first, and the others must then fit them.
    """
    finite = {action: node for action, node in point.items() if isinstance(action.domain, FiniteSet)}
    others = {action: node for action, node in point.items() if action not in finite}
    own = [limit for limit in limits_on(list(point), tests) if all(action in finite for action in limit.axes)]
    settled = values_at(projected(finite, own))
    moved = projected(others, limits_on(list(others), substitute(tests, settled)))
    values = settled | values_at(moved)
    return {action: values[action] for action in point}


def projected(point: Point, limits: Iterable[Limit]) -> dict[Input, Node]:
    limits = list(limits)
    scaled = {action for limit in limits if limit.sphere for action in limit.sphere.actions}

    def turn(limit: Limit) -> tuple[bool, ...]:
        """Actions on a sphere stay there, so a comparison that reads others too comes later, and moves those."""
        is_mixed = not (limit.sphere or scaled.isdisjoint(limit.axes) or scaled.issuperset(limit.axes))
        return is_mixed, bool(limit.sphere), limit.sign == "==", not limit.is_elementwise

    anchors = [{action: _anchor(action, node, side) for action, node in point.items()} for side in (0, -1, 1)]
    at_zero = set(point)  # the actions whose first anchor is surely still 0
    for limit in sorted(limits, key=turn):
        at_zero.difference_update(() if limit.ball else limit.axes)
        if limit.sphere:
            point = _onto_sphere(limit, limit.sphere, point)
            anchors = [anchor | {action: point[action] for action in limit.sphere.actions} for anchor in anchors]
        else:
            ball = limit.ball if at_zero.issuperset(limit.axes) else None
            point, *anchors = (
                _moved(limit, each, anchors[:1] if ball else anchors, ball) for each in (point, *anchors)
            )
    return dict(point)


def _onto_sphere(limit: Limit, sphere: Sphere, point: Point) -> dict[Input, Node]:
    """Scales the actions, which keeps their direction. 0 has none, and goes where 1 in every element would."""

    ones = {action: filled(action, 1.0) for action in sphere.actions}
    own, of_ones = _factor(limit, sphere, point), _factor(limit, sphere, {**point, **ones})
    has_direction = both(apply("not", Fails(own)), build.is_finite(own))
    is_replaced = both(limit.guard, apply("not", has_direction), apply("not", Fails(of_ones)))
    scale = choose(is_replaced, of_ones, choose(both(limit.guard, has_direction), own, 1.0))
    stored = [limit.for_each(node) for node in (is_replaced, scale)]

    def element(action: Input, *at: Node) -> Node:
        is_replaced, scale = (element_at(array, *(at[axis] for axis in limit.axes[action])) for array in stored)
        given = element_at(point[action], *at)
        scaled = apply("*", scale, choose(is_replaced, 1.0, given))
        is_read = sphere.elements_read(action)
        if not at or is_read.all():
            return scaled
        return choose(element_at(Data(is_read.ravel(), action.axes), *at), scaled, given)

    return {**point, **{action: array_of(action.axes, partial(element, action)) for action in sphere.actions}}


def _factor(limit: Limit, sphere: Sphere, point: Point) -> Node:
    size, wanted = (_formula_at(side, limit, partial(_element_of, point)) for side in (sphere.size, sphere.wanted))
    return apply("^", apply("/", wanted, size), 1 / sphere.degree)


def _element_of(point: Point, action: Input, *at: Node) -> Node:
    return element_at(point[action], *at)


def _anchor(action: Input, node: Node, side: int) -> Node:
    low, high = point_ends(action)
    end = (0.0, high, low)[side]
    return mapped(
        lambda x: apply("clip", end if abs(end) < float("inf") else apply("*", side * _FAR, x), low, high), node
    )


def _formula_at(formula: Node, limit: Limit, element: Callable[..., Node]) -> Node:
    """`element` takes an action and members of its sets."""

    def value(action: Input, *at: Node) -> Node:
        return _value(action, element(action, *at))

    values = {action: array_of(action.axes, partial(value, action)) for action in limit.axes}
    owners = {array: action for action, array in values.items()}

    def without_copy(node: Node) -> Node:
        if not (isinstance(node, Element) and node.array in owners):
            return node
        members = (
            at.operand if isinstance(at, Locate) else build.member_at(axis, at)
            for axis, at in zip(node.array.axes, node.positions, strict=True)
        )
        return value(owners[node.array], *members)

    return transform(substitute([formula], values), without_copy)[0]


def _last_share(holds: Callable[[Node], Node], is_needless: Node) -> Node:
    """By bisection, which keeps to the allowed side of a jump."""
    this_round = Round("")
    low, high = (Carried(this_round, name) for name in ("low", "high"))
    middle = apply("/", apply("+", low, high), 2.0)
    is_allowed = holds(middle)
    updates = {low: (Const(0.0), choose(is_allowed, middle, low)), high: (Const(1.0), choose(is_allowed, high, middle))}
    return Result(Loop(updates, _HALVINGS, is_needless), "low")


def _share(limit: Limit, excess: Node, along: Callable[[Node], Node], is_met: Node) -> Node:
    """Of the way from the anchor to the point. `along` gives the excess at any share."""
    if limit.jumps:
        side = apply("sign", excess) if limit.sign == "==" else 1.0
        sign = limit.sign.replace("==", "<=")
        return _last_share(lambda share: apply(sign, apply("*", side, along(share)), 0.0), is_met)
    if limit.is_affine:
        slack = along(Const(0.0))
        return apply("clip", apply("/", slack, apply("-", slack, excess)), 0.0, 1.0)
    unknown = Carried(Round("share"), "share")
    return solved(Solve("root", along(unknown), Const(0.0), Const(1.0), unknown.round, None))


def _moved(limit: Limit, point: Point, anchors: Sequence[Point], ball: Sphere | None) -> dict[Input, Node]:
    """With a `ball`, the one anchor is its centre, and the way to its edge needs no search."""

    def excess_of(where: Point) -> Node:
        return _formula_at(limit.excess, limit, partial(_element_of, where))

    def between(number: Node, share: Node, action: Input, *at: Node) -> Node:
        anchor = build.select(number, [element_at(each[action], *at) for each in anchors])
        return apply("+", anchor, apply("*", share, Apply("-", element_at(point[action], *at), anchor)))

    def along(share: Node) -> Node:
        return _formula_at(limit.excess, limit, lambda *element: between(number, share, *element))

    excess = excess_of(point)
    number: Node = Const(len(anchors) - 1)
    for at in reversed(range(len(anchors) - 1)):
        at_anchor = excess_of(anchors[at])
        helps = apply("<=", apply("*", apply("sign", excess), at_anchor) if limit.sign == "==" else at_anchor, 0.0)
        number = choose(both(apply("not", Fails(helps)), helps), at, number)
    is_met = Apply(limit.sign, excess, Const(0.0))
    share = _factor(limit, ball, point) if ball else _share(limit, excess, along, is_met)
    share = apply("*", share, _INSIDE) if limit.sign == "<" and not limit.jumps else share
    share = choose(both(limit.guard, apply("not", is_met)), share, 1.0)
    stored = [limit.for_each(node) for node in (number, choose(Fails(share), 1.0, share))]

    def element(action: Input, *at: Node) -> Node:
        number, share = (element_at(array, *(at[axis] for axis in limit.axes[action])) for array in stored)
        moved = apply("clip", between(number, share, action, *at), *point_ends(action))
        return choose(Apply("==", Apply("-", share, Const(1.0)), Const(0.0)), element_at(point[action], *at), moved)

    return {**point, **{action: array_of(action.axes, partial(element, action)) for action in limit.axes}}
