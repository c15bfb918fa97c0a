"""Finds which axes of a model's arrays run over the same set, and whether the formulas treat its members alike.

Two sets with equal members are equal as values, though users and cells may merely be equally many. So sets are told
by their use, as types are inferred: two axes are of one set if an index runs along both.
"""

from collections.abc import Hashable, Iterable

from mdpkit.ir.expressions import nodes
from mdpkit.ir.expressions.graph import children_first, is_param
from mdpkit.ir.expressions.nodes import Const, Data, Index, Input, Named, Node
from mdpkit.ir.model import Model
from mdpkit.ir.records.arithmetic import COMPARISONS
from mdpkit.ir.types import FiniteSet, Kind

Slot = Hashable  # an index, an axis of an array, or the values of a variable


def is_given(node: Node) -> bool:
    """Whether it is a param, or a `let` of params alone. Its formula is of no account, since its values are known."""
    return is_param(node) or (isinstance(node, Named) and node.is_constant)


def _operands(node: Node) -> tuple[Node, ...]:
    if isinstance(node, Named):
        return () if is_given(node) else (node.body,)
    return (node.operand,) if isinstance(node, nodes.Check) else node.args


def formulas_that_count(model: Model) -> list[Node]:
    """Every node that bears on the best policy, each after its operands. A mere metric or a `policy` does not."""
    terms = [term.node for term in model.counted_terms]
    earnings = [block.earnings for block in model.agents if block.earnings is not None]
    nexts = [state.next for state in model.states]
    seen = [*model.seen, *(observation.node for observation in model.observations)]
    variables = [*model.variables, *model.actions, *filter(None, [model.time])]
    return children_first([*variables, *terms, *earnings, *nexts, *model.tests, model.terminal, *seen], _operands)


class IndexSets:
    """A set is named by any one of its slots, which `of_axes` and `of_values` give."""

    def __init__(self, model: Model) -> None:
        self.nodes = formulas_that_count(model)
        self._parents: dict[Slot, Slot] = {}
        self._axes: dict[Node, tuple[Slot, ...]] = {}
        self._values: dict[Node, Slot] = {}  # of the nodes whose value may be a member of a set
        self._compared: list[tuple[Slot, Const]] = []
        self._singled_out: list[Slot] = []
        self._numbered: list[Slot] = []
        for node in self.nodes:
            self._axes[node] = self._axes_of(node)
            if (slot := self._value_of(node)) is not None:
                self._values[node] = slot
            self._note_uses(node)
        for state in model.states:
            self._join_arrays(state.variable, state.next)
        for constraint in model.constraints:
            if len(set(constraint.bounds)) > 1:
                self._numbered += self._axes[next(term.node for term in model.terms if term.name == constraint.term)]
        self.members = self._interchangeable()
        self.numbered = set(map(self._find, self._numbered))  # the formulas read a member's number, as in `j < i`

    def of_axes(self, node: Node) -> tuple[Slot | None, ...]:
        """The set of each axis, or None where its members are not interchangeable."""
        return tuple(map(self._if_interchangeable, self._axes[node]))

    def of_values(self, node: Node) -> Slot | None:
        """The interchangeable set that a node's values stand for, as those of `cell[User]: Cell` do."""
        return self._if_interchangeable(self._values[node]) if node in self._values else None

    def _if_interchangeable(self, slot: Slot) -> Slot | None:
        return found if (found := self._find(slot)) in self.members else None

    def _interchangeable(self) -> dict[Slot, FiniteSet]:
        domains: dict[Slot, set[FiniteSet]] = {}
        for node, slots in self._axes.items():
            pairs = [(node, node.domain)] if isinstance(node, Index) else zip(slots, node.axes, strict=True)
            for slot, domain in pairs:
                domains.setdefault(self._find(slot), set()).add(domain)
        members = {slot: found.pop() for slot, found in domains.items() if len(found) == 1}
        for slot, constant in self._compared:
            if (compared := members.get(self._find(slot))) and compared.position(constant.value) is not None:
                self._singled_out.append(slot)
        singled_out = set(map(self._find, self._singled_out))
        return {slot: domain for slot, domain in members.items() if slot not in singled_out}

    def _find(self, slot: Slot) -> Slot:
        while slot in self._parents:
            slot = self._parents[slot]
        return slot

    def _join(self, slots: Iterable[Slot | None]) -> None:
        found = list(dict.fromkeys(self._find(slot) for slot in slots if slot is not None))
        for slot in found[1:]:
            self._parents[slot] = found[0]

    def _join_arrays(self, left: Node, right: Node) -> None:
        for pair in zip(self._axes[left], self._axes[right], strict=False):
            self._join(pair)
        self._join(map(self._values.get, (left, right)))

    def _axes_of(self, node: Node) -> tuple[Slot, ...]:
        if isinstance(node, nodes.Array):
            return node.bound
        if isinstance(node, nodes.Result):
            return self._axes[node.variable]
        if isinstance(node, Named) and not is_given(node):
            return self._axes[node.body]
        return tuple((node, axis) for axis in range(len(node.axes)))

    def _value_of(self, node: Node) -> Slot | None:
        if node.type.kind not in (Kind.INT, Kind.SYMBOL):
            return None
        if isinstance(node, Index):
            return node
        if isinstance(node, Input | nodes.Carried | nodes.Routine) or (is_given(node) and node.axes):
            return node, "values"
        match node:
            case nodes.Element(array=Data()) | Named(role="random"):
                return node, "values"
            case nodes.Reduce(operation="argmin" | "argmax") | nodes.Pick():
                return node.bound[0]
            case nodes.Cond():
                return self._values.get(node.then, self._values.get(node.otherwise))
            case nodes.Result():
                return self._values[node.variable]
            case Named() | nodes.Array() | nodes.Element() | nodes.Fit() | nodes.Check() | nodes.Locate():
                return self._values.get(node.args[0])
        return None

    def _note_uses(self, node: Node) -> None:
        values = self._values
        match node:
            case nodes.Element():
                self._note_positions(node)
            case nodes.Cond():
                self._join(map(values.get, (node.then, node.otherwise)))
            case nodes.Apply(operation="==" | "!=") if node.left in values and node.right in values:
                self._join(map(values.get, node.args))
            case nodes.Apply(operation="==" | "!=") if any(isinstance(side, Const) for side in node.args):
                pairs = (node.args, node.args[::-1])
                self._compared += [(values[side], constant) for side, constant in pairs if side in values]
            case nodes.Apply():
                self._numbered += [values[operand] for operand in node.args if operand in values]
                if node.operation in COMPARISONS and all(isinstance(side, Index) for side in node.args):
                    self._join(node.args)
            case nodes.Loop():
                for variable, formulas in node.updates.items():
                    for formula in formulas:
                        self._join_arrays(variable, formula)
            case nodes.Routine():
                self._note_routine(node)

    def _note_positions(self, element: nodes.Element) -> None:
        slots = [self._values.get(position) for position in element.positions]
        if isinstance(element.array, Data):  # a list within a formula, which is no input
            self._numbered += [slot for slot in (*slots, self._values.get(element)) if slot is not None]
            return
        for axis, slot in zip(self._axes[element.array], slots, strict=True):
            self._join([axis, slot])
            if slot is None:  # such as `q[1]` or `q[i - 1]`
                self._singled_out.append(axis)

    def _note_routine(self, routine: nodes.Routine) -> None:
        """An inverse has its matrix's sets, the other way round. Any other result is in order of rank."""
        given, own = self._axes[routine.operand], self._axes[routine]
        for part in routine.args[1:]:
            self._join_arrays(routine.operand, part)
        if routine.name == "inv":
            for pair in zip(given, own[::-1], strict=False):
                self._join(pair)
        else:
            self._singled_out += own
            self._join([self._values[routine], *given] if routine in self._values else [])
