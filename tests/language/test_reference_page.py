"""The examples of docs/language.md are valid, and its lists are complete."""

import re
from pathlib import Path

from small_models import model_of

from mdpkit.ir.distributions import DISTRIBUTIONS
from mdpkit.semantics.calls import function_names

PAGE = (Path(__file__).parents[2] / "docs" / "language.md").read_text("utf-8")


def test_the_examples_are_valid(tmp_path):
    (tmp_path / "gains.csv").write_text("1,2,3\n4,5,6\n7,8,9")
    link, arrays, _ = re.findall(r"```\n(.*?)```", PAGE, re.DOTALL)
    assert model_of(link).warnings == ()
    assert model_of(arrays, name=tmp_path / "m.mdp").columns == ["backlog"]


def test_every_function_and_distribution_is_listed():
    assert {*function_names(), *DISTRIBUTIONS} - set(re.findall(r"\w+", PAGE)) == set()
