"""Both back ends against the plain interpreter: the same values, and failures in the same lanes."""

import math

import pytest
from compiled import run_numba
from generated import inputs_for, model_of

from mdpkit.codegen.numpy_backend import Kernel
from mdpkit.codegen.tabulate import tabulated
from mdpkit.ir.interpreter import Fault, Interpreter
from mdpkit.ir.nodes import Fails

LANES = 24


def case(seed, count):
    model, texts = model_of(seed, count)
    return [model.definitions[f"e{number}"].node for number in range(count)], texts, inputs_for(model, seed, LANES)


def disagreements(nodes, texts, inputs, values, valid):
    found = {}
    for lane in range(LANES):
        point = {name: column[..., lane].tolist() for name, column in inputs.items()}
        interpreter = Interpreter(point)
        for number, node in enumerate(nodes):
            got = values[number][lane].item() if valid[number][lane] else None
            try:
                expected = interpreter.evaluate(node)
            except Fault:
                expected = None
            if got != expected and (None in (got, expected) or not math.isclose(got, expected, abs_tol=1e-12)):
                read = {leaf.name: point[leaf.name] for leaf in node.inputs}
                found[texts[number]] = f"{got}, not {expected}, at {read}"
    return found


@pytest.mark.parametrize("prepare", [list, tabulated])
@pytest.mark.parametrize("seed", range(4))
def test_numpy_agrees_with_the_interpreter(seed, prepare):
    nodes, texts, inputs = case(seed, 200)
    results = Kernel(prepare([*nodes, *map(Fails, nodes)]))(inputs, LANES)
    valid = [~failed for failed in results[len(nodes) :]]
    assert 0.3 < sum(lanes.mean() for lanes in valid) / len(nodes) < 0.9
    assert [result.dtype for result in results[: len(nodes)]] == [node.type.kind.dtype for node in nodes]
    assert disagreements(nodes, texts, inputs, results, valid) == {}


def test_numba_agrees_with_the_interpreter():
    nodes, texts, inputs = case(100, 80)
    assert disagreements(nodes, texts, inputs, *run_numba(nodes, inputs, LANES)) == {}
