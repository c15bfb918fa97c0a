"""Differentiates nodes, so that a derivative is shown, evaluated and plotted like any formula.

A step, such as `floor` or a condition, counts as flat, which it is everywhere but at its jumps.
"""

from mdpkit.ir import build, nodes
from mdpkit.ir.build import apply
from mdpkit.ir.graph import declared_name, names_read, renewed
from mdpkit.ir.nodes import Const, Index, Named, Node, Reduce
from mdpkit.ir.operation import OPERATIONS
from mdpkit.ir.types import Kind

ZERO = Const(0)
ONE = Const(1)


def times(left: Node, right: Node) -> Node:
    if ZERO in (left, right):
        return ZERO
    return right if left is ONE else left if right is ONE else apply("*", left, right)


def plus(left: Node, right: Node) -> Node:
    return right if left is ZERO else left if right is ZERO else apply("+", left, right)


def negated(node: Node) -> Node:
    return node if node is ZERO else apply("neg", node)


def over(top: Node, bottom: Node) -> Node:
    return top if top is ZERO else apply("/", top, bottom)


def either(test: Node, then: Node, otherwise: Node) -> Node:
    return ZERO if then is ZERO and otherwise is ZERO else build.choose(test, then, otherwise)


def chained(outer: Node, inner: Node) -> Node:
    """outer * inner, but 0 where inner is: √(e P) has the slope 0 in P at e = 0, although √x has none at 0."""
    if inner is ZERO or isinstance(inner, Const):
        return times(outer, inner)
    return Named(either(apply("==", inner, 0), ZERO, apply("*", outer, inner)), "*", "stand-in", outer, inner)


class Derivative:
    """In one number: an input, a param or a `let`, or an element of one. What is drawn is held fixed.

    `met_steps` says afterwards whether a step that depends on the variable was taken as flat.
    """

    def __init__(self, variable: Node) -> None:
        self.variable = variable
        self.met_steps = False
        self._known: dict[Node, Node] = {}
        self.at = variable.args[1:] if isinstance(variable, nodes.Element) else ()
        self.name = declared_name(variable.args[0] if self.at else variable)

    def __call__(self, node: Node) -> Node:
        if node not in self._known:
            is_number = node.type.kind in (Kind.INT, Kind.REAL)
            is_read = self._is_read_by(node)
            self.met_steps |= is_read and not is_number
            self._known[node] = self._of(node) if is_read and is_number else ZERO
        return self._known[node]

    def _is_read_by(self, node: Node) -> bool:
        return self.name in names_read(node)

    def _of(self, node: Node) -> Node:
        if declared_name(node) == self.name:
            return self._unit(node) if node.axes else ONE
        match node:
            case nodes.Draw() | Named(is_drawn=True):
                return ZERO
            case Named(role="param"):
                return ZERO if node.formula is None else self(node.formula)
            case nodes.Cond():
                self(node.args[0])
                return either(node.args[0], self(node.args[1]), self(node.args[2]))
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
        tests = [apply("==", index, position.args[0]) for index, position in zip(indices, self.at, strict=True)]
        return nodes.Array(build.as_kind(build.both(*tests), Kind.INT), *indices)

    def _applied(self, node: nodes.Apply) -> Node:
        rule = OPERATIONS[node.operation].derivative
        self.met_steps |= rule is None or node.operation == "%"
        return ZERO if rule is None else rule(node, *node.args, *map(self, node.args))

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
            return Reduce("sum", times(slope, rest), keep, *indices)
        # Of a `min` or `max`: the slope of the element that attains it, or the mean slope where several tie.
        ties = Reduce("sum", ONE, build.both(other_keep, apply("==", other, node)), *others)
        return over(Reduce("sum", slope, build.both(keep, apply("==", body, node)), *indices), ties)
