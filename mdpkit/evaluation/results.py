"""What solving or simulating gives."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mdpkit._support.formatting import number, percent, strict, to_error, with_error
from mdpkit._support.markup import html_table, plain
from mdpkit._support.progress import Progress, no_progress, reporting
from mdpkit.evaluation.decision_time import decision_seconds
from mdpkit.evaluation.footnotes import Footnotes, notes_on
from mdpkit.evaluation.problem import Problem
from mdpkit.evaluation.reports import report_errors, report_notes, report_values
from mdpkit.evaluation.score import LearnerScore, Score
from mdpkit.evaluation.sensitivity import Differentiator, Sensitivity
from mdpkit.evaluation.summary import Summary, summarise
from mdpkit.exact.algorithms.constraints import bounds_of
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.uses import Use

if TYPE_CHECKING:
    import pandas as pd

_ALLOWED_EXCESS = {"exact": 1e-7, "quadrature": 1e-3, "simulation": 1e-9}  # relative to a bound
_OCCASIONAL_KEYS = (
    "bias",
    "term_biases",
    "bias_parts",
    "unprobed",
    "eval_steps",
    "failure",
    "chosen",
    "chosen_because",
    "own_policies",
    "iterations",
    "training",
    "indexable",
)


@dataclass(frozen=True)
class ConstraintResult:
    constraint: str
    value: float
    error: float
    bound: float
    holds: bool | None  # None where the value's interval straddles the bound
    price: float | None  # the change in the optimum for each SI unit that the bound rises
    learnt_price: float | None = None  # a learner's multiplier, in the same terms

    @property
    def verdict(self) -> str:
        return {True: "holds", False: "broken", None: "undecided"}[self.holds]


@dataclass(frozen=True)
class CurvePoint:
    steps: int
    value: float  # of the greedy policy
    error: float
    gap: float | None
    earned: float  # per step while learning, since the point before
    seconds: float = field(default=0.0, compare=False)  # of learning so far, without scoring
    constraints: tuple[float, ...] = ()  # the `value` of each


def gap_between(value: float, error: float, optimum: float | None, optimum_error: float, sign: int) -> float | None:
    """A value that cannot be told from the optimum has the gap 0, unless it was simulated (pass no error then)."""
    if optimum is None or abs(optimum) <= optimum_error or not math.isfinite(value):
        return None
    return 0.0 if abs(optimum - value) <= error + optimum_error else sign * (optimum - value) / abs(optimum)


@dataclass(frozen=True)
class Result:
    problem: Problem
    algo: str  # or the policy's name
    seed: int
    policy: Policy
    score: Score
    optimum: float | None
    optimum_error: float
    states: int | None
    steps: int
    seconds: dict[str, float]
    prices: tuple[float, ...] = ()
    is_interrupted: bool = False
    details: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, Any] = field(default_factory=dict)  # more keys for the JSON
    trace_curve: Callable[[], list[CurvePoint]] = field(default=list)
    bounded_by: str = ""  # what gave `optimum`, if it is only a bound
    proven_bounds: tuple[float, float] | None = None  # on the optimal payoff, whatever the policy scores
    reads_hidden_state: bool = False
    is_from_an_exact_solver: bool = False

    if not TYPE_CHECKING:  # or mypy would take any name for an attribute

        def __getattr__(self, name: str) -> Any:
            """The JSON's other keys. One that only some runs have is None in the rest."""
            if name.startswith("_") or "extras" not in vars(self):  # as while it is unpickled
                raise AttributeError(name)
            others = dict.fromkeys(_OCCASIONAL_KEYS) | self._simulation_keys() | self.extras
            return others[name] if name in others else object.__getattribute__(self, name)

    @property
    def model(self) -> str:
        return self.problem.model.name

    @property
    def interrupted(self) -> bool:
        return self.is_interrupted

    @property
    def sign(self) -> int:
        """-1 under `objective minimise`, where values are costs minus rewards. `score` is always of the payoff."""
        return self.problem.model.objective.sign

    @property
    def value(self) -> float:
        """Of the policy, on the model as written. Infinite or NaN for a total that has no limit."""
        return self.sign * self.score.value + 0.0

    @property
    def error(self) -> float:
        return self.score.error

    @property
    def method(self) -> str:
        return self.score.method

    @property
    def knows_more_than_the_optimum(self) -> bool:
        """Whether the policy knows more than the optimum that it stands beside."""
        is_centralised = "centralised" in (self.optimum_kind or "")
        sees_more = self.reads_hidden_state and self.bounded_by in ("", "beliefs") and not is_centralised
        return sees_more or Use.FUTURE in self.policy.uses

    @property
    def uses(self) -> list[str]:
        """What the policy was given that a model-free learner is not."""
        given = {*self.policy.uses, *[Use.HIDDEN_STATE] * self.reads_hidden_state}
        return [use.value for use in Use if use in given]

    @property
    def notes(self) -> list[str]:
        """Its footnotes, in a table or a figure."""
        return notes_on([{**self.extras, "uses": self.uses}])

    @property
    def breaks_constraint(self) -> bool:
        return any(constraint.holds is False for constraint in self.constraints)

    @property
    def gap(self) -> float | None:
        if self.breaks_constraint or self.knows_more_than_the_optimum:
            return None
        return gap_between(
            self.value, 0 if self.method == "simulation" else self.error, self.optimum, self.optimum_error, self.sign
        )

    @property
    def optimum_kind(self) -> str | None:
        """`true`; `grid` if real variables were binned; `bound` if no policy does better, but none may do as well."""
        model = self.problem.model
        tests = ("grid", model.has_bins), ("bound", self.bounded_by), ("centralised", self.problem.population.blocks)
        kinds = [kind for kind, holds in tests if holds]
        return None if self.optimum is None else ", ".join(kinds) or "true"

    @property
    def bounds(self) -> tuple[float, float] | None:
        """Around the optimum. Under a relaxation, the policy itself gives the other end."""
        if self.optimum is None or self.problem.model.has_bins:
            return None
        sign = self.sign
        ends = self.proven_bounds
        if self.bounded_by == "relaxation" and not self.reads_hidden_state:
            reached = self.score.value - self.error if math.isfinite(self.value) else -math.inf
            ends = min(reached, sign * self.optimum), sign * self.optimum
        return None if ends is None else (float(sign * ends[::sign][0]), float(sign * ends[::sign][1]))

    @property
    def terms(self) -> dict[str, float]:
        """An array term gives the sum of its elements."""
        model = self.problem.model
        return {term.name: float(self.score.columns[model.columns_of(term.name)].sum()) for term in model.terms}

    @property
    def term_errors(self) -> dict[str, float]:
        """Each has the meaning of `error`."""
        model = self.problem.model
        if self.score.term_errors is not None:
            return dict(zip([term.name for term in model.terms], self.score.term_errors.tolist(), strict=True))
        return {term.name: float(self.score.column_errors[model.columns_of(term.name)].sum()) for term in model.terms}

    @property
    def terms_per_step(self) -> dict[str, float]:
        return {name: total / self.score.steps if self.score.steps else math.nan for name, total in self.terms.items()}

    @property
    def elements(self) -> dict[str, float]:
        """Each element of the array terms."""
        columns = zip(self.problem.model.columns, self.score.columns.tolist(), strict=True)
        return {name: value for name, value in columns if name.endswith("]")}

    @property
    def learners(self) -> tuple[LearnerScore, ...]:
        """What each learner's agents earn, in a model with agents."""
        return self.score.learners

    @cached_property
    def reports(self) -> dict[str, float]:
        """NaN where a report has no value, such as a ratio for a policy that never transmits."""
        return report_values(self.problem.model, self.score)

    @cached_property
    def report_errors(self) -> dict[str, float]:
        """How far the errors of the terms can move each."""
        return report_errors(self.problem.model, self.score)

    @property
    def report_notes(self) -> dict[str, str]:
        """For each report whose quantile has no value or no finite error, the reason."""
        return report_notes(self.problem.model, self.score, self.is_interrupted)

    @cached_property
    def constraints(self) -> list[ConstraintResult]:
        found = []
        learnt = self.extras.get("training", {}).get("prices")
        for at, bound in enumerate(bounds_of(self.problem.model)):
            steps = (self.score.steps or 1.0) if bound.per_step else 1.0
            value = float(self.score.columns[bound.column]) / steps
            error = float(self.score.column_errors[bound.column]) / steps
            excess = bound.sign * (value - bound.limit)
            # An optimum sits on its bound, so a computed value may pass it by what the solver itself allows.
            allowed = _ALLOWED_EXCESS[self.method] * (abs(bound.limit) or 1e-5)
            holds = True if excess + error <= allowed else False if excess - error > allowed else None
            price = self.prices[at] if self.prices else None
            found.append(
                ConstraintResult(str(bound), value, error, bound.limit, holds, price, learnt[at] if learnt else None)
            )
        return found

    @cached_property
    def curve(self) -> list[CurvePoint]:
        """A learner's greedy policy at each checkpoint. It is evaluated when first read."""
        return self.trace_curve()

    @cached_property
    def decision_seconds(self) -> float:
        """The processor time of one decision, for one environment. It is measured when first read."""
        return decision_seconds(self.problem, self.policy, self.seed)

    def values(self) -> pd.DataFrame:
        """V in each state: a learner's own, or else the policy's. `attrs["source"]` says which."""
        from mdpkit.evaluation.frames import value_frame

        return value_frame(self.problem, self.policy, self.seed)

    def q_values(self) -> pd.DataFrame:
        """Q of each state and allowed action."""
        from mdpkit.evaluation.frames import q_frame

        return q_frame(self.problem, self.policy, self.seed)

    def indices(self) -> pd.DataFrame:
        """Whittle's index of each part in each of its states."""
        from mdpkit.evaluation.frames import index_frame

        return index_frame(self.problem, self.policy)

    def sensitivity(self) -> pd.DataFrame:
        """The value's derivative in each real param, with the largest effects first."""
        import pandas as pd

        columns = [entry.name for entry in fields(Sensitivity)]
        return pd.DataFrame(list(map(asdict, self.sensitivities())), columns=columns).set_index("param")

    def sensitivities(self, progress: Progress = no_progress) -> list[Sensitivity]:
        is_learnt = [constraint.learnt_price is not None for constraint in self.constraints]
        prices = [
            (c.learnt_price if learnt else c.price) or 0.0
            for c, learnt in zip(self.constraints, is_learnt, strict=True)
        ]
        is_priced = any(is_learnt) or self.is_from_an_exact_solver
        paid = [self.sign * price for price in prices] if is_priced else []
        with reporting(progress):
            given = self.problem, self.policy, self.score, self.seed, paid, self.is_from_an_exact_solver
            return Differentiator(*given).table()

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.problem, self.policy, self.seed, self.is_from_an_exact_solver)

    def shown(self, value: float, error: float) -> str:
        """One of its numbers, with no more digits than are known."""
        return to_error(value, error if value or self.method == "simulation" else 0.0)

    def shown_per_step(self, total: float, error: float) -> str:
        steps = self.score.steps or math.nan
        return self.shown(total / steps, error / steps)

    def _simulation_keys(self) -> dict[str, Any]:
        keys: dict[str, Any] = {"failure": self.score.failure.message} if self.score.failure else {}
        if self.score.biases is not None and self.method == "simulation":
            keys["bias"], *others = self.score.biases.tolist()
            keys["term_biases"] = dict(zip(self.terms, others, strict=True))
            keys["eval_steps"] = self.score.simulated_steps
            keys |= {"unprobed": self.score.unprobed} if self.score.unprobed else {}
        if self.score.shared_biases and self.method == "simulation":
            parts = {"own": self.score.own_biases, **self.score.shared_biases}
            keys["bias_parts"] = {
                name: np.asarray(part)[: 1 + len(self.terms)].tolist() for name, part in parts.items()
            }
        return keys

    def __repr__(self) -> str:
        found = f"value {with_error(self.value, self.error)} ({self.method}), gap {percent(self.gap)}"
        found += f"; it uses {', '.join(self.uses)}" * bool(self.uses)
        return f"<mdpkit result of {self.algo} on {self.problem.model.name}: {found}>"

    def _repr_html_(self) -> str:
        model = self.problem.model
        optimum = number(self.optimum) + ("" if self.optimum_kind in (None, "true") else f" ({self.optimum_kind})")
        facts = [
            ("objective", str(model.objective)),
            ("value", f"{with_error(self.value, self.error)} ({self.method})"),
            ("optimum", optimum),
            ("gap", percent(self.gap)),
        ]
        terms = []
        for term in model.terms:
            total = self.terms[term.name], self.term_errors[term.name]
            terms.append((term.name, term.keyword, self.shown(*total), self.shown_per_step(*total)))
        terms += [
            (name, "report", self.shown(value, self.report_errors[name]), "") for name, value in self.reports.items()
        ]
        constraints = [
            (constraint.constraint, self.shown(constraint.value, constraint.error), constraint.verdict)
            for constraint in self.constraints
        ]
        rules = [(rule.when, rule.action) for rule in self.summary.rules]
        footnotes = Footnotes()
        label = footnotes.marked(self.algo, self.notes)
        tables = [
            html_table(("", ""), facts, footnotes.lines),
            html_table(("term", "", model.objective.criterion.name, "per step"), terms),
            *(f"<p>{plain(f'{name}: {note}')}</p>" for name, note in self.report_notes.items()),
            html_table(("constraint", "value", ""), constraints),
            *(f"<p>{plain(line)}</p>" for line in self.summary.shape),
            html_table(("when", "the policy takes"), rules),
        ]
        return f"<div><b>{plain(model.name)}</b>, {plain(label)}{''.join(tables)}</div>"

    def as_json(self) -> dict[str, Any]:
        named = (
            "value",
            "error",
            "method",
            "optimum",
            "optimum_kind",
            "bounds",
            "reads_hidden_state",
            "uses",
            "gap",
            "terms",
            "term_errors",
            "terms_per_step",
            "elements",
            "reports",
            "report_errors",
        )
        return strict(
            {
                "model": self.model,
                "algo": self.algo,
                "seed": self.seed,
                **{name: getattr(self, name) for name in named},
                **({"report_notes": self.report_notes} if self.report_notes else {}),
                **self._simulation_keys(),
                "constraints": [asdict(constraint) for constraint in self.constraints],
                **({"learners": [asdict(learner) for learner in self.learners]} if self.learners else {}),
                "curve": [asdict(point) for point in self.curve],
                "states": self.states,
                "steps": self.steps,
                "seconds": self.seconds,
                "interrupted": self.is_interrupted,
                **self.extras,
            }
        )
