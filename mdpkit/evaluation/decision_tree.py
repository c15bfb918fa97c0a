"""A few rules that account for most of a policy's choices."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from mdpkit._support import units
from mdpkit.evaluation.structure import Column
from mdpkit.ir.types import FiniteSet, Kind

_MOST_FEATURES = 64


@dataclass(frozen=True)
class _Leaf:
    rows: np.ndarray
    tests: tuple[tuple[int, str, float], ...]  # a feature, a comparison and a value


def _passes(values: np.ndarray, sign: str, bound: float) -> np.ndarray:
    return values <= bound if sign == "≤" else values >= bound


class Tree:
    """A decision tree, grown where a split removes the most disagreement (by Gini impurity)."""

    def __init__(self, columns: list[Column], actions: np.ndarray, least_gain: float) -> None:
        """`actions` numbers each sample's choice. A split must gain this share of the samples."""
        self._names = [column.name for column in columns]
        self._domains = [column.domain for column in columns]
        self._features = [column.values for column in columns[:_MOST_FEATURES]]
        self._actions = actions
        self._least_gain = least_gain * len(actions) + 1e-9

    def _best_split(self, leaf: _Leaf) -> tuple[float, list[_Leaf]]:
        best: tuple[float, list[_Leaf]] = (self._least_gain, [])
        actions = self._actions[leaf.rows]
        kinds = int(self._actions.max()) + 1
        for feature, column in enumerate(self._features):
            levels, places = np.unique(column[leaf.rows], return_inverse=True)
            if len(levels) < 2:
                continue
            counts = np.bincount(places * kinds + actions, minlength=len(levels) * kinds).reshape(-1, kinds)
            is_symbol = self._domains[feature].kind is Kind.SYMBOL
            whole = counts.sum(axis=0)
            left = counts if is_symbol else counts.cumsum(axis=0)[:-1]
            gains = (
                sum((side**2).sum(axis=1) / side.sum(axis=1) for side in (left, whole - left))
                - (whole**2).sum() / whole.sum()
            )
            if gains.max() > best[0]:
                at = int(gains.argmax())
                is_left = places == at if is_symbol else places <= at
                tests = (
                    [("=", levels[at]), ("≠", levels[at])] if is_symbol else [("≤", levels[at]), ("≥", levels[at + 1])]
                )
                parts = zip((is_left, ~is_left), tests, strict=True)
                best = (
                    gains.max(),
                    [
                        _Leaf(leaf.rows[tested], (*leaf.tests, (feature, sign, value.item())))
                        for tested, (sign, value) in parts
                    ],
                )
        return best

    def _condition(self, leaf: _Leaf) -> str:
        parts = []
        for feature in dict.fromkeys(test[0] for test in leaf.tests):
            name = self._names[feature]
            domain = self._domains[feature]
            tests = [(sign, value) for tested, sign, value in leaf.tests if tested == feature]
            show = domain.show if isinstance(domain, FiniteSet) else partial(units.show, unit=domain.unit, digits=3)
            ends = {sign: show(value) for sign, value in tests}  # a later test is the tighter one
            if domain.kind is Kind.BOOL:
                parts.append(name if "≥" in ends else f"not {name}")
            elif domain.kind is Kind.SYMBOL:
                parts += [f"{name} = {ends['=']}"] if "=" in ends else [f"{name} ≠ {show(value)}" for _, value in tests]
            elif len(ends) == 2:
                parts.append(
                    f"{name} = {ends['≤']}" if ends["≤"] == ends["≥"] else f"{ends['≥']} ≤ {name} ≤ {ends['≤']}"
                )
            elif isinstance(domain, FiniteSet) and np.count_nonzero(_passes(domain.values, *tests[-1])) == 1:
                parts.append(f"{name} = {show(tests[-1][1])}")
            else:
                parts += [f"{name} {sign} {value}" for sign, value in ends.items()]
        return ", ".join(parts) or "always"

    def growing(self, most: int) -> Iterator[list[tuple[str, np.ndarray]]]:
        """The tree with one leaf, then two, and so on: each leaf's condition, and the choices of its samples."""
        leaves = [_Leaf(np.arange(len(self._actions)), ())]
        splits = [self._best_split(leaves[0])]
        while True:
            yield [(self._condition(leaf), self._actions[leaf.rows]) for leaf in leaves]
            at = max(range(len(splits)), key=lambda number: splits[number][0])
            if len(leaves) >= most or not (children := splits[at][1]):
                return
            leaves[at : at + 1] = children
            splits[at : at + 1] = map(self._best_split, children)
