"""What the shell offers when Tab is pressed. A model is only parsed, and a broken one offers what it can."""

import glob
import os
from contextlib import suppress

import typer

from mdpkit._support.bundled import bundled_models, model_path
from mdpkit.errors import MdpkitError, Source


def models(incomplete: str) -> list[str]:
    paths = sorted(glob.glob(f"{glob.escape(incomplete)}*"))
    found = [path + os.sep * os.path.isdir(path) for path in paths if path.endswith(".mdp") or os.path.isdir(path)]
    return found + list(bundled_models())


def formats() -> list[str]:
    return ["npz", "mat", "drn", "latex", "csv"]


def _declared(context: typer.Context, *keywords: str) -> list[str]:
    from mdpkit.syntax.parser import parse_leniently

    # While an option still lacks its value, the arguments before it have not been given their names.
    model = context.params.get("model") or next(iter(context.args), None)
    with suppress(MdpkitError, OSError, UnicodeError):
        if model:
            declarations = parse_leniently(Source(model, model_path(model).read_text("utf-8-sig"))).declarations
            return [entry.name for entry in declarations if entry.keyword in keywords and entry.name]
    return []


def names(ctx: typer.Context) -> list[str]:
    keywords = ("param", "state", "action", "random", "let", "def", "reward", "cost", "metric", "report", "observe")
    return ["reward", *_declared(ctx, *keywords)]


def params(ctx: typer.Context) -> list[str]:
    return [f"{name}=" for name in _declared(ctx, "param")]


def policies(ctx: typer.Context) -> list[str]:
    return ["random", "greedy", *_declared(ctx, "policy")]


def algorithms(ctx: typer.Context) -> list[str]:
    from mdpkit.solvers.registry import SOLVERS

    return [*SOLVERS, *_declared(ctx, "solver")]
