"""Rewrites a graph as a list of operations on whole arrays.

A gradient sums over other indexes than its formula does, and an index belongs to one loop. So each value that is
computed inside a loop moves to an array of its own, which any loop can read. Its axes are the value's own and then
those of the loops around it, innermost first. NumPy holds such a value in that layout anyway, and copies nothing.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from mdpkit.ir.expressions import build, nodes
from mdpkit.ir.expressions.arrays import new_indices
from mdpkit.ir.expressions.build import position_of
from mdpkit.ir.expressions.graph import operands_first, transform
from mdpkit.ir.expressions.nodes import TRUE, Array, Carried, Const, Element, Fails, Index, Node, Reduce, Round
from mdpkit.ir.rewriting.searches import is_search
from mdpkit.ir.types import Kind

_VALID = "(valid for this member)"


def is_closed(node: Node) -> bool:
    """Whether it lies within no loop over a set."""
    return all(isinstance(index, Round) for index in node.indices)


def is_loop_position(position: Node) -> bool:
    """Whether it merely counts through the set of a loop."""
    index = position.operand if isinstance(position, nodes.Locate) else None
    return isinstance(index, Index) and index.domain == position.domain


def renamed(root: Node, given: Mapping[Any, Node]) -> Node:
    """As `substitute`, for indexes. It does not walk through closed nodes, which would take quadratic time."""

    def is_leaf(node: Node) -> bool:
        return node in given or is_closed(node)

    order = operands_first([root], is_leaf)
    fresh = {index: index.fresh() for node in order if not is_leaf(node) for index in node.bound}
    return transform([root], given={node: node for node in order if is_leaf(node)} | fresh | dict(given))[0]


def stored(element: Node, indices: Sequence[Index]) -> Node:
    """A formula of some indexes, as an array over their sets."""
    fresh = {index: index.fresh() for index in indices}
    return Array(renamed(element, fresh), *fresh.values()) if indices else element


def reduced(operation: str, element: Node, indices: Sequence[Index]) -> Node:
    fresh = {index: index.fresh() for index in indices}
    return Reduce(operation, renamed(element, fresh), TRUE, *fresh.values()) if indices else element


def read(array: Node, indices: Sequence[Index]) -> Node:
    return Element(array, *map(position_of, indices)) if indices else array


def flattened(roots: Sequence[Node], variables: Collection[Node]) -> list[Node]:
    """The same values, from simplified roots. What reads none of the variables may stay as it is."""
    rounds = frozenset().union(*(root.indices for root in roots))
    order = operands_first(roots)
    changed: set[Node] = set(variables)
    for node in order:
        # A search loses its name here, so that torch's back end does not add its gradient a second time.
        if not (node.indices <= rounds and changed.isdisjoint(node.args)) or is_search(node):
            changed.add(node)
    flattener = _Flattener([node for node in order if node in changed])
    return [flattener.whole(root) for root in roots]


class _Flattener:
    def __init__(self, order: list[Node]) -> None:
        self._loops: dict[Node, tuple[Index, ...]] = {}  # the indexes of the loops around each node
        self._tables: dict[Node, Node] = {}
        self._formulas: dict[Node, Node] = {}  # of each node's operation, on its operands' tables
        self._find_loops(order)
        for node in order:
            self._add(node)

    def _find_loops(self, order: list[Node]) -> None:
        ranks: dict[Index, int] = {}
        around: dict[Index, tuple[Index, ...]] = {}  # what changes in a `Loop` does so for each member of those
        for node in reversed(order):
            outer = [around.get(index, ()) if isinstance(index, Round) else (index,) for index in node.indices]
            loops = self._loops[node] = tuple(sorted(set().union(*outer), key=ranks.__getitem__, reverse=True))
            if isinstance(node, nodes.Loop):
                around[node.round] = loops
            else:
                first = ranks[loops[0]] + 1 if loops else 0
                ranks.update({index: rank for rank, index in enumerate(reversed(node.bound), first)})

    def _element(self, node: Node, *positions: Node) -> Node:
        if node in self._formulas and node not in self._tables:
            return self._formulas[node]
        positions += tuple(map(position_of, self._loops.get(node, ())))
        table = self._tables.get(node, node)
        return Element(table, *positions) if positions else table

    def whole(self, node: Node) -> Node:
        """As an operand, within the loops around it."""
        if not node.axes:
            return self._element(node)
        if not self._loops.get(node):
            return self._tables.get(node, node)
        own = new_indices(node.axes)
        return Array(self._element(node, *map(position_of, own)), *own)

    def _add(self, node: Node) -> None:
        loops = self._loops[node]
        match node:
            case Round():
                self._formulas[node] = Round("")
            case Index() | nodes.Locate() if isinstance(node, Index) or is_loop_position(node):
                self._formulas[node] = node
            case Carried():
                axes = (*node.axes, *(index.domain for index in loops))
                self._tables[node] = Carried(self._element(node.round), node.name, node.kind, axes)
            case nodes.Loop():
                self._tables[node] = self._loop(node, loops)
            case nodes.Result():
                self._tables[node] = self._result(node, loops)
            case Array():
                self._tables[node] = stored(self._element(node.body), (*node.bound, *loops))
            case Element():
                self._formulas[node] = self._element(node.array, *map(self._element, node.positions))
                if not (loops and all(map(is_loop_position, node.positions))):
                    self._tables[node] = stored(self._formulas[node], loops)
            case _:
                formula = self._formulas[node] = self._formula(node)
                own = new_indices(node.axes)
                self._tables[node] = stored(read(formula, own), (*own, *loops)) if loops else formula

    def _formula(self, node: Node) -> Node:
        operands = list(map(self.whole, node.args))
        if isinstance(node, Reduce) and node.operation == "sum":
            operands[0] = self._products(node.body) or operands[0]
        fresh = {index: index.fresh() for index in node.bound}
        return node.func(*(renamed(operand, fresh) if fresh else operand for operand in operands))

    def _products(self, term: Node) -> Node | None:
        """A term a b, or a b ± c d, stays within its sum, so that the products are never all in memory."""
        operation = term.operation if isinstance(term, nodes.Apply) and self._loops.get(term) else ""
        if operation in ("+", "-") and all(part.operation == "*" for part in term.args):
            return term.func(*(self._products(part) or self._element(part) for part in term.args))
        return self._formulas[term] if operation == "*" else None

    def _loop(self, loop: nodes.Loop, loops: tuple[Index, ...]) -> Node:
        """One loop for all members. A member that fails must spoil no other, so each has a flag of its own."""
        updates = {}
        is_valid: list[Node] = [TRUE, TRUE]
        for variable, values in loop.updates.items():
            pair = []
            for side, value in enumerate(values):
                own = new_indices(variable.axes)
                element = self._element(value, *map(position_of, own))
                if loops:
                    is_sound = reduced("all", build.apply("not", Fails(element)), own)
                    is_valid[side] = build.both(is_valid[side], is_sound)
                    element = nodes.Cond(Fails(element), Const(variable.kind.cast(0)), element)
                pair.append(stored(element, (*own, *loops)))
            updates[self._tables[variable]] = pair[0], pair[1]
        is_settled = self._element(loop.is_settled)
        if loops:
            flag = Carried(self._element(loop.round), _VALID, Kind.BOOL, tuple(index.domain for index in loops))
            updates[flag] = stored(is_valid[0], loops), stored(build.both(read(flag, loops), is_valid[1]), loops)
            if is_settled is not nodes.FALSE:
                is_settled = reduced("all", build.either(build.apply("not", read(flag, loops)), is_settled), loops)
        return nodes.Loop(updates, loop.rounds, is_settled)

    def _result(self, node: nodes.Result, loops: tuple[Index, ...]) -> Node:
        loop = self._tables[node.loop]
        result = nodes.Result(loop, node.name)
        if not loops:
            return result
        indices = (*new_indices(node.axes), *loops)
        return stored(nodes.Check(read(result, indices), read(nodes.Result(loop, _VALID), loops)), indices)
