"""The space of actions that are real, or too many to list."""

import numpy as np

from mdpkit.ir.model import Model
from mdpkit.ir.types import Batch, FiniteSet, Kind, ends_of
from mdpkit.runtime.batches import lanes_of, put, take
from mdpkit.runtime.policies import RejectionPolicy
from mdpkit.runtime.simulator import Formulas
from mdpkit.runtime.spaces import ActionSpace


class BoxActions(ActionSpace):
    """A choice has a number for each element of each action: a real's value, or a position in a finite set.

    It is clipped to `low` and `high`. One that is forbidden gives way to a random one that is allowed.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._allowed = Formulas(model, [model.allowed])
        self.domains = [action.domain for action in model.actions for _ in range(action.size)]
        ends = [(0, len(domain) - 1) if isinstance(domain, FiniteSet) else ends_of(domain) for domain in self.domains]
        self.low, self.high = np.array(ends, float).T

    def masks(self, states: Batch) -> np.ndarray:
        return np.ones((1, lanes_of(states), 0), bool)

    def decode(
        self, states: Batch, choices: np.ndarray, masks: np.ndarray, generator: np.random.Generator
    ) -> tuple[Batch, np.ndarray]:
        ends = np.cumsum([action.size for action in self._model.actions])
        columns = np.split(np.clip(choices[0], self.low, self.high).T, ends[:-1])
        actions = {}
        for action, rows in zip(self._model.actions, columns, strict=True):
            if isinstance(action.domain, FiniteSet):
                rows = action.domain.members_at(np.rint(rows).astype(np.int64))
            elif action.domain.kind is Kind.INT:
                rows = np.rint(np.clip(rows, -(2**62), 2**62)).astype(np.int64)
            actions[action.name] = np.array(rows if action.axes else rows[0], order="C")
        is_forbidden = ~self._allowed({**states, **actions}, lanes_of(states))[0]
        if is_forbidden.any():
            drawn = RejectionPolicy(self._model).act(take(states, is_forbidden), generator)
            actions = put(actions, is_forbidden, drawn)
        return actions, is_forbidden[None]
