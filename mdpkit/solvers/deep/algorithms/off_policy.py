"""What the learners with a replay and Q critics share. With a central critic it is MADDPG (Lowe and others, 2017)."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdpkit.evaluation.problem import Problem
from mdpkit.ir.jumps import moves_the_state
from mdpkit.runtime.arrays import Array
from mdpkit.runtime.scaled_actions import Columns
from mdpkit.solvers.base import Run
from mdpkit.solvers.deep.actor_settings import OffPolicyOptions, actor_settings
from mdpkit.solvers.deep.algorithms.actor_critic import ActorCritic
from mdpkit.solvers.deep.experience.replay import Replay, Samples, WholeStates
from mdpkit.solvers.deep.networks.critic import CriticInputs, beside
from mdpkit.solvers.deep.settings import DeepSettings

_UPDATES = 10_000  # in a run of the default length
_CRITICS_LEAD = 300  # updates over which the actor's step size rises
_UPDATES_TO_A_FIT = 50  # of the critic's units
_MOST_KEPT = 500_000  # samples, over all learners of a seed


class CriticAction(NamedTuple):
    """An action as a critic takes it. A stored finite action has the probability 1, and the actor's has its own."""

    continuous: Tensor  # (members, samples, columns), squashed
    probabilities: Tensor  # (members, samples, categories, values)


class OffPolicyLearner(ActorCritic):
    RESUMED: tuple[str, ...] = (*ActorCritic.RESUMED, "replay", "_states", "_started")
    options: OffPolicyOptions

    def __init__(self, problem: Problem, options: OffPolicyOptions, run: Run, seeds: int) -> None:
        super().__init__(problem, options, run, seeds)
        layout = self.layout
        columns = self.heads.columns
        self._sees_others = options.central and layout.agent_count > 1
        action_size = columns.continuous + len(columns.categories) * max(columns.categories, default=0)
        others = layout.agent_count * action_size * self._sees_others
        inputs = sum(each.size for each in self.all_inputs) + columns.continuous + others
        self._batch = options.batch or 256 // min(self.sharing, 4)
        self.critic = self.new_critic(inputs, self._batch, 1 + sum(columns.categories), options.critics)
        whole = sum(each.size for each in self.all_inputs[1:])
        numbers = self.members * (inputs - whole) + seeds * whole / layout.per_lane
        self.reserve(48 * max(self._batch, layout.per_lane) * numbers, "lower `batch`")
        # Old samples show other agents as they no longer are, and a myopic critic needs only those near its actor.
        recent = self.budget // (2 if layout.agent_count == 1 and self.settings.discount else 8)
        usual = max(min(recent, _MOST_KEPT // layout.agent_count), 10_000)
        collector = self.collector
        envs = self.settings.envs
        step_size = 2 * (collector.observations.nbytes + collector.allowed.nbytes + collector.state.nbytes) / envs
        step_size += self.members * layout.per_lane * (4 * columns.width + 32)
        wanted = max(min(options.replay or usual, self.budget), envs)
        capacity = self.reserve_replay(wanted, max(envs, self._batch), step_size, bool(options.replay))
        self.replay: Replay[Samples] = Replay(capacity * layout.per_lane, self.members, self.env_xp)
        self._states: Replay[WholeStates] = Replay(capacity, seeds, self.env_xp, WholeStates)
        self._started = 0

    def plan(self, problem: Problem, options: OffPolicyOptions, columns: Columns, steps: int | None) -> DeepSettings:
        spacing = max(1, (64 if moves_the_state(problem.model) else 256) // self.space.agent_count)
        steps = steps or _UPDATES * (options.train_every or spacing)
        self._train_every = options.train_every or int(np.clip(steps // _UPDATES, min(2, spacing), spacing))
        envs = options.envs or int(np.clip(min(steps // 500, 4 * self._train_every), 1, spacing))
        return actor_settings(problem, options, steps, envs, wants_trial=options.is_extended)

    @abstractmethod
    def explore(self, inputs: Tensor, allowed: Tensor) -> Tensor:
        """The choices to take in the environment, with exploration."""

    @abstractmethod
    def next_choice(self, inputs: Tensor, allowed: Tensor) -> tuple[CriticAction, Tensor | float]:
        """The action that the targets take in the next states, and any entropy bonus in the critic's units."""

    @abstractmethod
    def improve(self, inputs: Tensor, allowed: Tensor, context: CriticInputs, weights: Tensor) -> None:
        """A step of the actor. `context` is what the critic takes beside the agent's own action."""

    @property
    def actor_rate(self) -> float:
        """An actor that follows a critic too early runs to the ends of its range, where it is slow to leave."""
        lead = min(1.0, self.updates / _CRITICS_LEAD) ** 2 if self.options.wants(self.options.critic_lead) else 1.0
        return self.rate * lead * self.actor_share

    def features(self) -> dict[str, Any]:
        return super().features() | {"critic_lead": self.options.wants(self.options.critic_lead)}

    def chosen(self) -> dict[str, Any]:
        sizes = {"batch": self._batch, "train_every": self._train_every}
        return super().chosen() | sizes | {"replay": self._states.capacity, "warmup": self._started}

    def begin(self) -> None:
        self.warm_up(self.options.warmup, self._keep)
        self._started = self.steps

    def _keep(self, samples: Samples, has_acted: Array) -> None:
        """The critic learns from passive steps too, so all are kept. The spare field `memory` holds two flags for each:
        whether the agent acted, and whether the sample is no padding.
        """
        xp = self.env_xp
        self.replay.add(
            samples._replace(memory=xp.stack([has_acted, self.is_real], 2)), xp.flags(has_acted.shape, True)
        )
        if self.is_central:
            self._states.add(self.collector.whole_step, xp.flags(self.collector.state.shape[:2], True))

    def step(self) -> None:
        with torch.no_grad():
            choices = self.explore(self.encode(self.collector.observations), self.tensor(self.collector.allowed))
        self._keep(*self.take_step(choices))
        while (self.updates + 1) * self._train_every <= self.steps - self._started:
            self._update(*self._draw())
            self.updates += 1

    def _draw(self) -> tuple[Samples, Array, Array]:
        """A central critic learns from whole steps, with all their agents, and takes the states before and after."""
        if not self.is_central:
            return self.replay.draw(self.generator, self._batch).priced(self.prices), None, None
        steps = self._states.draw_ages(self.generator, max(1, self._batch // self.layout.per_lane))
        return self.replay.at(self.layout.samples_of(steps)).priced(self.prices), *self._states.at(steps)

    def _stored_choice(self, samples: Samples) -> CriticAction:
        columns = self.heads.columns
        continuous, positions = self.tensor(samples.actions).split([columns.continuous, len(columns.categories)], 2)
        values = torch.arange(max(columns.categories, default=0), device=self.xp.device)
        return CriticAction(continuous, (positions[..., None] == values).float())

    def _context(self, own: Tensor, state: Array, choice: CriticAction) -> CriticInputs:
        """For a central critic, with the state and all agents' actions. Zeros stand in place of the agent's own."""
        inputs = own if state is None else self.critic_inputs(own, self.encode_state(state))
        if not self._sees_others:
            return inputs
        layout = self.layout
        by_agent = layout.unstacked(torch.cat([choice.continuous, choice.probabilities.flatten(2)], 2))
        is_other = 1 - torch.eye(layout.agent_count, device=self.xp.device)
        return beside(inputs, layout.stacked(torch.einsum("ab,blc->albc", is_other, by_agent).flatten(2)))

    def q(self, context: CriticInputs, choice: CriticAction, is_target: bool = False) -> Tensor:
        """In the critic's units, as (critics, members, samples)."""
        return self.q_of(self.critic.outputs(beside(context, choice.continuous), is_target), choice)

    def q_of(self, outputs: Tensor, choice: CriticAction) -> Tensor:
        return outputs[..., 0]

    def least_q(self, context: CriticInputs, choice: CriticAction, is_target: bool = False) -> Tensor:
        """Over the critics, as (members, samples)."""
        return self.q(context, choice, is_target).amin(0)

    @torch.no_grad()
    def _targets(self, samples: Samples, next_state: Array = None) -> Tensor:
        discounts = self.settings.discount * samples.not_terminated
        rewards = self.centred(samples.rewards, discounts, step_size=0.01)
        if self.updates % _UPDATES_TO_A_FIT == 0:
            self.critic.units.note(rewards, samples.memory[..., 1])
        if not self.settings.discount:
            return self.tensor(rewards)
        inputs = self.encode(samples.next_observations)
        choice, bonus = self.next_choice(inputs, self.tensor(samples.next_allowed))
        context = self._context(inputs, next_state, choice)
        next_q = self.critic.in_payoff_units(self.least_q(context, choice, is_target=True))
        return self.tensor(rewards) + self.tensor(discounts) * (next_q + self.critic.scale * bonus)

    def _update(self, samples: Samples, state: Array, next_state: Array) -> None:
        targets = self._targets(samples, next_state)
        if self.updates % _UPDATES_TO_A_FIT == 0:
            self.critic.fit_units(targets)
        inputs = self.encode(samples.observations)
        has_acted, is_real = self.tensor(samples.memory).float().unbind(2)
        choice = self._stored_choice(samples)
        context = self._context(inputs, state, choice)
        self.critic.learn(self.q(context, choice), targets, is_real, self.critic_rate)
        if (self.updates + 1) % self.options.policy_delay == 0:
            self.improve(inputs, self.tensor(samples.allowed), context, has_acted)
            self.critic.target.flat.lerp_(self.critic.network.flat, self.options.tau)
