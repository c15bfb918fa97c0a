"""Steps a model and its policy in one compiled loop over the steps and the lanes.

NumPy makes the draws, from the streams that `Simulator` reads. So the two give the same numbers, unless a policy draws
or a draw needs a sampler with parameters, as Poisson's and Rice's do.
"""

from collections.abc import Callable, Mapping
from functools import partial
from textwrap import indent

import numpy as np

from mdpkit._support import timing
from mdpkit.codegen.cache import load_module
from mdpkit.codegen.memory import Cell
from mdpkit.codegen.numba_backend import NumbaModule
from mdpkit.codegen.randomness import Streams
from mdpkit.codegen.scalar_ops import RANDOM_STATE
from mdpkit.ir.expressions.graph import substitute
from mdpkit.ir.expressions.nodes import Input, Node
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.records.distributions import STANDARD
from mdpkit.ir.types import Batch, Interval, Kind
from mdpkit.runtime import faults
from mdpkit.runtime.batches import lanes_of, one_lane, take

_DRAWS_AT_ONCE = 1 << 16  # so that they stay in cache
_LOOP = """

@cached
def run(ints, reals, generator, first, steps, discount, columns, weights, sums, ended, {arrays}):
    taken = 0
    for t in range(steps):
        for lane in range(len(columns)):
            if ended[lane]:
                continue
            column = uint64(columns[lane])
{reads}
            if not choose(ints, reals, generator):
                return lane, taken
            has_ended, is_valid = step(ints, reals, generator)
            if not is_valid:
                return lane, taken
            weight = weights[lane]
{writes}
            sums[0, {columns}, lane] += weight
            weights[lane] = weight * {fading}
            ended[lane] = has_ended
            taken += 1
    return -1, taken
"""


def _each(cell: Cell, line: str) -> str:
    """A line for each element `k` of a cell, which stands at `{}`."""
    code = f"for k in range({cell.size}):\n    {line.format(cell.at('k'))}"
    return indent(code if cell.size > 1 else f"k = 0\n{line.format(cell.at())}", " " * 12)


class CompiledChain:
    @timing.phase("compile")
    def __init__(self, chain: Model, choices: Mapping[Input, Node]) -> None:
        """`choices` has a formula for each action that `chain` still has."""
        self._chain = chain
        self._module = module = NumbaModule(takes_draws=True)
        nexts = chain.nexts
        (self._has_ended,) = substitute([chain.has_ended], nexts)
        self._variables = list(nexts)
        following = [Input(f"(next {leaf.name})", "internal", leaf.domain, leaf.axes) for leaf in nexts]
        terms = [Input(f"(term {t.name})", "internal", Interval(Kind.REAL), t.node.axes) for t in chain.terms]
        stores = dict(zip([*following, *terms], [*nexts.values(), *(term.node for term in chain.terms)], strict=True))
        module.define("choose", stores=choices)  # apart, so that the step's formulas of an action can be tables
        module.define("step", [self._has_ended], stores, checked=chain.guards)
        self._run = load_module(module.source + self._loop(following, terms)).run
        self._memory = module.memory.allocate()

    def _loop(self, following: list[Input], terms: list[Input]) -> str:
        chain = self._chain
        cell_of = self._module.variable
        draws = [cell for cell, _ in self._module.given_draws.values()]
        reads = [_each(cell_of(leaf), f"{{}} = state{n}[k, lane]") for n, leaf in enumerate(self._variables)]
        reads += [_each(cell, f"{{}} = draw{n}[t, k, column]") for n, cell in enumerate(draws)]
        writes = [_each(cell_of(leaf), f"state{n}[k, lane] = {{}}") for n, leaf in enumerate(following)]
        fading = "discount"
        for term, leaf in zip(chain.terms, terms, strict=True):
            at = f"{chain.columns_of(term.name).start} + k, lane"
            writes.append(_each(cell_of(leaf), f"sums[0, {at}] += weight * {{}}"))
            if chain.objective.is_long_run:
                writes.append(_each(cell_of(leaf), f"sums[1, {at}] += (first + t) * {{}}"))
            if term.name == chain.duration and chain.objective.discount < 1:
                fading = f"discount ** {cell_of(leaf).at()}"
        arrays = [*(f"state{n}" for n in range(len(following))), *(f"draw{n}" for n in range(len(draws)))]
        parts = {"reads": "\n".join(reads), "writes": "\n".join(writes), "arrays": ", ".join(arrays)}
        return _LOOP.format(**parts, columns=len(chain.columns), fading=fading)

    def advance(
        self,
        states: Batch,
        steps: int,
        streams: Streams,
        discount: float,
        weights: np.ndarray,
        act: Callable[[Batch], object],
    ) -> tuple[Batch, np.ndarray, np.ndarray, int]:
        """The later states, the sums, which lanes have ended, and the steps of all lanes together.

        The sums are of the columns and then of 1: first with each step times its weight, and then, under
        `average`, times its number. It discounts `weights` in place. `act` is the policy in NumPy, which words its
        own errors.
        """
        lanes = lanes_of(states)
        later: dict[str, np.ndarray] = {
            leaf.name: np.array(states[leaf.name], leaf.type.kind.dtype, order="C") for leaf in self._variables
        }
        rows = [values.reshape(-1, lanes) for values in later.values()]
        sums = np.zeros((2, len(self._chain.columns) + 1, lanes))
        ended = np.zeros(lanes, bool)
        columns = np.arange(lanes) if streams.columns is None else streams.columns
        generator = streams.generator("(compiled)")
        self._memory[0][RANDOM_STATE] = generator.integers(1 << 63)
        given = self._module.given_draws
        at_once = max(1, _DRAWS_AT_ONCE // (streams.width * sum(cell.size for cell, _ in given.values()) + 1))
        taken = 0
        for first in range(0, steps, at_once):
            count = min(at_once, steps - first)
            draws = [
                (STANDARD[law].numpy or np.random.Generator.random)(
                    streams.generator(label), (count, cell.size, streams.width)
                )
                for label, (cell, law) in given.items()
            ]
            lane, more = self._run(
                *self._memory, generator, first, count, discount, columns, weights, sums, ended, *rows, *draws
            )
            taken += more
            if lane >= 0:
                failed = take({**states, **later}, [lane])
                act(failed)
                failed |= {leaf.name: self._module.read(leaf, *self._memory) for leaf in self._chain.actions}
                outcomes = partial(self._module.outcome, *self._memory)
                nodes = [*self._chain.step_outputs, self._has_ended]
                raise faults.explain(self._chain, nodes, one_lane(failed, 0), outcomes)
        sums[1, -1] = steps * (steps - 1) / 2
        return {TIME: states[TIME] + steps} | later, sums, ended, taken
