"""Differentiates nodes, so that a derivative is shown, evaluated and plotted like any formula.

A step, such as `floor` or a condition, counts as flat, which it is everywhere but at its jumps.
"""

from mdpkit.ir import build, nodes
from mdpkit.ir.build import apply
from mdpkit.ir.functions import FUNCTIONS
from mdpkit.ir.graph import renewed
from mdpkit.ir.nodes import Const, Index, Named, Node, Reduce
from mdpkit.ir.types import Kind

ZERO = Const(0)
ONE = Const(1)
_STEPS = ("floor", "ceil", "round", "sign", "//")


def _times(left: Node, right: Node) -> Node:
    return (
        ZERO if ZERO in (left, right) else right if left is ONE else left if right is ONE else apply("*", left, right)
    )


def _plus(left: Node, right: Node) -> Node:
    return right if left is ZERO else left if right is ZERO else apply("+", left, right)


def _negated(node: Node) -> Node:
    return node if node is ZERO else apply("neg", node)


def _over(top: Node, bottom: Node) -> Node:
    return top if top is ZERO else apply("/", top, bottom)


def _either(test: Node, then: Node, otherwise: Node) -> Node:
    return ZERO if then is ZERO and otherwise is ZERO else build.choose(test, then, otherwise)


def _chained(outer: Node, inner: Node) -> Node:
    """outer * inner, but 0 where inner is: √(e P) has the slope 0 in P at e = 0, although √x has none at 0."""
    if inner is ZERO or isinstance(inner, Const):
        return _times(outer, inner)
    return Named(_either(apply("==", inner, 0), ZERO, apply("*", outer, inner)), "*", "stand-in", outer, inner)


def _square(x: Node) -> Node:
    return apply("^", x, 2)


class Derivative:
    """In one number: an input, or an element of one. Draws are held fixed.

    `met_steps` says afterwards whether a step that depends on the variable was taken as flat.
    """

    def __init__(self, variable: Node) -> None:
        self.variable = variable
        self.met_steps = False
        self._known: dict[Node, Node] = {}
        self._at = variable.args[1:] if isinstance(variable, nodes.Element) else ()

    def __call__(self, node: Node) -> Node:
        if node not in self._known:
            is_number = node.type.kind in (Kind.INT, Kind.REAL)
            is_read = self._is_read_by(node)
            self.met_steps |= is_read and not is_number
            self._known[node] = self._of(node) if is_read and is_number else ZERO
        return self._known[node]

    def _is_read_by(self, node: Node) -> bool:
        return not self.variable.inputs.isdisjoint(node.inputs)

    def _is_variable(self, node: Node) -> bool:
        return node is (self.variable.args[0] if self._at else self.variable)

    def _of(self, node: Node) -> Node:
        if self._is_variable(node):
            return self._unit(node) if node.axes else ONE
        match node:
            case nodes.Draw():
                return ZERO
            case nodes.Cond():
                self(node.args[0])
                return _either(node.args[0], self(node.args[1]), self(node.args[2]))
            case nodes.Apply():
                return self._applied(node)
            case Reduce():
                return self._reduced(node)
            case nodes.Array():
                (body,), indices = renewed(node)
                return ZERO if self(body) is ZERO else nodes.Array(self(body), *indices)
            case nodes.Element():
                self.met_steps |= any(map(self._is_read_by, node.args[1:]))
                return ZERO if self(node.args[0]) is ZERO else nodes.Element(self(node.args[0]), *node.args[1:])
            case Named() | nodes.Check() | nodes.Fit() | nodes.Locate():
                return self(node.args[0])
        raise NotImplementedError(f"no derivative is known for a {type(node).__name__}")

    def _unit(self, array: Node) -> Node:
        """1 at the variable's element, and 0 at every other."""
        indices = [Index("", axis) for axis in array.axes]
        tests = [apply("==", index, position.args[0]) for index, position in zip(indices, self._at, strict=True)]
        return nodes.Array(build.as_kind(build.both(*tests), Kind.INT), *indices)

    def _applied(self, node: nodes.Apply) -> Node:
        operation = node.operation
        x = node.args[0]
        if operation in _STEPS:
            self.met_steps = True
            return ZERO
        if function := FUNCTIONS.get(operation):
            chain = _chained if function.has_vertical_tangent else _times
            total: Node = ZERO
            for partial, argument in zip(function.partials, node.args, strict=True):
                total = _plus(total, chain(build.node_of(partial(apply, node, *node.args)), self(argument)))
            return total
        match operation:
            case "abs":
                return _times(apply("sign", x), self(x))
            case "neg":
                return _negated(self(x))
            case "as_real" | "as_int" | "settle":
                return self(x)
        y = node.args[1]
        dx = self(x)
        dy = self(node.args[1])
        match operation:
            case "+" | "-":
                return _plus(dx, dy if operation == "+" else _negated(dy))
            case "*":
                return _plus(_times(dx, y), _times(x, dy))
            case "/":
                return _plus(_over(dx, y), _negated(_over(_times(x, dy), _square(y))))
            case "%":
                self.met_steps = True
                return _plus(dx, _negated(_times(apply("//", x, y), dy)))
            case "^":
                lowered = apply("^", build.as_kind(x, Kind.REAL), apply("-", y, 1))
                return _plus(_chained(_times(y, lowered), dx), _times(_chained(apply("log", x), node), dy))
            case "min" | "max":
                return _either(apply("<=" if operation == "min" else ">=", x, y), dx, dy)
            case "clip":
                high = node.args[2]
                return _either(apply("<", x, y), dy, _either(apply(">", x, high), self(high), dx))
        raise NotImplementedError(operation)

    def _reduced(self, node: Reduce) -> Node:
        (body, keep), indices = renewed(node)
        self(keep)
        self.met_steps |= node.operation.startswith("arg")
        if node.operation.startswith("arg") or (slope := self(body)) is ZERO:
            return ZERO
        if node.operation == "sum":
            return Reduce("sum", slope, keep, *indices)
        (other, other_keep), others = renewed(node)
        if node.operation == "prod":
            is_same = build.both(*[apply("==", a, b) for a, b in zip(others, indices, strict=True)])
            rest = Reduce("prod", other, build.both(other_keep, apply("not", is_same)), *others)
            return Reduce("sum", _times(slope, rest), keep, *indices)
        # Of a `min` or `max`: the slope of the element that attains it, or the mean slope where several tie.
        ties = Reduce("sum", ONE, build.both(other_keep, apply("==", other, node)), *others)
        return _over(Reduce("sum", slope, build.both(keep, apply("==", body, node)), *indices), ties)
