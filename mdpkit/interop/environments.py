"""A model as a Gymnasium environment, single or vector. Both run on the batched simulator."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from mdpkit._support import timing
from mdpkit.codegen.numpy_backend import Batch
from mdpkit.errors import Unsuited, UsageError
from mdpkit.evaluation.problem import Problem
from mdpkit.evaluation.results import Result
from mdpkit.evaluation.rollout import live_starts
from mdpkit.interop.outside_policy import outside_policy
from mdpkit.interop.spaces import NumberedObservations, VectorObservations, actions_of
from mdpkit.interop.starts import StateReader, first_states
from mdpkit.ir.model import TIME
from mdpkit.running import runner
from mdpkit.runtime.batches import take
from mdpkit.runtime.policies import Policy
from mdpkit.solvers.base import Run, Solution

_OBSERVATIONS: dict[str, Any] = {"vector": VectorObservations, "discrete": NumberedObservations}


class _Lanes:
    """What both forms share: a batch of episodes, and the way back from an outside policy to the evaluator."""

    def __init__(
        self, problem: Problem, read: StateReader, lanes: int, max_steps: int | None, observations: str, rescale: bool
    ) -> None:
        if observations not in _OBSERVATIONS:
            raise UsageError(f'`observations` is "vector" or "discrete", not "{observations}"')
        self._problem = problem
        self._read = read
        self._lanes = lanes
        self._max_steps = None if problem.model.objective.horizon else max_steps
        self._observe: Any = _OBSERVATIONS[observations](problem.model)
        self._actions = actions_of(problem, rescale)
        self.observation_names, self.action_names = self._observe.names, self._actions.names
        self._states: Batch = {}
        self._masks: np.ndarray | None = None
        self._is_over = np.ones(lanes, bool)

    def _begin(
        self, generator: np.random.Generator, options: dict[str, Any] | None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        self._states = first_states(self._problem.simulator, self._lanes, generator, self._read, options)
        self._is_over = np.zeros(self._lanes, bool)
        return self._seen(self._is_over)

    def _seen(self, has_ended: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        self._masks = self._actions.masks(self._states, has_ended)
        return self._observe(self._states), {} if self._masks is None else {"action_mask": self._masks.astype(np.int8)}

    def _advance(self, chosen: Any, generator: np.random.Generator) -> tuple[Any, ...]:
        """A lane whose episode is over starts another, and ignores its action."""
        if not self._states:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        model = self._problem.model
        simulator = self._problem.simulator
        is_over = self._is_over
        chosen = self._actions.checked(chosen, self._lanes)
        live = np.flatnonzero(~is_over) if is_over.any() else slice(None)
        following = {name: values.copy() for name, values in self._states.items()}
        terms = np.zeros((len(model.terms), self._lanes))
        forbidden, terminated = np.zeros((2, self._lanes), bool)
        if not is_over.all():
            states = take(self._states, live)
            masks = None if self._masks is None else self._masks[live]
            actions, forbidden[live] = self._actions.taken(states, chosen[live], masks, generator)
            step = simulator.step(states, actions, generator)
            terminated[live] = simulator.has_ended(step.states)
            for row, values in zip(terms, step.terms, strict=True):
                row[live] = values.sum(axis=0) if values.ndim == 2 else values
            for name, values in step.states.items():
                following[name][..., live] = values
        if is_over.any():
            for name, values in live_starts(simulator, int(is_over.sum()), generator).items():
                following[name][..., is_over] = values
        truncated = ~terminated & (following[TIME] >= (self._max_steps or np.inf))
        self._states = following
        self._is_over = terminated | truncated
        signs = np.array([{"reward": 1.0, "cost": -1.0}.get(term.keyword, 0.0) for term in model.terms])
        observations, info = self._seen(terminated)
        info |= {
            "forbidden": forbidden,
            "terms": {term.name: row for term, row in zip(model.terms, terms, strict=True)},
        }
        return observations, signs @ terms, terminated, truncated, info

    def _current_masks(self) -> np.ndarray:
        if not self._states:
            raise gymnasium.error.ResetNeeded("call reset() before action_masks()")
        if self._masks is None:
            raise Unsuited("real actions have no masks; info['forbidden'] says when one was replaced")
        return self._masks.copy()

    def as_policy(self, agent: Any, is_random: bool = False) -> Policy:
        """`agent` maps a batch of (observations, masks) to actions, or has Stable-Baselines3's `predict`."""
        return outside_policy(agent, is_random, self._observe, self._actions)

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


class Environment(_Lanes, gymnasium.Env):
    def __init__(
        self, problem: Problem, read: StateReader, max_steps: int | None, observations: str, rescale: bool
    ) -> None:
        super().__init__(problem, read, 1, max_steps, observations, rescale)
        self.observation_space, self.action_space = self._observe.space, self._actions.space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        gymnasium.Env.reset(self, seed=seed)
        observations, info = self._begin(self.np_random, options)
        return observations[0], _first_lane(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._is_over[0]:
            raise gymnasium.error.ResetNeeded("no episode is running; call reset()")
        observations, payoffs, terminated, truncated, info = self._advance(action, self.np_random)
        return observations[0], float(payoffs[0]), bool(terminated[0]), bool(truncated[0]), _first_lane(info)

    def action_masks(self) -> np.ndarray:
        return self._current_masks()[0]


class VectorEnvironment(_Lanes, VectorEnv):
    def __init__(
        self, problem: Problem, read: StateReader, lanes: int, max_steps: int | None, observations: str, rescale: bool
    ) -> None:
        super().__init__(problem, read, lanes, max_steps, observations, rescale)
        self.num_envs = lanes
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self.single_observation_space, self.single_action_space = self._observe.space, self._actions.space
        self.observation_space = batch_space(self.single_observation_space, lanes)
        self.action_space = batch_space(self.single_action_space, lanes)

    def _flagged(self, info: dict[str, Any]) -> dict[str, Any]:
        """Gymnasium's wrappers look under `_key` for the lanes that have `key`."""
        own = {name: self._flagged(part) if isinstance(part, dict) else part for name, part in info.items()}
        return {f"_{name}": np.ones(self.num_envs, bool) for name in info} | own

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
