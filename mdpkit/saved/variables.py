"""Describes variables by their names and values, and finds them again in a model that may list them in another order.

Every kind of saved policy uses these, so that none depends on how a release numbers states, symbols or actions.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdpkit.errors import MdpkitError
from mdpkit.evaluation.problem import Problem
from mdpkit.exact.coupling.one_part import PART
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.types import Domain, FiniteSet, Interval, Kind, listed, show_number
from mdpkit.runtime.encoding import Feature

Described = Mapping[str, Any]
_OURS = {TIME: "the time", PART: "the set of parts"}


class Misfit(MdpkitError):
    """A saved policy was made for a model with other variables."""

    def __init__(self, message: str, place: Any = None, notes: Sequence[str] = ()) -> None:
        head = "the saved policy does not fit this model: "
        super().__init__(head + message.removeprefix(head), place, notes)


@dataclass(frozen=True)
class Match:
    """Where the parts of a saved variable lie in the model at hand."""

    feature: Feature
    elements: np.ndarray  # for each saved element, the model's
    positions: np.ndarray | None  # for each saved value, its position in the model's list; None if there is no list


def values_of(members: FiniteSet) -> list[Any]:
    """Symbols by name, and numbers in SI units."""
    if members.kind is Kind.SYMBOL:
        return list(members.labels)
    return [str(value) if value in (math.inf, -math.inf) else value for value in members.values.tolist()]


def describe(feature: Feature) -> dict[str, Any]:
    """`values` is None for an `int`, and for a real without `bins`."""
    grid = listed(feature.domain)
    return {
        "name": feature.name,
        "type": feature.domain.kind.value,
        "axes": [values_of(axis) for axis in feature.node.axes],
        "values": None if grid is None else values_of(grid),
        "binned": isinstance(feature.domain, Interval) and grid is not None,
    }


def action_features(model: Model) -> list[Feature]:
    return [Feature(action.name, action, action.domain, model.place_of(action)) for action in model.actions]


def match_all(saved: Sequence[Described], features: Sequence[Feature], what: str) -> list[Match]:
    """One match for each saved variable. The model must have the same ones; `what` names them in a message."""
    by_name = {feature.name: feature for feature in features}
    names = [entry["name"] for entry in saved]
    if sorted(names) != sorted(by_name):
        raise Misfit(f"its {what} are {_names(names)}, but the model's are {_names(list(by_name))}")
    return [match(entry, by_name[entry["name"]]) for entry in saved]


def _names(names: Sequence[str]) -> str:
    return ", ".join(_OURS.get(name, f"`{name}`") for name in names) or "none"


def match(saved: Described, feature: Feature) -> Match:
    axes = feature.node.axes
    grid = listed(feature.domain)
    name = _names([feature.name])
    orders = [_positions(values, axis) for values, axis in zip(saved["axes"], axes, strict=False)]
    if len(saved["axes"]) != len(axes) or any(order is None for order in orders):
        was = " × ".join(map(_shown, saved["axes"]))
        now = " × ".join(map(str, axes))
        raise Misfit(f"{name} ran over {was or 'no index'}, and here runs over {now or 'no index'}", feature.place)
    elements = np.arange(feature.node.size).reshape([len(axis) for axis in axes])
    elements = elements[np.ix_(*(order for order in orders if order is not None))].ravel()
    if saved["values"] is None and grid is None and saved["type"] == feature.domain.kind.value:
        return Match(feature, elements, None)
    positions = None if saved["values"] is None or grid is None else _positions(saved["values"], grid)
    if positions is None:
        was = saved["type"] if saved["values"] is None else _shown(saved["values"])
        raise Misfit(f"{name} had the values {was}, and here has {_shown_domain(feature.domain)}", feature.place)
    return Match(feature, elements, positions)


def _positions(values: Sequence[Any], members: FiniteSet) -> np.ndarray | None:
    """None unless both hold the same values."""
    listed = values_of(members)
    if len(values) != len(listed):
        return None
    exact = {value: position for position, value in enumerate(listed)}
    may_be_near = members.kind is not Kind.SYMBOL
    found = [
        exact[value] if value in exact else members.position(value) if may_be_near and type(value) is float else None
        for value in values
    ]
    return None if None in found or len(set(found)) < len(listed) else np.array(found, np.int64)


def _shown(values: Sequence[Any]) -> str:
    words = [value if isinstance(value, str) else show_number(value, 6) for value in values]
    return "{" + ", ".join(words if len(words) <= 8 else [*words[:3], "…", words[-1]]) + "}"


def _shown_domain(domain: Domain) -> str:
    return str(domain) if (grid := listed(domain)) is None else _shown(values_of(grid))


def _action_positions(problem: Problem, feature: Feature) -> np.ndarray:
    """As (elements, joint actions)."""
    grid = listed(feature.domain)
    assert grid is not None
    return grid.positions_of(np.atleast_2d(problem.actions.columns[feature.name]))


def pack_actions(problem: Problem) -> tuple[list[dict[str, Any]], dict[str, np.ndarray]]:
    """The action variables, and an array `actions/NAME` for each: its values' positions in every joint action."""
    features = action_features(problem.model)
    arrays = {f"actions/{feature.name}": _action_positions(problem, feature).T for feature in features}
    return [describe(feature) for feature in features], arrays


def action_numbers(problem: Problem, saved: Sequence[Described], arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """For each joint action of `pack_actions`, its number in this problem, or -1 if no state here allows it."""
    matches = match_all(saved, action_features(problem.model), "actions")
    if not matches:
        return np.zeros(1, np.int64)
    theirs = []
    ours = []
    for found in matches:
        assert found.positions is not None
        theirs.append(found.positions[arrays[f"actions/{found.feature.name}"]])
        ours.append(_action_positions(problem, found.feature)[found.elements].T)
    numbers = {tuple(row): number for number, row in enumerate(np.hstack(ours).tolist())}
    return np.array([numbers.get(tuple(row), -1) for row in np.hstack(theirs).tolist()])
