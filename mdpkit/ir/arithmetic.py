"""What each operation means, on plain Python numbers. The back ends are tested against this."""

import math
import operator
from collections.abc import Callable

from mdpkit._support import limits
from mdpkit.ir.functions import FUNCTIONS
from mdpkit.ir.types import TOLERANCE, Scalar, show_number


class Undefined(Exception):
    """An operation has no value on these operands."""


def near(a: Scalar, b: Scalar) -> bool:
    return math.isclose(a, b, rel_tol=TOLERANCE) if isinstance(a, float) else a == b


def _divisor(b: Scalar) -> Scalar:
    if b == 0:
        raise Undefined("division by zero")
    return b


def _floor(x: Scalar) -> int:
    if abs(x) >= limits.INTEGER:
        raise Undefined(f"integer overflow: {show_number(x)} is too large for an integer")
    return round(x) if near(x, round(x)) else math.floor(x)


def _round(x: Scalar) -> int:
    return round(x) if x == _floor(x) else _floor(x + 0.5) if x > 0 else -_floor(0.5 - x)


def _floor_divide(a: Scalar, b: Scalar) -> Scalar:
    return _floor(a / _divisor(b)) if isinstance(a, float) else a // _divisor(b)


def _modulo(a: Scalar, b: Scalar) -> Scalar:
    if not isinstance(a, float):
        return a % _divisor(b)
    times = _floor_divide(a, b)
    return 0.0 if near(a / b, times) and math.isfinite(b) else a - b * times


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    if not isinstance(base, float):
        return base**exponent if abs(base) < 2 or exponent < 64 else limits.INTEGER
    if exponent < 0:
        _divisor(base)
    try:
        return math.pow(base, exponent)
    except OverflowError:
        return -math.inf if base < 0 and exponent % 2 == 1 else math.inf


def _on_unit_range(function: Callable[[float], float]) -> Callable[[float], float]:
    return lambda x: function(math.copysign(1, x) if near(abs(x), 1) else x)


def _settled(total: float, part: float, tolerance: float) -> float:
    return 0.0 if abs(total) < tolerance * abs(part) else total


def _clip(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    if low > high and not near(low, high):
        raise Undefined(f"the lower end {show_number(low)} of `clip` is above its upper end {show_number(high)}")
    return min(max(x, low), high)


COMPARISONS: dict[str, Callable[..., Scalar]] = {
    "==": near,
    "!=": lambda a, b: not near(a, b),
    "<": lambda a, b: a < b and not near(a, b),
    ">": lambda a, b: a > b and not near(a, b),
    "<=": lambda a, b: a < b or near(a, b),
    ">=": lambda a, b: a > b or near(a, b),
}

OPERATIONS: dict[str, Callable[..., Scalar]] = {
    **{
        name: _on_unit_range(function.value) if function.takes_unit_range else function.value
        for name, function in FUNCTIONS.items()
    },
    **COMPARISONS,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda a, b: a / _divisor(b),
    "//": _floor_divide,
    "%": _modulo,
    "^": _power,
    "neg": operator.neg,
    "not": operator.not_,
    "abs": abs,
    "sign": lambda x: (x > 0) - (x < 0),
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "round": _round,
    "min": min,
    "max": max,
    "clip": _clip,
    "as_int": int,
    "as_real": float,
    "settle": _settled,
}


def compute(operation: str, *operands: Scalar) -> Scalar:
    try:
        result = OPERATIONS[operation](*operands)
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
