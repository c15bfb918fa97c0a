"""Reverse-mode gradients, against finite differences of the formula as the ordinary kernel computes it."""

import itertools

import numpy as np
import pytest
from compiled import run_numba_on_arrays
from differentiated import OPERATION_NAMES, arrays, by_differences, formula_of, operation_on_a_grid
from small_models import model_of

from mdpkit.codegen.numpy_backend import Kernel
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import work_of
from mdpkit.ir.expressions.nodes import Fails, Input
from mdpkit.ir.gradients.reverse import gradient, inner_product
from mdpkit.ir.types import Interval
from mdpkit.runtime.gradients import Differentiable, Replay, moved_draws, single_changes
from mdpkit.runtime.simulator import Simulator

QUEUES = """
set Link = 1..3
state g[Link, Link]: real ~ Exponential(mean=1)
state q[Link]: real[0, 20] = 5
next g[i, j] ~ Exponential(mean=1)
action p[Link]: real[0, 1]
action on[Link]: bool
random arrival[Link] ~ Poisson(1)
random acked ~ Bernoulli(p[1])
let rate[i in Link] = on[i] * log2(1 + g[i, i] * p[i] / (1 + sum(g[i, j] * p[j] for j in Link if j != i)))
next q[i] = min(max(q[i] - rate[i], 0) + arrival[i], 20)
reward sent = sum(rate * q') + acked
"""


def assert_agrees(node, batch, tolerance=1e-5):
    lanes = next(iter(batch.values())).shape[-1]
    variables = sorted(node.inputs, key=lambda leaf: leaf.name)
    plain = Kernel([node, Fails(node)])
    beside, gradients = gradient(node, variables, [node, Fails(node)])
    value, failed, *found = Kernel(beside + gradients)(batch, lanes)
    wanted, should_fail = plain(batch, lanes)
    assert failed.tolist() == should_fail.tolist() and not failed.all()
    np.testing.assert_allclose(value[~failed], wanted[~failed], rtol=1e-7)
    for variable, slopes in zip(variables, found, strict=True):
        assert np.isfinite(slopes).all()
        rises = by_differences(lambda changed: plain(changed, lanes)[0], batch, variable.name, tolerance / 10)
        np.testing.assert_allclose(slopes[..., ~failed], rises[..., ~failed], rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", OPERATION_NAMES)
def test_each_operation(name):
    assert_agrees(*operation_on_a_grid(name))


@pytest.mark.parametrize(
    "formula",
    [
        "if x > 0 then v[1] * sqrt(x) + log(x) / v[2] else v[1]",
        "sum(if v[i] > 0 then x * log(v[i]) else x for i in S) + sum(x * sqrt(v[i]) for i in S if v[i] > 0)",
        "if all(v > 0) then prod(x * sqrt(v)) + A[1] @ sqrt(v) + max(log(v)) else x",
        "sum(exp(A[i, i] * v[i]) / sum(A[i, j]^2 * exp(v[j]) for j in S if j != i) for i in S)",
        "sum(sin(M[j, i] * v[k]) * A[i, k] for i in S, j in T, k in S) + sum(min(M[i, j] for i in T) for j in S)",
        "sum(prod(max(A[i, j], 0) for j in S if j != i) for i in S) + sum(v[i - 1] * v[i] for i in 2..3)",
        "sort(v)[2] * x + A[argmax(v[i] for i in S), 1] + cumsum(v)[3] + sum(v[argmax(M[i])]^2 for i in S)",
        "sum(inv(A) @ v) + det(A) + logdet(A @ transpose(A) + eye(S)) + singular_values(A)[1]",
        "abs2(solve(A + 1j * transpose(A), v)[2]) + logdet(eye(S) + (A + 1j) @ herm(A + 1j)) + arg(x + 1j * v[1])",
        "im(det(A + 1j * M)) + singular_values(M + 1j)[2] + (if x > 0 then logdet(x * (A @ transpose(A))) else 1)",
        "sum(logdet(eye(S) + exp(v[k]) * (A @ transpose(A))) + re(inv(A + 1j * v[k] * eye(S))[k, 1]) for k in S)",
        "iterate(y = x, 0.5 * cos(y) + v[1], 7) + sum(iterate(y = v, tanh(A @ y), 4))",
        "iterate(y = 3 + x^2, log(y) + v[1] / 9, 9, until=y' < 0.2)",
        "sum(if v[i] > 0 then iterate(y = v[i], sqrt(y) + iterate(z = y, z * cos(A[i, 1]), 2)^2, 3) else 0 for i in S)",
        "root(y^3 + exp(v[1]) * y - x for y in real[-10, 10]) + sum(water_filling(exp(v), 1 + x^2) * A[1])",
        "sum(if v[i] > 0 then root(y^2 * exp(A[i, 1]) - v[i] for y in real[0, 20]) else x for i in S)",
    ],
)
def test_formulas_and_branches_that_are_not_taken(formula):
    assert_agrees(formula_of(formula), arrays())


def test_an_inner_optimum_moves_with_its_formula_and_with_its_end():
    node = formula_of("argmax(log(1 + y) - y / x for y in real[0, v[1]])")
    _, gradients = gradient(node, sorted(node.inputs, key=lambda leaf: leaf.name))
    in_v, in_x = Kernel(gradients)({"x": np.array([3.0, 3.0]), "v": np.array([[5.0, 1.0]] * 3)}, 2)
    np.testing.assert_allclose([in_x, in_v[0]], [[1, 0], [0, 1]], atol=1e-4)


def test_a_vertical_tangent_points_the_right_way():
    node = formula_of("sqrt(x) + norm(v)^2")
    in_v, in_x = Kernel(gradient(node, sorted(node.inputs, key=lambda leaf: leaf.name))[1])(
        {"x": np.zeros(1), "v": np.zeros((3, 1))}, 1
    )
    assert in_x[0] > 1e20 and not in_v.any()


def test_it_costs_a_few_times_the_formula_however_many_variables():
    text = "set S = 1..60\nstate v[S]: real = 0\nnext v = v\n"
    text += "let r = sum(log(1 + sum(exp(v[j] - v[i]) for j in S)) for i in S)"
    node = model_of(text).definitions["r"].node
    _, gradients = gradient(node, list(node.inputs))
    assert Kernel(gradients).width == 60 * 60 and work_of(gradients) < 10 * work_of([node])


def test_numba_prints_the_same_gradient():
    node = formula_of("sum(sqrt(v[i]) for i in S if v[i] > 0)")
    _, gradients = gradient(node, list(node.inputs))
    np.testing.assert_allclose(run_numba_on_arrays(gradients, arrays(), 6), np.vstack(Kernel(gradients)(arrays(), 6)))


@pytest.fixture(scope="module")
def queues():
    """A step's payoff plus its weighted next queues, and a batch with its draws."""
    model = model_of(QUEUES)
    generator = np.random.default_rng(0)
    queue = model.states[1]
    weights = Input("weights", "internal", Interval(), queue.variable.axes)
    worth = build.apply("+", model.payoff, inner_product(weights, queue.next))
    moved = moved_draws([worth], model.actions)
    step = Differentiable(worth, [model.actions[0], queue.variable], model.step_outputs, moved)
    batch = Simulator(model).start(5, generator) | {"weights": generator.normal(size=(3, 5))}
    batch |= {"p": generator.random((3, 5)), "on": np.arange(15).reshape(3, 5) > 6}
    return model, step, batch | step.draws(batch, generator)


def test_a_step_is_the_simulators_and_its_draws_stay_fixed(queues):
    model, step, batch = queues
    (worth, *_), found = step.with_gradient(batch)
    stepped = Simulator(model).step(batch, {}, Replay(batch, moved_draws(model.step_outputs, model.actions)))
    np.testing.assert_allclose(worth, stepped.terms[0] + (batch["weights"] * stepped.states["q"]).sum(0))
    for name in ("p", "q"):
        rises = by_differences(lambda changed: step.values(changed)[0], batch, name)
        np.testing.assert_allclose(found[name], rises, atol=1e-6)


def test_single_changes(queues):
    model, step, batch = queues
    scores = single_changes(lambda changed: step.values(changed)[0], batch, model.actions[1])
    for member, element in itertools.product(range(2), range(3)):
        on = batch["on"].copy()
        on[element] = member
        np.testing.assert_allclose(scores[member, element], step.values(batch | {"on": on})[0])


def test_tensors_give_the_same_gradient_and_can_differentiate_it_again(queues):
    torch = pytest.importorskip("torch")
    from mdpkit.solvers.deep.networks import tensors  # noqa: F401

    _, step, batch = queues
    given = {name: torch.tensor(values) for name, values in batch.items()}
    given["p"].requires_grad_()
    found = step.with_gradient(given)[1]["p"]
    np.testing.assert_allclose(found.detach(), step.with_gradient(batch)[1]["p"], atol=1e-12)
    found.sum().backward()
    rises = by_differences(lambda changed: step.with_gradient(changed)[1]["p"].sum(0), batch, "p")
    np.testing.assert_allclose(given["p"].grad, rises, atol=1e-5)
