"""`mpc` and `offline`, which learn nothing. Solving only chooses their sizes and finds the prices of constraints."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mdpkit._support import progress
from mdpkit.errors import Unsuited, UsageError
from mdpkit.evaluation.baselines import named_policy
from mdpkit.evaluation.hidden_state import hides_state
from mdpkit.evaluation.problem import Problem, seed_for
from mdpkit.evaluation.simulation.cost import cost_of
from mdpkit.evaluation.simulation.cutoff import usual_length
from mdpkit.evaluation.terminal_values import terminal_value_of
from mdpkit.ir.jumps import moves_the_state
from mdpkit.ir.model import Model
from mdpkit.ir.observed import hiding_keyword
from mdpkit.planning.plans import Plan, StateValue, deciding_formulas, hidden_from_plans
from mdpkit.planning.policies import OfflinePolicy, Planner, PredictivePolicy, Pricing
from mdpkit.planning.prices import Usage
from mdpkit.runtime.environment import rollout
from mdpkit.runtime.policies import Policy
from mdpkit.solvers.base import Run, Solution, Solver, option

_NO_BOUND = "the offline search is local, so its value is no bound"
MOST = 10_000  # of any size
_SECONDS = 22.0  # that a first result is to take. They are reckoned from the formulas, and never measured
_EPISODES = 64  # that the defaults leave time for
_MOST_PAIRED = 2e5  # steps
_LONG_RUN = 300  # steps that scoring takes, where neither a horizon nor a discount says
_DEPTH = 20
_CERTAIN_DEPTH = 30  # a plan that no draw upsets is worth following further
_SPARSE_DEPTH = 100  # where no gradient leads to a far reward
_SCENARIOS = 16
_ITERATIONS = 12
_LEAST = {"scenarios": 4, "depth": 6, "iterations": 8}
_PILOT_LANES = 32
_PILOT_STEPS = 128  # at most, where there is no horizon
_PILOTS = 10
_REACTION = 10.0  # steps with a usual excess, after which a virtual queue has multiplied its price by e
_SLACK = 1e-5  # of its first price, at which a bound that holds is taken not to bind
_MARGIN = 0.003  # of a usual excess, by which a bound is aimed short


class _Pilot(NamedTuple):
    """Some episodes, cut off where the rest hardly counts."""

    excess: np.ndarray  # discounted sums, as (bounds, episodes)
    steps: float  # discounted too
    spreads: np.ndarray  # of a step's payoff, and then of its excess over each bound
    rate: float


def _pilot_length(model: Model) -> int:
    return int(min(usual_length(model.objective), model.objective.horizon or _PILOT_STEPS))


def _pilot(problem: Problem, policy: Policy, usage: Usage) -> _Pilot:
    """Its draws are the same in each round and for each seed, and are not those that score the policy."""
    model = problem.model
    discount = model.objective.discount
    length = _pilot_length(model)
    weights = [np.ones(_PILOT_LANES)]
    columns = []
    for transition in rollout(problem.simulator, policy, _PILOT_LANES, length, seed_for(0, "learning")):
        columns.append(transition.step.columns)
        lengths = model.lengths_in(columns[-1]) if model.is_timed else 1
        weights.append(weights[-1] * ~transition.terminated * discount**lengths)
        progress.report("finding the prices")
        if not weights[-1].any():
            break
    if discount < 1 and len(weights) > 1:  # the steps that were cut off are taken to be like the last
        weights[-2] = weights[-2] + weights[-1] / (1 - discount)
    met = np.hstack([np.zeros((len(model.columns), 0)), *columns])
    counts = np.ravel(weights[:-1])
    payoffs, excess = model.column_signs @ met, usage.excess(met)
    spreads = np.vstack([payoffs, excess])[:, counts > 0].std(axis=1) if len(counts) else np.ones(1 + len(excess))
    rate = payoffs.sum() / model.lengths_in(met).sum() if model.is_timed and model.objective.is_long_run else 0.0
    sums = (counts * excess).reshape(len(excess), len(columns), _PILOT_LANES).sum(axis=1)
    return _Pilot(sums, counts.sum() / _PILOT_LANES or 1.0, np.where(spreads > 0, spreads, 1.0), rate)


def _reaction(pilot: _Pilot) -> float:
    """In a short episode, a queue must react sooner."""
    return float(np.clip(pilot.steps / 4, 1, _REACTION))


def _first_pricing(problem: Problem, policy: Planner) -> Pricing:
    """Prices at which a bound's excess weighs as much as the payoff, under random actions."""
    count = len(policy.usage.totals)
    policy.pricing = Pricing(np.zeros(count), np.ones(count), np.zeros(count))
    if not (count or (problem.model.is_timed and problem.model.objective.is_long_run)):
        return policy.pricing
    try:
        pilot = _pilot(problem, named_policy(problem, "random"), policy.usage)
    except Unsuited:  # an action has no ends
        unpriced = PredictivePolicy(policy.plan, 1, policy.iterations)
        unpriced.pricing = policy.pricing
        pilot = _pilot(problem, unpriced, policy.usage)
    payoff, *spreads = pilot.spreads
    scale = _reaction(pilot) * np.array(spreads)
    allowed = policy.usage.totals / pilot.steps - _MARGIN * np.array(spreads)
    return Pricing(payoff / np.array(spreads), scale, allowed, pilot.rate)


def _find_prices(problem: Problem, policy: Planner, rounds: int) -> None:
    """Moves each usual price until its virtual queue ends just below 0 in the mean, and keeps the last that did.

    The rate for a unit of time becomes what the policy earns, which is Dinkelbach's method.
    """
    totals = policy.usage.totals
    first = policy.pricing
    is_long_run = problem.model.objective.is_long_run  # then the queues keep the bounds at any usual price
    gains = np.ones(len(totals))
    last = np.zeros(len(totals))
    kept = None
    for number in range(_PILOTS if len(totals) or first.rate else 0):
        if number >= rounds and (kept or is_long_run):
            break
        with progress.during("finding the prices", min(1.0, number / rounds)):
            pilot = _pilot(problem, policy, policy.usage)
        pricing = policy.pricing
        error = pilot.excess.std(axis=1) / math.sqrt(_PILOT_LANES)
        margin = 2 * error + _MARGIN * first.scale * pilot.steps / _reaction(pilot)
        miss = pilot.excess.mean(axis=1) - totals + margin
        if (miss < margin / 2).all() and not is_long_run:
            kept = pricing
        is_near = (np.abs(miss) < margin / 2) | ((miss < 0) & (pricing.usual < _SLACK * first.usual))
        if is_near.all() and abs(pilot.rate - pricing.rate) <= 0.01 * abs(pilot.rate):
            break
        gains *= np.where(miss * last < 0, 0.6, np.where(np.abs(miss) > np.abs(last) / 2, 1.5, 1.0)) if number else 1
        last = miss
        usual = pricing.usual * np.exp(np.clip(gains * miss / pricing.scale, -4, 4))
        allowed = first.allowed if is_long_run else (totals - margin) / pilot.steps
        policy.pricing = Pricing(usual, pricing.scale, allowed, pilot.rate)
    policy.pricing = kept or policy.pricing


def _length(model: Model) -> float:
    length = usual_length(model.objective)
    return length if math.isfinite(length) else _LONG_RUN


def _seconds(policy: Planner, lanes: float) -> float:
    """Of some episodes side by side."""
    cost = cost_of(policy.plan.formulas)
    return 1e-9 * _length(policy.plan.model) * (2 * cost.call * policy.kernel_calls + lanes * cost.lane * policy.work)


def _usual_depth(plan: Plan) -> int:
    model = plan.model
    objective = model.objective
    if not moves_the_state(model):
        return 1
    most = (
        _DEPTH
        if any(root.draws for root in deciding_formulas(model))
        else _SPARSE_DEPTH
        if plan.is_rough
        else _CERTAIN_DEPTH
    )
    return min(
        most, objective.horizon or most, math.ceil(2 / (1 - objective.discount)) if objective.discount < 1 else most
    )


def _sized(make: Callable[..., Planner], usual: dict[str, int], given: dict[str, Any]) -> Planner:
    """The sizes that are not given shrink in turn, until a first result is quick."""
    sizes = {name: given[name] or size for name, size in usual.items()}
    policy = make(**sizes)
    if not given["iterations"] and policy.plan.coordinates.levels.any():  # finite plans gain most from more samples
        sizes["iterations"] *= int(np.clip(_SECONDS / _seconds(policy, _EPISODES) / 8, 1, 8))
    while True:
        policy = make(**sizes)
        fixed = _seconds(policy, 0)
        episodes = max(_SECONDS - fixed, _SECONDS / 2) / (_seconds(policy, 1) - fixed)
        policy.steps_to_score = episodes * _length(policy.plan.model)
        free = [name for name in sizes if not given[name] and sizes[name] > _LEAST[name]]
        if _seconds(policy, _EPISODES) <= _SECONDS or not free:
            return policy
        # Fewer scenarios save nothing where the calls are the cost.
        name = max(free, key=lambda name: sizes[name] / _LEAST[name] * (name != "scenarios" or fixed < _SECONDS / 2))
        sizes[name] = max(_LEAST[name], sizes[name] * 3 // 4)


def _plan_for(problem: Problem, name: str, terminal_value: StateValue | None = None) -> Plan:
    model = problem.model
    if not model.actions:
        raise Unsuited(f"the model has no action, so `{name}` has nothing to plan", model.objective.place)
    if (hidden := hidden_from_plans(model, bool(terminal_value))) and (model.agents or hides_state(problem)):
        message = f"`{name}` plans from the whole state, but `{hiding_keyword(model)}` hides `{hidden[0]}`"
        raise Unsuited(message, model.definitions[hidden[0]].place, ["show it, or use a learner"])
    return Plan(model, terminal_value)


@dataclass(frozen=True, kw_only=True)
class PlanningSolver(Solver):
    honours_constraints = True
    iterations: int | None = option(None, "steps of ascent for each plan; the samples grow with it", least=1, most=MOST)

    @abstractmethod
    def planner(self, problem: Problem) -> Planner:
        """With its sizes, and as yet no prices."""


@dataclass(frozen=True, kw_only=True)
class ModelPredictiveControl(PlanningSolver):
    """Model predictive control: at each step it plans ahead over sampled futures, and takes the first action."""

    depth: int | None = option(None, "steps that a plan covers", least=1, most=MOST)
    scenarios: int | None = option(None, "sampled futures, over which a plan is averaged", least=1, most=MOST)
    terminal_value: str | None = option(None, "a saved run, whose V counts for the state at a plan's end", unset="none")
    saved_run_option: ClassVar[str] = "terminal_value"

    def _terminal_policy(self, problem: Problem) -> Policy | None:
        if self.terminal_value is None:
            return None
        if problem.origin is None:
            raise UsageError("`terminal_value` needs a model that `mdpkit.load` or `mdpkit.loads` has read")
        return problem.origin.saved_policy(self.terminal_value, problem)

    def planner(self, problem: Problem, terminal_policy: Policy | None = None) -> Planner:
        model = problem.model
        plan = _plan_for(problem, "mpc", terminal_value_of(problem, terminal_policy) if terminal_policy else None)

        def make(depth: int, scenarios: int, iterations: int) -> Planner:
            plan.scenarios = scenarios
            return PredictivePolicy(plan, min(depth, model.objective.horizon or depth), iterations, terminal_policy)

        depth = self.depth or (1 if terminal_policy else _usual_depth(plan))
        # The first step's draws matter only through what it pays, unless something follows it.
        is_random = any(root.draws for root in (plan.formulas if depth > 1 or terminal_policy else plan.formulas[:3]))
        more = 3 if depth == 1 else 1
        usual = {"depth": depth, "scenarios": more * _SCENARIOS if is_random else 1, "iterations": more * _ITERATIONS}
        return _sized(make, usual, asdict(self))

    def policy(self, problem: Problem, terminal_policy: Policy | None) -> Planner:
        policy = self.planner(problem, terminal_policy)
        policy.pricing = _first_pricing(problem, policy)
        pilot = _seconds(policy, _PILOT_LANES) * _pilot_length(problem.model) / _length(problem.model)
        _find_prices(problem, policy, int(np.clip(_SECONDS / pilot, 2, _PILOTS)))
        return policy

    def solve(self, problem: Problem, run: Run) -> Solution:
        policy = self.policy(problem, self._terminal_policy(problem))
        return Solution(policy, extras={"planning": policy.sizes})


@dataclass(frozen=True, kw_only=True)
class Offline(PlanningSolver):
    """The best plan found for each episode with all its draws known: a non-causal baseline, but no bound."""

    depth: int | None = option(None, "steps that it looks ahead for its first plan", least=1, most=MOST)

    def planner(self, problem: Problem) -> Planner:
        model = problem.model
        if not (horizon := model.objective.horizon):
            note = "give it one, as in `objective total horizon 100`, or use `mpc`"
            raise Unsuited("`offline` plans whole episodes, so it needs a `horizon`", model.objective.place, [note])
        plan = _plan_for(problem, "offline")
        if plan.moved:
            name = min(plan.moved).rpartition(" ")[0].removeprefix("next ")
            message = f"`offline` must fix the draws first, but the law of `{name}` depends on the actions"
            note = "draw what they do not change, as in `random u ~ Uniform(0, 1)` and `let success = u < chance`"
            raise Unsuited(message, model.definitions[name].place if name in model.definitions else None, [note])

        def make(depth: int, iterations: int) -> Planner:
            return OfflinePolicy(plan, min(depth, horizon), iterations)

        return _sized(make, {"depth": _usual_depth(plan), "iterations": 2 * _ITERATIONS}, asdict(self))

    def solve(self, problem: Problem, run: Run) -> Solution:
        policy = self.planner(problem)
        policy.pricing = _first_pricing(problem, policy)
        return Solution(policy, extras={"planning": policy.sizes | {"note": _NO_BOUND}})


def paired_steps(problem: Problem, solvers: Sequence[Solver]) -> int | None:
    """The steps on which a study with `offline` scores every policy, so that all meet the same episodes."""
    if not any(isinstance(solver, Offline) for solver in solvers):
        return None
    steps = _MOST_PAIRED
    for solver in (solver for solver in solvers if isinstance(solver, PlanningSolver)):
        with suppress(Unsuited):  # its runs will say so
            steps = min(steps, solver.planner(problem).steps_to_score or steps)
    return int(float(f"{steps:.0e}")) or 1
