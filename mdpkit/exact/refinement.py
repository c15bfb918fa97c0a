"""Repeats a computation on finer tables until quadrature and cut-off tails no longer matter."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from mdpkit.errors import NotConverged
from mdpkit.exact.budget import TooLarge
from mdpkit.exact.integration.outcomes import TooManyOutcomes
from mdpkit.exact.integration.poles import may_be_endless
from mdpkit.exact.integration.summation import Summation
from mdpkit.ir.analysis.bounds import bounds
from mdpkit.ir.model import Model
from mdpkit.ir.objectives import Objective

_FINEST = 10
_DEEPEST_TAIL = 2
_RAREST = 3  # a value of 0 is followed to this level, which reaches events of 1e-33
_SMOOTH = 1e-4
_STEPPED = 1e-3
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
    column_errors: np.ndarray = field(default_factory=lambda: np.zeros(0))
    is_interrupted: bool = False

    @property
    def method(self) -> str:
        return "quadrature" if self.summation.is_integrated else "exact"


C = TypeVar("C", bound=Computed)


def _tail_error(found: Computed, objective: Objective) -> float:
    """A draw that was left out could have changed one payoff, and led to any other state."""
    steps = 1 / (1 - objective.discount) if objective.discount < 1 else objective.horizon or _LONGEST_PROVABLE
    steps = 1 if objective.is_long_run else steps
    size = found.summation.reach + found.payoff_size + found.largest_value
    return found.summation.lost * steps * 2 * (size or 1.0)  # with no payoff seen, there may be one further out


class _Changes:
    """How far the value, and then each column, moved at each refinement."""

    def __init__(self, found: Computed) -> None:
        self._unknown = np.full(1 + len(found.columns), math.inf if found.summation.is_integrated else 0.0)
        self._moves: list[np.ndarray] = []
        self._is_uneven = False

    def note(self, coarse: Computed, fine: Computed) -> None:
        if fine.summation.is_integrated:
            with np.errstate(invalid="ignore"):
                self._moves.append(np.nan_to_num(np.abs(_numbers(fine) - _numbers(coarse))))
            self._is_uneven = fine.summation.has_small_regions and fine.summation.has_steps

    @property
    def errors(self) -> np.ndarray:
        """The rim of a small region falls anywhere in its panels, so there two levels may agree by luck."""
        *_, before, last = [self._unknown, self._unknown, *self._moves]
        return np.maximum(last, before / 3) if self._is_uneven else last

    @property
    def recent(self) -> np.ndarray:
        return np.max(self._moves[-2:] or [self._unknown], axis=0)

    def are_within(self, found: Computed, share: float) -> np.ndarray:
        """A mean of about 0 never settles relative to itself, so a change that has all but died away counts too."""
        scales = np.nan_to_num(np.abs(_numbers(found)))
        scales[0] = max(scales[0], 1e-4 * found.payoff_size)
        return (self.errors <= share * scales) | (self.errors < (1e-5 * self._moves[0] if self._moves else 0))


def _numbers(found: Computed) -> np.ndarray:
    return np.append(found.value, found.columns)


def refined(compute: Callable[[int], C], model: Model) -> C:
    """A metric with no finite mean becomes NaN. Such a reward or cost is an error, as is a value that never settles."""
    found = compute(0)
    changes = _Changes(found)
    has_steps = found.summation.has_steps
    aim, needed = (_STEPPED / 10, _STEPPED) if has_steps else (_SMOOTH / 5, _SMOOTH)
    for level in range(1, _FINEST + 1):
        if found.is_interrupted or not math.isfinite(found.value):
            return found
        may_be_rare = has_steps and not found.value and level <= _RAREST
        is_whole = _tail_error(found, model.objective) <= 1e-10 * abs(found.value) or level > _DEEPEST_TAIL
        is_done = changes.are_within(found, aim) | (_are_endless(found, changes) & (level > _DEEPEST_TAIL))
        if is_done.all() and is_whole and not may_be_rare:
            break
        try:
            coarse = found
            found = compute(level)
        except (TooLarge, TooManyOutcomes):
            if level == 1 and found.summation.is_integrated:
                raise
            break
        changes.note(coarse, found)
    return _judged(found, changes, needed, model)


def _are_endless(found: Computed, changes: _Changes) -> np.ndarray:
    """What stands for an infinite mean grows by a fair share of itself at each level."""
    return found.summation.has_endless_mean & (changes.errors > np.maximum(0.05 * np.abs(_numbers(found)), 1e-9))


def _judged(found: C, changes: _Changes, needed: float, model: Model) -> C:
    is_settled = changes.are_within(found, needed)
    is_endless = ~is_settled & _are_endless(found, changes)
    if is_endless[np.append(True, model.column_signs[: len(found.columns)] != 0)].any():
        raise _no_finite_mean(model)
    change = float(changes.errors[0])
    if not is_settled[0]:
        message = f"the integral over the continuous draws does not settle: it is {found.value:.6g} ± {change:.2g}"
        raise NotConverged(message, model.objective.place, ["its formulas change too fast, or have too heavy a tail"])
    tail = _tail_error(found, model.objective)
    if tail > 1e-9 * max(abs(found.value), found.payoff_size, 1e-200):
        message = "a payoff grows too fast in the tail of a Poisson or Geometric draw for its mean to be bounded"
        raise NotConverged(message, model.objective.place)
    # Changes that shrink slowly have more still to come than the last of them.
    errors = np.where(is_settled, changes.errors, 4 * changes.recent)[1:]
    return replace(
        found,
        value=float(found.value),
        error=float(found.error + change + tail),
        columns=np.where(is_endless[1:], np.nan, found.columns),
        column_errors=found.column_errors + errors + tail,
    )


def _no_finite_mean(model: Model) -> NotConverged:
    paid = model.payoff_terms
    term = next((term for term in paid if may_be_endless(bounds([term.node])[term.node])), paid[0])
    note = "it grows too fast near a pole or in a tail, as 1 / h and exp(2 * h) do for a fading gain h; bound it"
    return NotConverged(f"`{term.name}` has no finite mean", term.place, [note])
