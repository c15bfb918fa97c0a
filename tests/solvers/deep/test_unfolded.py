"""`unfolded`, against known optima."""

import numpy as np
import pytest

import mdpkit
from mdpkit.errors import Unsuited
from mdpkit.runtime.scaled_actions import ScaledActions
from mdpkit.saved import kinds
from mdpkit.solvers.base import Run
from mdpkit.solvers.deep.networks.graph.gains import Gains
from mdpkit.solvers.deep.networks.graph.inputs import GraphInputs
from mdpkit.solvers.registry import find_solver

torch = pytest.importorskip("torch")

from mdpkit.solvers.deep.algorithms.unfolded import _Reading  # noqa: E402

BANDS = """
param N = 4
set Band = 1..N
state g[Band]: real ~ Exponential(mean=1)
next g[k] ~ Exponential(mean=1)
action p[Band]: real[0, 2]
reward = sum(log(1 + p[k] * g[k]) - 0.5 * p[k] for k in Band)
objective average
"""
MIXED = """
set User = 1..2
set Cell = 1..3
state g[User, Cell]: real ~ Uniform(1, 2)
state q[User]: real = 1
next g[u, c] ~ Uniform(1, 2)
random arrival[User] ~ Uniform(0, 2)
action p[User]: real[0, 4]
action cell[User]: Cell
action on[User]: bool
require sum(on) <= 1
require all(cell[u] != 3 for u in User)
next q[u] = q[u] - p[u] + arrival[u]
reward = sum(g[u, cell[u]] * p[u]^2 + 3 * u * on[u] for u in User)
metric power = sum(p)
constraint power <= 3
objective average
"""
# The best action is -0.588 x, from the Riccati equation: P = 1 + 0.9 P - (0.9 P)^2 / (1 + 0.9 P) gives P = 1.588.
REGULATOR = """
param N = 3
set Unit = 1..N
state x[Unit]: real ~ Normal(0, std=1)
action a[Unit]: real[-4, 4]
next x[u] ~ Normal(x[u] + a[u], std=1)
cost = mean(x^2 + a^2)
objective minimise discounted 0.9
"""
CELLS = """
set User = 1..4
set Cell = 1..2
state g[User, Cell]: real ~ Uniform(0, 1)
next g[u, c] ~ Uniform(0, 1)
action cell[User]: Cell
reward = sum(g[u, cell[u]] for u in User) - sum(count(cell[u] == c for u in User)^2 for c in Cell) / 4
objective average
"""
BUFFERS = """
set User = 1..3
state q[User]: 0..9 ~ Choice(0..9)
action clear: User
next q[u] = if clear == u then 0 else min(q[u] + 1, 9)
cost = sum(q)
objective minimise discounted 0.5
"""


def trained(problem, steps, **options):
    options = {"checkpoints": 0, "hidden": (8, 8, 8), "learning_rate": 0.01, **options}
    return find_solver(problem.model, "unfolded", options)[1].solve(problem, Run(steps=steps)).policy


def decided(problem, policy):
    states = problem.starts(300, np.random.default_rng(1))
    return states, policy.act(states, np.random.default_rng(0))


def test_the_gains_are_those_of_the_payoff_the_prices_and_the_value():
    problem = mdpkit.loads(MIXED).problem
    space = ScaledActions(problem.population, [], scores_all=False)
    gains = Gains(GraphInputs(problem, problem.population.observations), space, has_future=True)
    states = problem.starts(1, np.random.default_rng(0))
    g = states["g"].reshape(2, 3)
    batch = gains.batch(states, {"power": np.array([0.5])}, np.array([[-1.0], [-2.0], [0.25], [0.25]]))
    choices = np.array([[[-0.5, 0.5, 0.9, -0.9, 0, 1]]])  # p = 1 and 3, on = true and false, cell = 1 and 2
    found = gains(batch, choices)[0, :, 0]
    p = np.array([1, 3])
    # The median arrival is 1, and the range of p is twice that of its choice.
    assert found[:2] == pytest.approx(2 * (2 * g[[0, 1], [0, 1]] * p - 0.5 + np.array([1, 2]) - 0.5 * (1 - p)))
    assert found[2:4] == pytest.approx([3, 6])
    assert found[[4, 5, 7, 8]] == pytest.approx([0, g[0, 1] - g[0, 0], 9 * (g[1, 0] - g[1, 1]), 0])
    assert max(found[[6, 9]]) < min(found[[4, 5, 7, 8]])
    chosen = torch.from_numpy(choices).float().requires_grad_()
    _Reading.apply(gains, batch, chosen)[0, 0, 0].backward()
    assert chosen.grad[0, 0].numpy() == pytest.approx([4 * (2 * g[0, 0] + 0.5), 0, 0, 0, 0, 0], rel=1e-4)


def test_it_finds_the_water_level_and_keeps_it_at_another_size():
    problem = mdpkit.loads(BANDS).problem
    policy = trained(problem, 1200, envs=16)
    assert policy.uses == {"model to learn", "model to act"}
    larger = mdpkit.loads(BANDS, N=9).problem
    states, actions = decided(larger, kinds.carried(policy, problem.model, larger))
    best = {"p": np.clip(2 - 1 / states["g"], 0, 2)}
    earned, most = (larger.payoffs(states, each, np.random.default_rng(0)).mean() for each in (actions, best))
    assert earned > 0.97 * most


def test_its_value_of_the_next_state_gives_a_regulator_its_gain():
    problem = mdpkit.loads(REGULATOR).problem
    policy = trained(problem, 6000, envs=16, rollout=3)
    states, actions = decided(problem, policy)
    assert np.polyfit(states["x"].ravel(), actions["a"].ravel(), 1)[0] == pytest.approx(-0.588, abs=0.08)
    larger = mdpkit.loads(REGULATOR, N=30).problem
    there, chosen = decided(larger, kinds.carried(policy, problem.model, larger))
    assert np.polyfit(there["x"].ravel(), chosen["a"].ravel(), 1)[0] == pytest.approx(-0.588, abs=0.08)
    again = kinds.unpack(kinds.pack(policy, problem), problem)
    assert (decided(problem, again)[1]["a"] == actions["a"]).all()


def test_single_changes_lead_to_nearly_the_best_association():
    problem = mdpkit.loads(CELLS).problem
    states, actions = decided(problem, trained(problem, 1200, envs=16))
    generator = np.random.default_rng(0)
    every = [np.array(cells)[:, None].repeat(300, 1) + 1 for cells in np.ndindex(2, 2, 2, 2)]
    best = np.max([problem.payoffs(states, {"cell": cells}, generator) for cells in every], axis=0)
    greedy = problem.payoffs(states, {"cell": states["g"].reshape(4, 2, -1).argmax(1) + 1}, generator)
    assert (best - problem.payoffs(states, actions, generator)).mean() < 0.5 * (best - greedy).mean()


def test_a_critic_gives_the_value_of_a_finite_state():
    problem = mdpkit.loads(BUFFERS).problem
    states, actions = decided(problem, trained(problem, 2000, envs=16, rollout=2))
    assert np.mean(states["q"][actions["clear"] - 1, np.arange(300)] >= states["q"].max(0) - 1) > 0.9


def test_it_refuses_hidden_state_and_takes_an_observation_that_hides_nothing():
    with pytest.raises(Unsuited, match="`observe` hides `g`"):
        trained(mdpkit.loads(BANDS + "observe best: real = max(g)").problem, 8)
    problem = mdpkit.loads(BANDS + "agent band[k in Band] {\n sees g\n picks p[k]\n}").problem
    policy = kinds.unpack(kinds.pack(trained(problem, 8), problem), problem)
    assert decided(problem, policy)[1]["p"].shape == (4, 300)


def test_stacked_seeds_learn_apart_and_each_keeps_its_own_value():
    problem = mdpkit.loads(REGULATOR).problem
    solver = find_solver(problem.model, "unfolded", {"checkpoints": 0, "hidden": (4, 4), "history": 1})[1]
    first, second = (each.policy.inner.network.arrays for each in solver.solve_stacked(problem, Run(steps=64), 2))
    assert first["unit"].shape == second["unit"].shape and (first["unit"] != second["unit"]).any()
    assert np.isfinite(first["head_value"]).all() and (first["head"] != second["head"]).all()


def test_it_learns_across_layouts_under_a_constraint_for_each_member():
    text = BANDS.replace("mean=1", "mean=gain[k]").replace("g[Band]", "g[k in Band]")
    text += "param gain[Band] ~ Uniform(1, 2)\nmetric power = p\nconstraint power <= 1.9"
    problem = mdpkit.loads(text, N=2).problem
    policy = trained(problem, 64, hidden=(4, 4), train_instances=3)
    larger = mdpkit.loads(text, 1, N=5).problem
    assert decided(larger, kinds.carried(policy, problem.model, larger))[1]["p"].shape == (5, 300)


def test_where_an_end_is_best_the_outputs_stop_short_of_losing_their_gradient():
    problem = mdpkit.loads(BANDS.replace("log(1 + p[k] * g[k])", "p[k] * g[k]")).problem
    states, actions = decided(problem, trained(problem, 1600, envs=16, learning_rate=0.03))
    gains = states["g"] - 0.5
    assert (actions["p"] * gains).sum() > 0.99 * 2 * gains.clip(0).sum()
    assert np.mean((actions["p"] > 0) & (actions["p"] < 2)) > 0.9  # at an end, single precision has no gradient left


@pytest.mark.parametrize("algo", ["unfolded", "vine"])
@pytest.mark.parametrize("extensions", [None, False])
def test_the_pull_from_the_ends_is_declared_as_an_extension(algo, extensions):
    result = mdpkit.loads(BANDS).solve(algo, steps=64, extensions=extensions, eval_steps=200, checkpoints=0)
    assert ("unsaturate" in result.extras["training"].get("extensions", ())) == (extensions is None)
