"""Saves a graph network. It fits other sizes of an interchangeable set too, but without a Q-learner's samples."""

from dataclasses import asdict
from typing import Any

from mdpkit.errors import Unsuited
from mdpkit.evaluation.problem import Problem
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.scaled_actions import ScaledActions
from mdpkit.saved import actors
from mdpkit.saved.agents import check_layout, layout_of, pack_start, unpack_start
from mdpkit.saved.kinds import Packed
from mdpkit.saved.networks import checked_network, pack_samples, saved_samples
from mdpkit.saved.variables import Misfit
from mdpkit.solvers.deep.networks.graph.gains import Gains, with_one_agent
from mdpkit.solvers.deep.networks.graph.inputs import GraphInputs
from mdpkit.solvers.deep.networks.graph.recurrence import RecurrentShape
from mdpkit.solvers.deep.networks.graph.shapes import actor_shape
from mdpkit.solvers.deep.networks.graph.unfolding import UnfoldedShape
from mdpkit.solvers.deep.networks.graph.wiring import Wiring
from mdpkit.solvers.deep.policies.trained import ActorPolicy, q_policy
from mdpkit.solvers.deep.policies.unfolded import UnfoldedPolicy

_OF_A_BLOCK = ("name", "learners")  # the sizes of what it sees and picks are left out


def _channels(shape: Any, inputs: GraphInputs) -> dict[str, list[Any]]:
    """For each variable, what fixes the meaning of its channels: how many lie over which sets, and any symbols."""
    found: dict[str, list[Any]] = {}
    for block in (*shape.given.blocks, *shape.asked.blocks):
        found.setdefault(block.name, []).append([list(block.sets), len(block.entries)])
    for name, labels in inputs.flattened_symbols().items():
        found.setdefault(name, []).append(labels)
    return found


def pack(policy: Any, problem: Problem) -> Packed:
    network, space = policy.network, policy.action_space
    is_unfolded = isinstance(network.shape, UnfoldedShape)
    problem = with_one_agent(problem) if is_unfolded else problem
    description = {
        "unfolded": {"has_future": bool(network.shape.gains.moved)} if is_unfolded else None,
        "wiring": asdict(network.inputs.wiring),
        "hidden": network.shape.hidden,
        "activation": network.shape.activation,
        "stochastic": network.is_stochastic,
        "channels": _channels(network.shape, network.inputs),
        "blocks": [{key: block[key] for key in _OF_A_BLOCK} for block in layout_of(problem)],
    }
    if network.shape.lstm:
        description["recurrent"] = {"lstm": network.shape.lstm, "skip_connection": network.shape.skip_connection}
    arrays = {f"network/{name}": array for name, array in network.arrays.items()}
    if not is_unfolded and policy.samples:
        description["samples_layout"] = network.shape.layout
        arrays |= pack_samples(policy.samples)
    if not isinstance(space, ScaledActions):
        return Packed(description, arrays | (pack_start(policy, problem) if problem.model.agents else {}))
    scaled = actors.pack_space(space)
    return Packed(description | scaled.description, arrays | scaled.arrays)


def _check_names(wiring: Wiring, problem: Problem) -> None:
    ranks = {action.name: len(action.axes) + 1 for action in problem.model.actions}
    if list(ranks.items()) != [(name, len(labels)) for name, labels in wiring.actions.items()]:
        names = ", ".join(f"`{name}`" for name in wiring.actions)
        raise Misfit(f"its actions are {names}, which the model must have in that order and with the same indexes")


def unpack(packed: Packed, problem: Problem) -> Policy:
    description = packed.description
    model = problem.model
    problem = with_one_agent(problem) if description["unfolded"] else problem
    check_layout(description["blocks"], problem)
    wiring = Wiring(**description["wiring"])
    _check_names(wiring, problem)
    try:
        inputs = GraphInputs(problem, problem.population.observations, wiring)
        space: Any = actors.saved_space(packed, problem) if "angles" in description else problem.choices
        shape = actor_shape(inputs, space, tuple(description["hidden"]), description["activation"])
        if description["unfolded"]:
            shape = UnfoldedShape.around(shape, Gains(inputs, space, **description["unfolded"]))
        if "recurrent" in description:
            shape = RecurrentShape.around(shape, **description["recurrent"])
    except Unsuited as refusal:
        raise Misfit(refusal.message, refusal.place) from None
    now = _channels(shape, inputs)
    for name, was in description["channels"].items():
        if now.get(name) != was:
            why = "only a set whose members the formulas treat alike may change its size"
            raise Misfit(f"`{name}` has other elements or values here; {why}")
    network = checked_network(inputs, shape, Packed(description, packed.part("network/")), problem)
    if description["unfolded"]:
        return UnfoldedPolicy(model, network)
    is_scaled = isinstance(space, ScaledActions)
    policy: Any = ActorPolicy(problem, network, space) if is_scaled else q_policy(problem, network)
    if "samples_layout" in description and description["samples_layout"] == shape.layout:
        choices = space.columns.categories if is_scaled else space.count
        policy.samples = saved_samples(packed.part("samples/"), inputs, choices)
    if problem.model.agents and not is_scaled:
        policy.start = unpack_start(packed, problem)
    return policy
