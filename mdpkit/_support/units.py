"""Numbers with units, as linear SI values."""

import math
import re
from fractions import Fraction

import numpy as np

_PREFIXES = {"p": -12, "n": -9, "u": -6, "µ": -6, "μ": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9}
_UNIT = re.compile(r"(?:(?P<special>dBm|dBW|dB|deg)|(?P<prefix>.??)(?P<base>W|J|Hz|bps|bit|s|m))(?:/(?P<per>.+))?")


def is_level(unit: str) -> bool:
    return unit.startswith("dB")


def base_and_per(unit: str) -> tuple[str, str]:
    """`km/h` is `m` per `h`."""
    parts = _UNIT.fullmatch(unit)
    assert parts
    return parts["special"] or parts["base"], parts["per"] or ""


def _scale(unit: str) -> Fraction:
    parts = _UNIT.fullmatch(unit)
    assert parts
    scale = Fraction(10) ** (-3 if parts["special"] == "dBm" else _PREFIXES[parts["prefix"] or ""])
    return scale / 3600 if parts["per"] == "h" else scale


def is_plain(unit: str) -> bool:
    """Whether a number means the same with this unit as without."""
    return not unit or (_scale(unit) == 1 and not unit.startswith(("dB", "deg")))


def to_si(number: Fraction, unit: str) -> float:
    if is_level(unit):
        decades = number / 10
        return float(
            (Fraction(10) ** int(decades) if decades.denominator == 1 else 10 ** float(decades)) * _scale(unit)
        )
    value = float(number * _scale(unit))
    return math.radians(value) if unit.startswith("deg") else value


def from_si(value: float, unit: str) -> float:
    value /= float(_scale(unit))
    if is_level(unit):
        return round(10 * math.log10(value), 10) if value > 0 else -math.inf
    return math.degrees(value) if unit.startswith("deg") else value


def all_from_si(values: np.ndarray, unit: str) -> np.ndarray:
    if is_level(unit):
        with np.errstate(divide="ignore"):
            return 10 * np.log10(values / float(_scale(unit)))
    return values * from_si(1.0, unit) if unit else values


def show(value: float, unit: str, digits: int | None = None) -> str:
    return f"{from_si(value, unit) + 0.0:.{digits or 10}g} {unit}" if unit else f"{value + 0.0:.{digits or 12}g}"
