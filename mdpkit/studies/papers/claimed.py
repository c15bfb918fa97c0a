"""The measure that a claim is about: its unit, whether it is a cost, and whether a constraint bears on it."""

import re
from dataclasses import dataclass

from mdpkit._support import units
from mdpkit.errors import UsageError
from mdpkit.semantics.checks.measures import of_literal
from mdpkit.studies.planning.values import Value
from mdpkit.studies.results.outcome import StudyResult

_VALUES = ("value", "first_value", "optimum")


@dataclass(frozen=True)
class Claimed:
    study: StudyResult
    measure: str

    @property
    def _name(self) -> str:
        """As the model has it."""
        return re.sub(r"^(terms|terms_per_step|reports|elements)\.|\[.*", "", self.measure)

    @property
    def _is_time(self) -> bool:
        return self.measure in ("seconds", "online_seconds", "decision_seconds") or self.measure.startswith("seconds.")

    @property
    def label(self) -> str:
        """Tables show a term per step if its bound is, but a claim reads it under the objective."""
        if any(each.term == self.measure and each.per_step for each in self.study.constrained):
            return f"{self.study.criterion} {self.measure}"
        return self.measure

    @property
    def unit(self) -> str:
        """The one that the tables use. Empty if none is known."""
        about = self.study.about
        name = "value" if self._name in _VALUES else self._name
        return about.get("bound_units", {}).get(name) or about.get("units", {}).get(name) or "s" * self._is_time

    @property
    def is_cost(self) -> bool:
        if self.measure in _VALUES:
            return self.study.sign < 0
        return self._is_time or self._name in ("gap", *self.study.about.get("costs", ()))

    @property
    def needs_constraints_kept(self) -> bool:
        """Whether a policy could better it by breaking a constraint. A bounded term shows that breach itself."""
        is_bounded = any(each.term == self._name for each in self.study.constrained)
        return not is_bounded and (self._name in ("value", "gap") or self._name in self.study.quantities)

    def check_unit(self, bound: Value) -> None:
        if len({of_literal("1", unit).dimension for unit in (bound.unit, self.unit) if unit}) > 1:
            raise UsageError(f"`{self.measure}` is in {self.unit}, so `{bound.text}` cannot bound it")


def si_unit(unit: str) -> str:
    if not unit:
        return ""
    base, per = units.base_and_per(unit)
    base = {"dBm": "W", "dBW": "W", "dB": "", "deg": ""}.get(base, base)
    return f"{base}/{per.replace('h', 's')}" if base and per else base
