"""A model with agents as a PettingZoo parallel environment."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import error, spaces
from pettingzoo import ParallelEnv

from mdpkit.errors import ModelError, Unsuited, UsageError
from mdpkit.evaluation.problem import Problem
from mdpkit.interop.spaces import VectorObservations
from mdpkit.runtime.environment import StateReader, VectorEnvironment
from mdpkit.runtime.population import view_feature


class ParallelEnvironment(ParallelEnv):
    """Each agent is given its own view, picks the number of one of its own actions, and gets what it earns.

    In an agent's info, `acts` is false where its `when` is, and its action is then ignored. A forbidden action gives
    way to the first that is allowed, and sets `forbidden`.
    """

    render_mode = None

    def __init__(self, problem: Problem, read: StateReader, max_steps: int | None) -> None:
        model = problem.model
        if not model.agents:
            raise Unsuited("this model has no `agent` block; use to_gymnasium() for a single agent")
        self._read = read
        self._agents = agents = problem.agents
        max_steps = None if model.objective.horizon else max_steps
        own_spaces = agents.observations, agents
        self._inner = VectorEnvironment(agents.simulator, 1, np.random.default_rng(), own_spaces, max_steps)
        self.metadata = {"name": model.name, "render_modes": []}
        self.observation_spaces = {}
        self.action_spaces = {}
        self.observation_names = {}
        self.action_names = {}
        self._encoders = []
        for block, options in zip(model.agents, agents.options, strict=True):
            encoder = VectorObservations(model, [view_feature(view, view.name) for view in block.views])
            self._encoders.append(encoder)
            labels = [options.label(number) for number in range(options.count)]
            for name in map(block.agent_name, range(block.count)):
                self.observation_spaces[name] = encoder.space
                self.observation_names[name] = encoder.names
                self.action_spaces[name] = spaces.Discrete(options.count)
                self.action_names[name] = labels
        self.possible_agents = list(self.action_spaces)
        self.agents = list[str]()

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def _observed(self) -> dict[str, np.ndarray]:
        observations = self._inner.observations()
        blocks = [self._agents.observations.of_block(observations, at) for at in range(len(self._encoders))]
        rows = [row for encoder, seen in zip(self._encoders, blocks, strict=True) for row in encoder(seen)]
        return dict(zip(self.possible_agents, rows, strict=True))

    def _arrive(self) -> dict[str, dict[str, Any]]:
        inner = self._inner
        has_ended = inner.terminated[0]
        try:
            self._observations = self._observed()
        except ModelError:
            if not has_ended:  # in a terminal state a view need not have a value, and the last one stands
                raise
        self._acts = np.zeros(len(self.agents), bool) if has_ended else self._agents.is_acting(inner.states)[:, 0]
        by_agent = zip(self.action_spaces.items(), inner.masks()[:, 0], self._acts.tolist(), strict=True)
        return {
            name: {"action_mask": mask[: space.n].astype(np.int8), "acts": acts}
            for (name, space), mask, acts in by_agent
        }

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        if seed is not None:
            self._inner.generator = np.random.default_rng(seed)
        given = (options or {}).get("state")
        self._inner.reset(states=None if given is None else self._read(given))
        self.agents = list(self.possible_agents)
        infos = self._arrive()
        return dict(self._observations), infos

    def _choices(self, actions: Mapping[str, Any]) -> np.ndarray:
        if unknown := [name for name in actions if name not in self.action_spaces]:
            raise UsageError(f"there is no agent `{unknown[0]}`; the first is `{self.possible_agents[0]}`")
        choices = np.zeros((len(self.agents), 1), np.int64)
        for number in np.flatnonzero(self._acts):
            name = self.possible_agents[number]
            if not self.action_spaces[name].contains(action := actions.get(name)):
                raise UsageError(f"`{name}` needs an action from {self.action_spaces[name]}, not {action}")
            choices[number] = actions[name]
        return choices

    def step(self, actions: Mapping[str, Any]) -> tuple[Any, Any, Any, Any, Any]:
        if not self.agents:
            raise error.ResetNeeded("no episode is running; call reset()")
        names = self.possible_agents
        feedback = self._inner.step(self._choices(actions))
        infos = self._arrive()
        for info, was_forbidden in zip(infos.values(), feedback.forbidden[:, 0].tolist(), strict=True):
            info["forbidden"] = was_forbidden
        if self._inner.is_over[0]:
            self.agents = []
        rewards = dict(zip(names, feedback.rewards[:, 0].tolist(), strict=True))
        terminated = dict.fromkeys(names, bool(feedback.terminated[0]))
        truncated = dict.fromkeys(names, bool(feedback.truncated[0]))
        return dict(self._observations), rewards, terminated, truncated, infos
