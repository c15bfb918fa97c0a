"""The state in which an environment's `reset` leaves it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.evaluation.rollout import live_starts
from mdpkit.runtime.batches import take
from mdpkit.runtime.simulator import Simulator

StateReader = Callable[[Mapping[str, Any]], Batch]  # from a state as a user writes it, to a batch of one lane


def first_states(
    simulator: Simulator,
    lanes: int,
    generator: np.random.Generator,
    read: StateReader,
    options: Mapping[str, Any] | None,
) -> Batch:
    if options and "state" in options:
        return take(read(options["state"]), np.zeros(lanes, np.int64))
    return live_starts(simulator, lanes, generator)
