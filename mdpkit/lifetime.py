"""Settings for a process that is mdpkit's own: the command, or a study's worker. A user's program keeps its own."""

import atexit
import gc
import os


def take_over_process() -> None:
    """Call it before the slow imports."""
    # The matrices here are small or sparse, so BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # sympy and numba leave a great many objects, and collecting among them slows both the start and the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
