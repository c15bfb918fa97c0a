"""Finds from the formulas where a gradient would miss what an action does."""

from collections.abc import Iterable, Sequence

from mdpkit.ir.expressions import nodes
from mdpkit.ir.expressions.graph import children_first
from mdpkit.ir.expressions.nodes import Input, Node
from mdpkit.ir.model import Model, State
from mdpkit.ir.rewriting.searches import is_search
from mdpkit.ir.types import Kind


def _deciding(node: Node) -> tuple[Node, ...]:
    """The operands that a value depends on. A check only stops a run, and a test of convergence moves it by little."""
    if isinstance(node, nodes.Loop) and node.stop and node.stop.name == nodes.CONVERGED:
        return tuple(part for part in node.args if part is not node.is_settled)
    return (node.operand,) if isinstance(node, nodes.Check) else () if isinstance(node, nodes.Fails) else node.args


def moves_the_state(model: Model) -> bool:
    """Whether an action bears on any later step. If none does, the best policy is myopic."""
    return model.is_timed or any(not state.next.inputs.isdisjoint(model.actions) for state in model.states)


def has_jumps(model: Model, action: Input) -> bool:
    """Whether a term, a next state, an observation or an ending steps as a real action moves.

    A draw whose probabilities move does not count, since the score function sees that.
    """
    counted = [term.node for term in model.counted_terms]
    roots = [*counted, *(state.next for state in model.states), model.terminal, *model.seen]
    return jumps_with([action], roots, model.states)


def jumps_with(variables: Iterable[Input], roots: Sequence[Node], states: Sequence[State] = ()) -> bool:
    """Whether any root steps as some reals move, either at once or through these states."""
    order = children_first(roots, _deciding)
    searches = {node.round for node in order if is_search(node)}
    moving: set[Node] = set(variables)
    count = 0
    while len(moving) > count:
        count = len(moving)
        for node in order:
            if isinstance(node, nodes.Draw) or moving.isdisjoint(_deciding(node)):
                continue
            if isinstance(node, nodes.Loop):
                moving.update(variable for variable in node.updates if variable.type.kind is Kind.REAL)
            if node.type.kind is Kind.REAL:
                moving.add(node)
            elif node.indices.isdisjoint(searches) and not _belongs_to_a_search(node, order):
                return True
        moving.update(state.variable for state in states if state.next in moving)
    return False


def _belongs_to_a_search(node: Node, order: list[Node]) -> bool:
    """Whether it picks a search's start, or the better end of its last bracket."""
    if isinstance(node, nodes.Reduce):
        return any(node in children_first([loop], _deciding) for loop in order if is_search(loop))
    operands = [part.operand for part in node.args if part.operation == "abs"]
    return len(operands) == 2 and all(isinstance(each, nodes.Result) and is_search(each.loop) for each in operands)


def steered(model: Model, actions: Iterable[Input]) -> set[Input]:
    """The actions, and the states that they can change."""
    found = set(actions)
    while more := {s.variable for s in model.states if s.variable not in found and s.next.inputs & found}:
        found |= more
    return found
