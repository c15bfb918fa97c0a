"""A model's constraints, one bound for each element of their terms."""

from dataclasses import dataclass

import numpy as np

from mdpkit.errors import ModelError, Place
from mdpkit.exact.algorithms.constrained import Limits
from mdpkit.ir.model import Model


@dataclass(frozen=True)
class Bound:
    name: str
    column: int
    sign: int  # 1 for an upper bound, -1 for a lower one
    limit: float
    per_step: bool
    place: Place

    def __str__(self) -> str:
        return f"{self.name} {'<=' if self.sign > 0 else '>='} {self.limit:.6g}{' per step' if self.per_step else ''}"


def bounds_of(model: Model) -> list[Bound]:
    return [
        Bound(model.columns[column], column, 1 if rule.is_upper else -1, limit, rule.per_step, rule.place)
        for rule in model.constraints
        for column, limit in enumerate(rule.bounds, model.columns_of(rule.term).start)
    ]


def limits_of(bounds: list[Bound], columns: np.ndarray, steps: np.ndarray, at_start: np.ndarray) -> Limits:
    """A bound per step becomes a bound of 0 on the total excess. An infinite one that binds nothing becomes 0 <= 0."""
    usage = np.zeros((len(columns), len(bounds)))
    totals = np.zeros(len(bounds))
    sizes = np.ones(len(bounds))
    for number, bound in enumerate(bounds):
        if bound.sign * bound.limit == -np.inf:
            raise ModelError(f"the model is infeasible: no policy can keep {bound}", bound.place)
        if np.isfinite(bound.limit):
            usage[:, number] = bound.sign * (columns[:, bound.column] - (bound.limit * steps if bound.per_step else 0))
            totals[number] = bound.sign * ((0 if bound.per_step else bound.limit) - at_start[bound.column])
            sizes[number] = abs(bound.limit) or np.abs(columns[:, bound.column]).max(initial=0) or 1
    return Limits(usage, totals, sizes)


def usage_of(model: Model) -> tuple[np.ndarray, np.ndarray]:
    """What a step uses of each bound is `weights @ columns + offsets`."""
    count = len(model.columns)
    columns = np.eye(count + 1, count)
    usage = limits_of(bounds_of(model), columns, np.eye(count + 1)[-1], np.zeros(count)).usage
    return usage[:-1].T, usage[-1]


def totals_of(model: Model) -> np.ndarray:
    """What each bound allows of that usage, summed as the objective is."""
    return np.array([0 if b.per_step or np.isinf(b.limit) else b.sign * b.limit for b in bounds_of(model)])


def infeasible(bounds: list[Bound], involved: np.ndarray, excess: np.ndarray) -> ModelError:
    culprits = [number for number in range(len(bounds)) if involved[number]]
    first = bounds[culprits[0]]
    if len(culprits) > 1:
        listed = " and ".join(str(bounds[number]) for number in culprits[:6])
        return ModelError(f"the constraints are infeasible: no policy keeps {listed} together", first.place)
    nearest = "" if first.per_step else f"; the nearest is {first.limit + first.sign * excess[culprits[0]]:.6g}"
    return ModelError(f"the constraint is infeasible: no policy keeps {first}{nearest}", first.place)
