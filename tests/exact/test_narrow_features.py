"""Quadrature on formulas whose mass lies where a fixed rule has no node. The references are closed forms."""

import math

import pytest
from scipy import integrate, special, stats

import mdpkit

FADE = "random h ~ Exponential(mean=1) "
FADES = "random h[1..4] ~ Exponential(mean=1) "
LINE = "random x ~ Uniform(0, 1000) "
SQUARE = LINE + "random y ~ Uniform(0, 1000) "
CELL = "random u ~ Uniform(0, 1) random a ~ Uniform(-pi, pi) "
CELL += "let x = 500 * sqrt(u) * cos(a) let y = 500 * sqrt(u) * sin(a) "
ROOT_PI = math.sqrt(math.pi)
FEATURES = [
    *[(LINE, f"1 + 1e3 / {w} * exp(-((x - 371.3) / {w})^2)", 1 + ROOT_PI) for w in (3, 1e-2, 1e-5)],
    (LINE, "log(1 + x + 0 * exp(-x)) + 100 * exp(-(x - 640)^2)", 1.001 * math.log(1001) - 1 + ROOT_PI / 10),
    (LINE, "sqrt(x^2 + 2e4 * x * exp(-(x - 640)^2) + 1e8 * exp(-2 * (x - 640)^2))", 500 + 10 * ROOT_PI),
    (LINE, "tanh(50 * (x - 400)) - tanh(50 * (x - 401))", 0.002),
    (LINE, "qfunc(1e4 * (x - 500.4))", 0.5004),
    (LINE, "1 / (1e-6 + (x - 777)^2)", math.pi - 1e-3 * (1 / 777 + 1 / 223)),
    (LINE, "exp(2000 * (cos(2 * pi * x / 50 - 1) - 1))", special.i0e(2000)),
    (LINE, "1 + 1e7 * (abs(x - 123.456) < 1e-5)", 1.2),
    (LINE, "1 + 1e5 * (123.456 < x < 123.457)", 1.1),
    (LINE, "sin(2 * pi * x / 10) > 0.99999", math.acos(0.99999) / math.pi),
    (LINE, "1 / sqrt(abs(x - 300))", (math.sqrt(300) + math.sqrt(700)) / 500),
    ("random z ~ Normal(0, std=1)", "1 + 1e4 * exp(-((z - 2.2) / 1e-3)^2)", 1 + 10 * ROOT_PI * stats.norm.pdf(2.2)),
    (LINE + "random ok ~ Bernoulli(exp(-(x - 911)^2))", "1 + 1000 * ok", 1 + ROOT_PI),
    (FADE, "1 + 1e30 * (h < 1e-30)", 2),
    (FADE, "1 + 1e40 * exp(-1e40 * h)", 2),
    (FADE, "h^-0.8", special.gamma(0.2)),
    (FADE, "exp(0.8 * h)", 5),
    (FADE, "1 / (h + 1e-20)", special.exp1(1e-20)),
    (FADES, "h[1] / (h[2] + h[3] + h[4])", 0.5),
    (SQUARE, "1 + 1e4 * (hypot(x - 310, y - 720) < 2)", 1 + 0.04 * math.pi),
    (SQUARE, "(x - 55)^2 + (y - 431)^2 < 0.01", 1e-8 * math.pi),
    (SQUARE, "1 + 1e6 * (abs(x + y - 900) < 1 and abs(x - y - 130) < 1)", 3),
    (SQUARE, "1 + 1e5 * (min(hypot(x - 200, y - 200), hypot(x - 810, y - 640)) < 1)", 1 + 0.2 * math.pi),
    (SQUARE, "x / 1000 + 1e6 * exp(-hypot(x - 310, y - 720)^2)", 0.5 + math.pi),
    (SQUARE, "abs(x - y) < 1", 1 - 0.999**2),
    (SQUARE, "1 + 1e4 * (min(hypot(x - 130 * i, y - 110 * j) for i in 1..2, j in 1..2) < 2)", 1 + 0.16 * math.pi),
    (SQUARE, "1 / hypot(x, y)", 2e-3 * math.asinh(1)),
    (CELL, "1 + 1e4 * (hypot(x - 200, y + 130) < 3)", 1 + 1e4 * (3 / 500) ** 2),
    (SQUARE + FADE, "1 + 1e4 * h * (hypot(x - 310, y - 720) < 2)", 1 + 0.04 * math.pi),
    ("random k ~ Poisson(1)", "1 + 1e50 * (k > 40)", 1 + 1e50 * stats.poisson.sf(40, 1)),
]


def solved(text):
    return mdpkit.loads(f"{text}\nobjective average").solve()


@pytest.mark.parametrize(("draws", "formula", "truth"), FEATURES)
def test_the_value_is_right_and_its_error_covers_it(draws, formula, truth):
    result = solved(f"{draws} reward r = {formula}")
    assert abs(result.value - truth) <= result.error + 1e-6 * truth
    assert result.error <= 1e-3 * truth


def test_a_narrow_beam_is_chosen_and_decides_the_next_state():
    share = integrate.quad(lambda t: math.exp(-((t / 0.002) ** 2)), -0.1, 0.1, points=[0])[0] / (2 * math.pi)
    result = solved("""
        state locked: bool = false
        action antenna: {omni, beam}
        random theta ~ Uniform(-pi, pi)
        next locked ~ Bernoulli(if antenna == omni then 1e-4 else exp(-((theta - 37 deg) / 0.002)^2))
        reward r = locked
    """)
    assert result.value == pytest.approx(share, rel=1e-5)


@pytest.mark.parametrize(
    ("draws", "formula"),
    [
        (FADE, "1e-6 / h"),
        (FADE, "1 + 1e-12 / h"),
        (FADE, "sqrt(1 + 1e-12 / h^2)"),
        (FADE, "1e-9 * exp(h)"),
        (FADE, "1e-9 / h^4"),
        (FADES, "1e-6 * h[1] / h[2]"),
        (FADES, "1e-6 / (h[1] + h[2])^2"),
        (LINE, "1e-6 / abs(x - 371.3)"),
        (LINE, "1e-6 / (1000 - x)"),
        (SQUARE, "1e-6 / hypot(x - 310, y - 720)^2"),
        (SQUARE, "1e-6 * hypot(x - 500, y - 500)^-3"),
    ],
)
def test_an_infinite_mean_is_an_error_beside_a_far_larger_term(draws, formula):
    with pytest.raises(mdpkit.NotConverged, match="`p` has no finite mean"):
        solved(f"{draws} reward g = 1000  cost p = {formula}")


def test_an_action_whose_cost_has_no_mean_is_avoided():
    result = solved(f"{FADE} action invert: bool  cost power = if invert then 1e-6 / h else 2")
    assert result.value == pytest.approx(-2)


@pytest.mark.parametrize(
    ("text", "mean"),
    [
        ("random u ~ Uniform(0, 1)  reward r = (1 - u)^(-1 / 1.2)", 6),
        ("random u ~ Uniform(0, 1)  reward r = u^(-1 / 1.2)", 6),
        ("random f ~ Uniform(-1, 1)  reward r = 1 / sqrt(1 - f^2)", math.pi / 2),
    ],
)
def test_the_mass_beside_a_pole_counts_where_rounding_cannot_reach_it(text, mean):
    result = mdpkit.loads(text + "  objective average").solve()
    assert abs(result.value - mean) <= result.error < 1e-4 * mean
