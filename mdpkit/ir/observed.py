"""What a model's observations give away, as far as its text shows."""

from collections.abc import Iterator, Sequence

from mdpkit.ir.graph import operands_first, substitute
from mdpkit.ir.model import Baseline, Model
from mdpkit.ir.nodes import Array, Element, Fit, Locate, Node
from mdpkit.ir.simplify import simplify


def _given_away(observation: Node) -> Iterator[Node]:
    """The observation, and the value or the whole array that it merely copies."""
    yield observation
    element = observation.args[0] if isinstance(observation, Array) else observation
    element = element.args[0] if isinstance(element, Fit) else element
    yield element
    if isinstance(element, Element) and all(isinstance(position, Locate) for position in element.args[1:]):
        indices = {position.args[0] for position in element.args[1:]} & set(observation.bound)
        if len(indices) == len(element.args[0].axes) and observation.size == element.args[0].size:
            yield element.args[0]


def hidden_among(model: Model, nodes: Sequence[Node], after_the_step: bool = False) -> list[str]:
    """The state variables that the nodes read other than through an observation, of this state or also of the next."""
    if not model.observations:
        return []
    seen = {node for root in simplify([entry.node for entry in model.observations]) for node in _given_away(root)}
    if after_the_step:
        nexts = simplify([state.next for state in model.states if state.variable in seen])
        following = {state.variable: state.next for state in model.states}
        later = simplify(substitute([entry.node for entry in model.observations], following))
        seen |= {node for root in (*nexts, *later) for node in _given_away(root)}
    read = operands_first(simplify(nodes), seen.__contains__)
    return [node.name for node in read if node in model.variables and node not in seen]


def hidden_from(model: Model, baseline: Baseline) -> list[str]:
    """The hidden variables that a declared policy reads."""
    now = hidden_among(model, [*baseline.choices.values(), *filter(None, [baseline.goal])])
    return list(dict.fromkeys(now + hidden_among(model, [state.next for state in baseline.memory], True)))
