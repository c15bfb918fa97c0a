"""Each model here gives exactly the message stored beside it. Run this file to store the messages again."""

import os
import re
from pathlib import Path

import pytest

from mdpkit.checks.lint import value_warnings
from mdpkit.errors import ModelError, Source
from mdpkit.exact.budget import Budget
from mdpkit.exact.scalar_model import ScalarModel
from mdpkit.exact.sparse.tables import build_sparse
from mdpkit.runtime.actions import JointActions
from mdpkit.semantics.assemble import build_model

FOLDER = Path(__file__).parent
MODELS = sorted(FOLDER.glob("*.mdp"))


def findings(path):
    try:
        model = build_model(Source(path.name, path.read_text("utf-8")))
        for chain in (model, *(model.under(*entry) for entry in model.baselines.items())):
            build_sparse(ScalarModel(chain, JointActions(chain), chain.reads_time), 0, Budget(1e9))
    except ModelError as error:
        return f"{error}\n"
    return "".join(f"{warning}\n" for warning in (*model.warnings, *value_warnings(model)))


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_the_message_is_the_stored_one(path, monkeypatch):
    monkeypatch.chdir(FOLDER)
    message = findings(path)
    assert message
    assert message == path.with_suffix(".txt").read_text("utf-8")
    for number, line in enumerate(path.read_text("utf-8").splitlines(), 1):
        if marked := re.search(r"# error: (.*)", line):
            assert message.startswith(f"{path.name}:{number}:")
            assert all(word in message.replace(marked[0], "") for word in marked[1].split(", "))


if __name__ == "__main__":
    os.chdir(FOLDER)
    for model_path in MODELS:
        model_path.with_suffix(".txt").write_text(findings(model_path), "utf-8")
