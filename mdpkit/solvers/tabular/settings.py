"""The options of the tabular learners, and the rules that fill in those left on `auto`."""

import math
from dataclasses import dataclass
from typing import Literal

from mdpkit.solvers.base import option

Rule = Literal["q", "double-q", "sarsa", "expected-sarsa"]
Choice = Literal["epsilon", "boltzmann", "thompson", "thompson-beta"]
_EXPLORING_SHARE = 0.5  # of the run, over which ε and the temperature fall


@dataclass(frozen=True, kw_only=True)
class TabularOptions:
    rule: Rule = option("q", "the update rule")
    choice: Choice = option("epsilon", "how actions are chosen")
    planning_steps: int = option(0, "Dyna updates after each real step", least=0, most=100_000)
    planning_model: Literal["counts", "last"] = option("counts", "what Dyna keeps of a pair's outcomes")

    learning_rate: float | None = option(None, "a constant step size; auto falls with a pair's visits", above=0, most=1)
    rate_boost: float | None = option(None, "c in the falling step size c / (visits + c - 1)", least=1)
    discount: float | None = option(None, "the discount to learn with; auto is the objective's", least=0, most=1)
    initial_value: float = option(0.0, "Q at the start")
    payoff_scale: float = option(1.0, "multiplies the payoff that is learnt from", above=0)
    centre: bool | None = option(None, "subtract the mean payoff; auto does so if the step size falls")
    average_tail: float | None = option(None, "the last share of the run, over which Q is averaged", least=0, most=1)

    epsilon: float | None = option(None, "ε at the start; given alone, it stays fixed", least=0, most=1)
    epsilon_end: float | None = option(None, "the lowest ε", least=0, most=1)
    epsilon_decay: float | None = option(None, "multiplies ε after each episode", above=0, most=1)
    temperature: float | None = option(None, "Boltzmann's, at the start; given alone, it stays fixed", above=0)
    temperature_end: float | None = option(None, "the lowest temperature", above=0)
    temperature_decay: float | None = option(None, "multiplies the temperature after each episode", above=0, most=1)
    untried_first: bool | None = option(None, "take untried actions first; auto does so if the step size falls")
    gate_scale: float | None = option(
        None, "take untried actions with probability (1 - tanh(t / scale - shift)) / 2", above=0
    )
    gate_shift: float = option(8.0, "the shift of that gate")
    gate_steps: int = option(1, "the steps that count as one unit of t in that gate", least=1)
    prior: float | None = option(None, "Thompson: widens the draws; Beta form: λ, added to both counts", above=0)
    floor: float = option(0.0, "Beta form: a Q below this is counted as this", least=0)
    heuristic: str | None = option(
        None, "a policy of the model to follow early on, or `payoff` for the best mean payoff"
    )

    steps: int | None = option(None, "the budget, where `--steps` gives none; auto scales with the model", least=1)
    episode_length: int | None = option(None, "steps after which an episode is cut off", least=1)
    revisits: float | None = option(None, "the share of episodes that start at a visited state", least=0, most=1)
    checkpoints: int = option(10, "points on the learning curve", least=0, most=1000)
    memory: float = option(4.0, "gigabytes that the table may take", above=0)

    @property
    def is_tuned(self) -> bool:
        """With a step size of the user's, the learner is the textbook's: the aids that go with ours are off."""
        return self.learning_rate is not None

    def epsilon_at(self, done: float) -> float:
        is_on_policy = self.rule.endswith("sarsa")
        if self.choice != "epsilon":
            return self.epsilon or 0.0
        first = 1.0 if self.epsilon is None else self.epsilon
        last = (
            self.epsilon_end
            if self.epsilon_end is not None
            else self.epsilon
            if self.epsilon is not None
            else 0.0
            if is_on_policy
            else 0.2
        )
        return last + (first - last) * max(0.0, 1 - done / _EXPLORING_SHARE) ** 2

    def temperature_at(self, done: float, spread: float) -> float:
        """`spread` is the typical distance between a state's best value and its mean one."""
        first = spread if self.temperature is None else self.temperature
        last = self.temperature_end or self.temperature or first * (0.01 if self.rule.endswith("sarsa") else 0.3)
        return first * (last / first) ** min(1.0, done / _EXPLORING_SHARE)

    def untried_at(self, steps: int) -> float:
        if self.gate_scale is not None:
            return (1 - math.tanh(steps / self.gate_steps / self.gate_scale - self.gate_shift)) / 2
        return float(not self.is_tuned if self.untried_first is None else self.untried_first)

    def advice_at(self, done: float) -> float:
        return 0.5 * max(0.0, 1 - done / _EXPLORING_SHARE)
