"""Integrates over one continuous draw.

The rule lives on x = logit of the draw's quantile, where a fade at any depth is a feature about one unit wide.
Panels of Gauss-Legendre nodes cover that line. They are split wherever a switch changes, and each piece gets its
exact mass, so a step costs no accuracy. Each level halves the panels and reaches further into the tails.
"""

import numpy as np
from scipy.special import expit, logit

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.ir.arithmetic import COMPARISONS
from mdpkit.ir.distributions import DISTRIBUTIONS
from mdpkit.ir.nodes import Apply, Sample
from mdpkit.ir.types import Kind
from mdpkit.runtime.batches import chunks, take
from mdpkit.tables import cuts
from mdpkit.tables.cuts import Nodes
from mdpkit.tables.outcomes import Outcomes, TooManyOutcomes, joined, merged

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_COARSE_EDGES = np.array([1.5, 3.0, 5.0, 7.5, 10.5, 14.0, 18.0, 23.0, 29.0])
_STEP_WIDTH = 1e-7  # at the coarsest level; it shrinks too, so that refining shows this error as well
_MOST_STEPS_IN_A_LANE = 2000
_CLOSE_LOOKS = 50_000  # over all lanes
_MOST_GRADED = 40  # steps in a lane
_THIRDS = 24
_MOST_NODES = (150_000_000, 150_000_000, 25_000_000)  # by level; the first two are needed for any estimate
# Far in a tail, a value can overflow or round onto the end of its range. That is the rule's doing, not the model's.
_NEGLIGIBLE = 1e-11


def _panel_edges(level: int) -> np.ndarray:
    right = np.concatenate([[0], _COARSE_EDGES])
    right = np.interp(np.arange(0, len(right) - 1 + 1e-9, 0.5**level), np.arange(len(right)), right)
    right = np.concatenate([right, 29.0 + 7.0 * np.arange(1, 2 + 2 * level)])
    return np.concatenate([-right[:0:-1], right])


def integrate(nodes: Nodes, draw: Sample, batch: Batch, lanes: int, level: int, averaged: bool) -> Outcomes:
    edges = _panel_edges(level)
    if lanes * len(edges) * len(_NODES) > _MOST_NODES[min(level, 2)]:
        raise TooManyOutcomes
    parts = list(chunks(lanes, 4 * len(edges) * len(_NODES)))
    results = [
        _Rule(nodes, draw, take(batch, part), part.stop - part.start).outcomes(edges, level, averaged) for part in parts
    ]
    return joined(results, [np.arange(part.start, part.stop) for part in parts])


class _Rule:
    def __init__(self, nodes: Nodes, draw: Sample, batch: Batch, lanes: int) -> None:
        self._law, self._batch, self._lanes = DISTRIBUTIONS[draw.distribution], batch, lanes
        switches = cuts.switches(nodes)
        above = cuts.cut_at((*nodes, *switches), [draw], "#value").above
        self._nodes, self._switches = above[: len(nodes)], above[len(nodes) :]
        comparisons = [node for node in self._switches if getattr(node, "operation", "") in COMPARISONS]
        self._margins = [Apply("-", *node.args) for node in comparisons]
        parameters = cuts.evaluate(draw.parameters, batch, lanes)
        self._is_valid = ~parameters.may_fail()
        self._parameters = [
            np.where(self._is_valid, values, harmless)
            for values, harmless in zip(parameters.values, self._law.harmless, strict=True)
        ]

    def _at(self, nodes: Nodes, lanes: np.ndarray, x: np.ndarray) -> Outcomes:
        parameters = [values[lanes] for values in self._parameters]
        if parameters and all(values.min() == values.max() for values in self._parameters):
            x, repeats = np.unique(x, return_inverse=True)  # these quantiles are slow, and most lanes share their nodes
            value = self._law.quantile(expit(x), expit(-x), *(values[0] for values in parameters))[repeats]
        else:
            value = self._law.quantile(expit(x), expit(-x), *parameters)
        inputs = take(self._batch, lanes) | {"#value0": value, "#value0?": self._is_valid[lanes]}
        return cuts.evaluate(nodes, inputs, len(lanes))

    def _signature(self, lanes: np.ndarray, x: np.ndarray) -> np.ndarray:
        return np.array(self._at(self._switches, lanes, x).values, np.int64)

    def _scan(self, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where to look at the switches: at the edges, closely in the bulk, and where a comparison comes nearest to
        turning, since a narrow window between two looks would be missed.
        """
        close = min(_CLOSE_LOOKS // self._lanes, 50 * len(edges))
        looks = np.union1d(edges, logit(np.linspace(0, 1, close + 2)[1:-1]))
        lanes, x = np.repeat(np.arange(self._lanes), len(looks)), np.tile(looks, self._lanes)
        found = [(lanes, x)]
        for margin in self._margins:
            values = self._at((margin,), lanes, x).values[0].reshape(self._lanes, -1)
            with np.errstate(invalid="ignore"):
                sign = np.sign(values[:, 1:-1])
                own, rise = sign * values[:, 1:-1], np.stack([sign * values[:, :-2], sign * values[:, 2:]])
                is_dip = (rise.min(axis=0) >= own) & (rise.max(axis=0) > own * (1 + 1e-9))
            dips, at = np.nonzero(is_dip)
            low, high, sign = looks[at], looks[at + 2], sign[dips, at]
            for _ in range(_THIRDS if len(dips) else 0):
                thirds = (2 * low + high) / 3, (low + 2 * high) / 3
                left, right = (sign * self._at((margin,), dips, third).values[0] for third in thirds)
                low, high = np.where(left > right, thirds[0], low), np.where(left > right, high, thirds[1])
            found.append((dips, (low + high) / 2))
        lanes, x = (np.concatenate(part) for part in zip(*found, strict=True))
        order = np.lexsort((x, lanes))
        return lanes[order], x[order]

    def _steps(self, edges: np.ndarray, width: float) -> tuple[np.ndarray, np.ndarray]:
        """The lanes and places at which a switch changes, by bisection."""
        lanes, x = self._scan(edges)
        signature = self._signature(lanes, x)
        left = np.flatnonzero((signature[:, 1:] != signature[:, :-1]).any(axis=0) & (lanes[1:] == lanes[:-1]))
        lanes, low, high, below, above = lanes[left], x[left], x[left + 1], signature[:, left], signature[:, left + 1]
        found = [(lanes[:0], low[:0])]
        while len(lanes) and (high - low).max() > width:
            middle = (low + high) / 2
            # A value such as floor(1 / h) has no end of steps in the tail. The heaviest are enough.
            if len(lanes) > 50 * self._lanes and (crowded := self._crowded(lanes, low, high)).any():
                found.append((lanes[crowded], middle[crowded]))
                lanes, low, high, middle = (part[~crowded] for part in (lanes, low, high, middle))
                below, above = below[:, ~crowded], above[:, ~crowded]
            between = self._signature(lanes, middle)
            left, right = (between != below).any(axis=0), (between != above).any(axis=0)
            lanes = np.concatenate([lanes[left], lanes[right]])
            low, high = np.concatenate([low[left], middle[right]]), np.concatenate([middle[left], high[right]])
            below, above = (
                np.hstack([below[:, left], between[:, right]]),
                np.hstack([between[:, left], above[:, right]]),
            )
        found.append((lanes, (low + high) / 2))
        return np.concatenate([part[0] for part in found]), np.concatenate([part[1] for part in found])

    @staticmethod
    def _crowded(lanes: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        order = np.lexsort((-_mass(low, high), lanes))
        rank = np.empty(len(lanes), np.int64)
        rank[order] = np.arange(len(lanes)) - np.searchsorted(lanes[order], lanes[order])
        return rank >= _MOST_STEPS_IN_A_LANE

    def outcomes(self, edges: np.ndarray, level: int, averaged: bool) -> Outcomes:
        lanes, x = np.repeat(np.arange(self._lanes), len(edges)), np.tile(edges, self._lanes)
        if self._switches:
            step_lanes, steps = self._steps(edges, max(_STEP_WIDTH / 32**level, 1e-13))
            if len(steps) <= _MOST_GRADED * self._lanes and any(node.type.kind is Kind.REAL for node in self._nodes):
                # A later draw's window opens at a step like a square root, so the pieces shrink toward it.
                offsets = 0.5**level * 0.25 ** np.arange(1, 3 + min(level, 4))
                steps = np.clip(
                    steps[:, None] + np.concatenate([-offsets, [0], offsets]), edges[0] + 1e-9, edges[-1] - 1e-9
                ).ravel()
                step_lanes = np.repeat(step_lanes, 2 * len(offsets) + 1)
            lanes, x = np.concatenate([lanes, step_lanes]), np.concatenate([x, steps])
            order = np.lexsort((x, lanes))
            lanes, x = lanes[order], x[order]
        is_piece = lanes[1:] == lanes[:-1]
        lanes, low, high = lanes[1:][is_piece], x[:-1][is_piece, None], x[1:][is_piece, None]
        x = (low + high) / 2 + (high - low) / 2 * _NODES
        weights = _WEIGHTS * expit(x) * expit(-x)
        mass = _mass(np.where(low == edges[0], -np.inf, low), np.where(high == edges[-1], np.inf, high))
        weights = (weights * mass / weights.sum(axis=1, keepdims=True)).ravel()
        lanes = np.repeat(lanes, len(_NODES))
        found = self._at(self._nodes, lanes, x.ravel())
        is_void = np.logical_or.reduce([*found.failed, *(~np.isfinite(values) for values in found.values)])
        if is_void.any():
            is_negligible = np.bincount(lanes, weights * is_void) < _NEGLIGIBLE
            if averaged:  # unless the mean is still gathering weight that far out
                sizes = weights * np.abs(np.where(is_void, 0, found.values[0]))
                is_far = np.abs(x.ravel()) > -np.log(_NEGLIGIBLE)
                is_negligible &= np.bincount(lanes, sizes * is_far) <= 1e-3 * np.bincount(lanes, sizes)
            weights[is_void & is_negligible[lanes]] = 0
        return merged(lanes, self._lanes, weights, found.values, found.failed, averaged)


def _mass(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.where(low >= 0, expit(-low) - expit(-high), expit(high) - expit(low))
