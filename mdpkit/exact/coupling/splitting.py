"""Finds from a model's text the parts that it splits into, and the bounds on sums that tie them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from mdpkit._support import limits
from mdpkit.errors import Place, Unsuited
from mdpkit.exact.coupling.one_part import PART, OnePart, ReadsOthers
from mdpkit.ir.analysis.conjuncts import Conjunct, conjuncts
from mdpkit.ir.analysis.simplify import simplify
from mdpkit.ir.analysis.summands import linear_operands, summands
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import operands_first, rebound, substitute
from mdpkit.ir.expressions.nodes import TRUE, Const, Index, Input, Node, Reduce, Sample
from mdpkit.ir.model import Condition, Definition, Model, State
from mdpkit.ir.types import Kind

_MOST_COUPLINGS = 64


class Tied(Unsuited):
    def __init__(self, reason: str, place: Place, notes: Sequence[str] = ()) -> None:
        super().__init__(f"the model does not split into parts: {reason}", place, notes)


@dataclass(frozen=True)
class Family:
    """Parts that follow the same formulas, such as the users. Scalar variables make a family of one.

    `model` is one part, whose first state is which one it is. Its reward is the part's share of the payoff, and it has
    a metric for its share of each coupling's excess.
    """

    model: Model
    count: int

    @property
    def is_array(self) -> bool:
        return bool(self.model.states) and self.model.variables[0].name == PART


class Coupling(NamedTuple):
    """The sum of the parts' shares must be at most 0, or exactly 0."""

    is_equality: bool
    place: Place


class _Piece(NamedTuple):
    """A formula that must lie within one part."""

    node: Node
    indices: tuple[Index, ...]
    place: Place
    role: str | int  # payoff, require, next or start; or a coupling's number
    variables: frozenset[Input]


def split(model: Model) -> tuple[list[Family], list[Coupling]]:
    """Raises `Tied`, at the line that keeps the model from splitting."""
    whole = [
        *(("a `terminal` state ends the run for all", terminal.place) for terminal in model.terminals),
        *(("a `constraint` is shared by all", constraint.place) for constraint in model.constraints),
        *(("the `duration` is shared by all", term.place) for term in model.terms[-1:] if model.is_timed),
    ]
    for reason, place in whole:
        raise Tied(reason, place)
    with limits.deep_recursion():
        return _Splitter(model).parts()


def _place_of(node: Node, otherwise: Place) -> Place:
    return next((part.place for part in reversed(operands_first([node])) if part.place), otherwise)


class _Splitter:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._variables = frozenset([*model.variables, *model.actions])
        self._couplings: list[Coupling] = []
        self._pieces: list[_Piece] = []
        for state in model.states:
            place = _place_of(state.next, model.place_of(state.variable))
            (following,) = simplify([state.next])
            self._pieces.append(_Piece(following, (), place, "next", self._read(following) | {state.variable}))
        for term in model.payoff_terms:
            sign = 1.0 if term.keyword == "reward" else -1.0
            self._add_sum(build.apply("*", sign, build.sum_of_elements(term.node)), term.place, "payoff")
        for requirement in model.requirements:
            for conjunct in conjuncts(simplify([requirement.test])[0], lambda node: bool(self._read(node))):
                self._add_requirement(conjunct, requirement.place)

    def _read(self, node: Node) -> frozenset[Input]:
        return node.inputs & self._variables

    def _add_sum(self, node: Node, place: Place, role: str | int) -> None:
        for summand in summands(simplify([node])[0], self._linear_operands):
            self._pieces.append(_Piece(summand.node, summand.indices, place, role, self._read(summand.node)))

    def _linear_operands(self, node: Node) -> tuple[Node, ...]:
        return linear_operands(node, lambda part: not self._read(part), past_checks=True) if self._read(node) else ()

    def _add_requirement(self, conjunct: Conjunct, place: Place) -> None:
        sign = conjunct.sign
        if sign not in ("<", "<=", ">", ">=", "==") or not self._is_sum_of_actions(conjunct):
            self._pieces.append(_Piece(conjunct.holds, conjunct.indices, place, "require", self._read(conjunct.holds)))
            return
        left, right = conjunct.test.args
        excess = build.apply("-", right, left) if sign[0] == ">" else build.apply("-", left, right)
        if sign in ("<", ">") and excess.type.kind is Kind.INT:
            excess = build.apply("+", excess, 1)
        for at in itertools.product(*(range(len(index.domain)) for index in conjunct.indices)):
            members = {i: build.member_constant(i.domain, n) for i, n in zip(conjunct.indices, at, strict=True)}
            (bounded,) = substitute([build.choose(conjunct.guard, excess, 0)], members)
            self._add_sum(bounded, place, len(self._couplings))
            self._couplings.append(Coupling(sign == "==", place))
            if len(self._couplings) > _MOST_COUPLINGS:
                raise Tied(f"more than {_MOST_COUPLINGS} sums are bounded", place)

    def _is_sum_of_actions(self, conjunct: Conjunct) -> bool:
        """Of different parts, and so not one member's own, as in `all(sum(x[i]) <= 1 for i in User)`."""
        if conjunct.test.left.type.kind not in (Kind.INT, Kind.REAL):
            return False
        found = [summand for side in conjunct.test.args for summand in summands(side, self._linear_operands)]
        acting = [summand for summand in found if not summand.node.inputs.isdisjoint(self._model.actions)]
        axes = {action.axes[0] for action in self._read(conjunct.test) if action.axes}
        if any(index.domain in axes for summand in acting for index in summand.indices):
            return True
        return len(acting) > 1 and not any(index.domain in axes for index in conjunct.indices)

    def _groups(self) -> list[list[Input]]:
        """The variables that some piece reads together."""
        order = [*self._model.variables, *self._model.actions]
        groups = {variable: frozenset([variable]) for variable in order}
        tie = self._model.objective.place
        for piece in self._pieces:
            met = {groups[variable] for variable in piece.variables}
            joined = frozenset().union(*met)
            self._refuse_mixed_shapes(sorted(joined, key=order.index), piece)
            tie = piece.place if len(met) > 1 else tie
            groups |= dict.fromkeys(joined, joined)
        found = [sorted(group, key=order.index) for group in dict.fromkeys(groups.values())]
        if len(found) <= 1 and not (order and order[0].axes):
            raise Tied("this line reads variables of them all", tie)
        return found

    def _refuse_mixed_shapes(self, variables: list[Input], piece: _Piece) -> None:
        if len({variable.axes[:1] for variable in variables}) < 2:
            return
        array = next(variable for variable in variables if variable.axes)
        shared = next(variable for variable in variables if variable.axes[:1] != array.axes[:1])
        hint = f"give each member its own, as in `action {shared.name}[…]: bool` with `require sum({shared.name}) <= 1`"
        reason = f"this line ties the members of `{array.name}` through `{shared.name}`"
        raise Tied(reason, piece.place, [hint] * (shared.role == "action"))

    def parts(self) -> tuple[list[Family], list[Coupling]]:
        groups = self._groups()
        constants = [piece for piece in self._pieces if not piece.variables]
        families = [
            self._family(group, [piece for piece in self._pieces if piece.variables & set(group)], constants * (not at))
            for at, group in enumerate(groups)
        ]
        return families, self._couplings

    def _family(self, group: list[Input], pieces: list[_Piece], constants: list[_Piece]) -> Family:
        model = self._model
        one = OnePart(group[0].axes[0], group) if group[0].axes else None
        count = len(group[0].axes[0]) if one else 1
        shares: dict[str | int, list[Node]] = {role: [] for role in ("payoff", *range(len(self._couplings)))}
        requirements = []
        nexts = []
        for piece in (*pieces, *constants):
            node = _in_one_part(piece, one if piece.variables else None)
            if piece.role == "next":
                nexts.append(node)
            elif piece.role == "require":
                requirements.append(Condition(node, piece.place))
            else:
                shares[piece.role].append(node if piece.variables else build.apply("/", node, count))
        place = model.objective.place
        terms = [
            Definition(f"({role})", "metric" if role != "payoff" else "reward", build.total([0.0, *nodes]), place)
            for role, nodes in shares.items()
        ]
        which = {PART: Definition(PART, "state", one.part, model.place_of(group[0]))} if one else {}
        local = replace(
            model,
            states=tuple(self._states([state for state in model.states if state.variable in group], nexts, one)),
            actions=tuple(one.variables[action] if one else action for action in model.actions if action in group),
            requirements=tuple(requirements),
            terms=tuple(terms),
            definitions={**model.definitions, **which},
            reports=(),
            observations=(),
            baselines={},
            agents=(),
            agent_rules=(),
            duration="",
        )
        return Family(local, count)

    def _states(self, states: list[State], nexts: list[Node], one: OnePart | None) -> Iterator[State]:
        if one is None:
            yield from states
            return
        axis = one.part.domain
        drawn = build.member_at(axis, Sample("position", PART, (Const(len(axis), tunable=True),), ()))  # type: ignore[arg-type]
        yield State(one.part, drawn, one.part)
        for state, following in zip(states, nexts, strict=True):
            piece = _Piece(simplify([state.start])[0], (), self._model.place_of(state.variable), "start", frozenset())
            (start,) = substitute([_in_one_part(piece, one)], {one.part: drawn})
            yield State(one.variables[state.variable], start, following)


def _in_one_part(piece: _Piece, one: OnePart | None) -> Node:
    operation = "all" if piece.role == "require" else "sum"
    if one is None:
        return Reduce(operation, *rebound([piece.node, TRUE], piece.indices)) if piece.indices else piece.node
    try:
        return one.of_array(piece.node) if piece.node.axes else one.share(piece.node, piece.indices, operation)
    except ReadsOthers as name:
        raise Tied(f"this line reads `{name}` of several members together", piece.place) from None
