"""The coordinates that a search moves in, and the allowed actions that they stand for.

Each element of each action has a row, whose value is its *share* of the way through its range. The range of a real is
narrowed by requirements on it alone, so under `e <= b` the row holds e / b, and a plan fits whatever b turns out to be.
A requirement that ties reals together is met by projection. Its own row says what share of its slack may be used:
without that, the projected formula would be flat outside the allowed set, and a search could not come back.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import accumulate, pairwise

import numpy as np

from mdpkit.codegen.numpy_backend import Kernel
from mdpkit.errors import Unsuited
from mdpkit.ir.analysis.action_limits import Limit, limits_on
from mdpkit.ir.analysis.derivative import Derivative
from mdpkit.ir.analysis.simplify import simplify
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.arrays import array_of, element_at, filled, mapped
from mdpkit.ir.expressions.build import apply
from mdpkit.ir.expressions.graph import substitute
from mdpkit.ir.expressions.nodes import Apply, Const, Data, Fails, Index, Input, Locate, Node, Reduce
from mdpkit.ir.model import Model
from mdpkit.ir.rewriting.projection import projected, values_at
from mdpkit.ir.types import Batch, FiniteSet, Interval, Kind, ends_of, positions
from mdpkit.runtime.simulator import Simulator

_FAR = 1e15  # stands for an end that a type lacks
_REACH = 2.0  # an open range is first searched this many times as far as the requirements let all elements go at once
_LEAST_SLACK = 1e-6  # with none, the projection has no gradient
_INSIDE = 1e-9  # of the range, for a strict comparison
_MOST_TRIED = 64  # members, beyond which bisection is the quicker way to an allowed one
_EXAMPLES = 16


def _narrowed(end: Node, action: Input, limit: Limit, side: int) -> Node:
    """The upper or the lower end, under a linear requirement on each element. It costs a tenth of a projection."""
    unknown = Input("(element)", "internal", Interval())
    (excess,) = substitute([limit.excess], {action: filled(action, unknown)})
    slope, offset = substitute([Derivative(unknown)(excess), excess], {unknown: Const(0.0)})
    bounds = apply("!=", slope, 0) if limit.sign == "==" else apply(">", apply("*", side, slope), 0)
    edge = build.choose(
        build.both(limit.guard, bounds), Apply("/", apply("neg", offset), build.as_kind(slope, Kind.REAL)), side * _FAR
    )
    if getattr(simplify([edge])[0], "value", None) == side * _FAR:
        return end
    edges = limit.for_each(edge)

    def element(*at: Node) -> Node:
        own = element_at(edges, *(at[axis] for axis in limit.axes[action]))
        return apply("min" if side > 0 else "max", own, element_at(end, *at))

    return array_of(action.axes, element)


def _nearest_member(wanted: Node, action: Input, members: FiniteSet, limits: Sequence[Limit]) -> Node:
    """The position of each element's nearest allowed member, under requirements on each element by itself."""

    def element(*at: Node) -> Node:
        member = Index("", members)
        tests = []
        for limit in limits:
            given = {action: filled(action, member)}
            given |= {index: at[axis] for index, axis in zip(limit.indices, limit.axes[action], strict=True)}
            tests += substitute([build.choose(limit.guard, apply(limit.sign, limit.excess, 0.0), True)], given)
        distance = apply("abs", apply("-", build.position_of(member), element_at(wanted, *at)))
        nearest = Locate(Reduce("argmin", distance, build.both(*tests), member), members)
        return apply("+", nearest, apply("-", element_at(wanted, *at), apply("round", element_at(wanted, *at))))

    return array_of(action.axes, element)


def any_actions(model: Model, lanes: int) -> Batch:
    """A value of each action's type, which need not be allowed."""

    def values(action: Input) -> np.ndarray:
        value = (
            action.domain.values[-1] if isinstance(action.domain, FiniteSet) else np.clip(0, *ends_of(action.domain))
        )
        return np.full((action.size, lanes) if action.axes else lanes, value, action.type.kind.dtype)

    return {action.name: values(action) for action in model.actions}


class Coordinates:
    """`values` are the actions as formulas of the coordinates.

    Projecting finite actions is slow, so where it `knows_state`, or the requirements on them read none, only samples
    are moved `onto_allowed` ones. Otherwise `values` does that.

    `levels` counts the members of each row, with 0 for a real. `low` and `high` bound the rows, as columns.
    """

    def __init__(self, model: Model, actions: Sequence[Input], tests: Sequence[Node], knows_state: bool) -> None:
        for action in actions:
            if isinstance(action.domain, Interval) and action.type.kind is Kind.INT:
                raise Unsuited(f"`{action.name}` has no ends, so it cannot be searched", model.place_of(action))
        self._model = model
        self.reals = [action for action in actions if isinstance(action.domain, Interval)]
        self._finite = {action: action.domain for action in actions if isinstance(action.domain, FiniteSet)}
        on_finite = [limit for limit in limits_on(actions, tests) if set(limit.axes).isdisjoint(self.reals)]
        is_fixed = all((limit.excess.inputs | limit.guard.inputs) <= set(actions) for limit in on_finite)
        self._on_samples = on_finite if is_fixed or knows_state else []
        limits = list(limits_on(self.reals, tests))
        self._own = [limit for limit in limits if limit.is_elementwise and limit.is_affine]
        self.coupling = [limit for limit in limits if limit not in self._own]
        self.shares = {
            action: Input(f"(share of {action.name})", "internal", Interval(), action.axes) for action in self.reals
        }
        self._places = {
            action: Input(f"(position of {action.name})", "internal", positions(len(self._finite[action])), action.axes)
            for action in self._finite
        }
        self._boxes = dict.fromkeys(self.shares.values(), (0.0, 1.0))
        self._ends = {action: self._range_of(action) for action in self.reals}
        self.unprojected = {action: self._between(action) for action in self.reals}
        self._limits = self._own + [self._with_slack(limit) for limit in self.coupling]
        self.values = self._values([] if self._on_samples else on_finite)
        self.inputs = list(self._boxes)  # of the first rows. The finite actions' come last
        boxes = self._boxes | dict.fromkeys(self._places.values(), (0.0, 1 - _INSIDE))
        sizes = [leaf.size for leaf in boxes]
        self.rows = {
            leaf: slice(*ends) for leaf, ends in zip(boxes, pairwise(accumulate(sizes, initial=0)), strict=True)
        }
        self.low, self.high = np.repeat(np.reshape(list(boxes.values()), (-1, 2)), sizes, axis=0).T[..., None]
        self.levels = np.repeat([0] * len(self.inputs) + list(map(len, self._finite.values())), sizes).astype(int)
        self.is_slack = (self.levels == 0) & (np.arange(sum(sizes)) >= sum(action.size for action in self.reals))
        # A requirement such as `count(on) == 3` forbids every single change, so such elements may also swap.
        tied = {action for limit in on_finite if not limit.is_elementwise for action in limit.axes}
        self.swapping = [self.rows[self._places[action]] for action in self._finite if action in tied]

    @cached_property
    def _examples(self) -> Batch:
        starts = Simulator(self._model).start(_EXAMPLES, np.random.default_rng(0))
        return {**starts, **any_actions(self._model, _EXAMPLES)}

    def _range_of(self, action: Input) -> tuple[Node, Node]:
        """The values at the shares 0 and 1. On a side that nothing closes, a share may go beyond."""
        far = np.clip(ends_of(action.domain), -_FAR, _FAR)
        low, high = (filled(action, end) for end in far)
        for limit in (limit for limit in self._own if action in limit.axes):
            low, high = _narrowed(low, action, limit, -1), _narrowed(high, action, limit, 1)
            if limit.sign == "<":
                self._boxes[self.shares[action]] = _INSIDE, 1 - _INSIDE
        if np.abs(far).max() < _FAR:
            return low, high
        corners = [
            {other: filled(other, np.clip(side * _FAR, *ends_of(other.domain))) for other in self.reals}
            for side in (-1, 1)
        ]
        reached = [projected(corner, self._own + self.coupling)[action] for corner in corners]
        found = np.abs(Kernel([low, high, *reached])(self._examples, _EXAMPLES)).reshape(4, -1)
        is_open = found[:2].max(axis=1) > _FAR / 2
        sizes = found[2:][is_open].ravel()
        sizes = sizes[(sizes > 0) & (sizes < _FAR / 1e3)]
        reach = _REACH * float(np.median(sizes)) if len(sizes) else 1.0
        self._boxes[self.shares[action]] = tuple(np.where(is_open, [-np.inf, np.inf], self._boxes[self.shares[action]]))
        if is_open.all():
            return filled(action, -reach), filled(action, reach)
        if is_open[0]:
            return mapped(lambda end: apply("-", end, reach), high), high
        return low, mapped(lambda end: apply("+", end, reach), low) if is_open[1] else high

    def _between(self, action: Input) -> Node:
        def element(share: Node, low: Node, high: Node) -> Node:
            """Exact at both ends."""
            return apply("+", apply("*", apply("-", 1.0, share), low), apply("*", share, high))

        return mapped(element, self.shares[action], *self._ends[action])

    def _with_slack(self, limit: Limit) -> Limit:
        if limit.sign == "==" or limit.jumps:
            return limit
        share = Input(f"(slack {len(self._boxes)})", "internal", Interval(), tuple(at.domain for at in limit.indices))
        self._boxes[share] = _LEAST_SLACK, 1.0
        least = {action: mapped(partial(apply, "clip", 0.0), *self._ends[action]) for action in limit.axes}
        (excess,) = substitute([limit.excess], least)
        slack = build.choose(Fails(excess), 0.0, apply("min", excess, 0.0))
        unused = apply("*", apply("-", 1.0, element_at(share, *limit.indices)), slack)
        left, right = limit.excess.args if limit.excess.operation == "-" else (limit.excess, 0.0)
        return replace(limit, excess=apply("-", left, apply("+", right, unused)))

    def _position(self, action: Input) -> Node:
        """Among equals, the projection keeps the first."""
        order = np.linspace(0.25, -0.25, action.size)
        precedence = Data(order, action.axes) if action.axes else Const(0.0)

        return mapped(partial(apply, "+"), self._places[action], precedence)

    def _positions(self, limits: Sequence[Limit]) -> dict[Input, Node]:
        """Of the finite actions, moved onto those that these limits allow."""
        moved = {action: self._position(action) for action in self._finite}
        for action in (action for action in self._finite if len(self._finite[action]) <= _MOST_TRIED):
            if own := [limit for limit in limits if action in limit.axes and limit.is_elementwise]:
                moved[action] = _nearest_member(moved[action], action, self._finite[action], own)
        is_met = all(
            limit.is_elementwise and len(self._finite[next(iter(limit.axes))]) <= _MOST_TRIED for limit in limits
        )
        return moved if is_met else projected(moved, limits)

    def _values(self, limits: Sequence[Limit]) -> dict[Input, Node]:
        finite = {
            action: mapped(partial(build.member_at, self._finite[action]), at) for action, at in self._places.items()
        }
        finite |= {
            action: node
            for action, node in values_at(self._positions(limits)).items()
            if any(action in each.axes for each in limits)
        }
        reals = projected(self.unprojected, self._limits) if self.coupling else self.unprojected
        return finite | dict(zip(reals, substitute(list(reals.values()), finite), strict=True))

    @cached_property
    def _allowed_shares(self) -> Kernel:
        def share(count: int, position: Node) -> Node:
            return apply("/", apply("+", apply("clip", apply("round", position), 0, count - 1), 0.5), count)

        moved = self._positions(self._on_samples)
        return Kernel([mapped(partial(share, len(self._finite[action])), at) for action, at in moved.items()])

    def onto_allowed(self, batch: Batch, points: np.ndarray) -> np.ndarray:
        """Points as (…, rows, lanes), with their finite actions moved onto allowed ones."""
        if not self._on_samples:
            return points
        points = np.moveaxis(points, -2, 0).copy()
        flat = points.reshape(len(points), -1)
        read = {leaf.name for limit in self._on_samples for leaf in limit.excess.inputs | limit.guard.inputs}
        given = {name: np.tile(batch[name], flat.shape[1] // points.shape[-1]) for name in read & batch.keys()}
        flat[self.levels > 0] = np.vstack(self._allowed_shares(given | self.named(flat), flat.shape[1]))
        return np.moveaxis(points, 0, -2)

    @cached_property
    def _real_shares(self) -> Kernel:
        def share(value: Node, low: Node, high: Node) -> Node:
            found = apply("/", apply("-", value, low), apply("-", high, low))
            return build.choose(Fails(found), 0.0, found)

        return Kernel(
            [mapped(share, self.values[a], *substitute(self._ends[a], self.finite_values)) for a in self.reals]
        )

    @property
    def finite_values(self) -> dict[Input, Node]:
        return {action: self.values[action] for action in self._finite}

    def settled(self, batch: Batch, point: np.ndarray) -> np.ndarray:
        """The coordinates at which the same reals need no projection, from and as (rows, lanes)."""
        if not self.coupling:
            return point
        shares = self._real_shares({**batch, **self.named(point)}, point.shape[-1])
        point = np.where(self.is_slack[:, None], 1.0, point)
        point[(self.levels == 0) & ~self.is_slack] = np.vstack(shares)
        return np.clip(point, self.low, self.high)

    def named(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """The inputs of `values`, from (rows, lanes)."""
        found = {}
        for leaf, rows in self.rows.items():
            values = point[rows] if leaf.axes else point[rows.start]
            if count := self.levels[rows.start]:
                values = np.minimum((values * count).astype(np.int64), count - 1)
            found[leaf.name] = values
        return found

    def stacked(self, gradients: Sequence[np.ndarray], lanes: int) -> np.ndarray:
        """A gradient in `inputs`, as (rows, lanes)."""
        return np.vstack([*gradients, np.zeros((np.count_nonzero(self.levels), lanes))])
