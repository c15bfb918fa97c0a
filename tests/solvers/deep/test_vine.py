"""`vine`, against closed forms and exact optima."""

import numpy as np
import pytest

import mdpkit
from mdpkit.errors import Unsuited
from mdpkit.runtime.scaled_actions import ScaledActions
from mdpkit.solvers.base import Run
from mdpkit.solvers.deep.actor_settings import VineOptions, actor_settings
from mdpkit.solvers.deep.experience.branches import Branches
from mdpkit.solvers.registry import find_solver

pytest.importorskip("torch")

# The noise is a thousand times the effect of an action, which is earned a step later.
ECHO = """
state x[1..2]: real = 0
action a[1..2]: 0..1
random noise[1..2] ~ Normal(0, std=1000)
next x[k] = k * a[k] + noise[k]
reward = sum(x)
objective discounted 0.5
"""
# Running a machine costs 1 now, and earns 4 a step later if its part is good.
MACHINES = """
set Machine = 1..3
state is_good[Machine]: bool ~ Bernoulli(0.5)
state made[Machine]: bool = false
next is_good[m] ~ Bernoulli(0.5)
action run[Machine]: bool
random market ~ Normal(0, std=100)
next made[m] = run[m] and is_good[m]
reward = 4 * sum(made) - sum(run) + market
objective discounted 0.5
"""
# Leaving at once earns 1. Staying earns 0.3 a step, which is worth 3.
LEAVING = """
state is_gone: bool = false
action leave: bool
next is_gone = leave
terminal is_gone
reward = if leave then 1 else 0.3
objective discounted 0.9
"""
MIXED = """
action p: real[0, 1]
action k: 0..2
reward = (k == 1) - 4 * (p - 0.8)^2
objective average
"""


def branches_of(text, roots, width):
    problem = mdpkit.loads(text).problem
    space = ScaledActions(problem.population, [], scores_all=False)
    settings = actor_settings(problem, VineOptions(), 1000, roots)
    return Branches(problem, space, settings, problem.starts(roots, np.random.default_rng(0)), width)


def step(branches, choices):
    branches.step(np.array([choices], float), lambda columns, _: columns[0], np.random.default_rng(1))


def decided(text, steps, **options):
    problem = mdpkit.loads(text).problem
    options = {"checkpoints": 0, "hidden": (16,), "learning_rate": 0.03, "envs": 8, "branches": 3, **options}
    policy = find_solver(problem.model, "vine", options)[1].solve(problem, Run(steps=steps)).policy
    states = problem.starts(50, np.random.default_rng(1))
    return policy, states, policy.act(states, np.random.default_rng(0))


def test_the_noise_cancels_in_an_advantage_and_branches_stop_when_they_meet():
    branches = branches_of(ECHO, roots=2, width=4)
    step(branches, [[0, 0], [1, 0], [0, 1], [0, 0]] * 2)
    assert branches.running.tolist() == [0, 1, 2, 4, 5, 6]
    step(branches, [[1, 1]] * 6)
    assert not len(branches.running)
    returns = branches.finish(lambda states: 0 * states["x"][0])
    assert returns.advantages == pytest.approx(np.array([[0.5, 1, 0]] * 2))
    assert returns.values[0] != returns.values[1]


def test_a_critic_values_the_rest_of_a_branch_unless_it_has_ended():
    branches = branches_of(LEAVING, roots=1, width=2)
    step(branches, [[0], [1]])
    returns = branches.finish(lambda states: np.full(len(states["is_gone"]), 3.0))
    assert returns.values == pytest.approx([0.3 + 0.9 * 3])
    assert returns.advantages == pytest.approx(np.array([[1 - 3]]))


def test_it_learns_each_elements_late_effect_under_loud_noise():
    policy, states, actions = decided(MACHINES, 8000, depth=2)
    assert (actions["run"] == states["is_good"]).all()
    assert policy.uses == {"simulator control"}


def test_it_learns_a_real_and_a_finite_action_together():
    _, _, actions = decided(MIXED, 4000)
    assert (actions["k"] == 1).all()
    assert actions["p"] == pytest.approx(0.8, abs=0.05)


def test_a_constraints_price_reaches_the_branches():
    text = (
        "action p: real[0, 1]\nreward = log(1 + 4 * p)\nmetric power = p\nconstraint power <= 0.25\nobjective average"
    )
    result = mdpkit.loads(text).solve("vine", steps=12_000, envs=16, branches=1, hidden=4, checkpoints=0)
    assert result.terms["power"] == pytest.approx(0.25, abs=0.01)
    assert result.value == pytest.approx(np.log(2), abs=0.03)


def test_a_round_stays_within_the_trust_region():
    text = "action p: real[-1, 1]\nreward = p\nobjective average"
    _, _, actions = decided(text, 600, trust_region=1e-4, learning_rate=0.1)
    # No more than 15 rounds move the mean, each by about sqrt(2 × 1e-4) deviations of 0.6.
    assert 0.03 < actions["p"].mean() < 15 * 0.6 * 2e-4**0.5
    assert decided(text, 600, trust_region=100, learning_rate=0.1)[2]["p"].mean() > 0.5


def test_agents_are_refused():
    model = mdpkit.loads("action a[1..2]: bool\nreward = sum(a)\nobjective average\nagent u[i in 1..2] { picks a[i] }")
    with pytest.raises(Unsuited, match="mappo"):
        model.solve("vine")
