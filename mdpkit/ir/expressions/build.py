"""Builds well-typed nodes: operands are brought to one kind, and decisions are shielded from rounding noise."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import numpy as np

from mdpkit.errors import Place
from mdpkit.ir.expressions.graph import unnamed
from mdpkit.ir.expressions.nodes import (
    CALLS,
    FALSE,
    TRUE,
    Apply,
    ComplexApply,
    Cond,
    Const,
    Data,
    Element,
    Fails,
    Index,
    Locate,
    Named,
    Node,
    Reduce,
)
from mdpkit.ir.records.arithmetic import COMPARISONS
from mdpkit.ir.records.operation import OPERATIONS
from mdpkit.ir.types import INT, REAL, TOLERANCE, FiniteSet, Kind, Scalar, positions

Operand = Node | Scalar
# What a few additions can lose. Used where a small true difference must survive, as in a probability.
LAST_DIGITS = 1e-15
_STEPS_AT_ZERO = ("floor", "ceil", "sign", "//", "%")
_OF_REALS: dict[str, Callable[[Node], Node]] = {
    "re": lambda x: x,
    "im": lambda x: apply("*", 0, x),
    "conj": lambda x: x,
    "abs2": lambda x: apply("^", x, 2),
    "arg": lambda x: apply("atan2", 0, x),
}


def node_of(operand: Operand) -> Node:
    return operand if isinstance(operand, Node) else Const(operand)


def as_kind(node: Node, kind: Kind) -> Node:
    """Widens a bool to an integer, either to a real, or any of them to a complex number."""
    if node.type.kind is kind:
        return node
    if isinstance(node, Const):
        return Const(kind.cast(node.value), node.unit, tunable=node.tunable)
    if kind is Kind.COMPLEX:
        return ComplexApply("as_complex", as_kind(node, Kind.REAL))
    return Apply("as_real" if kind is Kind.REAL else "as_int", node)


def common_kind(nodes: Iterable[Node], least: Kind = Kind.BOOL) -> Kind:
    kinds = {least, *(node.type.kind for node in nodes)}
    return next(kind for kind in (Kind.SYMBOL, Kind.COMPLEX, Kind.REAL, Kind.INT, Kind.BOOL) if kind in kinds)


def apply(operation: str, *operands: Operand, place: Place | None = None) -> Node:
    nodes = [node_of(operand) for operand in operands]
    if operation == "not":
        return Apply(operation, *nodes)
    if common_kind(nodes) is Kind.COMPLEX:
        widened = [as_kind(node, common_kind([node], Kind.REAL)) for node in nodes]
        return ComplexApply(operation, *widened, place=place)
    if operation in _OF_REALS:
        return _OF_REALS[operation](*nodes)
    is_real = OPERATIONS[operation].type(*[INT] * len(nodes)) is REAL or (operation == "^" and nodes[1].type.low < 0)
    kind = common_kind(nodes, Kind.REAL if is_real else Kind.BOOL if operation in ("==", "!=") else Kind.INT)
    nodes = [as_kind(node, kind) for node in nodes]
    if kind is Kind.REAL:
        if operation in COMPARISONS and any(_may_be_zero(node) for node in nodes):
            nodes = [settled(node) for node in nodes]
        elif operation in _STEPS_AT_ZERO:
            nodes[0] = settled(nodes[0])
        elif operation == "sqrt":
            nodes[0] = settled(nodes[0], LAST_DIGITS)
    return Apply(operation, *nodes, place=place)


def _may_be_zero(node: Node) -> bool:
    node = unnamed(node)
    return not isinstance(node, Const) or node.value == 0


def settled(node: Node, tolerance: float = TOLERANCE, reach: int = 6) -> Node:
    """The value, but exactly 0 where it is a difference of reals that agree within the tolerance."""
    if node.type.kind is not Kind.REAL or not reach:
        return node
    if isinstance(node, Apply) and node.operation in ("+", "-"):
        return Apply("settle", node, node.left, Const(tolerance))
    if isinstance(node, Named) and node.role in CALLS:
        return node.func(settled(node.body, tolerance, reach), *node.shown)
    if isinstance(node, Named | Cond) or (
        isinstance(node, Apply) and node.operation in ("neg", "abs", "*", "/", "min", "max")
    ):
        return node.func(*(settled(operand, tolerance, reach - 1) for operand in node.args))
    return node


def choose(test: Node, then: Operand, otherwise: Operand) -> Node:
    branches = node_of(then), node_of(otherwise)
    kind = common_kind(branches)
    return Cond(test, *(as_kind(branch, kind) for branch in branches))


def both(*tests: Node) -> Node:
    return reduce(lambda left, right: Cond(left, right, FALSE), tests) if tests else TRUE


def either(*tests: Node) -> Node:
    return reduce(lambda left, right: Cond(left, TRUE, right), tests) if tests else FALSE


def all_hold(tests: Sequence[Node]) -> Node:
    """`and` without an order: a test that is false decides, even where another fails."""
    if sum(test.can_fail for test in tests) == 0 or len(tests) == 1:
        return both(*tests)
    return both(*(either(Fails(test), test) if test.can_fail else test for test in tests), *tests)


def any_holds(tests: Sequence[Node]) -> Node:
    return apply("not", all_hold([apply("not", test) for test in tests])) if tests else FALSE


def total(terms: Sequence[Operand]) -> Node:
    return reduce(lambda left, right: apply("+", left, right), map(node_of, terms)) if terms else Const(0)


def is_finite(value: Node) -> Node:
    return apply("<", apply("abs", value), math.inf)


def member_constant(domain: FiniteSet, position: int) -> Const:
    return Const(domain.member(position), symbol=domain.labels[position] if domain.kind is Kind.SYMBOL else "")


def constant_for(variable: Node, values: np.ndarray) -> Node:
    """A variable's value as a node, from its elements."""
    values = np.asarray(values, variable.type.kind.dtype)
    if variable.axes:
        return Data(values, variable.axes, variable.type.symbols)
    return Const(values.item(), symbol=variable.domain.show(values.item()) if variable.type.symbols else "")


def member_at(domain: FiniteSet, position: Node) -> Node:
    if domain.is_contiguous and domain.kind is Kind.INT:
        return apply("+", position, domain.members[0]) if domain.members[0] else position
    return Element(Data(domain.values, (positions(len(domain)),), domain.type.symbols), position)


def select(position: Node, options: Sequence[Node]) -> Node:
    """The option at a position that is known to be valid. Only that option is evaluated."""
    kind = common_kind(options)
    options = [as_kind(option, kind) for option in options]
    if len(options) == 1 and not isinstance(position, Const):  # the position is still read, so its checks are made
        return Cond(apply("==", position, 0), options[0], options[0])
    if all(isinstance(option, Const) for option in options):
        values: np.ndarray = np.array([option.value for option in options], kind.dtype)
        if kind is Kind.INT and (np.diff(values) == 1).all():
            return member_at(FiniteSet(kind, range(values[0], values[-1] + 1)), position)
        symbols = frozenset().union(*(option.type.symbols for option in options))
        return Element(Data(values, (positions(len(options)),), symbols), position)
    chosen = options[-1]
    for number in reversed(range(len(options) - 1)):
        chosen = Cond(apply("==", position, number), options[number], chosen)
    return chosen


def position_of(index: Index) -> Node:
    return Locate(index, index.domain)


def each_element(array: Node) -> tuple[Node, tuple[Index, ...]]:
    """An array's general element, with new indexes to loop over."""
    indices = tuple(Index(f"i{number}", axis) for number, axis in enumerate(array.axes))
    return (Element(array, *map(position_of, indices)) if indices else array), indices


def sum_of_elements(array: Node) -> Node:
    element, indices = each_element(array)
    return Reduce("sum", element, TRUE, *indices) if indices else element


def flat_position(parts: Sequence[Node], sizes: Sequence[int]) -> Node:
    flat = parts[0] if parts else Const(0)
    for part, size in zip(parts[1:], sizes[1:], strict=True):
        flat = apply("+", apply("*", flat, Const(size, tunable=True)), part)
    return flat
