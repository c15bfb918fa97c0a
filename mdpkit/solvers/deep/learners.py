"""The named deep learners. torch is imported only when one of them runs."""

import importlib
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal

from mdpkit._support import timing
from mdpkit.errors import Unsuited, UsageError
from mdpkit.evaluation.problem import Problem
from mdpkit.ir.expressions.graph import is_param
from mdpkit.ir.instances import joined_instances
from mdpkit.ir.jumps import moves_the_state
from mdpkit.runtime.policies import Policy
from mdpkit.solvers.base import Run, Solution, Solver, redefault
from mdpkit.solvers.deep.actor_settings import (
    PathwiseOptions,
    PPOOptions,
    SACOptions,
    TD3Options,
    UnfoldedOptions,
    VineOptions,
)
from mdpkit.solvers.deep.dqn_settings import (
    DQNOptions,
    RecurrentOptions,
    TransferOptions,
    dqn_settings,
    has_branches,
    network_for,
)
from mdpkit.solvers.deep.networks.graph.gains import with_one_agent
from mdpkit.solvers.deep.networks.graph.inputs import has_finite_array, suits_graph
from mdpkit.solvers.deep.policies.history import HistoryPolicy, remembering
from mdpkit.solvers.deep.settings import NetworkOptions

_FIRST_TRAINING_INSTANCE = 1 << 50  # far beyond any that is scored
_STEPS_ON_AN_INSTANCE = 16, 200  # without a horizon: if no action affects a later step, and if one does


def _load_torch() -> None:
    try:
        with timing.phase("compile"):
            importlib.import_module("torch")
    except ImportError:
        raise Unsuited("the deep learners need torch; install it with `pip install torch`") from None


def _with_policies(solutions: list[Solution], change: Callable[[Policy], Policy]) -> list[Solution]:
    change = cache(change)  # so that a curve still ends at the very policy that is returned
    return [
        replace(
            solution,
            policy=change(solution.policy),
            checkpoints=tuple(replace(point, policy=change(point.policy)) for point in solution.checkpoints),
        )
        for solution in solutions
    ]


@dataclass(frozen=True, kw_only=True)
class DeepSolver(NetworkOptions, Solver):
    honours_constraints = True

    def prefers_graph(self, problem: Problem) -> bool:
        """Whether it does better with a graph network, given that one suits the model."""
        return False

    def stacks_seeds(self, problem: Problem) -> bool:
        """Several agents fill a stack by themselves, and under a constraint each seed has its own prices."""
        return problem.population.agent_count == 1 and not problem.model.constraints

    def network_for(self, problem: Problem) -> Literal["graph", "dense"]:
        """A paper's settings are for a dense network."""
        is_given = self.learning_rate or getattr(self, "hidden", None) != getattr(type(self), "hidden", None)
        is_free = self.prefers_graph(problem) and not is_given and self.extensions is not False
        return self.network or ("graph" if is_free and not problem.model.agents and suits_graph(problem) else "dense")

    def _on_instances(self, problem: Problem, run: Run, seeds: int, count: int) -> list[Solution]:
        model, origin = problem.model, problem.origin
        if origin is None or not any(is_param(each.node) and each.node.is_drawn for each in model.definitions.values()):
            raise Unsuited("`train_instances` needs a random param, such as `param gain[User] ~ Uniform(0, 1)`")
        models = []
        for number in range(count):
            run.progress("drawing the instances", number / count)
            models.append(origin.with_instance(_FIRST_TRAINING_INSTANCE + number).model)
        joined = Problem(joined_instances(models))
        usual = None if model.objective.horizon else _STEPS_ON_AN_INSTANCE[moves_the_state(model)]
        learner = replace(self, train_instances=None, episode_length=self.episode_length or usual)
        solutions = learner.solve_stacked(joined, run, seeds)
        return _with_policies(solutions, lambda policy: origin.carried(policy, joined.model, problem))

    @abstractmethod
    def train(self, problem: Problem, run: Run, seeds: int) -> list[Solution]: ...

    def solve(self, problem: Problem, run: Run) -> Solution:
        return self.solve_stacked(problem, run, 1)[0]

    def solve_stacked(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        model = problem.model
        if seeds > 1 and not self.stacks_seeds(problem):
            return [self.solve(problem, replace(run, seed=run.seed + n)) for n in range(seeds)]
        _load_torch()
        if self.network is None:
            return replace(self, network=self.network_for(problem)).solve_stacked(problem, run, seeds)
        if self.train_instances:
            return self._on_instances(problem, run, seeds, self.train_instances)
        if watch := timing.running.get():
            watch.waits_for_a_gpu = self.device != "cpu"
        if not (self.history and (model.states or model.actions)):
            return self.train(problem, run, seeds)
        if getattr(self, "carry_on", False):
            raise UsageError("the options `history` and `carry_on` do not combine")
        extended = remembering(problem, self.history)
        return _with_policies(self.train(extended, run, seeds), partial(HistoryPolicy, problem, extended, self.history))


@dataclass(frozen=True, kw_only=True)
class DQN(DQNOptions, DeepSolver):
    """Deep Q-learning, with replay and a target network."""

    def train(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        from mdpkit.solvers.deep.algorithms.branching import q_learner_for

        inputs, shape = network_for(problem, self)
        learner = q_learner_for(problem, self)
        return learner(problem, inputs, shape, dqn_settings(problem, self, shape, run.steps), run, seeds).train()


@dataclass(frozen=True, kw_only=True)
class DoubleDQN(DQN):
    """Double DQN: the network picks the next action, and its target copy values it."""

    double: bool = redefault(DQNOptions, "double", True)


@dataclass(frozen=True, kw_only=True)
class RecurrentDQN(RecurrentOptions, DeepSolver):
    """Deep recurrent Q-learning: an LSTM remembers what has been observed."""

    def train(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        from mdpkit.solvers.deep.algorithms.drqn import BranchingDRQNLearner, DRQNLearner

        for block in problem.population.blocks:
            if block.when is not None:
                message = "`drqn` learns from unbroken runs of steps, which `when` would break"
                raise Unsuited(message, block.place, ["use `solve('ddqn')` with the option `history`"])
        inputs, shape = network_for(problem, self, self.lstm)
        shape = replace(shape, skip_connection=self.keeps(self.skip_connection))
        settings = dqn_settings(problem, self, shape, run.steps, self.sequence)
        learner = BranchingDRQNLearner if has_branches(problem, self) else DRQNLearner
        return learner(problem, inputs, shape, settings, run, seeds).train()


@dataclass(frozen=True, kw_only=True)
class TransferDQN(TransferOptions, DQN):
    """DQN that starts from an offline network: its weights, its samples, and a pull toward its policy."""

    honours_constraints = False

    def train(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        from mdpkit.solvers.deep.algorithms.transfer import transfer

        if blocks := problem.model.agents:
            raise Unsuited("`transfer-dqn` does not work with an `agent` block; use `solve('ddqn')`", blocks[0].place)
        return transfer(problem, self, run, seeds)


@dataclass(frozen=True, kw_only=True)
class PPO(PPOOptions, DeepSolver):
    """Proximal policy optimisation, for real, finite and mixed actions."""

    def prefers_graph(self, problem: Problem) -> bool:
        return has_finite_array(problem.model)

    def train(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        from mdpkit.solvers.deep.algorithms.ppo import PPOLearner

        return PPOLearner(problem, self, run, seeds).train()


@dataclass(frozen=True, kw_only=True)
class MAPPO(PPO):
    """PPO for agents, whose critics see the whole state."""

    central: bool = redefault(PPO, "central", True)
    pop_art: bool | None = redefault(PPO, "pop_art", True)
    standardise: bool | None = redefault(PPO, "standardise", True)
    clip_gradient: bool | None = redefault(PPO, "clip_gradient", True)
    unclipped_values: bool | None = redefault(PPO, "unclipped_values", None)


@dataclass(frozen=True, kw_only=True)
class SAC(SACOptions, DeepSolver):
    """Soft actor-critic, for real, finite and mixed actions."""

    def train(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        from mdpkit.solvers.deep.algorithms.sac import SACLearner

        return SACLearner(problem, self, run, seeds).train()


@dataclass(frozen=True, kw_only=True)
class TD3(TD3Options, DeepSolver):
    """Twin delayed DDPG, for real actions."""

    policy_delay: int = redefault(TD3Options, "policy_delay", 2)

    def train(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        from mdpkit.solvers.deep.algorithms.td3 import TD3Learner

        return TD3Learner(problem, self, run, seeds).train()


@dataclass(frozen=True, kw_only=True)
class DDPG(TD3):
    """Deep deterministic policy gradient, for real actions."""

    CITED_NOISE = 0.2, 0.15

    critics: int = redefault(TD3, "critics", 1)
    policy_delay: int = redefault(TD3, "policy_delay", 1)
    target_noise: float = redefault(TD3, "target_noise", 0.0)


@dataclass(frozen=True, kw_only=True)
class MADDPG(DDPG):
    """DDPG for agents, whose critics see the whole state and all actions."""

    central: bool = redefault(DDPG, "central", True)


@dataclass(frozen=True, kw_only=True)
class Pathwise(PathwiseOptions, DeepSolver):
    """Follows the gradient of the model's own formulas, through short rollouts."""

    central: bool = redefault(PathwiseOptions, "central", True)

    def prefers_graph(self, problem: Problem) -> bool:
        return True

    def train(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        from mdpkit.solvers.deep.algorithms.pathwise import PathwiseLearner

        return PathwiseLearner(problem, self, run, seeds).train()


@dataclass(frozen=True, kw_only=True)
class Unfolded(Pathwise, UnfoldedOptions):
    """Deep unfolding: layers that read how the payoff and a learnt value change with the action, and improve it."""

    network: Literal["graph"] = redefault(Pathwise, "network", "graph")
    spread: float = redefault(Pathwise, "spread", 0.05)

    def train(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        from mdpkit.solvers.deep.algorithms.unfolded import UnfoldedLearner

        return UnfoldedLearner(with_one_agent(problem), self, run, seeds).train()


@dataclass(frozen=True, kw_only=True)
class Vine(VineOptions, DeepSolver):
    """Policy gradient by the vine estimator, with one element changed in a branch, and Adam within a trust region."""

    central: bool = redefault(VineOptions, "central", True)

    def prefers_graph(self, problem: Problem) -> bool:
        return True

    def stacks_seeds(self, problem: Problem) -> bool:
        return False  # the branches of one seed fill a batch

    def train(self, problem: Problem, run: Run, seeds: int) -> list[Solution]:
        from mdpkit.solvers.deep.algorithms.vine import VineLearner

        if blocks := problem.model.agents:
            raise Unsuited("`vine` does not work with an `agent` block; use `solve('mappo')`", blocks[0].place)
        return VineLearner(problem, self, run).train()
