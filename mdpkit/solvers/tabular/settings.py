"""The options of the tabular learners, and the rules that fill in those left on `auto`."""

import math
from dataclasses import dataclass
from typing import Literal

from mdpkit.solvers.base import option

Rule = Literal["q", "double-q", "sarsa", "expected-sarsa"]
Choice = Literal["epsilon", "boltzmann", "thompson", "thompson-beta"]
_EXPLORING_SHARE = 0.5  # of the run, over which ε and the temperature fall
_LASTING = 0.2  # the share of random actions that remains, where they do not bias the values


def _falling(first: float, last: float, done: float) -> float:
    return last + (first - last) * max(0.0, 1 - done / _EXPLORING_SHARE) ** 2


@dataclass(frozen=True, kw_only=True)
class TabularOptions:
    rule: Rule = option("q", "the update rule")
    choice: Choice = option("epsilon", "how actions are chosen")
    planning_steps: int | None = option(
        0, "Dyna updates for each step; auto: more on a small budget", least=0, most=100_000
    )
    planning_model: Literal["counts", "last"] = option("counts", "what Dyna keeps of a pair's outcomes")

    learning_rate: float | None = option(None, "a constant step size; auto falls with a pair's visits", above=0, most=1)
    rate_boost: float | None = option(None, "c in the step size c / (visits + c - 1); auto adapts it", least=1)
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
    revisits: float | None = option(None, "the share of steps in episodes from a visited state", least=0, most=1)
    revisit_length: int = option(8, "steps after which such an episode is cut off", least=1)
    detours: float | None = option(None, "SARSA: how often to start afresh in place, with a random action", 0, 1)
    carry_on: bool = option(False, "agents: learn in one unbroken run, and evaluate from the state in which it ends")
    bridge: bool | None = option(
        None, "agents: credit an action with the passive steps after it; auto does so if the step size falls"
    )
    checkpoints: int = option(10, "points on the learning curve", least=0, most=1000)
    memory: float = option(4.0, "gigabytes that the table may take", above=0)

    @property
    def is_tuned(self) -> bool:
        """With a step size of the user's, the learner is the textbook's: the aids that go with ours are off."""
        return self.learning_rate is not None

    @property
    def takes_detours(self) -> bool:
        """SARSA learns the value of its own exploration. So by default it explores by detours, and little by ε."""
        is_left_to_us = self.epsilon is None and self.temperature is None and not self.is_tuned
        return self.rule.endswith("sarsa") and is_left_to_us and not self.choice.startswith("thompson")

    def epsilon_at(self, done: float) -> float:
        if self.choice != "epsilon":
            return self.epsilon or 0.0
        first, last = (0.1, 0.0) if self.takes_detours else (1.0, 0.0 if self.rule.endswith("sarsa") else _LASTING)
        if self.epsilon is not None:
            first = last = self.epsilon
        return _falling(first, last if self.epsilon_end is None else self.epsilon_end, done)

    def detours_at(self, done: float, can_revisit: bool = True) -> float:
        """Thompson sampling alone stops exploring too soon, so without revisits it takes detours too."""
        is_wanted = self.takes_detours or (self.choice == "thompson" and not can_revisit and not self.is_tuned)
        return _falling(1.0, _LASTING, done) * is_wanted if self.detours is None else self.detours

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
