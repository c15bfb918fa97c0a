"""The matrix-free backup against the sparse tables of the same model."""

import gc
import weakref

import numpy as np
import pytest
from known_values import MODELS

import mdpkit
from mdpkit.exact.factored.backup import FactoredBackup

SHAPES = {
    "two variables tied by a draw": """
        state x: 0..40 = 0
        state y: 0..35 = 3
        action a: 0..2
        require a <= y
        random moved ~ Binomial(min(x, a), 0.7)
        random come ~ Poisson(0.9)
        next x = min(x - moved + come, 40)
        next y ~ {max(y - moved, 0): 0.5, min(y + 1, 35): 0.5}
        reward = moved
        cost = 0.01 * x * (y + 1)
    """,
    "a variable that reads another": """
        state x: 0..60 ~ Choice(0..5)
        state y: 0..20 = 0
        state mode: {low, high} = low
        action a: bool
        next mode ~ {low: x / 100, high: 1 - x / 100}
        next x ~ {(7 * x + y) % 61: 0.5, x // 2: 0.25, 0: 0.25}
        next y ~ if a and mode == high then Choice(0..y) else min(y + 1, 20)
        reward = sin(x) + a * (y - 10) / 5
    """,
    "an array of bools": """
        state up[1..10]: bool = true
        action fix: 0..10
        next up[i in 1..10] ~ if fix == i then true else if up[i] then Bernoulli(1 - i / 40) else false
        reward working = count(up[i] for i in 1..10)
        cost repair = 0.8 * (fix > 0)
    """,
    "states that fail but are never reached": """
        state x: 0..70 = 0
        state y: 0..30 = 0
        action a: 0..1
        next x ~ if x < 50 then {min(x + a, 49): 0.8, max(x - 1, 0): 0.2} else x + 1
        next y ~ {(y + 1) % 31: 0.5, y: 0.5}
        reward = x / (60 - x) - a * y / 30
    """,
}


def assert_same(model):
    assert isinstance(model.problem.tables.preferred(0, 1e9), FactoredBackup)
    factored, sparse = model.solve("vi"), model.solve("pi")
    assert abs(factored.optimum - sparse.optimum) <= factored.optimum_error + sparse.optimum_error
    assert max(factored.error, sparse.error) <= 1e-8 * abs(sparse.value)
    return factored


@pytest.mark.parametrize("objective", ["discounted 0.95", "average", "total horizon 7"])
@pytest.mark.parametrize("shape", SHAPES)
def test_both_forms_give_one_optimum(shape, objective):
    assert_same(mdpkit.loads(f"{SHAPES[shape]} objective {objective}"))


def test_terminal_states_are_worth_nothing():
    text = f"{SHAPES['two variables tied by a draw']} terminal x > 6 or y == 0 objective discounted 0.99"
    assert assert_same(mdpkit.loads(text)).score.steps < 99


def test_threads_give_the_same_numbers(monkeypatch):
    monkeypatch.setattr("mdpkit.exact.factored.backup.thread_count", lambda work: 3)
    threaded = mdpkit.load("eh_link", n=49).solve("vi").value
    monkeypatch.setattr("mdpkit.exact.factored.backup.thread_count", lambda work: 1)
    assert threaded == mdpkit.load("eh_link", n=49).solve("vi").value == pytest.approx(33.59197853, abs=3e-7)


def test_actions_share_a_post_decision_state():
    program = mdpkit.load("eh_link", n=99).problem.tables.preferred(0, 1e9).tables.program
    assert len(program.choice_rows) > 3.9 * program.height
    assert len(program.mixtures) <= 2 * program.height + 1


def test_the_age_scheduler_is_factored_although_all_ages_read_one_draw():
    assert_same(mdpkit.load(MODELS / "age_scheduler.mdp"))


@pytest.mark.parametrize("policy", ["random", "greedy"])
def test_policies_have_one_value_in_both_forms(policy, monkeypatch):
    factored = mdpkit.load("eh_link", n=19).simulate(policy, steps=1)
    monkeypatch.setattr("mdpkit.exact.store._SMALL", np.inf)
    sparse = mdpkit.load("eh_link", n=19).simulate(policy, steps=1)
    assert factored.method == sparse.method == "exact"
    assert factored.terms == pytest.approx(sparse.terms, rel=1e-7)


def test_an_error_far_from_the_start_is_found_with_its_state():
    text = """
        state x: 0..99 = 0
        state y: 0..99 = 0
        random up ~ Bernoulli(0.5)
        next x = x + up
        next y ~ Choice(0..3)
        reward = x
        objective {}
    """
    with pytest.raises(mdpkit.ModelError, match=r"(?s)`x` is 100, outside 0..99.*x = 99.*up = true"):
        mdpkit.loads(text.format("discounted 0.9")).solve()
    assert mdpkit.loads(text.format("total horizon 99")).solve().value == pytest.approx(99 * 98 / 4)
    with pytest.raises(mdpkit.ModelError, match="outside"):
        mdpkit.loads(text.format("total horizon 100")).solve()


def test_a_large_model_with_two_closed_classes():
    text = """
        state side: 0..2 = 0
        state x: 0..999 = 0
        action a: bool
        next side ~ if side > 0 then side else if a then {1: 0.5, 2: 0.5} else 1
        next x ~ {0: 0.5, min(x + 1, 999): 0.5}
        reward = side * x
        objective average
    """
    for algo in ("exact", "vi"):
        assert mdpkit.loads(text).solve(algo).value == pytest.approx(1.5, rel=1e-8)


def test_tables_are_freed_with_their_model_without_waiting_for_the_collector():
    gc.disable()
    try:
        model = mdpkit.load("eh_link", n=40)
        model.solve()
        tables = weakref.ref(model.problem.tables.factored(0, 1e9))
        del model
        assert tables() is None
    finally:
        gc.enable()
