"""`drqn` with a graph network: its symmetry, what it remembers, and its fit to other sizes."""

import numpy as np
import pytest

import mdpkit
from mdpkit.runtime.arrays import NUMPY
from mdpkit.runtime.environment import rollout
from mdpkit.saved import kinds
from mdpkit.solvers.base import Run
from mdpkit.solvers.deep.dqn_settings import RecurrentOptions, network_for
from mdpkit.solvers.deep.networks.layers import Network, with_biases
from mdpkit.solvers.registry import find_solver

torch = pytest.importorskip("torch")

from mdpkit.solvers.deep.networks.tensors import namespace_on  # noqa: E402

CELLS = """
set User = 1..3
set Cell = 1..4
state snr[User, Cell]: real ~ Exponential(mean=1)
next snr[u, c] ~ Exponential(mean=1)
action cell[User]: Cell
reward = sum(snr[u, cell[u]] for u in User)
objective average
"""
# Each user is shown a cue of its own once, and is asked for it two steps later.
CUES = """
param N = 4
set User = 1..N
state cue[User]: real ~ Normal(0, std=1)
state k: 0..3 = 0
next cue = cue
next k = k + 1
observe shown[u in User]: real = if k == 0 then cue[u] else 0
observe is_asked: bool = k == 2
terminal k == 3
objective total
"""
EACH_ANSWERS = "action answer[User]: bool\nreward = (k == 2) * mean(answer[u] == (cue[u] > 0) for u in User)"
ONE_IS_PICKED = "action pick: User\nreward = k == 2 and cue[pick] > 0"


@pytest.fixture
def network():
    shape = network_for(mdpkit.loads(CELLS).problem, RecurrentOptions(network="graph", hidden=(6, 6)), 4)[1]
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.4, (2, *size)) for name, size in with_biases(shape.matrices).items()}
    return Network(shape, weights, NUMPY)


def stepped(network, inputs, not_done):
    """The outputs of one step after another, from inputs that are (members, steps, sequences, …)."""
    memory = np.zeros((2, inputs.shape[2], network.shape.memory_size))
    found = []
    for step in range(inputs.shape[1]):
        outputs, memory = network.unroll(inputs[:, step], memory)
        memory = memory * not_done[:, step]
        found.append(outputs)
    return np.stack(found, 1)


def test_permuting_members_at_every_step_permutes_the_outputs(network):
    def permuted(flat):
        return flat.reshape(2, 4, 5, 3, 4)[..., [2, 0, 1], :][..., [1, 3, 0, 2]].reshape(flat.shape)

    inputs = np.random.default_rng(1).normal(size=(2, 4, 5, 12))
    goes_on = np.ones((2, 4, 5, 1))
    outputs = stepped(network, inputs, goes_on)
    assert stepped(network, permuted(inputs), goes_on) == pytest.approx(permuted(outputs))
    assert (outputs != stepped(network, inputs, 0 * goes_on))[:, 1:].all()


def test_a_run_of_samples_in_torch_gives_what_single_steps_do_in_numpy(network):
    random = np.random.default_rng(1)
    inputs = random.normal(size=(2, 4, 5, 12))
    not_done = (random.random((2, 4, 5, 1)) < 0.7).astype(float)
    weights = {name: torch.from_numpy(each) for name, each in network.weights.items()}
    run = inputs.reshape(2, 20, 12), np.zeros((2, 5, network.shape.memory_size)), not_done.reshape(2, 20, 1)
    outputs, _ = Network(network.shape, weights, namespace_on("cpu")).unroll(*map(torch.from_numpy, run))
    assert outputs.numpy() == pytest.approx(stepped(network, inputs, not_done).reshape(2, 20, 12))


@pytest.mark.parametrize(
    ("task", "options"),
    [(EACH_ANSWERS, {"stored_memory": True}), (ONE_IS_PICKED, {"skip_connection": False})],
    ids=["a head for each element", "listed actions"],
)
def test_each_member_remembers_its_cue_in_a_saved_policy_at_another_size(task, options):
    problem = mdpkit.loads(CUES + task).problem
    sizes = {"hidden": (8,), "lstm": 8, "sequence": 4, "batch": 64, "train_every": 16, "learning_rate": 0.02}
    solver = find_solver(problem.model, "drqn", {"network": "graph", "checkpoints": 0, **sizes, **options})[1]
    policy = solver.solve(problem, Run(steps=2000)).policy
    larger = mdpkit.loads(CUES + task, N=9).problem
    loaded = kinds.unpack(kinds.pack(policy, problem), larger)
    steps = rollout(larger.simulator, loaded, 200, 3, np.random.SeedSequence(0))
    assert sum(each.step.columns.mean() for each in steps) > 0.85  # without a memory it is 0.5
