"""Runs the compiled loop in *stretches*: 40 to 200 of them, or more in a very long run.

Within a stretch the loop's parameters are fixed. Between two, the learner moves its schedules and averages Q.
"""

import math
from typing import Any

import numpy as np

from mdpkit.errors import NotConverged, Unsuited, UsageError
from mdpkit.evaluation.problem import Problem, seed_for
from mdpkit.runtime.dynamics import RUNNING
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.uses import Use
from mdpkit.solvers.base import Run, Solution
from mdpkit.solvers.learning import Learner, usual_duration
from mdpkit.solvers.tabular import budget, diagnostics, settling
from mdpkit.solvers.tabular import structures as at
from mdpkit.solvers.tabular.agents import AgentsEnvironment, AgentsLayout
from mdpkit.solvers.tabular.averaging import TailAverage
from mdpkit.solvers.tabular.choices import FEW_ACTIONS
from mdpkit.solvers.tabular.environment import JointEnvironment
from mdpkit.solvers.tabular.layout import JointLayout, Layout
from mdpkit.solvers.tabular.own_rules import rule_of
from mdpkit.solvers.tabular.settings import TabularOptions
from mdpkit.solvers.tabular.step_size import StepSizeBoost
from mdpkit.solvers.tabular.storage import Storage
from mdpkit.solvers.tabular.structures import Design, Parameters

_MOST_STRETCHES = 200
_FEWEST_STRETCHES = 40
_SHORT_STRETCH = 1e6  # in the units of work of `budget`
_LONGEST_STRETCH = 1e8
_PAIRS_AVERAGED = 3e8  # in all; a large table is averaged over fewer snapshots
_PILOT_STEPS = 100_000
_TIED = 1e-11  # values this close, relatively, count as equal
_CENTRE_BOOST = 200  # c in the centre's step size, c / (steps + 1000 c)
_LONGEST_EPISODE = 1000
_NEVER = 1 << 56  # steps
_TIE_DISCOUNTS = 0.999, 0.95  # the first and the lowest that are tried against waiting for ever


def _design_for(options: TabularOptions, layout: Layout, problem: Problem) -> Design:
    if options.rule == "double-q" and (options.choice.startswith("thompson") or options.planning_steps != 0):
        raise UsageError("the rule `double-q` combines with neither Thompson sampling nor planning")
    if options.heuristic and options.choice == "thompson-beta" and not options.fade_heuristic:
        raise UsageError("the choice `thompson-beta` does not read Q, so a heuristic needs `fade_heuristic=true`")
    assert options.planning_model
    return Design(
        rule=rule_of(options),
        choice=options.choice,
        planning="none" if options.planning_steps == 0 else options.planning_model,
        heuristic="none" if options.heuristic is None else "payoff" if options.heuristic == "payoff" else "policy",
        fades_heuristic=bool(options.fade_heuristic),
        is_hashed=layout.is_hashed,
        row_decides_mask=layout.row_decides_mask,
        actions=layout.action_count if layout.action_count <= FEW_ACTIONS else 0,
        is_timed=problem.model.is_timed,
        has_real_state=problem.model.has_real_state,
        agents=problem.population.agent_count,
        learners=problem.population.learner_count,
        bridges=bool(options.bridge),
    )


class TabularLearner(Learner):
    RESUMED = (
        "_storage",
        "_machine",
        "_generator",
        "_parameters",
        "budget",
        "next_look",
        "steps",
        "_average",
        "_recent",
        "_step_size",
        "_summary",
        "_stretch_end",
        "_trial_end",
    )
    options: TabularOptions

    def __init__(self, problem: Problem, options: TabularOptions, run: Run) -> None:
        self._problem = problem
        self._model = problem.model
        self.options = options = options.decided().fitted_to_agents(problem, may_set_epsilon=not options.is_sarsa)
        self._given_steps = run.steps or options.steps
        layout, environment = (
            (AgentsLayout, AgentsEnvironment) if self._model.agents else (JointLayout, JointEnvironment)
        )
        self._layout = layout(problem, options)
        self._environment = environment(problem, self._layout, options)
        self._design = _design_for(options, self._layout, problem)
        self.steps = 0
        self._stretch_end = 0  # in steps
        self._trial_end = 0
        self.budget, self._planning_steps, self._cost = budget.plan_work(
            problem, self._design, self._layout.seen.size, self._given_steps, options.planning_steps
        )
        self.least_steps = budget.SETTLING_WORK / self._cost
        self._summary: tuple[Any, ...] = ()
        self._parameters = self._first_parameters()
        slots = (self._parameters.state_ints, self._parameters.state_reals) if self._parameters.revisits else None
        self._storage = Storage(self._design, self._layout, options, slots)
        self._storage.states.agents["learner"] = problem.population.learners
        self._generator = np.random.default_rng(seed_for(run.seed, "learning"))
        self._machine = self._environment.new_machine(int(self._generator.integers(1 << 63)))
        self._parameters = self._parameters._replace(scramble=int(self._generator.spawn(1)[0].integers(1 << 63)) | 1)
        self._machine.levels[[at.EPSILON, at.TEMPERATURE]] = options.epsilon_at(0), options.temperature_at(0, 1.0)
        self._average = TailAverage(self._layout.action_count)
        self._recent = TailAverage(self._layout.action_count)  # for the next look; Q itself is too noisy
        may_adapt = self._parameters.boost == StepSizeBoost.LEAST and options.rate_boost is None
        self._step_size = StepSizeBoost() if may_adapt and options.wants(options.adaptive_rate) else None
        run.progress("compiling", None)
        self._loop = self._environment.compiled_loop(self._design)
        self._learn(self._parameters, 0)

    def _usual_episode_length(self, discount: float) -> int:
        options = self.options
        if options.carry_on:
            return _NEVER
        # When bridging, a cut would spoil the targets of the agents that are passive at the time.
        if discount == 1 or options.bridge or not options.wants(options.short_episodes):
            return self._model.objective.horizon or _LONGEST_EPISODE
        return self._model.objective.horizon or int(np.clip(2 / (1 - discount), 20, _LONGEST_EPISODE))

    def _first_parameters(self) -> Parameters:
        options = self.options
        usual = usual_duration(self._problem)
        discount = self._model.objective.discount**usual if options.discount is None else options.discount
        boost = options.rate_boost or (1.0 if self._design.planning == "counts" else StepSizeBoost.LEAST)
        # A start from elsewhere would change how often each hidden state lies behind an observation.
        may_revisit = self._layout.sees_all and not (options.carry_on or options.bridge)
        usual_revisits = 0.5 * (may_revisit and options.is_extended)
        return Parameters(
            discount=discount,
            payoff_scale=options.payoff_scale,
            rate=options.learning_rate or 0.0,
            boost=0.0 if options.learning_rate else boost,
            epsilon_decay=options.epsilon_decay or 1.0,
            epsilon_end=(options.epsilon_decay and options.epsilon_end) or 0.0,
            temperature_decay=options.temperature_decay or 1.0,
            temperature_end=(options.temperature_decay and options.temperature_end) or 0.0,
            revisits=usual_revisits if options.revisits is None else options.revisits,
            prior=options.prior or (1.0 if options.choice == "thompson-beta" else 3.0),
            floor=options.floor,
            episode_length=options.episode_length or self._usual_episode_length(discount),
            revisit_length=options.revisit_length,
            planning_steps=self._planning_steps,
            state_ints=self._environment.dynamics.state_ints,
            state_reals=self._environment.dynamics.state_reals,
            time_scale=1 / usual,
        )

    @property
    def _rows(self) -> slice:
        return self._storage.used_rows(self._machine)

    @property
    def _is_centred(self) -> bool:
        """Whether an estimate of the mean payoff is taken off each payoff. Under `average` it always is."""
        options = self.options
        objective = self._model.objective
        if options.carry_on and self._parameters.discount == 1 and not self._model.terminals:
            return True
        is_total = not (objective.criterion.is_discounted or objective.is_long_run)
        if self._parameters.discount == 1 or (is_total and options.discount is None):
            return objective.is_long_run
        if options.centre is not None:
            return options.centre
        # An optimistic start and the Beta counts depend on the level of Q, which centring shifts.
        needs_levels = options.initial_value or options.choice == "thompson-beta"
        return options.is_extended and not (needs_levels or self._model.terminals or objective.horizon)

    def extensions(self) -> dict[str, Any]:
        options = self.options
        objective = self._model.objective
        learns_gain = self._is_centred and self._parameters.discount == 1
        may_wait = objective.is_endless_total and options.discount is None
        plans = self._design.planning == "counts"
        has_one_level = self._design.learners == 1  # the learners' values differ in level, so no one floor suits all
        is_length_free = not (options.episode_length or objective.horizon)
        return {
            "untried_first": options.gate_scale is None and options.wants(options.untried_first),
            "revisits": self._parameters.revisits,
            "short_episodes": is_length_free and self._parameters.episode_length < _LONGEST_EPISODE,
            "detours": options.is_sarsa and options.detours_at(0, can_revisit=self._parameters.revisits > 0),
            "quasi_random": self._environment.is_quasi_random,
            "average_tail": options.tail,
            "adaptive_rate": self._step_size,
            "centre": self._is_centred and not learns_gain,
            "centre_floor": learns_gain and has_one_level and options.wants(options.centre_floor, at_any_rate=True),
            "centre_by_planning": learns_gain and plans and options.wants(options.centre_by_planning, at_any_rate=True),
            "break_ties": may_wait and options.wants(options.break_ties),
            "split_bins": self._layout.sides > 1,
            "planning_model": plans,
            "fade_heuristic": options.fade_heuristic,
            "bridge": options.bridge,
            "myopic": options.myopic,
        } | options.own_extensions()

    def chosen(self) -> dict[str, Any]:
        options = self.options
        given = self._parameters
        found = {name: getattr(given, name) for name in ("discount", "episode_length", "planning_steps", "revisits")}
        found |= {name: getattr(options, name) for name in ("planning_model", "choice", "floor", "gate_scale")}
        first, last = (options.detours_at(done, can_revisit=given.revisits > 0) for done in (0, 1))
        found |= {
            "average_tail": options.tail,
            "learning_rate": options.learning_rate or "falling with a pair's visits",
            "rate_boost": given.boost or "none",
            "prior": given.prior if options.choice.startswith("thompson") else "none",
            "detours": first if first == last else f"falling from {first:g} to {last:g}",
        }
        return super().chosen() | found | options.chosen_exploration()

    def uses(self) -> set[Use]:
        is_on = self.extensions()
        return {Use.SIMULATOR_CONTROL} if is_on["revisits"] or is_on["detours"] or is_on["quasi_random"] else set()

    def _schedule(self) -> None:
        options = self.options
        levels = self._machine.levels
        table = self._storage.table
        done = self.steps / self.budget
        is_on = self.extensions()
        if not options.epsilon_decay:
            levels[at.EPSILON] = options.epsilon_at(done)
        if options.choice == "boltzmann" and not (options.temperature_decay and self.steps):
            levels[at.TEMPERATURE] = options.temperature_at(done, diagnostics.spread(table, self._rows))
        self._parameters = self._parameters._replace(
            # If the centre lagged behind the mean payoff, the values would drift, each as fast as it is visited.
            centring=self._is_centred * _CENTRE_BOOST / (self.steps + 1000 * _CENTRE_BOOST),
            centre_floor=diagnostics.centre_floor(table, self._rows) if is_on["centre_floor"] else -np.inf,
            centres_by_planning=is_on["centre_by_planning"] and diagnostics.has_drifted_apart(table, self._rows),
            untried_first=options.untried_at(self.steps),
            advice=options.advice_at(done),
            detours=options.detours_at(done, can_revisit=self._parameters.revisits > 0),
        )

    def _learn(self, parameters: Parameters, steps: int) -> int:
        storage = self._storage
        return self._loop(
            storage.table, storage.experience, self._machine, storage.states, parameters, self._generator, steps
        )

    def _run_until(self, goal: int, parameters: Parameters) -> None:
        counters = self._machine.counters
        while self.steps < goal:
            self._storage.pack_outcomes(self._machine)
            self.steps += self._learn(parameters, goal - self.steps)
            if counters[at.STATUS] == at.FULL:
                self._storage.grow(self._machine)
                counters[at.STATUS] = RUNNING
            elif counters[at.STATUS] == at.NEVER_STARTS:
                self.budget = goal = self.steps
            elif counters[at.STATUS] == at.NOT_POSITIVE:
                message = "the Beta form of Thompson sampling needs Q > 0, but a Q has fallen to 0 or below"
                advice = "make the payoffs positive, set `floor` above 0, or use `choice=thompson`"
                raise Unsuited(message, self._model.objective.place, [advice])
            elif counters[at.STATUS] != RUNNING:
                raise self._environment.error(self._machine)
        if np.isnan(self._centres).any():  # every error is added to a centre, if only with a weight of 0
            raise NotConverged("the learner's values are no longer numbers; an update gave NaN or infinity")

    def _try_greedily(self, limit: int) -> None:
        """Runs a few greedy episodes, and lowers the discount a little if any of them stalls.

        Without a discount, waiting in a loop that pays nothing has the same Q as leaving it, so the greedy policy
        may wait for ever.
        """
        levels = self._machine.levels
        parameters = self._parameters
        exploration = levels[[at.EPSILON, at.TEMPERATURE]]
        levels[[at.EPSILON, at.TEMPERATURE]] = 0.0
        prior = parameters.prior * (self._design.choice != "thompson")
        greedy = parameters._replace(
            epsilon_end=0.0, temperature_end=0.0, advice=0.0, detours=0.0, revisits=0.0, prior=prior
        )
        self._run_until(min(self._trial_end, limit), greedy)
        levels[[at.EPSILON, at.TEMPERATURE]] = exploration
        if self.steps == self._trial_end and self._machine.counters[at.STALLED_EPISODES]:
            first, lowest = _TIE_DISCOUNTS
            self._parameters = parameters._replace(
                discount=max(lowest, min(first, 1 - 1.1 * (1 - parameters.discount)))
            )

    @property
    def _centres(self) -> np.ndarray:
        return self._storage.states.levels[:, at.CENTRE]

    @property
    def _words(self) -> np.ndarray | None:
        return self._storage.table.keys[self._rows] if self._design.is_hashed else None

    def _values(self) -> np.ndarray:
        """Q as it stands, with what centring took off added back."""
        q = self._storage.table.q[self._rows]
        centres = self._centres[self._storage.states.row_learners[self._rows], None]
        discount = self._parameters.discount
        return q + centres / (1 - discount) if discount < 1 else q.copy()

    def _policy(self, values: np.ndarray, shown: np.ndarray | None) -> Policy:
        """An untried action is taken only where no tried one is allowed."""
        table = self._storage.table
        values = np.where(table.visits[self._rows] > 0, values, -np.inf)
        if self._average.counts.any():  # where the averages tie, keep to the action that the learner has been taking
            taken = np.arange(len(values)), table.q[self._rows].argmax(axis=1)
            values[taken] *= 1 + _TIED * np.sign(values[taken])
        goes_on = self.options.carry_on and self.steps and not self._machine.counters[at.HAS_ENDED]
        start = self._environment.state_in(self._machine) if goes_on else None
        return self._layout.policy(self._words, values, shown, start)

    def policies(self) -> list[Policy]:
        """Under a constraint they are not averaged, since the prices must see what their last move did."""
        values = self._values()
        return [self._policy(values if self._model.constraints else self._average.applied_to(values), None)]

    def has_settled(self) -> bool:
        q = self._recent.applied_to(self._values())
        self._recent = TailAverage(self._layout.action_count)
        visits = self._storage.table.visits[self._rows]
        discount = self._parameters.discount
        payoffs = diagnostics.best_tried(q, visits) * (1 - discount or 1 / self._parameters.episode_length)
        if discount == 1 and self._is_centred:
            payoffs[:] = self._centres[0]
        before = settling.Summary(*self._summary) if self._summary else None
        self._summary = settling.summary_of(q, visits, payoffs, before.look + 1 if before else 0)
        return before is not None and settling.has_settled(q, visits, self._summary, before)

    def set_prices(self, prices: np.ndarray) -> None:
        self._environment.set_prices(self._machine, prices)

    def take_earnings(self) -> list[float]:
        levels = self._machine.levels
        earned = levels[at.EARNED] / levels[at.EARNING_STEPS] if levels[at.EARNING_STEPS] else math.nan
        levels[[at.EARNED, at.EARNING_STEPS]] = 0
        return [earned]

    def _stretch(self) -> int:
        """Its steps. The work between two stretches grows with the table, so a large table gets longer ones."""
        worthwhile = max(
            20 * self._machine.counters[at.ROWS] * self._storage.table.q.shape[1], _SHORT_STRETCH / self._cost
        )
        steps = max(self.budget / _MOST_STRETCHES, min(worthwhile, self.budget / _FEWEST_STRETCHES))
        return int(max(1, min(steps, _LONGEST_STRETCH / self._cost)))

    def begin(self) -> None:
        """Lowers a default budget if a pilot run stops finding new states, since most may be out of reach."""
        if self._given_steps:
            return
        self._schedule()
        found = []
        for _ in range(2):
            self._run_until(min(self.steps + min(_PILOT_STEPS, self.budget // 40), self.budget), self._parameters)
            found.append(int(self._machine.counters[at.ROWS]))
        if found[1] <= 1.05 * found[0]:
            fitted = budget.plan_work(self._problem, self._design, found[1], None, self._planning_steps)[0]
            self.budget = min(self.budget, max(fitted, 20 * self.steps))

    def advance(self, limit: int) -> None:
        """The limit only pauses a stretch. If it ended one, looking at a run would change its schedules."""
        if self.steps >= self._stretch_end:
            self._begin_stretch()
        if self.steps < self._trial_end:
            self._try_greedily(limit)
        self._run_until(min(self._stretch_end, limit, self.budget), self._parameters)
        if self.steps == self._stretch_end:
            self._end_stretch()

    def _begin_stretch(self) -> None:
        self._schedule()
        self._stretch_end = min(self.steps + self._stretch(), self.budget)
        length = self._parameters.episode_length
        if self.extensions()["break_ties"] and self._stretch_end - self.steps > 20 * length:
            self._trial_end = self.steps + 4 * length
            self._machine.counters[at.STALLED_EPISODES] = 0
            self._machine.counters[at.IS_UNDER_WAY] = False

    def _end_stretch(self) -> None:
        table = self._storage.table
        rows = self._rows
        if self._step_size:
            may_rise = self.steps < self.budget / 2
            boost = self._step_size.next_boost(table.q[rows], table.visits[rows], self._is_centred, may_rise)
            self._parameters = self._parameters._replace(adaptive_boost=boost)
        if self.next_look and self.steps > self.next_look / 2:
            self._recent.add(self._values(), table.untried[rows] == 0, self.steps)
        is_due = self.steps - self._average.last_steps >= self.budget * table.q.size / _PAIRS_AVERAGED
        if self.steps > (1 - self.options.tail) * self.budget and is_due:
            self._average.add(self._values(), table.untried[rows] == 0, self.steps)

    def solutions(self, is_interrupted: bool) -> list[Solution]:
        values = self._average.applied_to(self._values())
        table = self._storage.table
        details = {"q": self._model.objective.sign * values, "visits": table.visits[self._rows]}
        if self._design.choice == "thompson-beta":
            details |= {"good": table.successes[self._rows], "bad": table.failures[self._rows]}
        states = int(self._machine.counters[at.ROWS])
        extras = {"training": {"bytes": self._storage.bytes_held()}}
        tried = np.where(table.visits[self._rows] > 0, values / self._parameters.payoff_scale, np.nan)
        details |= self._layout.details(self._words)
        return [Solution(self._policy(values, tried), self.steps, states, details=details, extras=extras)]
