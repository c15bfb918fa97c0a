"""A finished result survives what fails after it, and a killed learner goes on to the same result."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import mdpkit
from mdpkit.codegen import cache
from mdpkit.errors import MdpkitError, NotConverged, Unsuited
from mdpkit.exact.budget import as_int32
from mdpkit.running import runner
from mdpkit.saved import backups, storage

pytestmark = pytest.mark.slow

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals and devices")
MDPKIT = [sys.executable, "-m", "mdpkit"]
QUEUE = """param eta = 0.4  state q: 0..5 = 0  action a: 0..2  require a <= q  random new ~ Bernoulli(eta)
next q = min(q - a + new, 5)  cost wait = q  cost power = a^2  objective discounted 0.9
"""
SEARCH = """state x: 0..9 = 0  action a: {-1, 1}  next x = clip(x + a, 0, 9)  reward r = x' * (x' != 4)
objective total horizon 12
"""
AGENTS = """set N = 1..2  state b[N]: 0..2 = 2  action e[N]: 0..2  require all(e[i] <= b[i] for i in N)
random sun[N] ~ Bernoulli(0.6)  next b[i] = min(b[i] - e[i] + sun[i], 2)  reward sent[i in N] = sqrt(e[i])
policy idle { e[i] = 0 }  agent node[i in N] { sees b[i] picks e[i] earns sent[i] when b[i] > 0 else idle }
objective discounted 0.9
"""
BOUNDED = """
state age: 1..6 = 1
action send: bool
next age = if send then 1 else min(age + 1, 6)
cost staleness = age
metric power = send
constraint power <= 0.3 per step
objective discounted 0.7
"""
SPENDING = """state b: real[0, 1] = 1  action e: real[0, 1]  require e <= b  next b = b - e  reward = sqrt(e)
objective total horizon 3
"""


class Killed(BaseException):
    pass


def killer(share, activity="learning"):
    def progress(doing, done):
        if doing == activity and done >= share:
            raise Killed

    return progress


def timeless(record):
    if isinstance(record, dict):
        return {key: timeless(value) for key, value in record.items() if "seconds" not in key}
    return list(map(timeless, record)) if isinstance(record, list) else record


@pytest.fixture
def frequent_checkpoints(monkeypatch):
    """One in each tenth of a run, whatever the clock says."""
    keep = backups.BackupFiles.keep
    tenths = set()

    def keep_by_steps(files, name, trainer, problem, is_last=False):
        tenth = files, name, 10 * trainer._learner.steps // trainer._learner.budget
        keep(files, name, trainer, problem, is_last or tenth not in tenths)
        tenths.add(tenth)

    monkeypatch.setattr(backups.BackupFiles, "keep", keep_by_steps)


@pytest.mark.parametrize(
    ("text", "algo", "steps", "seeds", "activity"),
    [
        (QUEUE, "qlearning", 200_000, 2, "learning"),
        (QUEUE, "de-sarsa", 50_000, 1, "learning"),
        (AGENTS, "qlearning", 50_000, 1, "learning"),
        (QUEUE, "ddqn", 3000, 2, "learning"),
        (SEARCH, "ddqn", 3000, 1, "learning"),
        (QUEUE, "drqn", 2000, 1, "learning"),
        (QUEUE, "transfer-dqn", 3000, 1, "learning"),
        (QUEUE, "transfer-dqn", 3000, 1, "learning offline"),
        (AGENTS, "ddqn", 600, 1, "learning"),
        (QUEUE, "ppo", 500, 2, "learning"),
        (QUEUE, "sac", 300, 1, "learning"),
        (SPENDING, "td3", 200, 1, "learning"),
        (SPENDING, "pathwise", 200, 1, "learning"),
        (SPENDING, "vine", 1500, 1, "learning"),
        (BOUNDED, "qlearning", 200_000, 1, "learning"),
    ],
    ids=lambda value: {QUEUE: "queue", SEARCH: "search", AGENTS: "agents", BOUNDED: "bounded", SPENDING: "real"}.get(
        value
    ),
)
def test_a_killed_learner_goes_on_to_the_same_result(
    text, algo, steps, seeds, activity, tmp_path, frequent_checkpoints
):
    if algo not in ("qlearning", "de-sarsa"):
        pytest.importorskip("torch")
    model = mdpkit.loads(text)
    solve = partial(model.solve_seeds, algo, seeds, steps=steps, checkpoints=3)
    straight = solve()
    with pytest.raises(Killed):
        solve(out=tmp_path, progress=killer(0.6, activity))
    shares = []
    with pytest.warns(backups.Resumed):
        resumed = solve(out=tmp_path, progress=lambda doing, done: shares.append((doing, done)))
    assert next(done for doing, done in shares if doing == activity) > 0.3
    assert timeless(resumed.as_json()) == timeless(straight.as_json())
    for again, once in zip(resumed.runs, straight.runs, strict=True):
        for name, values in once.details.items():
            np.testing.assert_equal(
                getattr(again.details[name], "arrays", again.details[name]), getattr(values, "arrays", values)
            )
    assert not list(tmp_path.rglob("*checkpoint*"))


def test_a_damaged_checkpoint_costs_only_time(tmp_path, frequent_checkpoints):
    model = mdpkit.loads(QUEUE)
    with pytest.raises(Killed):
        model.solve("qlearning", steps=50_000, out=tmp_path, progress=killer(0.6))
    (path,) = tmp_path.glob("checkpoint*")
    flip_a_byte(path)
    again = model.solve("qlearning", steps=50_000, out=tmp_path)
    np.testing.assert_equal(again.details["q"], model.solve("qlearning", steps=50_000).details["q"])


def test_a_study_goes_on_within_a_run(tmp_path, frequent_checkpoints, monkeypatch):
    def study(**more):
        return mdpkit.sweep(mdpkit.loads(QUEUE), {}, "qlearning", seeds=1, steps=50_000, workers=1, **more)

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(runner, "scored", lambda *_: killer(0)("learning", 1))
        study(out=tmp_path)
    assert list(tmp_path.rglob("*checkpoint*"))
    assert study(out=tmp_path).as_json() == study().as_json()
    assert not list(tmp_path.rglob("*checkpoint*"))


@posix
def test_sigterm_reports_the_policy_so_far_and_keeps_a_checkpoint(tmp_path):
    command = [*MDPKIT, "solve", "eh_link", "--algo", "qlearning", "--steps", "1e12", "--json", "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            next(line for line in process.stderr if line.startswith("learning"))
            with pytest.raises(MdpkitError, match="holds a different run"):
                mdpkit.load("inventory").solve(out=tmp_path)
            process.send_signal(signal.SIGTERM)
            time.sleep(0.001)
            shown, said = process.communicate(timeout=120)
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in said) == (130, False)
    assert json.loads(shown)["interrupted"] and list(tmp_path.glob("checkpoint*"))
    assert mdpkit.SavedRun.open(tmp_path).result["steps"] > 0


def test_a_refused_command_leaves_its_folder_free(tmp_path):
    with pytest.raises(Unsuited):
        mdpkit.load("cartpole").solve("vi", out=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", [["solve"], ["solve", "--seeds", 2], ["simulate"]])
def test_a_result_is_printed_though_saving_it_fails(command, cli, tmp_path, monkeypatch):
    def full_disk(path, _):
        raise MdpkitError(f"cannot write {path}: No space left on device")

    monkeypatch.setattr(storage, "write_arrays", full_disk)
    outcome = cli(*command, "inventory", "--json", "--out", tmp_path)
    assert outcome.code == 1 and "No space left" in outcome.err
    assert outcome.json["optimum"] == pytest.approx(67 / 16)


def test_a_study_is_printed_though_its_tables_cannot_be_written(cli, tmp_path):
    command = "compare", "inventory", "--algo", "exact", "--seeds", 1, "--workers", 1, "--json", "--out", tmp_path
    cli(*command)
    (tmp_path / "results.csv").unlink()
    (tmp_path / "results.csv").mkdir()
    outcome = cli(*command)
    assert outcome.code == 1 and outcome.json["rows"][0]["value"] == pytest.approx(67 / 16)


def test_a_policy_is_shown_and_saved_though_scoring_it_fails(cli, tmp_path, monkeypatch):
    def failing(*_):
        raise NotConverged("the evaluation did not settle")

    command = "solve", "inventory", "--algo", "qlearning", "--steps", 50_000, "--out", tmp_path
    with monkeypatch.context() as patch:
        patch.setattr(runner, "evaluate", failing)
        outcome = cli(*command)
    assert outcome.code == 1 and "did not settle" in outcome.err and "the policy takes" in outcome.out
    assert mdpkit.load("inventory").simulate(tmp_path).gap < 0.05
    assert cli(*command).code == 0 and mdpkit.SavedRun.open(tmp_path).result["gap"] < 0.05


@posix
@pytest.mark.parametrize(
    ("redirection", "code", "stream"),
    [("2>&-", 0, "stdout"), ("2>/dev/full", 0, "stdout"), (">/dev/full", 1, "stderr")],
)
def test_a_broken_stream_loses_nothing(redirection, code, stream, tmp_path):
    if "full" in redirection and not Path("/dev/full").exists():
        pytest.skip("there is no /dev/full")
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *MDPKIT, "solve", "inventory", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == code and "4.1875" in getattr(done, stream) and "Traceback" not in done.stderr
    assert mdpkit.SavedRun.open(tmp_path).result["value"] == pytest.approx(67 / 16)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[content.find(b"4.187") + 2 if b"4.187" in content else len(content) // 3] ^= 1
    path.write_bytes(content)


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.filterwarnings("ignore:.*was damaged")
@pytest.mark.parametrize("damage", [flip_a_byte, cut_short, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize("name", ["run.json", "policy.npz", "model/inventory.mdp"])
def test_a_damaged_run_is_noticed_and_rewritten(name, damage, tmp_path):
    def reopened():
        return mdpkit.Model.from_run(tmp_path).simulate(tmp_path).value

    mdpkit.load("inventory").solve(out=tmp_path)
    damage(tmp_path / name)
    with pytest.raises(MdpkitError):
        reopened()
    mdpkit.load("inventory").solve(out=tmp_path)
    assert reopened() == mdpkit.SavedRun.open(tmp_path).result["value"] == pytest.approx(67 / 16)


def test_a_strangers_run_json_is_left_alone(tmp_path):
    (tmp_path / "run.json").write_text("my notes")
    with pytest.raises(MdpkitError, match="damaged"):
        mdpkit.load("inventory").solve(out=tmp_path)
    assert (tmp_path / "run.json").read_text() == "my notes"


@pytest.mark.filterwarnings("ignore:.*was damaged")
def test_a_damaged_study_is_rewritten(tmp_path):
    def study():
        return mdpkit.compare("inventory", "exact", seeds=1, workers=1, out=tmp_path).as_json()

    whole = study()
    for pattern in ("study.json", "runs/*.json", "runs/*.npz"):
        flip_a_byte(next(tmp_path.glob(pattern)))
        assert study() == whole
        assert mdpkit.StudyResult.open(tmp_path).policy("exact")


def test_a_damaged_cache_costs_only_time(tmp_path):
    def value():
        environment = os.environ | {"MDPKIT_CACHE": str(tmp_path)}
        command = [*MDPKIT, "solve", "inventory", "--algo", "vi", "--json"]
        return json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)["value"]

    first = value()
    for path in tmp_path.rglob("*"):
        if path.is_file() and path.suffix != ".nbi":
            flip_a_byte(path)
    assert value() == first


def test_the_cache_key_covers_every_file(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", tmp_path)
    digests = set()
    for text in ("ROW = 0", "ROW = 1"):
        (tmp_path / "constants.py").write_text(text)
        digests.add(cache.library_digest.__wrapped__())
    assert len(digests) == 2


def test_row_pointers_never_wrap():
    assert as_int32(np.array([0, 2**31 - 1])).tolist() == [0, 2**31 - 1]
    with pytest.raises(Unsuited, match="more than 2,147,483,647 entries"):
        as_int32(np.array([0, 2**31]))


def test_a_damaged_run_is_not_left_out_of_a_figure(tmp_path):
    mdpkit.compare("inventory", "exact,random", seeds=1, workers=1, out=tmp_path)
    cut_short(next(tmp_path.glob("runs/*.json")))
    with pytest.raises(MdpkitError, match="is damaged"):
        mdpkit.plot(tmp_path)


def test_runs_of_the_first_release_are_made_again_and_not_mixed_with_new_ones(tmp_path):
    def value():
        return mdpkit.compare("inventory", "exact", seeds=1, workers=1, out=tmp_path).rows[0].value

    value()
    old = json.loads((path := next(tmp_path.glob("runs/*.json"))).read_text())
    del old["checksum"]
    old["results"][0]["value"] = 1.0
    path.write_text(json.dumps(old))
    assert mdpkit.StudyResult.open(tmp_path).rows[0].value == 1
    assert value() == pytest.approx(67 / 16)


@pytest.mark.filterwarnings("ignore:.*was damaged")
def test_a_claim_that_was_cut_short_does_not_block_the_folder(tmp_path):
    (tmp_path / "run.json").write_text('{\n "format": 1,\n "ki')
    assert mdpkit.load("inventory").solve(out=tmp_path).value == mdpkit.SavedRun.open(tmp_path).result["value"]
