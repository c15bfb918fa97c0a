"""`models` and `algos`."""

import dataclasses
import typing
from typing import Annotated, Any

import typer

from mdpkit._support.bundled import bundled_models
from mdpkit.cli.common import JsonFlag, console, print_json
from mdpkit.errors import Source, UsageError, suggestion


def models(as_json: JsonFlag = False) -> None:
    """List the bundled models."""
    from mdpkit.cli.layout import table
    from mdpkit.syntax.parser import parse_model

    listed = []
    for name, path in bundled_models().items():
        declarations = parse_model(Source(str(path), path.read_text("utf-8")))
        # A file with no title is only to be included.
        if title := next((entry for entry in declarations if entry.keyword == "model"), None):
            listed.append({"name": name, "description": title.description, "path": str(path)})
    if as_json:
        print_json({"models": listed})
        return
    shown = table("model", "")
    for entry in listed:
        shown.add_row(entry["name"], entry["description"])
    console().print(shown)


def _described(algorithm: str) -> dict[str, Any]:
    from mdpkit.solvers import options, registry

    solver = registry.solver_class(algorithm)
    hints = typing.get_type_hints(solver)
    return {
        "name": algorithm,
        "aliases": [alias for alias, target in registry.ALIASES.items() if target == algorithm],
        "description": (solver.__doc__ or "").partition("\n")[0],
        "options": [
            {
                "name": option.name,
                "default": option.default,
                "takes": options.describe(hints[option.name], option),
                "help": option.metadata.get("help", ""),
            }
            for option in dataclasses.fields(solver)
        ],
    }


def _default(value: Any) -> str:
    return "auto" if value is None else str(list(value) if isinstance(value, tuple) else value).lower()


def algos(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="Explain this solver's options.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the solvers and their options."""
    from mdpkit.cli import display
    from mdpkit.solvers import registry

    if name and not registry.algorithm_named(name):
        raise UsageError(f"there is no algorithm `{name}`{suggestion(name, registry.SOLVERS)}")
    named = registry.algorithm_named(name) if name else None
    listed = [_described(algorithm) for algorithm in ([named] if named else registry.algorithms())]
    if as_json:
        print_json({"algos": listed})
        return
    out = console()
    if name:
        display.heading(out, listed[0]["name"], listed[0]["description"])
        shown = display.table("option", "default", "", "takes")
        for option in listed[0]["options"]:
            shown.add_row(option["name"], _default(option["default"]), option["help"], option["takes"])
        display.section(out, shown)
        return
    shown = display.table("algorithm", "", "options")
    first_with = dict[str, str]()
    for entry in listed:
        names = ", ".join(option["name"] for option in entry["options"])
        options = f"as {first_with[names]}" if names in first_with else names
        first_with.setdefault(names, entry["name"])
        shown.add_row(
            entry["name"], entry["description"] + "".join(f" Also `{alias}`." for alias in entry["aliases"]), options
        )
    out.print(shown)
    out.print("`mdpkit algos NAME` explains a solver's options.", style="dim")
