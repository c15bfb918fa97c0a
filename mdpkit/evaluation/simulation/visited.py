"""A sample of the states that a run visited, and interval bounds on what rarer draws could have led to."""

import copy
import itertools
import math
from contextlib import suppress
from functools import cached_property

import numpy as np

from mdpkit._support import progress
from mdpkit.codegen.randomness import Stream
from mdpkit.evaluation.simulation.system import UNREACHABLE, System, Trial
from mdpkit.ir.analysis.bounds import batch_bounds, bounds, domain_bounds
from mdpkit.ir.expressions.nodes import Input, Node
from mdpkit.ir.model import TIME
from mdpkit.ir.records.intervals import Bounds, hull, point, within
from mdpkit.ir.types import Batch, Kind
from mdpkit.runtime.batches import ELEMENTS_AT_ONCE, concatenated, in_any_element, lanes_of, take

# Tail probabilities. The bounds for each one confine every draw between its quantiles p and 1 - p.
RARITIES = 10.0 ** -np.array([4, 5, 6, 7, 8, 9, 10, 12, 15, 20, 30.0])
# For each rarity, by how many widths a state's visited range is extended. It covers a tail that falls like x^-4.
_STRETCHES = 1.5 * (RARITIES[0] / RARITIES) ** 0.25
_NARROWINGS = 8
_MOST_STATES = 4096
_FEWEST_STATES = 64
_MOST_BOXES = 16
_FIRST_STEP = 1e8  # what a step of all the sampled states may cost


def sample_size(system: System) -> int:
    affordable = min(ELEMENTS_AT_ONCE // 8 // system.simulator.width, _FIRST_STEP / system.cost.lane)
    return int(np.clip(affordable, _FEWEST_STATES, _MOST_STATES))


class Visited:
    """`frozen` are the variables that stayed constant or only drifted. `seed` makes the draws of `step` repeatable.

    The probes stop once `system.spent` reaches `limit`.
    """

    def __init__(self, system: System, parts: list[Batch], frozen: set[Input], seed: int, limit: float) -> None:
        self.system = system
        self.frozen = frozen
        self.seed = seed
        self.limit = limit
        generator = np.random.default_rng(seed)
        states = concatenated(parts)
        self.states = take(states, generator.permutation(lanes_of(states))[: sample_size(system)])
        self.actions = system.act(self.states, generator)
        self.lanes = lanes_of(self.states)
        self.ranges = batch_bounds(system.model.variables, states)
        self._symbols = {leaf: self.states[leaf.name] for leaf in self.ranges if leaf.type.kind is Kind.SYMBOL}

    def trim(self, states: Batch, share: float) -> None:
        """Counts as visited only what these states hold more often than a share of the time."""
        for variable in self.ranges:
            values = states[variable.name]
            if variable in self._symbols:
                symbols, counts = np.unique(values, return_counts=True)
                self._symbols[variable] = symbols[counts > share * lanes_of(states)]
            ends = np.quantile(
                1.0 * values, np.array([0, 1]) + np.array([1, -1]) * share / variable.size, method="nearest"
            )
            self.ranges[variable] = Bounds(*ends)

    def affordable_steps(self, lanes: int) -> float:
        is_over = progress.is_stopping()
        return 0.0 if is_over else (self.limit - self.system.spent) / self.system.cost.of(1, lanes)

    def narrowed(self, lanes: int) -> "Visited":
        """With only the first states."""
        few = copy.copy(self)
        if lanes < self.lanes:
            few.states = take(self.states, slice(lanes))
            few.actions = take(self.actions, slice(lanes))
            few.lanes = lanes
            vars(few).pop("step", None)
        return few

    def stream(self) -> Stream:
        return Stream(np.random.default_rng(self.seed + 1), self.lanes)

    @cached_property
    def step(self) -> Trial:
        return self.system.trial(self.states, self.actions, self.stream())

    def is_outside(self, variable: Input, states: Batch) -> np.ndarray:
        """The lanes in which a variable has a value that the run did not meet."""
        values = states[variable.name]
        if variable.type.kind is Kind.SYMBOL:
            return in_any_element(~np.isin(values, self._symbols[variable]))
        low, high = self.ranges[variable]
        return in_any_element((values < low) | (values > high))

    def persistence(self, node: Node) -> float:
        """The correlation time, in steps, of the slowest state variable that a node reads."""
        moving = node.inputs.intersection(self.system.model.variables) - self.frozen
        return max([math.inf if node.inputs & self._drawn_once.keys() else 1.0, *map(self._crossing_time, moving)])

    def _crossing_time(self, variable: Input) -> float:
        """Its squared change grows as the time if it diffuses, and as the time's square if it keeps its course."""
        now = 1.0 * self.states[variable.name]
        one, two = (np.square(states[variable.name] - now[..., self._goes_on]) for states in self._next_two)
        if not one.any():
            return 1.0
        growth = np.clip(two.mean() / one.mean(), 2, 4)
        return float((4 * now.var(axis=-1).mean() / one.mean()) ** (1 / np.log2(growth))) - 1

    @cached_property
    def _goes_on(self) -> np.ndarray:
        return self.step.is_valid & ~self.step.ended

    @cached_property
    def _next_two(self) -> tuple[Batch, Batch]:
        states = take(self.step.states, self._goes_on)
        with suppress(*UNREACHABLE):
            if lanes_of(states):
                return states, self.system.step_alike([states], self.seed)[0].states
        return states, states

    @cached_property
    def _drawn_once(self) -> dict[Input, Node]:
        """The variables that are drawn at the start and then never change, each with its start's formula."""
        states = self.system.model.states
        is_kept = [state.next.inputs == {state.variable} and not state.next.draws for state in states]
        kept = [state for state in itertools.compress(states, is_kept) if state.variable in self.frozen]
        return {state.variable: state.start for state in kept if state.start.draws}

    @cached_property
    def times(self) -> np.ndarray:
        """The last step of each period that `possible` bounds. Under a discount, a late outcome counts for less."""
        last = self.states[TIME].max()
        is_fading = self.system.objective.discount < 1
        return np.unique(np.linspace(0, last, 9)[1:].astype(np.int64) if is_fading else [last])

    @cached_property
    def possible(self) -> dict[Node, Bounds]:
        """Bounds on each node of a step, as (rarities, times, boxes). Each box has other values of the frozen
        variables.
        """
        formulas = self.system.formulas
        leaves = frozenset().union(*(root.inputs for root in formulas.roots))
        known = self._chosen()
        depths = -np.log(RARITIES)[:, None, None]
        known |= {variable: bounds([start], depth=depths)[start] for variable, start in self._drawn_once.items()}
        moving = [leaf for leaf in leaves.difference(known) if leaf.axes or leaf not in self.frozen]
        for variable in leaves.difference(moving, known):
            known[variable] = point(self.states[variable.name][self._distinct_frozen_lanes()])
        met = {leaf: self._met(leaf) for leaf in moving}
        for leaf in moving:
            has_order = leaf.type.kind in (Kind.INT, Kind.REAL)
            room = met[leaf].width * has_order * _STRETCHES[:, None, None]
            known[leaf] = within(Bounds(met[leaf].low - room, met[leaf].high + room), domain_bounds(leaf.domain))
        for _ in range(_NARROWINGS):  # tighten: each state must be reachable in one step from within the bounds
            found = bounds(formulas.roots, known, depths)
            for leaf in formulas.nexts.keys() & met.keys():
                known[leaf] = hull(met[leaf], within(found[formulas.nexts[leaf]], known[leaf]))
        return bounds(formulas.roots, known, depths)

    def _chosen(self) -> dict[Node, Bounds]:
        """Bounds on the actions that the policy chose, and on each formula that reads only actions."""
        roots = self.system.formulas.roots
        known = batch_bounds(roots, self.actions)
        scalars = {leaf: point(self.actions[leaf.name]) for leaf in known if not leaf.axes}
        for node, (low, high) in bounds(roots, scalars).items():
            if node.inputs and node.inputs <= scalars.keys() and not node.draws:
                known[node] = Bounds(np.min(low), np.max(high))
        return known

    def _met(self, leaf: Input) -> Bounds:
        values = np.atleast_2d(1.0 * self.states[leaf.name])
        earliest = self.states[TIME].min()
        parts = [values[:, self.states[TIME] <= max(time, earliest)] for time in self.times]
        return Bounds(np.array([[part.min()] for part in parts]), np.array([[part.max()] for part in parts]))

    def _distinct_frozen_lanes(self) -> np.ndarray:
        values = np.array([1.0 * self.states[variable.name] for variable in self.frozen if not variable.axes])
        return np.sort(np.unique(values, axis=1, return_index=True)[1])[:_MOST_BOXES]

    def extent(self, node: Node) -> Bounds:
        """A node's bounds, as (rarities, times)."""
        shape = len(RARITIES), len(self.times)
        low, high = (np.asarray(end) + np.zeros((*shape, 1)) for end in self.possible[node])
        return Bounds(low.min(axis=2), high.max(axis=2))
