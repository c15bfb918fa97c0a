"""dqn_sb3.py STEPS: the DQN of stable-baselines3 on Gymnasium's CartPole-v1, on one thread."""

import json
import sys
import time

import torch
from stable_baselines3 import DQN

steps = int(sys.argv[1])
torch.set_num_threads(1)
learner = DQN(
    "MlpPolicy",
    "CartPole-v1",
    policy_kwargs={"net_arch": [64, 64]},
    learning_rate=1e-3,
    batch_size=32,
    train_freq=4,
    target_update_interval=250,
    buffer_size=steps,
    learning_starts=1000,
    exploration_fraction=0.3,
    seed=0,
    device="cpu",
)
started = time.perf_counter()
learner.learn(steps)
print(json.dumps({"seconds": {"run": time.perf_counter() - started}, "updates": learner._n_updates}))
