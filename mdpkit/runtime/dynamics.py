"""A model's starts, endings and masks, compiled for one environment. The time is one more state variable.

The tabular learners and the exported environments each add their own step to this.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from mdpkit.codegen.jit import fused
from mdpkit.codegen.numba_backend import NumbaModule
from mdpkit.errors import ModelError
from mdpkit.ir.analysis.interpreter import Outcomes
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.nodes import Const, Input, Node
from mdpkit.ir.model import Model
from mdpkit.ir.types import Batch, Interval, Kind
from mdpkit.runtime import faults
from mdpkit.runtime.agents import ALLOWED, BROKEN

MOST_TERMINAL_STARTS = 250_000  # in a row, after which no episode is taken ever to begin
RUNNING, START_FAILED, STEP_FAILED, STATE_FAILED, NO_ACTION = range(5)  # a loop's status; it may add more values

_MASK = """

from mdpkit.runtime.dynamics import MaskSlots, make_mask

mask = make_mask(judge, {slots})
"""


class Masking(NamedTuple):
    """Which numbered actions the agents may take, as a formula."""

    candidate: Input  # the number of an action
    verdicts: Node  # on the candidate, for each agent
    actions: int
    error_in: Callable[[dict[str, Any]], ModelError]


class MaskSlots(NamedTuple):
    """Places in the integer memory, and the shape of the masks."""

    verdicts: int
    masks: int
    agents: int
    actions: int


class Dynamics:
    """Its `module` has the functions `start` and `ending`, and the state at the head of its memory."""

    def __init__(self, model: Model, wraps_time: bool = False) -> None:
        """If it `wraps_time`, the horizon ends nothing, and only sets the time back to 0."""
        self._model = model
        starts = model.starts
        self.nexts = model.nexts
        if wraps_time and model.time is not None:
            horizon = Const(model.objective.horizon or 0, tunable=True)
            self.nexts[model.time] = build.apply("%", self.nexts[model.time], horizon)
        self.variables = list(starts)
        self.module = NumbaModule()
        cells = [self.module.variable(variable) for variable in starts]
        self.state_reals = sum(cell.size for cell in cells if cell.kind is Kind.REAL)
        self.state_ints = sum(cell.size for cell in cells) - self.state_reals
        self.module.define("start", stores=starts)
        self.module.define("ending", [model.terminal if wraps_time else model.has_ended])

    def define_mask(self, masking: Masking | None) -> MaskSlots:
        """Adds the function `mask`, which fills in the masks as (agents, actions)."""
        module = self.module
        if masking is None:
            module.define("mask", arguments=[Input("(has ended)", "internal", Interval(Kind.INT))])
            return MaskSlots(0, 0, 0, 0)
        verdicts = Input("(verdicts)", "internal", Interval(Kind.INT), masking.verdicts.axes)
        masks = module.memory.reserve(Kind.INT, verdicts.size * masking.actions)
        module.define("judge", stores={verdicts: masking.verdicts}, arguments=[masking.candidate])
        slots = MaskSlots(int(module.variable(verdicts).first), int(masks.first), verdicts.size, masking.actions)
        module.source += _MASK.format(slots=slots)
        return slots

    def read(self, variables: Sequence[Input], ints: np.ndarray, reals: np.ndarray) -> Batch:
        """Their values in this memory, as a batch of one."""
        return {variable.name: self.module.read(variable, ints, reals) for variable in variables}

    def outcomes(self, ints: np.ndarray, reals: np.ndarray) -> Outcomes:
        """Of the last draws, to replay a failure."""
        return partial(self.module.outcome, ints, reals)

    def start_error(self, ints: np.ndarray, reals: np.ndarray) -> ModelError:
        starts = [state.start for state in self._model.states]
        return faults.explain(self._model, starts, {}, self.outcomes(ints, reals))


def make_mask(judge: Any, slots: MaskSlots) -> Any:
    verdicts, masks, agents, count = slots

    @fused
    def mask(ints: np.ndarray, reals: np.ndarray, generator: Any, has_ended: bool) -> bool:
        """Says whether every test has a value and every agent an action. A terminal state allows everything."""
        is_valid = True
        for candidate in range(count):
            if not has_ended:
                judge(ints, reals, generator, candidate)
            for agent in range(agents):
                verdict = ALLOWED if has_ended else ints[uint64(verdicts + agent)]
                ints[uint64(masks + agent * count + candidate)] = verdict == ALLOWED
                is_valid &= verdict != BROKEN
        for agent in range(agents):
            allowed = 0
            for candidate in range(count):
                allowed += ints[uint64(masks + agent * count + candidate)]
            is_valid &= allowed > 0
        return is_valid

    return mask
