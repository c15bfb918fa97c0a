"""A model as its author wrote it.

The front end lowers it again, by the same rules as for running, but here keeps what running has no use for:
the calls of defs, the formulas of params and the spelling of ranges.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from mdpkit._support import limits
from mdpkit.errors import ModelError, Source, UsageError, suggestion
from mdpkit.ir import build
from mdpkit.ir.distributions import DISTRIBUTIONS
from mdpkit.ir.graph import operands_first, transform
from mdpkit.ir.interpreter import Fault
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.nodes import Array, Const, Input, Named, Node, Reduce
from mdpkit.ir.types import Domain, FiniteSet, Kind
from mdpkit.semantics import arrays, calls
from mdpkit.semantics.expressions import ExpressionScope
from mdpkit.semantics.overrides import as_text
from mdpkit.semantics.params import evaluate_param
from mdpkit.semantics.resolver import TERMS, Resolver
from mdpkit.semantics.scope import ArrayView, Value
from mdpkit.semantics.sources import read_model
from mdpkit.syntax import tree
from mdpkit.syntax.parser import parse_expression
from mdpkit.syntax.tree import Declaration, Syntax

PAYOFF = "reward"


@dataclass(frozen=True)
class _KeepingScope(ExpressionScope):
    calls_made: dict[Declaration, tuple[ExpressionScope, list[Value]]] = field(default_factory=dict)
    ranges: dict[int, tuple[FiniteSet, Syntax]] = field(default_factory=dict)  # by the identity of the set

    def value(self, syntax: Syntax) -> Value:
        value = super().value(syntax)
        if isinstance(syntax, tree.Reduction) and isinstance(value, Node):
            loop = value if isinstance(value, Reduce) else value.args[0]
            for index, axis in zip(loop.bound, syntax.loop.axes, strict=False):
                if not any(getattr(part, "name", None) in self.local for part in axis.over.walk()):
                    self.ranges.setdefault(id(index.domain), (index.domain, axis.over))
        return self._called(syntax, value) if isinstance(syntax, tree.Call) and isinstance(value, Node) else value

    def _called(self, syntax: tree.Call, body: Node) -> Node:
        name = syntax.function
        own = None if self.library_call or name in self.calling else self.names.function(name)
        if not (function := own or calls.library().get(name)):
            return body
        arguments = [self.value(argument) for argument in syntax.arguments]
        self.calls_made.setdefault(function, (self if own else replace(self, library_call=syntax.place), arguments))
        shown: list[Any] = [
            part.array if isinstance(part, ArrayView) and not part.given else part for part in arguments
        ]
        # An argument that the body ignores must not count as read.
        is_read = [
            isinstance(part, Node)
            and part.inputs <= body.inputs
            and part.draws <= body.draws
            and part.indices <= body.indices
            for part in shown
        ]
        return Named(body, name, "def" if own else "library", *shown) if all(is_read) else body


def name_of(node: Node) -> str:
    name: str = getattr(node, "name", "") if isinstance(node, Named | Input) else ""
    return "time" if name == TIME else name


def bare(node: Node) -> Node:
    """Without the operands that are only for display."""
    return transform([node], lambda part: part.args[0] if isinstance(part, Named) and part.args[1:] else part)[0]


class Written:
    def __init__(
        self,
        source: Source,
        model: Model,
        params: Mapping[str, Any],
        instance: int,
        declarations: Sequence[Declaration] | None = None,
    ) -> None:
        self.source = source
        self.model = model
        self.params = dict(params)
        self.instance = instance
        with limits.deep_recursion():
            self.declarations = declarations or read_model(source).declarations
            self.names = Resolver(self.declarations, params, instance)
        self.scope = self.names.scope = _KeepingScope(self.names, {})
        self._formulas: dict[str, Node | None] = {}
        self._reads: dict[Node, frozenset[str]] = {}

    def with_params(self, params: Mapping[str, Any]) -> Written:
        if not params:
            return self
        return Written(self.source, self.model, {**self.params, **params}, self.instance, self.declarations)

    def all(self, *keywords: str) -> list[Declaration]:
        return [declaration for declaration in self.declarations if declaration.keyword in keywords]

    def declaration(self, name: str) -> Declaration | None:
        unnamed = (term for term in self.all(*TERMS) if not term.name and term.keyword == name)
        return self.names.declared.get(name) or (next(unnamed, None) if name in TERMS else None)

    def keyword(self, name: str) -> str:
        return getattr(self.declaration(name), "keyword", "")

    def node(self, declaration: Declaration) -> Node:
        with limits.deep_recursion():
            lower = self.names.next if declaration.keyword == "next" else self.names.value
            return lower(self.names.declared[declaration.name] if declaration.keyword == "next" else declaration)

    def as_set(self, param: Declaration) -> Declaration:
        """A param's declaration, with the value that `--set` gave it."""
        if (value := self.names.overrides.get(param.name)) is None or param.keyword != "param":
            return param
        return replace(param, value=value, drawn=isinstance(value, tree.Call) and value.function in DISTRIBUTIONS)

    def param_formula(self, name: str) -> Node | None:
        """The formula of a param that is worked out from others. That of a random one has draws."""
        if name not in self._formulas:
            param = self.as_set(self.names.declared[name])
            assert param.value
            mentioned = {getattr(part, "name", getattr(part, "function", "")) for part in param.value.walk()}
            is_derived = any(self.keyword(other) in ("param", "let", "def") for other in mentioned)
            self._formulas[name] = self._lowered(param) if is_derived else None
        return self._formulas[name]

    def _lowered(self, param: Declaration) -> Node:
        formula = arrays.formula_of(self.scope, param, param.name)
        if not (isinstance(param.value, tree.Listing) and formula.indices):
            return formula.node
        # The front end turns a list of constants into numbers, which forget the params that they came from.
        items: list[Any] = [param.value]
        for _ in formula.indices:
            items = [item for listing in items for item in listing.items]
        scope = self.scope.binding(**{index.name: index for index in formula.indices if index.name})
        at = build.flat_position(list(map(build.position_of, formula.indices)), list(map(len, formula.node.axes)))
        return Array(
            build.select(at, [scope.scalar(item) for item in items] * (1 + (len(items) == 1))), *formula.indices
        )

    def is_drawn(self, node: Named) -> bool:
        if node.role == "param":
            return self.as_set(self.names.declared[node.name]).drawn
        return node.role == "random" or (node.role == "next" and self.names.nexts[node.name[:-1]].drawn)

    def reads(self, node: Node) -> frozenset[str]:
        """Every name at or beneath a node."""
        for part in operands_first([node], self._reads.__contains__) if node not in self._reads else ():
            if part not in self._reads:
                found = [self._reads[operand] for operand in part.args]
                if isinstance(part, Named) and part.role == "param" and (formula := self.param_formula(part.name)):
                    found.append(self.reads(formula))
                is_declared = getattr(part, "role", "") not in ("def", "library", "argument")
                own = [name_of(part)] if name_of(part) and is_declared else []
                self._reads[part] = found[0] if len(found) == 1 and not own else frozenset(own).union(*found)
        return self._reads[node]

    def drawn_under(self, name: str, node: Node) -> list[str]:
        """The draws and random params beneath a node whose distributions depend on a name."""
        declarations = [
            self.names.nexts.get(n[:-1]) if n.endswith("'") else self.declaration(n) for n in self.reads(node) - {name}
        ]
        drawn = [entry for entry in declarations if entry and entry.keyword != "state" and self.as_set(entry).drawn]
        return sorted(entry.name for entry in drawn if name in self.reads(self.node(entry)))

    @cached_property
    def payoff(self) -> Named:
        terms = self.all("reward", "cost")
        total: Node = Const(0)
        for term in terms:
            node = self.node(term)
            if not term.name and term.keyword == PAYOFF and not node.axes:
                node = node.args[0]
            total = build.apply("+" if term.keyword == "reward" else "-", total, build.sum_of_elements(node))
        return Named(total, PAYOFF, "payoff")

    def function(self, declaration: Declaration) -> Node | None:
        """A def's body, over its own argument names. One that nothing calls has no types, and so no formula."""
        if declaration not in self.scope.calls_made:
            for entry in self.all("let", "random", "next", "param", "observe", "report", *TERMS):
                self.node(entry)
        if declaration not in self.scope.calls_made:
            return None
        caller, values = self.scope.calls_made[declaration]
        local = dict(zip(declaration.words, values, strict=True))
        for name, value in local.items():
            if isinstance(value, Node):
                local[name] = Named(value, name, "argument")
            elif isinstance(value, ArrayView) and not value.given:
                local[name] = ArrayView(name, Named(value.array, name, "argument"))
        assert declaration.value
        body = replace(caller, local=local, calling=(declaration.name,)).value(declaration.value)
        return body if isinstance(body, Node) else None

    def find(self, text: str) -> Node:
        """What a name, or any expression over the model's names, stands for."""
        declaration = self.declaration(text)
        if text == PAYOFF and self.keyword(text) in ("", "reward"):
            return self.payoff
        if declaration and declaration.keyword == "state":
            return self.names.next(declaration)
        if declaration and declaration.keyword not in ("set", "def"):
            return self.node(declaration)
        with limits.deep_recursion():
            try:
                value = self.scope.value(parse_expression(Source("NAME", text)))
            except ModelError as problem:
                if text.isidentifier():
                    hint = suggestion(text, [*self.names.declared, PAYOFF])
                    raise UsageError(f"the model has no `{text}`{hint}") from None
                raise UsageError(problem.message, problem.place) from None
        if isinstance(value, FiniteSet) or (isinstance(value, ArrayView) and value.given):
            raise UsageError(f"`{text}` is not a formula: it is a set, or part of an array")
        return value.array if isinstance(value, ArrayView) else value

    def constant(self, name: str, value: Any) -> Node:
        """A value from the command line for a state, an action, a draw or a formula, held to its type."""
        target = self.names.declared.get(name.removesuffix("'"))
        domain: Domain | None
        if name == "time" and not target and (time := self.names.time()) is not None:
            axes = time.axes
            domain = time.domain
        elif target and target.keyword not in ("set", "def"):
            node = self.node(target)
            axes = node.axes
            domain = self.names.domain(target)
        else:
            hint = "; give the whole array, as in x=[1, 2, 3]" if "[" in name else suggestion(name, self.names.declared)
            raise UsageError(f"the model has no `{name}` that can take a value{hint}")
        try:
            syntax = parse_expression(Source(f"--at {name}", as_text(value)))
            given = Declaration(syntax.place, "choice", name, value=syntax)
            formula = arrays.formula_of(self.scope, given, name, axes)
            if not formula.node.is_constant:
                raise UsageError(f"the value of `{name}` must be a constant", syntax.place)
            if domain is None:
                formula = formula.map(lambda element: self._like(node, element, name, syntax))
            else:
                formula = arrays.fitted(self.scope, formula, domain, f"`{name}`", syntax)
            return evaluate_param(self.scope, given, formula, self.instance)
        except (ModelError, Fault) as problem:
            raise UsageError(problem.message, problem.place) from None

    @staticmethod
    def _like(model: Node, value: Node, name: str, syntax: Syntax) -> Node:
        wanted = model.type.kind
        given = value.type.kind
        if wanted is not given and (wanted, given) != (Kind.REAL, Kind.INT):
            kinds = {Kind.BOOL: "true or false", Kind.INT: "a whole number", Kind.REAL: "a number"}
            raise UsageError(f"`{name}` takes {kinds.get(wanted, 'a symbol')}", syntax.place)
        if not value.type.symbols <= model.type.symbols:
            raise UsageError(f"`{name}` is one of {', '.join(sorted(model.type.symbols))}", syntax.place)
        return build.as_kind(value, wanted)


def pinned(node: Node, values: Mapping[str, Node]) -> Node:
    """The formula, with constants for some names."""

    def rule(part: Node) -> Node:
        is_declared = getattr(part, "role", "") not in ("def", "library", "argument", "payoff")
        name = name_of(part)
        return Named(values[name], name, "given") if is_declared and name in values else part

    return transform([node], rule)[0] if values else node
