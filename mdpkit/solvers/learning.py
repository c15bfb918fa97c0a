"""What all learners share: their common options and schedules, and the one trainer."""

import math
import time
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mdpkit._support import timing
from mdpkit._support.progress import deferred_interrupt
from mdpkit.errors import NotConverged, UsageError
from mdpkit.evaluation.baselines import named_policy
from mdpkit.evaluation.problem import Problem
from mdpkit.ir.jumps import moves_the_state
from mdpkit.runtime.environment import mean_duration
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.uses import Use
from mdpkit.solvers.base import Checkpoint, Run, Solution, option
from mdpkit.solvers.curve import Curve
from mdpkit.solvers.mixing import within_bounds
from mdpkit.solvers.multipliers import Multipliers

_LONGEST_SILENCE = 1.0  # seconds between two reports of progress
_MOST_HALVINGS = 3  # of a default budget
_AGENTS_LAST_EPSILON = 0.02  # one agent's random actions bias the others' values, so few remain


def falling(first: Any, last: Any, done: float, power: int = 1) -> Any:
    """A schedule that reaches `last` when `done` is 1, and stays there."""
    return last + (first - last) * max(0.0, 1 - done) ** power


def usual_duration(problem: Problem) -> float:
    """Learners count time in steps of this length, so that the unit of a `duration` does not matter."""
    return mean_duration(problem.simulator, named_policy(problem, "random")) if problem.model.is_timed else 1.0


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    steps: int | None = option(None, "environment steps; auto stops once the policy has settled", least=1, most=1e15)
    learning_rate: float | None = option(None, "a constant step size; auto falls over the run", above=0, most=1)
    discount: float | None = option(None, "the discount to learn with; auto is the objective's", least=0, most=1)
    episode_length: int | None = option(None, "steps after which an episode is cut off", least=1)
    checkpoints: int = option(10, "points on the learning curve", least=0, most=1000)
    memory: float = option(4.0, "gigabytes that the learner may take", above=0)
    extensions: bool | None = option(
        None, "false gives the textbook learner; auto is mostly off with a `learning_rate`"
    )

    @property
    def is_extended(self) -> bool:
        return self.learning_rate is None if self.extensions is None else self.extensions

    def wants(self, given: bool | None, at_any_rate: bool = False) -> bool:
        """Whether an extension is on, if its own option is `given`.

        A `learning_rate` turns most extensions off. One that is on `at_any_rate` only goes with `extensions=false`.
        """
        usual = self.extensions is not False if at_any_rate else self.is_extended
        return usual if given is None else given


@dataclass(frozen=True, kw_only=True)
class LearnerOptions(TrainingOptions):
    """The options of the learners that estimate Q for numbered actions: the tabular ones and the DQN family."""

    epsilon: float | None = option(None, "ε at the start; given alone, it stays fixed", least=0, most=1)
    epsilon_end: float | None = option(None, "the lowest ε", least=0, most=1)
    epsilon_decay: float | None = option(None, "multiplies ε after each episode", above=0, most=1, unset="none")
    centre: bool | None = option(None, "reward centring: subtract the mean payoff; auto in a task without an end")
    carry_on: bool = option(False, "agents: learn in one unbroken run, and evaluate from the state in which it ends")
    bridge: bool | None = option(None, "agents: semi-Markov targets, over the passive steps after an action")
    myopic: bool | None = option(None, "agents: learn with a discount of 0 if no action affects a later step")

    @property
    def sets_epsilon(self) -> bool:
        return not (self.epsilon is None and self.epsilon_end is None and self.epsilon_decay is None)

    def epsilon_ends(self, first: float, last: Any) -> tuple[float, Any]:
        """ε at the start and at the end. `first` and `last` are the defaults, which the options override."""
        if self.epsilon is not None:
            first = last = self.epsilon
        return first, last if self.epsilon_end is None else self.epsilon_end

    def fitted_to_agents(self, problem: Problem, may_set_epsilon: bool = True) -> Self:
        """With `bridge` and `myopic` decided, and with the discount and the last ε that several agents need."""
        if (self.carry_on or self.bridge) and not problem.model.agents:
            raise UsageError("the options `carry_on` and `bridge` are for a model with an `agent` block")
        if self.carry_on and problem.model.constraints:
            raise UsageError(
                "the option `carry_on` does not work under a `constraint`, which counts from the model's start"
            )
        are_several = problem.population.agent_count > 1
        # The others' actions make an agent's later earnings noisy. If no action affects a later step, leave those out.
        may_be_myopic = are_several and self.discount is None and self.wants(self.myopic)
        is_myopic = may_be_myopic and not moves_the_state(problem.model)
        fitted = replace(
            self,
            discount=0.0 if is_myopic else self.discount,
            myopic=is_myopic,
            bridge=problem.population.has_fallbacks and self.wants(self.bridge),
        )
        if are_several and may_set_epsilon and not self.sets_epsilon:
            return replace(fitted, epsilon_end=_AGENTS_LAST_EPSILON)
        return fitted


class Learner(ABC):
    """A run in progress, of one seed or of several at once. Each list that it returns has an entry for each seed."""

    RESUMED: tuple[str, ...]
    options: TrainingOptions
    steps: int
    budget: int  # the trainer may lower it in mid-run, so every schedule must read it afresh
    stride = 1  # the steps that it takes at once, of which the budget must be a multiple
    least_steps = 0.0  # to which it may be lowered
    next_look = 0  # the steps at which `has_settled` is next called, or 0 for never

    def begin(self) -> None:
        """Called once for a run that is not resumed. It may still change the budget."""
        return

    @abstractmethod
    def advance(self, limit: int) -> None:
        """Takes some steps, and stops where its state can be saved. It goes no further past `limit` than it must.

        The limits depend on `checkpoints`, so they must have no effect on what is learnt.
        """

    @abstractmethod
    def policies(self) -> list[Policy]: ...

    @abstractmethod
    def has_settled(self) -> bool:
        """Whether the policy's worth has hardly changed since the last call. Not if it has yet to find anything."""

    @abstractmethod
    def set_prices(self, prices: np.ndarray) -> None:
        """From now on, each payoff is lowered by these prices times what the step uses of each constraint."""

    @abstractmethod
    def take_earnings(self) -> list[float]:
        """The mean payoff of a step since the last call."""

    @abstractmethod
    def extensions(self) -> dict[str, Any]:
        """Each extension of the textbook learner, by the name of its option. Its value is true if it is on."""

    def chosen(self) -> dict[str, Any]:
        """What the options came to, of those that may be left on `auto`. A schedule is given in words."""
        options = self.options
        found = {"extensions": "on" if options.is_extended else "only those that are listed as on"}
        for name, is_on in self.extensions().items():
            if getattr(type(options), name) is None and isinstance(getattr(options, name), bool | None):
                found[name] = "on" if is_on else "off"
        return found

    def uses(self) -> set[Use]:
        """What this run is given that a model-free learner is not."""
        return set()

    @abstractmethod
    def solutions(self, is_interrupted: bool) -> list[Solution]: ...

    def best_snapshots(self) -> list[Solution]:
        """What is left after it has diverged; nothing, if it keeps no snapshots."""
        return []


class Trainer:
    """Spends a learner's budget. It keeps the learning curve and the checkpoints on disk, and handles Ctrl-C.

    Under a default budget it looks at the policy each time that the steps have doubled. If that has hardly changed,
    the budget falls to twice the steps so far, which leaves the schedules the second half of a run to wind down in.
    """

    RESUMED = ("_learner", "_curve", "_seconds", "_multipliers")

    def __init__(self, learner: Learner, problem: Problem, run: Run, activity: str = "learning") -> None:
        self._learner = learner
        self._problem = problem
        self._run = run
        self._activity = activity
        self._curve = Curve(learner.options.checkpoints)
        self._seconds = 0.0
        self._next_report = 0.0
        self._multipliers = Multipliers(problem, run.seed) if problem.model.constraints else None

    def train(self) -> list[Solution]:
        learner = self._learner
        run = self._run
        name = f"{self._activity} {run.seed}"
        if not run.backups.restore(name, self, self._problem):
            self._begin()
        with deferred_interrupt() as interrupt:
            is_stopping = False
            try:
                while learner.steps < learner.budget and not is_stopping:
                    self._advance()
                    is_stopping = interrupt.is_set()
                    run.backups.keep(name, self, self._problem, is_stopping)
                solutions = learner.solutions(is_stopping)
            except NotConverged as failure:
                solutions = self._after_divergence(failure)
            if self._multipliers:
                solution = replace(solutions[0], steps=solutions[0].steps + self._multipliers.steps)
                solutions = [within_bounds(self._problem, solution, self._multipliers, run.seed)]
        return [self._finished(solution, seed, interrupt.is_set()) for seed, solution in enumerate(solutions)]

    def _begin(self) -> None:
        learner = self._learner
        if self._multipliers:
            learner.set_prices(self._multipliers.prices)
        learner.begin()
        if self._multipliers:
            strides = math.ceil(self._multipliers.plan(learner.budget - learner.steps) / learner.stride)
            learner.budget -= strides * learner.stride
        self._plan_looks()

    def _after_divergence(self, failure: NotConverged) -> list[Solution]:
        if not (solutions := self._learner.best_snapshots()):
            raise failure
        steps = self._learner.steps
        message = f"learning diverged after {steps:,} steps, so the policy is its best snapshot: {failure.message}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        for solution in solutions:
            solution.extras["training"]["diverged_at"] = steps
        self._curve.cut_short([Checkpoint(self._steps, each.policy, math.nan, self._seconds) for each in solutions])
        return solutions

    @property
    def _steps(self) -> int:
        return self._learner.steps + (self._multipliers.steps if self._multipliers else 0)

    def _plan_looks(self) -> None:
        """The first look only notes the policy. There are none for a textbook learner, or while the task itself moves.

        It moves with the prices of a constraint, and with the exploration of other agents that estimate Q.
        """
        learner = self._learner
        options = learner.options
        explores_with_others = isinstance(options, LearnerOptions) and self._problem.population.agent_count > 1
        is_fixed = self._run.steps or options.steps or self._multipliers or explores_with_others
        halvings = _MOST_HALVINGS if options.is_extended and not is_fixed else 0
        while halvings and learner.budget >> halvings < learner.least_steps:
            halvings -= 1
        learner.next_look = learner.budget >> (halvings + 2) if halvings else 0
        self._curve.end_at(4 * learner.next_look or learner.budget)

    def _look(self) -> None:
        learner = self._learner
        is_settled = learner.has_settled()
        if is_settled:
            learner.budget = min(learner.budget, 2 * learner.steps)
        is_last = is_settled or 8 * learner.next_look > learner.budget
        learner.next_look = 0 if is_last else 2 * learner.next_look
        self._curve.end_at(2 * learner.next_look or learner.budget)

    def _advance(self) -> None:
        learner = self._learner
        before = learner.steps
        marks = self._curve.due_after(before)
        rounds = self._multipliers.due(learner.budget) if self._multipliers else []
        started = timing.without_compiling()
        learner.advance(max(min([learner.next_look or learner.budget, *marks, *rounds]), before + 1))
        if self._multipliers and rounds and learner.steps >= rounds[0]:
            self._multipliers.update(learner.policies()[0], learner.steps / learner.budget)
            learner.set_prices(self._multipliers.prices)
        if 0 < learner.next_look <= learner.steps:
            self._look()
        self._seconds += timing.without_compiling() - started
        if marks and learner.steps >= marks[0]:
            found = zip(learner.policies(), learner.take_earnings(), strict=True)
            self._curve.points.append([Checkpoint(self._steps, *each, self._seconds) for each in found])
        thousandth = max(1, learner.budget // 1000)
        if learner.steps // thousandth > before // thousandth or time.perf_counter() > self._next_report:
            self._next_report = time.perf_counter() + _LONGEST_SILENCE
            self._run.progress(self._activity, learner.steps / max(1, learner.budget))

    def _finished(self, solution: Solution, seed: int, is_interrupted: bool) -> Solution:
        extensions = [name for name, is_on in self._learner.extensions().items() if is_on]
        solution.policy.also_uses(self._learner.uses()).also_learnt_with(extensions)
        record = solution.extras["training"] | {"extensions": extensions}
        points = self._curve.of_seed(seed)
        if points and not is_interrupted:  # the policy that is returned may be a mixture, or an earlier snapshot
            points = (*points[:-1], replace(points[-1], policy=solution.policy))
        return replace(
            solution,
            checkpoints=points,
            is_interrupted=is_interrupted,
            extras=solution.extras | {"training": record, "chosen": self._learner.chosen()},
        )
