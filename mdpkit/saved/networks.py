"""Saves networks: their weights, their inputs and actions, and a Q-learner's last samples.

Without `agent` blocks, inputs and actions are stored by name, and fit a model that lists them in any order. With
blocks they are stored as `agents.layout_of` describes them, and each array has a first axis over the learners.
"""

from dataclasses import asdict, replace
from typing import Any, get_args

import numpy as np

from mdpkit.evaluation.problem import Problem
from mdpkit.ir.model import TIME
from mdpkit.ir.types import FiniteSet, Interval
from mdpkit.runtime.encoding import Feature, observed_features
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.spaces import ObservationSpace
from mdpkit.saved import variables
from mdpkit.saved.agents import check_layout, layout_of, pack_start, unpack_start
from mdpkit.saved.kinds import Packed
from mdpkit.solvers.deep.experience.replay import Samples
from mdpkit.solvers.deep.networks.inputs import Inputs, Scaling, one_hot_values
from mdpkit.solvers.deep.networks.layers import Activation, Shape, with_biases
from mdpkit.solvers.deep.networks.lookahead import with_payoffs
from mdpkit.solvers.deep.policies.trained import TrainedNetwork, q_policy

# The format's names for the fields of `Samples`. The usage is left out, since a transfer takes no constraints.
_SAMPLE_FIELDS = (
    "readings",
    "allowed",
    "actions",
    "payoffs",
    "next_readings",
    "next_allowed",
    "goes_on",
    "carries",
    "memory",
)


def _as_input(feature: Feature, one_hot: int) -> Feature:
    """A number that is only scaled may range over other values in another model."""
    return (
        feature if one_hot_values(feature.domain, one_hot) else replace(feature, domain=Interval(feature.domain.kind))
    )


def pack_network(network: TrainedNetwork, problem: Problem) -> Packed:
    blocks = layout_of(problem)
    one_hot = network.inputs.one_hot
    inputs = [] if blocks else [variables.describe(_as_input(feature, one_hot)) for feature in network.inputs.features]
    arrays = {f"network/{name}": array if blocks else array[0, ...] for name, array in network.arrays.items()}
    description = {"shape": asdict(network.shape), "one_hot": one_hot, "blocks": blocks, "inputs": inputs}
    return Packed(description | {"stochastic": network.is_stochastic}, arrays)


def pack_samples(samples: Samples | None) -> dict[str, np.ndarray]:
    return {f"samples/{name}": field[0] for name, field in zip(_SAMPLE_FIELDS, samples or (), strict=False)}


def pack(policy: Any, problem: Problem) -> Packed:
    packed = pack_network(policy.network, problem)
    if packed.description["blocks"]:
        return Packed(packed.description, packed.arrays | pack_start(policy, problem))
    actions, arrays = variables.pack_actions(problem)
    arrays |= pack_samples(policy.samples)
    described = {"actions": actions, "lookahead": bool(policy.network.inputs.payoff_count)}
    return Packed(packed.description | described, packed.arrays | arrays)


def saved_inputs(description: dict[str, Any], problem: Problem) -> Inputs:
    """The model's features, with their values too in the saved order."""
    one_hot = description["one_hot"]
    check_layout(description.get("blocks", []), problem)
    if description.get("blocks"):
        return Inputs(problem.population.observations, one_hot)
    saved = description["inputs"]
    by_name = {feature.name: feature for feature in observed_features(problem.model)}
    if all(entry["name"] != TIME for entry in saved):  # a stationary policy
        by_name.pop(TIME, None)
    features = []
    for found in variables.match_all(saved, [_as_input(feature, one_hot) for feature in by_name.values()], "inputs"):
        feature = by_name[found.feature.name]
        if (found.elements != np.arange(len(found.elements))).any():
            raise variables.Misfit(f"the elements of `{feature.name}` are in another order", feature.place)
        if found.positions is not None and isinstance(domain := feature.domain, FiniteSet):
            labels = tuple(domain.labels[position] for position in found.positions) if domain.labels else ()
            feature = replace(
                feature, domain=FiniteSet(domain.kind, tuple(map(domain.member, found.positions)), labels)
            )
        features.append(feature)
    return Inputs(ObservationSpace(problem.model, features), one_hot)


def _check(is_whole: bool | np.bool_) -> None:
    if not is_whole:
        raise ValueError("the arrays do not fit the description")


def saved_samples(fields: dict[str, np.ndarray], inputs: Inputs, choices: int | tuple[int, ...]) -> Samples:
    """`choices` is the number of listed actions, or that of each head's values."""
    saved = Samples._make([*(fields[name] for name in _SAMPLE_FIELDS), np.zeros((len(fields["actions"]), 0))])
    count = len(saved.actions)
    _check(all(len(field) == count and np.isfinite(field).all() for field in saved) and count > 0)
    _check(all(field.ndim == 1 for field in (saved.rewards, saved.not_terminated, saved.not_done)))
    _check(saved.actions.shape[1:] == np.shape(choices) and saved.actions.dtype.kind in "iu")
    _check(((saved.actions >= 0) & (saved.actions < choices)).all())
    for packed in (saved.observations, saved.next_observations):
        positions = packed[:, inputs.number_count :]
        _check(packed.shape == (count, inputs.packed_size) and packed.dtype in (np.float32, np.float64))
        _check(bool(((positions >= 0) & (positions < inputs.value_counts)).all()))
    return Samples(*(field[None] for field in saved))


def _renumbered(samples: Samples, numbers: np.ndarray) -> Samples:
    order = np.argsort(numbers)
    allowed, following = (
        each[..., order] if each.shape[2] else each for each in (samples.allowed, samples.next_allowed)
    )
    return samples._replace(actions=numbers[samples.actions], allowed=allowed, next_allowed=following)


def saved_network(packed: Packed, problem: Problem, inputs: Inputs, outputs: int) -> TrainedNetwork:
    arrays = packed.part("network/")
    if not packed.description.get("blocks"):
        arrays = {name: array[None] for name, array in arrays.items()}
    described = packed.description["shape"]
    shape = Shape(**described | {"hidden": tuple(described["hidden"])})
    _check((shape.inputs, shape.actions) == (inputs.size, outputs))
    return checked_network(inputs, shape, Packed(packed.description, arrays), problem)


def checked_network(inputs: Inputs, shape: Shape, packed: Packed, problem: Problem) -> TrainedNetwork:
    arrays = packed.arrays
    _check(shape.activation in get_args(Activation))
    sizes: dict[str, tuple[int, ...]] = {"offset": (), "scale": (), **with_biases(shape.matrices)}
    sizes |= dict.fromkeys(Scaling._fields, (1, inputs.scaling_size))
    for name, size in sizes.items():
        _check(arrays[name].shape == (problem.population.learner_count, *size) and np.isfinite(arrays[name]).all())
    return TrainedNetwork(inputs, shape, arrays, bool(packed.description.get("stochastic")))


def unpack(packed: Packed, problem: Problem) -> Policy:
    description = packed.description
    inputs = saved_inputs(description, problem)
    if description.get("blocks"):
        policy: Any = q_policy(problem, saved_network(packed, problem, inputs, problem.agents.count))
        policy.start = unpack_start(packed, problem)
        return policy
    if description.get("lookahead"):
        inputs = with_payoffs(problem, inputs)
    numbers = variables.action_numbers(problem, description["actions"], packed.arrays)
    if sorted(numbers) != list(range(problem.actions.count)):
        raise variables.Misfit("the model's requirements leave other joint actions than the network has outputs for")
    network = saved_network(packed, problem, inputs, len(numbers))
    head = {name: network.arrays[name][..., np.argsort(numbers)] for name in ("head", "head_bias")}
    policy = q_policy(problem, replace(network, arrays={**network.arrays, **head}))
    if fields := packed.part("samples/"):
        policy.samples = _renumbered(saved_samples(fields, inputs, len(numbers)), numbers)
    return policy
