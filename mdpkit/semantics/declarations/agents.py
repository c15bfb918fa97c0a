"""Lowers one `agent` block. An index stands for a look-up by the agent's number, so agents are never unrolled."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from mdpkit._support import limits
from mdpkit.errors import Missing, ModelError, suggestion
from mdpkit.ir.agents import ActionComponent, AgentBlock, View, counter
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import unnamed
from mdpkit.ir.expressions.nodes import Array, Data, Element, Fit, Index, Input, Node
from mdpkit.ir.types import Domain, FiniteSet, Kind, positions, show_number
from mdpkit.semantics.declarations import arrays
from mdpkit.semantics.declarations.resolver import Resolver
from mdpkit.semantics.formulas import sets
from mdpkit.semantics.formulas.scope import ArrayView, Scope, quoted
from mdpkit.syntax import tree
from mdpkit.syntax.tree import Syntax


def _written(syntax: Syntax) -> str:
    return " ".join(syntax.place.text.split())


class Block:
    def __init__(self, names: Resolver, declaration: tree.Agent) -> None:
        self._names = names
        self._scope = names.scope
        self._declaration = declaration
        indices = arrays.indices_of(names.scope, declaration)
        self._axes = tuple(index.domain for index in indices)
        self._index_names = [index.name for index in indices]
        sizes = [len(axis) for axis in self._axes]
        if math.prod(sizes) > limits.AGENTS:
            raise ModelError(f"`{declaration.name}` has more than {limits.AGENTS:,} agents", declaration.place)
        self._members = np.indices(sizes, np.int64).reshape(len(sizes), math.prod(sizes))
        if (keep := declaration.keep) is not None:
            is_kept = self._constants(lambda scope: scope.condition(keep), keep, "the `if` of an agent")
            if not is_kept.any():
                raise ModelError("this leaves no agent", keep.place)
            self._members = self._members[:, is_kept]

    def _opened(self) -> tuple[Scope, Index]:
        """The scope of the general agent, and the index that runs over all."""
        index, at = counter(self._members.shape[1])
        bound = {
            name: Element(Data(axis.members_at(row), (index.domain,), axis.type.symbols), at)
            for name, axis, row in zip(self._index_names, self._axes, self._members, strict=True)
            if name
        }
        return self._scope.binding(**bound), index

    def _for_each(self, lower: Callable[[Scope], Node]) -> Node:
        scope, index = self._opened()
        return Array(lower(scope), index)

    def _constants(self, lower: Callable[[Scope], Node], syntax: Syntax, what: str) -> np.ndarray:
        return np.array(self._scope.constant(self._for_each(lower), syntax, what))

    def _clauses(self, keyword: str) -> list[tree.Clause]:
        return [clause for clause in self._declaration.clauses if clause.keyword == keyword]

    def _only(self, keyword: str) -> tree.Clause | None:
        if len(found := self._clauses(keyword)) > 1:
            raise ModelError(f"an agent can have only one `{keyword}`", found[1].place)
        return found[0] if found else None

    def lowered(self, policies: Sequence[str]) -> AgentBlock:
        declaration = self._declaration
        seen = {_written(item): item for clause in self._clauses("sees") for item in clause.items}
        views = tuple(map(self._view, seen.values() or self._seen_by_default()))
        components = tuple(self._component(item) for clause in self._clauses("picks") for item in clause.items)
        if not components:
            raise ModelError(f"`{declaration.name}` picks nothing; add `picks` and an action", declaration.place)
        return AgentBlock(
            declaration.name,
            declaration.place,
            declaration.description,
            self._axes,
            self._members,
            views,
            components,
            self._earnings(),
            *self._learners(),
            *self._condition(policies),
        )

    def _seen_by_default(self) -> list[Syntax]:
        """What the one learner of a model without agents would see."""
        declared = self._names.declared.values()
        observations, states = (
            [entry.name for entry in declared if entry.keyword == word] for word in ("observe", "state")
        )
        has_time = self._names.time() is not None and "time" not in self._names.declared
        return [tree.Name(self._declaration.place, name) for name in observations or ["time"] * has_time + states]

    def _view(self, syntax: Syntax) -> View:
        scope, index = self._opened()
        is_default = syntax.place == self._declaration.place
        value = (self._scope if is_default else scope).value(syntax)
        if isinstance(value, FiniteSet):
            raise ModelError(f"{quoted(syntax)} is a set; an agent sees lets, states and observations", syntax.place)
        others = [Index("k", axis) for axis in value.axes]
        at = map(build.position_of, others)
        element = Element(value.array, *value.given, *at) if isinstance(value, ArrayView) else value
        node = Array(element, index, *others)
        self._scope.check_reads(node, "`sees`", syntax)
        source = element.array if isinstance(element, Element) else element
        domain = sets.domain_of_value(self._scope, source)
        is_whole = not element.indices - set(others) and source.size == math.prod(map(len, value.axes))
        name = syntax.name if isinstance(syntax, tree.Name) else _written(syntax)
        return View(name, node, domain, syntax.place, _shown_in_full(source, domain) if is_whole else None)

    def _component(self, syntax: Syntax) -> ActionComponent:
        def parts(scope: Scope) -> tuple[Node, tuple[Node, ...]]:
            value = scope.value(syntax)
            if isinstance(value, ArrayView):
                return value.array, value.given
            if isinstance(value, FiniteSet):
                raise ModelError(f"{quoted(syntax)} is a set, not an action", syntax.place)
            return (value.array, value.positions) if isinstance(value, Element) else (value, ())

        action, given = parts(self._opened()[0])
        if not isinstance(action, Input) or action.role != "action":
            raise ModelError(f"{quoted(syntax)} is not an action, so no agent can pick it", syntax.place)
        sizes = action.shape
        first = np.zeros(self._members.shape[1], np.int64)
        if given:
            flat = lambda scope: build.flat_position(parts(scope)[1], sizes[: len(given)])  # noqa: E731
            first = self._constants(flat, syntax, "the index of what an agent picks")
        each = math.prod(sizes[len(given) :])
        if len(first) * each > action.size:  # too many to list, and the first few show the clash
            first = first[: action.size // each + 1]
        elements = first[:, None] * each + np.arange(each)
        return ActionComponent(_written(syntax), action, elements, action.axes[len(given) :], syntax.place)

    def _earnings(self) -> Node | None:
        if (clause := self._only("earns")) is None:
            return None
        (syntax,) = clause.items
        message = "this is {}, but what an agent earns must be finite"
        return self._for_each(lambda scope: scope.finite(scope.number(syntax), message, syntax))

    def _learners(self) -> tuple[np.ndarray, tuple[str, ...]]:
        if (clause := self._only("learner")) is None:
            return positions(self._members.shape[1]).values, ()
        (syntax,) = clause.items
        values = self._constants(lambda scope: scope.scalar(syntax), syntax, "`learner`")
        is_symbol = self._opened()[0].scalar(syntax).type.kind is Kind.SYMBOL
        distinct, numbers = np.unique(values, return_inverse=True)
        # Reals that print alike differ by rounding noise alone.
        labels = [self._names.symbol_names[code] if is_symbol else show_number(code) for code in distinct.tolist()]
        places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
        return np.array([places[label] for label in labels])[numbers], tuple(places)

    def _condition(self, policies: Sequence[str]) -> tuple[Node | None, str | None]:
        if (clause := self._only("when")) is None:
            return None, None
        test, policy = clause.items
        assert isinstance(policy, tree.Text)
        node = self._for_each(lambda scope: scope.condition(test))
        self._scope.check_reads(node, "`when`", test)
        if policy.value not in policies:
            hint = suggestion(policy.value, policies) or f"; declare it as `policy {policy.value} {{ … }}`"
            raise Missing(f"the model has no policy `{policy.value}`{hint}", policy.place, policy.value)
        return node, policy.value


def _shown_in_full(source: Node, domain: Domain) -> Node | None:
    inner = unnamed(source)
    inner = unnamed(inner.operand) if isinstance(inner, Fit) else inner
    return inner if isinstance(inner, Input) and inner.domain == domain else None
