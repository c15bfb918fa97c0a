"""Formulas in Unicode, for a terminal."""

import textwrap
from collections.abc import Collection, Sequence
from dataclasses import replace

import sympy
from rich.cells import cell_len

from mdpkit.inspection.marks import ATOM, POWER, PRODUCT, RELATION, Piece
from mdpkit.inspection.typeset import Typesetter
from mdpkit.ir.symbolic.notation import Statement

_SIGNS = {
    **{sign: f" {sign} " for sign in ("=", "+", "<", ">", "~", "mod", "and", "or", "xor")},
    **{"-": " − ", "*": "·", "neg": "−", "times": "×", "==": " = ", "!=": " ≠ ", "<=": " ≤ ", ">=": " ≥ ", ",": ", "},
    **{"approx": " ≈ ", "in": " ∈ ", "implies": " ⇒ ", "iff": " ⇔ ", "not": "not ", "with": ": ", "for": "  for "},
    **{"pi": "π", "inf": "∞", "e": "exp(1)", "dots": "…", "real": "ℝ", "int": "ℤ", "partial": "∂"},
    **{"indicator": "𝟙", "mean": "E", "maximise": "maximise ", "long run": "lim[@ → ∞] 1/@·"},
    **{"minimise": "minimise ", "complex": "ℂ", "j": "j", "eye": "I", "@": " ", "hadamard": " ⊙ "},
    **{"becomes": " ← ", "where": " where ", "until": " until ", "limit": "lim[@ → ∞] "},
}
_FENCES = {"(": "()", "[": "[]", "{": "{}", "abs": "||", "norm": "‖‖", "floor": "⌊⌋", "ceil": "⌈⌉"}
_TALL = {"(": "⎛⎜⎝⎞⎟⎠", "[": "⎡⎢⎣⎤⎥⎦", "{": "⎧⎪⎩⎫⎪⎭", "abs": "││││││", "floor": "⎢⎢⎣⎥⎥⎦", "ceil": "⎡⎢⎢⎤⎥⎥"}
_TALL["norm"] = "║" * 6
_MARKS = {"H": "ᴴ", "T": "ᵀ", "*": "*"}
_BIG = {"sum": "Σ", "prod": "Π", "any": "∃", "all": "∀"}
_LOWERED = dict(zip("0123456789aehijklmnoprstuvx", "₀₁₂₃₄₅₆₇₈₉ₐₑₕᵢⱼₖₗₘₙₒₚᵣₛₜᵤᵥₓ", strict=True))
_RAISED = dict(zip("0123456789-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁻", strict=True))


def printable(text: str) -> str:
    """A model's own text cannot move a terminal's cursor."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _column(ends: str, height: int) -> str:
    return "\n".join([ends[0], *ends[1] * (height - 2), ends[2]])


class Text(Typesetter):
    """Cases are stacked if `is_tall`. Otherwise every formula is one line."""

    def __init__(self, names: Collection[str] = (), is_tall: bool = False) -> None:
        super().__init__(names)
        self._names = names
        self._is_tall = is_tall

    def beside(self, *parts: str) -> str:
        if not any("\n" in part for part in parts):
            return "".join(parts)
        blocks = [part.split("\n") for part in parts]
        lines = [""] * max(map(len, blocks))
        for block in blocks:
            above = (len(lines) - 1) // 2 - (len(block) - 1) // 2
            width = max(map(cell_len, block))
            block = [""] * above + block + [""] * (len(lines) - len(block) - above)
            lines = [line + _padded(piece, width) for line, piece in zip(lines, block, strict=True)]
        return "\n".join(line.rstrip() if at != (len(lines) - 1) // 2 else line for at, line in enumerate(lines))

    def sign(self, name: str) -> str:
        return _SIGNS[name]

    def name(self, name: str, index: str = "") -> str:
        base, subscript = self.spelling(name.removesuffix("'"))
        text = self.function(base, subscript) + "′" * name.endswith("'")
        return self.beside(text, self.fenced("[", index)) if index else text

    def word(self, text: str) -> str:
        return printable(text)

    prose = word

    def function(self, name: str, subscript: str = "") -> str:
        if all(letter in _LOWERED for letter in subscript):
            return name + "".join(_LOWERED[letter] for letter in subscript)
        return f"{name}_{subscript}"

    def quantity(self, digits: str, unit: str) -> str:
        return f"{digits} {'µ' + unit[1:] if unit.startswith('u') else unit}".rstrip()

    def fenced(self, fence: str, text: str) -> str:
        if (height := text.count("\n") + 1) == 1:
            return _FENCES[fence][0] + text + _FENCES[fence][1]
        return self.beside(_column(_TALL[fence][:3], height), text, _column(_TALL[fence][3:], height))

    def fraction(self, top: Piece, bottom: Piece) -> str:
        sign = "/" if min(top.level, bottom.level) == ATOM else " / "
        return self.beside(self._at_least(top, PRODUCT), sign, self._at_least(bottom, POWER))

    def power(self, base: str, exponent: str) -> str:
        if all(letter in _RAISED for letter in exponent):
            return self.beside(base, "".join(_RAISED[letter] for letter in exponent))
        is_one_word = (exponent[0] == "(" and exponent[1:-1].isdigit()) or exponent.replace("_", "").replace(
            ".", ""
        ).isalnum()
        return self.beside(base, "^", exponent if is_one_word else self.fenced("(", exponent))

    def marked(self, base: str, mark: str) -> str:
        return self.beside(base, _MARKS[mark])

    def lowered(self, base: str, index: str) -> str:
        return self.beside(base, self.fenced("[", index))

    def root(self, piece: Piece) -> str:
        return self.beside("√", self._at_least(piece, ATOM))

    def started(self, text: str) -> str:
        return f"{text}(0)"

    def cases(self, rows: Sequence[tuple[str, str | None]]) -> Piece:
        tests = ["otherwise" if test is None else self.beside("if ", test) for _, test in rows]
        if not self._is_tall:
            return Piece("{" + "; ".join(f"{value} {test}" for (value, _), test in zip(rows, tests, strict=True)) + "}")
        width = max(cell_len(line) for value, _ in rows for line in value.split("\n")) + 3
        values = ["\n".join(_padded(line, width) for line in value.split("\n")) for value, _ in rows]
        lines = list(map(self.beside, values, tests))
        if len(lines) == 2 and not any("\n" in line for line in lines):
            lines.insert(1, "")  # for the point of the brace
        body = "\n".join(lines)
        brace = _column("⎧⎪⎩", height := body.count("\n") + 1).split("\n")
        brace[(height - 1) // 2] = "⎨"
        return Piece(self.beside("\n".join(brace), " ", body), RELATION)

    def outer_cases(self, statement: Statement) -> str:
        """The statement with its outermost cases stacked, and all within them on one line."""
        flat = Text(self._names)
        tall = Text(self._names, is_tall=True)
        rows = [
            (flat.formula(v), None if test is sympy.true else flat.formula(test)) for v, test in statement.sides[1].args
        ]
        head = flat.formula(statement.sides[0]) + flat.sign(statement.signs[0])
        return self.beside(head, tall.cases(rows).text, flat.statement(_rest(statement)))

    def big(self, operation: str, under: Sequence[str], over: str) -> str:
        parts = [self.beside(under[0], "…", over) if over else under[0], *under[1:]]
        return self.beside(_BIG.get(operation, operation), self.fenced("[", self._joined(",", parts)), " ")


def _rest(statement: Statement) -> Statement:
    """What follows the first formula on the right."""
    return replace(statement, sides=(sympy.Symbol(""), *statement.sides[2:]), signs=statement.signs[1:])


def fitted(statement: Statement, names: Collection[str], width: int, is_compact: bool = False) -> str:
    """In the first layout that fits the width, or else wrapped. A compact one is one line if it can be."""
    if statement.where:
        lines = [fitted(local, names, width - 8, is_compact) for local in statement.where]
        locals = textwrap.indent("\n".join(lines), " " * 8)
        return f"{fitted(replace(statement, where=()), names, width, is_compact)}\n  where {locals[8:]}"
    flat = Text(names)
    has_cases = len(statement.sides) > 1 and isinstance(statement.sides[1], sympy.Piecewise)
    layouts = [flat.statement] * (is_compact or not has_cases) + [flat.outer_cases] * has_cases
    for layout in (*layouts, Text(names, is_tall=True).statement):
        lines = [line.rstrip() for line in layout(statement).split("\n")]
        if max(map(cell_len, lines)) <= width:
            return "\n".join(lines)
    if not has_cases:
        return _wrapped(flat.statement(statement), width, "", "    ")
    head = flat.formula(statement.sides[0]) + flat.sign(statement.signs[0]).rstrip()
    rows = []
    for value, test in statement.sides[1].args:
        when = "otherwise" if test is sympy.true else f"if {flat.formula(test)}"
        rows.append(_wrapped(f"{when}:  {flat.formula(value)}", width, "  ⎪ ", "  ⎪     "))
    return "\n".join([head, *rows, *filter(None, [flat.statement(_rest(statement))])])


def _wrapped(text: str, width: int, first: str, later: str) -> str:
    return textwrap.fill(text, max(width, 30), initial_indent=first, subsequent_indent=later, break_on_hyphens=False)
