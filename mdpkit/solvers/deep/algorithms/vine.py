"""Policy gradient by the vine estimator (Schulman and others, 2015), with one element changed in each branch.

Where each of many members has an action, a return says little about any one of them. So from each state the simulator
runs several branches on common random numbers. A branch's advantage is its return less that of the unchanged action,
and so holds the effect of its own element alone. The actor takes steps of Adam, which are cut to a trust region.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Normal, kl_divergence

from mdpkit.evaluation.problem import Problem
from mdpkit.ir.types import Batch
from mdpkit.runtime.batches import take
from mdpkit.runtime.scaled_actions import Columns, ScaledActions
from mdpkit.runtime.uses import Use
from mdpkit.solvers.base import Run
from mdpkit.solvers.deep.actor_settings import VineOptions, actor_settings
from mdpkit.solvers.deep.algorithms.on_policy import OnPolicyLearner
from mdpkit.solvers.deep.experience.branches import Branches, CommonNoise, Returns
from mdpkit.solvers.deep.networks.heads import ActionDistribution, ActionSample
from mdpkit.solvers.deep.settings import DeepSettings

_STEPS = 1_500_000
_ENVS = 64
_FEWEST_ROUNDS = 100
_BATCHES = 2  # in a round
_UNIT_STEP = 0.02  # of the running size of the advantages


class Changes(NamedTuple):
    """Each is (1, roots, …). A *slot* is a new draw for one continuous column, or one value of one category."""

    raw: Tensor  # the new draws
    slots: Tensor  # of each branch after the first
    weights: Tensor  # a slot's probability under the policy, over its chance to be tried
    log_probabilities: Tensor


def _slot_log_probabilities(distribution: ActionDistribution, densities: Tensor) -> Tensor:
    return torch.cat([densities, distribution.log_probabilities.flatten(2)], 2)


def _divergence(before: ActionDistribution, after: ActionDistribution) -> Tensor:
    """Kullback and Leibler's, summed over the elements of an action and averaged over the states."""
    normals = (Normal(each.means, each.log_stds.exp(), validate_args=False) for each in (before, after))
    finite = before.log_probabilities.exp() * (before.log_probabilities - after.log_probabilities)
    return (kl_divergence(*normals).sum(2) + finite.sum((2, 3))).mean().clamp(min=1e-12)


class VineLearner(OnPolicyLearner):
    RESUMED = (*OnPolicyLearner.RESUMED, "_unit")
    MAY_LIST = False
    FIRST_ENTROPY = 0.2
    FIRST_RATE = 5e-3
    space: ScaledActions
    options: VineOptions

    def __init__(self, problem: Problem, options: VineOptions, run: Run) -> None:
        super().__init__(problem, options, run, 1)
        self.least_steps = self.budget  # its mode can stand still for long, while the entropy bonus hides a better one
        self._unsaturates = options.keeps(options.unsaturate) and self.heads.columns.continuous > 0
        envs = self.settings.envs
        lanes = envs * (options.branches + 1)
        self.reserve_steps(lanes, "lower `envs` or `branches`")
        self.reserve_networks(self.actor.shape, 1, lanes // 2)  # these passes keep no gradients
        self.critic = self.new_critic(self.all_inputs[-1].size, lanes // 2, members=1)
        self._unit = 0.0

    def plan(self, problem: Problem, options: VineOptions, columns: Columns, steps: int | None) -> DeepSettings:
        steps = steps or _STEPS
        most = steps // (_FEWEST_ROUNDS * (options.branches + 1) * options.depth)
        envs = options.envs or int(np.clip(most, 4, _ENVS))
        return actor_settings(problem, options, steps, envs, wants_trial=options.is_extended)

    @property
    def _batch(self) -> int:
        return self.options.batch or math.ceil(self.settings.envs / _BATCHES)

    def chosen(self) -> dict[str, Any]:
        return super().chosen() | {"batch": self._batch}

    def features(self) -> dict[str, Any]:
        return super().features() | {"unsaturate": self._unsaturates}

    def uses(self) -> set[Use]:
        return {Use.SIMULATOR_CONTROL}

    def _distribution_in(self, states: Batch) -> ActionDistribution:
        inputs = self.actor_inputs(states)
        return self.distribution(inputs, inputs[..., :0])

    def _changes(self, distribution: ActionDistribution, sample: ActionSample) -> Changes:
        """Slots are tried by the root of their probability, so that an unlikely value is not forgotten."""
        generator = self._seed_generators[0]
        count = self.options.branches
        raw = self.heads.sample_reals(distribution, generator)
        others = distribution.log_probabilities.exp().scatter(3, sample.positions[..., None], 0.0)
        masses = torch.cat([torch.ones_like(raw), others.flatten(2)], 2).double()
        chances = torch.nn.functional.normalize(masses.sqrt(), p=1, dim=2, eps=1e-300)
        points = self.tensor((np.arange(count) + generator.random((1, raw.shape[1], 1))) / count)
        slots = torch.searchsorted(chances.cumsum(2), points).clamp(max=chances.shape[2] - 1)
        weights = (masses / (count * chances)).nan_to_num(0.0).gather(2, slots).float()
        log_probabilities = _slot_log_probabilities(distribution, self.heads.log_densities(distribution, raw))
        return Changes(raw, slots, weights, log_probabilities.gather(2, slots))

    def _first_choices(self, distribution: ActionDistribution, sample: ActionSample, changes: Changes) -> Tensor:
        """Of all branches: the sample itself, and then the sample with each change."""
        continuous = self.heads.columns.continuous
        *_, categories, values = distribution.log_probabilities.shape
        slots = torch.nn.functional.pad(changes.slots, (1, 0), value=-1)[..., None]
        is_redrawn = slots == self.xp.arange(continuous, device=self.xp.device)
        raw = torch.where(is_redrawn, changes.raw[:, :, None], sample.raw[:, :, None])
        is_set = (slots - continuous) // values == self.xp.arange(categories, device=self.xp.device)
        positions = torch.where(is_set, (slots - continuous) % values, sample.positions[:, :, None])
        return self.heads.choices(ActionSample(raw.flatten(1, 2), positions.flatten(1, 2)))

    def _rewards(self, columns: np.ndarray, discounts: np.ndarray) -> np.ndarray:
        """Less the prices of any constraints, and less the running mean."""
        charges, offset = (self.prices @ part for part in self._usage)
        centre = self.env_xp.to_numpy(self.centre)[0]
        return (self.problem.model.column_signs - charges) @ columns - offset - centre * self.durations(discounts)

    def _values(self, states: Batch) -> np.ndarray:
        return self.xp.to_numpy(self.critic.values(self.whole_inputs(states)))[0]

    def _returns(self, roots: Batch, choices: Tensor) -> Returns:
        generator = self._seed_generators[0]
        branches = Branches(self.problem, self.space, self.settings, roots, self.options.branches + 1)
        spent = 0
        for depth in range(self.options.depth):
            lanes = branches.running
            if not 0 < len(lanes) <= self.budget - self.steps - spent:
                break
            if depth:
                noise: Any = CommonNoise(generator, branches.roots)
                distribution = self._distribution_in(take(branches.states, lanes))
                choices = self.heads.choices(self.heads.sample(distribution, noise))
            branches.step(self.xp.to_numpy(choices), self._rewards, generator)
            spent += len(lanes)
        self.count_side_steps(spent)
        return branches.finish(self._values)

    def step(self) -> None:
        roots = self.env_xp.batch_to_numpy(self.collector.environment.states)
        with torch.no_grad():
            inputs = self.encode(self.collector.observations)
            distribution = self.distribution(inputs, inputs[..., :0])
            sample = self.heads.sample(distribution, self.generator)
            samples, _ = self.take_step(self.heads.choices(sample))
            discounts = self.settings.discount * samples.not_terminated
            centred = self.centred(samples.priced(self.prices).rewards, discounts, self.CENTRE_STEP)
            self.critic.units.note(centred, self.is_real)
            changes = self._changes(distribution, sample)
            before = self.steps
            returns = self._returns(roots, self._first_choices(distribution, sample, changes))
        if self.steps > before:
            weights = self.actor.flat.detach().clone()
            self._learn(inputs, self.whole_inputs(roots), changes, returns)
            self._keep_near(weights, distribution, inputs)

    @torch.no_grad()
    def _keep_near(self, weights: Tensor, before: ActionDistribution, inputs: Tensor) -> None:
        """Shortens a step that leaves the trust region. The divergence grows about as the step's square."""
        divergence = _divergence(before, self.distribution(inputs, inputs[..., :0])) / self.heads.columns.width
        self.actor.flat.lerp_(weights, 1 - (self.options.trust_region / divergence).clamp(max=1).sqrt())

    def _in_units(self, advantages: np.ndarray) -> Tensor:
        """Of their running mean size, so that the payoff's unit does not matter."""
        self._unit += max(_UNIT_STEP, _BATCHES / (self.updates + _BATCHES)) * (np.abs(advantages).mean() - self._unit)
        return self.tensor(advantages / (self._unit or 1.0)).float()[None]

    def _learn(self, inputs: Tensor, whole: Tensor, changes: Changes, returns: Returns) -> None:
        heads, critic = self.heads, self.critic
        gains = changes.weights * self._in_units(returns.advantages)
        targets = self.tensor(returns.values).float()[None]
        critic.fit_units(targets)
        for part in self.tensor(self.generator.permutation(inputs.shape[1])).split(self._batch):
            distribution = self.distribution(inputs[:, part], inputs[:, part, :0])
            raw, slots, _, before = (field[:, part] for field in changes)
            now = _slot_log_probabilities(distribution, heads.log_densities(distribution, raw)).gather(2, slots)
            objective = ((now - before).clamp(max=20).exp() * gains[:, part]).sum(2)
            objective = objective + self.entropy_weight * heads.entropy(distribution, distribution.means)
            losses = -objective / heads.columns.width
            if self._unsaturates:
                losses = losses + self.saturation(distribution)
            self.actor_optimiser.descend(losses.mean(), None, self.rate, self.max_gradient)
            self.updates += 1
            if self.settings.discount:
                estimates = critic.network(whole[:, part])[..., 0]
                critic.learn(estimates, targets[:, part], torch.ones_like(estimates), self.critic_rate)
