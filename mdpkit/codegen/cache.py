"""Keeps generated numba modules on disk, where numba caches their machine code beside them."""

import atexit
import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path
from types import ModuleType

import platformdirs

_PACKAGE = Path(__file__).parent.parent


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@cache
def _throwaway_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="mdpkit-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def cache_folder() -> Path:
    """$MDPKIT_CACHE, or the user's cache folder. If that cannot be written, one that lasts for this run."""
    folder = Path(os.environ.get("MDPKIT_CACHE") or platformdirs.user_cache_path("mdpkit"))
    return folder if _is_writable(folder) else _throwaway_folder()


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
            path = _saved(_throwaway_folder() / f"{name}.py", source)
        specification = importlib.util.spec_from_file_location(name, path)
        assert specification and specification.loader
        module = sys.modules[name] = importlib.util.module_from_spec(specification)
        specification.loader.exec_module(module)
    return sys.modules[name]
