"""Limits on symbolic work. They count function calls, not seconds, so an answer does not depend on the machine."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sympy

LARGEST_FORMULA = 3000  # symbols and operations, written out
_DEEPEST = 20_000
_CALLS = 4_000_000


class WorkLimitExceeded(BaseException):
    """A limit was passed. It is no `Exception`, since sympy catches those and tries something else."""


@contextmanager
def limited(calls: int = _CALLS) -> Iterator[None]:
    """Raises `WorkLimitExceeded` inside the block once it has made this many calls."""
    left = calls

    def count(frame: Any, event: str, _: Any) -> None:
        nonlocal left
        if event == "call" and (left := left - 1) < 0 and _may_stop(frame):
            raise WorkLimitExceeded

    profiler = sys.getprofile()
    depth = sys.getrecursionlimit()
    sys.setrecursionlimit(max(depth, _DEEPEST))
    sys.setprofile(count)
    try:
        yield
    except RecursionError:
        raise WorkLimitExceeded from None
    finally:
        sys.setprofile(profiler if callable(profiler) else None)
        sys.setrecursionlimit(depth)


def _may_stop(frame: Any) -> bool:
    """Python drops an error raised in a finaliser or a generator that is closing, and the count would end with it."""
    is_generator = frame.f_code.co_flags & 0x20
    return not is_generator and frame.f_globals.get("__name__", "").startswith(("sympy.", "mpmath.", "mdpkit."))


class Sizes:
    """How long formulas are when written out. Shared parts are measured once."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[sympy.Basic, int]] = {}

    def checked(self, formula: sympy.Basic, largest: int = LARGEST_FORMULA) -> Any:
        if self._size(formula) > largest:
            raise WorkLimitExceeded
        return formula

    def _size(self, formula: sympy.Basic) -> int:
        if id(formula) not in self._known:
            self._known[id(formula)] = formula, 1 + sum([self._size(part) for part in formula.args])
        return self._known[id(formula)][1]
