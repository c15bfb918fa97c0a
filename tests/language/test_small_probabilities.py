"""Formulas that subtract from 1 keep their digits. The references are worked out to 400 digits."""

import pytest
from mpmath import MPContext
from scipy import stats
from small_models import errors_of, first_step, value_of

import mdpkit

mpmath = MPContext()
mpmath.dps = 400
X = mpmath.mpf("1e-20")
COMPLEMENTS = {
    "1 - packet_success(x, 1024)": 1 - (1 - X) ** 1024,
    "1 - exp(-x)": 1 - mpmath.exp(-X),
    "exp(x) - 1": mpmath.exp(X) - 1,
    "2^x - 1": 2**X - 1,
    "1 - (1 - x) * (1 - 2 * x)": 1 - (1 - X) * (1 - 2 * X),
    "1 - prod(1 - i * x for i in 1..3)": 1 - (1 - X) * (1 - 2 * X) * (1 - 3 * X),
    "1 - (1 - packet_success(x, 8))": (1 - X) ** 8,
    "1 - packet_success(x, 8)^3": 1 - (1 - X) ** 24,
    "1 - (if x > 0 then exp(-x) else 0)": 1 - mpmath.exp(-X),
    "1 - qfunc(-10 - x)": mpmath.ncdf(-10),
    "1 - erf(7 + x)": mpmath.erfc(7),
    "1 - tanh(30 + x)": 1 - mpmath.tanh(30),
    "1 - cos(x)": 1 - mpmath.cos(X),
    "1 - 1 / (1 + x)": X / (1 + X),
    "(1 - sqrt((1 / x) / (1 + 1 / x))) / 2": (1 - mpmath.sqrt(1 / (1 + X))) / 2,
    "log(1 - x)": mpmath.log(1 - X),
    "log2(1 + x)": mpmath.log(1 + X, 2),
    "1 - exp(-x) > 1e-21": 1,
    "1 - success": 1 - (1 - X) ** 100,
    "1 - each[2]": 1 - (1 - 2 * X) ** 100,
    "1 - 0.99999999999999 + x": mpmath.mpf("1e-14") + X,
}
HELPERS = "{0} success = packet_success(x, 100)\n{0} each[i in 1..2] = packet_success(i * x, 100)"


@pytest.mark.parametrize(("formula", "expected"), COMPLEMENTS.items())
def test_a_complement_keeps_its_digits(formula, expected):
    wanted = pytest.approx(float(expected), rel=1e-12, abs=0)
    of_params = "param x = 1e-20\n" + HELPERS.format("param")
    assert value_of("p", f"{of_params}\nparam p = {formula}") == wanted
    assert first_step(f"{of_params}\ncost c = {formula}")["c"] == wanted
    of_a_state = "state x: real = 1e-20\nnext x = x\n" + HELPERS.format("let")
    assert first_step(f"{of_a_state}\ncost c = {formula}")["c"] == wanted


@pytest.mark.parametrize("x", [-3.0, -1.0, -0.4, 0.0, 0.3, 1.0, 1.7, 30.0])
def test_a_rewritten_formula_means_the_same_far_from_one(x):
    forms = {
        "1 - (1 - x)^3": 1 - (1 - x) ** 3,
        "1 - exp(x) * exp(-x / 2)": 1 - float(mpmath.exp(x / 2)),
        "1 - prod(1 - x / i for i in 1..2)": 1 - (1 - x) * (1 - x / 2),
        "2^x - 1": 2**x - 1,
    }
    for formula, expected in forms.items():
        found = first_step(f"state x: real = {x}\nnext x = x\ncost c = {formula}")["c"]
        assert found == pytest.approx(expected, rel=1e-13, abs=0)


def test_an_error_names_the_function_that_was_written():
    (error,) = errors_of("param p = log(1 - 3.0)")
    assert "log(-2)" in error.message


RARE_FAILURES = {
    "random ok ~ Bernoulli(packet_success(1e-20, 1024))\ncost c = not ok": 1.024e-17,
    "random lost ~ Bernoulli(1 - packet_success(1e-20, 1024))\ncost c = lost": 1.024e-17,
    "param p = exp(-1e-18)\nrandom ok[1..10] ~ Bernoulli(p)\ncost c = 1 - all(ok)": 1e-17,
    "random ok[1..10] ~ Bernoulli(1 - 1e-18)\ncost c = 10 - sum(ok)": 1e-17,
    "random x ~ {0: exp(-1e-18), 1: 1 - exp(-1e-18)}\ncost c = x": 1e-18,
    "random h ~ Exponential(mean=1)\nrandom ok ~ Bernoulli(exp(-1e-18 * h))\ncost c = 1 - ok": 1e-18,
    "random h[1..6] ~ Uniform(0, 1)\ncost c = 1 - prod(1 - 1e-18 * h[i] for i in 1..6)": 3e-18,
}


@pytest.mark.parametrize(("text", "expected"), RARE_FAILURES.items())
def test_a_rare_failure_is_solved_to_its_digits(text, expected):
    assert mdpkit.loads(f"{text}\nobjective average").solve().value == pytest.approx(-expected, rel=1e-6, abs=0)


def test_inspect_keeps_the_digits_too(cli, tmp_path):
    (tmp_path / "m.mdp").write_text("param b = 1e-20\ncost per = 1 - packet_success(b, 100)\nobjective average")
    found = cli("inspect", tmp_path / "m.mdp", "per", "--values", "--json").json["formulas"]["per"]
    assert found["value"] == pytest.approx(1e-18, rel=1e-12, abs=0)


def test_a_difference_that_no_rewriting_fits_is_worked_out_in_each_of_its_cases():
    text = """param e[1..3] = [1e-9, 1e-5, 0.2]  state k: 1..3 = 1  next k = k
        let bler[i in 1..3] = 1 - (1 - e[i])^7 - 7 * e[i] * (1 - e[i])^6
        metric block[i in 1..3] = bler[i]
        metric own = 1 - sum((1 - e[k])^(7 - j) * (7 * e[k])^j for j in 0..1)
        metric diverse = 1 - exp(-e[2]) * (1 + e[2] + e[2]^2 / 2 + e[2]^3 / 6)
        param third = 1 / 3  metric none = 1 - 3 * third * exp(0)
        objective average"""
    result = mdpkit.loads(text).solve()
    blocks = stats.binom.sf(1, 7, [1e-9, 1e-5, 0.2])
    assert list(result.elements.values()) == pytest.approx(blocks, rel=1e-11, abs=0)
    found = [result.terms[name] for name in ("own", "diverse", "none")]
    assert found == pytest.approx([blocks[0], stats.gamma.cdf(1e-5, 4), 0], rel=1e-11, abs=0)
