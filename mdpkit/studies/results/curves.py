"""Charts of learning curves, with the baselines and the optimum or a bound across them."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mdpkit._support.formatting import joined
from mdpkit.errors import Unsuited, UsageError
from mdpkit.evaluation.footnotes import Record, notes_on
from mdpkit.figures.charts import Lines, Series
from mdpkit.studies.results import estimates, measures
from mdpkit.studies.results.constrained import Constrained, constrained_terms
from mdpkit.studies.results.outcome import StudyResult
from mdpkit.studies.results.study_charts import (
    MOST_SERIES,
    Charts,
    describe_point,
    look_of,
    mean_as_drawn,
    measure_label,
    optimum_label,
    reference_for,
    sign_of,
)

_LABELS = {"value": "value, without exploration", "gap": "gap", "earned": "payoff per step, while learning"}
_ROUNDING = 1e-6  # relative to a bound


def _reader(measure: str, records: Sequence[Record], known: Sequence[Constrained]) -> Callable[[Record], float | None]:
    """What a point of these runs' curves shows of a measure."""
    if measure in _LABELS:
        return lambda point: point[measure]
    if not (constrained := next((each for each in known if each.term == measure), None)):
        names = [*_LABELS, *dict.fromkeys(each.term for each in known)]
        raise UsageError(f"a learning curve shows {', '.join(names)}, not `{measure}`")
    at = constrained.worst(records)

    def read(point: Record) -> float | None:
        used = point.get("constraints")
        return constrained.in_unit(used[at])[0] if used and used[at] is not None else None

    return read


def _verdicts(record: Record, step: int) -> list[bool | None]:
    """Whether the run's checkpoint nearest to a step keeps each constraint. None where that is undecided."""
    point = min(record["curve"], key=lambda point: abs(point["steps"] - step))
    entries = record.get("constraints", ())
    if list(point.get("constraints", ())) == [entry["value"] for entry in entries]:  # the policy that was returned
        return [entry["holds"] for entry in entries]
    # A checkpoint records only its value's error. Its shorter simulation widens a term's error about as much.
    widening = max(1.0, (point["error"] or 0.0) / record["error"]) if record["error"] else 1.0
    verdicts: list[bool | None] = []
    for used, entry in zip(point.get("constraints", ()), entries, strict=False):
        if used is not None:
            excess = (used - entry["bound"]) * (1 if Constrained.of(entry, {}).is_upper else -1)
            excess -= _ROUNDING * abs(entry["bound"])
            error = widening * (entry["error"] or 0.0)
            verdicts.append(True if excess + error <= 0 else False if excess > error else None)
    return verdicts


def _series(label: str, runs: Sequence[Sequence[Record]], measure: str, known: Sequence[Constrained]) -> Series:
    """`runs` holds those of each instance. One that has stopped, as its policy had settled, keeps its last level."""
    every = list(itertools.chain(*runs))
    read = _reader(measure, every, known)
    longest = max((record["curve"] for record in every), key=lambda curve: curve[-1]["steps"] if curve else math.inf)
    # Seeds reach a checkpoint at slightly different steps, so the mean starts where all of them have one.
    start = max((record["curve"][0]["steps"] for record in every if record["curve"]), default=0)
    steps = sorted({max(point["steps"], start) for point in longest})
    levels = np.full((len(runs), max(map(len, runs)), len(steps)), math.nan)
    for row, records in zip(levels, runs if steps else (), strict=False):
        for own, curve in zip(row, (record["curve"] for record in records), strict=False):
            heights = np.array(list(map(read, curve)), float)
            own[:] = np.interp(steps, [point["steps"] for point in curve], heights)
    found = [estimates.mean(levels[..., at]) for at in range(len(steps))]
    are_whole = np.isfinite(levels).sum(axis=(0, 1)) == len(every)
    means = [each.value if is_whole else math.nan for each, is_whole in zip(found, are_whole, strict=True)]
    spread = levels.ravel().tolist() if every[1:] else []
    judged = every if measure != "earned" else []  # what is earned while learning is not a checkpoint's
    notes = [measures.note_on(holds for record in judged for holds in _verdicts(record, step)) for step in steps]
    return Series(label, steps, means, [each.half_width() for each in found], notes=notes, runs=spread)


def _chart(curves: Sequence[Series], levels: Sequence[Series], measure: str, y_label: str) -> Lines:
    """Each of the `levels` has one height, and is drawn from end to end."""
    if not any(np.isfinite(curve.y).any() for curve in curves) and measure not in _LABELS:
        raise Unsuited(f"these curves did not record `{measure}`")
    steps = [step for curve in curves for step in curve.x]
    ends = [min(steps, default=0), max(steps, default=0)]
    across = [replace(level, x=ends, y=[*level.y] * 2) for level in levels if math.isfinite(level.y[0])]
    return Lines(series=[*curves, *across], style="bands", x_label="steps", y_label=y_label, is_share=measure == "gap")


def _own_errors(result: Record, measure: str) -> list[float] | None:
    """One run has no spread, but each checkpoint's value has the error of its evaluation."""
    unit = {"value": 1.0, "gap": abs(result["optimum"] or 0.0)}.get(measure)
    return (
        [(math.nan if point["error"] is None else point["error"]) / unit for point in result["curve"]] if unit else None
    )


def run_curve(result: Record, measure: str) -> Charts:
    if not result["curve"]:
        raise Unsuited("this run has no learning curve")
    known = constrained_terms([result], {})
    curve = _series(result["algo"], [[result]], measure, known)
    curve = replace(curve, error=_own_errors(result, measure))
    label, name, level = _LABELS.get(measure, ""), optimum_label(result["optimum_kind"]), "optimum"
    if constrained := next((each for each in known if each.term == measure), None):
        label, name = constrained.label, constrained.bound_name
        level = f"{constrained.path([result])}.bound"
    levels = [Series(name, (), [measures.read(result, level)], is_reference=True)] * (measure not in ("gap", "earned"))
    return {"": replace(_chart([curve], levels, measure, label), footnotes={result["algo"]: notes_on([result])})}


def _study_chart(
    study: StudyResult, points: Sequence[int], learners: Sequence[str], baselines: Sequence[str], measure: str
) -> Lines:
    curves = []
    footnotes = {}
    for (number, point), algo in itertools.product(enumerate(points), learners):
        if any(runs := study.by_instance(point, algo)):
            label = joined(algo if learners[1:] or not points[1:] else "", describe_point(study, point, points))
            look = look_of(study, algo, learners, number, len(points))
            curves.append(replace(_series(label, runs, measure, study.constrained), look=look))
            footnotes[label] = study.notes([point], algo)
    name, level = reference_for(study, points, learners, measure)
    levels = [Series(name, (), [level], is_reference=True)]
    for algo in baselines if measure != "earned" else ():
        if len({study.keys(point, algo) for point in points}) == 1:  # the same runs, whatever the point
            value, error = mean_as_drawn(study, points[0], algo, measure)
            look = look_of(study, algo, baselines, 0, 1)
            levels.append(Series(algo, (), [value], [error] * 2, look=look, is_level=True))
            notes = [*study.notes(points, algo), *measures.breaches(study.records(points[0], algo))]
            footnotes[algo] = notes if math.isfinite(value) else []
    y_label = _LABELS[measure] if measure in ("gap", "earned") else measure_label(study, measure)
    return replace(_chart(curves, levels, measure, y_label), footnotes=footnotes, sign=sign_of(study, measure))


def learning_curves(study: StudyResult, points: Sequence[int], algos: Sequence[str], measure: str) -> Charts:
    learners = [
        algo for algo in algos if any(record["curve"] for point in points for record in study.records(point, algo))
    ]
    if not learners:
        has_learner = any(study.contenders[algo]["role"] == "learner" for algo in algos)
        raise Unsuited(
            f"this study has no learning curves; they need {'`curves=True`' if has_learner else 'a learner'}"
        )
    baselines = [algo for algo in algos if algo not in learners]
    points = [point for point in points if any(study.records(point, algo) for algo in learners)]
    if len(points) * len(learners) <= MOST_SERIES:
        return {"": _study_chart(study, points, learners, baselines, measure)}
    titles = {describe_point(study, point, points): point for point in points}
    return {
        title: replace(_study_chart(study, [point], learners, baselines, measure), title=title)
        for title, point in titles.items()
    }
