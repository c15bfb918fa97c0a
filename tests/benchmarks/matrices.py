"""A step with complex matrices and one with an inner loop, beside batched NumPy that is written by hand."""

import time
from functools import partial

import numpy as np
from harness import show

import mdpkit

SURFACE = """
param M = 4
param N = 64
set Antenna = 1..M
set User = 1..M
set Element = 1..N
state direct[User, Antenna]: complex ~ CN(0, 1)
state G[Element, Antenna]: complex ~ CN(0, 1)
state R[User, Element]: complex ~ CN(0, 0.01)
next direct[k, m] ~ CN(0, 1)
next G[n, m] ~ CN(0, 1)
next R[k, n] ~ CN(0, 0.01)
action theta[Element]: real[0, 2 * pi]
let H = direct + [R[k] * exp(1j * theta) for k in User] @ G
reward rate = sum(log2(1 + link_sinr(abs2(H @ zf_precoder(H)), 0.1)))
objective average
"""
WMMSE = """
param K = 20
param rounds = 100
set Link = 1..K
state g[Link, Link]: real ~ Exponential(mean=1)
next g[i, j] ~ Exponential(mean=1)
let p = wmmse(g, 1, 1, 1, rounds)
reward rate = sum(log2(1 + link_sinr([g[i] * p for i in Link], 1)))
objective average
"""


def sum_rate(received, noise):
    wanted = np.einsum("bii->bi", received)
    return np.log2(1 + wanted / (noise + received.sum(axis=2) - wanted)).sum(axis=1)


def surface_by_hand(direct, G, R, theta, generator):
    H = direct + (R * np.exp(1j * theta)[:, None]) @ G
    herm = H.conj().swapaxes(1, 2)
    W = herm @ np.linalg.inv(H @ herm)
    W /= np.linalg.norm(W, axis=1, keepdims=True)
    for old, variance in (direct, 1), (G, 1), (R, 0.01):
        generator.standard_normal((*old.shape, 2)).view(complex)[..., 0] * (variance / 2) ** 0.5
    return sum_rate(np.abs(H @ W) ** 2, 0.1)


def wmmse_by_hand(g, generator):
    direct = np.sqrt(np.einsum("bii->bi", g))
    v = np.ones_like(direct)
    for _ in range(100):
        u = direct * v / (1 + (g @ (v * v)[..., None])[..., 0])
        wu = u / (1 - u * direct * v)
        v = np.minimum(wu * direct / ((wu * u)[:, None] @ g)[:, 0], 1)
    generator.standard_exponential(g.shape)
    return sum_rate(g * (v * v)[:, None], 1)


def lanes_first(model, batch, name):
    parts = [batch[key] for key in (name, f"re({name})", f"im({name})") if key in batch]
    values = parts[0] + 1j * parts[1] if parts[1:] else parts[0]
    return np.ascontiguousarray(values.T).reshape(
        -1, *map(len, model.written.names.value(model.written.declaration(name)).axes)
    )


def seconds(*runs):
    """The best of each, taken in turns."""
    times = np.zeros((9, len(runs)))
    for at in np.ndindex(times.shape):
        started = time.perf_counter()
        runs[at[1]]()
        times[at] = time.perf_counter() - started
    return times.min(axis=0)


def compared(text, by_hand, names, lanes):
    model = mdpkit.loads(text)
    generator = np.random.Generator(np.random.SFC64(0))
    simulator = model.problem.simulator
    states = simulator.start(lanes, generator)
    actions = {action.name: generator.uniform(0, 6, (action.size, lanes)) for action in model.problem.model.actions}
    ours = partial(simulator.step, states, actions, generator)
    theirs = partial(by_hand, *(lanes_first(model, states | actions, name) for name in names), generator)
    np.testing.assert_allclose(ours().terms[0], theirs(), rtol=1e-6)
    mine, other = seconds(ours, theirs)
    return lanes, 1e6 * mine / lanes, 1e6 * other / lanes, other / mine


def compiling(text, **params):
    started = time.perf_counter()
    assert mdpkit.loads(text, **params).problem.simulator.width
    return str(params), time.perf_counter() - started


if __name__ == "__main__":
    cases = {"surface": (SURFACE, surface_by_hand, ("direct", "G", "R", "theta")), "WMMSE": (WMMSE, wmmse_by_hand, "g")}
    rows = [(name, *compared(*case, lanes)) for name, case in cases.items() for lanes in (64, 256, 2048)]
    show("a step", ["", "environments", "mdpkit, µs", "by hand, µs", "of the hand-written"], rows)
    sizes = [(SURFACE, {"M": 4, "N": 63}), (SURFACE, {"M": 32, "N": 1024})]
    sizes += [(WMMSE, {"K": 5, "rounds": 10}), (WMMSE, {"K": 200, "rounds": 100_000})]
    show("compiling", ["", "seconds"], [compiling(text, **params) for text, params in sizes])
