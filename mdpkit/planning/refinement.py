"""Repeats a computation on finer tables until quadrature and cut-off tails no longer matter."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from mdpkit.errors import NotConverged
from mdpkit.ir.model import Objective
from mdpkit.tables.budget import TooLarge
from mdpkit.tables.outcomes import TooManyOutcomes
from mdpkit.tables.summation import Summation

_FINEST = 10
_DEEPEST_TAIL = 2
_RAREST = 3  # a value of 0 is followed to this level, which reaches events of 1e-33
_SMOOTH, _STEPPED = 1e-4, 1e-3
_LONGEST_PROVABLE = 1e16  # steps; no bound on a longer episode survives rounding


@dataclass(frozen=True, kw_only=True)
class Computed:
    """A value from tables."""

    value: float
    error: float
    summation: Summation
    payoff_size: float
    largest_value: float  # among the states
    columns: np.ndarray = field(default_factory=lambda: np.zeros(0))  # the terms, where they are worked out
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


class _Changes:
    """How far the value, and then each column, moved at the last refinement."""

    def __init__(self, found: Computed) -> None:
        self.latest = np.full(1 + len(found.columns), math.inf if found.summation.is_integrated else 0.0)
        self._first: np.ndarray | None = None

    def note(self, coarse: Computed, fine: Computed) -> None:
        if fine.summation.is_integrated:
            with np.errstate(invalid="ignore"):
                self.latest = np.nan_to_num(np.abs(_numbers(fine) - _numbers(coarse)))
            self._first = self.latest if self._first is None else self._first

    def are_within(self, found: Computed, share: float) -> np.ndarray:
        """A mean of about 0 never settles relative to itself, so a change that has all but died away counts too."""
        scales = np.nan_to_num(np.abs(_numbers(found)))
        scales[0] = max(scales[0], 1e-4 * found.payoff_size)
        return (self.latest <= share * scales) | (self.latest < (0 if self._first is None else 1e-5 * self._first))


def _numbers(found: Computed) -> np.ndarray:
    return np.append(found.value, found.columns)


def refined(compute: Callable[[int], C], objective: Objective) -> C:
    """A column whose integral does not settle becomes NaN; a value that does not is an error."""
    found = compute(0)
    changes, tail, summation = _Changes(found), _tail_error(found, objective), found.summation
    aim, needed = (_STEPPED / 10, _STEPPED) if summation.has_steps else (_SMOOTH / 5, _SMOOTH)
    for level in range(1, _FINEST + 1):
        if found.is_interrupted or not math.isfinite(found.value):
            return found
        may_be_rare = summation.has_steps and not found.value and level <= _RAREST
        is_whole = tail <= 1e-10 * abs(found.value) or level > _DEEPEST_TAIL
        if changes.are_within(found, aim).all() and is_whole and not may_be_rare:
            break
        try:
            coarse, found = found, compute(level)
        except (TooLarge, TooManyOutcomes):
            if level == 1 and summation.is_integrated:
                raise
            break
        changes.note(coarse, found)
        tail = _tail_error(found, objective)
    change, is_settled = changes.latest[0], changes.are_within(found, needed)
    if not is_settled[0]:
        message = f"the integral over the continuous draws does not settle: it is {found.value:.6g} ± {change:.2g}"
        raise NotConverged(message, objective.place, ["a payoff such as 1 / h may have no finite mean"])
    found = replace(found, columns=np.where(is_settled[1:], found.columns, np.nan))
    if tail > 1e-9 * max(abs(found.value), found.payoff_size, 1e-200):
        message = "a payoff grows too fast in the tail of a Poisson or Geometric draw for its mean to be bounded"
        raise NotConverged(message, objective.place)
    return replace(found, value=float(found.value), error=float(found.error + change + tail))
