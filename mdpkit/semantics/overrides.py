"""New values for params, from `--set` or from Python."""

import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from mdpkit._support import units
from mdpkit.errors import ModelError, Source, UsageError, suggestion
from mdpkit.syntax import tree
from mdpkit.syntax.parser import parse_expression
from mdpkit.syntax.tree import Declaration, Syntax

Elements = dict[str, list[tuple[tree.Subscript, Syntax]]]  # by param: elements, each with its value


def param_named(key: str) -> str:
    """Of `p` or of `p[2]`."""
    return unicodedata.normalize("NFC", key).partition("[")[0].strip()


def parse_overrides(
    values: Mapping[str, Any], declared: Mapping[str, Declaration]
) -> tuple[dict[str, Syntax], Elements]:
    """The values of whole params, and those of single elements."""
    params = {name: declaration for name, declaration in declared.items() if declaration.keyword == "param"}
    parsed = {}
    elements: Elements = {}
    for key, value in values.items():
        name = param_named(key)
        if name not in params:
            raise UsageError(f"the model has no param `{name}`{suggestion(name, params)}")
        try:
            syntax = parse_expression(Source(f"param {key}", as_text(value)))
            target = parse_expression(Source(f"param {key}", key)) if "[" in key else None
        except ModelError as problem:
            notes = ["set each param by itself"] if re.search(r",\s*\w+\s*=", as_text(value)) else []
            raise UsageError(problem.message, problem.place, notes) from None
        if target is None:
            parsed[name] = syntax
        elif isinstance(target, tree.Subscript) and isinstance(target.array, tree.Name):
            elements.setdefault(name, []).append((target, syntax))
        else:
            raise UsageError(f"`{key}` is not an element; write its indexes together, as in {name}[1, 2]")
        unit = _scaled_unit(params[name].value, params, {name})
        if unit and (bare := _bare_number(syntax)):
            example = " ".join(bare.place.text.split())
            raise UsageError(f'`{name}` is declared in {unit}, so give the unit too, as in {key}="{example} {unit}"')
    return parsed, elements


def as_text(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_text, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _scaled_unit(syntax: Syntax | None, params: Mapping[str, Declaration], seen: set[str]) -> str:
    """The unit of a declared value, if leaving it out would change the number."""
    match syntax:
        case tree.Number() if not units.is_plain(syntax.unit):
            return syntax.unit
        case tree.Name() if syntax.name in params and syntax.name not in seen:
            return _scaled_unit(params[syntax.name].value, params, seen | {syntax.name})
        case tree.Unary() | tree.Group() | tree.Listing():
            return next((unit for part in syntax.children() if (unit := _scaled_unit(part, params, seen))), "")
        case tree.Binary(operator="*" | "/") if not any(isinstance(part, tree.Name) for part in syntax.walk()):
            written = [unit for part in syntax.children() if (unit := _scaled_unit(part, params, seen))]
            return written[0] if len(written) == 1 else ""
    return ""


def _bare_number(syntax: Syntax) -> Syntax | None:
    if isinstance(syntax, tree.Listing):
        return next((bare for item in syntax.items if (bare := _bare_number(item))), None)
    parts = list(syntax.walk())
    has_unit = any(isinstance(part, tree.Name | tree.Call) or getattr(part, "unit", "") for part in parts)
    return None if has_unit else syntax
