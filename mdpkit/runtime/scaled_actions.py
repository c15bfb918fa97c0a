"""The action space of actor-critic learners, in which every choice stands for an allowed action."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from mdpkit.ir.analysis.action_limits import limits_on
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.arrays import array_of, element_at, mapped
from mdpkit.ir.expressions.build import apply
from mdpkit.ir.expressions.nodes import Cond, Const, Data, Element, Input, Node
from mdpkit.ir.rewriting.projection import nearest_allowed, point_ends
from mdpkit.ir.types import Batch, FiniteSet, Interval, listed, positions
from mdpkit.runtime.action_ranges import ActionRanges
from mdpkit.runtime.arrays import Array, namespace_of
from mdpkit.runtime.batches import lanes_of
from mdpkit.runtime.population import Population
from mdpkit.runtime.random_actions import OrRandom
from mdpkit.runtime.simulator import Formulas
from mdpkit.runtime.spaces import ActionSpace


class Columns(NamedTuple):
    """What an agent's choice holds, in this order."""

    reals: int  # each from -1 to 1 across its range. A finite action that is scored is among them
    angles: int  # each is a direction in the plane: all the x, and then all the y
    categories: tuple[int, ...]  # each is a position among this many values

    @property
    def continuous(self) -> int:
        return self.reals + 2 * self.angles

    @property
    def width(self) -> int:
        return self.continuous + len(self.categories)


class ScaledActions(ActionSpace):
    """Every agent has the columns of every block, and those of other blocks are ignored.

    A finite action is *scored*, as a real position in its set, where a requirement ties its elements together or if
    `scores_all`. `angles` names the actions that have no edge. A saved actor gives the `declared` ends that its real
    actions had, so that its choices keep their meaning. They are then clipped to this model's ends.

    A squashed output never is ±1, and cannot jump. So an action in `gates`, which flags its lower and its upper end,
    has a second real for each element. That picks between the flagged ends and the point that the first one gives.
    """

    RESUMED = ("formulas",)

    def __init__(
        self,
        population: Population,
        angles: list[str],
        scores_all: bool,
        declared: Mapping[str, tuple[float, float]] | None = None,
        gates: Mapping[str, Sequence[bool]] | None = None,
    ) -> None:
        self.model = model = population.model
        self._population = population
        self.angles = angles
        self.scores_all = scores_all
        self.gates = dict(gates or {})
        self.agent_count = population.agent_count
        self.ranges = ActionRanges(model, declared)
        limits = list(limits_on(model.actions, self.model.tests))
        self.jumping = {action for limit in limits if limit.jumps for action in limit.axes}
        self._tied = {action for limit in limits if not limit.is_elementwise for action in limit.axes if action.axes}
        picked = [pick.action for pick in self._population.picks for _ in pick.elements.T]
        sizes = [len(listed(action.domain) or "") for action in picked if self._kind(action) == "category"]
        kinds = list(map(self._kind, picked))
        self._gate_count = kinds.count("gated")
        self.columns = Columns(2 * self._gate_count + kinds.count("real"), kinds.count("angle"), tuple(sizes))
        self.choices = Input("(choices)", "action", Interval(), (positions(self.agent_count * self.columns.width),))
        self.is_used = np.zeros((self.agent_count, self.columns.width), bool)
        self.places = self._places()
        point = {action: self._point(action, self.places[action]) for action in model.actions}
        self.values = nearest_allowed(point, model.tests)
        self.formulas = OrRandom(model, {a: self._or_passive(a, value) for a, value in self.values.items()})

    def _kind(self, action: Input) -> str:
        if isinstance(action.domain, FiniteSet) and not (self.scores_all or action in self._tied):
            return "category"
        return "angle" if action.name in self.angles else "gated" if action.name in self.gates else "real"

    def second_column(self, action: Input) -> int:
        """How far an element's second column, an angle's y or a gate, lies after its first. 0 if it has none."""
        return {"angle": self.columns.angles, "gated": self._gate_count}.get(self._kind(action), 0)

    def _places(self) -> dict[Input, np.ndarray]:
        """Where each element lies in `choices`; -1 if no agent picks it."""
        columns = self.columns
        free = {"gated": 0, "real": 2 * self._gate_count, "angle": columns.reals, "category": columns.continuous}
        places = {action: np.full(action.size, -1) for action in self.model.actions}
        for action, elements, agents, _ in self._population.picks:
            kind = self._kind(action)
            own = free[kind] + np.arange(elements.shape[1])
            free[kind] += len(own)
            places[action][elements] = agents[:, None] * columns.width + own
            self.is_used[agents[:, None], np.append(own, own + self.second_column(action))] = True
        return places

    def _read(self, action: Input, places: np.ndarray) -> Node:
        if not action.axes:
            return Element(self.choices, Const(int(places[0])))
        return mapped(lambda place: Element(self.choices, place), Data(places, action.axes))

    def _point(self, action: Input, places: np.ndarray) -> Node:
        chosen = self._read(action, np.maximum(places, 0))
        seconds = self._read(action, np.maximum(places, 0) + self.second_column(action))
        if self._kind(action) == "gated":
            chosen = _gated(chosen, seconds, *self.gates[action.name])
        if self._kind(action) in ("real", "gated"):
            chosen = self.ranges.at(action, mapped(lambda x: apply("*", 0.5, apply("+", x, 1.0)), chosen))
            if self.ranges.declared[action.name] != point_ends(action):
                chosen = mapped(lambda x: apply("clip", x, *point_ends(action)), chosen)
        elif self._kind(action) == "angle":
            centre = sum(point_ends(action)) / 2
            chosen = mapped(lambda x, y: apply("+", centre, apply("atan2", y, x)), chosen, seconds)
        if (places >= 0).all():
            return chosen
        first = 0.0 if isinstance(action.domain, FiniteSet) else float(np.clip(0, *point_ends(action)))
        return mapped(partial(build.choose, otherwise=first), Data(places >= 0, action.axes), chosen)

    def _or_passive(self, action: Input, value: Node) -> Node:
        """An `else` policy acts for a passive agent, and for the elements that no agent picks."""
        picks = [pick for pick in self._population.picks if pick.action is action]
        for pick in picks:
            if pick.fallback is None:
                continue
            owners = np.full(action.size, -1)
            for other in picks:
                owners[other.elements] = -2
            owners[pick.elements] = pick.agents[:, None]
            value = _with_fallback(value, pick.fallback, owners, self._population.acting)
        return value

    def middle(self, states: Batch, generator: np.random.Generator) -> np.ndarray:
        """For each real column, a value that needs no moving onto the allowed actions, on average."""
        lanes = lanes_of(states)
        middle = np.zeros(self.columns.reals)
        if not (tied := [action for action in self._tied if self._kind(action) in ("real", "gated")]):
            return middle
        actions = self.formulas({**states, self.choices.name: np.zeros((self.choices.size, lanes))}, generator)
        for action in tied:
            low, high = Formulas(self.model, self.ranges.ends[action])(states, lanes)
            value = actions[action.name]
            value = action.domain.positions_of(value) if isinstance(action.domain, FiniteSet) else value
            share = np.divide(value - low, high - low, out=np.full(value.shape, 0.5), where=high > low).mean()
            places = self.places[action]
            middle[places[places >= 0] % self.columns.width] = 2 * share - 1
        return middle

    def decode(
        self, states: Batch, choices: np.ndarray, masks: np.ndarray, generator: np.random.Generator
    ) -> tuple[Batch, np.ndarray]:
        return self.actions(states, choices, generator), namespace_of(choices).flags(choices.shape[:2], False)

    def actions(self, states: Batch, choices: Array, generator: np.random.Generator) -> Batch:
        """From tensors, they carry the gradient of the choices."""
        xp = namespace_of(choices)
        rows = xp.cast(choices.swapaxes(1, 2), xp.float64).reshape(-1, lanes_of(states))
        return self.formulas({**states, self.choices.name: rows}, generator)


def _gated(amounts: Node, gates: Node, has_low: bool, has_high: bool) -> Node:
    """The gate's range is shared evenly. An end is a point beyond the range, so that clipping gives it exactly."""
    edge = 1 / 3 if has_low and has_high else 0.0

    def element(chosen: Node, gate: Node) -> Node:
        chosen = build.choose(apply("<", gate, -edge), -2.0, chosen) if has_low else chosen
        return build.choose(apply(">", gate, edge), 2.0, chosen) if has_high else chosen

    return mapped(element, amounts, gates)


def _with_fallback(value: Node, fallback: Node, owners: np.ndarray, acting: Node) -> Node:
    """`owners` has each element's agent, or -1 if it has none, or -2 if that is of another block."""

    def element(*at: Node) -> Node:
        owner = element_at(Data(owners, value.axes), *at) if at else Const(int(owners[0]))
        is_passive = apply("not", Element(acting, apply("max", owner, 0)))
        stands_in = Cond(apply(">=", owner, 0), is_passive, apply("==", owner, -1))
        return build.choose(stands_in, element_at(fallback, *at), element_at(value, *at))

    return array_of(value.axes, element)
