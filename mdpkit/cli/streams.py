"""Standard output and error that cannot end a run by being closed or full."""

import errno
import io
import os
import sys
from contextlib import suppress
from typing import Any


class _Outlet(io.RawIOBase):
    """After a failed write, the text goes to `spare` if there is one."""

    def __init__(self, descriptor: int, spare: int | None = None) -> None:
        self._descriptor = descriptor
        self._spare = spare
        self.problem: OSError | None = None

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        if self.problem is None:
            try:
                return os.write(self._descriptor, data)
            except OSError as problem:
                self.problem = problem
        if self._spare is not None and self.problem.errno != errno.EPIPE:  # a reader that left wants no more
            with suppress(OSError):
                return os.write(self._spare, data)
        return len(data)


def guard_streams() -> None:
    for name, descriptor, spare in (("stdout", 1, 2), ("stderr", 2, None)):
        stream = getattr(sys, name)
        if stream is None:  # the next file to be opened would take its number, and get the text meant for it
            os.dup2(os.open(os.devnull, os.O_RDONLY), descriptor)
            os.set_inheritable(descriptor, True)
        elif stream is not getattr(sys, f"__{name}__"):
            continue
        elif stream.isatty():
            stream.reconfigure(errors="backslashreplace")
            continue
        buffer = io.BufferedWriter(_Outlet(descriptor, spare))
        encoding = stream.encoding if stream else "utf-8"
        setattr(sys, name, io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=spare is None))


def finish_output() -> None:
    """Exits with 1 if standard output was lost."""
    sys.stdout.flush()
    outlet = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    if isinstance(outlet, _Outlet) and outlet.problem and outlet.problem.errno != errno.EPIPE:
        sys.exit(f"error: cannot write to standard output: {outlet.problem.strerror}; its text is above")
