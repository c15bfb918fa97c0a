"""`transfer-dqn` with a graph network, with listed actions and with a head for each element."""

import numpy as np
import pytest

import mdpkit
from mdpkit.errors import Unsuited, UsageError
from mdpkit.saved import kinds
from mdpkit.saved.storage import Damaged
from mdpkit.solvers.base import Run
from mdpkit.solvers.registry import find_solver

pytest.importorskip("torch")

USERS = """
param N = 5
set User = 1..N
state g[User]: real ~ Normal(0, std=1)
next g[u] ~ Normal(0, std=1)
objective discounted 0.1
"""
# The heads have two sizes, and the joint actions are too many to list at N = 30.
SWITCHES = (
    USERS
    + """param paid = 1
action on[User]: bool
action level[User]: -1..1
reward right = paid * mean((on[u] == (g[u] > 0)) + (level[u] == sign(g[u])) for u in User) / 2
reward luck = mean(g) / 10
"""
)
SCHEDULER = USERS + "action serve: User\nrequire g[serve] < 2 or min(g) >= 2\nreward = g[serve] > 0"
QUICK = {"network": "graph", "checkpoints": 0, "hidden": (8,), "learning_rate": 0.02}
COLD = {"weights": False, "samples": False, "imitation": False}


def transferred(problem, steps, **options):
    return find_solver(problem.model, "transfer-dqn", QUICK | options)[1].solve(problem, Run(steps=steps))


def earned(problem, solution):
    """The best is about 1, and random actions earn at most a half."""
    generator = np.random.default_rng(0)
    states = problem.starts(300, generator)
    return problem.payoffs(states, solution.policy.act(states, generator), generator).mean()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offline")
    mdpkit.loads(SWITCHES).solve("dqn", steps=1000, eval_steps=100, out=folder, **QUICK)
    return str(folder)


@pytest.mark.parametrize("part", ["weights", "samples", "imitation"])
def test_each_part_of_a_transfer_teaches_every_head_alone(part, source):
    # No action is paid online, so all that it knows of them comes from the source.
    unpaid, paid = (mdpkit.loads(SWITCHES, N=5 if part == "samples" else 30, paid=n).problem for n in (0, 1))
    options = {"source": source, "train_every": 1, "warmup": 10, "batch": 32, "learning_rate": 0.005}
    warm, cold = (earned(paid, transferred(unpaid, 50, **options, **COLD | on)) for on in ({part: True}, {}))
    assert warm > 0.85 > cold


def test_the_offline_network_may_learn_on_fewer_users():
    problem = mdpkit.loads(SCHEDULER, N=12).problem
    solution = transferred(problem, 800, source_params="N=4", samples=False, offline_share=0.9)
    assert earned(problem, solution) > 0.9
    assert solution.extras["transfer"]["imitation_updates"] > 0
    with pytest.raises(Unsuited, match="offline samples do not fit"):
        transferred(problem, 10**9, source_params="N=4")


@pytest.mark.parametrize("text", [SWITCHES, SCHEDULER], ids=["a head for each element", "listed actions"])
def test_a_saved_network_has_its_samples_at_its_own_size_only(text):
    problem = mdpkit.loads(text).problem
    policy = transferred(problem, 40).policy
    packed = kinds.pack(policy, problem)
    assert all(map(np.array_equal, kinds.unpack(packed, problem).samples, policy.samples))
    assert kinds.unpack(packed, mdpkit.loads(text, N=6).problem).samples is None
    with pytest.raises(Damaged):
        kinds.unpack(
            kinds.Packed(packed.description, packed.arrays | {"samples/actions": 9 + policy.samples.actions[0]}),
            problem,
        )


def test_a_source_that_cannot_serve_is_named(source):
    with pytest.raises(Unsuited, match="no samples that fit this model"):
        transferred(mdpkit.loads(SWITCHES, N=6).problem, 40, source=source)
    with pytest.raises(UsageError, match="give `network=graph`"):
        transferred(mdpkit.loads(SWITCHES, N=2).problem, 40, source=source, network="dense")
