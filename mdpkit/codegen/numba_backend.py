"""Prints graphs as numba functions for one environment. Arrays become loops, never unrolled."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from sympy.core.function import AppliedUndef

from mdpkit.codegen.memory import Cell, Memory
from mdpkit.codegen.placement import Block, place
from mdpkit.codegen.primitives import to_primitives
from mdpkit.codegen.printer import GraphPrinter, Printed, start_of
from mdpkit.codegen.tabulate import tabulated
from mdpkit.ir.expressions import build, nodes
from mdpkit.ir.expressions.graph import operands_first, with_own_indexes
from mdpkit.ir.expressions.nodes import Input, Node
from mdpkit.ir.operations.functions import FUNCTIONS
from mdpkit.ir.records.distributions import STANDARD
from mdpkit.ir.records.operation import PRIMITIVES, ROUTINES
from mdpkit.ir.records.operation_code import NumbaCode
from mdpkit.ir.types import TOLERANCE, Kind, Scalar

_HEADER = """import math

import numpy as np
from numba import float64, int64, uint64

from mdpkit.codegen.jit import cached, fused
from mdpkit.codegen.scalar_ops import geometric, kronecker, poisson, power, routine, search, select, uniform
from mdpkit.codegen.scalar_ops import link, special

true = True
"""
_COMBINE = {"sum": "+", "prod": "*", "any": "raw|", "all": "raw&", "min": "min", "max": "max"}
_UNIFORM = "uniform(ints)"
# Richtmyer's irrationals: the fractions of the primes' square roots, as signed 64-bit integers.
_STRIDES = [(math.isqrt(prime << 128) + 2**63) % 2**64 - 2**63 for prime in (2, 3, 5, 7, 11, 13, 17, 19, 23)]
_WORTH_A_JUMP = 16  # the cost, in simple operations, above which a branch is skipped and not just discarded


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _literal(value: Scalar) -> str:
    return f"({value!r})".replace("inf", "np.inf")


class NumbaModule:
    """The source of a set of functions that share one `Memory`."""

    def __init__(self, takes_draws: bool = False) -> None:
        """If it `takes_draws`, its caller puts each uniform, exponential or normal value in the cell for that draw."""
        self.takes_draws = takes_draws
        self.given_draws: dict[str, tuple[Cell, str]] = {}  # with the name of the distribution
        self.memory = Memory()
        self.variables: dict[Input, Cell] = {}
        self.draws: dict[str, tuple[Cell, tuple[int, ...]]] = {}  # each draw's last value, to replay a failure
        self.has_quasi_random_draws = False
        self.source = _HEADER

    def variable(self, variable: Input) -> Cell:
        if variable not in self.variables:
            self.variables[variable] = self.memory.reserve(variable.type.kind, variable.size)
        return self.variables[variable]

    def read(self, variable: Input, ints: np.ndarray, reals: np.ndarray) -> np.ndarray:
        """Its value in this memory, as in a batch of one."""
        values: np.ndarray = self.variable(variable).view(ints, reals).astype(variable.type.kind.dtype)
        return values[:, None] if variable.axes else values

    def outcome(self, ints: np.ndarray, reals: np.ndarray, label: str, element: tuple[int, ...]) -> Scalar:
        """A draw's last value. One that cannot matter has been simplified away, and any value will do for it."""
        if label not in self.draws:
            return 0
        cell, shape = self.draws[label]
        return cell.view(ints, reals).reshape(shape)[element].item()

    def define(
        self,
        name: str,
        results: Sequence[Node] = (),
        stores: Mapping[Input, Node] | None = None,
        arguments: Sequence[Input] = (),
        checked: Sequence[Node] = (),
        is_quasi_random: bool = False,
    ) -> None:
        """Adds `name(ints, reals, generator, *arguments)`, which returns the results and then whether all went well.

        If it did, the function also stores new values in variables. `checked` nodes only have to succeed.
        If it `is_quasi_random`, its last two arguments pick a point of a low-discrepancy sequence, and the
        sequence's random shift. Its first few scalar draws are then that point's coordinates.
        """
        stores = stores or {}
        failure = build.either(*(nodes.Fails(node) for node in (*checked, *results, *stores.values())))
        roots = to_primitives(with_own_indexes(tabulated([*results, *stores.values(), failure])))
        printer = _NumbaPrinter(self, {argument: f"a{number}" for number, argument in enumerate(arguments)})
        printer.strides = list(_STRIDES) if is_quasi_random else []
        printer.print_graph(roots)
        lines = printer.lines
        is_valid = printer.assign(f"~{printer.read(roots[-1]).value}")
        for variable, node in zip(stores, roots[len(results) :], strict=False):
            lines += [f"if {is_valid}:", *_indented(printer.store(self.variable(variable), node))]
        lines.append(f"return {', '.join([*printer.values(tuple(roots[: len(results)])), is_valid])}")
        signature = ", ".join(["ints", "reals", "generator", *printer.arguments.values()])
        self.source += "\n".join(["\n\n@fused", f"def {name}({signature}):", *_indented(lines), ""])


class _NumbaPrinter(GraphPrinter):
    operation_printer = NumbaCode

    def __init__(self, module: NumbaModule, arguments: dict[Input, str]) -> None:
        super().__init__()
        self._module = module
        self._memory = module.memory
        self.arguments = arguments
        self.strides: list[int] = []  # of the coordinates that no draw has taken yet
        self._cells: dict[Node, Cell] = {}
        self._element_flags: dict[Node, Cell] = {}
        self._opened: dict[Node, list[Block]] = {}

    def print_graph(self, roots: list[Node]) -> None:
        order = operands_first(roots)
        top = Block()
        homes, self._opened = place(order, roots, top)
        for node in order:
            self.lines = homes[node].lines
            self.emit(node)
            inner = sum(block.cost for block in self._opened.get(node, ()))
            is_slow = node.bound or isinstance(node, nodes.Draw) or node.operation in FUNCTIONS
            homes[node].cost += inner + (20 if is_slow or node.operation == "^" else bool(node.args))
        self.lines = top.lines

    def read(self, node: Node) -> Printed:
        # Each use of a param gets its own slot, or two params that happen to be equal would change the code.
        if isinstance(node, nodes.Const) and node.tunable:
            return Printed(self._memory.constant(node.type.kind, node.value).read())
        return super().read(node)

    def code_of(self, operation: str) -> str:
        code = super().code_of(operation)
        for call in PRIMITIVES[operation].to_compile.atoms(AppliedUndef) if "special." in code else ():
            if (line := f"\nlink({call.name!r}, {len(call.args)})\n") not in self._module.source:
                self._module.source += line
        return code

    def store(self, cell: Cell, node: Node) -> list[str]:
        if not node.axes:
            return [f"{cell.at()} = {self.read(node).value}"]
        return [f"for k in range({cell.size}):", f"    {cell.at('k')} = {self._cells[node].at('k')}"]

    def _print_Const(self, node: nodes.Const) -> Printed:
        return Printed("true" if node is nodes.TRUE else "(~true)" if node is nodes.FALSE else _literal(node.value))

    def _print_Data(self, node: nodes.Data) -> Printed:
        cell = self._cells[node] = self._memory.table(node.type.kind, node.values)
        return Printed(f"{cell.bank}, {cell.first}, {cell.size}")

    def _print_Input(self, node: Input) -> Printed:
        if node in self.arguments:
            return Printed(self.arguments[node])
        self._cells[node] = self._module.variable(node)
        return Printed("" if node.axes else self.assign(self._cells[node].read()))

    def _print_Index(self, _: nodes.Index) -> Printed:
        return Printed(self.new_name())

    def _print_Cond(self, node: nodes.Cond) -> Printed:
        branches = self._opened.get(node, [])
        if sum(branch.cost for branch in branches) < _WORTH_A_JUMP:
            self.lines += [line for branch in branches for line in branch.lines]
            return super()._print_Cond(node)
        value = self.new_name()
        is_valid = self.new_name()
        can_fail = any(self.printed[operand].flags for operand in (node.then, node.otherwise))
        heads = f"if {self.read(node.test).value}:", "else:"
        for head, branch, operand in zip(heads, branches, (node.then, node.otherwise), strict=True):
            printed = self.read(operand)
            flag = [f"{is_valid} = {' & '.join(printed.flags) or 'true'}"] if can_fail else []
            self.lines += [head, *_indented([*branch.lines, f"{value} = {printed.value}", *flag])]
        return Printed(value, self.flags(node.test, also=(is_valid,) if can_fail else ()))

    def _loops(self, node: Node, innermost: list[str]) -> list[str]:
        lines = innermost
        for index, block in zip(reversed(node.bound), reversed(self._opened[node]), strict=True):
            lines = [f"for {self.read(index).value} in range({len(index.domain)}):", *_indented(block.lines + lines)]
        return lines

    def _flat_position(self, indices: Sequence[Node]) -> str:
        strides = [math.prod(len(later.domain) for later in indices[after + 1 :]) for after in range(len(indices))]
        terms = (f"{self.read(index).value} * {stride}" for index, stride in zip(indices, strides, strict=True))
        return " + ".join(terms)

    def _print_Array(self, node: nodes.Array) -> Printed:
        body = self.read(node.body)
        position = self._flat_position(node.bound)
        self._cells[node] = self._memory.reserve(node.type.kind, node.size)
        stores = [f"{self._cells[node].at(position)} = {body.value}"]
        if body.flags:
            self._element_flags[node] = self._memory.reserve(Kind.BOOL, node.size)
            stores.append(f"{self._element_flags[node].at(position)} = {' & '.join(body.flags)}")
        self.lines += self._loops(node, stores)
        return Printed("")

    def _print_Element(self, node: nodes.Element) -> Printed:
        array = node.array
        first, *others = node.positions
        position = self._flat_position(node.positions) if others else self.read(first).value
        element_flags = (
            (self.assign(self._element_flags[array].read(position)),) if array in self._element_flags else ()
        )
        return Printed(self.assign(self._cells[array].read(position)), self.flags(first, also=element_flags))

    def _print_Carried(self, node: nodes.Carried) -> Printed:
        if node.axes:
            self._cells[node] = self._memory.reserve(node.type.kind, node.size)
        return Printed(self.new_name())

    def _assigned(self, values: Mapping[Node, Node]) -> list[str]:
        """Gives a loop's variables their values, all at once."""
        scalars = tuple(variable for variable in values if not variable.axes)
        sources = self.values(tuple(values[variable] for variable in scalars))
        copies = [self.store(self._cells[variable], value) for variable, value in values.items() if variable.axes]
        return [
            f"{', '.join(self.values(scalars))} = {', '.join(sources)}",
            *(line for copy in copies for line in copy),
        ]

    def _print_Loop(self, node: nodes.Loop) -> Printed:
        starts, nexts = ({variable: pair[at] for variable, pair in node.updates.items()} for at in range(2))
        rounds = self._memory.constant(Kind.INT, node.rounds).read()
        body = [
            *self._opened[node][0].lines,
            *self._assigned(nexts),
            f"if {self.read(node.is_settled).value}:",
            "    break",
        ]
        self.lines += [*self._assigned(starts), f"for _ in range({rounds}):", *_indented(body)]
        return Printed("")

    def _print_Result(self, node: nodes.Result) -> Printed:
        if node.axes:
            self._cells[node] = self._cells[node.variable]
        return self.printed[node.variable]

    def _print_Routine(self, node: nodes.Routine) -> Printed:
        result = self._cells[node] = self._memory.reserve(node.type.kind, node.size)
        parts = [self._cells[operand] for operand in node.args]
        head = f"{list(ROUTINES).index(node.name)}, {node.operand.shape}"
        firsts = "".join(f"int64({part.first}), " for part in parts)
        self.lines.append(f"routine({head}, {parts[0].bank}, ({firsts}), {result.bank}, int64({result.first}))")
        return Printed("")

    def _print_Reduce(self, node: nodes.Reduce) -> Printed:
        body = self.read(node.body)
        keep = self.read(node.keep)
        result = best = self.assign(self._memory.constant(node.body.type.kind, start_of(node)).read())
        is_valid = self.assign("true")
        is_empty = self.assign("true")
        if node.operation.startswith("arg"):
            result = self.assign("0")
            sign = "<" if node.operation == "argmin" else ">"
            beats = f"({body.value} {sign} {best})"
            if node.body.type.kind is Kind.REAL:
                beats += f" & ~(abs({body.value} - {best}) < {TOLERANCE} * abs({best}))"
            index = self.read(node.bound[0]).value
            lines = [f"if {keep.value} & ({is_empty} | {beats}):", f"    {best}, {result} = {body.value}, {index}"]
        else:
            combined = self.code_of(_COMBINE[node.operation]).format(best, body.value)
            lines = [f"{best} = select({keep.value}, {combined}, {best})"]
        tests = [*keep.flags, *(f"(~{keep.value} | {flag})" for flag in body.flags)]
        lines += [f"{is_valid} = {' & '.join([is_valid, *tests])}", f"{is_empty} = {is_empty} & ~{keep.value}"]
        self.lines += self._loops(node, lines)
        needs_one = (self.assign(f"~{is_empty}"),) if node.operation.endswith(("min", "max")) else ()
        return Printed(result, (is_valid, *needs_one) if tests else needs_one)

    def _recorded(self, node: nodes.Draw, value: str) -> str:
        shape = node.array_shape
        if node.label not in self._module.draws:
            self._module.draws[node.label] = self._memory.reserve(node.type.kind, math.prod(shape)), shape
        self.lines.append(f"{self._module.draws[node.label][0].at(self._flat_position(node.element))} = {value}")
        return value

    def _given(self, node: nodes.Draw, distribution: str) -> str:
        given = self._module.given_draws
        if node.label not in given:
            given[node.label] = self._memory.reserve(Kind.REAL, math.prod(node.array_shape)), distribution
        return given[node.label][0].at(self._flat_position(node.element))

    def _uniform(self, node: nodes.Draw) -> str:
        if self._module.takes_draws:
            return self._given(node, "uniform")
        if node.element or not self.strides:
            return _UNIFORM
        self._module.has_quasi_random_draws = True
        *_, point, scramble = self.arguments.values()
        return f"kronecker({point}, {scramble}, {self.strides.pop(0)})"

    def _print_Sample(self, node: nodes.Sample) -> Printed:
        parameters = self.values(node.parameters)
        if node.distribution == "table":
            edges = [self.assign(parameters[0])]
            for probability in parameters[1:]:
                edges.append(self.assign(f"{edges[-1]} + {probability}"))
            scaled = self.assign(f"{self._uniform(node)} * {edges.pop()}")
            code = "0"
            for edge in edges:  # one line each, since Python cannot compile a very long sum
                code = self.assign(f"{code} + int64({scaled} >= {edge})")
        elif self._module.takes_draws and not parameters and STANDARD[node.distribution].numpy:
            code = self._given(node, node.distribution)
        else:
            law = STANDARD[node.distribution]
            inverse = law.numba_inverse or law.numba
            uniform = self._uniform(node) if _UNIFORM in inverse else _UNIFORM
            code = law.numba if uniform == _UNIFORM else inverse.replace(_UNIFORM, uniform)
            code = code.format(*parameters)
        return Printed(self._recorded(node, self.assign(code)), self.flags(*node.parameters))

    def _print_Pick(self, node: nodes.Pick) -> Printed:
        weight = self.read(node.weight)
        index = self.read(node.bound[0]).value
        left = self.assign(self._uniform(node))
        picked = self.assign("0")
        is_valid = self.assign("true")
        lines = [
            f"{picked} = select(({left} >= 0) & ({weight.value} > 0), {index}, {picked})",
            f"{left} -= {weight.value}",
            f"{is_valid} = {' & '.join([is_valid, *weight.flags])}",
        ]
        self.lines += self._loops(node, lines)
        return Printed(self._recorded(node, picked), (is_valid,))
