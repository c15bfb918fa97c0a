"""Builds the sparse tables of the states that can be reached."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from mdpkit.codegen.numpy_backend import kernel_for
from mdpkit.errors import ModelError, Unsuited
from mdpkit.exact.budget import DEFAULT_MEMORY, Budget, TooLarge, as_int32
from mdpkit.exact.integration import cuts
from mdpkit.exact.integration.outcomes import Outcomes, TooManyOutcomes, payoffs
from mdpkit.exact.integration.summation import Summation
from mdpkit.exact.integration.unroll import scalar_batch
from mdpkit.exact.scalar_model import ScalarModel
from mdpkit.exact.sparse.compiled_search import CompiledSearch, outcome_count
from mdpkit.exact.sparse.process import Process
from mdpkit.ir.model import TIME
from mdpkit.ir.nodes import Fails, Node
from mdpkit.ir.types import Batch
from mdpkit.runtime import faults
from mdpkit.runtime.batches import lanes_of, one_lane, pointers, ranges, take
from mdpkit.runtime.policies import Rows

_ALL_AT_ONCE = 100_000  # pairs; a product this small is cheaper to build whole than layer by layer
_FEW_OUTCOMES_AT_ONCE = 2e6  # of all pairs, where a step has few
_LAYERS_BEFORE_COMPILING = 150
_BYTES_BEFORE_COMPILING = 3e7
_MOST_LAYERS = 300
_MOST_ENDLESS_LAYERS = 2000
_SHORT_SEARCH_LAYERS = 40
_SHORT_SEARCH_BYTES = 1e7
_SHORT_SEARCH_WORK = 5e7
_BLIND_SEARCH_BYTES = 2e9  # where the reachable states may be any number, so that a refusal comes soon
_PAIRS_AT_ONCE = 1 << 19


@dataclass(frozen=True)
class SparseTables:
    scalars: ScalarModel
    summation: Summation
    keys: np.ndarray  # of the states, sorted
    process: Process
    actions: np.ndarray  # of the pairs
    columns: np.ndarray  # each pair's expected terms
    discount: float
    pace: np.ndarray | None = None  # of a model with durations: how many steps one use of each pair stands for

    @property
    def steps(self) -> np.ndarray:
        return np.ones(len(self.actions)) if self.pace is None else self.pace

    def for_process(self, probabilities: np.ndarray) -> np.ndarray:
        """A policy's probabilities, as those with which `process` follows it."""
        return probabilities if self.pace is None else self.process.normalised(probabilities / self.pace)

    def for_policy(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities if self.pace is None else self.process.normalised(probabilities * self.pace)

    @property
    def size(self) -> int:
        return len(self.keys)

    @property
    def rows(self) -> Rows:
        return Rows(self.scalars.encoding, self.keys)


class Expansion(NamedTuple):
    """What follows from some states."""

    owners: np.ndarray
    actions: np.ndarray
    columns: np.ndarray
    counts: np.ndarray  # of each pair's successors
    successors: np.ndarray  # keys
    weights: np.ndarray
    in_error: np.ndarray  # for each state; such a state has no pairs


class Expander:
    def __init__(self, scalars: ScalarModel, summation: Summation, budget: Budget) -> None:
        self._scalars = scalars
        self._summation = summation
        self._budget = budget
        self._model = scalars.model
        self._encoding = scalars.encoding
        self._actions = scalars.actions

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        """The keys of the start states, and their probabilities."""
        laws = self._laws(self._scalars.starts, {}, 1)
        if any(law.may_fail().any() for _, law in laws):
            raise self._scalars.error_at_start()
        return self._combined(laws, np.zeros(1, np.int64))[1:]

    def _laws(self, digits: list[Node], batch: Batch, lanes: int) -> list[tuple[list[int], Outcomes]]:
        parts = cuts.groups(digits)
        certain = [part[0] for part in parts if not digits[part[0]].draws]
        parts = [*([certain] if certain else []), *(part for part in parts if digits[part[0]].draws)]
        return [(part, self._summation.law([digits[n] for n in part], batch, lanes)) for part in parts]

    def _combined(
        self, laws: list[tuple[list[int], Outcomes]], lanes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The product of independent groups: each lane's count of successors, then their keys and probabilities."""
        totals = np.ones(len(lanes))
        for _, law in laws:
            totals *= np.diff(law.first)[law.cases[lanes]]
        self._budget.spend(entries=totals.sum())
        words = np.zeros((len(lanes), self._encoding.word_count), np.int64)
        weights = np.ones(len(lanes))
        for part, law in laws:
            packed = np.zeros((len(law.weights), words.shape[1]), np.int64)
            kept = law.weights
            for number, digits in zip(part, law.values, strict=True):
                if number == len(self._encoding.digits):  # the survival
                    kept = kept * digits
                    continue
                packed[:, self._encoding.digits[number].word] += digits * self._encoding.digits[number].stride
            cases = law.cases[lanes]
            counts = np.diff(law.first)[cases]
            rows = ranges(law.first[cases], counts)
            words = np.repeat(words, counts, axis=0) + packed[rows]
            weights = np.repeat(weights, counts) * kept[rows]
            lanes = np.repeat(lanes, counts)
        # A product of tails can underflow. It stays possible, at a size that no sum can feel.
        return totals.astype(np.int64), self._encoding.keys_of(words), np.maximum(weights, 1e-280)

    def _pairs(self, states: Batch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lanes = lanes_of(states)
        terminal = self._model.terminal
        has_ended, in_error = kernel_for(terminal, Fails(terminal))(states, lanes)
        is_early = states[TIME] < (self._model.objective.horizon or 1)
        allowed, is_stuck = self._actions.verdicts(states)
        in_error = is_early & (in_error | (is_stuck & ~has_ended))
        owners, actions = np.nonzero((allowed & is_early & ~has_ended & ~in_error).T)
        return owners, actions, in_error

    def _stepped(self, states: Batch, owners: np.ndarray, actions: np.ndarray) -> tuple[list, np.ndarray, np.ndarray]:
        batch = scalar_batch({**take(states, owners), **self._actions.values(actions)})
        lanes = len(owners)
        columns = np.zeros((lanes, len(self._scalars.columns)))
        failed = np.zeros(lanes, bool)
        if not lanes:
            return [], columns, failed
        for number, column in enumerate(self._scalars.columns):
            columns[:, number], fails = self._summation.expectation(column, batch, lanes)
            failed |= fails
        laws = self._laws(self._scalars.nexts + self._scalars.survival, batch, lanes)
        for law in [law for _, law in laws] + [self._summation.law([g], batch, lanes) for g in self._scalars.guards]:
            failed |= law.may_fail()
        return laws, columns, failed

    def expand(self, keys: np.ndarray) -> Expansion:
        states = self._encoding.decode(keys)
        owners, actions, in_error = self._pairs(states)
        self._budget.spend(pairs=len(owners))
        laws, columns, failed = self._stepped(states, owners, actions)
        in_error[owners[failed]] = True
        kept = np.flatnonzero(~in_error[owners])
        return Expansion(owners[kept], actions[kept], columns[kept], *self._combined(laws, kept), in_error)

    def error_in(self, key: np.ndarray) -> ModelError:
        """`key` holds one state that is in error."""
        states = self._encoding.decode(key)
        state = one_lane(states, 0)
        terminal = self._model.terminal
        if kernel_for(Fails(terminal))(states, 1)[0][0]:
            return faults.explain(self._model, [terminal], state)
        owners, actions, is_stuck = self._pairs(states)
        if is_stuck[0]:
            return self._actions.error_in(state)
        action = actions[self._stepped(states, owners, actions)[2].argmax()]
        return self._scalars.error_in_step(state, one_lane(self._actions.columns, action))


class _Search:
    """The states found so far, and what follows from those that have been expanded."""

    def __init__(self, expander: Expander, scalars: ScalarModel) -> None:
        self._expander = expander
        self._scalars = scalars
        self.keys: list[np.ndarray] = []
        self.parts: list[Expansion] = []

    def expand(self, keys: np.ndarray) -> list[Expansion]:
        step = max(1, _PAIRS_AT_ONCE // self._scalars.actions.count // (1 + len(self._scalars.nexts) // 4))
        pieces = [keys[first : first + step] for first in range(0, len(keys), step)]
        parts = [self._expander.expand(piece) for piece in pieces]
        self.keys += pieces
        self.parts += parts
        return parts

    def by_layers(self, start: np.ndarray, most_layers: int, budget: Budget) -> np.ndarray | None:
        """The sorted keys of all that can be reached, or None if that takes more layers than allowed."""
        seen = frontier = np.unique(start)
        for depth in range(most_layers):
            if not len(frontier) or depth == self._scalars.model.objective.horizon:
                return seen
            budget.spend(states=len(frontier))
            parts = self.expand(frontier)
            for keys, part in zip(self.keys[-len(parts) :], parts, strict=True):
                if part.in_error.any():
                    raise self._expander.error_in(keys[part.in_error][:1])
            found = np.unique(np.concatenate([part.successors for part in parts]))
            places = np.searchsorted(seen, found)
            is_new = seen[np.minimum(places, len(seen) - 1)] != found
            seen = np.insert(seen, places[is_new], found[is_new])
            frontier = found[is_new]
        return None


def few_reachable(scalars: ScalarModel) -> bool:
    """Whether a short search finds all the states that can be reached."""
    budget = Budget(_SHORT_SEARCH_BYTES)
    expander = Expander(scalars, Summation(0, _SHORT_SEARCH_WORK), budget)
    try:
        return _Search(expander, scalars).by_layers(expander.start()[0], _SHORT_SEARCH_LAYERS, budget) is not None
    except (TooLarge, TooManyOutcomes):
        return False


def build_sparse(scalars: ScalarModel, level: int, budget: Budget) -> SparseTables:
    size = scalars.encoding.size
    horizon = scalars.model.objective.horizon or 0
    fits_whole = budget.has_room(states=size, pairs=size * scalars.actions.count)
    if not fits_whole:
        budget = Budget(budget.limit * _BLIND_SEARCH_BYTES / DEFAULT_MEMORY)
    summation = Summation(level, budget.work)
    outcomes = outcome_count(scalars)
    if outcomes and size * scalars.actions.count * outcomes > _FEW_OUTCOMES_AT_ONCE:
        try:  # compiling takes seconds, so a short search comes first
            tables = _by_numpy(
                scalars, summation, Budget(min(budget.limit, _BYTES_BEFORE_COMPILING)), _LAYERS_BEFORE_COMPILING
            )
        except TooLarge:
            tables = _by_compiled_search(scalars, summation, budget, outcomes)
    else:
        is_whole = size * scalars.actions.count <= _ALL_AT_ONCE or (bool(outcomes) and fits_whole)
        layers = 0 if is_whole else _MOST_LAYERS if fits_whole else _layers_within(scalars, horizon)
        tables = _by_numpy(scalars, summation, budget, layers, may_list_all=is_whole or fits_whole)
    return _with_even_steps(tables) if scalars.model.is_timed and len(tables.actions) else tables


def _layers_within(scalars: ScalarModel, horizon: int) -> int:
    """A search of finite variables ends by itself."""
    is_finite = all(feature.grid is not None for feature in scalars.encoding.features)
    return scalars.encoding.size if is_finite else max(_MOST_ENDLESS_LAYERS, horizon + 1)


def _by_numpy(
    scalars: ScalarModel, summation: Summation, budget: Budget, most_layers: int, may_list_all: bool = False
) -> SparseTables:
    """A layer at a time, and past that many layers the whole product at once if it may."""
    expander = Expander(scalars, summation, budget)
    start, probabilities = expander.start()
    search = _Search(expander, scalars)
    keys = search.by_layers(start, most_layers, budget)
    if keys is None and not may_list_all:
        raise TooLarge(f"new states are still being reached after {most_layers:,} steps")
    if keys is None:
        keys = np.arange(scalars.encoding.size)
        search.expand(np.setdiff1d(keys, np.concatenate([keys[:0], *search.keys]), assume_unique=True))
    tables, in_error = _assembled(scalars, summation, search, keys, start, probabilities)
    return _reachable_part(tables, in_error, expander)


def _by_compiled_search(scalars: ScalarModel, summation: Summation, budget: Budget, outcomes: int) -> SparseTables:
    expander = Expander(scalars, summation, budget)
    start, probabilities = expander.start()
    start, starts = np.unique(start, return_inverse=True)
    found, failed = CompiledSearch(scalars, outcomes).run(start, budget)
    size, pair_count, entry_count = found.counts[:3].tolist()
    keys = scalars.encoding.keys_of(found.keys[:size])
    if failed is not None:
        raise expander.error_in(keys[[failed]])
    order = np.argsort(keys)
    numbers = np.empty(size, np.int32)
    numbers[order] = np.arange(size)
    counts = np.diff(found.first[: size + 1])[order]
    pairs = ranges(found.first[order], counts)
    parts = found.weights[:entry_count], numbers[found.targets[:entry_count]], found.pointers[: pair_count + 1]
    transitions = sparse.csr_array(parts, (pair_count, size))[pairs]
    columns = found.columns[pairs]
    begin = np.bincount(numbers[starts], probabilities, size)
    process = Process(
        np.repeat(np.arange(size), counts), transitions, payoffs(columns, scalars.model.column_signs), begin
    )
    discount = scalars.model.objective.discount
    return SparseTables(scalars, summation, keys[order], process, found.actions[pairs], columns, discount)


def _with_even_steps(tables: SparseTables) -> SparseTables:
    """Schweitzer's transformation (Journal of Mathematical Analysis and Applications 34, 1971).

    A pair that takes longer than the shortest may stay where it is instead, and pays that much less. Values and optimal
    policies are as they were. Under a discount, each row arrives here with the discount of its duration in it.
    """
    process = tables.process
    model = tables.scalars.model
    rows = process.transitions
    discount = 1.0
    if model.objective.criterion == "average":
        pace = 1 / model.lengths_in(tables.columns.T)
        moving = pace / pace.max()
    else:
        masses = rows.sum(axis=1)
        if (discount := float(masses.max())) > 1 - 1e-12:
            raise Unsuited("a step is so short that rounding hides its discount", model.terms[-1].place)
        moving = pace = (1 - discount) / (1 - masses)
    staying = sparse.csr_array((1 - moving, as_int32(process.owners), as_int32(np.arange(len(pace) + 1))), rows.shape)
    transitions = sparse.csr_array((rows.multiply(moving[:, None]) + staying) / discount)
    even = replace(process, transitions=transitions, rewards=process.rewards * pace)
    return replace(tables, process=even, columns=tables.columns * pace[:, None], discount=discount, pace=pace)


def _assembled(
    scalars: ScalarModel,
    summation: Summation,
    search: _Search,
    keys: np.ndarray,
    start: np.ndarray,
    probabilities: np.ndarray,
) -> tuple[SparseTables, np.ndarray]:
    def numbers(found: np.ndarray) -> np.ndarray:
        return as_int32(found if len(keys) == scalars.encoding.size else np.searchsorted(keys, found))

    in_error = np.zeros(len(keys), bool)
    owners = []
    for sources, part in zip(map(numbers, search.keys), search.parts, strict=True):
        in_error[sources] = part.in_error
        owners.append(sources[part.owners])
    actions, columns, counts, weights = (
        np.concatenate([getattr(part, name) for part in search.parts])
        for name in ("actions", "columns", "counts", "weights")
    )
    successors = np.concatenate([numbers(part.successors) for part in search.parts])
    search.parts.clear()
    transitions = sparse.csr_array((weights, successors, as_int32(pointers(counts))), (len(counts), len(keys)))
    owned = np.concatenate(owners).astype(np.int64)
    if (np.diff(owned) < 0).any():
        order = np.argsort(owned, kind="stable")
        owned = owned[order]
        actions = actions[order]
        columns = columns[order]
        transitions = transitions[order]
    begin = np.bincount(numbers(start), probabilities, len(keys))
    process = Process(owned, transitions, payoffs(columns, scalars.model.column_signs), begin)
    return SparseTables(scalars, summation, keys, process, actions, columns, scalars.model.objective.discount), in_error


def _reachable_part(tables: SparseTables, in_error: np.ndarray, expander: Expander) -> SparseTables:
    process = tables.process
    horizon = tables.scalars.model.objective.horizon or np.inf
    depth = csgraph.dijkstra(process.graph(), indices=np.flatnonzero(process.start), unweighted=True, min_only=True)
    if (blamed := np.flatnonzero(in_error & (depth < horizon))).size:
        raise expander.error_in(tables.keys[blamed[[depth[blamed].argmin()]]])
    if (depth < horizon).all():
        return tables
    states = np.flatnonzero(np.isfinite(depth) & (depth <= horizon))
    pairs = np.flatnonzero(depth[process.owners] < horizon)
    numbers = np.zeros(process.size, np.int32)
    numbers[states] = np.arange(len(states))
    rows = process.transitions[pairs]
    transitions = sparse.csr_array((rows.data, numbers[rows.indices], rows.indptr), (len(pairs), len(states)))
    kept = Process(
        numbers[process.owners[pairs]].astype(np.int64), transitions, process.rewards[pairs], process.start[states]
    )
    return replace(
        tables, keys=tables.keys[states], process=kept, actions=tables.actions[pairs], columns=tables.columns[pairs]
    )
