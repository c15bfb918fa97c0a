"""The exact solvers."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import ClassVar

from mdpkit.errors import Unsuited
from mdpkit.evaluation.hidden_state import hides_state
from mdpkit.evaluation.problem import Problem
from mdpkit.exact import size
from mdpkit.exact.algorithms.plan import Control
from mdpkit.exact.belief_optimum import find_belief_optimum
from mdpkit.exact.beliefs.search import Allowance
from mdpkit.exact.budget import DEFAULT_MEMORY, TooLarge, TooManyEntries, factored_bytes
from mdpkit.exact.integration.outcomes import TooManyOutcomes
from mdpkit.exact.optimum import Optimum, find_optimum
from mdpkit.runtime.encoding import NeedsBins
from mdpkit.runtime.uses import Use
from mdpkit.solvers.advice import learners_for
from mdpkit.solvers.base import Run, Solution, Solver, option


@dataclass(frozen=True, kw_only=True)
class ExactSolver(Solver):
    uses = frozenset([Use.MODEL_TO_LEARN])
    method: ClassVar[str]
    tolerance: float = option(1e-8, "the bound on the error, relative to the value", least=1e-14, most=1)
    max_iterations: int = option(1_000_000, "sweeps or improvements, after which it stops and fails", least=1)
    memory: float = option(DEFAULT_MEMORY / 1e9, "gigabytes that the tables may take", above=0)

    def _control(self, run: Run) -> Control:
        def report(iterations: int, error: float) -> None:
            run.progress(f"iteration {iterations:,}" + (f", error {error:.1e}" if error < 1e300 else ""), None)

        # The reported error runs from the policy's own value to the far end of the solver's interval.
        return Control(
            tolerance=0.4 * self.tolerance,
            max_iterations=self.max_iterations,
            accelerate=getattr(self, "accelerate", True),
            evaluation_sweeps=getattr(self, "evaluation_sweeps", 0),
            report=report,
        )

    def solve(self, problem: Problem, run: Run) -> Solution:
        run.progress("building tables", None)
        try:
            optimum = self._optimum(problem, run)
        except (TooLarge, TooManyOutcomes, TooManyEntries) as refusal:
            raise self._too_large(problem, refusal) from None
        except Unsuited as refusal:
            advice = learners_for(problem) if isinstance(refusal, NeedsBins) else refusal.notes
            raise Unsuited(refusal.message, refusal.place or problem.model.objective.place, advice) from None
        assert optimum.policy
        extras = {"iterations": optimum.iterations}
        is_interrupted = optimum.is_interrupted
        return Solution(optimum.policy, 0, optimum.states, optimum, is_interrupted=is_interrupted, extras=extras)

    def _optimum(self, problem: Problem, run: Run) -> Optimum:
        return find_optimum(problem.tables, self.method, self._control(run), self.memory * 1e9)

    def _too_large(self, problem: Problem, refusal: Unsuited) -> Unsuited:
        store = problem.tables
        model = problem.model
        notes = []
        place = model.objective.place
        if model.states:
            largest, listed = size.largest_variables(store)
            notes = [f"the state space is {size.show_count(size.count_of(store.product.features))}, from {listed}"]
            place = largest.place
        has_factors = store.can_be_factored and factored_bytes(store.product.size) <= self.memory * 1e9
        if has_factors and self.method not in ("vi", "quick") and not model.constraints:
            notes.append("`solve('exact')` and `solve('vi')` keep the tables in factors, and may fit")
        notes += learners_for(problem)
        if isinstance(refusal, TooLarge):
            notes.append("`memory=GB` raises the limit")
        return Unsuited(f"the model is too large to solve exactly: {refusal.message}", place, notes)


@dataclass(frozen=True, kw_only=True)
class Belief(ExactSolver):
    """For hidden state: a point-based search between a lower and an upper bound."""

    method = "quick"
    honours_constraints = True
    seconds: float | None = option(
        None, "of search on beliefs; auto is a fixed work of about 5 s", above=0, unset="a fixed amount of work"
    )

    def _optimum(self, problem: Problem, run: Run) -> Optimum:
        if not (problem.model.actions and hides_state(problem)):
            found = super()._optimum(problem, run)
            return replace(found, bounds=(found.value - found.error, found.value + found.error))
        allowance = Allowance(self.tolerance, memory=self.memory * 1e9)
        if self.seconds:
            allowance = replace(allowance, work=math.inf, seconds=self.seconds)
        return find_belief_optimum(problem.tables, allowance, self._control(run).report)


@dataclass(frozen=True, kw_only=True)
class Exact(Belief):
    """The fastest exact method that fits the model; `belief` where state is hidden."""

    def _optimum(self, problem: Problem, run: Run) -> Optimum:
        if problem.model.actions and hides_state(problem):
            with suppress(Unsuited):
                return super()._optimum(problem, run)
        return ExactSolver._optimum(self, problem, run)


@dataclass(frozen=True, kw_only=True)
class ValueIteration(ExactSolver):
    """Value iteration; backward induction under a horizon."""

    method = "vi"
    accelerate: bool = option(True, "Anderson acceleration between two checks of the bound")


@dataclass(frozen=True, kw_only=True)
class PolicyIteration(ExactSolver):
    """Policy iteration."""

    method = "pi"


@dataclass(frozen=True, kw_only=True)
class ModifiedPolicyIteration(ExactSolver):
    """Modified policy iteration."""

    method = "mpi"
    evaluation_sweeps: int = option(50, "sweeps under each policy before it is improved", least=1)


@dataclass(frozen=True, kw_only=True)
class LinearProgramme(ExactSolver):
    """Linear programming: by HiGHS, or by block pivots if the programme is large."""

    method = "lp"
    honours_constraints = True
