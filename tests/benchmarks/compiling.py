"""Compile time with a cold cache, for arrays of 10 and of 1,000 elements."""

import os
import tempfile
from pathlib import Path

from harness import mdpkit, show

TEXT = """
param n = 10
param gain[1..n] ~ Exponential(mean=1)
state level[1..n]: 0..3 = 0
observe crowded: bool = count(level[i] > 1 for i in 1..n) > n / 2
action drain: bool
random come[i in 1..n] ~ Bernoulli(0.3)
next level[i in 1..n] = clip(level[i] + come[i] - drain, 0, 3)
reward = drain * mean(log2(1 + gain[i] * level[i]) for i in 1..n)
objective total horizon 20
"""


def cold(folder, size, *arguments):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["MDPKIT_CACHE"] = cache
        return mdpkit(arguments[0], folder / "arrays.mdp", *arguments[1:], "--set", f"n={size}")["seconds"]["compile"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "arrays.mdp").write_text(TEXT)
        commands = {"NumPy": ("simulate", "--steps", 1), "numba": ("solve", "--algo", "qlearning", "--steps", 1)}
        rows = [
            (name, *(cold(Path(folder), size, *command) for size in (10, 1000))) for name, command in commands.items()
        ]
    show("Seconds to compile", ["back end", "10 elements", "1,000 elements"], rows)


if __name__ == "__main__":
    main()
