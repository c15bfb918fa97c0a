"""Models, environments, policies and results can be pickled and copied, and an environment starts where it is told."""

import copy
import itertools
import pickle
from functools import partial

import numpy as np
import pytest

import mdpkit

pytestmark = pytest.mark.slow

gymnasium = pytest.importorskip("gymnasium")
each_copy = pytest.mark.parametrize("copied", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
AGENTS = """set N = 1..2  state b[N]: 0..2 = 2  action e[N]: 0..2  require all(e[i] <= b[i] for i in N)
random sun[N] ~ Bernoulli(0.6)  next b[i] = min(b[i] - e[i] + sun[i], 2)  reward sent[i in N] = sqrt(e[i])
agent node[i in N] { sees b[i] picks e[i] earns sent[i] }  objective discounted 0.9
"""


@each_copy
@pytest.mark.parametrize("name", ["eh_link", "inventory", "gambler"])
def test_a_copied_model_has_the_same_optimum_and_formulas(name, copied):
    model = mdpkit.load(name)
    formula, value = model.formula(), model.solve().value
    assert (copied(model).formula(), copied(model).solve().value) == (formula, value)


@each_copy
def test_a_very_deep_formula_is_copied(copied):
    model = mdpkit.loads("state x: 1..1 = 1  next x = x  objective average  reward r = " + " + ".join(["x"] * 3000))
    assert copied(model).solve().value == 3000


@each_copy
@pytest.mark.parametrize(
    ("algo", "has_agents"), [*itertools.product(["exact", "qlearning", "ddqn"], [False, True]), ("drqn", False)]
)
def test_a_copied_result_and_policy_keep_their_values(algo, has_agents, copied):
    if algo in ("ddqn", "drqn"):
        pytest.importorskip("torch")
    model = mdpkit.loads(AGENTS) if has_agents else mdpkit.load("inventory")
    result = model.solve(algo, steps=300, **({} if algo == "exact" else {"checkpoints": 1}))
    assert copied(result).as_json() == result.as_json()
    assert model.simulate(copied(result.policy), steps=1).value == model.simulate(result, steps=1).value


@each_copy
@pytest.mark.parametrize("policy", ["random", "greedy", "spend_all"])
def test_a_copied_baseline_keeps_its_value(policy, copied):
    result = mdpkit.load("link").simulate(policy, steps=1)
    assert mdpkit.load("link").simulate(copied(result.policy), steps=1).value == result.value


@each_copy
def test_an_error_is_copied_whole(copied):
    with pytest.raises(mdpkit.ModelError) as caught:
        mdpkit.loads("reward = nothing  cost = neither")
    assert str(copied(caught.value)) == str(caught.value)


@each_copy
@pytest.mark.parametrize("lanes", [None, 3])
@pytest.mark.parametrize("name", ["eh_link", "cartpole"])
def test_a_copied_environment_goes_on_as_the_original_does(name, lanes, copied):
    env = mdpkit.load(name).to_gymnasium(lanes)
    env.reset(seed=1)
    twin = copied(env)
    for _ in range(5):
        action = env.action_space.sample()
        np.testing.assert_equal(twin.step(action), env.step(action))


@each_copy
def test_a_copied_parallel_environment_goes_on_as_the_original_does(copied):
    pytest.importorskip("pettingzoo")
    env = mdpkit.loads(AGENTS).to_pettingzoo()
    observations, _ = env.reset(seed=1, options={"state": {"b": [0, 1]}})
    assert [own.tolist() for own in observations.values()] == [[0], [0.5]]
    twin, actions = copied(env), dict.fromkeys(env.agents, 1)
    np.testing.assert_equal([twin.step(actions) for _ in range(5)], [env.step(actions) for _ in range(5)])


def test_environments_run_in_other_processes():
    model = mdpkit.load("inventory")
    apart = gymnasium.vector.AsyncVectorEnv([model.to_gymnasium] * 2, context="spawn")
    together = gymnasium.vector.SyncVectorEnv([model.to_gymnasium] * 2)
    try:
        runs = [[envs.reset(seed=3)[0], *(envs.step([1, 2])[:2] for _ in range(5))] for envs in (apart, together)]
    finally:
        apart.close()
    np.testing.assert_equal(*runs)


def test_make_vec_takes_a_registered_model():
    gymnasium.register("mdpkit/Inventory-v0", partial(mdpkit.load("inventory").to_gymnasium))
    envs = gymnasium.make_vec("mdpkit/Inventory-v0", 2, vectorization_mode="sync")
    assert envs.reset(seed=0)[0].shape == (2, 2)  # the time and the stock


@pytest.mark.parametrize("lanes", [None, 2])
def test_reset_starts_from_a_given_state(lanes):
    text = "state x: 0..4 = 0  state w: {dry, wet} = dry  action a: 0..1  next x = x + a  next w = w  terminal x == 4"
    env = mdpkit.loads(text + "  reward = x  objective total horizon 10").to_gymnasium(lanes)
    observation, _ = env.reset(options={"state": {"x": 3, "w": "wet", "time": 5}})
    assert np.atleast_2d(observation).tolist() == [[0.5, 0.75, 0, 1]] * (lanes or 1)
    assert np.all(env.step(np.ones(lanes or (), int))[1] == 3)
    for state in ({"x": 9, "w": "wet"}, {"x": 4, "w": "wet"}, {"x": 1}):
        with pytest.raises(mdpkit.MdpkitError):
            env.reset(options={"state": state})
