"""The named tabular learners. They differ only in their defaults."""

from dataclasses import dataclass, fields
from typing import Any

from mdpkit.problem import Problem
from mdpkit.solvers.base import Run, Solution, Solver, option
from mdpkit.solvers.tabular.settings import Choice, Rule, TabularOptions
from mdpkit.solvers.tabular.training import Training


def _default(name: str, value: Any) -> Any:
    return option(value, **next(known for known in fields(TabularOptions) if known.name == name).metadata)


@dataclass(frozen=True, kw_only=True)
class QLearning(TabularOptions, Solver):
    """Q-learning."""

    def solve(self, problem: Problem, run: Run) -> Solution:
        return Training(problem, self, run).solve()


@dataclass(frozen=True, kw_only=True)
class DoubleQ(QLearning):
    """Double Q-learning: one table picks the next action, and the other values it."""

    rule: Rule = _default("rule", "double-q")


@dataclass(frozen=True, kw_only=True)
class Sarsa(QLearning):
    """SARSA."""

    rule: Rule = _default("rule", "sarsa")


@dataclass(frozen=True, kw_only=True)
class ExpectedSarsa(QLearning):
    """Expected SARSA."""

    rule: Rule = _default("rule", "expected-sarsa")


@dataclass(frozen=True, kw_only=True)
class DynaQ(QLearning):
    """Q-learning that also plans on a model learnt from its steps."""

    planning_steps: int = _default("planning_steps", 2)


@dataclass(frozen=True, kw_only=True)
class DynaSarsa(DynaQ):
    """SARSA that also plans on a model learnt from its steps."""

    rule: Rule = _default("rule", "sarsa")


@dataclass(frozen=True, kw_only=True)
class ExpectedSarsaDynaThompson(DynaQ):
    """Expected SARSA with Dyna planning and Thompson sampling (DE-SARSA)."""

    rule: Rule = _default("rule", "expected-sarsa")
    choice: Choice = _default("choice", "thompson")


@dataclass(frozen=True, kw_only=True)
class HeuristicQLearning(QLearning):
    """Heuristically accelerated Q-learning: a heuristic steers the early choices."""

    heuristic: str | None = _default("heuristic", "payoff")
