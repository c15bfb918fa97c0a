"""Runs a solver or a policy on a problem, scores it, and sets it beside the optimum."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mdpkit._support import timing
from mdpkit._support.progress import Progress, deferred_interrupt, during, is_stopping, report, reporting, time_limit
from mdpkit._support.threads import one_blas_thread
from mdpkit.errors import MdpkitError, Unsuited, UsageError
from mdpkit.evaluation.evaluator import FULL, ROUGH, effort_for, evaluate
from mdpkit.evaluation.hidden_state import hides_state, reads_hidden_state
from mdpkit.evaluation.learners import resumed
from mdpkit.evaluation.problem import Problem, seed_for
from mdpkit.evaluation.reference import KNOWN_OPTIMA, reference_optimum
from mdpkit.evaluation.results import CurvePoint, Result
from mdpkit.evaluation.score import Score
from mdpkit.evaluation.simulation.sample import LONGEST_SAMPLE, sample, sample_shape
from mdpkit.evaluation.simulation.sampler import Effort
from mdpkit.evaluation.simulation.system import System
from mdpkit.exact.budget import REFERENCE_MEMORY
from mdpkit.exact.optimum import Optimum
from mdpkit.running import meanwhile, overflow
from mdpkit.runtime.actions import has_large_joint_space
from mdpkit.runtime.environment import Transition
from mdpkit.runtime.policies import CODE, Policy
from mdpkit.runtime.uses import Use
from mdpkit.solvers import advice
from mdpkit.solvers.base import Run, Solution, Solver
from mdpkit.solvers.learning import TrainingOptions

_QUICK = Effort(steps=1e6, precision=1e-2, least_length=512, is_rough=True)
_QUICK_MEMORY = 3e7
_SECONDS_AFTER_INTERRUPT = 3.0


def _as_solution(returned: Any, name: str) -> Solution:
    solution = returned if isinstance(returned, Solution) else Solution(returned)
    if not isinstance(solution.policy, Policy):
        kind = type(solution.policy).__name__
        raise UsageError(f"`{name}` must return a policy, or a `Solution` that holds one, and not a `{kind}`")
    return solution


@overflow.watched
def solve(problem: Problem, name: str, solver: Solver, run: Run, effort: Effort = FULL) -> Result:
    if problem.model.constraints and not solver.honours_constraints:
        message = f"`{name}` cannot honour a `constraint`; {advice.for_constraints(problem)}"
        raise Unsuited(message, problem.model.constraints[0].place)
    search = meanwhile.finding_optimum(problem) if isinstance(solver, TrainingOptions) else nullcontext()
    with timing.stopwatch() as watch, one_blas_thread(), reporting(run.progress), search:
        calls = problem.payoff_calls
        with timing.phase("run"):
            solution = _as_solution(solver.solve(problem, replace(run, progress=report)), name)
        if solution.policy.made_for is None and solution.policy.saved_as != CODE:
            solution.policy.made_for = problem.model
        solution.policy.also_uses([*solver.uses, *[Use.MODEL_TO_LEARN] * (problem.payoff_calls > calls)])
        with timing.phase("evaluate"):
            keep_unscored(problem, name, solution, run)
            memory = getattr(solver, "memory", 0) * 1e9 if solution.optimum else 0
            result = scored_or_kept(problem, name, solution, run, effort, memory)
    return replace(result, seconds=dict(watch.seconds))


@overflow.watched
def timed_score(problem: Problem, name: str, policy: Policy, seed: int, effort: Effort = FULL) -> Result:
    """For a policy that no solver made here."""
    with timing.stopwatch() as watch, timing.phase("evaluate"), reporting():
        result = scored(problem, name, Solution(policy), Run(seed), effort)
    return replace(result, seconds=dict(watch.seconds))


def keep_unscored(problem: Problem, name: str, solution: Solution, run: Run) -> None:
    """Of a learner. Ctrl-C waits until the policy is on disk."""
    if solution.optimum is None:
        with deferred_interrupt():
            run.backups.keep_unscored(partial(_unscored, problem, name, replace(solution, is_interrupted=True), run))


def _unscored(problem: Problem, name: str, solution: Solution, run: Run, failure: MdpkitError | None = None) -> Result:
    score = _no_score(problem, failure)
    if solution.optimum and not problem.model.has_real_state:
        score = _spanning(score, solution.optimum)
    watch = timing.running.get() or timing.Stopwatch()
    result = _result(problem, name, solution, run, score, solution.optimum)
    return replace(result, seconds=dict(watch.seconds), trace_curve=list)


def _no_score(problem: Problem, failure: MdpkitError | None = None) -> Score:
    unknown = np.full(len(problem.model.columns), np.nan)
    failure = failure or MdpkitError("the run was stopped before its policy was scored")
    return Score(math.nan, math.inf, "simulation", unknown, unknown, math.nan, failure=failure)


def scored_or_kept(
    problem: Problem, name: str, solution: Solution, run: Run, effort: Effort, memory: float = 0
) -> Result:
    """If scoring fails, the error carries a result that has the policy and no score."""
    try:
        return scored(problem, name, solution, run, effort, memory)
    except MdpkitError as error:
        failure = error
    except MemoryError:
        failure = MdpkitError("the machine ran out of memory while the policy was scored")
    failure.result = _unscored(problem, name, solution, run, failure)
    raise failure


def winding_up() -> AbstractContextManager[None]:
    return time_limit(_SECONDS_AFTER_INTERRUPT, after_interrupt=True)


def scored(
    problem: Problem, name: str, solution: Solution, run: Run, effort: Effort = FULL, memory: float = 0
) -> Result:
    """After Ctrl-C, a simulation that is under way gives what it has. Any other work gives way to a quick score."""
    problem = resumed(problem, solution.policy)
    optimum = solution.optimum
    calls = problem.payoff_calls
    is_quick = solution.is_interrupted or is_stopping()
    with winding_up():
        if not is_quick:
            try:
                optimum = optimum if meanwhile.is_under_way(problem) else _reference(problem, optimum)
                report("evaluating")
                score = evaluate(problem, solution.policy, run.seed, effort, memory or REFERENCE_MEMORY)
            except KeyboardInterrupt:
                is_quick = True
        if not is_quick and meanwhile.is_under_way(problem):
            with suppress(KeyboardInterrupt):  # the score stands without it
                optimum = _reference(problem, optimum)
        if is_quick:
            score, optimum = _quick_score(problem, solution.policy, run.seed, optimum)
        if solution.optimum and not problem.model.has_real_state and (not is_quick or math.isnan(score.value)):
            score = _spanning(score, solution.optimum)
        if problem.payoff_calls > calls:
            solution.policy.also_uses([Use.MODEL_TO_ACT])
        return _result(problem, name, replace(solution, is_interrupted=is_quick), run, score, optimum)


def _reference(problem: Problem, solved: Optimum | None) -> Optimum | None:
    """An exact solver's own optimum will do, unless it saw what `observe` hides."""
    if solved and (solved.bounds or solved.bounded_by or not hides_state(problem)):
        return solved
    with during("finding the optimum"):
        meanwhile.collect(problem)
        return reference_optimum(problem, solved)


def _signed(problem: Problem, optimum: Optimum | None) -> tuple[float | None, float]:
    """The optimum as the user sees it, and its error."""
    return (problem.model.objective.sign * optimum.value + 0.0, optimum.error) if optimum else (None, 0.0)


def _result(problem: Problem, name: str, solution: Solution, run: Run, score: Score, optimum: Optimum | None) -> Result:
    sign = problem.model.objective.sign
    try:
        reads_hidden = reads_hidden_state(problem, solution.policy)
    except KeyboardInterrupt:  # only a model that hides something takes time here
        reads_hidden = True
    is_interrupted = solution.is_interrupted or is_stopping()
    extras = solution.extras
    if extensions := solution.policy.learnt_with:
        extras = extras | {"training": extras.get("training", {}) | {"extensions": list(extensions)}}
    return Result(
        problem,
        name,
        run.seed,
        solution.policy,
        score,
        *_signed(problem, optimum),
        solution.states,
        solution.steps,
        {},
        tuple(sign * price + 0.0 for price in optimum.prices) if optimum else (),
        is_interrupted,
        solution.details,
        extras,
        list if is_interrupted else partial(_curve, problem, solution, score, run.seed, optimum),
        bounded_by=optimum.bounded_by if optimum else "",
        proven_bounds=_proven_bounds(solution, optimum) if optimum else None,
        reads_hidden_state=reads_hidden,
        is_from_an_exact_solver=solution.optimum is not None,
    )


def _proven_bounds(solution: Solution, optimum: Optimum) -> tuple[float, float] | None:
    if "indexable" in solution.extras and not (optimum.bounds or optimum.bounded_by):
        return optimum.value - optimum.error, optimum.value + optimum.error
    return optimum.bounds


def _quick_score(problem: Problem, policy: Policy, seed: int, optimum: Optimum | None) -> tuple[Score, Optimum | None]:
    """It builds no large tables. What the time does not allow is left out."""
    score = _no_score(problem)
    known = None
    with suppress(KeyboardInterrupt):
        report("evaluating the policy so far")
        if optimum and (optimum.bounds or not optimum.is_interrupted):
            saw_more = not optimum.bounds and not optimum.bounded_by and hides_state(problem)
            known = replace(optimum, bounded_by="fully observed") if saw_more else optimum
        is_small = _has_small_tables(problem)
        score = evaluate(problem, policy, seed, _QUICK, _QUICK_MEMORY if is_small else None)
        if is_small and not (known or problem.model.observations):
            known = reference_optimum(problem)
    return score, known


def _has_small_tables(problem: Problem) -> bool:
    try:
        return not has_large_joint_space(problem.model) and problem.tables.product.size * problem.actions.count <= 2e4
    except Unsuited:
        return False


def _spanning(score: Score, optimum: Optimum) -> Score:
    """An exact solver's error covers the optimum as well as its policy's value."""
    if optimum.bounded_by:
        return score
    if score.method == "simulation":  # the solver's own bound holds for its policy, and is far tighter
        return replace(score, value=optimum.value, error=optimum.error, method=optimum.method)
    error = abs(score.value - optimum.value) + optimum.error
    return replace(score, error=max(error, score.error) if score.method == "quadrature" else error)


@overflow.worded()
def _curve(problem: Problem, solution: Solution, final: Score, seed: int, optimum: Optimum | None) -> list[CurvePoint]:
    points = []
    checkpoints = solution.checkpoints
    sign = problem.model.objective.sign
    for number, checkpoint in enumerate(checkpoints):
        earned = sign * float(checkpoint.earned)
        try:
            with during("scoring the learning curve", number / len(checkpoints)):
                is_returned = checkpoint.policy is solution.policy
                score = final if is_returned else evaluate(problem, checkpoint.policy, seed, ROUGH)
        except MdpkitError:  # an early policy's trouble must not cost the result
            points.append(CurvePoint(checkpoint.steps, math.nan, math.inf, None, earned, checkpoint.seconds))
            continue
        found = Result(problem, "", seed, checkpoint.policy, score, *_signed(problem, optimum), None, 0, {})
        used = tuple(constraint.value for constraint in found.constraints)
        points.append(
            CurvePoint(checkpoint.steps, found.value, found.error, found.gap, earned, checkpoint.seconds, used)
        )
    return points


@overflow.watched
def simulate(
    problem: Problem,
    name: str,
    policy: Policy,
    seed: int,
    envs: int | None,
    steps: int | None,
    progress: Progress,
    watcher: Callable[[Transition], Any] | None = None,
    eval_steps: int | None = None,
) -> Result:
    """Steps `envs` environments `steps` times each. The value comes from the evaluator, as for any policy."""
    problem = resumed(problem, policy)
    with timing.stopwatch() as watch, one_blas_thread(), reporting(progress), winding_up():
        system = System(problem.simulator, policy)
        lanes, length = sample_shape(system, envs, steps or (LONGEST_SAMPLE if watcher else None))
        with timing.phase("run"), deferred_interrupt():
            taken, found = sample(system, seed_for(seed, "rollout"), lanes, length, watcher)
        solution = Solution(policy, taken, is_interrupted=is_stopping(), extras={"sample": found})
        effort = replace(effort_for(eval_steps), lanes=envs)
        if (envs or steps) and not eval_steps:
            effort = replace(effort, steps=lanes * length, precision=0, least_length=int(np.clip(length, 256, 1024)))
        with timing.phase("evaluate"):
            result = scored(problem, name, solution, Run(seed, progress=progress), effort)
    states = optimum.states if (optimum := KNOWN_OPTIMA.get(problem)) else None
    return replace(result, seconds=dict(watch.seconds), states=states)
