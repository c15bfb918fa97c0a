"""Differentiates nodes, so that a derivative is shown, evaluated and plotted like any formula.

A step, such as `floor` or a condition, counts as flat, which it is everywhere but at its jumps.
"""

from mdpkit.ir.expressions import build, nodes
from mdpkit.ir.expressions.arrays import array_of, element_at
from mdpkit.ir.expressions.build import apply
from mdpkit.ir.expressions.graph import at_value, copied, declared_name, names_read, renewed
from mdpkit.ir.expressions.nodes import Index, Named, Node, Reduce
from mdpkit.ir.operations.chain_rule import ONE, ZERO, derivative_of, either, negated, over, times
from mdpkit.ir.records.operation import COMPLEX_OPERATIONS, OPERATIONS, ROUTINES
from mdpkit.ir.types import Kind


def _derivative_name(variable: Node) -> str:
    return f"∂{variable.name}"


def _held_by(variable: Node, derivative: Node) -> Node:
    """With the variable's kind and sets."""
    return array_of(variable.axes, lambda *at: build.as_kind(element_at(derivative, *at), variable.type.kind))


class Derivative:
    """In one number: an input, a param or a `let`, or an element of one. What is drawn is held fixed.

    `met_steps` says afterwards whether a step that depends on the variable was taken as flat.
    """

    def __init__(self, variable: Node) -> None:
        self.variable = variable
        self.met_steps = False
        self.at = variable.positions if isinstance(variable, nodes.Element) else ()
        self.name = declared_name(variable.array if self.at else variable)
        is_carried = isinstance(variable, nodes.Carried)
        self._known: dict[Node, Node] = {variable: ONE} if is_carried else {}
        self._rounds = set(variable.indices if is_carried else ())  # of the loops whose variables move

    def __call__(self, node: Node) -> Node:
        if node not in self._known:
            is_number = node.type.kind in (Kind.INT, Kind.REAL, Kind.COMPLEX)
            is_read = self._is_read_by(node)
            self.met_steps |= is_read and not is_number
            self._known[node] = self._of(node) if is_read and is_number else ZERO
        return self._known[node]

    def _is_read_by(self, node: Node) -> bool:
        return self.name in names_read(node) or not self._rounds.isdisjoint(node.indices)

    def _of(self, node: Node) -> Node:
        if self.name and declared_name(node) == self.name:
            return self._unit(node) if node.axes else ONE
        match node:
            case nodes.Draw() | Named(is_drawn=True):
                return ZERO
            case Named(role="param"):
                return ZERO if node.formula is None else self(node.formula)
            case nodes.Cond():
                self(node.test)
                return either(node.test, self(node.then), self(node.otherwise))
            case nodes.Apply() | nodes.ComplexApply():
                return self._applied(node)
            case Reduce():
                return self._reduced(node)
            case nodes.Array():
                (body,), indices = renewed(node)
                return ZERO if self(body) is ZERO else nodes.Array(self(body), *indices)
            case nodes.Element():
                self.met_steps |= any(map(self._is_read_by, node.positions))
                return ZERO if self(node.array) is ZERO else nodes.Element(self(node.array), *node.positions)
            case nodes.Routine() | nodes.Loop() | nodes.Result() | nodes.Solve():
                return self._of_inner_problem(node)
            case Named():
                return self(node.body)
            case nodes.Check() | nodes.Fit() | nodes.Locate():
                return self(node.operand)
        raise NotImplementedError(f"no derivative is known for a {type(node).__name__}")

    def _unit(self, array: Node) -> Node:
        """1 at the variable's element, and 0 at every other."""
        indices = [Index("", axis) for axis in array.axes]
        tests = [apply("==", index, position.operand) for index, position in zip(indices, self.at, strict=True)]
        return nodes.Array(build.as_kind(build.both(*tests), Kind.INT), *indices)

    def _applied(self, node: Node) -> Node:
        if isinstance(node, nodes.ComplexApply) and (rule := COMPLEX_OPERATIONS[node.operation].derivative):
            return rule(node, *node.args, *map(self, node.args))
        is_step = OPERATIONS[node.operation].is_step
        self.met_steps |= is_step or node.operation == "%"
        return ZERO if is_step else derivative_of(node, *map(self, node.args))

    def _of_inner_problem(self, node: Node) -> Node:
        if isinstance(node, nodes.Solve):
            return self._implicit(node)
        if isinstance(node, nodes.Loop):
            return self._with_derivatives(node)
        if isinstance(node, nodes.Result):
            return nodes.Result(self(node.loop), _derivative_name(node))
        rule = ROUTINES[node.name].derivative
        self.met_steps |= rule is None
        derivative = self(node.operand)
        return ZERO if rule is None or derivative is ZERO else rule(node, node.operand, derivative)

    def _with_derivatives(self, loop: nodes.Loop) -> Node:
        """The same loop, which carries each variable's derivative too."""
        loop = copied(loop)
        self._rounds.add(loop.round)
        updates = {variable: pair for variable, pair in loop.updates.items() if variable is not loop.stop}
        derivatives = {}
        for variable in updates:
            kind = build.common_kind([variable], Kind.REAL)
            self._known[variable] = nodes.Carried(loop.round, _derivative_name(variable), kind, variable.axes)
        for variable, (start, following) in updates.items():
            derivative = self._known[variable]
            derivatives[derivative] = _held_by(derivative, self(start)), _held_by(derivative, self(following))
        return nodes.Loop(loop.updates | derivatives, loop.rounds, loop.is_settled if loop.stop else nodes.FALSE)

    def _implicit(self, node: nodes.Solve) -> Node:
        """Between the ends, the solution moves so that the body, or else its derivative, stays 0."""
        body, low, high, _ = node.args
        by_unknown = Derivative(node.variable)
        zero = body if node.operation == "root" else by_unknown(body)
        inside = at_value(negated(over(self(zero), by_unknown(zero))), node.variable, node)
        if node.operation == "root":
            return inside
        return either(apply("==", node, low), self(low), either(apply("==", node, high), self(high), inside))

    def _reduced(self, node: Reduce) -> Node:
        (body, keep), indices = renewed(node)
        self(keep)
        self.met_steps |= node.operation.startswith("arg")
        if node.operation.startswith("arg") or (derivative := self(body)) is ZERO:
            return ZERO
        if node.operation == "sum":
            return Reduce("sum", derivative, keep, *indices)
        (other, other_keep), others = renewed(node)
        if node.operation == "prod":
            is_same = build.both(*[apply("==", a, b) for a, b in zip(others, indices, strict=True)])
            rest = Reduce("prod", other, build.both(other_keep, apply("not", is_same)), *others)
            return Reduce("sum", times(derivative, rest), keep, *indices)
        # Of a `min` or `max`: the derivative of the element that attains it, or the mean derivative where several tie.
        ties = Reduce("sum", ONE, build.both(other_keep, apply("==", other, node)), *others)
        return over(Reduce("sum", derivative, build.both(keep, apply("==", body, node)), *indices), ties)
