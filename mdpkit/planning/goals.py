"""The mean of a goal over one step's draws, as a function of some actions."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from mdpkit.codegen.numpy_backend import Kernel
from mdpkit.exact.integration.means import LatinHypercube, exact_mean, sample_mean
from mdpkit.ir.analysis.action_limits import Limit
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.build import apply
from mdpkit.ir.expressions.graph import operands_first, substitute, work_of
from mdpkit.ir.expressions.nodes import Fails, Input, Node
from mdpkit.ir.gradients.reverse import can_differentiate
from mdpkit.ir.jumps import jumps_with
from mdpkit.ir.model import Model
from mdpkit.ir.types import Batch
from mdpkit.planning.coordinates import Coordinates
from mdpkit.planning.search import Landscape, some_lanes
from mdpkit.runtime.batches import lanes_of
from mdpkit.runtime.gradients import Differentiable, moved_draws

_SAMPLES = 16, 256  # the fewest and the most, of draws that are not integrated over
_SAMPLED_WORK = 8192  # operations on the sample, where that allows more than the fewest
_FEW_REALS = 3  # with more, differences of an exact mean cost too much where a sample's gradient will do
_NUDGE = 1e-6  # of the range
_FAILED = -1e300  # an allowed action whose goal fails still beats a forbidden one
_SWEEPS = 6  # through several requirements, toward the nearest point that meets them all
_NEWTON_STEPS = 40


def _sample_count(goal: Node) -> int:
    fixed = [node for node in operands_first([goal], lambda node: not node.draws) if not node.draws]
    return int(np.clip(_SAMPLED_WORK // max(1, work_of([goal]) - work_of(fixed)), *_SAMPLES))


class _Tangent:
    """A requirement that ties reals together, taken as linear near a point. Its members share no element."""

    def __init__(self, limit: Limit, space: Coordinates) -> None:
        self._space = space
        self._is_equality = limit.sign == "=="
        excess = limit.for_each(build.choose(limit.guard, limit.excess, 0.0))
        (excess,) = substitute(substitute([excess], space.unprojected), space.finite_values)
        self._excess = Differentiable(build.sum_of_elements(excess), space.inputs, [excess])
        self._members = np.zeros((excess.size, len(space.levels)))  # which rows each member reads
        for action, along in limit.axes.items():
            at = np.indices(action.shape).reshape(-1, action.size)[list(along)]
            owners = np.ravel_multi_index(tuple(at), excess.shape) if along else 0
            self._members[owners, space.rows[space.shares[action]].start + np.arange(action.size)] = 1

    def at(self, batch: Batch, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The normal, and each member's excess at the origin."""
        (_, excess), gradient = self._excess.with_gradient({**batch, **self._space.named(point)})
        normal = self._space.stacked(list(gradient.values()), point.shape[-1])
        return normal, excess - self._members @ (normal * point)

    def pull(self, wanted: np.ndarray, normal: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """The multiple of the normal to take from a point, so that it meets the requirement once it is clipped.

        Newton's method finds it, kept within a bracket.
        """
        price = np.zeros(offset.shape)
        low = np.full(offset.shape, -np.inf if self._is_equality else 0.0)
        high = np.full(offset.shape, np.inf)
        steepest = self._members @ normal**2
        for attempt in range(_NEWTON_STEPS):
            pulled = wanted - normal * (self._members.T @ price)
            clipped = np.clip(pulled, self._space.low, self._space.high)
            excess = offset + self._members @ (normal * clipped)
            is_met = ~(np.abs(excess) > 1e-13 * np.sqrt(steepest)) | ((excess < 0) & (price == low)) | (steepest == 0)
            if is_met.all():
                break
            low, high = np.where(excess > 0, price, low), np.where(excess > 0, high, price)
            slope = self._members @ (normal**2 * (pulled == clipped))
            newton = price + excess / np.where(slope > 0, slope, steepest / 4**attempt)
            price = np.where(is_met, price, np.where((low < newton) & (newton < high), newton, (low + high) / 2))
        return normal * (self._members.T @ price)


class Goal(Landscape):
    """The mean is exact where that is within reach, and worth its cost. Otherwise it is that of a fixed sample."""

    def __init__(self, model: Model, actions: Sequence[Input], goal: Node, tests: Sequence[Node]) -> None:
        self.coordinates = space = Coordinates(model, actions, tests, knows_state=True)
        self.is_rough = bool(space.reals) and (
            jumps_with(space.reals, [goal, *(limit.excess for limit in space.coupling)])
            or not can_differentiate([goal])
        )
        is_drawn_with = bool(moved_draws([goal], space.reals))
        is_plain = sum(action.size for action in space.reals) > _FEW_REALS and not (self.is_rough or is_drawn_with)
        self._exact = None if is_plain else exact_mean(goal, most_integrals=1)
        self.is_rough |= is_drawn_with and not self._exact
        self._has_gradient = not self._exact and can_differentiate([goal])
        sampled = build.node_of(0.0) if self._exact else sample_mean(goal, _sample_count(goal))
        sampled, allowed = substitute([sampled, build.all_hold(tests)], space.values)
        value = build.choose(Fails(sampled), _FAILED, sampled)
        value = build.choose(build.both(apply("not", Fails(allowed)), allowed), value, -np.inf)
        self._goal = Differentiable(value, space.inputs, moved=moved_draws([value], space.rows))
        self._actions = Kernel(list(space.values.values()))
        self.width = max(self._goal.width, len(space.levels))
        self.work = self._exact.work * (1 + len(space.levels) * bool(space.reals)) if self._exact else 1
        self.work *= max(1, work_of([value]) // work_of([goal]))

    def with_draws(self, batch: Batch, point: np.ndarray) -> Batch:
        return {**batch, **self._goal.draws({**batch, **self.coordinates.named(point[0])}, LatinHypercube())}

    def actions(self, batch: Batch, point: np.ndarray) -> dict[str, np.ndarray]:
        values = self._actions({**batch, **self.coordinates.named(point[0])}, lanes_of(batch))
        return {action.name: value for action, value in zip(self.coordinates.values, values, strict=True)}

    def values(self, batch: Batch, point: np.ndarray) -> np.ndarray:
        (values,) = self._goal.values({**batch, **self.coordinates.named(point[0])})
        if self._exact:
            return values + np.fmax(self._exact({**batch, **self.actions(batch, point)}, len(values)), _FAILED)
        return values

    def with_gradient(self, batch: Batch, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        space = self.coordinates
        if self._has_gradient:
            (values,), gradient = self._goal.with_gradient({**batch, **space.named(point[0])})
            return values, space.stacked(list(gradient.values()), len(values))[None]
        _, rows, lanes = point.shape
        nudges = _NUDGE * np.diag(space.levels == 0)[..., None]
        nudged = np.clip(
            point[:, :, None] + np.hstack([nudges[:, :1] * 0, nudges, -nudges]),
            space.low[..., None],
            space.high[..., None],
        )
        values = self.values(some_lanes(batch, np.tile(np.arange(lanes), 1 + 2 * rows)), nudged.reshape(1, rows, -1))
        here, above, below = np.split(values.reshape(-1, lanes), [1, 1 + rows])
        spans = np.minimum(point + _NUDGE, space.high) - np.maximum(point - _NUDGE, space.low)
        return here[0], np.where(np.minimum(above, below) > _FAILED, (above - below) / spans, 0.0)

    def settled(self, batch: Batch, point: np.ndarray) -> np.ndarray:
        return self.coordinates.settled(batch, point[0])[None]

    @cached_property
    def _tangents(self) -> list[_Tangent]:
        return [_Tangent(limit, self.coordinates) for limit in self.coordinates.coupling if not limit.jumps]

    def nearest(self, batch: Batch, point: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The Euclidean projection onto the ranges and the tangents, by Dykstra's method.

        The model's own projection shrinks every element, which would stall a search where some belong at their ends.
        """
        wanted = np.where(self.coordinates.is_slack[:, None], 1.0, wanted[0])
        planes = [tangent.at(batch, point[0]) for tangent in self._tangents]
        pulls = [np.zeros_like(wanted) for _ in planes]
        for _ in range(_SWEEPS if planes[1:] else 1):
            for at, tangent in enumerate(self._tangents):
                pulls[at] = tangent.pull(wanted - sum(pulls) + pulls[at], *planes[at])
        return super().nearest(batch, point, (wanted - sum(pulls))[None])
