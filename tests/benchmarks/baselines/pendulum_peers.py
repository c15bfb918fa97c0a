"""pendulum_peers.py stable_baselines3|sbx ppo|sac|td3 SEED: the training time until Pendulum-v1 scores -175.

The settings are the RL Zoo's tuned ones. Importing and scoring are not timed.
"""

import importlib
import json
import sys
import time

import numpy as np
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise

GOOD = -175
MOST_SECONDS = 120


def main(library, algo, seed):
    torch.set_num_threads(1)
    noise = NormalActionNoise(np.zeros(1), np.full(1, 0.1))
    settings = {
        "ppo": {"n_steps": 1024, "gamma": 0.9} | ({} if library == "sbx" else {"use_sde": True, "sde_sample_freq": 4}),
        "sac": {},
        "td3": {"gamma": 0.98, "learning_starts": 2000, "action_noise": noise},
    }[algo]
    env = make_vec_env("Pendulum-v1", 4 if algo == "ppo" else 1, seed=int(seed))
    learner = getattr(importlib.import_module(library), algo.upper())
    agent = learner("MlpPolicy", env, seed=int(seed), learning_rate=1e-3, **settings)
    seconds = 0.0
    value = -np.inf
    while value < GOOD and seconds < MOST_SECONDS:
        started = time.perf_counter()
        agent.learn(8192 if algo == "ppo" else 1000, reset_num_timesteps=False)
        seconds += time.perf_counter() - started
        value = evaluate_policy(agent, make_vec_env("Pendulum-v1", 50, seed=1), 100)[0]
    print(json.dumps({"seconds": seconds, "reached": bool(value >= GOOD)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
