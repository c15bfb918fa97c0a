"""Users' own solvers: a class in a Python file, or an entry point of an installed package."""

import hashlib
import re
import sys
import traceback
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from inspect import isabstract
from pathlib import Path
from types import ModuleType

from mdpkit.errors import UsageError, suggestion
from mdpkit.solvers.base import Solver

_IN_A_FILE = re.compile(r"(?P<path>.+\.py):(?P<name>\w+)(?:@(?P<version>[0-9a-f]{8}))?")


@cache
def installed() -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group="mdpkit.solvers")}


def is_in_a_file(name: str) -> bool:
    return bool(_IN_A_FILE.fullmatch(name))


def versioned(name: str) -> str:
    """The name with a digest of its file, so that results of an earlier version are never taken for this one's."""
    parts = _IN_A_FILE.fullmatch(name)
    assert parts
    try:
        version = hashlib.sha256(Path(parts["path"]).read_bytes()).hexdigest()[:8]
    except OSError as problem:
        raise UsageError(f"cannot read the solver's file {parts['path']}: {problem.strerror}") from None
    if parts["version"] not in (None, version):
        raise UsageError(f"{parts['path']} has changed since this run began")
    return f"{parts['path']}:{parts['name']}@{version}"


def own_solver(name: str) -> type[Solver]:
    parts = _IN_A_FILE.fullmatch(name)
    if parts is None:
        found = installed()[name].load()
    else:
        members = vars(_module(Path(parts["path"]), parts["version"]))
        if parts["name"] not in members:
            raise UsageError(f"{parts['path']} has no `{parts['name']}`{suggestion(parts['name'], members)}")
        found = members[parts["name"]]
    if not (isinstance(found, type) and issubclass(found, Solver)) or isabstract(found):
        raise UsageError(f"`{name}` must be a subclass of `mdpkit.Solver` that has a `solve` method")
    return found


@cache
def _module(path: Path, version: str) -> ModuleType:
    module = sys.modules[f"mdpkit_solver_{version}"] = ModuleType(f"mdpkit_solver_{version}")
    module.__file__ = str(path)
    sys.path.append(str(path.resolve().parent))  # for the modules beside it
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as problem:
        lines = [frame.lineno for frame in traceback.extract_tb(problem.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}" if lines else ""
        raise UsageError(f"cannot load {path}{where}: {type(problem).__name__}: {problem}") from problem
    return module
