"""Small pieces of text that the command line, the notebook and the figures share."""

import math
import re

_PIECES = re.compile(r'"[^"]*"|.', re.DOTALL)


def number(value: float | None, digits: int = 6) -> str:
    return "none" if value is None or math.isnan(value) else f"{value + 0.0:.{digits}g}"


def percent(share: float | None) -> str:
    return "none" if share is None or math.isnan(share) else f"{100 * share:.3g}%"


def joined(*parts: str) -> str:
    """Those that are not empty."""
    return ", ".join(filter(None, parts))


def split_list(text: str) -> list[str]:
    """At the commas that no bracket or string holds."""
    items, depth = [""], 0
    for piece in _PIECES.findall(text):
        depth += (piece in "([{") - (piece in ")]}")
        if piece in ",，" and not depth:
            items.append("")
        else:
            items[-1] += piece
    return [item.strip() for item in items if item.strip()]
