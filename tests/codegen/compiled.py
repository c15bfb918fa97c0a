"""Runs a model's nodes through the numba back end."""

from collections.abc import Mapping, Sequence

import numpy as np

from mdpkit.codegen.cache import load_module
from mdpkit.codegen.numba_backend import NumbaModule
from mdpkit.codegen.scalar_ops import RANDOM_STATE
from mdpkit.ir.nodes import Node


def module_for(nodes: Sequence[Node]) -> NumbaModule:
    """Its `run` writes each node's value, and whether it has one, into a row."""
    module = NumbaModule()
    calls = []
    for number, node in enumerate(nodes):
        module.define(f"f{number}", [node])
        calls += [
            f"    value{number}, valid[{number}] = f{number}(ints, reals, generator)",
            f"    values[{number}] = value{number}",
        ]
    module.source += "\n".join(["\n\n@cached", "def run(ints, reals, generator, values, valid):", *calls, ""])
    return module


def run_numba(nodes: Sequence[Node], inputs: Mapping[str, np.ndarray], lanes: int) -> tuple[np.ndarray, np.ndarray]:
    """The values and their validity, as (nodes, lanes)."""
    module = module_for(nodes)
    run, (ints, reals) = load_module(module.source).run, module.memory.allocate()
    ints[RANDOM_STATE], generator = 12345, np.random.default_rng(0)
    values, valid = np.zeros((lanes, len(nodes))), np.zeros((lanes, len(nodes)), bool)
    for lane in range(lanes):
        for variable, cell in module.variables.items():
            cell.view(ints, reals)[:] = inputs[variable.name][..., lane]
        run(ints, reals, generator, values[lane], valid[lane])
    return values.T, valid.T
