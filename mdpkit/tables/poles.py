"""Tells a mean that is infinite, such as that of 1 / h, from one that is only slow to settle.

The rule follows a pole or a tail down to some tiny mass. If the mean is finite, the last decades of that mass add
less and less to the mean of the size. If they add as much as the decades before, the sum has no end.
"""

import numpy as np

from mdpkit.ir.intervals import Bounds
from mdpkit.runtime.batches import pointers

ENDLESS = 1e250  # stands for such a mean while others are added to it
# Largest values that hold more mass than this are no pole's: in one draw, and among the means over later draws.
IN_ONE_DRAW, AMONG_MEANS = 2e-11, 1e-9
_DECADES = 1e3  # of mass, in each of the two bands that are compared
_AS_MUCH = 0.6  # a power 1 / h^a passes this from about a = 0.93


def may_be_endless(extent: Bounds) -> bool:
    """Whether a formula with these bounds can grow about as fast as the mass of its draws shrinks."""
    return bool(extent.size > 1e200)


def is_endless(means: np.ndarray) -> np.ndarray:
    return np.isfinite(means) & (np.abs(means) > 1e-50 * ENDLESS)


def endless_signs(lanes: np.ndarray, count: int, weights: np.ndarray, values: np.ndarray, most: float) -> np.ndarray:
    """For each lane, 0 if the mean is finite, or else the sign of its largest values. `lanes` is in rising order."""
    signs = np.zeros(count)
    sizes = np.where(np.isfinite(values) & (weights > 0), np.abs(values), 0.0)
    first = pointers(np.bincount(lanes, minlength=count))
    tops = np.zeros(count)
    np.maximum.at(tops, lanes, sizes)
    top_mass = np.bincount(lanes, weights * (sizes >= tops[lanes] / 2), count)
    for lane in np.flatnonzero(top_mass < most):
        ranked = first[lane] + np.argsort(-sizes[first[lane] : first[lane + 1]])
        borders = 30 * top_mass[lane] * _DECADES ** np.arange(3)
        gathered = np.interp(borders, np.cumsum(weights[ranked]), np.cumsum(weights[ranked] * sizes[ranked]))
        last, before = np.diff(gathered)
        signs[lane] = np.sign(values[ranked[0]]) * (last > 0 and last >= _AS_MUCH * before)
    return signs


def without_slivers(lanes: np.ndarray, weights: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The weights of inner means, but 0 for the few that pass too near a point pole to be told from infinite."""
    is_infinite = is_endless(means)
    return np.where(is_infinite & (np.bincount(lanes, weights * is_infinite) < AMONG_MEANS)[lanes], 0.0, weights)
