"""What an `agent` block means, apart from any learner. Its errors are in tests/bad_models."""

import csv
import itertools

import numpy as np
import pytest
from agent_models import BATTERIES, CHANNELS

import mdpkit
from mdpkit.checks.report import check
from mdpkit.errors import ModelError, Unsuited
from mdpkit.evaluation.problem import Problem
from mdpkit.ir.model import TIME
from mdpkit.runtime.actions import JointActions
from mdpkit.runtime.agents import PASSIVE
from mdpkit.runtime.observation_index import ObservationIndex

PAIRS = """
set Node = {north, south, east}
state s[Node, Node]: 0..3 ~ Choice(0..3)
action a[Node, Node]: 1..3
next s[i, j] = s[i, j]
reward = sum(a[i, j] for i in Node, j in Node if j != i)
policy top { a[i, j] = 3 }
objective average
"""
LIMITS = """
set Node = 1..2
state b[Node]: 0..2 ~ Choice(0..2)
action p[Node, 1..2]: 0..1
next b[i] = b[i]
let used[i in Node] = sum(p[i])
let fits[i in Node] = used[i] <= b[i]
reward = sum(used)
agent node[i in Node] { sees b[i] picks p[i] }
objective average
"""


def test_a_filter_leaves_agents_out_and_equal_values_share_a_learner():
    text = PAIRS + "agent link[i in Node, j in Node if j != i] { sees s[i, j] picks a[i, j] learner i }"
    (block,) = mdpkit.loads(text).problem.model.agents
    assert [block.agent_name(agent) for agent in (0, 5)] == ["link[north, south]", "link[east, south]"]
    assert block.learner_names == ["link north", "link south", "link east"]
    assert block.learners.tolist() == [0, 0, 1, 1, 2, 2]


def test_the_else_policy_acts_for_passive_agents_and_for_elements_left_out():
    text = PAIRS + "agent link[i in Node, j in Node if j != i] { picks a[i, j] when s[i, j] > 0 else top }"
    problem, generator = mdpkit.loads(text).problem, np.random.default_rng(0)
    choices = np.array([[0], [1], [PASSIVE], [0], [1], [0]])
    actions = problem.agents.actions(problem.simulator.start(1, generator), choices, generator)
    assert actions["a"].reshape(3, 3).tolist() == [[3, 1, 2], [3, 3, 1], [2, 1, 3]]


def test_the_words_of_a_block_stay_free_as_names():
    text = """
    state sees: bool = false
    action picks: bool
    param learner = 1
    let when = not sees
    next sees = picks
    reward earns = picks
    policy agent { picks = true }
    agent agent { sees sees picks picks earns earns learner learner when when else agent }
    objective average
    """
    (block,) = mdpkit.loads(text).problem.model.agents
    assert (block.views[0].name, block.components[0].name, block.fallback) == ("sees", "picks", "agent")


@pytest.mark.parametrize(
    "requirement",
    [
        "all(sum(p[i, k] for k in 1..2) <= b[i] for i in Node)",
        "all(fits)",
        "not any(used[i] > b[i] for i in Node)",
        "used[1] <= b[2] and (b[1] > 0 implies p[2, 1] <= p[2, 2])",
        "if b[1] == 0 then all(p[i, 1] == 0 for i in Node) else fits[2]",
        "all(b[i] > 0 implies used[i] / b[i] <= 1 for i in Node)",
        "all(sum(p[j, 1] for j in Node if j == i) <= b[i] for i in Node)",
    ],
)
def test_the_agents_masks_multiply_to_the_joint_mask(requirement):
    problem = mdpkit.loads(f"{LIMITS} require {requirement}").problem
    states = {"b": np.array(list(itertools.product(range(3), repeat=2))).T, TIME: np.zeros(9, int)}
    own, joint = problem.agents.allowed(states), JointActions(problem.model)
    first, second = (2 * joint.columns["p"][row] + joint.columns["p"][row + 1] for row in (0, 2))
    assert not own.all()
    assert np.array_equal(own[first, 0] & own[second, 1], joint.allowed(states))


def test_agents_have_the_same_key_just_when_they_share_a_learner_and_a_view():
    text = """
    set Node = 1..4
    state big[1..2, 1..70]: bool ~ Bernoulli(0.01)
    next big[i, k] = big[i, k]
    action a[Node]: bool
    reward = sum(a)
    agent node[i in Node] { sees big[1 + i % 2] picks a[i] learner i > 3 }
    objective average
    """
    problem = mdpkit.loads(text).problem
    states = problem.simulator.start(40, np.random.default_rng(0))
    keys, rows = ObservationIndex(problem.agents).keys(states), states["big"].reshape(2, 70, 40)
    meant = [(i > 3, rows[i % 2, :, lane].tobytes()) for i in range(1, 5) for lane in range(40)]
    found = [key.tobytes() for key in keys.ravel()]
    assert 10 < len(set(meant)) == len(set(found)) == len(set(zip(meant, found, strict=True)))


def test_a_baseline_is_scored_for_each_learner():
    result = mdpkit.loads(CHANNELS).simulate("in_turn", steps=1)
    assert [(own.name, own.agents) for own in result.learners] == [(f"user[{i}]", 1) for i in (1, 2, 3)]
    assert [own.value for own in result.learners] == pytest.approx([1, 0.8, 0.6])
    assert (result.method, result.optimum_kind, list(result.terms)) == ("exact", "centralised", ["carried"])


@pytest.mark.parametrize("users", [9, 40])
def test_a_crowd_is_checked_and_simulated_without_listing_its_joint_actions(users, tmp_path, cli, monkeypatch):
    plain = JointActions.__init__

    def unlisted(self, model):
        assert not model.actions
        plain(self, model)

    monkeypatch.setattr(JointActions, "__init__", unlisted)
    (path := tmp_path / "crowd.mdp").write_text(CHANNELS + "require all(c[i] <= 2 for i in User)")
    path.write_text(path.read_text().replace("% 4", "% 2"))
    assert cli("check", path, "--set", f"N={users}", "--json").json["actions"] == 4.0**users
    shown = cli("simulate", path, "--set", f"N={users}", "--steps", 50, "--trace", tmp_path / "trace.csv")
    assert shown.code == 0
    steps = csv.DictReader((tmp_path / "trace.csv").read_text().splitlines())
    assert {row["c[1]"] for row in steps} == {"1", "2"}
    assert "too many" in cli("simulate", path, "--set", f"N={users}", "--policy", "greedy").err


def test_no_table_is_built_unasked_where_few_agents_have_many_states(monkeypatch):
    monkeypatch.setattr(Problem, "tables", property(lambda _: pytest.fail("the joint table was asked for")))
    model = mdpkit.loads(CHANNELS + "state q[User]: 0..99 = 0 next q[i] ~ Choice(0..99)")
    assert not check(model.problem).is_exhaustive
    result = model.simulate("in_turn", envs=4, steps=4)
    assert (result.value, result.method, result.optimum) == (pytest.approx(2.4), "simulation", None)


def test_an_exact_solver_refuses_a_large_crowd_and_names_what_fits():
    with pytest.raises(Unsuited, match="qlearning"):
        mdpkit.loads(CHANNELS, N=40).solve("exact")


def test_check_meets_an_error_in_what_an_agent_earns(tmp_path, cli):
    (path := tmp_path / "m.mdp").write_text(CHANNELS.replace("earns carried[i]", "earns 1 / carried[i]"))
    outcome = cli("check", path)
    assert outcome.code == 1
    assert "m.mdp:8:" in outcome.err
    assert "division by zero" in outcome.err


def test_a_view_need_not_have_a_value_while_its_agent_is_passive():
    agents = mdpkit.loads(BATTERIES.replace("sees b[i]", "sees 2 // b[i]")).problem.agents
    states = {"b": np.array([[0], [1]]), "tick": np.zeros(1, int), TIME: np.zeros(1, int)}
    assert agents.observations.observe(states)[agents.observations.features[0].name][1] == 2
    with pytest.raises(ModelError, match="division by zero"):
        mdpkit.loads(BATTERIES.replace("sees b[i]", "sees 2 // (b[i] - 1)")).problem.agents.observations.observe(states)


def test_a_table_refuses_a_real_view_at_its_place():
    with pytest.raises(Unsuited, match=r"`b\[i\] / 2` is real") as refusal:
        mdpkit.loads(BATTERIES.replace("sees b[i]", "sees b[i] / 2")).solve("qlearning")
    assert refusal.value.place.text == "b[i] / 2"
