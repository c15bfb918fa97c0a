"""`new`."""

import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from mdpkit._support.files import replacing
from mdpkit.cli.common import JsonFlag, print_json
from mdpkit.cli.destinations import ForceFlag, destination, file_name
from mdpkit.errors import UsageError


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The model's file, with or without .mdp.")],
    force: ForceFlag = False,
    as_json: JsonFlag = False,
) -> None:
    """Start a model, from a commented one that solves as it stands."""
    wanted = Path(name if name.endswith(".mdp") else f"{name}.mdp")
    if wanted.suffix != ".mdp" or not wanted.stem.strip("."):
        raise UsageError("a model needs a name, as in `mdpkit new queue`")
    path = destination(wanted, "", [".mdp"], force)
    title = file_name(wanted.stem)
    text = files("mdpkit.grammar").joinpath("starter.mdp").read_text("utf-8")
    with replacing(path) as file:
        file.write(text.replace("model starter", f'model "{title}"').replace("starter.mdp", f"{title}.mdp"))
    if as_json:
        print_json({"path": str(path)})
    else:
        print(
            f"Wrote {path}. Try:",
            *(f"  mdpkit {verb} {shlex.quote(str(path))}" for verb in ("solve", "inspect")),
            sep="\n",
        )
