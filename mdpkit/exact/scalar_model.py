"""A model as the table builders see it: scalar variables, each of whose next value is a digit of the state's key."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mdpkit.errors import ModelError
from mdpkit.exact.integration.summation import Summation
from mdpkit.exact.integration.unroll import element_input, elements_of, scalar_batch, unroll
from mdpkit.ir.analysis.simplify import simplify
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import operands_first
from mdpkit.ir.expressions.nodes import Check, Const, Fails, Input, Locate, Node, Sample
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.types import Domain, FiniteSet, Kind, Scalar
from mdpkit.runtime import faults
from mdpkit.runtime.actions import JointActions
from mdpkit.runtime.encoding import Encoding, grid_coordinate, state_features


def _flat(parts: Sequence[list[Node]]) -> list[Node]:
    return [node for part in parts for node in part]


def term_columns(model: Model) -> list[Node]:
    """One real for each column, without the check that it is finite, which would tie all of its draws together."""
    return list(map(without_finite_check, _flat(unroll([term.node for term in model.terms]))))


def without_finite_check(node: Node) -> Node:
    test = node.test if isinstance(node, Check) else node
    is_only_that = test is not node and test.operation == "<" and test.right is Const(math.inf)
    return node.operand if is_only_that else node


class ScalarModel:
    """`variables`, `starts` and `nexts` follow the encoding's digits. With `with_time`, the time is one of them."""

    def __init__(self, model: Model, actions: JointActions, with_time: bool) -> None:
        self.model = model
        self.actions = actions
        self.with_time = with_time and model.time is not None
        self.encoding = Encoding(model, state_features(model, self.with_time))
        self.variables = [element_input(digit.feature.node, digit.element) for digit in self.encoding.digits]
        self.starts = self._digits(model.starts, "start")
        self.nexts = self._digits(model.nexts, "next")
        self.guards = _flat(unroll(model.guards))
        self.columns = term_columns(model)
        self.survival: list[Node] = []  # under a discount, whether the run goes on after a step that has a duration
        if model.is_timed and model.objective.discount < 1:
            chance = build.apply("^", model.objective.discount, self.columns[model.columns_of(model.duration).start])
            self.survival = simplify([Sample("bernoulli", "(survival)", (chance,), ())])

    def _digits(self, formulas: dict[Input, Node], stage: str) -> list[Node]:
        values = [formulas[feature.node] for feature in self.encoding.features]
        pairs = zip(_flat(unroll(values)), self.variables, strict=True)
        return simplify([_digit(value, variable.domain, f"{stage} bin {variable.name}") for value, variable in pairs])

    def error_at_start(self) -> ModelError:
        return self._explained([state.start for state in self.model.states], {})

    def error_in_step(self, state: dict[str, Any], action: dict[str, Any]) -> ModelError:
        return self._explained(self.model.step_outputs, state | action)

    def _explained(self, outputs: list[Node], values: dict[str, Any]) -> ModelError:
        """Finds draws under which an output fails, by fixing one at a time at its likeliest value that still fails."""
        batch = scalar_batch({name: np.array(value)[..., None] for name, value in values.items()})
        summation = Summation()
        elements = [element for output in outputs for element in elements_of(output)]
        for element, node in zip(elements, _flat(unroll(outputs)), strict=True):
            if summation.law([Fails(node)], batch, 1).values[0].any():
                return faults.explain(self.model, [element], {TIME: 0} | values, _failing_draws(summation, node, batch))
        return faults.explain(self.model, [], values)


def _failing_draws(summation: Summation, node: Node, batch: Any) -> Callable[[str, tuple[int, ...]], Scalar]:
    drawn = {}
    while draw := next((part for part in operands_first([node]) if isinstance(part, Sample)), None):
        law = summation.law([draw, Fails(node)], batch, 1)
        span = slice(law.first[law.cases[0]], law.first[law.cases[0] + 1])
        best = span.start + int(np.argmax(law.weights[span] * law.values[1][span]))
        value = drawn[draw.label, tuple(position.value for position in draw.element)] = law.values[0][best].item()
        (node,) = simplify([node], {draw: Check(Const(value), Const(not law.failed[0][best]))})
    return lambda label, element: drawn.get((label, element), 0)


def _digit(value: Node, domain: Domain, label: str) -> Node:
    if isinstance(domain, FiniteSet):
        # Only the time can fall outside, in a state at the horizon, which takes no step.
        return Locate(value, domain)
    if domain.kind is Kind.INT:
        return value
    assert domain.bins
    coordinate = grid_coordinate(value, domain)
    lower = build.apply("clip", build.apply("floor", coordinate), 0, domain.bins - 2)
    share = build.apply("clip", build.settled(build.apply("-", coordinate, lower)), 0.0, 1.0)
    share = build.choose(build.apply(">=", share, 1.0), 1.0, share)
    return build.apply("+", lower, Sample("bernoulli", label, (share,), ()))
