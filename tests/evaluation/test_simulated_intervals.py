"""A simulated value is right, or its interval covers the truth, or it is refused. The truths are closed forms."""

import math

import pytest
from benchmarks.calibration import calibrated
from scipy import special

import mdpkit
from mdpkit._support import progress
from mdpkit.evaluation.baselines import named_policy
from mdpkit.evaluation.evaluator import ROUGH, evaluate
from mdpkit.evaluation.simulation.sampler import Effort

pytestmark = pytest.mark.slow

FADE = "state h: real ~ Exponential(mean=1)  next h ~ Exponential(mean=1)  "
RATE = math.exp(0.1) * special.exp1(0.1) / math.log(2)
RATES = FADE + "reward rate = log2(1 + 10 * h)  "
QUEUE = "state q: real = 0  random a ~ Bernoulli({})  random s ~ Bernoulli(0.5)  next q = max(q + a - s, 0)  "
CLOCK = "state x: real = 0  next x = x + 1  "
SQUARE = "state x[1..2]: real = 1  next x[i] ~ Uniform(-1, 1)  "
AVERAGE = "  objective average"


def weather(chance, start="= clear"):
    return f"""
        {FADE}
        state sky: {{clear, rain}} {start}
        random change ~ Bernoulli({chance})
        next sky = if change then (if sky == clear then rain else clear) else sky
        reward rate = (if sky == clear then 1 else 0.5) * log2(1 + 10 * h)
    """


def backlog(arrival):
    ratio = arrival / (1 - arrival)
    return ratio / (1 - ratio)


def scored(text, seed=0, **effort):
    problem = mdpkit.loads(text).problem
    return evaluate(problem, named_policy(problem, "random"), seed, Effort(**effort), memory=None)


RIGHT = {
    "a busy queue that never overflows": (
        FADE + "state q: real = 0  random a ~ Bernoulli(0.45)  random s ~ Bernoulli(0.5)"
        " next q = clip(q + a - s, 0, 500)  reward r = a * (q < 500)" + AVERAGE,
        0.45,
        0.02,
    ),
    "a rare outage": (RATES + "cost c = 1e5 * (h < 1e-6)" + AVERAGE, RATE - 0.1, 0.06),
    "an outage that is all but impossible": (RATES + "cost c = 1e5 * (h < 1e-12)" + AVERAGE, RATE, 0.01),
    "a rare smooth loss": (RATES + "cost c = 1e7 * exp(-1e8 * h)" + AVERAGE, RATE - 0.1, 1),
    "a rare listed outcome": (
        RATES + "random k ~ {0: 0.5, 1e8: 1e-9, 1: 0.5 - 1e-9} cost c = k" + AVERAGE,
        RATE - 0.6,
        0.1,
    ),
    "a rare count": (RATES + "random k ~ Poisson(5e-9)  cost c = 1e7 * k" + AVERAGE, RATE - 0.05, 0.2),
    "a rare long repair": (
        RATES + "state wait: 0..200 = 0  next wait = if h < 1e-8 then 200 else max(wait - 1, 0)"
        "  cost c = 5e4 * (wait == 1 or wait > 1)" + AVERAGE,
        RATE - 0.1,
        1,
    ),
    "a queue": (QUEUE.format(0.4) + "cost c = q + 1e6 * (q > 1000)" + AVERAGE, -backlog(0.4), 0.02),
    "a slow queue": (QUEUE.format(0.48) + "cost c = q" + AVERAGE, -backlog(0.48), 0.15),
    "a queue with a far cap": (
        "state q: real = 0  random d ~ {1: 0.2, 0: 0.5, -1: 0.3}  next q = if q > 999 then 999 else max(q + d, 0)"
        "  cost c = q" + AVERAGE,
        -2,
        0.03,
    ),
    "weather": (weather(1e-3) + AVERAGE, 0.75 * RATE, 0.03),
    "slow weather": (weather(1e-4) + AVERAGE, 0.75 * RATE, 0.1),
    "a place that is drawn once": (
        RATES + "state d: real ~ Uniform(0, 2)  next d = d  cost c = d" + AVERAGE,
        RATE - 1,
        0.02,
    ),
    "a clock with a period": (RATES + CLOCK + "cost c = x % 24 < 6" + AVERAGE, RATE - 0.25, 0.01),
    "a daily cycle": (
        FADE + "state t: 0..95 = 0  next t = (t + 1) % 96  reward r = h * (1 + sin(2 * pi * t / 96))" + AVERAGE,
        1,
        0.003,
    ),
    "a clock that counts on": (FADE + CLOCK + "reward r = h * (1 + sin(2 * pi * x / 288))" + AVERAGE, 1, 0.003),
    "a day of 86,400 steps": (CLOCK + "reward r = 1 + (x % 86400 >= 43200)" + AVERAGE, 1.5, 0.002),
    "a walk that takes 200,000 steps to cross": (
        "state x: real[0, 1000] = 200  random z ~ Normal(0, std=1)  next x = 1000 - abs(1000 - abs(x + z))"
        "  reward r = log2(1 + 1e6 / (100 + x^2))" + AVERAGE,
        3.221114,
        0.3,
    ),
    "a failure that few episodes meet in time": (
        FADE + "state works: bool = true  random fault ~ Bernoulli(8e-7)  next works = works and not fault"
        "  reward r = works * log(2 + h)  objective discounted 0.9999",
        10461.078,
        0.02,
    ),
    "a battery that only fills": (FADE + "state b: real = 0  next b = b + h  reward r = b >= 1" + AVERAGE, 1, 0.01),
    "a slow approach": ("state x: real = 0  next x = x + 0.001 * (1 - x)  reward r = x" + AVERAGE, 1, 0.01),
    "truncated inversion": (FADE + "cost c = if h > 0.1 then 1 / h else 0" + AVERAGE, -special.exp1(0.1), 0.01),
    "a heavy tail with a mean": (FADE + "cost c = h^-0.6" + AVERAGE, -special.gamma(0.4), 0.03),
    "a pole that noise removes": (FADE + "cost c = 1 / (h + 1e-9)" + AVERAGE, -special.exp1(1e-9), 2),
    "three interferers": (FADE + "random g[1..3] ~ Exponential(mean=1)  reward r = h / sum(g)" + AVERAGE, 0.5, 0.01),
    "shadowing": (FADE + "random s ~ LogNormal(std_dB=8)  reward r = s" + AVERAGE, math.exp(1.8420681**2 / 2), 0.02),
    "a pole of the plane with a mean": (SQUARE + "cost c = 1 / hypot(x[1], x[2])" + AVERAGE, -2 * math.asinh(1), 0.01),
    "a late prize": (
        CLOCK + "cost c = 1  reward r = 1e9 * (x == 150)  objective discounted 0.9",
        1e9 * 0.9**150 - 10,
        0.01,
    ),
    "a late prize amid noise": (
        FADE + CLOCK + "cost c = h  reward r = 1e9 * exp(-100 * (x - 150)^2)  objective discounted 0.9",
        1e9 * 0.9**150 - 10,
        0.01,
    ),
    "a rare outage under a discount": (
        RATES + "cost c = 1e4 * (h < 1e-6)  objective discounted 0.9",
        10 * RATE - 0.1,
        0.02,
    ),
    "a rare crash": (
        RATES + "state lost: bool = false  next lost = h < 1e-6  terminal lost  cost c = 1e5 * lost'"
        "  objective total horizon 10",
        10 * RATE - 1,
        0.1,
    ),
    "a rest without an end": (
        FADE + "state on: bool = true  next on = on and h > 1  reward r = on  objective total horizon 200",
        1 / (1 - math.exp(-1)),
        0.02,
    ),
    "a walk that comes to rest": (
        "state x: real = 2  random d ~ Choice({-1, 1})  next x = if 0 < x < 4 then x + d else x"
        "  reward r = 0 < x < 4  objective total",
        4,
        0.03,
    ),
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_interval_covers_the_truth(name):
    text, truth, widest = RIGHT[name]
    score = scored(text)
    assert abs(score.value - truth) <= 1.5 * score.error + 1e-9
    assert score.error <= widest * abs(truth)


REFUSED = {
    "an unstable queue": (QUEUE.format(0.55) + "cost c = q" + AVERAGE, "`q` still drifts"),
    "a queue at its limit": (QUEUE.format(0.5) + "cost c = q" + AVERAGE, "`q` still drifts"),
    "a walk that spreads": (
        "state x: real = 0  random z ~ Normal(0, std=1)  next x = x + z  reward r = abs(x) < 1e4" + AVERAGE,
        "`x` still drifts",
    ),
    "a draining battery": (
        FADE + "state b: real[0, 1] = 1  next b = max(b - 1e-8 * h, 0)  reward r = (b > 0) * h" + AVERAGE,
        "`b` still drifts",
    ),
    "a very long day": (CLOCK + "reward r = 1 + (x % 1e9 > 5e8)" + AVERAGE, "`x` still drifts"),
    "slow weather": (weather(1e-6) + AVERAGE, "`sky`"),
    "weather that never changed": (weather(1e-12) + AVERAGE, "changes `sky` for long"),
    "weather that starts either way": (weather(1e-12, "~ {clear: 0.9, rain: 0.1}") + AVERAGE, "changes `sky` for long"),
    "a table of weather": (
        FADE + "set S = {a, b, c}  param P[S, S] = [[0.5, 1e-10, 0.5 - 1e-10], [0, 1, 0], [0.5, 0, 0.5]]"
        "  state s: S = a  next s ~ {t: P[s, t] for t in S}  reward r = h * (s != b)" + AVERAGE,
        "changes `s` for long",
    ),
    "wear": (RATES + "state w: real = 0  next w = w + (h < 1e-10)  cost c = w > 50" + AVERAGE, "changes `w` for long"),
    "inversion": (FADE + "cost c = 1 / h" + AVERAGE, "`c` has no finite mean"),
    "a small inversion": (RATES + "cost c = 1 + 1e-9 / h" + AVERAGE, "`c` has no finite mean"),
    "inversion in an episode": (RATES + "cost c = 1e-3 / h  objective total horizon 1", "`c` has no finite mean"),
    "a ratio of fades": (FADE + "random g ~ Exponential(mean=1)  reward r = h / g" + AVERAGE, "`r` has no finite mean"),
    "a pole of the plane": (SQUARE + "cost c = 1e-6 / (x[1]^2 + x[2]^2)" + AVERAGE, "`c` has no finite mean"),
    "a queue whose service collapses": (
        FADE + "state q: real = 0  random a ~ Bernoulli(0.3)  random s ~ Bernoulli(if q < 20 then 0.6 else 0.1)"
        " next q = clip(q + a - s, 0, 100)  reward r = s * h" + AVERAGE,
        "a rare event changes `q`",
    ),
    "the same queue under a policy": (
        FADE + "state q: real = 0  action p: {1, 2}  require p == 1 or h > 1  random a ~ Bernoulli(0.3)"
        " random s ~ Bernoulli(if q < 20 then 0.6 else 0.1)  next q = clip(q + a - s, 0, 100)"
        "  reward r = s * log2(1 + p * h)  cost c = 0.1 * p / (1 + h)" + AVERAGE,
        "a rare event changes `q`",
    ),
    "six fades in a row": (
        FADE + "state n: 0..6 = 0  next n = if n == 6 then 6 else (h < 0.02) * (n + 1)  reward r = n < 6" + AVERAGE,
        "a rare event changes `n`",
    ),
    "a wait behind jobs of infinite variance": (
        "state w: real = 0  random u ~ Uniform(0, 1)  next w = max(w + u^(-1 / 1.8) / 5 - 2, 0) cost c = w" + AVERAGE,
        "`c` has no finite mean",
    ),
    "Cauchy": (FADE + "random z ~ Normal(1, std=1)  reward r = 1 / z" + AVERAGE, "`r` has no finite mean"),
    "a place that may be very near": (
        "state d: real ~ Uniform(0, 1)  next d = d  reward r = 1 + 1e-6 / d^2" + AVERAGE,
        "`r` has no finite mean",
    ),
    "St Petersburg": (
        "state n: real = 0  random on ~ Bernoulli(0.5)  next n = on * (n + 1)  reward r = 3^n" + AVERAGE,
        "`r` has no finite mean",
    ),
    "a wait for a prize": (
        "state won: bool = false  state x: real = 0  next x = x  next won ~ Bernoulli(1e-9)  terminal won"
        "  reward r = won'  objective total",
        "may yet change",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_no_simulation_can_find_is_refused_with_its_cause(name):
    text, cause = REFUSED[name]
    score = scored(text, steps=4e6)
    assert math.isnan(score.value)
    assert cause in score.failure.message


def test_a_slight_pole_is_found_under_nearly_any_seed():
    """The search is itself random, and this pole shows only at probabilities below 1e-9."""
    text, _ = REFUSED["a small inversion"]
    assert sum(math.isnan(scored(text, seed, steps=1e5).value) for seed in range(8)) >= 7


@pytest.mark.parametrize("flags", [["--envs", 3], ["--steps", 10], ["--envs", 500, "--steps", 2000]])
def test_no_flag_switches_a_check_off(cli, tmp_path, flags):
    (tmp_path / "m.mdp").write_text(QUEUE.format(0.52) + "cost c = q" + AVERAGE)
    outcome = cli("simulate", tmp_path / "m.mdp", "--json", *flags)
    assert (outcome.code, outcome.json["value"]) == (1, None)
    assert "`q` still drifts" in outcome.err


def test_a_metric_without_a_limit_leaves_the_value_alone():
    result = mdpkit.loads(RATES + CLOCK + "metric age = x  metric inverse = 1 / h" + AVERAGE).simulate()
    assert result.value == pytest.approx(RATE, abs=2 * result.error)
    assert result.as_json()["terms"] == {"rate": result.value, "age": None, "inverse": None}


@pytest.mark.parametrize(("outage", "holds"), [(5e-8, None), (1e-14, True), (1e-3, False)])
def test_a_constraint_is_undecided_while_its_interval_straddles_the_bound(outage, holds):
    text = RATES + f"metric outage[i in 1..2] = h < (if i == 1 then 0 else {outage})  constraint outage <= 1e-9"
    result = mdpkit.loads(text + AVERAGE).simulate()
    assert result.constraints[1].holds is holds
    assert abs(result.terms["outage"] - outage) <= 1.5 * result.term_errors["outage"]


def test_intervals_cover_about_95_in_100_and_are_no_wider_than_they_must_be():
    found = calibrated("ordinary", 1, 16, Effort(steps=1e5, least_length=256))
    assert not found.refused and 0.9 <= found.coverage < 1 and found.width < 1.5


@pytest.mark.parametrize(
    ("kind", "seeds"), [("slow mixing", 1), ("cycles", 1), ("rare absorption", 8), ("rare events and heavy tails", 8)]
)
def test_intervals_cover_the_truth_of_harder_models(kind, seeds):
    found = calibrated(kind, 1, seeds, Effort(steps=3e5))
    assert not found.refused and found.worst < 1.5


def test_a_score_that_starts_after_ctrl_c_still_leaves_the_start_behind():
    """A store of 150 lasts longer than the shortest run."""
    problem = mdpkit.loads("""
        state store: real[0, 150] = 150
        random use ~ Uniform(0.5, 1.5)
        next store = max(store - use, 0)
        reward = use + (store > 0)
        objective average
    """).problem
    with progress.reporting() as stop:
        stop.set()
        score = evaluate(problem, named_policy(problem, "random"), 0, ROUGH, None)
    assert abs(score.value - 1) < 2 * score.error < 0.2


@pytest.mark.parametrize(
    ("text", "truth", "widest"),
    [
        (
            "random u[0..1] ~ Uniform(0, 1)  random slip ~ Bernoulli(1e-3)  next x = x + 1 + slip"
            "  reward r = if x % 2 == 0 then u[0] else u[1]",
            0.5,
            0.03,
        ),
        ("random hit ~ Bernoulli(1e-4)  next x = 0.99998 * x + hit  reward r = x", 5, 5.1),
    ],
)
def test_a_lasting_change_is_extrapolated_in_full_only_if_it_is_more_than_noise(text, truth, widest):
    """A slip makes a counter pick the other draw for ever, which costs nothing. Hits fade slowly, and so pile up."""
    score = scored(f"state x: real = 0  {text}" + AVERAGE, steps=8000, precision=0, is_literal=True)
    assert abs(score.value - truth) <= 1.01 * score.error <= widest


def test_the_light_tail_of_a_start_leaves_the_interval_near_its_noise():
    """x^2 has the mean 0.25^t + (1 - 0.25^t) / 75."""
    score = scored("""
        state x: real ~ Normal(0, std=1)
        next x ~ Normal(0.5 * x, std=0.1)
        cost = x^2
        objective discounted 0.96
    """)
    assert abs(score.value + (1 - 1 / 75) / (1 - 0.24) + 25 / 75) < score.error
    assert score.biases[0] < score.error / 2
