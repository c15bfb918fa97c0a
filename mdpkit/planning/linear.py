"""Solves the sparse linear systems of a Markov chain."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from mdpkit.errors import NotConverged
from mdpkit.planning import kernels

_ALWAYS_FACTORISED = 2500
_FACTORISED_FOR_RARE_STATES = 10_000
_KRYLOV_STEPS = 250


class LinearSystem:
    """Krylov iteration where that converges soon, else an LU factorisation.

    The two fail on opposite chains: one that mixes slowly is long and thin, and then the factors stay sparse.
    """

    def __init__(self, matrix: sparse.csr_array) -> None:
        self._matrix, self._is_direct = matrix, matrix.shape[0] <= _ALWAYS_FACTORISED

    @cached_property
    def _factors(self) -> Any:
        try:
            return linalg.splu(sparse.csc_array(self._matrix))
        except RuntimeError:
            raise NotConverged("a policy's equations are singular: it takes too long to leave some states") from None

    def solve(self, right: np.ndarray, transposed: bool = False, tolerance: float = 1e-10) -> np.ndarray:
        if not right.any():
            return np.zeros(len(right))
        if not self._is_direct:
            scale = np.abs(right).max()
            solution = _iterated(self._matrix.T.tocsr() if transposed else self._matrix, right / scale, tolerance)
            if solution is not None:
                return solution * scale
            self._is_direct = True
        return self._factors.solve(right, "T" if transposed else "N")

    def solve_closely(self, right: np.ndarray, transposed: bool = False) -> np.ndarray:
        solution, matrix = self.solve(right, transposed), self._matrix.T if transposed else self._matrix
        if self._is_direct:
            return solution
        solution += self.solve(right - matrix @ solution, transposed, 1e-6)
        # Iteration is accurate beside the largest entry only, and a rare event lives in the smallest.
        if len(solution) <= _FACTORISED_FOR_RARE_STATES and solution.min() < 1e-11 * solution.max():
            return self._factors.solve(right, "T" if transposed else "N")
        return solution


def _iterated(matrix: sparse.csr_array, right: np.ndarray, tolerance: float) -> np.ndarray | None:
    diagonal = matrix.diagonal()
    parts = (
        matrix.indptr.astype(np.int32),
        matrix.indices.astype(np.int32),
        matrix.data,
        np.where(diagonal, diagonal, 1),
    )
    smoother = linalg.LinearOperator(matrix.shape, lambda x: kernels.symmetric_gauss_seidel(*parts, x), dtype=float)
    solution = smoother @ right
    with np.errstate(all="ignore"):
        for _ in range(2):  # the method can break down, and then a restart usually mends it
            solution, status = linalg.bicgstab(
                matrix, right, solution, rtol=tolerance, maxiter=_KRYLOV_STEPS, M=smoother
            )
            if np.linalg.norm(right - matrix @ solution) <= 100 * tolerance * np.linalg.norm(right):
                return solution
            if status > 0 or not np.isfinite(solution).all():
                break
    return None
