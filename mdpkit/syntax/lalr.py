"""lark's parser for the grammar. Building its tables would slow the start of every process, so they are cached."""

import hashlib
import io
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

import lark

from mdpkit._support.cache_folder import cache_folder, read_checked, with_checksum
from mdpkit._support.files import replacing
from mdpkit.errors import MdpkitError

_OPTIONS: dict[str, Any] = {"parser": "lalr", "start": ["start", "lone_expression"], "propagate_positions": True}


@cache
def lark_parser() -> lark.Lark:
    """lark's own `cache` option writes in place, which workers that start together would garble."""
    grammar = files("mdpkit.grammar").joinpath("mdp.lark").read_text("utf-8")
    key = hashlib.sha256(f"{lark.__version__} {_OPTIONS} {grammar}".encode()).hexdigest()[:16]
    path = cache_folder() / f"grammar_{key}"
    with suppress(OSError):
        return lark.Lark.load(io.BytesIO(read_checked(path)))
    parser = lark.Lark(grammar, **_OPTIONS)
    parser.save(saved := io.BytesIO())
    with suppress(MdpkitError), replacing(path, "wb") as file:
        file.write(with_checksum(saved.getvalue()))
    return parser
