"""The gradient of one formula in many variables, at a small multiple of the formula's own cost.

Each operation's partial derivatives come from its record, as for `Derivative`. A step, such as `floor` or a
condition, counts as flat, and what is drawn is held fixed. A derivative without a value counts as 0, and an infinite
one as large. The *adjoint* of a node is the formula's derivative in that node.
"""

from collections.abc import Sequence

from mdpkit.errors import Unsuited
from mdpkit.ir.analysis.simplify import simplify
from mdpkit.ir.expressions import build, nodes
from mdpkit.ir.expressions.arrays import array_of, element_at, filled, mapped, new_indices
from mdpkit.ir.expressions.build import apply, position_of
from mdpkit.ir.expressions.graph import copied, operands_first, substitute
from mdpkit.ir.expressions.nodes import Apply, Array, Carried, Cond, Const, Element, Index, Input, Node, Reduce, Result
from mdpkit.ir.gradients.flattening import flattened, is_closed, is_loop_position, read, reduced, renamed, stored
from mdpkit.ir.operations.chain_rule import ZERO, derivative_of
from mdpkit.ir.records.operation import ROUTINES
from mdpkit.ir.rewriting.computable import Computable
from mdpkit.ir.rewriting.searches import with_implicit_gradients
from mdpkit.ir.types import FiniteSet, Interval, Kind, positions

_NOTHING = Const(0.0)
_UNIT = Const(1.0)
_MOST_ROUNDS = 1000  # the record of a loop's rounds is copied in each of them
_BOUNDED_SLOPES = ("+", "-", "neg", "min", "max", "clip", "settle", "linear")
Indices = tuple[Index, ...]


def gradient(goal: Node, variables: Sequence[Input], beside: Sequence[Node] = ()) -> tuple[list[Node], list[Node]]:
    """The formulas `beside`, and the gradient of a real `goal` in each variable, with that variable's axes.

    The formulas come back rewritten, so that they share their work and their draws with the gradient. Only
    compiled code can run either.
    """
    goal, *beside = flattened(simplify(with_implicit_gradients([goal, *beside])), variables)
    return beside, _Backward(goal, variables).gradients


def can_differentiate(roots: Sequence[Node]) -> bool:
    return all(node.rounds <= _MOST_ROUNDS for node in operands_first(roots) if isinstance(node, nodes.Loop))


def inner_product(weights: Node, values: Node) -> Node:
    indices = new_indices(values.axes)
    return reduced("sum", apply("*", read(weights, indices), read(values, indices)), indices)


def _finite(node: Node) -> Node:
    """A branch that is not taken has the adjoint 0, and may have the derivative NaN."""
    source = node.array if isinstance(node, Element) else node
    return node if isinstance(source, Const | Input | nodes.Data) else Apply("raw_nan_to_num", node)


def _scaled(adjoint: Node, factor: Node) -> Node:
    return factor if adjoint is _UNIT else Apply("*", adjoint, factor)


def _zeros(like: Node) -> Node:
    return filled(like, Const(like.type.kind.cast(0)))


def _sum(terms: Sequence[Node]) -> Node:
    indices = new_indices(terms[0].axes)
    return stored(build.total([read(term, indices) for term in terms]), indices) if terms[1:] else terms[0]


def _passes_gradient(node: Node) -> bool:
    is_step = isinstance(node, nodes.Draw) or isinstance(getattr(node, "domain", None), FiniteSet)
    is_held = node.operation in ("raw_held", "argmin", "argmax")
    return node.type.kind is Kind.REAL and not is_step and not is_held


class _Backward:
    """One pass back through a flattened graph. Only closed nodes have adjoints, which are closed too."""

    def __init__(self, goal: Node, leaves: Sequence[Node]) -> None:
        ends = set(leaves)
        order = operands_first([goal], ends.__contains__)
        self._moving = set(ends)
        for node in order:
            operands = node.args[:1] if isinstance(node, nodes.Check) else node.args
            if _passes_gradient(node) and not self._moving.isdisjoint(operands):
                self._moving.add(node)
        self._terms: dict[Node, list[Node]] = {}  # of each adjoint
        self._results: dict[Node, dict[str, Node]] = {}  # the adjoints of each loop's results
        self._kept: dict[Node, Node] = {}  # a read of the array that holds a formula's value
        self._add(goal, _UNIT)
        for node in reversed(order):
            if node in self._results:
                self._through_loop(node, self._results[node])
            elif node in self._terms and node not in ends:
                self._through_closed(node, _sum(self._terms[node]))
        self.gradients = [mapped(_finite, _sum(self._terms.get(leaf, [_zeros(leaf)]))) for leaf in leaves]

    def _add(self, node: Node, term: Node) -> None:
        if node in self._moving:
            self._terms.setdefault(node, []).append(term)

    def _through_closed(self, node: Node, adjoint: Node) -> None:
        if isinstance(node, Result):
            self._results.setdefault(node.loop, {})[node.name] = adjoint
        elif isinstance(node, nodes.Routine):
            self._through_routine(node, node, adjoint, ())
        elif not isinstance(node, Array):
            self._through(node, adjoint, ())
        elif isinstance(node.body, Element) and not is_closed(routine := node.body.array):
            self._through_routine(routine, node, adjoint, node.bound[len(routine.axes) :])
        else:
            self._kept[node.body] = read(node, node.bound)
            self._pass(node.body, read(adjoint, node.bound), node.bound)

    def _pass(self, node: Node, adjoint: Node, loops: Indices) -> None:
        """`adjoint` is that of the node's value for each member of the loops."""
        if node not in self._moving or adjoint is ZERO:
            return
        if is_closed(node):
            self._add(node, reduced("sum", adjoint, loops))
        else:
            self._through(node, adjoint, loops)

    def _through(self, node: Node, adjoint: Node, loops: Indices) -> None:
        match node:
            case Element():
                self._scatter(node, adjoint, loops)
            case Reduce():
                self._pass(node.body, Cond(node.keep, self._of_term(node, adjoint), _NOTHING), (*node.bound, *loops))
            case Cond():
                self._pass(node.then, Cond(node.test, adjoint, _NOTHING), loops)
                self._pass(node.otherwise, Cond(node.test, _NOTHING, adjoint), loops)
            case nodes.Check() | nodes.Fit():
                self._pass(node.operand, adjoint, loops)
            case Apply():
                for at, operand in enumerate(node.args):
                    if operand in self._moving:
                        self._pass(operand, self._of_operand(node, at, adjoint), loops)
            case _:
                raise NotImplementedError(f"no gradient is known for a {type(node).__name__}")

    def _of_operand(self, node: Apply, at: int, adjoint: Node) -> Node:
        if node.operation == "*":  # left as a bare product, so that a sum of them is printed as one call
            return _scaled(adjoint, _finite(node.args[1 - at]))
        found = derivative_of(node, *(adjoint if other == at else ZERO for other in range(len(node.args))))
        if found is ZERO or node.operation in _BOUNDED_SLOPES:
            return found
        return _finite(renamed(found, {node: self._kept.get(node, node)}))

    def _of_term(self, node: Reduce, adjoint: Node) -> Node:
        if node.operation == "sum":
            return adjoint
        value = self._kept.get(node, node)
        if node.operation != "prod":  # the terms that tie for a `min` or a `max` share its adjoint
            is_best = Apply("raw==", node.body, value)
            ties = reduced("sum", Cond(build.both(node.keep, is_best), _UNIT, _NOTHING), node.bound)
            return Cond(is_best, _finite(Apply("/", adjoint, ties)), _NOTHING)
        is_zero = Apply("raw==", node.body, _NOTHING)
        zeros = reduced("sum", Cond(build.both(node.keep, is_zero), Const(1), ZERO), node.bound)
        rest = reduced("prod", Cond(build.both(node.keep, apply("not", is_zero)), node.body, _UNIT), node.bound)
        others = Cond(is_zero, Cond(apply("==", zeros, 1), rest, _NOTHING), Apply("/", value, node.body))
        return _finite(_scaled(adjoint, others))

    def _scatter(self, element: Element, adjoint: Node, loops: Indices) -> None:
        """Each element of the array gets the adjoints of the reads that reach it."""
        own: list[Index] = []
        is_reached = []
        for axis, position in zip(element.array.axes, element.positions, strict=True):
            if is_loop_position(position) and position.domain == axis and position.operand not in own:
                own.append(position.operand)
            else:
                own.append(Index("", axis))
                is_reached.append(apply("==", position, position_of(own[-1])))
        term = Cond(build.both(*is_reached), adjoint, _NOTHING)
        self._add(element.array, stored(reduced("sum", term, [at for at in loops if at not in own]), own))

    def _through_routine(self, routine: Node, table: Node, adjoint: Node, loops: Indices) -> None:
        """Its record gives the result's change, which is linear in the operand's. That is differentiated in turn."""
        around = tuple(index.domain for index in loops)
        changes = [Input(f"#{at}", "internal", Interval(), routine.operand.axes + around) for at in range(2)]

        def in_loops(array: Node, *first: Node) -> Node:
            axes = array.axes[len(first) : len(array.axes) - len(loops)]
            return array_of(axes, lambda *at: element_at(array, *first, *at, *loops))

        is_complex = len(routine.args) > 1
        has_parts = is_complex and len(routine.axes) > 1
        result = _joined([in_loops(table, Const(part)) for part in range(2)] if has_parts else [in_loops(table)])
        changes = changes[: len(routine.args)]
        rule = ROUTINES[routine.name].derivative
        assert rule is not None
        parts = Computable().split(rule(result, _joined(routine.args), _joined(list(map(in_loops, changes)))))
        weights = [in_loops(adjoint, Const(part)) for part in range(2)] if has_parts else [in_loops(adjoint)]
        (goal,) = flattened([reduced("sum", build.total(list(map(inner_product, weights, parts))), loops)], changes)
        for operand, found in zip(routine.args, _Backward(goal, changes).gradients, strict=True):
            element, own = build.each_element(operand) if is_closed(operand) else (operand.body, operand.bound)
            if operand in self._moving:
                self._moving.add(element)
                self._pass(element, read(found, (*own, *loops)), (*own, *loops))

    def _through_loop(self, loop: Node, of_results: dict[str, Node]) -> None:
        """A second loop runs back through the rounds that the first recorded."""
        if loop.rounds > _MOST_ROUNDS:
            raise Unsuited(f"an `iterate` of more than {_MOST_ROUNDS:,} rounds cannot be differentiated")
        updates = {variable: pair for variable, pair in loop.updates.items() if variable.kind is Kind.REAL}
        recorded = _recording(loop)
        number = Carried(nodes.Round(""), "(round)", Kind.INT)
        then = {
            variable: _in_round(Result(recorded, f"(record of {variable.name})"), number) for variable in loop.updates
        }
        nexts = substitute([following for _, following in updates.values()], {**then, loop.round: number.round})
        read_in_rounds = operands_first([pair[1] for pair in updates.values()], lambda n: n.indices <= loop.indices)
        outer = [node for node in read_in_rounds if node.indices <= loop.indices and node in self._moving]
        adjoints = [Carried(number.round, f"d{variable.name}", axes=variable.axes) for variable in updates]
        sums = [Carried(number.round, f"#{at}", axes=node.axes) for at, node in enumerate(outer)]
        goal = build.total(list(map(inner_product, adjoints, nexts)))
        found = _Backward(goal, [*(then[variable] for variable in updates), *outer]).gradients
        backward = {number: (apply("-", Result(recorded, "(rounds)"), 1), apply("-", number, 1))}
        for variable, adjoint, earlier in zip(updates, adjoints, found, strict=False):
            backward[adjoint] = mapped(_finite, of_results.get(variable.name, _zeros(variable))), earlier
        for total, term in zip(sums, found[len(updates) :], strict=True):
            backward[total] = _zeros(total), _sum([total, term])
        finished = nodes.Loop(backward, loop.rounds, apply("==", number, 0))
        for node, variable in zip([*(start for start, _ in updates.values()), *outer], adjoints + sums, strict=True):
            self._add(node, Result(finished, variable.name))


def _joined(parts: Sequence[Node]) -> Node:
    """A complex array from its real and imaginary parts, or a real one as it is."""
    return mapped(lambda x, *y: apply("+", x, apply("*", Const(1j), *y)) if y else x, *parts)


def _in_round(record: Node, number: Node) -> Node:
    return array_of(record.axes[1:], lambda *at: Element(record, number, *map(position_of, at)))


def _recording(loop: Node) -> Node:
    """The same loop, which also counts its rounds and keeps each variable's value at the start of each."""
    loop = copied(loop)
    count = Carried(loop.round, "(rounds)", Kind.INT)
    updates = loop.updates | {count: (ZERO, apply("+", count, 1))}
    for variable in loop.updates:
        record = Carried(
            loop.round, f"(record of {variable.name})", variable.kind, (positions(loop.rounds), *variable.axes)
        )
        number, *own = indices = new_indices(record.axes)
        element = Cond(apply("==", number, count), read(variable, own), read(record, indices))
        updates[record] = _zeros(record), Array(element, *indices)
    return nodes.Loop(updates, loop.rounds, loop.is_settled)
