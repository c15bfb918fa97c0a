"""`quantile` in a report, against closed forms."""

import math

import numpy as np
import pytest

import mdpkit
from mdpkit.evaluation.evaluator import evaluate
from mdpkit.evaluation.quantiles import find_quantiles

FADE = "state h: real ~ Exponential(mean=1)  next h ~ Exponential(mean=1)  reward rate = log2(1 + h)  "
# A birth-death chain in which P(q > k) = 0.5^(k + 1), but for the far cap.
QUEUE = """state q: {} = 0  random d ~ {{1: 0.2, 0: 0.4, -1: 0.4}}  next q = clip(q + d, 0, 60)  cost wait = q
    report tail = quantile(q, 0.99)  report median = quantile(0.3 * q, 0.6)  objective average"""


@pytest.mark.parametrize(("kind", "method"), [("0..60", "exact"), ("real", "simulation")])
def test_an_atom_is_found_exactly(kind, method):
    result = mdpkit.loads(QUEUE.format(kind)).simulate(eval_steps=1e6)
    assert result.method == method
    assert result.reports == pytest.approx({"tail": 6, "median": 0.3}, rel=1e-12)
    assert result.report_errors == {"tail": 0, "median": 0}
    assert "report_notes" not in result.as_json()


def test_a_threshold_that_fails_a_check_leaves_the_others():
    def score(problem, policy):
        found = evaluate(problem, policy)
        found.columns[-1] = np.nan
        return found

    result = mdpkit.loads(QUEUE.format("0..60")).solve()
    found = find_quantiles(result.problem, result.policy, 0, score)
    assert [values[0, 0] for values in found.values()] == pytest.approx([6, 0.3])


@pytest.mark.parametrize(("asked", "reason"), [("h, 0.99999", "too uncertain"), ("q, 0.9", "did not settle")])
def test_one_that_is_not_found_says_why(cli, tmp_path, asked, reason):
    text = f"{FADE} state q: real = 0  next q = q + h  report r = quantile({asked})  objective average"
    (tmp_path / "m.mdp").write_text(text)
    command = "simulate", tmp_path / "m.mdp", "--steps", 1, "--eval-steps", 8000
    note = cli(*command, "--json").json["report_notes"]["r"]
    assert reason in note and "--eval-steps" in note
    assert note in " ".join(cli(*command).out.split())


def test_it_is_the_smallest_value_that_reaches_the_level():
    text = "random die ~ Choice(1..6)  reward = 0  report r[k in 1..6] = quantile(die, k / 6)  objective average"
    assert list(mdpkit.loads(text).solve().reports.values()) == [1, 2, 3, 4, 5, 6]


def test_a_level_beyond_any_sample_is_exact_on_tables():
    text = QUEUE.format("0..60").replace("0.99", "1 - 3e-8")
    assert mdpkit.loads(text).solve().reports["tail"] == math.ceil(-math.log2(3e-8)) - 1


def test_steps_are_weighed_by_the_discount():
    text = "state t: 0..40 = 0  next t = min(t + 1, 40)  reward = 0  report r = quantile(t, 0.9)"
    assert mdpkit.loads(text + "  objective discounted 0.7").solve().reports["r"] == 6  # 0.7^7 < 0.1 < 0.7^6


def test_an_arrays_elements_are_pooled_unless_one_is_picked():
    text = (
        FADE
        + """random u[i in 1..2] ~ Uniform(i - 1, i)  report pooled = quantile(u, 0.25)
        report each[i in 1..2] = quantile(u[i], 0.25)  report spread = quantile(h, 0.75) - quantile(h, 0.25)
        objective total horizon 5"""
    )
    result = mdpkit.loads(text).simulate(eval_steps=2e5)
    for name, truth in {"pooled": 0.5, "each[1]": 0.25, "each[2]": 1.25, "spread": math.log(3)}.items():
        assert abs(result.reports[name] - truth) <= 1.5 * result.report_errors[name] < 0.03


def test_the_error_covers_a_tail_and_is_no_wider_than_it_must_be():
    model = mdpkit.loads(FADE + "report r = quantile(h, 0.99)  objective total horizon 20")
    results = [model.simulate(seed=seed, steps=10, eval_steps=4e4) for seed in range(10)]
    assert sum(abs(result.reports["r"] - math.log(100)) <= result.report_errors["r"] for result in results) >= 8
    assert max(result.report_errors["r"] for result in results) < 1.5 * 1.96 * math.sqrt(99 / 4e4)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("metric m = quantile(h, 0.5)", "only a `report`"),
        ("report r = quantile(h, 95)", "at most 1, not 95"),
        ("report r = quantile(h, rate)", "may read only params"),
        ("report r = quantile(h)", "takes 2 arguments"),
        ("def f(x) = quantile(x, 0.5)  report r = f(rate)", "a formula of one step"),
    ],
)
def test_a_wrong_use_is_refused(line, message):
    with pytest.raises(mdpkit.ModelError, match=message):
        mdpkit.loads(f"{FADE} {line}  objective average")


def test_the_name_is_not_reserved():
    text = "def quantile(x) = 2 * x  reward r = quantile(1)  report twice = quantile(r)  objective average"
    assert mdpkit.loads(text).solve().reports == {"twice": 4}
