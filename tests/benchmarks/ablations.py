"""ablations.py [tabular|deep]: each default extension of a learner, switched off alone.

A row has the mean loss over the seeds, with all extensions on and with one off. The loss is the gap to the optimum.
"""

import sys

import numpy as np
from harness import MODELS, show

import mdpkit

SEEDS = 6
FISHERY = MODELS / "fishery.mdp"
CASES = {
    "tabular": [
        *((model, algo, {}) for model in ("eh_link", "gambler", FISHERY) for algo in ("qlearning", "sarsa")),
        *((model, "qlearning", {}) for model in ("frozen_lake", "hybrid_backscatter")),
        ("inventory", "qlearning", {"steps": 20_000}),
        ("multichain", "dyna-q", {}),
    ],
    "deep": [
        (model, "ddqn", {"steps": 400_000, "train_every": 128})
        for model in ("eh_link", "inventory", "frozen_lake", "cartpole")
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


def main(family="tabular"):
    for name, algo, options in CASES[family]:
        model = mdpkit.load(name)
        usual, extensions = losses(model, algo, options)
        rows = [("none", shown(usual))]
        for extension in extensions:
            off = {extension: 0 if extension in SHARES else False}
            rows.append((extension, shown(losses(model, algo, options | off)[0])))
        show(f"{algo} on {model.problem.model.name}", ["switched off", "loss, % ± standard error"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
