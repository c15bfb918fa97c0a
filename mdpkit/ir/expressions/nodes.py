"""The closed list of expression nodes: those with operands are here, and the rest come from `leaves`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Self

from mdpkit.errors import Place
from mdpkit.ir.expressions.leaves import FALSE, TRUE, Const, Data, Index, Input, Node, Round  # noqa: F401
from mdpkit.ir.records import inference
from mdpkit.ir.records.distributions import STANDARD
from mdpkit.ir.records.operation import COMPLEX_OPERATIONS, PRIMITIVES
from mdpkit.ir.types import BOOL, REAL, Domain, FiniteSet, Interval, Kind, Type, integer_type

# Two roles of a `Named`: an accurate form, which shows the formula as written; a probability, which shows 1 minus it.
REWRITTEN = "rewritten"
WITH_COMPLEMENT = "with complement"
NOTATION = "notation"  # a built-in that is made of other nodes, such as a product of matrices
CALLS = ("def", "library", NOTATION)  # the roles of a call, which shows its arguments
ARGUMENT = "argument"  # a name that holds only within a def or an `iterate`, and is always shown as that name
# The name of the bool that a loop with an `until` carries: the first if the test compares a round with the one before.
CONVERGED = "(converged)"
STOPPED = "(stopped)"


class Named(Node):
    """A declared formula. It computes as its body and shows as its name; `role` is its keyword.

    `shown` are operands for display alone, such as the arguments of a def. A param's body is its value, and it keeps
    its `formula` if it was worked out from others.
    """

    name: str
    role: str
    is_drawn: bool  # written with `~`
    formula: Node | None

    def __new__(
        cls, body: Node, name: str, role: str, *shown: Node, is_drawn: bool = False, formula: Node | None = None
    ) -> Self:
        return cls._make((body, *shown), name=name, role=role, is_drawn=is_drawn, formula=formula)

    def _complete(self) -> None:
        self.body = self.args[0]
        self.shown = self.args[1:]
        self.type = self.body.type
        self.axes = self.body.axes


class _Application(Node):
    """`left` is the first operand and `right` the last. An operation that takes only one calls it `operand`."""

    def __new__(cls, operation: str, *operands: Node, place: Place | None = None) -> Self:
        return cls._make(operands, operation=operation, place=place)

    def _complete(self) -> None:
        self.left = self.operand = self.args[0]
        self.right = self.args[-1]


class Apply(_Application):
    """An operation, on operands of one kind."""

    def _complete(self) -> None:
        super()._complete()
        types = [operand.type for operand in self.args]
        record = PRIMITIVES[self.operation]
        self.type = record.type(*types)
        self.can_fail |= record.can_fail(self.type, *types)


class ComplexApply(_Application):
    """An operation with a complex operand. The others may be reals."""

    def _complete(self) -> None:
        super()._complete()
        self.type = COMPLEX_OPERATIONS[self.operation].type
        self.can_fail = True


class Cond(Node):
    """The one lazy node: the branch not taken has no effect. `and`, `or` and `match` are made of it."""

    def __new__(cls, test: Node, then: Node, otherwise: Node) -> Self:
        return cls._make((test, then, otherwise))

    def _complete(self) -> None:
        self.test, self.then, self.otherwise = self.args
        self.type = self.then.type | self.otherwise.type


class Reduce(Node):
    """sum, prod, min, max, any, all, argmin or argmax of `body` wherever `keep` holds."""

    def __new__(cls, operation: str, body: Node, keep: Node, *indices: Index, place: Place | None = None) -> Self:
        return cls._make((body, keep, *indices), operation=operation, place=place)

    @property
    def length(self) -> int:
        return math.prod(len(index.domain) for index in self.bound)

    def _complete(self) -> None:
        self.body, self.keep = self.args[:2]
        self.bound = self.args[2:]
        is_argument = self.operation.startswith("arg")
        body = self.body.type
        self.type = self.bound[0].type if is_argument else inference.reduction_type(self.operation, body, self.length)
        self.can_fail |= self.operation not in ("any", "all") and not (
            self.operation in ("sum", "prod") and self.type.is_bounded
        )


class Array(Node):
    """An array whose elements follow one formula."""

    def __new__(cls, body: Node, *indices: Index) -> Self:
        return cls._make((body, *indices))

    def _complete(self) -> None:
        self.body = self.args[0]
        self.bound = self.args[1:]
        self.type = self.body.type
        self.axes = tuple(index.domain for index in self.bound)


class Element(Node):
    """An array's element, at positions counted from 0."""

    def __new__(cls, array: Node, *positions: Node) -> Self:
        return cls._make((array, *positions))

    def _complete(self) -> None:
        self.array = self.args[0]
        self.positions = self.args[1:]
        self.type = self.array.type


class Routine(Node):
    """One of `ROUTINES`, on a whole array or on its real and imaginary parts. It fails if any element does."""

    name: str
    kind: Kind

    def __new__(
        cls, name: str, *operands: Node, kind: Kind, axes: tuple[FiniteSet, ...], place: Place | None = None
    ) -> Self:
        return cls._make(operands, name=name, kind=kind, axes=axes, place=place)

    def _complete(self) -> None:
        self.operand = self.args[0]
        self.type = integer_type(0, self.size - 1) if self.kind is Kind.INT else Type(self.kind)
        self.can_fail = True


class Carried(Node):
    """A variable of a `Loop` or a `Solve`, as it stands at the start of a round."""

    name: str
    kind: Kind

    def __new__(cls, round: Node, name: str, kind: Kind = Kind.REAL, axes: tuple[FiniteSet, ...] = ()) -> Self:
        return cls._make((round,), name=name, kind=kind, axes=axes)

    def _complete(self) -> None:
        (self.round,) = self.args
        self.type = BOOL if self.kind is Kind.BOOL else Type(self.kind)


class Loop(Node):
    """Gives each variable its start, and then its next value in each of at least one round. `Result` reads it.

    Further rounds would change no result once `is_settled` holds, so a back end may stop after that round.
    """

    rounds: int
    is_scalar = False

    def __new__(cls, updates: Mapping[Any, tuple[Node, Node]], rounds: int, is_settled: Node) -> Self:
        """`updates` has each variable's start and next value."""
        starts, nexts = zip(*updates.values(), strict=True)
        return cls._make((is_settled, *updates, *starts, *nexts, next(iter(updates)).round), rounds=rounds)

    @property
    def updates(self) -> dict[Any, tuple[Node, Node]]:
        count = len(self.args) // 3
        parts = self.args[1:-1]
        return {parts[at]: (parts[count + at], parts[2 * count + at]) for at in range(count)}

    @property
    def stop(self) -> Any:
        """The variable that an `until` sets, which from then on holds the others still; or None."""
        return next((variable for variable in self.updates if variable.name in (CONVERGED, STOPPED)), None)

    def _complete(self) -> None:
        self.is_settled, *_, self.round = self.args
        self.bound = (self.round,)
        self.type = REAL
        self.can_fail = True


class Result(Node):
    """A loop's variable after the last round. It fails if any value of any round does."""

    name: str

    def __new__(cls, loop: Node, name: str) -> Self:
        return cls._make((loop,), name=name)

    def _complete(self) -> None:
        (self.loop,) = self.args
        self.variable = next(variable for variable in self.loop.updates if variable.name == self.name)
        self.type = self.variable.type
        self.axes = self.variable.axes


class Solve(Node):
    """The root, argmin or argmax of `body` between two ends. `computable` makes a `Loop` of it."""

    def __new__(cls, operation: str, body: Node, low: Node, high: Node, round: Node, place: Place | None) -> Self:
        return cls._make((body, low, high, round), operation=operation, place=place)

    def _complete(self) -> None:
        self.body, self.low, self.high, self.round = self.args
        self.bound = (self.round,)
        self.variable = Carried(self.round, self.round.name)
        self.type = REAL
        self.can_fail = True


class Locate(Node):
    """The position of a value in a set. It fails for a value outside; `what` names the value in the message."""

    domain: FiniteSet
    what: str

    def __new__(cls, value: Node, domain: FiniteSet, what: str = "", place: Place | None = None) -> Self:
        return cls._make((value,), domain=domain, what=what, place=place)

    def _complete(self) -> None:
        (self.operand,) = self.args
        self.type = integer_type(0, max(0, len(self.domain) - 1))
        self.can_fail |= not always_within(self.operand, self.domain)


class Fit(Node):
    """A value as a member of a domain, with rounding noise removed. It fails for a value outside."""

    domain: Domain
    what: str

    def __new__(cls, value: Node, domain: Domain, what: str = "", place: Place | None = None) -> Self:
        return cls._make((value,), domain=domain, what=what, place=place)

    def _complete(self) -> None:
        (self.operand,) = self.args
        self.type = self.domain.type
        self.can_fail |= not always_within(self.operand, self.domain)


class Check(Node):
    """A value that fails unless a test holds. `message` has a `{}` for each operand shown."""

    message: str

    def __new__(cls, value: Node, test: Node, *shown: Node, message: str = "", place: Place | None = None) -> Self:
        return cls._make((value, test, *shown), message=message, place=place)

    def _complete(self) -> None:
        self.operand, self.test = self.args[:2]
        self.shown = self.args[2:]
        self.type = self.operand.type
        self.can_fail = True


class Fails(Node):
    """Whether a value, or any element of an array, fails. This itself never does."""

    def __new__(cls, value: Node) -> Self:
        return cls._make((value,))

    def _complete(self) -> None:
        (self.operand,) = self.args
        self.type = BOOL
        self.can_fail = False


class Draw(Node):
    """A random value. Its last `rank` operands are the indexes of the array that it is an element of."""

    label: str
    rank: int

    @property
    def parameters(self) -> tuple[Node, ...]:
        return self.args[: len(self.args) - self.rank]

    @property
    def element(self) -> tuple[Node, ...]:
        return self.args[len(self.args) - self.rank :]

    @property
    def array_shape(self) -> tuple[int, ...]:
        return tuple(len(index.domain) for index in self.element)


class Sample(Draw):
    """A draw from one of `STANDARD`."""

    distribution: str

    def __new__(cls, distribution: str, label: str, parameters: tuple[Node, ...], element: tuple[Node, ...]) -> Self:
        return cls._make((*parameters, *element), distribution=distribution, label=label, rank=len(element))

    def _complete(self) -> None:
        kind = STANDARD[self.distribution].kind
        self.type = BOOL if kind is Kind.BOOL else Type(kind)
        if self.distribution == "table":
            self.type = integer_type(0, len(self.parameters) - 1)
        elif self.distribution in ("position", "binomial"):
            self.type = integer_type(0, max(0, self.parameters[0].type.high - (self.distribution == "position")))
        self.draws |= {self}


class Pick(Draw):
    """A member of an index's set, drawn with the probability that `weight` gives it."""

    def __new__(cls, weight: Node, index: Index, label: str, element: tuple[Node, ...]) -> Self:
        return cls._make((weight, index, *element), label=label, rank=len(element))

    def _complete(self) -> None:
        self.weight, self.index = self.parameters
        self.bound = (self.index,)
        self.type = self.index.type
        self.draws |= {self}


def always_within(value: Node, domain: Domain) -> bool:
    if getattr(value, "domain", None) == domain and not isinstance(value, Locate):
        return True
    kind = value.type.kind
    if isinstance(domain, Interval):
        return kind is Kind.INT and domain.kind is Kind.INT
    if kind is Kind.SYMBOL and domain.kind is Kind.SYMBOL:
        return value.type.symbols <= domain.type.symbols
    is_whole = kind is not Kind.REAL and domain.is_contiguous and len(domain) > 0
    return is_whole and domain.members[0] <= value.type.low and value.type.high <= domain.members[-1]
