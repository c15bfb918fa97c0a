"""The results of several seeds, for a person to read."""

from rich.text import Text

from mdpkit._support.formatting import number, percent, to_error, with_error
from mdpkit.cli.common import console
from mdpkit.cli.display import advantages, best_state, curve_table, timings
from mdpkit.cli.layout import facts, heading, section, table
from mdpkit.running.multi_seed import SeedResults


def show_seeds(results: SeedResults, with_curve: bool) -> None:
    out = console()
    runs = results.runs
    first = results.runs[0]
    model = first.problem.model
    note = " (interrupted: these are the policies so far)" * results.is_interrupted
    heading(out, model.name, model.description)
    value = Text.assemble((with_error(results.value, results.error), "bold"), "  (mean of the seeds, 95% interval)")
    rows: list[tuple[str, str | Text]] = [
        ("run", f"{first.algo}, seeds {first.seed} to {runs[-1].seed}{note}"),
        *advantages(results.uses, runs),
        ("objective", str(model.objective)),
        ("value", value),
    ]
    if first.optimum is not None:
        kind = "" if first.optimum_kind == "true" else f"  ({first.optimum_kind})"
        rows += [("optimum", number(first.optimum) + kind), ("gap", percent(results.gap))]
    section(out, facts([*rows, timings(results.seconds)]))

    names = list(results.terms)
    shown = table("seed", "value", "gap", "steps of learning", *names, right=tuple(range(4 + len(names))))
    for run in runs:
        figure = with_error(run.value, run.error) if run.method == "simulation" else number(run.value)
        terms = map(run.shown, run.terms.values(), run.term_errors.values())
        shown.add_row(str(run.seed), figure, percent(run.gap), f"{run.steps:,}", *terms)
    means = map(first.shown, results.terms.values(), results.term_errors.values())
    shown.add_row("mean", to_error(results.value, results.error), percent(results.gap), "", *means)
    section(out, shown)
    if searches := [run for run in runs if run.extras.get("best")]:
        section(out, best_state(max(searches, key=lambda run: run.extras["best"]["payoff"])))
    for run in runs if with_curve else ():
        if run.curve:
            section(out, facts([("seed", str(run.seed))]))
            section(out, curve_table(run))
