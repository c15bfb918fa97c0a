"""A claim as a study file states it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mdpkit._support import units
from mdpkit.errors import UsageError, suggestion
from mdpkit.studies.planning.values import Value, values_of

TESTS = ("level", "gain", "difference", "rises", "falls")
_BOUNDS = ("about", "above", "below", "at_least", "at_most")
Choice = Mapping[str, Any]  # values for some axes, and perhaps for `algo`, `measure` and `experiment`


def changed(choice: Choice, changes: Choice) -> Choice:
    """Another experiment has axes and algorithms of its own."""
    kept = {name: at for name, at in choice.items() if name == "measure" or "experiment" not in changes}
    return {**kept, **changes}


@dataclass(frozen=True, kw_only=True)
class Claim:
    claim: str
    paper: str = ""  # what the paper reports
    experiment: str = ""
    test: str = "level"
    measure: str = "value"
    of: Mapping[str, Any] = field(default_factory=dict)
    against: Mapping[str, Any] | Sequence[Mapping[str, Any]] = ()  # each is `of` with some changes
    along: str = ""
    each: str | Sequence[str] = ()  # axes at each of whose values it must hold; over the others, runs are averaged
    about: float | str | None = None  # a bound is a number in SI units, or a text such as `60 mJ`
    tolerance: float | None = None  # relative to `about`
    at_least: float | str | None = None
    at_most: float | str | None = None
    above: float | str | None = None
    below: float | str | None = None
    untested: str = ""  # why no experiment can settle it
    assumes: Sequence[str] = ()  # the assumed constants that it depends on most

    def __post_init__(self) -> None:
        if "experiment" in self.of:
            raise UsageError("only `against` may name another `experiment`")
        if self.test not in TESTS:
            raise UsageError(
                f"there is no test `{self.test}`{suggestion(self.test, TESTS) or '; use ' + ', '.join(TESTS)}"
            )
        if (self.about is None) != (self.tolerance is None):
            raise UsageError(
                "`about` and `tolerance` go together: with `tolerance = 0.1`, 10% either way counts as met"
            )
        is_trend = self.test in ("rises", "falls")
        is_bounded = self.bounds(0.0) != (-math.inf, math.inf)
        if not self.untested and (bool(self.against), bool(self.along), is_bounded) != (
            self.test in ("gain", "difference"),
            is_trend,
            not is_trend,
        ):
            needs = "`along`" if is_trend else "a bound" if self.test == "level" else "`against` and a bound"
            raise UsageError(
                f"the test `{self.test}` takes just {needs}; bounds are about, above, below, at_least, at_most"
            )

    @property
    def others(self) -> Sequence[Choice]:
        return [self.against] if isinstance(self.against, Mapping) else self.against

    @property
    def choices(self) -> list[Choice]:
        """`of`, and each thing that it is set against."""
        return [changed(self.of, other) for other in [{}, *self.others]]

    @cached_property
    def given_bounds(self) -> dict[str, Value]:
        return {name: self._bound(name, given) for name in _BOUNDS if (given := getattr(self, name)) is not None}

    def _bound(self, name: str, given: float | str) -> Value:
        values = values_of(name, given) if isinstance(given, str) else [Value(str(given), given)]
        if len(values) != 1 or not values[0].is_number:
            raise UsageError(f'`{name}` must be a number, or one with its unit such as "60 mJ", not {given!r}')
        if values[0].unit and self.test == "gain":
            raise UsageError(f"a gain is a share, such as 0.2, so `{name}` takes no unit")
        if units.is_level(values[0].unit) and self.test != "level":
            raise UsageError(f"a difference is taken in linear units, so `{name}` cannot be in {values[0].unit}")
        return values[0]

    def bounds(self, tie: float) -> tuple[float, float]:
        given = {name: float(value.plain) for name, value in self.given_bounds.items()}
        lows = [given.get("above", -math.inf) + tie, given.get("at_least", -math.inf) - tie]
        highs = [given.get("below", math.inf) - tie, given.get("at_most", math.inf) + tie]
        if self.tolerance is not None:
            lows.append(given["about"] - self.tolerance * abs(given["about"]))
            highs.append(given["about"] + self.tolerance * abs(given["about"]))
        return max(lows), min(highs)
