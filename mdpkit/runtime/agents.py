"""The action space of agents whose own actions are numbered. No joint action is listed.

A *choice* is the number of an agent's own action, or `PASSIVE` where its `else` policy acts for it.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from mdpkit.errors import ModelError, Unsuited
from mdpkit.ir.agents import AgentBlock, AgentRule, by_group, counter, looked_up
from mdpkit.ir.analysis.interpreter import Fault, Interpreter, Outcomes
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import substitute
from mdpkit.ir.expressions.nodes import FALSE, Array, Check, Cond, Const, Data, Element, Fails, Input, Node, Reduce
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.types import Batch, FiniteSet, Kind, positions
from mdpkit.runtime import faults
from mdpkit.runtime.actions import MOST_ACTIONS, all_combinations, count_combinations, refuse_unlisted
from mdpkit.runtime.arrays import namespace_of
from mdpkit.runtime.batches import chunks, lanes_of, one_lane, take
from mdpkit.runtime.population import DeclaredPopulation
from mdpkit.runtime.simulator import Formulas
from mdpkit.runtime.spaces import ActionSpace, or_first_allowed

PASSIVE = -1
FORBIDDEN, ALLOWED, BROKEN = range(3)  # the verdict on an agent's action


class AgentActions:
    """What each agent of a block can choose. `columns` has the values of each component, by its name."""

    def __init__(self, model: Model, block: AgentBlock) -> None:
        self.parts = [
            Input(component.name, "action", component.action.domain, component.axes) for component in block.components
        ]
        refuse_unlisted(model, (component.action for component in block.components))
        if count_combinations(self.parts) > MOST_ACTIONS:
            message = f"an agent of `{block.name}` has more than {MOST_ACTIONS:,} actions, too many to list"
            raise Unsuited(message, block.place, ["share its `picks` among more agents"])
        self.columns, self.count = all_combinations(self.parts)

    def label(self, number: int) -> str:
        return faults.show_values(self.parts, one_lane(self.columns, number))


class Agents(DeclaredPopulation, ActionSpace):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.options = [AgentActions(model, block) for block in self.blocks]
        self.count = max(option.count for option in self.options)
        self.choices = Input("(choices)", "action", FiniteSet(Kind.INT, range(PASSIVE, self.count)), self.axes)
        self.candidate = Input("(candidate)", "action", positions(self.count))
        self.has_masks = bool(model.agent_rules) or any(option.count < self.count for option in self.options)
        # As those of `JointActions`: the parts of each numbered choice. Several blocks have none in common.
        self.columns = self.options[0].columns if len(self.options) == 1 else {}

    def _action(self, action: Input, choice_of: Callable[[Node], Node], may_draw: bool) -> Node:
        """An action's value from its agents' choices. An element with no agent follows a policy, or is its first."""
        owners, offsets, policies = (np.full(action.size, fill) for fill in (-1, 0, -1))
        values: list[np.ndarray] = []
        fallbacks: list[Node] = []
        for block, span, options in zip(self.blocks, self.spans, self.options, strict=True):
            for component in (component for component in block.components if component.action is action):
                owners[component.elements] = np.arange(span.start, span.stop)[:, None]
                offsets[component.elements] = self.count * (len(values) + np.arange(component.elements.shape[1]))
                values += [np.resize(row, self.count) for row in np.atleast_2d(options.columns[component.name])]
                fallback = self.model.baselines[block.fallback].choices[action.name] if block.fallback else None
                if fallback is not None and (may_draw or not fallback.draws):
                    fallbacks += [] if fallback in fallbacks else [fallback]
                    policies[owners < 0] = policies[component.elements] = fallbacks.index(fallback)
        general, indices = build.each_element(action)
        at = general.positions if indices else ()

        def of_element(table: np.ndarray) -> Node:
            is_uniform = (table == table[0]).all()
            return Const(table[0].item()) if is_uniform else Element(Data(table, action.axes), *at)

        choice = Cond(of_element(owners >= 0), choice_of(of_element(np.maximum(owners, 0))), Const(PASSIVE))
        table = Data(np.concatenate(values), (positions(len(values) * self.count),), action.type.symbols)
        value: Node = Element(table, build.apply("+", of_element(offsets), build.apply("max", choice, 0)))
        for number, fallback in enumerate(fallbacks):
            stands_in = build.both(of_element(policies == number), build.apply("<", choice, 0))
            value = Cond(stands_in, Element(fallback, *at) if indices else fallback, value)
        return Array(value, *indices) if indices else value

    @cached_property
    def chosen(self) -> dict[Input, Node]:
        """Each action of the model, as a formula of `choices`."""
        return {a: self._action(a, lambda agent: Element(self.choices, agent), True) for a in self.model.actions}

    @cached_property
    def guards(self) -> list[Node]:
        """They read the model's actions, and fail on a breach of what the agents' own masks do not cover."""
        policies = " or ".join(dict.fromkeys(f"`{block.fallback}`" for block in self.blocks if block.fallback))
        message = "no action that the agents can pick is allowed in a state that can be reached and is not terminal"
        message = f"policy {policies} picks a forbidden action for an agent" if policies else message
        is_covered = not policies and all(rule.owners.min() >= 0 for rule in self.model.agent_rules)
        requirements = () if is_covered else self.model.requirements
        return [
            Check(FALSE, requirement.test, message=message, place=requirement.place) for requirement in requirements
        ]

    @cached_property
    def _tests(self) -> list[Node]:
        """The rules' tests, were every agent to pick `candidate`."""
        tried = {action: self._action(action, lambda _: self.candidate, False) for action in self.model.actions}
        return substitute([rule.tests for rule in self.model.agent_rules], tried)

    def _any_own(self, rule: AgentRule, tests: Node, agent: Node, holds: Callable[[Node], Node]) -> Node:
        members = by_group(rule.owners, self.agent_count)
        index, slot = counter(members.shape[1])
        places = np.unravel_index(np.maximum(members, 0), tests.shape)
        test = Element(tests, *(looked_up(np.array(place), agent, slot) for place in places))
        return Reduce("any", holds(test), looked_up(members >= 0, agent, slot), index)

    @cached_property
    def verdicts(self) -> Node:
        """Each agent's, on `candidate`. A test that is false forbids it even where another fails."""
        index, agent = counter(self.agent_count)
        counts = np.repeat([option.count for option in self.options], [block.count for block in self.blocks])
        rules = [pair for pair in zip(self.model.agent_rules, self._tests, strict=True) if pair[0].owners.max() >= 0]
        is_false = lambda test: build.apply("not", build.either(Fails(test), test))  # noqa: E731
        is_lacking = build.apply(">=", self.candidate, looked_up(counts, agent))
        is_forbidden = build.either(is_lacking, *(self._any_own(*rule, agent, is_false) for rule in rules))
        is_broken = build.either(*(self._any_own(*rule, agent, Fails) for rule in rules if rule[1].can_fail))
        return Array(build.choose(is_forbidden, FORBIDDEN, build.choose(is_broken, BROKEN, ALLOWED)), index)

    @cached_property
    def _verdicts(self) -> Formulas:
        return Formulas(self.model, [self.verdicts])

    @cached_property
    def _chosen(self) -> Formulas:
        return Formulas(self.model, [*self.chosen.values(), *substitute(self.guards, self.chosen)])

    def _judged(self, states: Batch) -> np.ndarray:
        lanes = lanes_of(states)
        xp = namespace_of(states[TIME])
        read = {name: states.get(name) for name in (TIME, *(leaf.name for leaf in self.verdicts.inputs))}
        verdicts = xp.empty((self.agent_count, self.count * lanes), dtype=xp.int8, device=xp.device)
        known = {name: values for name, values in read.items() if values is not None}
        for part in chunks(self.count * lanes, self._verdicts.width):
            pairs = xp.arange(part.start, part.stop, device=xp.device)
            candidates, lanes_of_part = pairs // lanes, pairs % lanes
            verdicts[:, part] = self._verdicts(
                take(known, lanes_of_part) | {self.candidate.name: candidates}, len(lanes_of_part)
            )[0]
        return verdicts.reshape(self.agent_count, self.count, lanes).swapaxes(0, 1)

    def allowed(self, states: Batch) -> np.ndarray:
        """As (own actions, agents, lanes)."""
        xp = namespace_of(states[TIME])
        if not self.has_masks:
            return xp.broadcast_to(xp.flags((), True), (self.count, self.agent_count, lanes_of(states)))
        verdicts = self._judged(states)
        xp.check(_in_error(verdicts).any(axis=0), lambda lane: self.error_in(one_lane(states, lane)))
        return verdicts == ALLOWED

    def error_in(self, state: Mapping[str, Any]) -> ModelError:
        """For a state in which an agent has no allowed action, or a test of one fails."""
        verdicts = self._judged({name: np.array(value)[..., None] for name, value in state.items()})[..., 0]
        agent = int(_in_error(verdicts).argmax())
        if (is_broken := verdicts[:, agent] == BROKEN).any():
            return faults.explain(self.model, self._tests, {**state, self.candidate.name: int(is_broken.argmax())})
        block, span = next(pair for pair in zip(self.blocks, self.spans, strict=True) if agent < pair[1].stop)
        name = block.agent_name(agent - span.start)
        rule = next(r for r in self.model.agent_rules if agent in r.owners)
        message = f"`{name}` has no allowed action in a state that can be reached and is not terminal"
        shown = faults.show_values(self.model.variables, state)
        return ModelError(message, rule.place, [f"state:  {shown}"] if shown else [])

    def explain(self, nodes: Sequence[Node], values: Mapping[str, Any], outcomes: Outcomes) -> ModelError:
        """For a failure in formulas of `choices`. It shows the actions that those stand for."""
        interpreter = Interpreter(values, outcomes, self.model.symbols)
        actions = {}
        with suppress(Fault):
            actions = {action.name: interpreter.evaluate(node) for action, node in self.chosen.items()}
        return faults.explain(self.model, nodes, {**values, **actions}, outcomes)

    def masks(self, states: Batch) -> np.ndarray:
        return self.allowed(states).swapaxes(0, 1).swapaxes(1, 2)

    def decode(
        self, states: Batch, choices: np.ndarray, masks: np.ndarray, generator: np.random.Generator
    ) -> tuple[Batch, np.ndarray]:
        numbers = or_first_allowed(choices, masks) if self.has_masks else choices
        is_acting = self.is_acting(states)
        picked = namespace_of(numbers).where(is_acting, numbers, PASSIVE)
        return self.actions(states, picked, generator), is_acting & (numbers != choices)

    def actions(self, states: Batch, choices: np.ndarray, generator: np.random.Generator) -> dict[str, np.ndarray]:
        """The model's actions, from choices that are allowed or `PASSIVE`."""
        values = self._chosen({**states, self.choices.name: choices}, lanes_of(states), generator)
        return {action.name: value for action, value in zip(self.chosen, values, strict=False)}


def _in_error(verdicts: np.ndarray) -> np.ndarray:
    return (verdicts == BROKEN).any(axis=0) | ~(verdicts == ALLOWED).any(axis=0)
