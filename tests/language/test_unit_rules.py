"""Units, ranges, and the right models that the dimension and level checks must let through."""

import math

import pytest
from small_models import BUNDLED, errors_of, model_of, value_of

import mdpkit
from mdpkit.checks.lint import value_warnings

LITERALS = {
    "2 mW": 2e-3,
    "2mW": 2e-3,
    "2\u00a0mW": 2e-3,
    "2\u202fmW": 2e-3,
    "5 MHz": 5e6,
    "2.4 GHz": 2.4e9,
    "10 kbps": 1e4,
    "100 ms": 0.1,
    "3 km": 3e3,
    "3 mm": 3e-3,
    "4 uJ": 4e-6,
    "4 µJ": 4e-6,
    "4 μJ": 4e-6,
    "7 pW": 7e-12,
    "1e3 ns": 1e-6,
    "90 deg": math.pi / 2,
    "3 dB": 10**0.3,
    "30 dBm": 1,
    "0 dBW": 1,
    "-30 dBm": 1e-6,
    "−30 dBm": 1e-6,
    "2 * -10 dB": 0.2,
    "-2 mW": -2e-3,
    "10 kbit/s": 1e4,
    "2 bit/s/Hz": 2,
    "36 km/h": 10,
    "9.8 m/s^2": 9.8,
    "-174 dBm/Hz": 10**-20.4,
}
PARAMS = """
param P = 20 dBm
param I = -80 dBm
param N0 = -174 dBm/Hz
param snr = 10 dB
param loss[1..2] = [-3 dB, -6 dB]
param B = 1 MHz
param T = 2 ms
param L = 128 bit
param d = 50 m
param k = 1.38e-23
param w = 0.1
param W = 5
action p: {0 dBm, 10 dBm}
state b: real[0, 1 mJ] = 0
state q: 0..5 = 0
next b = b
next q = q
def outage(ratio) = 1 - exp(-ratio)
def less(a, b) = a - b
"""
RIGHT = [
    *("I + N0 * B", "P - I", "P + 0", "P + q", "P * loss[1] / (I + N0 * B * snr)", "1 + snr", "snr + 1", "1 - loss[1]"),
    *("k * 290 * B + I", "1.38e-23 * 290 * B + I", "N0 * 1e6 + I", "from_dBm(-174) * B + I", "3e8 / 2.4 GHz < d"),
    *("B * log2(1 + snr) * T >= L", "1e6 * log2(1 + snr) > 2 Mbps", "log2(1 + snr) - w * p", "w * log2(1 + snr) - p"),
    *("p * T <= b", "q * T <= b", "b + 10 * T", "b - 0.001", "P * d^-2 + I", "sqrt(P) + T", "shannon(B, snr) > 1 kbps"),
    *("to_dBm(P) - 20 * log10(d) > -77", "to_dB(snr) - 3", "to_dBm(p) > to_dBm(I)", "P / I > snr", "P / I - 1", "-p"),
    *("-linear(snr)", "linear(snr) + linear(snr)", "from_dB(linear(snr))", "outage(snr)", "less(snr, snr)"),
    *("ber_fsk_noncoherent(snr)", "if q > 0 then P else T", "(if q > 0 then P else 0) + I", "min(b + P * T, 1 mJ)"),
    *("(10^3) * 1 mW", "1 / (2 mW)", "(5 m)^2", "2 W", "2 * W", "2mW", "P / 2 mW", "q * 2 / 5 ms", "L / T > 1 kbps"),
    *(
        "P * exp(-q) + I",
        "10 * exp(-q) + I",
        "d / 36 km/h > T",
        "sum(P * loss[i] for i in 1..2) + I",
        "q * L + 1 bit",
        "log2(1 + snr) > 2 bit/s/Hz",
    ),
]
WRONG = [
    *("P + T", "T > P", "P * T > P", "B + L", "d / T == 1 Hz", "I + N0", "I + N0 * snr", "P * w + N0", "T in {1 mW}"),
    *("max(P, T)", "p + b", "less(p, T)", "P - 10 * W * log10(d)", "log2(1 + snr) - p", "exp(q) + T", "to_dB(p) < p"),
    *("-P", "-snr", "-loss[1]", "exp(-snr / 2)", "snr - 1", "2 - snr", "q + snr", "P + loss[1]", "P + 3", "w - P"),
    *(
        "from_dB(snr)",
        "from_dBm(P)",
        "10^-3 W",
        "1 / 2 mW",
        "q * 1/2 mW",
        "2 s^2",
        "2W",
        "match T { 1 mW: 1, else: 0 }",
    ),
    *("(if q > 0 then P else 0) + T", "sum(P * loss[i] for i in 1..2) + T", "shannon(B, snr) + P", "10 * log10(p) > I"),
]


@pytest.mark.parametrize(("text", "expected"), LITERALS.items())
def test_a_number_with_a_unit_is_its_linear_si_value(text, expected):
    assert value_of(text) == pytest.approx(expected, rel=1e-14, abs=0)


@pytest.mark.parametrize(
    ("text", "members"),
    [
        ("-1..2", [-1, 0, 1, 2]),
        ("0..7 step 3", [0, 3, 6]),
        ("2..0 step -1", [2, 1, 0]),
        ("-0.3..0.3 step 0.1", [-0.3, -0.2, -0.1, 0, 0.1, 0.2, 0.3]),
        ("0..1 step 1/3", [0, 1 / 3, 2 / 3, 1]),
        ("0..3 mW step 1 mW", [0, 0.001, 0.002, 0.003]),
        ("-10 dBm..10 dBm step 10 dB", [1e-4, 1e-3, 1e-2]),
        ("{5 mW, 1 mW}", [0.005, 0.001]),
        ("bool", [False, True]),
    ],
)
def test_the_members_of_a_type(text, members):
    assert model_of(f"action a: {text}").actions[0].domain.values.tolist() == members


def test_bins_are_even_and_include_both_ends():
    assert model_of("action a: real[1, 2] bins 5").actions[0].domain.grid.members == (1, 1.25, 1.5, 1.75, 2)


@pytest.mark.parametrize("formula", RIGHT)
def test_a_right_formula_is_accepted(formula):
    assert "result" in model_of(f"{PARAMS}let result = {formula}").definitions


@pytest.mark.parametrize("formula", WRONG)
def test_a_wrong_formula_gives_one_error_that_says_how_to_write_it(formula):
    (error,) = errors_of(f"{PARAMS}let result = {formula}")
    assert error.notes or "write" in error.message


def test_dimensions_pass_through_params_lets_draws_and_overrides():
    text = "param P = 1 mW\nparam Q = 2\nparam R = Q\nrandom x ~ Exponential(mean=R)\nlet y = x\nlet z = P + y"
    assert "z" in model_of(text).definitions
    (error,) = errors_of(text, overrides={"Q": "2 ms"})
    assert "`P` is a power and `y` is a time" in error.message


@pytest.mark.parametrize("name", sorted(BUNDLED))
def test_a_bundled_model_has_no_error_and_no_warning(name):
    model = mdpkit.load(name.removesuffix(".mdp")).problem.model
    assert [*model.warnings, *value_warnings(model)] == []
