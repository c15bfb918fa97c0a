"""Works out a param's value."""

from functools import partial

import numpy as np

from mdpkit.codegen.numpy_backend import Kernel
from mdpkit.codegen.randomness import Instance
from mdpkit.errors import ModelError
from mdpkit.ir import build
from mdpkit.ir.graph import operands_first
from mdpkit.ir.interpreter import Fault, Interpreter, element_name
from mdpkit.ir.nodes import Array, Const, Data, Element, Fails, Fit, Named, Node
from mdpkit.ir.types import Kind
from mdpkit.semantics import sets
from mdpkit.semantics.arrays import Formula
from mdpkit.semantics.scope import Scope, first_read
from mdpkit.syntax.tree import Declaration


def evaluate_param(scope: Scope, declaration: Declaration, formula: Formula, instance: int) -> Node:
    """A `Const`, or a `Data` for an array."""
    assert declaration.value
    node, symbols = formula.node, scope.names.symbol_names
    foreign = [part for part in operands_first([node]) if isinstance(part, Named) and part.draws] if node.draws else []
    if node.inputs or foreign:
        message = f"a param is a constant, but `{declaration.name}` reads {first_read(node)}; make it a `let`"
        raise scope.error(message, declaration.value)
    written = formula.element.args[0] if isinstance(formula.element, Fit) else formula.element
    unit = sets.unit_of(written.args[0] if isinstance(written, Element) else written)
    if not node.axes and not node.draws:
        value = scope.constant(node, declaration.value, "a param")
    else:
        values = _computed(declaration, formula, instance, symbols)
        if node.axes:
            return Data(values, node.axes, node.type.symbols, unit)
        value = values.item()
    return Const(value, unit, symbols[value] if node.type.kind is Kind.SYMBOL else "")


def _computed(declaration: Declaration, formula: Formula, instance: int, symbols: tuple[str, ...]) -> np.ndarray:
    node = formula.node
    randomness = Instance(instance, node.axes)
    element, indices = build.each_element(node)
    values, failed = Kernel([node, Array(Fails(element), *indices) if indices else Fails(node)])({}, 1, randomness)
    if not failed.any():
        return values
    at = tuple(map(int, np.unravel_index(failed.argmax(), tuple(map(len, node.axes)))))
    try:
        Interpreter({}, partial(randomness.outcome, 0), symbols).evaluate(
            Element(node, *map(Const, at)) if at else node
        )
    except Fault as fault:
        notes = [f"in {element_name(declaration.name, node.axes, at)}"] if at else []
        raise ModelError(fault.message, fault.place or declaration.place, notes) from None
    raise ModelError(f"{element_name(declaration.name, node.axes, at)} has no value", declaration.place)
