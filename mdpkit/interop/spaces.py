"""Gymnasium's forms of a model's spaces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from mdpkit.errors import Unsuited, UsageError
from mdpkit.evaluation.problem import Problem
from mdpkit.evaluation.trace import names_of
from mdpkit.ir.interpreter import element_names
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.types import Batch, FiniteSet, Kind, ends_of
from mdpkit.runtime.actions import JointActions, count_joint_actions
from mdpkit.runtime.batches import lanes_of
from mdpkit.runtime.encoding import Encoding, Feature, as_variable
from mdpkit.runtime.real_actions import BoxActions

MOST_LISTED_ACTIONS = 1 << 16
_LARGEST = float(np.finfo(np.float32).max)


class VectorObservations:
    """A symbol is one-hot, a number with two ends is scaled to [0, 1], and any other number is as it is."""

    def __init__(self, model: Model, features: Sequence[Feature]) -> None:
        self._features = features
        self.names: list[str] = []
        ends: list[tuple[float, float]] = []
        for feature in features:
            names = element_names("time" if feature.name == TIME else feature.name, feature.node.axes)
            if isinstance(feature.domain, FiniteSet) and feature.domain.kind is Kind.SYMBOL:
                names = [f"{name} = {label}" for name in names for label in feature.domain.labels]
            low, high = ends_of(feature.domain)
            self.names += names
            ends += [(0, 1) if math.isfinite(high - low) else (max(low, -_LARGEST), min(high, _LARGEST))] * len(names)
        low, high = np.array(ends or [(0, 1)], np.float32).T  # a model with no state shows one 0
        self.space: spaces.Space = spaces.Box(low, high, dtype=np.float32)

    def __call__(self, observations: Batch) -> np.ndarray:
        lanes = lanes_of(observations)
        rows = []
        for feature in self._features:
            domain = feature.domain
            values = np.atleast_2d(observations[feature.name])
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

    def __init__(self, model: Model, features: Sequence[Feature]) -> None:
        self._encoding = Encoding(model, list(map(as_variable, features)))
        if not self._encoding.is_one_word:
            raise Unsuited('there are too many states to number; use observations="vector"')
        self.names = ["state"]
        self.space: spaces.Space = spaces.Discrete(self._encoding.size)

    def __call__(self, observations: Batch) -> np.ndarray:
        return self._encoding.keys(observations).astype(np.int64)


class GymActions:
    """A number for each joint action if they are few, and otherwise a column for each element of each action."""

    def __init__(self, problem: Problem, is_rescaled: bool) -> None:
        self.inner = inner = _listed(problem) or BoxActions(problem.model)
        self.space: spaces.Space
        if isinstance(inner, JointActions):
            self.space = spaces.Discrete(inner.count)
            self.names = [inner.label(number) for number in range(inner.count)]
            return
        self.names = names_of(problem.model.actions)
        if all(isinstance(domain, FiniteSet) for domain in inner.domains):
            self.space = spaces.MultiDiscrete(inner.high.astype(np.int64) + 1)
            return
        self._is_rescaled = np.isfinite(inner.high - inner.low) & is_rescaled
        ends = np.where(self._is_rescaled, [[-1], [1]], [inner.low, inner.high])
        self.space = spaces.Box(*np.clip(ends, -_LARGEST, _LARGEST).astype(np.float32))

    def shown_masks(self, masks: np.ndarray) -> np.ndarray | None:
        """A requirement on several columns at once has no mask for each, so those of columns forbid nothing."""
        if isinstance(self.space, spaces.MultiDiscrete):
            return np.ones((masks.shape[1], self.space.nvec.sum()), bool)
        return masks[0].copy() if isinstance(self.space, spaces.Discrete) else None

    def choices(self, chosen: Any, lanes: int) -> tuple[np.ndarray, np.ndarray]:
        """For the inner space, and the lanes whose choice lies outside a box."""
        shape = (lanes, *(self.space.shape or ()))
        try:
            values = np.array(chosen, float).reshape(shape)
        except (TypeError, ValueError):
            raise UsageError(f"{lanes} action(s) from {self.space} are needed, as an array of shape {shape}") from None
        if isinstance(self.space, spaces.Box):
            return self._from_box(values, self.space)
        assert isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)
        sizes = self.space.n if isinstance(self.space, spaces.Discrete) else self.space.nvec
        if not (is_valid := (values >= 0) & (values < sizes) & (values == np.floor(values))).all():
            raise UsageError(f"the action {values[~is_valid][0]:g} is outside {self.space}")
        return values.astype(np.int64)[None], np.zeros(lanes, bool)

    def _from_box(self, values: np.ndarray, box: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
        if not np.isfinite(values).all():
            raise UsageError("an action is NaN or infinite")
        narrow = np.clip(values, -_LARGEST, _LARGEST).astype(np.float32)
        assert isinstance(self.inner, BoxActions)
        columns = self._is_rescaled
        low = self.inner.low[columns]
        values[:, columns] = low + (values[:, columns] + 1) / 2 * (self.inner.high[columns] - low)
        return values[None], ((narrow < box.low) | (narrow > box.high)).any(axis=1)


def _listed(problem: Problem) -> JointActions | None:
    is_finite = all(isinstance(action.domain, FiniteSet) for action in problem.model.actions)
    if is_finite and count_joint_actions(problem.model) <= MOST_LISTED_ACTIONS:
        with suppress(Unsuited):
            return problem.actions
    return None
