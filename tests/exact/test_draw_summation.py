"""Expectations over continuous and many discrete draws, against closed forms."""

import math

import pytest
from scipy import special, stats

import mdpkit


def mean_of(draws, formula, **params):
    return mdpkit.loads(f"{draws} reward = {formula} objective total horizon 1", **params).solve()


FADE = "random h ~ Exponential(mean=1) "
FADES = "random h[1..3] ~ Exponential(mean=1) "
MANY = "random h[1..7] ~ Exponential(mean=1) "
SMOOTH = [
    *[(FADE, f"qfunc(sqrt(2 * {g} * h))", 0.5 / (1 + g + math.sqrt(g * (1 + g)))) for g in (0.1, 1e3, 1e6, 1e9)],
    (FADE, "log2(1 + 100 * h)", math.exp(0.01) * special.exp1(0.01) / math.log(2)),
    (FADES, "exp(-50 * (h[1] + h[2]) - h[3])", 1 / 51**2 / 2),
    (MANY, "exp(-sum(i * h[i] for i in 1..7))", 1 / math.factorial(8)),
    (MANY, "log(sum(h[i] for i in 1..7))", special.digamma(7)),
    ("random x ~ Uniform(0, 1000)", "1 / (1 + (x - 600)^2)", (math.atan(400) + math.atan(600)) / 1000),
    (FADES, "exp(-h[1] * h[2])", math.e * special.exp1(1)),
    ("random x ~ Normal(1, std=2)", "x^4", 1 + 6 * 4 + 3 * 16),
    ("random x ~ LogNormal(std_dB=8)", "x", math.exp((0.8 * math.log(10)) ** 2 / 2)),
    ("random x ~ Gamma(shape=0.5, scale=3)", "exp(-x)", 0.5),
    ("random x ~ Nakagami(m=2, power=3)", "exp(-100 * x^2)", 151.0**-2),
    ("random x ~ Rice(K=4, power=2)", "x^2 * x^2", 4 * (2 + 16 + 16) / 25),
    ("random x ~ Beta(2, 0.5)", "x^2", 2 * 3 / (2.5 * 3.5)),
    ("random m ~ Uniform(1, 2) random x ~ Exponential(mean=m)", "exp(-x)", math.log(1.5)),
    (FADE + "random ok ~ Bernoulli(exp(-h))", "ok * h", 0.25),
]
STEPPED = [
    *[(FADE, f"h < {t}", -math.expm1(-t)) for t in (1e-9, 1e-4, 0.3)],
    ("random x ~ Uniform(-pi, pi)", "cos(x - 30 deg) > cos(0.02 deg)", 0.04 / 360),
    ("random x[1..2] ~ Normal(0, std=1)", "x[1]^2 + x[2]^2 < 0.1", -math.expm1(-0.05)),
    ("random x ~ Normal(0, std=1)", "x > 10", stats.norm.sf(10)),
    (FADE, "h > 20", math.exp(-20)),
    (FADE, "0.5 < h < 0.5001", math.exp(-0.5) - math.exp(-0.5001)),
    (FADE, "floor(3 * h)", 1 / math.expm1(1 / 3)),
    (FADE, "if h > 0.1 then 1 / h else 0", special.exp1(0.1)),
    (FADE, "min(h, 2)", 1 - math.exp(-2)),
    (FADES, "h[1] / (0.01 + h[2]) < 0.001", 1 - math.exp(-1e-5) / 1.001),
    (
        MANY,
        "h[1] / (0.1 + sum(h[i] / i for i in 2..7)) > 3",
        math.exp(-0.3) * math.prod(i / (i + 3) for i in range(2, 8)),
    ),
    (MANY, "sum(h[i] for i in 1..4) < 0.1", stats.gamma.cdf(0.1, 4)),
    (MANY, "max(h[i] for i in 1..4) < 0.1", math.expm1(-0.1) ** 4),
    (FADES, "max(h[1], h[2]) < 0.001", math.expm1(-0.001) ** 2),
    (FADES, "h[1] + h[2] < 0.01", stats.gamma.cdf(0.01, 2)),
    ("random h[1..6] ~ Exponential(mean=1)", "all(h[i] < 0.1 for i in 1..6)", math.expm1(-0.1) ** 6),
    ("random x ~ Normal(0, std=1)", "abs(x) < 0.001", math.erf(0.001 / math.sqrt(2))),
    ("random x ~ Normal(0, std=1)", "x > 7", stats.norm.sf(7)),
    ("random u ~ Uniform(0, 1) param g[0..3] = [1, 2, 4, 8]", "g[floor(4 * u)]", 3.75),
]


@pytest.mark.parametrize(
    ("draws", "formula", "truth", "accuracy"), [(*c, 1e-4) for c in SMOOTH] + [(*c, 1e-3) for c in STEPPED]
)
def test_quadrature(draws, formula, truth, accuracy):
    result = mean_of(draws, formula)
    assert result.method == "quadrature"
    assert result.value == pytest.approx(truth, rel=accuracy, abs=0)
    assert result.error <= accuracy * truth


@pytest.mark.parametrize(
    ("draws", "formula", "truth"),
    [
        ("random b[1..60] ~ Bernoulli(0.3)", "count(b[i] for i in 1..60) > 30", stats.binom.sf(30, 60, 0.3)),
        ("random d[1..12] ~ Choice(1..6)", "max(d[i] for i in 1..12) < 6", (5 / 6) ** 12),
        ("random d[1..3] ~ Choice(1..2)", "argmax(d[i] for i in 1..3)", (5 + 2 * 2 + 3) / 8),
        ("random k ~ Poisson(3)", "k^2", 12),
        ("random k ~ Poisson(3)", "k > 50", stats.poisson.sf(50, 3)),
        ("random k ~ Poisson(2000)", "k <= 1900", stats.poisson.cdf(1900, 2000)),
        ("random k ~ Geometric(0.01)", "k", 100),
        ("random n ~ Poisson(4) random k ~ Binomial(n, 0.25)", "k == 0", math.exp(-1)),
        ("random k ~ Bernoulli(1e-15)", "5 + k - min(5 + k, 5)", 1e-15),
    ],
)
def test_discrete_draws_are_summed_exactly(draws, formula, truth):
    result = mean_of(draws, formula)
    assert result.method == "exact"
    assert result.value == pytest.approx(truth, rel=1e-9, abs=0)
    assert result.error <= 1e-8 * truth


@pytest.mark.parametrize(
    ("draws", "formula"),
    [
        (FADE, "1 / h"),
        ("random k ~ Geometric(0.5)", "2.0^k"),
        ("random x ~ Normal(0, std=1)", "1 + 1 / x"),
        ("random x ~ Normal(0, std=1)", "1 + x^-1"),
        ("random x ~ Normal(0, std=1)", "(1 + x) / x"),
        ("random x ~ Normal(0, std=1) random y ~ Normal(0, std=1)", "1 + y / x"),
        ("random u ~ Uniform(-1, 1)", "1 + 1 / u"),
        ("random u ~ Uniform(0, 1)", "1 + 1 / (u - 0.5)"),
        ("random u ~ Uniform(0, pi)", "1 + tan(u)"),
    ],
)
def test_a_mean_that_does_not_exist_is_refused(draws, formula):
    with pytest.raises(mdpkit.NotConverged):
        mean_of(draws, formula)


def test_a_denominator_that_could_change_sign_and_does_not_is_no_pole():
    assert mean_of("random u ~ Uniform(-1, 1)", "1 / (u - 2)").value == pytest.approx(-math.log(3) / 2, rel=1e-6)
    sine_integral = mean_of("random u ~ Uniform(-1, 1)", "sin(u) / u").value
    assert sine_integral == pytest.approx(special.sici(1)[0], rel=1e-6)


@pytest.mark.parametrize("threshold", [0.01, 0.4, 1.0, 7.0])
def test_the_error_estimate_covers_where_a_step_was_placed(threshold):
    result = mean_of("random h ~ Exponential(mean=3)", f"h > {threshold}")
    assert abs(result.value - math.exp(-threshold / 3)) <= result.error + 1e-11


def test_metrics_are_refined_too():
    terms = mean_of(f"{FADE} metric wavy = sin(20 * h)^2  metric inverse = 1 / h  metric centred = h - 1", "1").terms
    assert terms["wavy"] == pytest.approx(0.5 - 0.5 / 1601, rel=1e-4)
    assert terms["centred"] == pytest.approx(0, abs=1e-8)
    assert math.isnan(terms["inverse"])


def test_a_mean_that_only_rounding_keeps_finite_is_refused():
    with pytest.raises(mdpkit.MdpkitError):
        mean_of(FADE, "1 / log2(1 + h)")


def test_a_failure_under_a_continuous_draw_names_the_draw():
    with pytest.raises(mdpkit.ModelError, match=r"(?s)domain error.*x = -"):
        mean_of("random x ~ Normal(3, std=1)", "sqrt(x)")


def test_bins_split_a_next_value_linearly_and_the_policy_is_scored_on_the_real_model():
    text = "state x: real[0, 1] bins 2 = 0  next x = 0.25  reward = x^2  objective total horizon 2"
    result = mdpkit.loads(text).solve()
    assert (result.optimum, result.value, result.method) == (pytest.approx(0.25), 0.0625, "simulation")


def test_a_grid_policy_takes_the_best_action_that_the_real_state_allows():
    text = """
        state x: real[0, 1] bins 2 = 0.6
        action a: {small, middle, large}
        require a == large implies x >= 0.9
        next x = x
        reward = match a { small: 1, middle: 2, large: 3 }
        objective %s
    """
    for objective in ("average", "total horizon 1"):
        assert mdpkit.loads(text % objective).solve().value == 2
