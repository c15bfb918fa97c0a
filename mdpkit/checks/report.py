"""`check`: a model's size, and the errors that show only in states that can be reached."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from mdpkit._support import progress
from mdpkit.checks import lint
from mdpkit.errors import ModelWarning, Unsuited
from mdpkit.evaluation.baselines import named_policy
from mdpkit.evaluation.problem import Problem, seed_for
from mdpkit.exact import size
from mdpkit.exact.budget import DEFAULT_MEMORY, TooLarge
from mdpkit.exact.integration.outcomes import TooManyDraws, TooManyOutcomes
from mdpkit.ir.types import Batch
from mdpkit.runtime.actions import count_joint_actions, has_large_joint_space
from mdpkit.runtime.agent_policies import UniformAgents
from mdpkit.runtime.batches import lanes_of
from mdpkit.runtime.encoding import state_features
from mdpkit.runtime.environment import rollout
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.random_actions import NoActionFound
from mdpkit.runtime.simulator import Formulas, Simulator

SECONDS = 2.0  # of the processor, for the search of the states, and as much again for the sample of steps
_SEARCH_MEMORY = 3e8
_LEAST_SHARE = 0.15  # of the sample's time, for one policy
_LANES = 128
_STEPS = 200
_ELEMENTS = 100_000  # in a step of all lanes
_WIDEST = 5_000_000  # elements in one lane; a single step of more takes seconds


@dataclass(frozen=True)
class Report:
    states: float  # the product of the variables; infinite for a real or an `int`
    reachable: int | None
    actions: float
    memory: float | None  # bytes for solving exactly, as an estimate
    form: str | None
    refusal: str  # why there can be no tables
    fits_exactly: bool
    is_exhaustive: bool  # every reachable state was checked, and not a sample
    warnings: tuple[ModelWarning, ...]
    not_tried: tuple[str, ...]


def check(problem: Problem, seconds: float = SECONDS) -> Report:
    """Raises the first error that it meets."""
    model = problem.model
    for name in model.presets:
        from mdpkit.solvers.registry import preset_solver

        preset_solver(model, name)
    checker = _Checker(problem, seconds)
    with progress.reporting():
        checker.search()
        checker.sample()
        checker.lint()
    estimate = checker.estimate
    reached = checker.reached
    return Report(
        size.count_of(state_features(model, model.reads_time)),
        None if reached is None else lanes_of(reached),
        count_joint_actions(model),
        estimate.bytes if estimate and math.isfinite(estimate.bytes) else None,
        estimate.form if estimate else None,
        checker.refusal,
        reached is not None or (estimate is not None and estimate.bytes <= DEFAULT_MEMORY),
        checker.is_searched and not model.has_real_state,
        (*model.warnings, *checker.warnings),
        tuple(checker.not_tried),
    )


class _Checker:
    def __init__(self, problem: Problem, seconds: float) -> None:
        self._problem = problem
        self._model = problem.model
        self._seconds = seconds
        self._steps = 0  # that the present policy has taken
        self.estimate: size.Size | None = None
        self.reached: Batch | None = None
        self.refusal = ""
        self.is_searched = False
        self.warnings: list[ModelWarning] = []
        self.not_tried: list[str] = []

    @contextmanager
    def _trying(self, what: str, seconds: float) -> Iterator[None]:
        """Work that does not fit is given up, and noted."""
        self._steps = 0
        try:
            progress.report(f"checking {what}")
            with progress.time_limit(seconds):
                yield
        except KeyboardInterrupt:
            if progress.is_stopping():
                raise
            after = f" after step {self._steps}" if self._steps else ""
            self.not_tried.append(f"{what}{after}: it takes too long")
        except NoActionFound as doubt:
            self.warnings.append(ModelWarning(f"{doubt.message}; {' '.join(doubt.notes[0].split())}", doubt.place))
        except Unsuited as refusal:
            self.not_tried.append(f"{what}: {refusal.message}")

    def search(self) -> None:
        model = self._model
        if not has_large_joint_space(model):
            with self._trying("every state that can be reached", self._seconds):
                self._find_states()
        if not (model.constraints or model.objective.is_endless_total):
            return
        what = "whether the constraints can be met" if model.constraints else "whether the total is bounded"
        with self._trying(what, self._seconds):
            from mdpkit.evaluation.reference import reference_optimum

            if not (self.is_searched and reference_optimum(self._problem)):
                raise Unsuited("that needs the optimum")

    def _find_states(self) -> None:
        try:
            self.estimate = size.estimate(self._problem.tables)
            self.reached = self._problem.tables.reachable_states(_SEARCH_MEMORY)
            self.is_searched = True
        except Unsuited as refusal:
            if isinstance(refusal, TooLarge | TooManyOutcomes) and not isinstance(refusal, TooManyDraws):
                raise  # a solver has more room
            self.estimate = None
            self.refusal = refusal.message

    def sample(self) -> None:
        """A policy that is done early leaves its time to the others."""
        names = "random", *self._model.baselines
        trials: dict[str, Callable[[], None]] = {f"the policy `{name}`": partial(self._play, name) for name in names}
        if self._problem.population.blocks:
            trials["the agents' random play"] = self._play_agents
        deadline = time.process_time() + self._seconds
        for number, (what, trial) in enumerate(trials.items()):
            left = deadline - time.process_time()
            with self._trying(what, max(left / (len(trials) - number), _LEAST_SHARE * self._seconds)):
                if left < -self._seconds:
                    raise progress.OutOfTime
                trial()

    def _rollout(self, simulator: Simulator, policy: Policy, observe: Callable[[Batch], object]) -> None:
        if simulator.width > _WIDEST:
            raise Unsuited(f"a step has an array of {simulator.width:,} elements")
        lanes = int(np.clip(_ELEMENTS // (simulator.width * policy.tries), 2, _LANES))
        for transition in rollout(simulator, policy, lanes, _STEPS, seed_for(0, "rollout")):
            observe(transition.states)
            self._steps += 1

    def _play(self, name: str) -> None:
        model = self._model
        policy = named_policy(self._problem, name)
        if self.is_searched and policy.markov_chain and not policy.markov_chain.has_real_state:
            with suppress(Unsuited):
                Problem(policy.markov_chain).tables.reachable_states(_SEARCH_MEMORY)
        observed = Formulas(model, [seen.node for seen in model.observations])
        self._rollout(self._problem.simulator, policy, lambda states: observed(states, lanes_of(states)))

    def _play_agents(self) -> None:
        """With each `when` in force, so that the blocks' own formulas are met."""
        agents = self._problem.agents
        self._rollout(agents.simulator, UniformAgents(agents, heeds_when=True), agents.observations.observe)

    def lint(self) -> None:
        with self._trying("whether each action is ever allowed", self._seconds / 2):
            self.warnings += lint.value_warnings(self._model, self.reached)
