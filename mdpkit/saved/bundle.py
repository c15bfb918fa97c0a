"""A model's text with every file that it includes or loads, so that it opens anywhere."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from mdpkit._support.files import file_digest, replacing
from mdpkit.errors import ModelError, Source
from mdpkit.saved.storage import Damaged
from mdpkit.semantics.text.overrides import as_text
from mdpkit.semantics.text.sources import read_text
from mdpkit.syntax import tree
from mdpkit.syntax.parser import parse_expression, parse_leniently


@dataclass(frozen=True)
class Bundle:
    """Paths are relative to the folder that all the files lie under."""

    main: str
    files: Mapping[str, bytes] = field(repr=False)
    loads: Mapping[str, str]  # for a path that a param's new value loads, where that file is
    origin: str = ""  # the folder that the files came from, for messages

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for name, content in sorted(self.files.items()):
            digest.update(f"{name}\0{len(content)}\0".encode() + content)
        return digest.hexdigest()

    def as_json(self) -> dict[str, Any]:
        return {"main": self.main, "files": sorted(self.files), "loads": dict(self.loads), "sha256": self.fingerprint}

    def missing_from(self, root: Path) -> dict[Path, bytes]:
        """Its files that are absent from the folder, or differ there."""
        files = {root / name: content for name, content in self.files.items()}
        return {path: data for path, data in files.items() if file_digest(path) != hashlib.sha256(data).hexdigest()}

    def write(self, root: Path) -> None:
        for path, content in self.missing_from(root).items():
            with replacing(path, "wb") as file:
                file.write(content)

    def is_at(self, root: Path) -> bool:
        return not self.missing_from(root)

    def remove(self, root: Path) -> None:
        """Only its own files, and the folders that this leaves empty."""
        for name in self.files:
            with suppress(OSError):
                (root / name).unlink()
                for folder in PurePosixPath(name).parents:
                    (root / folder).rmdir()

    @classmethod
    def read(cls, root: Path, listed: Mapping[str, Any]) -> Bundle:
        names = [*listed["files"], listed["main"], *listed["loads"].values()]
        if any(PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts for name in names):
            raise Damaged(f"{root.parent} is damaged: it lists a model's file outside itself")
        try:
            files = {name: (root / name).read_bytes() for name in listed["files"]}
        except OSError as problem:
            raise Damaged(f"cannot read {problem.filename}: {problem.strerror}") from None
        bundle = cls(listed["main"], files, listed["loads"], str(root))
        unix = {name: content.replace(b"\r\n", b"\n") for name, content in files.items()}  # git may change line ends
        if listed["sha256"] not in (bundle.fingerprint, replace(bundle, files=unix).fingerprint):
            raise Damaged(f"{root} is damaged, or was edited: it is not the model that gave these results")
        return bundle

    def source_at(self, root: Path, stored_by: str = "") -> Source:
        """The model, once the bundle has been written to `root`. `stored_by` is the release that stored it."""
        return Source(str(root / self.main), self.files[self.main].decode("utf-8"), bool(stored_by), stored_by)

    def params_at(self, root: Path, params: Mapping[str, str]) -> dict[str, str]:
        def moved(path: str) -> str:
            return (root / self.loads[path]).as_posix() if path in self.loads else path

        return {name: _with_paths(text, _loads_in(text), moved) for name, text in params.items()}


def _loads_in(value: str) -> list[str]:
    try:
        return loaded_by([parse_expression(Source("", value))]) if "load" in value else []
    except ModelError:  # the model reports it
        return []


def loaded_by(roots: Iterable[tree.Syntax]) -> list[str]:
    calls = [part for root in roots for part in root.walk() if isinstance(part, tree.Call) and part.function == "load"]
    return [path.value for call in calls for path in call.arguments[:1] if isinstance(path, tree.Text)]


def _with_paths(text: str, paths: Iterable[str], moved: Callable[[str], str]) -> str:
    for path in set(paths):
        for opening, closing in ('""', "“”"):
            text = text.replace(f"{opening}{path}{closing}", f"{opening}{moved(path)}{closing}")
    return text


def files_read(source: Source, values: Iterable[Any] = ()) -> list[Path]:
    """The model's own file first. `values` are new values of params, which may load files from the working folder."""
    texts, data = _named_files(source)
    return [*texts, *data, *_loaded_by_values(values).values()]


def gather(source: Source, values: Iterable[Any] = ()) -> Bundle:
    texts, data = _named_files(source)
    loads = _loaded_by_values(values)
    files = {path: _with_relative_paths(path, text).encode() for path, text in texts.items()}
    # A file that is absent belongs to a param that was given another value.
    for path in filter(Path.is_file, [*data, *loads.values()]):
        try:
            files[path] = path.read_bytes()
        except OSError as problem:
            raise ModelError(f"cannot read {path}: {problem.strerror}") from None
    root = Path(os.path.commonpath([path.parent for path in files]))
    names = {path: path.relative_to(root).as_posix() for path in files}
    return Bundle(
        names[next(iter(texts))],
        {names[path]: content for path, content in files.items()},
        {written: names[path] for written, path in loads.items() if path in names},
        str(root if os.path.isabs(source.name) else os.path.relpath(root)),
    )


def _loaded_by_values(values: Iterable[Any]) -> dict[str, Path]:
    texts = (value for value in values if isinstance(value, str | list | tuple))
    return {path: Path(os.path.abspath(path)) for text in texts for path in _loads_in(as_text(text))}


@lru_cache(maxsize=32)  # a study asks for each of its models
def _paths_in(text: str) -> tuple[list[str], list[str]]:
    """Those that a model's text includes, and those that it loads."""
    if not re.search(r"\b(include|load)\b", text):  # most name no file, and need not be parsed again
        return [], []
    declarations = parse_leniently(Source("", text)).declarations
    return [entry.path for entry in tree.of_kind(declarations, tree.Include)], loaded_by(declarations)


def _named_files(source: Source) -> tuple[dict[Path, str], list[Path]]:
    """The text of the model and of all that it includes, and the data files that those load."""
    pending = [Path(os.path.abspath(source.name))]
    texts = dict[Path, str]()
    data = list[Path]()
    while pending:
        if (path := pending.pop()) not in texts:
            texts[path] = read_text(path) if texts else source.text
            included, loaded = _paths_in(texts[path])
            pending += [Path(os.path.normpath(path.parent / name)) for name in included]
            data += [Path(os.path.normpath(path.parent / name)) for name in loaded]
    return texts, data


def _with_relative_paths(path: Path, text: str) -> str:
    """An absolute path would still point at the original, so the copy names the copy."""
    absolute = [name for names in _paths_in(text) for name in names if os.path.isabs(name)]
    return _with_paths(text, absolute, lambda to: Path(os.path.relpath(to, path.parent)).as_posix())
