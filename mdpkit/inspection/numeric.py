"""Numbers for formulas, from the interpreter and the quadrature that the solvers use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mdpkit.errors import ModelError, NotConverged, Unsuited
from mdpkit.exact.integration import cuts
from mdpkit.exact.integration.means import have_summable_means, summands
from mdpkit.exact.integration.summation import Summation
from mdpkit.exact.integration.unroll import unroll
from mdpkit.inspection.written import Written, bare
from mdpkit.ir.analysis.interpreter import Fault, Interpreter
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.arrays import from_elements, mapped
from mdpkit.ir.expressions.nodes import Node
from mdpkit.ir.rewriting.computable import rejoined
from mdpkit.ir.types import Kind, Scalar
from mdpkit.runtime.batches import chunks
from mdpkit.runtime.simulator import Formulas

SAMPLES = 200_000
_MOST_CASES = 300_000
_FINEST = 4
_STEP_ERROR = 1e-11  # the share of the mass that may lie on the wrong side of a step
_AIM = 1e-8
_SETTLED = 1e-2


class NeedsMore(Exception):
    """A formula reads something that has no value yet."""


def quick_summation(level: int) -> Summation:
    """Gives up long before a solver would, since someone is waiting and a simulation can answer instead."""
    return Summation(level, most_cases=_MOST_CASES)


@dataclass(frozen=True)
class Estimate:
    """`values` has one entry for each element. `method` is exact, quadrature or simulation, as for a policy."""

    values: Sequence[Scalar]
    error: float = 0.0
    method: str = "exact"


def value_of(written: Written, node: Node) -> Estimate:
    interpreter = Interpreter(symbols=written.names.symbol_names)
    try:
        value = rejoined([interpreter.evaluate(part) for part in written.names.computable.parts(node)])
    except KeyError:
        raise NeedsMore from None
    except Fault as fault:
        raise ModelError(fault.message, fault.place, ["at the values given"]) from None
    return Estimate(value if node.axes else [value])


def sampled(written: Written, nodes: Sequence[Node]) -> list[np.ndarray]:
    """Seeded draws of formulas that read no state or action. One that fails raises the model's error."""
    formulas = Formulas(written.model, nodes)
    generator = np.random.default_rng(0)
    count = max(1000, min(SAMPLES, 30 * SAMPLES // formulas.width))
    parts = [formulas({}, part.stop - part.start, generator) for part in chunks(count, formulas.width)]
    return [np.concatenate(pieces, axis=-1) for pieces in zip(*parts, strict=True)]


def mean_of(written: Written, node: Node, is_rough: bool = False) -> Estimate:
    """The expectation over the draws. A rough one over several integrals takes the coarsest rule alone."""
    if node.type.kind is Kind.COMPLEX:
        real, imaginary = (mean_of(written, part, is_rough) for part in written.names.computable.parts(node))
        return Estimate(rejoined([real.values, imaginary.values]), real.error + imaginary.error, real.method)
    node = written.names.computable(mapped(lambda element: build.as_kind(element, Kind.REAL), bare(node)))
    try:
        (elements,) = unroll([node])
        if any(element.inputs for element in elements):
            raise NeedsMore
        if have_summable_means(elements):
            return _summed(written, node, elements, is_rough)
    except Unsuited:
        if node.inputs:
            raise NeedsMore from None
    draws = np.atleast_2d(sampled(written, _without_inputs(node))[0])
    error = 1.96 * float(draws.std(axis=1).max()) / draws.shape[1] ** 0.5
    return Estimate(draws.mean(axis=1).tolist(), error, "simulation")


def _without_inputs(node: Node) -> list[Node]:
    """An input may be left in a branch that is never taken, and a kernel would still ask for it."""
    return [from_elements(node, unroll([node])[0]) if node.inputs else node]


def _summed(written: Written, node: Node, elements: list[Node], is_rough: bool) -> Estimate:
    def at_level(level: int) -> tuple[np.ndarray, Summation]:
        summation = quick_summation(level)
        means, failed = zip(*(summation.expectation(element, {}, 1) for element in elements), strict=True)
        if np.any(failed):
            sampled(written, _without_inputs(node))
            raise ModelError("this formula has no expectation: for some draws it is infinite, or has no value")
        return np.concatenate(means), summation

    means, summation = at_level(0)
    method = "quadrature" if summation.is_integrated else "exact"
    depth = max(len(cuts.continuous_draws(part)) for element in elements for part in summands(element))
    if (is_rough and depth > 1) or not (summation.is_integrated or summation.lost):
        return Estimate(means.tolist(), 0.0, method)
    changes = [0.0]
    is_cheap = depth <= 1 or (depth == 2 and summation.has_small_regions)
    for level in range(1, _FINEST + 1 if is_cheap else 2):
        coarse = means
        means, summation = at_level(level)
        changes.append(float(np.abs(means - coarse).max()))
        if changes[-1] <= _AIM * np.abs(means).max():
            break
    change = max(changes[-1], changes[-2] / 3 * summation.has_small_regions)
    if summation.has_endless_mean and change > _SETTLED * np.abs(means).max():
        raise NotConverged("this formula has no finite mean: it passes too near a pole, as 1 / h does")
    if change > _SETTLED * max(np.abs(means).max(), 1e-12 * summation.reach):
        raise NotConverged(f"the expectation does not settle: it is {means[0]:.6g} ± {change:.2g}")
    # Every level finds a step to the same width, so refining cannot show that error.
    change += _STEP_ERROR * float(np.abs(means).max()) * summation.has_steps
    return Estimate(means.tolist(), change if summation.is_integrated else 0.0, method)
