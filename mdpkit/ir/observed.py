"""Which state variables a formula reads beyond what `observe` or an agent's `sees` shows, judged from the text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mdpkit.ir.agents import ActionComponent
from mdpkit.ir.analysis.simplify import simplified, simplify
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import operands_first, substitute, transform
from mdpkit.ir.expressions.nodes import Array, Const, Element, Fit, Index, Locate, Node
from mdpkit.ir.model import Baseline, Model

_MOST_AGENTS = 32  # of one block. They share one text, so an evenly spaced sample stands for the rest
Position = tuple[int | slice, ...]  # an element of an array, or a slice of it


class Part(NamedTuple):
    """A formula, or some elements of an array's. Axes beyond `at` are whole."""

    node: Node
    at: Position = ()


class Observer(NamedTuple):
    """An agent, or the one decision maker of a model without `agent` blocks."""

    sees: list[Part]
    picks: list[Part]  # of the actions


def _picked(component: ActionComponent, agent: int) -> Part:
    action = component.action
    first = np.unravel_index(component.elements[agent, 0], action.shape)
    return Part(action, tuple(map(int, first[: len(action.axes) - len(component.axes)])))


def observers_of(model: Model) -> Iterator[Observer]:
    """With their views simplified. There are none if the model has neither `observe` nor agents."""
    if model.seen and not model.agents:
        yield Observer(list(map(Part, simplify(model.seen))), list(map(Part, model.actions)))
    for block in model.agents:
        views = simplify([view.node for view in block.views])
        for agent in np.unique(np.linspace(0, block.count - 1, _MOST_AGENTS).round().astype(int)).tolist():
            sees = [Part(view, (agent,)) for view in views]
            yield Observer(sees, [_picked(component, agent) for component in block.components])


def hiding_keyword(model: Model) -> str:
    return "sees" if model.agents else "observe"


def _opened(array: Array, at: Position) -> Node:
    """The formula of some of an array's elements."""
    known = {
        index: build.member_constant(index.domain, position)
        for index, position in zip(array.bound, at, strict=False)
        if isinstance(position, int)
    }

    def is_unchanged(node: Node) -> bool:
        return node.indices.isdisjoint(known)

    kept = {node: node for node in operands_first([array.body], is_unchanged) if is_unchanged(node)}
    return transform([array.body], simplified, kept | known)[0]


def _reach(element: Element) -> Part:
    """All that it may read of its array."""
    return Part(
        element.array, tuple(int(at.value) if isinstance(at, Const) else slice(None) for at in element.positions)
    )


def _is_a_slice(element: Element) -> bool:
    """Whether its loops run through all of its reach. A diagonal does not, nor does a position that is computed."""
    moving = [(at, axis) for at, axis in zip(element.positions, element.array.axes, strict=True) if not at.is_constant]
    indices = {
        at.operand
        for at, axis in moving
        if isinstance(at, Locate) and isinstance(at.operand, Index) and len(at.operand.domain) == len(axis)
    }
    return len(indices) == len(moving)


class _Shown:
    """The formulas that an observer sees, and whatever those merely copy."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self._elements: dict[Node, np.ndarray] = {}
        for part in parts:
            self._add(*part)

    def _add(self, node: Node, at: Position = ()) -> None:
        self._elements.setdefault(node, np.zeros(node.shape, bool))[at] = True
        if isinstance(node, Array):
            self._add(_opened(node, at))
        elif isinstance(node, Fit):
            self._add(node.operand)
        elif isinstance(node, Element) and _is_a_slice(node):
            self._add(*_reach(node))

    def leaves_beyond(self, parts: Sequence[Part]) -> list[Part]:
        """The parts of inputs that these read other than through what is shown."""
        leaves = []
        pending = list(reversed(parts))
        visited = set()
        while pending:
            node, at = part = pending.pop()
            key = (node, repr(at))  # a slice cannot be hashed
            if key in visited or not node.inputs or (node in self._elements and self._elements[node][at].all()):
                continue
            visited.add(key)
            if isinstance(node, Element):
                pending += [_reach(node), *map(Part, node.positions)]
            elif isinstance(node, Array):
                pending.append(Part(_opened(node, at)))
            elif node.args:
                pending += map(Part, reversed(node.args))
            else:
                leaves.append(part)
        return leaves


def _names(model: Model, leaves: Sequence[Part]) -> list[str]:
    return list(dict.fromkeys(leaf.node.name for leaf in leaves if leaf.node in model.variables))


def hidden_among(model: Model, nodes: Sequence[Node]) -> list[str]:
    """The state variables that the nodes read, and that some observer is not shown."""
    if not (observers := list(observers_of(model))):
        return []
    parts = list(map(Part, simplify(nodes)))
    return _names(model, [leaf for observer in observers for leaf in _Shown(observer.sees).leaves_beyond(parts)])


def hidden_from(model: Model, baseline: Baseline) -> list[str]:
    """The state variables that a declared policy reads for an action whose agent is not shown them."""
    if not (observers := list(observers_of(model))):
        return []
    formulas = [*baseline.choices.values(), *filter(None, [baseline.goal]), *(state.next for state in baseline.memory)]
    simple = dict(zip(formulas, simplify(formulas), strict=True))
    choices = {name: simple[choice] for name, choice in baseline.choices.items()}
    goal = [] if baseline.goal is None else [Part(simple[baseline.goal])]  # it decides all open actions together
    updates = {state.variable: simple[state.next] for state in baseline.memory}
    leaves = []
    for sees, picks in observers:
        read = [Part(choices[action.name], at) for action, at in picks if action.name in choices]
        found = _Shown(sees).leaves_beyond(read + goal)
        leaves += found + (_remembered(model, sees, updates, found) if updates else [])
    return _names(model, leaves)


def hidden_from_own_part(model: Model) -> list[str]:
    """The state variables that bear on an agent's part of the best-paying joint action, and that it is not shown.

    Only the elements of terms that read its actions count, unless one of them reads another agent's too.
    """

    def elements(nodes: Sequence[Node]) -> list[Part]:
        return [Part(node, at) for node in simplify(nodes) for at in np.ndindex(node.shape)]

    def actions_in(parts: Sequence[Part]) -> set[tuple[Node, int]]:
        numbers = {action: np.arange(action.size).reshape(action.shape) for action in model.actions}
        return {(node, int(number)) for node, at in parts if node in numbers for number in np.ravel(numbers[node][at])}

    paid = [term.node for term in model.payoff_terms]
    terms = [(part, actions_in(_Shown([]).leaves_beyond([part]))) for part in elements(paid)]
    leaves = []
    for sees, picks in observers_of(model):
        own = actions_in(picks)
        is_tied = any(read & own and read - own for _, read in terms)
        parts = [part for part, read in terms if read & own or (is_tied and read)]
        leaves += _Shown(sees).leaves_beyond(elements([*paid, model.step_length]) if model.is_timed else parts)
    return _names(model, leaves)


def _remembered(model: Model, sees: list[Part], updates: dict[Node, Node], leaves: list[Part]) -> list[Part]:
    """What goes unseen into the memory among `leaves`. It is updated after the step, so it may read the next view."""
    following = substitute([part.node for part in sees], {state.variable: state.next for state in model.states})
    shown = _Shown([*sees, *(Part(node, part.at) for node, part in zip(simplify(following), sees, strict=True))])
    found: list[Part] = []
    while leaves:
        read = shown.leaves_beyond([Part(updates[node], at) for node, at in leaves if node in updates])
        leaves = [part for part in read if part not in found]
        found += leaves
    return found
