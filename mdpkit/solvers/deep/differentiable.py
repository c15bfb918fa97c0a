"""A model's simulator on tensors, so that a rollout can be differentiated in its choices."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdpkit.codegen.tensor_ops import as_array, as_tensor
from mdpkit.codegen.torch_backend import Tensors, TorchKernel, TorchStream
from mdpkit.evaluation.problem import Problem
from mdpkit.ir import build
from mdpkit.ir.agents import counter, joined
from mdpkit.ir.arrays import mapped, new_indices
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.nodes import Array, Const, Fails, Locate, Node
from mdpkit.ir.types import FiniteSet, Kind
from mdpkit.runtime import faults
from mdpkit.runtime.batches import one_lane
from mdpkit.runtime.population import seen_safely
from mdpkit.runtime.scaled_actions import ScaledActions
from mdpkit.solvers.deep.inputs import LARGEST_INPUT, Inputs, Scaling


def as_batch(tensors: Tensors) -> dict[str, np.ndarray]:
    return {name: as_array(values) for name, values in tensors.items()}


class TensorFormulas:
    """As `Formulas`: a lane in which one fails raises the model's error."""

    def __init__(self, model: Model, nodes: Sequence[Node], device: torch.device) -> None:
        self._model = model
        self._nodes = nodes
        self._kernel = TorchKernel([*nodes, build.either(*map(Fails, nodes))], device)

    def __call__(self, inputs: Tensors, draws: TorchStream | None = None) -> list[Tensor]:
        *values, failed = self._kernel.tensors(inputs, len(inputs[TIME]), draws)
        if failed.any():
            lane = int(as_array(failed).argmax())
            outcomes = [partial(draws.stream.outcome, lane)] if draws else []
            raise faults.explain(self._model, self._nodes, one_lane(as_batch(inputs), lane), *outcomes)
        return values


class TensorStep(NamedTuple):
    states: dict[str, Tensor]
    columns: Tensor
    is_terminal: Tensor
    log_likelihood: Tensor | None  # of the draws whose probabilities carry a gradient


class DifferentiableSimulator:
    def __init__(self, model: Model, space: ScaledActions, device: torch.device) -> None:
        self._model = model
        self._space = space
        self._device = device
        self._actions = TensorFormulas(model, space.formulas.candidates.nodes, device)
        self._step = TensorFormulas(model, model.step_outputs, device)
        self._terminal = TensorFormulas(model, [model.terminal], device)

    def tensors(self, batch: dict[str, np.ndarray]) -> dict[str, Tensor]:
        return {name: as_tensor(values, self._device) for name, values in batch.items()}

    def actions(self, states: Tensors, choices: Tensor, generator: np.random.Generator) -> dict[str, Tensor]:
        """`choices` is (agents, lanes, columns)."""
        inputs = {**states, self._space.choices.name: choices.double().swapaxes(1, 2).flatten(0, 1)}
        *values, is_allowed = self._actions(inputs, TorchStream(generator, len(states[TIME]), self._device))
        actions = {action.name: value for action, value in zip(self._model.actions, values, strict=True)}
        if is_allowed.all():
            return actions
        others = self.tensors(dict(self._space.formulas(as_batch(inputs), generator)))
        return {name: torch.where(is_allowed, value, others[name]) for name, value in actions.items()}

    def step(self, states: Tensors, actions: Tensors, generator: np.random.Generator) -> TensorStep:
        model = self._model
        lanes = len(states[TIME])
        draws = TorchStream(generator, lanes, self._device)
        values = self._step({**states, **actions}, draws)[len(model.guards) :]
        following = {variable.name: value for variable, value in zip(model.variables, values, strict=False)}
        following[TIME] = states[TIME] + 1
        terms = [term.reshape(-1, lanes) for term in values[len(model.variables) :]]
        columns = torch.cat(terms) if terms else torch.zeros(0, lanes, dtype=torch.float64, device=self._device)
        is_terminal = (
            self._terminal(following)[0] if model.terminals else torch.zeros_like(states[TIME], dtype=torch.bool)
        )
        return TensorStep(following, columns, is_terminal, draws.log_likelihood)


def _agents_views(problem: Problem) -> list[Node]:
    """Each view for all agents, of whom those in other blocks have a constant."""
    blocks = problem.model.agents
    nodes = []
    for block in blocks:
        for view in block.views:
            finite = view.domain if isinstance(view.domain, FiniteSet) else None
            blank = build.member_constant(finite, 0) if finite else Const(view.domain.kind.cast(0))
            others = [Array(blank, counter(each.count)[0], *new_indices(view.node.axes[1:])) for each in blocks]
            others[blocks.index(block)] = seen_safely(block, view)
            nodes.append(joined(others))
    return nodes


class TensorInputs:
    """As `Inputs.encode`, from states that carry a gradient."""

    def __init__(self, problem: Problem, inputs: Inputs, is_by_agent: bool, device: torch.device) -> None:
        self._inputs = inputs
        self._device = device
        self._agents = problem.population.agent_count if is_by_agent else 1
        nodes = _agents_views(problem) if is_by_agent else [feature.node for feature in inputs.features]
        numbers = [mapped(lambda x: build.as_kind(x, Kind.REAL), nodes[n]) for n in inputs.numbers]
        listed = [mapped(partial(_position, domain), nodes[n]) for n, domain in inputs.listed.items()]
        self._formulas = TensorFormulas(problem.model, [*numbers, *listed], device)
        self._firsts = as_tensor(inputs.firsts.astype(np.int64) - inputs.number_count, device)

    def packed(self, states: Tensors) -> Tensor:
        """As (agents, lanes, packed size)."""
        lanes = len(states[TIME])
        rows = [values.float().reshape(self._agents, -1, lanes) for values in self._formulas(states)]
        return torch.cat(rows or [torch.zeros(self._agents, 0, lanes, device=self._device)], 1).swapaxes(1, 2)

    def encode(self, packed: Tensor, scaling: Scaling) -> Tensor:
        count = self._inputs.number_count
        centre, knee, shift, gain = (torch.from_numpy(part).to(self._device) for part in scaling)
        numbers = ((torch.asinh((packed[..., :count] - centre) / knee) - shift) * gain).clamp(
            -LARGEST_INPUT, LARGEST_INPUT
        )
        if count == self._inputs.size:
            return numbers
        one_hot = packed.new_zeros(*packed.shape[:2], self._inputs.size - count)
        return torch.cat([numbers, one_hot.scatter_(2, packed[..., count:].long() + self._firsts, 1.0)], 2)


def _position(members: FiniteSet, value: Node) -> Node:
    return Locate(value, members)
