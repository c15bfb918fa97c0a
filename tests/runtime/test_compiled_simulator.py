"""The compiled step over lanes, against exact values and the NumPy simulator."""

import numpy as np
import pytest

import mdpkit
from mdpkit.running import runner

WALK = """
param top = 5
state x: 0..5 = 0
state lit: bool = false
state level: real[0, 9] = 0
action pace: {1, 2}
random go ~ Bernoulli(0.25)
next x = min(x + pace * go, top)
next lit = not lit
next level = time / 2
reward gain = pace * go
metric shown = lit + level
objective total horizon 4
"""


@pytest.fixture(autouse=True)
def always_compiled(monkeypatch):
    monkeypatch.setattr(runner, "_WORTH_COMPILING", 0)


def test_a_long_rollout_has_the_means_of_the_closed_form():
    sample = mdpkit.loads(WALK).simulate("random", envs=4000, steps=8).sample
    assert sample["episodes"] == 8000
    assert sample["terms_per_step"]["gain"] == pytest.approx(0.375, abs=4 * 0.7 / np.sqrt(32_000))
    assert sample["terms_per_step"]["shown"] == pytest.approx(0.5 + 1.5 / 4)


def test_a_fault_in_a_lane_is_reported_with_its_state_and_draw():
    with pytest.raises(mdpkit.ModelError, match=r"(?s)`x`.*x = [45].*go = true"):
        mdpkit.loads(WALK, top=9).simulate("random", envs=4000, steps=4)
