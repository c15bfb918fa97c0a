"""Large sparse models: the compiled search, and solving one component at a time."""

import numpy as np
import pytest
from known_values import MODELS

import mdpkit
from mdpkit.exact.algorithms.topological import plan_in_order
from mdpkit.exact.budget import Budget
from mdpkit.exact.sparse import tables

pytestmark = pytest.mark.slow

CORRIDOR = """
param length = 5000
state x: 0..length = 0
state lamp[1..40]: bool = false
action pace: {1, 2}
random slips ~ Bernoulli(if pace == 2 then 0.6 else 0.25)
next x = if slips then x else x + pace
next lamp[i] = lamp[i]
require x + pace <= length
terminal x == length
cost steps = 1
objective total
"""


def protocol(name, **params):
    return mdpkit.load(MODELS / "protocols" / f"{name}.mdp", **params)


@pytest.mark.parametrize(
    ("name", "params", "published"),
    [
        ("consensus", {"N": 4, "K": 4, "query": "most_disagreement"}, 0.15607306398806395),
        ("haddad_monmege", {"N": 100}, 0.7),
        ("hendrix", {}, 4.503203055368043),
    ],
)
def test_published_values(name, params, published):
    """From the Quantitative Verification Benchmark Set; the last is by relative value iteration in NumPy."""
    result = protocol(name, **params).solve("exact")
    assert abs(result.value - published) <= result.error + 1e-9 * published
    assert result.error <= 1e-8 * published


def test_a_deep_model_is_solved_and_an_error_at_its_far_end_is_found():
    result = mdpkit.loads(CORRIDOR).solve("exact")
    assert result.states == 5001
    assert result.value == pytest.approx(-2500 / 0.4, rel=1e-9)
    with pytest.raises(mdpkit.ModelError, match="x = 5000"):
        mdpkit.loads(CORRIDOR.replace("terminal x == length", "")).solve("exact")


def test_the_compiled_search_builds_the_tables_that_numpy_builds(monkeypatch):
    scalars = protocol("consensus", N=2, K=2).problem.tables.sparse(0, 1e9).scalars
    wanted = tables.build_sparse(scalars, 0, Budget(1e9))
    monkeypatch.setattr(tables, "_FEW_OUTCOMES_AT_ONCE", 0)
    monkeypatch.setattr(tables, "_LAYERS_BEFORE_COMPILING", 1)
    found = tables.build_sparse(scalars, 0, Budget(1e9))
    assert np.array_equal(found.keys, wanted.keys)
    assert np.array_equal(found.actions, wanted.actions)
    assert np.allclose(found.columns, wanted.columns, rtol=1e-14)
    assert abs(found.process.transitions - wanted.process.transitions).max() < 1e-15


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("objective", ["total", "discounted 0.97"])
def test_the_bound_in_order_covers_policy_iteration(seed, objective):
    up, jump, price = np.random.default_rng(seed).uniform(0.1, 0.9, 3)
    model = mdpkit.loads(f"""
        state stage: 0..30 = 0
        state x: 0..99 ~ Choice(0..99)
        action push: bool
        next x ~ {{min(x + 1, 99): {up}, max(x - 1 - 3 * push, 0): 1 - {up}}}
        next stage ~ {{stage + 1: {jump} / (1 + x), stage: 1 - {jump} / (1 + x)}}
        terminal stage == 30
        cost effort = 1 + {price} * push
        objective {objective}
    """)
    built = model.problem.tables.sparse(0, 1e9)
    plan = plan_in_order(built.process, built.discount, 1e-8)
    wanted = model.solve("pi")
    assert abs(plan.value - wanted.value) <= plan.error + wanted.error
