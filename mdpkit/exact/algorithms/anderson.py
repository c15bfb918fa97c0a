"""Anderson acceleration: the next vector is the mixture of recent ones whose changes most nearly cancel."""

import numpy as np

from mdpkit.exact.sparse import kernels

_DEPTH = 5
_SAMPLES = 20_000  # the weights are fitted on about this many states


class Anderson:
    def __init__(self, is_live: np.ndarray, ignores_shifts: bool) -> None:
        """With `ignores_shifts`, a change that is the same in every state counts as none."""
        live = np.flatnonzero(is_live)
        # Scattered, because an even stride would fall in step with the rows.
        self._sampled = live if len(live) <= _SAMPLES else np.sort(live[np.arange(_SAMPLES) * 2654435761 % len(live)])
        self._ignores_shifts = ignores_shifts
        self._count = 0
        self._results = np.empty((_DEPTH, len(is_live)))
        self._changes = np.zeros((_DEPTH, len(self._sampled)))
        self._products = np.zeros((_DEPTH, _DEPTH))
        self._before = np.zeros(0)

    def forget(self) -> None:
        self._count = 0

    def begin(self, values: np.ndarray) -> None:
        self._before = values[self._sampled]

    def extrapolate(self, values: np.ndarray) -> None:
        """`values` is what some sweeps made of those given to `begin`. It is replaced."""
        slot = self._count % _DEPTH
        self._count = self._count + 1
        known = min(self._count, _DEPTH)
        change = values[self._sampled] - self._before
        self._results[slot] = values
        self._changes[slot] = change - change.mean() if self._ignores_shifts else change
        for other in range(known):
            product = kernels.inner(self._changes[slot], self._changes[other])
            self._products[slot, other] = self._products[other, slot] = product
        sizes = np.sqrt(self._products.diagonal()[:known])
        if known > 1 and sizes.min() > 0 and np.isfinite(sizes).all():
            cosines = self._products[:known, :known] / sizes / sizes[:, None]
            weights = np.linalg.solve(cosines + 1e-10 * np.eye(known), sizes.min() / sizes) * (sizes.min() / sizes)
            kernels.combine(self._results, weights / weights.sum(), values)
