"""deep_learners.py [STEPS] [REPEATS]: `dqn` beside stable-baselines3 on CartPole, on one thread.

Both have the same network, batch, steps and number of updates. Imports and the evaluation are left out of the times.
"""

import sys

from harness import fastest, mdpkit, peer, run_seconds, show

OPTIONS = {
    "hidden": "[64,64]",
    "learning_rate": 1e-3,
    "batch": 32,
    "train_every": 4,
    "target_every": 250,
    "warmup": 1000,
    "epsilon_end": 0.05,
    "checkpoints": 0,
}


def main(steps=20_000, repeats=3):
    theirs = fastest(repeats, lambda: peer("dqn_sb3.py", steps), run_seconds)
    rows = [["stable-baselines3", 1, steps, theirs["updates"], run_seconds(theirs), 1.0]]
    options = [f"--opt={name}={value}" for name, value in (OPTIONS | {"replay": steps}).items()]
    for seeds in (1, 8):
        command = ["solve", "cartpole", "--algo", "dqn", "--steps", steps, "--seeds", seeds, *options]
        ours = fastest(repeats, lambda command=command: mdpkit(*command), run_seconds)
        first, seconds = ours["runs"][0], run_seconds(ours) / seeds
        rows.append(
            ["mdpkit", seeds, first["steps"], first["training"]["updates"], seconds, run_seconds(theirs) / seconds]
        )
    show("DQN on CartPole", ["", "seeds", "steps", "updates", "seconds a seed", "times as fast"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
