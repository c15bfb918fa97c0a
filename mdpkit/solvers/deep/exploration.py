"""ε-greedy choices over listed actions."""

import numpy as np


def choose(
    values: np.ndarray, allowed: np.ndarray, explores: np.ndarray, top_k: int, generator: np.random.Generator
) -> np.ndarray:
    """One of the `top_k` best allowed actions, or any allowed one in the lanes that explore. Overwrites `values`."""
    values[explores] = generator.random((np.count_nonzero(explores), values.shape[2]), np.float32)
    if allowed.shape[2]:
        values = np.where(allowed, values, -np.inf)
    if top_k == 1:
        return values.argmax(axis=2)
    top = np.argpartition(-values, min(top_k, values.shape[2]) - 1, axis=2)[..., :top_k]
    draws = np.where(np.take_along_axis(values, top, 2) > -np.inf, generator.random(top.shape), -1)
    return np.take_along_axis(top, draws.argmax(axis=2, keepdims=True), 2)[..., 0]
