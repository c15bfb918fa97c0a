"""The values among which `tune` searches for each option."""

import re
import typing
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from mdpkit.errors import UsageError, suggestion
from mdpkit.saved.fingerprints import is_built_in
from mdpkit.solvers.base import Solver
from mdpkit.solvers.deep.settings import NetworkOptions
from mdpkit.studies.planning.values import axis_of

_TABULAR = {"learning_rate": "0.01..1 log", "epsilon": "0.01..1 log"}
_DEEP = {"learning_rate": "1e-4..1e-2 log"}


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    is_log: bool
    is_whole: bool

    @property
    def ends(self) -> list[Any]:
        return [self.low, self.high]

    def drawn(self, trial: Any, name: str) -> str:
        if self.is_whole:
            return str(trial.suggest_int(name, int(self.low), int(self.high), log=self.is_log))
        drawn = trial.suggest_float(name, self.low, self.high, log=self.is_log)
        short = float(f"{drawn:.4g}")  # so that it can be typed
        return str(min(max(short, self.low), self.high))


@dataclass(frozen=True)
class Choices:
    ends: list[str]  # all of them

    def drawn(self, trial: Any, name: str) -> str:
        return trial.suggest_categorical(name, self.ends)


def search_space(solver: Solver, over: Mapping[str, Any]) -> dict[str, Range | Choices]:
    """With nothing in `over`, a built-in learner's learning rate, and a tabular one's ε."""
    known = [option.name for option in fields(solver)]
    usual = _DEEP if isinstance(solver, NetworkOptions) else _TABULAR if is_built_in(solver) else {}
    over = over or {name: values for name, values in usual.items() if name in known}
    if not over:
        raise UsageError("name the options to tune, with `over=`")
    hints = typing.get_type_hints(type(solver))
    space: dict[str, Range | Choices] = {}
    for written, given in over.items():
        if (name := written.replace("-", "_")) not in known:
            raise UsageError(
                f"there is no option `{written}` to tune{suggestion(name, known) or '; there are ' + ', '.join(known)}"
            )
        ends = (
            re.fullmatch(r"\s*([-+.\deE]+?)\s*\.\.\s*([-+.\deE]+)\s*(log)?\s*", given)
            if isinstance(given, str)
            else None
        )
        is_whole = int in (hints[name], *typing.get_args(hints[name]))
        space[name] = _range(name, ends, is_whole) if ends else Choices([v.text for v in axis_of(name, given).values])
    return space


def _range(name: str, ends: re.Match[str], is_whole: bool) -> Range:
    try:
        low = float(ends[1])
        high = float(ends[2])
    except ValueError:
        raise UsageError(f"cannot read `{name}={ends[0]}`; a range is written as `0.01..1` or `0.01..1 log`") from None
    if not low < high or (ends[3] and low <= 0):
        raise UsageError(f"the range of `{name}` must rise, and with `log` it must lie above 0")
    return Range(low, high, bool(ends[3]), is_whole)
