"""The named deep learners. torch is imported only when one of them runs."""

import importlib
from dataclasses import dataclass, replace

from mdpkit._support import timing
from mdpkit.errors import Unsuited
from mdpkit.evaluation.problem import Problem
from mdpkit.solvers.base import Run, Solution, Solver, option, redefault
from mdpkit.solvers.deep.settings import DeepOptions, TransferOptions, hyperparameters, network_for


def _load_torch() -> None:
    try:
        with timing.phase("compile"):
            importlib.import_module("torch")
    except ImportError:
        raise Unsuited("the deep learners need torch; install it with `pip install torch`") from None


def _refuse_agents(problem: Problem) -> None:
    if blocks := problem.model.agents:
        raise Unsuited("of the deep learners, only `dqn` and `ddqn` work with an `agent` block", blocks[0].place)


@dataclass(frozen=True, kw_only=True)
class DQN(DeepOptions, Solver):
    """Deep Q-learning, with replay and a target network."""

    def solve(self, problem: Problem, run: Run) -> Solution:
        return self.solve_stacked(problem, run, 1)[0]

    def solve_stacked(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        if problem.model.agents and seeds > 1:  # the learners of one seed are a stack already
            return [self.solve(problem, replace(run, seed=run.seed + n)) for n in range(seeds)]
        _load_torch()
        from mdpkit.solvers.deep.dqn import DQNLearner

        inputs, shape = network_for(problem, self)
        return DQNLearner(problem, inputs, shape, hyperparameters(problem, self, shape, run.steps), run, seeds).train()


@dataclass(frozen=True, kw_only=True)
class DoubleDQN(DQN):
    """Double DQN: the network picks the next action, and its target copy values it."""

    double: bool = redefault(DeepOptions, "double", True)


@dataclass(frozen=True, kw_only=True)
class RecurrentDQN(DoubleDQN):
    """Deep recurrent Q-learning: an LSTM remembers what has been observed."""

    lstm: int = option(32, "the width of the LSTM", least=1, most=4096)
    sequence: int = option(16, "steps in a run of samples; a batch holds `batch` / `sequence` runs", least=2, most=4096)

    def solve_stacked(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        _refuse_agents(problem)
        _load_torch()
        from mdpkit.solvers.deep.drqn import DRQNLearner

        inputs, shape = network_for(problem, self, self.lstm)
        settings = hyperparameters(problem, self, shape, run.steps, self.sequence)
        return DRQNLearner(problem, inputs, shape, settings, run, seeds).train()


@dataclass(frozen=True, kw_only=True)
class TransferDQN(TransferOptions, DQN):
    """DQN that starts from an offline network: its weights, its samples, and a pull toward its policy."""

    def solve_stacked(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        _refuse_agents(problem)
        _load_torch()
        from mdpkit.solvers.deep.transfer import transfer

        return transfer(problem, self, run, seeds)
