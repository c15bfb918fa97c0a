"""Claims a run's folder, does the work with checkpoints in it, and saves the result."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from mdpkit.errors import MdpkitError, Source, keeping
from mdpkit.evaluation.results import Result
from mdpkit.running.multi_seed import SeedResults
from mdpkit.saved import kinds, storage
from mdpkit.saved.backups import BackupFiles
from mdpkit.saved.bundle import Bundle, gather
from mdpkit.saved.runs import MODEL, POLICY
from mdpkit.semantics.overrides import as_text
from mdpkit.solvers.base import Backups, Solver
from mdpkit.solvers.interrupts import deferred_interrupt

Outcome = TypeVar("Outcome", Result, SeedResults)


def solver_settings(name: str, solver: Solver) -> dict[str, Any]:
    """Every option, so that a later change of a default leaves the record true."""
    return {"algo": name, "options": asdict(solver)}


class _Folder:
    def __init__(self, path: Path, bundle: Bundle, request: Mapping[str, Any]) -> None:
        self.path = path
        self.request = request
        self._bundle = bundle
        self._is_bare = False  # it was claimed just now, and holds nothing of worth

    def claim(self) -> dict[str, Any]:
        """Gives the manifest that the folder held, or an empty one."""
        held = storage.vacant_or_same(
            self.path, "run", self.request, (MODEL, POLICY), lambda: self._bundle.is_at(self.path / MODEL)
        )
        if held is None:
            storage.claim(self.path, "run", {"request": self.request, "result": None})
            self._is_bare = not (self.path / POLICY).exists()
        if not self._bundle.is_at(self.path / MODEL):
            self._bundle.write(self.path / MODEL)
        return held or {}

    def release(self) -> None:
        """So that a corrected command can use the folder."""
        if self._is_bare:
            self._bundle.remove(self.path / MODEL)
            with suppress(OSError):
                (self.path / storage.MANIFESTS["run"]).unlink()

    def _is_whole(self, held: Mapping[str, Any]) -> bool:
        """A run with no checksum is the first release's, whose number may have been corrected since."""
        result = held.get("result")
        if not isinstance(result, dict) or result.get("interrupted") or "failure" in result or "policy" not in held:
            return False
        return "checksum" in held and storage.has_arrays(self.path / POLICY)

    def save(self, result: Result) -> None:
        held = self.claim()  # the folder may have been moved meanwhile
        self._is_bare = False
        if self._is_whole(held):
            return
        packed = kinds.pack(result.policy, result.problem)
        outcome = result.as_json()
        # The manifest comes last, to say that the run is whole.
        with deferred_interrupt():
            storage.write_manifest(self.path, "run", {"request": self.request, "result": None})
            storage.write_arrays(self.path / POLICY, packed.arrays)
            content = {"request": self.request, "result": outcome, "policy": packed.description}
            storage.write_manifest(self.path, "run", content)


def _runs(outcome: Result | SeedResults | None) -> Sequence[Result]:
    return () if outcome is None else outcome.runs if isinstance(outcome, SeedResults) else (outcome,)


def recorded(
    settings: Mapping[Path, Mapping[str, Any]],
    source: Source,
    params: Mapping[str, Any],
    work: Callable[[Backups], Outcome],
) -> Outcome:
    """`settings` holds a folder for each run that the work gives. The first folder also keeps the checkpoints."""
    bundle = gather(source, params.values())
    texts = {name: as_text(value) for name, value in params.items()}
    shared = {"release": storage.versions().get("mdpkit"), "model": bundle.as_json(), "params": texts}
    folders = [_Folder(path, bundle, shared | dict(changes)) for path, changes in settings.items()]
    backups = BackupFiles(folders[0].path, folders[0].request)

    def save(outcome: Result | SeedResults | None) -> None:
        for folder, result in zip(folders, _runs(outcome), strict=False):
            folder.save(result)

    try:
        for folder in folders:
            folder.claim()
        try:
            outcome = work(backups)
        except MdpkitError as error:
            with suppress(MdpkitError):
                save(error.result)
            raise
        with keeping(outcome):
            save(outcome)
        if not outcome.is_interrupted:
            backups.clear()
        return outcome
    finally:
        for folder in folders[bool(backups.paths) :]:
            folder.release()
