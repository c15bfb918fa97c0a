"""The states that a map shows: a grid over one or two variables, with the others held fixed."""

import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mdpkit._support import units
from mdpkit.errors import ModelError, Unsuited, UsageError, suggestion
from mdpkit.evaluation.problem import Problem
from mdpkit.evaluation.trace import names_of
from mdpkit.figures.behaviour import Subject
from mdpkit.figures.charts import Chart, Lines, Map, Series
from mdpkit.figures.quantities import label_of
from mdpkit.ir.expressions.nodes import Input
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.types import Batch, Domain, FiniteSet, Kind, Scalar, ends_of, listed, positions
from mdpkit.runtime.actions import has_large_joint_space
from mdpkit.runtime.batches import concatenated, lanes_of, take

_LANES = 64
_STEPS = 300
_MOST_POINTS = 200  # along one axis
_REAL_POINTS = 60
_SEARCH_BYTES = 2e8
_LONGEST_TITLE = 90


@dataclass(frozen=True)
class Coordinate:
    name: str
    key: str  # in a batch
    element: int | None
    domain: Domain
    description: str = ""

    def of(self, batch: Batch) -> np.ndarray:
        return batch[self.key] if self.element is None else batch[self.key][self.element]

    @property
    def label(self) -> str:
        return label_of(self.name, self.description, self.domain.unit)


@dataclass(frozen=True)
class StateGrid:
    axes: list[Coordinate]
    points: list[np.ndarray]
    states: Batch  # row by row
    is_live: np.ndarray  # where a step can be taken
    title: str

    @property
    def is_a_line(self) -> bool:
        return not self.axes[1:] and self.axes[0].domain.kind in (Kind.INT, Kind.REAL)

    def _filled(self, values: np.ndarray) -> np.ndarray:
        """From a value for each live state."""
        filled = np.full(len(self.is_live), np.nan)
        filled[self.is_live] = values
        return filled

    def as_map(self, values: np.ndarray, label: str, actions: Sequence[str] = ()) -> Map:
        across, *up = map(_shown, self.axes, self.points)
        return Map(
            x_values=across,
            y_values=up[0] if up else [""],
            cells=self._filled(values).reshape(-1, len(across)),
            cell_label=label,
            actions=actions,
            x_label=self.axes[0].label,
            y_label=self.axes[1].label if up else "",
            title=self.title,
        )

    def as_chart(self, name: str, values: np.ndarray, label: str, style: Literal["markers", "steps"]) -> Chart:
        """A line where the grid is one, and otherwise a map."""
        if not self.is_a_line:
            return self.as_map(values, label)
        across = units.all_from_si(self.points[0], self.axes[0].domain.unit)
        line = Series(name, across.tolist(), self._filled(values).tolist())
        return Lines(series=[line], style=style, x_label=self.axes[0].label, y_label=label, title=self.title)


def coordinates(model: Model, variables: tuple[Input, ...]) -> dict[str, Coordinate]:
    found = {}
    for variable in variables:
        description = model.definitions[variable.name].description
        for at, name in enumerate(names_of([variable])):
            found[name] = Coordinate(name, variable.name, at if variable.axes else None, variable.domain, description)
    return found


def coordinate_named(name: str, known: Mapping[str, Coordinate], what: str) -> Coordinate:
    plain = {"".join(spelling.split()): coordinate for spelling, coordinate in known.items()}
    if "".join(name.split()) not in plain:
        hint = suggestion(name, known) or f"; there are {', '.join(list(known)[:8])}"
        raise UsageError(f"`{name}` is not {what}{hint}")
    return plain["".join(name.split())]


def _points(coordinate: Coordinate, visited: np.ndarray, real_points: int) -> np.ndarray:
    if (grid := listed(coordinate.domain)) is not None:
        points = grid.members_at(np.arange(0, len(grid), -(-len(grid) // _MOST_POINTS)))
        return points if grid.kind is Kind.SYMBOL else np.sort(points)
    low, high = ends_of(coordinate.domain)
    low = low if np.isfinite(low) else visited.min()
    high = high if np.isfinite(high) else visited.max()
    return np.unique(np.linspace(low, high, real_points).astype(visited.dtype))


def _shown(coordinate: Coordinate, points: np.ndarray) -> list[float | str]:
    domain = coordinate.domain
    if domain.kind in (Kind.SYMBOL, Kind.BOOL):
        return [domain.show(point) for point in points.tolist()]
    if not domain.unit:
        return points.tolist()
    return [float(f"{point:.12g}") for point in units.all_from_si(points, domain.unit)]


def _held_value(coordinate: Coordinate, given: Scalar | str, model: Model) -> Scalar:
    domain = coordinate.domain
    is_symbol = coordinate.domain.kind is Kind.SYMBOL
    value = model.symbols.index(given) if isinstance(given, str) and given in model.symbols else given
    if not isinstance(value, str) and is_symbol == isinstance(given, str):
        if isinstance(domain, FiniteSet):
            if (position := domain.position(value)) is not None:
                return domain.member(position)
        elif domain.low <= value <= domain.high and domain.kind.cast(value) == value:
            return value
    raise UsageError(f"`{coordinate.name}` takes {domain}, not {given}")


def _typical(coordinate: Coordinate, visited: np.ndarray) -> Scalar:
    if coordinate.key == TIME:
        return 0
    if coordinate.domain.kind is Kind.REAL and not isinstance(coordinate.domain, FiniteSet):
        return np.quantile(visited, 0.5, method="inverted_cdf").item()
    values, counts = np.unique(visited, return_counts=True)
    return values[counts.argmax()].item()


def _dullness(coordinate: Coordinate, visited: np.ndarray) -> tuple[bool, bool, int]:
    """The best axes come first. A flag that only a terminal state sets never varies where there is a decision."""
    count = len(listed(coordinate.domain) or range(99))
    return count <= 2 and visited.min() == visited.max(), coordinate.key == TIME, -min(count, 8)


def _can_be_reached(problem: Problem, states: Batch) -> np.ndarray:
    """Elsewhere a solver has made no choice. Where the search is too large, every state counts."""
    with suppress(Unsuited, ModelError):
        if not (problem.model.has_real_state or has_large_joint_space(problem.model)):
            return problem.tables.sparse(0, _SEARCH_BYTES, with_time=True).rows.find(states)[1]
    return np.ones(lanes_of(states), bool)


def state_grid(
    subject: Subject,
    x: str | None,
    y: str | None,
    at: Mapping[str, Scalar | str],
    seed: int,
    real_points: int = _REAL_POINTS,
) -> StateGrid:
    """A state variable that `at` does not hold is held where the policy is most often found."""
    model = subject.problem.model
    if not model.variables:
        raise Unsuited("a map needs states")
    if subject.policy.first_memory(0):
        raise Unsuited("a map needs a policy that has no memory, and this one acts on its past, as one on beliefs does")
    known = coordinates(model, model.variables)
    if model.time is not None:
        known.setdefault("time", Coordinate("time", TIME, None, positions(model.objective.horizon or 1)))
    held = {
        (coordinate := coordinate_named(name, known, "a state variable")): _held_value(coordinate, at[name], model)
        for name in at
    }
    visited = concatenated([transition.states for transition in subject.transitions(_LANES, _STEPS, seed)])
    given = [coordinate_named(name, known, "a state variable") for name in (x, y) if name]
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
    points = [_points(axis, axis.of(visited), real_points) for axis in axes]
    mesh = np.meshgrid(*points)
    states = take(visited, np.zeros(mesh[0].size, np.int64))
    for coordinate, values in [*held.items(), *zip(axes, (grid.ravel() for grid in mesh), strict=True)]:
        coordinate.of(states)[:] = values
    fixed = [f"{coordinate.name} = {coordinate.domain.show(value)}" for coordinate, value in held.items()]
    title = textwrap.shorten("at " + ", ".join(fixed), _LONGEST_TITLE, placeholder=" …") if fixed else ""
    is_live = ~subject.problem.simulator.has_ended(states) & _can_be_reached(subject.problem, states)
    return StateGrid(axes, points, states, is_live, title)
