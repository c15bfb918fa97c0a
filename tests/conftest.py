import gc
import json
import os
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

# Set before mdpkit is imported, so that the tests leave the user's own cache alone.
os.environ.setdefault("MDPKIT_CACHE", str(Path(__file__).parent.parent / ".pytest_cache" / "mdpkit"))
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Many tests start a process, and each would compile the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# A shell ignores Ctrl-C in its background jobs, and the tests of stopping need it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def _refuse_constant(name):
    raise ValueError(f"{name} is not strict JSON")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_refuse_constant)


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """numba keeps all that it has compiled, and each full collection would walk through that for seconds."""
    gc.set_threshold(50_000)
    yield
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """On a busy machine, the quick score after Ctrl-C would not be done in its few seconds."""
    monkeypatch.setattr("mdpkit.running.runner._SECONDS_AFTER_INTERRUPT", 600.0)


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command line in this process."""
    from mdpkit.cli.main import main

    monkeypatch.setattr("mdpkit.cli.common._QUIET_SECONDS", 1e6)  # what a command prints must not depend on its speed

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["mdpkit", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return Outcome(ending.value.code or 0, *capsys.readouterr())

    return run
