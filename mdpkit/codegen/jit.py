"""numba, with its machine code cached in mdpkit's folder and its time booked as compiling."""

from collections.abc import Callable
from typing import Any

import numba
from numba.core import event

from mdpkit import timing
from mdpkit.codegen.cache import cache_folder


class _Booking(event.Listener):
    def on_start(self, _: Any) -> None:
        if watch := timing.running.get():
            watch.enter("compile")

    def on_end(self, _: Any) -> None:
        if watch := timing.running.get():
            watch.leave()


event.register("numba:compiler_lock", _Booking())


def cached(function: Callable[..., Any], **options: Any) -> Any:
    """Compiles a function that Python calls."""
    usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder())
    try:
        return numba.njit(function, cache=True, nogil=True, error_model="numpy", **options)
    finally:
        numba.config.CACHE_DIR = usual


def fused(function: Callable[..., Any], **options: Any) -> Any:
    """Compiles a part of a hot loop: inlined into its caller, and without reference counting, so it cannot allocate."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return numba.njit(function, error_model="numpy", forceinline=True, **options)
