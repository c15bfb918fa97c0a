"""Scores a model's own policies beside a learner's result, so that no one misses that a rule did better."""

from dataclasses import replace
from typing import Any

from mdpkit._support import progress
from mdpkit._support.threads import one_blas_thread
from mdpkit.errors import MdpkitError
from mdpkit.evaluation.baselines import named_policy
from mdpkit.evaluation.evaluator import evaluate
from mdpkit.evaluation.hidden_state import reads_hidden_state
from mdpkit.evaluation.results import Result
from mdpkit.evaluation.simulation.sampler import Effort
from mdpkit.exact.budget import REFERENCE_MEMORY

_SHARE_OF_TIME = 0.1  # of the run's, for all policies together
_LEAST_SECONDS = 2.0  # for each
_SHARE_OF_STEPS = 0.2  # of those that score a result


def _row(result: Result, name: str, effort: Effort) -> dict[str, Any]:
    problem = result.problem
    policy = named_policy(problem, name)
    # Beside a simulated result the tables seldom fit, and finding that out would take all the time.
    memory = None if result.score.method == "simulation" else REFERENCE_MEMORY
    own = replace(result, policy=policy, score=evaluate(problem, policy, result.seed, effort, memory))
    lead = own.score.value - result.score.value
    return {
        "value": own.value,
        "error": own.error,
        "is_better": bool(lead > (own.error**2 + result.error**2) ** 0.5 and not own.breaks_constraint),
        "breaks_constraint": own.breaks_constraint,
        "reads_hidden_state": reads_hidden_state(problem, policy),
    }


def with_own_policies(result: Result, effort: Effort) -> Result:
    """They are simulated from the result's seed. One that fails, or takes too long, has a `failure` and no value."""
    names = list(result.problem.model.baselines)
    if not names or result.is_interrupted:
        return result
    seconds = max(_LEAST_SECONDS, _SHARE_OF_TIME * result.seconds["run"] / len(names))
    steps = effort.steps * (1.0 if effort.is_literal else _SHARE_OF_STEPS)
    effort = replace(effort, steps=steps, least_length=256, is_rough=True, seeks_rare_outcomes=False)
    rows = {}
    for name in names:
        try:
            with progress.time_limit(seconds), one_blas_thread(), progress.during("scoring the model's policies"):
                rows[name] = _row(result, name, effort)
        except MdpkitError as error:
            rows[name] = {"failure": error.message}
        except progress.OutOfTime:
            rows[name] = {"failure": f"it is slow to score; run `simulate --policy {name}`"}
        except KeyboardInterrupt:  # the result is worth more than these
            break
    return replace(result, extras=result.extras | {"own_policies": rows})
