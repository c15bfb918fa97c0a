"""What the commands print for a person, and what the shell is offered."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from mdpkit.cli import completion
from mdpkit.cli.flags import with_flags

# Paying `price` at every step is worth 2 price.
FLAT = """param price = 1  state s: bool = false  action a: bool  next s = not s  reward pay = price * a
objective discounted 0.5  policy idle { a = false }  solver quick = vi { tolerance = 1e-6 }
"""
BRIEF = "--seeds", 1, "--workers", 1


@pytest.fixture(autouse=True)
def flat(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("flat.mdp").write_text(FLAT)


def rows(outcome):
    return [" ".join(line.split()) for line in outcome.out.splitlines()]


def test_a_sweep_has_its_algorithms_side_by_side(cli):
    shown = rows(cli("sweep", "flat.mdp", "--over", "price=1,3", "--algo", "idle,random", *BRIEF))
    assert {"price idle random optimum", "1 0 1 2", "3 0 3 6"} <= set(shown)


def test_a_sweep_too_wide_for_that_has_them_one_under_another(cli):
    Path("flat.mdp").write_text(FLAT + f"policy {'long' * 15} {{ a = true }}  policy {'wide' * 15} {{ a = s }}")
    shown = rows(cli("sweep", "flat.mdp", "--over", "price=1,3", "--algo", f"{'long' * 15},{'wide' * 15}", *BRIEF))
    assert {"price value gap", f"3 {'long' * 15} 6.00000 0%", f"{'wide' * 15} 2.00000 66.7%"} <= set(shown)


def test_a_comparison_sets_each_against_the_best(cli):
    shown = rows(cli("compare", "flat.mdp", "--algo", "idle,random", *BRIEF))
    assert "value gap minus random ms a decision" in shown
    assert any(row.startswith("idle 0 100% -1 ") for row in shown)


def test_several_seeds_have_a_row_each_and_their_mean(cli):
    shown = rows(cli("solve", "flat.mdp", "--algo", "qlearning", "--steps", 300, "--seeds", 2, "--seed", 4, "--curve"))
    assert {"run qlearning, seeds 4 to 5", "4 2 0% 300 2", "5 2 0% 300 2", "mean 2 0% 2"} <= set(shown)
    assert sum(row.startswith("300 2 0%") for row in shown) == 2


def test_only_a_simulated_value_has_steps_beside_it(cli):
    assert "run idle, seed 0, 2 states" in rows(cli("simulate", "flat.mdp", "--policy", "idle", "--steps", 2))
    assert "run qlearning, seed 0, 300 steps of learning, 2 states" in rows(
        cli("solve", "flat.mdp", "--algo", "qlearning", "--steps", 300)
    )
    Path("real.mdp").write_text("state h: real = 0  next h ~ Uniform(0, 1)  reward r = h  objective average")
    shown = rows(cli("simulate", "real.mdp", "--steps", 2, "--eval-steps", 4096))
    assert "run random, seed 0" in shown
    assert any(row.endswith("(simulated, 95% interval, from 4,096 steps)") for row in shown)


def test_a_constraint_is_shown_in_its_unit_and_a_mixture_is_named(cli):
    Path("budget.mdp").write_text("""state s: bool = false  action a: bool  next s = s  cost loss = not a
        metric energy = a * 100 mJ  constraint energy <= 80 mJ  objective minimise average""")
    assert "energy <= 80 mJ 80 mJ holds -0.01 per mJ" in rows(cli("solve", "budget.mdp"))
    shown = rows(cli("solve", "budget.mdp", "--algo", "qlearning", "--steps", 3000))
    (mixture,) = (row for row in shown if row.startswith("mixture"))
    assert mixture == "mixture of several policies, with weights 0.8, 0.2; one is drawn at each step"


def test_check_leaves_the_choice_of_a_learner_to_solve(cli):
    Path("real.mdp").write_text("action p: real[0, 1]  reward r = p  objective average")
    assert "give it `bins`, or let `solve` pick a learner" in " ".join(rows(cli("check", "real.mdp")))


def test_a_new_model_solves_and_is_not_written_over_another(cli):
    assert cli("new", "mine").code == cli("solve", "mine.mdp").code == 0
    assert cli("new", "flat").code == 2 and Path("flat.mdp").read_text() == FLAT


def test_tab_offers_what_the_model_declares_even_if_it_is_broken():
    Path("flat.mdp").write_text(FLAT.replace("  ", "\n") + "reward = (")
    context = SimpleNamespace(params={"model": "flat.mdp"}, args=[])
    assert completion.params(context) == ["price="]
    assert completion.policies(context) == ["random", "greedy", "idle"]
    assert {"vi", "quick"} <= set(completion.algorithms(context))
    assert completion.params(SimpleNamespace(params={}, args=["absent"])) == []


def test_a_message_names_flags_where_python_names_keywords():
    assert with_flags("give `force=True`, `out=` or `kind='sweep'`") == "give `--force`, `--out` or `--kind sweep`"


def test_a_search_shows_the_best_state_that_it_met(cli):
    pytest.importorskip("torch")
    Path("hill.mdp").write_text(
        "state x: 0..3 = 0  action a: {-1, 1}  next x = clip(x + a, 0, 3)  reward r = x'  objective total horizon 6"
    )
    shown = rows(cli("solve", "hill.mdp", "--algo", "dqn", "--steps", 300, "--opt", "checkpoints=0"))
    assert {"best state visited x = 3", "its payoff 3 (r 3)"} <= set(shown)


def test_each_learner_s_earnings_and_each_element_of_a_term_are_shown(cli):
    Path("two.mdp").write_text("""set N = 1..2  state s: bool = false  action a[N]: bool  next s = not s
        reward pay[i in N] = i * a[i]  agent node[i in N] { sees s picks a[i] earns pay[i] }  objective average""")
    shown = rows(cli("simulate", "two.mdp", "--steps", 2))
    assert {"pay[1] 0.5", "pay[2] 1", "node[1] 1 0.5 0.5", "node[2] 1 1 1"} <= set(shown)
