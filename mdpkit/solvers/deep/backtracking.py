"""Exploration for a search: some lanes return to the best state of their episode whenever a few steps fail to beat it.

A lane returns to that state's time too, so every state that it visits lies on a real path from a start.
"""

import numpy as np

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.ir.model import TIME

_STEPS_AWAY = 2  # one step may have to spoil what the next mends
_TRIES_FOR_AN_ACTION = 2.5
_LEAST_TRIES = 50


class Backtracking:
    RESUMED = ("_homes", "_payoffs", "_failures", "_away")

    def __init__(self, lanes: np.ndarray, states: Batch, actions: int, length: int) -> None:
        self.lanes = lanes
        self._length = length
        self._patience = max(_LEAST_TRIES, _TRIES_FOR_AN_ACTION * actions)
        self._homes = {name: values.copy() for name, values in states.items()}
        self._payoffs = np.full(len(lanes), -np.inf)
        self._failures = np.zeros(len(lanes), np.int64)
        self._away = np.zeros(len(lanes), np.int64)

    def decide(self, states: Batch, payoffs: np.ndarray, ended: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """After a step: the lanes that return, and those that give up and start a new episode."""
        is_over = ended | (states[TIME] >= self._length)
        is_better = self.lanes & ~is_over & (payoffs > self._payoffs)
        if is_better.any():
            for name, home in self._homes.items():
                home[..., is_better] = states[name][..., is_better]
            self._payoffs[is_better] = payoffs[is_better]
        self._failures, self._away = (self._failures + 1) * ~is_better, (self._away + 1) * ~is_better
        gives_up = self.lanes & ((self._failures >= self._patience) | np.isinf(self._payoffs))
        returns = self.lanes & ~gives_up & (is_over | (self._away >= _STEPS_AWAY))
        self._payoffs[gives_up] = -np.inf
        self._away[returns] = 0
        return returns, gives_up

    def returned(self, states: Batch, lanes: np.ndarray) -> Batch:
        return {name: np.where(lanes, self._homes[name], values) for name, values in states.items()}
