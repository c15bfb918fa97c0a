"""Prints a graph as a NumPy function over a batch of lanes.

Both branches of a conditional are computed, and flags record which lanes hold a valid value.
An array is stored as (elements, lanes); inside a loop, each index adds a leading axis.
"""

import math
import re
from collections.abc import Container, Sequence
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from scipy import special

from mdpkit._support import timing
from mdpkit.codegen import array_ops
from mdpkit.codegen.primitives import to_primitives
from mdpkit.codegen.printer import GraphPrinter, Printed, start_of
from mdpkit.ir import nodes
from mdpkit.ir.graph import operands_first, rebuilt, with_dependencies
from mdpkit.ir.nodes import Node
from mdpkit.ir.simplify import simplify
from mdpkit.ir.types import Batch

_TEMPORARY = re.compile(r"\bv\d+\b")


class Randomness(Protocol):
    """Where a kernel's draws come from. `shape` is that of the array drawn, without the lanes."""

    def sample(self, label: str, distribution: str, shape: tuple[int, ...], *parameters: Any) -> np.ndarray: ...

    def pick(self, label: str, shape: tuple[int, ...], weights: np.ndarray) -> np.ndarray: ...


class _NumPyPrinter(GraphPrinter):
    back_end = "numpy"

    def __init__(self, order: list[Node]) -> None:
        super().__init__()
        self.constants: dict[str, Any] = {"true": np.True_}
        self._ranks: dict[Node, int] = {}  # an index's axis is this far from the end
        self._element_flags: dict[Node, str] = {}
        for node in reversed(order):
            outer = max((self._ranks[index] for index in node.indices), default=1)
            self._ranks.update({index: outer + depth for depth, index in enumerate(reversed(node.bound), 1)})

    def constant(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def select(self, test: str, then: str, otherwise: str) -> str:
        return f"np.where({test}, {then}, {otherwise})"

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

    def _print_Array(self, node: nodes.Array) -> Printed:
        body = self.printed[node.args[0]]
        lengths = tuple(map(len, node.axes))
        if body.flags:
            self._element_flags[node] = self.assign(f"ops.store({self.joined(body.flags)}, {lengths})")
        return Printed(self.assign(f"ops.store({body.value}, {lengths})"))

    def _print_Element(self, node: nodes.Element) -> Printed:
        array, position = self.values(node.args)
        if isinstance(node.args[0], nodes.Data):
            return Printed(self.assign(f"{array}.take({position})"), self.flags(node.args[1]))
        stored = self._element_flags.get(node.args[0])
        element_flags = (self._gathered(stored, node),) if stored else ()
        return Printed(self._gathered(array, node), self.flags(node.args[1], also=element_flags))

    def _gathered(self, array: str, element: nodes.Element) -> str:
        source, position = element.args
        if not (isinstance(position, nodes.Index) and len(position.domain) == source.size):
            return self.assign(f"ops.gather({array}, {self.read(position).value})")
        # A loop over the whole array needs no copy of it.
        spare_axes = self._ranks[position] - 2
        return self.assign(f"{array}[:{', None' * spare_axes}]") if spare_axes else array

    def _print_Reduce(self, node: nodes.Reduce) -> Printed:
        body = self.printed[node.args[0]]
        keep = self.printed[node.args[1]]
        loop = self._loop(node)
        start = self.constant(node.args[0].type.kind.dtype(start_of(node)))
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

    def _shape(self, node: nodes.Draw) -> tuple[int, ...]:
        return tuple(len(index.domain) for index in node.element)

    def _print_Sample(self, node: nodes.Sample) -> Printed:
        arguments = [self.constant(node.label), repr(node.distribution), str(self._shape(node))]
        code = f"randomness.sample({', '.join(arguments + self.values(node.parameters))})"
        return Printed(self.assign(code), self.flags(*node.parameters))

    def _print_Pick(self, node: nodes.Pick) -> Printed:
        weight = self.printed[node.args[0]]
        loop = self._loop(node)
        code = f"randomness.pick({self.constant(node.label)}, {self._shape(node)}, ops.spread({weight.value}, {loop}))"
        is_valid = f"ops.reduce('all', {self.joined(weight.flags)}, true, true, {loop})"
        return Printed(self.assign(code), (self.assign(is_valid),))


def _with_deletions(lines: list[str], kept: Container[str] = ()) -> list[str]:
    """Frees each temporary after its last use, which keeps the working set in cache."""
    last_use = {name: number for number, line in enumerate(lines) for name in _TEMPORARY.findall(line)}
    dying: list[list[str]] = [[] for _ in lines]
    for name, number in last_use.items():
        if name not in kept:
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
    loops = (node.indices.union(node.bound) for node in order if node.bound)
    return max([1, *(math.prod(len(index.domain) for index in indices) for indices in loops)])


class Kernel:
    """Computes some nodes for a batch. Where a node fails its value is arbitrary: ask for `Fails(node)` too."""

    @timing.phase("compile")
    def __init__(self, outputs: Sequence[Node]) -> None:
        self._outputs = outputs
        roots = to_primitives(simplify(outputs))
        order = operands_first(roots)
        printer = _NumPyPrinter(order)
        once = list[str]()
        each_call = printer.lines
        for node in order:
            printer.lines = each_call if node.inputs or node.draws else once
            printer.emit(node)
        results = [
            printer.printed[root].value + ("[:, None]" if isinstance(root, nodes.Data) else "") for root in roots
        ]
        each_call.append(f"return [{', '.join(results)}]")
        namespace = {"np": np, "special": special, "ops": array_ops, **printer.constants}
        fixed = _computed_once(once, each_call, namespace)
        lines = _with_deletions(each_call, kept=fixed)
        self.source = "def kernel(inputs, randomness):\n" + "".join(f"    {line}\n" for line in lines)
        # A ufunc takes a 0-d array faster than a scalar.
        namespace = {name: np.array(v) if isinstance(v, np.number) else v for name, v in (namespace | fixed).items()}
        exec(self.source, namespace)
        self._function = namespace["kernel"]
        self._shapes = [None if output.indices else (output.size,) if output.axes else () for output in outputs]
        self.width = max([width_of(order), *(node.size for node in order if isinstance(node, nodes.Input))])

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuilt, (Kernel, with_dependencies(self._outputs), self._outputs)

    def __deepcopy__(self, memo: Any) -> "Kernel":
        return self

    def __call__(self, inputs: Batch, lanes: int, randomness: Randomness | None = None) -> list[np.ndarray]:
        """Each output as (lanes,), or as (elements, lanes) for an array. They may be read-only.

        An output from inside a loop of a later output keeps an axis for each index.
        """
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
