"""The warnings that need only a model's text: what is legal, but probably not meant."""

from collections.abc import Iterator, Sequence

from mdpkit.errors import ModelWarning, Source
from mdpkit.ir.graph import operands_first
from mdpkit.ir.model import Model
from mdpkit.ir.nodes import Array, Element, Fit, Locate, Node
from mdpkit.ir.simplify import simplify
from mdpkit.semantics.references import References
from mdpkit.syntax import tree
from mdpkit.syntax.tree import Declaration

_MEANT_TO_BE_READ = ("param", "let", "random", "def", "set", "state", "action")


def unused_names(source: Source, references: References) -> Iterator[ModelWarning]:
    """An included file is a library, whose names need not all be used."""
    used = {target.name for user in references.mentions for _, target in references.targets(user)}
    used |= {
        mention.name
        for user, mentions in references.mentions.items()
        for mention, _ in mentions
        if isinstance(mention, tree.Name) and user.keyword != "set"
    }
    for entry in references.mentions:
        if entry.keyword in _MEANT_TO_BE_READ and entry.place.source is source:
            is_listed = entry.keyword == "set" and isinstance(entry.value, tree.Members)
            symbols = [getattr(mention, "name", "") for mention, _ in references.mentions[entry] if is_listed]
            if used.isdisjoint([entry.name, *symbols]):
                yield ModelWarning(f"the {entry.keyword} `{entry.name}` is never used", entry.place)


def greedy_else(declarations: Sequence[Declaration]) -> Iterator[ModelWarning]:
    for declaration in declarations:
        for part in declaration.walk():
            first = part.otherwise if isinstance(part, tree.Conditional) else None
            while isinstance(first, tree.Binary) and first.operator in ("+", "-"):
                sign = first.operator
                first = first.left
                if isinstance(first, tree.Number) and float(first.digits) == 0:
                    message = f"the `{sign} …` after `else 0` belongs to the `else` branch alone"
                    yield ModelWarning(f"{message}; to apply it to both, write (if … else 0) {sign} …", first.place)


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


def peeking_policies(model: Model) -> Iterator[ModelWarning]:
    if not model.observations or not model.baselines:
        return
    seen = {node for root in simplify([entry.node for entry in model.observations]) for node in _given_away(root)}
    for name, baseline in model.baselines.items():
        read = operands_first(simplify([*baseline.choices.values(), *filter(None, [baseline.goal])]), seen.__contains__)
        hidden = [f"`{node.name}`" for node in read if node in model.variables and node not in seen]
        if hidden:
            message = f"policy `{name}` reads {', '.join(hidden)}, which `observe` hides from the learners"
            yield ModelWarning(message, baseline.place)
