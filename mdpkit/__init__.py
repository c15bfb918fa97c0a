"""A modelling language and solver framework for Markov decision processes."""

import importlib
from typing import TYPE_CHECKING, Any

from mdpkit.errors import MdpkitError, ModelError, NotConverged, Unsuited, UsageError

if TYPE_CHECKING:
    from mdpkit.api import Model, load, loads
    from mdpkit.results import Result
    from mdpkit.saved.runs import SavedRun

# Imported on first use, so that `mdpkit --help` needs neither sympy nor numba.
_HOMES = {"Model": "api", "load": "api", "loads": "api", "Result": "results", "SavedRun": "saved.runs"}
__all__ = [
    "MdpkitError",
    "Model",
    "ModelError",
    "NotConverged",
    "Result",
    "SavedRun",
    "Unsuited",
    "UsageError",
    "load",
    "loads",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mdpkit' has no attribute '{name}'")
    return getattr(importlib.import_module(f"mdpkit.{_HOMES[name]}"), name)
