"""Repeats a computation on finer tables until quadrature and cut-off tails no longer matter."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from mdpkit.errors import NotConverged
from mdpkit.ir.model import Objective
from mdpkit.tables.budget import TooLarge
from mdpkit.tables.outcomes import TooManyOutcomes
from mdpkit.tables.summation import Summation

_FINEST = 7
_DEEPEST_TAIL = 2
_AIM, _SMOOTH, _STEPPED = 2e-5, 1e-4, 1e-3
_LONGEST_PROVABLE = 1e16  # steps; no bound on a longer episode survives rounding


@dataclass(frozen=True, kw_only=True)
class Computed:
    """A value from tables."""

    value: float
    error: float
    summation: Summation
    payoff_size: float
    largest_value: float  # among the states
    is_interrupted: bool = False

    @property
    def method(self) -> str:
        return "quadrature" if self.summation.is_integrated else "exact"


C = TypeVar("C", bound=Computed)


def _tail_error(found: Computed, objective: Objective) -> float:
    """A draw that was left out could have changed one payoff, and led to any other state."""
    steps = 1 / (1 - objective.discount) if objective.discount < 1 else objective.horizon or _LONGEST_PROVABLE
    steps = 1 if objective.criterion == "average" else steps
    size = found.summation.reach + found.payoff_size + found.largest_value
    return found.summation.lost * steps * 2 * (size or 1.0)  # with no payoff seen, there may be one further out


def refined(compute: Callable[[int], C], objective: Objective) -> C:
    found = compute(0)
    change, tail = math.inf if found.summation.is_integrated else 0.0, _tail_error(found, objective)
    for level in range(1, _FINEST + 1):
        if found.is_interrupted or not math.isfinite(found.value):
            return found
        if change <= _AIM * _scale(found) and (tail <= 1e-10 * abs(found.value) or level > _DEEPEST_TAIL):
            break
        try:
            coarse, found = found, compute(level)
        except (TooLarge, TooManyOutcomes):
            if math.isinf(change):
                raise
            break
        change = abs(found.value - coarse.value) if found.summation.is_integrated else 0.0
        tail = _tail_error(found, objective)
    if change > (_STEPPED if found.summation.has_steps else _SMOOTH) * _scale(found):
        message = f"the integral over the continuous draws does not settle: it is {found.value:.6g} ± {change:.2g}"
        raise NotConverged(message, objective.place, ["a payoff such as 1 / h may have no finite mean"])
    if tail > 1e-9 * max(abs(found.value), found.payoff_size, 1e-200):
        message = "a payoff grows too fast in the tail of a Poisson or Geometric draw for its mean to be bounded"
        raise NotConverged(message, objective.place)
    return replace(found, value=float(found.value), error=float(found.error + change + tail))


def _scale(found: Computed) -> float:
    return max(abs(found.value), 1e-4 * found.payoff_size)
