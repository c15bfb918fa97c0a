"""The examples of the README, the tutorial and the Python page run as they are printed."""

import re
import shlex
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = [line for block in blocks(page, "console") for line in block.splitlines()]
    return [shlex.split(line)[2:] for line in lines if line.startswith("$ mdpkit")]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_readme_shows_real_output(cli):
    Path("queue.mdp").write_text(blocks("README.md", "mdp")[0], "utf-8")
    (command,) = commands("README.md")
    shown, printed = blocks("README.md", "console")[0].splitlines()[1:], cli(*command).out.splitlines()
    assert len(shown) == len(printed)
    for promised, actual in zip(shown, printed, strict=True):
        if "seconds" not in promised:
            assert promised.split() == actual.split()


def test_the_tutorial_runs(cli):
    (model,) = blocks("docs/tutorial.md", "mdp")
    assert model == (ROOT / "models" / "link.mdp").read_text("utf-8")
    Path("link.mdp").write_text(model, "utf-8")
    for command in commands("docs/tutorial.md"):
        outcome = cli(*command, *(["--workers", 1] if command[0] == "sweep" else []))
        assert outcome.code == 0, outcome.err
    assert {"sweep.pdf", "sweep_dropped.png"} <= {path.name for path in Path("study/figures").iterdir()}


def test_the_python_page_runs(cli, capsys):
    first, *files = blocks("docs/python.md", "python")
    exec(first, found := {})
    greedy, best = float(capsys.readouterr().out.splitlines()[-1]), found["result"]
    assert 0 < greedy <= best.value == pytest.approx(best.optimum, rel=0.01)
    for text in files:
        Path(text.split()[1]).write_text(text)
    for command in commands("docs/python.md"):
        outcome = cli(*command)
        assert outcome.code == 0, outcome.err


def test_ci_runs_the_test_line_of_the_readme():
    assert blocks("README.md", "sh")[1].strip() in (ROOT / ".ci" / "run").read_text()


def test_every_link_in_the_manual_leads_to_a_file():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for target in re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
