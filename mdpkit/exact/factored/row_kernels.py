"""Runs a row program. One compiled loop serves every model, since the model is its data.

All rows live in one pool, and are named by where they start. Each is padded to a whole number of vectors.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from mdpkit.codegen.jit import cached, fused
from mdpkit.exact.factored.row_program import LANES, Patterns
from mdpkit.exact.factored.simd import add, divide, if_greater, load, multiply_add, splat, store
from mdpkit.exact.factored.tables import FORBIDDEN, Rewards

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
    is_short: np.ndarray  # by choice: all of it is one block of at most three diagonals
    is_taken: np.ndarray  # by choice: whether the given policy takes it anywhere along the row


@fused
def _place(source: int, values: int, stride: int) -> int:
    return source if source >= 0 else values + (-1 - source) * stride


@fused
def _mix(pool: np.ndarray, schedule: Schedule, mixture: int, values: int, stride: int) -> None:
    out = schedule.places[mixture]
    begin = schedule.mixtures[mixture]
    end = schedule.mixtures[mixture + 1]
    for entry in range(begin, end, 3):
        second = min(entry + 1, end - 1)
        third = min(entry + 2, end - 1)
        a = _place(schedule.sources[entry], values, stride)
        u = splat(schedule.weights[entry])
        b = _place(schedule.sources[second], values, stride)
        v = splat(schedule.weights[second] * (second > entry))
        c = _place(schedule.sources[third], values, stride)
        w = splat(schedule.weights[third] * (third > second))
        for k in range(0, stride, LANES):
            mixed = multiply_add(u, load(pool, a + k), load(pool, out + k) if entry > begin else splat(0.0))
            store(pool, out + k, multiply_add(w, load(pool, c + k), multiply_add(v, load(pool, b + k), mixed)))


@fused
def _three_diagonals(patterns: Patterns, line: int, end: int, source: int) -> tuple[int, int, int, int, int, int]:
    """The places of their values and of their weights. One that is missing has the weights 0."""
    shifts = patterns.diagonal_shifts
    vectors = patterns.diagonal_vectors
    second = line + 1
    third = line + 2
    a, u = (source + shifts[uint64(line)], vectors[uint64(line)]) if line < end else (source, 0)
    b, v = (source + shifts[uint64(second)], vectors[uint64(second)]) if second < end else (a, 0)
    c, w = (source + shifts[uint64(third)], vectors[uint64(third)]) if third < end else (a, 0)
    return a, b, c, u, v, w


@fused
def _plus_diagonals(pool: np.ndarray, weights: np.ndarray, places: tuple[int, ...], k: int, mean: Any) -> Any:
    """A diagonal may read past its row's ends. Its weights are 0 there, and all of the pool is finite."""
    a, b, c, u, v, w = places
    mean = multiply_add(load(weights, u + k), load(pool, a + k), mean)
    mean = multiply_add(load(weights, v + k), load(pool, b + k), mean)
    return multiply_add(load(weights, w + k), load(pool, c + k), mean)


@fused
def _gather(
    pool: np.ndarray, out: int, choices: Choices, choice: int, patterns: Patterns, values: int, stride: int
) -> None:
    """Adds up all of a choice's mean except the first three diagonals of its first block."""
    for k in range(0, stride, LANES):
        store(pool, out + k, splat(0.0))
    for block in range(choices.blocks[choice], choices.blocks[choice + 1]):
        source = _place(choices.sources[block], values, stride)
        pattern = choices.patterns[block]
        end = patterns.diagonals[pattern + 1]
        for line in range(patterns.diagonals[pattern] + 3 * (block == choices.blocks[choice]), end, 3):
            places = _three_diagonals(patterns, line, end, source)
            for k in range(0, stride, LANES):
                store(pool, out + k, _plus_diagonals(pool, patterns.vectors, places, k, load(pool, out + k)))
        for line in range(patterns.columns[pattern], patterns.columns[pattern + 1]):
            value = splat(pool[source + patterns.column_sources[line]])
            vector = patterns.column_vectors[line]
            for k in range(0, stride, LANES):
                store(pool, out + k, multiply_add(load(patterns.vectors, vector + k), value, load(pool, out + k)))
        for entry in range(uint64(patterns.loose[pattern]), uint64(patterns.loose[pattern + 1])):
            part = patterns.loose_weights[entry] * pool[uint64(source + patterns.loose_sources[entry])]
            pool[uint64(out + patterns.loose_targets[entry])] += part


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


@cached
def taken_choices(choices: Choices, policy: np.ndarray, is_live: np.ndarray) -> np.ndarray:
    is_taken = np.zeros(len(choices.actions), np.bool_)
    last_row = np.full(max(choices.actions.max(), policy.max()) + 1, -1)  # in which each action was taken
    for row in range(len(policy)):
        for k in range(policy.shape[1]):
            if is_live[row, k]:
                last_row[policy[row, k]] = row
        for choice in range(choices.first[row], choices.first[row + 1]):
            is_taken[choice] = last_row[choices.actions[choice]] == row
    return is_taken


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
    stride = policy.shape[1]
    blank = splat(0.0 if mode == UNIFORM else FORBIDDEN)
    gathered = schedule.workspace
    result = schedule.workspace + stride
    for k in range(0, stride, LANES):
        store(pool, result + k, blank)
    for own_row in range(len(schedule.preparations) - 1):
        row = schedule.first_row + own_row
        for mixture in range(schedule.preparations[own_row], schedule.preparations[own_row + 1]):
            _mix(pool, schedule, mixture, values, stride)
        for choice in range(choices.first[row], choices.first[row + 1]):
            block = uint64(choices.blocks[uint64(choice)])
            action = choices.actions[uint64(choice)]
            if mode == GIVEN and not choices.is_taken[uint64(choice)]:
                continue
            source = _place(choices.sources[block], values, stride)
            pattern = uint64(choices.patterns[block])
            places = _three_diagonals(
                patterns, patterns.diagonals[pattern], patterns.diagonals[pattern + uint64(1)], source
            )
            constant = splat(rewards.constants[uint64(choice)])
            vector = rewards.vector_numbers[uint64(choice)] * stride
            if choices.is_short[uint64(choice)] and mode == BEST:  # the usual case, with nothing to decide in its loop
                for k in range(0, stride, LANES):
                    mean = _plus_diagonals(pool, patterns.vectors, places, k, splat(0.0))
                    best = load(pool, result + k)
                    worth = multiply_add(splat(discount), mean, add(constant, load(rewards.vectors, vector + k)))
                    store(pool, result + k, if_greater(worth, best, worth, best))
                continue
            _gather(pool, gathered, choices, choice, patterns, values, stride)
            for k in range(0, stride, LANES):
                mean = _plus_diagonals(pool, patterns.vectors, places, k, load(pool, gathered + k))
                so_far = load(pool, result + k)
                worth = multiply_add(splat(discount), mean, add(constant, load(rewards.vectors, vector + k)))
                store(pool, result + k, _combined(so_far, worth, action, policy, row * stride + k, mode))
        for k in range(0, stride, LANES):
            state = row * stride + k
            kept = multiply_add(splat(1 - pace), load(pool, values + state), splat(0.0))
            moved = multiply_add(splat(pace), load(pool, result + k), kept)
            store(pool, target + state, if_greater(load(is_live, state), splat(0.5), moved, splat(0.0)))
            store(pool, result + k, blank)
