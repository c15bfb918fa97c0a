"""A study's algorithms as they were run, in LaTeX, for a paper's section on its methods."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from mdpkit._support.version import VERSION
from mdpkit.evaluation.footnotes import Record, notes_on
from mdpkit.figures.tables import latex_text
from mdpkit.runtime.uses import Use
from mdpkit.solvers.base import Solver
from mdpkit.solvers.citations import citation_of
from mdpkit.solvers.learning import TrainingOptions
from mdpkit.studies.planning.design import Design
from mdpkit.studies.results.outcome import StudyResult

_LISTED_VALUES = 6
_BUILT_IN = {
    "random": "Draws an allowed action at random",
    "greedy": "Takes the action with the best expected payoff in the present step",
}


def methods(study: StudyResult, design: Design) -> str:
    """A list to `\\input`, which needs no package."""
    request = study.request
    runs = f"{request['seeds']} seed{'s' * (request['seeds'] > 1)}"
    runs += f" on each of {request['instances']} instances" * (request["instances"] > 1)
    opening = (
        f"The results are means over {runs}, with 95% intervals, from mdpkit {VERSION}. All policies are scored on "
        "common random numbers."
    )
    items = []
    for label in study.algos:
        sentences = (latex_text(sentence.rstrip(".") + ".") for sentence in _sentences(study, design, label))
        items.append(rf"\item[{{{latex_text(label)}}}] " + "\\par\n  ".join(sentences))
    if any("= auto" in item for item in items):  # of a solver that does not say what it chose
        opening += " An option that reads auto was left to the solver's own rule, or does not apply."
    return "\n".join([latex_text(opening), r"\begin{description}\raggedright", *items, r"\end{description}", ""])


def _sentences(study: StudyResult, design: Design, label: str) -> Iterator[str]:
    contender = study.contenders[label]
    records = [record for point in range(len(study.points)) for record in study.records(point, label)]
    if contender["role"] in ("learner", "exact"):
        solver = type(design.solver_of(label))
        yield (solver.__doc__ or solver.__name__).strip().partition("\n")[0].replace("`", "")
        if citation := citation_of(solver):
            yield "Source: " + re.sub(r'"([^"]*)"', r"“\1”", citation)
        if records:
            yield f"Options: {_listed([_options(solver, record) for record in records]) or 'none'}"
        if records and study.constrained and issubclass(solver, TrainingOptions):
            yield f"It learnt under the constraints with Lagrange multipliers. {_mixing(records)}"
        if trained := study.trained_with(label):
            yield f"Made with {_listed([trained])}"
    elif contender["role"] == "policy":
        baseline = design.model.problem.model.baselines.get(contender["algo"])
        described = f"The model's policy {contender['algo']}" + (f": {baseline.description}" if baseline else "")
        yield _BUILT_IN.get(contender["algo"], described.removesuffix(": "))
    else:
        yield "A policy that was made outside this study"
    if contender["params"]:
        yield f"Run with {_listed([contender['params']])}"
    for note in notes_on(records):
        yield f"Uses {note}" if note.startswith(tuple(Use)) else note[0].upper() + note[1:]


def _mixing(records: Sequence[Record]) -> str:
    sizes = [record.get("mixed_policies", 0) for record in records]
    if not all(sizes):  # stored runs may be older than this key
        return "Its policy may be a random mixture of several that it met while learning"
    if not (mixed := sorted(size for size in sizes if size > 1)):
        return "Its policy is a single one, not a mixture"
    counts = " to ".join(map(str, dict.fromkeys([mixed[0], mixed[-1]])))
    where = f", in {len(mixed)} of {len(sizes)} runs" * (len(mixed) < len(sizes))
    return f"Its policy is a random mixture of {counts} that it met while learning{where}"


def _options(solver: type[Solver], record: Record) -> dict[str, Any]:
    """With what the solver chose for those left on `auto`."""
    unset = {option.name: option.metadata.get("unset") for option in fields(solver)}
    chosen = record.get("chosen", {}) | record.get("planning", {}) | {"steps": record["steps"] or None}
    found = {}
    for name, given in record.get("options", {}).items():
        value = given if isinstance(given, bool) else chosen.get(name, given)
        found[name] = unset.get(name) if value is None else value
    return found


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "auto" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def _listed(runs: Sequence[Mapping[str, Any]]) -> str:
    """What differs between the runs has each of its values."""
    parts = []
    for name in runs[0]:
        texts = list(dict.fromkeys(_text(run.get(name)) for run in runs))
        parts.append(f"{name} = {' or '.join(texts[:_LISTED_VALUES])}" + " or others" * (len(texts) > _LISTED_VALUES))
    return ", ".join(parts)
