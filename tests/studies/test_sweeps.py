import csv
import math
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import mdpkit
from mdpkit.studies.planning.values import axis_of
from mdpkit.studies.results import estimates

RELAY = Path(__file__).parent / "stored" / "run_format_1" / "model" / "relay.mdp"
DRIFT = """param pull = 0.5
param level ~ Uniform(1, 2)
state x: real[0, 1] = 0
action a: {0, 1}
random u ~ Uniform(0, 1)
next x = u
reward = level * x + pull * a
objective discounted 0.5
policy low { a = 0 }
policy high { a = 1 }"""


def half_width(values):
    return stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


@pytest.mark.parametrize(
    ("text", "plain", "shown"),
    [
        ("0.1..0.9 step 0.4", [0.1, 0.5, 0.9], [0.1, 0.5, 0.9]),
        ("128,256, 512", [128, 256, 512], [128, 256, 512]),
        ("-10 dBm..10 dBm step 10 dB", [1e-4, 1e-3, 1e-2], [-10, 0, 10]),
        ("{500 uW, 1 mW}", [5e-4, 1e-3], [500, 1000]),
        ("1..2, 1/4", [1, 2, 0.25], [1, 2, 0.25]),
        ("true，false", [True, False], ["true", "false"]),
        ("[1, 2],[3, 4]", ["[1, 2]", "[3, 4]"], ["[1, 2]", "[3, 4]"]),
        (np.array([1, 2]), [1, 2], [1, 2]),
    ],
)
def test_values_are_read_as_the_language_reads_them(text, plain, shown):
    axis = axis_of("x", text)
    assert [value.plain for value in axis.values] == plain
    assert list(map(axis.shown, axis.values)) == shown


def test_a_sweep_gives_what_each_solve_gives(cli):
    found = cli(
        "sweep", RELAY, "--over", "price=0.1,0.3", "--algo", "Q-learning,exact,eager", "--seeds", 3, "--steps", 200,
        "--workers", 1, "--json",
    ).json  # fmt: skip
    assert [(row["params"], row["algo"], row["runs"]) for row in found["rows"][:4]] == [
        ({"price": 0.1}, "Q-learning", 3),
        ({"price": 0.1}, "exact", 3),
        ({"price": 0.1}, "eager", 3),
        ({"price": 0.3}, "Q-learning", 3),
    ]
    model, (learnt, exact, eager) = mdpkit.load(RELAY, price=0.3), found["rows"][3:]
    runs = [model.solve("qlearning", seed=seed, steps=200) for seed in range(3)]
    assert learnt["values"] == [run.value for run in runs]
    assert learnt["error"] == pytest.approx(half_width(learnt["values"]))
    assert learnt["gap"] == pytest.approx(np.mean([run.gap for run in runs]))
    assert learnt["terms"]["energy"] == pytest.approx(np.mean([run.terms["energy"] for run in runs]))
    assert (exact["value"], exact["gap"]) == (model.solve().value, 0) and exact["error"] < 1e-9
    assert eager["value"] == model.simulate("eager", steps=1).value


def test_a_sweep_compiles_once():
    def compiled():
        return {name for name in sys.modules if name.startswith("mdpkit_")}

    mdpkit.load(RELAY, price=0.7).solve("qlearning", steps=10, learning_rate=0.3)
    before = compiled()
    over = {"price": "0.2..0.8 step 0.2", "learning_rate": [0.1, 0.5], "steps": [10, 20]}
    assert not mdpkit.sweep(RELAY, over, "qlearning", seeds=1, workers=1).failures
    assert compiled() == before


def test_options_go_to_the_solvers_that_have_them():
    slow = mdpkit.Contender("qlearning", "slow", {"learning_rate": 0.01}, steps=50)
    study = mdpkit.sweep(
        RELAY, {"epsilon": [0.1, 0.2]}, ["qlearning", slow, "vi", "random"], seeds=1, steps=100, workers=1,
        options={"learning_rate": 0.5, "vi.tolerance": 1e-4},
    )  # fmt: skip
    (usual,), (own,), (exact,) = (study.records(1, algo) for algo in study.algos[:3])
    assert (usual["options"]["epsilon"], usual["options"]["learning_rate"], usual["steps"]) == (0.2, 0.5, 100)
    assert (own["options"]["epsilon"], own["options"]["learning_rate"], own["steps"]) == (0.2, 0.01, 50)
    assert exact["options"]["tolerance"] == 1e-4
    assert len({cell.key for cell in study.cells if cell.algo == "vi"}) == 1
    assert study.as_json()["rows"][0]["error"] is None  # one seed of a learner has no interval


def test_algorithms_share_their_draws_so_differences_are_tight():
    study = mdpkit.compare(mdpkit.loads(DRIFT), "high,low", seeds=3, eval_steps=1000, workers=1)
    (high, low), (difference,) = study.rows, study.differences
    assert len(set(high.values)) == 3 and min(high.error, low.error) > 1e-3
    assert abs(difference.value - 1) <= difference.error < 1e-4  # all that is left is the start's fading effect


def test_each_seed_of_a_policy_has_the_bounds_of_its_own_score():
    model = mdpkit.load("age_scheduling", N=14, cap=8)
    study = mdpkit.compare(model, "max_age", seeds=2, eval_steps=2000, workers=1)
    second = study.records(0, "max_age")[1]
    assert second["method"] == "simulation" and second["bounds"][1] == second["value"] + second["error"]


def test_with_instances_the_interval_is_over_their_means():
    study = mdpkit.compare(mdpkit.loads(DRIFT), "low", seeds=2, instances=4, eval_steps=1000, workers=1)
    (row,) = study.rows
    assert row.runs == 8
    assert (bound := study.bound(0, "low")) < 1e-4
    assert row.error == pytest.approx(half_width(np.reshape(row.values, (4, 2)).mean(axis=1)) + bound)


def test_intervals_cover_the_truth_19_times_in_20():
    generator, means, gains = np.random.default_rng(0), [], []
    for _ in range(1500):
        base = 10 + generator.normal(size=(5, 1)) + 0.3 * generator.normal(size=(5, 3))
        better = 1.2 * base + 0.3 * generator.normal(size=(5, 3))
        means.append(abs((found := estimates.mean(base)).value - 10) <= found.half_width())
        gains.append(abs((found := estimates.gain(better, base)).value - 0.2) <= found.half_width())
    assert np.mean(means) == pytest.approx(0.95, abs=0.015) and np.mean(gains) == pytest.approx(0.95, abs=0.015)


def test_a_policy_is_trained_under_one_param_and_scored_under_another(cli, tmp_path):
    mdpkit.load(RELAY, price=0.1).solve(out=tmp_path / "cheap")
    carried = mdpkit.load(RELAY, price=0.9).simulate(tmp_path / "cheap", steps=1)
    rows = cli(
        "sweep", RELAY, "--over", "price=0.1,0.9", "--algo", f"exact,{tmp_path / 'cheap'}", "--train", "price=0.1",
        "--seeds", 1, "--workers", 1, "--json",
    ).json["rows"]  # fmt: skip
    assert [row["gap"] for row in rows] == [0, 0, carried.gap, carried.gap] and carried.gap > 0.5


def test_a_failed_point_is_reported_and_loses_no_others(cli, tmp_path):
    outcome = cli(
        "sweep", "forest", "--over", "fire=1.5,0.1", "--seeds", 2, "--workers", 1, "--out", tmp_path, "--json"
    )
    failed, solved = outcome.json["rows"]
    assert outcome.code == 1 and "forest.mdp:6:" in outcome.err and "fire = 1.5" in outcome.err
    assert (failed["value"], failed["runs"], failed["failed"]) == (None, 0, 2)
    assert solved["value"] == pytest.approx(26.244) and len(outcome.json["failures"]) == 2
    table = list(csv.DictReader((tmp_path / "results.csv").read_text().splitlines()))
    assert [(row["fire"], row["failed"]) for row in table] == [("1.5", "2"), ("0.1", "0")]
    assert math.isclose(float(table[1]["value"]), 26.244)


def test_a_policy_that_breaks_a_constraint_is_marked(cli):
    shown = cli("compare", "power_budget", "--algo", "lp,greedy", "--workers", 1).out
    assert "(breaks a constraint)" in shown and "minus lp" in shown


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--over", "etta=0.1,0.2"], "did you mean `eta`?"),
        (["--over", "P_T=10,20"], "declared in dBm"),
        (["--over", "eta=0.1..0.9"], "needs a `step`"),
        (["--over", "eta=0.9..0.1 step 0.1"], "is empty"),
        (["--over", "eta=0.5,0.50"], "twice"),
        (["--over", "eta=0.5", "--over", "eta=0.6"], "twice"),
        (["--over", "eta=0.5", "--set", "eta=0.6"], "both set and swept"),
        (["--over", "eta"], "NAME=VALUE"),
        (["--over", "L=1..1e9"], "at most 100,000 values"),
        (["--over", "steps=10,20"], "there is no learner"),
        (["--over", "epsilon=0.5,2", "--algo", "sarsa"], "at most 1"),
        (["--over", "eta=0.5", "--algo", "gredy"], "did you mean `greedy`?"),
        (["--over", "eta=0.5", "--algo", "vi,vi"], "named twice"),
        (["--over", "eta=0.5", "--opt", "epsilon=1"], "no option `epsilon` for exact"),
        (["--over", "eta=0.5", "--train", "nothing=1"], "no param `nothing`"),
        (["--over", "eta=0.5", "--workers", 2, "--cluster", "tcp://127.0.0.1:0"], "not both"),
    ],
)
def test_a_wrong_command_is_refused_before_any_run(cli, tmp_path, arguments, words):
    outcome = cli("sweep", "hybrid_backscatter", *arguments, "--out", tmp_path / "out")
    assert outcome.code == 2 and words in outcome.err
    assert not (tmp_path / "out").exists()


def test_a_wrong_keyword_from_python_is_named():
    with pytest.raises(mdpkit.UsageError, match="did you mean `instances`"):
        mdpkit.compare("forest", "vi", instanses=2)
    with pytest.raises(mdpkit.UsageError, match="`seeds` must be a whole number"):
        mdpkit.compare("forest", "vi", seeds="many")
