"""Walks over expression graphs. None recurses, so a long chain of formulas is no problem."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from mdpkit.ir.expressions.nodes import ARGUMENT, CALLS, Index, Input, Named, Node, Round

T = TypeVar("T")
USUAL_ROUNDS = 15  # of a search or an iteration
_NAMES_READ: WeakKeyDictionary[Node, frozenset[str]] = WeakKeyDictionary()


def children_first(roots: Iterable[T], children: Callable[[T], Sequence[T]]) -> list[T]:
    """Everything that the roots lead to, once, each after its children."""
    order: list[T] = []
    seen: set[T] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        item, is_ready = pending.pop()
        if is_ready:
            order.append(item)
        elif item not in seen:
            seen.add(item)
            pending.append((item, True))
            pending.extend((child, False) for child in reversed(children(item)))
    return order


def operands_first(roots: Iterable[Node], is_leaf: Callable[[Node], bool] = lambda _: False) -> list[Node]:
    """Every node beneath the roots, once, each after its operands."""
    return children_first(roots, lambda node: () if is_leaf(node) else node.args)


def _dependencies(node: Node) -> tuple[Node, ...]:
    return (*node.args, node.formula) if isinstance(node, Named) and node.formula is not None else node.args


def with_dependencies(roots: Iterable[Node]) -> list[Node]:
    """As `operands_first`, but through the formulas of params too."""
    return children_first(roots, _dependencies)


def is_param(node: Node) -> bool:
    return isinstance(node, Named) and node.role == "param"


def declared_name(node: Node) -> str:
    """The name under which a model's text reads a node, or ""."""
    if not isinstance(node, Named | Input) or node.role in (*CALLS, ARGUMENT, "payoff", "stand-in"):
        return ""
    return "time" if node.role == "time" else node.name


def names_read(root: Node) -> frozenset[str]:
    """Every declared name at or beneath a node, and those that its params were worked out from."""
    for node in children_first([root], lambda node: () if node in _NAMES_READ else _dependencies(node)):
        if node not in _NAMES_READ:
            found = [_NAMES_READ[part] for part in _dependencies(node)]
            name = declared_name(node)
            _NAMES_READ[node] = found[0] if len(found) == 1 and not name else frozenset([name]).union(*found) - {""}
    return _NAMES_READ[root]


def transform(
    roots: Sequence[Node],
    rule: Callable[[Node], Node] = lambda node: node,
    given: Mapping[Any, Node] | None = None,
) -> list[Node]:
    """Rebuilds the roots from the leaves up, passing each node through `rule`. `given` nodes are replaced whole."""
    rebuilt: dict[Node, Node] = dict(given or {})
    for node in operands_first(roots, rebuilt.__contains__):
        if node not in rebuilt:
            rebuilt[node] = rule(node.func(*(rebuilt[operand] for operand in node.args)))
    return [rebuilt[root] for root in roots]


def substitute(roots: Sequence[Node], values: Mapping[Any, Node]) -> list[Node]:
    """Replaces inputs or unbound indexes. A loop that changes gets new indexes, as its original may live on."""
    given = dict(values)
    for node in reversed(operands_first(roots, given.__contains__)):
        if node.bound and node not in given and any(leaf in given for leaf in node.inputs | node.indices):
            given.update({index: index.fresh() for index in node.bound})
    return transform(roots, given=given)


def at_value(body: Node, variable: Node, value: Node) -> Node:
    """The body of a `Solve`, at one value of its variable."""
    return substitute([body], {variable: value, variable.round: variable.round})[0]


def unnamed(node: Node) -> Node:
    while isinstance(node, Named):
        node = node.body
    return node


def rebound(roots: Sequence[Node], indices: Sequence[Index]) -> list[Node]:
    """The operands of a new loop: the roots over new indexes, and then those indexes."""
    fresh = {index: index.fresh() for index in indices}
    return [*substitute(roots, fresh), *fresh.values()]


def renewed(loop: Node) -> tuple[list[Node], list[Index]]:
    """A loop's operands over new indexes, since an index belongs to one loop."""
    fresh = {index: index.fresh() for index in loop.bound}
    return substitute(loop.args[: len(loop.args) - len(fresh)], fresh), list(fresh.values())


def copied(loop: Node) -> Node:
    """The same loop over new indexes."""
    return loop.func(*rebound(loop.args[: -len(loop.bound)], loop.bound))


def with_own_indexes(roots: Sequence[Node]) -> list[Node]:
    """A rewritten loop keeps its indexes, and may live on beside its original. This gives it new ones."""
    taken = set[Index]()

    def separated(node: Node) -> Node:
        if not taken.isdisjoint(node.bound):
            node = copied(node)
        taken.update(node.bound)
        return node

    return transform(roots, separated)


def work_of(roots: Iterable[Node]) -> int:
    """About how many operations the roots take, with every element of their loops."""

    def repeats(node: Node) -> int:
        return math.prod(USUAL_ROUNDS if isinstance(at, Round) else len(at.domain) for at in node.indices)

    return sum(map(repeats, operands_first(roots)))


def rebuilt(make: Callable[..., T], _: list[Node], *arguments: Any) -> T:
    """For `__reduce__`. With the nodes listed first, `with_dependencies`, pickling needs no deep recursion."""
    return make(*arguments)
