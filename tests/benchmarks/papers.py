"""What `solve` reaches with no options at a paper's size, beside the classical algorithm. `papers.py WORD` picks rows.

A decision's time is for one environment of a batch of 256.
"""

import sys
import time

import numpy as np
from harness import MODELS, show

import mdpkit
from mdpkit.evaluation.baselines import named_policy

# The model, its classical policy, and a larger size at which the same policy is then scored.
ROWS = [
    ("interference", "classic", {"N": 50}),
    ("downlink", "classic", {"K": 12, "M": 16}),
    (MODELS / "papers" / "queues.mdp", "classic", {}),
    (MODELS / "papers" / "association.mdp", "classic", {"U": 60, "C": 8}),
    ("uav_edge", "classic", {"K": 30}),
    ("mobile_medium", "strongest", {}),
    (MODELS / "papers" / "multicell.mdp", "fp", {}),
    (MODELS / "papers" / "noma.mdp", "classic", {"K": 16}),
    (MODELS / "papers" / "subchannels.mdp", "classic", {"K": 12}),
    (MODELS / "papers" / "caching.mdp", "classic", {"F": 40}),
    (MODELS / "papers" / "link_scheduling.mdp", "classic", {}),
    (MODELS / "papers" / "user_scheduling.mdp", "classic", {}),
    (MODELS / "papers" / "harvesting_sensors.mdp", "classic", {}),
]
LANES = 256


def microseconds(problem, policy):
    generator = np.random.default_rng(0)
    states = problem.starts(LANES, generator) | policy.first_memory(LANES)
    policy.act(states, generator)
    started = time.process_time()
    for _ in range(5):
        policy.act(states, generator)
    return (time.process_time() - started) / (5 * LANES) * 1e6


def row(name, rule, larger):
    model = mdpkit.load(name)
    result = model.solve(checkpoints=0)
    policies = result.policy, named_policy(model.problem, rule)
    values = [result.value, model.simulate(rule).value]
    if larger:
        values += [mdpkit.load(name, **larger).simulate(policy).value for policy in (result, rule)]
    times = [microseconds(model.problem, policy) for policy in policies]
    return model.name, result.algo, result.seconds["run"], *times, *values


if __name__ == "__main__":
    headings = "model", "solver", "seconds", "µs", "the rule's", "value", "the rule's", "larger", "the rule's"
    show("Learning at a paper's size", headings, [row(*each) for each in ROWS if "".join(sys.argv[1:]) in str(each[0])])
