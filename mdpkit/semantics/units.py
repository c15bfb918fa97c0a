"""Numbers with units, as linear SI values."""

import math
import re
from decimal import Decimal
from fractions import Fraction

from mdpkit._support import limits
from mdpkit.errors import ModelError
from mdpkit.ir.nodes import Const
from mdpkit.syntax import tree

_PREFIXES = {"p": -12, "n": -9, "u": -6, "µ": -6, "μ": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9}
_UNIT = re.compile(r"(?:(?P<special>dBm|dBW|dB|deg)|(?P<prefix>.??)(?P<base>W|J|Hz|bps|bit|s|m))(?:/(?P<per>.+))?")
_LARGEST_EXPONENT = 290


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


def show(value: float, unit: str) -> str:
    return f"{from_si(value, unit) + 0.0:.10g} {unit}" if unit else f"{value:.12g}"


def literal(number: tree.Number) -> Const:
    too_large = ModelError("this number is outside the range that a real can hold", number.place)
    if len(number.digits) > 400 or len(number.digits.lower().partition("e")[2]) > 6:
        raise too_large
    written = Decimal(number.digits)
    if written and abs(written.adjusted()) > (_LARGEST_EXPONENT if number.unit else 308):
        raise too_large
    if is_level(number.unit) and abs(written) > 10 * _LARGEST_EXPONENT:
        raise too_large
    if not math.isfinite(float(written)):
        raise too_large
    if number.digits.isdecimal() and number.unit in ("", "bit") and written < limits.INTEGER:
        return Const(int(written), number.unit)
    return Const(to_si(Fraction(written), number.unit) if number.unit else float(written), number.unit)
