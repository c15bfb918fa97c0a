"""Rewrites formulas that would lose the digits of a small probability, such as 1 - (1 - ber)^bits.

A formula's *complement* is a node for 1 minus its value that is accurate where the value is near 1.
"""

import math
from decimal import Decimal

from mdpkit._support import limits
from mdpkit.ir.analysis.bounds import bounds
from mdpkit.ir.analysis.simplify import simplify
from mdpkit.ir.expressions import build, nodes
from mdpkit.ir.expressions.build import apply
from mdpkit.ir.expressions.graph import operands_first, renewed, unnamed
from mdpkit.ir.expressions.nodes import REWRITTEN, WITH_COMPLEMENT, Apply, Cond, Const, Named, Node, Reduce
from mdpkit.ir.rewriting.precise import as_written, precise_difference
from mdpkit.ir.types import Kind

NEAR_ONE = 1e-3  # further from 1 than this, a subtraction keeps twelve digits
_SHORT_PRODUCT = 64
_LOGARITHMS = {"log": 1.0, "log2": 1 / math.log(2), "log10": 1 / math.log(10), "to_dB": 10 / math.log(10)}


def _is_one(node: Node) -> bool:
    node = unnamed(node)
    if isinstance(node, Apply) and node.operation == "as_real":
        return _is_one(node.operand)
    return isinstance(node, Const) and node.value == 1


def typed_complement(value: float) -> float:
    """Of the decimal that was typed, and not of the binary number nearest to it."""
    return float(1 - Decimal(repr(value)))


def _is_real(node: Node) -> bool:
    """Whether it is more than an integer that was widened."""
    return node.operation != "as_real" and not (isinstance(node, Const) and node.value % 1 == 0)


def _negated(node: Node) -> Node:
    return node.operand if isinstance(node, Apply) and node.operation == "neg" else apply("neg", node)


def _subtracted(node: Node) -> Node:
    return apply("-", 1.0, node)


def _is_small(node: Node, limit: float) -> Node:
    return apply("<", apply("abs", node), limit)


def _guarded(rest: Node, accurate: Node, whole: Node, most: float) -> Node:
    """The complement of `whole`, by a formula that is accurate only while `rest` is at most `most` in size."""
    if bounds([rest])[rest].size <= most:
        return accurate
    return Cond(_is_small(rest, 0.5), accurate, _subtracted(whole))


def _of_ratio(top: Node, bottom: Node) -> Node | None:
    """1 - a / (a + b) is b / (a + b)."""
    total = unnamed(bottom)
    if total.operation == "settle":
        total = total.left
    if not isinstance(total, Apply) or total.operation != "+":
        return None
    top, *parts = simplify([top, *total.args])
    if top not in parts:
        return None
    return apply("/", total.right if parts[0] is top else total.left, bottom)


class DigitKeeper:
    """One serves all the formulas of a model, so that they go on sharing their draws."""

    def __init__(self) -> None:
        self._rewritten: dict[Node, Node] = {}
        self.complements: dict[Node, Node | None] = {}  # a param's is added when its value is worked out

    def __call__(self, root: Node) -> Node:
        done = self._rewritten
        with limits.deep_recursion():
            for node in operands_first([root], done.__contains__):
                if node not in done:
                    done[node] = self._rewrite(node.func(*(done[part] for part in node.args)))
        return done[root]

    def _rewrite(self, node: Node) -> Node:
        if isinstance(node, nodes.Sample) and node.distribution == "bernoulli":
            (chance,) = node.parameters
            rest = self.complement(chance)
            if rest is None:
                rest = precise_difference(_subtracted(chance), self.complements)
            return node if rest is None else node.func(Named(chance, "", WITH_COMPLEMENT, rest), *node.element)
        if not isinstance(node, Apply) or node.type.kind is not Kind.REAL:
            return node
        if node.operation == "settle":  # what is left of an accurate difference is no rounding noise
            return node.left if getattr(node.left, "role", "") == REWRITTEN else node
        accurate = self._accurate(node)
        if accurate is None and node.operation == "-":
            accurate = precise_difference(node, self.complements)
        return node if accurate is None else Named(accurate, "", REWRITTEN, node)

    def _accurate(self, node: Apply) -> Node | None:
        first = node.left
        last = node.right
        if node.operation == "-" and _is_one(first):
            return self.complement(last)
        is_logarithm = node.operation in _LOGARITHMS
        if not (is_logarithm or (node.operation == "-" and _is_one(last))):
            return None
        if (rest := self.complement(first)) is None:
            return None
        if not is_logarithm:
            return _negated(rest)
        natural = apply("log1p", _negated(rest))
        return natural if node.operation == "log" else apply("*", natural, _LOGARITHMS[node.operation])

    def complement(self, node: Node) -> Node | None:
        """None where a subtraction is as good."""
        if node not in self.complements:
            self.complements[node] = self._complement(node) if node.type.kind is Kind.REAL else None
        return self.complements[node]

    def _complement(self, node: Node) -> Node | None:
        match node:
            case Const() if 0 < abs(1 - node.value) < NEAR_ONE:
                return Const(typed_complement(node.value))
            case Named():
                return self.complement(as_written(node))
            case Apply():
                return self._of_operation(node, *node.args)
            case Cond() if self.complement(node.then) is not None or self.complement(node.otherwise) is not None:
                return Cond(node.test, self._any_complement(node.then), self._any_complement(node.otherwise))
            case nodes.Check() if (rest := self.complement(node.operand)) is not None:
                return node.func(rest, node.test, *node.shown)
            case nodes.Element() if (rest := self.complement(node.array)) is not None:
                return node.func(rest, *node.positions)
            case nodes.Fit() if (rest := self.complement(node.operand)) is not None:
                return nodes.Check(rest, apply("==", node, node))
            case nodes.Array() if all(draw.indices.isdisjoint(node.bound) for draw in node.draws):
                (body,), indices = renewed(node)
                return None if (rest := self.complement(body)) is None else nodes.Array(rest, *indices)
            case Reduce(operation="prod"):
                return self._of_product(node)
        return None

    def _any_complement(self, node: Node) -> Node:
        rest = self.complement(node)
        return _subtracted(node) if rest is None else rest

    def _of_operation(self, node: Apply, x: Node, *others: Node) -> Node | None:
        match node.operation:
            case "-" if _is_one(x):
                return others[0]
            case "+" if _is_one(x) or _is_one(others[0]):
                return _negated(others[0] if _is_one(x) else x)
            case "exp":
                return _negated(apply("expm1", x))
            case "qfunc":
                return apply("qfunc", _negated(x))
            case "erf":
                return apply("erfc", x)
            case "erfc":
                return apply("erf", x)
            case "cos":
                return apply("*", 2.0, apply("^", apply("sin", apply("/", x, 2.0)), 2.0))
            case "tanh":
                return apply("/", 2.0, apply("+", apply("exp", apply("*", 2.0, x)), 1.0))
            case "/":
                return _of_ratio(x, others[0])
            case "^":
                return self._of_power(node, x, others[0])
        if (rest := self.complement(x)) is None:
            return None
        match node.operation:
            case "settle" | "linear":
                return rest
            case "sqrt":
                return apply("/", rest, apply("+", node, 1.0))
            case "clip":
                return apply("clip", rest, *map(_subtracted, reversed(others)), place=node.place)
            case "*" if (other := self.complement(others[0])) is not None:
                return _guarded(rest, apply("+", rest, apply("*", x, other)), node, most=1.0)
        return None

    def _of_power(self, node: Node, base: Node, exponent: Node) -> Node | None:
        rest = self.complement(base)
        if rest is not None:
            logarithm = apply("*", exponent, apply("log1p", _negated(rest)))
            return _guarded(rest, _negated(apply("expm1", logarithm)), node, most=0.99)
        if base.is_constant and bounds([base])[base].low > 0 and _is_real(exponent):  # as in 2^rate - 1
            logarithm = apply("*", exponent, apply("log", base))
            return Cond(_is_small(logarithm, NEAR_ONE), _negated(apply("expm1", logarithm)), _subtracted(node))
        return None

    def _of_product(self, node: Reduce) -> Node | None:
        (factor, keep), indices = renewed(node)
        rest = self.complement(factor)
        if rest is None:
            return None
        is_probability = bounds([rest])[rest].size <= 1
        if is_probability and node.draws and len(indices) == 1 and node.length <= _SHORT_PRODUCT:
            # As a sum over the first to fail, whose mean still splits among independent factors.
            (earlier, kept), (other,) = renewed(node)
            is_earlier = apply("<", build.position_of(other), build.position_of(indices[0]))
            all_earlier = Reduce("prod", earlier, build.both(is_earlier, kept), other)
            return Reduce("sum", apply("*", rest, all_earlier), keep, *indices)
        accurate = _negated(apply("expm1", Reduce("sum", apply("log1p", _negated(rest)), keep, *indices)))
        if is_probability:
            return accurate
        (factor, keep), indices = renewed(node)
        are_near_one = Reduce("all", _is_small(self._any_complement(factor), 0.5), keep, *indices)
        return Cond(are_near_one, accurate, _subtracted(node))
