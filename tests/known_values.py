"""The bundled models whose optimum is known from elsewhere."""

import tomllib
from pathlib import Path

import mdpkit

MODELS = Path(__file__).parent / "models"
CASES = tomllib.loads((MODELS / "expected.toml").read_text("utf-8"))["case"]


def name_of(case):
    return " ".join([case["file"], *case.get("set", [])])


def load_case(case):
    return mdpkit.load(case["file"].removesuffix(".mdp"), **dict(item.split("=") for item in case.get("set", [])))
