"""Splits a test into the parts that must all hold."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import substitute
from mdpkit.ir.expressions.nodes import FALSE, TRUE, Apply, Array, Cond, Element, Index, Node, Reduce

OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_MOST_PARTS = 10_000


class Conjunct(NamedTuple):
    """For every member of the indexes at which `guard` holds, `test` must have the value `is_wanted`."""

    test: Node
    is_wanted: bool
    guard: Node
    indices: tuple[Index, ...]

    @property
    def sign(self) -> str:
        """The comparison that must hold, if the test is one."""
        return self.test.operation if self.is_wanted else OPPOSITES.get(self.test.operation, "")

    @property
    def holds(self) -> Node:
        return Cond(self.guard, self.test if self.is_wanted else build.apply("not", self.test), TRUE)


def conjuncts(test: Node, is_open: Callable[[Node], bool]) -> Iterator[Conjunct]:
    """Of a simplified test, as finely as its form allows. Only what `is_open` is split, and a guard never is open."""
    pending = [Conjunct(test, True, TRUE, ())]
    visited = 0
    while pending:
        visited += 1
        node, is_wanted, guard, indices = part = pending.pop()
        settled = TRUE if is_wanted else FALSE
        match node if is_open(node) and visited < _MOST_PARTS else None:
            case Apply(operation="not"):
                pending.append(Conjunct(node.operand, not is_wanted, guard, indices))
            case Cond(test=first, then=then, otherwise=otherwise) if not is_open(first):
                branches = (otherwise, build.apply("not", first)), (then, first)
                pending += [Conjunct(branch, is_wanted, build.both(guard, when), indices) for branch, when in branches]
            case Cond(test=first, then=then, otherwise=otherwise) if otherwise is FALSE and is_wanted:
                pending += [part._replace(test=then), part._replace(test=first)]
            case Cond(test=first, then=then, otherwise=otherwise) if then is TRUE and not is_wanted:
                pending += [part._replace(test=otherwise), part._replace(test=first)]
            case Reduce() if node.operation == ("all" if is_wanted else "any"):
                pending.append(Conjunct(Cond(node.keep, node.body, settled), is_wanted, guard, (*indices, *node.bound)))
            case Element(array=Array() as array):
                members = dict(zip(array.bound, map(build.member_at, array.axes, node.positions), strict=True))
                pending.append(part._replace(test=substitute([array.body], members)[0]))
            case _ if node is not settled:
                yield part
