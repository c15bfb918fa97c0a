"""What generated numba code calls."""

import math
from typing import Any

import llvmlite.binding
import numpy as np
from numba import float64, int64, intc, types, uint64
from numba.extending import get_cython_function_address, intrinsic

from mdpkit.codegen.jit import fused

RANDOM_STATE = 0  # the slot of the integer memory that holds the inline generator


@intrinsic
def select(context: Any, test: Any, then: Any, otherwise: Any) -> Any:
    """A choice without a jump, for tests that the processor cannot predict."""
    result = context.unify_types(types.unliteral(then), types.unliteral(otherwise))
    return result(types.boolean, result, result), lambda _context, builder, _signature, parts: builder.select(*parts)


@fused
def uniform(ints: np.ndarray) -> float:
    """SplitMix64, in [0, 1)."""
    state = uint64(ints[RANDOM_STATE]) + uint64(0x9E3779B97F4A7C15)
    ints[RANDOM_STATE] = int64(state)
    state = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> uint64(27))) * uint64(0x94D049BB133111EB)
    return int64((state ^ (state >> uint64(31))) >> uint64(11)) * 2.0**-53


@fused
def geometric(ints: np.ndarray, p: float) -> int:
    return int64(min(np.floor(math.log(1.0 - uniform(ints)) / math.log1p(-p)) + 1.0, 9e18))


@fused
def power(base: Any, exponent: Any) -> Any:
    """Of integers. numba's own passes through floating point for a large exponent."""
    result = 1
    while exponent > 0:
        result *= base if exponent & 1 else 1
        base, exponent = base * base, exponent >> 1
    return result


@fused
def search(reals: np.ndarray, first: int, count: int, value: float) -> int:
    """How many of a sorted run of numbers lie below the value."""
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        is_below = reals[uint64(first + middle)] < value
        low, high = select(is_below, middle + 1, low), select(is_below, high, middle)
    return low


def _from_scipy(name: str) -> Any:
    """Linked by name and not by address, so that code which calls it can be cached."""
    address = get_cython_function_address("scipy.special.cython_special", name)
    llvmlite.binding.add_symbol(f"mdpkit_{name}", address)
    return types.ExternalFunction(f"mdpkit_{name}", float64(float64, intc))


j0, ndtri = _from_scipy("j0"), _from_scipy("ndtri")
