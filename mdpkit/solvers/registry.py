"""Finds a solver by its name. A solver's module is imported only when it is asked for."""

import importlib
import re
from collections.abc import Mapping
from typing import Any

from mdpkit.errors import ModelError, UsageError, suggestion
from mdpkit.ir.model import Model
from mdpkit.solvers import plugins
from mdpkit.solvers.base import Solver
from mdpkit.solvers.options import BadOption, configured

SOLVERS = {
    "exact": "exact:Exact",
    "vi": "exact:ValueIteration",
    "pi": "exact:PolicyIteration",
    "mpi": "exact:ModifiedPolicyIteration",
    "lp": "exact:LinearProgramme",
    "belief": "exact:Belief",
    "whittle": "whittle:Whittle",
    "mpc": "planners:ModelPredictiveControl",
    "offline": "planners:Offline",
    "qlearning": "tabular.learners:QLearning",
    "double-q": "tabular.learners:DoubleQ",
    "sarsa": "tabular.learners:Sarsa",
    "expected-sarsa": "tabular.learners:ExpectedSarsa",
    "dyna-q": "tabular.learners:DynaQ",
    "dyna-sarsa": "tabular.learners:DynaSarsa",
    "expected-sarsa-dyna-ts": "tabular.learners:ExpectedSarsaDynaThompson",
    "haql": "tabular.learners:HeuristicQLearning",
    "dqn": "deep.learners:DQN",
    "ddqn": "deep.learners:DoubleDQN",
    "transfer-dqn": "deep.learners:TransferDQN",
    "drqn": "deep.learners:RecurrentDQN",
    "ppo": "deep.learners:PPO",
    "sac": "deep.learners:SAC",
    "td3": "deep.learners:TD3",
    "ddpg": "deep.learners:DDPG",
    "mappo": "deep.learners:MAPPO",
    "maddpg": "deep.learners:MADDPG",
    "pathwise": "deep.learners:Pathwise",
    "unfolded": "deep.learners:Unfolded",
    "vine": "deep.learners:Vine",
}
ALIASES = {
    "value-iteration": "vi",
    "policy-iteration": "pi",
    "modified-policy-iteration": "mpi",
    "linear-programming": "lp",
    "double-q-learning": "double-q",
    "double-dqn": "ddqn",
    "de-sarsa": "expected-sarsa-dyna-ts",
}


def _plain(name: str) -> str:
    return re.sub("[-_]", "", name.lower())


def algorithms() -> list[str]:
    """The built-in ones, and then those of installed packages."""
    return list(dict.fromkeys([*SOLVERS, *plugins.installed()]))


def algorithm_named(name: str) -> str | None:
    if plugins.is_in_a_file(name):
        return plugins.versioned(name)
    spellings = {_plain(known): ALIASES.get(known, known) for known in (*SOLVERS, *ALIASES)}
    return spellings.get(_plain(name)) or {_plain(known): known for known in plugins.installed()}.get(_plain(name))


def solver_class(algorithm: str) -> type[Solver]:
    if algorithm not in SOLVERS:
        return plugins.own_solver(algorithm)
    module, _, name = SOLVERS[algorithm].partition(":")
    return getattr(importlib.import_module(f"mdpkit.solvers.{module}"), name)


def preset_solver(model: Model, name: str) -> tuple[str, Solver]:
    preset = model.presets[name]
    if (algorithm := algorithm_named(preset.algorithm)) is None:
        hint = suggestion(preset.algorithm, [*algorithms(), *ALIASES])
        raise ModelError(f"there is no algorithm `{preset.algorithm}`{hint}", preset.place)
    try:
        return algorithm, configured(solver_class(algorithm), algorithm, preset.options)
    except BadOption as problem:
        raise ModelError(str(problem), preset.place) from None


def find_solver(model: Model, name: str, options: Mapping[str, Any]) -> tuple[str, Solver]:
    """The name as it is shown, and the solver. A preset of the model comes before an algorithm."""
    preset = name if name in model.presets else next((p for p in model.presets if _plain(p) == _plain(name)), None)
    algorithm = preset_solver(model, preset)[0] if preset else algorithm_named(name)
    if algorithm is None:
        hint = suggestion(name, [*algorithms(), *ALIASES, *model.presets]) or "; `mdpkit algos` lists them"
        if name in ("random", "greedy", *model.baselines):
            hint = f"; `{name}` is a policy, so run `simulate('{name}')`"
        raise UsageError(f"there is no algorithm `{name}`{hint}")
    try:
        given = {**(model.presets[preset].options if preset else {}), **options}
        return preset or algorithm, configured(solver_class(algorithm), algorithm, given)
    except BadOption as problem:
        raise UsageError(str(problem)) from None
