"""Which solver suits a model, and which could take one that another has refused."""

import importlib.util
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from mdpkit.errors import Unsuited
from mdpkit.evaluation.problem import Problem
from mdpkit.exact.budget import REFERENCE_MEMORY
from mdpkit.exact.coupling.policy import IndexPolicy
from mdpkit.ir.expressions.nodes import Input
from mdpkit.ir.jumps import has_jumps, moves_the_state
from mdpkit.ir.model import Model
from mdpkit.ir.types import Domain, FiniteSet, Kind, listed
from mdpkit.runtime.actions import FEW_JOINT_ACTIONS
from mdpkit.solvers.deep.networks.graph.inputs import has_finite_array, suits_graph

_MOST_TRIED = 300_000  # elements that trying every single change of the finite actions takes, in one state
_OF_ANY_NETWORK = {"network", "train_instances", "steps", "checkpoints", "memory"}  # other options are a dense one's


class Choice(NamedTuple):
    name: str  # of a solver
    reason: str


def _is_real(domain: Domain) -> bool:
    return domain.kind is Kind.REAL and listed(domain) is None


def without_tables(model: Model) -> str:
    """Why the exact solvers cannot take this model, if a real variable is the reason. Otherwise it is empty."""
    reals = [variable for variable in (*model.actions, *model.variables) if _is_real(variable.domain)]
    return f"`{reals[0].name}` is real" if reals else ""


def _has_few_actions(problem: Problem) -> bool:
    with suppress(Unsuited):
        return problem.choices.count <= FEW_JOINT_ACTIONS
    return False


def _has_indices(problem: Problem) -> bool:
    if not problem.population.is_partially_observed:
        with suppress(Unsuited):
            IndexPolicy(problem.relaxation, 0, REFERENCE_MEMORY).parts_to_index()
            return True
    return False


def _is_smooth(model: Model, action: Input) -> bool:
    return not (isinstance(action.domain, FiniteSet) or has_jumps(model, action))


def _may_unfold(problem: Problem) -> str:
    """Why `unfolded` suits a model that suits a graph network, if it does."""
    model = problem.model
    if model.seen:
        return ""
    if all(_is_smooth(model, action) for action in model.actions):
        return "the step is smooth in the actions"
    finite = [(action.size, action.domain) for action in model.actions if isinstance(action.domain, FiniteSet)]
    work = problem.simulator.width * sum(size * len(values) for size, values in finite)
    has_gains = sum(_is_smooth(model, action) for action in model.actions) + len(finite) == len(model.actions)
    is_suited = has_gains and has_finite_array(model) and work <= _MOST_TRIED and not moves_the_state(model)
    return "no action bears on a later step" * is_suited


def _with_graph(problem: Problem) -> Choice | None:
    if problem.model.agents or not suits_graph(problem):
        return None
    alike = "the formulas treat the members of a set alike"
    if reason := _may_unfold(problem):
        return Choice("unfolded", f"{alike}, nothing is hidden, and {reason}")
    if has_finite_array(problem.model):
        return Choice("vine", f"{alike}, and each has a finite action of its own")
    return None


def learner_for(problem: Problem, options: Mapping[str, Any] | None = None) -> Choice:
    """For a model that has actions, and that the exact solvers cannot take. `options` are any that were given."""
    model = problem.model
    population = problem.population
    is_single = population.agent_count == 1
    has_torch = importlib.util.find_spec("torch") is not None
    if _has_indices(problem):
        return Choice("whittle", "the model splits into parts that one bound ties together")
    options = {name.replace("-", "_"): str(value).lower() for name, value in (options or {}).items()}
    is_free = has_torch and options.keys() <= _OF_ANY_NETWORK and options.get("network") != "dense"
    if is_free and (choice := _with_graph(problem)):
        return choice
    if _has_few_actions(problem):
        few = f"{'there are' if is_single else 'an agent has at most'} {problem.choices.count:,} actions"
        if any(_is_real(feature.domain) for feature in population.observations.features):
            return Choice("ddqn", f"{few}, and a table cannot hold the reals that are seen")
        return Choice("ddqn" if has_torch and is_single else "qlearning", f"{few}, and all that is seen is finite")
    rough = [action for action in model.actions if not _is_smooth(model, action)]
    if not rough and all(block.earnings is None for block in population.blocks):
        return Choice("pathwise", "the step is smooth in the actions")
    if not rough and not is_single and population.learner_count == 1:
        return Choice("pathwise", "the step is smooth in the actions, and all agents share one learner")
    reason = f"`{rough[0].name}` passes no gradient on" if rough else "each agent has its own earnings"
    return Choice("ppo" if is_single else "mappo", f"the actions are too many to list, and {reason}")


def learners_for(problem: Problem) -> list[str]:
    """The notes for an exact solver's refusal, which name a learner to try."""
    if not problem.model.actions:
        return ["`simulate` finds the value of a model with no actions, and needs no tables"]
    return [f"try `solve('{learner_for(problem).name}')`, which needs no such tables"]


def for_constraints(problem: Problem) -> str:
    return f"use `solve('{learner_for(problem).name if without_tables(problem.model) else 'exact'}')`"
