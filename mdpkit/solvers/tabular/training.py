"""Runs the compiled loop in short stretches. Between them it moves the schedules, averages Q and hears Ctrl-C."""

import math

import numpy as np

from mdpkit.errors import NotConverged, Unsuited, UsageError
from mdpkit.evaluation.problem import Problem, seed_for
from mdpkit.runtime.policies import Policy
from mdpkit.solvers.base import Checkpoint, Run, Solution
from mdpkit.solvers.interrupts import deferred_interrupt
from mdpkit.solvers.tabular import budget
from mdpkit.solvers.tabular import structures as at
from mdpkit.solvers.tabular.choices import FEW_ACTIONS
from mdpkit.solvers.tabular.environment import Environment
from mdpkit.solvers.tabular.layout import Layout
from mdpkit.solvers.tabular.own_rules import rule_of
from mdpkit.solvers.tabular.settings import TabularOptions
from mdpkit.solvers.tabular.step_size import StepSizeBoost, best_tried
from mdpkit.solvers.tabular.storage import Storage
from mdpkit.solvers.tabular.structures import Design, Settings

_MOST_STRETCHES = 200
_FEWEST_STRETCHES = 40
_SHORT_STRETCH, _LONGEST_STRETCH = 1e6, 1e8  # of work
_PAIRS_AVERAGED = 3e8  # in all; a large table is averaged over fewer snapshots
_PILOT_STEPS = 100_000
_WATCHED_ROWS = 10_000
_TIED = 1e-11
_CENTRE_PACE = 200
_FAR_APART = 100  # times the range of the payoffs
LONGEST_EPISODE = 1000
_FIRST_LEAK = 1e-3
_MOST_LEAK = 0.05


def design_for(options: TabularOptions, layout: Layout, key_slot: int) -> Design:
    if options.rule == "double-q" and (options.choice.startswith("thompson") or options.planning_steps != 0):
        raise UsageError("the rule `double-q` combines with neither Thompson sampling nor planning")
    return Design(
        rule=rule_of(options),
        choice=options.choice,
        planning="none" if options.planning_steps == 0 else options.planning_model,
        heuristic="none" if options.heuristic is None else "payoff" if options.heuristic == "payoff" else "policy",
        is_hashed=layout.is_hashed,
        row_decides_mask=layout.row_decides_mask,
        actions=layout.action_count if layout.action_count <= FEW_ACTIONS else 0,
        key_slot=key_slot,
    )


class Training:
    RESUMED = (
        "_environment",
        "_storage",
        "_machine",
        "_generator",
        "_settings",
        "_budget",
        "_steps",
        "_sum",
        "_snapshots",
        "_last_snapshot",
        "_step_size",
        "_curve",
        "_marks",
    )

    def __init__(self, problem: Problem, options: TabularOptions, run: Run) -> None:
        self._problem = problem
        self._model = problem.model
        self._options = options
        self._run = run
        self._layout = self._new_layout()
        self._encoding = self._layout.encoding
        self._environment = self._new_environment(None if options.heuristic == "payoff" else options.heuristic)
        self._design = design_for(options, self._layout, self._environment.key_slot)
        self._budget, self._planning_steps, self._cost = budget.plan_work(
            problem, self._design, self._layout.seen.size, run.steps or options.steps, options.planning_steps
        )
        self._settings = self._first_settings()
        slots = (self._environment.state_ints, self._environment.state_reals) if self._settings.revisits else None
        self._storage = Storage(
            self._design, self._encoding, self._layout.action_count, options.initial_value, options.memory * 1e9, slots
        )
        self._generator = np.random.default_rng(seed_for(run.seed, "learning"))
        self._machine = self._environment.new_machine(int(self._generator.integers(1 << 63)))
        self._machine.levels[[at.EPSILON, at.TEMPERATURE]] = options.epsilon_at(0), options.temperature_at(0, 1.0)
        self._learn = self._environment.learner(self._design)
        self._steps, self._sum, self._snapshots = 0, np.zeros((0, self._layout.action_count)), np.zeros(0)
        self._last_snapshot = 0
        self._step_size = (
            StepSizeBoost() if self._settings.boost == StepSizeBoost.LEAST and options.rate_boost is None else None
        )
        self._curve: list[Checkpoint] = []
        self._marks: list[int] = []  # the steps at which the curve's next points are due

    def _new_layout(self) -> Layout:
        if self._options.carry_on or self._options.bridge:
            raise UsageError("the options `carry_on` and `bridge` are for a model with an `agent` block")
        return Layout(self._problem)

    def _new_environment(self, heuristic: str | None) -> Environment:
        return Environment(self._problem, self._encoding, heuristic)

    def _first_settings(self) -> Settings:
        options = self._options
        objective = self._model.objective
        discount = objective.discount if options.discount is None else options.discount
        sees_all = not self._model.observations
        memory = 1 / (1 - discount) if discount < 1 else math.inf
        usual = LONGEST_EPISODE if options.is_tuned else int(min(max(2 * memory, 20), LONGEST_EPISODE))
        return Settings(
            discount=discount,
            payoff_scale=options.payoff_scale,
            rate=options.learning_rate or 0.0,
            boost=0.0
            if options.is_tuned
            else options.rate_boost or (1.0 if self._design.planning == "counts" else StepSizeBoost.LEAST),
            hurry=0.0,
            centring=0.0,
            centre_floor=-np.inf,
            centres_by_planning=False,
            epsilon_decay=options.epsilon_decay or 1.0,
            epsilon_end=(options.epsilon_end or 0.0) if options.epsilon_decay else 0.0,
            temperature_decay=options.temperature_decay or 1.0,
            temperature_end=(options.temperature_end or 0.0) if options.temperature_decay else 0.0,
            untried_first=0.0,
            advice=0.0,
            revisits=(0.5 if sees_all and not options.is_tuned else 0.0)
            if options.revisits is None
            else options.revisits,
            detours=0.0,
            prior=options.prior or (1.0 if options.choice == "thompson-beta" else 3.0),
            floor=options.floor,
            episode_length=options.episode_length or objective.horizon or usual,
            revisit_length=options.revisit_length,
            planning_steps=self._planning_steps,
            state_ints=self._environment.state_ints,
            state_reals=self._environment.state_reals,
        )

    @property
    def _is_centred(self) -> bool:
        """Under `average` the centre is the gain, and the rule is its differential form."""
        options = self._options
        objective = self._model.objective
        if self._settings.discount == 1 or (objective.criterion == "total" and options.discount is None):
            return objective.criterion == "average"
        is_plain = options.is_tuned or options.initial_value or options.choice == "thompson-beta"
        return (
            not (is_plain or self._model.terminals or objective.horizon) if options.centre is None else options.centre
        )

    def _schedule(self) -> None:
        options = self._options
        levels = self._machine.levels
        done = self._steps / self._budget
        if not options.epsilon_decay:
            levels[at.EPSILON] = options.epsilon_at(done)
        if options.choice == "boltzmann" and not (options.temperature_decay and self._steps):
            levels[at.TEMPERATURE] = options.temperature_at(
                done, self._spread() if options.temperature is None else 1.0
            )
        # A centre that lags makes every Q drift, and the most visited drift most. So it follows the recent steps.
        centring = _CENTRE_PACE / (self._steps + 1000 * _CENTRE_PACE) if self._is_centred else 0.0
        self._settings = self._settings._replace(
            centring=centring,
            centre_floor=self._centre_floor() if centring and self._settings.discount == 1 else -np.inf,
            centres_by_planning=self._design.planning == "counts" and self._has_drifted_apart(),
            untried_first=options.untried_at(self._steps),
            advice=options.advice_at(done),
            detours=options.detours_at(done, can_revisit=self._settings.revisits > 0),
        )

    def _watched(self) -> tuple[np.ndarray, np.ndarray]:
        table = self._storage.table
        rows = self._storage.used_rows(self._machine)
        return table.q[rows][:_WATCHED_ROWS], table.visits[rows][:_WATCHED_ROWS]

    def _centre_floor(self) -> float:
        """The values of a trap that earns less for ever sink without end. Its steps must not pull the gain down."""
        values = best_tried(*self._watched())
        if len(values := values[np.isfinite(values)]) < 3:
            return -np.inf
        middle = float(np.median(values))
        return middle - 5 * (values.max() - middle) if values.max() > middle else -np.inf

    def _has_drifted_apart(self) -> bool:
        """Undiscounted, planning pulls the values of classes with different gains apart without end.

        The error of a real step into one of them is then too noisy to learn the gain from.
        """
        q, visits = self._watched()
        if self._settings.discount < 1 or not (is_tried := visits > 0).any():
            return False
        payoffs = self._storage.table.payoffs[self._storage.used_rows(self._machine)][:_WATCHED_ROWS]
        return bool(np.ptp(q[is_tried]) > _FAR_APART * np.ptp(payoffs[is_tried]))

    def _spread(self) -> float:
        q, visits = self._watched()
        shortfall = np.where(visits > 0, best_tried(q, visits)[:, None] - np.where(visits > 0, q, 0), 0)
        weights = (visits > 0) * visits.sum(axis=1, keepdims=True)
        return float((shortfall * weights).sum() / max(1.0, weights.sum())) or 1.0

    def _advance(self, steps: int, settings: Settings) -> None:
        cursor = self._machine.cursor
        goal = min(self._steps + steps, self._budget)
        while self._steps < goal:
            storage = self._storage
            storage.pack_outcomes(self._machine)
            self._steps += self._learn(
                storage.table, storage.experience, self._machine, settings, self._generator, goal - self._steps
            )
            if cursor[at.STATUS] == at.FULL:
                storage.grow(self._machine)
                cursor[at.STATUS] = at.RUNNING
            elif cursor[at.STATUS] == at.NEVER_STARTS:
                self._budget = goal = self._steps
            elif cursor[at.STATUS] == at.NOT_POSITIVE:
                message = "the Beta form of Thompson sampling needs Q > 0, but a Q has fallen to 0 or below"
                advice = "make the payoffs positive, set `floor` above 0, or use `choice=thompson`"
                raise Unsuited(message, self._model.objective.place, [advice])
            elif cursor[at.STATUS] != at.RUNNING:
                raise self._environment.error(self._machine)
        if math.isnan(self._machine.levels[at.CENTRE]):  # every error is added to it, if only with a weight of 0
            raise NotConverged("the learner's values are no longer numbers; an update gave NaN or infinity")

    def _break_ties_with_waiting(self, steps: int) -> None:
        """Under `total`, a free loop ties with the way out of it. If the greedy policy is seen to wait for ever on a
        payoff that it expects, a slight discount is brought in, and raised until it stops.
        """
        cursor = self._machine.cursor
        levels = self._machine.levels
        settings = self._settings
        cursor[at.STALLED], cursor[at.ROW], usual = 0, -1, levels.copy()
        levels[at.EPSILON] = levels[at.TEMPERATURE] = 0.0
        self._advance(
            steps,
            settings._replace(
                advice=0.0, detours=0.0, revisits=0.0, prior=settings.prior * (self._design.choice != "thompson")
            ),
        )
        levels[[at.EPSILON, at.TEMPERATURE]] = usual[[at.EPSILON, at.TEMPERATURE]]
        if cursor[at.STALLED]:
            leak = min(_MOST_LEAK, max(_FIRST_LEAK, 1.1 * (1 - settings.discount)))
            self._settings = settings._replace(discount=1 - leak)

    def _values(self) -> np.ndarray:
        """Q as it stands, without the centre."""
        q = self._storage.table.q[self._storage.used_rows(self._machine)]
        discount = self._settings.discount
        return q + self._machine.levels[at.CENTRE] / (1 - discount) if discount < 1 else q.copy()

    def _add_snapshot(self) -> None:
        values = self._values()
        rows = self._storage.used_rows(self._machine)
        if missing := len(values) - len(self._sum):
            self._sum = np.pad(self._sum, [(0, missing), (0, 0)])
            self._snapshots = np.pad(self._snapshots, (0, missing))
        is_settled = self._storage.table.untried[rows] == 0  # a value that was never updated would drag the mean
        values[~is_settled] = 0
        self._sum += values
        self._snapshots += is_settled

    def _learnt(self) -> np.ndarray:
        values = self._values()
        averaged = np.flatnonzero(self._snapshots)
        values[averaged] = self._sum[averaged] / self._snapshots[averaged, None]
        return values

    def _policy(self, values: np.ndarray) -> Policy:
        table = self._storage.table
        used = self._storage.used_rows(self._machine)
        if self._snapshots.any():  # where the averages tie, keep to the action that the learner has been taking
            taken = np.arange(len(values)), table.q[used].argmax(axis=1)
            values = values.copy()
            values[taken] += _TIED * np.abs(values[taken])
        return self._layout.policy(table.keys[used] if self._design.is_hashed else None, values, table.visits[used])

    def _checkpoint(self) -> Checkpoint:
        levels = self._machine.levels
        earned = levels[at.EARNED] / levels[at.EARNING_STEPS] if levels[at.EARNING_STEPS] else math.nan
        levels[[at.EARNED, at.EARNING_STEPS]] = 0
        return Checkpoint(self._steps, self._policy(self._learnt()), earned)

    def _stretch(self) -> int:
        """The work between two stretches grows with the table, so a large table or a short run gets fewer."""
        worthwhile = max(
            20 * self._machine.cursor[at.ROWS] * self._storage.table.q.shape[1], _SHORT_STRETCH / self._cost
        )
        steps = max(self._budget / _MOST_STRETCHES, min(worthwhile, self._budget / _FEWEST_STRETCHES))
        return int(max(1, min(steps, _LONGEST_STRETCH / self._cost)))

    def _fit_budget_to_visited_states(self) -> None:
        """The product of the variables says little of a space of which only a part is reached."""
        self._schedule()
        found = []
        for _ in range(2):
            self._advance(min(_PILOT_STEPS, self._budget // 40), self._settings)
            found.append(int(self._machine.cursor[at.ROWS]))
        if found[1] <= 1.05 * found[0]:
            fitted = budget.plan_work(self._problem, self._design, found[1], None, self._planning_steps)[0]
            self._budget = min(self._budget, max(fitted, 20 * self._steps))

    def _begin(self) -> None:
        if not (self._run.steps or self._options.steps):
            self._fit_budget_to_visited_states()
        count = self._options.checkpoints
        self._marks = sorted({self._budget * mark // count for mark in range(1, count + 1)} - {0})

    def _learn_a_stretch(self) -> None:
        options = self._options
        objective = self._model.objective
        marks = self._marks
        is_open_ended = objective.criterion == "total" and not objective.horizon
        may_wait = is_open_ended and options.discount is None and not options.is_tuned
        self._schedule()
        goal = min(self._steps + self._stretch(), marks[0] if marks else self._budget)
        if may_wait and goal - self._steps > 20 * self._settings.episode_length:
            self._break_ties_with_waiting(4 * self._settings.episode_length)
        self._advance(goal - self._steps, self._settings)
        if self._step_size:
            table = self._storage.table
            used = self._storage.used_rows(self._machine)
            may_rise = self._steps < self._budget / 2
            boost = self._step_size.next_boost(table.q[used], table.visits[used], self._is_centred, may_rise)
            self._settings = self._settings._replace(hurry=boost)
        tail = (0.0 if options.is_tuned else 0.5) if options.average_tail is None else options.average_tail
        is_due = self._steps - self._last_snapshot >= self._budget * self._storage.table.q.size / _PAIRS_AVERAGED
        if self._steps > (1 - tail) * self._budget and is_due:
            self._add_snapshot()
            self._last_snapshot = self._steps
        if marks and self._steps >= marks[0]:
            marks.pop(0)
            self._curve.append(self._checkpoint())

    def solve(self) -> Solution:
        run = self._run
        name = f"learning {self._run.seed}"
        run.progress("compiling", None)
        self._learn(self._storage.table, self._storage.experience, self._machine, self._settings, self._generator, 0)
        if not run.backups.restore(name, self, self._problem):
            self._begin()
        with deferred_interrupt() as interrupt:
            is_stopping = False
            while self._steps < self._budget and not is_stopping:
                self._learn_a_stretch()
                run.progress("learning", self._steps / max(1, self._budget))
                is_stopping = interrupt.is_set()
                run.backups.keep(name, self, self._problem, is_stopping)
        values = self._learnt()
        table = self._storage.table
        used = self._storage.used_rows(self._machine)
        details = {"q": values, "visits": table.visits[used]}
        if self._design.choice == "thompson-beta":
            details |= {"good": table.first[used], "bad": table.second[used]}
        return Solution(
            self._policy(values),
            self._steps,
            int(self._machine.cursor[at.ROWS]),
            checkpoints=tuple(self._curve),
            is_interrupted=interrupt.is_set(),
            details=details,
            extras={"training": {"bytes": self._storage.bytes_held()}},
        )
