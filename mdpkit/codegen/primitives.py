"""Rewrites a simplified graph into machine operations, so that all back ends share one reading of the language.

Afterwards no operation can trap, and a value fails only through a `Check` or by being NaN. A failed value
stays within its type's bounds, so indexing with it is safe. Indexes count from 0, and arrays are flat.
"""

import math
from collections.abc import Sequence

import numpy as np

from mdpkit.ir.expressions import build, nodes
from mdpkit.ir.expressions.build import Operand, as_kind
from mdpkit.ir.expressions.graph import operands_first, rebound
from mdpkit.ir.expressions.nodes import TRUE, Apply, Check, Cond, Const, Data, Element, Fails, Index, Node
from mdpkit.ir.operations.lowering import EXCLUDES_NAN, LIMIT, defined, near, op, to_integer
from mdpkit.ir.records.distributions import STANDARD
from mdpkit.ir.records.operation import OPERATIONS
from mdpkit.ir.types import FiniteSet, Interval, Kind, positions

_VALID = "(valid)"


def to_primitives(roots: Sequence[Node]) -> list[Node]:
    done: dict[Node, Node] = {}
    counters: dict[Node, Node] = {}
    for node in operands_first(roots):
        if isinstance(node, nodes.Round):
            done[node] = counters[node] = node
        elif isinstance(node, Index):
            counters[node] = Index(node.name, positions(len(node.domain)))
            done[node] = build.member_at(node.domain, counters[node])
        elif isinstance(node, nodes.Locate) and node.operand in counters and node.operand.domain == node.domain:
            done[node] = counters[node.operand]
        else:
            operands = [done[operand] for operand in node.args]
            for index in node.bound:
                operands[len(node.args) - 1 - node.args[::-1].index(index)] = counters[index]
            done[node] = _rewrite(node, operands)
    return [done[root] for root in roots]


def _each_element(node: Node) -> tuple[Node, list[Index]]:
    indices = [Index("", positions(length)) for length in node.shape]
    return Element(node, *indices) if indices else node, indices


def _fails(node: Node) -> Node:
    return op("not", _is_valid(node)) if node.axes else Fails(defined(node))


def _is_valid(node: Node) -> Node:
    element, indices = _each_element(node)
    is_valid = op("not", Fails(defined(element)))
    return nodes.Reduce("all", is_valid, TRUE, *indices) if indices else is_valid


def _all_valid(values: Sequence[Node]) -> Node:
    return build.both(*map(_is_valid, values))


def _checked_whole(node: Node, test: Node) -> Node:
    element, indices = _each_element(node)
    return nodes.Array(Check(element, test), *indices) if indices else Check(node, test)


def _with_validity(loop: Node) -> Node:
    """A loop's values lose their flags from round to round, so one more variable says whether all were valid."""
    updates = loop.updates
    starts, nexts = zip(*updates.values(), strict=True)
    is_valid = nodes.Carried(loop.round, _VALID, Kind.BOOL)
    updates[is_valid] = _all_valid(starts), build.both(is_valid, _all_valid(nexts))
    is_settled = (
        loop.is_settled if loop.is_settled is nodes.FALSE else build.either(op("not", is_valid), loop.is_settled)
    )
    return nodes.Loop(updates, loop.rounds, is_settled)


def _element(array: Node, at: list[Node], sizes: tuple[int, ...]) -> Node:
    """Loops over whole sets stay apart, so that a back end need not copy the array."""
    is_whole = all(
        isinstance(index, Index) and len(index.domain) == size for index, size in zip(at, sizes, strict=True)
    )
    return (
        Element(array, *at) if is_whole and len(set(at)) == len(at) else Element(array, build.flat_position(at, sizes))
    )


def _of_inner_problem(node: Node, operands: list[Node]) -> Node:
    if isinstance(node, nodes.Loop):
        return _with_validity(node.func(*operands))
    if isinstance(node, nodes.Result):
        return _checked_whole(node.func(*operands), nodes.Result(operands[0], _VALID))
    return _checked_whole(node.func(*operands), _all_valid(operands))


def _rewrite(node: Node, operands: list[Node]) -> Node:
    match node:
        case Apply() if node.operation in OPERATIONS:
            return OPERATIONS[node.operation].lowering(node.func(*operands))
        case nodes.Locate():
            return _locate(operands[0], node.domain, node.can_fail)
        case nodes.Fit(domain=FiniteSet() as domain):
            return _fit_set(operands[0], domain)
        case nodes.Fit(domain=Interval() as interval):
            return _fit_interval(operands[0], interval)
        case Element():
            return _element(operands[0], operands[1:], node.array.shape)
        case Fails():
            return _fails(operands[0])
        case nodes.Loop() | nodes.Result() | nodes.Routine():
            return _of_inner_problem(node, operands)
        case nodes.Reduce():
            return _reduce(node, operands)
        case nodes.Pick():
            return build.member_at(node.bound[0].domain, node.func(*operands))
        case nodes.Sample() if node.distribution not in ("bernoulli", "table"):
            harmless = STANDARD[node.distribution].harmless
            return node.func(*map(_or_harmless, operands, harmless), *operands[len(harmless) :])
    return node.func(*operands)


def _data(value: Operand) -> Const:
    """A number that depends on a set's size or ends, which a sweep may change."""
    return Const(value, tunable=True)


def _or_harmless(parameter: Node, harmless: float) -> Node:
    if not parameter.can_fail:
        return parameter
    return Check(Cond(Fails(parameter), Const(harmless), parameter), op("not", Fails(parameter)))


def _between(value: Node, low: float, high: float) -> Node:
    kind = value.type.kind
    tests = [
        *([] if kind is not Kind.REAL and value.type.low >= low else [op("raw<=", _data(kind.cast(low)), value)]),
        *([] if kind is not Kind.REAL and value.type.high <= high else [op("raw<=", value, _data(kind.cast(high)))]),
    ]
    return op("raw&", *tests) if len(tests) == 2 else tests[0] if tests else TRUE


def _checked(value: Node, test: Node) -> Node:
    return value if test is TRUE else Check(value, test)


def _is_member(value: Node, member: Node, noise: float) -> Node:
    if value.type.kind is not Kind.REAL and member.type.kind is not Kind.REAL:
        return op("raw==", value, member)
    value = as_kind(value, Kind.REAL)
    member = as_kind(member, Kind.REAL)
    return op("raw|", op("raw<=", op("abs", op("-", value, member)), _data(noise)), near(value, member))


def _whole(value: Node) -> Node:
    if value.type.kind is Kind.REAL:
        nearest = op("raw_rint", value)
        return Check(to_integer(nearest), _is_member(value, nearest, 1e-9))
    return op("as_int", value) if value.type.kind is Kind.BOOL else value


def _locate(value: Node, domain: FiniteSet, is_risky: bool = True) -> Node:
    if not domain.members:
        return Check(Const(0), nodes.FALSE)
    if domain.is_contiguous:
        value = _whole(value)
        low = int(domain.members[0])
        high = int(domain.members[-1])
        inside = op("max", value, _data(low)) if value.type.low < low else value
        inside = op("min", inside, _data(high)) if value.type.high > high else inside
        return _checked(op("-", inside, _data(low)) if low else inside, _between(value, low, high))
    value = op("as_int", value) if value.type.kind is Kind.BOOL else value
    order = np.argsort(domain.values)
    ranked = domain.values[order].astype(float)
    axes = (positions(len(domain)),)
    with np.errstate(invalid="ignore"):
        borders = np.nan_to_num(ranked[:-1] / 2 + ranked[1:] / 2, nan=0.0)
    rank = op("raw_search", Data(borders, (positions(len(borders)),)), as_kind(value, Kind.REAL))
    position = Element(Data(order, axes), rank)
    if not is_risky:
        return position
    return Check(position, _is_member(value, Element(Data(domain.values, axes), position), domain.noise))


def _fit_set(value: Node, domain: FiniteSet) -> Node:
    if not domain.is_contiguous:
        return build.member_at(domain, _locate(value, domain))
    value = _whole(value)
    value = _checked(value, _between(value, domain.members[0], domain.members[-1]))
    return op("raw!=", value, 0) if domain.kind is Kind.BOOL else value


def _fit_interval(value: Node, interval: Interval) -> Node:
    if interval.kind is Kind.INT:
        return _whole(value)
    value = as_kind(value, Kind.REAL)
    if interval.low == -math.inf and interval.high == math.inf:
        return Check(value, op("raw_finite", value), message=EXCLUDES_NAN)
    largest = float(np.finfo(float).max)
    test = _between(value, max(interval.low - interval.noise, -largest), min(interval.high + interval.noise, largest))
    if math.isfinite(interval.low):
        value = op("max", value, _data(interval.low))
    if math.isfinite(interval.high):
        value = op("min", value, _data(interval.high))
    return Check(value, test, message=EXCLUDES_NAN)


def _reduce(original: nodes.Reduce, operands: list[Node]) -> Node:
    operation = original.operation
    body, keep, *indices = operands
    if operation in ("min", "max", "argmin", "argmax"):
        reduced = original.func(defined(body), keep, *indices)
        return build.member_at(original.bound[0].domain, reduced) if operation.startswith("arg") else reduced
    reduced = original.func(*operands)
    if reduced.type.kind is not Kind.INT or reduced.type.is_bounded:
        return reduced
    estimate = original.func(*rebound([as_kind(body, Kind.REAL), keep], indices))
    return Check(reduced, op("raw<", op("abs", estimate), LIMIT))
