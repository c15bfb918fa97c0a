"""Works out distributions and expectations of scalar nodes without listing the joint outcomes of their draws.

Nodes that share no draw are handled apart. Within a group, lanes are first merged on what the draws read of them,
and then the draws are taken one at a time, each summed out as soon as its last reader has a value.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, reduce

import numpy as np

from mdpkit._support import limits
from mdpkit.exact.integration import cuts, poles, quadrature, regions
from mdpkit.exact.integration.cuts import Cut, Nodes
from mdpkit.exact.integration.moment_matching import thinned
from mdpkit.exact.integration.outcomes import (
    ROUNDING,
    Outcomes,
    TooManyDraws,
    TooManyOutcomes,
    counted,
    independent,
    joined,
    merged,
)
from mdpkit.exact.integration.regions import DrawKey
from mdpkit.ir.analysis.bounds import DEEPEST, batch_bounds, bounds
from mdpkit.ir.analysis.summands import linear_operands, whole_parts
from mdpkit.ir.expressions import build
from mdpkit.ir.expressions.graph import children_first
from mdpkit.ir.expressions.nodes import Apply, Check, Cond, Input, Node, Sample
from mdpkit.ir.records.distributions import STANDARD, Discrete
from mdpkit.ir.records.intervals import Bounds
from mdpkit.ir.types import BOOLEANS, Batch, Interval, Kind
from mdpkit.runtime.batches import distinct_rows, ranges, take

_MOST_HELD = 1e8  # values
_CALL = 3000  # what a call, and a panel of a lane's rule, cost as values
_PANEL = 60
_FOR_A_CUT = 100  # for each draw beneath it, at the least
_FOR_AN_ENDLESS_MEAN = 1e12
_FEW_DRAWS = 6
_MOST_DIMENSIONS = 3  # a rule has 200 nodes at its second level, which any estimate needs
_TAILS = (1e-30, 1e-100, 1e-280)


class Summation:
    """`level` sets how fine the quadrature is, and how far an endless discrete tail is followed.
    `most_work` bounds the values that it may compute in all, and `most_cases` the lanes that it may sum over at once,
    so that a hopeless model is given up soon.

    Afterwards `is_integrated` says whether quadrature was used, `lost` bounds the probability that one step
    leaves out, and `reach` the size of what is averaged there. `has_endless_mean` says whether some mean was infinite.
    A huge number that grows with the level stands for it, so a solver can avoid it, and no value that holds it settles.
    """

    def __init__(self, level: int = 0, most_work: float = np.inf, most_cases: float = np.inf) -> None:
        self._work_left = most_work
        self._most_cases = most_cases
        self.level = level
        self.is_integrated = False
        self.has_steps = False
        self.reach = 0.0
        self.has_endless_mean = False
        self.has_small_regions = False
        self._tail = _TAILS[min(level, len(_TAILS) - 1)]
        self._truncated: set[DrawKey] = set()
        self._features: dict[DrawKey, np.ndarray] | None = None  # edges for the draws that are being taken
        self._may_be_endless = False  # of the mean that is being taken

    @property
    def lost(self) -> float:
        return 2 * self._tail * len(self._truncated)

    def law(self, nodes: Sequence[Node], batch: Batch, lanes: int) -> Outcomes:
        """The joint distribution of the nodes."""
        with limits.deep_recursion():
            return self._joint(tuple(nodes), batch, lanes, averaged=False)

    def expectation(self, node: Node, batch: Batch, lanes: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean of a real node, and the lanes in which it may fail or be infinite."""
        with limits.deep_recursion():
            formula, atoms = _by_linearity(node)
            inputs = dict(batch)
            for number, atom in enumerate(atoms):
                inputs[f"#mean{number}"], failed = self._mean(atom, batch, lanes)
                inputs[f"#mean{number}?"] = ~failed
        self._reach_past_the_cut(node, batch)
        result = cuts.evaluate((formula,), inputs, lanes)
        failed = result.failed[0] | ~np.isfinite(result.values[0])
        return np.where(failed, 0.0, result.values[0]), failed

    def _mean(self, node: Node, batch: Batch, lanes: int) -> tuple[np.ndarray, np.ndarray]:
        extent = bounds([node], batch_bounds([node], batch))[node] if cuts.continuous_draws(node) else Bounds(0, 0)
        self._may_be_endless = poles.may_be_endless(extent)
        reach = self.reach
        mean = self._joint((node,), batch, lanes, averaged=True)
        values = sizes = mean.values[0][mean.cases]
        if self._may_be_endless and extent.low < 0 < extent.high and len(node.draws) > 1:
            size = self._joint((Apply("abs", node),), batch, lanes, averaged=True)  # an inner mean may cancel
            sizes = size.values[0][size.cases]
        if self._may_be_endless and (is_endless := poles.is_endless(sizes)).any():
            self.has_endless_mean = True
            self.reach = reach
            values = np.where(is_endless, np.copysign(_FOR_AN_ENDLESS_MEAN * (1 + self.level), values), values)
        return values, mean.may_fail()

    def _reach_past_the_cut(self, node: Node, batch: Batch) -> None:
        """A formula may grow, or first pay, where a count is no longer listed."""
        counts = [draw for draw in node.draws if (draw.label, draw.element) in self._truncated]
        if not counts:
            return
        depths = np.linspace(-np.log(self._tail), DEEPEST, 200)
        logits = dict.fromkeys(counts, Bounds(-depths, depths))
        sizes = np.broadcast_to(bounds([node], batch_bounds([node], batch), 30.0, logits)[node].size, len(depths))
        if np.isfinite(sizes[0]):  # otherwise the bounds are too loose to say anything
            with np.errstate(all="ignore"):
                self.reach = max(self.reach, float(np.nansum(np.diff(sizes) * np.exp(depths[0] - depths[:-1]))))

    def _spend(self, values: float, held: float = 0) -> None:
        """`held` is how many must be in memory at once."""
        self._work_left -= values
        if self._work_left < 0 or held > _MOST_HELD:
            raise TooManyOutcomes

    def _joint(self, nodes: Nodes, batch: Batch, lanes: int, averaged: bool) -> Outcomes:
        self._spend(_CALL + lanes * len(nodes))
        if not any(node.draws for node in nodes):
            return self._noted(cuts.evaluate(nodes, batch, lanes), averaged)
        if lanes > self._most_cases:
            raise TooManyOutcomes
        parts = cuts.groups(nodes)
        certain = [part[0] for part in parts if not nodes[part[0]].draws]
        parts = [part for part in parts if nodes[part[0]].draws]
        laws = [self._group(tuple([nodes[n] for n in part]), batch, lanes, averaged) for part in parts]
        if certain:
            known = cuts.evaluate(tuple([nodes[n] for n in certain]), batch, lanes)
            laws.append(replace(known, cases=_first_alike(known)))
        joint = reduce(independent, laws)
        order = np.argsort([number for part in (*parts, certain) for number in part])
        return replace(joint, values=[joint.values[n] for n in order], failed=[joint.failed[n] for n in order])

    def _noted(self, outcomes: Outcomes, averaged: bool) -> Outcomes:
        if averaged:
            sizes = np.abs(outcomes.values[0].astype(float))
            self.reach = max(self.reach, sizes[np.isfinite(sizes)].max(initial=0.0))
        return outcomes

    def _group(self, nodes: Nodes, batch: Batch, lanes: int, averaged: bool) -> Outcomes:
        if _FOR_A_CUT * max(len(node.draws) for node in nodes) ** 2 > self._work_left:
            raise TooManyOutcomes  # each draw takes a cut, and each cut walks through the draws before it
        cut = cuts.cut_inputs(nodes)
        known = cuts.evaluate(cut.below, batch, lanes)
        kept, numbers = distinct_rows([*known.failed, *known.values], lanes)
        law = self._distinct(cut.above, cut.inputs(known, kept), len(kept), averaged).for_lanes(numbers)
        return thinned(law, self.level) if not averaged and len(cuts.continuous_draws(*nodes)) > 1 else law

    def _distinct(self, nodes: Nodes, batch: Batch, lanes: int, averaged: bool) -> Outcomes:
        if (guard := cuts.guard_of(nodes)) is not None:
            sides = {
                value: taken for value in (False, True) if len(taken := np.flatnonzero(batch[guard.name] == value))
            }
            parts = [
                self._joint(cuts.with_value(nodes, guard, value), take(batch, taken), len(taken), averaged)
                for value, taken in sides.items()
            ]
            return joined(parts, list(sides.values()))
        if self._features is None and len(cuts.continuous_draws(*nodes)) > 1:
            return self._around_features(nodes, batch, lanes, averaged)
        if cut := cuts.cut_draws(nodes):
            return self._chained(cut, batch, lanes, averaged)
        (draw,) = nodes[0].draws
        if cuts.is_continuous(draw):
            self.is_integrated = True
            self.has_steps = self.has_steps or bool(cuts.switches(nodes))
            features = (self._features or {}).get((draw.label, draw.element), np.zeros(0))
            rule = quadrature.Rule(self.level, features, averaged, self._may_be_endless)
            self._spend(lanes * _PANEL * rule.panels)
            return rule.integrate(nodes, draw, batch, lanes)
        return self._listed(draw, batch, lanes, averaged)

    def _around_features(self, nodes: Nodes, batch: Batch, lanes: int, averaged: bool) -> Outcomes:
        """One search serves every rule beneath. A grid that could never be afforded is refused before any work."""
        is_many = len(cuts.continuous_draws(*nodes)) > _MOST_DIMENSIONS
        if is_many and cuts.grid_dimensions(nodes)[1] > _MOST_DIMENSIONS:
            raise TooManyDraws(f"a step needs an integral over more than {_MOST_DIMENSIONS} continuous draws at once")
        self._features = regions.edges_around_features(nodes, batch, lanes, self.level)
        self.has_small_regions |= bool(self._features)
        last = cuts.last_continuous_draw(nodes)  # its own rule sees the whole formula
        self._features.pop((last.label, last.element), None)
        try:
            return self._distinct(nodes, batch, lanes, averaged)
        finally:
            self._features = None

    def _chained(self, cut: Cut, batch: Batch, lanes: int, averaged: bool) -> Outcomes:
        first = self._joint(cut.below, batch, lanes, averaged=False)
        read = {leaf.name for node in cut.above for leaf in node.inputs}
        values = float(np.diff(first.first)[first.cases].sum()) * (len(read) + len(cut.above))
        self._spend(values, held=values)
        owners, rows = first.spread()
        inputs = take({name: batch[name] for name in read & batch.keys()}, owners) | cut.inputs(first, rows)
        then = self._joint(cut.above, inputs, len(rows), averaged)
        pairs, later = then.spread()
        weights = first.weights[rows[pairs]] * then.weights[later]
        if not (averaged and self._may_be_endless):
            return then.select(later, weights, owners[pairs], lanes, averaged)
        values = then.values[0][later]
        weights = poles.without_slivers(owners[pairs], weights, values)
        means = then.select(later, weights, owners[pairs], lanes, averaged)
        missing = poles.beyond_the_rule(owners[pairs], lanes, weights, values, poles.AMONG_MEANS)
        signs = np.sign(missing) * poles.is_endless(missing)
        means.values[0][signs != 0] = poles.ENDLESS * signs[signs != 0]
        return means

    def _listed(self, draw: Sample, batch: Batch, lanes: int, averaged: bool) -> Outcomes:
        law = STANDARD[draw.distribution]
        given = cuts.evaluate(draw.parameters, batch, lanes)
        is_void = given.may_fail()
        if not isinstance(law, Discrete):  # a table
            owners, values = (axis.ravel() for axis in np.indices((lanes, len(given.values))))
            weights = np.where(is_void, 1.0, given.values).T.ravel()
        else:
            parameters = [
                np.where(is_void, harmless, part) for part, harmless in zip(given.values, law.harmless, strict=True)
            ]
            low, high = (np.broadcast_to(end, lanes) for end in law.support(self._tail, *parameters))
            counts = counted(high - low + 1)
            owners = np.repeat(np.arange(lanes), counts)
            values = ranges(low.astype(np.int64), counts)
            weights = law.mass(values, *(part[owners] for part in parameters))
            is_whole = draw.distribution == "binomial" and not low.any() and (high == parameters[0]).all()
            if law.has_tail and not is_whole:
                self._truncated.add((draw.label, draw.element))
        weights = weights / np.bincount(owners, weights)[owners]
        values = np.where(is_void[owners], 0, values).astype(law.kind.dtype)
        self.reach = max(self.reach, float(values.max()) if averaged else 0.0)
        return merged(owners, lanes, weights, [values], [is_void[owners]], averaged)


def _first_alike(known: Outcomes) -> np.ndarray:
    kept, numbers = distinct_rows([*known.failed, *known.values], len(known.cases))
    return kept[numbers]


def averaged_apart(node: Node) -> tuple[Node, ...]:
    """The operands whose means give the node's mean."""
    if not node.draws or not isinstance(node, Apply | Cond):
        return ()
    if isinstance(node, Apply) and node.operation == "*" and node.left.draws.isdisjoint(node.right.draws):
        return node.args
    return linear_operands(node, lambda operand: not operand.draws)


def _worth_averaging_apart(node: Node) -> tuple[Node, ...]:
    """A small difference of two means would lose its digits, so a difference is taken whole where that is cheap: if it
    has few draws, or is a count's distance from something certain, as in 1 - all(…)."""
    if node.operation == "-":
        is_shortfall = node.type.kind is Kind.INT and not (node.left.draws and node.right.draws)
        if is_shortfall or len(node.draws) <= _FEW_DRAWS:
            return ()
    return averaged_apart(node)


@lru_cache(maxsize=4096)
def _by_linearity(root: Node) -> tuple[Node, list[Node]]:
    """The mean of a node as a formula of the means of smaller ones, which read fewer draws each."""
    atoms = [part for part in whole_parts(root, _worth_averaging_apart) if part.draws]
    means: dict[Node, Node] = {
        atom: Check(Input(f"#mean{at}", "internal", Interval()), Input(f"#mean{at}?", "internal", BOOLEANS))
        for at, atom in enumerate(atoms)
    }

    def mean(node: Node) -> Node:
        return means[node] if node.draws else build.as_kind(node, Kind.REAL)

    for node in children_first([root], _worth_averaging_apart):
        if node in means or not node.draws:
            continue
        if isinstance(node, Cond):
            means[node] = Cond(node.test, mean(node.then), mean(node.otherwise))
        elif node.operation in ("as_real", "as_int"):
            means[node] = mean(node.operand)
        else:
            combined = Apply(node.operation, *map(mean, node.args))
            means[node] = build.settled(combined, ROUNDING) if node.operation == "-" else combined
    return mean(root), atoms
