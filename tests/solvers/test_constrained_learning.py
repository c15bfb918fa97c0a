"""Learners under a `constraint`, beside the linear programme or a closed form."""

from pathlib import Path

import numpy as np
import pytest

import mdpkit
from mdpkit.runtime.mixtures import Mixture
from mdpkit.solvers.multipliers import Multipliers

pytestmark = pytest.mark.slow

# No policy that does not draw meets this budget exactly.
AGE = """
param budget = 0.3
state age: 1..6 = 1
action send: bool
random ok ~ Bernoulli(0.8)
next age = if send and ok then 1 else min(age + 1, 6)
cost staleness = age
metric power = send
constraint power <= budget
objective average
"""

# Two bounds of two kinds, in a task that ends.
ERRAND = """
state left: 0..4 = 4
action pace: 0..2
random slips ~ Bernoulli(0.1 + 0.2 * pace)
next left = max(left - (pace + 1) * (not slips), 0)
cost delay = 1
metric effort = pace^2
metric calm = pace == 0
constraint effort <= 2 total
constraint calm >= 0.4 per step
terminal left == 0
objective minimise total
"""
DISCOUNTED = AGE.replace("<= budget", "<= budget per step").replace("average", "discounted 0.9")
AGENT = "agent node[i in 1..1] {\n sees age\n picks send\n}"


@pytest.mark.parametrize(
    ("text", "algo", "steps"),
    [
        (AGE, "qlearning", 10**6),
        (AGE, "ddqn", 12_000),
        (AGE, "ppo", 100_000),
        (AGE + AGENT, "qlearning", 10**6),
        (DISCOUNTED, "qlearning", 10**6),
    ],
)
def test_the_bound_is_kept_by_mixing_and_its_price_is_found(text, algo, steps):
    if algo != "qlearning":
        pytest.importorskip("torch")
    result = mdpkit.loads(text).solve(algo, steps=steps, checkpoints=0)
    (constraint,) = result.constraints
    assert isinstance(result.policy, Mixture)
    assert "model to learn" in result.policy.uses  # the mixture's weights come from exact scores
    assert algo != "qlearning" or "simulator control" in result.policy.uses
    assert constraint.holds
    assert result.gap < 0.01
    assert constraint.learnt_price == pytest.approx(constraint.price, rel=0.35)


def test_two_bounds_are_kept_and_the_mixture_is_saved(tmp_path):
    model = mdpkit.loads(ERRAND)
    result = model.solve("qlearning", steps=10**6, out=tmp_path)
    assert all(constraint.holds for constraint in result.constraints)
    assert result.gap < 0.02
    assert model.simulate(tmp_path).value == pytest.approx(result.value)


def test_a_bound_that_does_not_bind_costs_nothing():
    result = mdpkit.loads(AGE, budget=2).solve("qlearning", steps=10**6)
    assert (result.gap, result.constraints[0].learnt_price) == (0, 0)


def test_a_mixture_by_simulated_scores_does_not_use_the_formulas():
    text = """
    state x: real[0, 1] bins 2 = 0
    action send: bool
    next x ~ Uniform(0, 1)
    reward = x * send
    metric power = send
    constraint power <= 1 total
    objective total horizon 3
    """
    result = mdpkit.loads(text).solve("qlearning", steps=8, extensions=False, checkpoints=0)
    assert result.policy.uses == set()


@pytest.mark.parametrize(("gain", "power"), [(1e-4, 0), (1, 0.5)])
def test_the_slack_is_spent_only_for_a_gain(gain, power):
    """Sending in half of the episodes is the optimum either way, but a tiny gain is lost in the noise of `x`."""
    text = f"""
    state x: real[1, 2] bins 2 ~ Uniform(1, 2)
    action send: bool
    next x ~ Uniform(1, 2)
    reward = x + {gain} * send
    metric power = send
    constraint power <= 0.5 total
    objective total horizon 1
    """
    result = mdpkit.loads(text).solve("qlearning", steps=200_000, checkpoints=0)
    assert result.terms["power"] == pytest.approx(power, abs=0.03)
    assert isinstance(result.policy, Mixture) == bool(power)


def test_a_real_action_keeps_its_mean_within_the_bound():
    pytest.importorskip("torch")
    text = """
    action p: real[0, 5]
    reward = log(1 + p)
    metric power = p
    constraint power <= 1 total
    objective total horizon 1
    """
    result = mdpkit.loads(text).solve("pathwise", steps=100_000, envs=100)
    assert result.constraints[0].holds is not False
    assert result.value == pytest.approx(np.log(2), rel=0.01)
    assert result.constraints[0].learnt_price == pytest.approx(0.5, rel=0.2)


def test_the_prices_move_on_a_model_that_is_large_enough_for_factored_tables():
    model = mdpkit.loads(
        AGE + "state clock: 0..399 = 0\nnext clock ~ {(clock + k) % 400: 0.05 for k in 1..400 step 20}"
    )
    result = model.solve("qlearning", steps=3 * 10**6, checkpoints=0)
    assert result.constraints[0].holds and result.gap < 0.02


def test_policies_that_keep_to_different_states_are_not_mixed():
    """The linear programme would mix in the policy that never serves, which draws at each step cannot do."""
    result = mdpkit.load(Path(__file__).parents[1] / "models" / "bounded_wait.mdp").solve("sarsa", seed=1)
    assert result.constraints[0].holds and result.gap < 0.01


def test_the_price_does_not_swing_where_the_best_policy_turns_at_once():
    """A swinging price leaves the rare states of a large table with the values of other prices."""
    model = mdpkit.load(Path(__file__).parents[1] / "models" / "features" / "relay_constrained.mdp", size=10)
    result = model.solve("qlearning", steps=10**7, seed=1, checkpoints=0)
    assert result.constraints[0].holds and result.gap < 0.1


def test_the_prices_steps_are_part_of_the_budget_and_the_curve_ends_at_the_mixture():
    result = mdpkit.loads(AGE).solve("qlearning", steps=200_000, checkpoints=4)
    assert 0 < result.extras["training"]["price_steps"] <= result.steps / 8
    assert isinstance(result.policy, Mixture)
    assert (result.curve[-1].steps, result.curve[-1].value) == (200_000, result.value)


class Lagging(mdpkit.Policy):
    """It spends what maximises log(power) - price * power, at prices that it follows only slowly."""

    logs = np.full(10, -1.0)

    def act(self, states, generator):
        return {"p": np.exp(-self.logs)[:, None].clip(0, 10) * states["h"]}


@pytest.mark.parametrize(
    ("bound", "ending"),
    [("budget", "average"), ("10 * budget total", "discounted 0.9"), ("budget per step", "total horizon 5")],
)
def test_ten_prices_settle_behind_a_slow_learner(bound, ending):
    problem = mdpkit.loads(f"""
        param budget[i in 1..10] = i^2 / 100
        state h: real ~ Uniform(0.5, 1.5)
        next h ~ Uniform(0.5, 1.5)
        action p[1..10]: real[0, 15]
        reward = sum(log(1e-3 + p[i]) for i in 1..10)
        metric power[i in 1..10] = p[i]
        constraint power <= {bound}
        objective {ending}
    """).problem
    multipliers = Multipliers(problem, seed=0)
    multipliers.plan(10**6)
    policy = Lagging()
    while due := multipliers.due(10**6):
        policy.logs = policy.logs + 0.25 * (np.log(multipliers.prices) - policy.logs)
        multipliers.update(policy, due[0] / 10**6)
    budgets = np.arange(1, 11) ** 2 / 100
    assert multipliers.settled_prices() == pytest.approx(1 / budgets, rel=0.1)
    assert np.exp(-policy.logs) == pytest.approx(budgets, rel=0.1)
