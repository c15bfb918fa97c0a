"""The wheel holds every module and data file, and works from another folder."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_is_complete_and_runs_elsewhere(tmp_path):
    source, unpacked, elsewhere = tmp_path / "source", tmp_path / "unpacked", tmp_path / "elsewhere"
    for folder in ("mdpkit", "grammar", "models"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    files = {path.relative_to(source).as_posix() for path in source.rglob("*") if path.is_file()}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source, check=True, capture_output=True
    )
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        assert {name if name.startswith("mdpkit/") else f"mdpkit/{name}" for name in files} <= set(wheel.namelist())
        wheel.extractall(unpacked)
    elsewhere.mkdir()
    script = (
        "from mdpkit import *; import json, mdpkit; print(json.dumps([mdpkit.__file__, load('link').simulate().gap]))"
    )
    environment = os.environ | {"PYTHONPATH": str(unpacked)}
    finished = subprocess.run(
        [sys.executable, "-c", script], cwd=elsewhere, env=environment, capture_output=True, check=True
    )
    location, gap = json.loads(finished.stdout)
    assert Path(location).is_relative_to(unpacked)
    assert gap > 0.5
