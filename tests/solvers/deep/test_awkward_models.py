"""Models that wireless problems invite: a jump at an end, a narrow range, a runaway state, and a random optimum."""

import numpy as np
import pytest
from scipy import linalg

import mdpkit
from mdpkit.evaluation.evaluator import evaluate
from mdpkit.runtime.environment import rollout
from mdpkit.saved import kinds
from mdpkit.solvers.base import Run
from mdpkit.solvers.deep.actor_settings import ActorOptions, action_space, actor_settings
from mdpkit.solvers.deep.experience.curriculum import first_length
from mdpkit.solvers.deep.networks.actor_head import mode, perturbed
from mdpkit.solvers.registry import find_solver

SLEEP = """
state h[1..2]: real ~ Exponential(mean=1)
next h[i] ~ Exponential(mean=1)
action p[1..2]: real[0, 4]
reward rate = mean(log(1 + p[i] * h[i]) for i in 1..2)
cost energy = mean(0.5 * p[i] + 0.3 * (p[i] > 0) for i in 1..2)
objective average
"""
CARRIER = """
param fc = 28 GHz
state f: real[fc - 1 kHz, fc + 1 kHz] ~ Uniform(fc - 1 kHz, fc + 1 kHz)
next f ~ Uniform(fc - 1 kHz, fc + 1 kHz)
action tune: real[fc - 1 kHz, fc + 1 kHz]
cost miss = ((f - tune) / 1 kHz)^2
objective minimise average
"""
UNSTABLE = """
state x: real ~ Normal(0, std=1)
action u: real[-30, 30]
random w ~ Normal(0, std=0.2)
next x = 1.1 * x + 0.3 * u + w
cost = x^2 + 0.05 * u^2
objective minimise discounted 0.96
"""
BOUNDED_QUEUE = """
state q: real[0, 100] = 0
state g: real ~ Exponential(mean=1)
next g ~ Exponential(mean=1)
action p: real[0, 1]
next q = clip(q + 1 - 0.1 * p * min(g, 1), 0, 100)
cost = q
objective minimise average
"""
ALOHA = """
action send[1..4]: bool
reward = sum(send) == 1
agent node[i in 1..4] {
  picks send[i]
  learner 0
}
objective average
"""
# The agent must change sides to earn, and cannot see its side. A fair coin earns 1/2, and any fixed choice 0.
BLIND = "state at: bool = false\naction go: bool\nnext at = go\nobserve none: bool = false\nreward = go != at\n"
BLIND += "objective average"


def learnt(text, algo, steps, **options):
    pytest.importorskip("torch")
    problem = mdpkit.loads(text).problem
    solution = find_solver(problem.model, algo, {"checkpoints": 1, **options})[1].solve(problem, Run(steps=steps))
    return problem, solution, kinds.unpack(kinds.pack(solution.policy, problem), problem)


def steps_of(problem, policy, count=1, lanes=4000):
    return list(rollout(problem.simulator, policy, lanes, count, np.random.SeedSequence(0)))


@pytest.mark.parametrize(
    ("payoff", "options", "ends"),
    [
        ("p - (p > 0)", {}, [True, False]),
        ("p + (p == b)", {}, [False, True]),
        ("p - (p > 0)", {"extensions": False}, [False, False]),
        ("p - (p > 0) - 1 / (b - p)", {}, [True, False]),
        ("sqrt(p) + (p > 0.5)", {}, [False, False]),
        ("log(1 + 1e11 * p)", {}, [False, False]),
        ("p", {"ends": True}, [True, True]),
    ],
)
def test_an_actor_can_choose_just_those_ends_at_which_the_step_jumps(payoff, options, ends):
    text = f"state b: real[1, 3] ~ Uniform(1, 3)\nnext b = b\naction p: real[0, 4]\nrequire p <= b\nreward = {payoff}\n"
    problem = mdpkit.loads(text + "objective average").problem
    space, columns = action_space(problem, ActorOptions(**options), True, True)
    states = problem.starts(2, np.random.default_rng(0))
    choices = np.tile([[[-0.9], [0.9]]], columns.width)
    powers = space.actions(states, choices, np.random.default_rng(0))["p"]
    assert (powers == [0, states["b"][1]]).tolist() == ends


@pytest.mark.slow
@pytest.mark.parametrize("network", ["dense", "graph"])
def test_a_saved_actor_jumps_from_sleep_in_a_fade_to_a_power_that_pays(network):
    problem, solution, saved = learnt(SLEEP, "pathwise", 40_000, network=network, hidden=[16], envs=256)
    (step,) = steps_of(problem, saved)
    powers = step.actions["p"]
    assert "ends" in solution.extras["training"]["extensions"]
    assert (powers[step.states["h"] < 0.5] == 0).all()
    assert powers[powers > 0].min() > 0.5
    assert step.step.columns[0].mean() - step.step.columns[1].mean() > 0.09  # the optimum is 0.11


def test_pathwise_learns_a_gate_that_is_asked_for_where_nothing_jumps():
    problem, _, saved = learnt("action p: real[0, 3]\nreward = p\nobjective average", "pathwise", 1000, ends=True)
    assert (steps_of(problem, saved)[0].actions["p"] == 3).all()


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "steps", "ends"), [("pathwise", 3000, "[fc - 1 kHz, fc + 1 kHz]"), ("td3", 800, "")])
def test_a_narrow_range_keeps_its_digits_with_or_without_declared_ends(algo, steps, ends):
    text = CARRIER.replace("f: real[fc - 1 kHz, fc + 1 kHz]", f"f: real{ends}")
    problem, _, saved = learnt(text, algo, steps, batch=64, hidden=[16])
    assert steps_of(problem, saved)[0].step.columns.mean() < 0.1  # a policy that cannot see f costs 1/3


def test_an_exported_box_holds_a_narrow_range():
    pytest.importorskip("gymnasium")
    environment = mdpkit.loads(CARRIER).to_gymnasium(num_envs=3)
    box = environment.single_action_space
    assert (box.low.item(), box.high.item()) == (28e9 - 1e3, 28e9 + 1e3)
    seen, _ = environment.reset(seed=0)
    _, rewards, *_, info = environment.step(box.low + 2e3 * seen.astype(float))
    assert np.abs(rewards).max() < 1e-10
    assert not info["forbidden"].any()


@pytest.mark.parametrize(
    ("text", "options", "is_short"),
    [
        (UNSTABLE, {}, True),
        (UNSTABLE, {"extensions": False}, False),
        (UNSTABLE.replace("1.1 * x", "0.5 * x"), {}, False),
        (UNSTABLE.replace("cost = ", "cost = -"), {}, False),
        (BOUNDED_QUEUE, {}, False),
    ],
)
def test_episodes_start_short_only_where_the_payoff_runs_away(text, options, is_short):
    problem = mdpkit.loads(text).problem
    length = first_length(problem, actor_settings(problem, ActorOptions(episode_length=75, **options), 1000, 1))
    assert 4 <= length < 25 if is_short else length == 75


@pytest.mark.slow
def test_an_unstable_plant_is_controlled_as_riccatis_equation_says():
    problem, solution, saved = learnt(UNSTABLE, "ppo", 40_000, envs=32, hidden=[32], epochs=2)
    root = 0.96**0.5
    best = linalg.solve_discrete_are([[1.1 * root]], [[0.3 * root]], [[1]], [[0.05]]).item() * (1 + 0.04 * 24)
    cost = sum(0.96**time * step.step.columns.mean() for time, step in enumerate(steps_of(problem, saved, 100, 1000)))
    assert "curriculum" in solution.extras["training"]["extensions"]
    assert cost < 1.15 * best


def test_the_mode_of_perturbed_outputs_has_the_actors_distribution():
    problem = mdpkit.loads("action p: real[0, 1]\naction k: 0..2\nreward = p\nobjective average").problem
    _, columns = action_space(problem, ActorOptions(), True, True)
    outputs = np.tile([0.3, *np.log([0.2, 0.5, 0.3]), np.log(0.4)], (20_000, 1))
    reals, positions = mode(perturbed(outputs, columns, np.random.default_rng(0)), columns).T
    assert (np.arctanh(reals).mean(), np.arctanh(reals).std()) == pytest.approx((0.3, 0.4), abs=0.01)
    assert np.bincount(positions.astype(int)) / 20_000 == pytest.approx([0.2, 0.5, 0.3], abs=0.01)


@pytest.mark.slow
def test_aloha_returns_the_random_policy_unless_the_mode_is_asked_for():
    problem, solution, saved = learnt(ALOHA, "ppo", 4000, hidden=[8])
    assert solution.extras["training"]["stochastic"]
    for policy in (saved, solution.checkpoints[-1].policy):
        assert steps_of(problem, policy)[0].step.columns.mean() == pytest.approx(27 / 64, abs=0.03)
    assert evaluate(problem, learnt(ALOHA, "ppo", 200, stochastic=False)[2]).value == 0


def test_a_softmax_has_an_exact_value_and_a_mode_that_is_better_is_kept():
    problem, _, saved = learnt(BLIND, "sac", 100)
    (chance, _), *_ = saved.probabilities(problem.starts(1, np.random.default_rng(0)), np.ones((2, 1), bool)).T
    score = evaluate(problem, saved)
    assert (score.method, score.value) == ("exact", pytest.approx(2 * chance * (1 - chance)))
    assert not learnt(BLIND.replace("go != at", "go"), "ppo", 200)[1].extras["training"]["stochastic"]
