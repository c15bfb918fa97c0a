"""The matrix-free Bellman backup of factored tables."""

import copy

import numpy as np

from mdpkit.exact.algorithms.backups import Backup, in_parallel, thread_count
from mdpkit.exact.budget import Budget
from mdpkit.exact.factored import row_kernels
from mdpkit.exact.factored.row_kernels import BEST, BEST_AND_WHICH, GIVEN, UNIFORM, Choices, Schedule
from mdpkit.exact.factored.row_order import assign_slots, order_mixtures
from mdpkit.exact.factored.row_program import aligned_zeros
from mdpkit.exact.factored.tables import FORBIDDEN, FactoredTables, Rewards
from mdpkit.exact.sparse.expansion import Expander
from mdpkit.runtime.batches import pointers, ranges
from mdpkit.runtime.policies import Rows


class FactoredBackup(Backup):
    """The product of the variables holds states that are never reached. Those that could lead to an error are
    left out, once it is shown that the start cannot lead to one.
    """

    def __init__(self, tables: FactoredTables, budget: Budget) -> None:
        self.tables = tables
        program = tables.program
        self.scalars = tables.scalars
        self.summation = tables.summation
        self.size = tables.size
        self.rows = Rows(tables.scalars.encoding)
        self.operations = program.operations
        self.breadth = program.height + program.width
        self._shape = (program.height, program.stride)
        self._mode = BEST
        self._policy = np.ones(self._shape, np.int16)
        self._schedule()
        expander = Expander(tables.scalars, tables.summation, budget)
        self.start = tables.in_program_order(np.bincount(*expander.start(), minlength=tables.size))
        self.is_live = tables.in_program_order(np.ones(tables.size, bool)) & ~tables.is_terminal
        self.may_end = bool(tables.is_terminal.any())
        self._leave_out_errors(expander)
        self._rewards = tables.rewards(tables.scalars.model.column_signs)
        self.clear()

    def _schedule(self) -> None:
        program = self.tables.program
        height, width = self._shape
        first = pointers(np.bincount(program.choice_rows, minlength=height))
        needed_first = program.blocks[first]
        sources = np.empty_like(program.block_sources)
        borders = np.linspace(0, height, min(height, thread_count(program.work)) + 1).astype(int)
        self._places = [width + number * (height * width + 24) for number in range(3)]  # with a margin before them
        self._schedules = []
        used = self._places.pop()
        for begin, end in zip(borders[:-1].tolist(), borders[1:].tolist(), strict=True):
            order, before, last_use = order_mixtures(
                needed_first[begin : end + 1], program.block_sources, program.mixtures, program.mixture_sources, height
            )
            slots = assign_slots(order, before, last_use)
            places = np.concatenate([-1 - np.arange(height), used + (3 + slots) * width])
            span = slice(needed_first[begin], needed_first[end])
            counts = np.diff(program.mixtures)[order]
            sources[span] = places[program.block_sources[span]]
            entries = ranges(program.mixtures[order], counts)
            mixing = pointers(counts), places[program.mixture_sources[entries]], program.mixture_weights[entries]
            self._schedules.append(Schedule(begin, before, places[height + order], *mixing, used + width))
            used += (5 + int(slots.max(initial=0))) * width + 16
        patterns = program.patterns
        is_short = (np.diff(patterns.diagonals) <= 3) & (np.diff(patterns.columns) + np.diff(patterns.loose) == 0)
        is_short = is_short[program.block_patterns[program.blocks[:-1]]] & (np.diff(program.blocks) == 1)
        self._choices = Choices(
            first,
            program.choice_actions,
            program.blocks,
            sources,
            program.block_patterns,
            is_short,
            np.ones_like(is_short),
        )
        self._pool = aligned_zeros(used + width)
        self.vectors = [self._pool[place : place + height * width] for place in self._places]

    def clear(self) -> None:
        self._pool[:] = 0

    def _run(self, mode: int, source: int, target: int, *factors: float) -> None:
        shared = (
            self._choices,
            self.tables.program.patterns,
            self._rewards,
            self.is_live.reshape(self._shape),
            self._policy,
        )
        arguments = *shared, mode, self._places[source], self._places[target], *factors
        in_parallel(lambda part: row_kernels.sweep(self._pool, self._schedules[part], *arguments), len(self._schedules))

    def sweep(self, source: int, target: int, discount: float, pace: float = 1.0) -> None:
        self._run(self._mode, source, target, discount, pace)

    def greedy(self, source: int, target: int, discount: float) -> np.ndarray:
        self._run(BEST_AND_WHICH if self._mode == BEST else self._mode, source, target, discount, 1.0)
        return self._policy.flatten()

    def under(self, rewards: Rewards, actions: np.ndarray, is_uniform: bool = False) -> "FactoredBackup":
        """A backup over the same vectors for one policy: each state's action, or else how many it draws from."""
        fixed = copy.copy(self)
        fixed._rewards = rewards
        fixed._mode = UNIFORM if is_uniform else GIVEN
        fixed._policy = actions.reshape(self._shape)
        if not is_uniform and len(self._choices.actions):
            is_taken = row_kernels.taken_choices(self._choices, fixed._policy, self.is_live.reshape(self._shape))
            fixed._choices = self._choices._replace(is_taken=is_taken)
        return fixed

    def _leave_out_errors(self, expander: Expander) -> None:
        self._rewards = self.tables.failures()
        self.sweep(0, 1, 0.0)
        in_error = (self.vectors[1] > 0) | (self.vectors[1] < FORBIDDEN / 2) | self.tables.terminal_fails
        if not in_error.any():
            return
        self.is_live = self.is_live & ~in_error
        horizon = self.scalars.model.objective.horizon
        steps_away = np.where(in_error, 0, -1)
        step = 0
        while not self.start[steps_away >= 0].any() and step + 1 != horizon:
            self.clear()
            self.vectors[0][:] = steps_away >= 0
            step = step + 1
            self.sweep(0, 1, 1.0)
            if not (is_new := (self.vectors[1] > 0) & (steps_away < 0)).any():
                break
            steps_away[is_new] = step
        if self.start[steps_away >= 0].any():
            raise self._error_ahead(expander, self.tables.in_key_order(steps_away))
        if horizon is None:
            self.is_live &= steps_away < 0

    def _error_ahead(self, expander: Expander, steps_away: np.ndarray) -> Exception:
        keys = np.flatnonzero(self.tables.in_key_order(self.start))
        while True:
            keys = keys[steps_away[keys] >= 0]
            key = keys[[steps_away[keys].argmin()]]
            if steps_away[key[0]] == 0:
                return expander.error_in(key)
            keys = expander.expand(key).successors
