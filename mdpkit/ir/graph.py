"""Walks over expression graphs. None recurses, so a long chain of formulas is no problem."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from mdpkit.ir.nodes import Index, Named, Node

T = TypeVar("T")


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
            given.update({index: Index(index.name, index.domain) for index in node.bound})
    return transform(roots, given=given)


def unnamed(node: Node) -> Node:
    while isinstance(node, Named):
        node = node.args[0]
    return node


def renewed(loop: Node) -> tuple[list[Node], list[Index]]:
    """A loop's operands over new indexes, since an index belongs to one loop."""
    fresh = {index: Index(index.name, index.domain) for index in loop.bound}
    return substitute(loop.args[: len(loop.args) - len(fresh)], fresh), list(fresh.values())


def rebuilt(make: Callable[..., T], _: list[Node], *arguments: Any) -> T:
    """For `__reduce__`. With the nodes listed first, operands before users, pickling needs no deep recursion."""
    return make(*arguments)
