"""The nodes of a parsed model."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from mdpkit.errors import Place


@dataclass(frozen=True, eq=False)
class Syntax:
    place: Place

    def children(self) -> Iterator[Syntax]:
        for value in vars(self).values():
            if isinstance(value, Syntax):
                yield value
            elif isinstance(value, tuple):
                yield from (part for part in value if isinstance(part, Syntax))

    def walk(self) -> Iterator[Syntax]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(node.children())


@dataclass(frozen=True, eq=False)
class Number(Syntax):
    digits: str
    unit: str


@dataclass(frozen=True, eq=False)
class Imaginary(Syntax):
    size: Number


@dataclass(frozen=True, eq=False)
class WholeAxis(Syntax):
    """The `:` of H[:, k]."""


@dataclass(frozen=True, eq=False)
class Truth(Syntax):
    value: bool


@dataclass(frozen=True, eq=False)
class Text(Syntax):
    value: str


@dataclass(frozen=True, eq=False)
class Name(Syntax):
    name: str
    primed: bool = False


@dataclass(frozen=True, eq=False)
class Group(Syntax):
    inner: Syntax


@dataclass(frozen=True, eq=False)
class Unary(Syntax):
    operator: str
    operand: Syntax


@dataclass(frozen=True, eq=False)
class Binary(Syntax):
    operator: str
    left: Syntax
    right: Syntax


@dataclass(frozen=True, eq=False)
class Chain(Syntax):
    operators: tuple[str, ...]
    operands: tuple[Syntax, ...]


@dataclass(frozen=True, eq=False)
class Member(Syntax):
    element: Syntax
    within: Syntax
    negated: bool


@dataclass(frozen=True, eq=False)
class Conditional(Syntax):
    test: Syntax
    then: Syntax
    otherwise: Syntax


@dataclass(frozen=True, eq=False)
class Case(Syntax):
    label: Syntax | None  # None for `else`
    value: Syntax


@dataclass(frozen=True, eq=False)
class Match(Syntax):
    subject: Syntax
    cases: tuple[Case, ...]


@dataclass(frozen=True, eq=False)
class Subscript(Syntax):
    array: Syntax
    indices: tuple[Syntax, ...]


@dataclass(frozen=True, eq=False)
class Keyword(Syntax):
    name: str
    value: Syntax


@dataclass(frozen=True, eq=False)
class Call(Syntax):
    function: str
    arguments: tuple[Syntax, ...]


@dataclass(frozen=True, eq=False)
class Axis(Syntax):
    name: str | None
    over: Syntax


@dataclass(frozen=True, eq=False)
class Loop(Syntax):
    axes: tuple[Axis, ...]
    keep: Syntax | None


@dataclass(frozen=True, eq=False)
class Reduction(Syntax):
    function: str
    body: Syntax
    loop: Loop


@dataclass(frozen=True, eq=False)
class Comprehension(Syntax):
    body: Syntax
    loop: Loop


@dataclass(frozen=True, eq=False)
class Listing(Syntax):
    items: tuple[Syntax, ...]


@dataclass(frozen=True, eq=False)
class Members(Syntax):
    items: tuple[Syntax, ...]


@dataclass(frozen=True, eq=False)
class Range(Syntax):
    low: Syntax
    high: Syntax
    step: Syntax | None


@dataclass(frozen=True, eq=False)
class Binned(Syntax):
    interval: Syntax
    bins: Syntax


@dataclass(frozen=True, eq=False)
class Entry(Syntax):
    value: Syntax
    probability: Syntax


@dataclass(frozen=True, eq=False)
class Table(Syntax):
    entries: tuple[Entry, ...]


@dataclass(frozen=True, eq=False)
class TableOver(Syntax):
    entry: Entry
    loop: Loop


@dataclass(frozen=True, eq=False)
class Clause(Syntax):
    """A line of an agent. Those of `when` are the test, and the policy's name as a text."""

    keyword: str
    items: tuple[Syntax, ...]


@dataclass(frozen=True, eq=False)
class Declaration(Syntax):
    """One declaration. `place` is its name, or its keyword where it has no name."""

    keyword: str
    name: str = ""
    axes: tuple[Axis, ...] = ()
    type: Syntax | None = None
    value: Syntax | None = None
    drawn: bool = False  # written with `~`
    is_final: bool = False
    is_open: bool = False  # written with `[]`, so that its value gives its length
    words: tuple[str, ...] = ()  # a def's parameters, a solver's algorithm, a constraint's sign and ending
    parts: tuple[Syntax, ...] = ()  # a policy's choices, a solver's options, an objective's horizon, an agent's clauses
    description: str = ""
