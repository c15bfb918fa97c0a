"""A plain interpreter, one value at a time. It is the reference for the back ends, and it words their errors."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from mdpkit._support import limits
from mdpkit.errors import Place
from mdpkit.ir.expressions import nodes
from mdpkit.ir.expressions.graph import unnamed
from mdpkit.ir.expressions.nodes import Draw, Index, Node
from mdpkit.ir.operations import routines
from mdpkit.ir.records.operation import ROUTINES, Undefined, compute
from mdpkit.ir.types import FiniteSet, Kind, Scalar, show_number

Where = Mapping[Index, Any]  # the position of each index in its set; for a `Round`, its `_Variables`
# Gives the value of the draw with a label, for the array element at these positions.
Outcomes = Callable[[str, tuple[int, ...]], Scalar]


class Fault(Exception):
    """An expression has no value."""

    def __init__(self, message: str, place: Place | None) -> None:
        super().__init__(message)
        self.message = message
        self.place = place


def no_outcomes(label: str, _: tuple[int, ...]) -> Scalar:
    raise KeyError(label)


class _Variables:
    """Those of a loop, in one round."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values


class Interpreter:
    """`inputs` maps names to values; an array's is a flat sequence. `drawn` lists the named draws that were read."""

    def __init__(
        self,
        inputs: Mapping[str, Any] | None = None,
        outcomes: Outcomes = no_outcomes,
        symbols: tuple[str, ...] = (),
    ) -> None:
        self._inputs = inputs or {}
        self._outcomes = outcomes
        self._symbols = symbols
        self._known: dict[tuple[Any, ...], Scalar] = {}
        self.drawn: dict[str, str] = {}

    def evaluate(self, node: Node) -> Any:
        """A scalar, or a flat list for an array."""
        with limits.deep_recursion():
            return self._whole(node, {})

    def _whole(self, node: Node, where: Where) -> Any:
        if not node.axes:
            return self._value(node, where)
        return [self._element(node, at, where) for at in np.ndindex(node.shape)]

    def _value(self, node: Node, where: Where) -> Any:
        key = (node, *(where[index] for index in node.indices))
        if key not in self._known:
            self._known[key] = getattr(self, f"_{type(node).__name__.lower()}_node")(node, where)
        return self._known[key]

    def _show(self, node: Node, value: Scalar) -> str:
        return self._symbols[int(value)] if node.type.kind is Kind.SYMBOL and self._symbols else show_number(value)

    def _const_node(self, node: nodes.Const, _: Where) -> Scalar:
        return node.value

    def _input_node(self, node: nodes.Input, _: Where) -> Scalar:
        return node.type.kind.cast(self._inputs[node.name])

    def _index_node(self, node: Index, where: Where) -> Scalar:
        return node.domain.member(where[node])

    def _named_node(self, node: nodes.Named, where: Where) -> Scalar:
        if node.role == nodes.REWRITTEN:  # the formula as written words any error
            self._value(node.shown[0], where)
        value = self._value(node.body, where)
        if node.role == "random":
            self.drawn[node.name] = self._show(node, value)
        return value

    def _apply_node(self, node: nodes.Apply, where: Where) -> Scalar:
        return self._compute(node, node.operation, *[self._value(operand, where) for operand in node.args])

    def _compute(self, node: Node, operation: str, *operands: Scalar) -> Scalar:
        try:
            return compute(operation, *operands)
        except Undefined as problem:
            raise Fault(str(problem), node.place) from None

    def _cond_node(self, node: nodes.Cond, where: Where) -> Scalar:
        return self._value(node.then if self._value(node.test, where) else node.otherwise, where)

    def _kept(self, node: nodes.Reduce, where: Where) -> Iterator[Where]:
        for at in itertools.product(*(range(len(index.domain)) for index in node.bound)):
            inner = {**where, **dict(zip(node.bound, at, strict=True))}
            if self._value(node.keep, inner):
                yield inner

    def _reduce_node(self, node: nodes.Reduce, where: Where) -> Scalar:
        kept = list(self._kept(node, where))
        values = [self._value(node.body, inner) for inner in kept]
        if node.operation in ("any", "all"):
            return any(values) if node.operation == "any" else all(values)
        if node.operation in ("sum", "prod"):
            if node.type.kind is Kind.INT:  # only the whole can overflow, not a part on the way
                return self._compute(node, "+", sum(values) if node.operation == "sum" else math.prod(values), 0)
            result: Scalar = float(node.operation == "prod")
            for value in values:
                result = self._compute(node, "+" if node.operation == "sum" else "*", result, value)
            return result
        if not values:
            raise Fault(f"the `{node.operation}` of nothing has no value", node.place)
        best = min(values) if node.operation.endswith("min") else max(values)
        if not node.operation.startswith("arg"):
            return best
        first = next(inner for inner, value in zip(kept, values, strict=True) if compute("==", value, best))
        return self._value(node.bound[0], first)

    def _element_node(self, node: nodes.Element, where: Where) -> Scalar:
        return self._element(node.array, tuple([self._value(position, where) for position in node.positions]), where)

    def _element(self, array: Node, at: tuple[int, ...], where: Where) -> Scalar:
        inner = unnamed(array)
        if isinstance(inner, nodes.Array):
            value = self._value(inner.body, {**where, **dict(zip(inner.bound, at, strict=True))})
        else:
            values = self._inputs[inner.name] if isinstance(inner, nodes.Input) else self._value(inner, where)
            value = inner.type.kind.cast(values[np.ravel_multi_index(at, inner.shape)])
        if isinstance(array, nodes.Named) and array.role == "random":
            self.drawn[element_name(array.name, array.axes, at)] = self._show(array, value)
        return value

    def _data_node(self, node: nodes.Data, _: Where) -> np.ndarray:
        return node.values

    def _routine_node(self, node: nodes.Routine, where: Where) -> np.ndarray:
        parts = [np.array(self._whole(operand, where))[:, None] for operand in node.args]
        result = routines.run(node.name, node.operand.shape, *parts)[:, 0]
        if np.isnan(result).any():
            raise Fault(ROUTINES[node.name].failure, node.place)
        return result

    def _loop_node(self, node: nodes.Loop, where: Where) -> Mapping[str, Any]:
        updates = node.updates
        values = {variable.name: self._whole(start, where) for variable, (start, _) in updates.items()}
        for _ in range(node.rounds):
            inner = {**where, node.round: _Variables(values)}
            values = {variable.name: self._whole(update[1], inner) for variable, update in updates.items()}
            if self._value(node.is_settled, inner):
                break
        return values

    def _carried_node(self, node: nodes.Carried, where: Where) -> Any:
        return where[node.round].values[node.name]

    def _result_node(self, node: nodes.Result, where: Where) -> Any:
        return self._value(node.loop, where)[node.name]

    def _locate_node(self, node: nodes.Locate | nodes.Fit, where: Where) -> int:
        assert isinstance(node.domain, FiniteSet)
        value = self._value(node.operand, where)
        if (position := node.domain.position(value)) is None:
            raise self._outside(node, value)
        return position

    def _outside(self, node: nodes.Locate | nodes.Fit, value: Scalar) -> Fault:
        return Fault(f"{node.what} is {self._show(node.operand, value)}, outside {node.domain}", node.place)

    def _fit_node(self, node: nodes.Fit, where: Where) -> Scalar:
        domain = node.domain
        if isinstance(domain, FiniteSet):
            return domain.member(self._locate_node(node, where))
        value = self._value(node.operand, where)
        if domain.kind is Kind.INT:
            if not abs(value) < limits.INTEGER or not math.isclose(value, round(value), rel_tol=1e-12, abs_tol=1e-9):
                raise self._outside(node, value)
            return round(value)
        if not (math.isfinite(value) and domain.low - domain.noise <= value <= domain.high + domain.noise):
            raise self._outside(node, value)
        return float(min(max(value, domain.low), domain.high))

    def _check_node(self, node: nodes.Check, where: Where) -> Scalar:
        value = self._value(node.operand, where)
        if not self._value(node.test, where):
            shown = [self._show(operand, self._value(operand, where)) for operand in node.shown]
            raise Fault(node.message.format(*shown), node.place)
        return value

    def _fails_node(self, node: nodes.Fails, where: Where) -> bool:
        try:
            self._whole(node.operand, where)
        except Fault:
            return True
        return False

    def _sample_node(self, node: nodes.Sample, where: Where) -> Scalar:
        for parameter in node.parameters:
            self._value(parameter, where)
        return node.type.kind.cast(self._outcome(node, where))

    def _pick_node(self, node: nodes.Pick, where: Where) -> Scalar:
        (index,) = node.bound
        for position in range(len(index.domain)):
            self._value(node.weight, {**where, index: position})
        return index.domain.member(int(self._outcome(node, where)))

    def _outcome(self, node: Draw, where: Where) -> Scalar:
        return self._outcomes(node.label, tuple([self._value(position, where) for position in node.element]))


def element_name(name: str, axes: tuple[FiniteSet, ...], at: tuple[int, ...]) -> str:
    shown = ", ".join(axis.show(axis.member(position)) for axis, position in zip(axes, at, strict=True))
    return f"{name}[{shown}]" if axes else name


def element_names(name: str, axes: tuple[FiniteSet, ...]) -> list[str]:
    return [element_name(name, axes, at) for at in np.ndindex(*map(len, axes))]
