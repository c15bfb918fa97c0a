"""A model with its compiled forms, which solvers and the evaluator share. Each is made when it is first used."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from mdpkit.ir.model import Model
from mdpkit.planning.store import TableStore
from mdpkit.runtime.actions import ActionSpace
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.simulator import Simulator
from mdpkit.runtime.team import Team

_PURPOSES = ("learning", "evaluation", "rollout", "display")


def seed_for(seed: int, purpose: str) -> np.random.SeedSequence:
    """No two seeds, and no two purposes, share a stream."""
    return np.random.SeedSequence(seed, spawn_key=(_PURPOSES.index(purpose),))


class Origin(Protocol):
    """What read the model. It gives a solver the things that lie outside the model itself."""

    def with_params(self, changes: Mapping[str, Any]) -> "Problem": ...

    def saved_policy(self, folder: str, problem: "Problem") -> Policy: ...


class Problem:
    def __init__(self, model: Model, origin: Origin | None = None) -> None:
        self.model, self.origin = model, origin

    @cached_property
    def actions(self) -> ActionSpace:
        """Raises `Unsuited` if the joint actions cannot be listed."""
        return ActionSpace(self.model)

    @cached_property
    def team(self) -> Team:
        """Of a model with agents. Raises `Unsuited` if an agent's own actions cannot be listed."""
        return Team(self.model)

    @cached_property
    def simulator(self) -> Simulator:
        return Simulator(self.model)

    @cached_property
    def tables(self) -> TableStore:
        """Raises `Unsuited` if a state is real and has no `bins`."""
        return TableStore(self.model, self.actions)
