"""The built-in functions of reals. One record holds every rule of a function, so adding one is one edit here."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import sympy
from scipy import special

from mdpkit.ir import intervals
from mdpkit.ir.intervals import Rule, monotone

# Takes `op`, which builds a node from an operation's name and its operands, then the result, then the arguments.
Partial = Callable[..., Any]
Op = Callable[..., Any]


@dataclass(frozen=True, kw_only=True)
class Function:
    """Code is a format string over the arguments. Outside its domain it gives NaN, as `value` may, or a ValueError."""

    value: Callable[..., float]  # the reference, on plain numbers
    numpy: str  # may use `np` and scipy's `special`
    numba: str  # may use `math`, `np` and `special`, whose functions here take a last argument of 0
    formula: Callable[..., Any]  # in sympy's terms. A class of sympy's is shown as itself, and any other as `notation`
    partials: tuple[Partial, ...]  # the derivative in each argument
    bounds: Rule
    # Of the result. "same" is that which the arguments must share; "any" fits every dimension.
    dimension: Literal["pure", "decibels", "power", "same", "any"]
    # "explosive" has a pole or grows faster than any power; "sigmoid" is flat at both ends; "turning" is not monotone.
    shape: Literal["monotone", "explosive", "sigmoid", "turning", "turning explosive"]
    notation: tuple[str, ...] = ()  # the name that papers use, and its subscript
    has_vertical_tangent: bool = False
    takes_unit_range: bool = False  # an argument within rounding of ±1 counts as that

    @property
    def arity(self) -> int:
        return len(self.partials)


def _overflowing(function: Callable[[float], float]) -> Callable[[float], float]:
    def value(x: float) -> float:
        try:
            return function(x)
        except OverflowError:
            return math.inf

    return value


def _logarithm(function: Callable[[float], float]) -> Callable[[float], float]:
    return lambda x: function(x) if x else -math.inf


_log10 = _logarithm(math.log10)
_power_of_ten = _overflowing(lambda x: math.pow(10.0, x))


def _square(op: Op, x: Any) -> Any:
    return op("^", x, 2)


def _normal_density(op: Op, x: Any) -> Any:
    return op("/", op("exp", op("neg", op("/", _square(op, x), 2))), op("sqrt", op("*", 2, math.pi)))


def _erf_partial(op: Op, y: Any, x: Any) -> Any:
    return op("/", op("*", 2, op("exp", op("neg", _square(op, x)))), op("sqrt", math.pi))


def _to_decibels_partial(op: Op, y: Any, x: Any) -> Any:
    return op("/", 10, op("*", x, op("log", 10)))


def _from_decibels_partial(op: Op, y: Any, x: Any) -> Any:
    return op("/", op("*", y, op("log", 10)), 10)


def _owens_t_formula(h: Any, a: Any) -> Any:
    x = sympy.Dummy("x")
    return sympy.Integral(sympy.exp(-(h**2) * (1 + x**2) / 2) / (1 + x**2), (x, 0, a)) / (2 * sympy.pi)


def _owens_t_partial_in_a(op: Op, y: Any, h: Any, a: Any) -> Any:
    spread = op("+", 1, _square(op, a))
    return op("/", _normal_density(op, op("*", h, op("sqrt", spread))), op("*", op("sqrt", 2 * math.pi), spread))


FUNCTIONS = {
    "exp": Function(
        value=_overflowing(math.exp),
        numpy="np.exp({})",
        numba="math.exp({})",
        formula=sympy.exp,
        partials=(lambda op, y, x: y,),
        bounds=monotone(np.exp),
        dimension="pure",
        shape="explosive",
    ),
    "expm1": Function(
        value=_overflowing(math.expm1),
        numpy="np.expm1({})",
        numba="math.expm1({})",
        formula=lambda x: sympy.exp(x) - 1,
        partials=(lambda op, y, x: op("exp", x),),
        bounds=monotone(np.expm1),
        dimension="pure",
        shape="explosive",
    ),
    "log": Function(
        value=_logarithm(math.log),
        numpy="np.log({})",
        numba="math.log({})",
        formula=sympy.log,
        partials=(lambda op, y, x: op("/", 1, x),),
        bounds=monotone(np.log, 0),
        dimension="pure",
        shape="monotone",
        notation=("ln",),
    ),
    "log1p": Function(
        value=lambda x: -math.inf if x == -1 else math.log1p(x),
        numpy="np.log1p({})",
        numba="math.log1p({})",
        formula=lambda x: sympy.log(1 + x),
        partials=(lambda op, y, x: op("/", 1, op("+", 1, x)),),
        bounds=monotone(np.log1p, -1),
        dimension="pure",
        shape="monotone",
    ),
    "log2": Function(
        value=_logarithm(math.log2),
        numpy="np.log2({})",
        numba="math.log2({})",
        formula=lambda x: sympy.log(x) / sympy.log(2),
        partials=(lambda op, y, x: op("/", 1, op("*", x, op("log", 2))),),
        bounds=monotone(np.log2, 0),
        dimension="pure",
        shape="monotone",
        notation=("log", "2"),
    ),
    "log10": Function(
        value=_log10,
        numpy="np.log10({})",
        numba="math.log10({})",
        formula=lambda x: sympy.log(x) / sympy.log(10),
        partials=(lambda op, y, x: op("/", 1, op("*", x, op("log", 10))),),
        bounds=monotone(np.log10, 0),
        dimension="decibels",
        shape="monotone",
        notation=("log", "10"),
    ),
    "sqrt": Function(
        value=math.sqrt,
        numpy="np.sqrt({})",
        numba="math.sqrt({})",
        formula=sympy.sqrt,
        partials=(lambda op, y, x: op("/", 1, op("*", 2, y)),),
        bounds=monotone(np.sqrt, 0),
        dimension="any",
        shape="monotone",
        has_vertical_tangent=True,
    ),
    "hypot": Function(
        value=math.hypot,
        numpy="np.hypot({}, {})",
        numba="math.hypot({}, {})",
        formula=lambda a, b: sympy.sqrt(a**2 + b**2),
        partials=(lambda op, y, a, b: op("/", a, y), lambda op, y, a, b: op("/", b, y)),
        bounds=intervals.hypot,
        dimension="same",
        shape="turning",
    ),
    "sin": Function(
        value=math.sin,
        numpy="np.sin({})",
        numba="math.sin({})",
        formula=sympy.sin,
        partials=(lambda op, y, x: op("cos", x),),
        bounds=intervals.wave(np.sin, crest=math.pi / 2),
        dimension="any",
        shape="turning",
    ),
    "cos": Function(
        value=math.cos,
        numpy="np.cos({})",
        numba="math.cos({})",
        formula=sympy.cos,
        partials=(lambda op, y, x: op("neg", op("sin", x)),),
        bounds=intervals.wave(np.cos, crest=0.0),
        dimension="any",
        shape="turning",
    ),
    "tan": Function(
        value=math.tan,
        numpy="np.tan({})",
        numba="math.tan({})",
        formula=sympy.tan,
        partials=(lambda op, y, x: op("+", 1, _square(op, y)),),
        bounds=intervals.tan,
        dimension="any",
        shape="turning explosive",
    ),
    "asin": Function(
        value=math.asin,
        numpy="np.arcsin({})",
        numba="math.asin({})",
        formula=sympy.asin,
        partials=(lambda op, y, x: op("/", 1, op("sqrt", op("-", 1, _square(op, x)))),),
        bounds=monotone(np.arcsin, -1, 1),
        dimension="any",
        shape="monotone",
        notation=("arcsin",),
        has_vertical_tangent=True,
        takes_unit_range=True,
    ),
    "acos": Function(
        value=math.acos,
        numpy="np.arccos({})",
        numba="math.acos({})",
        formula=sympy.acos,
        partials=(lambda op, y, x: op("/", -1, op("sqrt", op("-", 1, _square(op, x)))),),
        bounds=monotone(np.arccos, -1, 1),
        dimension="any",
        shape="monotone",
        notation=("arccos",),
        has_vertical_tangent=True,
        takes_unit_range=True,
    ),
    "atan": Function(
        value=math.atan,
        numpy="np.arctan({})",
        numba="math.atan({})",
        formula=sympy.atan,
        partials=(lambda op, y, x: op("/", 1, op("+", 1, _square(op, x))),),
        bounds=monotone(np.arctan),
        dimension="any",
        shape="monotone",
        notation=("arctan",),
    ),
    # Adding 0.0 drops the sign of a zero.
    "atan2": Function(
        value=lambda a, b: math.atan2(a + 0.0, b + 0.0),
        numpy="np.arctan2({} + 0.0, {} + 0.0)",
        numba="math.atan2({} + 0.0, {} + 0.0)",
        formula=sympy.atan2,
        partials=(
            lambda op, y, a, b: op("/", b, op("+", _square(op, a), _square(op, b))),
            lambda op, y, a, b: op("/", op("neg", a), op("+", _square(op, a), _square(op, b))),
        ),
        bounds=intervals.atan2,
        dimension="any",
        shape="turning",
    ),
    "tanh": Function(
        value=math.tanh,
        numpy="np.tanh({})",
        numba="math.tanh({})",
        formula=sympy.tanh,
        partials=(lambda op, y, x: op("-", 1, _square(op, y)),),
        bounds=monotone(np.tanh),
        dimension="any",
        shape="sigmoid",
    ),
    "erf": Function(
        value=math.erf,
        numpy="special.erf({})",
        numba="math.erf({})",
        formula=sympy.erf,
        partials=(_erf_partial,),
        bounds=monotone(special.erf),
        dimension="any",
        shape="sigmoid",
    ),
    "erfc": Function(
        value=math.erfc,
        numpy="special.erfc({})",
        numba="math.erfc({})",
        formula=sympy.erfc,
        partials=(lambda op, y, x: op("neg", _erf_partial(op, y, x)),),
        bounds=monotone(special.erfc),
        dimension="any",
        shape="sigmoid",
    ),
    "j0": Function(
        value=lambda x: float(special.j0(x)),
        numpy="special.j0({})",
        numba="special.j0({}, 0)",
        formula=lambda x: sympy.besselj(0, x),
        partials=(lambda op, y, x: op("neg", op("j1", x)),),
        bounds=intervals.j0,
        dimension="any",
        shape="turning",
        notation=("J", "0"),
    ),
    "j1": Function(
        value=lambda x: float(special.j1(x)),
        numpy="special.j1({})",
        numba="special.j1({}, 0)",
        formula=lambda x: sympy.besselj(1, x),
        partials=(lambda op, y, x: op("-", op("j0", x), op("/", y, x)),),
        bounds=intervals.near_chord(special.j1, curvature=0.5, size=0.582),
        dimension="any",
        shape="turning",
        notation=("J", "1"),
    ),
    "owens_t": Function(
        value=lambda h, a: float(special.owens_t(h, a)),
        numpy="special.owens_t({}, {})",
        numba="special.owens_t({}, {}, 0)",
        formula=_owens_t_formula,
        partials=(
            lambda op, y, h, a: op("*", _normal_density(op, h), op("-", op("qfunc", op("*", h, a)), 0.5)),
            _owens_t_partial_in_a,
        ),
        bounds=intervals.owens_t,
        dimension="any",
        shape="turning",
        notation=("T",),
    ),
    "qfunc": Function(
        value=lambda x: math.erfc(x / math.sqrt(2)) / 2,
        numpy="0.5 * special.erfc({} / 2**0.5)",
        numba="0.5 * math.erfc({} / 2**0.5)",
        formula=lambda x: sympy.erfc(x / sympy.sqrt(2)) / 2,
        partials=(lambda op, y, x: op("neg", _normal_density(op, x)),),
        bounds=monotone(lambda x: special.ndtr(-x)),
        dimension="any",
        shape="sigmoid",
        notation=("Q",),
    ),
    "qfuncinv": Function(
        value=lambda p: -float(special.ndtri(p)),
        numpy="-special.ndtri({})",
        numba="-special.ndtri({}, 0)",
        formula=lambda p: sympy.sqrt(2) * sympy.erfinv(1 - 2 * p),
        partials=(lambda op, y, x: op("/", -1, _normal_density(op, y)),),
        bounds=monotone(lambda p: -special.ndtri(p), 0, 1),
        dimension="any",
        shape="monotone",
    ),
    "to_dB": Function(
        value=lambda x: 10 * _log10(x),
        numpy="10.0 * np.log10({})",
        numba="10.0 * math.log10({})",
        formula=lambda x: 10 * sympy.log(x) / sympy.log(10),
        partials=(_to_decibels_partial,),
        bounds=monotone(lambda x: 10 * np.log10(x), 0),
        dimension="decibels",
        shape="monotone",
    ),
    "from_dB": Function(
        value=lambda x: _power_of_ten(x / 10),
        numpy="np.power(10.0, {} / 10.0)",
        numba="math.pow(10.0, {} / 10.0)",
        formula=lambda x: 10 ** (x / 10),
        partials=(_from_decibels_partial,),
        bounds=monotone(lambda x: np.power(10.0, x / 10)),
        dimension="any",
        shape="explosive",
    ),
    "to_dBm": Function(
        value=lambda x: 10 * _log10(x * 1000),
        numpy="10.0 * np.log10({} * 1000.0)",
        numba="10.0 * math.log10({} * 1000.0)",
        formula=lambda x: 10 * sympy.log(x) / sympy.log(10) + 30,
        partials=(_to_decibels_partial,),
        bounds=monotone(lambda x: 10 * np.log10(x) + 30, 0),
        dimension="decibels",
        shape="monotone",
    ),
    "from_dBm": Function(
        value=lambda x: _power_of_ten((x - 30) / 10),
        numpy="np.power(10.0, ({} - 30.0) / 10.0)",
        numba="math.pow(10.0, ({} - 30.0) / 10.0)",
        formula=lambda x: 10 ** (x / 10 - 3),
        partials=(_from_decibels_partial,),
        bounds=monotone(lambda x: np.power(10.0, (x - 30) / 10)),
        dimension="power",
        shape="explosive",
    ),
    "linear": Function(
        value=float,
        numpy="{}",
        numba="{}",
        formula=lambda x: x,
        partials=(lambda op, y, x: 1,),
        bounds=lambda x: x,
        dimension="same",
        shape="monotone",
    ),
}
