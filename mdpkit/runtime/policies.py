"""Policies over a batch of states: what any policy says of itself, and the kinds that need only the model."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from mdpkit.codegen.randomness import position_among
from mdpkit.errors import Unsuited
from mdpkit.ir.expressions.nodes import Data, Element, Index, Input, Node, Reduce
from mdpkit.ir.model import TIME, Baseline, Model
from mdpkit.ir.observed import hidden_among
from mdpkit.ir.types import Batch, positions
from mdpkit.runtime.actions import JointActions
from mdpkit.runtime.batches import distinct_rows, find_sorted, lanes_of
from mdpkit.runtime.controllers import ControllerGraph, Seen
from mdpkit.runtime.encoding import Encoding, Feature, observed_features, state_features
from mdpkit.runtime.index_tables import IndexTable
from mdpkit.runtime.simulator import Simulator
from mdpkit.runtime.spaces import ActionSpace, ObservationSpace, or_first_allowed
from mdpkit.runtime.uses import Use

CODE = "code"  # how a policy is saved if nothing of it can be stored
_NODE = "(node)"
_COMPILED_ACTIONS = 256  # compiled code tries each on every step
_COMPILED_ENTRIES = 1 << 22


class Spaces(Protocol):
    """The part of a `Problem` that a policy is built on."""

    model: Model

    @property
    def actions(self) -> JointActions: ...

    @property
    def observations(self) -> ObservationSpace: ...


class Policy(ABC):
    """Only `act` is needed. With the other members a policy says what more it can do, so no caller asks its class.

    Users subclass it, so its members avoid names such as `table` and `model`, which theirs may well have.
    """

    work = 1  # about how many formulas it evaluates for one action
    kernel_calls = 0.0  # how often one `act` runs such formulas, whatever the lanes, if it knows
    steps_to_score: float | None = None  # a costly policy's own default for the steps that are simulated to score it
    made_for: Model | None = None  # whose formulas it holds, if it must be fitted anew to any other model
    uses: frozenset[Use] = frozenset()  # but for hidden state, which depends on the model that it runs on
    learnt_with: tuple[str, ...] = ()  # the extensions of the learner that made it
    saved_as = CODE  # its kind in a saved run
    baseline_name = ""  # `random`, `greedy` or a model's own policy, if that name is enough to make it again
    is_by_agent = False  # whether each agent chooses for itself, and only where its `when` holds
    action_formulas: Baseline | None = None  # if it has a formula for each action
    markov_chain: Model | None = None  # the model with those formulas in place of its actions
    controller_graph: ControllerGraph | None = None  # if it is a finite-state controller

    @abstractmethod
    def act(self, states: Batch, generator: np.random.Generator) -> Batch:
        """An allowed action for each lane."""

    def first_memory(self, lanes: int) -> Batch:
        """What it remembers at the start of an episode, under names that no model can declare.

        `act` finds its memory among the states, and returns the next one among the actions. So it stays with its lane.
        """
        return {}

    def simulator(self, simulator: Simulator) -> Simulator:
        """The one to run it on. A memory that reads a step's draws needs one that steps the memory too."""
        return simulator

    def resumed_state(self) -> Batch | None:
        """The state in which its learning ended, if it is to be scored from there and not from the model's start."""
        return None

    def hidden_variables(self, model: Model) -> list[str] | None:
        """The state variables that it reads and the model hides. None if only a trial can tell."""
        return None

    def also_uses(self, uses: Iterable[Use]) -> Self:
        vars(self)["uses"] = frozenset(map(Use, [*self.uses, *uses]))  # a user's policy may be a frozen dataclass
        return self

    def also_learnt_with(self, extensions: Iterable[str]) -> Self:
        vars(self)["learnt_with"] = tuple(dict.fromkeys([*self.learnt_with, *extensions]))
        return self

    def carried_to(self, problem: Spaces) -> Policy:
        """The same rule on the model under other params. Raises `Unsuited` if it does not fit."""
        return self

    @property
    def tries(self) -> int:
        """About how many times it works out a step's payoff for one action."""
        return self.work

    @property
    def learnt_q(self) -> Callable[[Batch], np.ndarray] | None:
        """A network's own Q, as (actions, lanes), if the policy holds it."""
        return None

    @property
    def listed_form(self) -> ListedPolicy | None:
        """Itself, if it gives the probabilities of numbered actions."""
        return None

    @property
    def table_form(self) -> TabularPolicy | None:
        """Itself, if it looks each state up in a table."""
        return None

    def exact_form(self, actions: JointActions) -> Policy:
        """An equal policy with a `listed_form` or a `controller_graph`, if there is one, so its value can be exact."""
        return self

    def compiled_form(self) -> Mapping[Input, Node] | None:
        """A formula for each action, if one can be made of its tables, so that it can be compiled with the step."""
        return None

    def mixture_weights(self) -> list[float]:
        """Of the policies among which it draws, whether at each step or for each episode."""
        return [1.0]

    def episode_mixture(self) -> list[tuple[float, Policy]]:
        """The policies among which it draws at the start of each episode, with their weights."""
        return []

    def index_tables(self) -> list[IndexTable]:
        """Its Whittle indices."""
        return []


def _hidden_behind(model: Model, features: Iterable[Feature]) -> list[str]:
    """Features are matched by name, since they may come from the model under other params."""
    names = {feature.name for feature in features}
    observed = [entry.node for entry in model.observations if entry.name in names]
    return hidden_among(model, [*observed, *(variable for variable in model.variables if variable.name in names)])


class ObservingPolicy(Policy):
    """It chooses by its observations and its memory alone, as a learner does."""

    observation_space: ObservationSpace
    action_space: ActionSpace

    @abstractmethod
    def decide(self, observations: Batch, masks: np.ndarray, memory: Batch) -> tuple[np.ndarray, Batch]:
        """The choices, and the next memory."""

    def hidden_variables(self, model: Model) -> list[str]:
        """One that chooses for all agents at once may see more than each of them does."""
        return _hidden_behind(model, self.observation_space.features)

    def act(self, states: Batch, generator: np.random.Generator) -> Batch:
        masks = self.action_space.masks(states)
        memory = {name: states[name] for name in self.first_memory(0)}
        choices, later = self.decide(self.observation_space.observe(states), masks, memory)
        return {**self.action_space.decode(states, choices, masks, generator)[0], **later}


class ListedPolicy(Policy):
    """A policy over numbered joint actions. Such a policy can be evaluated exactly."""

    actions: JointActions
    reads_time = False
    is_deterministic = False
    is_uniform = False

    @property
    def listed_form(self) -> ListedPolicy:
        return self

    @abstractmethod
    def probabilities(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        """The probability of each action, as (actions, lanes)."""

    def best(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        """The number of each lane's likeliest action."""
        return self.probabilities(states, allowed).argmax(axis=0)

    def choose(self, states: Batch, generator: np.random.Generator) -> np.ndarray:
        chances = self.probabilities(states, self.actions.allowed(states))
        return position_among(chances, generator.random(lanes_of(states)))

    def act(self, states: Batch, generator: np.random.Generator) -> Batch:
        return self.actions.values(self.choose(states, generator))


class DeterministicPolicy(ListedPolicy):
    is_deterministic = True

    @abstractmethod
    def best(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        """The number of each lane's action."""

    def probabilities(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        return (np.arange(len(allowed))[:, None] == self.best(states, allowed)).astype(float)

    def choose(self, states: Batch, generator: np.random.Generator) -> np.ndarray:
        return self.best(states, self.actions.allowed(states))


class ReactivePolicy(DeterministicPolicy, ObservingPolicy):
    """An observing policy that has no memory and draws nothing, so that its value can be exact."""

    @property
    def actions(self) -> JointActions:  # type: ignore[override]
        assert isinstance(self.action_space, JointActions)
        return self.action_space

    def best(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        return self.decide(self.observation_space.observe(states), allowed.T[None], {})[0][0]


class NumberedPolicy(DeterministicPolicy):
    """A policy that has no memory and draws nothing, with its actions found among the numbered ones."""

    reads_time = True

    def __init__(self, policy: Policy, actions: JointActions) -> None:
        self.actions = actions
        self._policy = policy

    def best(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        chosen = self._policy.act(states, np.random.default_rng(0))
        rows = np.vstack([np.hstack([column, chosen[name]]) for name, column in self.actions.columns.items()])
        examples, kinds = distinct_rows(list(rows), rows.shape[1])
        numbers = np.zeros(len(examples), np.int64)
        numbers[kinds[: self.actions.count]] = np.arange(self.actions.count)
        return numbers[kinds[self.actions.count :]]


def best_allowed(preferences: np.ndarray, allowed: np.ndarray, axis: int = 0) -> np.ndarray:
    """The actions run along `axis`. Ties go to the first, and so does a lane that prefers nothing that it allows."""
    return np.where(allowed, np.maximum(preferences, np.finfo(preferences.dtype).min), -np.inf).argmax(axis=axis)


@dataclass(frozen=True)
class Rows:
    """Finds a state's row in a table. `keys` is sorted, or None where every key is its own row."""

    encoding: Encoding
    keys: np.ndarray | None = None

    def find(self, states: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The rows, and whether each state has one."""
        keys = self.encoding.keys(states)
        if self.keys is None:
            return keys, np.ones(len(keys), bool)
        return find_sorted(self.keys, keys)

    @property
    def reads_time(self) -> bool:
        return any(leaf.name == TIME for feature in self.encoding.features for leaf in feature.node.inputs)


class TabularPolicy(ListedPolicy):
    """`table` has one layer, or one for each step of a horizon. A state with no row takes its first allowed action."""

    saved_as = "table"
    q: np.ndarray | None = None  # a learner's own values, as (rows, actions), with NaN for a pair that it never tried

    def __init__(self, actions: JointActions, rows: Rows, table: np.ndarray) -> None:
        self.actions = actions
        self.rows = rows
        self.table = table
        self.reads_time = len(table) > 1 or rows.reads_time

    @property
    def table_form(self) -> TabularPolicy:
        return self

    def hidden_variables(self, model: Model) -> list[str]:
        return _hidden_behind(model, self.rows.encoding.features)

    def carried_to(self, problem: Spaces) -> Policy:
        if problem.actions.count != self.actions.count:
            raise Unsuited("other actions are allowed here")
        model = problem.model
        known = {feature.name: feature for feature in (*state_features(model, True), *observed_features(model))}
        carried = copy.copy(self)
        carried.actions = problem.actions
        carried.rows = Rows(Encoding(model, [known[each.name] for each in self.rows.encoding.features]), self.rows.keys)
        return carried


class TablePolicy(TabularPolicy, DeterministicPolicy):
    """`table` is (layers, rows) of action numbers, or (layers, rows, actions) of preferences."""

    def best(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        rows, is_known = self.rows.find(states)
        entries = self.table[states[TIME] if len(self.table) > 1 else 0, rows]
        if self.table.ndim == 3:
            return best_allowed(np.where(is_known, entries.T, 0), allowed)
        return np.where(is_known & allowed[entries, np.arange(len(rows))], entries, allowed.argmax(axis=0))

    def compiled_form(self) -> Mapping[Input, Node] | None:
        encoding = self.rows.encoding
        count = self.actions.count
        if len(self.table) > 1 or count > _COMPILED_ACTIONS or encoding.size * count > _COMPILED_ENTRIES:
            return None
        entries = self.table[0] if self.table.ndim == 3 else self.table[0, :, None] == np.arange(count)
        preferences = np.zeros((encoding.size, count))
        preferences[slice(len(entries)) if self.rows.keys is None else self.rows.keys] = np.maximum(entries, -1e30)
        table = Data(preferences, (positions(encoding.size), positions(count)))
        number = Index("number", positions(count))
        best = Reduce("argmax", Element(table, encoding.words[0], number), self.actions.allows(number), number)
        return self.actions.by_number(best)


class MixedTablePolicy(TabularPolicy):
    """`table` is (1, rows, actions) of probabilities."""

    def probabilities(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        rows, is_known = self.rows.find(states)
        weights = self.table[0, rows].T * (allowed & is_known)
        unset = np.flatnonzero(~weights.any(axis=0))
        weights[allowed[:, unset].argmax(axis=0), unset] = 1
        return weights / weights.sum(axis=0)


class ControllerPolicy(ObservingPolicy):
    """On each step it follows the edge for what it sees, and takes the action of the node that it reaches."""

    saved_as = "controller"
    controller_graph: ControllerGraph

    def __init__(self, space: ObservationSpace, actions: JointActions, graph: ControllerGraph) -> None:
        self.observation_space = space
        self.action_space = actions
        self.controller_graph = graph

    def carried_to(self, problem: Spaces) -> Policy:
        return ControllerPolicy(problem.observations, problem.actions, self.controller_graph).also_uses(self.uses)

    def first_memory(self, lanes: int) -> Batch:
        return {_NODE: np.full(lanes, -1)}

    def decide(self, observations: Batch, masks: np.ndarray, memory: Batch) -> tuple[np.ndarray, Batch]:
        graph = self.controller_graph
        allowed = masks.reshape(lanes_of(observations), -1)
        nodes = graph.follow(memory[_NODE], graph.seen.find(Seen.of(self.observation_space, observations, allowed)))
        return or_first_allowed(graph.node_actions[nodes][None], masks), {_NODE: nodes}


class RandomPolicy(Policy):
    """Any of the ways to draw the baseline `random`."""

    saved_as = "named"
    baseline_name = "random"

    def hidden_variables(self, model: Model) -> list[str]:
        return []


class UniformPolicy(RandomPolicy, ListedPolicy):
    is_uniform = True

    def __init__(self, actions: JointActions) -> None:
        self.actions = actions

    def probabilities(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        return allowed / np.maximum(allowed.sum(axis=0), 1)

    def choose(self, states: Batch, generator: np.random.Generator) -> np.ndarray:
        return self.actions.draw_allowed(states, generator)

    def compiled_form(self) -> Mapping[Input, Node] | None:
        is_few = self.actions.count <= _COMPILED_ACTIONS
        return self.actions.by_number(self.actions.any_allowed()) if is_few else None
