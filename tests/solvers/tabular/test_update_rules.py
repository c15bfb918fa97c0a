"""Each rule on numbers worked by hand."""

import math

import numpy as np
import pytest
from table_model import table_model

import mdpkit
from mdpkit.solvers.tabular.settings import TabularOptions

pytestmark = pytest.mark.slow

# State 0 has one action, which pays 4 and leads to state 1. There, two actions pay 2 and 10 and lead back.
FORK = [[(1, 4)], [(0, 2), (0, 10)]]
PLAIN = {"learning_rate": 0.5, "initial_value": 1, "checkpoints": 0}


def q_after(model, algo, steps, seed=0, **options):
    return model.solve(algo, steps=steps, seed=seed, **PLAIN | options).details["q"]


def test_q_learning():
    # Q(0) = 1 + (4 + 1/2 - 1)/2 = 2.75; Q(1, 0) = 1 + (2 + 2.75/2 - 1)/2 = 2.1875;
    # Q(0) = 2.75 + (4 + 2.1875/2 - 2.75)/2 = 3.921875
    q = q_after(table_model(FORK), "qlearning", 3, epsilon=0)
    assert q.tolist() == [[3.921875, -np.inf, -np.inf, -np.inf], [2.1875, 1, -np.inf, -np.inf]]


def third_updates(algo, **options):
    """Pairs of the action first taken in state 1, and Q(0) after its second update."""
    runs = [q_after(table_model(FORK), algo, 3, seed, **options) for seed in range(24)]
    return {(int(q[1, 1] != 1), q[0, 0]) for q in runs}


def test_q_learning_ignores_the_action_that_it_explores_with():
    # After action 1, Q(1, 1) = 1 + (10 + 2.75/2 - 1)/2 = 6.1875, so Q(0) = 3.375 + 6.1875/4.
    assert third_updates("qlearning", epsilon=1) == {(0, 3.921875), (1, 4.921875)}


def test_sarsa_uses_the_action_that_it_takes():
    # Q(0) = 3.375 + Q(1, next)/4, and the next action is either the updated one or the one still at 1.
    assert third_updates("sarsa", epsilon=1) == {(0, 3.921875), (0, 3.625), (1, 4.921875), (1, 3.625)}


def test_expected_sarsa_weighs_the_allowed_actions():
    # With ε = 1/2 the best of two has the weight 3/4: 3.375 + (0.75 * 2.1875 + 0.25)/4, and likewise with 6.1875.
    assert third_updates("expected-sarsa", epsilon=0.5) == {(0, 3.84765625), (1, 4.59765625)}


def test_double_q_values_one_table_by_the_other():
    # One state that pays 4, tables (1, 1). The first update gives (2.75, 1). The second gives (3.625, 1),
    # from 2.75 + (4 + 1/2 - 2.75)/2, or (2.75, 3.1875), from 1 + (4 + 2.75/2 - 1)/2. Q is their mean.
    means = {q_after(table_model([[(0, 4)], [(0, 0)]]), "double-q", 2, seed)[0, 0] for seed in range(12)}
    assert means == {(3.625 + 1) / 2, (2.75 + 3.1875) / 2}


@pytest.mark.parametrize("memory", ["last", "counts"])
def test_dyna_repeats_the_update_from_memory(memory):
    # Q moves to Q + (4 + Q/2 - Q)/2 = 2 + 0.75 Q once for the step and twice in planning: 2.75, 4.0625, 5.046875.
    q = q_after(table_model([[(0, 4)], [(0, 0)]]), "dyna-q", 1, planning_steps=2, planning_model=memory)
    assert q[0, 0] == 5.046875


def test_the_falling_step_size_with_a_boost_of_one_is_the_mean():
    q = (
        table_model([[(0, 4)], [(0, 0)]])
        .solve("qlearning", steps=3, rate_boost=1, centre=False, average_tail=0)
        .details["q"]
    )
    assert q[0, 0] == pytest.approx((4 + 6 + 6.5) / 3)  # the targets are 4, 4 + 4/2 and 4 + 5/2


PAPER = {"choice": "thompson-beta", "planning_model": "last", "planning_steps": 1}


def test_the_beta_form_counts_the_square_and_the_inverse_of_q():
    # The real updates leave Q at 2.75 and, after one planning step to 4.0625, at 5.046875.
    details = table_model([[(0, 4)], [(0, 0)]]).solve("de-sarsa", steps=2, **PLAIN, **PAPER).details
    assert details["good"][0, 0] == pytest.approx(2.75**2 + 5.046875**2)
    assert details["bad"][0, 0] == pytest.approx(1 / 2.75 + 1 / 5.046875)


def test_the_beta_form_says_where_it_is_undefined():
    model = table_model([[(0, -4)], [(0, 0)]])
    with pytest.raises(mdpkit.Unsuited, match="needs Q > 0"):
        model.solve("de-sarsa", steps=10, **PLAIN, **PAPER)
    assert model.solve("de-sarsa", steps=10, floor=0.1, **PLAIN, **PAPER).value == pytest.approx(-8)


def test_the_gate_is_the_papers_tanh():
    options = TabularOptions(gate_scale=400, gate_shift=8, gate_steps=100)
    assert options.untried_at(3200 * 100) == 0.5
    assert options.untried_at(3600 * 100) == pytest.approx(1 - (math.tanh(1) + 1) / 2)
