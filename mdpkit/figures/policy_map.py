"""A policy's action over two state variables, with the others held fixed."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mdpkit._support.formatting import joined
from mdpkit.errors import ModelError, Unsuited, UsageError, suggestion
from mdpkit.evaluation.problem import Problem
from mdpkit.evaluation.trace import names_of
from mdpkit.figures.behaviour import Subject
from mdpkit.figures.charts import ActionMap, Chart, Lines, Series
from mdpkit.figures.quantities import label_of
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.nodes import Input
from mdpkit.ir.types import Batch, Domain, FiniteSet, Kind, Scalar, listed, positions
from mdpkit.runtime.actions import has_large_joint_space
from mdpkit.runtime.agent_policies import UniformAgents
from mdpkit.runtime.batches import lanes_of, take
from mdpkit.runtime.policies import ListedPolicy, UniformPolicy
from mdpkit.runtime.random_actions import RejectionPolicy

_LANES = 64
_STEPS = 300
_MOST_POINTS = 200  # along one axis
_REAL_POINTS = 60
_MOST_JOINT_ACTIONS = 8  # past this, a map shows one part of the action
_DRAWS = 25
_SEARCH_BYTES = 2e8


@dataclass(frozen=True)
class _Coordinate:
    name: str
    key: str  # in a batch
    element: int | None
    domain: Domain
    description: str = ""

    def of(self, batch: Batch) -> np.ndarray:
        return batch[self.key] if self.element is None else batch[self.key][self.element]


class _Decisions(NamedTuple):
    cells: np.ndarray  # each state's position in `names`, or -1
    names: list[str]
    label: str
    amounts: list[float]  # for each name, if the action is one number
    is_random: bool


def _coordinates(model: Model, variables: tuple[Input, ...]) -> dict[str, _Coordinate]:
    return {
        name: _Coordinate(
            name,
            variable.name,
            at if variable.axes else None,
            variable.domain,
            model.definitions[variable.name].description,
        )
        for variable in variables
        for at, name in enumerate(names_of([variable]))
    }


def _named(name: str, known: Mapping[str, _Coordinate], what: str) -> _Coordinate:
    plain = {"".join(spelling.split()): coordinate for spelling, coordinate in known.items()}
    if "".join(name.split()) not in plain:
        raise UsageError(
            f"`{name}` is not {what}{suggestion(name, known) or '; there are ' + ', '.join(list(known)[:8])}"
        )
    return plain["".join(name.split())]


def _points(coordinate: _Coordinate, visited: np.ndarray) -> np.ndarray:
    if (grid := listed(coordinate.domain)) is not None:
        points = grid.members_at(np.arange(0, len(grid), -(-len(grid) // _MOST_POINTS)))
        return points if grid.kind is Kind.SYMBOL else np.sort(points)
    low, high = (getattr(coordinate.domain, end) for end in ("low", "high"))
    low = low if np.isfinite(low) else visited.min()
    high = high if np.isfinite(high) else visited.max()
    return np.unique(np.linspace(low, high, _REAL_POINTS).astype(visited.dtype))


def _shown(coordinate: _Coordinate, points: np.ndarray) -> list[float | str]:
    domain = coordinate.domain
    is_text = isinstance(domain, FiniteSet) and (domain.labels or domain.kind is Kind.BOOL)
    return [domain.show(point) for point in points.tolist()] if is_text else points.tolist()


def _held_value(coordinate: _Coordinate, given: Scalar | str, model: Model) -> Scalar:
    domain = coordinate.domain
    is_symbol = coordinate.domain.kind is Kind.SYMBOL
    value = model.symbols.index(given) if isinstance(given, str) and given in model.symbols else given
    if not isinstance(value, str) and is_symbol == isinstance(given, str):
        if isinstance(domain, FiniteSet) and (position := domain.position(value)) is not None:
            return domain.member(position)
        if (
            not isinstance(domain, FiniteSet)
            and domain.low <= value <= domain.high
            and domain.kind.cast(value) == value
        ):
            return value
    raise UsageError(f"`{coordinate.name}` takes {domain}, not {given}")


def _typical(coordinate: _Coordinate, visited: np.ndarray) -> Scalar:
    if coordinate.key == TIME:
        return 0
    if coordinate.domain.kind is Kind.REAL and not isinstance(coordinate.domain, FiniteSet):
        return np.quantile(visited, 0.5, method="inverted_cdf").item()
    values, counts = np.unique(visited, return_counts=True)
    return values[counts.argmax()].item()


def _dullness(coordinate: _Coordinate, visited: np.ndarray) -> tuple[bool, bool, int]:
    """The best axes come first. A flag that only a terminal state sets never varies where there is a decision."""
    count = len(listed(coordinate.domain) or range(99))
    return count <= 2 and visited.min() == visited.max(), coordinate.key == TIME, -min(count, 8)


def policy_map(
    subject: Subject, x: str | None, y: str | None, action: str | None, at: Mapping[str, Scalar | str], seed: int
) -> Chart:
    """A state variable that `at` does not hold is held where the policy is most often found."""
    model = subject.problem.model
    if subject.policy.first_memory(0) or not model.actions or not model.variables:
        raise Unsuited("a map needs states, actions, and a policy that has no memory")
    if isinstance(subject.policy, UniformPolicy | UniformAgents | RejectionPolicy):
        raise Unsuited("`random` favours no action, so it has no map")
    known = _coordinates(model, model.variables)
    if model.time is not None:
        known.setdefault("time", _Coordinate("time", TIME, None, positions(model.objective.horizon or 1)))
    held = {
        (coordinate := _named(name, known, "a state variable")): _held_value(coordinate, at[name], model) for name in at
    }
    transitions = list(subject.transitions(_LANES, _STEPS, seed))
    visited = {key: np.hstack([transition.states[key] for transition in transitions]) for key in transitions[0].states}
    given = [_named(name, known, "a state variable") for name in (x, y) if name]
    free = sorted(known.values(), key=lambda coordinate: _dullness(coordinate, coordinate.of(visited)))
    axes = list(dict.fromkeys([*given, *(coordinate for coordinate in free if coordinate not in held)]))[:2]
    if not axes:
        raise UsageError("`at=` holds every state variable, so none is left for the map")
    axes = axes[::-1] if y and not x else axes
    held = {
        coordinate: held.get(coordinate, _typical(coordinate, coordinate.of(visited)))
        for coordinate in known.values()
        if coordinate not in axes
    }
    points = [_points(axis, axis.of(visited)) for axis in axes]
    mesh = np.meshgrid(*points)
    states = take(visited, np.zeros(mesh[0].size, np.int64))
    for coordinate, values in [*held.items(), *zip(axes, (grid.ravel() for grid in mesh), strict=True)]:
        coordinate.of(states)[:] = values
    cells, names, label, amounts, is_random = _decisions(subject, states, action, seed)
    fixed = [f"{coordinate.name} = {coordinate.domain.show(value)}" for coordinate, value in held.items()]
    title = "at " + ", ".join(fixed[:6] + ["…"] * (len(fixed) > 6)) if fixed else ""
    title = joined("the likeliest action" * is_random, title)
    x_label = label_of(axes[0].name, axes[0].description)
    if amounts and not axes[1:] and axes[0].domain.kind in (Kind.INT, Kind.REAL):  # one number of another is a line
        line = Series(subject.label, points[0].tolist(), np.append(amounts, np.nan)[cells].tolist())
        return Lines(series=[line], style="steps", x_label=x_label, y_label=label, title=title)
    return ActionMap(
        x_values=_shown(axes[0], points[0]),
        y_values=_shown(axes[1], points[1]) if axes[1:] else [""],
        actions=names,
        cells=cells.reshape(-1, len(points[0])),
        action_label=label,
        x_label=x_label,
        y_label=label_of(axes[1].name, axes[1].description) if axes[1:] else "",
        title=title,
    )


def _likeliest(subject: Subject, states: Batch, parts: list[_Coordinate], seed: int) -> tuple[np.ndarray, bool]:
    """As (parts, lanes), and whether another action may be taken."""
    policy = subject.policy
    generator = np.random.default_rng(seed)
    if isinstance(policy, ListedPolicy):
        probabilities = policy.probabilities(states, policy.actions.allowed(states))
        actions = policy.actions.values(probabilities.argmax(axis=0))
        return np.array([part.of(actions) for part in parts], float), bool((probabilities.max(axis=0) < 1 - 1e-9).any())
    tries = [policy.act(states, generator) for _ in range(_DRAWS)]
    drawn = np.array([[part.of(actions) for part in parts] for actions in tries], float)
    votes = np.array([(drawn == one).all(axis=1).sum(axis=0) for one in drawn])
    return drawn[votes.argmax(axis=0), :, np.arange(drawn.shape[-1])].T, bool((votes < _DRAWS).any())


def _can_be_reached(problem: Problem, states: Batch) -> np.ndarray:
    """Elsewhere a solver has made no choice. Where the search is too large, every state counts."""
    with suppress(Unsuited, ModelError):
        if not (problem.model.has_real_state or has_large_joint_space(problem.model)):
            return problem.tables.sparse(0, _SEARCH_BYTES, with_time=True).rows.find(states)[1]
    return np.ones(lanes_of(states), bool)


def _decisions(subject: Subject, states: Batch, action: str | None, seed: int) -> _Decisions:
    problem = subject.problem
    known = _coordinates(subject.problem.model, subject.problem.model.actions)
    parts = [_named(action, known, "an action")] if action else list(known.values())[:3]
    is_live = ~problem.simulator.has_ended(states) & _can_be_reached(problem, states)
    if isinstance(subject.policy, ListedPolicy):
        is_live &= ~problem.actions.verdicts(states)[1]
    if not is_live.any():
        raise Unsuited("the policy has nothing to decide in these states; hold the others elsewhere with `at=`")
    chosen, is_random = _likeliest(subject, take(states, is_live), parts, seed)
    if np.unique(chosen, axis=1).shape[1] > _MOST_JOINT_ACTIONS:
        parts = parts[:1]
        chosen = chosen[:1]
    distinct, numbers = np.unique(chosen, axis=1, return_inverse=True)
    cells = np.full(len(is_live), -1)
    cells[is_live] = numbers.ravel()

    def name(values: list[float]) -> str:
        shown = [part.domain.show(part.domain.kind.cast(value)) for part, value in zip(parts, values, strict=True)]
        is_bare = [part.domain.kind is Kind.SYMBOL or distinct.shape[1] > _MOST_JOINT_ACTIONS for part in parts]
        return ", ".join(s if bare else f"{p.name} = {s}" for p, s, bare in zip(parts, shown, is_bare, strict=True))

    is_number = len(parts) == 1 and parts[0].domain.kind in (Kind.INT, Kind.REAL)
    names = [name(values) for values in distinct.T.tolist()]
    label = ", ".join(part.name for part in parts)
    return _Decisions(cells, names, label, distinct[0].tolist() if is_number else [], is_random)
