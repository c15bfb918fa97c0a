"""The folder of one `solve` or `simulate`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mdpkit.errors import MdpkitError, Source
from mdpkit.problem import Problem
from mdpkit.results import Result
from mdpkit.runtime.policies import Policy
from mdpkit.saved import kinds, storage
from mdpkit.saved.bundle import Bundle, gather
from mdpkit.semantics.overrides import as_text
from mdpkit.solvers.base import Solver

MODEL, POLICY = "model", "policy.npz"


def recorded(
    out: str | os.PathLike[str],
    source: Source,
    params: Mapping[str, Any],
    settings: Mapping[str, Any],
    work: Callable[[], Result],
) -> Result:
    """Does the work and saves it. The folder is checked first, so that no long run is lost to a refusal."""
    folder, bundle = Path(out), gather(source, params.values())
    texts = {name: as_text(value) for name, value in params.items()}
    request = {"release": storage.versions().get("mdpkit"), "model": bundle.as_json(), "params": texts, **settings}
    storage.vacant_or_same(folder, "run", request, (MODEL, POLICY))
    storage.make_folder(folder)
    result = work()
    held = storage.vacant_or_same(folder, "run", request, (MODEL, POLICY))
    if held and held.get("result") and not held["result"].get("interrupted"):
        return result
    packed, outcome = kinds.pack(result.policy, result.problem), result.as_json()
    # The manifest comes first to claim the folder, and last to say that it is whole.
    storage.write_manifest(folder, "run", {"request": request, "result": None})
    bundle.write(folder / MODEL)
    storage.write_arrays(folder / POLICY, packed.arrays)
    storage.write_manifest(folder, "run", {"request": request, "result": outcome, "policy": packed.description})
    return result


def solver_settings(name: str, solver: Solver) -> dict[str, Any]:
    """Every option, so that a later change of a default leaves the record true."""
    return {"algo": name, "options": asdict(solver)}


@dataclass(frozen=True)
class SavedRun:
    folder: Path
    request: dict[str, Any] = field(repr=False)  # what was asked for
    result: dict[str, Any] = field(repr=False)  # as `--json` prints it
    versions: dict[str, str] = field(repr=False)
    _policy: dict[str, Any] = field(repr=False)

    @classmethod
    def open(cls, folder: str | os.PathLike[str]) -> SavedRun:
        manifest = storage.read_manifest(folder := Path(folder), "run")
        if not all(isinstance(manifest.get(key), dict) for key in ("result", "policy", "versions")):
            raise MdpkitError(f"the run in {folder} was not saved to the end; give its command again")
        return cls(folder, manifest["request"], manifest["result"], manifest["versions"], manifest["policy"])

    def model_parts(self) -> tuple[Source, dict[str, str], int]:
        """The saved model's text, its params and its instance."""
        root = self.folder / MODEL
        try:
            bundle = Bundle.read(root, self.request["model"])
            return bundle.source_at(root), bundle.params_at(root, self.request["params"]), self.request["instance"]
        except (LookupError, TypeError, AttributeError, UnicodeDecodeError):
            raise storage.Damaged(f"{self.folder} is damaged: its model cannot be read") from None

    def policy_for(self, problem: Problem) -> Policy:
        """The problem may have other params, or be another model, if its variables are the same."""
        return kinds.unpack(self.packed_policy(), problem)

    def packed_policy(self) -> kinds.Packed:
        return kinds.Packed(self._policy, storage.read_arrays(self.folder / POLICY))
