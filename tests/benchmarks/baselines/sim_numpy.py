"""sim_numpy.py N: eh_link under a random allowed action, hand-written in NumPy over 4,096 environments."""

import json
import sys
import time

import numpy as np
from eh_link import ARRIVAL, SUCCESS

n, batch, steps = int(sys.argv[1]), 4096, 10_000
generator, success = np.random.default_rng(0), SUCCESS.ravel()
c, b, q = np.zeros((3, batch), np.int32)
u, total = np.empty((5, batch)), 0.0
began = time.perf_counter()
for _ in range(steps):
    generator.random(out=u)
    p = (u[0] * (np.minimum(b, 3) + 1)).astype(np.int32)
    sent = (u[1] < success.take(4 * c + p)) & (q > 0)
    offered = q - sent + (u[2] < ARRIVAL)
    total += (sent - 0.01 * q - 2.0 * (offered > n)).sum()
    c = np.minimum(np.maximum(c + (u[3] >= 0.8) - (u[3] < 0.2), 0), 3)
    b = np.minimum(b - p + (u[4] >= 0.3) + (u[4] >= 0.7), n)
    q = np.minimum(offered, n)
print(json.dumps({"per_second": steps * batch / (time.perf_counter() - began), "mean": total / steps / batch}))
