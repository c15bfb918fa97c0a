"""The one learning loop. It is compiled together with a model's step and with the parts that a design names."""

from typing import Any

import numpy as np
from numba import int64, uint64

from mdpkit.codegen.jit import fused
from mdpkit.codegen.scalar_ops import assume, uniform
from mdpkit.solvers.tabular import structures as at
from mdpkit.solvers.tabular.choices import CHOICES, random_action, untried_action
from mdpkit.solvers.tabular.lookup import make_lookup, restore
from mdpkit.solvers.tabular.planning import ending_worth, make_plan, make_remember, move_centre, step_size, tried_pair
from mdpkit.solvers.tabular.rules import RULES, double_update, single_update
from mdpkit.solvers.tabular.structures import Design, Experience, Machine, Settings, Table

MOST_TERMINAL_STARTS = 100_000


def make_act(design: Design, choose: Any, is_advised: Any) -> Any:
    by_payoff = design.heuristic == "payoff"
    by_policy = design.heuristic == "policy"

    @fused
    def advised(table: Table, row: int, view: int, machine: Machine, generator: Any) -> int:
        top = -np.inf
        chosen = -1
        for action in range(table.q.shape[1]):
            if table.q[uint64(view), uint64(action)] > -np.inf:
                if by_policy:
                    is_match, is_valid = is_advised(machine.ints, machine.reals, generator, action)
                    chosen = action if is_match and is_valid else chosen
                elif table.payoffs[uint64(row), uint64(action)] > top:
                    top = table.payoffs[uint64(row), uint64(action)]
                    chosen = action
        return chosen

    @fused
    def act(table: Table, row: int, view: int, machine: Machine, settings: Settings, generator: Any) -> int:
        action = -1
        if table.untried[uint64(row)] > 0 and uniform(machine.ints) < settings.untried_first:
            action = untried_action(table, row, view, machine.ints)
            if action < 0 and view != row and table.visits[row, random_action(table.q, view, machine.ints)] > 64:
                table.untried[row] = 0  # the rest are never allowed here, or seldom; stop looking
        if (by_payoff or by_policy) and action < 0 and uniform(machine.ints) < settings.advice:
            action = advised(table, row, view, machine, generator)
        return action if action >= 0 else choose(table, row, view, machine, settings, generator)

    return act


def make_note(design: Design) -> Any:
    is_gaussian = design.choice == "thompson"
    is_beta = design.choice == "thompson-beta"
    keeps_last = design.planning == "last"
    keeps_payoffs = design.planning != "none" or design.heuristic == "payoff"

    @fused
    def note(
        table: Table, machine: Machine, settings: Settings, row: int, action: int, payoff: float, error: float
    ) -> None:
        """What the choice and the planner keep about a real step."""
        pair = (uint64(row), uint64(action))
        visits = table.visits[uint64(row), uint64(action)]
        if keeps_payoffs:
            table.payoffs[pair] += (payoff - table.payoffs[pair]) / (1.0 if keeps_last else visits)
        if is_gaussian:
            table.first[pair] += (error * error - table.first[pair]) * max(1 / visits, 0.01)
            machine.levels[at.SPREAD] += (error * error - machine.levels[at.SPREAD]) * 0.001
        if is_beta:
            value = max(table.q[pair], settings.floor)
            if value <= 0:
                machine.cursor[at.STATUS] = at.NOT_POSITIVE
            else:
                table.first[pair] += value * value
                table.second[pair] += 1 / value

    return note


def make_begin(start: Any) -> Any:
    @fused
    def begin(table: Table, machine: Machine, settings: Settings, generator: Any) -> bool:
        """Puts the environment at the start of an episode, and says whether that is a visited state."""
        ints = machine.ints
        cursor = machine.cursor
        levels = machine.levels
        if cursor[at.ARCHIVED] and levels[at.REVISITS_DUE] > 0:
            restore(table, machine, settings, int64(uniform(ints) * cursor[at.ARCHIVED]))
            return True
        if cursor[at.EPISODES]:
            levels[at.EPSILON] = max(levels[at.EPSILON] * settings.epsilon_decay, settings.epsilon_end)
            levels[at.TEMPERATURE] = max(levels[at.TEMPERATURE] * settings.temperature_decay, settings.temperature_end)
        cursor[at.EPISODES] += 1
        if not start(ints, machine.reals, generator):
            cursor[at.STATUS] = at.START_FAILED
        return False

    return begin


def make_loop(design: Design, start: Any, step: Any, ending: Any, key: Any, allowed: Any, is_advised: Any) -> Any:
    """Returns `loop`, which takes up to `steps` steps, returns how many it took, and leaves a status.

    The next action is chosen before the update, as SARSA needs, whatever the rule.
    """
    (choose, mean_of) = CHOICES[design.choice]
    worth = RULES[design.rule]
    is_double = design.rule == "double-q"
    plans = design.planning != "none"
    is_hashed = design.is_hashed
    is_on_policy = design.rule.endswith("sarsa")
    update = double_update if is_double else single_update(worth, mean_of)
    lookup = make_lookup(design, key, allowed)
    act = make_act(design, choose, is_advised)
    note = make_note(design)
    remember = make_remember(design)
    plan = make_plan(design, update, worth, choose, mean_of)
    begin = make_begin(start)
    actions = design.actions

    @fused
    def loop(
        table: Table, experience: Experience, machine: Machine, settings: Settings, generator: Any, steps: int
    ) -> int:
        ints = machine.ints
        reals = machine.reals
        cursor = machine.cursor
        levels = machine.levels
        row = cursor[at.ROW]
        view = cursor[at.VIEW]
        action = cursor[at.ACTION]
        age = cursor[at.AGE]
        quiet = cursor[at.QUIET]
        taken = 0
        idle = 0
        earned = 0.0
        earning = 0
        if actions:
            assume(table.q.shape[1] == actions)
            assume(table.visits.shape[1] == actions)
        # Each turn arrives in one state: by a step from `row`, or else at the start of an episode.
        while taken < steps and cursor[at.STATUS] == at.RUNNING:
            if (is_hashed and cursor[at.ROWS] + at.SPARE_ROWS == len(table.q)) or (
                plans and cursor[at.OUTCOMES] + 1 == len(experience.rows)
            ):
                cursor[at.STATUS] = at.FULL
                break
            payoff = 0.0
            is_revisit = False
            if row < 0:
                levels[at.REVISITS_DUE] += (settings.revisits - cursor[at.IS_REVISIT]) * age
                is_revisit = begin(table, machine, settings, generator)
                age = 0
                quiet = 0
                idle = idle + 1
                cursor[at.IS_REVISIT] = is_revisit
                if cursor[at.STATUS] != at.RUNNING or idle > MOST_TERMINAL_STARTS:
                    cursor[at.STATUS] = cursor[at.STATUS] or at.NEVER_STARTS
                    break
            else:
                payoff, is_valid = step(ints, reals, generator, action)
                if not is_valid:
                    cursor[at.STATUS] = at.STEP_FAILED
                    break
            has_ended, is_valid = ending(ints, reals, generator)
            next_row = -1
            next_view = -1
            next_action = 0
            if not is_valid:
                cursor[at.STATUS] = at.STATE_FAILED
                break
            if not has_ended:
                next_row, next_view = lookup(table, machine, settings, generator, 1 - (view & 1))
                if next_row < 0:
                    break
                if is_revisit:
                    next_action = random_action(table.q, next_view, ints)
                else:
                    next_action = act(table, next_row, next_view, machine, settings, generator)
            if row >= 0:
                taken = taken + 1
                age = age + 1
                idle = 0
                quiet = 0 if payoff else quiet + 1
                if not cursor[at.IS_REVISIT]:  # a revisit starts where it has not earned its way to
                    earned = earned + payoff
                    earning = earning + 1
                visits = table.visits[uint64(row), uint64(action)] + 1
                table.visits[uint64(row), uint64(action)] = visits
                if visits == 1:
                    table.untried[row] = max(0, table.untried[row] - 1)
                payoff *= settings.payoff_scale
                centred = (
                    payoff
                    - levels[at.CENTRE]
                    + (settings.discount * ending_worth(machine, settings) if has_ended else 0.0)
                )
                rate = step_size(settings, (visits + 1) / 2 if is_double else visits)
                error = update(
                    table, machine, row, action, centred, settings.discount, rate, next_row, next_view, next_action
                )
                defers = plans and settings.centres_by_planning
                if not defers:
                    move_centre(table, machine, settings, row, action, error)
                note(table, machine, settings, row, action, payoff, error)
                if plans:
                    remember(table, experience, machine, row, action, next_row, next_view)
                    for turn in range(settings.planning_steps):
                        planned_row, planned = tried_pair(table, experience, machine)
                        error = plan(table, experience, machine, settings, generator, planned_row, planned)
                        if defers and not turn:
                            move_centre(table, machine, settings, planned_row, planned, error)
                length = settings.revisit_length if cursor[at.IS_REVISIT] else settings.episode_length
                if age >= length and not has_ended:  # cut off, after bootstrapping as usual
                    cursor[at.STALLED] += 2 * quiet > settings.episode_length and table.q[next_view, next_action] > 0
                    next_row = -1
                elif is_on_policy and not has_ended and uniform(ints) < settings.detours:
                    next_action = random_action(table.q, next_view, ints)
            row = next_row
            view = next_view
            action = next_action
        cursor[at.ROW] = row
        cursor[at.VIEW] = view
        cursor[at.ACTION] = action
        cursor[at.AGE] = age
        cursor[at.QUIET] = quiet
        levels[at.EARNED] += earned
        levels[at.EARNING_STEPS] += earning
        return taken

    return loop
