"""qlearn_numba.py N: Q-learning fused by hand with eh_link in numba, on one thread and with no checks."""

import json
import sys
import time

import numpy as np
from eh_link import ARRIVAL, DISCOUNT, SUCCESS
from numba import njit, uint64


@njit
def uniform(s):
    """SplitMix64, with its state in a register."""
    s += uint64(0x9E3779B97F4A7C15)
    z = (s ^ (s >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB)
    return s, np.int64((z ^ (z >> uint64(31))) >> uint64(11)) * 2.0**-53


@njit
def step(c, b, q, p, n, s):
    s, move = uniform(s)
    s, harvest = uniform(s)
    s, arrival = uniform(s)
    s, luck = uniform(s)
    sent = np.int64((luck < SUCCESS[uint64(c), uint64(p)]) & (q > 0))
    offered = q - sent + (arrival < ARRIVAL)
    c = min(max(c + (move >= 0.8) - (move < 0.2), 0), 3)
    b = min(b - p + (harvest >= 0.3) + (harvest >= 0.7), n)
    return c, b, min(offered, n), sent - 0.01 * q - 2 * max(offered - n, 0), s


@njit
def learn(table, n, steps, rate, epsilon):
    s, m = uint64(1), n + 1
    for _ in range(steps // 1000):
        c = b = q = 0
        for _ in range(1000):
            i = uint64((c * m + b) * m + q)
            s, u = uniform(s)
            if u < epsilon:
                p = int(u / epsilon * (min(b, 3) + 1))
            else:
                x0, x1, x2, x3 = table[i, 0], table[i, 1], table[i, 2], table[i, 3]
                low, high = np.int64(x1 > x0), 2 + np.int64(x3 > x2)
                p = low + (high - low) * (max(x2, x3) > max(x0, x1))
            c, b, q, reward, s = step(c, b, q, p, n, s)
            j = uint64((c * m + b) * m + q)
            top = max(max(table[j, 0], table[j, 1]), max(table[j, 2], table[j, 3]))
            table[i, uint64(p)] += rate * (reward + DISCOUNT * top - table[i, uint64(p)])


n, steps = int(sys.argv[1]), 30_000_000
table = np.zeros((4, n + 1, n + 1, 4))
for battery in range(3):
    table[:, battery, :, battery + 1 :] = -np.inf  # the mask lives in the table
table = table.reshape(-1, 4)
learn(table, n, 0, 0.1, 0.1)
began = time.perf_counter()
learn(table, n, steps, 0.1, 0.1)
print(json.dumps({"per_second": steps / (time.perf_counter() - began), "q": table[0, 0]}))
