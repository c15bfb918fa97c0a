"""From a formula as written to one that runs.

Calls give way to their bodies, a complex value to its real and imaginary parts, and a `Solve` to a loop.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mdpkit._support import limits
from mdpkit.ir.expressions import build, nodes
from mdpkit.ir.expressions.arrays import array_of, element_at
from mdpkit.ir.expressions.build import apply, as_kind
from mdpkit.ir.expressions.graph import children_first, rebound, transform
from mdpkit.ir.expressions.nodes import Array, Const, Named, Node
from mdpkit.ir.operations.chain_rule import ZERO
from mdpkit.ir.operations.complex_numbers import from_polar
from mdpkit.ir.records.operation import COMPLEX_OPERATIONS
from mdpkit.ir.rewriting.cancellation import DigitKeeper
from mdpkit.ir.rewriting.searches import solved
from mdpkit.ir.types import Interval, Kind, positions

Parts = tuple[Node, ...]  # a value itself, or its real and imaginary parts


def part_names(name: str, node: Node) -> tuple[str, ...]:
    return (f"re({name})", f"im({name})") if node.type.kind is Kind.COMPLEX else (name,)


def rejoined(parts: Sequence[Any]) -> Any:
    """A value, or a list of them, from those of its parts."""
    return (np.array(parts[0]) + 1j * np.array(parts[1])).tolist() if parts[1:] else parts[0]


def _is_call(node: Node) -> bool:
    return isinstance(node, Named) and node.role in nodes.CALLS


def _computed_operands(node: Node) -> tuple[Node, ...]:
    return (node.body,) if _is_call(node) else node.args


class Computable:
    """One serves all the formulas of a model, so that they go on sharing their draws."""

    def __init__(self) -> None:
        self._split: dict[Node, Parts] = {}
        self.keep_digits = DigitKeeper()

    def __call__(self, root: Node) -> Node:
        (node,) = self.parts(root)
        return node

    def parts(self, root: Node) -> Parts:
        return tuple(map(self.keep_digits, self.split(root)))

    def split(self, root: Node) -> Parts:
        done = self._split
        with limits.deep_recursion():
            for node in children_first([root], lambda node: () if node in done else _computed_operands(node)):
                if node not in done:
                    done[node] = _split(node, [done[operand] for operand in _computed_operands(node)])
        return tuple(_typed(root, part) for part in done[root])


def _typed(whole: Node, part: Node) -> Node:
    return as_kind(part, Kind.REAL) if whole.type.kind is Kind.COMPLEX else part


def _split(node: Node, operands: list[Parts]) -> Parts:
    if _is_call(node):
        return operands[0]
    if isinstance(node, nodes.ComplexApply):
        pairs = [parts if parts[1:] else (*parts, ZERO) for parts in operands]
        found = COMPLEX_OPERATIONS[node.operation].parts(partial(apply, place=node.place), *pairs)
        return found if node.type.kind is Kind.COMPLEX else (as_kind(found[0], node.type.kind),)
    operands = [
        tuple(_typed(operand, part) for part in parts) for operand, parts in zip(node.args, operands, strict=True)
    ]
    if isinstance(node, nodes.Loop):
        return (node.func(*(part for parts in operands for part in parts)),)
    if isinstance(node, nodes.Routine):
        return _of_routine(node, tuple(part for parts in operands for part in parts))
    if node.type.kind is Kind.COMPLEX:
        return _of_complex(node, operands)
    real = node.func(*(parts[0] for parts in operands))
    return (solved(real) if isinstance(real, nodes.Solve) else real,)


def _of_routine(node: nodes.Routine, operand: Parts) -> Parts:
    if node.type.kind is not Kind.COMPLEX:
        return (node.func(*operand),)
    both = node.func(*operand, kind=Kind.REAL, axes=(positions(2), *node.axes))
    return tuple(array_of(node.axes, partial(element_at, both, Const(part))) for part in range(2))


def _of_complex(node: Node, operands: list[Parts]) -> Parts:
    sides = [[parts[0] for parts in operands], [parts[-1] for parts in operands]]
    names = part_names(getattr(node, "name", ""), node)
    match node:
        case Const():
            return tuple(Const(part) if part else ZERO for part in (node.value.real, node.value.imag))
        case nodes.Data():
            return nodes.Data(node.values.real, node.axes), nodes.Data(node.values.imag, node.axes)
        case nodes.Input():
            return tuple(nodes.Input(name, node.role, Interval(), node.axes) for name in names)
        case nodes.Carried():
            return tuple(node.func(*node.args, name=name, kind=Kind.REAL) for name in names)
        case nodes.Result():
            return tuple(nodes.Result(sides[0][0], name) for name in names)
        case Named():
            return tuple(node.func(*side, name=name, formula=None) for side, name in zip(sides, names, strict=True))
        case nodes.Fit():
            return tuple(node.func(*side, domain=Interval()) for side in sides)
        case nodes.Cond() | nodes.Element() | nodes.Check():
            return tuple(node.func(*side) for side in sides)
        case Array():
            return _two_loops(node, *_with_draws_apart(node, operands[0]))
        case nodes.Reduce(operation="sum"):
            return _two_loops(node, sides[0][:2], sides[1][:2])
        case nodes.Reduce(operation="prod"):
            real, imaginary = operands[0]
            keep = sides[0][1]
            modulus, angle = _two_loops(
                node, [apply("hypot", real, imaginary), keep], [apply("atan2", imaginary, real), keep]
            )
            return from_polar(apply, modulus, angle.func(*angle.args, operation="sum"))
    raise NotImplementedError(f"no parts are known for a complex {type(node).__name__}")


def _two_loops(loop: Node, first: list[Node], second: list[Node]) -> Parts:
    return loop.func(*first, *loop.bound), loop.func(*rebound(second, loop.bound))


def _with_draws_apart(array: Node, parts: Parts) -> list[list[Node]]:
    """A draw that both parts read moves to an array of its own, or each part's loop would draw it anew."""
    shared = [draw for draw in parts[0].draws & parts[1].draws if not draw.indices.isdisjoint(array.bound)]
    at = list(map(build.position_of, array.bound))
    stored = {draw: nodes.Element(Array(*rebound([draw], array.bound)), *at) for draw in shared}
    return [[part] for part in transform(parts, given=stored)]
