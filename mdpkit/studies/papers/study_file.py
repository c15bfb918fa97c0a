"""Reads a study file: a paper's experiments, figures and claims, in TOML."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from mdpkit._support.bundled import bundled, own_or_bundled
from mdpkit.api import Model
from mdpkit.errors import MdpkitError, SeveralErrors, Source, UsageError, suggestion
from mdpkit.semantics.text.overrides import param_named
from mdpkit.semantics.text.sources import model_file, read_text
from mdpkit.solvers import plugins
from mdpkit.studies.papers.claims import Claim
from mdpkit.studies.papers.variations import Variation, studies_under, subsets_for, variations_of
from mdpkit.studies.papers.verdicts import Judge, experiments_of
from mdpkit.studies.planning.design import Design
from mdpkit.studies.planning.keywords import built
from mdpkit.studies.planning.request import Contender, StudySettings
from mdpkit.studies.results.measures import check_name_ahead
from mdpkit.studies.results.outcome import StudyResult
from mdpkit.studies.results.plots import NEEDS_POLICIES, FigureRequest

_LAYERS = ("quick", "varied")  # settings for a quick run, and for the runs under other assumed values
_SETTINGS = {setting.name for setting in fields(StudySettings)}


@dataclass(frozen=True, kw_only=True)
class _Contents:
    title: str = ""
    source: str = ""  # the citation
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for every experiment
    algos: Mapping[str, Any] = field(default_factory=dict)  # contenders, by label
    experiments: Mapping[str, Any]
    assumed: Mapping[str, Any] = field(default_factory=dict)  # for each assumed constant, other plausible values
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
    return bundled(".toml")


def study_path(paper: str | os.PathLike[str]) -> Path:
    if path := own_or_bundled(paper, ".toml"):
        return path
    hint = suggestion(Path(paper).stem, bundled_studies()) or f"; the bundled ones are {', '.join(bundled_studies())}"
    raise UsageError(f"there is no study file or bundled paper `{paper}`{hint}")


def _merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, and tables are merged key by key."""
    merged: dict[str, Any] = {}
    for name, value in (pair for layer in layers for pair in layer.items()):
        are_tables = isinstance(value, dict) and isinstance(merged.get(name), dict)
        merged[name] = _merged(merged[name], value) if are_tables else value
    return merged


def _split(table: Any, layer: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """A table's usual settings, and those that a layer lays over them."""
    if not isinstance(table, dict) or not all(isinstance(table.get(name, {}), dict) for name in _LAYERS):
        raise UsageError("this must be a table, and so must its `quick` and its `varied`")
    if "over" in table.get("varied", {}):
        raise UsageError("`varied` takes no `over`: a variation runs at the points that its claims read")
    return {name: value for name, value in table.items() if name not in _LAYERS}, table.get(layer, {})


def _check_folder_name(name: str) -> None:
    if not re.fullmatch(r"\w[\w-]*", name) or name == "figures":
        raise UsageError("its name is its folder's, so it takes letters, digits, `_` and `-`, and is not `figures`")


def _without_objective(text: str, more: str) -> str:
    """A model's text, less the line of its objective if the further declarations have one."""
    if not re.search(r"^\s*objective\s", more, re.MULTILINE):
        return text
    return re.sub(r"^[ \t]*objective\s.*", "", text, flags=re.MULTILINE)


def _check_figure(figure: FigureRequest, study: StudyResult, design: Design) -> None:
    for algo in figure.algo_names:
        study.check_algo(algo)
    measures: dict[str, list[str | None]] = {
        "sweep": [figure.of],
        "compare": [figure.of],
        "generalisation": [figure.of],
        "tradeoff": [figure.x, figure.y],
    }
    for measure in filter(None, measures.get(figure.kind or "", [])):
        check_name_ahead(measure, design.model.problem.model)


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
        self.figures = dict[int, tuple[str, FigureRequest]]()  # by their numbers, as are the claims
        self.claims = dict[int, Claim]()
        self.titles = dict[str, str]()
        self._models = dict[str, Model]()
        self._errors = list[MdpkitError]()
        self.assumed = dict[str, list[Variation]]()
        for name, given in contents.assumed.items():
            with self._noting(f"the assumed `{name}`"):
                _check_folder_name(name)
                self.assumed[name] = variations_of(name, given)
        for number, table in enumerate(contents.figures, 1):
            with self._noting(f"figure {number}"):
                details = {name: value for name, value in table.items() if name != "experiment"}
                self.figures[number] = self._experiment_of(table), built(FigureRequest, details, "a figure")
        for number, table in enumerate(contents.claims, 1):
            with self._noting(f"claim {number}"):
                experiment = "" if "untested" in table else self._experiment_of(table)
                claim = built(Claim, {**table, "experiment": experiment}, "a claim")
                for name in claim.assumes:
                    if name not in contents.assumed:
                        raise UsageError(f"`{name}` is not under `[assumed]`{suggestion(name, contents.assumed)}")
                self.claims[number] = claim

    @contextmanager
    def blaming(self, part: str) -> Iterator[None]:
        """A wrong setting here is a fault of the file, and not of the command line."""
        try:
            yield
        except UsageError as error:
            raise MdpkitError(f"{self.path}, {part}: {error.message}", error.place, error.notes) from None

    @contextmanager
    def _noting(self, part: str) -> Iterator[None]:
        """Keeps an error for `designs`, which reports them all."""
        try:
            with self.blaming(part):
                yield
        except MdpkitError as error:
            self._errors.append(error)

    def _experiment_of(self, table: Mapping[str, Any]) -> str:
        names = list(self._contents.experiments)
        if (name := table.get("experiment", names[0] if len(names) == 1 else None)) not in names:
            raise UsageError(f"`experiment` must be one of {', '.join(names)}")
        return str(name)

    def designs(self, is_quick: bool) -> dict[str, Design]:
        """Claims and figures are checked against the full design, so that a slip shows before any run is made."""
        designs = self._all_designs()
        empty = {name: StudyResult(design.manifest, {}, design.bundle) for name, design in designs.items()}
        unread = self._contents.experiments.keys() - designs.keys()
        for number, claim in self.claims.items():
            if claim.experiment and not unread & experiments_of(claim):
                with self._noting(f"claim {number}"):
                    Judge(claim, empty).check_names()
                with self._noting(f"claim {number}"):
                    check_name_ahead(claim.measure, designs[claim.experiment].model.problem.model)
        for number, (experiment, figure) in self.figures.items():
            if experiment in designs:
                with self._noting(f"figure {number}"):
                    _check_figure(figure, empty[experiment], designs[experiment])
        for number, claim in () if self._errors else self.claims.items():
            with self._noting(f"claim {number}, with other assumed values"):
                self._check_variations(claim, empty)
        designs = self._all_designs("quick") if is_quick else designs
        if distinct := list({str(error): error for error in self._errors}.values()):
            raise SeveralErrors(distinct) if distinct[1:] else distinct[0]
        return designs

    def _check_variations(self, claim: Claim, studies: Mapping[str, StudyResult]) -> None:
        designs = self.varied_designs([claim] if claim.experiment else [], studies)
        varied = {key: StudyResult(design.manifest, {}, design.bundle) for key, design in designs.items()}
        for variation in dict.fromkeys(variation for _, variation in varied):
            Judge(claim, studies_under(variation, varied)).check_names()

    def varied_designs(
        self, claims: list[Claim], studies: Mapping[str, StudyResult]
    ) -> dict[tuple[str, Variation], Design]:
        """The runs that these claims read, under each variation of what they assume."""
        designs = {}
        for (name, variation), subset in subsets_for(claims, self.assumed, studies).items():
            experiment, settings = self._experiment(name, "varied")
            params = studies[name].about["params"]
            values = [pair for pair in variation.values if param_named(pair[0]) in params or not subset.is_a_reference]
            changes = {key: [text] for key, text in values}
            grid = subset.over(studies[name])
            if swept := sorted(changes.keys() & grid.keys()):
                raise UsageError(f"the experiment `{name}` already runs over `{swept[0]}`")
            for label in sorted(subset.algos):
                if fixed := sorted(changes.keys() & self._contender(label, "varied").params.keys()):
                    raise UsageError(f"the algorithm `{label}` sets `{fixed[0]}` itself, so that cannot be varied")
            part = replace(
                experiment,
                algos=[label for label in experiment.algos if label in subset.algos],
                set={key: value for key, value in experiment.set.items() if key not in changes},
                over=grid | changes,
            )
            options = {key: value for key, value in settings.options.items() if key not in changes}
            designs[name, variation] = self._design(part, replace(settings, options=options, policies=False), "varied")
        return designs

    def _all_designs(self, layer: str = "") -> dict[str, Design]:
        designs = {}
        for name in self._contents.experiments:
            with self._noting(f"experiment `{name}`"):
                designs[name] = self._design(*self._experiment(name, layer), layer)
        return designs

    def _experiment(self, name: str, layer: str) -> tuple[_Experiment, StudySettings]:
        _check_folder_name(name)
        defaults, over_defaults = _split(self._contents.defaults, layer)
        given, over_given = _split(self._contents.experiments[name], layer)
        table = _merged(self._implied(name), defaults, given, over_defaults, over_given)
        own = {part.name for part in fields(_Experiment)}
        for unknown in sorted(table.keys() - _SETTINGS - own):
            with self._noting(f"experiment `{name}`"):
                raise UsageError(f"there is no setting `{unknown}`{suggestion(unknown, own | _SETTINGS)}")
        experiment = built(_Experiment, {key: table[key] for key in table.keys() & own}, "an experiment")
        settings = built(StudySettings, {key: table[key] for key in table.keys() & _SETTINGS}, "an experiment")
        self.titles[name] = experiment.title
        return experiment, settings

    def _design(self, experiment: _Experiment, settings: StudySettings, layer: str) -> Design:
        contenders = [self._contender(label, layer) for label in experiment.algos]
        return Design(self._model(experiment), contenders, self._files_beside(experiment.over), settings)

    def _files_beside(self, given: Any) -> Any:
        """A value that names a file beside the study file means that one."""
        if isinstance(given, dict):
            return {name: self._files_beside(value) for name, value in given.items()}
        if isinstance(given, list):
            return list(map(self._files_beside, given))
        if not isinstance(given, str):
            return given

        def moved(found: re.Match[str]) -> str:
            beside = self.path.parent / found[0]
            return beside.as_posix() if os.path.isfile(beside) else found[0]

        return re.sub(r'[^\s",()][^",()]*\.[A-Za-z]\w*', moved, given)

    def _implied(self, name: str) -> dict[str, bool]:
        kinds = {figure.kind for experiment, figure in self.figures.values() if experiment == name}
        return {"curves": "curves" in kinds, "policies": not kinds.isdisjoint(NEEDS_POLICIES)}

    def _contender(self, label: str, layer: str) -> Contender:
        table = _merged(*_split(self._contents.algos.get(label, {"algo": label}), layer), {"label": label})
        contender = built(Contender, table, f"the algorithm `{label}`")
        if isinstance(contender.algo, str) and plugins.is_in_a_file(contender.algo):
            return replace(contender, algo=self._files_beside(contender.algo))
        return contender

    def _model(self, experiment: _Experiment) -> Model:
        beside = self.path.parent / experiment.model
        path = model_file(beside if beside.is_file() or Path(f"{beside}.mdp").is_file() else experiment.model)
        text = read_text(path)
        if experiment.declare:
            text = f"{_without_objective(text, experiment.declare)}\n{experiment.declare}"
        key = repr((path, text, experiment.set, experiment.instance))
        if key not in self._models:
            self._models[key] = Model(Source(str(path), text), self._files_beside(experiment.set), experiment.instance)
        return self._models[key]
