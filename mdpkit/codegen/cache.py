"""Keeps generated numba modules on disk, where numba caches their machine code beside them."""

import hashlib
import importlib.util
import os
import sys
import tempfile
from functools import cache
from pathlib import Path
from types import ModuleType

from mdpkit.cache_folder import cache_folder, throwaway_folder

_PACKAGE = Path(__file__).parent.parent


@cache
def library_digest() -> str:
    """numba does not notice a change in a function that cached code calls, so the key covers all that are compiled."""
    texts = (path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))
    return hashlib.sha256(b"".join(text for text in texts if b"fused" in text or b"@cached\n" in text)).hexdigest()[:16]


def _saved(path: Path, source: str) -> Path:
    if not path.is_file() or path.read_bytes() != source.encode():
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(source.encode())
        os.replace(draft.name, path)
    return path


def load_module(source: str) -> ModuleType:
    """Imports the source from a file that is named by its hash, so no edit can meet stale machine code."""
    name = "mdpkit_" + hashlib.sha256((library_digest() + source).encode()).hexdigest()[:32]
    if name not in sys.modules:
        try:
            path = _saved(cache_folder() / f"{name}.py", source)
        except OSError:
            path = _saved(throwaway_folder() / f"{name}.py", source)
        specification = importlib.util.spec_from_file_location(name, path)
        assert specification and specification.loader
        module = sys.modules[name] = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
    return sys.modules[name]
