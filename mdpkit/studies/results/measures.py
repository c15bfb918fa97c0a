"""The numbers that can be read from one run's results, by name."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from operator import itemgetter
from typing import Any

from mdpkit.errors import UsageError, suggestion
from mdpkit.evaluation.footnotes import BREAKS, MAY_BREAK, Record
from mdpkit.ir.model import Model
from mdpkit.studies.results.estimates import Allowance

_SETTLED_WITHIN = 0.05
_KEYS = ("states", "iterations", "unplanned_share")  # the other plain numbers of a record
_FLAGS = ("interrupted", "seed")
_OF_THE_MODEL = ("terms", "reports", "elements")
_OF_A_CONSTRAINT = re.compile(r"constraints\.\d+\.value")


def _settling_steps(record: Record, key: str) -> float | None:
    """The first checkpoint from which a curve stays near its last value, relative to that one's size."""
    curve = record["curve"]
    steps = None
    for point in reversed(curve):
        if None in (point[key], last := curve[-1][key]) or abs(point[key] - last) > _SETTLED_WITHIN * abs(last):
            break
        steps = point["steps"]
    return steps


def _seconds(record: Record) -> float:
    """In release 0.1.0, a run's `seconds` were those of the wall clock."""
    return record.get("processor_seconds", record["seconds"]["run"])


def _online_seconds(record: Record) -> float:
    offline = record.get("transfer", {}).get("offline_seconds", 0)
    return _seconds(record) * (1 - offline / record["seconds"]["run"] if offline else 1)


_BUILT_IN: dict[str, Callable[[Record], Any]] = {
    **{name: itemgetter(name) for name in ("value", "error", "gap", "optimum", "steps")},
    "seconds": _seconds,
    "online_seconds": _online_seconds,
    "decision_seconds": lambda record: record.get("decision_seconds"),
    "first_value": lambda record: record["curve"][0]["value"] if record["curve"] else None,
    "last_earned": lambda record: record["curve"][-1]["earned"] if record["curve"] else None,
    "settling_steps": lambda record: _settling_steps(record, "value"),
    "earned_settling_steps": lambda record: _settling_steps(record, "earned"),
}


def _children(node: Any) -> Mapping[str, Any]:
    """A list's entries go by their numbers, from 1."""
    if isinstance(node, list):
        return {str(number): entry for number, entry in enumerate(node, 1)}
    return node if isinstance(node, dict) else {}


def read(record: Record, name: str) -> float:
    """A built-in measure, a term, a report, an element, or a dotted path into the record. NaN where there is none."""
    found: Any = record
    if name in _BUILT_IN:
        found = _BUILT_IN[name](record)
    elif group := next((group for group in _OF_THE_MODEL if name in record[group]), None):
        found = record[group][name]
    else:
        for part in re.split(r"\.(?![^\[]*\])", name):
            found = _children(found).get(part)
    return float(found) if isinstance(found, int | float) else math.nan


def _uncertainty(record: Record, name: str, of_value: str, groups: Mapping[str, str], otherwise: float) -> float:
    """JSON's null stands for an infinite one."""
    group, _, last = name.rpartition(".")
    if name in _BUILT_IN:
        found = [record.get(of_value, otherwise)] * (name == "value")
    else:
        found = [record[key][last] for at, key in groups.items() if group in ("", at) and last in record.get(key, ())]
    return otherwise if not found else math.inf if found[0] is None else found[0]


def error(record: Record, name: str) -> float:
    """The evaluation's own error in a measure. It is infinite where a simulation did not record one."""
    if _OF_A_CONSTRAINT.fullmatch(name):
        return math.inf if math.isnan(found := read(record, name.replace("value", "error"))) else found
    unrecorded = math.inf if record["method"] == "simulation" else 0.0
    return _uncertainty(record, name, "error", {"terms": "term_errors", "reports": "report_errors"}, unrecorded)


def allowance(record: Record, name: str, with_noise: bool) -> Allowance:
    """That error, or only the part of it which another seed would not show."""
    whole = error(record, name)
    if record["method"] != "simulation":
        return Allowance(whole, whole)
    bias = _uncertainty(record, name, "bias", {"terms": "term_biases"}, 0.0)
    if _OF_A_CONSTRAINT.fullmatch(name):  # the same share of its error as of its term's
        term = re.split(r"[\[ ]", record["constraints"][int(name.split(".")[1]) - 1]["constraint"])[0]
        noisy, biased = (allowance(record, f"terms.{term}", flag).whole for flag in (True, False))
        bias = whole * biased / noisy if 0 < noisy < math.inf else whole
    whole = whole if with_noise else bias
    measures = ["value", *(term if name == term else f"terms.{term}" for term in record["terms"])]
    if name not in measures or "bias_parts" not in record or not math.isfinite(whole):
        return Allowance(whole, whole)
    parts = {key: values[measures.index(name)] for key, values in record["bias_parts"].items()}
    return Allowance(whole, whole - bias + parts.pop("own"), parts)


def note_on(verdicts: Iterable[bool | None]) -> str:
    """From whether each constraint holds, which is None where that is undecided."""
    found = set(verdicts)
    return BREAKS if False in found else MAY_BREAK if None in found else ""


def constraint_note(records: Iterable[Record]) -> str:
    return note_on(bound["holds"] for record in records for bound in record["constraints"])


def breaches(records: Iterable[Record]) -> list[str]:
    """That note as footnotes: one, or none."""
    return list(filter(None, [constraint_note(records)]))


def check_name(name: str, known: Collection[str]) -> None:
    if name not in known:
        hint = suggestion(name, [measure for measure in known if measure not in _FLAGS])
        note = "a measure is `value`, `gap`, `seconds`, a term or a report; to measure a `let`, declare a `metric`"
        raise UsageError(f"there is no measure `{name}`{hint}", None, [note])


def check_name_ahead(name: str, model: Model) -> None:
    """Before any run. A dotted path depends on the solver, so it waits for the results."""
    if "." not in (stem := name.partition("[")[0]):
        check_name(stem, [*_BUILT_IN, *_KEYS, *(entry.name for entry in (*model.terms, *model.reports))])


def names(record: Record) -> list[str]:
    return [*_BUILT_IN, *(name for group in _OF_THE_MODEL for name in record[group]), *_paths(record)]


def _paths(node: Any) -> Iterator[str]:
    for name, item in _children(node).items():
        if isinstance(item, dict | list):
            yield from (f"{name}.{path}" for path in _paths(item))
        elif item is None or isinstance(item, int | float):
            yield name
