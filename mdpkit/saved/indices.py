"""Saves an index policy: for each family of parts, its states and their indices. The coupling is the model's own."""

import numpy as np

from mdpkit.evaluation.problem import Problem
from mdpkit.exact.budget import DEFAULT_MEMORY
from mdpkit.exact.coupling.policy import IndexPolicy
from mdpkit.runtime.policies import Policy
from mdpkit.saved import variables
from mdpkit.saved.kinds import Packed
from mdpkit.saved.tables import keys_of, state_columns


def pack(policy: IndexPolicy, problem: Problem) -> Packed:
    families = []
    arrays: dict[str, np.ndarray] = {}
    for number, arms in enumerate(policy.arms):
        encoding = arms.tables.scalars.encoding
        actions = list(map(variables.describe, variables.action_features(arms.family.model)))
        families.append({"variables": list(map(variables.describe, encoding.features)), "actions": actions})
        own = {"indices": arms.indices, "irregular": arms.is_irregular, **state_columns(encoding, arms.tables.keys)}
        arrays |= {f"{number}/{name}": array for name, array in own.items()}
    return Packed({"families": families}, arrays)


def unpack(packed: Packed, problem: Problem) -> Policy:
    """In a state that it has no index for, a part comes last."""
    policy = IndexPolicy(problem.relaxation, 0, DEFAULT_MEMORY)
    families = packed.description["families"]
    numbers = {tuple(sorted(entry["name"] for entry in saved["actions"])): at for at, saved in enumerate(families)}
    for arms in policy.arms:
        features = variables.action_features(arms.family.model)
        if not features:
            continue
        number = numbers.get(tuple(sorted(feature.name for feature in features)), 0)
        variables.match_all(families[number]["actions"], features, "actions")
        encoding = arms.tables.scalars.encoding
        matches = variables.match_all(families[number]["variables"], encoding.features, "states")
        arrays = packed.part(f"{number}/")
        keys = keys_of(encoding, matches, arrays, len(arrays["indices"]))
        _, rows, saved = np.intersect1d(arms.tables.keys, keys, return_indices=True)
        arms.indices[rows] = arrays["indices"][saved]
        arms.is_irregular[rows] = arrays["irregular"][saved]
    return policy
