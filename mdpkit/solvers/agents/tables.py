"""Trains the agents' tables. The schedules, the averaging and the checkpoints are the single learner's."""

from dataclasses import replace

import numpy as np

from mdpkit.evaluation.problem import Problem
from mdpkit.runtime.agent_policies import AgentTables
from mdpkit.runtime.observation_index import ObservationIndex
from mdpkit.runtime.policies import Policy
from mdpkit.solvers.agents.environment import AgentsEnvironment
from mdpkit.solvers.agents.loop import HAS_ENDED
from mdpkit.solvers.base import Run, Solution
from mdpkit.solvers.tabular.layout import DENSE_PAIRS, Layout
from mdpkit.solvers.tabular.settings import TabularOptions
from mdpkit.solvers.tabular.structures import Settings
from mdpkit.solvers.tabular.training import LONGEST_EPISODE, Training

LASTING_EPSILON = 0.02  # one agent's random actions bias the others' values, so few remain
_NEVER = 1 << 56


class AgentsLayout(Layout):
    def __init__(self, problem: Problem) -> None:
        self._team = problem.team
        self.observation_index = ObservationIndex(problem.team)
        self.seen = self.encoding = self.observation_index.whole
        self.action_count = self._team.widest
        self.is_hashed = self.encoding.size * self.action_count > DENSE_PAIRS
        read = {leaf for leaf in problem.model.allowed.inputs if leaf.role != "action"}
        self.row_decides_mask = not problem.model.own_rules or all(
            not block.learner_labels and read <= {v.whole for v in block.views if not getattr(v.domain, "bins", None)}
            for block in self._team.blocks
        )

    def policy(self, words: np.ndarray | None, values: np.ndarray, visits: np.ndarray) -> AgentTables:
        """An untried action is taken only where no tried one is allowed."""
        preferences = np.where(visits > 0, values, -np.inf)
        if words is None:
            return AgentTables(self._team, self.observation_index, None, preferences)
        if not len(words):
            words = np.zeros((1, self.encoding.word_count), np.int64)
            preferences = np.zeros((1, self.action_count))
        order = np.argsort(keys := self.encoding.keys_of(words))
        return AgentTables(self._team, self.observation_index, keys[order], preferences[order])


class AgentsTraining(Training):
    _layout: AgentsLayout
    _environment: AgentsEnvironment

    def __init__(self, problem: Problem, options: TabularOptions, run: Run) -> None:
        is_left_to_us = options.epsilon is None and options.epsilon_end is None and not options.epsilon_decay
        if problem.team.count > 1 and is_left_to_us and not options.rule.endswith("sarsa"):
            options = replace(options, epsilon_end=LASTING_EPSILON)
        super().__init__(problem, options, run)

    @property
    def _bridges(self) -> bool:
        options = self._options
        return self._problem.team.has_fallbacks and (not options.is_tuned if options.bridge is None else options.bridge)

    def _new_layout(self) -> Layout:
        return AgentsLayout(self._problem)

    def _new_environment(self, heuristic: str | None) -> AgentsEnvironment:
        return AgentsEnvironment(
            self._problem, self._layout.observation_index, heuristic, self._options.carry_on, self._bridges
        )

    def _first_settings(self) -> Settings:
        settings = super()._first_settings()
        options = self._options
        model = self._model
        sees_all = all(set(model.variables) <= {view.whole for view in block.views} for block in model.agents)
        if options.revisits is None:
            # A start from elsewhere would change how often each hidden state lies behind a view.
            may_revisit = sees_all and not (options.is_tuned or options.carry_on or self._bridges)
            settings = settings._replace(revisits=0.5 * may_revisit)
        if options.episode_length is None and options.carry_on:
            return settings._replace(episode_length=_NEVER)
        if options.episode_length is None and self._bridges:  # a cut spoils the actions that are open at the time
            return settings._replace(episode_length=model.objective.horizon or LONGEST_EPISODE)
        return settings

    @property
    def _is_centred(self) -> bool:
        is_endless_sum = self._options.carry_on and self._settings.discount == 1 and not self._model.terminals
        return is_endless_sum or super()._is_centred

    def _centre_floor(self) -> float:
        """Each learner's values have a level of their own, so no one floor suits several."""
        return super()._centre_floor() if self._problem.team.learner_count == 1 else -np.inf

    def _row_learners(self) -> np.ndarray:
        if self._design.is_hashed:
            return self._layout.observation_index.learners_of(
                self._storage.table.keys[self._storage.used_rows(self._machine)]
            )
        return self._layout.observation_index.learners_of(np.arange(self._encoding.size)[:, None])

    def _values(self) -> np.ndarray:
        rows = self._storage.used_rows(self._machine)
        discount = self._settings.discount
        agent_states = self._environment.agent_states
        q = self._storage.table.q[rows]
        return (
            q + agent_states.centres[agent_states.row_learners[rows], None] / (1 - discount)
            if discount < 1
            else q.copy()
        )

    def _policy(self, values: np.ndarray) -> Policy:
        policy = super()._policy(values)
        assert isinstance(policy, AgentTables)
        if self._options.carry_on and self._steps and not self._environment.agent_states.turn[HAS_ENDED]:
            state = self._environment.state_in(self._machine)
            policy.start = {variable.name: np.ravel(state[variable.name]) for variable in self._model.variables}
        return policy

    def solve(self) -> Solution:
        solution = super().solve()
        return replace(solution, details=solution.details | {"learners": self._row_learners()})
