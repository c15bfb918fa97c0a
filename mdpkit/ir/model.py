"""A whole model, typed and with its params fixed."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from mdpkit.errors import ModelWarning, Place
from mdpkit.ir.agents import AgentBlock, AgentRule, View
from mdpkit.ir.analysis.interpreter import element_names
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import rebuilt, substitute, with_dependencies
from mdpkit.ir.expressions.nodes import FALSE, Apply, Check, Const, Input, Node
from mdpkit.ir.objectives import Objective
from mdpkit.ir.types import Domain, Interval, Kind

TIME = "(time)"  # the name of the step counter in a batch, which no declared name can clash with
INSTANCE = "(instance)"  # that of the state that says which draw of the random params an episode has


@dataclass(frozen=True)
class Definition:
    """A declared name, with the node that reading it gives."""

    name: str
    keyword: str
    node: Node
    place: Place
    description: str = ""
    domain: Domain | None = None
    when_over: Node | None = None  # of a `final` term: its formula of the state


@dataclass(frozen=True)
class State:
    variable: Input
    start: Node
    next: Node


@dataclass(frozen=True)
class Condition:
    test: Node
    place: Place


@dataclass(frozen=True)
class Constraint:
    term: str
    is_upper: bool
    bounds: tuple[float, ...]  # one for each element of the term
    per_step: bool
    place: Place
    unit: str = ""  # that the bound was written in


@dataclass(frozen=True, eq=False)
class Quantile:
    """Reports read it as `variable`. The first axes of `samples` are that variable's, and the rest are pooled."""

    variable: Input
    samples: Node  # a formula of one step
    levels: tuple[float, ...]  # one for each element of `variable`
    place: Place


@dataclass(frozen=True)
class Baseline:
    """A `policy` declaration: a formula for each action, or a `goal` that those without one maximise."""

    choices: Mapping[str, Node]
    place: Place
    description: str = ""
    memory: tuple[State, ...] = ()
    goal: Node | None = None
    definitions: Mapping[str, Definition] = field(default_factory=dict)  # of the memory


@dataclass(frozen=True)
class Preset:
    """A `solver` declaration."""

    algorithm: str
    options: Mapping[str, Any]
    place: Place
    description: str = ""


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    description: str
    objective: Objective
    states: tuple[State, ...]
    actions: tuple[Input, ...]
    time: Input | None
    requirements: tuple[Condition, ...]
    terminals: tuple[Condition, ...]
    terms: tuple[Definition, ...]  # rewards, costs and metrics, as reals that are checked to be finite
    reports: tuple[Definition, ...]
    observations: tuple[Definition, ...]
    constraints: tuple[Constraint, ...]
    baselines: Mapping[str, Baseline]
    presets: Mapping[str, Preset]
    definitions: Mapping[str, Definition]
    symbols: tuple[str, ...]  # by code
    warnings: tuple[ModelWarning, ...] = ()
    guards: tuple[Node, ...] = ()  # evaluated on every step, only to see that they do not fail
    agents: tuple[AgentBlock, ...] = ()
    agent_rules: tuple[AgentRule, ...] = ()  # the requirements, split by agent
    quantiles: tuple[Quantile, ...] = ()
    duration: str = ""  # the name of the metric that is a step's length
    units: Mapping[str, str] = field(default_factory=dict)  # the SI unit of each name whose formula shows it for sure

    def __reduce__(self) -> tuple[Any, ...]:
        parts = (getattr(self, entry.name) for entry in fields(self))
        return rebuilt, (Model, with_dependencies(formulas_of(self)), *parts)

    def __deepcopy__(self, memo: Any) -> Model:
        return self

    @cached_property
    def variables(self) -> tuple[Input, ...]:
        return tuple(state.variable for state in self.states)

    @property
    def agent_count(self) -> int:
        """A model without `agent` blocks has one."""
        return sum(block.count for block in self.agents) or 1

    @cached_property
    def seen(self) -> list[Node]:
        """What the text shows the agents: their views, which are the observations unless they say otherwise."""
        views = [view.node for block in self.agents for view in block.views]
        return views or [observation.node for observation in self.observations]

    @cached_property
    def tests(self) -> list[Node]:
        return [requirement.test for requirement in self.requirements]

    @cached_property
    def allowed(self) -> Node:
        return build.all_hold(self.tests)

    @cached_property
    def terminal(self) -> Node:
        return build.any_holds([terminal.test for terminal in self.terminals])

    @cached_property
    def has_ended(self) -> Node:
        """At the horizon, or else in a terminal state."""
        if self.time is None or not self.objective.horizon:
            return self.terminal
        return build.either(build.apply(">=", self.time, Const(self.objective.horizon, tunable=True)), self.terminal)

    @property
    def starts(self) -> dict[Input, Node]:
        """Of each state variable, and last of the time."""
        return {state.variable: state.start for state in self.states} | ({self.time: Const(0)} if self.time else {})

    @property
    def nexts(self) -> dict[Input, Node]:
        """As `starts`."""
        time = {self.time: build.apply("+", self.time, 1)} if self.time else {}
        return {state.variable: state.next for state in self.states} | time

    @property
    def payoff_terms(self) -> list[Definition]:
        return [term for term in self.terms if term.keyword != "metric"]

    @property
    def counted_terms(self) -> list[Definition]:
        """Those that bear on the best policy: the payoff's, the bounded ones and the duration."""
        needed = {self.duration, *(constraint.term for constraint in self.constraints)}
        return [term for term in self.terms if term.keyword != "metric" or term.name in needed]

    @cached_property
    def payoff(self) -> Node:
        payoff: Node = Const(0.0)
        for term in self.payoff_terms:
            payoff = Apply("+" if term.keyword == "reward" else "-", payoff, build.sum_of_elements(term.node))
        return payoff

    @cached_property
    def step_outputs(self) -> list[Node]:
        return [*self.guards, *(state.next for state in self.states), *(term.node for term in self.terms)]

    @cached_property
    def columns(self) -> list[str]:
        """A name for each term, or for each element of an array term. Results list expectations in this order."""
        return [name for term in self.terms for name in element_names(term.name, term.node.axes)]

    @cached_property
    def column_signs(self) -> np.ndarray:
        """What each column counts for in the payoff."""
        signs = {"reward": 1.0, "cost": -1.0, "metric": 0.0}
        return np.array([signs[term.keyword] for term in self.terms for _ in range(term.node.size)])

    @cached_property
    def step_length(self) -> Node:
        return next((term.node for term in self.terms if term.name == self.duration), Const(1.0))

    @property
    def is_timed(self) -> bool:
        """Whether steps of different lengths count differently."""
        return bool(self.duration) and (self.objective.discount < 1 or self.objective.is_long_run)

    def lengths_in(self, columns: np.ndarray) -> np.ndarray:
        """The steps' lengths, from (columns, …), for a model with a `duration`."""
        return columns[self.columns_of(self.duration).start]

    @property
    def has_real_state(self) -> bool:
        return any(isinstance(state.domain, Interval) and state.type.kind is Kind.REAL for state in self.variables)

    @property
    def has_bins(self) -> bool:
        return any(getattr(variable.domain, "bins", None) for variable in (*self.variables, *self.actions))

    def place_of(self, variable: Input) -> Place:
        return self.definitions[variable.name].place

    def columns_of(self, name: str) -> slice:
        before = list(itertools.takewhile(lambda term: term.name != name, self.terms))
        first = sum(term.node.size for term in before)
        return slice(first, first + self.terms[len(before)].node.size)

    @cached_property
    def reads_time(self) -> bool:
        return any(self.time in node.inputs for node in (*self.step_outputs, self.allowed, self.terminal))

    def starting_at(self, values: Mapping[str, np.ndarray]) -> Model:
        """The same model with one certain start. `values` holds each state's elements, flat."""
        starts = {variable: build.constant_for(variable, values[variable.name]) for variable in self.variables}
        return replace(self, states=tuple(replace(state, start=starts[state.variable]) for state in self.states))

    def with_memory(self, baseline: Baseline) -> Model:
        """A policy's memory is part of the state, since it may read a step's draws."""
        if all(state in self.states for state in baseline.memory):
            return self
        definitions = {**self.definitions, **baseline.definitions}
        return replace(self, states=(*self.states, *baseline.memory), definitions=definitions)

    def under(self, policy: str, baseline: Baseline) -> Model:
        """The Markov chain that a policy leaves, which has a formula for each action and whose memory is included."""
        choices = {action: baseline.choices[action.name] for action in self.actions}
        (allowed,) = substitute([self.allowed], choices)
        scalars = [action for action in self.actions if not action.axes]
        picked = "".join(f"{', ' if number else ': '}{action.name} = {{}}" for number, action in enumerate(scalars))
        message = f"policy `{policy}` picks a forbidden action{picked}"
        guard = Check(FALSE, allowed, *(choices[action] for action in scalars), message=message, place=baseline.place)
        nexts = [state.next for state in self.states]
        outputs = substitute([*nexts, *(term.node for term in self.terms)], choices)
        return replace(
            self,
            actions=(),
            requirements=(),
            agents=(),
            agent_rules=(),
            guards=(guard,),
            states=tuple(replace(state, next=node) for state, node in zip(self.states, outputs, strict=False)),
            terms=tuple(replace(term, node=node) for term, node in zip(self.terms, outputs[len(nexts) :], strict=True)),
        )


def with_nodes(part: Any, change: Callable[[Node], Node]) -> Any:
    """A model, or any part of one, with each of its formulas changed."""
    if isinstance(part, Node):
        return change(part)
    if isinstance(part, tuple):
        return tuple(with_nodes(item, change) for item in part)
    if isinstance(part, Mapping):
        return {name: with_nodes(item, change) for name, item in part.items()}
    if isinstance(part, Model | Definition | State | Condition | Quantile | Baseline | AgentBlock | View | AgentRule):
        return replace(part, **{entry.name: with_nodes(getattr(part, entry.name), change) for entry in fields(part)})
    return part


def formulas_of(model: Model) -> list[Node]:
    """In the order in which `with_nodes` meets them."""
    roots: list[Node] = []
    with_nodes(model, lambda node: roots.append(node) or node)  # type: ignore[func-returns-value]
    return roots
