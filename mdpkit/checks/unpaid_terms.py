"""Refuses a term, or a part of one, that is non-zero only in terminal states or at the horizon, where none is paid.

It is proved by interval bounds. Finite variables are listed while they are few, and the rest run over their types.
"""

import itertools
import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from mdpkit.errors import ModelError, ModelErrors, Unsuited
from mdpkit.exact.integration.unroll import element_input, unroll
from mdpkit.ir.analysis.bounds import bounds, domain_bounds
from mdpkit.ir.analysis.conjuncts import OPPOSITES
from mdpkit.ir.analysis.simplify import simplify
from mdpkit.ir.analysis.summands import linear_operands, summands
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import operands_first, substitute
from mdpkit.ir.expressions.nodes import FALSE, TRUE, Cond, Const, Input, Named, Node, Sample
from mdpkit.ir.model import Model
from mdpkit.ir.records.intervals import Bounds, point, within
from mdpkit.ir.types import FiniteSet, Kind

_MOST_CASES = 20_000
_MOST_PARTS = 32
_MOST_UNROLLED = 20_000  # nodes, times the elements of the largest variable
_LONGEST_COUNT = 2000  # steps for which a counter is followed
Known = dict[Node, Bounds]


def refuse_unpaid_terms(model: Model) -> None:
    if not model.terminals and model.time is None:
        return
    errors = []
    judge = _Judge(model)
    for term in model.terms:
        if term.when_over is None and (found := judge.unpaid_part(term.node)):
            what = f"`{term.name}`" if found == "whole" else f"a part of `{term.name}`"
            places = ["in terminal states"] * bool(model.terminals) + ["at the horizon"] * (model.time is not None)
            message = f"{what} is non-zero only {' or '.join(places)}, where no step is taken, so it counts for nothing"
            fix = f"to pay it once at the end, write `final {term.keyword}`; or read the next state, as in x'"
            if horizon := model.objective.horizon:
                fix += f"; the last step has time == {horizon - 1}"
            errors.append(ModelError(message, term.place, [fix]))
    if errors:
        raise ModelErrors(errors)


def _linear_operands(node: Node) -> Sequence[Node]:
    """Its summands, its branches, or what it multiplies by a constant."""
    if isinstance(node, Cond):  # a branch may be there only to keep the other from its pole
        return [branch for branch, other in itertools.permutations([node.then, node.otherwise]) if not _has_pole(other)]
    if node.operation in ("/", "sum"):
        return ()
    return linear_operands(node, lambda factor: isinstance(factor, Const) and factor.value != 0, past_checks=True)


def _has_pole(node: Node) -> bool:
    divides = any(part.operation in ("/", "^", "log", "log2", "log10") for part in operands_first([node]))
    return divides and bool(np.isinf(bounds([node])[node].size))


def _assumed(test: Node, holds: bool, plain: Known, known: Known) -> Known:
    """Adds what a test's outcome says of its parts. `plain` holds their bounds without it."""

    def narrow(node: Node, to: Bounds) -> None:
        known[node] = within(to, known.get(node, plain[node]))

    narrow(test, point(float(holds)))
    operation = test.operation
    if isinstance(test, Named):
        _assumed(test.body, holds, plain, known)
    elif operation == "not":
        _assumed(test.operand, not holds, plain, known)
    elif isinstance(test, Cond) and (test.otherwise is FALSE if holds else test.then is TRUE):  # `and`, or `or`
        for operand in (test.test, test.then if holds else test.otherwise):
            _assumed(operand, holds, plain, known)
    elif operation in OPPOSITES and (sign := operation if holds else OPPOSITES[operation])[0] in "<>":
        small, large = (test.left, test.right) if sign[0] == "<" else (test.right, test.left)
        low = plain[small].low
        high = plain[large].high
        if "=" not in sign:
            low = low + (1 if large.type.kind is Kind.INT else 1e-11 * np.abs(low) + 1e-300)
            high = high - (1 if small.type.kind is Kind.INT else 1e-11 * np.abs(high) + 1e-300)
        if large.inputs:
            narrow(large, Bounds(np.fmax(low, -np.inf), np.inf))
        if small.inputs:
            narrow(small, Bounds(-np.inf, np.fmin(high, np.inf)))
    return known


def _listed(nodes: Sequence[Node], fixed: Known) -> Known:
    """Every joint value of the finite variables and coins that the nodes read, the first nodes' first."""
    values: dict[Node, np.ndarray] = {}
    count = max((np.size(ends.low) for ends in fixed.values()), default=1)
    for node in (node for root in nodes for node in operands_first([root]) if node not in fixed):
        is_finite = isinstance(node, Input) and isinstance(node.domain, FiniteSet) and not node.axes
        is_coin = isinstance(node, Sample) and node.distribution == "bernoulli" and not node.indices
        if (is_coin or is_finite) and node not in values:
            domain = node.domain if is_finite else FiniteSet(Kind.INT, range(2))
            if count * len(domain) <= _MOST_CASES:
                count *= len(domain)
                values[node] = domain.values
    cases = np.indices([count // math.prod(map(len, values.values())), *map(len, values.values())]).reshape(-1, count)
    known = {node: point(column[at]) for (node, column), at in zip(values.items(), cases[1:], strict=True)}
    return known | {node: point(ends.low[cases[0]]) for node, ends in fixed.items()}


def _may_be_nonzero(ends: Bounds) -> np.ndarray:
    return np.asarray((ends.low != 0) | (ends.high != 0))


def _is_zero_unless(part: Node, over: Node, fixed: Known) -> bool:
    cases = _listed([over, part], fixed)
    with np.errstate(invalid="ignore"):
        plain = bounds([over, part], cases)
        if not (is_live := np.asarray(plain[over].low < 1)).any():
            return True
        assumed = _assumed(over, False, plain, dict(cases))
    return not (is_live & _may_be_nonzero(bounds([part], assumed)[part])).any()


class _Judge:
    def __init__(self, model: Model) -> None:
        self._model = model
        over = model.terminal
        if model.time is not None:
            over = build.either(over, build.apply(">=", model.time, Const(model.objective.horizon or 0)))
        self._over = over
        self._counters = self._counted()
        # A term can depend on the end only through these.
        self._ending = set[Node](over.inputs) | self._counters.keys()
        self._ending |= {leaf for state in model.states if state.variable in over.inputs for leaf in state.next.inputs}
        self._ending |= {state.variable for state in model.states if state.next.inputs & model.terminal.inputs}

    def _counted(self) -> Known:
        """The course of the time up to the horizon, and of each variable that merely counts along with it."""
        model = self._model
        horizon = model.objective.horizon or 0
        counters = [
            state
            for state in model.states
            if not (state.variable.axes or state.next.draws or state.start.draws or state.start.inputs)
            and state.next.inputs
            and state.next.inputs <= {state.variable, model.time}
        ]
        if model.time is None or not counters or horizon > _LONGEST_COUNT:
            return {}
        nexts = simplify([counter.next for counter in counters])
        rows = [[float(bounds([counter.start])[counter.start].low) for counter in counters]]
        for time in range(horizon):
            now: Known = {counter.variable: point(value) for counter, value in zip(counters, rows[-1], strict=True)}
            found = bounds(nexts, now | {model.time: point(time)})
            rows.append([float(found[node].low) for node in nexts])
        courses: Known = {counter.variable: point(row) for counter, row in zip(counters, np.array(rows).T, strict=True)}
        return courses | {model.time: point(np.arange(horizon + 1))}

    def _scalars(self, nodes: list[Node]) -> list[list[Node]]:
        """Each node's elements. Arrays are taken apart if they are small."""
        largest = max((leaf.size for node in nodes for leaf in node.inputs), default=1)
        if len(operands_first(nodes)) * largest * max(node.size for node in nodes) <= _MOST_UNROLLED:
            with suppress(Unsuited):
                return unroll(nodes)
        return [[build.each_element(node)[0]] for node in simplify(nodes)]

    def unpaid_part(self, term: Node) -> str:
        """Gives "whole", "part", or nothing."""
        if not term.inputs & self._ending:
            return ""
        states = [state for state in self._model.states if state.variable in term.inputs | self._over.inputs]
        courses = [node for state in states for node in (state.start, state.next)]
        (over,), elements, *scalars = self._scalars([self._over, term, *courses])
        starts: dict[Node, Node] = {}
        nexts: dict[Node, Node] = {}
        is_unrolled = all(len(scalars[2 * at]) == state.variable.size for at, state in enumerate(states))
        for at, entry in enumerate(states if is_unrolled else ()):
            leaves = [element_input(entry.variable, element) for element in range(entry.variable.size)]
            starts |= dict(zip(leaves, scalars[2 * at], strict=True))
            nexts |= dict(zip(leaves, scalars[2 * at + 1], strict=True))
        if (time := self._model.time) is not None:
            starts[time] = Const(0)
            nexts[time] = build.apply("+", time, 1)

        def is_unpaid(part: Node) -> bool:
            if _is_zero_unless(part, over, self._counters):
                return True
            read = part.inputs | over.inputs
            actions = {
                leaf: Input(f"{leaf.name}'", leaf.role, leaf.domain, leaf.axes)
                for leaf in read
                if leaf.role == "action"
            }
            if part.draws or not read <= {*nexts, *actions}:
                return False
            # Every state is a start, or follows a state that was not the end.
            first, first_over = simplify(substitute([part, over], starts))
            later, later_over = simplify(substitute([part, over], {**nexts, **actions}))
            is_unpaid_first = _is_zero_unless(first, first_over, {})
            return is_unpaid_first and _is_zero_unless(later, build.either(later_over, over), self._counters)

        if all(map(is_unpaid, elements)):
            return "whole" * any(self._is_meant(element, element, over) for element in elements)
        for element in elements[:_MOST_PARTS]:
            found = itertools.islice(summands(element, _linear_operands), _MOST_PARTS)
            parts = [summand.guarded(summand.part) for summand in found]
            if any(part.inputs and self._is_meant(part, element, over) and is_unpaid(part) for part in parts):
                return "part"
        return ""

    def _is_meant(self, part: Node, whole: Node, over: Node) -> bool:
        """Whether the part pays at some end. One that only cancels the rest there, as in 1 - done, does not."""
        cases = _listed([over, part], self._counters)
        actions = [leaf for leaf in whole.inputs - part.inputs if leaf.role == "action"]
        cases |= {action: point(domain_bounds(action.domain).low) for action in actions}
        with np.errstate(invalid="ignore"):
            plain = bounds([over, part, whole], cases)
            found = bounds([part, whole], _assumed(over, True, plain, dict(cases)))
        return bool(((plain[over].high > 0) & _may_be_nonzero(found[part]) & _may_be_nonzero(found[whole])).any())
