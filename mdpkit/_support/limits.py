"""Limits on a model's text. Input past one is refused before any work is spent on it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

FILE_BYTES = 10_000_000
POMDP_BYTES = 200_000_000
INCLUDE_DEPTH = 32
BRACKET_DEPTH = 500
NESTING = 10_000  # operations above one another; a sum of n terms has n
CALL_DEPTH = 200
RANGE_SIZE = 10**15
LISTED_SET_SIZE = 1_000_000
ARRAY_SIZE = 50_000_000
ARRAY_AXES = 16
MATRIX_SIDE = 1_000  # for `inv` and the like
ROUNDS = 100_000  # of an `iterate`
NESTED_ROUNDS = 10_000_000
AGENTS = 1_000_000  # of a block, before its `if`
INLINED_CALLS = 50_000
REPORTED_ERRORS = 100
# A little under 2^63, so that a check made in floating point cannot miss a wrap-around.
INTEGER = 9_200_000_000_000_000_000


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Room for walks that follow a long chain of declarations."""
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(max(usual, 1_000_000))
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)
