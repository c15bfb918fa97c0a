"""ablations.py [tabular|deep] [MODEL]...: each default extension of a learner, switched off alone.

A row has the mean loss over the seeds, with all extensions on and with one off. The loss is the gap to the optimum.
"""

import sys
from pathlib import Path

import numpy as np
from harness import MODELS, show

import mdpkit

SEEDS = 6
FISHERY = MODELS / "fishery.mdp"
CASES = {
    "tabular": [
        *((model, algo, {}) for model in ("eh_link", "gambler", FISHERY) for algo in ("qlearning", "sarsa")),
        *((model, "qlearning", {}) for model in ("frozen_lake", "hybrid_backscatter")),
        ("frequency_hopping", "qlearning", {"steps": 300_000}),
        (MODELS / "free_loop.mdp", "qlearning", {}),
        (MODELS / "coarse_battery.mdp", "qlearning", {}),
        ("inventory", "qlearning", {"steps": 20_000}),
        ("multichain", "de-sarsa", {}),
    ],
    "deep": [
        ("eh_link", "ddqn", {"steps": 2_000_000, "train_every": 256}),
        ("cartpole", "ddqn", {"steps": 400_000, "train_every": 128}),
        ("cartpole", "ddqn", {"steps": 1_000_000, "train_every": 256}),
        (MODELS / "band_powers.mdp", "ddqn", {"steps": 100_000, "train_every": 128}),
        (MODELS / "car_rental.mdp", "ddqn", {"steps": 400_000, "train_every": 128}),
        ("frequency_hopping", "ddqn", {"steps": 200_000, "train_every": 128}),
        ("gambler", "ddqn", {"steps": 400_000, "train_every": 128}),
    ],
}
BEST = {"cartpole": 500}  # where there is no exact optimum
SHARES = ("revisits", "detours", "average_tail", "gap_gain", "trial")


def losses(model, algo, options):
    """In per cent, with the extensions that were on."""
    runs = model.solve_seeds(algo, SEEDS, checkpoints=0, **options).runs
    best = BEST.get(model.problem.model.name, runs[0].optimum)
    return np.array([100 * (best - run.value) / abs(best) for run in runs]), runs[0].extras["training"]["extensions"]


def shown(values):
    return f"{values.mean():.2f} ± {values.std(ddof=1) / len(values) ** 0.5:.2f}"


def main(family="tabular", *only):
    for name, algo, options in CASES[family]:
        if only and Path(name).stem not in only:
            continue
        model = mdpkit.load(name)
        usual, extensions = losses(model, algo, options)
        rows = [("none", shown(usual))]
        for extension in extensions:
            off = {extension: 0 if extension in SHARES else False}
            rows.append((extension, shown(losses(model, algo, options | off)[0])))
        show(f"{algo} on {model.problem.model.name}", ["switched off", "loss, % ± standard error"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
