"""Learns by the model's own gradient, through short rollouts with a critic at their end (SHAC; Xu and others, 2022).

Where no gradient flows, as through a finite action, a jump in the payoff or a draw's probability, the score function
stands in (Schulman and others, 2015, on stochastic computation graphs).
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdpkit.evaluation.problem import Problem
from mdpkit.ir.expressions.graph import operands_first
from mdpkit.ir.expressions.nodes import Input, Loop
from mdpkit.ir.jumps import has_jumps, moves_the_state
from mdpkit.ir.model import TIME
from mdpkit.ir.rewriting.searches import is_search
from mdpkit.ir.types import FiniteSet, Kind
from mdpkit.runtime.arrays import Array
from mdpkit.runtime.scaled_actions import Columns, ScaledActions
from mdpkit.runtime.uses import Use
from mdpkit.solvers.base import Run, Solution
from mdpkit.solvers.deep.actor_settings import PathwiseOptions, actor_settings
from mdpkit.solvers.deep.algorithms.on_policy import OnPolicyLearner
from mdpkit.solvers.deep.networks.critic import by_member, by_step, lambda_returns
from mdpkit.solvers.deep.networks.heads import ActionSample
from mdpkit.solvers.deep.policies.trained import NetworkPolicy
from mdpkit.solvers.deep.settings import DeepSettings

_ROLLOUT = 8
_UPDATES = 1200  # in a run of the default length
_MYOPIC_UPDATES = 4000  # with one real action
_FEWEST_UPDATES = 200
_ELEMENTS = 200_000  # computed in a step of all environments, unless that would leave under 16 of them
_CRITIC_UPDATES = 4  # to one of the actor
_TARGET_STEP = 0.8  # the share of the way that a target critic moves after each rollout


class RolloutStep(NamedTuple):
    """A step of a rollout. Each is (seeds, lanes, …)."""

    inputs: Tensor  # the critic's, before the step
    rewards: Tensor
    discounts: Tensor  # 0 into a terminal state
    is_live: Tensor  # 0 after the episode has ended
    log_probability: Tensor  # of the actions and draws whose gradient comes from the score function
    entropy: Tensor


def surrogate(rewards: Tensor, discounts: Tensor, last_value: Tensor, scores: Tensor) -> Tensor:
    """Each lane's objective, whose gradient is the estimate: its return plus its discounted `scores`.

    A score is a step's log-probability times its advantage. The first axis runs over steps.
    """
    weights = torch.cat([torch.ones_like(discounts[:1]), discounts]).cumprod(0)
    return (weights[:-1] * rewards + weights[:-1].detach() * scores).sum(0) + weights[-1] * last_value


def _elements_in_a_step(problem: Problem) -> int:
    """About how many elements one step of one environment keeps for the gradient, which needs each round of a loop."""
    loops = [node for node in operands_first(problem.model.step_outputs) if isinstance(node, Loop)]
    rounds = [min(loop.rounds, 20) if is_search(loop) else loop.rounds for loop in loops]
    return problem.simulator.width * max([1, *rounds])


def _is_discrete(action: Input) -> bool:
    return action.type.kind is not Kind.REAL or isinstance(action.domain, FiniteSet)


class PathwiseLearner(OnPolicyLearner):
    RESUMED = (*OnPolicyLearner.RESUMED, "_has_scored_draws")
    MAY_LIST = False
    FIRST_ENTROPY = 0.03
    FIRST_RATE = 5e-3
    space: ScaledActions
    options: PathwiseOptions

    def __init__(self, problem: Problem, options: PathwiseOptions, run: Run, seeds: int) -> None:
        # One critic serves all agents, so with several it must see the whole state.
        options = replace(options, central=True) if problem.population.agent_count > 1 else options
        super().__init__(problem, options, run, seeds)
        model = problem.model
        steps = self._rollout * self.settings.envs
        self.reserve(seeds * steps * 400 * _elements_in_a_step(problem), "lower `envs` or `rollout`")
        self.reserve_networks(self.actor.shape, self.members, self._rollout * self.is_real.shape[1])
        self.critic = self.new_critic(self.all_inputs[-1].size, steps, members=seeds)
        self._horizon = None if self.settings.is_stationary else model.objective.horizon
        self._scores_jumps = options.keeps(options.score_function)
        self._has_scored_draws = False
        self._has_target = not options.online_critic
        # The actions whose gradient comes from the score function, and then their continuous columns.
        self._scored = [a for a in model.actions if _is_discrete(a) or (self._scores_jumps and self._has_jumps(a))]
        is_scored = np.zeros(self.heads.columns.width, bool)
        for action in self._scored:
            places = self.space.places[action]
            own = places[places >= 0] % len(is_scored)
            is_scored[np.append(own, own + self.space.second_column(action))] = True
        self._is_scored = self.tensor(is_scored[: self.heads.columns.continuous])

    def _has_jumps(self, action: Input) -> bool:
        return action in self.space.jumping or action.name in self.space.gates or has_jumps(self.problem.model, action)

    def chosen(self) -> dict[str, Any]:
        return super().chosen() | {"rollout": self._rollout, "batch": self.settings.envs}

    def features(self) -> dict[str, Any]:
        """A discrete action has no other gradient than the score function's, so there that is no extension."""
        return super().features() | {
            "score_function": self._has_scored_draws or not all(map(_is_discrete, self._scored)),
            "online_critic": self.settings.discount and not self._has_target,
        }

    def uses(self) -> set[Use]:
        return {Use.MODEL_TO_LEARN}

    def plan(self, problem: Problem, options: PathwiseOptions, columns: Columns, steps: int | None) -> DeepSettings:
        is_myopic = not moves_the_state(problem.model)
        self._rollout = options.rollout or (1 if is_myopic else _ROLLOUT)
        samples = (512 if is_myopic else 256) // (self.space.agent_count * self.sharing)
        usual = min(samples, _ELEMENTS // _elements_in_a_step(problem))
        envs = options.envs or options.batch or max(16, usual)
        updates = (
            _MYOPIC_UPDATES * (1 if self.sharing > 1 else np.clip(columns.width**0.5, 1, 3)) if is_myopic else _UPDATES
        )
        steps = steps or int(updates) * envs * self._rollout
        envs = options.envs or int(np.clip(steps // (_FEWEST_UPDATES * self._rollout), 1, envs))
        return replace(actor_settings(problem, options, steps, envs, self._rollout), is_cooperative=True)

    def _by_seed(self, values: Tensor) -> Tensor:
        return values.reshape(self.seeds, -1)

    def _of_all_agents(self, values: Tensor, states: dict[str, Array]) -> Tensor:
        """The sum over the agents that act."""
        by_agent = self.layout.unstacked(values)
        if self.problem.population.has_fallbacks:
            by_agent = by_agent * self.problem.population.is_acting(states)
        return self._by_seed(by_agent.sum(0))

    def _move(self, states: dict[str, Array], is_live: Tensor) -> tuple[RolloutStep, dict[str, Array], Tensor]:
        """A lane that has ended stays in its last state, and counts no more."""
        model = self.problem.model
        heads = self.heads
        world = self.collector.environment.generator
        own = self.actor_inputs(states)
        central = self.whole_inputs(states) if self.is_central else own
        distribution = self.distribution(own, own[..., :0])
        sample = heads.sample(distribution, self.generator)
        entropy = heads.entropy(distribution, sample.raw)
        log_probability = torch.zeros(self.seeds, self.settings.envs, device=self.xp.device)
        if self._scored:
            held = ActionSample(sample.raw.detach(), sample.positions)
            log_probability = self._of_all_agents(heads.log_probability(distribution, held, self._is_scored), states)
            sample = ActionSample(torch.where(self._is_scored, held.raw, sample.raw), sample.positions)
        actions = self.space.actions(states, self.layout.unstacked(heads.choices(sample)), world)
        draws = self.xp.stream(world, len(is_live))
        step: Any = self.problem.simulator.step(states, actions, draws)
        columns = step.columns
        is_terminal = self.problem.simulator.is_terminal(step.states)
        if self._scores_jumps and draws.log_likelihood is not None:
            self._has_scored_draws = True
            log_probability = log_probability + self._by_seed(draws.log_likelihood).float()
        ends = is_terminal | (step.states[TIME] >= self._horizon) if self._horizon else is_terminal
        live = self._by_seed(is_live).float()
        lengths = model.lengths_in(columns) / self.settings.usual_duration if model.is_timed else 1.0
        discounts = self._by_seed((is_live & ~ends) * self.settings.discount**lengths).float()
        constant = self.env_xp.constant
        signs = constant(model.column_signs)
        weights, offsets = (constant(self.prices) @ constant(part) for part in self._usage)
        rewards = self._by_seed(self.tensor(signs - weights) @ columns - offsets)
        payoffs = self._by_seed(self.tensor(signs) @ columns.detach())
        self.collector.earned += self.env_xp.from_tensor((payoffs * live).sum(1))
        taken = RolloutStep(central, rewards, discounts, live, log_probability, self._of_all_agents(entropy, states))
        is_live = is_live & ~ends
        following = step.states
        if model.terminals or self._horizon:
            following = {name: torch.where(is_live, following[name], values) for name, values in states.items()}
        return taken, following, is_live

    def step(self) -> None:
        environment = self.collector.environment
        xp = self.env_xp
        states: dict[str, Array] = {
            name: self.tensor(xp.asarray(values, copy=True)) for name, values in environment.states.items()
        }
        is_live = torch.ones(environment.lanes, dtype=torch.bool, device=self.xp.device)
        rollout = []
        for _ in range(min(self._rollout, (self.budget - self.steps) // self.settings.envs)):
            taken, states, is_live = self._move(states, is_live)
            rollout.append(taken)
        self._learn(RolloutStep(*map(torch.stack, zip(*rollout, strict=True))), states)
        self.steps += len(rollout) * self.settings.envs
        self.updates += 1
        environment.states = {name: xp.from_tensor(values) for name, values in states.items()}
        environment.ages += len(rollout)
        environment.reset(~xp.from_tensor(is_live) | (environment.ages >= environment.max_steps))

    def _centred(self, rollout: RolloutStep) -> Tensor:
        """The rewards, less their running mean where the task has no end."""
        flat = [self.env_xp.from_tensor(by_member(part)) for part in (rollout.rewards, rollout.discounts)]
        centred = self.centred(flat[0], flat[1], self.CENTRE_STEP)[: self.seeds]  # a seed's learners have equal rows
        self.critic.units.note(centred, self.env_xp.flags(centred.shape, True))
        centre = self.tensor(self.centre[: self.seeds])
        return (rollout.rewards - centre * self.durations(rollout.discounts)).float() * rollout.is_live

    def _learn(self, rollout: RolloutStep, last: dict[str, Array]) -> None:
        critic = self.critic
        rewards = self._centred(rollout)
        last_value = torch.zeros_like(rewards[0])
        if self.settings.discount:
            last_value = critic.values(self.whole_inputs(last), self._has_target)
        scores = torch.zeros_like(rewards)
        needs_critic = self.settings.discount or rollout.log_probability.requires_grad
        inputs = by_member(rollout.inputs.detach())
        if needs_critic:
            with torch.no_grad():
                values = by_step(critic.values(inputs, self._has_target), len(rewards))
                following = torch.cat([values[1:], last_value[None]])
                traces = torch.full_like(rewards, self.options.gae_lambda)
                returns = lambda_returns(rewards, following, rollout.discounts, traces)
            scores = rollout.log_probability * (returns - values) * rollout.is_live
        gains = surrogate(rewards, rollout.discounts, last_value, scores)
        if critic.units.is_rescaled:
            gains = (
                gains / self.tensor(self.env_xp.where(self.reward_std > 0, self.reward_std, 1.0)[: self.seeds]).float()
            )
        size = self.heads.columns.width * self.space.agent_count
        gains = gains + self.entropy_weight / size * (rollout.entropy * rollout.is_live).sum(0)
        loss = -gains.mean(1).sum() / len(rewards)
        self.actor_optimiser.descend(loss, None, self.rate, self.max_gradient)
        if needs_critic:
            self._fit_critic(inputs, by_member(returns), by_member(rollout.is_live))

    def _fit_critic(self, inputs: Tensor, returns: Tensor, is_live: Tensor) -> None:
        self.critic.fit_units(returns)
        order = self.tensor(self.generator.permutation(returns.shape[1]))
        for part in order.chunk(_CRITIC_UPDATES if self.settings.discount else 1):
            estimates = self.critic.network(inputs[:, part])[..., 0]
            self.critic.learn(estimates, returns[:, part], is_live[:, part], self.critic_rate)
        if self._has_target:
            self.critic.target.flat.lerp_(self.critic.network.flat, _TARGET_STEP)

    def solution(self, seed: int, policy: NetworkPolicy) -> Solution:
        solution = super().solution(seed, policy)
        solution.extras["training"]["by_score_function"] = [action.name for action in self._scored]
        return solution
