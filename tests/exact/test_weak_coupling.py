import itertools

import numpy as np
import pytest
from scipy import optimize

import mdpkit
from mdpkit import Unsuited
from mdpkit.evaluation.baselines import named_policy
from mdpkit.exact.coupling.indices import Arm, whittle_indices
from mdpkit.ir.model import TIME
from mdpkit.runtime.simulator import Simulator

AGES = """
set User = 1..3
param p[i in User] = 0.4 + 0.2 * i
state age[User]: 1..6 = 1
action poll[User]: bool
require sum(poll) <= 1
random ok[i in User] ~ Bernoulli(p[i])
next age[i] = if poll[i] and ok[i] then 1 else min(age[i] + 1, 6)
cost staleness = mean(age)
objective average
"""
ARMS = """
set Arm = 0..2
param P[Arm, bool, 0..2, 0..2] = 1 / 3
param R[Arm, bool, 0..2] = 0.0
state s[Arm]: 0..2 = 0
action pull[Arm]: bool
next s[i] ~ {t: P[i, pull[i], s[i], t] for t in 0..2}
reward r[i in Arm] = R[i, pull[i], s[i]]
"""


def bound(text, **params):
    return mdpkit.loads(text, **params).problem.relaxation.bound(1e9).value


def random_arms(seed):
    generator = np.random.default_rng(seed)
    return {"P": generator.dirichlet([0.5] * 3, (3, 2, 3)), "R": generator.random((3, 2, 3))}


def by_linear_programme(tables, discount, is_equality):
    """Over the occupancies of each arm, action and state, which add up to 1 in each arm."""
    flows = np.einsum("ij,iast->jtias", np.eye(3), np.eye(3) - discount * tables["P"]).reshape(9, 18)
    rows = [*flows, *np.repeat(np.eye(3), 6, axis=1)]
    sides = [*np.tile([1 - discount, 0, 0], 3), 1, 1, 1]
    pulls = np.tile(np.repeat([0, 1], 3), 3)
    found = optimize.linprog(
        -tables["R"].ravel(), [pulls], [1], rows + [pulls] * is_equality, sides + [1] * is_equality
    )
    return -found.fun / (1 - discount or 1)


@pytest.mark.filterwarnings("ignore:the model is not indexable")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("sign", "discount"), [("<=", 0.9), ("==", 1)])
def test_the_relaxation_is_the_linear_programmes_and_never_below_the_optimum(seed, sign, discount):
    tables = random_arms(seed)
    text = ARMS + f"require sum(pull) {sign} 1  objective {'discounted 0.9' if discount < 1 else 'average'}"
    assert bound(text, **tables) == pytest.approx(by_linear_programme(tables, discount, sign == "=="), rel=1e-6)
    indexed = mdpkit.loads(text, **tables).solve("whittle")
    assert indexed.method == "exact" and indexed.value - 1e-9 <= indexed.optimum <= bound(text, **tables) + 1e-9


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("sum(poll) <= 1", "count(poll[i] for i in User) < 2"),
        ("sum(poll) <= 1", "1 >= poll[1] + poll[2] + poll[3]"),
        ("sum(poll) <= 1", "not mean(poll) > 1 / 3 and all(poll[i] implies age[i] > 0 for i in User)"),
        ("staleness = mean(age)", "staleness[i in User] = age[i] / 3"),
        ("staleness = mean(age)", "staleness = (age[1] + sum(age[j] for j in User if j > 1)) / 3"),
        ("staleness = mean(age)", "staleness = sum(age') / 3 + 2  reward back = 2  metric worst = max(age)"),
        ("staleness = mean(age)", "staleness = w @ age  param w[User] = 1 / 3"),
        (
            "next age[i] = if poll[i] and ok[i] then 1 else min(age[i] + 1, 6)",
            "next age = min(age * (1 - poll * ok) + 1, 6)",
        ),
        ("1..3\nparam p[i in User] = 0.4 + 0.2 * i", "{near, mid, far}\nparam p[User] = [0.6, 0.8, 1]"),
    ],
)
def test_other_spellings_split_alike(old, new):
    assert bound(AGES.replace(old, new)) == pytest.approx(bound(AGES))


def test_scalars_and_arrays_of_two_classes_split_too():
    third = """state old: 1..6 = 1  action ask: bool  next old = if ask then 1 else min(old + 1, 6)"""
    text = (
        AGES.replace("1..3", "1..2")
        .replace("sum(poll)", "sum(poll) + ask")
        .replace("mean(age)", "(sum(age) + old) / 3")
    )
    assert bound(text + third) == pytest.approx(bound(AGES))
    assert mdpkit.loads(text + third).solve("whittle").value == pytest.approx(mdpkit.loads(AGES).solve("whittle").value)


@pytest.mark.parametrize(
    "text",
    [
        AGES.replace("average", "total horizon 5"),
        AGES.replace("p[i])", "p[i] * if storm then 0.5 else 1)")
        .replace("* if", "* (if")
        .replace("else 1)", "else 1))")
        + "random storm ~ Bernoulli(0.3)",
        AGES.replace("<= 1", ">= 2") + "cost energy = 3 * sum(poll)",
        AGES.replace("sum(poll) <= 1", "sum(i * poll[i] for i in User) <= 3"),
    ],
    ids=["horizon", "shared draw", "at least", "weights"],
)
def test_the_index_policy_is_near_the_optimum_which_is_under_the_bound(text):
    result = mdpkit.loads(text).solve("whittle")
    assert 0 <= result.gap < 0.12 and result.optimum <= bound(text) + 1e-9


def test_several_levels_and_several_sums_have_a_bound_and_no_index():
    levels = AGES.replace("]: bool", "]: 0..2").replace("poll[i] and", "").replace("(p[i])", "(p[i] * poll[i] / 2)")
    matching = """
        state q[1..3]: 0..2 = 0  action x[1..3, 1..2]: bool  random new[1..3] ~ Bernoulli(0.7)
        require all(sum(x[:, c]) <= 1 for c in 1..2) and all(sum(x[i]) <= q[i] for i in 1..3)
        next q[i] = min(q[i] - sum(x[i]) + new[i], 2)  cost = sum(q^2)  objective discounted 0.9"""
    assert bound(matching) == pytest.approx(-3 * 0.7 * 9)  # on average there is room to serve each packet at once
    for text, reason in ((levels, "two choices"), (matching, "just one `require`")):
        assert mdpkit.loads(text).solve().value <= bound(text)
        with pytest.raises(Unsuited, match=reason):
            mdpkit.loads(text).solve("whittle")


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("mean(age)", "max(age)", 9),
        ("mean(age)", "sum(age)^2", 9),
        ("poll[i] and ok[i]", "poll[i % 3 + 1] and ok[i]", 8),
        ("Bernoulli(p[i])", "Bernoulli(p[i] / (1 + sum(poll)))", 8),
        ("sum(poll) <= 1", "sum(poll) <= 1 or age[1] > 3", 6),
        ("average", "discounted 0.9\nterminal max(age) == 6", 11),
        ("average", "average\nstate b: 0..3 = 3\nnext b = clip(b + 1 - sum(poll), 0, 3)", 12),
    ],
)
def test_a_model_that_does_not_split_is_told_its_line(old, new, line):
    with pytest.raises(Unsuited, match="does not split") as refusal:
        mdpkit.loads(AGES.replace(old, new)).solve("whittle")
    assert refusal.value.place.line == line


def test_the_indices_of_the_age_of_information_are_the_closed_forms():
    text = AGES.replace("1..6", "1..80").replace("+ 1, 6)", "+ 1, 80)").replace("mean(age)", "sum(age)")
    result = mdpkit.loads(text).solve("whittle")
    rows = result.indices().query("age <= 30")
    p = rows.part.map({"poll[1]": 0.6, "poll[2]": 0.8, "poll[3]": 1.0})
    assert len(rows) == 90 and result.extras["indexable"]
    assert rows["index"].tolist() == pytest.approx((p * rows.age * (rows.age + 2 / p - 1) / 2).tolist(), rel=1e-6)


def turns_by_brute_force(arm, discount):
    """The prices at which two policies tie, and whether acting is best in each state between them."""
    states = np.arange(3)
    policies = np.array(list(itertools.product((0, 1), repeat=3)))
    inverses = np.linalg.inv(np.eye(3) - discount * arm.transitions[policies, states])
    earned, used = (np.einsum("pst,pt->ps", inverses, part[policies, states]) for part in (arm.rewards, arm.usage))
    with np.errstate(all="ignore"):
        ties = (earned[:, None] - earned) / (used[:, None] - used)
    ties = np.unique(ties[np.abs(ties) < 1e4].round(7))
    prices = np.concatenate([[-1e4], (ties[1:] + ties[:-1]) / 2, [1e4]])[:, None, None]
    later = np.einsum("ast,pt->pas", arm.transitions, (earned - prices * used).max(axis=1))
    q = arm.rewards - prices * arm.usage + discount * later
    return ties, q[:, 1] > q[:, 0]


def test_an_index_is_where_the_best_action_turns_and_an_arm_that_turns_back_is_found():
    generator = np.random.default_rng(0)
    tables = None
    for _ in range(300):
        arm = Arm(
            generator.dirichlet([0.1] * 3, (2, 3)), generator.random((2, 3)), np.repeat([[0.0], [1.0]], 3, axis=1)
        )
        indices, is_irregular = whittle_indices(arm, 0.99)
        ties, acts = turns_by_brute_force(arm, 0.99)
        assert indices == pytest.approx([ties[np.flatnonzero(column)[-1]] for column in acts.T], abs=1e-6)
        assert is_irregular.tolist() == (acts[1:] & ~acts[:-1]).any(axis=0).tolist()
        tables = {"P": [arm.transitions] * 3, "R": [arm.rewards] * 3} if is_irregular.any() else tables
    model = mdpkit.loads(
        ARMS.replace(": 0..2 = 0\n", ": 0..2 ~ Choice(0..2)\n") + "require sum(pull) <= 1  objective discounted 0.99",
        **tables,
    )
    with pytest.warns(UserWarning, match="not indexable: at s = "):
        assert model.solve("whittle").as_json()["indexable"] is False


def test_past_the_tables_every_policy_has_a_gap_and_the_indices_are_saved_and_drawn(tmp_path):
    model = mdpkit.load("age_scheduling", N=14)
    result = model.solve(out=tmp_path)
    assert (result.algo, result.optimum_kind) == ("whittle", "bound") and 0 < result.gap < 0.04
    assert result.bounds == pytest.approx((result.optimum, result.value + result.error))
    assert result.extras["own_policies"]["max_weight"]["value"] == pytest.approx(result.value, rel=0.03)
    again, turns = (model.simulate(name, steps=300) for name in (tmp_path, "round_robin"))
    assert again.indices().equals(result.indices()) and turns.gap > 0.2
    drawn = next(path for path in mdpkit.plot(tmp_path, "indices") if path.suffix == ".csv")
    assert drawn.read_text("utf-8-sig").splitlines()[0] == "series,age,Whittle index,footnotes"


def test_random_is_uniform_over_a_few_of_a_thousand():
    problem = mdpkit.load("age_scheduling", N=1000, M=100).problem
    generator = np.random.default_rng(0)
    polls = named_policy(problem, "random").act(problem.simulator.start(3000, generator), generator)["poll"]
    short = 100 / 901  # of the sets with 99 members, beside those with 100
    assert polls.sum(axis=0).max() == 100 and np.mean(polls.sum(axis=0) == 100) == pytest.approx(1 - short, abs=0.02)
    assert polls[:500].mean() == pytest.approx(0.1, abs=0.002)


def test_a_sum_that_can_never_bind_still_has_indices():
    result = mdpkit.loads(AGES.replace("<= 1", "<= 3")).solve("whittle")
    assert result.gap == 0 and result.bounds == pytest.approx([result.value] * 2)


def test_a_total_without_a_horizon_has_a_bound_and_no_index():
    text = """state g[1..3]: 0..2 = 2  action s[1..3]: bool  require sum(s) <= 1  random k[1..3] ~ Bernoulli(0.5)
        next g[i] = max(g[i] - (s[i] and k[i]), 0)  cost = sum(g)  objective total"""
    assert bound(text) == pytest.approx(-3 * 2 * (2 + 1))
    with pytest.raises(Unsuited, match="needs a discount"):
        mdpkit.loads(text).solve("whittle")


def test_the_relaxation_of_a_grid_is_not_given_as_bounds():
    text = """state e[1..30]: real[0, 1] bins 3 = 0  action s[1..30]: bool  require sum(s) <= 15
        next e[i] = if s[i] then 0 else min(e[i] + 0.3, 1)  reward = sum(s * sqrt(e))  objective average"""
    result = mdpkit.loads(text).simulate("random", steps=5)
    assert (result.optimum_kind, result.bounds) == ("grid, bound", None)


def test_too_many_parts_are_refused_before_any_table_is_built():
    with pytest.raises(Unsuited, match="300,000 parts are too many"):
        mdpkit.load("age_scheduling", N=300_000).solve("whittle")


def test_a_part_can_be_simulated_by_itself():
    """Large tables are first sized up from a sample of play."""
    (family,) = mdpkit.loads(AGES).problem.relaxation.families
    states = {"(part)": np.repeat([1, 3], 4000), "age": np.full(8000, 2), TIME: np.zeros(8000, int)}
    step = Simulator(family.model).step(states, {"poll": np.ones(8000, bool)}, np.random.default_rng(0))
    assert (step.states["age"] == 1).reshape(2, -1).mean(axis=1) == pytest.approx([0.6, 1], abs=0.03)


def test_a_part_that_reads_its_own_draw_among_all_others_does_not_split():
    with pytest.raises(Unsuited, match="reads `ok` of several members"):
        mdpkit.loads(AGES + "reward r[i in User] = poll[i] * ok[i] * sum(ok)").solve("whittle")
