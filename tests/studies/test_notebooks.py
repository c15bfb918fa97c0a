"""Tables, figures and values as a notebook uses them."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mdpkit

LINK = """model link "<b>"
set Mode = {slow, fast}
param price = 1
param power[Mode] = [1, 3]
state q: 0..4 = 0
action mode: Mode
random comes ~ Bernoulli(0.5)
random goes ~ Bernoulli(if mode == fast then 0.9 else 0.4)
next q = clip(q + comes - goes, 0, 4)
metric energy = power[mode]
cost bill = price * power[mode]
cost delay = q
objective average
"""


@pytest.fixture(scope="module")
def study():
    return mdpkit.sweep(mdpkit.loads(LINK), {"price": [0.1, 1, 3]}, ["exact", "random"], seeds=2, workers=1)


def test_a_study_is_a_table(study):
    frame = study.to_pandas()
    assert list(frame["price"]) == [0.1, 0.1, 1, 1, 3, 3]
    assert list(frame["value"]) == [row.value for row in study.rows]
    assert list(frame["delay"]) == [row.terms["delay"] for row in study.rows]
    assert len(study.to_pandas(runs=True)) == 12
    assert study._repr_html_().count("<tr>") == 7


def test_a_result_and_an_unsaved_study_give_figures_and_write_nothing(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (figure,) = figures = mdpkit.plot(study)
    assert list(figure.axes[0].lines[0].get_ydata()) == [row.value for row in study.rows[::2]]
    assert figures._repr_html_().startswith('<img src="data:image/png')
    assert isinstance(mdpkit.plot(mdpkit.loads(LINK).solve(), "policy")[0], Figure)
    assert not list(tmp_path.iterdir())


def test_one_measure_is_drawn_against_another(study, tmp_path):
    *_, numbers = mdpkit.plot(study, x="energy", y="delay", out=tmp_path)
    rows = [row for row in csv.DictReader(numbers.read_text().splitlines()) if row["series"] == "exact"]
    wanted = [(row.terms["energy"], row.terms["delay"]) for row in study.rows[::2]]
    assert [(float(row["energy"]), float(row["delay"])) for row in rows] == wanted
    assert rows[0]["point"] == "price = 0.1"


def test_a_circle_may_have_a_number_for_its_radius():
    walk = mdpkit.loads("state x: 0..3 = 0\nnext x = min(x + 1, 3)\nreward = x\nobjective total horizon 4").solve()
    (figure,) = mdpkit.plot(walk, "path", x="x", y="x", circles="x, -1, 0.05 km")
    assert (figure.axes[0].patches[0].center, figure.axes[0].patches[0].radius) == ((3, -1), 50)


@pytest.mark.parametrize(
    "given",
    [pd.Series([2, 5]), pd.Series({"fast": 5, "slow": 2}), pd.Index([2, 5]), range(2, 6, 3), (np.int8(2), 5.0)],
)
def test_any_array_is_a_params_value(given):
    assert list(mdpkit.loads(LINK, power=given).problem.params["power"]) == [2, 5]


def test_labels_count_in_a_sweep_and_wrong_ones_are_refused():
    swept = mdpkit.sweep(mdpkit.loads(LINK), {"power": [pd.Series({"fast": 5, "slow": 2})]}, seeds=1, workers=1)
    assert swept.rows[0].labels == {"power": "[2, 5]"}
    with pytest.raises(mdpkit.UsageError, match="runs over slow, fast"):
        mdpkit.loads(LINK, power=pd.Series({"fast": 5, "slower": 2}))
    with pytest.raises(mdpkit.UsageError, match="out of order"):
        mdpkit.loads(LINK, power=pd.Series([5, 2]).sort_values())
    with pytest.raises(mdpkit.UsageError, match="is missing"):
        mdpkit.loads(LINK, power=pd.Series([5, np.nan]))


def test_a_bare_number_for_a_level_is_given_both_of_its_readings():
    text = "param gain[1..2] = [-30 dB, -40 dB]\nreward = sum(gain)\nobjective average"
    with pytest.raises(mdpkit.UsageError) as refusal:
        mdpkit.loads(text, gain=[0.01, 0.1])
    assert "0.01 dB" in str(refusal.value) and "-20 dB" in str(refusal.value)
    assert mdpkit.loads(text, gain=["0.01 * 0 dB", "0.1 * 0 dB"]).solve().value == pytest.approx(0.11)


def test_a_real_action_is_mapped_on_a_linear_scale_and_a_missing_gap_is_not_drawn():
    model = mdpkit.loads("""
        state x: real[0, 1] ~ Uniform(0, 1)
        state y: real[0, 1] ~ Uniform(0, 1)
        next x = x
        next y = y
        action u: real[0, 2]
        reward = u
        objective total horizon 1
        policy square { u = x^2 + y }
    """)
    (figure,) = mdpkit.plot(model.simulate("square", steps=1), "policy", x="x", y="y")
    assert figure.axes[0].images[0].get_array()[0].tolist() == pytest.approx(np.linspace(0, 1, 60) ** 2)
    assert [tick.get_text() for tick in figure.axes[0].get_xticklabels()] == ["0", "0.2", "0.4", "0.6", "0.8", "1"]
    with pytest.raises(mdpkit.Unsuited, match="no optimum is known"):
        mdpkit.plot(mdpkit.compare(model, "square", seeds=1, eval_steps=1000, workers=1), of="gap")


def test_every_documented_key_is_an_attribute():
    page = (Path(__file__).parents[2] / "docs" / "commands.md").read_text("utf-8")
    table = page.partition("## JSON keys")[2].partition("\n## ")[0]
    keys = [key for cell in re.findall(r"(?m)^\| (`.*?) \|", table) for key in re.findall(r"`(\w+)`", cell)]
    result = mdpkit.loads(LINK).solve()
    assert len(keys) > 20
    assert [key for key in {*keys, *result.as_json()} if not hasattr(result, key)] == []
    assert result.iterations == result.as_json()["iterations"]
    assert not hasattr(result, "iteration")


def test_a_study_file_reports_all_its_errors_at_once(tmp_path):
    (path := tmp_path / "paper.toml").write_text("""
        defaults = { model = "forest", algos = ["exact"] }
        experiments = { one = { seedz = 2, over = { fier = [0.1] } }, two = { algos = ["sarza"] }, three = {} }
        figures = [{ experiment = "three", kind = "swoop" }, { experiment = "three", kind = "sweep", of = "valu" }]
        claims = [{ claim = "", experiment = "three", of = { algo = "vi" }, above = 0 }]
    """)
    with pytest.raises(mdpkit.MdpkitError) as refusal:
        mdpkit.reproduce(path, out=tmp_path / "out")
    assert all(f"`{word}`" in str(refusal.value) for word in ("seedz", "fier", "sarza", "swoop", "valu", "vi"))
