"""Turns the nodes that run into sympy formulas, leaving out the bookkeeping."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from mdpkit.ir.expressions import nodes
from mdpkit.ir.expressions.build import common_kind
from mdpkit.ir.expressions.graph import declared_name, names_read, with_dependencies
from mdpkit.ir.expressions.nodes import FALSE, TRUE, Index, Named, Node
from mdpkit.ir.symbolic.notation import Formula, Member, Quantity, Shown, both, cases, either, negated, number, over
from mdpkit.ir.symbolic.operations import Operations
from mdpkit.ir.symbolic.whole_arrays import Where, WholeArrays
from mdpkit.ir.symbolic.work_limit import LARGEST_FORMULA, Sizes, WorkLimitExceeded
from mdpkit.ir.types import Domain, FiniteSet, Kind, Scalar

_SHORT_LOOP = 12
_LISTED_MEMBERS = 8


@dataclass(frozen=True)
class Style:
    opens: Callable[[Named], bool] = lambda _: False  # which names give way to their formulas
    operations: Operations = Operations(in_order=True)  # noqa: RUF009
    values: bool = False  # params are numbers
    numbered: frozenset[str] = frozenset()  # these params are numbers in any case
    to_draws: bool = False  # every random is written out, down to its standard draws
    largest: int = LARGEST_FORMULA


@dataclass(frozen=True)
class StandardDraw:
    distribution: str
    label: str
    parameters: tuple[Formula, ...]
    element: tuple[Formula, ...]


class Converter:
    """`draws` lists the standard draws that were met, each after those that its parameters read."""

    def __init__(self, style: Style, symbols: tuple[str, ...] = ()) -> None:
        self._symbols = symbols
        self.style = style
        self._ops = style.operations
        self._known: dict[tuple[Any, ...], Formula] = {}
        self._sizes = Sizes()
        self._arrays = WholeArrays(self, style.operations.stock, style.to_draws)
        self.draws: dict[sympy.Dummy, StandardDraw] = {}

    def __call__(self, node: Node, where: Where | None = None) -> Formula:
        where = where or {}
        key = (node, *[where.get(index) for index in node.indices])
        if key not in self._known:
            self._known[key] = self._sizes.checked(self._converted(node, where), self.style.largest)
        return self._known[key]

    def as_number(self, node: Node, where: Where | None = None) -> Formula:
        formula = self(node, where)
        return self._ops.indicator(formula) if node.type.kind is Kind.BOOL else formula

    def _converted(self, node: Node, where: Where) -> Formula:
        match node:
            case nodes.Const():
                return self._literal(node)
            case nodes.Input() | nodes.Carried():
                return sympy.Symbol(declared_name(node) or node.name)
            case nodes.Index():
                return where[node] if node in where else sympy.Symbol(node.name or "i")
            case nodes.Named():
                return self._named(node, where)
            case nodes.Apply() | nodes.ComplexApply():
                return self._applied(node, where)
            case nodes.Array():
                return self._arrays.array(node, where)
            case nodes.Routine() | nodes.Result() | nodes.Solve():
                return self._arrays.problem(node, where)
            case nodes.Cond():
                return self._conditional(node, where)
            case nodes.Reduce():
                return self._reduction(node, where)
            case nodes.Element():
                return self.element(node.array, self._members(node, where), where)
            case nodes.Draw():
                return self._draw(node, where)
        return self._without_bookkeeping(node, where)

    def _applied(self, node: Node, where: Where) -> Formula:
        if node.operation == "settle":
            return self(node.left, where)
        operands = [self(operand, where) for operand in node.args]
        if (of_arrays := self._arrays.operation(node, operands, where)) is not None:
            return of_arrays
        return self._ops.apply(node.operation, common_kind(node.args), *operands)

    def _without_bookkeeping(self, node: Node, where: Where) -> Formula:
        match node:
            case nodes.Data():
                return Shown.of("list", *(self.constant(value, node.type.kind) for value in node.values.tolist()))
            case nodes.Locate():
                return self.position_in(self.as_number(node.operand, where), node.domain)
            case nodes.Fit() if node.type.kind is not Kind.BOOL:
                return self.as_number(node.operand, where)
            case nodes.Fails(operand=nodes.Locate() as located):  # this is how `in` is lowered
                value = self.as_number(located.operand, where)
                tests = [self._equal(value, member, located.domain) for member in self.members_of(located.domain)]
                return negated(either(*tests))
            case nodes.Check(operand=nodes.Apply(operation="clip", left=chance)) if node.shown == (chance,):
                return self(chance, where)  # a probability, which is clipped only to shed rounding noise
            case nodes.Check() | nodes.Fit() | nodes.Fails():
                return self(node.operand, where)
        raise NotImplementedError(f"no formula is known for a {type(node).__name__}")

    def _literal(self, node: nodes.Const) -> Formula:
        return Member(node.symbol) if node.symbol else number(node.value)

    def constant(self, value: Scalar, kind: Kind) -> Formula:
        return Member(self._symbols[int(value)]) if kind is Kind.SYMBOL and self._symbols else number(kind.cast(value))

    def _body(self, node: Named) -> Node | None:
        """What a name gives way to, if it does."""
        style = self.style
        if node.role == "given" or (node.role == "param" and (style.values or node.name in style.numbered)):
            return node.body
        if node.role == "param":
            is_open = style.opens(node) and not node.is_drawn
            return node.formula if is_open else None
        if node.role == nodes.NOTATION:
            return node.body if self._ops.stock or not node.name else None
        if node.is_drawn:
            return node.body if style.to_draws else None
        return node.body if node.role != nodes.ARGUMENT and style.opens(node) else None

    def _named(self, node: Named, where: Where) -> Formula:
        if node.role == "stand-in":  # computes as its body, but is the operation that it names
            operands = [self(operand, where) for operand in node.shown]
            return self._ops.apply(node.name, common_kind(node.shown, Kind.REAL), *operands)
        if (body := self._body(node)) is None or (node.axes and node.role in ("param", "given")):
            if node.role == nodes.NOTATION:
                return self._arrays.notation(node, where)
            if node.role not in nodes.CALLS:
                return sympy.Symbol(node.name)
            arguments = [(self if argument.axes else self.as_number)(argument, where) for argument in node.shown]
            call = sympy.Function(node.name)(*arguments) if self._ops.stock else Shown.of("call", node.name, *arguments)
            return self._ops.truth(call) if node.type.kind is Kind.BOOL and not node.axes else call
        if isinstance(body, nodes.Const):
            return self.constant(body.value, body.type.kind)
        is_widened = body.type.kind is Kind.BOOL and node.type.kind is not Kind.BOOL
        return self.as_number(body, where) if is_widened else self(body, where)

    def _conditional(self, node: nodes.Cond, where: Where) -> Formula:
        test = self(node.test, where)
        if test is sympy.true or test is sympy.false:
            return self(node.then if test else node.otherwise, where)
        test = sympy.false if test is sympy.nan else test
        return self._choice(node.type.kind, test, self(node.then, where), self(node.otherwise, where), node)

    @staticmethod
    def _choice(kind: Kind, test: Formula, then: Formula, otherwise: Formula, node: Node | None = None) -> Formula:
        if kind is not Kind.BOOL:
            return cases([(then, test)], otherwise)
        if then is sympy.true or otherwise is sympy.false:
            return either(test, otherwise) if then is sympy.true else both(test, then)
        if node is not None and node.otherwise is TRUE:
            return sympy.Implies(test, then)
        return either(both(test, then), both(negated(test), otherwise))

    def members_of(self, domain: FiniteSet) -> list[Formula]:
        if len(domain) > self.style.largest:
            raise WorkLimitExceeded
        return [self.constant(member, domain.kind) for member in domain.members]

    def _equal(self, value: Formula, member: Formula, domain: FiniteSet) -> Formula:
        kind = Kind.SYMBOL if domain.kind is Kind.SYMBOL else Kind.REAL
        value, member = (self._counted(side) if domain.kind is Kind.BOOL else side for side in (value, member))
        return self._ops.apply("==", kind, value, member)

    def _counted(self, value: Formula) -> Formula:
        return value if isinstance(value, sympy.Expr) else self._ops.indicator(value)

    def _known_position(self, value: Formula, domain: FiniteSet) -> int | None:
        if isinstance(value, Member):
            return domain.labels.index(value.name) if value.name in domain.labels else None
        value = self._counted(value)
        return domain.position(float(value)) if value.is_number and value.is_finite else None

    def position_in(self, value: Formula, domain: FiniteSet) -> Formula:
        if (known := self._known_position(value, domain)) is not None:
            return sympy.Integer(known)
        if domain.is_contiguous and domain.kind is not Kind.SYMBOL:
            return self._counted(value) - domain.members[0]
        pairs = [(number(at), self._equal(value, member, domain)) for at, member in enumerate(self.members_of(domain))]
        return cases(pairs[:-1], pairs[-1][0])

    def _members(self, element: nodes.Element, where: Where) -> list[Formula]:
        """The members of an array's sets that an element's positions stand for."""
        found = []
        for position, axis in zip(element.positions, element.array.axes, strict=True):
            if isinstance(position, nodes.Locate):
                found.append(self.as_number(position.operand, where))
            else:
                found.append(self._member_at(self(position, where), axis))
        return found

    def _member_at(self, position: Formula, axis: FiniteSet) -> Formula:
        if axis.is_contiguous and axis.kind is not Kind.SYMBOL:
            return position + axis.members[0]
        pairs = [
            (member, self._ops.apply("==", Kind.INT, position, number(n)))
            for n, member in enumerate(self.members_of(axis))
        ]
        return cases(pairs[:-1], pairs[-1][0])

    def element(self, array: Node, members: list[Formula], where: Where | None = None) -> Formula:
        where = where or {}
        body: Node | None = array
        while isinstance(body, Named):
            body = self._body(body)
        if (part := self._arrays.part(array, members, where)) is not None:
            return self._ops.truth(part) if array.type.kind is Kind.BOOL and isinstance(part, sympy.Expr) else part
        if isinstance(body, nodes.Array):
            flags = [index.type.kind is Kind.BOOL for index in body.bound]
            members = [self._as_truth(m) if is_flag else m for m, is_flag in zip(members, flags, strict=True)]
            return self(body.body, {**where, **dict(zip(body.bound, members, strict=True))})
        if isinstance(body, nodes.Data):
            at = [self._known_position(member, axis) for member, axis in zip(members, body.axes, strict=True)]
            # A table with a name is read by its name until its index is known.
            if None not in at or body is array or (self._ops.stock and body.size <= 64):
                return self._looked_up(body, members, at)
        source = array if body is None or isinstance(body, nodes.Data) else body
        indexed = self._arrays.element(source, list(map(self._counted, members)), where)
        return self._ops.truth(indexed) if array.type.kind is Kind.BOOL else indexed

    def _as_truth(self, flag: Formula) -> Formula:
        if not isinstance(flag, sympy.Expr):
            return flag
        return number(bool(flag)) if flag.is_number else sympy.Eq(flag, 1, evaluate=False)

    def _looked_up(self, data: nodes.Data, members: list[Formula], at: list[int | None]) -> Formula:
        values = data.values.reshape(data.shape)
        kind = data.type.kind
        options = []
        choices = [range(len(axis)) if known is None else [known] for known, axis in zip(at, data.axes, strict=True)]
        if np.prod([len(choice) for choice in choices]) > self.style.largest:
            raise WorkLimitExceeded
        for place in itertools.product(*choices):
            tests = [
                self._equal(member, self.constant(axis.member(position), axis.kind), axis)
                for member, axis, position, known in zip(members, data.axes, place, at, strict=True)
                if known is None
            ]
            options.append((self.constant(values[place].item(), kind), both(*tests)))
        if kind is Kind.BOOL:
            return either(*[test for value, test in options if value])
        return cases(options[:-1], options[-1][0])

    def _each(self, node: Node, where: Where) -> Iterator[Where]:
        for count, members in enumerate(itertools.product(*[self.members_of(index.domain) for index in node.bound])):
            if count > self.style.largest:
                raise WorkLimitExceeded
            yield {**where, **dict(zip(node.bound, members, strict=True))}

    def symbols_for(self, indices: tuple[Index, ...], where: Where, taken: frozenset[str]) -> dict[Index, Formula]:
        """A symbol for each index, which hides no other name."""
        used = {*taken, *(symbol.name for member in where.values() for symbol in member.free_symbols)}
        found = {}
        for index in indices:
            given = [index.name] if index.name and index.name not in ("i0", "i1", "i2") else []
            spare = itertools.chain(given, "ijklmn", (f"i{count}" for count in itertools.count(1)))
            used.add(name := next(name for name in spare if name not in used))
            found[index] = sympy.Symbol(name)
        return found

    def _reduction(self, node: nodes.Reduce, where: Where) -> Formula:
        body, keep = node.body, node.keep
        if node.operation == "sum" and isinstance(body, nodes.Const) and keep is TRUE:
            return number(body.value * node.length)
        is_range = all(index.domain.is_contiguous and index.type.kind is Kind.INT for index in node.bound)
        is_known_to_sympy = is_range and node.operation in ("sum", "prod")
        is_short = node.length <= _SHORT_LOOP and (self._ops.stock or self._reads_given_array(node))
        if (
            (self.style.to_draws and node.draws)
            or is_short
            or keep is FALSE
            or (self._ops.stock and not is_known_to_sympy)
        ):
            return self._written_out(node, where)
        outer = {index: self(index, where) for index in node.indices}
        symbols = self.symbols_for(node.bound, outer, names_read(node))
        inner = {**where, **symbols}
        if not self._ops.stock:
            ranges = [Shown.of("in", symbol, self.set_of(index.domain)) for index, symbol in symbols.items()]
            loop = Shown.of("over", node.operation, self(body, inner), self(keep, inner), *ranges)
            return self._ops.truth(loop) if node.type.kind is Kind.BOOL else loop
        term = cases([(self(body, inner), self(keep, inner))], number(int(node.operation == "prod")))
        ends = [(symbol, index.domain.members[0], index.domain.members[-1]) for index, symbol in symbols.items()]
        return over(sympy.Sum if node.operation == "sum" else sympy.Product, term, ends)

    def _reads_given_array(self, node: Node) -> bool:
        return any(part.axes and declared_name(part) in self.style.numbered for part in with_dependencies([node]))

    def _written_out(self, node: nodes.Reduce, where: Where) -> Formula:
        operation = node.operation
        kind = node.body.type.kind
        ops = self._ops
        kept = [(keep, inner) for inner in self._each(node, where) if (keep := self(node.keep, inner)) != sympy.false]
        parts = [(keep, self(node.body, inner)) for keep, inner in kept]
        if operation == "any":
            return either(*[both(keep, value) for keep, value in parts])
        if operation == "all":
            return both(*[sympy.Implies(keep, value) for keep, value in parts])
        step = {"sum": "+", "prod": "*"}.get(operation, operation[-3:])
        neutral = {"+": sympy.S.Zero, "*": sympy.S.One, "min": sympy.oo, "max": -sympy.oo}[step]
        values = [cases([(value, keep)], neutral) for keep, value in parts] or [neutral]
        total = values[0]
        for value in values[1:]:
            total = self._sizes.checked(ops.apply(step, Kind.REAL, total, value), self.style.largest)
        if not operation.startswith("arg") or not kept:
            return total
        # The first member that no later one beats.
        found = kept[-1][1][node.bound[0]]
        for at in reversed(range(len(kept) - 1)):
            beats = [ops.apply("<=" if step == "min" else ">=", kind, values[at], later) for later in values[at + 1 :]]
            found = self._choice(node.type.kind, both(kept[at][0], *beats), kept[at][1][node.bound[0]], found)
        return found

    def _draw(self, node: nodes.Draw, where: Where) -> Formula:
        if isinstance(node, nodes.Pick):
            distribution = "table"
            parameters = [self(node.weight, inner) for inner in self._each(node, where)]
        else:
            distribution = node.distribution
            parameters = [self(part, where) for part in node.parameters]
        draw = StandardDraw(distribution, node.label, tuple(parameters), tuple(self(p, where) for p in node.element))
        symbol = next((symbol for symbol, known in self.draws.items() if known == draw), None) or sympy.Dummy("x")
        self.draws[symbol] = draw
        return self._member_at(symbol, node.bound[0].domain) if isinstance(node, nodes.Pick) else symbol

    def set_of(self, domain: Domain) -> Formula:
        if not isinstance(domain, FiniteSet):
            return Shown.of("set", domain.kind.value)
        shown = [self._label(domain, at) for at in range(min(len(domain), _LISTED_MEMBERS))]
        if len(domain) > _LISTED_MEMBERS or (domain.is_contiguous and domain.kind is Kind.INT and len(domain) > 3):
            return Shown.of("range", *shown[: 1 if domain.is_contiguous else 2], self._label(domain, len(domain) - 1))
        return Shown.of("members", *shown)

    def _label(self, domain: FiniteSet, at: int) -> Formula:
        has_unit = domain.labels and domain.kind is not Kind.SYMBOL
        return Quantity(domain.labels[at]) if has_unit else self.constant(domain.member(at), domain.kind)
