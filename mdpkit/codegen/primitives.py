"""Rewrites a simplified graph into machine operations, so that both back ends share one reading of the language.

Afterwards no operation can trap, and a value fails only through a `Check` or by being NaN. A failed value
stays within its type's bounds, so indexing with it is safe. Indexes count from 0, and arrays are flat.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mdpkit._support import limits
from mdpkit.ir import build, nodes
from mdpkit.ir.arithmetic import COMPARISONS
from mdpkit.ir.build import Operand, as_kind, node_of
from mdpkit.ir.distributions import STANDARD
from mdpkit.ir.functions import FUNCTIONS
from mdpkit.ir.graph import operands_first, substitute
from mdpkit.ir.inference import can_fail
from mdpkit.ir.nodes import TRUE, Apply, Check, Cond, Const, Data, Element, Fails, Index, Node
from mdpkit.ir.types import TOLERANCE, FiniteSet, Interval, Kind, positions

_LIMIT = float(limits.INTEGER)


def to_primitives(roots: Sequence[Node]) -> list[Node]:
    done: dict[Node, Node] = {}
    counters: dict[Node, Node] = {}
    for node in operands_first(roots):
        if isinstance(node, Index):
            counters[node] = Index(node.name, positions(len(node.domain)))
            done[node] = build.member_at(node.domain, counters[node])
        elif isinstance(node, nodes.Locate) and node.args[0] in counters and node.args[0].domain == node.domain:
            done[node] = counters[node.args[0]]
        elif isinstance(node, Fails) and node.args[0].axes:
            element, indices = _each_flat_element(done[node.args[0]])
            done[node] = nodes.Reduce("any", Fails(_defined(element)), TRUE, indices)
        else:
            operands = [done[operand] for operand in node.args]
            for index in node.bound:
                operands[len(node.args) - 1 - node.args[::-1].index(index)] = counters[index]
            done[node] = _rewrite(node, operands)
    return [done[root] for root in roots]


def _each_flat_element(array: Node) -> tuple[Node, Index]:
    index = Index("i", positions(array.size))
    return Element(array, index), index


def _rewrite(node: Node, operands: list[Node]) -> Node:
    match node:
        case Apply():
            return _operation(node.operation, operands)
        case nodes.Locate():
            return _locate(operands[0], node.domain, node.can_fail)
        case nodes.Fit(domain=FiniteSet() as domain):
            return _fit_set(operands[0], domain)
        case nodes.Fit(domain=Interval() as interval):
            return _fit_interval(operands[0], interval)
        case Element():
            return Element(operands[0], build.flat_position(operands[1:], [len(axis) for axis in node.args[0].axes]))
        case Fails():
            return Fails(_defined(operands[0]))
        case nodes.Reduce():
            return _reduce(node, operands)
        case nodes.Pick():
            return build.member_at(node.bound[0].domain, node.func(*operands))
        case nodes.Sample() if node.distribution not in ("bernoulli", "table"):
            harmless = STANDARD[node.distribution].harmless
            return node.func(*map(_or_harmless, operands, harmless), *operands[len(harmless) :])
    return node.func(*operands)


def _op(operation: str, *operands: Operand) -> Node:
    return Apply(operation, *map(node_of, operands))


def _data(value: Operand) -> Const:
    """A number that depends on a set's size or ends, which a sweep may change."""
    return Const(value, tunable=True)


def _may_be_nan(node: Node) -> bool:
    if isinstance(node, Element):
        return isinstance(node.args[0], nodes.Array) and node.type.kind is Kind.REAL
    is_computed = not isinstance(node, Const | nodes.Input | nodes.Draw) and getattr(node, "operation", "") != "as_real"
    return is_computed and node.type.kind is Kind.REAL


def _defined(node: Node) -> Node:
    """Turns NaN into a failure, ahead of an operation that would hide it."""
    return Check(node, _op("raw==", node, node)) if _may_be_nan(node) else node


def _or_harmless(parameter: Node, harmless: float) -> Node:
    if not parameter.can_fail:
        return parameter
    return Check(Cond(Fails(parameter), Const(harmless), parameter), _op("not", Fails(parameter)))


def _near(a: Node, b: Node) -> Node:
    is_close = _op("raw<=", _op("abs", _op("-", a, b)), _op("*", TOLERANCE, _op("min", _op("abs", a), _op("abs", b))))
    both_finite = _op("raw<", _op("abs", _op("-", a, b)), math.inf)
    return _op("raw|", _op("raw==", a, b), _op("raw&", is_close, both_finite))


def _clearly_less(a: Node, b: Node) -> Node:
    """a < b by more than the tolerance."""
    if isinstance(b, Const):
        return _op("raw<", a, Const(b.value * (1 - math.copysign(TOLERANCE, b.value)), tunable=b.tunable))
    if isinstance(a, Const):
        return _op("raw<", Const(a.value * (1 + math.copysign(TOLERANCE, a.value)), tunable=a.tunable), b)
    return _op("raw<", a, _op("min", _op("*", b, 1 - TOLERANCE), _op("*", b, 1 + TOLERANCE)))


def _compare(operation: str, a: Node, b: Node) -> Node:
    if operation in (">", ">="):
        operation, a, b = operation.replace(">", "<"), b, a
    if a.type.kind is not Kind.REAL:
        return _op("raw" + operation, a, b)
    if operation in ("==", "!="):
        return _near(a, b) if operation == "==" else _op("not", _near(a, b))
    return _clearly_less(a, b) if operation == "<" else _op("not", _clearly_less(b, a))


def _is_near_whole(x: Node) -> Node:
    return _op("raw<=", _op("abs", _op("-", x, _op("raw_rint", x))), _op("*", TOLERANCE, _op("abs", x)))


def _floor(x: Node) -> Node:
    """As a real."""
    return Cond(_is_near_whole(x), _op("raw_rint", x), _op("raw_floor", x))


def _to_integer(whole: Node) -> Node:
    fits = _op("raw<", _op("abs", whole), _LIMIT)
    return Check(_op("as_int", Cond(fits, whole, Const(0.0))), fits)


def _round(x: Node) -> Node:
    size = _op("abs", x)
    rounded = Cond(_op("raw==", size, _floor(size)), size, _floor(_op("+", size, 0.5)))
    return _to_integer(Cond(_op("raw<", x, 0.0), _op("neg", rounded), rounded))


def _divide(a: Node, b: Node) -> Node:
    quotient = _op("/", a, b)
    return quotient if isinstance(b, Const) and b.value != 0 else Check(quotient, _op("raw!=", b, 0.0))


def _modulo(a: Node, b: Node) -> Node:
    ratio = _divide(a, b)
    is_exact = _op("raw&", _is_near_whole(ratio), _op("raw<", _op("abs", b), math.inf))
    rest = Cond(is_exact, Const(0.0), _op("-", a, _op("*", b, _op("raw_floor", ratio))))
    return Check(rest, _op("raw<", _op("abs", ratio), _LIMIT))


def _power(base: Node, exponent: Node) -> Node:
    if isinstance(exponent, Const) and not exponent.tunable and exponent.value == 2:
        return _op("*", base, base)
    power = _op("^", _defined(base), _defined(exponent))
    if isinstance(exponent, Const) and exponent.value >= 0:
        return power
    return Check(power, _op("raw|", _op("raw!=", base, 0.0), _op("raw<=", 0.0, exponent)))


def _function(name: str, operands: list[Node]) -> Node:
    if name == "linear":
        return operands[0]
    if FUNCTIONS[name].takes_unit_range:
        operands = [Cond(_near(_op("abs", x), Const(1.0)), _op("raw_rint", x), x) for x in operands]
    if len(operands) > 1:  # one may hide that another is NaN, as in hypot(inf, x)
        operands = [_defined(operand) for operand in operands]
    return _op(name, *operands)


def _settle(total: Node, part: Node, tolerance: Node) -> Node:
    return Cond(_op("raw<", _op("abs", total), _op("*", tolerance, _op("abs", part))), Const(0.0), total)


_ON_REALS: dict[str, Callable[..., Node]] = {
    "/": _divide,
    "//": lambda a, b: _to_integer(_floor(_divide(a, b))),
    "%": _modulo,
    "^": _power,
    "floor": lambda x: _to_integer(_floor(x)),
    "ceil": lambda x: _to_integer(_op("neg", _floor(_op("neg", x)))),
    "round": _round,
    "settle": _settle,
}


def _operation(operation: str, operands: list[Node]) -> Node:
    if operation in FUNCTIONS:
        return _function(operation, operands)
    if operation in COMPARISONS or operation in ("min", "max", "clip", "sign"):
        operands = [_defined(operand) for operand in operands]
    first = operands[0]
    if operation in COMPARISONS:
        return _compare(operation, *operands)
    if operation == "sign":
        zero = Const(first.type.kind.cast(0))
        return _op("-", _op("as_int", _op("raw<", zero, first)), _op("as_int", _op("raw<", first, zero)))
    node = Apply(operation, *operands)
    is_risky = can_fail(operation, [operand.type for operand in operands], node.type)
    if operation == "clip":
        clipped = _op("min", _op("max", first, operands[1]), operands[2])
        return Check(clipped, _compare("<=", *operands[1:])) if is_risky else clipped
    if first.type.kind is Kind.REAL:
        return _ON_REALS[operation](*operands) if operation in _ON_REALS else node
    if operation in ("floor", "ceil", "round"):
        return first
    if not is_risky:
        return node
    if operation in ("//", "%"):
        is_nonzero = _op("raw!=", operands[1], 0)
        return Check(_op(operation, first, Cond(is_nonzero, operands[1], Const(1))), is_nonzero)
    estimate = _op(operation, *(as_kind(operand, Kind.REAL) for operand in operands))
    if operation == "^":  # a failed exponent may be negative, which NumPy refuses
        node = _op("^", first, _op("max", operands[1], 0))
    return Check(node, _op("raw<", _op("abs", estimate), _LIMIT))


def _between(value: Node, low: float, high: float) -> Node:
    kind = value.type.kind
    tests = [
        *([] if kind is not Kind.REAL and value.type.low >= low else [_op("raw<=", _data(kind.cast(low)), value)]),
        *([] if kind is not Kind.REAL and value.type.high <= high else [_op("raw<=", value, _data(kind.cast(high)))]),
    ]
    return _op("raw&", *tests) if len(tests) == 2 else tests[0] if tests else TRUE


def _checked(value: Node, test: Node) -> Node:
    return value if test is TRUE else Check(value, test)


def _is_member(value: Node, member: Node, noise: float) -> Node:
    if value.type.kind is not Kind.REAL and member.type.kind is not Kind.REAL:
        return _op("raw==", value, member)
    value = as_kind(value, Kind.REAL)
    member = as_kind(member, Kind.REAL)
    return _op("raw|", _op("raw<=", _op("abs", _op("-", value, member)), _data(noise)), _near(value, member))


def _whole(value: Node) -> Node:
    if value.type.kind is Kind.REAL:
        nearest = _op("raw_rint", value)
        return Check(_to_integer(nearest), _is_member(value, nearest, 1e-9))
    return _op("as_int", value) if value.type.kind is Kind.BOOL else value


def _locate(value: Node, domain: FiniteSet, is_risky: bool = True) -> Node:
    if not domain.members:
        return Check(Const(0), nodes.FALSE)
    if domain.is_contiguous:
        value = _whole(value)
        low = int(domain.members[0])
        high = int(domain.members[-1])
        inside = _op("max", value, _data(low)) if value.type.low < low else value
        inside = _op("min", inside, _data(high)) if value.type.high > high else inside
        return _checked(_op("-", inside, _data(low)) if low else inside, _between(value, low, high))
    value = _op("as_int", value) if value.type.kind is Kind.BOOL else value
    order = np.argsort(domain.values)
    ranked = domain.values[order].astype(float)
    axes = (positions(len(domain)),)
    with np.errstate(invalid="ignore"):
        borders = np.nan_to_num(ranked[:-1] / 2 + ranked[1:] / 2, nan=0.0)
    rank = _op("raw_search", Data(borders, (positions(len(borders)),)), as_kind(value, Kind.REAL))
    position = Element(Data(order, axes), rank)
    if not is_risky:
        return position
    return Check(position, _is_member(value, Element(Data(domain.values, axes), position), domain.noise))


def _fit_set(value: Node, domain: FiniteSet) -> Node:
    if not domain.is_contiguous:
        return build.member_at(domain, _locate(value, domain))
    value = _whole(value)
    value = _checked(value, _between(value, domain.members[0], domain.members[-1]))
    return _op("raw!=", value, 0) if domain.kind is Kind.BOOL else value


def _fit_interval(value: Node, interval: Interval) -> Node:
    if interval.kind is Kind.INT:
        return _whole(value)
    value = as_kind(value, Kind.REAL)
    largest = float(np.finfo(float).max)
    test = _between(value, max(interval.low - interval.noise, -largest), min(interval.high + interval.noise, largest))
    if math.isfinite(interval.low):
        value = _op("max", value, _data(interval.low))
    if math.isfinite(interval.high):
        value = _op("min", value, _data(interval.high))
    return Check(value, test)


def _reduce(original: nodes.Reduce, operands: list[Node]) -> Node:
    operation = original.operation
    (body, keep, *indices) = operands
    if operation in ("min", "max", "argmin", "argmax"):
        reduced = original.func(_defined(body), keep, *indices)
        return build.member_at(original.bound[0].domain, reduced) if operation.startswith("arg") else reduced
    reduced = original.func(*operands)
    if reduced.type.kind is not Kind.INT or reduced.type.is_bounded:
        return reduced
    again = {index: Index(index.name, index.domain) for index in indices}
    estimate = original.func(*substitute([as_kind(body, Kind.REAL), keep], again), *again.values())
    return Check(reduced, _op("raw<", _op("abs", estimate), _LIMIT))
