"""Gaussian elimination without subtraction, for the equations of a chain (Grassmann, Taksar and Heyman, 1985).

Each pivot is the sum of its row's other entries and of the chance to leave, where plain elimination would take a
difference. So every entry of a solution keeps its digits, however rare the state and however long the episode.
"""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from mdpkit.codegen.jit import cached, fused
from mdpkit.exact.budget import as_int32

_MOST_WORK = 4e9  # multiplications
_MOST_ENTRIES = 40_000_000


class TooDense(Exception):
    """The factors would take too much time or memory."""


class Elimination:
    """Solves (D - moves) x = b, where D makes each row add up to its entry of `exits`."""

    def __init__(self, moves: sparse.csr_array, exits: np.ndarray) -> None:
        count = len(exits)
        self._order = _narrow_order(moves)
        rows = sparse.csr_array(moves[self._order][:, self._order])
        room = min(_MOST_ENTRIES, count * (count + 1))
        first, columns, entries, pivots = _factorised(
            rows.indptr.astype(np.int64), rows.indices.astype(np.int64), rows.data, exits[self._order], room
        )
        if first[-1] < 0 or not (pivots > 0).all():
            raise TooDense
        both = sparse.csr_array((entries[: first[-1]], columns[: first[-1]], as_int32(first)), (count, count))
        self._lower = sparse.csr_array(sparse.eye_array(count) - sparse.tril(both, -1))
        self._upper = sparse.csr_array(sparse.diags_array(pivots) - sparse.triu(both, 1))

    def solve(self, right: np.ndarray, transposed: bool = False) -> np.ndarray:
        first, second = (self._upper.T, self._lower.T) if transposed else (self._lower, self._upper)
        halfway = linalg.spsolve_triangular(first.tocsr(), right[self._order], lower=True)
        solution = np.empty(len(right))
        solution[self._order] = linalg.spsolve_triangular(second.tocsr(), halfway, lower=False)
        return solution


def _narrow_order(moves: sparse.csr_array) -> np.ndarray:
    """Neighbours stay near one another. A state that very many lead to, such as a restart, goes last."""
    links = sparse.csr_array(moves + moves.T)
    degrees = np.diff(links.indptr)
    is_hub = degrees > 10 * np.median(degrees) + 20
    others = np.flatnonzero(~is_hub)
    ordered = csgraph.reverse_cuthill_mckee(sparse.csr_matrix(links[others][:, others]), symmetric_mode=True)
    return np.concatenate([others[ordered], np.flatnonzero(is_hub)])


@cached
def _factorised(
    pointers: np.ndarray, targets: np.ndarray, weights: np.ndarray, exits: np.ndarray, room: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Both factors as one sparse matrix, a row at a time, and the pivots. The last pointer is -1 if it gave up."""
    count = len(exits)
    first = np.zeros(count + 1, np.int64)
    first_upper = np.zeros(count, np.int64)
    columns = np.empty(room, np.int32)
    entries = np.empty(room)
    pivots = np.zeros(count)
    row = np.zeros(count)
    met = np.empty(count, np.int64)  # the row's later columns
    used = 0
    work = 0.0
    for state in range(count):
        if used + count > room or work > _MOST_WORK:
            first[-1] = -1
            break
        later = 0
        lowest = state
        for entry in range(pointers[state], pointers[state + 1]):
            lowest = min(lowest, targets[entry])
            later = _add(row, met, later, state, targets[entry], weights[entry])
        for earlier in range(lowest, state):
            if row[earlier] > 0:
                share = row[earlier] / pivots[earlier]
                row[earlier] = 0
                columns[used] = earlier
                entries[used] = share
                used += 1
                exits[state] += share * exits[earlier]
                for entry in range(first_upper[earlier], first[earlier + 1]):
                    later = _add(row, met, later, state, columns[entry], share * entries[entry])
                work += first[earlier + 1] - first_upper[earlier]
        work += state - lowest
        row[state] = 0  # coming back is neither leaving nor moving on
        first_upper[state] = used
        pivots[state] = exits[state]
        for column in met[:later]:
            columns[used] = column
            entries[used] = row[column]
            used += 1
            pivots[state] += row[column]
            row[column] = 0
        first[state + 1] = used
    return first, columns, entries, pivots


@fused
def _add(row: np.ndarray, met: np.ndarray, later: int, state: int, column: int, weight: float) -> int:
    if column > state and row[column] == 0 and weight > 0:
        met[later] = column
        later += 1
    row[column] += weight
    return later
