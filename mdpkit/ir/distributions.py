"""The distributions that a `Sample` can follow, in one parameterisation each.

The language's other spellings (`rate=`, `var=`, `Rayleigh`, …) are formulas around these.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from mdpkit.ir.types import Kind


def _stats() -> Any:
    from scipy import stats  # slow to import, and most models never need it

    return stats


@dataclass(frozen=True)
class Distribution:
    """`quantile(below, above, *parameters)` takes both tail masses, so that either tail keeps its precision."""

    kind: Kind
    harmless: tuple[float, ...]  # parameters to sample with where the real ones are invalid and the draw is void
    quantile: Callable[..., np.ndarray]
    mass: Callable[..., np.ndarray] | None = None
    # The first and last values worth listing, when at most `tail` may be left out on each side.
    support: Callable[..., tuple[Any, Any]] | None = None


def _two_sided(lower: Callable[..., np.ndarray], upper: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    def quantile(below: np.ndarray, above: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        below, above, *columns = np.broadcast_arrays(below, above, *parameters)
        result, left = np.empty(below.shape), below < 0.5
        result[left] = lower(*(column[left] for column in columns), below[left])
        result[~left] = upper(*(column[~left] for column in columns), above[~left])
        return result

    return quantile


def table_position(uniform: np.ndarray, *probabilities: np.ndarray) -> np.ndarray:
    running: list[Any] = [probabilities[0]]
    for probability in probabilities[1:]:
        running.append(running[-1] + probability)
    total = running.pop()
    scaled = uniform if np.isscalar(total) and total == 1 else uniform * total
    position: np.ndarray = (scaled >= (running[0] if running else np.inf)).view(np.uint8)
    if len(running) >= 256:
        position = position.astype(np.int64)
    for edge in running[1:]:
        position += (scaled >= edge).view(np.uint8)
    return position.astype(np.int64)


def _chernoff_ends(tail: float, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ends outside which a Poisson or binomial count with this mean has at most `tail` on each side."""
    depth = -np.log(tail)
    high = mean + depth / 3 + np.sqrt(depth**2 / 9 + 2 * depth * mean)
    for _ in range(8):  # Newton's method on the exponent, which approaches its root from above
        slope = np.log(high / np.maximum(mean, 1e-300))
        high = high - (high * slope - high + mean - depth) / slope
    return np.floor(np.maximum(0, mean - np.sqrt(2 * depth * mean))), np.where(mean > tail, np.ceil(high), 0)


def _binomial_support(tail: float, n: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = _chernoff_ends(tail, n * p)
    return low, np.minimum(high, n)


def _geometric_quantile(above: Any, p: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.minimum(np.floor(np.log(above) / np.log1p(-p)) + 1, 9e18)


def _poisson_mass(k: np.ndarray, mean: np.ndarray) -> np.ndarray:
    return np.exp(special.xlogy(k, mean) - mean - special.gammaln(k + 1))


DISTRIBUTIONS = {
    "bernoulli": Distribution(
        Kind.BOOL, (0.0,), lambda u, _, p: u < p, lambda k, p: np.where(k, p, 1 - p), lambda _, p: (0, 1)
    ),
    "table": Distribution(Kind.INT, (), lambda u, _, *p: table_position(u, *p)),
    "position": Distribution(
        Kind.INT, (1,), lambda u, _, n: (u * n).astype(np.int64), lambda k, n: 1 / n + 0 * k, lambda _, n: (0, n - 1)
    ),
    "binomial": Distribution(
        Kind.INT,
        (0, 0.0),
        lambda u, _, n, p: _stats().binom.ppf(u, n, p),
        lambda k, n, p: _stats().binom.pmf(k, n, p),
        _binomial_support,
    ),
    "poisson": Distribution(
        Kind.INT, (0.0,), lambda u, _, mean: _stats().poisson.ppf(u, mean), _poisson_mass, _chernoff_ends
    ),
    "geometric": Distribution(
        Kind.INT,
        (1.0,),
        lambda _, above, p: _geometric_quantile(above, p),
        lambda k, p: p * np.exp(special.xlog1py(k - 1, -p)),
        lambda tail, p: (1, _geometric_quantile(tail, p)),
    ),
    # Kept off its upper end by more than the language's tolerance, so that floor(4 * u) is never 4.
    "uniform": Distribution(Kind.REAL, (), lambda u, _: np.minimum(u, 1 - 4e-12)),
    "exponential": Distribution(Kind.REAL, (), _two_sided(lambda u: -np.log1p(-u), lambda v: -np.log(v))),
    "normal": Distribution(Kind.REAL, (), _two_sided(special.ndtri, lambda v: -special.ndtri(v))),
    "gamma": Distribution(Kind.REAL, (1.0,), _two_sided(special.gammaincinv, special.gammainccinv)),
    "beta": Distribution(Kind.REAL, (1.0, 1.0), _two_sided(special.betaincinv, special.betainccinv)),
    # Two degrees of freedom: the power of a Rician gain, up to its scale.
    "noncentral_chisquare": Distribution(
        Kind.REAL,
        (0.0,),
        _two_sided(lambda shift, u: _stats().ncx2.ppf(u, 2, shift), lambda shift, v: _stats().ncx2.isf(v, 2, shift)),
    ),
}
