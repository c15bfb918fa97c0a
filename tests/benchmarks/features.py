"""Every feature through each interface, on a model and on one ten times as large. `features.py WORD` picks rows.

The command's time is the whole process, with compiled code cached. Python's is a call that was made once before.
"""

import json
import sys
import time

from environments import parallel_rate, single_rate, vector_rate
from harness import MODELS, show
from harness import mdpkit as command

import mdpkit

SIZES = 1, 10
# The model, the solver or the policy, and a learner's steps.
SOLVED = [
    ("relay_discounted", "exact", None),
    ("relay_horizon", "exact", None),
    ("relay_constrained", "exact", None),
    ("solar_node", "exact", None),
    ("repairs", "whittle", None),
    ("tracking", "belief", None),
    ("relay_discounted", "qlearning", 10**7),
    ("relay_discounted", "dyna-q", 10**6),
    ("relay_constrained", "qlearning", 10**7),
    ("aloha", "qlearning", 10**5),
    ("solar_node", "ddqn", 20_000),
    ("phased_array", "ppo", 20_000),
    ("phased_array", "sac", 5000),
    ("phased_array", "pathwise", 20_000),
    ("aloha", "mappo", 20_000),
]
SIMULATED = [
    ("relay_discounted", "greedy"),
    ("solar_node", "random"),
    ("phased_array", "greedy"),
    ("repairs", "random"),
]
EXPORTED = ["relay_discounted", "solar_node", "phased_array", "repairs", "aloha"]


def path_of(name):
    return MODELS / "features" / f"{name}.mdp"


def both_interfaces(name, flags, call):
    """The seconds of the command at each size, and then Python's."""

    def in_python(size):
        started = time.perf_counter()
        json.dumps(call(mdpkit.load(path_of(name), size=size)), default=str)
        return time.perf_counter() - started

    through_python = [min(in_python(size) for _ in range(2)) for size in SIZES]
    verb, *rest = flags
    return *(command(verb, path_of(name), *rest, "--set", f"size={size}")["wall"] for size in SIZES), *through_python


def timed_features():
    """Each one's label, model, flags and call."""
    for name, algo, steps in SOLVED:
        flags = ["solve", "--algo", algo, *(["--steps", steps] if steps else [])]
        yield algo, name, flags, lambda model, algo=algo, steps=steps: model.solve(algo, steps=steps).as_json()
    for name, policy in SIMULATED:
        flags = ["simulate", "--policy", policy]
        yield policy, name, flags, lambda model, policy=policy: model.simulate(policy).as_json()
    yield "sensitivity", "solar_node", ["solve", "--sensitivity"], lambda model: model.solve().sensitivity()
    yield "inspect", "phased_array", ["inspect", "rate"], lambda model: model.formula("rate")


def exported_rates(name):
    models = [mdpkit.load(path_of(name), size=size) for size in SIZES]
    if models[0].problem.model.agents:
        return *(round(parallel_rate(model.to_pettingzoo())) for model in models), "", ""
    single = [round(single_rate(model.to_gymnasium())) for model in models]
    return *single, *(round(vector_rate(model.to_gymnasium(num_envs=256))) for model in models)


def main(word=""):
    rows = []
    for label, name, flags, call in timed_features():
        if word in f"{label} {name}":
            rows.append((label, name, *both_interfaces(name, flags, call)))
            print(*rows[-1], file=sys.stderr)
    show("Seconds", ["", "model", "command", "× 10", "Python", "× 10"], rows)
    rows = [(name, *exported_rates(name)) for name in EXPORTED if word in f"gymnasium {name}"]
    show("Steps a second in Gymnasium or PettingZoo", ["model", "one environment", "× 10", "256", "× 10"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
