"""The tables and figures that go from a study into a paper."""

import csv
import json
import math
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import mdpkit
from mdpkit.errors import UsageError
from mdpkit.evaluation.footnotes import BREAKS, MAY_BREAK
from mdpkit.figures.charts import Lines, Series
from mdpkit.figures.output import render
from mdpkit.figures.tables import Uncertain, evenly
from mdpkit.solvers import registry
from mdpkit.solvers.citations import citation_of, sources_of
from mdpkit.studies.results.curves import _series, run_curve
from mdpkit.studies.results.differences import holm, samples_needed
from mdpkit.studies.results.methods import _mixing
from mdpkit.studies.results.study_charts import comparison
from mdpkit.studies.results.summaries import gaps, term_columns

LINK = """model link
param budget = 150 mW      "the budget & 100% of it"
param eta_1 = 0.3
param half = budget / 2
param thirds[i in 1..2] = i / 3
param layout ~ Uniform(0, 1)
state good: bool ~ Bernoulli(0.5)
next good ~ Bernoulli(0.5)
action p: {0 mW, 200 mW}
reward rate = (p > 0 mW) * (if good then 1 else eta_1)
metric power = p
metric energy = p * 2 s
constraint power <= budget per step
objective total horizon 4
policy always { p = 200 mW }  "sends in every slot"
policy when_good { p = if good then 200 mW else 0 mW }
"""
SWARM = """param N = 2
state u[1..2]: real = 0
state x[k in 1..N, i in 1..2]: real = k
state wait: real ~ Exponential(mean=1)
next u[i] = u[i] + i
next x[k, i] = x[k, i] + k * i
next wait ~ Exponential(mean=1)
reward = 0
objective total horizon 3
"""
GUESS = "param n = 2\naction a: 1..4\nreward = 10 - (a - n)^2\nobjective discounted 0.5\npolicy one { a = 1 }"


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def compared(folder):
    algos = ["qlearning", mdpkit.Contender("qlearning", "bold", {"epsilon": 0.9}), "always", "when_good"]
    options = {"checkpoints": 3}
    return mdpkit.compare(mdpkit.loads(LINK), algos, seeds=3, steps=300, options=options, workers=1, out=folder)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return compared(tmp_path_factory.mktemp("compared"))


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    over = {"budget": "100 mW, 200 mW"}
    folder = tmp_path_factory.mktemp("swept")
    return mdpkit.sweep(mdpkit.loads(LINK), over, "always,when_good", seeds=1, workers=1, out=folder)


def test_a_constrained_term_is_shown_as_its_bound_is_written(study, sweep):
    latex = (study.folder / "results.tex").read_text()
    assert r"power per step \ensuremath{\leq} 150 mW" in latex and "energy (J)" in latex
    assert re.search(r"when\\_good & .* & \$100(\.0+)?\$ &", latex)
    row = rows_of(study.folder / "results.csv")[3]
    assert float(row["power per step against its upper bound"]) == pytest.approx(0.1)
    assert (float(row["power"]), float(row["power upper bound"])) == pytest.approx((0.4, 0.15))
    (shown,) = json.loads((study.folder / "results.json").read_text())["rows"][3]["constraints"]
    assert (shown["constraint"], shown["term"]) == ("power per step ≤ 150 mW", "power")
    assert (shown["value"], shown["error"], shown["bound"]) == pytest.approx((0.1, 0, 0.15), abs=1e-9)
    assert r"$200$ (\ensuremath{\leq} 100)" in (sweep.folder / "constraints.tex").read_text()
    axes = mdpkit.plot(sweep, of="power")[0].axes[0]
    assert axes.get_ylabel() == "power per step (mW)"
    assert [list(line.get_ydata()) for line in axes.lines if line.get_color() == "black"] == [[100, 200]]


def test_an_array_s_constraint_is_shown_by_its_worst_element():
    text = """param most[1..2] = [4, 1]\naction a: bool\nreward = a\nmetric load[i in 1..2] = 3 / i^2
    constraint load <= most\nobjective average"""
    found = mdpkit.compare(mdpkit.loads(text, most=[5, 1]), "random", seeds=1, workers=1)
    assert found.usage(0, "random", *found.constrained)[::2] == pytest.approx((0.75, 1))


def test_the_best_that_keeps_the_constraint_is_bold(sweep):
    lines = [line.split(" & ") for line in (sweep.folder / "results.tex").read_text().splitlines() if line[0] == "$"]
    assert [["boldmath" in cell for cell in line[1:3]] for line in lines] == [[False, True], [True, False]]


def test_a_table_has_no_empty_column(tmp_path):
    mdpkit.compare(mdpkit.loads(SWARM), "random", seeds=1, workers=1, out=tmp_path)
    assert "gap" not in (tmp_path / "results.tex").read_text() and not (tmp_path / "differences.csv").exists()


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        ([(9.6312, 0.2), (10.92, 1.4), (9.4661, 0.024)], ["9.63 ± 0.20", "10.92 ± 1.40", "9.47 ± 0.02"]),
        ([(2.5, 0), (10, 0), (0.125, 0)], ["2.500", "10.000", "0.125"]),
        ([(5000, 120), (9.6312, 0.05), (4000, 90)], ["5000 ± 120", "9.63 ± 0.05", "4000.0 ± 90.0"]),
        ([(12, 0), (11.999996, 1.7e-5), (12.01314, 0.066301)], ["12.000", "12.000 ± 0.001", "12.013 ± 0.066"]),
        ([(3.14e-9, 2e-11), (math.nan, 0)], ["3.140e-09 ± 2.0e-11", "none"]),
    ],
)
def test_a_column_has_even_digits(cells, texts):
    found = evenly({at: Uncertain(*cell) for at, cell in enumerate(cells)})
    assert [" ± ".join(cell.texts) for cell in found.values()] == texts


def test_holm_s_correction():
    found = holm([0.01, math.nan, 0.04, 0.03, 0.005])
    np.testing.assert_allclose(found, [0.03, math.nan, 0.06, 0.06, 0.02])


@pytest.mark.parametrize("effect", [0.2, 0.5, 1.0])
def test_the_seeds_needed_give_a_t_test_its_power(effect):
    def power(count):
        return stats.nct.sf(stats.t.ppf(0.975, count - 1), count - 1, effect * math.sqrt(count))

    needed = samples_needed(-3 * effect, 3)
    assert power(needed - 2) < 0.8 < power(needed + 1)


def test_a_sweep_shows_its_paired_differences(cli, tmp_path):
    flags = "--over", "fire=0.1,0.4", "--algo", "qlearning,sarsa,vi", "--seeds", 4, "--steps", 30, "--workers", 1
    shown = cli("sweep", "forest", *flags, "--out", tmp_path).out
    found = mdpkit.StudyResult.open(tmp_path)
    rows = rows_of(tmp_path / "differences.csv")
    assert [float(row["difference"]) for row in rows] == [each.value for each in found.differences]
    paired = stats.ttest_rel(found.rows[0].values, found.rows[1].values)
    assert float(rows[0]["p"]) == pytest.approx(paired.pvalue, rel=1e-4)
    assert [float(row["p_holm"]) for row in rows] == pytest.approx(holm([float(row["p"]) for row in rows]))
    is_open = [float(row["low"]) < 0 < float(row["high"]) for row in rows]
    assert is_open == [bool(row["seeds_needed"]) for row in rows] and any(is_open)
    assert "minus the best" in shown and re.search(r"± [\d.]+ \(about \d+ seeds\)", shown)


def test_the_methods_and_the_parameters(study, sweep):
    methods = (study.folder / "methods.tex").read_text()
    assert "Watkins and Dayan, ``Q-Learning''" in methods and "steps = 300," in methods
    assert "discount = 1," in methods and "epsilon = 0.9," in methods
    assert "Uses simulator control" in methods and "sends in every slot" in methods
    assert methods.count("with Lagrange multipliers") == 2
    _, policy = study.policy("qlearning")
    assert study.records(0, "qlearning")[0]["mixed_policies"] == len(getattr(policy, "policies", [policy]))
    parameters = (study.folder / "parameters.tex").read_text()
    assert r"$\mathrm{budget}$ & $150$ & mW & the budget \& 100\% of it" in parameters
    assert r"${\eta}_{1}$ & $0.3$" in parameters and r"\sim \mathrm{Uniform}(0, 1)" in parameters
    assert "0.333333, " in parameters and "0.666667" in parameters
    swept = (sweep.folder / "parameters.tex").read_text()
    assert "& 100 mW, 200 mW &" in swept and "& varies with budget &" in swept


@pytest.mark.parametrize(
    ("sizes", "words"),
    [([1, 1], "a single one"), ([2, 1, 3], "of 2 to 3 that it met while learning, in 2 of 3 runs"), ([0], "may be")],
)
def test_the_methods_say_whether_a_policy_is_a_mixture(sizes, words):
    assert words in _mixing([{"mixed_policies": size} if size else {} for size in sizes])


@pytest.fixture
def uneven(study):
    """Only two runs of `bold` finished. Their values are 1 and 2, and the first has no `energy`."""
    found = mdpkit.StudyResult.open(study.folder)
    for record, value in zip(found.records(0, "bold"), (1.0, 2.0), strict=False):
        record |= {"value": value, "gap": value / 100}
    found.records(0, "bold")[0]["terms"]["energy"] = None
    del found._done[found.keys(0, "bold")[2]]
    return found


def test_the_runs_set_the_limits_and_a_wide_interval_is_clipped(uneven):
    chart = comparison(uneven, [0], ["bold"], "gap")[""]
    assert render(chart, []).axes[0].get_xlim() == pytest.approx((0.0075, 0.0225))
    band = Lines(series=[Series("a", [0, 1], [1, 2], [7, 7], runs=[0.5, 2.5])], style="bands")
    assert render(band, []).axes[0].get_ylim() == (0, 3)


def test_a_gap_has_its_interval_and_a_missing_number_its_reason(uneven):
    assert gaps(uneven)[0, "bold"].texts == ["1.50", "6.35"]
    assert uneven.gap_text(0, uneven.rows[1]) == "1.5 ± 6.4%"
    assert term_columns(uneven)["energy (J)"][0, "bold"].note == "no energy in 1 of 2 runs"
    assert "not shown: no energy in 1 of 2 runs" in comparison(uneven, [0], ["bold"], "energy")[""].footnotes["bold"]


def options_in_methods(folder, text, algos, **settings):
    mdpkit.compare(mdpkit.loads(text), algos, seeds=1, workers=1, curves=False, out=folder, **settings)
    methods = (folder / "methods.tex").read_text().replace(r"\_", "_")
    return dict(re.findall(r"item\[\{(.*?)\}\].*?Options: (.*?)\.(?:\\par|\n)", methods, re.DOTALL)), methods


def test_the_methods_leave_no_option_on_auto(tmp_path):
    warm = mdpkit.Contender("sarsa", "warm", {"choice": "boltzmann", "learning_rate": 0.1, "epsilon_decay": 0.5})
    beta = mdpkit.Contender("de-sarsa", "beta", {"gaussian": False})
    found, methods = options_in_methods(tmp_path, GUESS, ["exact", "mpc", "sarsa", warm, beta], steps=100)
    assert "auto" not in methods and "terminal_value = none" in found["mpc"]
    assert "rate_boost = 15," in found["sarsa"] and "detours = falling from 1 to 0.2," in found["sarsa"]
    assert "temperature_end = 0.01 of that," in found["warm"] and "rate_boost = none," in found["warm"]
    assert all(text in found["beta"] for text in ("choice = thompson-beta,", "gate_scale = 400,", "floor = 0.01,"))


@pytest.mark.parametrize(
    ("action", "algos"), [("0..1", "ddqn,drqn,transfer-dqn"), ("real[0, 1]", "ppo,sac,ddpg,pathwise,vine")]
)
def test_the_methods_leave_no_deep_learner_s_option_on_auto(tmp_path, action, algos):
    text = f"state x: real = 0\nnext x = a\naction a: {action}\nreward = x\nobjective total horizon 2"
    found, methods = options_in_methods(tmp_path, text, algos, steps=200, eval_steps=64)
    assert list(found) == algos.split(",") and "auto" not in methods


def test_every_algorithm_cites_a_source_that_the_manual_lists():
    references = (Path(__file__).parents[2] / "docs" / "references.md").read_text("utf-8")
    for name in registry.SOLVERS:
        assert citation_of(registry.solver_class(name)), name
        assert all(source in references for source in sources_of(name)), name


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_all_the_latex_compiles(study, sweep, tmp_path):
    files = [path for each in (study, sweep) for path in each.files if path.suffix == ".tex"]
    assert len(files) == 11
    body = "\n\n".join(path.read_text() for path in files)
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b"", check=True)


def test_an_edited_table_or_figure_is_kept_when_it_is_written_again(study, tmp_path):
    folder = shutil.copytree(study.folder, tmp_path / "copy")
    (folder / "figures" / "notes.txt").write_text("mine")
    compared(folder)
    assert not (folder / "earlier").exists()
    for name in ("results.tex", "figures/compare.pdf"):
        (folder / name).write_text("edited")
    with pytest.warns(UserWarning, match="results.tex had been edited"):
        compared(folder)
    assert (folder / "results.tex").read_text() == (study.folder / "results.tex").read_text()
    assert {(folder / "earlier/1" / name).read_text() for name in ("results.tex", "figures/compare.pdf")} == {"edited"}
    assert mdpkit.StudyResult.open(folder / "earlier/1").rows[0].value == study.rows[0].value


def legend(figure):
    (shown,) = figure.legends
    pairs = zip(shown.get_texts(), shown.legend_handles, strict=True)
    return {text.get_text().split()[0]: (line.get_color(), line.get_marker()) for text, line in pairs}


def test_an_algorithm_keeps_its_look_and_baselines_cross_the_curves(study):
    (curves,) = mdpkit.plot(study, "curves", algos="bold,when_good")
    (shares,) = mdpkit.plot(study, "distribution", steps=4)
    assert {"bold", "when_good"} <= legend(curves).keys()
    assert all(legend(curves)[name] == legend(shares)[name] for name in ("bold", "when_good"))
    assert curves.axes[0].get_ylabel() == "total reward"
    rows = rows_of(study.folder / "figures" / "curves_power.csv")
    levels = {row["series"]: float(row["power per step (mW)"]) for row in rows}
    assert [levels[name] for name in ("always", "when_good", "upper bound")] == pytest.approx([200, 100, 150])
    assert {row["series"] for row in rows if BREAKS in row["footnotes"]} == {"always"}
    assert "always [†]" in [text.get_text() for text in shares.legends[0].get_texts()]


def run_with_curve(first_step, powers):
    """Its last policy keeps the bound of 1."""
    curve = [
        {"steps": first_step + 100 * at, "value": 10.0 * at, "error": 0.5, "constraints": [power]}
        for at, power in enumerate([*powers, 0.95])
    ]
    bound = {"constraint": "power <= 1", "value": 0.95, "error": 0.02, "bound": 1, "holds": True}
    rest = {"algo": "a", "optimum": None, "optimum_kind": None, "error": 0.1}
    return {"curve": curve, "constraints": [bound], **rest}


def test_a_mean_curve_keeps_its_first_point():
    early, late = run_with_curve(100, [0]), run_with_curve(110, [0])
    late["curve"][-1]["steps"] = 200
    found = _series("", [[early, late]], "value", [])
    assert (found.x, found.y) == ([110, 200], pytest.approx([0.5, 10]))


def test_a_run_s_curve_has_its_errors_and_marks_the_checkpoints_that_overspend():
    rows = run_curve(run_with_curve(100, [0.5, 1.05, 1.2]), "value")[""].table().rows
    assert [row[3:] for row in rows] == [(0.5, note) for note in ("", MAY_BREAK, BREAKS, "")]


@pytest.mark.parametrize(("sign", "drawn"), [(1, [90]), (-1, [-70]), (0, [])])
def test_a_baseline_that_is_far_worse_is_left_to_the_legend(sign, drawn):
    levels = [Series(f"b{level}", [0, 1], [level] * 2, is_level=True) for level in (90, -70)]
    figure = render(Lines(series=[Series("curve", [0, 1], [9, 10]), *levels], sign=sign), [])
    assert [line.get_ydata()[0] for line in figure.axes[0].lines[1:] if len(line.get_ydata())] == drawn
    assert sum("(at " in text.get_text() for text in figure.legends[0].get_texts()) == 2 - len(drawn)


def test_scales_limits_and_names(sweep, cli, tmp_path):
    names = {"always": "Always on", "budget": "P"}
    (figure,) = mdpkit.plot(sweep, "sweep", log_x=True, log_y=True, y_limits=(1, None), x_limits="50,400", rename=names)
    axes = figure.axes[0]
    assert (axes.get_xscale(), axes.get_yscale(), axes.get_xlim(), axes.get_ylim()[0]) == ("log", "log", (50, 400), 1)
    assert axes.get_xlabel() == "P (mW)" and "Always" in legend(figure)
    for flags, words in {
        ("--rename", "way=x"): "no label of the figure has `way`",
        ("--y-limits", "3,1"): "`--y-limits` takes two numbers",
        ("--log-y", "--y-limits", "0,1"): "must be above 0",
        ("--kind", "compare", "--log-y"): "names or cells along y",
        ("--kind", "generalisation"): "`--train`",
    }.items():
        outcome = cli("plot", sweep.folder, *flags, "--out", tmp_path)
        assert outcome.code and words in outcome.err and not list(tmp_path.iterdir())


def test_a_tail_is_kept_down_to_single_samples():
    result = mdpkit.loads(SWARM).simulate(steps=3)
    line = mdpkit.plot(result, "ccdf", of="wait", steps=500)[0].axes[0].lines[0]
    x, above = line.get_data()
    assert above[-2] == 1 / 32_000 and len(x) < 400
    np.testing.assert_allclose(above[above > 2e-3], np.exp(-x[above > 2e-3]), rtol=0.3)


def test_a_path_has_the_tracks_of_other_things(tmp_path):
    result = mdpkit.loads(SWARM).simulate(steps=3)
    paths = mdpkit.plot(result, "path", tmp_path, x="u[1],x[:, 1]", y="u[2],x[:, 2]")
    drawn = [(row["series"], float(row["u[1]"]), float(row["u[2]"])) for row in rows_of(paths[2])]
    assert drawn[3:] == [(f"x[{k}, 1]", k + k * t, k + 2 * k * t) for k in (1, 2) for t in range(3)]
    circled = mdpkit.plot(result, "path", tmp_path, x="u[1]", y="u[2]", circles="x[:, 1],x[:, 2],1")
    assert [row["series"] for row in rows_of(circled[2])[3:]] == [name for name, *_ in drawn[3:]] + ["circle"] * 2
    with pytest.raises(UsageError, match="as many quantities"):
        mdpkit.plot(result, "path", x="u[1],x[:, 1]", y="u[2]")


def test_generalisation_sets_each_size_learnt_on_against_each_scored_on(tmp_path):
    found = mdpkit.sweep(mdpkit.loads(GUESS), {"n": [1, 2, 4]}, "vi,one", train={"n": "2,4"}, seeds=1, workers=1)
    rows = rows_of(mdpkit.plot(found, "generalisation", tmp_path)[2])
    drawn = {(row["learnt on n"], int(row["scored on n"])): float(row["discounted reward"]) for row in rows}
    expected = {(at, n): 2 * (10 - (int(at or 1) - n) ** 2) for at in ("2", "4", "") for n in (1, 2, 4)}
    assert drawn == pytest.approx(expected)
    assert not any("trained" in note for note in found.row_notes(0, "vi, learnt on n = 2"))
    one = mdpkit.sweep(mdpkit.loads(GUESS), {"n": [1]}, "vi,one", train={"n": 2}, seeds=1, workers=1)
    assert [one.row_notes(0, algo)[-1:] for algo in one.algos] == [["trained with n = 2"], []]


@pytest.mark.parametrize("algo", ["ddqn", "ppo", "td3"])
def test_a_learner_says_what_its_automatic_options_came_to(algo):
    action = "0..1" if algo == "ddqn" else "real[0, 1]"
    text = f"state x: real = 0\nnext x = a\naction a: {action}\nreward = x\nobjective total horizon 2"
    model = mdpkit.loads(text)
    first = model.solve(algo, steps=64, eval_steps=64, checkpoints=0)
    numbers = {name: value for name, value in first.chosen.items() if not isinstance(value, str)}
    assert {"batch", "envs", "hidden", "discount"} <= numbers.keys() and "rising to" in first.chosen["learning_rate"]
    assert model.solve(algo, steps=64, eval_steps=64, checkpoints=0, **numbers).value == first.value
