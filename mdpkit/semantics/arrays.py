"""The right side of a declaration, which may be an array: a formula, a distribution, a list or a file."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mdpkit._support import limits
from mdpkit.ir import build
from mdpkit.ir.nodes import Array, Data, Element, Fit, Index, Node
from mdpkit.ir.types import Domain, FiniteSet, Kind
from mdpkit.semantics import sets, sources
from mdpkit.semantics.data_files import load_array
from mdpkit.semantics.draws import Drawing
from mdpkit.semantics.references import index_names
from mdpkit.semantics.scope import ArrayView, Scope
from mdpkit.syntax import tree
from mdpkit.syntax.tree import Declaration, Syntax


@dataclass(frozen=True)
class Formula:
    """The general element of a declaration's value, and the indexes that it runs over."""

    element: Node
    indices: tuple[Index, ...]

    @property
    def node(self) -> Node:
        return Array(self.element, *self.indices) if self.indices else self.element

    def map(self, change: Callable[[Node], Node]) -> "Formula":
        return Formula(change(self.element), self.indices)


def axes_of(scope: Scope, declaration: Declaration) -> tuple[FiniteSet, ...]:
    axes = tuple([sets.nonempty_set(scope, axis.over) for axis in declaration.axes])
    if len(axes) > limits.ARRAY_AXES:
        raise scope.error(f"`{declaration.name}` has more than {limits.ARRAY_AXES} indexes", declaration)
    if math.prod(map(len, axes)) > limits.ARRAY_SIZE:
        raise scope.error(f"`{declaration.name}` has more than {limits.ARRAY_SIZE:,} elements", declaration)
    return axes


def _indices(scope: Scope, declaration: Declaration, axes: tuple[FiniteSet, ...] | None) -> tuple[Index, ...]:
    """`axes` are those of the variable that the declaration gives a value to, if it is declared elsewhere."""
    names = index_names(declaration, scope.names.set_names)
    if axes is None:
        axes = axes_of(scope, declaration)
    elif not declaration.axes:
        names = [""] * len(axes)
    elif len(declaration.axes) != len(axes):
        raise scope.error(f"`{declaration.name}` has {len(axes)} index(es), not {len(names)}", declaration)
    else:
        for name, axis, members in zip(names, declaration.axes, axes, strict=True):
            if (axis.name or not name) and sets.finite_set(scope, axis.over) != members:
                raise scope.error(f"this index of `{declaration.name}` runs over {members}", axis)
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise scope.error(f"the index `{twice}` is named twice", declaration)
    return tuple(map(Index, names, axes))


def formula_of(
    scope: Scope, declaration: Declaration, owner: str, axes: tuple[FiniteSet, ...] | None = None
) -> Formula:
    indices = _indices(scope, declaration, axes)
    syntax = declaration.value
    assert syntax
    scope = scope.binding(**{index.name: index for index in indices if index.name})
    at = tuple(map(build.position_of, indices))
    axes = tuple(index.domain for index in indices)
    if isinstance(syntax, tree.Call) and syntax.function == "load" and not scope.names.function("load"):
        return Formula(_loaded(scope, syntax, axes, at), indices)
    if isinstance(syntax, tree.Listing) and indices:
        return Formula(_listed(scope, syntax, axes, at), indices)
    if declaration.drawn:
        return Formula(Drawing(scope, owner, indices).lower(syntax), indices)
    if (
        indices
        and isinstance(syntax, tree.Name | tree.Subscript)
        and isinstance(view := scope.value(syntax), ArrayView)
    ):
        if view.axes != axes:
            raise scope.error(f"`{view.name}` and `{declaration.name}` run over different sets", syntax)
        return Formula(Element(view.array, *view.given, *at), indices)
    return Formula(scope.scalar(syntax), indices)


def _loaded(scope: Scope, syntax: tree.Call, axes: tuple[FiniteSet, ...], at: tuple[Node, ...]) -> Node:
    if len(syntax.arguments) != 1 or not isinstance(syntax.arguments[0], tree.Text):
        raise scope.error('`load` takes the name of a file, as in load("gains.csv")', syntax)
    values = load_array(sources.beside(syntax.place, syntax.arguments[0].value), axes, syntax.place)
    return Element(Data(values, axes), *at) if axes else build.node_of(values.item())


def _items(scope: Scope, syntax: Syntax, axes: tuple[FiniteSet, ...]) -> list[Syntax]:
    if not axes:
        return [syntax]
    if not isinstance(syntax, tree.Listing):
        raise scope.error(f"a list of {len(axes[0])} values is needed here, one for each of {axes[0]}", syntax)
    if len(syntax.items) != len(axes[0]):
        raise scope.error(f"this list has {len(syntax.items)} values, but {axes[0]} has {len(axes[0])}", syntax)
    return [leaf for item in syntax.items for leaf in _items(scope, item, axes[1:])]


def _listed(scope: Scope, syntax: tree.Listing, axes: tuple[FiniteSet, ...], at: tuple[Node, ...]) -> Node:
    items = _items(scope, syntax, axes)
    nodes = scope.alike([scope.scalar(item) for item in items], syntax)
    if not all(node.is_constant for node in nodes):
        return build.select(build.flat_position(at, [len(axis) for axis in axes]), nodes)
    values = [scope.constant(node, item, "a list") for node, item in zip(nodes, items, strict=True)]
    symbols = frozenset().union(*(node.type.symbols for node in nodes))
    unit = next((unit for node in nodes if (unit := sets.unit_of(node))), "")
    return Element(Data(np.array(values, build.common_kind(nodes).dtype), axes, symbols, unit), *at)


def fitted(scope: Scope, formula: Formula, domain: Domain, what: str, syntax: Syntax) -> Formula:
    """The formula, held to a type."""
    given = formula.element.type
    if (given.kind is Kind.SYMBOL) != (domain.kind is Kind.SYMBOL):
        found = "a symbol" if given.kind is Kind.SYMBOL else "a number"
        raise scope.error(f"{what} is {found}, but its type is {domain}", syntax)
    if domain.kind is Kind.BOOL and given.kind is not Kind.BOOL:
        raise scope.error(f"{what} is a number, but its type is bool; write true, false or a comparison", syntax)
    if given.kind is Kind.SYMBOL and not given.symbols & domain.type.symbols:
        raise scope.error(f"{what} is {' or '.join(sorted(given.symbols))}, outside {domain}", syntax)
    return formula.map(lambda element: Fit(element, domain, what, scope.place(syntax)))
