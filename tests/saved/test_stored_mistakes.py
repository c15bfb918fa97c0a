"""A run that was saved before its model's mistakes became errors still opens, and so does one with checksums."""

from pathlib import Path

import pytest

import mdpkit

STORED = Path(__file__).parents[1] / "studies" / "stored"


@pytest.mark.parametrize("name", ["since_refused_format_1", "checksums_format_1"])
def test_it_opens_and_gives_its_value_again(name):
    stored = mdpkit.SavedRun.open(STORED / name).result["value"]
    assert mdpkit.Model.from_run(STORED / name).simulate(STORED / name).value == pytest.approx(stored)


def test_the_same_model_is_refused_as_a_file():
    with pytest.raises(mdpkit.MdpkitError):
        mdpkit.load(STORED / "since_refused_format_1" / "model" / "walk.mdp")
