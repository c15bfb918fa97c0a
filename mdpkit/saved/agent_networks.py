"""Saves the agents' networks. They fit any model whose blocks have the same learners, views and actions."""

from dataclasses import asdict

from mdpkit.evaluation.problem import Problem
from mdpkit.runtime.policies import Policy
from mdpkit.saved.agents import check_layout, layout_of, pack_start, unpack_start
from mdpkit.saved.kinds import Packed
from mdpkit.saved.networks import saved_q
from mdpkit.solvers.deep.inputs import Inputs
from mdpkit.solvers.deep.policy import AgentNetworks, RecurrentAgents


def pack(policy: AgentNetworks, problem: Problem) -> Packed:
    q = policy.q
    arrays = {f"network/{name}": array for name, array in q.arrays.items()} | pack_start(policy, problem)
    return Packed({"blocks": layout_of(problem), "shape": asdict(q.shape), "one_hot": q.inputs.one_hot}, arrays)


def unpack(packed: Packed, problem: Problem) -> Policy:
    description = packed.description
    agents = problem.agents
    check_layout(description["blocks"], problem)
    inputs = Inputs(agents.observations, description["one_hot"])
    q = saved_q(packed, inputs, agents.count, (agents.learner_count,))
    policy = (RecurrentAgents if q.shape.lstm else AgentNetworks)(problem, q)
    policy.start = unpack_start(packed, problem)
    return policy
