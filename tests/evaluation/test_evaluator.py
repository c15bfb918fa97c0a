"""The evaluator: exact values by hand, and simulated ones against them."""

import math

import pytest

import mdpkit
from mdpkit.evaluation.baselines import named_policy
from mdpkit.evaluation.evaluator import evaluate
from mdpkit.evaluation.simulation.sampler import Effort

CHOICE = """
    state rich: bool = false
    action a: {spend, save, waste}
    require rich implies a != save
    next rich = a == save
    reward fun = match a { spend: 1 + 9 * rich, else: 0 }
    metric saved = a == save
    report fun_per_saving = fun / saved
    objective average
    policy patient { a = if rich then spend else save }
    policy dither { a ~ if rich then spend else {save: 0.5, spend: 0.5} }
    policy stubborn { a = save }
"""


@pytest.mark.parametrize(
    ("policy", "value", "saved"),
    [("greedy", 1, 0), ("patient", 5, 0.5), ("dither", 11 / 3, 1 / 3), ("random", 0.75 / 3 + 0.25 * 5, 0.25)],
)
def test_any_policy_has_an_exact_value(policy, value, saved):
    result = mdpkit.loads(CHOICE).simulate(policy, steps=10)
    assert (result.method, result.optimum) == ("exact", pytest.approx(5))
    assert result.terms == pytest.approx({"fun": value, "saved": saved})
    assert result.gap == pytest.approx(1 - value / 5)
    assert result.reports["fun_per_saving"] == pytest.approx(value / saved if saved else math.nan, nan_ok=True)


def test_a_policy_that_picks_a_forbidden_action_is_an_error():
    with pytest.raises(mdpkit.ModelError, match=r"(?s)`stubborn` picks a forbidden action: a = save.*rich = true"):
        mdpkit.loads(CHOICE).simulate("stubborn")


@pytest.mark.parametrize("name", ["forest", "inventory", "gambler", "multichain", "periodic", "eh_link"])
def test_the_simulated_interval_covers_the_exact_value(name):
    problem = mdpkit.load(name).problem
    policy, effort = named_policy(problem, "random"), Effort(steps=1e5, lanes=300, least_length=256)
    truth = evaluate(problem, policy)
    scores = [evaluate(problem, policy, seed, effort, memory=None) for seed in range(10)]
    assert (truth.method, scores[0].method) == ("exact", "simulation")
    assert sum(abs(score.value - truth.value) <= score.error for score in scores) >= 8
    assert all(score.columns @ problem.model.column_signs == pytest.approx(score.value) for score in scores)


def test_a_simulation_repeats_under_its_seed():
    first, again, other = (mdpkit.load("cartpole").simulate(seed=seed, envs=200, steps=5) for seed in (7, 7, 8))
    assert first.value == again.value != other.value
    assert first.value == pytest.approx(22.2, abs=2 * first.error)  # a random policy's mean in Gymnasium
    assert (first.optimum, first.gap) == (None, None)


@pytest.mark.parametrize(("rule", "mean"), [("a <= s", 1), ("a >= s", 3), ("a != s", 2), ("a < s", 0.5)])
def test_the_random_policy_draws_evenly_from_what_is_allowed(rule, mean):
    text = f"state s: 1..2 = 2\naction a: 0..4\nrequire {rule}\nnext s = s\nreward r = a\nobjective average"
    sample = mdpkit.loads(text).simulate("random", envs=1000, steps=100).extras["sample"]
    assert sample["terms_per_step"]["r"] == pytest.approx(mean, abs=0.02)


def test_a_real_action_is_drawn_from_what_is_allowed():
    text = "action p: real[0, 2]  require p <= 1  reward = p  objective total horizon 1"
    result = mdpkit.loads(text).simulate(envs=4000, steps=1)
    assert result.value == pytest.approx(0.5, abs=2 * result.error)


def test_a_policy_that_never_ends_has_no_finite_total(cli, tmp_path):
    (tmp_path / "m.mdp").write_text(
        "state done: bool = false action go: bool next done = go cost = 1 terminal done objective total\n"
        "policy idle { go = false }"
    )
    outcome = cli("simulate", tmp_path / "m.mdp", "--policy", "idle", "--steps", 5, "--json")
    assert (outcome.code, outcome.json["value"], outcome.json["optimum"]) == (1, None, -1)
    assert "for ever" in outcome.err


def test_array_terms_give_their_sum_and_their_elements():
    result = mdpkit.loads("reward rate[i in 1..3] = i  objective discounted 0.5").solve()
    assert result.terms == pytest.approx({"rate": 12})
    assert result.elements == pytest.approx({"rate[1]": 2, "rate[2]": 4, "rate[3]": 6})


@pytest.mark.parametrize(
    ("text", "truth"),
    [
        ("next x = x + 1  reward = x >= 3000  terminal x >= 3010  objective total", 10),
        ("next x = x  reward = 1e6 * (time == 199)  objective discounted 0.95 horizon 200", 1e6 * 0.95**199),
        ("next x = x + 1  reward = x == 300  objective discounted 0.95", 0.95**300),
        ("next x = x + 1  reward = 1.08^x  objective discounted 0.9", 1 / (1 - 0.9 * 1.08)),
        ("next x = x + 1  reward = 1.2^x  objective discounted 0.9", math.nan),
        ("next x = min(x + 1, 3)  reward = x < 3  objective total", 3),
        ("next x = min(x + 2e-4, 1)  reward = x >= 1  objective average", 1),
        ("next x = x + 1  cost = x  objective average", math.nan),
    ],
)
def test_a_simulation_waits_for_payoffs_that_come_late(text, truth):
    problem = mdpkit.loads(f"state x: real = 0  {text}").problem
    score = evaluate(problem, named_policy(problem, "random"))
    assert score.value == pytest.approx(truth, abs=1.01 * score.error, rel=1e-9, nan_ok=True)
    assert not score.error > 1e-3 * abs(truth)
