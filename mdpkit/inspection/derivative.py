"""Differentiates the nodes that run, so that a derivative is shown, evaluated and plotted like any formula.

A step, such as `floor` or a condition, counts as flat, which it is everywhere but at its jumps.
"""

import math
from collections.abc import Callable

from mdpkit.errors import UsageError, suggestion
from mdpkit.inspection.written import Written, name_of
from mdpkit.ir import build, nodes
from mdpkit.ir.build import apply
from mdpkit.ir.graph import renewed
from mdpkit.ir.nodes import Apply, Const, Index, Named, Node, Reduce
from mdpkit.ir.types import Kind

ZERO, ONE = Const(0), Const(1)
_ROOT_OF_TAU = Apply("sqrt", Const(2 * math.pi))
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


def _density(x: Node) -> Node:
    return apply("/", apply("exp", apply("neg", apply("/", _square(x), 2))), apply("sqrt", apply("*", 2, math.pi)))


def _j1(x: Node) -> Node:
    """The language has no j1. This difference of j0 has twelve digits of it."""
    near, far = (apply("-", apply("j0", apply("-", x, h)), apply("j0", apply("+", x, h))) for h in (2e-3, 4e-3))
    return Named(apply("/", apply("-", apply("*", 8, near), far), 24e-3), "j1", "stand-in", x)


def _erf_slope(x: Node) -> Node:
    return apply("/", apply("*", 2, apply("exp", apply("neg", _square(x)))), apply("sqrt", math.pi))


# The slope of each function of one argument, from its argument and its value.
_SLOPES: dict[str, Callable[[Node, Node], Node]] = {
    "exp": lambda x, y: y,
    "log": lambda x, y: _over(ONE, x),
    "expm1": lambda x, y: apply("exp", x),
    "log1p": lambda x, y: _over(ONE, apply("+", 1, x)),
    "log2": lambda x, y: _over(ONE, apply("*", x, apply("log", 2))),
    "log10": lambda x, y: _over(ONE, apply("*", x, apply("log", 10))),
    "sqrt": lambda x, y: _over(ONE, apply("*", 2, y)),
    "sin": lambda x, y: apply("cos", x),
    "cos": lambda x, y: _negated(apply("sin", x)),
    "tan": lambda x, y: apply("+", 1, _square(y)),
    "asin": lambda x, y: _over(ONE, apply("sqrt", apply("-", 1, _square(x)))),
    "acos": lambda x, y: _over(Const(-1), apply("sqrt", apply("-", 1, _square(x)))),
    "atan": lambda x, y: _over(ONE, apply("+", 1, _square(x))),
    "tanh": lambda x, y: apply("-", 1, _square(y)),
    "erf": lambda x, y: _erf_slope(x),
    "erfc": lambda x, y: _negated(_erf_slope(x)),
    "j0": lambda x, y: _negated(_j1(x)),
    "qfunc": lambda x, y: _negated(_density(x)),
    "qfuncinv": lambda x, y: _over(Const(-1), _density(y)),
    **dict.fromkeys(["to_dB", "to_dBm"], lambda x, y: _over(Const(10), apply("*", x, apply("log", 10)))),
    **dict.fromkeys(["from_dB", "from_dBm"], lambda x, y: _over(apply("*", y, apply("log", 10)), Const(10))),
    "abs": lambda x, y: apply("sign", x),
    "neg": lambda x, y: Const(-1),
    **dict.fromkeys(["as_real", "as_int", "linear", "settle"], lambda x, y: ONE),
}


class Derivative:
    """In one number: a name, or an element of an array. Draws are held fixed.

    `met_steps` says afterwards whether a step that depends on the variable was taken as flat.
    """

    def __init__(self, written: Written, variable: str) -> None:
        self._written, self.name = written, variable.partition("[")[0].strip()
        self._known: dict[Node, Node] = {}
        self.met_steps = False
        declaration = written.declaration(self.name.removesuffix("'"))
        if not declaration or declaration.keyword in ("set", "def"):
            hint = suggestion(self.name, written.names.declared)
            raise UsageError(f"the model has no number `{self.name}` to differentiate by{hint}")
        self.variable = written.node(declaration) if variable == declaration.name else written.find(variable)
        if self.variable.axes:
            raise UsageError(f"`{self.name}` is an array; differentiate by one element, as in {self.name}[…]")
        if self.variable.type.kind in (Kind.BOOL, Kind.SYMBOL):
            raise UsageError(f"`{variable}` is not a number, so nothing has a derivative in it")
        self._at = self.variable.args[1:] if isinstance(self.variable, nodes.Element) else ()
        if not all(position.is_constant for position in self._at):
            raise UsageError(f"the index in `{variable}` must be a constant")

    def __call__(self, node: Node) -> Node:
        if node not in self._known:
            is_number = node.type.kind in (Kind.INT, Kind.REAL)
            is_read = self.name in self._written.reads(node)
            self.met_steps |= is_read and not is_number
            self._known[node] = self._of(node) if is_read and is_number else ZERO
        return self._known[node]

    def _is_variable(self, node: Node) -> bool:
        return name_of(node) == self.name and getattr(node, "role", "") not in ("def", "library", "payoff")

    def _of(self, node: Node) -> Node:
        if self._is_variable(node):
            return self._unit(node) if node.axes else ONE
        match node:
            case Named() if self._written.is_drawn(node):
                return ZERO
            case Named(role="param"):
                formula = self._written.param_formula(node.name)
                return ZERO if formula is None else self(formula)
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
                self.met_steps |= any(self.name in self._written.reads(position) for position in node.args[1:])
                return ZERO if self(node.args[0]) is ZERO else nodes.Element(self(node.args[0]), *node.args[1:])
        return self(node.args[0])

    def _unit(self, array: Node) -> Node:
        """1 at the variable's element, and 0 at every other."""
        indices = [Index("", axis) for axis in array.axes]
        tests = [apply("==", index, position.args[0]) for index, position in zip(indices, self._at, strict=True)]
        return nodes.Array(build.as_kind(build.both(*tests), Kind.INT), *indices)

    def _applied(self, node: nodes.Apply) -> Node:
        operation, x = node.operation, node.args[0]
        if operation in _STEPS:
            self.met_steps = True
            return ZERO
        if operation in _SLOPES:
            chain = _chained if operation in ("sqrt", "asin", "acos") else _times
            return chain(_SLOPES[operation](x, node), self(x))
        y, dx, dy = node.args[1], self(x), self(node.args[1])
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
            case "hypot":
                return _over(_plus(_times(x, dx), _times(y, dy)), node)
            case "owens_t":
                spread = apply("+", 1, _square(y))
                in_x = _times(_density(x), apply("-", apply("qfunc", apply("*", x, y)), 0.5))
                in_y = apply("/", _density(apply("*", x, apply("sqrt", spread))), apply("*", _ROOT_OF_TAU, spread))
                return _plus(_times(in_x, dx), _times(in_y, dy))
        assert operation == "atan2"
        return _over(_plus(_times(y, dx), _negated(_times(x, dy))), apply("+", _square(x), _square(y)))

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
