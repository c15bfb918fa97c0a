"""Lays agents out as a stack of networks wants them: (members, samples), with a member for each seed or learner."""

from typing import Any

import numpy as np

from mdpkit.evaluation.problem import Problem
from mdpkit.ir.agents import by_group


class AgentLayout:
    """A member has a sample for each of its agents in each of its lanes. Only a single agent has several seeds."""

    def __init__(self, problem: Problem, seeds: int = 1) -> None:
        learners = problem.population.learners if problem.model.agents else np.zeros(1, np.int64)
        grouped = by_group(learners, learners.max() + 1)
        self._agents = np.maximum(grouped, 0)
        self._is_taken = grouped >= 0
        self._places = np.unravel_index(np.argsort(grouped.ravel())[grouped.size - len(learners) :], grouped.shape)
        self.agent_count = len(learners)
        self.members = seeds * len(grouped)
        self.per_lane = grouped.shape[1]

    def stacked(self, values: Any) -> Any:
        """From (agents, lanes, …), as an array or a tensor. The first agent pads a learner that has too few."""
        grouped = values[self._agents].swapaxes(1, 2) if self.agent_count > 1 else values
        samples = self._agents.size * values.shape[1] // self.members
        return grouped.reshape(self.members, samples, *values.shape[2:])

    def is_taken(self, lanes: int) -> np.ndarray:
        """False for the padding."""
        return np.tile(self._is_taken, lanes).reshape(self.members, -1)

    def unstacked(self, values: Any) -> Any:
        grouped = values.reshape(len(self._agents), -1, self.per_lane, *values.shape[2:]).swapaxes(1, 2)
        return grouped[self._places] if self.agent_count > 1 else grouped[0]
