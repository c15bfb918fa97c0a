"""Prices on a model's constraints, as the weights that a `Plan` reads."""

import numpy as np

from mdpkit.exact.algorithms.constraints import totals_of, usage_of
from mdpkit.ir.model import Model
from mdpkit.ir.types import Batch
from mdpkit.planning.plans import OFFSET, priced_terms
from mdpkit.runtime.gradients import weight_of


class Usage:
    """A policy keeps each bound if its steps' `excess` adds up to no more than `totals`, which are 0 per step."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._matrix = np.column_stack(usage_of(model))  # the last column is for the step itself
        self.totals = totals_of(model)
        self._time = np.eye(len(model.columns) + 1)[model.columns_of(model.duration).start if model.is_timed else -1]
        if model.objective.is_long_run:  # a bound holds for each unit of time
            self._matrix = self._matrix - np.outer(self.totals, self._time)
            self.totals = 0 * self.totals

    def excess(self, columns: np.ndarray) -> np.ndarray:
        """From (columns, lanes), as (bounds, lanes)."""
        return self._matrix[:, :-1] @ columns + self._matrix[:, -1:]

    def weights(self, prices: np.ndarray, rate: float = 0.0) -> Batch:
        """For prices as (bounds, lanes). `rate` is what a unit of time costs."""
        model = self._model
        weights = -self._matrix.T @ prices - rate * self._time[:, None]
        found = {}
        for term in (term for term in model.terms if term.name in priced_terms(model)):
            rows = weights[model.columns_of(term.name)]
            found[weight_of(term.name)] = rows if term.node.axes else rows[0]
        return found | {OFFSET: weights[-1]} if found else {}
