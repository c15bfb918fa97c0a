"""The policies that need no solver: `random`, `greedy`, and the model's own."""

import math
from functools import cached_property

import numpy as np

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.errors import Unsuited, UsageError, suggestion
from mdpkit.ir.model import TIME
from mdpkit.ir.types import TOLERANCE, FiniteSet, listed
from mdpkit.problem import Problem
from mdpkit.runtime.actions import FEW_JOINT_ACTIONS, all_combinations, count_joint_actions, is_crowded
from mdpkit.runtime.agent_policies import UniformAgents
from mdpkit.runtime.batches import lanes_of, take
from mdpkit.runtime.encoding import Encoding, state_features
from mdpkit.runtime.policies import DeterministicPolicy, FormulaPolicy, Policy, RejectionPolicy, UniformPolicy
from mdpkit.tables.scalar_model import term_columns
from mdpkit.tables.summation import Summation
from mdpkit.tables.unroll import scalar_batch

_LISTED_FOR_RANDOM = 4096
_REMEMBERED_PAIRS = 200_000


def policy_names(problem: Problem) -> list[str]:
    return ["random", "greedy", *problem.model.baselines]


def named_policy(problem: Problem, name: str) -> Policy:
    model = problem.model
    if name == "random":
        # A finite model's is listed whenever it can be, so that its value is exact.
        is_listed = count_joint_actions(model) <= (
            _LISTED_FOR_RANDOM if model.has_real_state else 16 * _LISTED_FOR_RANDOM
        )
        if is_crowded(model):
            has_lists = all(listed(action.domain) for action in model.actions)
            return UniformAgents(problem.team) if model.requirements and has_lists else RejectionPolicy(model)
        return UniformPolicy(problem.actions) if is_listed else RejectionPolicy(model)
    if name == "greedy":
        if model.agents and count_joint_actions(model) > FEW_JOINT_ACTIONS:
            raise Unsuited("`greedy` tries every joint action, and the agents have too many", model.agents[0].place)
        return GreedyPolicy(problem)
    if name not in model.baselines:
        names = policy_names(problem)
        raise UsageError(f"there is no policy `{name}`{suggestion(name, names) or '; there are ' + ', '.join(names)}")
    return FormulaPolicy(model, name)


class GreedyPolicy(DeterministicPolicy):
    """The allowed action with the best expected payoff on this step. Ties go to the first."""

    def __init__(self, problem: Problem) -> None:
        model, self.actions = problem.model, problem.actions
        self._columns = [pair for pair in zip(model.column_signs, term_columns(model), strict=True) if pair[0]]
        self._read = [feature for feature in state_features(model, True) if feature.node in model.payoff.inputs]
        self._model, self.reads_time = model, model.time in model.payoff.inputs

    def _payoffs(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        """An action that may fail is never preferred; if it is taken all the same, the step reports it."""
        numbers, lanes = np.nonzero(allowed)
        batch, summation = scalar_batch({**take(states, lanes), **self.actions.values(numbers)}), Summation(1)
        payoffs = np.where(allowed, 0.0, -np.inf)
        for sign, column in self._columns if len(lanes) else ():
            means, failed = summation.expectation(column, batch, len(lanes))
            payoffs[numbers, lanes] += np.where(failed, -np.inf, sign * means)
        return payoffs

    @cached_property
    def _remembered(self) -> tuple[Encoding, np.ndarray] | None:
        """Every payoff, if it reads only a few finite variables."""
        if not all(isinstance(feature.domain, FiniteSet) for feature in self._read):
            return None
        if sum(feature.bits for feature in self._read) > math.log2(_REMEMBERED_PAIRS / self.actions.count):
            return None
        states, count = all_combinations([feature.node for feature in self._read])
        payoffs = self._payoffs({TIME: np.zeros(count, np.int64)} | states, np.ones((self.actions.count, count), bool))
        return Encoding(self._model, self._read), payoffs

    def best(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        if self._remembered is None:
            payoffs = self._payoffs(states, allowed)
        else:
            payoffs = np.where(allowed, self._remembered[1][:, self._remembered[0].keys(states)], -np.inf)
        top = payoffs.max(axis=0, initial=-np.inf).reshape(lanes_of(states))
        return (allowed & (payoffs >= top - TOLERANCE * np.abs(top))).argmax(axis=0)
