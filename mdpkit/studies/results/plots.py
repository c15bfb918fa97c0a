"""Draws the figures that are asked of a saved run or a study."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from mdpkit._support.formatting import joined, split_list
from mdpkit._support.overwriting import check_replaceable
from mdpkit.api import Model, ModelOrigin
from mdpkit.errors import MdpkitError, Unsuited, UsageError, suggestion
from mdpkit.evaluation.footnotes import Record, notes_on
from mdpkit.evaluation.hidden_state import reads_hidden_state
from mdpkit.evaluation.problem import Problem
from mdpkit.evaluation.results import Result
from mdpkit.figures import behaviour, output
from mdpkit.figures.behaviour import Subject
from mdpkit.figures.charts import Chart, Limits
from mdpkit.figures.policy_map import policy_map
from mdpkit.figures.value_maps import index_lines, value_map
from mdpkit.runtime.policies import Policy
from mdpkit.saved import storage
from mdpkit.saved.runs import SavedRun
from mdpkit.studies.planning.values import values_of
from mdpkit.studies.results import curves, measures, study_charts
from mdpkit.studies.results.outcome import StudyResult
from mdpkit.studies.results.study_charts import Charts

_MAPS = ("policy", "value")
NEEDS_POLICIES = (*_MAPS, "indices", "distribution", "ccdf", "trajectory", "path")
KINDS = ("sweep", "compare", "tradeoff", "generalisation", "curves", *NEEDS_POLICIES)
_MOST_FIGURES = 24
_MOST_OVERLAID = 3  # trajectories; more get a figure each
T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class FigureRequest:
    kind: str | None = None  # None for each kind that suits
    name: str = ""  # of the files; the default follows from the rest
    of: str = ""  # a measure, an action, or quantities with commas between
    x: str | None = None
    y: str | None = None
    algos: str | Sequence[str] = ()
    at: Mapping[str, Any] = field(default_factory=dict)  # picks a study's points, and holds a map's other states
    circles: str = ""
    together: bool = False
    steps: int | None = None
    seed: int = 0
    title: str | None = None
    x_label: str | None = None
    y_label: str | None = None
    log_x: bool = False
    log_y: bool = False
    x_limits: str | Sequence[float | None] = ()  # the two ends; one that is left out follows the data
    y_limits: str | Sequence[float | None] = ()
    rename: Mapping[str, str] = field(default_factory=dict)  # words of the legend and the labels
    wide: bool = False

    def __post_init__(self) -> None:
        if self.kind is not None and self.kind not in KINDS:
            hint = suggestion(self.kind, KINDS) or f"; there are {', '.join(KINDS)}"
            raise UsageError(f"there is no kind of figure `{self.kind}`{hint}")
        if self.seed < 0 or (self.steps is not None and self.steps < 1):
            raise UsageError("a figure's `seed` must be at least 0, and its `steps` at least 1")
        if not all(old and isinstance(new, str) for old, new in self.rename.items()):
            raise UsageError("`rename=` takes a name, and a text to show in its place")
        _ = self.scales  # so that wrong limits are refused before any work

    @property
    def scales(self) -> dict[str, Any]:
        """The fields of a chart that this sets."""
        found = {"log_x": self.log_x, "x_limits": _ends("x", self.x_limits, self.log_x)}
        found |= {"log_y": self.log_y, "y_limits": _ends("y", self.y_limits, self.log_y or self.kind == "ccdf")}
        return {name: value for name, value in found.items() if value}

    @property
    def algo_names(self) -> list[str]:
        return split_list(self.algos) if isinstance(self.algos, str) else list(self.algos)


def _ends(axis: str, given: str | Sequence[float | None], is_log: bool) -> Limits | None:
    if not given:
        return None
    wrong = UsageError(f"`{axis}_limits=` takes two numbers, the lower one first, as in 0,1.5")
    try:
        low, high = (
            [float(end) if end.strip() else None for end in given.split(",")] if isinstance(given, str) else given
        )
    except ValueError:
        raise wrong from None
    ends = [end for end in (low, high) if end is not None]
    if not all(map(math.isfinite, ends)) or (ends[1:] and ends[0] >= ends[1]):
        raise wrong
    if is_log and min(ends, default=1) <= 0:
        raise UsageError(f"on a logarithmic axis, `{axis}_limits=` must be above 0")
    return low, high


Drawable = Result | SavedRun | StudyResult


@dataclass
class Drawn:
    figures: list[Any] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)


def draw(source: Drawable, request: FigureRequest, folder: Path | None, force: bool = False) -> Drawn:
    charts = _renamed(_named_charts(source, request), request.rename)
    if folder is None:
        return Drawn([output.render(chart, [], request.wide) for chart in charts.values()])
    is_in_a_saved_folder = folder.name == storage.FIGURES and storage.kind_of(folder.parent) is not None
    for name in charts:
        paths = output.files_of(folder, name)
        # A saved folder may have come from another machine, whose cache has the receipts for its figures.
        is_ours = is_in_a_saved_folder and all(path.exists() for path in paths)
        check_replaceable(paths, "figure", _inputs(source), force or is_ours)
    saved = [output.save(chart, folder, name, request.wide) for name, chart in charts.items()]
    return Drawn([figure for figure, _ in saved], [path for _, paths in saved for path in paths])


def _renamed(charts: Mapping[str, Chart], names: Mapping[str, str]) -> Mapping[str, Chart]:
    """A name is replaced only where it stands whole, so `ppo` leaves `mappo` as it is."""
    if not names:
        return charts
    whole = re.compile(rf"(?<![\w-])({'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})(?![\w-])")
    met = set[str]()

    def change(label: str) -> str:
        met.update(whole.findall(label))
        return whole.sub(lambda found: names[found[0]], label)

    renamed = {name: chart.reworded(change) for name, chart in charts.items()}
    if unmet := [name for name in names if name not in met]:
        raise UsageError(f"no label of the figure has `{unmet[0]}`, so `rename=` cannot change it")
    return renamed


def _inputs(source: Drawable) -> list[Path]:
    if isinstance(source, Result):
        return source.problem.origin.inputs if isinstance(source.problem.origin, ModelOrigin) else []
    return source.files if isinstance(source, SavedRun) else source.inputs


def _named_charts(source: Drawable, request: FigureRequest) -> dict[str, Chart]:
    """Without a kind, the usual figures that suit; or, if something is named to draw, the first kind that shows it."""
    named = dict[str, Chart]()
    if request.kind:
        kinds = [request.kind]
    elif isinstance(source, StudyResult) and request.x and request.y:
        kinds = ["tradeoff"]
    elif isinstance(source, StudyResult):
        kinds = ["sweep" if source.axes else "compare", *([] if request.of or request.x else ["curves"])]
    elif request.x or request.y or request.at or request.of:
        kinds = ["policy" if request.x or request.y or request.at else "distribution"]
    else:
        kinds = ["curves", "indices", "policy", "distribution", "trajectory"]
    wanted = [(kind, request.of) for kind in kinds]
    if isinstance(source, StudyResult) and kinds[1:]:  # each constrained term too, as it is learnt
        wanted += dict.fromkeys(("curves", constrained.term) for constrained in source.constrained)
    for kind, of in wanted:
        name = joined(request.name, kind, of * (of != request.of)) if request.name and wanted[1:] else request.name
        single = replace(request, kind=kind, of=of, name=name)
        try:
            _add(named, _charts(source, single), single)
        except Unsuited:
            if not named and (kind, of) == wanted[-1]:
                raise
    return named


def _add(named: dict[str, Chart], charts: Charts, request: FigureRequest) -> None:
    if len(charts) > _MOST_FIGURES:
        raise Unsuited(f"that would be {len(charts):,} figures; pick some points with `at=`")
    labels = {name: text for name in ("title", "x_label", "y_label") if (text := getattr(request, name)) is not None}
    at = [f"{name}={value}" for name, value in request.at.items()]
    parts = [request.kind, request.of, request.x, request.y, *request.algo_names, *at]
    stem = request.name or "_".join(filter(None, parts))
    for number, (label, chart) in enumerate(charts.items(), 1):
        name = output.file_name(f"{stem}_{label.replace(' ', '')}")
        name += f"_{number}" * (name.lower() in map(str.lower, named))
        named[name] = replace(chart, **labels, **request.scales)


def _of_one_run(run: Result | SavedRun, request: FigureRequest) -> Charts:
    if request.kind == "curves":
        return curves.run_curve(run.as_json() if isinstance(run, Result) else run.result, request.of or "value")
    if request.kind not in NEEDS_POLICIES:
        raise UsageError(f"`{request.kind}` draws a study, and this is one run")
    if isinstance(run, Result):
        notes = [*run.notes, *measures.breaches([{"constraints": map(asdict, run.constraints)}])]
        return _of_policies([Subject(run.algo, run.problem, run.policy, notes)], request, request.at)
    problem = Model(*run.model_parts()).problem
    return _of_policies(
        [_subject(run.result["algo"], problem, run.policy_for(problem), [run.result])], request, request.at
    )


def _subject(label: str, problem: Problem, policy: Policy, records: Sequence[Record]) -> Subject:
    """The policy is the first run's. A run from before release 0.2.0 may not say that it reads hidden state."""
    found = {} if "uses" in records[0] else {"reads_hidden_state": reads_hidden_state(problem, policy)}
    return Subject(label, problem, policy, [*notes_on([{**records[0], **found}]), *measures.breaches(records)])


def _charts(source: Drawable, request: FigureRequest) -> Charts:
    if not isinstance(source, StudyResult):
        return _of_one_run(source, request)
    measure = request.of or "value"
    axes = [axis.name for axis in source.axes]
    algos = request.algo_names or source.algos
    held = {name: value for name, value in request.at.items() if name not in axes and request.kind in _MAPS}
    if not (points := source.points_where({name: at for name, at in request.at.items() if name not in held})):
        raise UsageError(f"the study has no point at {', '.join(f'{name}={at}' for name, at in request.at.items())}")
    for algo in algos:
        source.check_algo(algo)
    if not any(source.records(point, algo) for point in points for algo in algos):
        raise MdpkitError("no run has finished, so there is nothing to draw")
    if request.kind in NEEDS_POLICIES:
        return _of_policies(_subjects(source, points, algos), request, held)
    if request.kind == "curves":
        return curves.learning_curves(source, points, algos, measure)
    for name in filter(None, [request.x, request.y] if request.kind == "tradeoff" else [measure]):
        source.check_measure(name)
        if not any(math.isfinite(source.mean(point, algo, name)[0]) for point in points for algo in algos):
            reason = ", since no optimum is known" * (name in ("gap", "optimum"))
            raise Unsuited(f"no run has a value of `{name}` to draw{reason}")
    if request.kind == "tradeoff":
        return study_charts.tradeoff(source, points, algos, request.x, request.y)
    if request.kind == "generalisation":
        return study_charts.generalisation(source, points, algos, measure, request.x)
    if request.kind == "sweep":
        return study_charts.sweep_lines(source, points, algos, measure, request.x)
    return study_charts.comparison(source, points, algos, measure)


def _subjects(study: StudyResult, points: Sequence[int], algos: Sequence[str]) -> list[Subject]:
    if len(points) * len(algos) > _MOST_FIGURES:
        raise Unsuited(f"that would be {len(points) * len(algos):,} policies; pick some with `algos=` and `at=`")
    places = {}
    for point in points:
        for algo in algos:
            places[joined(algo, study_charts.describe_point(study, point, points))] = algo, point

    def subject(label: str) -> Subject:
        algo, point = places[label]
        model, policy = study.policy(algo, point)
        look = study_charts.look_of(study, algo, algos, points.index(point), len(points))
        return _subject(label, model.problem, policy, study.records(point, algo))._replace(look=look)

    return list(_each_that_suits(places, subject).values())


def _each_that_suits(labels: Iterable[str], make: Callable[[str], T]) -> dict[str, T]:
    """One that cannot be drawn is left out with a warning, unless none can."""
    made = dict[str, T]()
    refusals = dict[str, Unsuited]()
    for label in labels:
        try:
            made[label] = make(label)
        except Unsuited as refusal:
            refusals[label] = refusal
    for label, reason in refusals.items():
        if not made:
            raise reason
        warnings.warn(f"`{label}` is left out: {reason.message}", stacklevel=2)
    return made


def _of_policies(subjects: Sequence[Subject], request: FigureRequest, at: Mapping[str, Any]) -> Charts:
    if at and request.kind not in _MAPS:
        raise UsageError("`at=` holds a state only in a map of a policy or of its values")
    x = request.x
    y = request.y
    names, across, up, circles = (split_list(text or "") for text in (request.of, x, y, request.circles))
    steps = request.steps
    seed = request.seed
    held = {name: values[0].plain for name in at if len(values := values_of(name, at[name])) == 1}
    if len(held) < len(at):
        raise UsageError("`at=` holds a state variable at one value")
    alone = {subject.label if subjects[1:] else "": subject for subject in subjects}
    groups = (
        {label: [subject] for label, subject in alone.items()} if subjects[_MOST_OVERLAID:] else {"": list(subjects)}
    )

    def distributions() -> Charts:
        return {
            name if names[1:] else "": behaviour.distribution(
                subjects, name or None, steps, seed, request.kind == "ccdf"
            )
            for name in names or [""]
        }

    makers: dict[str | None, Callable[[], Charts]] = {
        "policy": lambda: _each_that_suits(
            alone, lambda label: policy_map(alone[label], x, y, request.of or None, held, seed)
        ),
        "value": lambda: _each_that_suits(alone, lambda label: value_map(alone[label], x, y, held, seed)),
        "indices": lambda: _each_that_suits(alone, lambda label: index_lines(alone[label])),
        "distribution": distributions,
        "ccdf": distributions,
        "trajectory": lambda: {
            label: replace(behaviour.trajectory(group, names, steps, seed, request.together), title=label)
            for label, group in groups.items()
        },
        "path": lambda: {"": behaviour.paths(subjects, across, up, circles, steps, seed)},
    }
    charts = makers[request.kind]()
    if request.kind == "trajectory":  # it names its own series
        return charts
    is_of_all = request.kind in ("distribution", "ccdf", "path")
    return {
        label: replace(chart, footnotes={one.label: one.notes for one in (subjects if is_of_all else [alone[label]])})
        for label, chart in charts.items()
    }
