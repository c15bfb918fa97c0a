"""When a simulated run has gone far enough to stand for the whole of it."""

import math

import numpy as np

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.ir.model import Model, Objective
from mdpkit.ir.nodes import Input
from mdpkit.ir.types import Kind

_FADED = 1e-4  # the share of a discounted sum that may be left out
_FADES_AT_MOST = 8  # times the steps after which the discount alone has faded
_LONGEST_EPISODE = 1 << 17
_FIRST_LOOK = 2048


def usual_length(objective: Objective) -> float:
    fades = math.log(_FADED) / math.log(max(objective.discount, 1e-9)) + 1 if objective.discount < 1 else math.inf
    return objective.horizon if objective.horizon and objective.horizon <= _FADES_AT_MOST * fades else fades


class Cutoff:
    """Cuts off episodes that do not end by themselves. `left_out` is then about what each of them had still to earn,
    and infinite if the payoffs show no sign of adding up.
    """

    def __init__(self, model: Model) -> None:
        self._objective, self._names = model.objective, [variable.name for variable in model.variables]
        self._usual, self.left_out = usual_length(model.objective), 0.0
        self.watches = self._usual != model.objective.horizon
        self._block = max(4, int(self._usual // 4)) if math.isfinite(self._usual) else _FIRST_LOOK // 2
        self._sizes = [0.0]  # of the weighed payoffs, block by block
        self._states: list[np.ndarray] = []

    def is_reached(self, time: int, states: Batch, size: float) -> bool:
        """`size` is the mean size of the weighed payoffs of the step that led to `time`."""
        self._sizes[-1] += size
        if time % self._block:
            return False
        is_reached = self._has_faded(time) if self._objective.discount < 1 else self._has_rested(time, states)
        self._sizes.append(0.0)
        return is_reached

    def _has_faded(self, time: int) -> bool:
        if time < self._usual - self._block / 2 or len(self._sizes) < 2:
            return False
        (before, last), earned = self._sizes[-2:], sum(self._sizes)
        ratio = max(last / before if before else float(last > 0), self._objective.discount**self._block)
        self.left_out = last * ratio / (1 - ratio) if ratio < 1 else math.inf
        if time < _FADES_AT_MOST * self._usual:
            return earned > 0 and self.left_out <= 3 * _FADED * earned
        if math.isinf(self.left_out) and last <= _FADED * earned:
            self.left_out = last
        return True

    def _has_rested(self, time: int, states: Batch) -> bool:
        now = [states[name] for name in self._names]
        is_still = bool(self._states or not now) and all(map(np.array_equal, now, self._states))
        self._states, is_paying = now, any(self._sizes[len(self._sizes) // 2 :])
        self.left_out = math.inf if is_paying else 0.0
        return time >= _LONGEST_EPISODE or (time >= _FIRST_LOOK and is_still and not is_paying)


def _paying_variables(model: Model) -> list[Input]:
    """The numbers in the state that can reach a term or a requirement. A mere counter cannot."""
    read = model.allowed.inputs.union(*(term.node.inputs for term in model.terms))
    while (wider := read.union(*(state.next.inputs for state in model.states if state.variable in read))) != read:
        read = wider
    return [
        variable for variable in model.variables if variable in read and variable.type.kind in (Kind.INT, Kind.REAL)
    ]


def is_creeping(model: Model, earlier: Batch, later: Batch) -> bool:
    """Whether the state is still on its way somewhere, so that the payoffs may yet change."""
    for variable in _paying_variables(model):
        moved = np.atleast_2d(later[variable.name] - earlier[variable.name]).mean(axis=0)
        if abs(moved.mean()) > 5 * moved.std() / math.sqrt(len(moved)) + 1e-12 * np.abs(later[variable.name]).max():
            return True
    return False
