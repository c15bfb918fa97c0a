"""A model with agents as a PettingZoo parallel environment."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import error, spaces
from pettingzoo import ParallelEnv

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.errors import ModelError, Unsuited, UsageError
from mdpkit.evaluation.problem import Problem
from mdpkit.interop.spaces import VectorObservations
from mdpkit.interop.starts import StateReader, first_states
from mdpkit.ir.model import TIME, Definition
from mdpkit.runtime.observation_index import own_feature
from mdpkit.runtime.team import PASSIVE


class ParallelEnvironment(ParallelEnv):
    """Each agent is given its own view, picks the number of one of its own actions, and gets what it earns.

    In an agent's info, `acts` is false where its `when` is, and its action is then ignored. A forbidden action gives
    way to the first that is allowed, and sets `forbidden`.
    """

    render_mode = None

    def __init__(self, problem: Problem, read: StateReader, max_steps: int | None) -> None:
        self._read = read
        model = problem.model
        if not model.agents:
            raise Unsuited("this model has no `agent` block; use to_gymnasium() for a single agent")
        self._team = problem.team
        self._max_steps = None if model.objective.horizon else max_steps
        self.metadata = {"name": model.name, "render_modes": []}
        self.observation_spaces = {}
        self.action_spaces = {}
        self._observers = []
        self.observation_names = {}
        self.action_names = {}
        for block, options in zip(model.agents, self._team.options, strict=True):
            features = map(own_feature, block.views)
            seen = tuple(Definition(own.name, "observe", own.node, own.place, "", own.domain) for own in features)
            self._observers.append(observer := VectorObservations(replace(model, observations=seen)))
            labels = [options.label(number) for number in range(options.count)]
            for name in map(block.agent_name, range(block.count)):
                self.observation_spaces[name] = observer.space
                self.observation_names[name] = observer.names
                self.action_spaces[name] = spaces.Discrete(options.count)
                self.action_names[name] = labels
        self.possible_agents = list(self.action_spaces)
        self.agents = list[str]()
        self._generator = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def _observed(self, states: Batch) -> dict[str, np.ndarray]:
        seen = iter(self._team.seen(states))
        rows = []
        for block, observer in zip(self._team.blocks, self._observers, strict=True):
            batch = {TIME: np.zeros(block.count, np.int64)}
            for view in block.views:
                values = next(seen)[..., 0].T
                batch[view.name] = values if view.node.axes[1:] else values[0]
            rows += list(observer(batch))
        return dict(zip(self.possible_agents, rows, strict=True))

    def _enter(self, states: Batch, has_ended: bool) -> dict[str, dict[str, Any]]:
        team = self._team
        self._states = states
        try:
            self._observations = self._observed(states)
        except ModelError:
            if not has_ended:  # in a terminal state a view need not have a value, and the last one stands
                raise
        self._acts = np.zeros(team.count, bool) if has_ended else team.is_acting(states)[:, 0]
        self._masks = np.ones((team.count, team.widest), bool) if has_ended else team.allowed(states)[..., 0].T
        return {
            name: {"action_mask": mask[: space.n].astype(np.int8), "acts": bool(acts)}
            for (name, space), mask, acts in zip(self.action_spaces.items(), self._masks, self._acts, strict=True)
        }

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        if seed is not None:
            self._generator = np.random.default_rng(seed)
        states = first_states(self._team.simulator, 1, self._generator, self._read, options)
        self.agents, infos = list(self.possible_agents), self._enter(states, False)
        return dict(self._observations), infos

    def _choices(self, actions: Mapping[str, Any]) -> np.ndarray:
        if unknown := [name for name in actions if name not in self.action_spaces]:
            raise UsageError(f"there is no agent `{unknown[0]}`; the first is `{self.possible_agents[0]}`")
        choices = np.full(self._team.count, PASSIVE)
        for number in np.flatnonzero(self._acts):
            name = self.possible_agents[number]
            if not self.action_spaces[name].contains(action := actions.get(name)):
                raise UsageError(f"`{name}` needs an action from {self.action_spaces[name]}, not {action}")
            choices[number] = action
        return choices

    def step(self, actions: Mapping[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        if not self.agents:
            raise error.ResetNeeded("no episode is running; call reset()")
        team = self._team
        names = self.possible_agents
        choices = self._choices(actions)
        is_forbidden = self._acts & ~self._masks[np.arange(team.count), choices]
        choices = np.where(is_forbidden, self._masks.argmax(axis=1), choices)
        taken = team.actions(self._states, choices[:, None], self._generator)
        step = team.simulator.step(self._states, taken, self._generator)
        terminated = bool(team.simulator.has_ended(step.states)[0])
        truncated = not terminated and bool(step.states[TIME][0] >= (self._max_steps or np.inf))
        infos = self._enter(step.states, terminated)
        for info, was_forbidden in zip(infos.values(), is_forbidden.tolist(), strict=True):
            info["forbidden"] = was_forbidden
        if terminated or truncated:
            self.agents = []
        earned = dict(zip(names, step.terms[-1][:, 0].tolist(), strict=True))
        return (
            dict(self._observations),
            earned,
            dict.fromkeys(names, terminated),
            dict.fromkeys(names, truncated),
            infos,
        )
