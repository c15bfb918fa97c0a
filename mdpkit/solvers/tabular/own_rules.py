"""Compiles a user's update rule into the fused loop."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np

from mdpkit.codegen.jit import fused
from mdpkit.errors import UsageError
from mdpkit.solvers.tabular.rules import OWN, RULES
from mdpkit.solvers.tabular.settings import TabularOptions


def rule_of(options: TabularOptions) -> str:
    """The key in `RULES`. A learner with a method `worth(values, action, *options)` gets an entry of its own."""
    if (worth := getattr(options, "worth", None)) is None:
        return options.rule
    names = list(inspect.signature(worth).parameters)
    if inspect.ismethod(worth) or len(names) < 2 or not all(hasattr(options, name) for name in names[2:]):
        raise UsageError("`worth` must be a static method that takes `values`, `action`, and then options by name")
    if options.rule == "double-q":
        raise UsageError("a learner with its own `worth` keeps one table, so it cannot have the rule `double-q`")
    return _registered(worth, options.rule, *(getattr(options, name) for name in names[2:]))


@cache
def _registered(worth: Callable[..., float], like: str, *settings: Any) -> str:
    compiled = numba.njit(worth, error_model="numpy", forceinline=True)
    try:
        compiled(np.zeros(2), 0, *settings)
    except numba.core.errors.NumbaError as problem:
        reason = [line for line in str(problem).splitlines() if line.strip()][1:8]
        raise UsageError("numba cannot compile `worth`", notes=reason) from None

    @fused
    def adapted(q: np.ndarray, view: int, action: int, mean: float) -> float:
        return compiled(q[view], action, *settings)

    key = f"{OWN} {len(RULES)} like {like}"
    RULES[key] = adapted
    return key
