"""Who picks each element of each action, and whose choices each `require` reads."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

import numpy as np

from mdpkit._support import limits
from mdpkit.codegen.numpy_backend import Kernel
from mdpkit.errors import ModelError
from mdpkit.ir.agents import AgentRule, counter
from mdpkit.ir.analysis.conjuncts import conjuncts
from mdpkit.ir.analysis.interpreter import element_name
from mdpkit.ir.analysis.simplify import simplify
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import operands_first, rebound
from mdpkit.ir.expressions.nodes import (
    FALSE,
    TRUE,
    Apply,
    Array,
    Cond,
    Const,
    Data,
    Element,
    Fails,
    Index,
    Input,
    Node,
    Reduce,
    Result,
    Routine,
)
from mdpkit.ir.model import Model

_NONE = 1 << 40  # above every mark
Marks = Mapping[Input, np.ndarray]


def _element_name(action: Input, element: int) -> str:
    at = np.unravel_index(element, action.shape)
    return element_name(action.name, action.axes, tuple(map(int, at)))


def _agent_name(model: Model, agent: int) -> str:
    for block in model.agents:
        if agent < block.count:
            break
        agent -= block.count
    return block.agent_name(agent)


def owners_of(model: Model, errors: list[ModelError]) -> dict[Input, np.ndarray]:
    """For each element its agent, counted through all blocks, or -1."""
    owners = {action: np.full(action.size, -1) for action in model.actions}
    first = 0
    for block in model.agents:
        for component in block.components:
            marks = owners[component.action]
            elements = component.elements.ravel()
            agents = first + np.repeat(np.arange(len(component.elements)), component.elements.shape[1])
            distinct, earliest = np.unique(elements, return_index=True)
            is_free = marks[distinct] < 0
            marks[distinct[is_free]] = agents[earliest[is_free]]
            is_again = np.ones(len(elements), bool)
            is_again[earliest[is_free]] = False
            if is_again.any():
                at = int(is_again.argmax())
                one, other = (_agent_name(model, agent) for agent in (marks[elements[at]], agents[at]))
                who = f"twice by `{one}`" if marks[elements[at]] == agents[at] else f"by both `{one}` and `{other}`"
                message = f"`{_element_name(component.action, elements[at])}` is picked {who}"
                errors.append(ModelError(message, component.place, ["each element of an action belongs to one agent"]))
        first += block.count
    return owners


def unpicked_errors(model: Model, owners: Marks) -> Iterator[ModelError]:
    """An element may be left out by a block's `if`, if the block's `else` policy sets it or nothing reads it."""
    for action, holders in owners.items():
        if holders.min() >= 0:
            continue
        blocks = [block for block in model.agents if any(component.action is action for component in block.components)]
        filtered = [block for block in blocks if block.count < math.prod(map(len, block.axes))]
        if any(block.fallback for block in filtered):
            continue
        element = int(holders.argmin())
        fix = "every action must stand in the `picks` of one agent"
        if filtered:
            marks = {action: np.where(holders < 0, np.arange(action.size), _NONE)}
            roots = [*model.step_outputs, *(block.earnings for block in model.agents if block.earnings is not None)]
            element = min((int(marked.min()) for marked in _least_marks(roots, marks)), default=_NONE)
            fix = "the model reads it; skip it with an `if` wherever it is read, or give it an agent"
        if element < _NONE:
            name = _element_name(action, element) if blocks else action.name
            yield ModelError(f"no agent picks `{name}`", model.place_of(action), [fix])


def agent_rules(model: Model, owners: Marks, errors: list[ModelError]) -> tuple[AgentRule, ...]:
    rules = []
    lowest, highest = ({a: np.where(marks < 0, _NONE, sign * marks) for a, marks in owners.items()} for sign in (1, -1))
    for requirement in model.requirements:
        for tests in _parts(simplify([requirement.test])[0]):
            if tests.size > limits.ARRAY_SIZE:
                errors.append(ModelError(f"this makes more than {limits.ARRAY_SIZE:,} tests", requirement.place))
                break
            low = _least_marks([tests], lowest)[0]
            high = -_least_marks([tests], highest)[0]
            if (low < high).any():
                one, other = (_agent_name(model, int(end[(low < high).argmax()])) for end in (low, high))
                notes = [
                    "agents choose at once, so neither could know what is allowed",
                    "give each its own limit, as in all(p[i] <= most[i] for i in Node), or make a breach a `cost`",
                ]
                errors.append(
                    ModelError(f"this ties the choice of `{one}` to that of `{other}`", requirement.place, notes)
                )
                break
            rules.append(AgentRule(tests, np.where(low < _NONE, low, -1), requirement.place))
    return tuple(rules)


def _reads_action(node: Node) -> bool:
    return any(leaf.role == "action" for leaf in node.inputs)


def _parts(test: Node) -> Iterator[Node]:
    """Arrays of tests that all hold just when the test does, split as finely as its form allows."""
    for part in conjuncts(test, _reads_action):
        yield Array(*rebound([part.holds], part.indices or counter(1)[:1]))


def _is_fixed(node: Node) -> bool:
    return not (node.inputs or node.draws)


def _may_be(test: Node, value: bool) -> Node:
    """False only where indexes and params alone show that the test has the other value."""
    if _is_fixed(test):
        return build.both(build.apply("not", Fails(test)), test if value else build.apply("not", test))
    if isinstance(test, Cond) and (test.otherwise is FALSE if value else test.then is TRUE):
        return build.both(_may_be(test.test, value), _may_be(test.then if value else test.otherwise, value))
    return TRUE


def _least(parts: Sequence[Node]) -> Node:
    return reduce(lambda left, right: build.apply("min", left, right), parts) if parts else Const(_NONE)


def _least_of_all(array: Node) -> Node:
    element, indices = build.each_element(array)
    return Reduce("min", element, TRUE, *indices)


def _least_marks(roots: Sequence[Node], marks: Marks) -> list[np.ndarray]:
    """For each element of each root, the least mark among the elements of actions that it may read.

    The answer is itself a graph of the same shape, so the work is that of one step.
    """
    roots = simplify(roots)
    found = dict[Node, Node]()

    def where(test: Node, node: Node) -> list[Node]:
        return [Cond(test, found[node], Const(_NONE))] if node in found else []

    for node in operands_first(roots, lambda node: node.inputs.isdisjoint(marks) or isinstance(node, Result | Routine)):
        if node.inputs.isdisjoint(marks):
            continue
        parts = [found[operand] for operand in node.args if operand in found]
        match node:
            case Input():
                found[node] = Data(marks[node], node.axes) if node.axes else Const(int(marks[node][0]))
            case Result() | Routine():  # each element may read all of them
                least = min(int(marks[action].min()) for action in node.inputs.intersection(marks))
                found[node] = Data(np.full(node.size, least), node.axes) if node.axes else Const(least)
            case Array():
                found[node] = Array(parts[0], *node.bound)
            case Element(array=array, positions=at) if array in found:
                free = {n: Index("k", array.axes[n]) for n, place in enumerate(at) if not _is_fixed(place)}
                reached = Element(
                    found[array], *(build.position_of(free[n]) if n in free else p for n, p in enumerate(at))
                )
                found[node] = _least([Reduce("min", reached, TRUE, *free.values()) if free else reached, *parts[1:]])
            case Cond(test=test, then=then, otherwise=otherwise):
                branches = [*where(_may_be(test, True), then), *where(_may_be(test, False), otherwise)]
                found[node] = _least([*where(TRUE, test), *branches])
            case Apply(operation="*", left=left, right=right) if _is_fixed(left) or _is_fixed(right):
                factor, other = (left, right) if _is_fixed(left) else (right, left)
                found[node] = _least(where(_may_be(build.apply("!=", factor, 0), True), other))
            case Reduce(body=body, keep=keep):
                reached = _least([*where(TRUE, keep), *where(_may_be(keep, True), body)])
                found[node] = Reduce("min", reached, TRUE, *node.bound)
            case _:
                reached = _least([_least_of_all(part) if part.axes else part for part in parts])
                found[node] = Reduce("min", reached, TRUE, *node.bound) if node.bound else reached
    values = iter(Kernel([found[root] for root in roots if root in found])({}, 1))
    return [next(values).ravel() if root in found else np.full(root.size, _NONE) for root in roots]
