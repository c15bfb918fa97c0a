"""The policy that tracks its belief by Bayes' rule, and takes the best expected payoff of one step."""

import numpy as np

from mdpkit.exact.beliefs import kernels
from mdpkit.exact.beliefs.grid import arrays_of
from mdpkit.exact.beliefs.tables import BeliefTables
from mdpkit.ir.types import TOLERANCE, Batch
from mdpkit.runtime.batches import lanes_of
from mdpkit.runtime.controllers import Seen
from mdpkit.runtime.policies import ObservingPolicy
from mdpkit.runtime.spaces import or_first_allowed

_BELIEF = "(belief)"
_CHOICE = "(choice)"
_ENTRIES_FOR_A_FORMULA = 50


class MyopicBeliefPolicy(ObservingPolicy):
    """Ties go to the first. An observation that cannot follow makes it start again from a uniform belief."""

    def __init__(self, tables: BeliefTables) -> None:
        self.observation_space = tables.space
        self.action_space = tables.tables.scalars.actions
        self.work = 1 + tables.moves.nnz // (tables.start + 1) // _ENTRIES_FOR_A_FORMULA
        self._tables = tables
        self._places = np.arange(tables.sizes.max())
        self._arrivals = (
            tables.branch_rows[tables.arrival_branches],
            tables.arrival_places,
            tables.slot_blocks[tables.arrival_slots],
        )
        self._row_blocks = np.zeros(len(tables.seen.values) + 1, np.int64)
        self._row_blocks[tables.branch_rows] = tables.branch_blocks
        self._row_blocks[-1] = tables.choice_blocks[0]

    def first_memory(self, lanes: int) -> Batch:
        return {_BELIEF: np.ones((len(self._places), lanes)), _CHOICE: np.full(lanes, self._tables.start)}

    def decide(self, observations: Batch, masks: np.ndarray, memory: Batch) -> tuple[np.ndarray, Batch]:
        tables = self._tables
        rows = tables.seen.find(Seen.of(tables.space, observations, masks.reshape(lanes_of(observations), -1)))
        last = np.ascontiguousarray(memory[_BELIEF].T), np.ascontiguousarray(memory[_CHOICE])
        beliefs, blocks = kernels.bayes_update(arrays_of(tables.moves), tables.first_pair, *self._arrivals, *last, rows)
        is_lost = (blocks < 0) | (rows < 0)
        blocks[is_lost] = self._row_blocks[rows[is_lost]]
        beliefs[is_lost] = self._places < tables.sizes[blocks[is_lost], None]
        beliefs /= beliefs.sum(axis=1, keepdims=True)
        payoffs = kernels.expected_rewards(beliefs, tables.first_slot[blocks], tables.slot_rewards)
        payoffs[np.arange(payoffs.shape[1]) >= tables.choice_counts[blocks, None]] = -np.inf
        top = payoffs.max(axis=1, keepdims=True)
        choices = tables.first_choice[blocks] + (payoffs >= top - TOLERANCE * np.abs(top)).argmax(axis=1)
        return or_first_allowed(tables.choice_actions[choices][None], masks), {_BELIEF: beliefs.T, _CHOICE: choices}
