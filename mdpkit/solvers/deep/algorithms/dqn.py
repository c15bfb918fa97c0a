"""DQN (Mnih and others, 2015), and Double DQN (van Hasselt, Guez and Silver, 2016).

The loss is the squared error: Huber's would learn something nearer the median of a rare large payoff than its mean.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdpkit.evaluation.problem import Problem
from mdpkit.runtime.actions import JointActions
from mdpkit.runtime.agents import Agents
from mdpkit.runtime.arrays import Array, namespace_of
from mdpkit.runtime.batches import take
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.uses import Use
from mdpkit.solvers.base import Run, Solution
from mdpkit.solvers.deep.algorithms.imitation import Imitation
from mdpkit.solvers.deep.algorithms.learner import DeepLearner
from mdpkit.solvers.deep.dqn_settings import FIRST_RATE, DQNOptions, DQNSettings, q_space
from mdpkit.solvers.deep.experience.replay import Replay, Samples
from mdpkit.solvers.deep.networks.inputs import Inputs
from mdpkit.solvers.deep.networks.layers import Shape, masked
from mdpkit.solvers.deep.networks.normalisation import ValueUnits
from mdpkit.solvers.deep.networks.stack import Adam, Stack
from mdpkit.solvers.deep.policies.trained import NetworkPolicy, TrainedNetwork, q_policy
from mdpkit.solvers.deep.settings import rate_in_words

_SAMPLES_FOR_SCALING = 20_000
_BYTES_FOR_SCALING = 1e8
_SAMPLES_FOR_UNITS = 512
_UPDATES_TO_A_FIT = 50  # of the outputs' units
_SAMPLES_PASSED_ON = 20_000  # with a policy, for a later transfer
_BYTES_PASSED_ON = 1e7


class Passes(NamedTuple):
    """The outputs of the online network and the target network for a batch, each as (members, samples, actions)."""

    online: Tensor  # with gradients
    target: Tensor | None  # in the same states, for advantage learning
    next_target: Tensor
    next_online: Tensor | None  # for Double DQN


def next_values(next_target: Tensor, next_online: Tensor | None, allowed: Tensor) -> Tensor:
    """The value of the best allowed action. In Double DQN the online network picks it."""
    if next_online is None:
        return masked(next_target, allowed).amax(2, keepdim=True)
    return next_target.gather(2, masked(next_online, allowed).max(2, keepdim=True).indices)


def epsilon_greedy(values: Array, allowed: Array, explores: Array, top_k: int, generator: Any) -> Array:
    """One of the `top_k` best allowed actions, or any allowed one in the lanes that explore. May overwrite `values`."""
    xp = namespace_of(values)
    count = values.shape[2]
    rows = values.reshape(-1, count)
    xp.fill_flagged(rows, explores.ravel(), generator.random((xp.count_flagged(explores), count), np.float32))
    values = masked(rows.reshape(values.shape), allowed)
    if top_k == 1:
        return values.argmax(axis=2)
    top = xp.greatest(values, min(top_k, count))
    draws = xp.where(xp.take_along_axis(values, top, 2) > -np.inf, generator.random(top.shape), -1)
    return xp.take_along_axis(top, draws.argmax(axis=2, keepdims=True), 2)[..., 0]


def shared_outputs(space: JointActions | Agents) -> np.ndarray:
    """A dueling head has one for all actions, and one for each value of each action variable.

    So a sample also teaches the actions that share a value with its own.
    """
    parts = [part for column in space.columns.values() for part in np.atleast_2d(column)]
    groups = [part == value for part in parts for value in np.unique(part)]
    return np.array([np.ones(space.count), *(group for group in groups if 1 < group.sum() < space.count)], np.float32)


class DQNLearner(DeepLearner):
    """It acts at random until the warm-up has shown how to scale its inputs."""

    RESUMED = (
        *DeepLearner.RESUMED,
        *("network", "target", "_optimiser", "is_scaled", "units", "replay", "imitation", "_episodes", "_memory"),
    )
    options: DQNOptions
    settings: DQNSettings

    def __init__(
        self, problem: Problem, inputs: Inputs, shape: Shape, settings: DQNSettings, run: Run, seeds: int
    ) -> None:
        self.space = q_space(problem, settings.options)
        super().__init__(problem, [inputs], self.space, settings, run, seeds)
        options = self.options
        self.is_double = options.double
        observations = self.collector.observations
        state_bytes = observations[0, 0].nbytes + self.collector.allowed.shape[2]
        self._sample_bytes = 2 * state_bytes + 4 * settings.kept_memory + 24
        samples = max(settings.batch, observations.shape[1], settings.sequence, _SAMPLES_FOR_UNITS)
        activations = samples * max(sum(map(sum, shape.matrices.values())), 2 * shape.values_in_a_sample)
        self.reserve(
            self.members * (28 * shape.weight_count + 12 * activations),
            f"there are {shape.inputs:,} inputs and {shape.actions:,} actions; lower `hidden` or `batch`",
            is_for_each_learner=True,
        )
        least = 4 * settings.sequence * observations.shape[1]
        capacity = self.reserve_replay(settings.replay, least, self.members * self._sample_bytes, bool(options.replay))
        is_dueling = options.wants(options.dueling) and options.network != "graph"
        sharing = shared_outputs(problem.choices) if is_dueling else None
        self.network = Stack(shape, self.members, self.xp, sharing)
        self.network.randomise(self.weight_generators)
        self.target = self.network.copy()
        self._optimiser = Adam(self.network.flat, self.network.weights)
        self.is_scaled = False
        xp = self.env_xp
        self.units = ValueUnits(self.members, settings.is_centred, options.keeps(options.pop_art), xp)
        self.replay: Replay[Samples] = Replay(capacity, self.members, xp)
        self.imitation: Imitation | None = None
        self._lanes = xp.from_numpy(self.layout.is_real(seeds * settings.envs).sum(axis=1, keepdims=True))
        self._episodes = xp.from_numpy(np.zeros(1))
        self._memory = xp.from_numpy(np.zeros((*observations.shape[:2], shape.memory_size), np.float32))

    def features(self) -> dict[str, Any]:
        return super().features() | {
            "double": self.is_double,
            "lookahead": self.inputs.payoff_count,
            "dueling": self.network.sharing is not None,
            "gap_gain": self.settings.gap_gain,
            "spread_epsilon": self.settings.spreads_epsilon,
            "backtrack": self.settings.backtracking_lanes.any(),
            "bridge": self.options.bridge,
            "myopic": self.options.myopic,
        }

    def chosen(self) -> dict[str, Any]:
        names = ("warmup", "batch", "train_every", "target_every", "gap_gain")
        found = {name: getattr(self.settings, name) for name in names}
        found |= {"replay": self.replay.capacity, "hidden": self.network.shape.hidden}
        found |= self.settings.chosen_exploration() | {"report_best": "on" if self.settings.reports_best else "off"}
        return super().chosen() | found | {"learning_rate": self.options.learning_rate or rate_in_words(FIRST_RATE)}

    def uses(self) -> set[Use]:
        return {Use.SIMULATOR_CONTROL} if self.settings.backtracking_lanes.any() else set()

    def step(self) -> None:
        settings = self.settings
        actions, memory = self._act()
        samples, is_kept = self.collector.step(actions, self._memory[..., : settings.kept_memory])
        self.keep(samples, is_kept)
        self._memory = memory * samples.not_done[..., None]
        if self.options.epsilon_decay:
            self._episodes += settings.envs * (1 - self.env_xp.cast(samples.not_done.mean(), self.env_xp.float64))
        self.steps += settings.envs
        if not self.is_scaled and self.steps >= settings.warmup:
            self.fit_scalings(self._latest(_SAMPLES_FOR_SCALING, _BYTES_FOR_SCALING / self.members).observations)
            self.is_scaled = True
        while (now := settings.warmup + (self.updates + 1) * settings.train_every) <= self.steps:
            if self.updates % _UPDATES_TO_A_FIT == 0:
                self._fit_units(self._draw(_SAMPLES_FOR_UNITS))
            self._update(self._draw(settings.batch), settings.rate_at(now, self.budget))
            if now % settings.target_every < settings.train_every:
                self.target.flat.copy_(self.network.flat)

    def keep(self, samples: Samples, is_kept: Array) -> None:
        self.replay.add(samples, is_kept)
        self.units.note(samples.priced(self.prices).rewards, is_kept)

    def _latest(self, count: int, size: float) -> Samples:
        """At most this many samples of each member, in at most `size` bytes."""
        return self.replay.latest(max(1, min(count, int(size / self._sample_bytes))))

    def _draw(self, count: int) -> Samples:
        length = self.settings.sequence
        return self.replay.draw(self.generator, max(1, count // length), length, self._lanes).priced(self.prices)

    def outputs(self, inputs: Tensor, memory: Array) -> tuple[Tensor, Array]:
        """For acting, with the next memory."""
        return self.network(inputs), memory

    @torch.no_grad()
    def _act(self) -> tuple[Array, Array]:
        collector = self.collector
        outputs, memory = self.outputs(self.encode(collector.observations), self._memory)
        outputs = self.inputs.plus_payoffs(outputs, collector.observations, self.units.scale)
        has_learnt = (self.units.scale[:, 0] > 0) & self.is_scaled
        epsilon = self.settings.epsilon_at(self.steps / self.budget, self._episodes)
        return self._choose(outputs, epsilon + ~has_learnt), memory

    def _choose(self, outputs: Tensor, epsilon: Array) -> Array:
        explores = self.generator.random(outputs.shape[:2]) < epsilon
        values = self.env_xp.from_tensor(outputs)
        return epsilon_greedy(values, self.collector.allowed, explores, self.options.top_k, self.generator)

    def _positions(self, actions: Array) -> Tensor:
        """Of the outputs that value the actions."""
        return self.tensor(actions[..., None])

    def _taken(self, outputs: Tensor, actions: Array) -> Tensor:
        return outputs.gather(2, self._positions(actions))

    def _best(self, target: Tensor, online: Tensor | None, allowed: Array) -> Tensor:
        return next_values(target, online, self.tensor(allowed))

    def _pull(self, imitation: Imitation, theirs: Tensor, outputs: Tensor, allowed: Tensor) -> Tensor:
        """Toward the teacher's policy, as a gradient in the outputs."""
        return imitation.gradients(theirs, outputs, allowed, self.tensor(self.units.scale))

    def passes(self, samples: Samples, both: Tensor) -> Passes:
        """`both` holds the inputs of the states, and then those of the next states."""
        inputs, following = both.chunk(2, dim=1)
        online = self.network(inputs)
        with torch.no_grad():
            next_online = self.network(following) if self.is_double else None
            if not self.settings.gap_gain:
                return Passes(online, None, self.target(following), next_online)
            target, next_target = self.target(both).chunk(2, dim=1)
        return Passes(online, target, next_target, next_online)

    def _evaluated(self, samples: Samples) -> tuple[Tensor, Tensor, Tensor, Tensor | float]:
        """The inputs, the outputs, each next state's value, and what advantage learning subtracts from each target."""
        states, next_states = samples.observations, samples.next_observations
        both = self.encode(self.env_xp.concatenate([states, next_states], 1))
        passes = zip(self.passes(samples, both), (states, states, next_states, next_states), strict=True)
        online, target, next_target, next_online = (
            self.inputs.plus_payoffs(outputs, packed, self.units.scale) for outputs, packed in passes
        )
        penalty: Tensor | float = 0.0
        if target is not None:
            best = self._best(target, None, samples.allowed)
            penalty = best.sub_(self._taken(target, samples.actions)).mul_(self.settings.gap_gain)
        following = self._best(next_target, next_online, samples.next_allowed)
        return both[:, : samples.length], online, following, penalty

    def _update(self, samples: Samples, rate: float) -> None:
        """A step on half the mean squared error, whose gradient in the output of each action taken is its error."""
        tensor = self.tensor
        inputs, outputs, following, penalty = self._evaluated(samples)
        discounts = self.settings.discount * samples.not_terminated[..., None]
        rewards = self.units.in_outputs(samples.rewards[..., None], discounts, self.durations(discounts))
        targets = torch.addcmul(tensor(rewards), tensor(discounts), following).sub_(penalty)
        values = outputs.detach()
        positions = self._positions(samples.actions)
        errors = self._taken(values, samples.actions).sub_(targets)
        if self.units.is_centred:
            self.units.recentre(errors, self.updates)
        gradients = torch.zeros_like(values).scatter_(2, positions, errors.expand(positions.shape))
        if self.imitation and self.imitation.is_running:
            theirs = self.imitation.teachers_outputs(inputs)
            gradients += self._pull(self.imitation, theirs, values, tensor(samples.allowed))
        self._optimiser.descend(outputs, gradients.div_(samples.length), rate)
        self.updates += 1

    @torch.no_grad()
    def _fit_units(self, samples: Samples) -> None:
        """A step of Pop-Art, on these samples' targets in the payoff's units. The first also sets the centre."""
        tensor = self.tensor
        units = self.units
        _, outputs, following, penalty = self._evaluated(samples)
        xp = self.env_xp
        discounts = self.settings.discount * xp.cast(samples.not_terminated[..., None], xp.float64)
        targets = samples.rewards[..., None] + discounts * (units.offset + units.scale * xp.from_tensor(following))
        penalties = xp.from_tensor(penalty) if isinstance(penalty, Tensor) else penalty
        targets -= units.centre * (self.durations(discounts) - 1) + units.scale * penalties
        units.check(targets, "network's")
        if units.is_centred and not self.updates:
            taken = xp.from_tensor(self._taken(outputs, samples.actions))
            units.centre = (targets - units.offset - units.scale * taken).mean(axis=1, keepdims=True)
        if units.is_rescaled:
            factor, shift = map(tensor, units.fit(targets))
            self.network.rescale_outputs(factor, shift)
            self.target.rescale_outputs(factor, shift)

    def _policy(self, network: TrainedNetwork) -> Any:
        return q_policy(self.problem, network)

    def policies(self) -> list[Policy]:
        units = self.units
        discount = self.settings.discount
        level = units.mean_centre / (1 - discount) if discount < 1 else 0.0  # what centring took out of Q
        networks = self.trained(
            self.network, offset=units.offset + level, scale=units.scale, gap_gain=self.settings.gap_gain
        )
        policies: list[Any] = list(map(self._policy, networks))
        for seed, policy in enumerate(policies if self.options.carry_on else ()):
            state = take(self.env_xp.batch_to_numpy(self.collector.environment.states), seed * self.settings.envs)
            policy.start = {variable.name: np.ravel(state[variable.name]) for variable in self.problem.model.variables}
        return policies

    def solution(self, seed: int, policy: NetworkPolicy) -> Solution:
        if not (self.problem.model.agents or self.network.shape.lstm or self.inputs.payoff_count):
            latest = self._latest(_SAMPLES_PASSED_ON, _BYTES_PASSED_ON)
            policy.samples = Samples(*(field[seed : seed + 1].copy() for field in latest))
        details: dict[str, Any] = {
            "samples": self.env_xp.to_numpy(self.replay.counts).reshape(-1, self.problem.population.learner_count)[seed]
        }
        if self.layout.agent_count == 1:
            details["q"] = policy.network
        return Solution(policy, details=details, extras={"training": {"updates": self.updates}})
