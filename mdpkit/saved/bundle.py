"""A model's text with every file that it includes or loads, so that it opens anywhere."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from mdpkit._support.files import replacing
from mdpkit.errors import ModelError, Source
from mdpkit.saved.storage import Damaged
from mdpkit.semantics.overrides import as_text
from mdpkit.semantics.sources import read_text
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

    def write(self, root: Path) -> None:
        for name, content in self.files.items():
            with replacing(root / name, "wb") as file:
                file.write(content)

    def is_at(self, root: Path) -> bool:
        try:
            return all((root / name).read_bytes() == content for name, content in self.files.items())
        except OSError:
            return False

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

    def source_at(self, root: Path, is_stored: bool = False) -> Source:
        """The model, once the bundle has been written to `root`."""
        return Source(str(root / self.main), self.files[self.main].decode("utf-8"), is_stored)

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


def gather(source: Source, values: Iterable[Any] = ()) -> Bundle:
    """`values` are new values of params, which may load files from the working folder."""
    main = Path(os.path.abspath(source.name))
    files = dict[Path, bytes]()
    _take_in(main, source.text, files)
    loads = {path: Path(os.path.abspath(path)) for value in values for path in _loads_in(as_text(value))}
    for path in loads.values():
        _take_data(path, files)
    root = Path(os.path.commonpath([path.parent for path in files]))
    names = {path: path.relative_to(root).as_posix() for path in files}
    return Bundle(
        names[main],
        {names[path]: content for path, content in files.items()},
        {written: names[path] for written, path in loads.items() if path in names},
        str(root if os.path.isabs(source.name) else os.path.relpath(root)),
    )


def _take_in(path: Path, text: str, files: dict[Path, bytes]) -> None:
    declarations = parse_leniently(Source(str(path), text)).declarations
    included = [declaration.words[0] for declaration in declarations if declaration.keyword == "include"]
    loaded = loaded_by(declarations)
    # An absolute path would still point at the original, so the copy names the copy.
    absolute = filter(os.path.isabs, [*included, *loaded])
    files[path] = _with_paths(text, absolute, lambda to: Path(os.path.relpath(to, path.parent)).as_posix()).encode()
    for name in included:
        if (target := Path(os.path.normpath(path.parent / name))) not in files:
            _take_in(target, read_text(target), files)
    for name in loaded:
        _take_data(Path(os.path.normpath(path.parent / name)), files)


def _take_data(path: Path, files: dict[Path, bytes]) -> None:
    if path.is_file():  # one that is absent belongs to a param that was given another value
        try:
            files[path] = path.read_bytes()
        except OSError as problem:
            raise ModelError(f"cannot read {path}: {problem.strerror}") from None
