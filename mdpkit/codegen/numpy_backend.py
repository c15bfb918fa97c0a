"""Prints a graph as a NumPy function over a batch of lanes.

Both branches of a conditional are computed, and flags record which lanes hold a valid value.
Inside a loop over a set, each index adds a leading axis. An array is stored as (elements, …, lanes).
"""

import math
import re
from collections.abc import Container, Sequence
from functools import lru_cache
from textwrap import indent
from typing import Any, Protocol

import numpy as np

from mdpkit._support import progress, special, timing
from mdpkit.codegen import array_ops
from mdpkit.codegen.primitives import to_primitives
from mdpkit.codegen.printer import GraphPrinter, Printed, start_of
from mdpkit.ir.analysis.simplify import simplify
from mdpkit.ir.expressions import nodes
from mdpkit.ir.expressions.graph import children_first, rebuilt, with_dependencies
from mdpkit.ir.expressions.nodes import Node
from mdpkit.ir.records.operation_code import NumPyCode
from mdpkit.ir.types import Batch, Kind

_TEMPORARY = re.compile(r"\bv\d+\b")


class Randomness(Protocol):
    """Where a kernel's draws come from. `shape` is that of the array drawn, without the lanes."""

    def sample(self, label: str, distribution: str, shape: tuple[int, ...], *parameters: Any) -> np.ndarray: ...

    def pick(self, label: str, shape: tuple[int, ...], weights: np.ndarray) -> np.ndarray: ...


def _products(node: Node) -> list[tuple[str, Node, Node]]:
    """Of a sum over one index of a b, or of a b ± c d: each sign with its factors. Any other node has none."""
    is_sum = isinstance(node, nodes.Reduce) and node.operation == "sum" and node.type.kind is Kind.REAL
    if not is_sum or node.keep is not nodes.TRUE or node.bound[1:]:
        return []
    body = node.body
    sign = body.operation
    terms = [("+", body.left), (sign, body.right)] if sign in ("+", "-") else [("+", body)]
    if any(term.operation != "*" for _, term in terms):
        return []
    return [(sign, term.left, term.right) for sign, term in terms]


def _operands(node: Node) -> Sequence[Node]:
    """Those that are printed."""
    return [factor for _, *factors in _products(node) for factor in factors] or node.args


class NumPyPrinter(GraphPrinter):
    operation_printer = NumPyCode

    def __init__(self, order: list[Node]) -> None:
        super().__init__()
        self.constants: dict[str, Any] = {"true": np.True_}
        self._ranks: dict[Node, int] = {}  # an index's axis is this far from the end
        self._element_flags: dict[Node, str] = {}
        self._assigned: dict[tuple[int, str], str] = {}
        self._depths: dict[Node, int] = {}  # a round lies within this many loops
        self._bodies: dict[Node, list[str]] = {}
        for node in reversed(order):
            outer = self._outer_rank(node)
            if isinstance(node, nodes.Loop):
                self._ranks[node.round] = outer
                self._depths[node.round] = 1 + max((self._depths.get(index, 0) for index in node.indices), default=0)
                self._bodies[node.round] = []
            else:
                self._ranks.update({index: outer + depth for depth, index in enumerate(reversed(node.bound), 1)})

    def _outer_rank(self, node: Node) -> int:
        return max((self._ranks[index] for index in node.indices), default=1)

    def body_holding(self, node: Node) -> list[str] | None:
        """The lines of the innermost loop in whose rounds the node changes."""
        rounds = node.indices.intersection(self._depths)
        return self._bodies[max(rounds, key=self._depths.__getitem__)] if rounds else None

    def stored(self, node: Node) -> str:
        """With an axis for the lanes, which a constant array lacks."""
        return self.printed[node].value + ("[:, None]" if isinstance(node, nodes.Data) else "")

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def assign(self, code: str) -> str:
        """Loops over the same set print alike, as for the two parts of a complex array, and are then computed once."""
        key = (id(self.lines), code)
        if key not in self._assigned:
            self._assigned[key] = super().assign(code)
        return self._assigned[key]

    def select(self, test: str, then: str, otherwise: str) -> str:
        return f"numpy.where({test}, {then}, {otherwise})"

    def _loop(self, node: Node) -> str:
        return f"{tuple(len(index.domain) for index in node.bound)}, {self._ranks[node.bound[0]]}"

    def _print_Const(self, node: nodes.Const) -> Printed:
        return Printed("true" if node is nodes.TRUE else self.constant(node.type.kind.dtype(node.value)))

    def _print_Data(self, node: nodes.Data) -> Printed:
        return Printed(self.constant(node.values))

    def _print_Input(self, node: nodes.Input) -> Printed:
        return Printed(self.assign(f"inputs[{self.constant(node.name)}]"))

    def _print_Index(self, node: nodes.Index) -> Printed:
        return Printed(self.constant(np.arange(len(node.domain)).reshape(-1, *[1] * (self._ranks[node] - 1))))

    def _print_Round(self, _: nodes.Round) -> Printed:
        return Printed("")

    def _print_Carried(self, _: nodes.Carried) -> Printed:
        return Printed(self.new_name())

    def _print_Loop(self, node: nodes.Loop) -> Printed:
        updates = node.updates
        names = self.values(tuple(updates))
        starts, nexts = ([self.stored(value) for value in values] for values in zip(*updates.values(), strict=True))
        self.lines += [f"{name} = {start}" for name, start in zip(names, starts, strict=True)]
        ending = [f"{', '.join(names)} = {', '.join(nexts)}"]
        if node.is_settled is not nodes.FALSE:
            ending.append(f"if {self.has_settled(node)}: break")
        ending.append("pulse()")
        lines = _only_read(self._bodies[node.round], ending)
        outer = set(_TEMPORARY.findall(" ".join(lines))) - {line.partition(" ")[0] for line in lines}
        body = _with_deletions([*lines, "\n".join(ending)], kept=outer)
        # The last line is there for `_with_deletions` to add to.
        self.lines.append("\n".join([f"for _ in range({node.rounds}):", indent("\n".join(body), "    "), "pass"]))
        return Printed("")

    def has_settled(self, node: nodes.Loop) -> str:
        return f"{self.read(node.is_settled).value}.all()"

    def _print_Result(self, node: nodes.Result) -> Printed:
        return self.printed[node.variable]

    def _print_Routine(self, node: nodes.Routine) -> Printed:
        parts = ", ".join(map(self.stored, node.args))
        return Printed(self.assign(f"ops.routine({node.name!r}, {node.operand.shape}, {parts})"))

    def _print_Array(self, node: nodes.Array) -> Printed:
        body = self.printed[node.body]
        if body.flags:
            self._element_flags[node] = self.assign(f"ops.store({self.joined(body.flags)}, {self._loop(node)})")
        return Printed(self.assign(f"ops.store({body.value}, {self._loop(node)})"))

    def _print_Element(self, node: nodes.Element) -> Printed:
        array, *at = node.args
        if isinstance(array, nodes.Data) and not at[1:]:
            return Printed(self.assign(f"{self.read(array).value}.take({self.read(at[0]).value})"), self.flags(*at))
        if isinstance(array, nodes.Array) and self._layout(at) == self._layout(array.bound):
            return self.printed[array.body]  # as it was before it was stored
        stored = self._element_flags.get(array)
        element_flags = (self._gathered(stored, node),) if stored else ()
        return Printed(self._gathered(self.stored(array), node), self.flags(*at, also=element_flags))

    def _layout(self, positions: Sequence[Node]) -> list[tuple[int, int] | None]:
        return [(len(at.domain), self._ranks[at]) if isinstance(at, nodes.Index) else None for at in positions]

    def _gathered(self, array: str, element: nodes.Element) -> str:
        source, *at = element.args
        lengths = tuple(len(position.domain) for position in at if isinstance(position, nodes.Index))
        if math.prod(lengths) != source.size or not lengths:
            return self.assign(f"ops.gather({array}, {self.read(at[0]).value})")
        ranks = tuple(self._ranks[index] for index in at)
        if min(ranks) <= self._outer_rank(source):  # its axes are taken by those of outer loops
            terms = (f"{self.read(index).value} * {math.prod(lengths[n + 1 :])}" for n, index in enumerate(at))
            return self.assign(f"ops.gather({array}, {' + '.join(terms)})")
        # A loop over the whole array needs no copy of it.
        if self._outer_rank(source) > 1 or at[1:]:
            return self.assign(f"ops.view({array}, {lengths}, {ranks})")
        return self.assign(f"{array}[:{', None' * (ranks[0] - 2)}]") if ranks[0] > 2 else array

    def _sum_of_products(self, node: nodes.Reduce, products: list[tuple[str, Node, Node]]) -> Printed:
        loop = self._loop(node)
        terms = [f"{sign} ops.dot({', '.join(self.operands(node, factors))}, {loop})" for sign, *factors in products]
        flags = self.flags(*_operands(node))
        is_valid = (self.assign(f"ops.reduce('all', {self.joined(flags)}, true, true, {loop})"),) if flags else ()
        return Printed(self.assign(" ".join(terms).removeprefix("+ ")), is_valid)

    def _print_Reduce(self, node: nodes.Reduce) -> Printed:
        if products := _products(node):
            return self._sum_of_products(node, products)
        body = self.printed[node.body]
        keep = self.printed[node.keep]
        loop = self._loop(node)
        start = self.constant(node.body.type.kind.dtype(start_of(node)))
        flags = [
            self.assign(f"ops.reduce('all', {self.joined(part.flags)}, {where}, true, {loop})")
            for part, where in ((keep, "true"), (body, keep.value))
            if part.flags
        ]
        if node.operation.endswith(("min", "max")) and keep.value != "true":
            flags.append(self.assign(f"ops.reduce('any', {keep.value}, true, ~true, {loop})"))
        function = "first_best" if node.operation.startswith("arg") else "reduce"
        code = f"ops.{function}('{node.operation}', {body.value}, {keep.value}, {start}, {loop})"
        return Printed(self.assign(code), tuple(flags))

    def _print_Sample(self, node: nodes.Sample) -> Printed:
        arguments = [self.constant(node.label), repr(node.distribution), str(node.array_shape)]
        code = f"randomness.sample({', '.join(arguments + self.values(node.parameters))})"
        return Printed(self.assign(code), self.flags(*node.parameters))

    def _print_Pick(self, node: nodes.Pick) -> Printed:
        weight = self.printed[node.weight]
        loop = self._loop(node)
        code = f"randomness.pick({self.constant(node.label)}, {node.array_shape}, ops.spread({weight.value}, {loop}))"
        is_valid = f"ops.reduce('all', {self.joined(weight.flags)}, true, true, {loop})"
        return Printed(self.assign(code), (self.assign(is_valid),))


def _only_read(lines: list[str], later: list[str]) -> list[str]:
    """Without the assignments that nothing reads. A draw stays, so that the others do not change."""
    read = set(_TEMPORARY.findall(" ".join(later)))
    kept = []
    for line in reversed(lines):
        name = line.partition(" ")[0]
        if name in read or name == "for" or "randomness." in line:
            kept.append(line)
            read.update(_TEMPORARY.findall(line))
    return kept[::-1]


def _with_deletions(lines: list[str], kept: Container[str] = ()) -> list[str]:
    """Frees each temporary after its last use, which keeps the working set in cache."""
    last_use = {name: number for number, line in enumerate(lines) for name in _TEMPORARY.findall(line)}
    dying: list[list[str]] = [[] for _ in lines]
    gone = set(_TEMPORARY.findall(" ".join(re.findall("; del .*", "\n".join(lines)))))  # within a loop
    for name, number in last_use.items():
        if name not in kept and name not in gone:
            dying[number].append(name)
    freed = [f"{line}; del {', '.join(names)}" if names else line for line, names in zip(lines, dying, strict=True)]
    return [*freed[:-1], lines[-1]]


def _computed_once(lines: list[str], readers: list[str], namespace: dict[str, Any]) -> dict[str, Any]:
    """Runs the lines that read no input and no draw. Gives those of their values that the others read."""
    if not lines:
        return {}
    names = {line.partition(" ")[0] for line in lines}.intersection(_TEMPORARY.findall(" ".join(readers)))
    scope: dict[str, Any] = {}
    with np.errstate(all="ignore"):
        exec("\n".join(_with_deletions(lines, kept=names)), namespace, scope)
    fixed = {name: scope[name] for name in names}
    for value in fixed.values():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False  # every call shares it
    return fixed


def width_of(order: list[Node]) -> int:
    """The most elements that any value has for one lane."""
    sizes: dict[Node, int] = {}
    widest = 1
    for node in reversed(order):
        outer = math.prod(sizes.get(index) or len(index.domain) for index in node.indices)
        if isinstance(node, nodes.Loop):  # its variables are others for each member of the loops around it
            sizes[node.round] = outer
        elif node.bound or isinstance(node, nodes.Routine):
            widest = max(widest, outer * max(node.size, math.prod(len(index.domain) for index in node.bound)))
    return widest


class Kernel:
    """Computes some nodes for a batch. Where a node fails its value is arbitrary: ask for `Fails(node)` too."""

    @timing.phase("compile")
    def __init__(self, outputs: Sequence[Node]) -> None:
        self.outputs = outputs
        roots = self._lowered(outputs)
        order = children_first(roots, _operands)
        printer = self._printer(order)
        once = list[str]()
        each_call = printer.lines
        for node in order:
            body = printer.body_holding(node)
            printer.lines = body if body is not None else each_call if node.inputs or node.draws else once
            printer.emit(node)
        results = list(map(printer.stored, roots))
        ending = [f"return [{', '.join(results)}]"]
        each_call = _only_read(each_call, ending) + ending
        namespace: dict[str, Any] = {**self._namespace(printer.constants), "pulse": progress.pulse}
        fixed = _computed_once(_only_read(once, each_call), each_call, namespace)
        lines = _with_deletions(each_call, kept=fixed)
        self.source = "def kernel(inputs, randomness):\n" + indent("\n".join([*lines, ""]), "    ")
        # A ufunc takes a 0-d array faster than a scalar.
        namespace = {name: np.array(v) if isinstance(v, np.number) else v for name, v in (namespace | fixed).items()}
        exec(self.source, namespace)
        self._function = namespace["kernel"]
        self._shapes = [None if output.indices else (output.size,) if output.axes else () for output in outputs]
        self.width = max([width_of(order), *(node.size for node in order if isinstance(node, nodes.Input))])

    def _lowered(self, outputs: Sequence[Node]) -> list[Node]:
        return to_primitives(simplify(outputs))

    def _printer(self, order: list[Node]) -> NumPyPrinter:
        return NumPyPrinter(order)

    def _namespace(self, constants: dict[str, Any]) -> dict[str, Any]:
        return {"numpy": np, "special": special, "ops": array_ops, **constants}

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuilt, (Kernel, with_dependencies(self.outputs), self.outputs)

    def __deepcopy__(self, memo: Any) -> "Kernel":
        return self

    def __call__(self, inputs: Batch, lanes: int, randomness: Randomness | None = None) -> list[np.ndarray]:
        """Each output as (lanes,), or as (elements, lanes) for an array. They may be read-only.

        An output from inside a loop of a later output keeps an axis for each index.
        """
        progress.pulse()
        with np.errstate(all="ignore"):
            results = self._function(inputs, randomness)
        shapes = [
            (*(result.shape[:-1] if shape is None else shape), lanes)
            for result, shape in zip(results, self._shapes, strict=True)
        ]
        return [
            result if result.shape == shape else np.broadcast_to(result, shape)
            for result, shape in zip(results, shapes, strict=True)
        ]


@lru_cache(maxsize=1024)
def kernel_for(*outputs: Node) -> Kernel:
    return Kernel(outputs)
