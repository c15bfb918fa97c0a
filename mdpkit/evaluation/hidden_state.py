"""Whether a model hides any of its state, and whether a policy reads what it hides."""

import numpy as np

from mdpkit.errors import Unsuited
from mdpkit.evaluation.problem import Problem, seed_for
from mdpkit.exact.budget import REFERENCE_MEMORY
from mdpkit.exact.coupling.policy import IndexPolicy
from mdpkit.ir.model import TIME
from mdpkit.ir.observed import hidden_among, hidden_from
from mdpkit.runtime.batches import concatenated, distinct_rows, lanes_of
from mdpkit.runtime.controllers import Seen
from mdpkit.runtime.environment import rollout
from mdpkit.runtime.mixtures import Mixture
from mdpkit.runtime.policies import (
    DeclaredPolicy,
    DeterministicPolicy,
    MixedTablePolicy,
    ObservingPolicy,
    Policy,
    TablePolicy,
)

READS_HIDDEN_STATE = "reads hidden state"
_LANES = 64
_STEPS = 64


def hides_state(problem: Problem) -> bool:
    """The text cannot show that a formula gives a variable away, but the tables can."""
    model = problem.model
    if not hidden_among(model, model.variables):
        return False
    try:
        return bool(model.agents) or problem.tables.beliefs(0, REFERENCE_MEMORY).hides_state
    except Unsuited:
        return True


def reads_hidden_state(problem: Problem, policy: Policy) -> bool:
    model = problem.model
    if not model.observations or not model.actions or isinstance(policy, ObservingPolicy):
        return False
    if isinstance(policy, Mixture):
        return any(reads_hidden_state(problem, member) for member in policy.policies)
    if isinstance(policy, DeclaredPolicy):
        is_read = bool(hidden_from(model, policy.baseline))
    elif isinstance(policy, TablePolicy | MixedTablePolicy):
        observed = {entry.name for entry in model.observations} | {TIME}
        is_read = any(feature.name not in observed for feature in policy.rows.encoding.features)
    elif isinstance(policy, DeterministicPolicy):
        is_read = _tells_alike_states_apart(problem, policy)
    else:
        is_read = isinstance(policy, IndexPolicy)
    return is_read and hides_state(problem)


def _tells_alike_states_apart(problem: Problem, policy: DeterministicPolicy) -> bool:
    """For a policy that is code: whether, on a sample of steps, it acts differently where it is shown the same."""
    steps = rollout(problem.simulator, policy, _LANES, _STEPS, seed_for(0, "display"))
    if not (met := [transition.states for transition in steps]):
        return False
    states = concatenated(met)
    allowed = policy.actions.allowed(states)
    rows = Seen.of(problem.observations, problem.observations.observe(states), allowed.T).distinct()[1]
    examples, kinds = distinct_rows([rows, states[TIME] * (problem.model.time is not None)], lanes_of(states))
    chosen = policy.best(states, allowed)
    return not np.array_equal(chosen, chosen[examples][kinds])
