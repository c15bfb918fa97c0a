"""The built-in functions of reals. One record holds every rule of a function, so adding one is one edit here."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import numpy as np
import sympy

from mdpkit._support import special
from mdpkit.ir import intervals, lowering
from mdpkit.ir.arithmetic import near
from mdpkit.ir.build import Operand, apply, choose, node_of, total
from mdpkit.ir.derivative import chained, plus, times
from mdpkit.ir.intervals import monotone
from mdpkit.ir.lowering import on_unit_range, strict, unchanged
from mdpkit.ir.nodes import NOTATION, Named, Node
from mdpkit.ir.operation import Operation, register
from mdpkit.ir.types import REAL


@dataclass(frozen=True, kw_only=True)
class Function(Operation):
    # "explosive" has a pole or grows faster than any power; "sigmoid" is flat at both ends; "turning" is not monotone.
    shape: Literal["monotone", "explosive", "sigmoid", "turning", "turning explosive"]


def _function(
    *partials: Callable[..., Operand], has_vertical_tangent: bool = False, lowering: Any = None, **rules: Any
) -> Function:
    """Each of the `partials` takes the result and then the arguments."""
    chain = chained if has_vertical_tangent else times

    def derivative(result: Node, *operands: Node) -> Node:
        arguments = operands[: len(partials)]
        slopes = zip(partials, operands[len(partials) :], strict=True)
        return reduce(plus, [chain(node_of(partial(result, *arguments)), slope) for partial, slope in slopes])

    return Function(
        arity=len(partials),
        type=lambda *_: REAL,
        can_fail=lambda *_: True,
        lowering=lowering or (strict if partials[1:] else unchanged),  # hypot(inf, x) would hide that x is NaN
        derivative=derivative,
        **rules,
    )


def _on_unit_range(function: Callable[[float], float]) -> Callable[[float], float]:
    """An argument within rounding of ±1 counts as that."""
    return lambda x: function(math.copysign(1, x) if near(abs(x), 1) else x)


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


def _square(x: Any) -> Any:
    return apply("^", x, 2)


def _normal_density(x: Any) -> Any:
    return apply("/", apply("exp", apply("neg", apply("/", _square(x), 2))), apply("sqrt", apply("*", 2, math.pi)))


def _erf_partial(y: Any, x: Any) -> Any:
    return apply("/", apply("*", 2, apply("exp", apply("neg", _square(x)))), apply("sqrt", math.pi))


def _to_decibels_partial(y: Any, x: Any) -> Any:
    return apply("/", 10, apply("*", x, apply("log", 10)))


def _from_decibels_partial(y: Any, x: Any) -> Any:
    return apply("/", apply("*", y, apply("log", 10)), 10)


def _owens_t_formula(h: Any, a: Any) -> Any:
    x = sympy.Dummy("x")
    return sympy.Integral(sympy.exp(-(h**2) * (1 + x**2) / 2) / (1 + x**2), (x, 0, a)) / (2 * sympy.pi)


def _owens_t_partial_in_a(y: Any, h: Any, a: Any) -> Any:
    spread = apply("+", 1, _square(a))
    return apply(
        "/", _normal_density(apply("*", h, apply("sqrt", spread))), apply("*", apply("sqrt", 2 * math.pi), spread)
    )


def _lambertw(x: float) -> float:
    return -1.0 if near(x, -1 / math.e) else float(special.lambertw(x).real) if x > -1 / math.e else math.nan


def _digamma(x: Node) -> Node:
    """By reflection, recurrence and Stirling's series, to 1e-12."""
    is_reflected = apply("<", x, 0.5)
    right = choose(is_reflected, apply("-", 1, x), x)
    far = apply("+", right, 12)
    series = [(-1 / 2, -1), (-1 / 12, -2), (1 / 120, -4), (-1 / 252, -6), (1 / 240, -8)]
    terms = [apply("*", factor, apply("^", far, power)) for factor, power in series]
    terms += [apply("/", -1, apply("+", right, step)) for step in range(12)]
    terms.append(choose(is_reflected, apply("/", -math.pi, apply("tan", apply("*", math.pi, x))), 0))
    return Named(total([apply("log", far), *terms]), "digamma", NOTATION, x)


FUNCTIONS = {
    "exp": _function(
        lambda y, x: y,
        value=_overflowing(math.exp),
        numpy="np.exp({})",
        numba="math.exp({})",
        formula=sympy.exp,
        bounds=monotone(np.exp),
        dimension="pure",
        shape="explosive",
    ),
    "expm1": _function(
        lambda y, x: apply("exp", x),
        value=_overflowing(math.expm1),
        numpy="np.expm1({})",
        numba="math.expm1({})",
        formula=lambda x: sympy.exp(x) - 1,
        bounds=monotone(np.expm1),
        dimension="pure",
        shape="explosive",
    ),
    "log": _function(
        lambda y, x: apply("/", 1, x),
        value=_logarithm(math.log),
        numpy="np.log({})",
        numba="math.log({})",
        formula=sympy.log,
        bounds=monotone(np.log, 0),
        dimension="pure",
        shape="monotone",
        notation=("ln",),
    ),
    "log1p": _function(
        lambda y, x: apply("/", 1, apply("+", 1, x)),
        value=lambda x: -math.inf if x == -1 else math.log1p(x),
        numpy="np.log1p({})",
        numba="math.log1p({})",
        formula=lambda x: sympy.log(1 + x),
        bounds=monotone(np.log1p, -1),
        dimension="pure",
        shape="monotone",
    ),
    "log2": _function(
        lambda y, x: apply("/", 1, apply("*", x, apply("log", 2))),
        value=_logarithm(math.log2),
        numpy="np.log2({})",
        numba="math.log2({})",
        formula=lambda x: sympy.log(x) / sympy.log(2),
        bounds=monotone(np.log2, 0),
        dimension="pure",
        shape="monotone",
        notation=("log", "2"),
    ),
    "log10": _function(
        lambda y, x: apply("/", 1, apply("*", x, apply("log", 10))),
        value=_log10,
        numpy="np.log10({})",
        numba="math.log10({})",
        formula=lambda x: sympy.log(x) / sympy.log(10),
        bounds=monotone(np.log10, 0),
        dimension="decibels",
        shape="monotone",
        notation=("log", "10"),
    ),
    "sqrt": _function(
        lambda y, x: apply("/", 1, apply("*", 2, y)),
        value=math.sqrt,
        numpy="np.sqrt({})",
        numba="math.sqrt({})",
        formula=sympy.sqrt,
        bounds=monotone(np.sqrt, 0),
        dimension="any",
        shape="monotone",
        has_vertical_tangent=True,
    ),
    "hypot": _function(
        lambda y, a, b: apply("/", a, y),
        lambda y, a, b: apply("/", b, y),
        value=math.hypot,
        numpy="np.hypot({}, {})",
        numba="math.hypot({}, {})",
        formula=lambda a, b: sympy.sqrt(a**2 + b**2),
        bounds=intervals.hypot,
        dimension="same",
        shape="turning",
    ),
    "sin": _function(
        lambda y, x: apply("cos", x),
        value=math.sin,
        numpy="np.sin({})",
        numba="math.sin({})",
        formula=sympy.sin,
        bounds=intervals.wave(np.sin, crest=math.pi / 2),
        dimension="any",
        shape="turning",
    ),
    "cos": _function(
        lambda y, x: apply("neg", apply("sin", x)),
        value=math.cos,
        numpy="np.cos({})",
        numba="math.cos({})",
        formula=sympy.cos,
        bounds=intervals.wave(np.cos, crest=0.0),
        dimension="any",
        shape="turning",
    ),
    "tan": _function(
        lambda y, x: apply("+", 1, _square(y)),
        value=math.tan,
        numpy="np.tan({})",
        numba="math.tan({})",
        formula=sympy.tan,
        bounds=intervals.tan,
        dimension="any",
        shape="turning explosive",
    ),
    "asin": _function(
        lambda y, x: apply("/", 1, apply("sqrt", apply("-", 1, _square(x)))),
        value=_on_unit_range(math.asin),
        numpy="np.arcsin({})",
        numba="math.asin({})",
        formula=sympy.asin,
        bounds=monotone(np.arcsin, -1, 1),
        dimension="any",
        shape="monotone",
        notation=("arcsin",),
        has_vertical_tangent=True,
        lowering=on_unit_range,
    ),
    "acos": _function(
        lambda y, x: apply("/", -1, apply("sqrt", apply("-", 1, _square(x)))),
        value=_on_unit_range(math.acos),
        numpy="np.arccos({})",
        numba="math.acos({})",
        formula=sympy.acos,
        bounds=monotone(np.arccos, -1, 1),
        dimension="any",
        shape="monotone",
        notation=("arccos",),
        has_vertical_tangent=True,
        lowering=on_unit_range,
    ),
    "atan": _function(
        lambda y, x: apply("/", 1, apply("+", 1, _square(x))),
        value=math.atan,
        numpy="np.arctan({})",
        numba="math.atan({})",
        formula=sympy.atan,
        bounds=monotone(np.arctan),
        dimension="any",
        shape="monotone",
        notation=("arctan",),
    ),
    # Adding 0.0 drops the sign of a zero.
    "atan2": _function(
        lambda y, a, b: apply("/", b, apply("+", _square(a), _square(b))),
        lambda y, a, b: apply("/", apply("neg", a), apply("+", _square(a), _square(b))),
        value=lambda a, b: math.atan2(a + 0.0, b + 0.0),
        numpy="np.arctan2({} + 0.0, {} + 0.0)",
        numba="math.atan2({} + 0.0, {} + 0.0)",
        formula=sympy.atan2,
        bounds=intervals.atan2,
        dimension="any",
        shape="turning",
    ),
    "tanh": _function(
        lambda y, x: apply("-", 1, _square(y)),
        value=math.tanh,
        numpy="np.tanh({})",
        numba="math.tanh({})",
        formula=sympy.tanh,
        bounds=monotone(np.tanh),
        dimension="any",
        shape="sigmoid",
    ),
    "erf": _function(
        _erf_partial,
        value=math.erf,
        numpy="special.erf({})",
        numba="math.erf({})",
        formula=sympy.erf,
        bounds=monotone(special.erf),
        dimension="any",
        shape="sigmoid",
    ),
    "erfc": _function(
        lambda y, x: apply("neg", _erf_partial(y, x)),
        value=math.erfc,
        numpy="special.erfc({})",
        numba="math.erfc({})",
        formula=sympy.erfc,
        bounds=monotone(special.erfc),
        dimension="any",
        shape="sigmoid",
    ),
    "j0": _function(
        lambda y, x: apply("neg", apply("j1", x)),
        value=lambda x: float(special.j0(x)),
        numpy="special.j0({})",
        numba="special.j0({}, 0)",
        formula=lambda x: sympy.besselj(0, x),
        bounds=intervals.j0,
        dimension="any",
        shape="turning",
        notation=("J", "0"),
    ),
    "j1": _function(
        lambda y, x: apply("-", apply("j0", x), apply("/", y, x)),
        value=lambda x: float(special.j1(x)),
        numpy="special.j1({})",
        numba="special.j1({}, 0)",
        formula=lambda x: sympy.besselj(1, x),
        bounds=intervals.near_chord(special.j1, curvature=0.5, size=0.582),
        dimension="any",
        shape="turning",
        notation=("J", "1"),
    ),
    "i0": _function(
        lambda y, x: apply("i1", x),
        value=lambda x: float(special.i0(x)),
        numpy="special.i0({})",
        numba="special.i0({}, 0)",
        formula=lambda x: sympy.besseli(0, x),
        bounds=lambda x: monotone(special.i0)(intervals.absolute(x)),
        dimension="pure",
        shape="turning explosive",
        notation=("I", "0"),
    ),
    "i1": _function(
        lambda y, x: choose(apply("==", x, 0), 0.5, apply("-", apply("i0", x), apply("/", y, x))),
        value=lambda x: float(special.i1(x)),
        numpy="special.i1({})",
        numba="special.i1({}, 0)",
        formula=lambda x: sympy.besseli(1, x),
        bounds=monotone(special.i1),
        dimension="pure",
        shape="explosive",
        notation=("I", "1"),
    ),
    "gamma": _function(
        lambda y, x: apply("*", y, _digamma(x)),
        value=_overflowing(math.gamma),
        numpy="special.gamma({})",
        numba="math.gamma({})",
        formula=sympy.gamma,
        bounds=intervals.gamma,
        dimension="pure",
        shape="turning explosive",
        notation=("Gamma",),
        lowering=lowering.gamma,
    ),
    "lambertw": _function(
        lambda y, x: apply("/", apply("exp", apply("neg", y)), apply("+", 1, y)),
        value=_lambertw,
        numpy="",
        numba="",
        formula=lambda x: sympy.LambertW(x),
        bounds=monotone(lambda x: np.fmax(special.lambertw(x).real, -1.0), -1 / math.e),
        dimension="pure",
        shape="monotone",
        notation=("W", "0"),
        has_vertical_tangent=True,
        lowering=lowering.lambertw,
    ),
    "owens_t": _function(
        lambda y, h, a: apply("*", _normal_density(h), apply("-", apply("qfunc", apply("*", h, a)), 0.5)),
        _owens_t_partial_in_a,
        value=lambda h, a: float(special.owens_t(h, a)),
        numpy="special.owens_t({}, {})",
        numba="special.owens_t({}, {}, 0)",
        formula=_owens_t_formula,
        bounds=intervals.owens_t,
        dimension="any",
        shape="turning",
        notation=("T",),
    ),
    "qfunc": _function(
        lambda y, x: apply("neg", _normal_density(x)),
        value=lambda x: math.erfc(x / math.sqrt(2)) / 2,
        numpy="0.5 * special.erfc({} / 2**0.5)",
        numba="0.5 * math.erfc({} / 2**0.5)",
        formula=lambda x: sympy.erfc(x / sympy.sqrt(2)) / 2,
        bounds=monotone(lambda x: special.ndtr(-x)),
        dimension="any",
        shape="sigmoid",
        notation=("Q",),
    ),
    "qfuncinv": _function(
        lambda y, x: apply("/", -1, _normal_density(y)),
        value=lambda p: -float(special.ndtri(p)),
        numpy="-special.ndtri({})",
        numba="-special.ndtri({}, 0)",
        formula=lambda p: sympy.sqrt(2) * sympy.erfinv(1 - 2 * p),
        bounds=monotone(lambda p: -special.ndtri(p), 0, 1),
        dimension="any",
        shape="monotone",
    ),
    "to_dB": _function(
        _to_decibels_partial,
        value=lambda x: 10 * _log10(x),
        numpy="10.0 * np.log10({})",
        numba="10.0 * math.log10({})",
        formula=lambda x: 10 * sympy.log(x) / sympy.log(10),
        bounds=monotone(lambda x: 10 * np.log10(x), 0),
        dimension="decibels",
        shape="monotone",
    ),
    "from_dB": _function(
        _from_decibels_partial,
        value=lambda x: _power_of_ten(x / 10),
        numpy="np.power(10.0, {} / 10.0)",
        numba="math.pow(10.0, {} / 10.0)",
        formula=lambda x: 10 ** (x / 10),
        bounds=monotone(lambda x: np.power(10.0, x / 10)),
        dimension="any",
        shape="explosive",
    ),
    "to_dBm": _function(
        _to_decibels_partial,
        value=lambda x: 10 * _log10(x * 1000),
        numpy="10.0 * np.log10({} * 1000.0)",
        numba="10.0 * math.log10({} * 1000.0)",
        formula=lambda x: 10 * sympy.log(x) / sympy.log(10) + 30,
        bounds=monotone(lambda x: 10 * np.log10(x) + 30, 0),
        dimension="decibels",
        shape="monotone",
    ),
    "from_dBm": _function(
        _from_decibels_partial,
        value=lambda x: _power_of_ten((x - 30) / 10),
        numpy="np.power(10.0, ({} - 30.0) / 10.0)",
        numba="math.pow(10.0, ({} - 30.0) / 10.0)",
        formula=lambda x: 10 ** (x / 10 - 3),
        bounds=monotone(lambda x: np.power(10.0, (x - 30) / 10)),
        dimension="power",
        shape="explosive",
    ),
    "linear": _function(
        lambda y, x: 1,
        value=float,
        numpy="{}",
        numba="{}",
        formula=lambda x: x,
        bounds=lambda x: x,
        dimension="same",
        shape="monotone",
        lowering=lambda node: node.args[0],
    ),
}
register(FUNCTIONS)
