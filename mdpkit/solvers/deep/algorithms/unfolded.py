"""Trains an unfolded network as `pathwise` trains an actor, and with it the quadratic value that its layers read.

Where the gradient reaches everything, the value's gradient is fitted to that of the later rewards, and itself ends each
rollout, so no critic is needed. Otherwise the value follows the critic.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdpkit.errors import NotConverged
from mdpkit.evaluation.problem import Problem
from mdpkit.ir.jumps import moves_the_state
from mdpkit.ir.types import Batch
from mdpkit.runtime.arrays import Array, namespace_of
from mdpkit.runtime.gradients import is_real
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.scaled_actions import Columns
from mdpkit.runtime.uses import Use
from mdpkit.solvers.base import Run
from mdpkit.solvers.deep.actor_settings import PathwiseOptions, UnfoldedOptions
from mdpkit.solvers.deep.algorithms.pathwise import PathwiseLearner, RolloutStep, surrogate
from mdpkit.solvers.deep.networks.graph.gains import Gains
from mdpkit.solvers.deep.networks.graph.inputs import GraphInputs
from mdpkit.solvers.deep.networks.graph.shapes import actor_shape
from mdpkit.solvers.deep.networks.graph.unfolding import UnfoldedShape, ValueScale
from mdpkit.solvers.deep.networks.heads import ActionDistribution
from mdpkit.solvers.deep.policies.unfolded import PRICE, UnfoldedPolicy
from mdpkit.solvers.deep.settings import DeepSettings

_WIDTH = 16
_LAYERS = 12, 6  # for real actions without a future, and otherwise
_UPDATES = 600
_ENVS = 32
_ROLLOUT = 4
_DIFFERENCE = 1e-3  # in choices, which run from -1 to 1
_STEEPEST = 1e6  # a second derivative is cut to this, so that single precision holds its square
_UNIT_STEP = 0.05  # of the running size of the value's changes


class _Reading(torch.autograd.Function):
    """The gains, from NumPy. Their own gradient is a finite difference, which takes a fraction of torch's time."""

    @staticmethod
    def forward(context: Any, gains: Gains, batch: Batch, choices: Tensor) -> Tensor:
        xp = namespace_of(choices)
        at = xp.to_numpy(choices).astype(float)
        context.given = gains, batch, at, (found := gains(batch, at))
        return xp.from_numpy(found)

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[None, None, Tensor | None]:
        """The Hessian is symmetric, so its product with `outer` is the gradient's change along that."""
        gains, batch, at, found = context.given
        if not gains.has_reals:
            return None, None, None
        xp = namespace_of(outer)
        continuous = gains.space.columns.continuous
        along = np.zeros(at.shape)
        along[..., :continuous] = xp.to_numpy(outer)[:, :continuous].swapaxes(1, 2)
        step = _DIFFERENCE / (np.abs(along).max(2, keepdims=True) + 1e-200)
        before = gains.gradient(batch, at) if gains.has_finite else found
        along[..., :continuous] = (gains.gradient(batch, at + step * along) - before).swapaxes(1, 2) / step
        return None, None, xp.from_numpy(along.clip(-_STEEPEST, _STEEPEST).astype(np.float32))


class _Moved(NamedTuple):
    """A step of a rollout, for the states that actions move. Tensors are (seeds, elements, lanes)."""

    before: dict[str, Array]
    after: dict[str, Array]
    changes: Tensor  # in units of their spreads
    linear: Tensor  # the network's coefficients
    square: Tensor


class UnfoldedLearner(PathwiseLearner):
    RESUMED = (*PathwiseLearner.RESUMED, "_scale")
    FIRST_ENTROPY = 0.0
    FIRST_RATE = 3e-3
    inputs: GraphInputs

    def __init__(self, problem: Problem, options: UnfoldedOptions, run: Run, seeds: int) -> None:
        super().__init__(problem, options, run, seeds)
        self.least_steps = self.budget  # it starts near the best, and so would seem settled before the last per cent
        self._unsaturates = options.keeps(options.unsaturate) and self.heads.columns.continuous > 0
        self._gains = gains = self._shape.gains
        self._scale = ValueScale(*(np.full((seeds, gains.valued.channel_count), first) for first in (1.0, 0.0)))
        self._names = [state.variable.name for state in gains.moved]
        self._moves: list[_Moved] = []
        # Where they are exact, the gains of single changes give a far less noisy gradient than the score function.
        is_free = problem.model.allowed.inputs.isdisjoint(self._scored)
        are_categories = all(self.space.places[action][0] >= self.heads.columns.continuous for action in self._scored)
        self._learns_from_gains = bool(self._scored) and is_free and are_categories and not self.settings.discount
        if self._learns_from_gains:
            self._scored = []
        with torch.no_grad():  # an action of 0 may be a point at which every gradient is 0, as for a beam
            for head, generator in zip(self.actor.weights["head"], self.weight_generators, strict=True):
                head[:] = self.tensor(generator.normal(0, len(head) ** -0.5, head.shape))

    def plan(self, problem: Problem, options: PathwiseOptions, columns: Columns, steps: int | None) -> DeepSettings:
        rollout = options.rollout or (_ROLLOUT if moves_the_state(problem.model) else 1)
        envs = options.envs or options.batch or _ENVS
        return super().plan(
            problem, replace(options, rollout=rollout, batch=envs), columns, steps or _UPDATES * envs * rollout
        )

    def actor_shape(self) -> UnfoldedShape:
        options = self.options
        is_costly = bool(self.settings.discount or self.heads.columns.categories)
        actor = actor_shape(
            self.inputs, self.space, options.hidden or (_WIDTH,) * _LAYERS[is_costly], options.activation
        )
        self._shape = UnfoldedShape.around(actor, Gains(self.inputs, self.space, bool(self.settings.discount)))
        return self._shape

    def features(self) -> dict[str, Any]:
        """It has no entropy bonus unless one is given."""
        return super().features() | {"anneal_entropy": False, "unsaturate": self._unsaturates}

    def uses(self) -> set[Use]:
        return {Use.MODEL_TO_LEARN, Use.MODEL_TO_ACT}

    @property
    def _term_prices(self) -> Batch:
        weights = self.prices @ self._usage[0]
        return {term.name: weights[self.problem.model.columns_of(term.name)] for term in self._gains.priced}

    def distribution(self, inputs: Tensor, allowed: Tensor) -> ActionDistribution:
        """In the states that `_move` has set. A best action gains nothing by following them, so that path is cut."""
        given = inputs.detach(), self._states, self._scale, self._term_prices, partial(_Reading.apply, self._gains)
        outputs, self._coefficients = self._shape.unfold(self.actor, *given)
        self._distribution = self.heads.distribution(outputs, allowed, self._log_stds())
        return self._distribution

    def _move(self, states: dict[str, Array], is_live: Tensor) -> tuple[RolloutStep, dict[str, Array], Tensor]:
        self._states = self.xp.batch_to_numpy(states)
        taken, following, is_live = super()._move(states, is_live)
        if self._unsaturates:
            taken = _with_gradient_of(-self.tensor(self.reward_std) * self.saturation(self._distribution), taken)
        if self._learns_from_gains:
            taken = _with_gradient_of(self._expected_gain(), taken)
        if names := self._names:
            # A copy that asks for its gradient, which then leaves out what this step itself reads of the next state.
            following |= {name: following[name].clone().requires_grad_() for name in names if self._is_smooth}
            changes = self._by_element([following[name].double() - states[name].double() for name in names]).detach()
            if not (self.updates or self._moves):
                spreads = self._channel_sizes(changes)
                self._scale = self._scale._replace(spreads=np.where(spreads > 0, spreads, 1))
            scaled = changes / self._of_each_element(self._scale.spreads)
            self._moves.append(_Moved(states, following, scaled, *self._coefficients.chunk(2, 1)))
        return taken, following, is_live

    def _expected_gain(self) -> Tensor:
        """Each category's mean gain under its own probabilities, while the others keep to a sample of theirs."""
        heads, gains = self.heads, self._gains
        choices = self.xp.to_numpy(heads.choices(heads.sample(self._distribution, self.generator)))
        found = self.tensor(
            gains(gains.batch(self._states, self._term_prices, np.zeros(0), self._seed_generators[0]), choices)
        )
        by_category = heads.by_category(found.swapaxes(1, 2)[..., heads.columns.continuous :])
        return (self._distribution.log_probabilities.exp() * by_category).sum((2, 3))

    @property
    def _is_smooth(self) -> bool:
        are_real = all(is_real(state.variable) for state in self._gains.moved)
        return are_real and self._rollout > 1 and not (self._scored or self._has_scored_draws)

    def _by_element(self, arrays: list[Tensor]) -> Tensor:
        return self.xp.rows(arrays).unflatten(1, (self.seeds, -1)).swapaxes(0, 1)

    def _of_each_element(self, by_channel: np.ndarray) -> Tensor:
        return self.tensor(by_channel[:, self._gains.valued.channels, None])

    def _channel_sizes(self, values: Tensor) -> np.ndarray:
        """Root mean squares, as (seeds, channels)."""
        channels = self._gains.valued.channels
        squares = self.xp.to_numpy(values.square().mean(2))
        return np.sqrt([np.bincount(channels, each) / np.bincount(channels) for each in squares])

    def _in_units(self, sizes: np.ndarray) -> Tensor:
        """Moves the value's unit toward these sizes, and gives the factor into it."""
        unit = self._scale.unit + max(_UNIT_STEP, 1 / (self.updates + 1)) * (sizes - self._scale.unit)
        self._scale = self._scale._replace(unit=unit)
        return self._of_each_element(1 / np.where(unit > 0, unit, 1))

    def _learn(self, rollout: RolloutStep, last: dict[str, Array]) -> None:
        moves, self._moves = self._moves, []
        if moves and self._is_smooth:
            self._learn_without_critic(moves, rollout)
            return
        if moves:
            errors = self._errors_against_critic(moves, rollout)
            rollout = _with_gradient_of(-self.tensor(self.reward_std) * errors, rollout)
        super()._learn(rollout, last)

    def _learn_without_critic(self, moves: list[_Moved], rollout: RolloutStep) -> None:
        rewards = self._centred(rollout)
        slopes = torch.stack([move.linear + 2 * move.square * move.changes for move in moves])
        last_slopes = slopes[-1].detach() * self._of_each_element(self._scale.unit / self._scale.spreads)
        last_value = (last_slopes * self._by_element([moves[-1].after[name] for name in self._names])).sum(1)
        # The value has its own step's discount in it already.
        discounts = torch.cat([rollout.discounts[:-1], (rollout.discounts[-1:] > 0).float()])
        returns = surrogate(rewards, discounts, last_value, torch.zeros_like(rewards))
        kept = max(1, len(moves) - 1)  # the last step's target would be its own estimate
        weights = torch.cat([rollout.is_live[:1], discounts]).cumprod(0)[:kept, :, None]
        targets = self._gradients_in(moves[:kept], returns) / weights.clamp_min(1e-30)
        targets = targets * self._in_units(self._channel_sizes(torch.cat(list(targets), 2)))
        errors = ((slopes[:kept] - targets).square() * (weights > 0)).mean((0, 2, 3))
        spread = self.tensor(self.env_xp.where(self.reward_std > 0, self.reward_std, 1.0))
        loss = errors.sum() - (returns / spread).mean(1).sum() / len(moves)
        self.actor_optimiser.descend(loss, None, self.rate, self.max_gradient)

    def _gradients_in(self, moves: list[_Moved], returns: Tensor) -> Tensor:
        """In the states after each move, in units of their spreads, as (moves, seeds, elements, lanes)."""
        states = [move.after[name] for move in moves for name in self._names]
        found = iter(torch.autograd.grad(returns.sum(), states, retain_graph=True, materialize_grads=True))
        gradients = torch.stack([self._by_element([next(found) for _ in self._names]) for _ in moves])
        return gradients.nan_to_num(0.0, 0.0, 0.0) * self._of_each_element(self._scale.spreads)

    def _errors_against_critic(self, moves: list[_Moved], rollout: RolloutStep) -> Tensor:
        """Of each step's quadratic, against what the critic gains when the moved states change."""
        size = self._gains.valued.size

        @torch.no_grad()
        def gain(move: _Moved) -> Tensor:
            unmoved = {**move.after, **{name: move.before[name] for name in self._names}}
            after, before = (self.critic.values(self.whole_inputs(each)) for each in (move.after, unmoved))
            return after - before

        targets = rollout.discounts * torch.stack(list(map(gain, moves)))
        factor = self._in_units(self.xp.to_numpy(targets.square().mean((0, 2)) / size)[:, None] ** 0.5)[:, 0]
        values = torch.stack([(move.changes * (move.linear + move.square * move.changes)).sum(1) for move in moves])
        return (rollout.discounts > 0) * (values - factor * targets).square() / size

    def policies(self) -> list[Policy]:
        if not self.actor.flat.isfinite().all():
            raise NotConverged("the actor's weights are no longer numbers; lower `learning_rate`")
        prices = {PRICE + name: values[None] for name, values in self._term_prices.items()}
        stored = self._scale._replace(unit=self._scale.unit / self._gains.member_weights)
        policies: list[Policy] = []
        for seed, network in enumerate(self.trained(self.actor, offset=0.0, scale=1.0)):
            scale = {name: part[seed : seed + 1] for name, part in stored._asdict().items()}
            arrays = {**network.arrays, **scale, **prices}
            policies.append(UnfoldedPolicy(self.problem.model, replace(network, arrays=arrays)))
        return policies


def _with_gradient_of(further: Tensor, steps: RolloutStep) -> RolloutStep:
    """The rewards keep their values."""
    return steps._replace(rewards=steps.rewards + (further - further.detach()))
