"""Finds where the rule for one draw needs edges: at steps, around narrow peaks and poles, and far out in a tail.

Samples can miss all of these. Interval bounds over a cell cannot, so they decide which cells are halved.
"""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from mdpkit.exact.integration.cuts import Nodes
from mdpkit.exact.integration.integrand import DRAWN, NARROWEST, Cells, Integrand, rank_in_lane
from mdpkit.ir.analysis.bounds import DEEPEST, stacked
from mdpkit.ir.expressions.graph import operands_first
from mdpkit.ir.expressions.nodes import Node
from mdpkit.ir.operations.functions import FUNCTIONS
from mdpkit.ir.records.intervals import Bounds, point
from mdpkit.ir.types import TOLERANCE, Kind

_MOST_STEPS_IN_A_LANE = 2000
_MARGIN = 1e-10  # beside a step, where rounding leaves its switch in doubt
_TURNING = {"abs", "^", "/", "//", "%", "==", "!="}
_TURNING |= {name for name, function in FUNCTIONS.items() if "turning" in function.shape}
_TIGHT = ("", "min", "max", "settle")
_STILL_STEEP = 0.85  # of a cell's range of values, in one half; exp(u) has it where u spans 3.5
_MATTERS = 1e-5  # a cell's share of a node's variation, at the coarsest level
_TAIL_MATTERS = 1e-10
_TAIL_REACHES = np.array([0.0, 7.0, 21.0, 49.0, 105.0, 210.0])


def _beam(lanes: int, level: int) -> int:
    """How many doubtful cells of a lane are followed. It grows with the level, so levels disagree if it is short."""
    return int(np.clip(20_000 // lanes, 8, 500)) << level


def _moving_operands(switch: Node) -> Iterator[tuple[str, int]]:
    """Each operation beneath a switch, with how many of its real operands the draw moves."""
    for node in operands_first([switch], lambda part: DRAWN not in part.inputs):
        moving = [part for part in node.args if DRAWN in part.inputs and part.type.kind is Kind.REAL]
        yield node.operation, len(moving)


@lru_cache(maxsize=4096)
def _may_turn(switch: Node) -> bool:
    """Whether it may change and change back, so that the ends of a cell do not tell what lies between."""
    return any(moving > 1 or (moving and operation in _TURNING) for operation, moving in _moving_operands(switch))


@lru_cache(maxsize=4096)
def _is_loose(switch: Node) -> bool:
    """Interval arithmetic overestimates where it takes two operands that move together for independent."""
    return any(moving > 1 and operation not in _TIGHT for operation, moving in _moving_operands(switch))


def steps(integrand: Integrand, cells: Cells, level: int) -> tuple[np.ndarray, np.ndarray]:
    """The lanes and places at which a switch changes."""
    turning = tuple(filter(_may_turn, integrand.switches))
    lanes = np.zeros(0, np.int64)
    places = np.zeros(0)
    while len(cells.lanes):
        origins, found = _bisected(integrand, cells)
        lanes = np.append(lanes, cells.lanes[origins])
        places = np.append(places, found)
        if not turning:
            break
        pieces = cells._replace(lanes=np.arange(len(cells.lanes))).split_at(origins, found)
        margin = _MARGIN * np.isin(pieces.lanes, origins)
        pieces = Cells(cells.lanes[pieces.lanes], pieces.low + margin, pieces.high - margin)
        has_room = np.bincount(lanes, minlength=integrand.lanes) < _MOST_STEPS_IN_A_LANE
        pieces = pieces.take((pieces.high - pieces.low > NARROWEST) & has_room[pieces.lanes])
        cells = _with_windows(integrand, turning, pieces, _beside(pieces, lanes, places), level).halves()
    return lanes, places


def _beside(cells: Cells, lanes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The narrow cells next to a known step. Loose bounds would keep these in doubt all the way down."""
    apart = 4 * DEEPEST  # so that one sorted line holds all the lanes
    known = np.sort(lanes * apart + places)
    middle = cells.lanes * apart + cells.middle
    width = cells.high - cells.low
    is_near = np.searchsorted(known, middle - 16 * width) < np.searchsorted(known, middle + 16 * width)
    return is_near & (width < 2.0**-9)


def _bisected(integrand: Integrand, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
    """The steps that the cells' ends give away: the cell of each, and its place."""
    origins = np.arange(len(cells.lanes))
    below = integrand.signature(cells.lanes, cells.low)
    above = integrand.signature(cells.lanes, cells.high)
    found_in = []
    places = []
    while True:
        has_step = (below != above).any(axis=0)
        is_final = has_step & (cells.high - cells.low <= NARROWEST)
        # A value such as floor(1 / h) has no end of steps in the tail. The heaviest are enough.
        if np.bincount(cells.lanes, has_step).max() > _MOST_STEPS_IN_A_LANE:
            is_final |= has_step & (rank_in_lane(cells.lanes, cells.mass * has_step) >= _MOST_STEPS_IN_A_LANE)
        found_in.append(origins[is_final])
        places.append(cells.middle[is_final])
        is_open = has_step & ~is_final
        if not is_open.any():
            return np.concatenate(found_in), np.concatenate(places)
        cells = cells.take(is_open)
        between = integrand.signature(cells.lanes, cells.middle)
        below = np.hstack([below[:, is_open], between])
        above = np.hstack([between, above[:, is_open]])
        origins = np.tile(origins[is_open], 2)
        cells = cells.halves()


def _with_windows(integrand: Integrand, switches: Nodes, cells: Cells, is_beside: np.ndarray, level: int) -> Cells:
    """Among cells whose ends agree, those within which a switch may yet change and change back."""
    widths = stacked(integrand.over(switches, cells), switches, len(cells.lanes)).width
    is_kept = np.zeros(len(cells.lanes), bool)
    for switch, width in zip(switches, widths, strict=True):
        chosen = np.flatnonzero((width > 0) & ~(is_beside & _is_loose(switch)))
        ranks = rank_in_lane(cells.lanes[chosen], cells.take(chosen).mass)
        is_kept[chosen[ranks < _beam(integrand.lanes, level)]] = True
    return cells.take(is_kept)


def _is_curved(node: Node) -> bool:
    operation = node.operation
    if operation == "/":
        return DRAWN in node.right.inputs
    return DRAWN in node.inputs and (operation in FUNCTIONS or operation == "^")


@lru_cache(maxsize=4096)
def _curved(outputs: Nodes) -> Nodes:
    """Where a narrow peak or edge can arise. Sums and products of what the rule follows well have none."""
    return tuple(filter(_is_curved, operands_first(outputs, lambda node: node.type.kind is not Kind.REAL)))


def steep_places(integrand: Integrand, cells: Cells, level: int) -> tuple[np.ndarray, np.ndarray]:
    """More edges, by lane, for cells that hold no step.

    Halving a cell about halves the range of a function that the rule follows well. A peak, a sharp edge or a pole
    keeps its whole range in one half.
    """
    curved = _curved(integrand.outputs)
    found = [cells.take(np.zeros(0, np.int64))]
    if not curved:
        return found[0].lanes, found[0].middle
    held = [node for node in integrand.switches if node in set(operands_first(curved))]
    signature = integrand.at(tuple(held), cells.lanes, cells.middle).values if held else []

    def ranges(cells: Cells, origins: np.ndarray) -> np.ndarray:
        known = {node: point(values[origins]) for node, values in zip(held, signature, strict=True)}
        spans = stacked(integrand.over(curved, cells, known), curved, len(origins))
        return np.where(spans.width < TOLERANCE * spans.size, 0.0, spans.width)

    def by_lane(lanes: np.ndarray, variations: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(lanes, row, integrand.lanes) for row in np.nan_to_num(variations, posinf=0.0)])

    origins = np.arange(len(cells.lanes))
    widths = ranges(cells, origins)
    of_the_rest = np.zeros((len(curved), integrand.lanes))
    while len(origins):
        variations = widths * cells.mass
        totals = (of_the_rest + by_lane(cells.lanes, variations))[:, cells.lanes]
        matters = (variations > _MATTERS / 16**level * totals) & (cells.high - cells.low > NARROWEST)
        tried = np.flatnonzero(matters.any(axis=0))
        halves = ranges(cells.take(tried).halves(), np.tile(origins[tried], 2)).reshape(len(curved), 2, -1)
        is_steep = matters[:, tried] & (halves.max(axis=1) >= _STILL_STEEP * widths[:, tried])
        with np.errstate(all="ignore"):
            urgency = np.where(is_steep, variations[:, tried] / totals[:, tried], 0.0).max(axis=0)
        is_split = (urgency > 0) & (rank_in_lane(cells.lanes[tried], urgency) < _beam(integrand.lanes, level))
        split = tried[is_split]
        variations[:, split] = 0
        of_the_rest += by_lane(cells.lanes, variations)
        found.append(cells.take(split))
        cells = found[-1].halves()
        origins = np.tile(origins[split], 2)
        widths = halves[:, :, is_split].reshape(len(curved), -1)
    return np.concatenate([part.lanes for part in found]), np.concatenate([part.middle for part in found])


def tail_reaches(integrand: Integrand, edges: np.ndarray) -> np.ndarray:
    """How far past each end of the edges the one output's mean may still gather weight, as (2, lanes)."""
    outer = edges[-1] + _TAIL_REACHES[1:]
    looks = np.concatenate([-outer[::-1], edges, outer])
    count = integrand.lanes
    cells = Cells(np.repeat(np.arange(count), len(looks) - 1), np.tile(looks[:-1], count), np.tile(looks[1:], count))
    low, high = stacked(integrand.over(integrand.outputs, cells), integrand.outputs, len(cells.lanes))
    least = (cells.mass * np.maximum(np.maximum(low, -high), 0)).reshape(count, -1)
    most = (cells.mass * Bounds(low, high).width).reshape(count, -1)
    matters = most > _TAIL_MATTERS * np.nan_to_num(least, posinf=0.0).sum(axis=1, keepdims=True)
    sides = matters[:, : len(outer)][:, ::-1], matters[:, -len(outer) :]
    return np.array([(side * _TAIL_REACHES[1:]).max(axis=1) for side in sides])
