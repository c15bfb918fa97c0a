"""The formulas and the points on which each way to find a gradient is held to finite differences."""

import itertools

import numpy as np
from small_models import model_of

from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.nodes import Input
from mdpkit.ir.records.operation import OPERATIONS
from mdpkit.ir.types import Interval, Kind

OPERATION_NAMES = [name for name in OPERATIONS if name not in ("not", "as_int", "settle")]
ARRAYS = """
set S = 1..3
set T = {3, 1, 2}
state x: real = 0
state v[S]: real = 0
state A[S, S]: real = 0
next x = x
next v = v
next A = A
let M[i in S, j in S] = A[i, j] * x + v[j]
"""


def by_differences(function, batch, name, nudge=1e-6):
    found = np.zeros(batch[name].shape)
    for at in np.ndindex(found.shape[:-1]):
        step = np.zeros(found.shape)
        step[at] = nudge
        with np.errstate(invalid="ignore"):
            found[at] = np.subtract(*(function(batch | {name: batch[name] + side * step}) for side in (1, -1)))
    return found / (2 * nudge)


def formula_of(text):
    return model_of(f"{ARRAYS}let r = {text}").definitions["r"].node


def arrays(lanes=6):
    normal = np.random.default_rng(0).normal
    return {"x": normal(size=lanes), "v": normal(0.5, size=(3, lanes)), "A": normal(size=(9, lanes))}


def operation_on_a_grid(name):
    """Its node, and a batch of operands."""
    arguments = [Input(letter, "state", Interval()) for letter in "abc"][: OPERATIONS[name].arity]
    grid = np.array(list(itertools.product([-7.31, -0.93, 0.17, 0.86, 2.9], [-1.62, 0.53, 1.41], [2.03]))).T
    node = build.as_kind(build.apply(name, *arguments), Kind.REAL)
    return node, {argument.name: row for argument, row in zip(arguments, grid, strict=False)}
