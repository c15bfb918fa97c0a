"""Formulas in LaTeX. They need amsmath and amssymb, and no other package."""

import re
import unicodedata
from collections.abc import Collection, Sequence

from mdpkit.inspection.marks import GREEK, RELATION, Piece
from mdpkit.inspection.typeset import Typesetter

_SIGNS = {
    **{sign: f" {sign} " for sign in "=+-<>"},
    **{"*": r" \cdot ", "neg": "-", "times": r" \times ", "==": " = ", "!=": r" \neq ", "<=": r" \leq ", ",": ", "},
    **{">=": r" \geq ", "~": r" \sim ", "approx": r" \approx ", "in": r" \in ", "mod": r" \bmod ", "not": r"\lnot "},
    **{
        "and": r" \land ",
        "or": r" \lor ",
        "xor": r" \oplus ",
        "implies": r" \Rightarrow ",
        "iff": r" \Leftrightarrow ",
    },
    **{"with": r" \text{ w.p. } ", "for": r", \quad ", "pi": r"\pi ", "inf": r"\infty ", "e": r"\mathrm{e}"},
    **{"dots": r"\dots ", "real": r"\mathbb{R}", "int": r"\mathbb{Z}", "partial": r"\partial "},
    **{"indicator": r"\mathbf{1}", "mean": r"\mathbb{E}", "maximise": r"\max_{\text{policy}} \; "},
    **{"minimise": r"\min_{\text{policy}} \; ", "complex": r"\mathbb{C}", "j": r"\mathrm{j}", "eye": r"\mathbf{I}"},
    **{"@": r" \, ", "hadamard": r" \odot ", "becomes": r" \gets ", "where": r" \text{ where } "},
    "until": r" \text{ until } ",
    "limit": r"\lim_{@ \to \infty} ",
    "long run": r"\lim_{@ \to \infty} \frac{1}{@} \, ",
}
_FENCES = {
    "(": ("(", ")"),
    "[": ("[", "]"),
    "{": (r"\{", r"\}"),
    "abs": (r"\lvert ", r"\rvert "),
    "norm": (r"\lVert ", r"\rVert "),
    "floor": (r"\lfloor ", r"\rfloor "),
    "ceil": (r"\lceil ", r"\rceil "),
}
_BIG = {"sum": r"\sum", "prod": r"\prod", "min": r"\min", "max": r"\max", "any": r"\bigvee", "all": r"\bigwedge"}
_BIG |= {"argmin": r"\operatorname*{arg\,min}", "argmax": r"\operatorname*{arg\,max}"}
_BIG["root"] = r"\operatorname*{root}"
_TALL = (r"\frac", r"\begin", r"\sum", r"\prod", r"\sqrt", r"\left", "^")
_LATIN_TWINS = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
_MATH = {
    **{letter: f"\\{name}" for name, letter in GREEK.items() if name.lower() != "lamda"},
    **_LATIN_TWINS,
    **{"µ": r"\mu", "ς": r"\varsigma", "ϵ": r"\epsilon", "ϕ": r"\phi", "ϑ": r"\vartheta", "ℓ": r"\ell", "∞": r"\infty"},
    **{"≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "×": r"\times", "·": r"\cdot", "±": r"\pm", "−": "-"},
    **{"→": r"\to", "∈": r"\in", "√": r"\surd", "°": r"{}^\circ", "²": "{}^2", "³": "{}^3", "′": "{}'"},
}
_ESCAPES = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    **{"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\textasciigrave{}"},
    **{'"': "''", "“": "``", "”": "''", "‘": "`", "’": "'", "–": "--", "—": "---", "…": r"\dots{}", "ß": r"\ss{}"},
    **{"ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "Æ": r"\AE{}", "ł": r"\l{}", "Ł": r"\L{}"},
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327", "`'^~=u.\"rvc", strict=True))
_MATH_ACCENTS = {"\u0302": r"\hat", "\u0303": r"\tilde", "\u0304": r"\bar", "\u0307": r"\dot"}


def _letter(letter: str) -> str:
    if letter in _ESCAPES or letter in _MATH:
        return _ESCAPES.get(letter) or rf"\ensuremath{{{_MATH[letter]}}}"
    if not letter.isprintable():
        return " "
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and all(mark in _ACCENTS for mark in marks):
        for mark in marks:
            base = f"\\{_ACCENTS[mark]}{{{base}}}"
        return base
    return rf"\texttt{{\textless U+{ord(letter):04X}\textgreater}}"


def escaped(text: str) -> str:
    """Any text as itself. A letter that pdflatex has no font for, such as a Chinese one, becomes its code point."""
    return "".join(map(_letter, text)).replace("--", "-{}-") if "--" in text else "".join(map(_letter, text))


class Latex(Typesetter):
    """`for_browser` leaves Unicode letters as they are, and uses only what MathJax and KaTeX know."""

    def __init__(self, names: Collection[str] = (), for_browser: bool = False) -> None:
        super().__init__(names)
        self._for_browser = for_browser

    def beside(self, *parts: str) -> str:
        return "".join(parts)

    def sign(self, name: str) -> str:
        return _SIGNS[name]

    def _letters(self, text: str) -> str:
        """The letters, digits and underscores of a name, in math mode."""
        found = []
        for letter in text:
            if letter in _MATH or letter == "_":
                found.append(f"{{{_MATH[letter]}}}" if letter in _MATH else r"\_")
            elif letter in _MATH_ACCENTS and found:
                found[-1] = f"{_MATH_ACCENTS[letter]}{{{found[-1]}}}{{}}"
            elif letter in "#$%&{}^~\\":  # the name of a `prev` is its text
                found.append(rf"\text{{{_ESCAPES[letter]}}}")
            elif letter.isascii():
                found.append(r"\ " if letter == " " else letter)
            else:
                found.append(rf"\text{{{letter if self._for_browser else _letter(letter)}}}")
        return "".join(found)

    def _short(self, text: str) -> str:
        return self._letters(text) if len(text) == 1 or text.isdigit() else self.word(text)

    def name(self, name: str, index: str = "") -> str:
        base, subscript = self.spelling(name.removesuffix("'"))
        if (parts := re.fullmatch(r"([^\W\d_]{2,})_([^\W_])", base)) and parts[1] not in GREEK:
            base, subscript = parts.groups()
        lowered = ", ".join(filter(None, [subscript and self._short(GREEK.get(subscript, subscript)), index]))
        return self._short(base) + "'" * name.endswith("'") + (f"_{{{lowered}}}" if lowered else "")

    def word(self, text: str) -> str:
        return rf"\mathrm{{{self._letters(text)}}}"

    def prose(self, text: str) -> str:
        plain = "".join(letter if letter.isalnum() or letter in " .,()/×…-" else " " for letter in text)
        return rf"\text{{{plain if self._for_browser else escaped(text)}}}"

    def function(self, name: str, subscript: str = "") -> str:
        head = self._letters(name) if len(name) == 1 else rf"\operatorname{{{self._letters(name)}}}"
        return head + (f"_{{{subscript}}}" if subscript else "")

    def quantity(self, digits: str, unit: str) -> str:
        return rf"{digits}\,{self.word('µ' + unit[1:] if unit.startswith('u') else unit)}" if unit else digits

    def fenced(self, fence: str, text: str) -> str:
        left, right = _FENCES[fence]
        if any(mark in text for mark in _TALL):
            return rf"\mathopen{{}}\left{left}{text}\right{right}"
        return left + text + right

    def fraction(self, top: Piece, bottom: Piece) -> str:
        return rf"\frac{{{top.text}}}{{{bottom.text}}}"

    def power(self, base: str, exponent: str) -> str:
        return f"{{{base}}}^{{{exponent}}}" if "'" in base else f"{base}^{{{exponent}}}"

    def marked(self, base: str, mark: str) -> str:
        return self.power(base, mark if mark == "*" else rf"\mathsf{{{mark}}}")

    def lowered(self, base: str, index: str) -> str:
        return f"{{{base}}}_{{{index}}}"

    def root(self, piece: Piece) -> str:
        return rf"\sqrt{{{piece.text}}}"

    def started(self, text: str) -> str:
        return f"{text}^{{(0)}}"

    def cases(self, rows: Sequence[tuple[str, str | None]]) -> Piece:
        lines = [f"{{{v}}} & " + (r"\text{otherwise}" if test is None else rf"\text{{if }} {test}") for v, test in rows]
        return Piece(r"\begin{cases} " + r" \\ ".join(lines) + r" \end{cases}", RELATION)

    def big(self, operation: str, under: Sequence[str], over: str) -> str:
        stacked = r"\substack{" + r" \\ ".join(f"{{{line}}}" for line in under) + "}" if under[1:] else under[0]
        return f"{_BIG[operation]}_{{{stacked}}}" + (f"^{{{over}}} " if over else " ")
