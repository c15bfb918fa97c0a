"""A policy's value by simulation, with a 95% interval over independent environments.

The effort is counted in steps and never in seconds, so a seed always gives the same number.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.codegen.randomness import two_generators
from mdpkit.evaluation.score import Score
from mdpkit.evaluation.stopping import Cutoff, is_creeping, usual_length
from mdpkit.runtime.batches import ELEMENTS_AT_ONCE, lanes_of, take
from mdpkit.runtime.memory import simulator_for
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.simulator import Simulator

_LANES = 2048
_FEWEST_LANES = 32
_AGENT_ELEMENTS = 1 << 15  # a lane of many agents is itself a large sample
_LONGEST_RUN = 1 << 15  # under `average`, at the full effort
_MOST_BATCHES = 200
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

    def _block(self, states: Batch, steps: int) -> tuple[Batch, np.ndarray, Batch]:
        """The states after some steps, each term's mean over them, and each variable's."""
        sums, levels = np.zeros((len(self._signs), lanes_of(states))), dict.fromkeys(states, np.zeros(1))
        looks = set(np.random.default_rng(steps).integers(steps, size=32).tolist())  # uneven, in case of a period
        for time in range(steps):
            step = self._simulator.step(states, self._policy.act(states, self._choices), self._world)
            states = step.states
            sums += step.columns
            if time in looks:
                levels = {name: level + states[name] / len(looks) for name, level in levels.items()}
        self._spent += steps * lanes_of(states)
        return states, sums / steps, levels

    def average(self) -> Score:
        """Each block is as long as all before it. The early ones are the warm-up; the last two must agree."""
        effort, length = self._effort, max(1, min(_FIRST_BLOCK, self._effort.least_length // 2))
        states: Batch = self._simulator.start(self._lanes(2 * effort.least_length), self._world)
        (states, earlier, levels), last_drift = self._block(states, length), math.inf
        while True:
            (states, latest, later), length = self._block(states, length), 2 * length
            drift = self._signs @ (latest - earlier)
            moved, noise = abs(float(drift.mean())), float(half_width(drift))
            is_steady = moved <= max(1.5 * noise, 1e-12 * np.abs(self._signs @ latest).max())
            score = self._score((2 * latest + earlier) / 3, 1.0) if is_steady else self._score(latest, 1.0, moved)
            is_spent = self._spent + length * lanes_of(states) > self._budget
            # A run that has not settled goes on with fewer environments, unless the caller fixed their number.
            is_moving = moved > effort.precision * abs(score.value) and not is_steady
            may_go_on = not effort.lanes and effort.precision and length < _LONGEST_RUN * self._budget / Effort.steps
            if length >= effort.least_length and (is_spent or (is_steady and self._is_precise(score))):
                if not (may_go_on and (is_moving or is_creeping(self._model, levels, later))):
                    is_growing = not is_steady and moved > max(1.2 * last_drift, 0.2 * abs(score.value))
                    return self._without_limit() if is_growing and length >= _LONGEST_RUN else score
                kept = slice(max(min(lanes_of(states), 4 * _FEWEST_LANES), lanes_of(states) // 2))
                states, latest, later = take(states, kept), latest[:, kept], take(later, kept)
            earlier, levels, last_drift = latest, later, moved

    def _without_limit(self) -> Score:
        count = len(self._signs)
        return Score(math.nan, 0.0, "simulation", np.full(count, np.nan), np.zeros(count), math.inf)

    def episodes(self) -> Score:
        length = usual_length(self._model.objective)
        lanes, batches = self._lanes(2 * length if math.isfinite(length) else 2000), []
        while True:
            batches.append(self._batch(lanes))
            sums, steps, left_out = (np.concatenate(part, axis=-1) for part in zip(*batches, strict=True))
            if not np.isfinite(left_out).all():
                return self._without_limit()
            score = self._score(sums, float(steps.mean()), float(left_out.mean()))
            is_spent = self._spent * (1 + 1 / len(batches)) > self._budget or len(batches) == _MOST_BATCHES
            if self._effort.lanes or self._is_precise(score) or is_spent:
                return score

    def _batch(self, lanes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each episode's sums, its weight of steps, and about how much of its payoff was cut off."""
        simulator, cutoff, discount = self._simulator, Cutoff(self._model), self._model.objective.discount
        totals, steps, left_out = np.zeros((len(self._signs), lanes)), np.zeros(lanes), np.zeros(lanes)
        states, running, sums = simulator.start(lanes, self._world), np.arange(lanes), totals.copy()
        time, weight, elapsed, size = 0, 1.0, 0.0, 0.0
        while True:
            if (ended := simulator.has_ended(states)).any():
                totals[:, running[ended]], steps[running[ended]] = sums[:, ended], elapsed
                states, running, sums = take(states, ~ended), running[~ended], sums[:, ~ended]
            if not len(running) or (time and cutoff.watches and cutoff.is_reached(time, states, size)):
                break
            step = simulator.step(states, self._policy.act(states, self._choices), self._world)
            states, columns = step.states, step.columns if weight == 1 else weight * step.columns
            sums += columns
            size = float(np.abs(self._signs @ columns).mean()) if cutoff.watches else 0.0
            time, elapsed, weight = time + 1, elapsed + weight, weight * discount
            self._spent += len(running)
        totals[:, running], steps[running], left_out[running] = sums, elapsed, cutoff.left_out
        return totals, steps, left_out
