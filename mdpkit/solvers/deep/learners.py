"""The named deep learners. torch is imported only when one of them runs."""

import importlib
from dataclasses import dataclass, replace

from mdpkit._support import timing
from mdpkit.errors import Unsuited, UsageError
from mdpkit.evaluation.problem import Problem
from mdpkit.solvers.base import Run, Solution, Solver, option, redefault
from mdpkit.solvers.deep.settings import DeepOptions, TransferOptions, network_for, plan_for


def _load_torch() -> None:
    try:
        with timing.phase("compile"):
            importlib.import_module("torch")
    except ImportError:
        raise Unsuited("the deep learners need torch; install it with `pip install torch`") from None


def _prepare_for_one_agent(problem: Problem, options: DeepOptions) -> None:
    if agents := problem.model.agents:
        raise Unsuited("of the deep learners, only `dqn` and `ddqn` work with an `agent` block", agents[0].place)
    if options.carry_on or options.bridge:
        raise UsageError("the options `carry_on` and `bridge` are for a model with an `agent` block")
    _load_torch()


@dataclass(frozen=True, kw_only=True)
class DQN(DeepOptions, Solver):
    """Deep Q-learning, with replay and a target network."""

    def solve(self, problem: Problem, run: Run) -> Solution:
        return self.solve_stacked(problem, run, 1)[0]

    def solve_stacked(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        if problem.model.agents:
            _load_torch()
            from mdpkit.solvers.agents.deep import AgentsTraining

            # The learners of one seed are a stack already.
            return [AgentsTraining(problem, self, replace(run, seed=run.seed + n)).solve() for n in range(seeds)]
        _prepare_for_one_agent(problem, self)
        from mdpkit.solvers.deep.training import Training

        inputs, shape = network_for(problem, self)
        plan = plan_for(problem, self, shape, run.steps)
        return Training(problem, inputs, shape, plan, run, seeds).solve()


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
        _prepare_for_one_agent(problem, self)
        from mdpkit.solvers.deep.training import Training

        inputs, shape = network_for(problem, self, self.lstm)
        plan = plan_for(problem, self, shape, run.steps, self.sequence)
        return Training(problem, inputs, shape, plan, run, seeds).solve()


@dataclass(frozen=True, kw_only=True)
class TransferDQN(TransferOptions, DQN):
    """DQN that starts from an offline network: its weights, its samples, and a pull toward its policy."""

    def solve_stacked(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        _prepare_for_one_agent(problem, self)
        from mdpkit.solvers.deep.transfer import transfer

        return transfer(problem, self, run, seeds)
