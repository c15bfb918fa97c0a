"""control.py [ALGORITHM]...: the seconds of learning until Pendulum scores -175, as the median of three seeds.

The peers are `stable_baselines3` and `sbx` (`pip install sbx-rl`). Our learners have their defaults, and are stopped
at 30% of their budget.
"""

import json
import signal
import statistics
import sys

from harness import MODELS, peer, show

import mdpkit
from mdpkit.evaluation.evaluator import ROUGH, evaluate
from mdpkit.solvers.base import Run
from mdpkit.solvers.registry import find_solver

GOOD = -175
SEEDS = range(3)
WITH_PEERS = ("ppo", "sac", "td3")


def ours(algo, seed):
    def stop(activity, done):
        if activity == "learning" and done >= 0.3:
            signal.raise_signal(signal.SIGINT)

    problem = mdpkit.load(MODELS / "pendulum.mdp").problem
    solver = find_solver(problem.model, algo, {"checkpoints": 200})[1]
    curve = solver.solve(problem, Run(seed, progress=stop)).checkpoints
    reached = (point.seconds for point in curve if evaluate(problem, point.policy, 1, ROUGH).value >= GOOD)
    print(json.dumps({"seconds": next(reached, 1e9)}))


def median(script, *arguments):
    runs = [peer(script, *arguments, seed) for seed in SEEDS]
    return statistics.median(run["seconds"] for run in runs), max(run["peak_mb"] for run in runs)


def main(*algos):
    libraries = ("stable_baselines3", "sbx")
    rows = []
    for algo in algos or ("ppo", "sac", "td3", "ddpg", "pathwise"):
        seconds, peak = median("../control.py", "--ours", algo)
        theirs = [median("pendulum_peers.py", library, algo)[0] for library in libraries if algo in WITH_PEERS]
        rows.append([algo, seconds, peak, *theirs, *([min(theirs) / seconds] if theirs else [])])
    show("seconds to -175", ["", "mdpkit", "peak MB", *libraries, "times as fast"], rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--ours"]:
        ours(sys.argv[2], int(sys.argv[3]))
    else:
        main(*sys.argv[1:])
