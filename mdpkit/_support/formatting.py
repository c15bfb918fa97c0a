"""Small pieces of text that the command line, the notebook and the figures share."""

import math
import re
from typing import Any

_PIECES = re.compile(r'"[^"]*"|.', re.DOTALL)


def number(value: float | None, digits: int = 6) -> str:
    return "none" if value is None or math.isnan(value) else f"{value + 0.0:.{digits}g}"


def with_error(value: float, error: float) -> str:
    """As many digits as the error leaves meaningful."""
    if not math.isfinite(value) or not 0 < error < math.inf:
        return number(value, 10)
    digits = math.floor(math.log10(abs(value) / error)) + 2 if abs(value) > error else 2
    return f"{value + 0.0:.{min(digits, 10)}g} ± {error:.2g}"


def to_error(value: float, error: float) -> str:
    """Six digits where they are all known, and otherwise the value with its error."""
    if math.isinf(error) and math.isfinite(value):
        return f"{number(value, 2)} ± inf"
    return with_error(value, error) if error > 1e-6 * abs(value) else number(value)


def percent(share: float | None) -> str:
    return "none" if share is None or math.isnan(share) else f"{100 * share:.3g}%"


def joined(*parts: str) -> str:
    """Those that are not empty."""
    return ", ".join(filter(None, parts))


def split_list(text: str) -> list[str]:
    """At the commas that no bracket or string holds."""
    items = [""]
    depth = 0
    for piece in _PIECES.findall(text):
        depth += (piece in "([{") - (piece in ")]}")
        if piece in ",，" and not depth:
            items.append("")
        else:
            items[-1] += piece
    return [item.strip() for item in items if item.strip()]


def strict(value: Any) -> Any:
    """JSON has no NaN and no infinity; they become null."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
