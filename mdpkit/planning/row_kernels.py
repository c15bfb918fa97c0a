"""Runs a row program. One compiled loop serves every model, since the model is its data.

All rows live in one pool, and are named by where they start. Each is padded to a whole number of vectors.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from mdpkit.codegen.jit import cached, fused
from mdpkit.planning.simd import add, divide, if_greater, load, multiply_add, splat, store
from mdpkit.tables.factored import FORBIDDEN, Rewards
from mdpkit.tables.row_program import LANES, Patterns

BEST, BEST_AND_WHICH, GIVEN, UNIFORM = range(4)  # how a state's actions are combined


class Schedule(NamedTuple):
    """One thread's share. A source below 0 is the row -1 - source of the values; others are places in the pool."""

    first_row: int
    preparations: np.ndarray  # pointers, by row: the mixtures to compute before it
    places: np.ndarray
    mixtures: np.ndarray  # pointers, by mixture
    sources: np.ndarray
    weights: np.ndarray
    workspace: int  # the place of two rows of its own


class Choices(NamedTuple):
    first: np.ndarray  # pointers, by row
    actions: np.ndarray
    blocks: np.ndarray  # pointers, by choice
    sources: np.ndarray
    patterns: np.ndarray


@fused
def _place(source: int, values: int, stride: int) -> int:
    return source if source >= 0 else values + (-1 - source) * stride


@fused
def _mix(pool: np.ndarray, schedule: Schedule, mixture: int, values: int, stride: int) -> None:
    out, begin, end = schedule.places[mixture], schedule.mixtures[mixture], schedule.mixtures[mixture + 1]
    for entry in range(begin, end, 3):
        second, third = min(entry + 1, end - 1), min(entry + 2, end - 1)
        a, u = _place(schedule.sources[entry], values, stride), splat(schedule.weights[entry])
        b, v = _place(schedule.sources[second], values, stride), splat(schedule.weights[second] * (second > entry))
        c, w = _place(schedule.sources[third], values, stride), splat(schedule.weights[third] * (third > second))
        for k in range(0, stride, LANES):
            mixed = multiply_add(u, load(pool, a + k), load(pool, out + k) if entry > begin else splat(0.0))
            store(pool, out + k, multiply_add(w, load(pool, c + k), multiply_add(v, load(pool, b + k), mixed)))


@fused
def _with_lines(pool: np.ndarray, mean: Any, k: int, source: int, patterns: Patterns, pattern: int) -> Any:
    """A diagonal may read past its row's ends. Its weights are 0 there, and all of the pool is finite."""
    for line in range(uint64(patterns.diagonals[uint64(pattern)]), uint64(patterns.diagonals[uint64(pattern + 1)])):
        weights = load(patterns.vectors, patterns.diagonal_vectors[line] + k)
        mean = multiply_add(weights, load(pool, source + patterns.diagonal_shifts[line] + k), mean)
    for line in range(uint64(patterns.columns[uint64(pattern)]), uint64(patterns.columns[uint64(pattern + 1)])):
        weights = load(patterns.vectors, patterns.column_vectors[line] + k)
        mean = multiply_add(weights, splat(pool[uint64(source + patterns.column_sources[line])]), mean)
    return mean


@fused
def _gather(
    pool: np.ndarray, out: int, choices: Choices, choice: int, patterns: Patterns, values: int, stride: int
) -> bool:
    """Adds up all of a choice's mean but its last block's lines, and says whether there was any such part."""
    begin, last = choices.blocks[choice], choices.blocks[choice + 1] - 1
    if begin == last and patterns.loose[choices.patterns[last]] == patterns.loose[choices.patterns[last] + 1]:
        return False
    for k in range(0, stride, LANES):
        store(pool, out + k, splat(0.0))
    for block in range(begin, last + 1):
        source, pattern = _place(choices.sources[block], values, stride), choices.patterns[block]
        for k in range(0, stride if block < last else 0, LANES):
            store(pool, out + k, _with_lines(pool, load(pool, out + k), k, source, patterns, pattern))
        for entry in range(uint64(patterns.loose[pattern]), uint64(patterns.loose[pattern + 1])):
            value = pool[uint64(source + patterns.loose_sources[entry])]
            pool[uint64(out + patterns.loose_targets[entry])] += patterns.loose_weights[entry] * value
    return True


@fused
def _combined(result: Any, worth: Any, action: int, policy: np.ndarray, state: int, mode: int) -> Any:
    """Takes one action's worth into the result."""
    if mode == BEST_AND_WHICH:
        store(policy, state, if_greater(worth, result, splat(action), load(policy, state)))
    if mode <= BEST_AND_WHICH:
        return if_greater(worth, result, worth, result)
    given = load(policy, state)
    if mode == GIVEN:  # actions come in rising order, so the last one that is not past the given one stays
        return if_greater(splat(action), given, result, worth)
    return add(result, if_greater(worth, splat(FORBIDDEN / 2), divide(worth, given), splat(0.0)))


@partial(cached, _nrt=False)
def sweep(
    pool: np.ndarray,
    schedule: Schedule,
    choices: Choices,
    patterns: Patterns,
    rewards: Rewards,
    is_live: np.ndarray,
    policy: np.ndarray,
    mode: int,
    values: int,
    target: int,
    discount: float,
    pace: float,
) -> None:
    """For `UNIFORM`, the policy holds how many actions each state allows."""
    stride, blank = policy.shape[1], splat(0.0 if mode == UNIFORM else FORBIDDEN)
    gathered, result = schedule.workspace, schedule.workspace + stride
    for k in range(0, stride, LANES):
        store(pool, result + k, blank)
    for own_row in range(len(schedule.preparations) - 1):
        row = schedule.first_row + own_row
        for mixture in range(schedule.preparations[own_row], schedule.preparations[own_row + 1]):
            _mix(pool, schedule, mixture, values, stride)
        for choice in range(choices.first[row], choices.first[row + 1]):
            has_gathered = _gather(pool, gathered, choices, choice, patterns, values, stride)
            last, action = choices.blocks[choice + 1] - 1, choices.actions[choice]
            source, pattern = _place(choices.sources[last], values, stride), choices.patterns[last]
            constant, vector = splat(rewards.constants[choice]), rewards.vector_numbers[choice] * stride
            for k in range(0, stride, LANES):
                mean = load(pool, gathered + k) if has_gathered else splat(0.0)
                mean = _with_lines(pool, mean, k, source, patterns, pattern)
                worth = multiply_add(splat(discount), mean, add(constant, load(rewards.vectors, vector + k)))
                store(
                    pool, result + k, _combined(load(pool, result + k), worth, action, policy, row * stride + k, mode)
                )
        for k in range(0, stride, LANES):
            state = row * stride + k
            kept = multiply_add(splat(1 - pace), load(pool, values + state), splat(0.0))
            moved = multiply_add(splat(pace), load(pool, result + k), kept)
            store(pool, target + state, if_greater(load(is_live, state), splat(0.5), moved, splat(0.0)))
            store(pool, result + k, blank)
