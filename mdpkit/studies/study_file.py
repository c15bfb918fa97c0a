"""Reads a study file: a paper's experiments, figures and claims, in TOML."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from importlib.resources import files
from pathlib import Path
from typing import Any

from mdpkit.api import Model
from mdpkit.errors import MdpkitError, Source, UsageError, suggestion
from mdpkit.semantics.sources import model_file, read_text
from mdpkit.studies import claims
from mdpkit.studies.claims import Claim
from mdpkit.studies.design import Contender, Design, Settings
from mdpkit.studies.keywords import built
from mdpkit.studies.measures import check_name_ahead
from mdpkit.studies.outcome import StudyResult
from mdpkit.studies.plots import NEEDS_POLICIES, FigureRequest

_SETTINGS = {setting.name for setting in fields(Settings)}


@dataclass(frozen=True, kw_only=True)
class _Contents:
    title: str = ""
    source: str = ""  # the citation
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for every experiment
    algos: Mapping[str, Any] = field(default_factory=dict)  # contenders, by label
    experiments: Mapping[str, Any]
    figures: Sequence[Mapping[str, Any]] = ()
    claims: Sequence[Mapping[str, Any]] = ()


@dataclass(frozen=True, kw_only=True)
class _Experiment:
    model: str
    algos: Sequence[str]
    title: str = ""
    declare: str = ""  # more declarations for the model
    set: Mapping[str, Any] = field(default_factory=dict)
    over: Mapping[str, Any] = field(default_factory=dict)
    instance: int = 0


def bundled_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("mdpkit.models"))).glob("*.toml"))}


def study_path(paper: str | os.PathLike[str]) -> Path:
    """A file of the user's comes before a bundled study of the same name."""
    bundled = bundled_studies()
    for candidate in (Path(paper), Path(f"{paper}.toml")):
        if os.path.isfile(candidate):
            return candidate
    if str(paper) in bundled:
        return bundled[str(paper)]
    hint = suggestion(Path(paper).stem, bundled) or f"; the bundled ones are {', '.join(bundled)}"
    raise UsageError(f"there is no study file or bundled paper `{paper}`{hint}")


def _merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, and tables are merged key by key."""
    merged: dict[str, Any] = {}
    for name, value in (pair for layer in layers for pair in layer.items()):
        are_tables = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = _merged(merged[name], value) if are_tables else value
    return merged


def _split_quick(table: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    if not isinstance(table, dict) or not isinstance(table.get("quick", {}), dict):
        raise UsageError("this must be a table, and so must its `quick`")
    return {name: value for name, value in table.items() if name != "quick"}, table.get("quick", {})


class StudyFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = read_text(path)
        try:
            parsed = tomllib.loads(self.text)
        except tomllib.TOMLDecodeError as problem:
            raise MdpkitError(f"{path} is not a study file in TOML: {problem}") from None
        with self.blaming("the top level"):
            self._contents = contents = built(_Contents, parsed, "a study file")
        self.name = path.stem
        self.title = contents.title
        self.source = contents.source
        self.figures = list[tuple[str, FigureRequest]]()
        self.claims = list[Claim]()
        self.titles = dict[str, str]()
        for number, table in enumerate(contents.figures, 1):
            with self.blaming(f"figure {number}"):
                details = {name: value for name, value in table.items() if name != "experiment"}
                self.figures.append((self._experiment_of(table), built(FigureRequest, details, "a figure")))
        for number, table in enumerate(contents.claims, 1):
            with self.blaming(f"claim {number}"):
                experiment = "" if "untested" in table else self._experiment_of(table)
                self.claims.append(built(Claim, {**table, "experiment": experiment}, "a claim"))

    @contextmanager
    def blaming(self, part: str) -> Iterator[None]:
        """A wrong setting here is a fault of the file, and not of the command line."""
        try:
            yield
        except UsageError as error:
            raise MdpkitError(f"{self.path}, {part}: {error.message}", error.place, error.notes) from None

    def _experiment_of(self, table: Mapping[str, Any]) -> str:
        names = list(self._contents.experiments)
        if (name := table.get("experiment", names[0] if len(names) == 1 else None)) not in names:
            raise UsageError(f"`experiment` must be one of {', '.join(names)}")
        return str(name)

    def designs(self, is_quick: bool) -> dict[str, Design]:
        """Claims and figures are checked against the full design, so that a slip shows before any run is made."""
        designs = {name: self._design(name, False) for name in self._contents.experiments}
        empty = {name: StudyResult(design.manifest, {}, design.bundle) for name, design in designs.items()}
        for number, claim in enumerate(self.claims, 1):
            with self.blaming(f"claim {number}"):
                if claim.experiment:
                    claims.check_names(claim, empty)
                    check_name_ahead(claim.measure, designs[claim.experiment].model.problem.model)
        for number, (experiment, figure) in enumerate(self.figures, 1):
            with self.blaming(f"figure {number}"):
                for algo in figure.algo_names:
                    empty[experiment].check_algo(algo)
                if figure.of and figure.kind in ("sweep", "compare"):
                    check_name_ahead(figure.of, designs[experiment].model.problem.model)
        return {name: self._design(name, True) for name in designs} if is_quick else designs

    def _design(self, name: str, is_quick: bool) -> Design:
        with self.blaming(f"experiment `{name}`"):
            if not re.fullmatch(r"\w[\w-]*", name) or name == "figures":
                raise UsageError(
                    "its name is its folder's, so it takes letters, digits, `_` and `-`, and is not `figures`"
                )
            (defaults, quick_defaults), (given, quick) = map(
                _split_quick, (self._contents.defaults, self._contents.experiments[name])
            )
            table = _merged(self._implied(name), defaults, given, *([quick_defaults, quick] if is_quick else []))
            for unknown in table.keys() - _SETTINGS - (known := {part.name for part in fields(_Experiment)}):
                raise UsageError(f"there is no setting `{unknown}`{suggestion(unknown, known | _SETTINGS)}")
            experiment = built(_Experiment, {key: table[key] for key in table.keys() - _SETTINGS}, "an experiment")
            settings = built(Settings, {key: table[key] for key in table.keys() & _SETTINGS}, "an experiment")
            self.titles[name] = experiment.title
            contenders = [self._contender(label, is_quick) for label in experiment.algos]
            return Design(self._model(experiment), contenders, experiment.over, settings)

    def _implied(self, name: str) -> dict[str, bool]:
        kinds = {figure.kind for experiment, figure in self.figures if experiment == name}
        return {"curves": "curves" in kinds, "policies": not kinds.isdisjoint(NEEDS_POLICIES)}

    def _contender(self, label: str, is_quick: bool) -> Contender:
        if label not in self._contents.algos:
            return Contender(label)
        given, quick = _split_quick(self._contents.algos[label])
        return built(Contender, _merged(given, quick if is_quick else {}, {"label": label}), f"the algorithm `{label}`")

    def _model(self, experiment: _Experiment) -> Model:
        beside = self.path.parent / experiment.model
        path = model_file(beside if beside.is_file() or Path(f"{beside}.mdp").is_file() else experiment.model)
        text = read_text(path) + (f"\n{experiment.declare}" if experiment.declare else "")
        return Model(Source(str(path), text), experiment.set, experiment.instance)
