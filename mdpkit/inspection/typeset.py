"""Decides how a formula is laid out: its order, its fractions and its brackets. A subclass supplies the `Marks`."""

from __future__ import annotations

from collections.abc import Sequence

import sympy
from sympy.core.relational import Relational
from sympy.logic.boolalg import Boolean
from sympy.printing.printer import Printer

from mdpkit._support import limits
from mdpkit.inspection.marks import AND, ATOM, IMPLIES, OR, POWER, PRODUCT, RELATION, SUM, Marks, Piece
from mdpkit.ir.records.operation import OPERATIONS
from mdpkit.ir.symbolic.notation import Formula, Quantity, Shown, Statement

_LOGIC = {
    sympy.And: ("and", AND),
    sympy.Or: ("or", OR),
    sympy.Implies: ("implies", IMPLIES),
    sympy.Equivalent: ("iff", IMPLIES),
    sympy.Xor: ("xor", IMPLIES),
}
_FENCES = {sympy.Abs: "abs", sympy.floor: "floor", sympy.ceiling: "ceil"}
# Each is a name, and perhaps a subscript.
_NOTATIONS = {name: record.notation for name, record in OPERATIONS.items() if record.notation}
_NOTATIONS |= {"Min": ("min",), "Max": ("max",), "Heaviside": ("step",)}
_NOTATIONS |= {"gamma": ("Gamma",), "beta": ("B",), "digamma": ("ψ",), "re": ("Re",), "im": ("Im",)}
_NOTATIONS |= {"trace": ("tr",), "logdet": ("ln det",), "singular_values": ("σ",)}
_RAISED_MARKS = {"herm": "H", "transpose": "T", "conj": "*"}


def _digits(size: float) -> str:
    short = f"{size:.6g}"
    return short if float(short) == size else f"{size:.12g}"


def _is_negative(term: Formula) -> bool:
    return sum(bool(part.is_Number and part.is_extended_negative) for part in sympy.Mul.make_args(term)) % 2 == 1


class Typesetter(Marks, Printer):
    def formula(self, formula: Formula) -> str:
        with limits.deep_recursion():
            return self._print(formula).text

    def statement(self, statement: Statement) -> str:
        parts = [self.formula(statement.sides[0])]
        for sign, side in zip(statement.signs, statement.sides[1:], strict=True):
            is_test = isinstance(side, Boolean) and side.args and not (isinstance(side, Relational) and _is_held(side))
            parts += [self.sign(sign), self.fenced("(", self.formula(side)) if is_test else self.formula(side)]
        if statement.ranges:
            parts += [self.sign("for"), self._listed(statement.ranges)]
        if statement.where:
            parts += [self.sign("where"), self._joined(",", list(map(self.statement, statement.where)))]
        return self.beside(*parts)

    def _at(self, formula: Formula, level: int) -> str:
        return self._at_least(self._print(formula), level)

    def _listed(self, formulas: Sequence[Formula]) -> str:
        return self._joined(",", [self._print(formula).text for formula in formulas])

    def _call(self, head: str, arguments: Sequence[Formula]) -> Piece:
        return Piece(self.beside(head, self.fenced("(", self._listed(arguments))))

    def _print_Shown(self, formula: Shown) -> Piece:
        return self._shown(formula.kind, *formula.parts)

    def _print_Member(self, formula: Formula) -> Piece:
        return Piece(self.word(formula.name))

    _print_Str = _print_Member

    def _print_Quantity(self, formula: Quantity) -> Piece:
        digits, _, unit = formula.name.partition(" ")
        return Piece(self.quantity(self._decimal(digits.lstrip("-"), digits[0] == "-").text, unit), PRODUCT - 1)

    def _print_Symbol(self, formula: Formula) -> Piece:
        return Piece(self.name(formula.name))

    def _print_Indexed(self, formula: Formula) -> Piece:
        return Piece(self.name(formula.base.name, self._listed(formula.indices)))

    def _print_Add(self, formula: Formula) -> Piece:
        return self._sum(formula.args)

    def _print_Mul(self, formula: Formula) -> Piece:
        return self._atom(formula) if formula.is_Integer else self._product(sympy.Mul.make_args(formula))

    _print_Rational = _print_Mul

    def _print_Pow(self, formula: Formula) -> Piece:
        return self._product([formula]) if _is_inverse(formula) else self._power(*formula.args)

    def _print_Piecewise(self, formula: Formula) -> Piece:
        if [value for value, _ in formula.args] == [1, 0]:
            return self._shown("indicator", formula.args[0][1])
        return self.cases(
            [(self._print(v).text, None if c is sympy.true else self._print(c).text) for v, c in formula.args]
        )

    def _print_ExprWithIntLimits(self, formula: Formula) -> Piece:
        ranges = [Shown.of("in", index, Shown.of("range", *ends)) for index, *ends in formula.limits]
        return self._reduction(
            "sum" if isinstance(formula, sympy.Sum) else "prod", formula.function, sympy.true, *ranges
        )

    def _print_AppliedUndef(self, formula: Formula) -> Piece:
        return self._call(self.name(formula.name), formula.args)

    def _print_Not(self, formula: Formula) -> Piece:
        return Piece(self.beside(self.sign("not"), self._at(formula.args[0], SUM)), RELATION)

    def _print_int(self, value: int) -> Piece:
        return self._atom(sympy.Integer(value))

    def emptyPrinter(self, formula: Formula) -> Piece:
        return self._compound(formula) if formula.args else self._atom(formula)

    def _atom(self, formula: Formula) -> Piece:
        if formula.is_Integer or formula.is_Float:
            digits = str(abs(formula)) if formula.is_Integer else _digits(abs(float(formula)))
            return self._decimal(digits, bool(formula < 0))
        signs = {sympy.pi: "pi", sympy.oo: "inf", sympy.E: "e", sympy.I: "j"}
        if formula in signs or formula is -sympy.oo:
            text = self.sign(signs.get(formula, "inf"))
            return Piece(text) if formula in signs else Piece(self.sign("neg") + text, SUM)
        return Piece(self.word("undefined" if formula in (sympy.nan, sympy.zoo) else str(formula).lower()))

    def _decimal(self, digits: str, is_negative: bool) -> Piece:
        digits, _, exponent = digits.partition("e")
        piece = Piece(digits)
        if exponent:
            power = self.power("10", str(int(exponent)))
            piece = Piece(power, POWER) if digits == "1" else Piece(digits + self.sign("times") + power, PRODUCT)
        return Piece(self.sign("neg") + piece.text, SUM) if is_negative else piece

    def _print_Relational(self, test: Formula) -> Piece:
        if _is_held(test):
            held = self._print(test.lhs.parts[0])
            negated = self.beside(self.sign("not"), self._at(test.lhs.parts[0], SUM))
            return held if isinstance(test, sympy.Eq) else Piece(negated, RELATION)
        return Piece(self._joined(test.rel_op, [self._at(side, SUM) for side in test.args]), RELATION)

    def _compound(self, formula: Formula) -> Piece:
        kind = type(formula)
        name = type(formula).__name__
        if logic := next((entry for base, entry in _LOGIC.items() if isinstance(formula, base)), None):
            sign, level = logic
            return Piece(
                self._joined(sign, [self._at(part, AND if level == IMPLIES else RELATION) for part in formula.args]),
                level,
            )
        if kind in _FENCES:
            return Piece(self.fenced(_FENCES[kind], self._print(formula.args[0]).text))
        if kind is sympy.Mod:
            return Piece(self._joined("mod", [self._at(part, POWER) for part in formula.args]), RELATION)
        return self._call(self.function(*_NOTATIONS.get(name, [name])), formula.args)

    def _sum(self, terms: Sequence[Formula]) -> Piece:
        first = next((at for at, term in enumerate(terms) if not _is_negative(term)), 0)
        parts = [self._at(terms[first], SUM)]
        for term in (*terms[:first], *terms[first + 1 :]):
            if _is_negative(term):
                piece = self._product(sympy.Mul.make_args(term), is_signed=False)
                parts += [self.sign("-"), self._at_least(piece, PRODUCT)]
            else:
                parts += [self.sign("+"), self._at(term, SUM)]
        return Piece(self.beside(*parts), SUM)

    def _product(self, factors: Sequence[Formula], is_signed: bool = True) -> Piece:
        top = []
        bottom = []
        is_negative = False
        for factor in factors:
            if factor.is_Number and factor.is_extended_negative:
                factor = -factor
                is_negative = not is_negative
            if factor.is_Rational:
                top += [sympy.Integer(factor.p)] * (factor.p != 1)
                bottom += [sympy.Integer(factor.q)] * (factor.q != 1)
            elif _is_inverse(factor):
                bottom.append(factor.base if factor.exp == -1 else sympy.Pow(factor.base, -factor.exp, evaluate=False))
            else:
                top.append(factor)
        piece = self._factors(top)
        if bottom:
            piece = Piece(self.fraction(piece, self._factors(bottom)), PRODUCT)
        if not (is_negative and is_signed):
            return piece
        return Piece(self.beside(self.sign("neg"), self._at_least(piece, PRODUCT)), SUM)

    def _factors(self, factors: Sequence[Formula]) -> Piece:
        if len(factors) < 2:
            return self._print(factors[0]) if factors else Piece("1")
        pieces = [
            self._print(f).text if isinstance(f, Quantity) and f.name[0] != "-" else self._at(f, PRODUCT)
            for f in factors
        ]
        return Piece(self._joined("*", pieces), PRODUCT)

    def _power(self, base: Formula, exponent: Formula) -> Piece:
        if exponent == sympy.S.Half:
            return Piece(self.root(self._print(base)), POWER)
        return Piece(self.power(self._at(base, ATOM), self._print(exponent).text), POWER)

    def _shown(self, kind: str, *parts: Formula) -> Piece:
        match kind:
            case "call":
                return self._call(self.name(parts[0].name), parts[1:])
            case "clause":
                return Piece(self.beside(self.prose(f"{parts[0].name} "), self._listed(parts[1:])), IMPLIES)
            case "law":
                return self._call(self.word(parts[0].name), parts[1:])
            case "named" | "in":
                return Piece(
                    self._joined("=" if kind == "named" else "in", [self._print(p).text for p in parts]), RELATION
                )
            case "words":
                return Piece(self.prose(parts[0].name))
            case "holds":
                return self._print(parts[0])
            case "indicator" | "mean":
                return Piece(self.beside(self.sign(kind), self.fenced("[", self._print(parts[0]).text)))
            case "list" | "interval" | "members":
                return Piece(self.fenced("{" if kind == "members" else "[", self._listed(parts)))
            case "range":
                texts = [self._print(part).text for part in parts]
                return Piece(self.fenced("{", self._joined(",", [*texts[:-1], self.sign("dots"), texts[-1]])))
            case "set":
                return Piece(self.sign(parts[0].name))
            case "table" | "table over":
                return self._table(parts, kind == "table over")
            case "over":
                return self._reduction(parts[0].name, *parts[1:])
            case "start":
                return Piece(self.started(self._print(parts[0]).text))
            case "derivative":
                top, bottom = (Piece(self.beside(self.sign("partial"), self._at(part, POWER))) for part in parts)
                return Piece(self.fraction(top, bottom), PRODUCT)
            case "long run" | "limit":  # the sign has an @ for the number of steps
                limit = self.sign(kind).replace("@", self._print(parts[1]).text)
                return Piece(self.beside(limit, self._print(parts[0]).text), PRODUCT)
            case "maximise" | "minimise":
                return Piece(self.beside(self.sign(kind), self._print(parts[0]).text), PRODUCT)
            case "qfuncinv":
                return self._call(self.power(self.function("Q"), "-1"), parts)
        return self._of_arrays(kind, *parts)

    def _of_arrays(self, kind: str, *parts: Formula) -> Piece:
        match kind:
            case "@" | "hadamard":
                levels = [PRODUCT if isinstance(part, Shown) and part.kind == kind else POWER for part in parts]
                return Piece(self._joined(kind, list(map(self._at, parts, levels))), PRODUCT)
            case "herm" | "transpose" | "conj":
                return Piece(self.marked(self._at(parts[0], ATOM), _RAISED_MARKS[kind]), POWER)
            case "inv":
                return Piece(self.power(self._at(parts[0], ATOM), "-1"), POWER)
            case "solve":
                return self._of_arrays("@", Shown.of("inv", parts[0]), parts[1])
            case "abs" | "norm":
                return Piece(self.fenced(kind, self._print(parts[0]).text))
            case "abs2":
                return Piece(self.power(self._of_arrays("abs", *parts).text, "2"), POWER)
            case "eye":
                return Piece(self.sign(kind))
            case "element":
                return Piece(self.lowered(self._at(parts[0], ATOM), self._listed(parts[1:])))
            case "array":
                return Piece(
                    self.fenced("[", self._joined("for", [self._print(parts[0]).text, self._listed(parts[1:])]))
                )
            case "iterate":
                return self._iteration(*parts)
        return self._call(self.function(*_NOTATIONS.get(kind, [kind])), parts)

    def _iteration(self, result: Formula, rounds: Formula, *parts: Formula) -> Piece:
        """`parts` has each variable, with its start and its next value; and last the test of an `until`."""
        texts = [self._print(part).text for part in parts]
        firsts = range(0, len(texts) - 2, 3)
        starts = [self._joined("=", [self.started(texts[at]), texts[at + 1]]) for at in firsts]
        updates = [self._joined("becomes", [texts[at], texts[at + 2]]) for at in firsts]
        steps = self._joined("until", [self._joined(",", [*starts, *updates]), *texts[3 * len(firsts) :]])
        last = self.power(self._print(result).text, self.fenced("(", self._print(rounds).text))
        return Piece(self.fenced("(", self._joined("where", [last, steps])))

    def _table(self, parts: Sequence[Formula], has_loop: bool) -> Piece:
        entries = parts[:2] if has_loop else parts
        texts = [self._at(part, RELATION) for part in entries]
        rows = [self._joined("with", texts[first : first + 2]) for first in range(0, len(texts), 2)]
        if has_loop:
            conditions = [*parts[3:], *([] if parts[2] is sympy.true else [parts[2]])]
            rows = [self._joined("for", [rows[0], self._listed(conditions)])]
        return Piece(self.fenced("{", self._joined(",", rows)))

    def _reduction(self, operation: str, body: Formula, keep: Formula, *ranges: Formula) -> Piece:
        under = [self._print(part).text for part in ranges]
        over = ""
        members = ranges[0].parts[1]
        is_run = isinstance(members, Shown) and members.kind == "range" and len(members.parts) == 2
        if is_run and len(ranges) == 1 and operation in ("sum", "prod"):
            under = [self._joined("=", [self._print(part).text for part in (ranges[0].parts[0], members.parts[0])])]
            over = self._print(members.parts[1]).text
        under += [] if keep is sympy.true else [self._print(keep).text]
        term = self._at(body, RELATION if operation in ("any", "all") else PRODUCT)
        return Piece(
            self.beside(self.big(operation, under, over), term), IMPLIES if operation in ("any", "all") else RELATION
        )


def _is_inverse(factor: Formula) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Number and factor.exp.is_negative)


def _is_held(test: Formula) -> bool:
    return isinstance(test.lhs, Shown) and test.lhs.kind == "holds"
