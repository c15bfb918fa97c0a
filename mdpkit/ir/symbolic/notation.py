"""What mathematics writes and sympy has no class for, and sympy nodes built without its slow rewriting."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from sympy.core.symbol import Str
from sympy.functions.elementary.piecewise import ExprCondPair

Formula = Any  # a sympy expression, condition or set


class Member(sympy.Symbol):
    """One of a model's symbols, such as `idle`. Two different ones are never equal."""

    def _eval_Eq(self, other: Formula) -> Formula:
        if isinstance(other, sympy.Symbol) and other.name == self.name:
            return sympy.true
        return sympy.false if isinstance(other, Member) else None


class Quantity(sympy.Symbol):
    """A number with its unit, as in `2 mW`."""


class Shown(sympy.Expr):
    """Notation of some `kind`, for display alone."""

    is_commutative = True
    is_number = False

    @staticmethod
    def of(kind: str, *parts: Formula) -> Shown:
        return Shown(Str(kind), *[Str(part) if isinstance(part, str) else part for part in parts])

    @property
    def kind(self) -> str:
        return self.args[0].name

    @property
    def parts(self) -> tuple[Formula, ...]:
        return self.args[1:]


@dataclass(frozen=True)
class Statement:
    """One line of mathematics: formulas with a sign between each two. `ranges` say what its indexes run over."""

    name: str
    sides: tuple[Formula, ...]
    signs: tuple[str, ...] = ()  # each is =, ~, in, <=, >= or approx
    description: str = ""
    ranges: tuple[Formula, ...] = ()
    where: tuple[Statement, ...] = ()  # the local names of a def
    defines: bool = True  # otherwise its left side is a formula too, as in `d[1] = 5`


def number(value: bool | int | float | complex) -> Formula:
    if isinstance(value, complex):
        return ordered_sum([number(value.real), ordered_product([number(value.imag), sympy.I])])
    if isinstance(value, bool):
        return sympy.true if value else sympy.false
    if isinstance(value, int) or (abs(value) < 1e6 and value == int(value)):
        return sympy.Integer(int(value))
    return sympy.pi if value == math.pi else sympy.Float(value)


def cases(pairs: Sequence[tuple[Formula, Formula]], otherwise: Formula) -> Formula:
    """Piecewise's own constructor multiplies out every Piecewise within a condition, which takes exponential time."""
    kept = []
    for value, test in pairs:
        if test is sympy.true:
            otherwise = value
            break
        if test is not sympy.false:
            kept.append((value, test))
    while kept and kept[-1][0] == otherwise:
        kept.pop()
    if not kept:
        return otherwise
    kept += otherwise.args if isinstance(otherwise, sympy.Piecewise) else [(otherwise, sympy.true)]
    return sympy.Basic.__new__(sympy.Piecewise, *[sympy.Basic.__new__(ExprCondPair, *pair) for pair in kept])


def ordered_sum(terms: Sequence[Formula]) -> Formula:
    """A sum that keeps the order in which it was written."""
    flat = [part for term in terms for part in sympy.Add.make_args(term) if part != 0]
    return sympy.Add(*flat, evaluate=False)


def ordered_product(factors: Sequence[Formula]) -> Formula:
    flat = [part for factor in factors for part in sympy.Mul.make_args(factor) if part != 1]
    return sympy.S.Zero if any(part == 0 for part in flat) else sympy.Mul(*flat, evaluate=False)


def over(kind: type, term: Formula, ends: Sequence[tuple[Formula, ...]]) -> Formula:
    """A Sum or a Product, whose own constructors would multiply out every Piecewise in the term."""
    built = sympy.Expr.__new__(kind, term, *[sympy.Tuple(*limit) for limit in ends])
    built.is_commutative = True
    return built


class _Both(sympy.And):
    args = property(lambda self: self._args)


class _Either(sympy.Or):
    args = property(lambda self: self._args)


def _junction(kind: Any, deciding: Formula, tests: Sequence[Formula]) -> Formula:
    """sympy's own would sort the tests, which loses the author's order and walks each of them in full."""
    flat = [part for test in tests for part in (test.args if isinstance(test, kind) else [test])]
    kept = list(dict.fromkeys(test for test in flat if test is not ~deciding))
    if any(test is deciding for test in kept):
        return deciding
    if len(kept) < 2:
        return kept[0] if kept else ~deciding
    built = sympy.Basic.__new__(kind, *kept)
    built._argset = frozenset(kept)
    return built


def both(*tests: Formula) -> Formula:
    return _junction(_Both, sympy.false, tests)


def either(*tests: Formula) -> Formula:
    return _junction(_Either, sympy.true, tests)


def negated(test: Formula) -> Formula:
    return test.negated if isinstance(test, sympy.core.relational.Relational) else sympy.Not(test)
