"""solve_quantecon.py MODEL SIZE: sparse tables built with vectorised NumPy, then QuantEcon's `mpi` with k = 100."""

import itertools
import json
import sys
import time

import numpy as np
from eh_link import ARRIVAL, DISCOUNT, HARVEST, MOVE, SUCCESS
from quantecon.markov import DiscreteDP
from scipy import sparse, stats


def rows_of(targets, probabilities, states):
    count, width = len(targets[0]), len(targets)
    parts = np.array(probabilities).T.ravel(), np.array(targets).T.ravel(), np.arange(count + 1, dtype=np.int32) * width
    rows = sparse.csr_matrix(parts, shape=(count, states))
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows.copy()


def eh_link(n):
    m = n + 1
    c, b, q, p = np.indices((4, m, m, 4), dtype=np.int32).reshape(4, -1)
    c, b, q, p = (x[p <= b] for x in (c, b, q, p))
    success, rewards, blocks = SUCCESS[c, p], -0.01 * q, []
    for first in range(0, len(c), 20_000):  # blocks stay in cache and bound the peak memory
        k, targets, probabilities = slice(first, first + 20_000), [], []
        for (move, moves), (harvest, harvests) in itertools.product(MOVE, HARVEST):
            base = (np.clip(c[k] + move, 0, 3) * m + np.minimum(b[k] - p[k] + harvest, n)) * m
            for arrival, ok in itertools.product((0, 1), (0, 1)):
                chance = (
                    moves * harvests * (ARRIVAL if arrival else 1 - ARRIVAL) * (success[k] if ok else 1 - success[k])
                )
                sent = (q[k] > 0) * np.int32(ok)
                offered = q[k] - sent + arrival
                rewards[k] += chance * (sent - 2 * np.maximum(offered - n, 0))
                targets.append(base + np.minimum(offered, n))
                probabilities.append(chance)
        blocks.append(rows_of(targets, probabilities, 4 * m * m))
    return DiscreteDP(rewards, sparse.vstack(blocks, format="csr"), DISCOUNT, (c * m + b) * m + q, p)


def lot(most, requests, returns):
    """The expected rentals and the evening's cars for each morning. Chances under 1e-12 are dropped."""
    morning, asked, back = np.indices((most + 1, 40, 40))
    chance, rented = (
        stats.poisson.pmf(range(40), requests)[:, None] * stats.poisson.pmf(range(40), returns),
        np.minimum(asked, morning),
    )
    evening = np.zeros((most + 1, most + 1))
    np.add.at(evening, (morning, np.minimum(morning - rented + back, most)), chance)
    return (chance * rented).sum(axis=(1, 2)), sparse.csr_matrix(np.where(evening > 1e-12, evening, 0))


def car_rental(most):
    (rented_1, evening_1), (rented_2, evening_2) = lot(most, 3, 3), lot(most, 4, 2)
    first, second, action = np.indices((most + 1, most + 1, 11)).reshape(3, -1)
    first, second, action = (x[(action - 5 <= first) & (5 - action <= second)] for x in (first, second, action))
    a, b = np.minimum(first - action + 5, most), np.minimum(second + action - 5, most)
    rows = sparse.kron(evening_1, evening_2, format="csr")[a * (most + 1) + b]
    rewards = 10 * (rented_1[a] + rented_2[b]) - 2 * np.abs(action - 5)
    return DiscreteDP(rewards, rows, 0.9, first * (most + 1) + second, action)


def age_scheduler(oldest, users=4):
    *ages, served = np.indices((oldest,) * users + (users,), dtype=np.int32).reshape(users + 1, -1)
    strides, older = oldest ** np.arange(users, dtype=np.int32)[::-1], np.minimum(np.array(ages) + 1, oldest - 1)
    missed, success = strides @ older, 0.9 - 0.15 * served
    refreshed = missed - strides[served] * older[served, np.arange(len(served))]
    rows = rows_of([missed, refreshed], [1 - success, success], oldest**users)
    return DiscreteDP(-1.0 * (sum(ages) + users), rows, 0.99, np.arange(len(served)) // users, served)


build = {"eh_link": eh_link, "car_rental": car_rental, "age_scheduler": age_scheduler}[sys.argv[1]]
build(5).solve("mpi")  # compiles QuantEcon's numba helpers
began = time.perf_counter()
solved = build(int(sys.argv[2])).solve("mpi", epsilon=1e-6, max_iter=100_000, k=100)
print(json.dumps({"seconds": time.perf_counter() - began, "value": solved.v[0]}))
