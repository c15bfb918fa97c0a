"""Lowers what follows `~` to a formula around `Sample` and `Pick` nodes."""

import math
from functools import partial

import numpy as np

from mdpkit._support import limits
from mdpkit.errors import Missing, suggestion
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.build import apply, as_kind
from mdpkit.ir.expressions.graph import operands_first, substitute
from mdpkit.ir.expressions.nodes import TRUE, Const, Data, Fit, Index, Node, Pick, Reduce, Sample
from mdpkit.ir.records.distributions import DISTRIBUTIONS
from mdpkit.ir.types import TOLERANCE, Interval, Kind, positions
from mdpkit.semantics.formulas import calls, sets
from mdpkit.semantics.formulas.elementwise import are_same
from mdpkit.semantics.formulas.expressions import branches
from mdpkit.semantics.formulas.scope import ArrayView, Scope
from mdpkit.syntax import tree
from mdpkit.syntax.tree import Syntax

_LARGEST_MEAN_COUNT = 1e15
_FLOAT32_SLACK = 1e-5
_TABLE_SUM_SLACK = 1e-9


class Drawing:
    """The draws of one declaration. `owner` keeps their labels apart from every other declaration's."""

    def __init__(self, scope: Scope, owner: str, indices: tuple[Index, ...]) -> None:
        self._scope = scope
        self._owner = owner
        self._count = 0
        self._indices = indices
        self._element = tuple(map(build.position_of, indices))

    def lower(self, syntax: Syntax) -> Node:
        scope = self._scope
        match syntax:
            case tree.Group():
                return self.lower(syntax.inner)
            case tree.Conditional() | tree.Match():
                return branches(scope, syntax, self.lower)
            case tree.Table():
                return self._table(syntax)
            case tree.TableOver():
                return self._table_over(syntax)
            case tree.Members():
                raise scope.error("a set is not a distribution; write Choice({…}) for equal chances", syntax)
            case tree.Call() if not scope.names.function(syntax.function):
                if syntax.function in DISTRIBUTIONS:
                    return self._named(syntax)
                if syntax.function not in (*calls.function_names(), "load", *scope.local, *scope.names.known()):
                    hint = suggestion(syntax.function, DISTRIBUTIONS) or f"; there are {', '.join(DISTRIBUTIONS)}"
                    raise Missing(f"`{syntax.function}` is not a distribution{hint}", syntax.place, syntax.function)
        return self._element_of(syntax)

    def _element_of(self, syntax: Syntax, scope: Scope | None = None) -> Node:
        """An array over the declaration's own sets gives each draw its element."""
        scope = scope or self._scope
        value = scope.operand(syntax)
        if not isinstance(value, ArrayView):
            return value
        is_aligned = are_same(value.axes, [index.domain for index in self._indices]) and not value.node.indices
        return value.at(*self._indices) if is_aligned else scope.scalar(syntax)

    def _label(self) -> str:
        self._count += 1
        return f"{self._owner} {self._count}"

    def _sample(self, distribution: str, *parameters: Node) -> Node:
        return Sample(distribution, self._label(), parameters, self._element)

    def _probability(self, scope: Scope, syntax: Syntax) -> Node:
        chance = build.settled(
            as_kind(scope.as_real(self._element_of(syntax, scope), syntax), Kind.REAL), build.LAST_DIGITS
        )
        is_valid = build.both(apply(">=", chance, -TOLERANCE), apply("<=", chance, 1.0))
        message = "this probability is {}, outside [0, 1]"
        return sets.checked(scope, apply("clip", chance, 0.0, 1.0), is_valid, syntax, message, chance)

    def _summing_to_one(self, value: Node, total: Node, syntax: Syntax) -> Node:
        def checked(value: Node, slack: float, advice: str = "") -> Node:
            is_one = apply("<=", apply("abs", apply("-", total, 1.0)), slack * (1 + 1e-6))
            message = "these probabilities add up to {}, not 1" + advice
            return sets.checked(self._scope, value, is_one, syntax, message, total)

        arrays = [node.values for node in operands_first([total]) if isinstance(node, Data)]
        if not any(map(_has_single_precision, arrays)):
            return checked(value, _TABLE_SUM_SLACK)
        advice = ": their table has only the 7 digits of float32; make it float64, then divide each row by its sum"
        return checked(checked(value, _TABLE_SUM_SLACK, advice), _FLOAT32_SLACK)

    def _table(self, syntax: tree.Table) -> Node:
        values = self._scope.alike([self._scope.scalar(entry.value) for entry in syntax.entries], syntax)
        probabilities = [self._probability(self._scope, entry.probability) for entry in syntax.entries]
        probabilities[0] = self._summing_to_one(probabilities[0], build.total(probabilities), syntax)
        return build.select(self._sample("table", *probabilities), list(map(_literal, values)))

    def _table_over(self, syntax: tree.TableOver) -> Node:
        inner, indices, keep = sets.open_loop(self._scope, syntax.loop)
        weight = build.choose(keep, self._probability(inner, syntax.entry.probability), 0.0)
        count = math.prod(len(index.domain) for index in indices)
        if count > limits.LISTED_SET_SIZE:
            raise inner.error(f"a table may have at most {limits.LISTED_SET_SIZE:,} entries", syntax)
        if count * math.prod(len(position.domain) for position in self._element) > limits.ARRAY_SIZE:
            raise inner.error(f"these tables have more than {limits.ARRAY_SIZE:,} entries in all", syntax)
        entry = Index(indices[0].name, indices[0].domain if len(indices) == 1 else positions(count))
        picked = Pick(substitute([weight], _members(indices, entry))[0], entry, self._label(), self._element)
        picked = self._summing_to_one(picked, Reduce("sum", weight, TRUE, *indices), syntax)
        (value,) = substitute([inner.scalar(syntax.entry.value)], _members(indices, picked))
        return value if picked.draws <= value.draws else build.choose(apply("==", picked, picked), value, value)

    def _arguments(self, syntax: tree.Call) -> dict[str, Syntax]:
        named = {part.name: part.value for part in syntax.arguments if isinstance(part, tree.Keyword)}
        unnamed = [part for part in syntax.arguments if not isinstance(part, tree.Keyword)]
        for form in DISTRIBUTIONS[syntax.function].forms:
            names = form.split(", ")
            given = {**dict(zip(names, unnamed, strict=False)), **named}
            if set(given) == {name.rstrip("=") for name in names} and len(given) == len(syntax.arguments):
                return given
        ways = " or ".join(
            f"{syntax.function}({form.replace('=', '=…')})" for form in DISTRIBUTIONS[syntax.function].forms
        )
        if syntax.function == "LogNormal":
            ways += ", which is shadowing in dB; for the usual form, take `exp` of a `Normal` draw"
        raise self._scope.error(f"write this distribution as {ways}", syntax)

    def _parameter(self, distribution: str, name: str, syntax: Syntax) -> Node:
        scope = self._scope
        what = f"`{name}` of {distribution}"
        allowed = DISTRIBUTIONS[distribution].ranges[name]
        if allowed == "probability":
            return self._probability(scope, syntax)
        value = scope.as_number(self._element_of(syntax), syntax)
        if allowed == "complex":
            return value
        scope.not_complex(value, syntax)
        if allowed == "count":
            value = Fit(value, Interval(Kind.INT), what, syntax.place) if value.type.kind is Kind.REAL else value
            value = as_kind(value, Kind.INT)
            return sets.checked(scope, value, apply(">=", value, 0), syntax, f"{what} is {{}}, below 0", value)
        value = as_kind(value, Kind.REAL)
        is_finite = build.is_finite(value)
        is_not_negative = apply(">=", value, 0.0)
        test, wanted = {
            "finite": (is_finite, "finite"),
            "positive": (build.both(is_finite, apply(">", value, 0.0)), "positive and finite"),
            "not negative": (build.both(is_finite, is_not_negative), "finite and not negative"),
            "mean count": (
                build.both(is_not_negative, apply("<=", value, _LARGEST_MEAN_COUNT)),
                f"from 0 to {_LARGEST_MEAN_COUNT:g}",
            ),
        }[allowed]
        if allowed in ("not negative", "mean count"):
            value = build.settled(value)
        return sets.checked(scope, value, test, syntax, f"{what} is {{}}, but must be {wanted}", value)

    def _named(self, syntax: tree.Call) -> Node:
        arguments = self._arguments(syntax)
        formula = DISTRIBUTIONS[syntax.function].formula
        if formula is None:
            return self._choice(arguments["set"])
        given = {name: self._parameter(syntax.function, name, part) for name, part in arguments.items()}
        if syntax.function == "Uniform":
            test = apply("<=", given["lo"], given["hi"])
            message = "`lo` of Uniform is {}, above `hi`, which is {}"
            given["lo"] = sets.checked(self._scope, given["lo"], test, syntax, message, given["lo"], given["hi"])
        if syntax.function == "Geometric":
            test = apply(">", given["p"], 0.0)
            message = "`p` of Geometric is 0, so it never succeeds"
            given["p"] = sets.checked(self._scope, given["p"], test, syntax, message)
        return formula(partial(apply, place=syntax.place), self._sample, **given)

    def _choice(self, syntax: Syntax) -> Node:
        scope = self._scope
        if ends := sets.varying_ends(scope, syntax):
            count = apply("+", apply("-", ends[1], ends[0], place=syntax.place), 1, place=syntax.place)
            count = sets.checked(scope, count, apply(">", count, 0), syntax, "the range {}..{} is empty", *ends)
            return apply("+", ends[0], self._sample("position", count), place=syntax.place)
        if isinstance(syntax, tree.Members):
            values = scope.alike([scope.scalar(item) for item in syntax.items], syntax)
            if not all(value.is_constant for value in values):
                return build.select(self._sample("position", Const(len(values))), list(map(_literal, values)))
        members = sets.nonempty_set(scope, syntax)
        return build.member_at(members, self._sample("position", Const(len(members), tunable=True)))


def _literal(value: Node) -> Node:
    """`-1` as one constant, so that a table of literals becomes a look-up."""
    if value.operation == "neg" and isinstance(value.operand, Const):
        return Const(-value.operand.value, value.operand.unit)
    return value


def _members(indices: tuple[Index, ...], entry: Node) -> dict[Index, Node]:
    """What each index of a table is, at one entry. Several indexes share one running position."""
    if len(indices) == 1:
        return {indices[0]: entry}
    members = {}
    for index in reversed(indices):
        members[index] = build.member_at(index.domain, apply("%", entry, len(index.domain)))
        entry = apply("//", entry, len(index.domain))
    return members


def _has_single_precision(values: np.ndarray) -> bool:
    """Whether some are rounded to the digits of float32, in binary or as its decimals, and none has more."""
    values = values.ravel()[:1000]
    if values.dtype.kind != "f" or not np.all(np.abs(values) < 1e30):
        return False
    single = values.astype(np.float32)
    is_rounded = (single == values) | (single.astype(str).astype(float) == values)
    return bool(is_rounded.all() and (np.round(values, 6) != values).any())
