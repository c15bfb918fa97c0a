"""The functions of whole vectors and matrices, and `@`."""

import inspect
from collections.abc import Callable
from functools import cached_property, partial

from mdpkit._support import limits
from mdpkit.ir.expressions import arrays, build
from mdpkit.ir.expressions.arrays import array_of, element_at, mapped, sum_over
from mdpkit.ir.expressions.build import apply, position_of
from mdpkit.ir.expressions.nodes import NOTATION, TRUE, Const, Element, Index, Locate, Named, Node, Reduce, Routine
from mdpkit.ir.operations import routines
from mdpkit.ir.types import FiniteSet, Kind
from mdpkit.semantics.formulas import sets
from mdpkit.semantics.formulas.elementwise import check_size, shown_sets
from mdpkit.semantics.formulas.scope import ArrayView, Scope, Value, as_value, quoted
from mdpkit.syntax import tree
from mdpkit.syntax.tree import Syntax

_SHORT_VECTOR = 12  # is ranked by comparisons, which is faster, and lets quadrature see where the order changes
_WANTED = {(1,): "a vector", (2,): "a matrix", (1, 2): "a vector or a matrix", (): "an array"}


class _Operand:
    def __init__(self, scope: Scope, syntax: Syntax, function: str) -> None:
        self.scope = scope
        self.syntax = syntax
        self.place = scope.place(syntax)
        self._function = function

    @cached_property
    def value(self) -> Value:
        return self.scope.value(self.syntax)

    def refuse(self, problem: str) -> Exception:
        return self.scope.error(f"`{self._function}` needs {problem}", self.syntax)

    def array(self, *ranks: int) -> Node:
        """Of numbers, with one of these counts of indexes."""
        value = self.value
        if not isinstance(value, ArrayView) or (ranks and len(value.axes) not in ranks):
            found = "is a set" if isinstance(value, FiniteSet) else f"has {len(value.axes) or 'no'} index(es)"
            raise self.refuse(f"{_WANTED[ranks]}, but {quoted(self.syntax)} {found}")
        return self.scope.as_number(value.node, self.syntax)

    def real_vector(self) -> Node:
        return _widened(self.scope.as_real(self.array(1), self.syntax), Kind.INT)

    def matrix(self) -> Node:
        """For a routine."""
        matrix = self.array(2)
        if max(matrix.shape) > limits.MATRIX_SIDE:
            raise self.refuse(f"a matrix of at most {limits.MATRIX_SIDE:,} rows and columns")
        return _widened(matrix, Kind.REAL)

    def square(self, matrix: Node, is_over_one_set: bool = False) -> Node:
        """Its columns are put in the order of its rows, if they are the same set."""
        rows, columns = matrix.axes
        is_same = rows.has_members_of(columns)
        if len(rows) != len(columns) or (is_over_one_set and not is_same):
            wanted = "a matrix whose rows and columns are the same set" if is_over_one_set else "a square matrix"
            raise self.refuse(f"{wanted}, but {quoted(self.syntax)} runs over {shown_sets(matrix.axes)}")
        is_in_order = not is_same or rows.members == columns.members
        return matrix if is_in_order else array_of((rows, rows), lambda i, j: element_at(matrix, i, j))


def _widened(array: Node, least: Kind) -> Node:
    kind = build.common_kind([array], least)
    return array if array.type.kind is kind else mapped(lambda element: build.as_kind(element, kind), array)


def _product(left: Node, right: Node, first: _Operand, second: _Operand) -> Node:
    if not left.axes[-1].has_members_of(right.axes[0]):
        found = (
            f"{quoted(first.syntax)} ends with {left.axes[-1]}, and {quoted(second.syntax)} starts with {right.axes[0]}"
        )
        raise second.refuse(f"the same set on both sides, but {found}; is a `herm` or a `transpose` missing?")
    result = arrays.product(left, right)
    check_size(first.scope, result, first.syntax, *arrays.new_indices((*result.axes, right.axes[0])))
    return result


def _transpose(operand: _Operand) -> Node:
    array = operand.array(1, 2)
    return array_of(array.axes[::-1], lambda *at: element_at(array, *reversed(at)))


def _herm(operand: _Operand) -> Node:
    array = operand.array(1, 2)
    return array_of(array.axes[::-1], lambda *at: apply("conj", element_at(array, *reversed(at))))


def _inv(operand: _Operand) -> Node:
    return routines.inverse(operand.square(operand.matrix()), operand.place)


def _solve(matrix: _Operand, right: _Operand) -> Node:
    return _product(_inv(matrix), right.array(1, 2), matrix, right)


def _number_of(name: str, operand: _Operand) -> Node:
    """`det` or `logdet`."""
    matrix = operand.square(operand.matrix(), is_over_one_set=name == "logdet")
    kind = Kind.REAL if name == "logdet" else matrix.type.kind
    return Element(Routine(name, matrix, kind=kind, axes=routines.ONE_VALUE, place=operand.place), Const(0))


def _singular_values(operand: _Operand) -> Node:
    matrix = operand.matrix()
    return Routine("singular_values", matrix, kind=Kind.REAL, axes=(min(matrix.axes, key=len),), place=operand.place)


def _trace(operand: _Operand) -> Node:
    return arrays.trace(operand.square(operand.array(2), is_over_one_set=True))


def _diag(operand: _Operand) -> Node:
    array = operand.array(1, 2)
    if array.axes[1:]:
        operand.square(array, is_over_one_set=True)
        return array_of(array.axes[:1], lambda i: element_at(array, i, i))
    return array_of(2 * array.axes, lambda i, j: build.choose(apply("==", i, j), element_at(array, i), 0))


def _set_of(operand: _Operand) -> FiniteSet:
    """The set itself, or an array's first."""
    value = operand.value
    return value.axes[0] if isinstance(value, ArrayView) else sets.finite_set(operand.scope, operand.syntax)


def _eye(operand: _Operand) -> Node:
    members = _set_of(operand)
    if not members:
        raise operand.refuse("a set that is not empty")
    return array_of((members, members), lambda i, j: build.as_kind(apply("==", i, j), Kind.INT))


def _len(operand: _Operand) -> Node:
    return Const(len(_set_of(operand)), tunable=True)


def _norm(operand: _Operand) -> Node:
    array = _widened(operand.array(), Kind.REAL)
    return apply("sqrt", sum_over(array.axes, lambda *at: apply("abs2", element_at(array, *at))))


def _cumsum(operand: _Operand) -> Node:
    vector = _widened(operand.array(1), Kind.INT)

    def up_to(last: Index) -> Node:
        index = last.fresh()
        return Reduce("sum", element_at(vector, index), apply("<=", position_of(index), position_of(last)), index)

    return array_of(vector.axes, up_to)


def _places(vector: Node) -> Node:
    """The position at which each element lands when they are sorted."""
    if vector.size > _SHORT_VECTOR:
        return routines.order_of(routines.order_of(vector))

    def is_before(other: Index, index: Index) -> Node:
        pair = element_at(vector, other), element_at(vector, index)
        return build.choose(apply("<", position_of(other), position_of(index)), apply("<=", *pair), apply("<", *pair))

    def place(index: Index) -> Node:
        return apply("min", sum_over(vector.axes, lambda other: is_before(other, index)), vector.size - 1)

    return array_of(vector.axes, place)


def _order(vector: Node) -> Node:
    """The position of the element that lands at each place."""
    if vector.size > _SHORT_VECTOR:
        return routines.order_of(vector)
    places = _places(vector)

    def landing_at(place: Index) -> Node:
        index = place.fresh()
        lands = build.as_kind(apply("==", element_at(places, index), position_of(place)), Kind.INT)
        return Locate(Reduce("argmax", lands, TRUE, index), index.domain)

    return array_of(vector.axes, landing_at)


def _sort(operand: _Operand) -> Node:
    vector = operand.real_vector()
    return mapped(lambda position: Element(vector, position), _order(vector))


def _as_members(positions: Node) -> Node:
    return mapped(lambda position: build.member_at(positions.axes[0], position), positions)


FUNCTIONS: dict[str, Callable[..., Node]] = {
    "herm": _herm,
    "transpose": _transpose,
    "inv": _inv,
    "solve": _solve,
    "det": partial(_number_of, "det"),
    "logdet": partial(_number_of, "logdet"),
    "singular_values": _singular_values,
    "trace": _trace,
    "diag": _diag,
    "eye": _eye,
    "len": _len,
    "norm": _norm,
    "cumsum": _cumsum,
    "sort": _sort,
    "argsort": lambda operand: _as_members(_order(operand.real_vector())),
    "rank": lambda operand: _as_members(_places(operand.real_vector())),
}


def arity(name: str) -> int:
    return len(inspect.signature(FUNCTIONS[name]).parameters)


def call(scope: Scope, syntax: tree.Call) -> Value:
    name = syntax.function
    operands = [_Operand(scope, argument, name) for argument in syntax.arguments]
    result = FUNCTIONS[name](*operands)
    if name == "len":
        return result
    check_size(scope, result, syntax, *arrays.new_indices(result.axes * (2 if name == "cumsum" else 1)))
    shown = [] if name == "eye" else [operand.array() for operand in operands]
    return as_value(Named(result, name, NOTATION, *shown), syntax)


def product(scope: Scope, syntax: tree.Binary) -> Value:
    first, second = (_Operand(scope, side, "@") for side in (syntax.left, syntax.right))
    sides = first.array(), second.array()
    return as_value(Named(_product(*sides, first, second), "@", NOTATION, *sides), syntax)
