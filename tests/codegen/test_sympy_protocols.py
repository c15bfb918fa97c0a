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
