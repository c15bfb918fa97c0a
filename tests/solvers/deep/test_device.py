"""On a GPU a round of collecting and learning stays on the device.

torch's `meta` device holds no values, so it shows what is read back. Tensors on the CPU show that the same path learns.
"""

from collections import Counter

import numpy as np
import pytest
from scipy import stats

import mdpkit
from mdpkit.errors import ModelError
from mdpkit.evaluation.evaluator import ROUGH, evaluate
from mdpkit.ir.records.distributions import STANDARD
from mdpkit.saved import kinds
from mdpkit.saved.backups import BackupFiles, Resumed
from mdpkit.solvers.base import Run
from mdpkit.solvers.registry import find_solver

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

from mdpkit.codegen.tensor_draws import TensorDraws, TensorGenerator  # noqa: E402
from mdpkit.runtime.environment import VectorEnvironment  # noqa: E402
from mdpkit.solvers.deep.algorithms import learner as learner_module  # noqa: E402
from mdpkit.solvers.deep.networks.tensors import TorchNamespace, _on_device, namespace_on  # noqa: E402

META = torch.device("meta")
# Masks, terminal starts, a horizon, symbols, a constraint and several kinds of draw.
QUEUE = """
state sky: {sun, rain} ~ Choice({sun, rain})
state q: 0..5 ~ Choice(0..5)
action serve: 0..2
require serve <= q
random jobs ~ Poisson(0.8)
random sent ~ Binomial(serve, 0.8)
next sky ~ Choice({sun, rain})
next q = min(q - sent + jobs, 5)
reward = sent - 0.2 * serve * (sky == rain)
metric used = serve
constraint used <= 9 total
terminal q == 5
objective total horizon 6
"""
POWERS = """
state g[1..3]: real ~ Exponential(mean=1)
state b: real[0, 2] = 1
action p[1..3]: real[0, 1]
action on[1..3]: bool
require sum(p) <= b
random ok ~ Bernoulli(0.2 + 0.2 * sum(p))
next g[i] ~ Gamma(shape=2, scale=0.5)
next b = min(b - sum(p) + ok, 2)
reward = sum(on[i] * log(1 + g[i] * p[i]) for i in 1..3) + p[argmax(g[i] for i in 1..3)]
objective discounted 0.8
"""
SWITCHES = """
state g[1..3]: real ~ Exponential(mean=1)
next g[i] ~ Exponential(mean=1)
action on[1..3]: bool
reward = sum(on[i] * (g[i] - 1) for i in 1..3)
objective discounted 0.5
"""
SEARCH = "state k: 0..9 = 0\naction a: 0..9\nnext k = a\nreward = -abs(k' - 3)\nobjective total horizon 5"
AGENTS = """
state awake[1..3]: bool ~ Bernoulli(0.7)
state q[1..3]: 0..2 = 1
action send[1..3]: 0..2
require all(send[i] <= q[i] for i in 1..3)
next awake[i] ~ Bernoulli(0.7)
next q[i] = clip(q[i] - send[i] + 1, 0, 2)
reward = sum(send) - 0.3 * sum(send)^2
policy rest { send[i] = 0 }
agent node[i in 1..3] {
  sees q[i]
  picks send[i]
  when awake[i] else rest
  learner i > 1
}
objective discounted 0.8
"""
RUNS = {
    "ddqn": (QUEUE, "ddqn", {"top_k": 2, "epsilon_decay": 0.99}),
    "drqn": (QUEUE, "drqn", {"sequence": 2, "lstm": 2}),
    "search": (SEARCH, "dqn", {"backtrack": 0.5}),
    "bridge": (AGENTS, "ddqn", {}),
    "ppo": (QUEUE, "ppo", {"rollout": 2, "epochs": 1}),
    "mappo": (AGENTS, "mappo", {"rollout": 2, "epochs": 1}),
    "sac": (POWERS, "sac", {}),
    "tied": ("action on[1..3]: bool\nrequire sum(on) <= 2\nreward = on[1]\nobjective average", "td3", {}),
    "maddpg": (AGENTS.replace("require all(send[i] <= q[i] for i in 1..3)", ""), "maddpg", {}),
    "pathwise": (POWERS, "pathwise", {"rollout": 2}),
    "branching": (SWITCHES, "ddqn", {"network": "graph"}),
    "recurrent graph": (SWITCHES, "drqn", {"network": "graph", "hidden": 2, "sequence": 2, "lstm": 2}),
    "graph": (POWERS, "pathwise", {"rollout": 1, "network": "graph"}),
}
WITH_NUMPY = {
    "unfolded": (POWERS, "unfolded", {"rollout": 2, "ends": True}),  # its gradients are NumPy's
    "vine": (POWERS, "vine", {"branches": 1, "depth": 2}),  # and so are its branches
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


class Transfers(TorchDispatchMode):
    """Counts what passes between the host and the `meta` device. Whatever is read is 0."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        is_on_meta = any(each.is_meta for each in tensors)
        target = (options or {}).get("device")
        if is_on_meta and function is torch.ops.aten._local_scalar_dense.default:
            self.counts["flags"] += 1
            return False if tensors[0].dtype == torch.bool else 0
        if is_on_meta and target == torch.device("cpu"):
            self.counts["arrays"] += 1
            return torch.zeros(tensors[0].shape, dtype=tensors[0].dtype)
        if (is_on_meta or target == META) and any(each.is_cpu and (each.ndim or target) for each in tensors):
            self.counts[f"uploads by {function}"] += 1
        if function.overloadpacket in (torch.ops.aten.binomial, torch.ops.aten._standard_gamma):  # `meta` lacks them
            return torch.empty_like(arguments[0])
        return function(*arguments, **options or {})


def solver_for(text, algo, options):
    problem = mdpkit.loads(text).problem
    sizes = {"hidden": [4], "envs": 4, "checkpoints": 0}
    if algo not in ("ppo", "mappo", "pathwise", "unfolded", "vine"):
        sizes |= {"batch": 6, "warmup": 8, "train_every": 4}
    return problem, find_solver(problem.model, algo, sizes | options)[1]


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    """On the CPU too, the environments then step in tensors."""
    monkeypatch.setattr(TorchNamespace, "for_steps", property(lambda namespace: namespace))
    return request.param


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_a_round_reads_one_flag_and_copies_nothing(name, monkeypatch):
    monkeypatch.setattr(learner_module, "namespace_on", lambda _: _on_device(META))
    monkeypatch.setattr(learner_module.DeepLearner, "train", lambda learner: [learner])
    problem, solver = solver_for(*RUNS[name])
    with Transfers():
        learner = solver.solve(problem, Run(steps=64))
        learner.policies = list  # a snapshot is taken between rounds, and copies the weights
        learner.begin()
        while not learner.updates:
            learner.advance(learner.steps + 1)
    learner.budget *= 1000
    learner.updates = 0  # so that the units are fitted again
    with Transfers() as transfers:
        learner.advance(learner.steps + 8)
    assert learner.updates
    assert transfers.counts == {"flags": 1}


@pytest.mark.parametrize("name", RUNS | WITH_NUMPY)
def test_a_run_on_tensors_resumes_exactly_and_its_policy_is_saved(name, device, tmp_path):
    text, algo, options = (RUNS | WITH_NUMPY)[name]
    problem, solver = solver_for(text.replace("constraint used <= 9 total", ""), algo, options | {"device": device})

    class Halfway(BackupFiles):
        def keep(self, name, trainer, problem, is_last=False):
            if trainer._learner.steps >= 16 and not self.paths:
                super().keep(name, trainer, problem, True)

    def weights():
        solution = solver.solve(problem, Run(steps=48, backups=Halfway(tmp_path, "run")))
        saved = kinds.unpack(kinds.pack(solution.policy, problem), problem)
        assert saved.act(
            {**problem.starts(2, np.random.default_rng(0)), **saved.first_memory(2)}, np.random.default_rng(0)
        )
        return saved.network.arrays["head"]

    whole = weights()
    with pytest.warns(Resumed):
        np.testing.assert_allclose(weights(), whole, atol=1e-4 * (device == "cuda"))
    assert whole.any()


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "steps"), [("ddqn", 3000), ("ppo", 8000)])
def test_learning_on_tensors_reaches_the_exact_optimum(algo, steps, device):
    model = mdpkit.loads(QUEUE.replace("constraint used <= 9 total", ""))
    options = {"device": device, "checkpoints": 0} | ({"train_every": 32} if algo == "ddqn" else {"envs": 128})
    solution = find_solver(model.problem.model, algo, options)[1].solve(model.problem, Run(steps=steps))
    assert evaluate(model.problem, solution.policy, effort=ROUGH).value > 0.98 * model.solve("exact").value


def test_a_fault_within_a_round_is_the_models_own_error(device):
    text = "state k: int = 0\naction a: bool\nnext k = k + 1\nreward = 1 / (5 - k)\nobjective average"
    problem, solver = solver_for(text, "dqn", {"device": device, "envs": 1})
    with pytest.raises(ModelError, match="k = 5"):
        solver.solve(problem, Run(steps=100))


def test_starts_on_tensors_are_live_and_have_the_models_law(device):
    text = "state k: 0..3 ~ Binomial(3, 0.5)\nnext k = k\nreward = k\nterminal k == 1\nobjective discounted 0.5"
    xp = namespace_on(device)
    environment = VectorEnvironment(
        mdpkit.loads(text).problem.simulator, 20_000, xp.generator(np.random.default_rng(0))
    )
    environment.reset()
    before = xp.to_numpy(environment.states["k"])
    environment.reset(xp.from_numpy(np.arange(20_000) < 10_000))
    after = xp.to_numpy(environment.states["k"])
    assert (before[10_000:] == after[10_000:]).all()
    assert (before[:10_000] != after[:10_000]).any()
    assert np.bincount(after[:10_000]) / 10_000 == pytest.approx([0.2, 0, 0.6, 0.2], abs=0.015)


LAWS = {
    "bernoulli": ([0.3], stats.bernoulli(0.3)),
    "table": ([1.0, 3.0, 1.0], stats.rv_discrete(values=([0, 1, 2], [0.2, 0.6, 0.2]))),
    "position": ([5], stats.randint(0, 5)),
    "binomial": ([7, 0.3], stats.binom(7, 0.3)),
    "poisson": ([2.5], stats.poisson(2.5)),
    "geometric": ([0.2], stats.geom(0.2)),
    "uniform": ([], stats.uniform()),
    "exponential": ([], stats.expon()),
    "normal": ([], stats.norm()),
    "gamma": ([0.7], stats.gamma(0.7)),
    "beta": ([2.0, 0.5], stats.beta(2, 0.5)),
    "noncentral_chisquare": ([3.0], stats.ncx2(2, 3)),
}


@pytest.mark.parametrize("name", STANDARD)
def test_draws_on_tensors_follow_scipys_laws(name, device):
    parameters, law = LAWS[name]
    xp = namespace_on(device)
    draws = TensorDraws(TensorGenerator(0, xp.device), 20_000)
    drawn = xp.to_numpy(draws.sample("x", name, (2,), *(xp.from_numpy(np.array(each)) for each in parameters)))
    points = law.ppf([0.1, 0.3, 0.5, 0.7, 0.9])
    assert (drawn.shape, drawn.dtype) == ((2, 20_000), STANDARD[name].kind.dtype)
    assert (drawn.ravel()[:, None] <= points).mean(axis=0) == pytest.approx(law.cdf(points), abs=0.01)
