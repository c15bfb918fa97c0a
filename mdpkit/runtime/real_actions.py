"""The space of actions that are real, or too many to list."""

from functools import cached_property

import numpy as np

from mdpkit.ir.model import Model
from mdpkit.ir.nodes import Input
from mdpkit.ir.projection import nearest_allowed, values_at
from mdpkit.ir.types import Batch, FiniteSet, Interval, Kind, ends_of
from mdpkit.runtime.batches import lanes_of
from mdpkit.runtime.random_actions import Candidates, OrRandom
from mdpkit.runtime.spaces import ActionSpace


class BoxActions(ActionSpace):
    """A choice has a number for each element of each action: a real's value, or a position in a finite set.

    It is clipped to `low` and `high`. One that is forbidden is moved onto the allowed ones.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._point = {a: Input(f"(choice of {a.name})", "internal", Interval(), a.axes) for a in model.actions}
        self._as_given = Candidates(model, values_at(self._point))
        self.domains = [action.domain for action in model.actions for _ in range(action.size)]
        ends = [(0, len(domain) - 1) if isinstance(domain, FiniteSet) else ends_of(domain) for domain in self.domains]
        self.low, self.high = np.array(ends, float).T

    @cached_property
    def _moved(self) -> OrRandom:
        tests = [requirement.test for requirement in self._model.requirements]
        return OrRandom(self._model, nearest_allowed(self._point, tests))

    def masks(self, states: Batch) -> np.ndarray:
        return np.ones((1, lanes_of(states), 0), bool)

    def decode(
        self, states: Batch, choices: np.ndarray, masks: np.ndarray, generator: np.random.Generator
    ) -> tuple[Batch, np.ndarray]:
        ends = np.cumsum([action.size for action in self._model.actions])
        columns = np.split(np.clip(choices[0], self.low, self.high).T, ends[:-1])
        inputs = dict(states)
        for (action, given), rows in zip(self._point.items(), columns, strict=True):
            if isinstance(action.domain, FiniteSet):  # among equals, the first elements are kept
                rows = np.rint(rows) + np.linspace(0.25, -0.25, len(rows))[:, None]
            elif action.domain.kind is Kind.INT:
                rows = np.clip(rows, -(2**62), 2**62)
            inputs[given.name] = np.array(rows if action.axes else rows[0], order="C")
        actions, is_allowed = self._as_given(inputs, generator)
        return actions if is_allowed.all() else self._moved(inputs, generator), ~is_allowed[None]
