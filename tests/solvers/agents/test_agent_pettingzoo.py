"""The PettingZoo export."""

import pytest
from agent_models import BATTERIES, CHANNELS

import mdpkit
from mdpkit.errors import Unsuited, UsageError

checks = pytest.importorskip("pettingzoo.test")


@pytest.mark.parametrize("name", ["link_stability", "power_control", CHANNELS, BATTERIES], ids=range(4))
def test_it_passes_the_checks_of_pettingzoo(name):
    model = mdpkit.loads(name) if "\n" in name else mdpkit.load(name, N=4)
    checks.parallel_api_test(environment := model.to_pettingzoo(max_steps=100), num_cycles=150)
    checks.parallel_seed_test(model.to_pettingzoo, num_cycles=20)
    observations, _ = environment.reset(seed=1)
    assert all(environment.observation_space(agent).contains(own) for agent, own in observations.items())


def test_each_agent_gets_its_own_view_mask_and_earnings():
    environment = mdpkit.loads(BATTERIES.replace("0.7 else 0.1", "0 else 0")).to_pettingzoo(max_steps=2)
    environment.reset(seed=0)
    assert environment.action_names["keeper"] == ["gate = shut", "gate = open"]
    seen, earned, _, truncated, infos = environment.step({"node[1]": 2, "node[2]": 1, "keeper": 1})
    assert {agent: own.tolist() for agent, own in seen.items()} == {"node[1]": [0], "node[2]": [0.5], "keeper": [1]}
    assert earned == {"node[1]": 2, "node[2]": 1, "keeper": 1}
    assert [info["acts"] for info in infos.values()] == [False, True, True]
    assert [info["action_mask"].tolist() for info in infos.values()] == [[1, 0, 0], [1, 1, 0], [1, 1]]
    assert not any(truncated.values())
    with pytest.raises(UsageError, match="`keeper` needs an action"):
        environment.step({"node[2]": 0, "keeper": 2})
    _, earned, _, truncated, infos = environment.step({"node[2]": 2, "keeper": 1})
    assert (earned["node[2]"], infos["node[2]"]["forbidden"]) == (0, True)
    assert all(truncated.values())
    assert environment.agents == []


def test_a_model_without_agents_is_sent_to_gymnasium():
    with pytest.raises(Unsuited, match="to_gymnasium"):
        mdpkit.load("forest").to_pettingzoo()


def test_the_whole_state_is_there_for_a_central_critic():
    env = mdpkit.loads("""
        state q[1..2]: 0..4 = 1
        action a[1..2]: bool
        next q[i] = min(q[i] + a[i], 4)
        reward = sum(q)
        agent node[i in 1..2] {
          sees q[i]
          picks a[i]
        }
        objective average
    """).to_pettingzoo()
    env.reset(seed=0)
    env.step({"node[1]": 1, "node[2]": 0})
    assert env.state().tolist() == [0.5, 0.25]
    assert env.state() in env.state_space
