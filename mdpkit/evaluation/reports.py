"""A model's reports, which are formulas of its terms' values and of quantiles."""

import math

import numpy as np

from mdpkit.evaluation.score import Score
from mdpkit.ir.analysis.interpreter import Fault, Interpreter, element_names
from mdpkit.ir.model import Model

_MOST_ELEMENTS = 16  # of a term whose elements are moved one at a time


def _inputs(model: Model, score: Score) -> dict[str, np.ndarray]:
    """What reports read, by name: the elements' values, and then their errors."""
    both = np.array([score.columns, score.column_errors])
    unknown = {each.variable.name: np.full((2, len(each.levels)), np.nan) for each in model.quantiles}
    return {term.name: both[:, model.columns_of(term.name)] for term in model.terms} | unknown | score.quantiles


def report_values(model: Model, score: Score) -> dict[str, float]:
    """NaN where a report has no value."""
    return _values(model, {name: values for name, (values, _) in _inputs(model, score).items()})


def report_notes(model: Model, score: Score, is_interrupted: bool) -> dict[str, str]:
    """Why a report lacks a value or a finite error, where a quantile is the cause."""
    inputs = _inputs(model, score)
    return {
        report.name: _why_not_found(score, is_interrupted, np.isnan(inputs[name][0]).any())
        for report in model.reports
        for name in (quantile.variable.name for quantile in model.quantiles if quantile.variable in report.node.inputs)
        if not np.isfinite(inputs[name]).all()
    }


def _why_not_found(score: Score, is_interrupted: bool, has_no_value: bool) -> str:
    if is_interrupted or score.failure:
        return f"no quantile is found {'in an interrupted run' if is_interrupted else 'for a policy with no value'}"
    if not 0 < score.steps < math.inf:
        return "a quantile needs a share of the steps, and the policy takes none or never ends"
    advice = "; try a larger `--eval-steps`" * (score.method == "simulation")
    if has_no_value:
        return f"the share of steps beyond the quantile did not settle, or never reached its level{advice}"
    return f"the share of steps beyond the quantile is too uncertain to bound it{advice}"


def _values(model: Model, given: dict[str, np.ndarray]) -> dict[str, float]:
    read = {leaf for report in model.reports for leaf in report.node.inputs}
    interpreter = Interpreter({leaf.name: given[leaf.name][... if leaf.axes else 0] for leaf in read})
    found: dict[str, float] = {}
    for report in model.reports:
        names = element_names(report.name, report.node.axes)
        try:
            values = interpreter.evaluate(report.node)
        except Fault:
            values = [math.nan] * len(names)
        found |= dict(zip(names, map(float, values if isinstance(values, list) else [values]), strict=True))
    return found


def report_errors(model: Model, score: Score) -> dict[str, float]:
    """Each report's error: the sum of its changes as each term or quantile in turn moves by its own error."""
    inputs = _inputs(model, score)
    given = {name: values for name, (values, _) in inputs.items()}
    values = _values(model, given)
    usual = np.array(list(values.values()))
    total = np.zeros(len(usual))
    for name in sorted({leaf.name for report in model.reports for leaf in report.node.inputs}):
        errors = inputs[name][1]
        for shift in np.diag(errors) if len(errors) <= _MOST_ELEMENTS else [errors]:
            with np.errstate(invalid="ignore"):
                ends = [list(_values(model, given | {name: given[name] + sign * shift}).values()) for sign in (-1, 1)]
                total += np.nan_to_num(np.abs(ends - usual), nan=np.inf, posinf=np.inf).max(axis=0)
    return dict(zip(values, total.tolist(), strict=True))
