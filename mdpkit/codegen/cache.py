"""Keeps generated numba modules on disk, where numba caches their machine code beside them."""

import hashlib
import os
import sys
import tempfile
from functools import cache
from pathlib import Path
from types import ModuleType

from mdpkit._support.cache_folder import cache_folder, throwaway_folder

_PACKAGE = Path(__file__).parent.parent


@cache
def library_digest() -> str:
    """numba does not notice a change in a function or a constant that cached code reads, so this covers every file."""
    digest = hashlib.sha256()
    for path in sorted(_PACKAGE.rglob("*.py")):
        digest.update(path.read_bytes() + b"\0")
    return digest.hexdigest()[:16]


def _saved(path: Path, source: str) -> Path:
    if not path.is_file() or path.read_bytes() != source.encode():
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(source.encode())
        os.replace(draft.name, path)
    return path


def load_module(source: str) -> ModuleType:
    """Runs the source as a file that is named by its hash, so no edit can meet stale machine code."""
    name = "mdpkit_" + hashlib.sha256((library_digest() + source).encode()).hexdigest()[:32]
    if name not in sys.modules:
        try:
            path = _saved(cache_folder() / f"{name}.py", source)
        except OSError:
            path = _saved(throwaway_folder() / f"{name}.py", source)
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        exec(compile(source, path, "exec"), vars(module))  # not imported, since a damaged .pyc file would be trusted
    return sys.modules[name]
