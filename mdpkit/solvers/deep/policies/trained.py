"""Trained networks as policies. They hold plain arrays, so they run without torch."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from mdpkit.evaluation.problem import Problem
from mdpkit.ir.types import Batch
from mdpkit.runtime.actions import JointActions
from mdpkit.runtime.agent_policies import AgentsPolicy
from mdpkit.runtime.arrays import NUMPY
from mdpkit.runtime.batches import lanes_of
from mdpkit.runtime.policies import ListedPolicy, ObservingPolicy, Policy, ReactivePolicy, best_allowed
from mdpkit.runtime.scaled_actions import ScaledActions
from mdpkit.runtime.spaces import ActionSpace
from mdpkit.runtime.uses import Use
from mdpkit.solvers.deep.experience.replay import Samples
from mdpkit.solvers.deep.networks.actor_head import mode, perturbed
from mdpkit.solvers.deep.networks.graph.layers import GraphShape
from mdpkit.solvers.deep.networks.inputs import Inputs, Scaling
from mdpkit.solvers.deep.networks.layers import Network, Shape
from mdpkit.solvers.deep.networks.layout import AgentLayout

_SAMPLES_AT_ONCE = 32, 2048  # the fewest and the most
_VALUES_AT_ONCE = 1 << 21  # in all layers, so that those of one layer stay in the cache
_MEMORY = "(memory)"
Noise = np.random.Generator | None  # what a stochastic policy draws from


@dataclass(frozen=True)
class TrainedNetwork:
    """`arrays` holds the weights, the inputs' scaling, and Q's `offset` and `scale`, each by learner."""

    inputs: Inputs
    shape: Shape
    arrays: Mapping[str, np.ndarray]
    is_stochastic: bool = False  # whether a policy samples from an actor's distribution, and does not take its mode

    @property
    def scaling(self) -> Scaling:
        return Scaling(*(self.arrays[name] for name in Scaling._fields))

    def packed(self, observations: Batch, shape: tuple[int, ...]) -> np.ndarray:
        return self.inputs.packed(observations, shape, self.scaling.is_double)

    def outputs(self, packed: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With the memory after this step. All are (learners, samples, …)."""
        network = Network(self.shape, self.arrays, NUMPY)
        inputs = self.inputs.encode(packed, self.scaling)
        if self.shape.lstm:
            return network.unroll(inputs, memory)
        return self.inputs.plus_payoffs(network(inputs), packed, self.arrays["scale"]), memory

    def __call__(self, states: Batch) -> np.ndarray:
        """A single agent's Q in the payoff's units, as (actions, lanes). An LSTM starts from no memory."""
        packed = self.packed(self.inputs.space.observe(states), (1, lanes_of(states)))
        outputs, _ = self.outputs(packed, np.zeros((*packed.shape[:2], self.shape.memory_size), np.float32))
        return self.arrays["offset"] + self.arrays["scale"] * outputs[0].T.astype(float)


class NetworkPolicy(ObservingPolicy):
    """Each agent chooses by its learner's network."""

    is_by_agent = True
    samples: Samples | None = None  # the last that a Q-learner learnt from, which a transfer starts its replay with

    def __init__(self, problem: Problem, network: TrainedNetwork, space: ActionSpace) -> None:
        self.network = network
        self.made_for = problem.model
        self.observation_space = network.inputs.space
        self.action_space = space
        self.reads_time = self.observation_space.reads_time
        self.uses = frozenset([Use.MODEL_TO_ACT] if network.inputs.payoff_count else [])
        self._layout = AgentLayout(problem.population)
        self._at_once = int(np.clip(_VALUES_AT_ONCE // max(1, network.shape.values_in_a_sample), *_SAMPLES_AT_ONCE))
        if isinstance(network.shape, GraphShape):
            self.saved_as = "graph"
            self.work = network.shape.work

    @abstractmethod
    def _choices(self, outputs: np.ndarray, allowed: np.ndarray, noise: Noise) -> np.ndarray: ...

    def first_memory(self, lanes: int) -> Batch:
        size = self._layout.agent_count * self.network.shape.memory_size
        return {_MEMORY: np.zeros((size, lanes), np.float32)} if size else {}

    def act(self, states: Batch, generator: np.random.Generator) -> Batch:
        if not self.network.is_stochastic:
            return super().act(states, generator)
        masks = self.action_space.masks(states)
        choices, _ = self.decide(self.observation_space.observe(states), masks, {}, generator)
        return self.action_space.decode(states, choices, masks, generator)[0]

    def decide(
        self, observations: Batch, masks: np.ndarray, memory: Batch, noise: Noise = None
    ) -> tuple[np.ndarray, Batch]:
        layout = self._layout
        agents, lanes = masks.shape[:2]
        packed = layout.stacked(self.network.packed(observations, (agents, lanes)))
        allowed = layout.stacked(masks) if self.action_space.has_masks else packed[..., :0]
        held = layout.stacked(memory[_MEMORY].reshape(agents, -1, lanes).swapaxes(1, 2)) if memory else packed[..., :0]
        choices = []
        memories = []
        for first in range(0, max(1, packed.shape[1]), self._at_once):
            part = np.s_[:, first : first + self._at_once]
            outputs, later = self.network.outputs(packed[part], held[part])
            choices.append(self._choices(outputs, allowed[part], noise))
            memories.append(later)
        if memory:
            memory = {_MEMORY: layout.unstacked(np.concatenate(memories, 1)).swapaxes(1, 2).reshape(-1, lanes)}
        return layout.unstacked(np.concatenate(choices, 1)), memory


class ActorPolicy(NetworkPolicy):
    """It takes the mode of the actor's distribution, or a sample of it."""

    saved_as = "actor"
    action_space: ScaledActions

    def _choices(self, outputs: np.ndarray, allowed: np.ndarray, noise: Noise) -> np.ndarray:
        columns = self.action_space.columns
        return mode(perturbed(outputs, columns, noise) if noise else outputs, columns)


class QPolicy(NetworkPolicy):
    """It takes the allowed action with the greatest output, or a sample of the outputs' softmax."""

    saved_as = "network"

    def _choices(self, outputs: np.ndarray, allowed: np.ndarray, noise: Noise) -> np.ndarray:
        if noise:
            outputs = outputs + noise.gumbel(size=outputs.shape)
        return best_allowed(outputs, allowed, axis=2) if allowed.shape[2] else outputs.argmax(axis=2)


class _ReactiveQPolicy(QPolicy, ReactivePolicy):
    @property
    def tries(self) -> int:
        return max(self.work, self.network.inputs.payoff_count)

    @property
    def learnt_q(self) -> Callable[[Batch], np.ndarray] | None:
        """Only a Q-learner stores a `gap_gain`. The outputs of `ppo` and `sac` are logits, and not values."""
        return self._with_true_gaps if "gap_gain" in self.network.arrays else None

    def _with_true_gaps(self, states: Batch) -> np.ndarray:
        """Undoes advantage learning, which widens each action's gap to the best."""
        q = self.network(states)
        best = np.where(self.actions.allowed(states), q, -np.inf).max(axis=0)
        return best - (1 - self.network.arrays["gap_gain"]) * (best - q)


class _SoftmaxPolicy(QPolicy, ListedPolicy):
    def probabilities(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        logits = np.where(allowed, self.network(states), -np.inf)
        weights = np.exp(logits - logits.max(axis=0))
        return weights / weights.sum(axis=0)


class _AgentsQPolicy(QPolicy, AgentsPolicy):
    saved_as = "agent networks"

    def exact_form(self, actions: JointActions) -> Policy:
        return self if self.network.is_stochastic else super().exact_form(actions)


def q_policy(problem: Problem, network: TrainedNetwork) -> QPolicy:
    """The outputs number each agent's own actions, or without `agent` blocks the joint ones."""
    if network.is_stochastic and not problem.model.agents:
        softmax = _SoftmaxPolicy(problem, network, problem.actions)
        softmax.actions = problem.actions
        return softmax
    if not problem.model.agents:
        return (QPolicy if network.shape.lstm else _ReactiveQPolicy)(problem, network, problem.actions)
    policy = _AgentsQPolicy(problem, network, problem.agents)
    policy.agents = problem.agents
    return policy
