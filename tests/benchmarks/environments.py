"""Steps a second of one exported environment under a random policy, resets included, beside Gymnasium's own."""

import itertools
import time

import gymnasium
from harness import MODELS, show

import mdpkit

SECONDS = 0.3
SINGLE = ["cartpole", "eh_link", "hybrid_backscatter", "frequency_hopping", MODELS / "pendulum.mdp", "power_budget"]
SEVERAL = ["power_control", "link_stability"]


def rate(step, actions):
    """Calls a second."""
    started = time.perf_counter()
    for count, action in enumerate(itertools.cycle(actions)):
        step(action)
        if count % 64 == 63 and (seconds := time.perf_counter() - started) > SECONDS:
            return (count + 1) / seconds


def random_actions(env):
    env.reset(seed=0)
    env.action_space.seed(0)
    return [env.action_space.sample() for _ in range(100)]


def single_rate(env):
    def step(action):
        _, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            env.reset()

    return rate(step, random_actions(env))


def vector_rate(env):
    return env.num_envs * rate(env.step, random_actions(env))


def parallel_rate(env):
    def step(actions):
        env.step(actions)
        if not env.agents:
            env.reset()

    env.reset(seed=0)
    return rate(step, [{name: env.action_space(name).sample() for name in env.agents} for _ in range(100)])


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
