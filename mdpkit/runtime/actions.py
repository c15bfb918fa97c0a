"""The joint actions of a model, numbered, and which of them each state allows."""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from mdpkit.codegen.numpy_backend import Kernel
from mdpkit.codegen.randomness import position_among
from mdpkit.errors import ModelError, Unsuited
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import substitute
from mdpkit.ir.expressions.nodes import (
    Array,
    Const,
    Data,
    Element,
    Fails,
    Index,
    Input,
    Locate,
    Node,
    Pick,
    Reduce,
    Sample,
)
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.types import Batch, FiniteSet, Kind, ends_of, listed, positions
from mdpkit.runtime import faults
from mdpkit.runtime.allowed_combinations import allowed_combinations
from mdpkit.runtime.arrays import NUMPY, namespace_of
from mdpkit.runtime.batches import chunks, lanes_of, one_lane, take
from mdpkit.runtime.spaces import ActionSpace, or_first_allowed

MOST_ACTIONS = 1 << 20
FEW_JOINT_ACTIONS = 4096
_WORTH_PRUNING = 1 << 16
_RANDOM = "(random)"  # the label of a draw
_FEW_PAIRS = 1 << 20
_FEW_REAL_DRAWS = 2  # interference ties them together, and each then multiplies the work of integrating
_MASK_TABLE_ENTRIES = 1 << 18


def count_combinations(variables: Iterable[Input]) -> float:
    """How many `all_combinations` would list. It is infinite if some variable has no list of values."""
    grids = [(listed(variable.domain), variable.size) for variable in variables]
    if sum(math.inf if grid is None else size * math.log2(len(grid)) for grid, size in grids) > 1000:
        return math.inf
    return math.prod(float(len(grid or "")) ** size for grid, size in grids)


def count_joint_actions(model: Model) -> float:
    return count_combinations(model.actions)


def has_large_joint_space(model: Model) -> bool:
    """Whether the agents' joint table is so large that only an exact solver, when asked, may try to build it."""
    if not model.agents:
        return False
    state_bits = sum(
        variable.size * math.log2(len(grid)) for variable in model.variables if (grid := listed(variable.domain))
    )
    draws = frozenset().union(*(node.draws for node in model.step_outputs))
    reals = sum(math.prod(draw.array_shape) for draw in draws if draw.type.kind is Kind.REAL)
    count = count_joint_actions(model)
    return reals > _FEW_REAL_DRAWS or count > FEW_JOINT_ACTIONS or state_bits > math.log2(_FEW_PAIRS / count)


def refuse_unlisted(model: Model, actions: Iterable[Input]) -> None:
    for action in actions:
        if listed(action.domain) is None:
            low, high = ends_of(action.domain)
            remedy = "`bins`" if math.isfinite(high - low) else "a range, or `bins`"
            fix = f"give it {remedy}, or let `solve` pick a learner"
            raise Unsuited(f"the action `{action.name}` has no list of values; {fix}", model.place_of(action))


def all_combinations(variables: list[Input]) -> tuple[dict[str, np.ndarray], int]:
    """A batch of every joint value of some finite variables. The last element of the last one varies fastest."""
    grids = [grid for variable in variables if (grid := listed(variable.domain)) is not None]
    count = math.prod(len(grid) ** variable.size for grid, variable in zip(grids, variables, strict=True))
    batch = {}
    rest = np.arange(count)
    for variable, grid in reversed(list(zip(variables, grids, strict=True))):
        digits = np.empty((variable.size, count), np.int64)
        for element in reversed(range(variable.size)):
            rest, digits[element] = np.divmod(rest, len(grid))
        batch[variable.name] = grid.members_at(digits if variable.axes else digits[0])
    return batch, count


class JointActions(ActionSpace):
    """A choice is a joint action's number. Those that no state could allow are left out of the numbering."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.has_masks = bool(model.requirements)
        refuse_unlisted(model, model.actions)
        count = count_joint_actions(model)
        is_pruned = count > MOST_ACTIONS or (count > _WORTH_PRUNING and model.requirements)
        combinations = allowed_combinations(model, MOST_ACTIONS) if is_pruned else None
        if combinations is None and count <= MOST_ACTIONS:
            combinations = all_combinations(list(model.actions))
        if combinations is None:
            largest = max(model.actions, key=lambda action: action.size * math.log(len(listed(action.domain) or "")))
            message = f"there are more than {MOST_ACTIONS:,} joint actions, too many to list"
            notes = ["the agents can still learn, each by itself: try `solve('qlearning')` or `solve('ddqn')`"]
            raise Unsuited(message, model.place_of(largest), notes if model.agents and not model.constraints else [])
        self.columns, self.count = combinations
        rules = [rule.test for rule in model.requirements if all(leaf.role == "action" for leaf in rule.test.inputs)]
        possible = build.both(*(build.either(Fails(test), test) for test in rules))
        (kept,) = Kernel([possible])(self.columns, self.count)
        if kept.any():
            self.columns = take(self.columns, kept)
            self.count = int(kept.sum())
        self._test = Kernel([model.allowed, Fails(model.allowed)])
        self._read = [
            leaf for leaf in (*model.variables, model.time) if leaf is not None and leaf in model.allowed.inputs
        ]
        self._sets = [leaf.domain for leaf in self._read if isinstance(leaf.domain, FiniteSet) and not leaf.axes]

    def values(self, numbers: np.ndarray) -> Batch:
        xp = namespace_of(numbers)
        return {name: xp.take(xp.constant(column), numbers, -1) for name, column in self.columns.items()}

    def by_number(self, number: Node) -> dict[Input, Node]:
        """Each action of the model, as a formula of a joint action's number."""
        chosen: dict[Input, Node] = {}
        for action in self._model.actions:
            column = self.columns[action.name]
            _, indices = build.each_element(action)
            table = Data(column.T, (positions(self.count), *action.axes), action.type.symbols)
            value = Element(table, number, *map(build.position_of, indices))
            if not indices and column.dtype.kind == "i" and not action.type.symbols and (np.diff(column) == 1).all():
                value = build.apply("+", number, int(column[0]))
            chosen[action] = Array(value, *indices) if indices else value
        return chosen

    def allows(self, number: Node) -> Node:
        """Whether the state allows a joint action, as a formula of its number."""
        return substitute([self._model.allowed], self.by_number(number))[0]

    def label(self, number: int) -> str:
        return faults.show_values(self._model.actions, one_lane(self.columns, number))

    def verdicts(self, states: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Which actions are allowed, as (actions, lanes), and the lanes that are in error: a test fails, or none is."""
        if self._table is None:
            return self._computed(states, lanes_of(states))
        rows = self._rows(states)
        xp = namespace_of(rows)
        return xp.take(xp.constant(self._table[0]), rows, 1), xp.take(xp.constant(self._table[1]), rows, 0)

    def allowed(self, states: Batch) -> np.ndarray:
        allowed, in_error = self.verdicts(states)
        namespace_of(in_error).check(in_error, lambda lane: self.error_in(one_lane(states, lane)))
        return allowed

    def masks(self, states: Batch) -> np.ndarray:
        xp = namespace_of(states[TIME])
        if not self.has_masks:
            return xp.broadcast_to(xp.flags((), True), (1, lanes_of(states), self.count))
        return xp.cast(self.allowed(states).T, xp.bool)[None]

    def decode(
        self, states: Batch, choices: np.ndarray, masks: np.ndarray, generator: np.random.Generator
    ) -> tuple[Batch, np.ndarray]:
        numbers = or_first_allowed(choices, masks) if self.has_masks else choices
        return self.values(numbers[0]), numbers != choices

    def draw_allowed(self, states: Batch, generator: np.random.Generator) -> np.ndarray:
        """One of each lane's allowed actions, all equally likely."""
        uniform = generator.random(lanes_of(states))
        if self._allowed_first is None:
            return position_among(self.allowed(states), uniform)
        rows = self._rows(states)
        counts, ranked = self._allowed_first
        ranks = np.multiply(uniform, counts.take(rows), uniform).astype(np.int64)
        return ranks if ranked is None else ranked.take(rows * self.count + ranks)

    def any_allowed(self) -> Node:
        """`draw_allowed` as a formula."""
        if self._allowed_first is None or self._allowed_first[1] is not None:
            counted, number = (Index("number", positions(self.count)) for _ in range(2))
            allowed = Reduce("sum", Const(1.0), self.allows(counted), counted)
            return Pick(build.apply("/", self.allows(number), allowed), number, _RANDOM, ())
        counts = self._allowed_first[0].astype(np.int64)
        at = [Locate(leaf, members) for leaf, members in zip(self._read, self._sets, strict=True)]
        count = Element(Data(counts, tuple(self._sets)), *at) if at else Const(int(counts[0]))
        return Sample("position", _RANDOM, (count,), ())

    def error_in(self, state: dict[str, Any]) -> ModelError:
        repeated = {name: np.repeat(np.array(value)[..., None], self.count, axis=-1) for name, value in state.items()}
        _, failed = self._test({**repeated, **self.columns}, self.count)
        if failed.any():
            return faults.explain(
                self._model, [self._model.allowed], state | one_lane(self.columns, int(failed.argmax()))
            )
        return faults.no_action(self._model, state, [one_lane(self.columns, n) for n in range(min(self.count, 200))])

    def _computed(self, states: Batch, lanes: int) -> tuple[np.ndarray, np.ndarray]:
        xp = namespace_of(states.get(TIME))
        allowed = xp.flags((self.count, lanes), False)
        failed = xp.flags((lanes,), False)
        if (
            lanes >= 512 and xp is NUMPY
        ):  # wide enough that one call for each action costs less than repeating the states
            for part in chunks(lanes, self._test.width):
                inputs = take(states, part)
                for number in range(self.count):
                    action = take(self.columns, slice(number, number + 1))
                    allowed[number, part], fails = self._test(inputs | action, part.stop - part.start)
                    failed[part] |= fails
            return allowed, failed | ~allowed.any(axis=0)
        for part in chunks(lanes, self._test.width * self.count):
            size = part.stop - part.start
            pairs = xp.arange(self.count * size, device=xp.device)
            numbers, lanes_of_part = pairs // size, pairs % size
            inputs = take({leaf.name: states[leaf.name] for leaf in self._read}, lanes_of_part + part.start)
            tests, fails = xp.kernel(self._test)({**inputs, **self.values(numbers)}, len(numbers))
            allowed[:, part] = tests.reshape(self.count, -1)
            failed[part] = fails.reshape(self.count, -1).any(axis=0)
        return allowed, failed | ~allowed.any(axis=0)

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The masks for every joint value of the states that the requirements read, if those are few."""
        if len(self._sets) < len(self._read) or math.prod(map(len, self._sets)) * self.count > _MASK_TABLE_ENTRIES:
            return None
        return self._computed(*all_combinations(self._read))

    @cached_property
    def _allowed_first(self) -> tuple[np.ndarray, np.ndarray | None] | None:
        """For each row of the table, how many actions it allows, and which unless they are always the first ones.

        None if a row could be in error.
        """
        if self._table is None or self._table[1].any():
            return None
        ranked = np.argsort(~self._table[0].T, axis=1, kind="stable")
        return self._table[0].sum(axis=0).astype(float), None if (ranked == np.arange(self.count)).all() else ranked

    def _rows(self, states: Batch) -> np.ndarray:
        xp = namespace_of(states.get(TIME))
        rows = None
        for leaf, members in zip(self._read, self._sets, strict=True):
            digits = xp.positions(members, states[leaf.name])
            rows = digits if rows is None else rows * len(members) + digits
        return xp.zeros_like(states[TIME], dtype=xp.int64) if rows is None else rows


def check_same_actions(trained: JointActions, given: JointActions) -> None:
    """For a policy that knows its actions only by their numbers."""
    columns = given.columns
    is_same = trained.columns.keys() == columns.keys() and all(
        np.array_equal(values, columns[name]) for name, values in trained.columns.items()
    )
    if not is_same:
        raise Unsuited("this policy was made for other actions than the model has here")
