"""The best long-run average within each end component."""

from dataclasses import dataclass, replace

import numpy as np

from mdpkit.exact.algorithms.backups import SparseBackup
from mdpkit.exact.algorithms.chains import LongRun
from mdpkit.exact.algorithms.improvement import better_pairs, noisy_advantages
from mdpkit.exact.algorithms.iteration import extremes_by_label, iterate
from mdpkit.exact.algorithms.plan import Control
from mdpkit.exact.algorithms.warm_start import occupancy_programme
from mdpkit.exact.sparse.components import end_components, towards
from mdpkit.exact.sparse.kernels import advantages
from mdpkit.exact.sparse.process import Process

_QUICK_SWEEPS = 200


@dataclass(frozen=True)
class Gains:
    """In component k, the best gain and that of `policy` lie between low[k] and high[k]."""

    labels: np.ndarray
    low: np.ndarray
    high: np.ndarray
    policy: np.ndarray  # stays within each component
    bias: np.ndarray
    iterations: int
    halted: str


def component_gains(process: Process, method: str, control: Control) -> Gains:
    labels, is_inner = end_components(process)
    pairs = np.flatnonzero(is_inner)
    inner = process if is_inner.all() else process.with_pairs(pairs)
    policy = inner.best_pairs(inner.rewards)
    bias = np.zeros(process.size)
    iterations = 0
    halted = ""
    if method == "lp" and (shares := occupancy_programme(inner, 1.0, labels)) is not None:
        is_visited = np.bincount(inner.owners, shares, inner.size) > 1e-9
        policy = np.where(is_visited, inner.best_pairs(shares), towards(inner, is_visited, np.ones(len(pairs), bool)))
    elif method in ("vi", "mpi", "quick"):
        limit = _QUICK_SWEEPS if method == "quick" else control.max_iterations
        sweeps = replace(control, max_iterations=limit, tolerance=control.tolerance / 4, gives_up_when_slow=True)
        plan = iterate(SparseBackup(inner), 1.0, sweeps, labels)
        policy = plan.policy
        bias = plan.values
        iterations = plan.iterations
        halted = "" if plan.halted == "slow" or (method == "quick" and plan.halted == "limit") else plan.halted
    low, high = gain_bounds(inner, policy, bias, labels)
    if not halted and (high - low > control.tolerance * np.abs(high + low) / 2).any():
        policy, bias, rounds, halted = _improve(inner, policy, labels, control)
        low, high = gain_bounds(inner, policy, bias, labels)
        iterations = iterations + rounds
    if not halted and (high - low > control.tolerance * np.abs(high + low) / 2).any():
        # A huge bias has too few digits. The advantages have the same gains, and a small bias.
        gains, slack = advantages(inner, bias, 1.0)
        rest = replace(inner, rewards=gains)
        policy, correction, _, halted = _improve(rest, policy, labels, control)
        low, high = gain_bounds(rest, policy, correction, labels, slack)
    return Gains(labels, low, high, np.where(policy >= 0, pairs[policy], -1), bias, iterations, halted)


def gain_bounds(
    process: Process, policy: np.ndarray, bias: np.ndarray, labels: np.ndarray, doubt: np.ndarray | float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    gains, slack = advantages(process, bias, 1.0)
    chosen = policy[policy >= 0]
    slack = slack + doubt
    low = extremes_by_label((gains - slack)[chosen], labels[process.owners[chosen]])[0]
    return low, extremes_by_label(gains + slack, labels[process.owners])[1]


def _improve(
    process: Process, policy: np.ndarray, labels: np.ndarray, control: Control
) -> tuple[np.ndarray, np.ndarray, int, str]:
    """Policy iteration. All states of a component reach each other, so a policy needs just one closed class in it."""
    bias = np.zeros(process.size)
    seen = set()
    rounds = 0
    try:
        while hash(policy.tobytes()) not in seen:
            if rounds == control.max_iterations:
                return policy, bias, rounds, "limit"
            seen.add(hash(policy.tobytes()))
            long_run = LongRun(process.following(policy))
            if long_run.labels.max() > labels.max():
                policy = _into_best_class(process, policy, labels, long_run)
                long_run = LongRun(process.following(policy))
            bias = long_run.gains_and_bias()[1]
            policy = better_pairs(process, policy, *noisy_advantages(process, bias, 1.0))
            rounds = rounds + 1
            control.report(rounds, np.inf)
    except KeyboardInterrupt:
        return policy, bias, rounds, "interrupted"
    return policy, bias, rounds, ""


def _into_best_class(process: Process, policy: np.ndarray, labels: np.ndarray, long_run: LongRun) -> np.ndarray:
    closed = np.flatnonzero(long_run.labels >= 0)
    closed = closed[np.argsort(long_run.class_gains()[0][long_run.labels[closed]], kind="stable")]
    best = np.full(labels.max() + 2, -2)
    best[labels[closed]] = long_run.labels[closed]  # the last, which gains most, stays
    is_kept = long_run.labels == best[labels]
    is_kept |= towards(process, is_kept, process.probabilities(policy) > 0) >= 0
    return np.where(is_kept, policy, towards(process, is_kept, np.ones(len(process.owners), bool)))
