"""The space of actions that are real, or too many to list."""

import sys
from collections.abc import Callable
from functools import cached_property, partial
from itertools import accumulate

import numpy as np

from mdpkit.ir.agents import looked_up
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.arrays import array_of
from mdpkit.ir.expressions.nodes import Element, Index, Input, Node
from mdpkit.ir.model import Model
from mdpkit.ir.rewriting.projection import nearest_allowed, values_at
from mdpkit.ir.types import Batch, Domain, FiniteSet, Interval, Kind, ends_of, positions
from mdpkit.runtime.random_actions import Candidates, OrRandom
from mdpkit.runtime.spaces import ActionSpace


def _ends(domain: Domain) -> tuple[float, float]:
    if isinstance(domain, FiniteSet):
        return 0, len(domain) - 1
    return ends_of(domain)


class BoxActions(ActionSpace):
    """A choice has a number for each element of each action: a real's value, or a position in a finite set.

    It is clipped to `low` and `high`. One that is forbidden is moved onto the allowed ones.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self.domains = [action.domain for action in model.actions for _ in range(action.size)]
        self.low, self.high = np.array(list(map(_ends, self.domains)), float).T
        self.choices = Input("(choices)", "action", Interval(), (positions(len(self.domains)),))
        self._point = self.point(lambda column: Element(self.choices, column))

    def point(self, choice_in: Callable[[Node], Node]) -> dict[Input, Node]:
        """From a formula of the choice in each column."""

        def element(action: Input, first: int, *at: Index) -> Node:
            offset = build.flat_position(list(map(build.position_of, at)), action.shape)
            largest = 2**62 if action.domain.kind is Kind.INT else sys.float_info.max
            low, high = np.clip(_ends(action.domain), -largest, largest)
            value = build.apply("clip", choice_in(build.apply("+", offset, first)), float(low), float(high))
            if not isinstance(action.domain, FiniteSet):
                return value
            precedence = looked_up(np.linspace(0.25, -0.25, action.size), offset)  # among equals, the first are kept
            return build.apply("+", build.apply("round", value), precedence)

        actions = self._model.actions
        firsts = accumulate((action.size for action in actions), initial=0)
        return {a: array_of(a.axes, partial(element, a, first)) for a, first in zip(actions, firsts, strict=False)}

    @cached_property
    def _as_given(self) -> Candidates:
        return Candidates(self._model, values_at(self._point))

    @cached_property
    def _moved(self) -> OrRandom:
        return OrRandom(self._model, nearest_allowed(self._point, self._model.tests))

    def decode(
        self, states: Batch, choices: np.ndarray, masks: np.ndarray, generator: np.random.Generator
    ) -> tuple[Batch, np.ndarray]:
        inputs = {**states, self.choices.name: np.array(choices[0].T, float, order="C")}
        actions, is_allowed = self._as_given(inputs, generator)
        return actions if is_allowed.all() else self._moved(inputs, generator), ~is_allowed[None]
