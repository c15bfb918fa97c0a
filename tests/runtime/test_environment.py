"""The vector environment, for one agent and for several, on steps that can be followed by hand."""

import numpy as np
import pytest

import mdpkit
from mdpkit.runtime.environment import VectorEnvironment
from mdpkit.runtime.real_actions import BoxActions

WALK = """
state x: 0..3 = 0
action jump: 0..2
require x + jump <= 3
next x = x + jump
reward gain = 10 * jump
cost effort = jump^2
observe left: 0..3 = 3 - x
terminal x == 3
objective total
"""
PAIR = """
state b[1..2]: 0..2 = [2, 0]
action e[1..2]: 0..1
require all(e[i] <= b[i] for i in 1..2)
next b[i] = b[i] - e[i]
reward sent[i in 1..2] = i * e[i]
agent node[i in 1..2] { sees b[i]  picks e[i]  earns sent[i] }
objective total horizon 2
"""


def environment(simulator, lanes, *spaces, **options):
    made = VectorEnvironment(simulator, lanes, np.random.default_rng(0), spaces, **options)
    made.reset()
    return made


def test_a_single_agent_meets_masks_terms_ends_and_cut_offs():
    problem = mdpkit.loads(WALK).problem
    env = environment(problem.simulator, 3, problem.observations, problem.actions, max_steps=2)
    env.step(np.array([[2, 2, 0]]))
    assert env.observations()["left"].tolist() == [1, 1, 3]
    assert env.masks().tolist() == [[[True, True, False]] * 2 + [[True] * 3]]
    terms, rewards, forbidden, terminated, truncated = env.step(np.array([[1, 2, 2]]))
    assert (terms.tolist(), rewards.tolist()) == ([[10, 0, 20], [1, 0, 4]], [[9, 0, 16]])
    assert forbidden.tolist() == [[False, True, False]]
    assert (terminated.tolist(), truncated.tolist()) == ([True, False, False], [False, True, True])


def test_a_lane_that_is_over_stands_still_until_it_is_reset():
    problem = mdpkit.loads(WALK).problem
    env = environment(problem.simulator, 2, problem.observations, problem.actions)
    for jumps in ([2, 0], [1, 1]):
        env.step(np.array([jumps]))
    feedback = env.step(np.array([[1, 1]]))
    assert (env.states["x"].tolist(), feedback.rewards.tolist()) == ([3, 2], [[0, 9]])
    env.reset(env.is_over)
    assert (env.states["x"].tolist(), env.is_over.any()) == ([0, 2], False)


@pytest.mark.parametrize("is_continuing", [False, True])
def test_agents_have_an_axis_of_their_own(is_continuing):
    agents = mdpkit.loads(PAIR).problem.agents
    env = environment(agents.simulator, 1, agents.observations, agents, is_continuing=is_continuing)
    assert env.masks()[:, 0].tolist() == [[True, True], [True, False]]
    feedback = env.step(np.array([[1], [1]]))
    assert (feedback.rewards.tolist(), feedback.forbidden.tolist()) == ([[1], [0]], [[False], [True]])
    assert env.observations()["node: b[i]"].tolist() == [1, 0]
    assert env.step(np.array([[0], [0]])).terminated.item() is not is_continuing


def test_real_actions_are_part_of_the_space():
    text = "action p: real[0, 2]  action gear: {5, 7}  reward = p * gear  objective average"
    problem = mdpkit.loads(text).problem
    env = environment(problem.simulator, 2, problem.observations, BoxActions(problem.model))
    assert env.step(np.array([[[0.5, 1], [9.0, 0]]])).rewards.tolist() == [[3.5, 10]]
