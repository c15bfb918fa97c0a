"""Learning under a `constraint`: a Lagrange multiplier, or price, for each bound.

A share of the learner's steps goes to environments that follow its policy without exploring, and the prices move by
what those use. So neither random actions nor exploring starts bias them.
"""

from contextlib import suppress

import numpy as np

from mdpkit.evaluation.baselines import named_policy
from mdpkit.evaluation.problem import Problem, seed_for
from mdpkit.exact.algorithms.constraints import totals_of, usage_of
from mdpkit.ir.types import Batch
from mdpkit.runtime.environment import NoLiveStart, VectorEnvironment, live_starts, rollout
from mdpkit.runtime.policies import Policy

_ROUNDS = 64  # moves of the prices in a run
_SHARE = 1 / 8  # of the learner's steps, at most
_LENGTH = 32  # of a round in each environment, unless the model has a horizon
_MOST_STEPS = 32_768  # in a round
_RESTARTS = 1 / 500  # the chance at each step of a long run, so that the harm of an early policy does not last
_STEP_SIZES = 0.35, 0.025  # in a price's logarithm, in the first round and in the last
_PROPORTIONAL = 3.0  # times the step size
_DAMPING = 0.5, 1.3, 0.1  # factors on a step after an overshoot and otherwise; and the size below which none is damped
_LEAD = 6  # rounds
_MEMORY = 0.5  # of the running mean square of the excesses
_INSIDE = 0.5  # of their root mean square
_LATEST = 12  # rounds whose policies may be mixed, beside every `_EARLIER`th of those before
_EARLIER = 3


class Multipliers:
    RESUMED = (
        *("prices", "steps", "_kept", "_sides", "_rounds", "_done", "_logs", "_excesses", "_squares"),
        *("_paces", "_generator", "_states", "_restarts"),
    )

    def __init__(self, problem: Problem, seed: int) -> None:
        """The first prices make each bounded term vary as much as the payoff does, under random actions."""
        model = problem.model
        self._problem = problem
        self._weights, self._offsets = usage_of(model)
        self._totals = totals_of(model)
        steps = rollout(problem.simulator, named_policy(problem, "random"), 64, 32, np.random.SeedSequence(0))
        columns = np.hstack([np.zeros((len(model.columns), 1)), *(transition.step.columns for transition in steps)])
        spreads = (self._weights @ columns).std(axis=1)
        self.prices = ((model.column_signs @ columns).std() or 1.0) / np.where(spreads > 0, spreads, 1.0)
        self.steps = 0
        self._kept: list[Policy] = []
        self._sides: dict[str, Policy] = {}  # the latest of the other policies on each side of the bounds
        self._rounds = self._done = 0
        self._logs = [np.log(self.prices)]  # the integral part of each round's prices
        self._excesses: list[np.ndarray] = []
        self._squares = np.zeros(len(self.prices))
        self._paces = np.ones(len(self.prices))
        self._length = model.objective.horizon or _LENGTH
        self._generator = np.random.default_rng(seed_for(seed, "prices"))
        self._states: Batch = {}
        self._restarts = np.zeros(0, bool)

    def plan(self, budget: int) -> int:
        """Fits the rounds into a learner's budget, and gives the steps that they take of it."""
        share = int(budget * _SHARE)
        lanes = max(1, min(share // _ROUNDS, _MOST_STEPS) // self._length)
        self._restarts = np.ones(lanes, bool)
        self._rounds = min(_ROUNDS, share // (lanes * self._length))
        return self._rounds * lanes * self._length

    def due(self, budget: int) -> list[int]:
        """The learner's steps at which the next round is due, if there is one."""
        return [budget * (self._done + 1) // (self._rounds + 1)] if self._done < self._rounds else []

    def update(self, policy: Policy, done: float) -> None:
        """Raises the price of each bound that the policy breaks, and lowers the others.

        A price moves by a factor, and an excess counts against its usual size, so that units do not matter. A learner
        lags behind its prices, which would then swing ever wider. So they have a proportional part (Stooke and others,
        2020), and one stands still if its excess is on course to vanish within a few rounds.

        A quick learner swings with its prices, and leaves rare states with the values of other ones. So large steps
        shrink after each overshoot.
        """
        self._done = max(self._done + 1, int(done * (self._rounds + 1)))
        excess = self._excess(policy)
        left = self._rounds - self._done
        if left < _LATEST or left % _EARLIER == 0:
            self._kept.append(policy)
        else:
            self._sides["outside" if (excess > 0).any() else "inside"] = policy
        self._squares += max(1 - _MEMORY, 1 / len(self._logs)) * (excess**2 - self._squares)
        sizes = np.sqrt(self._squares)
        # With many bounds, a policy that only just keeps each on average nearly always breaks one. So aim inside.
        aimed = excess + _INSIDE * (1 - 1 / len(excess)) * sizes
        trend = excess - self._excesses[-1] if self._excesses else 0.0
        self._excesses.append(excess)
        shrunk, grown, small = _DAMPING
        step = np.interp(done, (0, 1), _STEP_SIZES)
        has_overshot = aimed * (aimed - trend) < 0
        self._paces = np.clip(self._paces * np.where(has_overshot, shrunk, grown), min(small / step, 1), 1)
        is_moved = aimed * (aimed + _LEAD * trend) > 0
        move = step * self._paces * np.divide(aimed, sizes, out=np.zeros(len(sizes)), where=is_moved)
        self._logs.append(self._logs[-1] + move)
        self.prices = np.exp(self._logs[-1] + _PROPORTIONAL * move)

    def _excess(self, policy: Policy) -> np.ndarray:
        """Over each bound, in one round's steps. An episode ends by chance at the rate of the discount."""
        model = self._problem.model
        simulator = self._problem.simulator
        generator = self._generator
        environment = VectorEnvironment(simulator, len(self._restarts), generator)
        environment.states = self._states
        excess = np.zeros(len(self._totals))
        with suppress(NoLiveStart):
            for _ in range(self._length):
                if count := int(self._restarts.sum()):
                    starts = {**live_starts(simulator, count, generator), **policy.first_memory(count)}
                    environment.reset(self._restarts, starts)
                transition = environment.apply(policy.act(environment.states, generator))
                columns = transition.step.columns
                lengths = model.lengths_in(columns) if model.is_timed else np.ones(environment.lanes)
                ends = np.maximum(transition.terminated, 1 - model.objective.discount**lengths)
                allowed = self._totals * (lengths if model.objective.is_long_run else ends).mean()
                excess += self._weights @ columns.mean(axis=1) + self._offsets - allowed
                chances = _RESTARTS if model.objective.is_long_run else ends
                self._restarts = generator.random(environment.lanes) < chances
                self.steps += environment.lanes
        self._states = environment.states
        return excess

    def policies(self) -> list[Policy]:
        """For the mixture at the end, with the most useful first."""
        return [*self._sides.values(), *reversed(self._kept)]

    def settled_prices(self) -> np.ndarray:
        """The mean over the last quarter of the run; or 0, for a bound that held all through its second half."""
        late = self._excesses[len(self._excesses) // 2 :]
        is_slack = bool(late) and np.all(np.array(late) < 0, axis=0)
        return np.where(is_slack, 0.0, np.exp(np.mean(self._logs[3 * len(self._logs) // 4 :], axis=0)))
