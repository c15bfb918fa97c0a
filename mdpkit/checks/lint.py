"""The warnings that need values. Those that need only the text are in `Model.warnings`."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from mdpkit.codegen.numpy_backend import Kernel
from mdpkit.errors import ModelWarning, Unsuited
from mdpkit.exact.store import TableStore
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.nodes import Fails, Input, Node
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.types import Batch, FiniteSet, listed
from mdpkit.runtime.actions import JointActions, all_combinations, count_combinations, has_large_joint_space
from mdpkit.runtime.batches import lanes_of, take

_MOST_PAIRS = 200_000
_TABLE_BYTES = 2e8
_SHOWN_VALUES = 5


def value_warnings(model: Model, reached: Batch | None = None) -> list[ModelWarning]:
    """An action that is never allowed.

    A small finite model is judged on the states that it can reach, and an error in one of them is raised; pass those
    if they are known. Any other is judged on every value of the variables read, if those are few.
    """
    if not model.requirements or has_large_joint_space(model):
        return []
    try:
        actions = JointActions(model)
    except Unsuited:
        return []
    return list(_never_allowed(model, actions, _reachable(model, actions, reached)))


def _count(variables: Sequence[Input]) -> float:
    """Their joint values. Those of a real are endless, even if it has bins."""
    return count_combinations(variables) if all(isinstance(each.domain, FiniteSet) for each in variables) else math.inf


def _reachable(model: Model, actions: JointActions, reached: Batch | None) -> Batch | None:
    variables = [*model.variables, *([model.time] if model.time is not None and model.reads_time else [])]
    if model.has_real_state or (lanes_of(reached) if reached else _count(variables)) * actions.count > _MOST_PAIRS:
        return None
    try:
        return reached or TableStore(model, actions).reachable_states(_TABLE_BYTES)
    except Unsuited:
        return None


def _pairs(test: Node, actions: JointActions, states: Batch | None) -> Batch | None:
    """Every action in these states, or else in every state that the test can tell apart. None if they are too many."""
    if states is None:
        variables = sorted((leaf for leaf in test.inputs if leaf.role != "action"), key=lambda leaf: leaf.name)
        if _count(variables) * actions.count > _MOST_PAIRS:
            return None
        batch, lanes = all_combinations(variables)
        states = {TIME: np.zeros(lanes, np.int64)} | batch
    owners, numbers = np.divmod(np.arange(lanes_of(states) * actions.count), actions.count)
    return {**take(states, owners), **actions.values(numbers)}


def _never_allowed(model: Model, actions: JointActions, reachable: Batch | None) -> Iterator[ModelWarning]:
    for test in (build.both(build.apply("not", model.terminal), model.allowed), model.allowed):
        if (pairs := _pairs(test, actions, reachable)) is not None:
            break
    else:
        return
    holds, failed = Kernel([test, Fails(test)])(pairs, lanes_of(pairs))
    taken = holds & ~failed
    for action in model.actions if taken.any() else ():
        grid = listed(action.domain)
        assert grid is not None
        if never := grid.values[~np.isin(grid.values, pairs[action.name][..., taken])].tolist():
            shown = ", ".join(map(action.domain.show, never[:_SHOWN_VALUES]))
            more = f" and {len(never) - _SHOWN_VALUES:,} more" if len(never) > _SHOWN_VALUES else ""
            yield ModelWarning(f"`{action.name} = {shown}`{more}: this action is never allowed", model.place_of(action))
