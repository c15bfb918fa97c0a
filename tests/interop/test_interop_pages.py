"""The examples in docs/inspect.md and docs/interop.md."""

import re
import shlex
import sys
from pathlib import Path

import pytest

PAGES = "".join(
    (Path(__file__).parents[2] / "docs" / f"{name}.md").read_text("utf-8") for name in ("inspect", "interop")
)
COMMANDS = re.findall(r"^\$ mdpkit (.*)\n((?:(?!\$ |```|…).*\n)*)", PAGES, re.MULTILINE)
# What each example prints. The one with PPO is trained in the tests of the environments.
PRINTED = {"sympy.diff": [], "num_envs": [], "quantecon": ["eh_link"], "stormpy": ["gambler"]}


@pytest.mark.parametrize(("command", "shown"), COMMANDS)
def test_a_command_prints_what_the_page_shows(cli, monkeypatch, tmp_path, command, shown):
    monkeypatch.chdir(tmp_path)
    outcome = cli(*shlex.split(command))
    assert outcome.code == 0 and outcome.out.startswith(shown)


@pytest.mark.parametrize("word", PRINTED)
def test_a_python_example_runs(monkeypatch, tmp_path, capsys, word):
    if word == "stormpy" and sys.platform == "win32":
        pytest.skip("Storm has no build for Windows")
    monkeypatch.chdir(tmp_path)
    (code,) = [code for code in re.findall(r"```python\n(.*?)```", PAGES, re.DOTALL) if word in code]
    exec(code, names := {})
    wanted = [names["mdpkit"].load(model).solve().value for model in PRINTED[word]]
    assert list(map(float, capsys.readouterr().out.split())) == pytest.approx(wanted, rel=1e-4)


@pytest.mark.slow
def test_stable_baselines_runs_in_a_sweep_in_under_twenty_lines():
    (code,) = [code for code in re.findall(r"```python\n(.*?)```", PAGES, re.DOTALL) if "make_vec_env" in code]
    exec(code, names := {"__name__": "__main__"})
    learnt, best = names["study"].rows[:2]
    assert len(code.splitlines()) < 20
    assert not names["study"].failures
    assert learnt.value <= best.value * (1 + 1e-8) and learnt.optimum == pytest.approx(best.value)
