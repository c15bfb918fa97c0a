"""The models that come with mdpkit."""

import os
from importlib.resources import files
from pathlib import Path

from mdpkit.errors import UsageError, suggestion


def bundled_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("mdpkit.models"))).glob("*.mdp"))}


def model_path(model: str | os.PathLike[str]) -> Path:
    """A file of the user's comes before a bundled model of the same name."""
    path = Path(model)
    bundled = bundled_models()
    for candidate in (path, Path(f"{path}.mdp")):
        if os.path.isfile(candidate):
            return candidate
    if str(model) in bundled:
        return bundled[str(model)]
    hint = suggestion(path.stem, bundled).replace("did you mean", "did you mean the bundled model")
    raise UsageError(f"there is no file or bundled model `{model}`{hint or '; `mdpkit models` lists the bundled ones'}")
