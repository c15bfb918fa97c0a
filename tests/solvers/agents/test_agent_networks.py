"""DQN on agents."""

import numpy as np
import pytest
from agent_models import BATTERIES, CHANNELS, trained

import mdpkit
from mdpkit.errors import Unsuited

pytest.importorskip("torch")

# Three agents share two networks. Only the first two ever act, and each is paid for copying its own bit.
COPYING = """
set Node = 1..3
state bit[Node]: bool ~ Bernoulli(0.5)
state age: int = 0
action guess[Node]: bool
next bit[i] ~ Bernoulli(0.5)
next age = age + 1
reward right[i in Node] = guess[i] == bit[i]
policy never { guess[i] = false }
agent node[i in Node] { sees bit[i] picks guess[i] earns right[i] learner i > 2 when i <= 2 else never }
objective total horizon 10
"""


@pytest.mark.parametrize("algo", ["dqn", "ddqn"])
def test_independent_networks_reach_the_centralised_optimum(algo):
    result = mdpkit.loads(CHANNELS).solve(algo, steps=4000, train_every=8)
    assert (result.method, result.gap) == ("exact", 0)


def test_two_blocks_with_masks_and_passive_spells_reach_it_and_can_be_saved(tmp_path):
    model = mdpkit.loads(BATTERIES)
    result = model.solve("ddqn", steps=20_000, train_every=20, out=tmp_path)
    assert result.gap == 0
    assert model.simulate(tmp_path, steps=1).value == result.value


def test_a_shared_network_gets_the_samples_of_its_agents_and_a_passive_one_gets_none():
    model = mdpkit.loads(COPYING)
    solution = trained(model, "ddqn", 505, train_every=2, discount=0, carry_on=True, convolution=2)
    assert solution.details["samples"].tolist() == [2 * 505, 0]
    assert solution.policy.start["age"].tolist() == [505]
    states = model.problem.simulator.start(32, generator := np.random.default_rng(0))
    guesses = solution.policy.act(states, generator)["guess"]
    assert np.array_equal(guesses[:2], states["bit"][:2])
    assert not guesses[2].any()


def test_a_transfer_says_which_learner_fits():
    with pytest.raises(Unsuited, match=r"does not work with an `agent` block; use .*ddqn"):
        mdpkit.loads(CHANNELS).solve("transfer-dqn")
