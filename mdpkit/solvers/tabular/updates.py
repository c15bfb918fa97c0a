"""What a learner changes in its table after a real step."""

from typing import Any

from numba import uint64

from mdpkit.codegen.jit import fused
from mdpkit.solvers.tabular import structures as at
from mdpkit.solvers.tabular.choices import CHOICES
from mdpkit.solvers.tabular.planning import make_plan, move_centre, span_of, step_size
from mdpkit.solvers.tabular.rules import RULES, double_update, single_update
from mdpkit.solvers.tabular.structures import Design, Machine, Settings, Table


def _make_note(design: Design) -> Any:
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
            table.variance[pair] += (error * error - table.variance[pair]) * max(1 / visits, 0.01)
            machine.levels[at.SPREAD] += (error * error - machine.levels[at.SPREAD]) * 0.001
        if is_beta:
            value = max(table.q[pair], settings.floor)
            if value <= 0:
                machine.cursor[at.STATUS] = at.NOT_POSITIVE
            else:
                table.successes[pair] += value * value
                table.failures[pair] += 1 / value

    return note


def make_learn(design: Design) -> Any:
    """Returns `learn`, the update from a real step, and `plan`, the update from remembered ones."""
    choose, mean_of = CHOICES[design.choice]
    worth = RULES[design.rule]
    is_double = design.rule == "double-q"
    plans = design.planning != "none"
    keeps_last = design.planning == "last"
    is_timed = design.is_timed
    update = double_update if is_double else single_update(worth, mean_of)
    note = _make_note(design)

    @fused
    def learn(
        table: Table, machine: Machine, settings: Settings, row: int, action: int,
        payoff: float, gain: float, length: float, next_row: int, view: int, next_action: int,
    ) -> None:  # fmt: skip
        """`gain` is the centred payoff, over a `length` that is 1 for one step of the usual duration."""
        visits = table.visits[uint64(row), uint64(action)] + 1
        table.visits[uint64(row), uint64(action)] = visits
        if visits == 1:
            table.untried[row] = max(0, table.untried[row] - 1)
        rate = step_size(settings, (visits + 1) / 2 if is_double else visits)
        discount = settings.discount if length == 1 else settings.discount**length
        error = update(table, machine, row, action, gain, discount, rate, next_row, view, next_action)
        if plans and is_timed:
            span = table.spans[row, action]
            table.spans[row, action] = span + (span_of(settings, length) - span) / (1.0 if keeps_last else visits)
        if length != 1 and not is_timed:  # the error holds the centre once for each passive step
            move_centre(table, machine, settings, row, action, error / (1 + settings.centring * (length - 1)))
        elif not (plans and settings.centres_by_planning):
            move_centre(table, machine, settings, row, action, error)
        note(table, machine, settings, row, action, payoff, error)

    return learn, make_plan(design, update, worth, choose, mean_of)
