"""A policy's value by simulation, with a 95% interval over independent environments.

The effort is counted in steps and never in seconds, so a seed always gives the same number.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from mdpkit.codegen.randomness import two_generators
from mdpkit.evaluation.score import Score
from mdpkit.runtime.batches import ELEMENTS_AT_ONCE, take
from mdpkit.runtime.memory import simulator_for
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.simulator import Simulator

_LANES = 2048
_FEWEST_LANES = 32
_AGENT_ELEMENTS = 1 << 15  # a lane of many agents is itself a large sample
_FADED = 1e-4  # a discounted episode is cut off once this share of its weight is left
_LONGEST_EPISODE = 1 << 17
_FIRST_BLOCK = 64


@dataclass(frozen=True)
class Effort:
    """Sampling stops at a relative half-width of `precision`, or after about `steps` steps in all."""

    steps: float = 1.5e7
    precision: float = 5e-3
    lanes: int | None = None  # exactly this many environments, or episodes
    least_length: int = 1024  # of each run, under `average`


def half_width(samples: np.ndarray) -> np.ndarray:
    """Of the mean over the last axis."""
    count = samples.shape[-1]
    if count < 2:
        return np.full(samples.shape[:-1], np.inf)
    return stdtrit(count - 1, 0.975) * samples.std(axis=-1, ddof=1) / math.sqrt(count)


def score_by_simulation(simulator: Simulator, policy: Policy, seed: np.random.SeedSequence, effort: Effort) -> Score:
    sampler = _Sampler(simulator_for(policy, simulator), policy, seed, effort)
    return sampler.average() if simulator.model.objective.criterion == "average" else sampler.episodes()


class _Sampler:
    def __init__(self, simulator: Simulator, policy: Policy, seed: np.random.SeedSequence, effort: Effort) -> None:
        self._simulator, self._policy, self._effort, self._model = simulator, policy, effort, simulator.model
        # Apart, so that two policies under one seed meet the same draws.
        self._world, self._choices = two_generators(seed)
        self._signs, self._spent = self._model.column_signs, 0
        self._budget = effort.steps / max(1.0, simulator.width / 8)

    def _lanes(self, length: float) -> int:
        elements = _AGENT_ELEMENTS if self._model.agents else ELEMENTS_AT_ONCE
        affordable = min(_LANES, self._budget / length, elements / self._simulator.width)
        return self._effort.lanes or int(max(_FEWEST_LANES, affordable))

    def _score(self, sums: np.ndarray, steps: float, bias: float = 0.0) -> Score:
        payoffs = self._signs @ sums
        error = float(half_width(payoffs)) + bias
        return Score(float(payoffs.mean()), error, "simulation", sums.mean(axis=1), half_width(sums), steps)

    def _is_precise(self, score: Score) -> bool:
        return score.error <= self._effort.precision * abs(score.value) and bool(score.value)

    def average(self) -> Score:
        """Each block is as long as all before it. The early ones are the warm-up; the last two must agree."""
        lanes = self._lanes(2 * self._effort.least_length)
        states, length, earlier = self._simulator.start(lanes, self._world), 0, np.zeros((len(self._signs), lanes))
        while True:
            block, sums = max(length, _FIRST_BLOCK), np.zeros((len(self._signs), lanes))
            for _ in range(block):
                step = self._simulator.step(states, self._policy.act(states, self._choices), self._world)
                states = step.states
                sums += step.columns
            length, latest = length + block, sums / block
            drift = self._signs @ (latest - earlier)
            is_steady = abs(drift.mean()) <= max(1.5 * half_width(drift), 1e-12 * np.abs(self._signs @ latest).max())
            if is_steady:
                score = self._score(
                    (2 * latest + earlier) / 3, 1.0, abs(drift.mean()) / 3 if not half_width(drift) else 0
                )
            else:
                score = self._score(latest, 1.0, abs(drift.mean()))
            is_spent = 2 * length * lanes > self._budget
            if length >= self._effort.least_length and (is_spent or (is_steady and self._is_precise(score))):
                return score
            earlier = latest

    def episodes(self) -> Score:
        objective = self._model.objective
        fades = math.log(_FADED) / math.log(max(objective.discount, 1e-9)) if objective.discount < 1 else math.inf
        longest = min(objective.horizon or math.inf, fades + 1)
        lanes, batches = self._lanes(2 * longest if math.isfinite(longest) else 2000), []
        while True:
            batches.append(self._batch(lanes, longest))
            sums, steps, left_out = (np.concatenate(part, axis=-1) for part in zip(*batches, strict=True))
            score = self._score(sums, float(steps.mean()), float(left_out.mean()))
            if np.isinf(left_out).any():
                return Score(math.nan, 0.0, "simulation", np.full(len(sums), np.nan), np.zeros(len(sums)), math.inf)
            if self._effort.lanes or self._is_precise(score) or self._spent * (1 + 1 / len(batches)) > self._budget:
                return score
            if len(batches) == 200:
                return score

    def _batch(self, lanes: int, longest: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each episode's sums, its weight of steps, and about how much of its payoff was cut off."""
        objective, simulator = self._model.objective, self._simulator
        totals, steps, left_out = np.zeros((len(self._signs), lanes)), np.zeros(lanes), np.zeros(lanes)
        states, running, sums = simulator.start(lanes, self._world), np.arange(lanes), totals.copy()
        time, weight, elapsed, last_payoff, recent = 0, 1.0, 0.0, 0, 0.0
        while True:
            if (ended := simulator.has_ended(states)).any():
                totals[:, running[ended]], steps[running[ended]] = sums[:, ended], elapsed
                states, running, sums = take(states, ~ended), running[~ended], sums[:, ~ended]
            is_endless = math.isinf(longest) and time >= 2048
            if (
                not len(running)
                or time >= longest
                or (is_endless and (time > 16 * last_payoff or time >= _LONGEST_EPISODE))
            ):
                break
            step = simulator.step(states, self._policy.act(states, self._choices), self._world)
            states, columns = step.states, step.columns
            sums += columns if weight == 1 else weight * columns
            time, elapsed, weight, self._spent = (
                time + 1,
                elapsed + weight,
                weight * objective.discount,
                self._spent + len(running),
            )
            if math.isinf(longest) or time >= longest - 8:
                size = float(np.abs(self._signs @ columns).mean())
                last_payoff, recent = time if size else last_payoff, max(recent, size)
        totals[:, running], steps[running] = sums, elapsed
        if objective.discount < 1:
            left_out[running] = weight * recent / (1 - objective.discount)
        elif time <= 16 * last_payoff:
            left_out[running] = np.inf
        return totals, steps, left_out
