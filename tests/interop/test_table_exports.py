"""Exported tables give mdpkit's values in other people's solvers."""

import csv
import sys

import numpy as np
import pytest
import quantecon
from scipy import io, sparse

import mdpkit

TIMED = """
state q: 0..2 ~ {0: 0.25, 2: 0.75}
action 送: bool
next q ~ if 送 then 0 else {min(q + 1, 2): 0.5, q: 0.5}
reward payoff[i in 1..2] = if 送 then q * i else 0.1
objective discounted 0.5 horizon 4
"""


def loaded(name):
    return mdpkit.loads(TIMED) if name == "timed" else mdpkit.load(name)


def optimum(process, start, horizon):
    values = quantecon.markov.backward_induction(process, horizon)[0][0] if horizon else process.solve("pi").v
    return start @ values


@pytest.mark.filterwarnings("ignore:infinite horizon solution methods are disabled")
@pytest.mark.parametrize("name", ["eh_link", "forest", "frozen_lake", "inventory", "timed"])
def test_quantecon_solves_the_npz_and_the_mat(name, tmp_path):
    model = loaded(name)
    wanted = pytest.approx(model.solve().value, rel=1e-6)
    model.export("npz", tmp_path / "m.npz")
    tables = np.load(tmp_path / "m.npz")
    transitions = sparse.csr_matrix(sparse.load_npz(tmp_path / "m.npz"))
    pairs = quantecon.markov.DiscreteDP(
        tables["R"], transitions, float(tables["discount"]), tables["s_indices"], tables["a_indices"]
    )
    assert optimum(pairs, tables["start"], int(tables["horizon"])) == wanted

    model.export("mat", tmp_path / "m.mat")
    tables = io.loadmat(tmp_path / "m.mat")
    product = np.stack([matrix.toarray() for matrix in tables["P"].ravel()], axis=1)
    dense = quantecon.markov.DiscreteDP(tables["R"], product, tables["discount"].item())
    assert optimum(dense, tables["start"].ravel(), tables["horizon"].item()) == wanted


def test_labels_name_the_rows(tmp_path):
    model = mdpkit.load("lottery")
    model.export("npz", tmp_path / "m.npz")
    tables, transitions = np.load(tmp_path / "m.npz"), sparse.load_npz(tmp_path / "m.npz").toarray()
    states, actions = tables["state_labels"], tables["action_labels"]
    (row,) = transitions[(states[tables["s_indices"]] == "stage=shop") & (actions[tables["a_indices"]] == "a=buy")]
    assert dict(zip(states[row > 0], row[row > 0], strict=True)) == pytest.approx({"stage=won": 0.7, "stage=lost": 0.3})
    assert states[tables["terminal"]].tolist() == ["stage=home"]
    model.export("mat", tmp_path / "m.mat")
    tables = io.loadmat(tmp_path / "m.mat", simplify_cells=True)
    assert tables["state_labels"].tolist() == states.tolist()
    assert tables["allowed"].tolist() == [[1, 1], [1, 0], [1, 0], [0, 0]]


@pytest.mark.skipif(sys.platform == "win32", reason="Storm has no build for Windows")
@pytest.mark.parametrize(
    "name",
    ["eh_link", "frozen_lake", "gambler", "inventory", "lottery", "multichain", "periodic", "rayleigh_bpsk", "timed"],
)
def test_storm_solves_the_drn(name, tmp_path):
    import stormpy

    model = loaded(name)
    goal = model.export("drn", tmp_path / "m.drn")[-1].partition(": ")[2]
    read = stormpy.build_model_from_drn(str(tmp_path / "m.drn"))
    found = stormpy.model_checking(read, stormpy.parse_properties(goal)[0])
    values = [float(found[state]) for state in range(read.nr_states)]
    assert np.dot(read.reward_models["start"].state_rewards, values) == pytest.approx(model.solve().value, rel=2e-4)


def rows(path):
    with open(path, encoding="utf-8") as file:
        return list(csv.reader(file))


def test_a_policy_is_a_table_in_the_models_names(cli, tmp_path):
    assert cli("export", "forest", "--to", "csv", "--set", "fire=0.8", "--out", tmp_path).code == 0
    assert [row[:3] for row in rows(tmp_path / "forest_policy.csv")] == [
        ["age", "a", "probability"],
        ["0", "wait", "1.0"],
        ["1", "cut", "1.0"],
        ["2", "wait", "1.0"],
    ]


def test_a_policy_over_a_horizon_lists_the_time(tmp_path):
    mdpkit.load("inventory").export("csv", tmp_path / "p.csv")
    table = rows(tmp_path / "p.csv")
    assert [row[:4] for row in table[:2]] == [["time", "stock", "order", "probability"], ["0", "0", "3", "1.0"]]
    assert {row[2] for row in table if row[0] == "2"} == {"0"}


def test_a_random_policy_has_a_row_for_each_action(tmp_path):
    model = mdpkit.load("power_budget")
    model.export("csv", tmp_path / "p.csv")
    assert sum(0.5 * float(p) * float(chance) for _, p, chance, *_ in rows(tmp_path / "p.csv")[1:]) == pytest.approx(
        0.75
    )
    model = mdpkit.loads(TIMED + "policy coin { 送 ~ Bernoulli(q / 4) }")
    model.export("csv", tmp_path / "p.csv", "coin")
    assert {tuple(row[:3]) for row in rows(tmp_path / "p.csv")} >= {
        ("q", "送", "probability"),
        ("0", "0", "1.0"),
        ("1", "1", "0.25"),
    }


def test_export_keeps_a_file_that_exists(cli, tmp_path):
    (path := tmp_path / "forest.npz").write_text("mine")
    refused = cli("export", "forest", "--to", "npz", "--out", tmp_path)
    assert (refused.code, path.read_text()) == (2, "mine") and "--force" in refused.err
    assert cli("export", "forest", "--to", "npz", "--out", path, "--force", "--json").json["path"] == str(path)
    assert np.load(path)["discount"] == 0.9


def test_a_models_name_stays_inside_the_folder(cli, tmp_path):
    (tmp_path / "m.mdp").write_text('model "../up"' + TIMED, "utf-8")
    assert cli("export", tmp_path / "m.mdp", "--to", "drn", "--out", tmp_path / "out").code == 0
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["up.drn"]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["cartpole", "--to", "npz"], 1, "`bins`"),
        (["forest", "--to", "xls"], 2, "there are npz, mat"),
        (["forest", "--to", "npz", "--policy", "random"], 2, "only the format `csv`"),
    ],
)
def test_export_refuses_clearly(cli, tmp_path, arguments, code, message):
    outcome = cli("export", *arguments, "--out", tmp_path)
    assert outcome.code == code and message in outcome.err and not list(tmp_path.iterdir())


def test_storm_checks_the_property_of_a_total_cost_that_has_no_terminal_state(tmp_path):
    stormpy = pytest.importorskip("stormpy")
    model = mdpkit.loads("""
        state x: 0..3 = 3
        action hurry: bool
        next x ~ if hurry then {max(x - 1, 0): 0.9, x: 0.1} else {max(x - 1, 0): 0.5, x: 0.5}
        cost loss = (x > 0) * (1 + 0.5 * hurry)
        objective total
    """)
    *_, note = model.export("drn", path := tmp_path / "rest.drn")
    words, _, question = note.partition(": ")
    read = stormpy.build_model_from_drn(str(path))
    values = stormpy.model_checking(read, stormpy.parse_properties(question)[0])
    assert words.endswith("is minus")
    assert float(values[next(iter(read.initial_states))]) == pytest.approx(3 * 1.5 / 0.9, rel=1e-5)
