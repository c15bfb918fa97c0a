"""What a medium, such as a terminal or LaTeX, supplies to write a formula, and how a name is spelt in any."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

from sympy.printing.pretty.pretty_symbology import greek_unicode

IMPLIES, OR, AND, RELATION, SUM, PRODUCT, POWER, ATOM = range(8)
GREEK = {**greek_unicode, "lambda": "λ", "Lambda": "Λ", "sigma": "σ"}


class Piece(NamedTuple):
    text: str
    level: int = ATOM  # how tightly it binds


class Spelling(NamedTuple):
    base: str
    subscript: str = ""


def _spelling(name: str) -> Spelling:
    parts = re.fullmatch(r"([^\W\d_]+)(?:_([^\W_]+)|([0-9]+))?", name)
    if not parts or not (len(parts[1]) == 1 or parts[1] in GREEK):
        return Spelling(name)
    return Spelling(GREEK.get(parts[1]) or parts[1], parts[2] or parts[3] or "")


@lru_cache(maxsize=8)
def _clashing(names: tuple[str, ...]) -> set[str]:
    looks = Counter(map(_spelling, names))
    return {name for name in names if looks[_spelling(name)] > 1}


class Marks(ABC):
    """Of `names`, any two that would look alike, such as `N0` and `N_0`, keep their own spelling."""

    def __init__(self, names: Collection[str] = ()) -> None:
        super().__init__()
        self._clashing = _clashing(tuple(names))

    def spelling(self, name: str) -> Spelling:
        return Spelling(name) if name in self._clashing else _spelling(name)

    def _at_least(self, piece: Piece, level: int) -> str:
        return piece.text if piece.level >= level else self.fenced("(", piece.text)

    def _joined(self, sign: str, texts: Sequence[str]) -> str:
        return self.beside(*[part for text in texts for part in (self.sign(sign), text)][1:])

    @abstractmethod
    def beside(self, *parts: str) -> str: ...

    @abstractmethod
    def sign(self, name: str) -> str: ...

    @abstractmethod
    def name(self, name: str, index: str = "") -> str:
        """A declared name, which may be primed."""

    @abstractmethod
    def word(self, text: str) -> str:
        """A symbol of the model, or a distribution."""

    @abstractmethod
    def prose(self, text: str) -> str: ...

    @abstractmethod
    def function(self, name: str, subscript: str = "") -> str: ...

    @abstractmethod
    def quantity(self, digits: str, unit: str) -> str: ...

    @abstractmethod
    def fenced(self, fence: str, text: str) -> str: ...

    @abstractmethod
    def fraction(self, top: Piece, bottom: Piece) -> str: ...

    @abstractmethod
    def power(self, base: str, exponent: str) -> str: ...

    @abstractmethod
    def marked(self, base: str, mark: str) -> str:
        """With a raised H, T or *."""

    @abstractmethod
    def lowered(self, base: str, index: str) -> str: ...

    @abstractmethod
    def root(self, piece: Piece) -> str: ...

    @abstractmethod
    def started(self, text: str) -> str:
        """A state's value at the start."""

    @abstractmethod
    def cases(self, rows: Sequence[tuple[str, str | None]]) -> Piece: ...

    @abstractmethod
    def big(self, operation: str, under: Sequence[str], over: str) -> str: ...
