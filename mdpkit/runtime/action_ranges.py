"""The range of each element of each action, in each state."""

import math
from collections.abc import Mapping

import numpy as np

from mdpkit.errors import Unsuited
from mdpkit.ir.analysis.action_limits import Limit, limits_on
from mdpkit.ir.expressions.arrays import filled, mapped
from mdpkit.ir.expressions.build import apply
from mdpkit.ir.expressions.nodes import Input, Node
from mdpkit.ir.model import Model
from mdpkit.ir.rewriting.projection import point_ends, projected
from mdpkit.ir.types import FiniteSet
from mdpkit.runtime.batches import take
from mdpkit.runtime.simulator import Formulas, Simulator

_FAR = 1e15  # stands for an end that a type lacks
_SAMPLED_STARTS = 16


class ActionRanges:
    """A real's ends are those of its type, narrowed by linear requirements on it alone, such as `e <= b`.

    `declared` stands in for the ends of the types, by the actions' names.
    """

    def __init__(self, model: Model, declared: Mapping[str, tuple[float, float]] | None = None) -> None:
        self._model = model
        self.declared = {action.name: point_ends(action) for action in model.actions} | dict(declared or {})
        self.ends = {action: self._ends_of(action) for action in model.actions}

    def _own_limits(self, action: Input) -> list[Limit]:
        limits = limits_on(self._model.actions, self._model.tests)
        return [limit for limit in limits if action in limit.axes and limit.is_elementwise and limit.is_affine]

    def _ends_of(self, action: Input) -> list[Node]:
        ends = self.declared[action.name]
        if isinstance(action.domain, FiniteSet):
            return [filled(action, end) for end in ends]
        return [self._narrowed(action, end) if math.isfinite(end) else self._reach(action, end) for end in ends]

    def _narrowed(self, action: Input, end: float) -> Node:
        return projected({action: filled(action, end)}, self._own_limits(action))[action]

    def _reach(self, action: Input, end: float) -> Node:
        """How far the requirements let one element go by itself, in a sample of the starts."""
        model = self._model
        far = math.copysign(_FAR, end)
        starts = Simulator(model).start(_SAMPLED_STARTS, np.random.default_rng(0))
        narrowed = self._narrowed(action, far)
        if np.abs(Formulas(model, [narrowed])(starts, _SAMPLED_STARTS)[0]).max() < _FAR:
            return narrowed
        reals = {other: other for other in model.actions if not isinstance(other.domain, FiniteSet)}
        limits = [limit for limit in limits_on(model.actions, self._model.tests) if all(a in reals for a in limit.axes)]
        lanes = _SAMPLED_STARTS * action.size
        batch = take(starts, np.arange(lanes) // action.size)
        for other in reals:
            alone = np.tile(np.eye(action.size), _SAMPLED_STARTS) if other is action else np.zeros((other.size, lanes))
            batch[other.name] = np.clip(far * (alone if other.axes else alone[0]), *point_ends(other))
        reached = Formulas(model, [projected(reals, limits)[action]])(batch, lanes)[0]
        if np.abs(reached).max() >= _FAR:
            message = f"`{action.name}` has no ends; give it some, or bound it with a `require`"
            raise Unsuited(message, model.place_of(action))
        return filled(action, reached.max() if end > 0 else reached.min())

    def at(self, action: Input, shares: Node) -> Node:
        """The point that lies these shares of the way from the lower ends to the upper ones."""

        def element(share: Node, low: Node, high: Node) -> Node:
            between = apply("+", low, apply("*", share, apply("-", high, low)))
            return apply("min", apply("max", between, low), high)

        return mapped(element, shares, *self.ends[action])
