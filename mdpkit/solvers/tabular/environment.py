"""A model compiled for one environment, and fused with the learning loop.

The loop calls these functions of the model, which keep their results in the environment's memory:
`start`, `step`, `ending`, `observe` (each agent's key), `allowed(agent, action)` and `is_advised(agent, action)`.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from mdpkit._support import timing
from mdpkit.codegen.cache import load_module
from mdpkit.errors import ModelError, Unsuited, UsageError, suggestion
from mdpkit.evaluation.problem import Problem
from mdpkit.exact.algorithms.constraints import usage_of
from mdpkit.ir.analysis.interpreter import Outcomes
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.arrays import mapped
from mdpkit.ir.expressions.graph import substitute
from mdpkit.ir.expressions.nodes import FALSE, TRUE, Element, Input, Node, Reduce
from mdpkit.ir.model import TIME, Baseline, Definition
from mdpkit.ir.types import Batch, Interval, Kind, positions
from mdpkit.runtime import faults
from mdpkit.runtime.batches import one_lane
from mdpkit.runtime.dynamics import NO_ACTION, START_FAILED, STATE_FAILED, Dynamics
from mdpkit.runtime.encoding import key_inputs
from mdpkit.solvers.tabular import structures
from mdpkit.solvers.tabular.layout import Layout
from mdpkit.solvers.tabular.quasi_random import suits_quasi_random
from mdpkit.solvers.tabular.rules import compiler_for
from mdpkit.solvers.tabular.settings import TabularOptions
from mdpkit.solvers.tabular.structures import Design, Machine, Slots

_LEARN = """

import numba

from mdpkit.solvers.tabular.loop import make_loop
from mdpkit.solvers.tabular.structures import Design, Slots

loop = make_loop({design}, {slots}, start, step, ending, observe, allowed, is_advised)


@{compiler}
def learn(table, experience, machine, states, parameters, generator, steps):
    return loop(table, experience, machine, states, parameters, generator, steps)
"""

_CHARGE = Input("(charge)", "internal", Interval())  # the part of the constraints' prices that every step pays


def _prices_of(term: Definition) -> Input:
    return Input(f"(prices of {term.name})", "internal", Interval(), term.node.axes)


class Environment(ABC):
    """A subclass gives the formulas for what its agents see, may choose and earn."""

    @timing.phase("compile")
    def __init__(self, problem: Problem, layout: Layout, options: TabularOptions) -> None:
        self._problem = problem
        self._model = model = problem.model
        self._bounded_terms = [term for term in model.terms if any(c.term == term.name for c in model.constraints)]
        self.dynamics = Dynamics(model, wraps_time=options.carry_on)
        self._module = self.dynamics.module
        self._agent = Input("(agent)", "internal", positions(problem.population.agent_count))
        self._observed: Sequence[Node] = ()
        self._stepped: Sequence[Node] = ()
        self._slots = self._define(layout, options)

    @abstractmethod
    def _define(self, layout: Any, options: TabularOptions) -> Slots:
        """Adds `step`, `observe`, `allowed` and `is_advised`, and notes the formulas of the first two."""

    @abstractmethod
    def _step_error(self, state: Mapping[str, Any], choices: np.ndarray, outcomes: Outcomes) -> ModelError: ...

    def _slot(self, variable: Input) -> int:
        return int(self._module.variable(variable).first)

    def _define_step(
        self, chosen: Mapping[Input, Node], earnings: Node, guards: Sequence[Node] = (), is_quasi_random: bool = False
    ) -> int:
        """`chosen` has the model's actions as formulas of the choices. Returns the slot of the earnings."""
        model = self._model
        earned = Input("(earnings)", "internal", Interval(), earnings.axes)
        stores = {**self.dynamics.nexts, earned: self._priced(earnings)}
        roots = [self._priced(model.payoff), model.step_length, *stores.values(), *guards]
        payoff, length, *others = substitute(roots, chosen)
        stores = dict(zip(stores, others, strict=False))
        sequence = [Input(name, "internal", Interval(Kind.INT)) for name in ("(point)", "(scramble)")]
        self._module.define("step", [payoff, length], stores, sequence, others[len(stores) :], is_quasi_random)
        self._stepped = [*guards, *(state.next for state in model.states), model.payoff, model.step_length, earnings]
        return self._slot(earned)

    @property
    def is_quasi_random(self) -> bool:
        return self._module.has_quasi_random_draws

    def _priced(self, payoff: Node) -> Node:
        """Less what the constraints' prices take off. `set_prices` stores them."""
        if not self._model.constraints:
            return payoff
        parts: list[Node] = [_CHARGE]
        for term in self._bounded_terms:
            element, indices = build.each_element(term.node)
            price = Element(_prices_of(term), *element.positions) if indices else _prices_of(term)
            priced = build.apply("*", price, element)
            parts.append(Reduce("sum", priced, TRUE, *indices) if indices else priced)
        return mapped(lambda each: build.apply("-", each, build.total(parts)), payoff)

    def set_prices(self, machine: Machine, prices: np.ndarray) -> None:
        model = self._model
        weights, offsets = usage_of(model)
        values = {_prices_of(term): prices @ weights[:, model.columns_of(term.name)] for term in self._bounded_terms}
        for variable, value in (values | {_CHARGE: prices @ offsets}).items():
            self._module.variable(variable).view(machine.ints, machine.reals)[:] = value

    def _heuristic(self, options: TabularOptions) -> Baseline | None:
        """The policy of the model that the options name, if they name one."""
        policy = options.heuristic
        if policy is None or policy == "payoff":
            return None
        if policy not in self._model.baselines:
            raise UsageError(f"the model has no policy `{policy}`{suggestion(policy, self._model.baselines)}")
        baseline = self._model.baselines[policy]
        if baseline.memory or baseline.goal is not None:
            raise Unsuited(f"a heuristic must be plain formulas, but `{policy}` has a memory or a goal", baseline.place)
        if any(choice.draws for choice in baseline.choices.values()):
            raise Unsuited(f"a heuristic must pick one action, but policy `{policy}` draws one", baseline.place)
        return baseline

    @timing.phase("compile")
    def compiled_loop(self, design: Design) -> Any:
        ending = _LEARN.format(compiler=compiler_for(design.rule), design=design, slots=self._slots)
        return load_module(self._module.source + ending).learn

    def new_machine(self, seed: int) -> Machine:
        ints, reals = self._module.memory.allocate()
        ints[0] = seed
        return Machine(ints, reals, np.zeros(structures.LEARNER + 1, np.int64), np.zeros(structures.TEMPERATURE + 1))

    def state_in(self, machine: Machine) -> Batch:
        return {TIME: np.zeros(1, int), **self.dynamics.read(self.dynamics.variables, machine.ints, machine.reals)}

    def error(self, machine: Machine) -> ModelError:
        """Replays the failure that the status reports."""
        status = machine.counters[structures.STATUS]
        if status == START_FAILED:
            return self.dynamics.start_error(machine.ints, machine.reals)
        state = one_lane(self.state_in(machine), 0)
        if status == NO_ACTION:
            return self._problem.choices.error_in(state)
        if status == STATE_FAILED:
            return faults.explain(self._model, [self._model.terminal, *self._observed], state)
        choices = machine.ints[self._slots.choices :][: self._problem.population.agent_count]
        return self._step_error(state, choices, self.dynamics.outcomes(machine.ints, machine.reals))


class JointEnvironment(Environment):
    """One agent chooses the number of a joint action, and earns the payoff."""

    def _define(self, layout: Layout, options: TabularOptions) -> Slots:
        module = self._module
        actions = self._problem.actions
        keys = dict(zip(key_inputs(layout.encoding), layout.encoding.words, strict=True))
        first_key = min(map(self._slot, keys))
        self._observed = layout.encoding.words
        module.define("observe", stores=keys)
        choice = Input("(action)", "action", positions(actions.count))
        chosen = actions.by_number(choice)
        is_quasi_random = options.quasi_random
        if is_quasi_random is None:
            is_quasi_random = options.is_extended and suits_quasi_random(self._problem)
        earnings = self._define_step(chosen, self._model.payoff, is_quasi_random=is_quasi_random)
        allowed, is_advised = substitute([self._model.allowed, self._is_advised(options)], chosen)
        module.define("allowed", [allowed], arguments=[self._agent, choice])
        module.define("is_advised", [is_advised], arguments=[self._agent, choice])
        return Slots(first_key, self._slot(choice), earnings, acting=-1)

    def _is_advised(self, options: TabularOptions) -> Node:
        """Whether the action is the one that the heuristic picks."""
        if (heuristic := self._heuristic(options)) is None:
            return FALSE
        tests = []
        for action in self._model.actions:
            element, indices = build.each_element(action)
            picked = heuristic.choices[action.name]
            is_same = build.apply("==", element, Element(picked, *element.positions) if indices else picked)
            tests.append(Reduce("all", is_same, TRUE, *indices) if indices else is_same)
        return reduce(build.both, tests, TRUE)

    def _step_error(self, state: Mapping[str, Any], choices: np.ndarray, outcomes: Outcomes) -> ModelError:
        action = one_lane(self._problem.actions.columns, choices[0])
        return faults.explain(self._model, self._stepped, {**state, **action}, outcomes)
