"""Answers a question about one formula: expanded, at some values, differentiated or averaged."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import sympy

from mdpkit._support import limits
from mdpkit.errors import ModelError, Unsuited, UsageError
from mdpkit.inspection import means
from mdpkit.inspection.closed_form import Expectation
from mdpkit.inspection.numeric import Estimate, NeedsMore, mean_of, value_of
from mdpkit.inspection.statements import TOO_LONG, Statements, subscripted, words
from mdpkit.inspection.symbolic import WrittenConverter
from mdpkit.inspection.written import Written, bare, pinned
from mdpkit.ir.analysis.simplify import simplify
from mdpkit.ir.expressions import nodes
from mdpkit.ir.expressions.graph import declared_name, names_read, operands_first, unnamed
from mdpkit.ir.expressions.nodes import Index, Named, Node
from mdpkit.ir.symbolic.converter import Converter, Style
from mdpkit.ir.symbolic.notation import Formula, Member, Shown, Statement, number
from mdpkit.ir.symbolic.operations import Operations
from mdpkit.ir.symbolic.work_limit import LARGEST_FORMULA, Sizes, WorkLimitExceeded, limited
from mdpkit.ir.types import Kind
from mdpkit.syntax.tree import Directive

_LARGEST_FOR_SYMPY = 1_000_000
_CALLS_FOR_A_MEAN = 1_500_000
_SHOWN_VALUES = 24


@dataclass(frozen=True)
class Query:
    expand: bool = False
    at: Mapping[str, Any] = field(default_factory=dict)
    diff: str | None = None
    expect: bool = False
    values: bool = False  # params as numbers

    @property
    def is_plain(self) -> bool:
        return self == Query()


@dataclass(frozen=True)
class Answer:
    """`estimate` is there when the values given leave a number."""

    name: str
    statements: list[Statement]
    estimate: Estimate | None = None
    notes: tuple[str, ...] = ()


def given_values(written: Written, at: Mapping[str, Any], is_checked: bool = True) -> tuple[Written, dict[str, Node]]:
    """The model under the params in `at`, and a constant for each of its other names."""
    params = {name: value for name, value in at.items() if written.keyword(name) == "param"}
    written = written.with_params(params, is_checked)
    return written, {name: written.constant(name, value) for name, value in at.items() if name not in params}


class Question:
    def __init__(self, written: Written, name: str, query: Query, is_checked: bool = True) -> None:
        self.name = name
        self.query = query
        self._notes = list[str]()
        self.written, self._given = given_values(written, query.at, is_checked)
        self._derivative = self.written.derivative(query.diff) if query.diff else None

    @cached_property
    def _target(self) -> Node:
        target = self.written.find(self.name)
        if target.type.kind is Kind.SYMBOL and (self.query.diff or self.query.expect):
            message = f"`{self.name}` is a symbol, not a number; ask about a comparison, as in `{self.name} == …`"
            raise UsageError(message)
        return target

    @cached_property
    def _node(self) -> Node:
        """What is averaged, or else the answer itself."""
        node = self._target
        if self._derivative and not self.query.expect:
            with limits.deep_recursion():
                derivative = self._derivative(node)
            indices = [Index("", axis) for axis in node.axes]
            node = nodes.Array(derivative, *indices) if indices and not derivative.axes else derivative
        return pinned(node, self._given)

    def estimate(self, is_rough: bool = False) -> Estimate:
        """Raises `NeedsMore` if a name has no value."""
        if not self.query.expect:
            return value_of(self.written, self._node)
        if self._derivative:
            return means.slope_by_differences(self.written, self.name, self._given, self._derivative)
        return mean_of(self.written, self._node, is_rough)

    @property
    def is_forbidden(self) -> bool:
        """Whether the values given settle that a `require` is broken."""
        for requirement in self.written.names.all(Directive, "require") if self._given else ():
            with suppress(NeedsMore, ModelError):
                test = pinned(self.written.scope.condition(requirement.value), self._given)
                if not value_of(self.written, test).values[0]:
                    return True
        return False

    def missing(self) -> list[str]:
        """The names that still need a value."""
        (node,) = simplify([bare(self._node)])
        parts = [part for part in operands_first([self._node]) if isinstance(part, Named) and part.draws]
        labels = {draw.label for draw in node.draws}
        drawn = [p.name for p in parts if p.is_drawn and any(d.label in labels for d in p.draws)]
        variable = [self._derivative.name] if self._derivative and self.query.expect else []
        variable = [name for name in variable if name not in self.query.at and self.written.keyword(name) != "param"]
        inputs = sorted(declared_name(leaf) for leaf in node.inputs)
        return list(dict.fromkeys([*inputs, *variable, *([] if self.query.expect else drawn)]))

    def _style(self, operations: Operations, expand: bool) -> Style:
        query = self.query
        touched = frozenset(query.at)

        def opens(node: Named) -> bool:
            if node.role == "param" and node.axes:  # a table reads better by its name, unless it is differentiated
                return bool(query.expect and self._derivative and self._derivative.name in names_read(node))
            return expand or not touched.isdisjoint(names_read(node))

        largest = _LARGEST_FOR_SYMPY if operations.stock else LARGEST_FORMULA
        return Style(opens, operations, query.values, touched, largest=largest)

    def _indices(self, convert: Converter) -> dict[Index, Formula]:
        body = unnamed(self._target)
        indices = body.bound if isinstance(body, nodes.Array) else tuple(Index("", axis) for axis in body.axes)
        return convert.symbols_for(indices, {}, names_read(self._target))

    def _converted(self, node: Node, style: Style) -> tuple[Formula, Converter]:
        convert = WrittenConverter(self.written, style)
        is_own = isinstance(node, Named) and node.name in (self.name, f"{self.name}'") and node.role != "param"
        node = node.body if is_own and not node.is_drawn and node.role != "given" else node
        members = list(self._indices(convert).values())
        return convert.element(node, members) if node.axes else convert(node), convert

    def sympy_formula(self) -> Formula:
        """In sympy's own classes."""
        try:
            if self.query.expect:
                return self._closed_form()
            with limited():
                return self._converted(self._node, self._style(Operations(stock=True), self.query.expand))[0]
        except WorkLimitExceeded:
            if self.query.expect:
                raise Unsuited(f"no closed form was found for the expectation of `{self.name}`") from None
            raise Unsuited(f"`{self.name}` is too large to write out; pass expand=False") from None

    def _closed_form(self) -> Formula:
        """Formulas that draw nothing keep their names, unless an integral or a derivative must see into them."""
        if not (self.query.expand or self._derivative):
            with suppress(WorkLimitExceeded):
                return self._mean(is_open=False)
        drawn = self.written.drawn_under(self._derivative.name, self._target) if self._derivative else []
        if any(self.written.keyword(name) == "param" for name in drawn):
            raise WorkLimitExceeded  # a random param has a value, but no formula to differentiate
        mean = self._mean(is_open=True)
        if not self._derivative:
            return mean
        variable = self._derivative.variable
        name = self._derivative.name
        with limited():
            derivative = means.differentiated(mean, WrittenConverter(self.written)(variable))
            known = {sympy.Symbol(n): self.written.find(n) for n in names_read(self._target) if self._is_number(n)}
            convert = WrittenConverter(self.written, replace(self._style(Operations(stock=True), True), values=True))
            derivative = derivative.xreplace({symbol: convert(node) for symbol, node in known.items() if not node.axes})
            return derivative.xreplace(
                {convert(variable): convert(pinned(variable, self._given))} if name in self._given else {}
            )

    def _is_number(self, name: str) -> bool:
        return self.written.keyword(name) == "param" and (self.query.values or name in self.query.at)

    def _mean(self, is_open: bool) -> Formula:
        variable = self._derivative.name if self._derivative else ""
        node = pinned(self._target, {name: value for name, value in self._given.items() if name != variable})
        usual = self._style(Operations(stock=True), is_open)
        style = replace(usual, opens=lambda part: bool(part.draws) or usual.opens(part), to_draws=True)
        style = replace(
            style, values=style.values and not variable, numbered=style.numbered - {variable}, largest=LARGEST_FORMULA
        )
        with limited(_CALLS_FOR_A_MEAN):
            formula, convert = self._converted(node, style)
            signs = means.signs(self.written, node)
            expectation = Expectation(convert.draws, signs if is_open else None)
            mean = expectation(style.operations.indicator(formula) if node.type.kind is Kind.BOOL else formula)
        if expectation.has_integrated:
            means.verify(self.written, node, mean, list(self._indices(convert).values()))
            if positive := sorted({s.name for s in mean.free_symbols if signs.get(s.name) in means.POSITIVE}):
                self._notes.append(f"The closed form takes {', '.join(positive)} to be positive.")
        return mean

    def answer(self) -> Answer:
        query = self.query
        written = self.written
        if self.is_forbidden:
            self._notes.append("These values break a `require`, so no policy takes this step.")
        if not (query.diff or query.expect) and (about := self._declared()):
            return Answer(self.name, about, notes=tuple(self._notes))
        convert = WrittenConverter(written)
        where = self._indices(convert)
        title = getattr(self._target, "name", "").strip("()") if self.name.removesuffix("'").isidentifier() else ""
        left = subscripted(title, list(where.values())) if title else convert(self._target)
        left = Shown.of("mean", left) if query.expect else left
        left = Shown.of("derivative", left, convert(self._derivative.variable)) if self._derivative else left
        right = self._right()
        estimate = None
        with suppress(NeedsMore):
            estimate = self._estimate_beside(right)
        try:
            if query.expect and estimate and right is not None:
                estimate = means.sharpened(written, right, estimate)
        except WorkLimitExceeded:
            right = None
            self._notes = []
        sides, signs = self._sides(left, right, estimate, is_array=bool(where))
        ranges = tuple(Shown.of("in", symbol, convert.set_of(index.domain)) for index, symbol in where.items())
        description = getattr(written.declaration(self.name), "description", "")
        statement = Statement(
            title or self.name, tuple(sides), tuple(signs), description, ranges, defines=right != left
        )
        return Answer(self.name, [statement], estimate, tuple(dict.fromkeys(self._notes)))

    def _sides(
        self, left: Formula, right: Formula, estimate: Estimate | None, is_array: bool
    ) -> tuple[list[Formula], list[str]]:
        if right is None and (estimate is None or estimate.error):
            self._notes.append("No closed form was found within the limit on work.")
        if estimate is None and right is None:
            self._notes.append(f"For a number, give {', '.join(self.missing())} with `at=`.")
            right = Shown.of("mean", self._written_out(pinned(self._target, self._given)))
            right = Shown.of("derivative", right, left.parts[1]) if self._derivative else right
        if estimate is None:
            return [left, right], ["="]
        shown = self._shown(estimate)
        sign = "approx" if estimate.error else "="
        if (
            right is None
            or right is TOO_LONG
            or right.is_Number
            or right in (left, shown)
            or (is_array and self.query.at)
        ):
            return [left, shown], [sign]
        return [left, right, shown], ["=", sign]

    def _estimate_beside(self, right: Formula) -> Estimate:
        try:
            return self.estimate()
        except Unsuited:
            if right is None:
                raise
            raise NeedsMore from None

    def _declared(self) -> list[Statement]:
        """Statements, for what is more than a formula that could come down to a number."""
        written = self.written
        keyword = self.written.keyword(self.name)
        if keyword == "param" and self.query.values and self._target.axes:  # its declaration may show no numbers
            return []
        is_formula = keyword not in ("def", "set", "action", "param") and not (
            self.name in (policy.name for policy in written.all("policy", "agent")) and not keyword
        )
        if is_formula and not self.query.is_plain:
            with suppress(UsageError):
                if not (isinstance(self._target, Named) and self._target.is_drawn):
                    return []
        style = self._style(Operations(in_order=True), self.query.expand)
        return Statements(written, style, self._given).about(self.name)

    def _right(self) -> Formula:
        if not self.query.expect:
            right = self._written_out(self._node)
            if self._derivative and self._derivative.met_steps:
                self._notes.append("Steps (rounding, conditions) count as flat, so this holds between their jumps.")
            if self._derivative and (drawn := self.written.drawn_under(self._derivative.name, self._target)):
                self._notes.append(f"What is drawn is held fixed: {', '.join(drawn)}. With `expect=`, it moves too.")
            return right
        try:
            return Sizes().checked(self._closed_form())
        except WorkLimitExceeded:
            return None

    def _written_out(self, node: Node) -> Formula:
        query = self.query
        operations = Operations(in_order=not (query.diff or query.values))
        full = self._style(operations, query.expand)
        for style in full, self._style(operations, False), replace(full, opens=lambda _: False):
            with suppress(WorkLimitExceeded), limited():
                return self._converted(node, style)[0]
            self._notes.append(f"In full it has more than {LARGEST_FORMULA:,} symbols, so some names stay as they are.")
        return TOO_LONG

    def _shown(self, estimate: Estimate) -> Formula:
        kind = self._node.type.kind
        symbols = self.written.names.symbol_names
        values = [
            Member(symbols[int(value)]) if kind is Kind.SYMBOL else number(_rounded(value, estimate.error))
            for value in estimate.values[:_SHOWN_VALUES]
        ]
        if not self._node.axes:
            return values[0]
        return Shown.of("list", *values, *[words("…")] * (len(estimate.values) > _SHOWN_VALUES))


def _rounded(value: Any, error: float) -> Any:
    """To the digits that the error leaves meaningful."""
    if isinstance(value, complex):
        return complex(_rounded(value.real, error), _rounded(value.imag, error))
    return round(value, 1 - math.floor(math.log10(error))) if 0 < error < math.inf else value
