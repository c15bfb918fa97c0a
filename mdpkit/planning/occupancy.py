"""How often a fixed policy visits each state, and its value with a proven bound."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mdpkit.planning.chains import LongRun, Transient
from mdpkit.planning.components import reached
from mdpkit.planning.gains import gain_bounds
from mdpkit.planning.improvement import proven
from mdpkit.planning.plan import EPSILON, Plan
from mdpkit.tables.process import Process


@dataclass(frozen=True)
class Occupancy:
    """`pairs` weighs each pair as the objective does. Under `total`, `endless` holds the long-run shares of the
    pairs that are used for ever; under `average`, `passing` holds the uses of those that are not.
    """

    pairs: np.ndarray
    value: float
    error: float
    endless: np.ndarray | None = None
    passing: np.ndarray | None = None

    def totals(self, columns: np.ndarray) -> np.ndarray:
        """A sum that grows without end is infinite, and one that swings without end is NaN."""
        totals = self.pairs @ columns
        if self.endless is not None:
            rises, falls = (self.endless @ (sign * columns > 0) > 0 for sign in (1, -1))
            totals = np.where(rises & falls, np.nan, np.where(rises, np.inf, np.where(falls, -np.inf, totals)))
        return totals


def _chain(process: Process, chances: np.ndarray) -> Process:
    """Only as far as the policy goes."""
    live = np.flatnonzero(process.is_live)
    mixing = process.mixing(chances)[live]
    rewards, sizes = mixing @ process.rewards, mixing @ np.abs(process.rewards)
    chain = Process(
        live, mixing @ process.transitions, np.where(np.abs(rewards) < 8 * EPSILON * sizes, 0, rewards), process.start
    )
    return chain.with_pairs(np.flatnonzero(reached(chain)[live]))


def _bounded(
    chain: Process, values: np.ndarray, discount: float, doubt: np.ndarray | float = 0.0
) -> tuple[float, float]:
    plan = proven(chain, Plan(chain.best_pairs(chain.rewards), 0.0, np.inf, values, 0.0), discount, doubt=doubt)
    return plan.value, plan.error


def occupancy(process: Process, chances: np.ndarray, criterion: str, discount: float) -> Occupancy:
    """`chances` is the probability of each pair in its state."""
    chain = _chain(process, chances)
    if discount < 1:
        transient = Transient(chain, discount)
        visits = transient.visits(chain.start)
        return Occupancy(chances * visits[process.owners], *_bounded(chain, transient.values(), discount))
    long_run = LongRun(chain)
    passing, is_closed = long_run.passing, long_run.labels >= 0
    visits = long_run.transient.visits(chain.start)
    if criterion != "average":
        value, error = _bounded(passing, long_run.transient.values(), 1.0)
        endless = chances * is_closed[process.owners]
        found = Occupancy(chances * visits[process.owners], value, error, endless if is_closed.any() else None)
        if not chain.rewards[is_closed[chain.owners]].any():
            return found
        gains = long_run.class_gains()[0]
        gains = gains[np.abs(gains) > 1e-12 * np.abs(chain.rewards).max()]
        is_one_way = len(gains) and gains.min() * gains.max() > 0
        return replace(found, value=float(np.inf * gains[0]) if is_one_way else np.nan, error=0.0)
    closed = chain.with_pairs(np.flatnonzero(is_closed[chain.owners]))
    low, high = gain_bounds(closed, closed.best_pairs(closed.rewards), long_run.class_gains()[1], long_run.labels)
    entering = long_run.entering(visits) if len(low) > 1 else np.ones(1)
    value, error = float(entering @ (low + high)) / 2, float(entering @ (high - low)) / 2
    if len(low) > 1:
        free = replace(passing, rewards=np.zeros(len(passing.owners)))
        value, passage = _bounded(
            free, long_run.transient.values(free.rewards, np.append((low + high) / 2, 0)[long_run.labels]), 1.0
        )
        error = 2 * error + passage
    shares = long_run.shares(entering)
    return Occupancy(chances * shares[process.owners], value, error, passing=chances * visits[process.owners])


def occupancy_over_horizon(
    process: Process, chances_at: Callable[[int], np.ndarray], discount: float, horizon: int
) -> Occupancy:
    here, pairs, forward = process.start, np.zeros(len(process.owners)), process.transitions.T.tocsr()
    for chances in map(chances_at, range(horizon)):
        used = chances * here[process.owners]
        pairs += used
        here = discount * (forward @ used)
    # Only positive numbers are added, so each step loses a few digits relative to the sum itself.
    operations = horizon * (int(np.diff(forward.indptr).max(initial=0)) + 8) + np.log2(2 + len(pairs))
    error = EPSILON * operations * float(pairs @ np.abs(process.rewards))
    return Occupancy(pairs, float(pairs @ process.rewards), error)
