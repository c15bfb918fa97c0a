"""The record that holds every rule of an operation. `operators` and `functions` fill the table of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from mdpkit._support import limits
from mdpkit.ir.intervals import Rule
from mdpkit.ir.types import Scalar, Type, show_number


@dataclass(frozen=True, kw_only=True)
class Primitive:
    """What a back end needs. Code is a format string over the operands."""

    type: Callable[..., Type]  # of the result, from the operands' types
    can_fail: Callable[..., bool]  # from the result's type and the operands'
    numpy: str  # may use `np` and scipy's `special`
    numba: str  # may use `math`, `np` and `special`, whose functions here take a last argument of 0


@dataclass(frozen=True, kw_only=True)
class Operation(Primitive):
    """An operation of the language. Its code is empty if its lowering never leaves it."""

    arity: int
    value: Callable[..., Scalar]  # the reference, on plain numbers. Outside its domain: NaN, ValueError or `Undefined`
    lowering: Callable[..., Any]  # from its node, over lowered operands, to primitives that cannot trap
    # From its node, its operands and then their derivatives. None for a step, which is flat between its jumps.
    derivative: Callable[..., Any] | None
    bounds: Rule
    formula: Callable[..., Any]  # in sympy's terms. A class of sympy's is shown as itself, and any other as `notation`
    # Of the result. "same" is that which the operands must share, "first" the first one's, and "any" fits every one.
    dimension: Literal["pure", "decibels", "power", "same", "first", "product", "any"]
    notation: tuple[str, ...] = ()  # the name that papers use, and its subscript


@dataclass(frozen=True, kw_only=True)
class ComplexOperation:
    """An operation with a complex operand."""

    type: Type
    # From `op`, which builds a node from an operation's name and its operands, and from each operand's real and
    # imaginary parts, to the result's.
    parts: Callable[..., tuple[Any, ...]]
    derivative: Callable[..., Any] | None
    formula: Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class ArrayRoutine:
    """A function of a whole array that a library computes."""

    value: Callable[[Any], Any]  # for a stack of finite arrays; NaN where it has none
    torch: Callable[[Any, Any], Any] | None  # from `torch.linalg` and a stack that has values; None if it has no slope
    failure: str
    derivative: Callable[..., Any] | None  # from its node, its operand and that one's derivative
    formula: Callable[..., Any] | None = None  # of an element, from a sympy matrix and the positions, if sympy has one


OPERATIONS: dict[str, Operation] = {}
COMPLEX_OPERATIONS: dict[str, ComplexOperation] = {}
ROUTINES: dict[str, ArrayRoutine] = {}
PRIMITIVES: dict[str, Primitive] = {}  # those, and the machine's own


def register(records: dict[str, Any]) -> None:
    PRIMITIVES.update(records)
    OPERATIONS.update({name: record for name, record in records.items() if isinstance(record, Operation)})


class Undefined(Exception):
    """An operation has no value on these operands."""


def compute(operation: str, *operands: Scalar) -> Scalar:
    try:
        result = OPERATIONS[operation].value(*operands)
    except ValueError:
        result = math.nan
    if result != result:
        raise Undefined(f"domain error: {_written(operation, operands)} has no value")
    if isinstance(result, int) and abs(result) >= limits.INTEGER:
        raise Undefined(f"integer overflow in {_written(operation, operands)}; write a real, as 2.0, to go past 9.2e18")
    return result


def _written(operation: str, operands: tuple[Scalar, ...]) -> str:
    shown = [show_number(operand) for operand in operands]
    return f"{operation}({', '.join(shown)})" if operation.isidentifier() else f" {operation} ".join(shown)
