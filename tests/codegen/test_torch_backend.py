"""The torch back end: its values against the interpreter, and its gradients against finite differences."""

import numpy as np
import pytest
from differentiated import ARRAYS, OPERATION_NAMES, arrays, by_differences, formula_of, operation_on_a_grid
from small_models import model_of

torch = pytest.importorskip("torch")

from mdpkit.codegen.torch_backend import TorchKernel, TorchStream  # noqa: E402
from mdpkit.ir.analysis.interpreter import Fault, Interpreter  # noqa: E402
from mdpkit.ir.expressions.nodes import Fails  # noqa: E402
from mdpkit.ir.records.distributions import STANDARD  # noqa: E402

CPU = torch.device("cpu")


def interpreted(node, batch):
    def in_lane(lane):
        try:
            return Interpreter({name: values[..., lane].tolist() for name, values in batch.items()}).evaluate(node)
        except Fault:
            return np.nan

    return np.array([in_lane(lane) for lane in range(next(iter(batch.values())).shape[-1])], float)


def assert_agrees(node, batch, tolerance=1e-5):
    inputs = {name: torch.tensor(values, requires_grad=True) for name, values in batch.items()}
    wanted = interpreted(node, batch)
    value, failed = TorchKernel([node, Fails(node)], CPU).tensors(inputs, len(wanted))
    np.testing.assert_allclose(torch.where(failed, np.nan, value).detach(), wanted, rtol=1e-7, atol=1e-12)
    is_sound = np.isfinite(wanted)
    assert is_sound.any()
    if value.requires_grad:
        value[is_sound].sum().backward()
    for name, values in batch.items():
        slopes = np.zeros(values.shape) if inputs[name].grad is None else inputs[name].grad.numpy()
        assert np.isfinite(slopes).all()
        rises = by_differences(lambda changed: interpreted(node, changed), batch, name, tolerance / 10)
        np.testing.assert_allclose(slopes[..., is_sound], rises[..., is_sound], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", OPERATION_NAMES)
def test_each_operation(name):
    assert_agrees(*operation_on_a_grid(name))


@pytest.mark.parametrize(
    "formula",
    [
        "if x > 0 then v[1] * sqrt(x) + log(x) / v[2] else v[1]",
        "sum(if v[i] > 0 then x * log(v[i]) else x for i in S)",
        "sum(x * sqrt(v[i]) for i in S if v[i] > 0)",
        "if all(v > 0) then prod(x * sqrt(v)) + A[1] @ sqrt(v) + max(log(v)) else x",
        "if x > 0 then min(exp(1000 / x), 5) + x^v[1] else 2 * x",
        "sum(inv(A) @ v) + det(A) + logdet(A @ transpose(A) + eye(S)) + singular_values(A)[1]",
        "abs2(solve(A + 1j * transpose(A), v)[2]) + logdet(eye(S) + (A + 1j) @ herm(A + 1j)) + arg(x + 1j * v[1])",
        "if x > 0 then logdet(x * (A @ transpose(A))) else A[1, 2]",
        "sort(v)[2] * x + A[argmax(v[i] for i in S), 1] + cumsum(v)[3]",
        "iterate(y = x, 0.5 * cos(y) + v[1], 7)",
        "iterate(y = 3 + x^2, log(y) + v[1] / 9, 9, until=y' < 0.2)",
        "root(y^3 + exp(v[1]) * y - x for y in real[-10, 10])",
        "sum(root(y + sum(exp(y + A[i, j]) for j in S) - v[i] for y in real[-20, 10]) for i in S)",
        "sum(water_filling(exp(v), 1 + x^2) * A[1])",
    ],
)
def test_formulas_and_branches_that_are_not_taken(formula):
    assert_agrees(formula_of(formula), arrays())


def test_an_inner_optimum_moves_with_its_formula_and_with_its_end():
    node = formula_of("argmax(log(1 + y) - y / x for y in real[0, v[1]])")
    x = torch.tensor([3.0, 3.0], dtype=torch.float64, requires_grad=True)
    v = torch.tensor([[5.0, 1.0]] * 3, dtype=torch.float64, requires_grad=True)
    (best,) = TorchKernel([node], CPU).tensors({"x": x, "v": v}, 2)
    best.sum().backward()
    np.testing.assert_allclose([best.detach(), x.grad, v.grad[0]], [[2, 1], [1, 0], [0, 1]], atol=1e-4)


@pytest.mark.parametrize(
    ("law", "slope"),
    [
        ("Normal(x, std=x)", 1),
        ("Exponential(mean=2 * x)", 2),
        ("Bernoulli(x)", 1),
        ("Binomial(5, x)", 5),
        ("Poisson(3 * x)", 3),
        ("Geometric(x)", -1 / 0.4**2),
        ("Gamma(shape=5 * x, scale=2)", 10),
        ("Beta(5 * x, 3)", 15 / 25),
        ("{0: x / 2, 1: x / 2, 4: 1 - x}", -3.5),
    ],
)
def test_the_gradient_of_a_mean_is_unbiased(law, slope):
    node = model_of(f"{ARRAYS}random d ~ {law}\nlet r = 1.0 * d").definitions["r"].node
    lanes = 100_000
    x = torch.full((lanes,), 0.4, dtype=torch.float64, requires_grad=True)
    draws = TorchStream(np.random.default_rng(0), lanes, CPU)
    (value,) = TorchKernel([node], CPU).tensors({"x": x}, lanes, draws)
    (value + (0 if draws.log_likelihood is None else value.detach() * draws.log_likelihood)).sum().backward()
    assert x.grad.mean().item() == pytest.approx(slope, abs=4 * x.grad.std().item() / lanes**0.5)


def test_the_score_of_a_rician_power_is_its_log_densitys_slope():
    from scipy import stats

    points = np.array([0.3, 2.0, 9.0])
    rise = (stats.ncx2.logpdf(points, 2, 1.5 + 1e-6) - stats.ncx2.logpdf(points, 2, 1.5 - 1e-6)) / 2e-6
    (score,) = STANDARD["noncentral_chisquare"].score(torch, torch.from_numpy(points), 1.5)
    np.testing.assert_allclose(score, rise, rtol=1e-6)
