"""A study's constrained terms, in the form and the unit that their bounds are written in."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdpkit._support import units
from mdpkit.evaluation.footnotes import Record

_BOUND = re.compile(r"(?P<term>[^\[ ]+)(?P<element>\[.*\])? (?P<sign>[<>]=) \S+(?P<ending> per step)?")


def in_unit(unit: str, value: float, error: float = 0.0) -> tuple[float, float]:
    """A value and its error, from SI units."""
    if not (unit and math.isfinite(value)):
        return value, error
    if units.is_level(unit):
        return units.from_si(value, unit), 10 / math.log(10) * error / value if value > 0 else math.inf
    return units.from_si(value, unit), units.from_si(error, unit)


@dataclass(frozen=True)
class Constrained:
    """One `constraint`. An array's is shown by the element that is furthest toward breaking it."""

    term: str
    is_array: bool
    is_upper: bool
    per_step: bool
    unit: str

    @classmethod
    def of(cls, entry: Record, bound_units: Mapping[str, str]) -> "Constrained":
        parts = _BOUND.fullmatch(entry["constraint"])
        assert parts
        term = parts["term"]
        return cls(
            term, bool(parts["element"]), parts["sign"] == "<=", bool(parts["ending"]), bound_units.get(term, "")
        )

    @property
    def name(self) -> str:
        return "worst " * self.is_array + self.term + " per step" * self.per_step

    @property
    def label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def bound_name(self) -> str:
        return "upper bound" if self.is_upper else "lower bound"

    def relation(self, bound: float) -> str:
        """As in `≤ 140`, from a bound in SI units."""
        return f"{'≤' if self.is_upper else '≥'} {self.in_unit(bound)[0]:.6g}"

    def entry(self, value: float, error: float, bound: float) -> dict[str, Any]:
        """For a row of a study, from numbers in SI units."""
        written = f"{self.name} {self.relation(bound)} {self.unit}".rstrip()
        return {"constraint": written, "term": self.term, "value": value, "error": error, "bound": bound}

    def in_unit(self, value: float, error: float = 0.0) -> tuple[float, float]:
        return in_unit(self.unit, value, error)

    def path(self, records: Sequence[Record]) -> str:
        """To its entry in each run, as a measure names that."""
        return f"constraints.{self.worst(records) + 1}"

    def worst(self, records: Sequence[Record]) -> int:
        """Its position among the runs' `constraints`, by the means over the runs."""
        entries = records[0]["constraints"]
        own = [at for at, entry in enumerate(entries) if Constrained.of(entry, {self.term: self.unit}) == self]
        values, bounds = (
            np.array([[record["constraints"][at][key] for at in own] for record in records], float).mean(axis=0)
            for key in ("value", "bound")
        )
        excess = (values - bounds) * (1 if self.is_upper else -1) / np.where(bounds, np.abs(bounds), 1)
        return own[int(np.argmax(np.nan_to_num(excess, nan=-np.inf)))]


def constrained_terms(records: Iterable[Record], bound_units: Mapping[str, str]) -> list[Constrained]:
    entries = {entry["constraint"]: entry for record in records for entry in record["constraints"]}
    return list(dict.fromkeys(Constrained.of(entry, bound_units) for entry in entries.values()))
