"""The options of the tabular learners, and the rules that fill in those left on `auto`."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from mdpkit.solvers.base import option
from mdpkit.solvers.learning import LearnerOptions, falling

Rule = Literal["q", "double-q", "sarsa", "expected-sarsa"]
Choice = Literal["epsilon", "boltzmann", "thompson", "thompson-beta"]
_EXPLORING_SHARE = 0.5  # of the run, over which ε and the temperature fall
_LASTING = 0.2  # the share of random actions in the second half of a run, where they do not bias the values


@dataclass(frozen=True, kw_only=True)
class TabularOptions(LearnerOptions):
    rule: Rule = option("q", "the update rule")
    choice: Choice = option("epsilon", "how actions are chosen")
    planning_steps: int | None = option(
        0, "Dyna updates for each step; auto: more on a small budget", least=0, most=100_000
    )
    planning_model: Literal["counts", "last"] | None = option(
        None, "what Dyna keeps of a pair's outcomes; the textbook's is `last`"
    )

    rate_boost: float | None = option(
        None, "c in the step size c / (visits + c - 1); auto is 15, or 1 with planning", least=1
    )
    initial_value: float = option(0.0, "Q at the start")
    payoff_scale: float = option(1.0, "multiplies the payoff that is learnt from", above=0)

    temperature: float | None = option(None, "Boltzmann's, at the start; given alone, it stays fixed", above=0)
    temperature_end: float | None = option(None, "the lowest temperature", above=0)
    temperature_decay: float | None = option(
        None, "multiplies the temperature after each episode", above=0, most=1, unset="none"
    )
    gate_scale: float | None = option(
        None, "take untried actions with probability (1 - tanh(t / scale - shift)) / 2", above=0, unset="none"
    )
    gate_shift: float = option(8.0, "the shift of that gate")
    gate_steps: int = option(1, "the steps that count as one unit of t in that gate", least=1)
    prior: float | None = option(None, "Thompson: widens the draws; Beta form: λ, added to both counts", above=0)
    floor: float = option(0.0, "Beta form: a Q below this is counted as this", least=0)
    heuristic: str | None = option(
        None, "a policy of the model to follow early on, or `payoff` for the best mean payoff", unset="none"
    )

    untried_first: bool | None = option(None, "take untried actions first")
    revisits: float | None = option(None, "exploring starts: the share of steps from a visited state", least=0, most=1)
    revisit_length: int = option(8, "steps after which such an episode is cut off", least=1)
    short_episodes: bool | None = option(None, "cut an episode off after 2 / (1 - discount) steps, and not 1,000")
    detours: float | None = option(None, "SARSA: how often to start afresh in place, with a random action", 0, 1)
    quasi_random: bool | None = option(None, "the draws of a pair's visits follow a low-discrepancy sequence")
    average_tail: float | None = option(None, "the last share of the run, over which Q is averaged", least=0, most=1)
    adaptive_rate: bool | None = option(None, "Kesten's rule: keep the step size up while the values still drift")
    centre_floor: bool | None = option(
        None, "undiscounted: states whose values sink without end do not move the centre"
    )
    centre_by_planning: bool | None = option(None, "undiscounted: planning moves the centre, once values drift apart")
    break_ties: bool | None = option(None, "under `total`, bring in a slight discount if the policy waits for ever")
    split_bins: bool | None = option(None, "while learning, split a bin that straddles a `require`")
    fade_heuristic: bool | None = option(None, "follow the heuristic less and less, and not in every greedy choice")

    def decided(self) -> Self:
        """With the options on `auto` filled in that decide which code is compiled."""
        return replace(
            self,
            planning_model=self.planning_model or ("counts" if self.is_extended else "last"),
            fade_heuristic=self.heuristic is not None and self.wants(self.fade_heuristic),
        )

    def own_extensions(self) -> dict[str, bool]:
        """Those that only one of the named learners has."""
        return {}

    @property
    def is_sarsa(self) -> bool:
        return self.rule.endswith("sarsa")

    @property
    def takes_detours(self) -> bool:
        """SARSA's values include the cost of its ε-random actions, but not of detours. So by default it takes those."""
        is_wanted = self.is_extended if self.detours is None else self.detours > 0
        is_left_to_us = self.extensions or (self.epsilon is None and self.temperature is None)
        return self.is_sarsa and is_wanted and is_left_to_us and not self.choice.startswith("thompson")

    @property
    def tail(self) -> float:
        return 0.5 * self.is_extended if self.average_tail is None else self.average_tail

    def epsilon_at(self, done: float) -> float:
        if self.choice != "epsilon":
            return self.epsilon or 0.0
        first, last = self.epsilon_ends(0.1 if self.takes_detours else 1.0, 0.0 if self.is_sarsa else _LASTING)
        return falling(first, last, done / _EXPLORING_SHARE, power=2)

    def detours_at(self, done: float, can_revisit: bool) -> float:
        """Thompson sampling alone stops exploring too soon, so without revisits it takes detours too."""
        if self.detours is not None:
            return self.detours
        is_wanted = self.takes_detours or (self.choice == "thompson" and not can_revisit and self.is_extended)
        return falling(1.0, _LASTING, done / _EXPLORING_SHARE, power=2) * is_wanted

    def temperature_at(self, done: float, spread: float) -> float:
        """`spread` is the typical distance between a state's best value and its mean one."""
        first = spread if self.temperature is None else self.temperature
        last = self.temperature_end or self.temperature or first * (0.01 if self.is_sarsa else 0.3)
        return first * (last / first) ** min(1.0, done / _EXPLORING_SHARE)

    def chosen_exploration(self) -> dict[str, Any]:
        """The ends of ε and of the temperature. Under a decay, the last is only a floor."""
        last = self.epsilon_end or 0.0 if self.epsilon_decay else self.epsilon_at(1)
        found: dict[str, Any] = {"epsilon": self.epsilon_at(0), "epsilon_end": last}
        if self.choice != "boltzmann":
            return found | {"temperature": "none", "temperature_end": "none"}
        usual = "none" if self.temperature_decay else self.temperature or f"{self.temperature_at(1, 1.0):g} of that"
        return found | {
            "temperature": self.temperature or "the spread of a state's values",
            "temperature_end": self.temperature_end or usual,
        }

    def untried_at(self, steps: int) -> float:
        if self.gate_scale is not None:
            return (1 - math.tanh(steps / self.gate_steps / self.gate_scale - self.gate_shift)) / 2
        return float(self.wants(self.untried_first))

    def advice_at(self, done: float) -> float:
        """The probability of asking the heuristic."""
        return falling(0.5, 0.0, done / _EXPLORING_SHARE) if self.fade_heuristic else 1.0
