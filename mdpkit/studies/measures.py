"""The numbers that can be read from one run's results, by name."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from mdpkit.errors import UsageError, suggestion
from mdpkit.ir.model import Model

Record = Mapping[str, Any]  # a run, as `--json` prints it
_SETTLED_WITHIN = 0.05
_KEYS = ("states", "iterations", "processor_seconds", "unplanned_share")  # the other plain numbers of a record
_FLAGS = ("interrupted", "seed")
_OF_THE_MODEL = ("terms", "reports", "elements")


def _settling_steps(record: Record, key: str) -> float | None:
    """The first checkpoint from which a curve stays near its last value, relative to that one's size."""
    curve, steps = record["curve"], None
    for point in reversed(curve):
        if None in (point[key], last := curve[-1][key]) or abs(point[key] - last) > _SETTLED_WITHIN * abs(last):
            break
        steps = point["steps"]
    return steps


def _seconds(record: Record) -> float:
    return record.get("processor_seconds", record["seconds"]["run"])


def _online_seconds(record: Record) -> float:
    offline = record.get("transfer", {}).get("offline_seconds", 0)
    return _seconds(record) * (1 - offline / record["seconds"]["run"] if offline else 1)


_BUILT_IN: dict[str, Callable[[Record], Any]] = {
    "value": lambda record: record["value"],
    "error": lambda record: record["error"],
    "gap": lambda record: record["gap"],
    "optimum": lambda record: record["optimum"],
    "steps": lambda record: record["steps"],
    "seconds": _seconds,
    "online_seconds": _online_seconds,
    "first_value": lambda record: record["curve"][0]["value"] if record["curve"] else None,
    "last_earned": lambda record: record["curve"][-1]["earned"] if record["curve"] else None,
    "settling_steps": lambda record: _settling_steps(record, "value"),
    "earned_settling_steps": lambda record: _settling_steps(record, "earned"),
}


def read(record: Record, name: str) -> float:
    """A built-in measure, a term, a report, an element, or a dotted path into the record. NaN where there is none."""
    found: Any = record
    if name in _BUILT_IN:
        found = _BUILT_IN[name](record)
    elif group := next((group for group in _OF_THE_MODEL if name in record[group]), None):
        found = record[group][name]
    else:
        for part in re.split(r"\.(?![^\[]*\])", name):
            found = found.get(part) if isinstance(found, dict) else None
    return float(found) if isinstance(found, int | float) else math.nan


def check_name(name: str, known: Collection[str]) -> None:
    if name not in known:
        hint = suggestion(name, [own for own in known if own not in _FLAGS])
        note = "a measure is `value`, `gap`, `seconds`, a term or a report; to measure a `let`, declare a `metric`"
        raise UsageError(f"there is no measure `{name}`{hint}", None, [note])


def check_name_ahead(name: str, model: Model) -> None:
    """Before any run. A dotted path depends on the solver, so it waits for the results."""
    if "." not in (stem := name.partition("[")[0]):
        check_name(stem, [*_BUILT_IN, *_KEYS, *(entry.name for entry in (*model.terms, *model.reports))])


def names(record: Record) -> list[str]:
    return [*_BUILT_IN, *(name for group in _OF_THE_MODEL for name in record[group]), *_paths(record)]


def _paths(node: Record) -> Iterator[str]:
    for name, item in node.items():
        if isinstance(item, dict):
            yield from (f"{name}.{path}" for path in _paths(item))
        elif item is None or isinstance(item, int | float):
            yield name
