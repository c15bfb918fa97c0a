"""V and Q behind a policy: a learner's own, or else the policy's true ones, from the tables or by simulation."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from mdpkit.errors import ModelError, Unsuited
from mdpkit.evaluation.evaluator import as_listed
from mdpkit.evaluation.exact import pair_probabilities
from mdpkit.evaluation.problem import Problem, seed_for
from mdpkit.evaluation.simulation.rollout import Rollout
from mdpkit.evaluation.simulation.system import System
from mdpkit.exact.algorithms.chains import LongRun, Transient
from mdpkit.exact.budget import DEFAULT_MEMORY
from mdpkit.exact.sparse.components import distances_to
from mdpkit.exact.sparse.kernels import advantages
from mdpkit.exact.sparse.process import Process
from mdpkit.ir.objectives import Objective
from mdpkit.ir.types import Batch
from mdpkit.runtime.actions import has_large_joint_space
from mdpkit.runtime.batches import concatenated, distinct_rows, lanes_of, ranges, take
from mdpkit.runtime.encoding import Feature, state_features
from mdpkit.runtime.environment import rollout
from mdpkit.runtime.policies import ListedPolicy, NumberedPolicy, Policy, TabularPolicy, UniformPolicy

_SAMPLED_STATES = 256
_RUNS = 64  # from each state
_STARTS = 256
_MIXING_STEPS = 100  # under `average`, after which the start is taken to be forgotten
_MOST_STEPS = 5000
_FORGOTTEN = 1e-3  # what is left of the discount where a run is cut off


class Values:
    """In the objective's sign. NaN stands where there is none."""

    source = ""  # learnt or simulated, where they are not the policy's true values

    def __init__(self, problem: Problem, policy: Policy, seed: int) -> None:
        self.problem = problem
        self.features: list[Feature] = state_features(problem.model, with_time=True)
        self._policy = policy
        self._seed = seed
        self._sign = problem.model.objective.sign

    def v(self, states: Batch) -> np.ndarray:
        return _best(self.q(states), self._sign)

    def q(self, states: Batch) -> np.ndarray:
        """As (actions, lanes)."""
        raise Unsuited("this policy has no Q: that needs a learner that keeps one, or the tables of a finite model")

    def rows(self) -> tuple[Batch, np.ndarray, Callable[[], np.ndarray]]:
        """The features' values in each row of a table, its V, and what gives its Q."""
        states = self._listed_states()
        return states, self.v(states), lambda: self.q(states)

    def _listed_states(self) -> Batch:
        """A sample of those that the policy meets."""
        steps = rollout(self.problem.simulator, self._policy, 32, 256, seed_for(self._seed, "display"))
        if not (met := [transition.states for transition in steps]):
            raise Unsuited("every start is terminal, so no state has a value")
        states = concatenated(met)
        columns = [row for feature in self.features for row in np.atleast_2d(states[feature.name])]
        kept = distinct_rows(columns, lanes_of(states))[0]
        return take(states, kept[np.sort(np.random.default_rng(self._seed).permutation(len(kept))[:_SAMPLED_STATES])])


def values_of(problem: Problem, policy: Policy, seed: int = 0) -> Values:
    if policy.table_form and policy.table_form.q is not None:
        return _LearntTable(problem, policy.table_form, seed)
    if policy.learnt_q:
        return _Network(problem, policy, seed)
    return true_values(problem, policy, seed)


def true_values(problem: Problem, policy: Policy, seed: int = 0) -> Values:
    if not has_large_joint_space(problem.model):
        with suppress(Unsuited):
            return _on_tables(problem, policy, seed)
    return _Simulated(problem, policy, seed)


def _on_tables(problem: Problem, policy: Policy, seed: int) -> Values:
    if not (policy.action_formulas and policy.markov_chain):
        return _Exact(problem, as_listed(problem, policy), seed)
    if not (policy.first_memory(0) or any(choice.draws for choice in policy.action_formulas.choices.values())):
        with suppress(ModelError, Unsuited):  # its formulas may fail in states that it never reaches
            return _Exact(problem, NumberedPolicy(policy, problem.actions), seed)
    chain = Problem(policy.markov_chain)
    return _OfAChain(chain, UniformPolicy(chain.actions), seed)


def _best(q: np.ndarray, sign: int) -> np.ndarray:
    return sign * np.fmax.reduce(sign * q, axis=0)


class _LearntTable(Values):
    source = "learnt"

    def __init__(self, problem: Problem, policy: TabularPolicy, seed: int) -> None:
        super().__init__(problem, policy, seed)
        assert policy.q is not None
        self.features = list(policy.rows.encoding.features)
        self._rows = policy.rows
        self._q = self._sign * policy.q.T

    def q(self, states: Batch) -> np.ndarray:
        rows, is_known = self._rows.find(states)
        return np.where(is_known, self._q[:, rows], np.nan)

    def rows(self) -> tuple[Batch, np.ndarray, Callable[[], np.ndarray]]:
        tried = np.flatnonzero(~np.isnan(self._q).all(axis=0))
        keys = tried if self._rows.keys is None else self._rows.keys[tried]
        return self._rows.encoding.decode(keys), _best(self._q[:, tried], self._sign), lambda: self._q[:, tried]


class _Network(Values):
    source = "learnt"

    def q(self, states: Batch) -> np.ndarray:
        assert self._policy.learnt_q
        return np.where(self.problem.actions.allowed(states), self._sign * self._policy.learnt_q(states), np.nan)

    def _listed_states(self) -> Batch:
        with suppress(Unsuited):
            tables = self.problem.tables.sparse(0, DEFAULT_MEMORY / 20, with_time=True)
            return tables.scalars.encoding.decode(tables.keys[tables.process.is_live])
        return super()._listed_states()


def chain_values(chain: Process, objective: Objective, discount: float) -> tuple[np.ndarray, np.ndarray]:
    """Each state's value and gain. Under `average` the value is the bias, with a mean of 0 at the start."""
    if discount < 1:
        return Transient(chain, discount).values(), np.zeros(chain.size)
    long_run = LongRun(chain)
    if objective.is_long_run:
        gains, bias = long_run.gains_and_bias()
        return bias - chain.start @ bias, gains
    paying = chain.owners[(long_run.labels[chain.owners] >= 0) & (chain.rewards != 0)]
    is_endless = np.isfinite(distances_to(chain, np.isin(np.arange(chain.size), paying), np.arange(len(chain.owners))))
    return np.where(is_endless, np.nan, long_run.transient.values()), np.zeros(chain.size)


class _Exact(Values):
    def __init__(self, problem: Problem, policy: ListedPolicy, seed: int) -> None:
        super().__init__(problem, policy, seed)
        model = problem.model
        self._tables = tables = problem.tables.fine(DEFAULT_MEMORY, with_time=True)
        process = tables.process
        chain = process.under(tables.for_process(pair_probabilities(tables, policy)[0]))
        values, gains = chain_values(chain, model.objective, tables.discount)
        margins = (advantages(process, values, tables.discount)[0] - gains[process.owners]) / tables.steps
        if model.is_timed and model.objective.is_long_run:  # the tables count time in shortest durations
            values = values / tables.steps.max()
        self._v = self._sign * values + 0.0
        self._q = self._sign * (values[process.owners] + margins)

    def v(self, states: Batch) -> np.ndarray:
        rows, is_known = self._tables.rows.find(states)
        return np.where(is_known, self._v[rows], np.nan)

    def q(self, states: Batch) -> np.ndarray:
        rows, is_known = self._tables.rows.find(states)
        first = self._tables.process.first
        counts = np.diff(first)[rows] * is_known
        pairs = ranges(first[rows], counts)
        q = np.full((self.problem.actions.count, len(rows)), np.nan)
        q[self._tables.actions[pairs], np.repeat(np.arange(len(rows)), counts)] = self._q[pairs]
        return q

    def _listed_states(self) -> Batch:
        return self._tables.scalars.encoding.decode(self._tables.keys[self._tables.process.is_live])


class _OfAChain(_Exact):
    """The values of a model's own policy, in the states that it reaches."""

    def q(self, states: Batch) -> np.ndarray:
        raise Unsuited("this policy has no Q, since it draws, remembers, or does not act in every state")


class _Simulated(Values):
    """The mean return of some runs from each state, with the policy's memory as at a start."""

    source = "simulated"

    def v(self, states: Batch) -> np.ndarray:
        objective = self.problem.model.objective
        if not objective.is_long_run:
            return self._sign * self._returns(states)[0]
        starts = self.problem.simulator.start(_STARTS, np.random.default_rng(seed_for(self._seed, "display")))
        payoffs, lengths = self._returns(concatenated([starts, states]))
        bias = payoffs - lengths * payoffs.sum() / lengths.sum()
        return self._sign * (bias[_STARTS:] - bias[:_STARTS].mean())

    def _returns(self, starts: Batch) -> np.ndarray:
        """The sums of the payoffs and of the durations."""
        model = self.problem.model
        objective = model.objective
        count = lanes_of(starts)
        lanes = np.arange(count * _RUNS)
        states = {**take(starts, lanes % count), **self._policy.first_memory(len(lanes))}
        system = System(self.problem.simulator, self._policy)
        rollout = Rollout(system, seed_for(self._seed, "evaluation"), len(lanes), states, lanes // count)
        sums = np.zeros((len(model.columns) + 1, len(lanes)))
        for _ in range(_MIXING_STEPS if objective.is_long_run else objective.horizon or _MOST_STEPS):
            sums += rollout.advance(1)
            if (is_forgotten := rollout.weights <= _FORGOTTEN).any():
                rollout.keep(~is_forgotten)
            has_met = objective.is_long_run and all(
                not np.ptp(values.reshape(-1, count).astype(float), axis=1).any() for values in rollout.states.values()
            )
            if has_met or not len(rollout.running):
                break
        if not objective.is_long_run:
            sums[:, rollout.running] = math.nan
        lengths = model.lengths_in(sums) if model.is_timed else sums[-1]
        return np.array([model.column_signs @ sums[:-1], lengths]).reshape(2, _RUNS, count).mean(axis=1)
