"""Works out a param's value."""

from functools import partial
from typing import Any

import numpy as np

from mdpkit.codegen.numpy_backend import Kernel
from mdpkit.codegen.randomness import Instance
from mdpkit.errors import ModelError
from mdpkit.ir.analysis.interpreter import Fault, Interpreter, element_name
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import operands_first
from mdpkit.ir.expressions.nodes import Array, Const, Data, Element, Fails, Fit, Named, Node
from mdpkit.ir.rewriting.cancellation import NEAR_ONE, typed_complement
from mdpkit.ir.types import Kind
from mdpkit.semantics.declarations.arrays import Formula
from mdpkit.semantics.formulas import sets
from mdpkit.semantics.formulas.scope import ArrayView, Scope, first_read, quoted
from mdpkit.syntax import tree
from mdpkit.syntax.tree import Variable


def evaluate_param(scope: Scope, declaration: Variable, formula: Formula, instance: int) -> Node:
    """A `Const`, or a `Data` for an array."""
    node = formula.node
    symbols = scope.names.symbol_names
    foreign = [part for part in operands_first([node]) if isinstance(part, Named) and part.draws] if node.draws else []
    if node.inputs or foreign:
        message = f"a param is a constant, but `{declaration.name}` reads {first_read(node)}; make it a `let`"
        raise scope.error(message, declaration.value)
    written = formula.element.operand if isinstance(formula.element, Fit) else formula.element
    unit = sets.unit_of(written.array if isinstance(written, Element) else written)
    if not node.axes and not node.draws:
        value = scope.constant(node, declaration.value, "a param")
    else:
        parts = [_computed(declaration, part, instance, symbols) for part in scope.names.computable.parts(node)]
        values = parts[0] + 1j * parts[1] if parts[1:] else parts[0]
        if node.axes:
            return Data(values, node.axes, node.type.symbols, unit)
        value = values.item()
    return Const(value, unit, symbols[value] if node.type.kind is Kind.SYMBOL else "")


def with_element(scope: Scope, formula: Formula, element: tree.Subscript, given: tree.Syntax) -> Formula:
    """An array's formula, with another value for one element."""
    if len(element.indices) != len(formula.indices):
        raise scope.error(f"{quoted(element.array)} takes {len(formula.indices)} index(es)", element)
    assert isinstance(element.array, tree.Name)
    named = scope.binding(**{element.array.name: ArrayView(element.array.name, formula.node)})
    at = [scope.constant(position, element, "an index") for position in named.scalar(element).positions]
    tests = [
        build.apply("==", build.position_of(index), place) for index, place in zip(formula.indices, at, strict=True)
    ]
    return formula.map(
        lambda usual: build.choose(build.both(*tests), *scope.alike([scope.scalar(given), usual], given))
    )


def param_formula(scope: Scope, declaration: Variable, formula: Formula) -> Node:
    """A list of constants has become numbers, which forget the params that they came from. This keeps them."""
    if not (isinstance(declaration.value, tree.Listing) and formula.indices):
        return formula.node
    items: list[Any] = [declaration.value]
    for _ in formula.indices:
        items = [item for listing in items for item in listing.items]
    at = build.flat_position(list(map(build.position_of, formula.indices)), formula.node.shape)
    return Array(build.select(at, [scope.scalar(item) for item in items]), *formula.indices)


def complement_of_param(
    scope: Scope, declaration: Variable, formula: Formula, param: Node, instance: int
) -> Node | None:
    """1 minus a param, where that is so small that a subtraction would lose its digits."""
    if (rest := _complement(scope, declaration, formula, param.body, instance)) is None:
        return None
    element, indices = build.each_element(param)
    return Named(rest, f"1 - {param.name}", "param", formula=Formula(build.apply("-", 1.0, element), indices).node)


def _complement(scope: Scope, declaration: Variable, formula: Formula, value: Node, instance: int) -> Node | None:
    values = np.atleast_1d(value.values if value.axes else value.value)
    if value.type.kind is not Kind.REAL or not (is_near := np.abs(1 - values) < NEAR_ONE).any():
        return None
    computable = scope.names.computable
    if (formula_of_rest := computable.keep_digits.complement(computable(formula.element))) is not None:
        rest = evaluate_param(scope, declaration, Formula(formula_of_rest, formula.indices), instance)
        return rest if np.any(rest.values if rest.axes else rest.value) else None
    if (values[is_near] == 1).all():
        return None
    rests = 1 - values
    rests[is_near] = list(map(typed_complement, values[is_near].tolist()))
    return Data(rests, value.axes) if value.axes else Const(rests.item())


def _computed(declaration: Variable, node: Node, instance: int, symbols: tuple[str, ...]) -> np.ndarray:
    randomness = Instance(instance, node.axes)
    element, indices = build.each_element(node)
    values, failed = Kernel([node, Array(Fails(element), *indices) if indices else Fails(node)])({}, 1, randomness)
    if not failed.any():
        return values
    at = tuple(map(int, np.unravel_index(failed.argmax(), node.shape)))
    try:
        Interpreter({}, partial(randomness.outcome, 0), symbols).evaluate(
            Element(node, *map(Const, at)) if at else node
        )
    except Fault as fault:
        notes = [f"in {element_name(declaration.name, node.axes, at)}"] if at else []
        raise ModelError(fault.message, fault.place or declaration.place, notes) from None
    raise ModelError(f"{element_name(declaration.name, node.axes, at)} has no value", declaration.place)
