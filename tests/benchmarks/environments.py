"""Steps a second of one exported environment under a random policy, resets included, beside Gymnasium's own."""

import time

import gymnasium
from harness import MODELS, show

import mdpkit

STEPS = 50_000
SINGLE = ["cartpole", "eh_link", "hybrid_backscatter", "frequency_hopping", MODELS / "pendulum.mdp", "power_budget"]
SEVERAL = ["power_control", "link_stability"]


def single_rate(env):
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(1000)]
    env.reset(seed=0)
    started = time.perf_counter()
    for step in range(STEPS):
        _, _, terminated, truncated, _ = env.step(actions[step % len(actions)])
        if terminated or truncated:
            env.reset()
    return STEPS / (time.perf_counter() - started)


def parallel_rate(env):
    actions = [{name: env.action_space(name).sample() for name in env.possible_agents} for _ in range(100)]
    env.reset(seed=0)
    started = time.perf_counter()
    for step in range(STEPS):
        env.step(actions[step % len(actions)])
        if not env.agents:
            env.reset()
    return STEPS / (time.perf_counter() - started)


def main():
    theirs = single_rate(gymnasium.make("CartPole-v1"))
    rows = [("Gymnasium's CartPole", 1, round(theirs), 1.0)]
    for model in map(mdpkit.load, SINGLE):
        ours = single_rate(model.to_gymnasium())
        rows.append((model.name, 1, round(ours), ours / theirs))
    for model in map(mdpkit.load, SEVERAL):
        env = model.to_pettingzoo()
        ours = parallel_rate(env)
        rows.append((model.name, len(env.possible_agents), round(ours), ours / theirs))
    show("One environment", ["", "agents", "steps a second", "of CartPole"], rows)


if __name__ == "__main__":
    main()
