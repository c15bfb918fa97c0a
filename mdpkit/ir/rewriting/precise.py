"""Works out a difference to hundreds of digits, where it has few cases and double precision would cancel in some.

This serves formulas that no rewriting fits, such as 1 minus a sum of binomial terms.
"""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy

from mdpkit.ir.analysis.bounds import bounds
from mdpkit.ir.analysis.interpreter import Fault, Interpreter, Where
from mdpkit.ir.expressions import nodes
from mdpkit.ir.expressions.graph import operands_first, substitute, unnamed
from mdpkit.ir.expressions.nodes import Cond, Data, Element, Index, Input, Locate, Node
from mdpkit.ir.operations.functions import FUNCTIONS
from mdpkit.ir.records.arithmetic import COMPARISONS
from mdpkit.ir.records.operation import OPERATIONS
from mdpkit.ir.types import FiniteSet, Kind

_DIGITS = 340  # past the smallest double
_CANCELS = 1e-4  # a result that is this much smaller than what it was subtracted from
_TYPED_DIGITS = 14  # a constant with more was computed, and is rounded
_MOST_WORK = 300_000  # operations, over all cases


def as_written(node: nodes.Named) -> Node:
    """A name's body, as it was before any rewriting."""
    return node.shown[0] if node.role == nodes.REWRITTEN else node.body


class _Precise(Interpreter):
    """Each constant that was rounded is moved by `nudge` of itself. `complements` holds 1 minus some params."""

    def __init__(self, inputs: Mapping[str, Any], complements: Mapping[Node, Node | None], nudge: float) -> None:
        super().__init__(inputs)
        self._complements = complements
        self._nudge = sympy.Float(nudge, _DIGITS)

    def _widened(self, value: Any) -> Any:
        if isinstance(value, sympy.Basic):
            return value
        wide = sympy.Float(repr(float(value)), _DIGITS)
        return wide if float(f"{value:.{_TYPED_DIGITS}g}") == value else wide * (1 + self._nudge)

    def _named_node(self, node: nodes.Named, where: Where) -> Any:
        if node.role == "param" and (rest := self._complements.get(node)) is not None:
            return 1 - self._widened(self._value(rest, where))
        return self._value(as_written(node), where)

    def _compute(self, node: Node, operation: str, *operands: Any) -> Any:
        if operation == "settle":
            return operands[0]
        is_real = node.type.kind is Kind.REAL and operation not in (*COMPARISONS, "%", "as_real")
        if is_real and all(map(math.isfinite, operands)):
            result = OPERATIONS[operation].expanded(*map(self._widened, operands)).doit().evalf(_DIGITS)
            if result.is_real:
                return result
        return super()._compute(
            node, operation, *(float(operand) if isinstance(operand, sympy.Basic) else operand for operand in operands)
        )


def _minuend(node: Node) -> Node:
    """Of a - b - c, it is a."""
    node = unnamed(as_written(node) if isinstance(node, nodes.Named) else node)
    return _minuend(node.left) if node.operation == "-" else node


def _variables(node: Node) -> dict[Node, FiniteSet] | None:
    """The scalars that it reads, if each has a finite set of values."""

    def is_variable(part: Node) -> bool:
        return isinstance(part, Input) or (isinstance(part, Element) and isinstance(unnamed(part.array), Input))

    found: dict[Node, FiniteSet] = {}
    for part in operands_first([node], is_variable):
        if is_variable(part) or (isinstance(part, Index) and part in node.indices):
            domain = getattr(unnamed(part.array) if part.args else part, "domain", None)
            if not isinstance(domain, FiniteSet) or part.axes or not part.indices <= node.indices:
                return None
            found[part] = domain
    return found


def precise_difference(node: Node, complements: Mapping[Node, Node | None]) -> Node | None:
    """The same value, looked up in a table wherever it cancels. None unless it is a constant less some such formula."""
    minuend = _minuend(node)
    if node.draws or minuend.inputs or (variables := _variables(node)) is None:
        return None
    order = operands_first([node])
    is_curved = any(part.operation in (*FUNCTIONS, "^", "prod") for part in order)
    work = math.prod(map(len, variables.values()))
    work *= sum(math.prod(len(index.domain) for index in part.indices - node.indices) for part in order)
    is_plain = not any(isinstance(part, nodes.Round | nodes.Routine) for part in order)
    if not (is_curved and is_plain) or work > _MOST_WORK:
        return None
    extents = bounds([node, minuend])
    small = _CANCELS * float(extents[minuend].size)
    if not 0 < small < math.inf or extents[node].low > small or extents[node].high < -small:
        return None
    return _looked_up(node, variables, small, complements)


def _looked_up(
    node: Node, variables: dict[Node, FiniteSet], small: float, complements: Mapping[Node, Node | None]
) -> Node | None:
    stand_ins = {part: Input(str(at), "internal", domain) for at, (part, domain) in enumerate(variables.items())}
    (formula,) = substitute([node], stand_ins)
    values = []
    for members in itertools.product(*(domain.values.tolist() for domain in variables.values())):
        inputs = dict(zip(map(str, itertools.count()), members, strict=False))
        values.append(_where_it_cancels(formula, inputs, small, complements))
    table = np.array(values)
    if np.isnan(table).all():
        return None
    if not variables:
        return nodes.Const(values[0], tunable=True)
    axes = tuple(variables.values())
    at = [Locate(part, domain) for part, domain in variables.items()]
    return Cond(Element(Data(np.isnan(table), axes), *at), node, Element(Data(np.nan_to_num(table), axes), *at))


def _where_it_cancels(
    node: Node, inputs: dict[str, Any], small: float, complements: Mapping[Node, Node | None]
) -> float:
    """NaN where double precision serves, or where the result is only the rounding of the constants."""
    try:
        if abs(Interpreter(inputs).evaluate(node)) > small:
            return math.nan
        value, nudged = (float(_Precise(inputs, complements, nudge).evaluate(node)) for nudge in (0.0, 1e-16))
    except Fault:
        return math.nan
    return value if abs(nudged - value) <= 1e-3 * abs(value) else math.nan
