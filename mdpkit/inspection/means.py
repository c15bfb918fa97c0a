"""Holds a closed-form mean to the numbers, and differentiates a mean with or without one."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np
import sympy

from mdpkit._support import units
from mdpkit.errors import MdpkitError, Unsuited
from mdpkit.inspection.numeric import Estimate, NeedsMore, mean_of
from mdpkit.inspection.symbolic import WrittenConverter
from mdpkit.inspection.written import Written, pinned
from mdpkit.ir.analysis.derivative import Derivative
from mdpkit.ir.expressions.build import constant_for
from mdpkit.ir.expressions.graph import declared_name, names_read, unnamed
from mdpkit.ir.expressions.nodes import Const, Input, Named, Node
from mdpkit.ir.symbolic.converter import Style
from mdpkit.ir.symbolic.notation import Formula
from mdpkit.ir.symbolic.operations import Operations
from mdpkit.ir.symbolic.work_limit import WorkLimitExceeded, limited
from mdpkit.ir.types import FiniteSet, Kind, ends_of

POSITIVE = ({"positive": True}, {"nonnegative": True})
_TRIALS = 3


def _leaves(written: Written, node: Node) -> dict[str, Node]:
    params = [name for name in sorted(names_read(node)) if written.keyword(name) == "param"]
    inputs = sorted(node.inputs, key=declared_name)
    return {name: unnamed(written.find(name)) for name in params} | {declared_name(leaf): leaf for leaf in inputs}


def _least(leaf: Node) -> float:
    if not isinstance(leaf, Input):
        return leaf.value if isinstance(leaf, Const) else leaf.values.min()
    return ends_of(leaf.domain)[0]


def signs(written: Written, node: Node) -> dict[str, dict[str, bool]]:
    """What sympy may assume of each name: a variable keeps to its type, and a param to the sign that it has."""
    least = {n: _least(leaf) for n, leaf in _leaves(written, node).items() if leaf.type.kind in (Kind.INT, Kind.REAL)}
    return {name: POSITIVE[0] if x > 0 else POSITIVE[1] if x == 0 else {"real": True} for name, x in least.items()}


def _some_value(variable: Input, generator: np.random.Generator) -> Node:
    domain = variable.domain
    if isinstance(domain, FiniteSet):
        values = np.array([domain.member(at) for at in generator.integers(len(domain), size=variable.size)])
    else:
        low = domain.low if math.isfinite(domain.low) else min(domain.high, 2) - 4
        values = generator.uniform(low, domain.high if math.isfinite(domain.high) else low + 4, variable.size)
    return constant_for(variable, values)


def verify(written: Written, node: Node, mean: Formula, indices: list[Formula]) -> None:
    """sympy's integrals are sometimes wrong, so this raises `WorkLimitExceeded` unless quadrature agrees."""
    generator = np.random.default_rng(0)
    leaves = _leaves(written, node)
    agreed = 0
    convert = WrittenConverter(written, Style(lambda _: True, Operations(stock=True), values=True))
    first = [convert.constant(axis.member(0), axis.kind) for axis in node.axes]
    for _ in range(4 * _TRIALS):
        point = {name: _some_value(leaf, generator) for name, leaf in leaves.items() if isinstance(leaf, Input)}
        known = {name: Named(point.get(name, leaf), name, "given") for name, leaf in leaves.items()}
        with suppress(MdpkitError, NeedsMore, TypeError, ValueError, KeyError):
            wanted = mean_of(written, pinned(node, point))
            with limited():
                found = mean.xreplace(dict(zip(indices, first, strict=True)))
                found = found.xreplace({sympy.Symbol(n): convert(v) for n, v in known.items() if not v.axes})
                elements = found.atoms(sympy.Indexed)
                found = found.xreplace({e: convert.element(known[e.base.name], list(e.indices)) for e in elements})
                value = float(found.evalf(30))
            if math.isfinite(value):
                if not math.isclose(value, wanted.values[0], rel_tol=1e-5, abs_tol=3 * wanted.error + 1e-13):
                    raise WorkLimitExceeded
                agreed += value != 0  # a branch that is plainly 0 shows little
        if agreed == _TRIALS or not point:
            break
    if not agreed and mean != 0:
        raise WorkLimitExceeded


def differentiated(formula: Formula, variable: Formula) -> Formula:
    elements = formula.atoms(sympy.Indexed)
    if isinstance(variable, sympy.Indexed) and any(
        element.base == variable.base and not all(index.is_number for index in element.indices) for element in elements
    ):
        raise WorkLimitExceeded  # such an element may or may not be the variable
    real = {leaf: sympy.Dummy(real=True) for leaf in elements | {variable}}
    derivative = formula.xreplace(real).diff(real[variable])
    derivative = derivative.replace(
        lambda part: isinstance(part, sympy.Subs | sympy.Derivative) and part.has(sympy.floor, sympy.ceiling),
        lambda _: sympy.S.Zero,
    )
    if derivative.has(sympy.Subs, sympy.Derivative, sympy.DiracDelta, sympy.re, sympy.im):
        raise WorkLimitExceeded
    return derivative.xreplace({dummy: leaf for leaf, dummy in real.items()})


def slope_by_differences(written: Written, name: str, given: Mapping[str, Node], derivative: Derivative) -> Estimate:
    """A mean moves with the place of a step and with the law of a draw, which no derivative inside it would see."""
    variable = derivative.name
    is_param = written.keyword(derivative.name) == "param"
    if not is_param and variable not in given:
        raise NeedsMore
    constant = unnamed(written.find(variable)) if is_param else given[variable]
    if constant.axes or not (is_param or derivative.variable.type.kind is Kind.REAL):
        raise Unsuited(
            f"without a closed form, a mean has a derivative only in one param or one real, not in `{variable}`"
        )

    def mean(x: float) -> Estimate:
        if not is_param:
            return mean_of(written, pinned(written.find(name), {**given, variable: Const(x)}))
        text = f"{units.from_si(x, constant.unit)!r} {constant.unit}" if constant.unit else f"linear({x!r})"
        moved = written.with_params({variable: text})
        return mean_of(moved, pinned(moved.find(name), given))

    x = float(constant.value)
    failures = []
    centre = mean_of(written, pinned(written.find(name), given))
    h = 1e-3 * (abs(x) or 1)
    for reach in (-1, 1), (1, 2), (-1, -2):  # one-sided at the end of a range
        try:
            coarse, fine = (_difference_quotient(mean, centre, x, width, reach) for width in (2 * h, h))
        except MdpkitError as failure:
            failures.append(failure)
            continue
        error = float(np.abs(fine - coarse).max()) / 3 + centre.error / h
        return Estimate(((4 * fine - coarse) / 3).tolist(), error, "finite differences")
    raise Unsuited(f"the model has no value on either side of this `{variable}`: {failures[0].message}")


def _difference_quotient(
    mean: Callable[[float], Estimate], centre: Estimate, x: float, h: float, reach: tuple[int, int]
) -> np.ndarray:
    """Of the parabola through three points."""
    a, b = reach
    near, far = (np.array(mean(x + steps * h).values) - np.array(centre.values) for steps in reach)
    return (near * b * b - far * a * a) / (a * b * (b - a) * h)


def sharpened(written: Written, closed_form: Formula, estimate: Estimate) -> Estimate:
    """The closed form's value, where it reads only params. Raises `WorkLimitExceeded` if the estimate refutes it."""
    names = [symbol.name for symbol in closed_form.free_symbols]
    if not estimate.error or len(estimate.values) > 1 or any(written.keyword(name) != "param" for name in names):
        return estimate
    convert = WrittenConverter(written, Style(operations=Operations(stock=True), values=True))
    try:
        with limited():
            value = float(closed_form.xreplace({sympy.Symbol(n): convert(written.find(n)) for n in names}).evalf(30))
    except (TypeError, ValueError):
        return estimate
    if not math.isfinite(value):
        return estimate
    if not math.isclose(value, estimate.values[0], rel_tol=1e-5, abs_tol=5 * estimate.error):
        raise WorkLimitExceeded
    return Estimate([value])
