"""What the actor-critic learners do alike: the actor, the warm-up, reward centring and the policy."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdpkit.errors import NotConverged
from mdpkit.evaluation.problem import Problem
from mdpkit.exact.algorithms.constraints import usage_of
from mdpkit.runtime.arrays import Array
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.scaled_actions import Columns, ScaledActions
from mdpkit.solvers.base import Run, Solution
from mdpkit.solvers.deep.actor_settings import (
    ActorOptions,
    StochasticOptions,
    action_space,
    actor_critic_inputs,
    is_myopic,
)
from mdpkit.solvers.deep.algorithms.learner import DeepLearner
from mdpkit.solvers.deep.algorithms.trial import best_of
from mdpkit.solvers.deep.experience.replay import Samples
from mdpkit.solvers.deep.networks.actor_head import output_sizes
from mdpkit.solvers.deep.networks.critic import CentralInputs, Critic, CriticInputs
from mdpkit.solvers.deep.networks.graph import shapes
from mdpkit.solvers.deep.networks.graph.inputs import GraphInputs
from mdpkit.solvers.deep.networks.heads import Heads
from mdpkit.solvers.deep.networks.layers import Shape
from mdpkit.solvers.deep.networks.stack import Adam, Stack
from mdpkit.solvers.deep.policies.trained import ActorPolicy, NetworkPolicy, TrainedNetwork, q_policy
from mdpkit.solvers.deep.settings import DeepSettings, rate_in_words

_WARMUP_STEPS = 2000, 32  # at least, in all and in each environment
_RISING_UPDATES = 20
_COMPARING_SHARE = 0.025  # of the run's steps, for each of the random policy and its mode
_COMPARED_LANES = 32, 256  # the fewest and the most
_LEAST_COMPARED_STEPS = 32


class ActorCritic(DeepLearner):
    RESUMED: tuple[str, ...] = (
        *DeepLearner.RESUMED,
        "space",
        "actor",
        "actor_optimiser",
        "critic",
        "centre",
        "reward_std",
    )
    HAS_CATEGORIES = True  # or else the actor gives a finite action as a real, which is rounded
    MAY_LIST = True  # whether one masked softmax may serve a few joint actions
    FIRST_RATE = 3e-3
    options: ActorOptions
    critic: Critic

    def __init__(self, problem: Problem, options: ActorOptions, run: Run, seeds: int) -> None:
        self.space, columns = action_space(problem, options, self.HAS_CATEGORIES, self.MAY_LIST)
        all_inputs = actor_critic_inputs(problem, options)
        self.sharing = all_inputs[0].sharing
        settings = self.plan(problem, options, columns, run.steps or options.steps)
        super().__init__(problem, all_inputs, self.space, settings, run, seeds)
        self.is_real = self.env_xp.from_numpy(self.layout.is_real(seeds * settings.envs))
        is_used = self.space.is_used if isinstance(self.space, ScaledActions) else np.ones((self.space.agent_count, 1))
        self.heads = Heads(columns, self.layout.stacked(np.repeat(is_used[:, None], seeds, axis=1))[:, :1], self.xp)
        shape = self.actor_shape()
        self.reserve_networks(shape, self.members, self.is_real.shape[1])
        sample_size = 2 * self.collector.observations.nbytes + self.collector.state.nbytes
        self.reserve(2 * sample_size * self._usual_warm_up() / settings.envs, "lower `envs`")
        self.actor = Stack(shape, self.members, self.xp)
        self.actor.randomise(self.weight_generators)
        self.actor_optimiser = Adam(self.actor.flat, self.actor.weights)
        # The running mean of the rewards, if they are centred, and their running deviation from that.
        self.centre, self.reward_std = self.env_xp.from_numpy(np.zeros((2, self.members, 1)))

    @abstractmethod
    def plan(self, problem: Problem, options: Any, columns: Columns, steps: int | None) -> DeepSettings:
        """Fills in the options that are left on `auto`. `steps` is the budget, if one was given."""

    def actor_shape(self) -> Shape:
        options, columns = self.options, self.heads.columns
        if isinstance(self.inputs, GraphInputs):
            return shapes.actor_shape(self.inputs, self.space, options.hidden or (), options.activation)
        hidden = options.hidden or (64 if max(self.inputs.size, columns.width) < 8 else 128,) * 2
        return Shape(self.inputs.size, sum(output_sizes(columns)), hidden, activation=options.activation)

    def reserve_networks(self, shape: Shape, count: int, samples: int) -> None:
        """The weights with their optimiser's copies, and the layers' values for this many samples in each network."""
        size = count * (32 * shape.weight_count + 24 * samples * shape.values_in_a_sample)
        self.reserve(size, "lower `hidden`, `critic_hidden` or `batch`", is_for_each_learner=True)

    def new_critic(
        self, inputs: int, samples: int, outputs: int = 1, copies: int = 1, members: int | None = None
    ) -> Critic:
        """One with its own number of `members` serves all agents, and reads the last of `all_inputs` alone."""
        options = self.options
        shape = Shape(inputs, outputs, options.critic_hidden or self.actor.shape.hidden, activation=options.activation)
        shape = shapes.critic_shape(shape, self.all_inputs[-1:] if members else self.all_inputs, self.space)
        self.reserve_networks(shape, copies * (members or self.members), samples)
        return Critic(shape, copies, self.xp, self.weight_generators[:members], options.keeps(options.pop_art))

    def features(self) -> dict[str, Any]:
        return super().features() | {
            "myopic": is_myopic(self.problem.model, self.options),
            "directions": self.heads.columns.angles,
            "ends": isinstance(self.space, ScaledActions) and self.space.gates,
            "central": self.is_central,
        }

    def chosen(self) -> dict[str, Any]:
        options = self.options
        return super().chosen() | {
            "hidden": self.actor.shape.hidden,
            "critic_hidden": options.critic_hidden or self.actor.shape.hidden,
            "learning_rate": options.learning_rate or rate_in_words(self.FIRST_RATE * self.actor_share),
            "critic_learning_rate": options.critic_learning_rate
            or options.learning_rate
            or rate_in_words(self.FIRST_RATE),
        }

    @property
    def actor_share(self) -> float:
        """Of the default step size."""
        return 1.0

    @property
    def is_central(self) -> bool:
        return len(self.all_inputs) > 1

    def encode_state(self, packed: Array) -> Tensor:
        return self.tensor(self.all_inputs[1].encode(packed, self.scalings[1]) if self.is_central else packed)

    def critic_inputs(self, own: Tensor, state: Tensor) -> CriticInputs:
        return CentralInputs(own, state) if self.is_central else own

    def take_step(self, choices: Tensor) -> tuple[Samples, Array]:
        """The samples, and where the agents acted."""
        xp = self.env_xp
        chosen = xp.from_tensor(choices)
        is_listed = not isinstance(self.space, ScaledActions)
        given = xp.cast(chosen[..., 0], xp.int64) if is_listed else chosen
        samples, has_acted = self.collector.step(given, chosen[..., :0])
        self.steps += self.settings.envs
        return samples._replace(actions=chosen), has_acted

    def _usual_warm_up(self) -> int:
        steps = max(_WARMUP_STEPS[0], _WARMUP_STEPS[1] * self.settings.envs if self.settings.discount else 0)
        return min(steps, self.budget // 8)

    @torch.no_grad()
    def warm_up(self, steps: int | None = None, keep: Callable[[Samples, Array], None] | None = None) -> None:
        """Takes random steps, which show how to scale the inputs and the rewards."""
        envs = self.settings.envs
        heads = self.heads
        columns = heads.columns
        set_biases = self.actor.set_output_biases
        if isinstance(self.space, ScaledActions):
            states = self.env_xp.batch_to_numpy(self.collector.environment.states)
            middle = self.space.middle(states, self._seed_generators[0])
            set_biases(np.s_[: columns.reals], self.tensor(np.arctanh(middle.clip(-0.99, 0.99))))
        set_biases(np.s_[columns.reals : columns.reals + columns.angles], 0.1)  # (0, 0) would have no angle
        bias = self.actor.output_biases()
        usual = self._usual_warm_up()
        taken: deque[tuple[Samples, Array]] = deque(maxlen=max(1, usual // envs))
        for _ in range(max(1, min(steps or usual, self.budget) // envs)):
            outputs = bias.expand(-1, self.is_real.shape[1], -1)
            distribution = heads.distribution(outputs, self.tensor(self.collector.allowed), bias.new_zeros(1))
            samples, has_acted = self.take_step(heads.choices(heads.sample(distribution, self.generator)))
            taken.append((samples, self.collector.whole_step.before))
            if keep:
                keep(samples, has_acted)
        joined = Samples.joined([samples for samples, _ in taken])
        self.fit_scalings(joined.observations, self.env_xp.concatenate([state for _, state in taken], 1))
        self.centred(joined.priced(self.prices).rewards, self.settings.discount * joined.not_terminated, step_size=1.0)

    def centred(self, rewards: Array, discounts: Array, step_size: float) -> Array:
        """Updates the running mean and subtracts it, so the critic need not learn the level of all values."""
        xp = self.env_xp
        durations = self.durations(discounts)
        if self.settings.is_centred:
            mean = rewards.sum(1, keepdims=True) / (durations + 0 * rewards).sum(1, keepdims=True)
            self.centre += step_size * (mean - self.centre)
        centred = rewards - self.centre * durations
        self.reward_std += step_size * (xp.sqrt(xp.square(centred).mean(1, keepdims=True)) - self.reward_std)
        return xp.cast(centred, xp.float32)

    @property
    def done(self) -> float:
        return min(1.0, self.steps / self.budget)

    @property
    def rate(self) -> float:
        """It rises while Adam's estimates are still rough, and its fall to 0 averages out the noise."""
        rise = (self.updates + 1) / _RISING_UPDATES
        return self.options.learning_rate or self.FIRST_RATE * min(1.0, rise, 1.25 * (1.001 - self.done))

    @property
    def critic_rate(self) -> float:
        return self.options.critic_learning_rate or self.rate

    def _policy(self, network: TrainedNetwork, is_stochastic: bool) -> NetworkPolicy:
        network = replace(network, is_stochastic=is_stochastic)
        if isinstance(self.space, ScaledActions):
            return ActorPolicy(self.problem, network, self.space)
        return q_policy(self.problem, network)

    @property
    def _stochastic(self) -> bool | None:
        return self.options.stochastic if isinstance(self.options, StochasticOptions) else False

    def policies(self) -> list[Policy]:
        if not self.actor.flat.isfinite().all():
            raise NotConverged("the actor's weights are no longer numbers; lower `learning_rate`")
        return [self._policy(each, bool(self._stochastic)) for each in self.trained(self.actor, offset=0.0, scale=1.0)]

    def _better_form(self, seed: int, policy: NetworkPolicy) -> tuple[NetworkPolicy, int]:
        """The mode, unless the random policy clearly beats it; and the steps that it took to tell."""
        steps = int(_COMPARING_SHARE * self.steps)
        length = self.settings.trial_length
        if not self.problem.model.objective.horizon:
            length = min(length, max(steps // _COMPARED_LANES[1], _LEAST_COMPARED_STEPS))
        lanes = int(np.clip(steps // length, *_COMPARED_LANES))
        forms = [self._policy(policy.network, True), policy]
        draws = int(self._seed_generators[seed].integers(1 << 63))
        chosen, taken = best_of(
            self.problem, forms, lanes, length, draws, self.prices @ usage_of(self.problem.model)[0]
        )
        return forms[chosen], taken

    def solution(self, seed: int, policy: NetworkPolicy) -> Solution:
        training: dict[str, Any] = {"updates": self.updates, "discount": self.settings.discount}
        if self._stochastic is None:
            policy, training["comparison_steps"] = self._better_form(seed, policy)
        return Solution(policy, extras={"training": training | {"stochastic": policy.network.is_stochastic}})

    def finished(self, solution: Solution) -> Solution:
        """The curve's policies take the form of the one that is returned."""
        points: Any = solution.checkpoints
        is_stochastic = solution.extras["training"].get("stochastic")
        solution.extras["chosen"]["stochastic"] = "on" if is_stochastic else "off"
        if is_stochastic:
            earlier = (replace(point, policy=self._policy(point.policy.network, True)) for point in points[:-1])
            points = (*earlier, *points[-1:])  # the last has the returned policy itself, which may be a mixture
        return replace(solution, checkpoints=points)
