"""The operations in terms of the machine's own, so that all back ends share one reading of the language.

No primitive can trap: a value fails only through a `Check` or by being NaN. Each rule takes the operation's node.
"""

import math
from collections.abc import Callable
from typing import Any

import sympy

from mdpkit._support import limits
from mdpkit.ir.expressions.build import Operand, as_kind, node_of
from mdpkit.ir.expressions.nodes import Apply, Array, Carried, Check, Cond, Const, Draw, Element, Input, Node, Routine
from mdpkit.ir.records import inference
from mdpkit.ir.records.operation import OPERATIONS, Primitive, register
from mdpkit.ir.types import BOOL, INT, REAL, TOLERANCE, Kind, Type, integer_type

LIMIT = float(limits.INTEGER)
EXCLUDES_NAN = "not NaN"  # the message of a check that NaN cannot pass
_STEEP = 1e30  # stands for an infinite derivative


def _machine(result: Type, arity: int = 1, **rules: Any) -> Primitive:
    return Primitive(arity=arity, type=lambda *_: result, can_fail=lambda *_: False, **rules)


_TESTS = {"<": sympy.Lt, "<=": sympy.Le, "==": sympy.Eq, "!=": sympy.Ne, "&": sympy.And, "|": sympy.Or}
register({f"raw{sign}": _machine(BOOL, 2, formula=formula) for sign, formula in _TESTS.items()})
register(
    {
        "raw_floor": _machine(REAL, formula=sympy.floor, numba="np.floor({})"),  # `math.floor` gives an integer
        "raw_held": _machine(REAL, formula=lambda x: x, torch="{}.detach()"),  # its operand, with no gradient
        "raw_power": Primitive(
            arity=2,
            type=lambda *types: integer_type(*inference.power(*types)),
            can_fail=lambda *_: False,
            formula=sympy.Pow,
            numba="power(int64({}), int64({}))",  # numba's own passes through floating point for a large exponent
        ),
        # sympy has no formula for these.
        "raw_finite": _machine(BOOL, numpy="numpy.isfinite({})", numba="math.isfinite({})", torch="{}.isfinite()"),
        "raw_nan_to_num": _machine(  # it never fails, whatever its operand does
            REAL,
            numpy=f"ops.nan_to_num({{}}, {_STEEP})",
            numba=f"select({{0}} != {{0}}, 0.0, select(math.isinf({{0}}), math.copysign({_STEEP}, {{0}}), {{0}}))",
            torch=f"{{}}.nan_to_num(0.0, {_STEEP}, -{_STEEP})",
        ),
        "raw_rint": _machine(REAL, numpy="numpy.rint({})", numba="np.rint({})", torch="{}.round()"),
        "raw_search": _machine(
            INT, 2, numpy="{}.searchsorted({})", numba="search({}, {})", torch="torch.searchsorted({}, {}.contiguous())"
        ),
    }
)


def op(operation: str, *operands: Operand) -> Node:
    return Apply(operation, *map(node_of, operands))


def _may_be_nan(node: Node) -> bool:
    if isinstance(node, Element):
        array = node.array
        return (
            _may_be_nan(array.body)
            if isinstance(array, Array)
            else isinstance(array, Routine) and array.kind is Kind.REAL
        )
    if isinstance(node, Check) and node.message == EXCLUDES_NAN:
        return False
    is_computed = not isinstance(node, Const | Input | Draw | Carried) and node.operation != "as_real"
    return is_computed and node.type.kind is Kind.REAL


def defined(node: Node) -> Node:
    """Turns NaN into a failure, ahead of an operation that would hide it."""
    return Check(node, op("raw==", node, node), message=EXCLUDES_NAN) if _may_be_nan(node) else node


def near(a: Node, b: Node) -> Node:
    if any(isinstance(side, Const) and not side.tunable and abs(side.value) in (0, math.inf) for side in (a, b)):
        return op("raw==", a, b)  # a relative tolerance leaves these no neighbours
    is_close = op("raw<=", op("abs", op("-", a, b)), op("*", TOLERANCE, op("min", op("abs", a), op("abs", b))))
    both_finite = op("raw<", op("abs", op("-", a, b)), math.inf)
    return op("raw|", op("raw==", a, b), op("raw&", is_close, both_finite))


def _clearly_less(a: Node, b: Node) -> Node:
    """a < b by more than the tolerance."""
    if isinstance(b, Const):
        return op("raw<", a, Const(b.value * (1 - math.copysign(TOLERANCE, b.value)), tunable=b.tunable))
    if isinstance(a, Const):
        return op("raw<", Const(a.value * (1 + math.copysign(TOLERANCE, a.value)), tunable=a.tunable), b)
    return op("raw<", a, op("min", op("*", b, 1 - TOLERANCE), op("*", b, 1 + TOLERANCE)))


def _is_near_whole(x: Node) -> Node:
    return op("raw<=", op("abs", op("-", x, op("raw_rint", x))), op("*", TOLERANCE, op("abs", x)))


def _floor(x: Node) -> Node:
    """As a real."""
    return Cond(_is_near_whole(x), op("raw_rint", x), op("raw_floor", x))


def to_integer(whole: Node) -> Node:
    fits = op("raw<", op("abs", whole), LIMIT)
    return Check(op("as_int", Cond(fits, whole, Const(0.0))), fits)


def _round(x: Node) -> Node:
    size = op("abs", x)
    rounded = Cond(op("raw==", size, _floor(size)), size, _floor(op("+", size, 0.5)))
    return to_integer(Cond(op("raw<", x, 0.0), op("neg", rounded), rounded))


def _divide(a: Node, b: Node) -> Node:
    quotient = op("/", a, b)
    return quotient if isinstance(b, Const) and b.value != 0 else Check(quotient, op("raw!=", b, 0.0))


def _modulo(a: Node, b: Node) -> Node:
    ratio = _divide(a, b)
    is_exact = op("raw&", _is_near_whole(ratio), op("raw<", op("abs", b), math.inf))
    rest = Cond(is_exact, Const(0.0), op("-", a, op("*", b, op("raw_floor", ratio))))
    return Check(rest, op("raw<", op("abs", ratio), LIMIT))


def _power(base: Node, exponent: Node) -> Node:
    if isinstance(exponent, Const) and not exponent.tunable and exponent.value == 2:
        return op("*", base, base)
    power = op("^", defined(base), defined(exponent))
    if isinstance(exponent, Const) and exponent.value >= 0:
        return power
    return Check(power, op("raw|", op("raw!=", base, 0.0), op("raw<=", 0.0, exponent)))


def _is_real(node: Node) -> bool:
    return node.left.type.kind is Kind.REAL


def _may_fail(node: Node) -> bool:
    """By itself, whatever its operands do."""
    return OPERATIONS[node.operation].can_fail(node.type, *(operand.type for operand in node.args))


def unchanged(node: Node) -> Node:
    return node


def function(node: Node) -> Node:
    """One of several operands may hide that another is NaN, as in hypot(inf, x)."""
    return node.func(*map(defined, node.args)) if len(node.args) > 1 else node


def compare(operation: str, a: Node, b: Node) -> Node:
    if operation in (">", ">="):
        return compare(operation.replace(">", "<"), b, a)
    a = defined(a)
    b = defined(b)
    if a.type.kind is not Kind.REAL:
        return op("raw" + operation, a, b)
    if operation in ("==", "!="):
        return near(a, b) if operation == "==" else op("not", near(a, b))
    return _clearly_less(a, b) if operation == "<" else op("not", _clearly_less(b, a))


def within_limit(node: Node, value: Node | None = None) -> Node:
    """An integer fails where the same operation on reals is too large."""
    value = node if value is None else value
    if _is_real(node) or node.type.is_bounded:
        return value
    estimate = op(node.operation, *(as_kind(operand, Kind.REAL) for operand in node.args))
    return Check(value, op("raw<", op("abs", estimate), LIMIT))


def _by_nonzero(node: Node) -> Node:
    if not _may_fail(node):
        return node
    is_nonzero = op("raw!=", node.right, 0)
    return Check(node.func(node.left, Cond(is_nonzero, node.right, Const(1))), is_nonzero)


def divide(node: Node) -> Node:
    return _divide(*node.args)


def floor_divide(node: Node) -> Node:
    return to_integer(_floor(_divide(*node.args))) if _is_real(node) else _by_nonzero(node)


def modulo(node: Node) -> Node:
    return _modulo(*node.args) if _is_real(node) else _by_nonzero(node)


def power(node: Node) -> Node:
    if _is_real(node):
        return _power(*node.args)
    base, exponent = node.args
    # A failed exponent may be negative, which NumPy refuses.
    return within_limit(node, op("raw_power", base, op("max", exponent, 0)))


def _rounding(rule: Callable[[Node], Node]) -> Callable[[Node], Node]:
    return lambda node: rule(node.operand) if _is_real(node) else node.operand


floor = _rounding(lambda x: to_integer(_floor(x)))
ceil = _rounding(lambda x: to_integer(op("neg", _floor(op("neg", x)))))
rounded = _rounding(_round)


def sign(node: Node) -> Node:
    x = defined(node.operand)
    zero = Const(x.type.kind.cast(0))
    return op("-", op("as_int", op("raw<", zero, x)), op("as_int", op("raw<", x, zero)))


def clip(node: Node) -> Node:
    x, low, high = node.args
    clipped = op("min", op("max", x, low), high)
    return Check(clipped, compare("<=", low, high)) if _may_fail(node) else clipped


def settle(node: Node) -> Node:
    total, part, tolerance = node.args
    return Cond(op("raw<", op("abs", total), op("*", tolerance, op("abs", part))), Const(0.0), total)


def on_unit_range(node: Node) -> Node:
    x = node.operand
    return node.func(Cond(near(op("abs", x), Const(1.0)), op("raw_rint", x), x))


def gamma(node: Node) -> Node:
    x = node.operand
    return Check(node, op("raw|", op("raw<", 0.0, x), op("raw!=", x, op("raw_floor", x))))


def lambertw(node: Node) -> Node:
    """Iacono and Boyd's iteration (Advances in Computational Mathematics 43, 2017), since SciPy's is complex."""
    x = node.operand
    root = op("sqrt", op("+", 1.0, op("*", math.e, op("min", defined(x), 1e300))))
    ratio = op("/", op("+", 1.0, op("*", 1.14956131, root)), op("+", 1.0, op("*", 0.4549574, op("log1p", root))))
    w = Cond(op("raw<", op("abs", x), 1e-3), x, op("-", op("*", 2.036, op("log", ratio)), 1.0))
    for _ in range(3):
        w = op("*", op("/", w, op("+", 1.0, w)), op("+", 1.0, op("log", op("/", x, w))))
    is_fixed = op("raw|", op("raw==", x, 0.0), op("raw==", x, math.inf))
    return Cond(is_fixed, x, Cond(near(x, Const(-1 / math.e)), Const(-1.0), w))
