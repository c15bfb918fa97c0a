"""A result, for a person to read."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from mdpkit._support import units
from mdpkit._support.formatting import joined, number, percent, with_error
from mdpkit._support.progress import OutOfTime, reporting, time_limit
from mdpkit.cli.common import console, progress_display
from mdpkit.cli.layout import facts, heading, section, table
from mdpkit.evaluation.footnotes import explained, extensions_in, plan_notes
from mdpkit.evaluation.results import Result
from mdpkit.evaluation.summary import Summary
from mdpkit.ir.types import show_number
from mdpkit.runtime.batches import evenly_chosen
from mdpkit.runtime.index_tables import IndexTable
from mdpkit.studies.results.constrained import Constrained

_OWN_POLICY_NOTES = {
    "is_better": "better than the learnt policy",
    "breaks_constraint": "breaks a constraint",
    "reads_hidden_state": "reads hidden state",
}
_METHODS = {
    "exact": "exact, with a proven bound",
    "quadrature": "by quadrature",
    "simulation": "simulated, 95% interval",
}
_OPTIMA = {
    "grid": "of the grid that `bins` gives",
    "beliefs": "a bound, from the search on beliefs",
    "fully observed": "a bound: the optimum with the whole state seen",
    "relaxation": "a bound: the `require` is kept only on average",
    "centralised": "centralised: one chooser for all agents",
}
_SHOWN_ELEMENTS = 12
_SHOWN_LEARNERS = 16
_SHOWN_FAMILIES = 3
_SHOWN_PARTS = 4
_SECONDS_FOR_A_SUMMARY = 1.0


def show_result(result: Result, with_curve: bool) -> None:
    out = console()
    model = result.problem.model
    heading(out, model.name, model.description)
    section(out, facts(_headline(result)))
    if model.terms:
        section(out, _terms(result))
    if result.report_notes:
        section(out, facts(list(result.report_notes.items())))
    if result.learners:
        section(out, _learners(result))
    if result.constraints:
        section(out, _constraints(result))
    if result.extras.get("best"):
        section(out, best_state(result))
    if with_curve and result.curve:
        section(out, curve_table(result))
    if families := result.policy.index_tables():
        _show_indices(out, result, families)
    else:
        _show_summary(out, _summary(result))
    if rows := result.extras.get("sensitivity"):
        section(out, _sensitivities(rows))
    elif rows is not None:
        out.print("\n  The model has no real param to take a derivative in.")


def _summary(result: Result) -> Summary:
    """It takes a sample of steps, for which there is little time after Ctrl-C."""
    limit = time_limit(_SECONDS_FOR_A_SUMMARY, after_interrupt=True)
    with progress_display("describing the policy"), reporting() as stop, suppress(OutOfTime), limit:
        if result.is_interrupted:
            stop.set()
        return result.summary
    return Summary()


def _show_summary(out: Console, summary: Summary) -> None:
    if summary.shape or summary.rules:
        out.print()
    for line in summary.shape:
        out.print(f"  {line}")
    if summary.rules:
        rules = table("when", "the policy takes", *([] if summary.agreement is None else ["of steps"]), right=(2,))
        for rule in summary.rules:
            rules.add_row(rule.when, rule.action, *([] if rule.share is None else [f"{rule.share:.1%}"]))
        out.print(Padding(rules, (0, 0, 0, 2), expand=False))
    if summary.agreement is not None:
        out.print(f"  These rules match {summary.agreement:.1%} of a sample of steps.", style="dim")


def _show_indices(out: Console, result: Result, families: list[IndexTable]) -> None:
    for family in families[:_SHOWN_FAMILIES]:
        parts = evenly_chosen(len(family.parts), _SHOWN_PARTS)
        count = family.indices.shape[1]
        shown = table("Whittle index", *(family.parts[part] for part in parts), right=tuple(range(1, len(parts) + 1)))
        for state in sorted({*range(min(count, 4)), *evenly_chosen(count, 5)}):
            cells = (number(index, 5).replace("none", "") for index in family.indices[parts, state].tolist())
            shown.add_row(family.state_label(state), *cells)
        section(out, shown)
    verdict = "Every part is indexable." if result.extras.get("indexable", True) else "The model is not indexable."
    out.print(f"  {verdict} `result.indices()` lists all the indices.", style="dim")


def _one_unit(unit: str, value: float) -> tuple[float, str]:
    """Its size in SI units, which for a decibel depends on the value, and the words for a rate in it."""
    if units.is_level(unit):
        return value * math.log(10) / 10, " per dB"
    return (1 / units.from_si(1.0, unit), f" per {unit}") if unit else (1.0, "")


def _sensitivities(rows: list[dict[str, Any]]) -> Table:
    """Each derivative is for one of the param's own units."""
    shown = table("param", "is", "the value's derivative", "for 1% more", right=(1, 2, 3))
    for row in rows:
        unit = row["unit"]
        value = units.show(row["value"], unit, 6)
        if math.isnan(row["derivative"]):
            shown.add_row(row["param"], value, f"none: {row['note']}")
            continue
        size, per = _one_unit(unit, row["value"])
        derivative = size * row["derivative"]
        error = abs(size) * row["error"]
        text = (
            with_error(derivative, error)
            if error > 0.02 * abs(derivative) > 0 or row["note"]
            else number(derivative, 4)
        )
        shown.add_row(
            row["param"],
            value,
            joined(text + per, row["note"]),
            "" if math.isnan(row["elasticity"]) else f"{row['elasticity']:+.3g}%",
        )
    return shown


def advantages(uses: list[str], runs: Sequence[Result]) -> list[tuple[str, str]]:
    """What a table of several algorithms has in its footnotes."""
    rows = [("" if at else "uses", f"{use}: {explained(use)}") for at, use in enumerate(uses)]
    if sizes := runs[0].extras.get("planning"):
        rows.append(("plans", ", ".join(f"{name} {size}" for name, size in sizes.items() if name != "note")))
    rows += [("", note) for note in plan_notes(run.extras for run in runs)]
    extensions = extensions_in(run.extras for run in runs)
    if count := sum(bool(run.extras.get("training", {}).get("stochastic")) for run in runs):
        rows.append(("policy", "stochastic" + f", in {count} of {len(runs)} runs" * (count < len(runs))))
    if mixtures := [run.policy for run in runs if len(run.policy.mixture_weights()) > 1]:
        drawn = f"one is drawn {'for each episode' if mixtures[0].episode_mixture() else 'at each step'}"
        weights = ", ".join(number(weight, 2) for weight in mixtures[0].mixture_weights())
        which = f"with weights {weights}" if len(runs) == 1 else f"in {len(mixtures)} of {len(runs)} runs"
        rows.append(("mixture", f"of several policies, {which}; {drawn}"))
    return rows + [("extensions", ", ".join(extensions))] * bool(extensions)


def _own_policies(rows: dict[str, dict[str, Any]]) -> list[tuple[str, str | Text]]:
    shown: list[tuple[str, str | Text]] = []
    for name, row in rows.items():
        notes = [note for key, note in _OWN_POLICY_NOTES.items() if row.get(key)]
        value = row.get("failure") or with_error(row["value"], row["error"])
        text = f"{name}: {value}" + f"  ({'; '.join(notes)})" * bool(notes)
        shown.append(("" if shown else "policies", Text(text, style="bold" if row.get("is_better") else "")))
    return shown


def _headline(result: Result) -> list[tuple[str, str | Text]]:
    run = [result.algo, *[f"seed {result.seed}"] * bool(result.steps)]
    if result.steps and "sample" not in result.extras:  # the sample of `simulate` has no bearing on what is shown
        run.append(f"{result.steps:,} steps of learning")
    run += [f"{result.states:,} states"] if result.states else []
    method = _METHODS[result.method]
    if result.method == "simulation":
        method += f", from {result.score.simulated_steps:,} steps"
    if result.score.failure and math.isnan(result.value):
        method = "no time was left to score it" if result.is_interrupted else "see the error below"
    rows: list[tuple[str, str | Text]] = [
        ("run", ", ".join(run) + (" (interrupted: this is the policy so far)" if result.is_interrupted else "")),
        *([("chosen", f"in place of exact: {reason}")] if (reason := result.extras.get("chosen_because")) else []),
        *advantages(result.uses, [result]),
        ("objective", str(result.problem.model.objective)),
        ("value", Text.assemble((with_error(result.value, result.error), "bold"), f"  ({method})")),
        *_own_policies(result.extras.get("own_policies", {})),
    ]
    if result.optimum is None:
        reason = "not sought" if result.is_interrupted else "unknown: the model has no table within the size limit"
        rows.append(("optimum", reason))
    else:
        kinds = [
            _OPTIMA[kind] for kind in (*(result.optimum_kind or "").split(", "), result.bounded_by) if kind in _OPTIMA
        ]
        kinds += ["for a policy that sees only the observations"] * result.knows_more_than_the_optimum
        digits = 10 if result.method == "exact" else 6
        if result.bounds and 0 < result.optimum_error < abs(result.optimum):
            digits = min(digits, math.ceil(math.log10(abs(result.optimum) / result.optimum_error)))
        rows.append(("optimum", number(result.optimum, digits) + (f"  ({', '.join(kinds)})" if kinds else "")))
        if result.bounds and result.bounded_by == "beliefs":
            rows.append(("bounds", " to ".join(number(end) for end in result.bounds)))
        rows.append(("gap", _gap(result)))
    return [*rows, timings(result.seconds)]


def timings(seconds: dict[str, float]) -> tuple[str, str]:
    return "seconds", ", ".join(f"{phase} {spent:.2f}" for phase, spent in seconds.items())


def _gap(result: Result) -> Text:
    if result.knows_more_than_the_optimum:
        return Text("none: the policy is given more than the optimum allows for")
    if result.gap is None or not result.optimum:
        if result.breaks_constraint:
            return Text("none: a constraint is broken")
        return Text("none: the optimum is 0" if math.isfinite(result.value) else "none")
    margin = f" ± {100 * result.error / abs(result.optimum):.2g}%" if result.method == "simulation" else ""
    is_bound = bool(result.bounded_by) and not (result.problem.model.has_bins or result.reads_hidden_state)
    is_undecided = any(constraint.holds is None for constraint in result.constraints)
    return Text.assemble(
        "at most " * is_bound,
        (percent(result.gap) + margin, "bold"),
        "  (with the whole state seen)" * result.reads_hidden_state,
        "  (if the constraints hold)" * is_undecided,
    )


def _terms(result: Result) -> Table:
    model = result.problem.model
    is_average = result.problem.model.objective.is_long_run
    shown = table("term", "", *([] if is_average else [model.objective.criterion.name]), "per step", right=(2, 3))

    def add(name: str, kind: str, total: float, error: float) -> None:
        totals = [] if is_average else [result.shown(total, error)]
        shown.add_row(name, kind, *totals, result.shown_per_step(total, error))

    for term in model.terms:
        add(term.name, term.keyword, result.terms[term.name], result.term_errors[term.name])
        if term.node.axes and term.node.size <= _SHOWN_ELEMENTS:
            columns = model.columns_of(term.name)
            for name, error in zip(model.columns[columns], result.score.column_errors[columns], strict=True):
                add(f"  {name}", "", result.elements[name], error)
    for name, value in result.reports.items():
        shown.add_row(name, "report", result.shown(value, result.report_errors[name]))
    return shown


def _learners(result: Result) -> Table:
    shown = table("learner", "agents", "each agent earns", "per step", right=(1, 2, 3))
    learners = list(result.learners)
    half = _SHOWN_LEARNERS // 4
    if len(learners) > _SHOWN_LEARNERS:
        ranked = sorted(learners, key=lambda learner: -learner.value)
        learners = ranked[:half] + ranked[-half:]
        shown.caption = f"the best and the worst of {len(ranked):,}"
    for scored in learners:
        value = with_error(scored.value, scored.error) if result.method == "simulation" else number(scored.value)
        shown.add_row(scored.name, f"{scored.agents:,}", value, number(scored.per_step, 4))
    return shown


def _constraints(result: Result) -> Table:
    is_learnt = result.constraints[0].learnt_price is not None
    shown = table("constraint", "value", "", "price", *["learnt price"] * is_learnt, right=(1, 3, 4))
    bound_units = {rule.term: rule.unit for rule in result.problem.model.constraints}
    for constraint in result.constraints:
        written = Constrained.of(asdict(constraint), bound_units)
        bound = units.show(constraint.bound, written.unit, 6)
        size, per = _one_unit(written.unit, constraint.bound)
        prices = [(constraint.price, 6), *[(constraint.learnt_price, 3)] * is_learnt]
        shown.add_row(
            constraint.constraint.replace(f"= {constraint.bound:.6g}", f"= {bound}"),
            f"{result.shown(*written.in_unit(constraint.value, constraint.error))} {written.unit}".rstrip(),
            constraint.verdict,
            *("none" if price is None else number(size * price, digits) + per for price, digits in prices),
        )
    return shown


def best_state(result: Result) -> Table:
    best = result.extras["best"]
    state = ", ".join(f"{name} = {_shown_value(value)}" for name, value in best["state"].items())
    terms = ", ".join(f"{name} {number(value)}" for name, value in best["terms"].items())
    found = f"seed {result.seed}, within {best['steps']:,} steps"
    return facts(
        [("best state visited", state), ("its payoff", f"{number(best['payoff'])}  ({terms})"), ("found", found)]
    )


def _shown_value(value: list | str | float) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown_value, value))}]"
    return value if isinstance(value, str) else show_number(value, 6)


def curve_table(result: Result) -> Table:
    shown = table("steps", "value, without exploration", "gap", "earned per step", right=(0, 1, 2, 3))
    for point in result.curve:
        value = with_error(point.value, point.error) if result.method == "simulation" else number(point.value)
        shown.add_row(f"{point.steps:,}", value, percent(point.gap), number(point.earned, 4))
    return shown
