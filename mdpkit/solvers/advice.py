"""Which other solver could take a model that one has refused."""

from mdpkit.ir.model import Model
from mdpkit.ir.types import Kind, listed
from mdpkit.runtime.actions import MOST_ACTIONS, count_joint_actions
from mdpkit.runtime.encoding import observed_features


def learners_for(model: Model) -> list[str]:
    """A note that names them, or none."""
    if not model.actions:
        return ["`simulate` finds the value of a model with no actions, and needs no tables"]
    if model.constraints or any(listed(action.domain) is None for action in model.actions):
        return []
    if model.agents:
        seen = [view.domain for block in model.agents for view in block.views]
    elif count_joint_actions(model) > MOST_ACTIONS:
        return []
    else:
        seen = [feature.domain for feature in observed_features(model)]
    if any(domain.kind is Kind.REAL and listed(domain) is None for domain in seen):
        return ["`solve('ddqn')` takes real states as they are"]
    return ["a learner needs no such tables: try `solve('qlearning')`, `solve('sarsa')` or `solve('ddqn')`"]


def for_constraints(model: Model) -> str:
    variables = (*model.variables, *model.actions)
    reals = [
        variable.name for variable in variables if variable.type.kind is Kind.REAL and listed(variable.domain) is None
    ]
    first = f"give `{reals[0]}` ends and `bins`, and " if reals else ""
    return f"{first}use `solve('lp')` or `solve('exact')`"
