"""What agents observe and choose. A model without `agent` blocks has one agent.

Choices and masks are (agents, lanes, …). Observations are a batch whose last axis runs over (agents, lanes).
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from mdpkit.ir.expressions.nodes import Input
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.types import Batch
from mdpkit.runtime.arrays import namespace_of
from mdpkit.runtime.batches import lanes_of
from mdpkit.runtime.encoding import Feature, observed_features
from mdpkit.runtime.simulator import Formulas


class ObservationSpace:
    def __init__(self, model: Model, features: Sequence[Feature] | None = None) -> None:
        self._model = model
        self.features = tuple(observed_features(model) if features is None else features)
        self.reads_time = any(model.time in feature.node.inputs for feature in self.features)

    @cached_property
    def _formulas(self) -> Formulas:
        return Formulas(self._model, [feature.node for feature in self.features])

    def without_time(self) -> "ObservationSpace":
        features = [feature for feature in self.features if feature.name != TIME]
        return self if len(features) == len(self.features) else ObservationSpace(self._model, features)

    def observe(self, states: Batch) -> Batch:
        if all(isinstance(feature.node, Input) for feature in self.features):
            return states
        names = [feature.name for feature in self.features]
        return {TIME: states[TIME]} | dict(zip(names, self._formulas(states, lanes_of(states)), strict=True))


class ActionSpace(ABC):
    RESUMED: tuple[str, ...] = ()
    agent_count = 1
    count = 0  # the most numbered actions that an agent has; 0 if they are not numbered
    has_masks = False  # whether a mask can forbid anything

    def masks(self, states: Batch) -> np.ndarray:
        """Which of its numbered actions each agent may choose. They are empty if it has none."""
        return namespace_of(states[TIME]).flags((self.agent_count, lanes_of(states), 0), True)

    @abstractmethod
    def decode(
        self, states: Batch, choices: np.ndarray, masks: np.ndarray, generator: np.random.Generator
    ) -> tuple[Batch, np.ndarray]:
        """The model's actions, and the choices that were forbidden and so gave way to allowed ones."""


def or_first_allowed(choices: np.ndarray, masks: np.ndarray) -> np.ndarray:
    xp = namespace_of(choices)
    is_allowed = xp.take_along_axis(masks, choices[..., None], -1)[..., 0]
    return (
        xp.where(is_allowed, choices, xp.cast(masks, xp.int8).argmax(-1)) if xp.any_or(~is_allowed, True) else choices
    )
