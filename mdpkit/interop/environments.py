"""A model as a Gymnasium environment, single or vector."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from mdpkit._support import timing
from mdpkit.errors import Unsuited, UsageError
from mdpkit.evaluation.problem import Problem
from mdpkit.evaluation.results import Result
from mdpkit.interop.outside_policy import outside_policy
from mdpkit.interop.spaces import GymActions, NumberedObservations, VectorObservations
from mdpkit.running import runner
from mdpkit.runtime.batches import take
from mdpkit.runtime.environment import StateReader, VectorEnvironment
from mdpkit.runtime.policies import Policy
from mdpkit.solvers.base import Run, Solution

_OBSERVATIONS: dict[str, Any] = {"vector": VectorObservations, "discrete": NumberedObservations}


class _Adapter:
    """What both forms share: Gymnasium's values for ours, and the way back from an outside policy to the evaluator."""

    def __init__(
        self, problem: Problem, read: StateReader, lanes: int, max_steps: int | None, observations: str, rescale: bool
    ) -> None:
        if observations not in _OBSERVATIONS:
            raise UsageError(f'`observations` is "vector" or "discrete", not "{observations}"')
        model = problem.model
        self._problem = problem
        self._read = read
        self._encode = _OBSERVATIONS[observations](model, problem.observations.features)
        self._actions = GymActions(problem, rescale)
        self.observation_names = self._encode.names
        self.action_names = self._actions.names
        spaces = problem.observations, self._actions.inner
        max_steps = None if model.objective.horizon else max_steps
        self._inner = VectorEnvironment(problem.simulator, lanes, np.random.default_rng(), spaces, max_steps)
        self._columns = {term.name: model.columns_of(term.name) for term in model.terms}

    def _begin(self, generator: np.random.Generator, options: dict[str, Any] | None) -> tuple[Any, dict[str, Any]]:
        inner = self._inner
        inner.generator = generator
        given = (options or {}).get("state")
        inner.reset(states=None if given is None else take(self._read(given), np.zeros(inner.lanes, np.int64)))
        return self._seen()

    def _seen(self) -> tuple[np.ndarray, dict[str, Any]]:
        masks = self._actions.shown_masks(self._inner.masks())
        return self._encode(self._inner.observations()), {} if masks is None else {"action_mask": masks.astype(np.int8)}

    def _advance(self, chosen: Any, generator: np.random.Generator) -> tuple[Any, ...]:
        """A lane whose episode is over starts another, and ignores its action."""
        inner = self._inner
        if not inner.states:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        inner.generator = generator
        was_over = inner.is_over
        choices, is_outside = self._actions.choices(chosen, inner.lanes)
        feedback = inner.step(choices)
        inner.reset(was_over)
        observations, info = self._seen()
        info["forbidden"] = feedback.forbidden[0] | (is_outside & ~was_over)
        info["terms"] = {name: feedback.terms[columns].sum(axis=0) for name, columns in self._columns.items()}
        return observations, feedback.rewards[0], feedback.terminated.copy(), feedback.truncated.copy(), info

    def _current_masks(self) -> np.ndarray:
        if not self._inner.states:
            raise gymnasium.error.ResetNeeded("call reset() before action_masks()")
        if (masks := self._actions.shown_masks(self._inner.masks())) is None:
            raise Unsuited("real actions have no masks; info['forbidden'] says when one was replaced")
        return masks

    def as_policy(self, agent: Any, is_random: bool = False) -> Policy:
        """`agent` maps a batch of (observations, masks) to actions, or has Stable-Baselines3's `predict`."""
        return outside_policy(agent, is_random, self._problem.observations, self._encode, self._actions)

    def evaluate(self, agent: Any, is_random: bool = False, seed: int = 0) -> Result:
        """Scores an outside policy as mdpkit scores its own: exactly where it can, and beside the optimum."""
        with timing.stopwatch() as watch, timing.phase("evaluate"):
            result = runner.scored(self._problem, "outside", Solution(self.as_policy(agent, is_random), 0), Run(seed))
        return replace(result, seconds=dict(watch.seconds))


def _first_lane(info: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _first_lane(part) if isinstance(part, dict) else part[0] if part.ndim > 1 else part[0].item()
        for name, part in info.items()
    }


class GymEnvironment(_Adapter, gymnasium.Env):
    def __init__(
        self, problem: Problem, read: StateReader, max_steps: int | None, observations: str, rescale: bool
    ) -> None:
        super().__init__(problem, read, 1, max_steps, observations, rescale)
        self.observation_space = self._encode.space
        self.action_space = self._actions.space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        gymnasium.Env.reset(self, seed=seed)
        observations, info = self._begin(self.np_random, options)
        return observations[0], _first_lane(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self._inner.states or self._inner.is_over[0]:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset()")
        observations, payoffs, terminated, truncated, info = self._advance(action, self.np_random)
        return observations[0], float(payoffs[0]), bool(terminated[0]), bool(truncated[0]), _first_lane(info)

    def action_masks(self) -> np.ndarray:
        return self._current_masks()[0]


class GymVectorEnvironment(_Adapter, VectorEnv):
    def __init__(
        self, problem: Problem, read: StateReader, lanes: int, max_steps: int | None, observations: str, rescale: bool
    ) -> None:
        super().__init__(problem, read, lanes, max_steps, observations, rescale)
        self.num_envs = lanes
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space = self._encode.space
        self.single_action_space = self._actions.space
        self.observation_space = batch_space(self.single_observation_space, lanes)
        self.action_space = batch_space(self.single_action_space, lanes)

    def _flagged(self, info: dict[str, Any]) -> dict[str, Any]:
        """Gymnasium's wrappers look under `_key` for the lanes that have `key`."""
        flagged = {name: self._flagged(part) if isinstance(part, dict) else part for name, part in info.items()}
        return {f"_{name}": np.ones(self.num_envs, bool) for name in info} | flagged

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if not (seed is None or isinstance(seed, int | np.integer)) or "reset_mask" in (options or {}):
            raise UsageError("all lanes share one stream and are reset together, so reset() takes one seed and no mask")
        VectorEnv.reset(self, seed=None if seed is None else int(seed))
        observations, info = self._begin(self.np_random, options)
        return observations, self._flagged(info)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, payoffs, terminated, truncated, info = self._advance(actions, self.np_random)
        return observations, payoffs, terminated, truncated, self._flagged(info)

    def action_masks(self) -> np.ndarray:
        return self._current_masks()
