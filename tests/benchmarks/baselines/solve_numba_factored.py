"""solve_numba_factored.py N: value iteration tuned by hand for eh_link, matrix-free, to an error of 1e-6."""

import json
import sys
import time

import numpy as np
from eh_link import ARRIVAL, DISCOUNT, SUCCESS
from numba import njit, prange


@njit(fastmath=True)
def backup(c, values, backed, success):
    """backed[c] = Bellman backup of values for one channel state."""
    m = values.shape[1]
    n = m - 1
    mixed, post, tmp = np.empty((4, m)), np.empty((4, m)), np.empty(m)
    done = 0
    for b in range(m):
        while done <= min(b + 2, n):  # over the channel's move
            x, y, z, out = values[max(c - 1, 0), done], values[c, done], values[min(c + 1, 3), done], mixed[done & 3]
            for q in range(m):
                out[q] = 0.2 * (x[q] + z[q]) + 0.6 * y[q]
            done += 1
        x, y, z = mixed[b & 3], mixed[min(b + 1, n) & 3], mixed[min(b + 2, n) & 3]
        for q in range(m):  # over the harvest
            tmp[q] = 0.3 * (x[q] + z[q]) + 0.4 * y[q]
        w0 = post[b & 3]
        for q in range(n):  # over the arrival
            w0[q] = DISCOUNT * (1 - ARRIVAL) * tmp[q] + DISCOUNT * ARRIVAL * tmp[q + 1]
        w0[n] = DISCOUNT * tmp[n] - 2 * ARRIVAL
        p1, p2, p3 = min(1, b), min(2, b), min(3, b)  # a forbidden action repeats an allowed one
        w1, w2, w3 = post[(b - p1) & 3], post[(b - p2) & 3], post[(b - p3) & 3]
        s1, s2, s3 = success[c, p1], success[c, p2], success[c, p3]
        out = backed[c, b]
        out[0] = max(w0[0], w1[0], w2[0], w3[0])
        for q in range(n):  # over success, then the best action, for queue length q + 1
            x1 = w1[q + 1] + s1 * (1 + w1[q] - w1[q + 1])
            x2 = w2[q + 1] + s2 * (1 + w2[q] - w2[q + 1])
            x3 = w3[q + 1] + s3 * (1 + w3[q] - w3[q + 1])
            out[q + 1] = max(max(w0[q + 1], x1), max(x2, x3)) - 0.01 * (q + 1)


@njit(parallel=True)
def sweep(values, backed, success):
    for c in prange(4):
        backup(np.int64(c), values, backed, success)


@njit
def solve(n, success, tolerance):
    values, backed = np.zeros((4, n + 1, n + 1)), np.empty((4, n + 1, n + 1))
    sweeps = 0
    while True:
        sweeps += 1
        if n < 30:  # threads cost more than they give
            for c in range(4):
                backup(c, values, backed, success)
        else:
            sweep(values, backed, success)
        if sweeps % 32 == 0:
            low, high, u, v = np.inf, -np.inf, backed.ravel(), values.ravel()
            for s in range(len(u)):
                low, high = min(low, u[s] - v[s]), max(high, u[s] - v[s])
            if (high - low) * DISCOUNT / (1 - DISCOUNT) < tolerance:
                return backed + (low + high) / 2 * DISCOUNT / (1 - DISCOUNT), sweeps
        values, backed = backed, values


solve(30, SUCCESS, 1.0)
began = time.perf_counter()
solved, _ = solve(int(sys.argv[1]), SUCCESS, 1e-6)
print(json.dumps({"seconds": time.perf_counter() - began, "value": solved[0, 0, 0]}))
