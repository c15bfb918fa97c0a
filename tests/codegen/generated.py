"""Seeded random formulas over a fixed set of variables, and inputs that sit on their edges."""

import random

import numpy as np

from mdpkit.errors import Source
from mdpkit.ir.model import Model
from mdpkit.semantics.assemble import build_model

_VARIABLES = """
set S = 1..3
param g[S] = [0.5, 0, -2]
param n[S, S] = [[1, 0, 2], [3, -1, 0], [0, 0, 5]]
param two = 2
state k: -3..3 = 0
state big: int = 0
state x: real = 0
state y: real = 0
state t: -0.3..0.3 step 0.1 = 0
state b: bool = false
state c: {red, green, blue} = red
state v[S]: 0..2 = 0
state w[S]: real = 0
let inverse[i in S] = 1 / v[i]
let risky = log(x)
def ratio(a, d) = a / d
def weighted(a) = sum(i * a[i] for i in S)
objective total
""" + "".join(f"next {name} = {name}\n" for name in ["k", "big", "x", "y", "t", "b", "c", "v", "w"])

_FORMS = {
    "I": [
        *(f"(I {sign} I)" for sign in ("+", "-", "*", "//", "%")),
        *("(I ^ abs(k))", "(B + B)", "(-I)", "abs(I)", "sign(R)", "sign(I)", "floor(R)", "ceil(R)", "round(R)"),
        *("(R // R)", "min(I, I)", "max(I, I, I)", "clip(I, I, I)", "(if B then I else I)", "v[I]", "n[I, I]"),
        *("(match c {red: I, green: I, blue: I})", "(match I + 0 {0: I, 1: I})", "weighted(v)", "sum(n[I])"),
        *("sum(I LOOP)", "prod(I LOOP)", "min(I LOOP)", "count(B LOOP)", "argmax(R LOOP)", "argmin(I LOOP)"),
    ],
    "R": [
        *(f"(R {sign} R)" for sign in ("+", "-", "*", "/", "%", "^")),
        *(f"{name}(R)" for name in ("exp", "log", "log2", "sqrt", "abs", "asin", "acos", "atan", "tanh", "erf")),
        *(f"{name}(R)" for name in ("erfc", "qfunc", "qfuncinv", "to_dB", "from_dB", "to_dBm", "from_dBm", "log10")),
        *("log1p(R)", "expm1(R)", "owens_t(R, t)", "sin(t)", "cos(k)", "tan(t)", "j0(k)"),
        *("atan2(R, R)", "hypot(R, R)", "(I / I)", "(I ^ k)", "(R * I)"),
        *("min(R, R)", "max(R, I)", "clip(R, R, R)", "(if B then R else R)", "g[I]", "w[I]", "inverse[I]"),
        *("ratio(R, I)", "weighted(inverse)", "sum(R LOOP)", "prod(R LOOP)", "max(R LOOP)", "mean(R LOOP)"),
    ],
    "B": [
        *(f"(R {sign} R)" for sign in ("<", "<=", "==", "!=", ">", ">=")),
        *("(I < I)", "(I == I)", "(I <= R < I)", "(B and B)", "(B or B)", "(B implies B)", "(not B)", "(B == B)"),
        *("(I in 0..2)", "(R in {0.3, 1})", "(R in -0.2..0.2 step 0.1)", "(R not in S)", "(I in 0..4 step 2)"),
        *("(R - R >= 0)", "(if B then B else B)", "any(B LOOP)", "all(B LOOP)"),
    ],
}
_LEAVES = {
    "I": ["k", "k", "big", "0", "1", "2", "3", "two", "v[2]"],
    "R": ["x", "y", "t", "t", "0.1", "0.3", "0.0", "2.5", "k", "risky", "(0.1 + 0.2)", "inf", "w[1]"],
    "B": ["b", "true", "false", "(c == red)", "(k > 0)", "(x > 0)"],
}
_INDEXED = {"I": ["{}", "v[{}]"], "R": ["w[{}]", "inverse[{}]", "g[{}]"], "B": ["(v[{}] > 0)"]}


def formula(chooser: random.Random, kind: str, depth: int, indices: tuple[str, ...] = ()) -> str:
    if depth == 0 or chooser.random() < 0.1:
        if indices and chooser.random() < 0.6:
            return chooser.choice(_INDEXED[kind]).format(chooser.choice(indices))
        return chooser.choice(_LEAVES[kind])
    form = chooser.choice(_FORMS[kind])
    if "LOOP" in form:
        indices = (*indices, f"i{len(indices)}")
        over, keep = chooser.choice(["S", "S", "S", "1..k", "1..k", "1..0"]), chooser.choice(["", " if B"])
        form = form.replace("LOOP", f"for {indices[-1]} in {over}{keep}")
    return "".join(
        formula(chooser, letter, depth - 1, indices) if letter in "IRB" and form[at - 1] != "d" else letter
        for at, letter in enumerate(form)
    )


def model_of(seed: int, count: int) -> tuple[Model, list[str]]:
    """A model with `let`s e0, e1, …, and their texts."""
    chooser = random.Random(seed)
    texts = [formula(chooser, chooser.choice("IRB"), chooser.choice([1, 2, 2, 3])) for _ in range(count)]
    lets = "".join(f"let e{number} = {text}\n" for number, text in enumerate(texts))
    return build_model(Source("generated.mdp", _VARIABLES + lets)), texts


def inputs_for(model: Model, seed: int, lanes: int) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(seed)
    reals = [0.0, 1.0, -1.0, 0.3, 0.1 + 0.2, 0.1, 2.5, -0.5, 3.0, 1e300, -1e300, 1e-300, 0.7312]
    pools = {"big": [0, 1, -1, 2, 7, 2**31, -(2**40), 2**62], "x": reals, "y": reals, "w": reals}
    return {
        state.name: generator.choice(
            pools.get(state.name) or state.domain.values, (state.size, lanes) if state.axes else lanes
        )
        for state in model.variables
    }
