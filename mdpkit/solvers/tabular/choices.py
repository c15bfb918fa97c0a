"""Ways to choose an action. Each is `choose(table, row, view, machine, settings, generator)`.

Each has a `mean`, the expected Q of its choice, for Expected SARSA.
"""

import math
from typing import Any

import numpy as np
from numba import int64, uint64

from mdpkit.codegen.jit import fused
from mdpkit.codegen.scalar_ops import select, uniform
from mdpkit.solvers.tabular.structures import EPSILON, SPREAD, TEMPERATURE, Machine, Settings, Table


@fused
def best_action(q: np.ndarray, view: int) -> int:
    top, best = q[uint64(view), 0], 0
    for action in range(1, q.shape[1]):
        value = q[uint64(view), uint64(action)]
        best, top = select(value > top, action, best), select(value > top, value, top)
    return best


@fused
def best_value(q: np.ndarray, view: int) -> float:
    top = q[uint64(view), 0]
    for action in range(1, q.shape[1]):
        value = q[uint64(view), uint64(action)]
        top = select(value > top, value, top)
    return top


@fused
def random_action(q: np.ndarray, view: int, ints: np.ndarray) -> int:
    for _ in range(4):  # most actions are allowed in most states, so a few tries usually beat counting them
        action = int64(uniform(ints) * q.shape[1])
        if q[uint64(view), uint64(action)] > -np.inf:
            return action
    allowed = 0
    for action in range(q.shape[1]):
        allowed += q[uint64(view), uint64(action)] > -np.inf
    left = int64(uniform(ints) * allowed)
    for action in range(q.shape[1]):
        left -= q[uint64(view), uint64(action)] > -np.inf
        if left < 0:
            break
    return action


@fused
def untried_action(table: Table, row: int, view: int, ints: np.ndarray) -> int:
    """One of the allowed actions that were never taken here, or -1."""
    chosen, count = -1, 0
    for action in range(table.q.shape[1]):
        if table.visits[row, action] == 0 and table.q[view, action] > -np.inf:
            count += 1
            chosen = action if uniform(ints) * count < 1 else chosen
    return chosen


@fused
def epsilon_greedy(table: Table, row: int, view: int, machine: Machine, settings: Settings, generator: Any) -> int:
    if uniform(machine.ints) < machine.levels[EPSILON]:
        return random_action(table.q, view, machine.ints)
    return best_action(table.q, view)


@fused
def epsilon_greedy_mean(q: np.ndarray, view: int, machine: Machine) -> float:
    total, allowed, epsilon = 0.0, 0, machine.levels[EPSILON]
    for action in range(q.shape[1]):
        value = q[uint64(view), uint64(action)]
        total, allowed = total + select(value > -np.inf, value, 0.0), allowed + (value > -np.inf)
    return (1 - epsilon) * best_value(q, view) + epsilon * total / allowed


@fused
def boltzmann(table: Table, row: int, view: int, machine: Machine, settings: Settings, generator: Any) -> int:
    q, chosen = table.q, best_action(table.q, view)
    top, temperature, total = q[view, chosen], max(machine.levels[TEMPERATURE], 1e-300), 0.0
    left = uniform(machine.ints)
    for action in range(q.shape[1]):  # one pass: each action replaces the choice with its share of the weight so far
        weight = math.exp((q[uint64(view), uint64(action)] - top) / temperature)
        total += weight
        if weight > 0:
            share = weight / total
            chosen = action if left < share else chosen
            left = left / share if left < share else (left - share) / (1 - share)
    return chosen


@fused
def boltzmann_mean(q: np.ndarray, view: int, machine: Machine) -> float:
    top, temperature, total, weighed = best_value(q, view), max(machine.levels[TEMPERATURE], 1e-300), 0.0, 0.0
    for action in range(q.shape[1]):
        weight = math.exp((q[uint64(view), uint64(action)] - top) / temperature)
        total, weighed = total + weight, weighed + select(weight > 0, weight * q[uint64(view), uint64(action)], 0.0)
    return weighed / total


@fused
def gaussian_thompson(table: Table, row: int, view: int, machine: Machine, settings: Settings, generator: Any) -> int:
    """Each Q is drawn with the standard error of its targets. The spread over all pairs stands in for a prior."""
    top, chosen = -np.inf, 0
    for action in range(table.q.shape[1]):
        if table.q[view, action] > -np.inf:
            visits = table.visits[row, action] + 1
            variance = (table.first[row, action] + machine.levels[SPREAD] / visits) / visits
            drawn = table.q[view, action] + settings.prior * math.sqrt(variance) * generator.standard_normal()
            if drawn > top:
                top, chosen = drawn, action
    return chosen


@fused
def beta_thompson(table: Table, row: int, view: int, machine: Machine, settings: Settings, generator: Any) -> int:
    top, chosen = -1.0, 0
    for action in range(table.q.shape[1]):
        if table.q[view, action] > -np.inf:
            drawn = generator.beta(
                table.first[row, action] + settings.prior, table.second[row, action] + settings.prior
            )
            if drawn > top:
                top, chosen = drawn, action
    return chosen


# A Thompson choice has no closed form for its probabilities, so its mean is taken as ε-greedy's.
CHOICES = {
    "epsilon": (epsilon_greedy, epsilon_greedy_mean),
    "boltzmann": (boltzmann, boltzmann_mean),
    "thompson": (gaussian_thompson, epsilon_greedy_mean),
    "thompson-beta": (beta_thompson, epsilon_greedy_mean),
}
