"""What a sequence of actions would pay, in the mean over some sampled futures.

The sequence is the same in every future, in `Coordinates`, so an action still follows its range there. The gradient
comes from one pass back through the steps, with the adjoints of the states.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mdpkit.codegen.numpy_backend import Kernel
from mdpkit.codegen.randomness import ByInversion
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.build import apply
from mdpkit.ir.expressions.graph import substitute
from mdpkit.ir.expressions.nodes import Fails, Input, Node
from mdpkit.ir.gradients.reverse import can_differentiate, gradient, inner_product
from mdpkit.ir.jumps import jumps_with, steered
from mdpkit.ir.model import TIME, Model, State
from mdpkit.ir.observed import hidden_among
from mdpkit.ir.types import Batch, Interval, ends_of
from mdpkit.planning.coordinates import Coordinates, any_actions
from mdpkit.planning.search import Landscape
from mdpkit.runtime.batches import lanes_of, take
from mdpkit.runtime.gradients import Recording, Replay, is_real, moved_draws, weight_of

StateValue = Callable[[Batch], np.ndarray]  # in the payoff's sign
OFFSET = "(offset)"  # what a step pays beside its terms
_FAILING = -1e200  # for each step that a failure cuts off
_NUDGE = 1e-4  # relative, for the differences of a terminal value


def _input(name: str, like: Node | None = None) -> Input:
    return Input(name, "internal", Interval(), like.axes if like else ())


def priced_terms(model: Model) -> list[str]:
    """The terms on which a planner may put a price."""
    names = {*(constraint.term for constraint in model.constraints), *[model.duration] * model.is_timed}
    return [term.name for term in model.terms if term.name in names]


def deciding_formulas(model: Model) -> list[Node]:
    """All that bears on a choice: what counts in a step, and the next values of the states that this reads."""
    priced = priced_terms(model)
    roots = [model.payoff, model.allowed, model.terminal, *(term.node for term in model.terms if term.name in priced)]
    while more := [s.next for s in model.states if s.next not in roots and any(s.variable in r.inputs for r in roots)]:
        roots += more
    return roots


def _states_read(model: Model, has_terminal_value: bool) -> list[State]:
    read = frozenset().union(*(root.inputs for root in deciding_formulas(model)))
    return [state for state in model.states if has_terminal_value or state.variable in read]


def hidden_from_plans(model: Model, has_terminal_value: bool) -> list[str]:
    return hidden_among(model, [state.variable for state in _states_read(model, has_terminal_value)])


class _Step(NamedTuple):
    inputs: Batch
    weight: np.ndarray  # the discount so far; 0 once the episode has ended, or if this step fails
    gain: np.ndarray


class Plan(Landscape):
    """A batch holds the states, the `futures` and the weights of `priced_terms`.

    A plan that fails, or takes a forbidden action, is worse than any other, and the more so the sooner it does.
    """

    scenarios = 1

    def __init__(self, model: Model, terminal_value: StateValue | None = None) -> None:
        self.model = model
        self.coordinates = space = Coordinates(model, model.actions, model.tests, knows_state=False)
        self.moved = moved_draws(model.step_outputs, steered(model, model.actions))
        self._terminal_value = terminal_value
        deciding = deciding_formulas(model)
        states = _states_read(model, bool(terminal_value))
        self._names = [state.variable.name for state in states]
        by_reals = steered(model, space.reals)
        self._has_gradient = can_differentiate(deciding)
        self.is_rough = bool(space.reals) and (
            jumps_with(space.reals, [root for root in deciding if root is not model.allowed], states)
            or bool(moved_draws(deciding, by_reals))
            or not self._has_gradient
        )
        self._moving = [state.variable for state in states if state.variable in by_reals and is_real(state.variable)]
        priced = [term for term in model.terms if term.name in priced_terms(model)]
        prices = [inner_product(_input(weight_of(term.name), term.node), term.node) for term in priced]
        gain = build.total([model.payoff, *prices, *[_input(OFFSET)] * bool(priced)])
        nexts = {state.variable: state.next for state in states}
        (has_ended,) = substitute([model.has_ended], model.nexts)
        length = model.step_length if model.is_timed else build.node_of(1.0)
        checked = [model.allowed, gain, length, has_ended, *nexts.values()]
        is_sound = build.both(apply("not", build.either(*map(Fails, checked))), model.allowed)
        self.formulas = outputs = substitute([is_sound, gain, length, has_ended, *nexts.values()], space.values)
        self._forward = Kernel(outputs)
        self._goal = build.total(
            [
                apply("*", _input("(weight)"), outputs[1]),
                apply("*", _input("(worth of time)"), outputs[2]),
                *(
                    inner_product(_input(weight_of(variable.name), variable), following)
                    for variable, following in zip(nexts, outputs[4:], strict=True)
                    if variable in self._moving
                ),
            ]
        )

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.scenarios * max(self._forward.width, len(self.coordinates.levels))

    @cached_property
    def _backward(self) -> Kernel:
        return Kernel(gradient(self._goal, [*self.coordinates.inputs, *self._moving])[1])

    @cached_property
    def _drawing(self) -> Kernel:
        return Kernel(self.model.step_outputs[::-1])

    def futures(self, states: Batch, steps: int, source: ByInversion) -> Batch:
        """The draws to come, as (steps, elements…, scenarios, lanes). `source` has a lane for each scenario of each.

        Any actions will do for making them, since of a draw whose law they change only the uniform is kept.
        """
        if not any(output.draws for output in self.model.step_outputs):
            return {}
        lanes = lanes_of(states) * self.scenarios
        names = [variable.name for variable in self.model.variables]
        actions = any_actions(self.model, lanes)
        states = {name: np.tile(states[name], self.scenarios) for name in [*names, TIME]}
        drawn = []
        for _ in range(steps):
            drawn.append(Recording(source, self.moved))
            outputs = self._drawing({**states, **actions}, lanes, drawn[-1])[::-1]
            states = dict(zip(names, outputs[len(self.model.guards) :], strict=False)) | {TIME: states[TIME] + 1}
        stacked = {key: np.array([each.batch[key] for each in drawn]) for key in drawn[0].batch}
        return {key: values.reshape(*values.shape[:-1], self.scenarios, -1) for key, values in stacked.items()}

    def _played(self, batch: Batch, point: np.ndarray) -> tuple[list[_Step], Batch, np.ndarray, np.ndarray]:
        """In each scenario: the steps, the last states with their weight, and how many steps failures cut off."""
        lanes = lanes_of(batch) * self.scenarios
        draws = {key: values.reshape(*values.shape[:-2], lanes) for key, values in batch.items() if values.ndim > 2}
        states = {name: np.tile(values, self.scenarios) for name, values in batch.items() if name not in draws}
        weight = np.ones(lanes)
        lost = np.zeros(lanes)
        steps = []
        for at, shares in enumerate(np.tile(point, self.scenarios)):
            inputs = states | {key: values[at] for key, values in draws.items()} | self.coordinates.named(shares)
            is_sound, gain, length, has_ended, *nexts = self._forward(inputs, lanes, Replay(inputs, self.moved))
            if not (is_sound.all() and weight.all()):
                lost += (weight > 0) * ~is_sound * (len(point) - at)
                weight = weight * is_sound
                gain, length = np.where(weight > 0, [gain, length], 0.0)
                nexts = [np.where(weight > 0, new, states[name]) for name, new in zip(self._names, nexts, strict=True)]
            steps.append(_Step(inputs, weight, weight * gain))
            states = states | dict(zip(self._names, nexts, strict=True)) | {TIME: states[TIME] + 1}
            weight = weight * ~has_ended * self.model.objective.discount ** (length if self.model.is_timed else 1)
            if not weight.any():
                break
        return steps, states, weight, lost

    def _in_the_mean(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(*values.shape[:-1], self.scenarios, -1).sum(axis=-2) / self.scenarios

    def _value(self, total: np.ndarray, lost: np.ndarray) -> np.ndarray:
        total, lost = self._in_the_mean(total), self._in_the_mean(lost)
        return np.where(lost > 0, _FAILING * (lost - 1e-8 * np.arcsinh(total)), total) if lost.any() else total

    def _beyond(self, states: Batch, weight: np.ndarray) -> np.ndarray:
        """What the terminal value adds."""
        found = np.zeros(len(weight))
        if self._terminal_value and len(lanes := np.flatnonzero(weight)):
            found[lanes] = weight[lanes] * self._terminal_value(take(states, lanes))
        return found

    def _last_adjoint(self, variable: Input, states: Batch, weight: np.ndarray) -> np.ndarray:
        """By differences, which for a table reach to the next bin."""
        values = np.atleast_2d(states[variable.name])
        adjoint = np.zeros(values.shape)
        low, high = ends_of(variable.domain)
        bins = getattr(variable.domain, "bins", None)
        for row in range(len(values) if self._terminal_value else 0):
            nudge = (high - low) / (bins - 1) if bins else _NUDGE * (np.abs(values).mean() or 1.0)
            sides = [
                np.clip(values + side * nudge * (np.arange(len(values)) == row)[:, None], low, high) for side in (1, -1)
            ]
            above, below = (
                self._beyond({**states, variable.name: side.reshape(states[variable.name].shape)}, weight)
                for side in sides
            )
            adjoint[row] = (above - below) / (sides[0][row] - sides[1][row])
        return adjoint.reshape(states[variable.name].shape)

    def values(self, batch: Batch, point: np.ndarray) -> np.ndarray:
        steps, states, weight, lost = self._played(batch, point)
        return self._value(sum((step.gain for step in steps), self._beyond(states, weight)), lost)

    def with_gradient(self, batch: Batch, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = np.zeros(point.shape)
        if not self._has_gradient:
            return self.values(batch, point), found
        steps, states, weight, lost = self._played(batch, point)
        names = [weight_of(variable.name) for variable in self._moving]
        adjoints = [self._last_adjoint(variable, states, weight) for variable in self._moving]
        later = self._beyond(states, weight)
        rate = math.log(self.model.objective.discount or 1.0)
        count = len(self.coordinates.inputs)
        for at, step in reversed(list(enumerate(steps))):
            inputs = {**step.inputs, "(weight)": step.weight, "(worth of time)": rate * later}
            inputs |= dict(zip(names, adjoints, strict=True))
            slopes = self._backward(inputs, len(later), Replay(inputs, self.moved))
            found[at] = self._in_the_mean(self.coordinates.stacked(slopes[:count], len(later)))
            adjoints = slopes[count:]
            later = later + step.gain
        return self._value(later, lost), found

    def after(self, batch: Batch, point: np.ndarray) -> Batch:
        """The states that a plan leads to, in a batch of one scenario."""
        return self._played(batch, point)[1]
