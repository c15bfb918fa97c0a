"""Tables, figures and verdicts do not flatter a policy, and advice can be followed."""

import csv
import re

import pytest

import mdpkit
from mdpkit.cli.study_display import show
from mdpkit.errors import MdpkitError, Unsuited, UsageError
from mdpkit.evaluation.footnotes import MAY_BREAK
from mdpkit.figures.charts import Lines, Series
from mdpkit.figures.output import render
from mdpkit.figures.tables import Sheet, Uncertain, write_latex
from mdpkit.studies.papers.claims import Claim
from mdpkit.studies.papers.verdicts import Judge, judge

AGE = """param limit = 0.4  state age: 1..40 = 1  action tx: bool  random ok ~ Bernoulli(0.7)
next age = if tx and ok then 1 else min(age + 1, 40)  cost aoi = age  metric power = tx
constraint power <= limit  objective average  policy always { tx = true }
"""
CHANNELS = "state good[1..2]: bool ~ Bernoulli(0.5)  action a: 1..2  next good[i] ~ Bernoulli(0.5)  objective average\n"
CHANNELS += "reward r = good[a]\n"
NOISY = """state x: real = 0  action a: 0..1  random z ~ Normal(0, std=1)  next x = x / 2 + z
reward r = a + x  metric far = x > 1e3  objective discounted 0.5  policy high { a = 1 }  policy low { a = 0 }
"""


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("over", [{}, {"limit": [0.4, 1]}])
def test_a_policy_that_breaks_a_constraint_is_marked_everywhere(over, tmp_path):
    mdpkit.sweep(mdpkit.loads(AGE), over, "exact,always", seeds=1, workers=1, out=tmp_path)
    for name in ("results.csv", "runs.csv"):
        marks = [row["breaks_constraint"] for row in rows_of(tmp_path / name)]
        assert marks == ["False", "True"] + ["False"] * (2 * len(over))
    latex = (tmp_path / "results.tex").read_text()
    assert latex.count(r"\dagger") == 2 and "breaks a constraint" in latex
    figures = [rows_of(path) for path in (tmp_path / "figures").glob("*.csv")]
    assert figures and all([row["series"] for row in rows if row["note"]] == ["always"] for rows in figures)


@pytest.mark.parametrize(
    ("seen", "value"),
    [
        ("observe nothing: bool = false", 0.5),
        ("observe first: bool = good[1]", 0.75),
        ("observe both: bool = good[1] and good[2]", 0.5),
        ("observe each[i in 1..2]: bool = good[i]", 0.75),
        ("observe code: real = good[1] + 2 * good[2]", 0.75),
    ],
)
def test_greedy_knows_only_what_is_observed(seen, value):
    assert mdpkit.loads(CHANNELS + seen).simulate("greedy").value == pytest.approx(value)


def test_greedy_says_when_it_cannot_average_out_what_is_hidden():
    text = "state h: real = 0  state old: real = 0  action a: 0..1  next h ~ Normal(old, std=1)  next old = h / 2\n"
    with pytest.raises(Unsuited, match="needs `h`, which `observe` hides"):
        mdpkit.loads(text + "observe o: real = old  reward r = a * h  objective average").simulate("greedy")


def verdict(study, **claim):
    return judge(Claim(claim="", **claim), {"": study}).verdict


@pytest.mark.parametrize(
    ("bound", "holds"),
    [
        ({"below": 1e-9}, True),
        ({"at_most": 0}, True),
        ({"at_least": 0}, True),
        ({"at_least": 1e-9}, False),
        ({"above": 0}, False),
        ({"below": 0}, False),
        ({"above": -1e-9}, True),
    ],
)
def test_a_claim_about_an_exact_zero(bound, holds):
    study = mdpkit.compare(mdpkit.loads(AGE + "metric never = age > 50"), "exact", seeds=1, workers=1)
    assert verdict(study, measure="never", **bound) == ("reproduced" if holds else "not reproduced")


SENDER = """param most = 60 mJ  action e: {30 mJ, 50 mJ, 70 mJ}  cost delay = if e > 60 mJ then 0.4 s else 0.5 s
metric energy = e  constraint energy <= most  objective minimise average
policy slow { e = 50 mJ }  policy fast { e = 70 mJ }
"""
FAST = {"algo": "fast", "most": "60 mJ"}
VOID = "fast breaks a constraint, so its value does not count"


@pytest.fixture(scope="module")
def senders(tmp_path_factory):
    """Neither keeps the first bound, `slow` keeps the second, and both keep the third."""
    over = {"most": "40 mJ, 60 mJ, 80 mJ"}
    return mdpkit.sweep(mdpkit.loads(SENDER), over, "slow,fast", seeds=1, workers=1, out=tmp_path_factory.mktemp("s"))


@pytest.mark.parametrize(
    ("claim", "word", "measured", "criterion"),
    [
        ({"measure": "energy", "below": "60 mJ"}, "not reproduced", "70 mJ", "energy below 60 mJ"),
        ({"measure": "energy", "below": 60}, "reproduced", "70 mJ", "energy below 60 J (60000 mJ)"),
        ({"at_most": "400 ms"}, "reproduced", "0.4 s", "value at most 400 ms (0.4 s)"),
        ({"test": "gain", "below": 0}, "reproduced", "-20%", "rise in cost (value) below 0%"),
        ({"test": "gain", "measure": "delay", "above": 0}, "not reproduced", "-20%", "rise in cost (delay) above 0%"),
    ],
)
def test_a_verdict_shows_its_units_and_calls_a_cost_a_cost(senders, claim, word, measured, criterion):
    against = {"algo": "slow"} if "test" in claim else ()
    found = judge(Claim(claim="", of=FAST | {"most": "80 mJ"}, against=against, **claim), {"": senders})
    assert (found.verdict, found.measured, found.criterion) == (word, measured, criterion)


@pytest.mark.parametrize(
    ("claim", "words"),
    [
        ({"below": "60 mJ"}, "`value` is in s"),
        ({"below": "little"}, "must be a number"),
        ({"test": "gain", "against": {"algo": "slow"}, "below": "1 s"}, "takes no unit"),
        ({"test": "difference", "against": {"algo": "slow"}, "below": "3 dB"}, "linear units"),
    ],
)
def test_a_bound_in_the_wrong_unit_is_refused(senders, claim, words):
    with pytest.raises(UsageError, match=words):
        Judge(Claim(claim="", of=FAST, **claim), {"": senders}).check_names()


@pytest.mark.parametrize(
    ("claim", "word", "caveat"),
    [
        ({"of": FAST, "below": 1}, "inconclusive", VOID),
        ({"of": FAST, "above": 1}, "inconclusive", VOID),
        ({"of": {"algo": "fast"}, "each": "most", "below": 1}, "inconclusive", VOID.replace(",", " (most = 40 mJ),")),
        ({"of": {"algo": "fast"}, "each": "most", "above": 1}, "not reproduced", ""),
        ({"of": {"algo": "fast"}, "test": "falls", "along": "most"}, "inconclusive", VOID),
        ({"of": FAST, "measure": "energy", "above": "60 mJ"}, "reproduced", ""),
        ({"of": FAST, "measure": "seconds", "below": "100 s"}, "inconclusive", ""),  # one run's time has no interval
        ({"of": FAST | {"algo": "slow"}, "test": "gain", "against": FAST, "below": 0.3}, "reproduced", ""),
    ],
)
def test_a_result_got_by_breaking_a_constraint_settles_nothing(senders, claim, word, caveat):
    found = judge(Claim(claim="", **claim), {"": senders})
    assert (found.verdict, found.caveat) == (word, caveat)


def test_where_all_break_a_constraint_none_is_the_best(senders, capsys):
    lines = [line.split(" & ") for line in (senders.folder / "results.tex").read_text().splitlines() if line[0] == "$"]
    assert [["boldmath" in cell for cell in line[1:3]] for line in lines] == [
        [False, False],
        [True, False],
        [False, True],
    ]
    rows = [line for line in (senders.folder / "differences.tex").read_text().splitlines() if line[0] == "$"]
    assert [(row[:4], r"\dagger" in row) for row in rows] == [("$60$", True), ("$80$", False)]
    show(senders)
    assert re.search(r"60 +best +-0.1 \(breaks a constraint\)", capsys.readouterr().out)


def test_an_undecided_constraint_keeps_its_own_symbol(tmp_path):
    write_latex(tmp_path / "t.tex", Sheet(["value"], [[Uncertain(1.0, 0.0, MAY_BREAK)]]))
    assert r"$1$\textsuperscript{$\ddagger$}" in (tmp_path / "t.tex").read_text()
    figure = render(Lines(series=[Series("a", [0, 1], [2, 3], notes=["", MAY_BREAK])]), [])
    assert [(mark.get_text(), mark.xy) for mark in figure.axes[0].texts] == [("‡", (1, 3))]


def test_one_seed_gives_a_difference_its_interval():
    study = mdpkit.compare(mdpkit.loads(NOISY), "high,low", seeds=1, eval_steps=1e5, workers=1)
    (difference,) = study.differences
    assert abs(difference.value - 2) <= difference.error < 0.2
    assert 0 < study.rows[0].term_errors["r"] < 0.1
    claim = {"test": "difference", "of": {"algo": "high"}, "against": {"algo": "low"}}
    assert [verdict(study, **claim, above=bound) for bound in (1, 1.9999)] == ["reproduced", "inconclusive"]


def test_training_under_other_params_takes_time():
    study = mdpkit.compare("eh_link", "qlearning", seeds=1, steps=1e5, train={"g": "[0.1, 0.2, 0.5, 1]"}, workers=1)
    assert study.mean(0, "qlearning", "seconds")[0] > 0


def test_a_mixing_probability_is_the_policys_own(cli, tmp_path):
    (tmp_path / "m.mdp").write_text(AGE)
    # Waiting k - 1 steps and then sending until it succeeds uses the power 1 / (0.7 (k - 1) + 1): k - 1 is 2 + 1/7.
    assert re.search(r"age = 3 +tx = true \(85.71%\); tx = false \(14.29%\)", cli("solve", tmp_path / "m.mdp").out)


def test_shown_digits_stop_at_the_error(cli, tmp_path):
    (tmp_path / "m.mdp").write_text(NOISY + "report twice = 2 * r  constraint r <= 2 total")
    shown = cli("simulate", tmp_path / "m.mdp", "--policy", "high").out
    assert re.search(r"r +reward +[12](\.\d{1,3})? ± 0\.0", shown)
    assert re.search(r"twice +report +[34](\.\d{1,3})? ± 0\.0", shown)
    assert "undecided" in shown


@pytest.mark.parametrize(
    ("text", "algo", "options", "useless"),
    [
        (AGE, "exact", {"memory": 1e-6}, "qlearning"),
        (AGE, "exact", {"max_iterations": 1}, "solve('exact')"),
        (NOISY + "constraint r <= 2 total", "vi", {}, "exact"),
        (NOISY.replace("a: 0..1", "a: real[0, 1]"), "exact", {}, "ddqn"),
        (
            "state x: 0..1 = 0 action a: 0..1 next x = a reward = 1 terminal x == 1 objective total",
            "exact",
            {},
            "add a `te",
        ),
    ],
)
def test_a_hint_is_never_useless(text, algo, options, useless):
    with pytest.raises(MdpkitError) as caught:
        mdpkit.loads(text).solve(algo, **options)
    assert useless not in str(caught.value)


RARE_OUTAGE = """
state h: real ~ Exponential(mean=1)
next h ~ Exponential(mean=1)
action power: real[0, 1]
action backup: bool
reward rate = log2(1 + 10 * h * power)
cost outage = 1e7 * (h < 1e-8) * (not backup)
objective average
policy full { power = 1, backup = false }
policy nearly { power = 0.99, backup = false }
policy safe { power = 0.99, backup = true }
"""


def test_a_rare_outcome_cancels_in_a_difference_only_if_it_costs_both_sides_alike():
    """The outage is never met, and costs 0.1. The last 1% of the power earns 0.0116."""
    study = mdpkit.compare(mdpkit.loads(RARE_OUTAGE), "full,nearly,safe", seeds=3, eval_steps=1e5, workers=1)
    alike, unlike, _ = study.differences
    assert min(row.error for row in study.rows[:2]) > 0.1
    assert alike.error < 1e-3 and alike.value == pytest.approx(0.01157, abs=1e-4)
    assert abs(unlike.value - (0.01157 - 0.1)) <= unlike.error
