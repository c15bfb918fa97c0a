"""One step of one environment, as it is compiled together with a model's functions."""

from typing import Any, NamedTuple

import numpy as np
from numba import int64, types, uint64
from numba.experimental import structref

from mdpkit.codegen.jit import cached, fused
from mdpkit.codegen.scalar_ops import RANDOM_STATE
from mdpkit.runtime.agents import ALLOWED, BROKEN

# Where a call begins: with a new state, or the one in memory; with choices, or the model's own actions.
DRAW_START, GIVEN_START, CHOICES, ACTIONS = range(4)
# How it ends.
RUNNING, ENDED, START_FAILED, UNDECODED, STEP_FAILED, STATE_FAILED, NO_ACTION = range(7)


@structref.register
class _HolderType(types.StructRef):
    pass


class Holder(structref.StructRefProxy):
    """A generator in the form that compiled code reads. To convert it on each call would take longer than the step."""


structref.define_proxy(Holder, _HolderType, ["generator"])


@cached
def hold(generator: np.random.Generator) -> Holder:
    return Holder(generator)


class Slots(NamedTuple):
    """Places in the integer memory, and the shape of the masks. `actions` is 0 if nothing can be forbidden."""

    verdicts: int
    masks: int
    agents: int
    actions: int


def _make_mask(judge: Any, slots: Slots) -> Any:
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
        for agent in range(agents if count else 0):
            allowed = 0
            for candidate in range(count):
                allowed += ints[uint64(masks + agent * count + candidate)]
            is_valid &= allowed > 0
        return is_valid

    return mask


def make_advance(start: Any, decode: Any, step: Any, ending: Any, observe: Any, judge: Any, slots: Slots) -> Any:
    mask = _make_mask(judge, slots)

    @fused
    def arrive(ints: np.ndarray, reals: np.ndarray, generator: Any) -> int:
        has_ended, is_valid = ending(ints, reals, generator)
        if not is_valid:
            return STATE_FAILED
        if not mask(ints, reals, generator, has_ended):
            return NO_ACTION
        if not (observe(ints, reals, generator) or has_ended):
            return STATE_FAILED
        return ENDED if has_ended else RUNNING

    @fused
    def advance(ints: np.ndarray, reals: np.ndarray, generator: Any, stage: int) -> int:
        if stage in (DRAW_START, GIVEN_START):
            ints[RANDOM_STATE] = int64(generator.random() * 2.0**63)
        if stage == DRAW_START and not start(ints, reals, generator):
            return START_FAILED
        if stage == CHOICES:
            is_decoded, is_valid = decode(ints, reals, generator)
            if not (is_decoded and is_valid):
                return UNDECODED
        if stage in (CHOICES, ACTIONS) and not step(ints, reals, generator):
            return STEP_FAILED
        return arrive(ints, reals, generator)

    return advance
