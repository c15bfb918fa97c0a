"""Nodes answer to sympy's own functions, without being rewritten by them."""

import math

import pytest
import sympy

import mdpkit
from mdpkit.ir.interpreter import Interpreter

TEXT = """state x: real = 1  state k: 0..99 = 49  next x = x  next k = k  objective average
let y = x^2 * sin(x) + sum(x^i for i in 1..3)  let same = x / x + floor(k / 49)
"""


@pytest.fixture(scope="module")
def nodes():
    model = mdpkit.loads(TEXT).problem.model
    return *model.variables, model.definitions["y"].node, model.definitions["same"].node


def test_free_symbols_are_the_inputs(nodes):
    x, k, y, same = nodes
    assert (y.free_symbols, same.free_symbols) == ({x}, {x, k})


def test_xreplace_keeps_the_languages_rules(nodes):
    x, k, _, same = nodes
    assert Interpreter().evaluate(same.xreplace({x: 2, k: 49})) == 2


def test_diff_gives_a_node(nodes):
    x, _, y, _ = nodes
    expected = 4 * math.sin(2) + 4 * math.cos(2) + 1 + 4 + 12
    assert Interpreter({"x": 2}).evaluate(sympy.diff(y, x)) == pytest.approx(expected)


@pytest.fixture
def with_params():
    text = "param a = 3  param b = 2 * a  param p = 0.9999  state x: real = 1  next x = x  objective total"
    definitions = mdpkit.loads(f"{text}  let y = b * x^2 / a^2  let z = (1 - p) * x").problem.model.definitions
    return [definitions[name].node for name in "abpxyz"]


def test_params_survive_as_symbols_through_those_worked_out_from_them(with_params):
    a, b, _, x, y, _ = with_params
    value = Interpreter({"x": 5}).evaluate
    assert y.free_symbols == {a, b, x}
    assert value(y.xreplace({a: 10})) == pytest.approx(2 * 25 / 10)
    assert value(y.xreplace({b: 1})) == pytest.approx(25 / 9)
    assert value(sympy.diff(y, a)) == pytest.approx(-2 * 25 / 9)


def test_a_param_is_still_read_where_its_complement_keeps_the_digits(with_params):
    _, _, p, _, _, z = with_params
    value = Interpreter({"x": 5}).evaluate
    assert (value(z.diff(p)), value(z.xreplace({p: 0.5}))) == (-5, 2.5)


def test_sympys_printers_print_a_node(with_params):
    y = with_params[4]
    assert (str(y), sympy.latex(y)) == ("b*x**2/a**2", r"\frac{b x^{2}}{a^{2}}")
