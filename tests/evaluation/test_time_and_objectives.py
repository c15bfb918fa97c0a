"""`prev`, noisy observations, final terms, durations and `minimise`, against values that are worked out here."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize
from small_models import errors_of

import mdpkit
from mdpkit.errors import Unsuited
from mdpkit.evaluation.baselines import named_policy
from mdpkit.evaluation.evaluator import evaluate
from mdpkit.evaluation.problem import Problem
from mdpkit.exact.ended_starts import paid_at_start
from mdpkit.ir.objectives import Criterion
from mdpkit.solvers.base import Run
from mdpkit.solvers.exact import Exact


def simulated(model, policy):
    return evaluate(model.problem, policy, memory=None)


def assert_covers(score, truth):
    assert abs(score.value - truth) <= 2 * score.error + 1e-9 and score.error < 0.02 * abs(truth)


SWITCHING = """
state good: bool = true
next good ~ Bernoulli(if good then 0.8 else 0.4)
action p: {1 mW, 3 mW}
reward rate = (if good then 2 else 0.2) * sqrt(p / 1 mW)
cost power = 0.3 * p / 1 mW
objective discounted 0.9
"""


def test_prev_is_the_state_that_one_would_write():
    by_hand = "state last: {0 mW, 1 mW, 3 mW} = 0 mW\nnext last = p\ncost switch = 0.4 * (p != last)"
    short = "cost switch = 0.4 * (p != prev(p, 0 mW))\nmetric again = prev(p, 0 mW)"
    expected, found = (mdpkit.loads(SWITCHING + text).solve() for text in (by_hand, short))
    assert found.value == pytest.approx(expected.value, rel=1e-8) and found.states == expected.states
    assert mdpkit.loads(SWITCHING + short).solve("qlearning", steps=200_000, checkpoints=0).gap == 0


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("random ok ~ Bernoulli(if prev(ok, true) then 0.9 else 0.3)\nreward = ok", 0.75),
        ("random x ~ Choice(1..3)\nreward = x * prev(x, 0) + prev(prev(x, 0), 0)", 6),
        ("random x[1..2] ~ Bernoulli(0.5)\nreward = sum(x[i] and not prev(x[i], false) for i in 1..2)", 0.5),
        ("random x[1..2] ~ Bernoulli(0.5)\nreward = x @ prev(x, false) + prev(x, false)[1]", 1),
        ("random ok ~ Bernoulli(0.5)\nlet age = if ok then 0 else min(prev(age, 0) + 1, 2)\nreward = age", 0.75),
        ("state s: {a, b} = a\nnext s ~ {a: 0.25, b: 0.75}\ndef was(v) = prev(v, a)\nreward = was(s) == b", 0.75),
        ("state s: 1..2 = 1\nnext s = 3 - s\nreward = prev(sqrt(s), 0)", (1 + 2**0.5) / 2),
    ],
)
def test_what_prev_remembers_stays_finite(text, value):
    result = mdpkit.loads(text + "\nobjective average").solve()
    assert result.method == "exact" and result.value == pytest.approx(value, rel=1e-8)


def test_prev_widens_to_what_it_remembers():
    model = mdpkit.loads("let y = 1 + prev(y, 0) / 2\nreward = y\nobjective total horizon 3")
    assert model.simulate().value == pytest.approx(1 + 1.5 + 1.75)


def test_a_noisy_observation_is_drawn_once_in_each_state():
    model = mdpkit.loads("""
        state good: bool ~ Bernoulli(0.5)
        next good ~ Bernoulli(0.5)
        observe looks_good: bool ~ Bernoulli(if good then 0.9 else 0.2)
        action send: bool
        reward = send * (if good then 1 else -1)
        metric agree = send == looks_good
        policy trust { send = looks_good }
        objective discounted 0.5""")
    trusting = model.simulate("trust")
    assert trusting.value == pytest.approx(2 * (0.45 - 0.1)) and trusting.terms["agree"] == pytest.approx(2)
    assert model.solve("qlearning", steps=100_000, checkpoints=0).value == pytest.approx(0.7)
    assert model.to_gymnasium().observation_space.shape == (1,)


WALK = """
state x: 0..3 ~ {start}
action go: bool
random ok ~ Bernoulli(0.6)
next x = if go then (if ok then x + 1 else x - 1) else x
terminal x == 0 or x == 3
cost step = 0.1
final reward prize = x^2
objective discounted 0.9 {horizon}
"""


@pytest.mark.parametrize(("start", "horizon"), [("1", 0), ("Choice(0..3)", 0), ("Choice(1..3)", 3)])
def test_a_final_term_is_paid_once_and_discounted(start, horizon):
    values = np.arange(4.0) ** 2
    for _ in range(horizon or 500):
        values[1:3] = -0.1 + 0.9 * np.maximum(values[1:3], 0.6 * values[2:] + 0.4 * values[:2])
    truth = {"1": values[1], "Choice(0..3)": values.mean(), "Choice(1..3)": values[1:].mean()}[start]
    model = mdpkit.loads(WALK.format(start=start, horizon=f"horizon {horizon}" * bool(horizon)))
    result = model.solve()
    assert result.value == pytest.approx(truth, rel=1e-8) and result.optimum == pytest.approx(truth, rel=1e-8)
    assert result.terms["prize"] - result.terms["step"] == pytest.approx(truth)
    assert_covers(simulated(model, result.policy), truth)
    assert model.solve("sarsa", steps=100_000, checkpoints=0).gap == 0


def test_a_final_term_at_a_start_that_cannot_be_integrated_must_be_0():
    text = """
        state u[1..5]: real[0, 1] ~ Uniform(0, 1)
        next u = u
        terminal sum(u) > {}
        final reward prize = 1
        objective discounted 0.9
    """
    assert paid_at_start(mdpkit.loads(text.format("5 + 1e-9 * u[1]")).problem.model).tolist() == [0]
    with pytest.raises(Unsuited, match="the mean of `prize` there cannot be found"):
        paid_at_start(mdpkit.loads(text.format(4)).problem.model)


# A semi-Markov process whose next state is tied to the step's length. Each action has (length, next state, chance).
OUTCOMES = {0: [(0.5, 0, 0.7), (2.0, 1, 0.3)], 1: [(4.0, 1, 0.6), (1.0, 0, 0.4)]}
PAYOFFS = np.array([[1.0, 1.2], [2.0, 4.0]])
TIMED = """
param unit = 1.0
param pay[0..1, 0..1] = [[1, 1.2], [2, 4]]
state s: 0..1 = 0
action a: 0..1
random first ~ Bernoulli(if a == 0 then 0.7 else 0.6)
next s = if first then a else 1 - a
duration unit * (if a == 0 then (if first then 0.5 else 2) else (if first then 4 else 1))
reward earned = pay[s, a]
metric effort = a
objective {objective}
"""


def timed_value(chances, discount, payoffs=PAYOFFS, horizon=None):
    """Of the policy that takes action 1 with these chances. A discount of 1 stands for the average."""
    policy = np.array([1 - np.array(chances), chances]).T
    moves = np.zeros((2, 2))
    lengths = np.zeros(2)
    for action, outcomes in OUTCOMES.items():
        for length, following, chance in outcomes:
            moves[:, following] += policy[:, action] * chance * discount**length
            lengths += policy[:, action] * chance * length
    rewards = (policy * payoffs).sum(axis=1)
    if horizon:
        return sum(np.linalg.matrix_power(moves, step) @ rewards for step in range(horizon))[0]
    if discount < 1:
        return np.linalg.solve(np.eye(2) - moves, rewards)[0]
    shares = np.linalg.matrix_power(moves, 500)[0]
    return shares @ rewards / (shares @ lengths)


OBJECTIVES = {"average": 1.0, "discounted 0.8": 0.8}


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_durations_in_the_exact_solvers_and_the_evaluator(objective):
    discount = OBJECTIVES[objective]
    model = mdpkit.loads(TIMED.format(objective=objective))
    best = max(timed_value(chances, discount) for chances in itertools.product((0, 1), repeat=2))
    for algo in "exact", "vi", "pi", "mpi", "lp":
        assert model.solve(algo).value == pytest.approx(best, rel=1e-8)
    random = model.simulate("random")
    assert random.value == pytest.approx(timed_value([0.5, 0.5], discount), rel=1e-8)
    assert random.terms_per_step["effort"] == pytest.approx(0.5)
    score = simulated(model, random.policy)
    assert_covers(score, random.value)
    assert score.steps == pytest.approx(random.score.steps, rel=0.01)


def test_a_horizon_counts_steps_and_the_discount_counts_time():
    model = mdpkit.loads(TIMED.format(objective="discounted 0.8 horizon 3"))
    assert model.simulate().value == pytest.approx(timed_value([0.5, 0.5], 0.8, horizon=3), rel=1e-8)


def test_a_continuous_duration_is_integrated():
    model = mdpkit.loads("random t ~ Exponential(rate=2)\nduration t\nreward = 1\nobjective discounted exp(-0.5)")
    result = model.solve()
    assert result.value == pytest.approx(1 / (1 - 2 / 2.5), rel=1e-6)
    assert_covers(simulated(model, result.policy), 5)


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_constraint_is_for_each_unit_of_duration(objective):
    discount = OBJECTIVES[objective]
    limit, ending = (0.3, "") if discount == 1 else (1.5, "total")
    result = mdpkit.loads(TIMED.format(objective=objective) + f"constraint effort >= {limit} {ending}").solve()
    effort = np.array([[0, 1], [0, 1]])
    best = optimize.minimize(
        lambda chances: -timed_value(chances, discount),
        [0.9, 0.9],
        bounds=[(0, 1)] * 2,
        constraints={"type": "ineq", "fun": lambda chances: timed_value(chances, discount, effort) - limit},
        tol=1e-12,
    )
    assert result.value == pytest.approx(-best.fun, rel=1e-6) and result.terms["effort"] == pytest.approx(limit)


SLOW_OR_FAST = """
state s: 0..1 = 0
action slow: bool
next s ~ Choice(0..1)
duration 1 ms * (if slow then 3 else 1)
reward = if slow then 2 + 2 * s else 1
objective {objective}
"""


@pytest.mark.parametrize("objective", ["average", "discounted 0.98^1000"])
@pytest.mark.parametrize(
    ("algo", "agent"),
    [("qlearning", ""), ("dyna-q", ""), ("dyna-q", "agent a { picks slow }"), ("ddqn", "")],
)
def test_learners_weigh_a_step_by_its_duration(objective, algo, agent):
    model = mdpkit.loads(SLOW_OR_FAST.format(objective=objective) + agent)
    result = model.solve(algo, steps=40_000, checkpoints=0)
    assert result.gap == 0 and [model.action(result, {"s": s})["slow"] for s in (0, 1)] == [False, True]


def test_minimise_turns_every_reported_number():
    text = SWITCHING.replace("objective discounted", "objective SENSE discounted")
    bound = "\nconstraint power <= 4 total"
    usual, turned = (mdpkit.loads(text.replace("SENSE", sense) + bound).solve() for sense in ("maximize", "minimize"))
    assert (turned.value, turned.optimum) == (-usual.value, -usual.optimum) and turned.terms == usual.terms
    assert turned.constraints[0].price == -usual.constraints[0].price != 0
    usual, turned = (mdpkit.loads(text.replace("SENSE", sense)) for sense in ("", "minimise"))
    assert turned.simulate().gap == usual.simulate().gap > 0
    usual, turned = (model.solve_seeds("qlearning", 2, steps=300, checkpoints=2) for model in (usual, turned))
    assert (turned.value, turned.gap) == (-usual.value, usual.gap)
    for one, other in zip(turned.runs[0].curve, usual.runs[0].curve, strict=True):
        assert (one.value, one.earned, one.gap) == (-other.value, -other.earned, other.gap)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("final reward = 1", "there is no `terminal` or `horizon`"),
        ("action a: 0..1\nfinal cost = a\nobjective total horizon 2", "may read only the state"),
        ("duration 1\nduration 2", "only one `duration`"),
        ("reward = prev(1)", "write prev(EXPR, START)"),
        ("action a: 0..1\nreward = prev(a, a)", "a start may read params"),
        ("reward = root(prev(x, 0) for x in real[0, 1])", "cannot read the variable"),
        ("action a: 0..1\nobserve y: bool ~ Bernoulli(a / 2)", "`prev` remembers it"),
    ],
)
def test_mistakes(text, words):
    assert words in str(errors_of(text)[0])


def test_a_duration_must_be_positive_and_an_unpaid_term_is_told_of_final():
    with pytest.raises(mdpkit.ModelError, match="the duration is 0"):
        mdpkit.loads("action a: 0..1\nduration a\nreward = 1\nobjective average").solve()
    with pytest.raises(mdpkit.ModelError, match="final reward"):
        mdpkit.loads(WALK.format(start="1", horizon="").replace("final reward prize = x^2", "reward prize = x == 3"))


@pytest.mark.parametrize("name", ["forest", "eh_link"])
def test_a_criterion_without_rules_is_never_taken_for_another(name):
    model = mdpkit.load(name).problem.model
    unknown = Criterion("worst", is_discounted=True, is_long_run=False)
    problem = Problem(replace(model, objective=replace(model.objective, criterion=unknown)))
    with pytest.raises(NotImplementedError, match="`objective worst` has no rule for solving exactly"):
        Exact().solve(problem, Run())
    with pytest.raises(NotImplementedError, match="`objective worst` has no rule"):
        evaluate(problem, named_policy(problem, "random"))
