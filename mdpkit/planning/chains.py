"""Values and visit counts of a Markov chain: a process with at most one pair in each state."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from mdpkit.planning.components import end_components
from mdpkit.planning.kernels import advantages
from mdpkit.planning.linear import LinearSystem
from mdpkit.planning.plan import EPSILON, largest
from mdpkit.tables.process import Process

_REFINEMENTS = 4


def _leaving(chain: Process, discount: float) -> sparse.csr_array:
    """I - discount P on the states that have a pair. The diagonal is the sum of the rest, to keep rare exits exact."""
    rows = chain.transitions.tocoo()
    moves = rows.col != chain.owners[rows.row]
    count = len(chain.owners)
    diagonal = 1 - discount + discount * np.bincount(rows.row[moves], rows.data[moves], count)
    moves &= chain.is_live[rows.col]
    inner = sparse.csr_array((rows.data[moves], (rows.row[moves], chain.first[rows.col[moves]])), (count, count))
    return sparse.csr_array(sparse.diags_array(diagonal) - discount * inner)


class Transient:
    """A chain that is discounted, or sure to end."""

    def __init__(self, chain: Process, discount: float) -> None:
        self._chain, self._discount = chain, discount
        self._system = LinearSystem(_leaving(chain, discount))

    def values(self, rewards: np.ndarray | None = None, guess: np.ndarray | None = None) -> np.ndarray:
        """The states without a pair keep their value in `guess`, which is 0 by default."""
        chain = self._chain if rewards is None else replace(self._chain, rewards=rewards)
        values, previous = np.zeros(chain.size) if guess is None else guess.copy(), np.inf
        for _ in range(_REFINEMENTS):
            residual, slack = advantages(chain, values, self._discount)
            noise = slack + 2 * EPSILON * np.abs(values[chain.owners])
            if (np.abs(residual) <= noise).all() or largest(residual) > previous / 2:
                break
            values[chain.owners] += self._system.solve(residual)
            previous = largest(residual)
        return values

    def visits(self, start: np.ndarray) -> np.ndarray:
        """The expected, discounted number of steps from each state."""
        visits = np.zeros(self._chain.size)
        visits[self._chain.owners] = self._system.solve_closely(start[self._chain.owners], transposed=True)
        return np.maximum(visits, 0)


class LongRun:
    """A chain that may go on for ever. `labels` numbers its closed classes; a terminal state is in none."""

    def __init__(self, chain: Process) -> None:
        self._chain = chain
        self.labels, is_closed = end_components(chain)
        self._closed, self.passing = (
            chain.with_pairs(np.flatnonzero(is_closed)),
            chain.with_pairs(np.flatnonzero(~is_closed)),
        )
        self._classes = self.labels[self._closed.owners]
        # In each class one state's bias is 0, and the gain takes its place among the unknowns.
        self._anchors = np.unique(self._classes, return_index=True)[1]
        count = len(self._classes)
        others = np.ones(count)
        others[self._anchors] = 0
        gains = sparse.csr_array((np.ones(count), (np.arange(count), self._anchors[self._classes])), (count, count))
        self._system = LinearSystem(sparse.csr_array(_leaving(self._closed, 1.0) @ sparse.diags_array(others) + gains))
        self.transient = Transient(self.passing, 1.0)

    def class_gains(self) -> tuple[np.ndarray, np.ndarray]:
        """Each class's gain, and the bias of its states."""
        gains, bias = np.zeros(len(self._anchors)), np.zeros(self._chain.size)
        for _ in range(2):
            change = self._system.solve(advantages(self._closed, bias, 1.0)[0] - gains[self._classes])
            gains += change[self._anchors]
            change[self._anchors] = 0
            bias[self._closed.owners] += change
        return gains, bias

    def gains_and_bias(self) -> tuple[np.ndarray, np.ndarray]:
        """Of every state."""
        class_gains, bias = self.class_gains()
        gains = self.transient.values(np.zeros(len(self.passing.owners)), np.append(class_gains, 0.0)[self.labels])
        return gains, self.transient.values(self.passing.rewards - gains[self.passing.owners], bias)

    def shares(self, entering: np.ndarray) -> np.ndarray:
        """The long-run share of steps from each state, when each class is entered with the given probability."""
        right = np.zeros(len(self._classes))
        right[self._anchors] = entering
        shares = np.zeros(self._chain.size)
        shares[self._closed.owners] = self._system.solve_closely(right, transposed=True)
        return np.maximum(shares, 0)

    def entering(self, visits: np.ndarray) -> np.ndarray:
        """The probability of ending up in each class, given the visits to the states that are passed through."""
        arrivals = self._chain.start + visits[self.passing.owners] @ self.passing.transitions
        return np.bincount(self._classes, arrivals[self._closed.owners], len(self._anchors))
