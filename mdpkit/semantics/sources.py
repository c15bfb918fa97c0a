"""Reads a model's file, and those that it includes."""

import os
from pathlib import Path

from mdpkit import limits
from mdpkit.errors import ModelError, Place, Source
from mdpkit.syntax.parser import parse_model
from mdpkit.syntax.tree import Declaration


def read_text(path: Path, wanted_at: Place | None = None, largest: int = limits.FILE_BYTES) -> str:
    try:
        if not path.is_file():
            raise ModelError(f"there is no file {path}", wanted_at)
        if path.stat().st_size > largest:
            raise ModelError(f"{path} is larger than the limit of {largest // 10**6} MB", wanted_at)
        text = path.read_text("utf-8-sig")
    except OSError as problem:
        raise ModelError(f"cannot read {path}: {problem.strerror}", wanted_at) from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ModelError(f"{path} is not UTF-8 text; save it again with the UTF-8 encoding", wanted_at)
    return text


def beside(place: Place, relative: str) -> Path:
    """A path that a model's file gives, which is relative to that file."""
    return Path(os.path.normpath(Path(place.source.name).parent / relative))


def declarations_of(source: Source) -> list[Declaration]:
    return _with_includes(source, [Path(source.name).resolve()], set())


def _with_includes(source: Source, chain: list[Path], taken: set[Path]) -> list[Declaration]:
    declarations = []
    for declaration in parse_model(source):
        if declaration.keyword == "include":
            declarations += _included(declaration, chain, taken)
        elif declaration.keyword != "model" or len(chain) == 1:
            declarations.append(declaration)
    return declarations


def _included(include: Declaration, chain: list[Path], taken: set[Path]) -> list[Declaration]:
    path = beside(include.place, include.words[0])
    text = read_text(path, include.place)
    if path.resolve() in chain:
        raise ModelError(f"{path} includes itself, by way of this line", include.place)
    if len(chain) > limits.INCLUDE_DEPTH:
        raise ModelError(f"includes nest more than {limits.INCLUDE_DEPTH} deep", include.place)
    if path.resolve() in taken:
        return []
    taken.add(path.resolve())
    return _with_includes(Source(str(path), text), [*chain, path.resolve()], taken)
