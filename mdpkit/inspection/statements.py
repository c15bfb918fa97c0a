"""Each declaration of a model as a line of mathematics."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import sympy
from sympy.core.function import AppliedUndef

from mdpkit._support import units
from mdpkit.inspection.symbolic import WrittenConverter
from mdpkit.inspection.written import PAYOFF, Written, pinned
from mdpkit.ir.expressions import nodes
from mdpkit.ir.expressions.graph import unnamed
from mdpkit.ir.expressions.nodes import Index, Node
from mdpkit.ir.records.distributions import DISTRIBUTIONS
from mdpkit.ir.symbolic.converter import Style
from mdpkit.ir.symbolic.notation import (
    Formula,
    Member,
    Quantity,
    Shown,
    Statement,
    cases,
    number,
    ordered_product,
    ordered_sum,
)
from mdpkit.ir.symbolic.work_limit import WorkLimitExceeded, limited
from mdpkit.ir.types import FiniteSet
from mdpkit.semantics.declarations import arrays, policies
from mdpkit.semantics.formulas import calls, sets
from mdpkit.semantics.formulas.expressions import branches
from mdpkit.semantics.formulas.scope import ArrayView, Scope, Value, node_of
from mdpkit.semantics.text.references import index_names
from mdpkit.syntax import tree
from mdpkit.syntax.tree import Declaration, Syntax, Variable

TOO_LONG = Shown.of("words", "(too long to show)")
_SHOWN_VALUES = 16
_SHOWN_TEXT = 60


def words(text: str) -> Formula:
    text = " ".join(text.split())
    return Shown.of("words", text if len(text) <= _SHOWN_TEXT else f"{text[: _SHOWN_TEXT - 1]}…")


def subscripted(name: str, indices: list[Formula]) -> Formula:
    return sympy.Indexed(sympy.IndexedBase(sympy.Symbol(name)), *indices) if indices else sympy.Symbol(name)


def _equation(name: str, *sides: Formula) -> Statement:
    return Statement(name, (sympy.Symbol(name), *sides), ("=",) * len(sides))


def _within_limit(name: str, write: Callable[[], Statement]) -> Statement:
    with suppress(WorkLimitExceeded), limited():
        return write()
    return _equation(name, TOO_LONG)


def _is_whole(declaration: Variable, formula: Node) -> bool:
    """Whether its value was written as an array, with no index named."""
    is_array = bool(formula.axes and formula.body.indices) and not isinstance(declaration.value, tree.Listing)
    return is_array and not any(index.name for index in formula.bound)


class Statements:
    """`given` has constants for some names."""

    def __init__(self, written: Written, style: Style | None = None, given: Mapping[str, Node] | None = None) -> None:
        self._written = written
        self._given = given or {}
        self._scope: Scope = written.scope
        self._memory: Mapping[str, Node] = {}  # of the policy that is being shown
        self._convert = WrittenConverter(written, style or Style())

    def about(self, name: str) -> list[Statement]:
        """What the model says of a name. A state has its type, its start and its next value."""
        written = self._written
        declaration = written.declaration(name) or calls.library().get(name)
        if name == PAYOFF and written.keyword(name) in ("", "reward"):
            return [self.payoff()]
        if name.endswith("'") and name[:-1] in written.names.nexts:
            return [self.of(written.names.nexts[name[:-1]])]
        if name in written.names.history.remembered:
            return [self.remembered(name)]
        if isinstance(declaration, Variable) and declaration.keyword == "state":
            return [self.of(declaration), self.start(declaration), self.of(written.names.nexts[name])]
        if declaration:
            return [self.of(declaration)]
        if policy := next((policy for policy in written.names.all(tree.Policy) if policy.name == name), None):
            return self.policy(policy)
        return next((self.agents(block) for block in written.names.all(tree.Agent) if block.name == name), [])

    def of(self, declaration: Declaration) -> Statement:
        name = (declaration.name or declaration.keyword) + "'" * (declaration.keyword == "next")
        statement = _within_limit(name, lambda: self._statement(declaration, name))
        return replace(statement, description=declaration.description)

    def payoff(self) -> Statement:
        body = self._written.payoff.body
        return _within_limit(PAYOFF, lambda: _equation(PAYOFF, self._formula(body)))

    def start(self, state: Variable) -> Statement:
        statement = self.of(replace(state, keyword="start", description=""))
        return replace(statement, sides=(Shown.of("start", statement.sides[0]), *statement.sides[1:]))

    def remembered(self, name: str) -> Statement:
        domain = self._convert.set_of(self._written.names.history.remembered[name].variable.domain)
        return Statement(name, (sympy.Symbol(name), domain), ("in",))

    def policy(self, policy: tree.Policy) -> list[Statement]:
        inner = copy.copy(self)
        inner._scope, inner._memory = policies.memory_of(self._written.names, policy)
        found = []
        for line in policy.lines:
            found += [
                inner.of(line),
                *([inner.start(line)] if isinstance(line, Variable) and line.keyword == "state" else []),
            ]
        return found

    def agents(self, block: tree.Agent) -> list[Statement]:
        """Who the agents are, and then each clause."""
        scope, indices, keep = sets.open_loop(self._written.scope, tree.Loop(block.place, block.axes, block.keep))
        symbols = [sympy.Symbol(index.name) for index in indices]
        ranges = self._ranges(indices, block.axes) + ([self._formula(keep)] if block.keep else [])

        def shown(item: Syntax) -> Formula:
            if isinstance(item, tree.Text):
                return Shown.of("clause", "else", Member(item.value))
            value = scope.value(item)
            if isinstance(value, ArrayView) and value.name.isidentifier():
                return subscripted(value.name, [self._formula(position.operand) for position in value.given])
            return words(item.place.text) if isinstance(value, FiniteSet) else self._formula(node_of(value))

        return [
            Statement(block.name, (subscripted(block.name, symbols),), (), block.description, tuple(ranges)),
            *(
                Statement(f"{block.name} {c.keyword}", (Shown.of("clause", c.keyword, *map(shown, c.items)),))
                for c in block.clauses
            ),
        ]

    def _ranges(self, indices: Sequence[Index], axes: Sequence[tree.Axis]) -> list[Formula]:
        pairs = zip(indices, axes, strict=True)
        return [Shown.of("in", sympy.Symbol(at.name), self._convert.set_of(at.domain, axis.over)) for at, axis in pairs]

    def _formula(self, node: Node, where: Mapping[Index, Formula] | None = None) -> Formula:
        return self._convert(pinned(node, self._given), where)

    def _statement(self, declaration: Declaration, name: str) -> Statement:
        written = self._written
        match declaration:
            case tree.Directive(keyword=keyword):
                formula = self._formula(self._scope.scalar(declaration.value))
                if keyword == "duration":
                    return _equation(name, formula)
                is_goal = keyword in ("maximise", "minimise")
                return Statement(name, (Shown.of("clause", keyword, formula) if is_goal else formula,))
            case tree.NamedSet():
                members = replace(written.node(declaration))  # a copy, so that it does not show as its own name
                return _equation(name, self._convert.set_of(members, declaration.members))
            case tree.Function():
                return self._function(declaration)
            case Variable():
                return self._variable(written.names.as_set(declaration), name)
        assert isinstance(declaration, tree.Action)
        return self._variable(declaration, name)

    def _function(self, function: tree.Function) -> Statement:
        def shown(value: Value) -> Formula:
            return self._convert.set_of(value) if isinstance(value, FiniteSet) else self._formula(node_of(value))

        left = Shown.of("call", function.name, *map(sympy.Symbol, function.parameters))
        if (found := self._written.function(function)) is None:
            return Statement(function.name, (left, words(function.body.place.text)), ("=",))
        body, locals = found
        where = tuple(_equation(name, shown(value)) for name, value in locals.items())
        return Statement(function.name, (left, shown(body)), ("=",), where=where)

    def _variable(self, declaration: tree.Typed, name: str) -> Statement:
        written = self._written
        keyword = declaration.keyword
        owner = written.declaration(name.removesuffix("'")) or declaration
        node = self._memory[owner.name] if owner.name in self._memory else written.node(owner)
        names = index_names(declaration, written.names.set_names) or [""] * len(node.axes)
        indices = tuple(map(Index, names, node.axes))
        taken = frozenset(part.name for part in declaration.walk() if isinstance(part, tree.Name)) - {*names}
        where = self._convert.symbols_for(indices, {}, taken | {owner.name})
        left = subscripted(name, list(where.values()))
        own_axes = owner.axes if isinstance(owner, tree.Typed) and owner.keyword != "next" else ()
        sets_as_written: list[Syntax | None] = [axis.over for axis in own_axes] or [None] * len(indices)
        ranges = tuple(
            Shown.of("in", where[index], self._convert.set_of(index.domain, written_as))
            for index, written_as in zip(indices, sets_as_written, strict=True)
        )
        if not isinstance(declaration, Variable) or keyword == "state":
            domain = self._convert.set_of(node.domain, declaration.type)
            return Statement(name, (left, domain), ("in",), ranges=ranges)
        scope = replace(self._scope, in_report=keyword == "report")
        if declaration.drawn and not isinstance(declaration.value, tree.Listing):
            law = self._law(scope.binding(**{i.name: i for i in indices if i.name}), declaration.value, where)
            drawn = [self.value_of(node)] if keyword == "param" and not indices else []
            return Statement(name, (left, *drawn, law), ("=", "~") if drawn else ("~",), ranges=ranges)
        if keyword == "param":
            return self._param(declaration, node, left, list(where.values()), ranges)
        formula = pinned(arrays.formula_of(scope, declaration, name, node.axes).node, self._given)
        if _is_whole(declaration, formula):
            return _equation(name, self._convert(formula))
        right = self._convert.element(formula, list(where.values())) if indices else self._convert(formula)
        return Statement(name, (left, right), ("=",), ranges=ranges)

    def _param(
        self, param: Variable, node: Node, left: Formula, members: list[Formula], ranges: tuple[Formula, ...]
    ) -> Statement:
        name = param.name
        value = self.value_of(node)
        derived = node.formula
        if name in self._written.names.element_overrides:
            return _equation(name, value)
        if isinstance(param.value, tree.Call) and param.value.function == "load":
            return _equation(name, words(param.value.place.text))
        if isinstance(param.value, tree.Listing):
            listed = [self._listing(param.value)] if derived is not None and node.size <= _SHOWN_VALUES else []
            return _equation(name, *listed, value)
        formula = arrays.formula_of(self._written.scope, param, name).node
        if _is_whole(param, formula):
            return _equation(name, self._convert(formula))
        if members:
            return Statement(name, (left, self._convert.element(formula, members)), ("=",), ranges=ranges)
        right = self._convert(formula)
        is_plain = right == value or isinstance(right, Quantity) or right.is_Number
        return _equation(name, right) if is_plain else _equation(name, right, value)

    def _listing(self, syntax: Syntax) -> Formula:
        if isinstance(syntax, tree.Listing):
            return Shown.of("list", *map(self._listing, syntax.items))
        return self._convert(self._written.scope.scalar(syntax))

    def value_of(self, param: Node, digits: int | None = None) -> Formula:
        """In the unit that it was written in."""
        constant = unnamed(param)

        def one(value: bool | int | float) -> Formula:
            if constant.unit:
                return Quantity(units.show(value, constant.unit, digits))
            if digits and isinstance(value, float):
                value = float(f"{value:.{digits}g}")
            return self._convert.constant(value, constant.type.kind)

        if isinstance(constant, nodes.Const):
            return one(constant.value)
        if constant.size > _SHOWN_VALUES:
            return words(f"a table of {' × '.join(str(len(axis)) for axis in constant.axes)} values")
        parts = [one(value) for value in constant.values.tolist()]
        for length in map(len, reversed(constant.axes)):
            parts = [Shown.of("list", *parts[first : first + length]) for first in range(0, len(parts), length)]
        return parts[0]

    def _law(self, scope: Scope, syntax: Syntax, where: Mapping[Index, Formula]) -> Formula:
        def show(part: Syntax, inner: Scope = scope) -> Formula:
            return self._formula(node_of(inner.operand(part)), where)

        match syntax:
            case tree.Group():
                return self._law(scope, syntax.inner, where)
            case tree.Conditional() | tree.Match():
                return self._chosen_law(scope, syntax, where)
            case tree.Table():
                return Shown.of("table", *[show(part) for e in syntax.entries for part in (e.value, e.probability)])
            case tree.TableOver():
                inner, indices, keep = sets.open_loop(scope, syntax.loop)
                ranges = self._ranges(indices, syntax.loop.axes)
                entry = [show(part, inner) for part in (syntax.entry.value, syntax.entry.probability)]
                return Shown.of("table over", *entry, self._formula(keep, where), *ranges)
            case tree.Call(function="Choice") if not scope.names.function("Choice"):
                members = getattr(syntax.arguments[0], "value", syntax.arguments[0])
                return Shown.of("law", "Choice", self._options(scope, members, where))
            case tree.Call() if syntax.function in DISTRIBUTIONS and not scope.names.function(syntax.function):
                parts = [
                    Shown.of("named", part.name, show(part.value)) if isinstance(part, tree.Keyword) else show(part)
                    for part in syntax.arguments
                ]
                return Shown.of("law", syntax.function, *parts)
        return show(syntax)

    def _options(self, scope: Scope, syntax: Syntax, where: Mapping[Index, Formula]) -> Formula:
        if ends := sets.varying_ends(scope, syntax):
            return Shown.of("range", *[self._formula(end, where) for end in ends])
        if isinstance(syntax, tree.Members):
            return Shown.of("members", *[self._formula(scope.scalar(item), where) for item in syntax.items])
        return self._convert.set_of(sets.finite_set(scope, syntax), syntax)

    def _chosen_law(self, scope: Scope, syntax: Syntax, where: Mapping[Index, Formula]) -> Formula:
        """The front end lowers the tests, around a numbered place for each distribution."""
        laws: list[Formula] = []

        def place(branch: Syntax) -> Node:
            laws.append(self._law(scope, branch, where))
            return nodes.Const(len(laws) - 1)

        assert isinstance(syntax, tree.Conditional | tree.Match)
        chosen = self._formula(branches(scope, syntax, place), where)
        if not isinstance(chosen, sympy.Piecewise):
            return laws[int(chosen)]
        pairs = [(laws[int(at)], test) for at, test in chosen.args]
        return cases(pairs[:-1], pairs[-1][0])

    def constraint(self, declaration: tree.Constraint) -> Statement:
        bound = self._written.scope.value(declaration.bound)
        right = self._convert(bound) if isinstance(bound, Node) else words(declaration.bound.place.text)
        unit = "unit of duration" if not declaration.ending and self._written.model.duration else "step"
        what = "total" if declaration.ending == "total" else f"mean per {unit}"
        left = Shown.of("law", what, sympy.Symbol(declaration.term))
        return Statement(declaration.term, (left, right), (declaration.sign,), declaration.description)


def objective_of(written: Written) -> Statement:
    goal = written.model.objective
    taken = written.names.declared
    t, n = (
        sympy.Symbol(next((name for name in names if name not in taken), names[0] + "_steps"))
        for names in (("t", "τ", "k"), ("n", "N", "T", "H"))
    )
    is_timed = written.model.is_timed

    def summed(term: Formula, index: Formula, count: Formula) -> Formula:
        last = count - 1 if count.is_number else sympy.Add(count, -1, evaluate=False)
        return Shown.of("over", "sum", term, sympy.true, Shown.of("in", index, Shown.of("range", 0, last)))

    def elapsed(steps: Formula) -> Formula:
        earlier = sympy.Symbol(f"{t.name}'")
        return summed(subscripted("duration", [earlier]), earlier, steps) if is_timed else steps

    def counted(name: str, step: Formula, sign: int) -> Formula:
        discount = [sympy.Pow(number(goal.discount), elapsed(step), evaluate=False)] * goal.criterion.is_discounted
        return ordered_product([number(sign), *discount, subscripted(name, [step])])

    steps = n if goal.is_long_run else sympy.oo if goal.horizon is None else number(goal.horizon)
    end = sympy.Symbol("end") if written.model.terminals else steps
    finals = [
        counted(term.name or term.keyword, end, goal.sign * (1 if term.keyword == "reward" else -1))
        for term in written.names.all(Variable, "reward", "cost")
        if term.is_final
    ]
    total = ordered_sum([summed(counted(PAYOFF, t, goal.sign), t, steps), *finals])
    if not goal.is_long_run:
        value = Shown.of("mean", total)
    elif is_timed:
        value = Shown.of(
            "limit", Shown.of("mean", ordered_product([total, sympy.Pow(elapsed(n), -1, evaluate=False)])), n
        )
    else:
        value = Shown.of("long run", Shown.of("mean", total), n)
    return Statement("objective", (Shown.of("maximise" if goal.sign > 0 else "minimise", value),))


def names_in(statement: Statement) -> list[str]:
    """The declared names that a statement reads, in the order in which they appear."""
    left = statement.sides[0] if len(statement.sides) > 1 else sympy.true
    is_def = isinstance(left, Shown) and left.kind == "call"
    found = []
    local = {part.name for part in left.parts[1:]} if is_def else set()
    local |= {entry.name for entry in statement.where}
    read = [
        *statement.sides[statement.defines and len(statement.sides) > 1 :],
        *(entry.sides[1] for entry in statement.where),
    ]
    pending = [*reversed(statement.ranges), *reversed(read)]
    while pending:
        part = pending.pop()
        if isinstance(part, Shown) and part.kind in ("call", "in"):
            found.append(part.parts[0].name)
            local |= {part.parts[0].name} if part.kind == "in" else set()
        elif isinstance(part, Shown) and part.kind == "iterate":
            local |= {variable.name + prime for variable in part.parts[2:-2:3] for prime in ("", "'")}
        elif isinstance(part, sympy.Sum | sympy.Product):
            local |= {index.name for index in part.variables}
        elif isinstance(part, sympy.Symbol | AppliedUndef) and not isinstance(part, Member | Quantity):
            found.append(part.name)
        pending += reversed(part.args)
    return [name for name in dict.fromkeys(found) if name not in local]
