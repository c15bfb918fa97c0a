import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import mdpkit
from mdpkit.saved import kinds, storage

STORED = Path(__file__).parents[1] / "studies" / "stored" / "run_format_1"
RELAY = STORED / "model" / "relay.mdp"


@pytest.fixture
def relay(tmp_path):
    """A copy of the stored model, and a function that edits it."""
    shutil.copytree(RELAY.parent, tmp_path / "source")

    def edited(*changes):
        for path in (tmp_path / "source").rglob("*.mdp"):
            text = path.read_text()
            for old, new in changes:
                text = text.replace(old, new)
            path.write_text(text)
        return tmp_path / "source" / "relay.mdp"

    return edited


def test_a_run_of_format_1_still_opens():
    stored, model = mdpkit.SavedRun.open(STORED), mdpkit.Model.from_run(STORED)
    assert model.params == {"price": "0.2"}
    assert model.simulate(STORED, steps=10).value == pytest.approx(stored.result["value"], rel=1e-8)
    assert model.solve().value == pytest.approx(stored.result["value"], rel=1e-8)


POLICIES = sorted((STORED.parent / "policies_format_1").iterdir())


@pytest.mark.parametrize("folder", POLICIES, ids=lambda folder: folder.name)
def test_a_policy_of_format_1_keeps_its_value(folder):
    stored = mdpkit.SavedRun.open(folder).result["value"]
    assert mdpkit.Model.from_run(folder).simulate(folder).value == pytest.approx(stored, rel=1e-8)


def test_every_kind_of_policy_has_a_stored_sample():
    sampled = {json.loads((folder / "run.json").read_text())["policy"]["kind"] for folder in POLICIES}
    assert sampled == set(kinds.KINDS)


def test_a_policy_is_stored_by_names_and_values_and_not_by_their_order(relay):
    reordered = relay(
        ("{bad, fair, good}", "{good, bad, fair}"),
        ("action mode: {wait, send}\n", ""),
        ("{0 mW, 1 mW, 4 mW}", "{4000 uW, 0 mW, 1 mW}\naction mode: {send, wait}"),
        ('include "parts/channel.mdp"\n', ""),
        ("state full[1..2]: bool = false", 'state full[{2, 1}]: bool = false\ninclude "parts/channel.mdp"'),
        ("next full[i in 1..2]", "next full[i in {2, 1}]"),
    )
    assert mdpkit.load(reordered, price=0.2).simulate(STORED, steps=10).gap == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("4 mW}", "5 mW}"), "`p` had the values {0, 0.001, 0.004}"),
        (("1..2", "1..3"), "`full` ran over {1, 2}"),
        (("objective", "state extra: bool = false\nnext extra = extra\nobjective"), "its states are"),
        (("objective", "require channel != good or p == 0\nobjective"), "picks an action that is forbidden here"),
        (("objective", "require p < 1 mW\nobjective"), "picks an action that is forbidden here"),
    ],
)
def test_a_policy_that_does_not_fit_is_refused(cli, relay, change, words):
    outcome = cli("simulate", relay(change), "--policy", STORED)
    assert outcome.code == 1
    assert "the saved policy does not fit this model" in outcome.err and words in outcome.err


def test_a_policy_is_scored_under_other_params(cli):
    outcome = cli("simulate", RELAY, "--policy", STORED, "--set", "price=0.6", "--steps", 10, "--json").json
    stored = mdpkit.SavedRun.open(STORED).result["terms"]
    assert outcome["value"] == pytest.approx(stored["delivered"] - 3 * stored["energy"])
    assert outcome["gap"] > 0.1


HORIZON = """param H = 4
state x: int = 0
action a: {0, 1, 2}
next x = x + a
reward = a * (H - time - 2.5) - 0.1 * x
objective total horizon H"""
BINNED = """state b: real[0, 1] bins 5 = 0.5
action spend: {0, 0.3}
require spend <= b
next b = min(b - spend + 0.1, 1)
reward = spend * b
objective discounted 0.5"""


@pytest.mark.parametrize("model", ["power_budget", "gambler", HORIZON, HORIZON.replace("time", "x"), BINNED])
def test_a_saved_policy_has_the_value_that_was_solved_for(tmp_path, model):
    solved = (mdpkit.loads(model) if "\n" in model else mdpkit.load(model)).solve(out=tmp_path)
    again = mdpkit.Model.from_run(tmp_path).simulate(tmp_path)
    assert again.value == pytest.approx(solved.value, rel=1e-8)
    assert again.extras["unplanned_share"] == 0


def test_a_plan_for_another_horizon_is_refused(tmp_path):
    model = HORIZON.replace("time", "x").replace("int", "0..20").replace("x + a", "min(x + a, 20)")
    mdpkit.loads(model).solve(out=tmp_path)
    with pytest.raises(mdpkit.MdpkitError, match="horizon of 4"):
        mdpkit.loads(model, H=6).simulate(tmp_path)


def test_states_that_a_policy_lacks_are_reported(cli, tmp_path):
    model = tmp_path / "drift.mdp"
    model.write_text(
        "param p = 0\nstate x: 0..1 = 0\naction a: 0..1\nnext x ~ {1: p, 0: 1 - p}\nreward = a\nobjective average"
    )
    assert cli("solve", model, "--algo", "pi", "--out", tmp_path / "run").code == 0
    outcome = cli("simulate", model, "--set", "p=0.5", "--policy", tmp_path / "run", "--steps", 10)
    assert "warning: 50% of steps are in states that the saved policy lacks" in outcome.err


def test_a_run_carries_every_file_that_its_model_reads(cli, relay, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("other.npy", [1.0, 2.0, 3.0])
    model = relay(('"parts/channel.mdp"', f'"{(tmp_path / "source/parts/channel.mdp").as_posix()}"'))
    solved = cli("solve", model, "--set", 'gain=load("other.npy")', "--out", "run", "--json").json
    shutil.rmtree("source")
    Path("other.npy").unlink()
    Path("run").rename("moved")
    assert mdpkit.Model.from_run("moved").solve().value == solved["value"]
    assert mdpkit.SavedRun.open("moved").result == solved


def test_a_simulation_is_saved_too(cli, tmp_path):
    first = cli("simulate", RELAY, "--policy", "eager", "--steps", 10, "--out", tmp_path, "--json").json
    assert cli("simulate", RELAY, "--policy", tmp_path, "--steps", 10, "--json").json["value"] == first["value"]


def test_nothing_else_is_ever_overwritten(cli, tmp_path):
    assert cli("solve", RELAY, "--out", tmp_path / "run").code == 0
    before = (tmp_path / "run" / "run.json").read_bytes()
    assert cli("solve", RELAY, "--out", tmp_path / "run").code == 0
    refused = cli("solve", RELAY, "--set", "price=1", "--out", tmp_path / "run")
    assert refused.code == 1 and "it differs in: params" in refused.err
    assert (tmp_path / "run" / "run.json").read_bytes() == before
    (tmp_path / "mine" / "model").mkdir(parents=True)
    assert "would be overwritten" in cli("solve", RELAY, "--out", tmp_path / "mine").err
    assert cli("solve", RELAY, "--out", tmp_path / "run" / "run.json").code == 2


def test_a_run_cut_short_by_a_full_disk_is_not_opened_and_can_be_finished(cli, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np.lib.format, "write_array", full)
        assert "No space left on device" in cli("solve", RELAY, "--out", tmp_path).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "run.json"]
    assert "not saved to the end" in cli("simulate", RELAY, "--policy", tmp_path).err
    assert cli("solve", RELAY, "--out", tmp_path).code == 0
    assert cli("simulate", RELAY, "--policy", tmp_path, "--steps", 10, "--json").json["gap"] == 0


def test_damaged_and_newer_runs_get_a_message(cli, tmp_path):
    def error():
        outcome = cli("simulate", RELAY, "--policy", run)
        assert outcome.code == 1
        return outcome.err

    manifest = json.loads((shutil.copytree(STORED, run := tmp_path / "run") / "run.json").read_text())
    np.savez(run / "policy.npz", table=np.array([{}]))
    assert "not an archive of plain arrays" in error()
    np.savez(run / "policy.npz", table=np.zeros(3))
    assert "its arrays and its description disagree" in error()
    (run / "run.json").write_text(json.dumps(manifest | {"policy": {"kind": "oracle"}}))
    assert "oracle" not in kinds.KINDS and "kind `oracle`; upgrade mdpkit" in error()
    (run / "run.json").write_text(json.dumps(manifest | {"format": storage.FORMAT + 1}))
    assert "upgrade mdpkit" in error()
    (run / "run.json").write_text("{")
    assert "is damaged" in error()
