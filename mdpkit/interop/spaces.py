"""Gymnasium's spaces for a model, and the translation between their values and the model's own."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.errors import Unsuited, UsageError
from mdpkit.evaluation.problem import Problem
from mdpkit.evaluation.trace import names_of
from mdpkit.ir.interpreter import element_names
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.types import FiniteSet, Kind, ends_of
from mdpkit.runtime.actions import count_joint_actions
from mdpkit.runtime.batches import lanes_of, take
from mdpkit.runtime.encoding import Encoding, observed_features
from mdpkit.runtime.policies import RejectionPolicy
from mdpkit.runtime.simulator import Formulas

MOST_LISTED_ACTIONS = 1 << 16
_LARGEST = float(np.finfo(np.float32).max)


class VectorObservations:
    """A symbol is one-hot, a number with two ends is scaled to [0, 1], and any other number is as it is."""

    def __init__(self, model: Model) -> None:
        self._features = observed_features(model)
        self._formulas = Formulas(model, [feature.node for feature in self._features])
        self.reads_time = any(model.time in feature.node.inputs for feature in self._features)
        self.names: list[str] = []
        ends: list[tuple[float, float]] = []
        for feature in self._features:
            names = element_names("time" if feature.name == TIME else feature.name, feature.node.axes)
            if isinstance(feature.domain, FiniteSet) and feature.domain.kind is Kind.SYMBOL:
                names = [f"{name} = {label}" for name in names for label in feature.domain.labels]
            low, high = ends_of(feature.domain)
            self.names += names
            ends += [(0, 1) if math.isfinite(high - low) else (max(low, -_LARGEST), min(high, _LARGEST))] * len(names)
        low, high = np.array(ends or [(0, 1)], np.float32).T  # a model with no state shows one 0
        self.space: spaces.Space = spaces.Box(low, high, dtype=np.float32)

    def __call__(self, states: Batch) -> np.ndarray:
        lanes = lanes_of(states)
        rows = []
        for feature, values in zip(self._features, self._formulas(states, lanes), strict=True):
            domain = feature.domain
            values = np.atleast_2d(values)
            low, high = ends_of(domain)
            if isinstance(domain, FiniteSet) and domain.kind is Kind.SYMBOL:
                rows.append((values[:, None] == domain.values[:, None]).reshape(-1, lanes))
            elif math.isfinite(high - low):
                rows.append((values - float(low)) / (high - low or 1))
            else:
                rows.append(np.clip(values, -_LARGEST, _LARGEST))
        return np.vstack(rows or [np.zeros(lanes)]).T.astype(np.float32, order="C")


class NumberedObservations:
    """One number for each joint value, with the first variable as the highest digit."""

    def __init__(self, model: Model) -> None:
        features = observed_features(model)
        self._encoding = Encoding(model, features)
        if not self._encoding.is_one_word:
            raise Unsuited('there are too many states to number; use observations="vector"')
        self.reads_time = any(model.time in feature.node.inputs for feature in features)
        self.names = ["state"]
        self.space: spaces.Space = spaces.Discrete(self._encoding.size)

    def __call__(self, states: Batch) -> np.ndarray:
        return self._encoding.keys(states).astype(np.int64)


class Actions(ABC):
    space: spaces.Space
    names: list[str]

    @abstractmethod
    def masks(self, states: Batch, has_ended: np.ndarray) -> np.ndarray | None:
        """As (lanes, choices). A lane that has ended allows everything."""

    @abstractmethod
    def taken(
        self, states: Batch, chosen: np.ndarray, masks: np.ndarray | None, generator: np.random.Generator
    ) -> tuple[Batch, np.ndarray]:
        """The model's actions for a batch of choices, and the lanes whose choice was forbidden and replaced."""

    def checked(self, chosen: Any, lanes: int) -> np.ndarray:
        shape = (lanes, *(self.space.shape or ()))
        try:
            values = np.asarray(chosen, float).reshape(shape)
        except (TypeError, ValueError):
            raise UsageError(f"{lanes} action(s) from {self.space} are needed, as an array of shape {shape}") from None
        if isinstance(self.space, spaces.Box):
            if not np.isfinite(values).all():
                raise UsageError("an action is NaN or infinite")
            return values
        assert isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)
        sizes = self.space.n if isinstance(self.space, spaces.Discrete) else self.space.nvec
        if not (is_valid := (values >= 0) & (values < sizes) & (values == np.floor(values))).all():
            raise UsageError(f"the action {values[~is_valid][0]:g} is outside {self.space}")
        return values.astype(np.int64)


class ListedActions(Actions):
    """A number for each joint action. A forbidden one gives way to the first that is allowed."""

    def __init__(self, problem: Problem) -> None:
        self.listed = problem.actions
        self.space = spaces.Discrete(self.listed.count)
        self.names = [self.listed.label(number) for number in range(self.listed.count)]

    def masks(self, states: Batch, has_ended: np.ndarray) -> np.ndarray:
        if not has_ended.any():
            return np.ascontiguousarray(self.listed.allowed(states).T)
        masks = np.ones((len(has_ended), self.listed.count), bool)
        if not has_ended.all():
            masks[~has_ended] = self.listed.allowed(take(states, ~has_ended)).T
        return masks

    @staticmethod
    def numbers(chosen: np.ndarray, masks: np.ndarray) -> np.ndarray:
        return np.where(masks[np.arange(len(chosen)), chosen], chosen, masks.argmax(axis=1))

    def taken(
        self, states: Batch, chosen: np.ndarray, masks: np.ndarray | None, generator: np.random.Generator
    ) -> tuple[Batch, np.ndarray]:
        assert masks is not None
        numbers = self.numbers(chosen, masks)
        return self.listed.values(numbers), numbers != chosen


class ElementActions(Actions):
    """A column for each element of each action. A forbidden row gives way to a random one that is allowed.

    A finite action's column holds a position in its set. A real one's holds its value, or runs over [-1, 1].
    """

    def __init__(self, model: Model, is_rescaled: bool) -> None:
        self._model = model
        self._allowed = Formulas(model, [model.allowed])
        self.names = names_of(model.actions)
        domains = [action.domain for action in model.actions for _ in range(action.size)]
        ends = [(0, len(domain) - 1) if isinstance(domain, FiniteSet) else ends_of(domain) for domain in domains]
        self._low, self._high = np.array(ends, float).T
        self._is_rescaled = np.isfinite(self._high - self._low) & is_rescaled
        if all(isinstance(domain, FiniteSet) for domain in domains):
            self._is_rescaled[:] = False
            self.space = spaces.MultiDiscrete(self._high.astype(np.int64) + 1)
        else:
            low, high = (np.where(self._is_rescaled, end, own) for end, own in ((-1, self._low), (1, self._high)))
            low, high = np.clip([low, high], -_LARGEST, _LARGEST).astype(np.float32)
            self.space = spaces.Box(low, high)

    def masks(self, states: Batch, has_ended: np.ndarray) -> np.ndarray | None:
        """A requirement on several columns at once has no mask for each, so these forbid nothing."""
        if isinstance(self.space, spaces.MultiDiscrete):
            return np.ones((len(has_ended), self.space.nvec.sum()), bool)
        return None

    def taken(
        self, states: Batch, chosen: np.ndarray, masks: np.ndarray | None, generator: np.random.Generator
    ) -> tuple[Batch, np.ndarray]:
        is_outside = np.zeros(len(chosen), bool)
        values = chosen.astype(float)
        if isinstance(self.space, spaces.Box):
            narrow = np.clip(chosen, -_LARGEST, _LARGEST).astype(np.float32)
            is_outside = ((narrow < self.space.low) | (narrow > self.space.high)).any(axis=1)
        own = self._is_rescaled
        values[:, own] = self._low[own] + (values[:, own] + 1) / 2 * (self._high - self._low)[own]
        columns = np.clip(values, self._low, self._high).T
        actions = {}
        first = 0
        for action in self._model.actions:
            rows = columns[first : first + action.size]
            first = first + action.size
            if isinstance(action.domain, FiniteSet):
                rows = action.domain.members_at(np.rint(rows).astype(np.int64))
            elif action.domain.kind is Kind.INT:
                rows = np.rint(np.clip(rows, -(2**62), 2**62)).astype(np.int64)
            actions[action.name] = np.array(rows if action.axes else rows[0], order="C")
        if (is_forbidden := ~self._allowed({**states, **actions}, len(chosen))[0]).any():
            for name, drawn in RejectionPolicy(self._model).act(take(states, is_forbidden), generator).items():
                actions[name][..., is_forbidden] = drawn
        return actions, is_forbidden | is_outside


def actions_of(problem: Problem, is_rescaled: bool) -> Actions:
    model = problem.model
    is_finite = all(isinstance(action.domain, FiniteSet) for action in model.actions)
    if is_finite and count_joint_actions(model) <= MOST_LISTED_ACTIONS:
        with suppress(Unsuited):
            return ListedActions(problem)
    return ElementActions(model, is_rescaled)
