"""Charts of a study's numbers: sweep lines, a trade-off, a comparison, and generalisation."""

import itertools
import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from mdpkit._support.formatting import joined
from mdpkit.errors import Unsuited, UsageError, suggestion
from mdpkit.figures.charts import Chart, Dots, Lines, Matrix, Series, Tradeoff
from mdpkit.figures.quantities import label_of
from mdpkit.studies.planning.values import Axis
from mdpkit.studies.results.constrained import Constrained
from mdpkit.studies.results.outcome import StudyResult

MOST_SERIES = 7  # past this, each point of the other axes gets a figure of its own
_LABELS = {
    "seconds": "solving or learning (s)",
    "decision_seconds": "one decision (s)",
    "gap": "gap to the optimum",
    "settling_steps": "steps to settle",
    "earned_settling_steps": "steps for the payoff to settle",
    "last_earned": "last payoff per step",
    "online_seconds": "online learning (s)",
}
Charts = Mapping[str, Chart]  # by what sets each apart from the others


def optimum_label(kind: str | None) -> str:
    return "optimum" if kind in (None, "true") else f"optimum ({kind})"


def measure_label(study: StudyResult, measure: str) -> str:
    if measure == "value":
        return study.with_unit(f"{study.criterion} {'reward' if study.sign > 0 else 'cost'}", measure)
    if constrained := constrained_by_name(study, measure):
        return constrained.label
    description = study.about.get("terms", {}).get(name := measure.rpartition(".")[2], "")
    unit = study.about.get("units", {}).get(name, "") if measure in (name, f"terms.{name}", f"reports.{name}") else ""
    return _LABELS.get(measure) or label_of(measure, description, unit)


def constrained_by_name(study: StudyResult, measure: str) -> Constrained | None:
    """A constrained term is drawn as its bound is written. `terms.NAME` still gives its value under the objective."""
    return next((constrained for constrained in study.constrained if constrained.term == measure), None)


def mean_as_drawn(study: StudyResult, point: int, algo: str, measure: str) -> tuple[float, float]:
    if constrained := constrained_by_name(study, measure):
        return constrained.in_unit(*study.usage(point, algo, constrained)[:2])
    return study.mean(point, algo, measure)


def _runs_as_drawn(study: StudyResult, points: Sequence[int], algos: Sequence[str], measure: str) -> list[float]:
    """Where an interval does not come from the runs' spread, its ends stand for them."""
    constrained = constrained_by_name(study, measure)
    found = []
    for point, algo in itertools.product(points, algos):
        mean, error = mean_as_drawn(study, point, algo, measure)
        records = study.records(point, algo)
        if not (records[1:] and study.has_spread(point, algo)):
            found += [mean - error, mean, mean + error]
        elif constrained:
            runs = study.samples(point, algo, f"{constrained.path(records)}.value")
            found += [constrained.in_unit(run)[0] for run in runs.flat]
        else:
            found += study.samples(point, algo, measure).ravel().tolist()
    return found


def _footnotes(study: StudyResult, points: Sequence[int], algo: str, *measures: str) -> list[str]:
    """With the reason for each point that is not drawn."""
    notes = study.notes(points, algo)
    for measure in measures:
        if absent := [point for point in points if study.lacking([point], algo, measure)]:
            where = textwrap.shorten("; ".join(describe_point(study, point, points) for point in absent), 60)
            notes.append(f"not shown{f' at {where}' * bool(where)}: {study.lacking(absent, algo, measure)}")
    return notes


def reference_for(study: StudyResult, points: Sequence[int], algos: Sequence[str], measure: str) -> tuple[str, float]:
    """The optimum or the bound to draw a measure against. NaN unless there is one that holds for all of them."""
    if not (constrained := constrained_by_name(study, measure)):
        return optimum_label(study.optimum_kind), optimum_at(study, points, algos) if measure == "value" else math.nan
    found = [
        study.usage(point, algo, constrained)[2] for point in points for algo in algos if study.records(point, algo)
    ]
    return constrained.bound_name, constrained.in_unit(_shared(found))[0]


def sign_of(study: StudyResult, measure: str) -> int:
    """1 if more of it is better, -1 if less is, and 0 if that is not known."""
    return {"value": study.sign, "gap": -1}.get(measure, 0)


def look_of(study: StudyResult, algo: str, algos: Sequence[str], setting: int, settings: int) -> tuple[int, int] | None:
    """An algorithm has the colour and the marker, and a setting the dashes. One that is alone leaves all to those."""
    own = study.looks.index(algo)
    return (own, own) if settings == 1 else (own, setting) if algos[1:] else None


def describe_point(study: StudyResult, point: int, among: Sequence[int], skipped: int | None = None) -> str:
    """By the axes along which the points differ."""
    return ", ".join(
        f"{axis.name} = {study.points[point][at].text}"
        for at, axis in enumerate(study.axes)
        if at != skipped and any(study.points[other][at] != study.points[point][at] for other in among)
    )


def optimum_at(study: StudyResult, points: Sequence[int], algos: Sequence[str]) -> float:
    """NaN unless there is one that holds for all of them."""
    found = [study.mean(point, algo, "optimum")[0] for point in points for algo in algos if study.records(point, algo)]
    return _shared(found)


def _shared(found: Sequence[float]) -> float:
    return found[0] if found and all(math.isclose(value, found[0], rel_tol=1e-3) for value in found) else math.nan


def _training(study: StudyResult) -> str:
    given = joined(*(f"{name} = {text}" for name, text in study.request["train"].items()))
    return given and f"trained with {given}"


def _is_unmoved(study: StudyResult, algo: str, lines: Sequence[Sequence[int]]) -> bool:
    """Whether the lines are the very same runs, as for a policy under another solver's option."""
    return len({tuple(study.keys(point, algo) for point in line) for line in lines}) == 1


def _longest_axis(study: StudyResult, points: Sequence[int]) -> int:
    return max(range(len(study.axes)), key=lambda at: len({study.points[point][at] for point in points}))


def _lines_along(study: StudyResult, points: Sequence[int], at: int | None) -> dict[str, list[int]]:
    """The points in order along one axis, by their values on the others."""
    lines = defaultdict[str, list[int]](list)
    is_numeric = at is not None and study.axes[at].is_numeric
    for point in sorted(points, key=lambda point: float(study.points[point][at or 0].plain) if is_numeric else 0):
        lines[describe_point(study, point, points, at)].append(point)
    return lines


def _axis_label(study: StudyResult, axis: Axis) -> str:
    return label_of(axis.name, study.about["params"].get(axis.name, ""), axis.unit if axis.is_numeric else "")


def sweep_lines(study: StudyResult, points: Sequence[int], algos: Sequence[str], measure: str, x: str | None) -> Charts:
    names = [axis.name for axis in study.axes]
    if not names:
        raise Unsuited("this study runs over nothing; draw it with `kind='compare'`")
    if x and x not in names:
        raise UsageError(f"this study does not run over `{x}`{suggestion(x, names)}")
    at = names.index(x) if x else _longest_axis(study, points)
    axis = study.axes[at]
    lines = _lines_along(study, points, at)
    values = list(dict.fromkeys(study.points[point][at] for point in points))
    is_split = len(lines) * len(algos) > MOST_SERIES * (1 if algos[1:] else 2)
    reference = reference_for(study, points, algos, measure)[0]

    def chart(shown: Mapping[str, list[int]], title: str) -> Lines:
        series = []
        footnotes = {}
        for number, (label, line) in enumerate(shown.items()):
            xs = [axis.shown(v) if axis.is_numeric else values.index(v) for v in (study.points[p][at] for p in line)]
            for algo in algos:
                means, errors = zip(*(mean_as_drawn(study, point, algo, measure) for point in line), strict=True)
                look = look_of(study, algo, algos, number, len(shown))
                notes = [study.constraint_note(point, algo) for point in line]
                is_unmoved = bool(algos[1:]) and len(shown) > 1 and _is_unmoved(study, algo, list(shown.values()))
                name = algo if is_unmoved else joined(algo if algos[1:] or not label else "", label)
                if not (is_unmoved and number):
                    runs = _runs_as_drawn(study, line, [algo], measure)
                    series.append(Series(name, xs, means, errors, look=look, notes=notes, runs=runs))
                    footnotes[name] = _footnotes(study, line, algo, measure)
            if np.isfinite(levels := [reference_for(study, [point], algos, measure)[1] for point in line]).any():
                series.append(Series(joined(reference, label), xs, levels, is_reference=True))
        return Lines(
            series=series,
            footnotes=footnotes,
            reference_label=reference,
            ticks=[] if axis.is_numeric else [axis.shown(value) for value in values],
            x_label=_axis_label(study, axis),
            y_label=measure_label(study, measure),
            title=joined(title, _training(study)),
            is_share=measure == "gap",
        )

    return {label: chart({"": line}, label) for label, line in lines.items()} if is_split else {"": chart(lines, "")}


def tradeoff(study: StudyResult, points: Sequence[int], algos: Sequence[str], x: str | None, y: str | None) -> Charts:
    """One measure against another. A line runs along the axis that has the most values."""
    if not (x and y):
        raise UsageError("a trade-off needs two measures, as `x=` and `y=`")
    along = _longest_axis(study, points) if study.axes else None
    series = []
    footnotes = {}
    lines = _lines_along(study, points, along)
    for (number, (label, line)), algo in itertools.product(enumerate(lines.items()), algos):
        (xs, x_errors), (ys, y_errors) = (
            zip(*(mean_as_drawn(study, point, algo, measure) for point in line), strict=True) for measure in (x, y)
        )
        notes = [study.constraint_note(point, algo) for point in line]
        places = [describe_point(study, point, line) for point in line]
        name = joined(algo, label)
        footnotes[name] = _footnotes(study, line, algo, x, y)
        look = look_of(study, algo, algos, number, len(lines))
        series.append(Series(name, xs, ys, y_errors, look=look, notes=notes, x_error=x_errors, places=places))
    chart = Tradeoff(
        series=series,
        x_label=measure_label(study, x),
        y_label=measure_label(study, y),
        x_runs=_runs_as_drawn(study, points, algos, x),
        y_runs=_runs_as_drawn(study, points, algos, y),
        title=_training(study),
        footnotes=footnotes,
    )
    return {"": chart}


def comparison(study: StudyResult, points: Sequence[int], algos: Sequence[str], measure: str) -> Charts:
    charts = {}
    for point in points:
        reference = reference_for(study, [point], algos, measure)
        title = describe_point(study, point, points)
        charts[title] = Dots(
            entries=[(algo, *mean_as_drawn(study, point, algo, measure)) for algo in algos],
            looks=list(map(study.looks.index, algos)),
            footnotes={algo: _footnotes(study, [point], algo, measure) for algo in algos},
            x_runs=[*_runs_as_drawn(study, [point], algos, measure), reference[1]],
            notes=[study.constraint_note(point, algo) for algo in algos],
            reference=reference if math.isfinite(reference[1]) else None,
            x_label=measure_label(study, measure),
            title=joined(title, _training(study)),
            is_share=measure == "gap",
        )
    return charts


def generalisation(
    study: StudyResult, points: Sequence[int], algos: Sequence[str], measure: str, x: str | None
) -> Charts:
    """A row for each algorithm, named with the size that it learnt on, and a column for each size that it met."""
    trained = {algo: study.trained_with(algo) for algo in algos}
    names = [axis.name for axis in study.axes]
    sizes = [name for name in names if name == (x or name) and any(name in given for given in trained.values())]
    if not sizes:
        raise Unsuited("this figure needs a sweep over a param that `train=` gives another value, as a size")
    axis = study.axes[at := names.index(sizes[0])]
    charts = {}
    for title, line in _lines_along(study, points, at).items():
        ticks = [
            f"{axis.shown(study.points[point][at]):g}" if axis.is_numeric else study.labels(point)[axis.name]
            for point in line
        ]
        series = []
        for algo in algos:
            size = trained[algo].get(axis.name)
            is_named = size is None or re.search(rf"(?<![\w.]){re.escape(size)}(?![\w.])", algo)
            learns = study.contenders[algo]["role"] in ("learner", "exact")
            places = [size or tick * learns for tick in ticks]
            means, errors = zip(*(mean_as_drawn(study, point, algo, measure) for point in line), strict=True)
            notes = [study.constraint_note(point, algo) for point in line]
            label = algo if is_named else f"{algo}, learnt on {axis.name} = {size}"
            series.append(Series(label, range(len(line)), means, errors, notes=notes, places=places))
        charts[title] = Matrix(
            series=series,
            ticks=ticks,
            measure=measure_label(study, measure),
            sign=sign_of(study, measure),
            footnotes={
                row.label: _footnotes(study, line, algo, measure) for row, algo in zip(series, algos, strict=True)
            },
            x_label=f"scored on {_axis_label(study, axis)}",
            y_label=f"learnt on {axis.name}",
            title=joined(measure_label(study, measure), title),
        )
    return charts
