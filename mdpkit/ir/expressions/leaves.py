"""The base of all expression nodes, and the nodes that have no operands.

Nodes never rewrite themselves, since sympy's own rules change answers (`x / x`, `floor(k / 49)`, `true + true`).
Equal nodes are one object, so a model is a graph without repeats and every walk over it is linear.
"""

from __future__ import annotations

import math
import weakref
from typing import Any, Self

import numpy as np
import sympy

from mdpkit.errors import Place
from mdpkit.ir.types import BOOL, COMPLEX, REAL, Domain, FiniteSet, Kind, Scalar, Type, integer_type, positions

_SHARED: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()
_NOTHING: frozenset[Any] = frozenset()


def _union(sets: list[frozenset[Any]]) -> frozenset[Any]:
    largest = max(sets, key=len, default=_NOTHING)
    return largest if all(part <= largest for part in sets) else largest.union(*sets)


class Node(sympy.Expr):
    """`inputs`, `draws` and `indices` are the leaves, draws and unbound indexes beneath a node.

    `args` lists the operands, for walks that treat all nodes alike. Each kind of node names them in `_complete`.
    """

    is_commutative = True
    args: tuple[Node, ...] = ()  # a plain attribute, which is faster to read than sympy's property
    bound: tuple[Any, ...] = ()  # the indexes that it loops over
    type: Type
    axes: tuple[FiniteSet, ...] = ()
    operation = ""  # of the kinds that apply one
    place: Place | None = None
    attributes: dict[str, Any]
    inputs: frozenset[Input]
    draws: frozenset[Any]
    indices: frozenset[Index]
    can_fail: bool
    _identity: Any  # tells apart nodes that are otherwise alike

    @classmethod
    def _make(cls, operands: tuple[Node, ...], identity: Any = None, **attributes: Any) -> Self:
        key = (cls, operands, identity, *attributes.values())
        if (node := _SHARED.get(key)) is None:
            node = _SHARED[key] = sympy.Expr.__new__(cls, *operands)
            node.__dict__.update(attributes, args=operands, attributes=attributes, _identity=identity)
            node.inputs = _union([operand.inputs for operand in operands])
            node.draws = _union([operand.draws for operand in operands])
            node.indices = _union([operand.indices for operand in operands])
            node.can_fail = any(operand.can_fail for operand in operands)
            node._complete()
            node.indices = node.indices.difference(node.bound) if node.bound else node.indices
        return node

    def _complete(self) -> None:
        """Names the operands, and works out the type."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes))

    @property
    def is_constant(self) -> bool:
        return not (self.inputs or self.draws or self.indices)

    @property
    def is_scalar(self) -> bool:
        """Whether it has one value in each lane."""
        return not (self.axes or self.indices)

    def func(self, *operands: Node, **changes: Any) -> Node:
        """The same node over other operands."""
        if operands == self.args and not changes:
            return self
        return self._make(operands, **self.attributes | changes)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _unpickled, (type(self), self.args, self._identity, self.attributes)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        """Short, since a graph written out as a tree may be huge."""
        return f"<{type(self).__name__} {getattr(self, 'name', getattr(self, 'value', ''))}>"

    __str__ = __repr__


def _unpickled(kind: type[Node], operands: tuple[Node, ...], identity: Any, attributes: dict[str, Any]) -> Node:
    return kind._make(operands, identity, **attributes)


class Const(Node):
    """A number or a symbol's code. A `tunable` one comes from a param, and compiled code takes it as data."""

    value: Scalar
    unit: str
    symbol: str
    tunable: bool

    def __new__(cls, value: Scalar | complex, unit: str = "", symbol: str = "", tunable: bool = False) -> Self:
        return cls._make((), type(value), value=value, unit=unit, symbol=symbol, tunable=tunable)

    def _complete(self) -> None:
        if isinstance(self.value, bool | float):
            self.type = BOOL if isinstance(self.value, bool) else REAL
        elif isinstance(self.value, complex):
            self.type = COMPLEX
        elif self.symbol:
            self.type = Type(Kind.SYMBOL, self.value, self.value, frozenset([self.symbol]))
        else:
            self.type = integer_type(self.value, self.value)


class Data(Node):
    """A constant array, stored flat."""

    values: np.ndarray
    unit: str

    def __new__(
        cls, values: np.ndarray, axes: tuple[FiniteSet, ...], symbols: frozenset[str] = _NOTHING, unit: str = ""
    ) -> Self:
        flat = np.ascontiguousarray(values).ravel()
        node = cls._make(
            (), (flat.dtype, flat.tobytes() if flat.size < 1000 else object(), symbols), axes=axes, unit=unit
        )
        node.values = flat
        if flat.dtype.kind == "i":
            low, high = (int(flat.min()), int(flat.max())) if flat.size else (0, 0)
            node.type = Type(Kind.SYMBOL, low, high, symbols) if symbols else integer_type(low, high)
        else:
            node.type = {"b": BOOL, "c": COMPLEX}.get(flat.dtype.kind, REAL)
        return node

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Data, (self.values, self.axes, self.type.symbols, self.unit)


class Input(Node):
    """A value given from outside. Its `role` is state, action, time, expectation or internal."""

    name: str
    role: str
    domain: Domain

    def __new__(cls, name: str, role: str, domain: Domain, axes: tuple[FiniteSet, ...] = ()) -> Self:
        return cls._make((), name=name, role=role, domain=domain, axes=axes)

    def _complete(self) -> None:
        self.type = self.domain.type
        self.inputs = frozenset([self])


class Index(Node):
    """The member of a set that a loop is at. Each belongs to exactly one loop."""

    name: str
    domain: FiniteSet

    def __new__(cls, name: str, domain: FiniteSet) -> Self:
        return cls._make((), object(), name=name, domain=domain)

    def _complete(self) -> None:
        self.type = self.domain.type
        self.indices = frozenset([self])

    def fresh(self) -> Self:
        """For another loop over the same set."""
        return self._make((), object(), **self.attributes)


class Round(Index):
    """The round that a `Loop` is in. It has no value, and only marks what changes from one round to the next."""

    def __new__(cls, name: str) -> Self:
        return cls._make((), object(), name=name, domain=positions(1))


TRUE = Const(True)
FALSE = Const(False)
