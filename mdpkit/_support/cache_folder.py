"""Where things that are slow to make are kept between runs."""

import atexit
import hashlib
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import platformdirs


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@cache
def throwaway_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="mdpkit-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def cache_folder() -> Path:
    """$MDPKIT_CACHE, or the user's cache folder. If that cannot be written, one that lasts for this run."""
    folder = Path(os.environ.get("MDPKIT_CACHE") or platformdirs.user_cache_path("mdpkit"))
    return folder if _is_writable(folder) else throwaway_folder()


def with_checksum(content: bytes) -> bytes:
    return content + hashlib.sha256(content).digest()


def read_checked(path: Path) -> bytes:
    """What `with_checksum` was given. A damaged file is an OSError, as a missing one is."""
    whole = path.read_bytes()
    if whole != with_checksum(content := whole[: -hashlib.sha256().digest_size]):
        raise OSError(f"{path} is damaged")
    return content
