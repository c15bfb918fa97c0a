"""Chains whose equations lose all their digits to subtraction. The references are in exact fractions."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

import mdpkit
from mdpkit.exact.sparse.elimination import Elimination

WALK = """
    param K = 10
    state q: 0..K = 0
    action careful: bool
    require {choice}
    random up ~ Bernoulli(if careful then 0.1 else 0.2)
    next q = if up then min(q + 1, K) else max(q - 1, 0)
"""


def steps_to_reach(top, up):
    """From 0, for a walk that stays put instead of going below 0."""
    total, step = Fraction(0), Fraction(0)
    for _ in range(top):
        step = (1 + (1 - up) * step) / up
        total += step
    return float(total)


@pytest.mark.parametrize("transposed", [False, True])
def test_elimination_solves_what_numpy_does(transposed):
    generator = np.random.default_rng(1)
    moves = generator.random((60, 60)) * (generator.random((60, 60)) < 0.1) * (1 - np.eye(60))
    moves[1:, 0] = 0.1
    exits, right = generator.random((2, 60))
    matrix = np.diag(exits + moves.sum(axis=1)) - moves
    found = Elimination(sparse.csr_array(moves), exits).solve(right, transposed)
    assert found == pytest.approx(np.linalg.solve(matrix.T if transposed else matrix, right), rel=1e-10)


@pytest.mark.parametrize("algo", ["exact", "vi", "pi", "lp"])
@pytest.mark.parametrize(("choice", "top"), [("careful", 13), ("careful", 60), ("true", 13), ("true", 20)])
def test_a_long_mean_time_to_failure(algo, choice, top):
    text = WALK.format(choice=choice) + "terminal q == K  reward alive = 1  objective total"
    result = mdpkit.loads(text, K=top).solve(algo)
    truth = steps_to_reach(top, Fraction(1, 10))
    assert truth > 2.5e12
    assert result.value == pytest.approx(truth, rel=1e-10)
    assert result.error <= 1e-8 * truth
    assert result.terms["alive"] == pytest.approx(truth, rel=1e-10)


def test_which_of_two_rare_failures_comes_first():
    result = mdpkit.loads("""
        state x: -20..22 = 0
        random out ~ Bernoulli(0.1)
        random side ~ Choice({-1, 1})
        next x = if x == 0 then side else x + (if out then 1 else -1) * sign(x)
        terminal x == -20 or x == 22
        reward right = x' == 22
        objective total
    """).solve()
    assert result.value == pytest.approx(1 / 82, rel=1e-9)


@pytest.mark.parametrize("switch", [1e-3, 1e-9, 1e-17])
def test_a_rare_term_of_a_chain_that_seldom_changes_its_regime(switch):
    result = mdpkit.loads(f"""
        state good: bool = true
        state q: 0..70 = 0
        random change ~ Bernoulli(if good then {switch} else 3 * {switch})
        next good = good != change
        random up ~ Bernoulli(0.1)
        next q = if up then min(q + 1, 70) else max(q - 1, 0)
        cost bad = not good
        metric full = q == 70
        objective average
    """).solve()
    truths = {"bad": 0.25, "full": 8 / 9**71}
    assert result.terms == pytest.approx(truths, rel=1e-7, abs=0)
    for name, truth in truths.items():
        assert abs(result.terms[name] - truth) <= result.term_errors[name] + 1e-14 * truth <= 1e-6 * truth
