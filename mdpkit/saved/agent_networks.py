"""Saves the agents' networks. They fit any model whose blocks have the same learners, views and actions."""

from dataclasses import asdict

import numpy as np

from mdpkit.problem import Problem
from mdpkit.runtime.policies import Policy
from mdpkit.saved.agents import check_layout, layout_of, pack_start, unpack_start
from mdpkit.saved.kinds import Packed
from mdpkit.solvers.agents.networks import AgentNetworks, Seating
from mdpkit.solvers.deep.inputs import Scaling
from mdpkit.solvers.deep.policy import QFunction, Shape


def pack(policy: AgentNetworks, problem: Problem) -> Packed:
    q = policy.q
    arrays = {f"network/{name}": array for name, array in q.arrays.items()} | pack_start(policy, problem)
    return Packed({"blocks": layout_of(problem), "shape": asdict(q.shape), "one_hot": q.inputs.one_hot}, arrays)


def unpack(packed: Packed, problem: Problem) -> Policy:
    description, team = packed.description, problem.team
    check_layout(description["blocks"], problem)
    seating = Seating(team, description["one_hot"])
    shape = Shape(**description["shape"] | {"hidden": tuple(description["shape"]["hidden"])})
    sizes: dict[str, tuple[int, ...]] = {"offset": (), "scale": (), **shape.layers}
    sizes |= {f"{name}_bias": (1, columns) for name, (_, columns) in shape.layers.items()}
    sizes |= dict.fromkeys(Scaling._fields, (1, seating.inputs.number_count))
    arrays = {name: packed.arrays[f"network/{name}"] for name in sizes}
    fits = all(
        own.shape == (team.learner_count, *sizes[name]) and np.isfinite(own).all() for name, own in arrays.items()
    )
    if not fits or (shape.inputs, shape.actions) != (seating.inputs.size, team.widest):
        raise ValueError("the arrays do not fit the description")
    policy = AgentNetworks(team, seating, QFunction(seating.inputs, shape, arrays))
    policy.start = unpack_start(packed, problem)
    return policy
