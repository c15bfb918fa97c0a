"""The type of an operation's result. Integer bounds let the back ends leave out checks that cannot fail."""

from collections.abc import Sequence

from mdpkit.ir.arithmetic import COMPARISONS
from mdpkit.ir.functions import FUNCTIONS
from mdpkit.ir.types import BOOL, INT, REAL, Kind, Type, integer_type

_ALWAYS_BOOL = {*COMPARISONS, "not", "raw<", "raw<=", "raw==", "raw!=", "raw&", "raw|"}
_ALWAYS_REAL = {*FUNCTIONS, "/", "as_real", "settle"}


def result_type(operation: str, operands: Sequence[Type]) -> Type:
    if operation in _ALWAYS_BOOL:
        return BOOL
    if operation in _ALWAYS_REAL:
        return REAL
    if operation == "raw_search":
        return INT
    if operation == "sign":
        return integer_type(-1, 1)
    if operands[0].kind is Kind.REAL:
        return INT if operation in ("floor", "ceil", "round", "//", "as_int") else REAL
    return integer_type(*_bounds(operation, *operands))


def _bounds(operation: str, a: Type, b: Type = INT, c: Type = INT) -> tuple[int, int]:
    size = max(-a.low, a.high)
    match operation:
        case "as_int" | "floor" | "ceil" | "round":
            return a.low, a.high
        case "+":
            return a.low + b.low, a.high + b.high
        case "-":
            return a.low - b.high, a.high - b.low
        case "*":
            corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return min(corners), max(corners)
        case "neg":
            return -a.high, -a.low
        case "abs":
            return max(0, a.low, -a.high), size
        case "min":
            return min(a.low, b.low), min(a.high, b.high)
        case "max":
            return max(a.low, b.low), max(a.high, b.high)
        case "clip":
            return min(max(a.low, b.low), c.low), min(max(a.high, b.low, b.high), c.high)
        case "//":
            return (min(0, a.low), max(0, a.high // b.low)) if b.low > 0 else (-size, size)
        case "%":
            return min(0, b.low + 1), max(0, b.high - 1)
        case "^" if size < 2 or b.high < 64:
            largest = max(1, size ** min(b.high, 64)) if b.high >= 0 else 1
            return 0 if a.low >= 0 else -largest, largest
    return INT.low, INT.high


def can_fail(operation: str, operands: Sequence[Type], result: Type) -> bool:
    """Whether the operation may be undefined on operands of these types."""
    if operation in COMPARISONS or operation in ("not", "as_int", "as_real", "neg", "abs", "min", "max", "sign"):
        return False
    if operands[0].kind is Kind.REAL:
        return True
    if operation in ("//", "%"):
        return operands[1].low <= 0 <= operands[1].high
    if operation == "clip":
        return operands[1].high > operands[2].low
    return not result.is_bounded


def reduction_type(operation: str, body: Type, count: int) -> Type:
    if body.kind is not Kind.INT or operation in ("min", "max"):
        return body
    if operation == "sum":
        return integer_type(min(0, count * body.low), max(0, count * body.high))
    return integer_type(*_bounds("^", body, integer_type(0, count)))
