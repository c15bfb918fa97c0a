"""Saves `random`, `greedy` and the model's own policies, which their names define."""

from mdpkit.evaluation.baselines import GreedyPolicy, named_policy, policy_names
from mdpkit.evaluation.problem import Problem
from mdpkit.exact.beliefs.myopic import MyopicBeliefPolicy
from mdpkit.runtime.policies import DeclaredPolicy, Policy
from mdpkit.saved.kinds import Packed
from mdpkit.saved.variables import Misfit


def pack(policy: Policy, problem: Problem) -> Packed:
    if isinstance(policy, DeclaredPolicy):
        return Packed({"name": policy.name})
    return Packed({"name": "greedy" if isinstance(policy, GreedyPolicy | MyopicBeliefPolicy) else "random"})


def unpack(packed: Packed, problem: Problem) -> Policy:
    if (name := packed.description["name"]) not in policy_names(problem):
        raise Misfit(f"it is the policy `{name}`, which this model does not declare")
    return named_policy(problem, name)
