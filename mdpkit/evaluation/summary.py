"""Describes any policy in a few rules, in the model's own names, from the steps that it takes."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mdpkit.errors import Unsuited
from mdpkit.evaluation.agent_steps import agent_steps
from mdpkit.evaluation.problem import Problem, seed_for
from mdpkit.evaluation.trace import names_of
from mdpkit.ir.model import TIME
from mdpkit.ir.nodes import Input
from mdpkit.ir.types import Batch, Domain, FiniteSet, Kind
from mdpkit.runtime import faults
from mdpkit.runtime.batches import concatenated, distinct_rows, one_lane
from mdpkit.runtime.environment import rollout
from mdpkit.runtime.policies import ListedPolicy, MixedTablePolicy, Policy

_LISTED_STATES = 32
_MOST_RULES = 14
_MOST_FEATURES = 64
_MOST_CHOICES = 31
_LANES = 64
_STEPS = 300


@dataclass(frozen=True)
class Rule:
    when: str
    action: str  # with its probabilities, if there are several
    share: float | None  # of the steps


@dataclass(frozen=True)
class Summary:
    rules: list[Rule]
    agreement: float | None  # the share of steps on which a rule's first action is taken; None for a full listing


def summarise(problem: Problem, policy: Policy, seed: int) -> Summary:
    if not problem.model.actions:
        return Summary([], None)
    if problem.model.agents and not isinstance(policy, ListedPolicy):
        return _by_agent(problem, policy, seed)
    return _listing(problem, policy) or _sampled(problem, policy, seed)


def _sampled(problem: Problem, policy: Policy, seed: int) -> Summary:
    model = problem.model
    transitions = list(rollout(problem.simulator, policy, _LANES, _STEPS, seed_for(seed, "display")))
    if not transitions:
        return Summary([], None)
    variables = [*model.variables, *([] if model.time is None else [model.time])]
    joined = concatenated([{**transition.states, **transition.actions} for transition in transitions])
    names = ["time" if name == TIME else name for name in names_of(variables)]
    domains: list[Domain] = [variable.domain for variable in variables for _ in range(variable.size)]
    features = [row for variable in variables for row in np.atleast_2d(joined[variable.name])]
    choices = (
        _mixed_choices(policy, joined) if isinstance(policy, MixedTablePolicy) else _choices(model.actions, joined)
    )
    return _Tree(names, domains, features, choices).summary()


class _Choices(NamedTuple):
    labels: list[str]
    taken: np.ndarray  # the label's number on each step


def _commonest(rows: list[np.ndarray], label: Callable[[int], str]) -> _Choices:
    """Steps that agree in all `rows` make one choice. `label` describes that of a step."""
    examples, kinds = distinct_rows(rows, len(rows[0]))
    common = [kind for kind, _ in Counter(kinds.tolist()).most_common(_MOST_CHOICES)]
    numbers = np.full(len(examples), len(common))
    numbers[common] = np.arange(len(common))
    return _Choices([*(label(examples[kind]) for kind in common), "other actions"], numbers[kinds])


def _rounded(row: np.ndarray) -> np.ndarray:
    """To about four digits, since a network's last ones differ from lane to lane."""
    mantissas, exponents = np.frexp(row) if row.dtype.kind == "f" else (row, None)
    return row if exponents is None else np.ldexp(mantissas.round(4), exponents)


def _choices(actions: Sequence[Input], taken: Batch) -> _Choices:
    rows = [_rounded(row) for action in actions for row in np.atleast_2d(taken[action.name])]
    return _commonest(rows, lambda step: faults.show_values(actions, one_lane(taken, step)))


def _mixed_choices(policy: MixedTablePolicy, states: Batch) -> _Choices:
    """By the policy's own probabilities, which a sample's frequencies would blur."""
    probabilities = policy.probabilities(states, policy.actions.allowed(states))
    return _commonest(
        list(probabilities[probabilities.any(axis=1)]), lambda step: _with_chances(policy, probabilities[:, step])
    )


def _with_chances(policy: ListedPolicy, probabilities: np.ndarray) -> str:
    ranked = [number for number in np.argsort(-probabilities, kind="stable") if probabilities[number] > 1e-9]
    if len(ranked) == 1:
        return policy.actions.label(ranked[0])
    shown = [f"{policy.actions.label(number)} ({100 * probabilities[number]:.4g}%)" for number in ranked[:4]]
    return "; ".join(shown + ["…"] * (len(ranked) > 4))


def _by_agent(problem: Problem, policy: Policy, seed: int) -> Summary:
    """Rules for each block, in what its agents see. The shares are of that block's steps."""
    rules = []
    agreements = []
    for steps in agent_steps(problem, policy, seed):
        block = steps.block
        part = Summary([], None)
        if steps.share:
            part = _Tree(steps.names, steps.domains, steps.features, _choices(steps.components, steps.picked)).summary()
        rules += [
            Rule(f"{block.name}: {rule.when}", rule.action, steps.share * (rule.share or 0)) for rule in part.rules
        ]
        if steps.share < 1:
            rules.append(Rule(f"{block.name}: its `when` is false", f"what `{block.fallback}` takes", 1 - steps.share))
        if steps.share and not part.rules:
            return part
        agreements.append(1 - steps.share * (1 - (part.agreement or 0)))
    return Summary(rules, float(np.mean(agreements)) if agreements else None)


def _mixture(shares: list[tuple[str, float]]) -> str:
    shown = [(label, share) for label, share in shares[:3] if share >= 0.05] or shares[:1]
    if len(shown) == 1 and shown[0][1] > 0.995:
        return shown[0][0]
    return "; ".join(f"{label} (about {100 * share:.0f}%)" for label, share in shown)


def _listing(problem: Problem, policy: Policy) -> Summary | None:
    """Every state, if there are few."""
    model = problem.model
    try:
        times = (model.objective.horizon or 1) if getattr(policy, "reads_time", False) and not model.reads_time else 1
        if (
            not isinstance(policy, ListedPolicy)
            or model.has_real_state
            or problem.tables.product.size * times > _LISTED_STATES
        ):
            return None
        tables = problem.tables.sparse(0, 1e8, with_time=policy.reads_time)
    except Unsuited:
        return None
    states = tables.scalars.encoding.decode(tables.keys[tables.process.is_live])
    probabilities = policy.probabilities(states, problem.actions.allowed(states))
    rules = []
    for lane, shares in enumerate(probabilities.T):
        state = one_lane(states, lane)
        when = [f"time = {state[TIME]}"] * tables.scalars.with_time + [faults.show_values(model.variables, state)]
        rules.append(Rule(", ".join(filter(None, when)) or "always", _with_chances(policy, shares), None))
    return Summary(rules, None)


@dataclass(frozen=True)
class _Leaf:
    rows: np.ndarray
    tests: tuple[tuple[int, str, float], ...]  # a feature, a comparison and a value


def _passes(values: np.ndarray, sign: str, bound: float) -> np.ndarray:
    return values <= bound if sign == "≤" else values >= bound


class _Tree:
    """A decision tree, grown where a split removes the most disagreement (by Gini impurity)."""

    def __init__(self, names: list[str], domains: list[Domain], features: list[np.ndarray], choices: _Choices) -> None:
        self._names = names
        self._domains = domains
        self._features = features[:_MOST_FEATURES]
        self._labels, self._actions = choices
        self._count = len(choices.taken)

    def _best_split(self, leaf: _Leaf) -> tuple[float, list[_Leaf]]:
        best: tuple[float, list[_Leaf]] = (0.002 * self._count, [])
        actions = self._actions[leaf.rows]
        kinds = len(self._labels)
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
            show = domain.show if isinstance(domain, FiniteSet) else "{:.3g}".format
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

    def summary(self) -> Summary:
        if np.mean(self._actions == len(self._labels) - 1) > 0.5:  # as with real actions: no short list would be true
            return Summary([], None)
        leaves = [_Leaf(np.arange(self._count), ())]
        splits = [self._best_split(leaves[0])]
        while len(leaves) < _MOST_RULES and (children := max(splits, key=lambda split: split[0])[1]):
            at = next(number for number, split in enumerate(splits) if split[1] is children)
            leaves[at : at + 1] = children
            splits[at : at + 1] = map(self._best_split, children)
        rules = []
        agreed = 0
        for leaf in leaves:
            ranked = Counter(self._actions[leaf.rows].tolist()).most_common()
            action = _mixture([(self._labels[kind], count / len(leaf.rows)) for kind, count in ranked])
            rules.append(Rule(self._condition(leaf), action, len(leaf.rows) / self._count))
            agreed += ranked[0][1]
        return Summary(rules, agreed / self._count)
