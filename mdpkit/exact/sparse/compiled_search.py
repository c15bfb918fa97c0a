"""Lists the states that can be reached in compiled code, for a model whose step has few joint outcomes."""

import math
from collections.abc import Sequence

import numpy as np

from mdpkit._support import timing
from mdpkit.codegen.cache import load_module
from mdpkit.codegen.hashing import FREE, fill_slots
from mdpkit.codegen.numba_backend import NumbaModule
from mdpkit.exact.budget import Budget
from mdpkit.exact.integration.unroll import element_input, unroll
from mdpkit.exact.scalar_model import ScalarModel
from mdpkit.exact.sparse import search_loop
from mdpkit.exact.sparse.search_loop import ENTRIES, EXPANDED, FULL, LAYER_END, PAIRS, STATES, Found, Shape
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import operands_first, transform
from mdpkit.ir.expressions.nodes import Check, Const, Draw, Fails, Input, Node
from mdpkit.ir.types import Interval, Kind, listed, positions

_MOST_OUTCOMES = 64
_MOST_NODES = 4000
_FIRST_ROOM = 1 << 16
_SOURCE = """

from mdpkit.exact.sparse.search_loop import make_search

loop = make_search(enter, allowed, step)


@cached
def search_states(found, shape, ints, reals, sizes):
    return loop(found, shape, ints, reals, sizes)
"""


def _step_nodes(scalars: ScalarModel) -> list[Node]:
    return [*scalars.nexts, *scalars.columns, *scalars.guards]


def _support(draw: Node) -> float:
    is_listed = getattr(draw, "distribution", "") in ("bernoulli", "table", "position") and not draw.indices
    return draw.type.high + 1 if is_listed else math.inf


def outcome_count(scalars: ScalarModel) -> int | None:
    """Of a step's draws together. None where they are too many to go through one by one."""
    order = operands_first(_step_nodes(scalars))
    supports = [_support(node) for node in order if isinstance(node, Draw)]
    is_small = len(order) <= _MOST_NODES and sum(map(math.log2, supports)) <= math.log2(_MOST_OUTCOMES)
    return int(math.prod(supports)) if is_small and not scalars.survival else None


def _by_outcome(nodes: Sequence[Node], outcome: Input) -> tuple[Node, list[Node]]:
    """The outcome's probability, and the nodes under it. A draw that cannot be made fails only where it is read."""
    weights: list[Node] = [Const(1.0)]
    supports = {node: int(_support(node)) for node in operands_first(nodes) if isinstance(node, Draw)}
    sizes = iter(supports.values())
    stride = 1

    def fixed(node: Node) -> Node:
        nonlocal stride
        if not isinstance(node, Draw):
            return node
        size = next(sizes)
        digit = build.apply("%", build.apply("//", outcome, stride), size)
        stride *= size
        given = node.parameters
        is_first = build.apply("==", digit, 0)
        if node.distribution == "position":
            chance = build.choose(build.apply("<", digit, given[0]), build.apply("/", 1.0, given[0]), 0.0)
        elif node.distribution == "table":
            chance = build.apply("/", build.select(digit, given), build.total(given))
        else:
            chance = build.choose(is_first, build.apply("-", 1.0, given[0]), given[0])
        is_void = build.either(Fails(chance), *map(Fails, given))
        weights.append(build.apply("*", weights[-1], build.choose(is_void, is_first, chance)))
        return Check(
            build.apply("not", is_first) if node.type.kind is Kind.BOOL else digit, build.apply("not", is_void)
        )

    rewritten = transform(nodes, fixed)
    return weights[-1], rewritten


class CompiledSearch:
    @timing.phase("compile")
    def __init__(self, scalars: ScalarModel, outcomes: int) -> None:
        encoding = scalars.encoding
        model = scalars.model
        module = NumbaModule()
        self._scalars = scalars
        words, next_words = (
            [Input(f"({name} {n})", "internal", Interval(Kind.INT)) for n in range(encoding.word_count)]
            for name in ("key", "next key")
        )
        columns = [Input(f"(column {n})", "internal", Interval()) for n in range(max(1, len(scalars.columns)))]
        places = [[int(module.variable(each).first) for each in group] for group in (words, next_words, columns)]
        self._shape = Shape(scalars.actions.count, outcomes, model.objective.horizon or -1, *map(min, places))
        action = Input("(action)", "internal", positions(scalars.actions.count))
        outcome = Input("(outcome)", "internal", positions(outcomes))
        allowed, terminal = (nodes[0] for nodes in unroll([model.allowed, model.terminal]))
        allowed, *nodes = transform([allowed, *_step_nodes(scalars)], given=self._actions_by_number(action))
        weight, nodes = _by_outcome(nodes, outcome)
        state = dict(zip(scalars.variables, self._decoded(words), strict=True))
        module.define("enter", transform([terminal], given=state), state)
        module.define("allowed", [allowed], arguments=[action])
        digits = list(zip(encoding.digits, nodes, strict=False))
        stores: dict[Input, Node] = {
            word: build.total(
                [build.apply("*", node, Const(at.stride, tunable=True)) for at, node in digits if at.word == n]
            )
            for n, word in enumerate(next_words)
        }
        terms = [build.as_kind(node, Kind.REAL) for node in nodes[len(digits) :][: len(scalars.columns)]]
        stores |= {column: Check(term, build.is_finite(term)) for column, term in zip(columns, terms, strict=False)}
        module.define("step", [weight], stores, [action, outcome], nodes[len(digits) + len(terms) :])
        self._memory = module.memory
        self._search = load_module(module.source + _SOURCE).search_states

    def _actions_by_number(self, number: Input) -> dict[Node, Node]:
        chosen = self._scalars.actions.by_number(number)
        elements = zip(chosen, unroll(list(chosen.values())), strict=True)
        return {element_input(action, at): node for action, nodes in elements for at, node in enumerate(nodes)}

    def _decoded(self, words: list[Input]) -> list[Node]:
        values: list[Node] = []
        for digit in self._scalars.encoding.digits:
            value: Node = words[digit.word]
            if (grid := listed(digit.feature.domain)) is not None:
                value = build.apply("//", value, Const(digit.stride, tunable=True))
                value = build.member_at(grid, build.apply("%", value, Const(len(grid), tunable=True)))
            values.append(value)
        return values

    def run(self, start: np.ndarray, budget: Budget) -> tuple[Found, int | None]:
        """From the keys of the start states. Also returns the number of a state that is in error, if it met one."""
        words = np.ascontiguousarray(start).view(np.int64).reshape(len(start), -1)
        counts = np.zeros(LAYER_END + 1, np.int64)
        counts[[STATES, LAYER_END]] = len(start)
        numbers = np.zeros(1, np.int32)
        columns = np.zeros((1, len(self._scalars.columns)))
        found = Found(counts, words, numbers, numbers, numbers, columns, numbers, numbers, np.zeros(1))
        memory = self._memory.allocate()
        status = FULL
        while status == FULL:
            found = self._grown(found)
            before = counts.copy()
            status = self._search(found, self._shape, *memory, np.zeros(columns.shape[1]))
            budget.spend(*(counts - before)[[STATES, PAIRS, ENTRIES]])
        return found, None if status == search_loop.DONE else int(counts[EXPANDED])

    def _grown(self, found: Found) -> Found:
        """Each table that is over two thirds full is doubled."""
        spare = _FIRST_ROOM + self._shape.actions * self._shape.outcomes
        arrays = {}
        for at, names in ((STATES, "keys first"), (PAIRS, "actions columns pointers"), (ENTRIES, "targets weights")):
            count = int(found.counts[at])
            for name in names.split() if 1.5 * count + spare > len(getattr(found, names.split()[0])) else ():
                old = getattr(found, name)
                arrays[name] = np.zeros((2 * (count + spare), *old.shape[1:]), old.dtype)
                arrays[name][: min(len(old), count + 1)] = old[: count + 1]
        if "keys" in arrays:
            arrays["slots"] = np.full(1 << int(1.3 * len(arrays["keys"])).bit_length(), FREE, np.int32)
            fill_slots(arrays["keys"], arrays["slots"], 0, found.counts[STATES])
        return found._replace(**arrays)
