"""Spots a formula that may pass through a pole from both sides, as 1 / x does for a normal x.

Such a formula has no mean, but a symmetric rule cancels the two sides and would seem to have found one.
"""

from functools import lru_cache

from mdpkit.ir.graph import operands_first
from mdpkit.ir.nodes import Const, Node, Sample
from mdpkit.tables.cuts import continuous_draws

_NEVER_NEGATIVE = ("exp", "sqrt", "abs", "hypot", "from_dB", "from_dBm", "qfunc", "erfc")
_SIGNED = ("-", "neg", "sin", "cos", "tan", "j0", "qfuncinv", "to_dB", "to_dBm")


def _operation(node: Node) -> str:
    return getattr(node, "operation", "")


def _may_be_negative(node: Node) -> bool:
    if isinstance(node, Const):
        return node.value < 0
    return not node.draws and node.type.low < 0 and _operation(node) in _SIGNED


def _brings_a_sign(node: Node) -> bool:
    if isinstance(node, Sample):
        return node.distribution == "normal"
    if _operation(node).startswith("log"):  # a rate, log(1 + x), keeps its sign
        return _operation(node.args[0]) != "+"
    return _operation(node) in _SIGNED or (_operation(node) == "+" and any(map(_may_be_negative, node.args)))


def _may_change_sign(node: Node) -> bool:
    parts = operands_first([node], lambda part: _operation(part) in _NEVER_NEGATIVE or not part.draws)
    return any(_brings_a_sign(part) for part in parts if continuous_draws(part))


@lru_cache(maxsize=4096)
def may_cross_a_pole(root: Node) -> bool:
    for node in operands_first([root], lambda part: not part.draws):
        operation = _operation(node) if continuous_draws(node) else ""
        if operation == "tan" or (operation == "/" and _may_change_sign(node.args[1])):
            return True
        if operation == "^" and _may_be_negative(node.args[1]) and _may_change_sign(node.args[0]):
            return True
    return False
