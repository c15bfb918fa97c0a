"""Which solver suits a model, and which could take one that another has refused."""

import importlib.util
from contextlib import suppress

from mdpkit.errors import Unsuited
from mdpkit.evaluation.problem import Problem
from mdpkit.exact.budget import REFERENCE_MEMORY
from mdpkit.exact.coupling.policy import IndexPolicy
from mdpkit.ir.jumps import has_jumps
from mdpkit.ir.model import Model
from mdpkit.ir.types import Domain, FiniteSet, Kind, listed
from mdpkit.runtime.actions import FEW_JOINT_ACTIONS
from mdpkit.runtime.encoding import observed_features


def _is_real(domain: Domain) -> bool:
    return domain.kind is Kind.REAL and listed(domain) is None


def without_tables(model: Model) -> str:
    """What keeps the exact solvers from this model, if its types do."""
    reals = [variable for variable in (*model.actions, *model.variables) if _is_real(variable.domain)]
    return f"`{reals[0].name}` is real" if reals else ""


def _has_few_actions(problem: Problem) -> bool:
    with suppress(Unsuited):
        return problem.choices.count <= FEW_JOINT_ACTIONS
    return False


def _has_indices(problem: Problem) -> bool:
    if not (problem.model.agents or problem.model.observations):
        with suppress(Unsuited):
            IndexPolicy(problem.relaxation, 0, REFERENCE_MEMORY).parts_to_index()
            return True
    return False


def learner_for(problem: Problem) -> str:
    """For a model with actions that cannot be solved exactly."""
    model = problem.model
    if _has_indices(problem):
        return "whittle"
    if _has_few_actions(problem):
        views = [view.domain for block in model.agents for view in block.views]
        seen = views if model.agents else [feature.domain for feature in observed_features(model)]
        has_torch = importlib.util.find_spec("torch") is not None
        return "ddqn" if any(map(_is_real, seen)) or (has_torch and not model.agents) else "qlearning"
    is_smooth = not any(isinstance(action.domain, FiniteSet) or has_jumps(model, action) for action in model.actions)
    if is_smooth and all(block.earnings is None for block in model.agents):
        return "pathwise"
    return "mappo" if model.agents else "ppo"


def learners_for(problem: Problem) -> list[str]:
    """A note that names one."""
    if not problem.model.actions:
        return ["`simulate` finds the value of a model with no actions, and needs no tables"]
    return [f"try `solve('{learner_for(problem)}')`, which needs no such tables"]


def for_constraints(problem: Problem) -> str:
    return f"use `solve('{learner_for(problem) if without_tables(problem.model) else 'exact'}')`"
