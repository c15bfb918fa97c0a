"""Bounds on every node of a graph, by interval arithmetic. One interval stands for all the elements of an array."""

import itertools
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from mdpkit._support.special import expit
from mdpkit.ir.expressions import nodes
from mdpkit.ir.expressions.graph import operands_first, unnamed
from mdpkit.ir.expressions.nodes import Node
from mdpkit.ir.records.distributions import STANDARD, Discrete
from mdpkit.ir.records.intervals import EVERYTHING, Bounds, either, hull, point, span, within
from mdpkit.ir.records.operation import OPERATIONS
from mdpkit.ir.types import Domain, FiniteSet, Kind, ends_of

DEEPEST = 690.0  # the logit of the rarest quantile that is looked at, 1e-300


def domain_bounds(domain: Domain) -> Bounds:
    return Bounds(*np.array(ends_of(domain)))


def given_values(roots: Sequence[Node], batch: Mapping[str, np.ndarray]) -> dict[Node, Bounds]:
    """The scalar inputs that a batch holds, lane by lane."""
    return {leaf: point(batch[leaf.name]) for root in roots for leaf in root.inputs if leaf.name in batch}


def batch_bounds(roots: Sequence[Node], batch: Mapping[str, np.ndarray]) -> dict[Node, Bounds]:
    """The inputs that a batch holds, over all its lanes."""
    held = {leaf: batch[leaf.name] for root in roots for leaf in root.inputs if np.size(batch.get(leaf.name, ()))}
    return {leaf: span(float(values.min()), float(values.max())) for leaf, values in held.items()}


def stacked(found: Mapping[Node, Bounds], wanted: Sequence[Node], count: int) -> Bounds:
    """As (nodes, count)."""
    return Bounds(*(np.array([np.broadcast_to(found[node][end], count) for node in wanted]) for end in (0, 1)))


@lru_cache(maxsize=1024)
def _order(roots: tuple[Node, ...]) -> list[Node]:
    return operands_first(roots)


def bounds(
    roots: Sequence[Node],
    known: Mapping[Any, Bounds] | None = None,
    depth: Any = DEEPEST,
    logits: Mapping[Any, Bounds] | None = None,
) -> dict[Node, Bounds]:
    """`known` narrows any nodes. A draw runs over the quantiles whose logits are `logits`, or else within ±`depth`."""
    found: dict[Node, Bounds] = {}
    known = known or {}
    logits = logits or {}
    with np.errstate(all="ignore"):
        for node in _order(tuple(roots)):
            operands = [found[operand] for operand in node.args]
            if isinstance(node, nodes.Sample):
                result = _sample(node, operands, logits.get(node, Bounds(-depth, depth)))
            elif node.operation in ("==", "!=") and isinstance(node.left, nodes.Cond):
                result = _by_branch(node.operation, node.left, operands[1], found)
            else:
                result = _of(node, operands)
            result = _within_type(node, result)
            found[node] = within(known[node], result) if node in known else result
    return found


def _within_type(node: Node, result: Bounds) -> Bounds:
    """An end that is NaN says nothing, and gives way to the type's."""
    limits = Bounds(float(node.type.low), float(node.type.high)) if node.type.is_bounded else EVERYTHING
    return Bounds(np.fmax(result.low, limits.low), np.fmin(result.high, limits.high))


def _of(node: Node, operands: list[Bounds]) -> Bounds:
    match node:
        case _ if node.type.kind is Kind.COMPLEX:
            return EVERYTHING
        case nodes.Apply():
            return OPERATIONS[node.operation].bounds(*operands)
        case nodes.Const():
            return point(node.value)
        case nodes.Data():
            return span(float(node.values.min()), float(node.values.max()))
        case nodes.Input() | nodes.Index():
            return domain_bounds(node.domain)
        case nodes.Named() | nodes.Check() | nodes.Array():
            return operands[0]
        case nodes.Cond():
            return _conditional(*operands)
        case nodes.Reduce():
            return _reduction(node, *operands[:2])
        case nodes.Element():
            return _element(unnamed(node.array), operands[0], operands[1:])
        case nodes.Locate():
            return _position(operands[0], node.domain)
        case nodes.Fit():
            return _fitted(operands[0], node.domain)
        case nodes.Fails():
            return Bounds(0.0, float(node.operand.can_fail))
        case nodes.Pick():
            return operands[1]
        case nodes.Routine(name="singular_values"):
            return Bounds(0.0, np.inf)
        case nodes.Routine() | nodes.Carried() | nodes.Loop() | nodes.Result() | nodes.Solve() | nodes.ComplexApply():
            return EVERYTHING
    raise NotImplementedError(f"no bounds are known for {type(node).__name__}")


def _conditional(test: Bounds, then: Bounds, otherwise: Bounds) -> Bounds:
    return either(test.low > 0, then, either(test.high > 0, hull(then, otherwise), otherwise))


def _by_branch(operation: str, left: Node, right: Bounds, found: Mapping[Node, Bounds], depth: int = 8) -> Bounds:
    """A choice between two symbols never equals a third, although its code may lie between theirs."""
    if not (isinstance(left, nodes.Cond) and depth):
        return OPERATIONS[operation].bounds(found[left], right)
    branches = [_by_branch(operation, branch, right, found, depth - 1) for branch in (left.then, left.otherwise)]
    return _conditional(found[left.test], *branches)


def _reduction(node: nodes.Reduce, body: Bounds, keep: Bounds) -> Bounds:
    if node.operation.startswith("arg"):
        return domain_bounds(node.bound[0].domain)
    if node.operation in ("min", "max"):
        return body
    neutral = point(node.operation in ("prod", "all"))
    counted = _conditional(keep, body, neutral)
    if node.operation == "sum":
        return OPERATIONS["*"].bounds(counted, point(node.length))
    if node.operation == "prod":
        power = OPERATIONS["^"].bounds(OPERATIONS["abs"].bounds(counted), point(node.length))
        return either(counted.low >= 0, power, Bounds(-power.high, power.high))
    return counted


def _element(array: Node, whole: Bounds, positions: list[Bounds]) -> Bounds:
    """A constant array gives its very element where the positions are known."""
    if not isinstance(array, nodes.Data):
        return whole
    at = np.broadcast_arrays(*(np.asarray(position.low, np.int64) for position in positions))
    values = array.values[np.ravel_multi_index(at, array.shape, mode="clip")]
    is_known = reduce(np.logical_and, [position.low == position.high for position in positions])
    return either(is_known, point(values), whole)


def _position(value: Bounds, domain: FiniteSet) -> Bounds:
    every = Bounds(0.0, max(0.0, len(domain) - 1.0))
    if not domain.members:
        return every
    if domain.is_contiguous:
        return within(Bounds(*(np.rint(end) - domain.members[0] for end in value)), every)
    order = np.argsort(domain.values)
    ranked = domain.values[order].astype(float)
    first, last = (np.searchsorted(ranked[:-1] / 2 + ranked[1:] / 2, end) for end in value)
    return either(first == last, point(order[first]), every)


def _fitted(value: Bounds, domain: Domain) -> Bounds:
    whole = value if domain.kind is Kind.REAL else Bounds(*map(np.rint, value))
    return within(whole, domain_bounds(domain))


def _sample(node: nodes.Sample, operands: list[Bounds], logits: Bounds) -> Bounds:
    """Every distribution moves one way with each parameter, so the corners of their bounds give the extremes."""
    law = STANDARD[node.distribution]
    parameters = operands[: len(node.parameters)]
    tail = expit(logits.low)
    if node.distribution == "table":
        listed = [(position, chance.high > tail) for position, chance in enumerate(parameters)]
        low = reduce(np.minimum, [np.where(is_met, position, len(listed) - 1.0) for position, is_met in listed])
        return span(low, reduce(np.maximum, [np.where(is_met, position, 0.0) for position, is_met in listed]))
    if node.distribution == "bernoulli":
        return span(1.0 * (1 - parameters[0].low <= tail), 1.0 * (parameters[0].high > tail))
    if node.distribution == "uniform":  # its quantile keeps off the upper end, and a pole may lie there
        return Bounds(tail, expit(logits.high))
    ends: list[Any] = []
    for corner in itertools.product(*(parameter[: 1 + (not np.array_equal(*parameter))] for parameter in parameters)):
        if isinstance(law, Discrete):
            ends += law.support(tail, *corner)
        else:
            ends += [law.quantile(expit(x), expit(-x), *corner) for x in logits]
    return within(span(*ends), Bounds(law.low, np.inf))
