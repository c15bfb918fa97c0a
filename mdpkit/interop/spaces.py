"""Gymnasium's forms of a model's spaces."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from mdpkit.errors import Unsuited, UsageError
from mdpkit.evaluation.problem import Problem
from mdpkit.evaluation.trace import names_of
from mdpkit.interop.episode import Decoding, Masking
from mdpkit.ir import build
from mdpkit.ir.agents import counter, looked_up
from mdpkit.ir.arrays import array_of, element_at, mapped
from mdpkit.ir.graph import substitute
from mdpkit.ir.interpreter import element_names
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.nodes import TRUE, Const, Element, Fails, Input, Node, Reduce
from mdpkit.ir.projection import values_at
from mdpkit.ir.types import Batch, Domain, FiniteSet, Kind, ends_of, positions
from mdpkit.runtime.actions import JointActions, count_joint_actions
from mdpkit.runtime.agents import ALLOWED, BROKEN, FORBIDDEN
from mdpkit.runtime.batches import lanes_of
from mdpkit.runtime.encoding import Encoding, Feature, as_variable
from mdpkit.runtime.real_actions import BoxActions
from mdpkit.runtime.simulator import Formulas

MOST_LISTED_ACTIONS = 1 << 16
_LARGEST = float(np.finfo(np.float32).max)


def _entries(node: Node, domain: Domain) -> Node:
    low, high = ends_of(domain)
    if isinstance(domain, FiniteSet) and domain.kind is Kind.SYMBOL:

        def is_member(*at: Node) -> Node:
            test = build.apply("==", element_at(node, *at[:-1]), at[-1])
            return build.as_kind(test, Kind.REAL)

        return array_of((*node.axes, domain), is_member)

    def scaled(element: Node) -> Node:
        value = build.as_kind(element, Kind.REAL)
        if not math.isfinite(high - low):
            return build.apply("clip", value, -_LARGEST, _LARGEST)
        return build.apply("/", build.apply("-", value, _tunable(low)), _tunable(high - low or 1))

    return mapped(scaled, node)


def _tunable(value: float) -> Node:
    return Const(float(value), tunable=True)


class VectorObservations:
    """A symbol is one-hot, a number with two ends is scaled to [0, 1], and any other number is as it is."""

    def __init__(self, model: Model, features: Sequence[Feature]) -> None:
        self._model = model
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

    def formulas(self, nodes: Sequence[Node]) -> list[Node]:
        """The entries, from a node for each feature."""
        entries = [_entries(node, feature.domain) for node, feature in zip(nodes, self._features, strict=True)]
        return entries or [Const(0.0)]

    @cached_property
    def _of_batches(self) -> Formulas:
        return Formulas(self._model, self.formulas([as_variable(feature).node for feature in self._features]))

    def __call__(self, observations: Batch) -> np.ndarray:
        return np.vstack(self._of_batches(observations, lanes_of(observations))).T.astype(np.float32, order="C")

    def shown(self, values: np.ndarray) -> np.ndarray:
        """One observation, from the values of `formulas`."""
        return values.astype(np.float32)


class NumberedObservations:
    """One number for each joint value, with the first variable as the highest digit."""

    def __init__(self, model: Model, features: Sequence[Feature]) -> None:
        self._encoding = Encoding(model, list(map(as_variable, features)))
        if not self._encoding.is_one_word:
            raise Unsuited('there are too many states to number; use observations="vector"')
        self.names = ["state"]
        self.space: spaces.Space = spaces.Discrete(self._encoding.size)

    def formulas(self, nodes: Sequence[Node]) -> list[Node]:
        variables = [feature.node for feature in self._encoding.features]
        return substitute(self._encoding.words, dict(zip(variables, nodes, strict=True)))

    def __call__(self, observations: Batch) -> np.ndarray:
        return self._encoding.keys(observations).astype(np.int64)

    def shown(self, values: np.ndarray) -> np.int64:
        return values[0]


class GymActions:
    """A number for each joint action if they are few, and otherwise a column for each element of each action."""

    def __init__(self, problem: Problem, is_rescaled: bool) -> None:
        self._model = problem.model
        self.inner = inner = _listed(problem) or BoxActions(problem.model)
        self.space: spaces.Space
        if isinstance(inner, JointActions):
            self.space = spaces.Discrete(inner.count)
            self.names = [inner.label(number) for number in range(inner.count)]
            return
        self.names = names_of(problem.model.actions)
        is_finite = all(isinstance(domain, FiniteSet) for domain in inner.domains)
        columns = np.isfinite(inner.high - inner.low) & (is_rescaled and not is_finite)
        self._ends = np.clip(np.where(columns, [[-1], [1]], [inner.low, inner.high]), -_LARGEST, _LARGEST)
        # A choice is origin + (value + shift) * scale.
        self._origin = np.where(columns, inner.low, 0.0)
        self._shift = columns.astype(float)
        self._scale = np.where(columns, (inner.high - inner.low) / 2, 1.0)
        if is_finite:
            self.space = spaces.MultiDiscrete(inner.high.astype(np.int64) + 1)
        else:
            self.space = spaces.Box(*self._ends.astype(np.float32))

    def decoding(self) -> Decoding:
        """It leaves to `choices` and the inner space whatever lies outside the space, or is forbidden there."""
        inner = self.inner
        if isinstance(inner, JointActions):
            number = Input("(choice)", "action", positions(inner.count))
            return Decoding(number, inner.by_number(number))

        def is_inside(column: Node) -> Node:
            value = Element(inner.choices, column)
            low, high = (looked_up(end, column) for end in self._ends)
            tests = [build.apply("<=", low, value), build.apply("<=", value, high)]
            if isinstance(self.space, spaces.MultiDiscrete):
                tests.append(build.apply("==", build.apply("round", value), value))
            return build.both(*tests)

        def choice_in(column: Node) -> Node:
            origin, shift, scale = (looked_up(row, column) for row in (self._origin, self._shift, self._scale))
            value = build.choose(is_inside(column), Element(inner.choices, column), 0.0)
            return build.apply("+", origin, build.apply("*", build.apply("+", value, shift), scale))

        index, column = counter(len(self._scale))
        chosen = values_at(inner.point(choice_in))
        (is_allowed,) = substitute([self._model.allowed], chosen)
        is_decoded = build.both(Reduce("all", is_inside(column), TRUE, index), is_allowed)
        return Decoding(inner.choices, chosen, is_decoded=is_decoded)

    def masking(self) -> Masking | None:
        inner = self.inner
        if not (isinstance(inner, JointActions) and inner.has_masks):
            return None
        candidate = Input("(candidate)", "action", positions(inner.count))
        (is_allowed,) = substitute([self._model.allowed], inner.by_number(candidate))
        verdict = build.choose(Fails(is_allowed), BROKEN, build.choose(is_allowed, ALLOWED, FORBIDDEN))
        return Masking(candidate, verdict, inner.count, inner.error_in)

    def shown_masks(self, masks: np.ndarray) -> np.ndarray | None:
        """A requirement on several columns at once has no mask for each, so those of columns forbid nothing."""
        if isinstance(self.space, spaces.MultiDiscrete):
            return np.ones((masks.shape[1], self.space.nvec.sum()), bool)
        return masks[0].copy() if isinstance(self.space, spaces.Discrete) else None

    def numbers(self, chosen: Any, lanes: int) -> np.ndarray:
        shape = (lanes, *(self.space.shape or ()))
        try:
            return np.asarray(chosen, float).reshape(shape)
        except (TypeError, ValueError):
            raise UsageError(f"{lanes} action(s) from {self.space} are needed, as an array of shape {shape}") from None

    def choices(self, chosen: Any, lanes: int) -> tuple[np.ndarray, np.ndarray]:
        """For the inner space, and the lanes whose choice lies outside a box."""
        values = self.numbers(chosen, lanes)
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
        choices = self._origin + (values + self._shift) * self._scale
        return choices[None], ((narrow < box.low) | (narrow > box.high)).any(axis=1)


def _listed(problem: Problem) -> JointActions | None:
    is_finite = all(isinstance(action.domain, FiniteSet) for action in problem.model.actions)
    if is_finite and count_joint_actions(problem.model) <= MOST_LISTED_ACTIONS:
        with suppress(Unsuited):
            return problem.actions
    return None
