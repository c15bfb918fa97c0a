"""A study's folder. Each task's results are a file of their own, so whatever was finished survives a kill."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from mdpkit.saved import storage
from mdpkit.saved.bundle import Bundle
from mdpkit.saved.kinds import Packed
from mdpkit.saved.runs import MODEL
from mdpkit.studies.tasks import Done

RUNS = "runs"
FIGURES = "figures"
_OWN_NAMES = (MODEL, RUNS, FIGURES, "results.json", "results.csv", "results.tex", "runs.csv", "seconds.csv")


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def check(self, manifest: Mapping[str, Any], bundle: Bundle) -> None:
        """A folder that holds anything but this study is an error. One whose manifest is damaged gets a new one."""
        is_started = storage.kind_of(self.folder) == "study"
        is_own = partial(bundle.is_at, self.folder / MODEL)
        if storage.vacant_or_same(self.folder, "study", manifest["request"], _OWN_NAMES, is_own) is None and is_started:
            storage.claim(self.folder, "study", manifest)

    def claim(self, manifest: Mapping[str, Any], bundle: Bundle) -> None:
        """Call `check` first."""
        storage.claim(self.folder, "study", manifest)
        bundle.write(self.folder / MODEL)

    def _path(self, key: str, suffix: str) -> Path:
        return self.folder / RUNS / (Path(key).name + suffix)

    def write(self, done: Done) -> None:
        if done.policy:  # first, since the JSON file says that the task is whole
            storage.write_arrays(self._path(done.key, ".npz"), done.policy.arrays)
        policy = done.policy.description if done.policy else None
        content = {"results": done.results, "policy": policy, "failure": done.failure}
        storage.write_json(self._path(done.key, ".json"), storage.sealed(content), indent=None)

    def _content(self, key: str) -> dict[str, Any]:
        path = self._path(key, ".json")
        content = storage.read_json(path)
        storage.check_seal(path, content)
        return content

    def read(self, key: str) -> Done | None:
        """None for a task that is missing. Its policy stays on disk until `policy` is called."""
        if not (path := self._path(key, ".json")).exists():
            return None
        try:
            content = self._content(key)
            return Done(key, content["results"], failure=content["failure"])
        except (storage.Damaged, KeyError):
            raise storage.Damaged(f"{path} is damaged; the study's command makes that run again") from None

    def finished(self, key: str) -> Done | None:
        """None for a task that must be done again. The first release's must, since some numbers have been corrected."""
        try:
            content = self._content(key)
        except storage.Damaged:
            return None
        if "checksum" not in content or content["failure"]:
            return None
        if content["policy"] and not storage.has_arrays(self._path(key, ".npz")):
            return None
        return Done(key, content["results"])

    def policy(self, key: str) -> Packed | None:
        description = storage.read_json(self._path(key, ".json"))["policy"]
        return Packed(description, storage.read_arrays(self._path(key, ".npz"))) if description else None
