"""Graph networks: the sets that they find, their symmetry, what they read, and their fit to other sizes."""

import numpy as np
import pytest

import mdpkit
from mdpkit.errors import Unsuited, UsageError
from mdpkit.evaluation.problem import Problem
from mdpkit.ir.instances import joined_instances
from mdpkit.ir.model import INSTANCE, TIME
from mdpkit.runtime.arrays import NUMPY
from mdpkit.saved import kinds
from mdpkit.saved.variables import Misfit
from mdpkit.solvers import advice
from mdpkit.solvers.base import Run
from mdpkit.solvers.deep.dqn_settings import DQNOptions, dqn_settings, network_for
from mdpkit.solvers.deep.networks.graph.inputs import GraphInputs
from mdpkit.solvers.deep.networks.graph.layers import GraphShape
from mdpkit.solvers.deep.networks.graph.places import Axis, Places, blocks_of
from mdpkit.solvers.deep.networks.layers import Network, with_biases
from mdpkit.solvers.registry import find_solver

torch = pytest.importorskip("torch")

from mdpkit.solvers.deep.networks.tensors import namespace_on  # noqa: E402

CELLS = """
param U = 3
param C = 3
param X = 2
set User = 1..U
set Cell = 1..C
set XY = 1..X
param weight[u in User] = 1 + u / U
state snr[User, Cell]: real ~ Exponential(mean=1)
state cross[User, User]: real ~ Exponential(mean=1)
state x[User, XY]: real ~ Uniform(0, 1)
state last[User]: Cell = 1
next snr[u, c] ~ Exponential(mean=1)
next cross[u, v] ~ Exponential(mean=1)
next x[u, i] ~ Uniform(0, 1)
next last[u] = if cell[u] == 0 then last[u] else cell[u]
action cell[User]: 0..C
action p[User]: real[0, 1]
let far[u in User] = x[u, 1] - x[u, 2]
let unread[u in User] = 2 * x[u, 1]
let rivals[u in User] = sum(cross[u, v] * p[v] for v in User if v != u)
reward = sum(weight[u] * snr[u, c] * p[u] / (1 + rivals[u]) for u in User, c in Cell if cell[u] == c)
cost = sum(far[u] * (cell[u] != last[u]) for u in User)
metric first = p[1]
objective discounted 0.5
policy rule { cell[u] = 1, p[u] = min(1, unread[u]) }
"""
SCHEDULER = """
param N = 4
set User = 1..N
state g[User]: real ~ Exponential(mean=1)
next g[u] ~ Exponential(mean=1)
action serve: 0..N
require serve > 0 or max(g) < 3
reward = sum(g[u] - 1 for u in User if serve == u)
objective discounted 0.1
"""
LINKS = """
param N = 4
set Link = 1..N
set Band = 1..3
state g[Link, Band]: real ~ Exponential(mean=1)
state secret[Link]: real ~ Normal(0, std=1)
next g[i, b] ~ Exponential(mean=1)
next secret[i] ~ Normal(0, std=1)
action p[Link, Band]: real[0, 1]
let total[i in Link] = sum(g[i]) + secret[i]
reward = sum(total[i] * p[i, b] * g[i, b] for i in Link, b in Band)
objective discounted 0.5
"""
OBSERVE = "observe seen[i in Link, b in Band]: real = g[i, b]"
AGENTS = "agent link[i in Link] {\n sees g[i]\n picks p[i]\n learner 0\n}"


def problem_of(text, **params):
    return mdpkit.loads(text, **params).problem


def wiring_of(text):
    problem = problem_of(text)
    return GraphInputs(problem, problem.population.observations).wiring


def trained(problem, algo, steps=600, **options):
    options = {"network": "graph", "checkpoints": 0, **options}
    return find_solver(problem.model, algo, options)[1].solve(problem, Run(steps=steps)).policy


def starts(problem, lanes=50):
    return problem.starts(lanes, np.random.default_rng(1))


def acts(policy, states):
    return policy.act(states, np.random.default_rng(0))


def test_sets_are_told_by_their_use_and_not_by_their_size():
    wiring = wiring_of(CELLS)
    assert wiring.inputs == {
        "snr": [0, 1, None],
        "cross": [0, 0, None],
        "x": [0, None, None],
        "last": [0, 1],
        "weight": [0, None],
        "far": [0, None],
    }
    assert (wiring.actions, wiring.identified) == ({"cell": [0, 1], "p": [0, None]}, [])


@pytest.mark.parametrize(
    ("reward", "label", "identified"),
    [
        ("sum(g[u] * p[u] for u in User)", 0, []),
        ("sum(u * g[u] * p[u] for u in User)", 0, [0]),
        ("sum(g[u] * p[v] for u in User, v in User if v < u)", 0, [0]),
        ("g[1] * sum(g * p)", None, []),
        ("sum(g[u] * p[u] for u in User if u != 2)", None, []),
        ("sum(g[u % 3 + 1] * p[u] * g[u] for u in User)", None, []),
    ],
)
def test_members_that_the_formulas_tell_apart_are_identified_or_flattened(reward, label, identified):
    text = "set User = 1..3\nstate g[User]: real = 1\nnext g[u] ~ Uniform(0, 1)\naction p[User]: real[0, 1]\n"
    wiring = wiring_of(f"{text}reward = {reward}\nobjective average")
    assert (wiring.inputs["g"][0], wiring.actions["p"][0], wiring.identified) == (label, label, identified)


def test_members_that_would_tie_or_that_differ_unseen_are_identified():
    text = "set User = 1..3\nstate on[User]: bool = true\nnext on[u] ~ Bernoulli(0.5)\naction send[User]: bool\n"
    assert wiring_of(text + "reward = count(on[u] and send[u] for u in User) == 1\nobjective average").identified == [0]
    uneven = LINKS.replace("Normal(0, std=1)", "Normal(0, std=spread[i])", 2).replace(
        "secret[Link]", "secret[i in Link]"
    )
    assert wiring_of(f"{uneven}param spread[i in Link] = i\n{OBSERVE}").identified == [0]
    assert wiring_of(f"{uneven}param spread[i in Link] = i\n").identified == []


def places(lengths, *arrays):
    found = Places()
    for sets in arrays:
        entries = np.arange(np.prod([lengths[each] for each in sets], dtype=int)).reshape([lengths[n] for n in sets])
        found += Places(entries.size, tuple(blocks_of("", entries, list(map(Axis, sets)))))
    return found


def test_permuting_members_permutes_the_outputs_in_numpy_and_in_torch():
    lengths, given, asked = [3, 4], [(1, 0), (0, 0), (0, 1, 0), ()], [(0, 0), (1,), (1, 0), ()]
    shape = GraphShape.of(places(lengths, *given), places(lengths, *asked), [], (6, 6), "silu")
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.4, (2, *size)) for name, size in with_biases(shape.matrices).items()}
    orders = [[2, 0, 1], [1, 3, 0, 2]]

    def permuted(flat, arrays):
        sizes = [[lengths[n] for n in sets] for sets in arrays]
        parts = np.split(flat, np.cumsum([np.prod(size, dtype=int) for size in sizes])[:-1], 2)
        moved = [
            part.reshape(2, 5, *size)[:, :, *np.ix_(*(orders[n] for n in sets))]
            for part, size, sets in zip(parts, sizes, arrays, strict=True)
        ]
        return np.concatenate([part.reshape(2, 5, -1) for part in moved], 2)

    inputs = random.normal(size=(2, 5, shape.inputs))
    network = Network(shape, weights, NUMPY)
    outputs = network(inputs)
    assert len(np.unique(outputs.round(9))) > 0.9 * outputs.size
    assert network(permuted(inputs, given)) == pytest.approx(permuted(outputs, asked))
    tensors = {name: torch.from_numpy(each) for name, each in weights.items()}
    assert Network(shape, tensors, namespace_on("cpu"))(torch.from_numpy(inputs)).numpy() == pytest.approx(outputs)
    larger = GraphShape.of(places([7, 2], *given), places([7, 2], *asked), [], (6, 6), "silu")
    assert larger.matrices == shape.matrices


def test_a_trained_policy_follows_a_permutation_of_users_and_cells():
    problem = problem_of(CELLS.replace("1 + u / U", "1"), U=4)
    policy = trained(problem, "ppo", 8, stochastic=False)
    head = policy.network.arrays["head"]
    head[:] = np.random.default_rng(0).normal(size=head.shape)
    states = starts(problem) | {"last": np.random.default_rng(0).integers(1, 4, (4, 50))}
    users, cells = np.array([2, 0, 3, 1]), np.array([1, 2, 0])
    renamed = np.append(0, 1 + np.argsort(cells))
    moved = {
        "snr": states["snr"].reshape(4, 3, -1)[users][:, cells].reshape(12, -1),
        "cross": states["cross"].reshape(4, 4, -1)[users][:, users].reshape(16, -1),
        "x": states["x"].reshape(4, 2, -1)[users].reshape(8, -1),
        "last": renamed[states["last"][users]],
        TIME: states[TIME],
    }
    before, after = acts(policy, states), acts(policy, moved)
    assert before["p"].std() > 1e-3 and len(np.unique(before["cell"])) > 2
    assert after["p"] == pytest.approx(before["p"][users], abs=1e-5)
    assert (after["cell"] == renamed[before["cell"][users]]).all()


@pytest.mark.parametrize(
    ("hiding", "algo"),
    [(OBSERVE, "pathwise"), (OBSERVE, "td3"), (AGENTS, "mappo"), (AGENTS, "maddpg"), (AGENTS, "pathwise")],
)
def test_nothing_hidden_reaches_an_actor(hiding, algo):
    problem = problem_of(LINKS + hiding)
    policy = trained(problem, algo, 24)
    states = starts(problem)
    chosen = acts(policy, states)["p"]
    assert (acts(policy, states | {"secret": -states["secret"]})["p"] == chosen).all()
    assert (acts(policy, states | {"g": 2 * states["g"]})["p"] != chosen).any()
    larger = problem_of(LINKS + hiding, N=6)
    assert acts(kinds.carried(policy, problem.model, larger), starts(larger))["p"].shape == (18, 50)


@pytest.mark.parametrize(("algo", "steps"), [("ddqn", 2000), ("ppo", 600), ("sac", 800)])
def test_a_scheduler_learns_to_serve_the_best_of_any_number_of_users(algo, steps):
    problem = problem_of(SCHEDULER)
    larger = problem_of(SCHEDULER, N=12)
    policy = kinds.carried(trained(problem, algo, steps, hidden=(16,)), problem.model, larger)
    states = starts(larger, 500)
    earned = larger.payoffs(states, acts(policy, states), np.random.default_rng(0))
    assert earned.mean() > 0.9 * (states["g"].max(0) - 1).clip(0).mean()


def test_a_saved_policy_repeats_and_fits_other_sizes_of_interchangeable_sets_only(tmp_path):
    model = mdpkit.loads(CELLS)
    policy = trained(model.problem, "sac", 24)
    packed = kinds.pack(policy, model.problem)
    states = starts(model.problem)
    assert (acts(kinds.unpack(packed, model.problem), states)["p"] == acts(policy, states)["p"]).all()
    other = problem_of(CELLS, U=7, C=2)
    chosen = acts(kinds.unpack(packed, other), starts(other))
    assert chosen["cell"].shape == (7, 50) and chosen["cell"].max() <= 2
    with pytest.raises(Misfit, match="`x` has other elements"):
        kinds.unpack(packed, problem_of(CELLS, X=3))
    with pytest.raises(Misfit, match="reads `cross`"):
        kinds.unpack(packed, problem_of(CELLS.replace("cross", "gain")))
    with pytest.raises(Misfit, match="reads `snr`"):
        kinds.unpack(packed, problem_of(CELLS + "observe one: real = x[1, 1]"))


def test_a_graph_network_is_refused_where_it_cannot_be_built():
    with pytest.raises(Unsuited, match="members the formulas treat alike"):
        trained(problem_of(SCHEDULER + "cost = g[1]"), "ppo")
    with pytest.raises(UsageError, match="`dueling` is for a dense network"):
        trained(problem_of(SCHEDULER), "dqn", dueling=True)


SWITCHES = """
param N = 40
set User = 1..N
state g[User]: real ~ Normal(0, std=1)
next g[u] ~ Normal(0, std=1)
action on[User]: bool
reward = mean(g * on)
objective discounted 0.1
policy positive { on[u] = g[u] > 0 }
policy always { on[u] = true }
"""
LAYOUTS = """
param N = 3
set User = 1..N
param home[User] ~ Uniform(0.2, 0.8)
param shift ~ Uniform(-0.1, 0.1)
let aim = home + shift
action p[User]: real[0, 1]
cost = sum((p - aim)^2)
objective minimise average
"""


def test_dqn_has_a_head_for_each_element_of_an_action_too_large_to_list():
    problem = problem_of(SWITCHES)
    policy = kinds.carried(
        trained(problem, "ddqn", 2000, hidden=(8,), learning_rate=0.01),
        problem.model,
        other := problem_of(SWITCHES, N=5),
    )
    states = starts(other, 200)
    assert (acts(policy, states)["on"] == (states["g"] > 0)).mean() > 0.9
    with pytest.raises(Unsuited, match="no `require` ties together"):
        trained(problem_of(SWITCHES + "require sum(on) <= 3"), "ddqn")


@pytest.mark.parametrize(
    ("objective", "discount"),
    [("average", 0.9), ("total horizon 100", 0.9), ("total horizon 10", 1), ("discounted 0.99", 0.99)],
)
def test_heads_for_each_element_look_less_far_ahead_unless_the_objective_says_how_far(objective, discount):
    problem = problem_of(
        f"set U = 1..3\nstate q[U]: real = 0\naction a[U]: 0..1\nnext q = a\nreward = sum(q)\nobjective {objective}"
    )
    options = DQNOptions(network="graph")
    assert dqn_settings(problem, options, network_for(problem, options)[1], 1000).discount == discount


def test_learning_on_other_instances_gives_a_policy_for_an_unseen_layout(monkeypatch):
    model = mdpkit.loads(LAYOUTS, 3)
    asked = []
    usual = type(model.problem.origin).with_instance
    monkeypatch.setattr(type(model.problem.origin), "with_instance", lambda own, n: asked.append(n) or usual(own, n))
    policy = trained(model.problem, "pathwise", 3000, train_instances=30, hidden=(8,), spread=0.1, learning_rate=0.01)
    assert len(set(asked)) == 30 and 3 not in asked
    for problem in (model.problem, mdpkit.loads(LAYOUTS, 4, N=8).problem):
        chosen = acts(kinds.carried(policy, model.problem.model, problem), starts(problem, 1))["p"][:, 0]
        assert chosen == pytest.approx(problem.params["home"] + problem.params["shift"], abs=0.05)
    dense = trained(model.problem, "pathwise", 16, train_instances=2, network="dense")
    assert dense.made_for is model.problem.model
    with pytest.raises(Unsuited, match="needs a random param"):
        trained(problem_of(SWITCHES), "ppo", train_instances=2)


def test_a_sweep_carries_a_graph_network_to_other_sizes_and_refuses_a_dense_one():
    settings = {"train": {"N": 3}, "seeds": 1, "steps": 16, "eval_steps": 500, "workers": 1}
    model = mdpkit.loads(SWITCHES)
    with pytest.raises(UsageError, match="dense network on 3 elements of `g`, which cannot act on 6") as refusal:
        mdpkit.sweep(model, {"N": [3, 6]}, "ppo", **settings)
    assert "network=graph" in str(refusal.value)
    study = mdpkit.sweep(model, {"N": [3, 6]}, "ppo", options={"network": "graph"}, **settings)
    assert not study.failures and len(study.rows) == 2


@pytest.mark.parametrize(
    ("text", "options", "name", "reason"),
    [
        (SWITCHES, {}, "unfolded", "no action bears on a later step"),
        (SWITCHES, {"hidden": 8}, "ppo", "`on` passes no gradient on"),
        (SWITCHES.replace("N = 40", "N = 3"), {}, "ddqn", "there are 8 actions"),
        (SWITCHES + "observe seen[u in User]: real = g[u] + g[u]^3", {}, "vine", "each has a finite action of its own"),
        (SWITCHES, {"train-instances": 8}, "unfolded", "no action bears on a later step"),
        (SWITCHES, {"network": "Dense"}, "ppo", "`on` passes no gradient on"),
        (LINKS.replace("N = 4", "N = 9"), {}, "unfolded", "smooth in the actions"),
        (LINKS.replace("N = 4", "N = 9") + OBSERVE, {}, "pathwise", "smooth in the actions"),
        (LINKS + AGENTS.replace("learner 0", "earns p[i, 1]\n learner 0"), {}, "pathwise", "share one learner"),
        (LINKS + AGENTS.replace("learner 0", "earns p[i, 1]"), {}, "mappo", "its own earnings"),
    ],
)
def test_the_default_learner_follows_the_sets_and_says_why(text, options, name, reason):
    choice = advice.learner_for(problem_of(text), options)
    assert choice.name == name and reason in choice.reason


def test_a_papers_settings_keep_a_dense_network():
    problem = problem_of(SWITCHES)
    given = [{}, {"hidden": 8}, {"learning_rate": 0.1}, {"extensions": False}, {"hidden": 8, "network": "graph"}]
    found = [find_solver(problem.model, "ppo", each)[1].network_for(problem) for each in given]
    assert found == ["graph", "dense", "dense", "dense", "graph"]


def test_the_models_own_policies_are_shown_beside_a_default_result(cli, tmp_path):
    path = tmp_path / "switches.mdp"
    path.write_text(SWITCHES.replace("N = 40", "N = 3"))
    command = "solve", path, "--steps", 8, "--opt", "checkpoints=0", "--eval-steps", 20_000
    rows = cli(*command, "--json").json["own_policies"]
    assert rows["positive"]["value"] == pytest.approx((2 * np.pi) ** -0.5 / 0.9, abs=2 * rows["positive"]["error"])
    assert (rows["positive"]["is_better"], rows["always"]["is_better"]) == (True, False)
    assert "(better than the learnt policy)" in cli(*command).out


def test_an_episode_starts_as_its_own_instance_does():
    text = LAYOUTS + "state x[u in User]: real = aim[u]\nnext x = x"
    problems = [mdpkit.loads(text, number).problem for number in range(3)]
    states = starts(Problem(joined_instances([problem.model for problem in problems])))
    own = np.hstack([starts(problem, 1)["x"] for problem in problems])
    assert set(states[INSTANCE]) == {0, 1, 2}
    assert states["x"] == pytest.approx(own[:, states[INSTANCE]])
