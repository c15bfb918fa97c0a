"""Steps the environment for a stack of networks, and turns its steps into their samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mdpkit.evaluation.problem import Problem
from mdpkit.exact.algorithms.constraints import usage_of
from mdpkit.runtime.arrays import Array, Namespace, namespace_of
from mdpkit.runtime.environment import VectorEnvironment, live_starts
from mdpkit.runtime.spaces import ActionSpace
from mdpkit.solvers.deep.experience.backtracking import Backtracking
from mdpkit.solvers.deep.experience.best import BestStates
from mdpkit.solvers.deep.experience.curriculum import first_length, length_at
from mdpkit.solvers.deep.experience.replay import Samples, WholeStates
from mdpkit.solvers.deep.networks.inputs import Inputs
from mdpkit.solvers.deep.networks.layout import AgentLayout
from mdpkit.solvers.deep.settings import DeepSettings

_SAMPLED_STARTS = 16


class _SemiMarkov:
    """For `bridge`: one sample runs from an agent's decision to its next, with the discounted rewards between."""

    RESUMED = ("_open", "_is_open", "_rewards", "_usage", "_discounts")

    def __init__(self, discount: float, shape: tuple[int, ...], xp: Namespace) -> None:
        self._discount = discount
        self._open: list[Array] = []  # the observations, masks and actions
        self._is_open = xp.flags(shape, False)
        self._rewards, self._discounts = xp.from_numpy(np.zeros((2, *shape)))
        self._usage = xp.from_numpy(np.zeros((*shape, 1)))

    def joined(self, samples: Samples, has_acted: Array, acts_next: Array) -> tuple[Samples, Array]:
        xp = namespace_of(has_acted)
        pairs = zip(samples[:3], self._open or samples[:3], strict=True)
        self._open = [xp.where(has_acted[..., None] if new.ndim == 3 else has_acted, new, old) for new, old in pairs]
        self._discounts = xp.where(has_acted, 1.0, self._discounts * self._discount)
        self._rewards = xp.where(has_acted, 0.0, self._rewards) + self._discounts * samples.rewards
        self._usage = xp.where(has_acted[..., None], 0.0, self._usage) + self._discounts[..., None] * samples.usage
        is_open = self._is_open | has_acted
        closes = acts_next | (samples.not_done == 0)
        self._is_open = is_open & ~closes
        whole = Samples._make([*self._open, self._rewards, *samples[4:-1], self._usage])
        self._discounts *= samples.not_terminated
        return whole._replace(not_terminated=xp.cast(self._discounts, xp.float32)), is_open & closes


class Collector:
    """`observations` and `allowed` describe the present states, as (members, samples, …).

    For a central critic, `state` has those states whole, and `whole_step` has both ends of the last step.
    """

    RESUMED = (
        *("environment", "observations", "allowed", "state", "_acts"),
        *("earned", "best", "_backtracking", "_semi_markov"),
    )
    whole_step: WholeStates

    def __init__(
        self,
        problem: Problem,
        inputs: Sequence[Inputs],
        space: ActionSpace,
        settings: DeepSettings,
        seeds: int,
        generator: Any,
    ) -> None:
        """Any `inputs` after the first are of the whole model, for a central critic.

        The steps and the samples are in the kind of arrays that `generator` draws.
        """
        self._xp = xp = namespace_of(generator)
        model = problem.model
        lanes = seeds * settings.envs
        self.first_length = length = first_length(problem, settings)
        self._inputs = inputs
        self._model = model
        self._population = problem.population
        self._settings = settings
        self.layout = AgentLayout(problem.population, seeds)
        self._is_real = xp.from_numpy(self.layout.is_real(lanes))
        simulator = problem.simulator if settings.is_cooperative else problem.population.simulator
        may_be_cut = (length < (model.objective.horizon or np.inf) or settings.is_staggered) and not settings.carries_on
        self._usage = [xp.constant(part) for part in usage_of(model)]
        self.environment = VectorEnvironment(
            simulator, lanes, generator, (inputs[0].space, space), length if may_be_cut else None, settings.carries_on
        )
        self.environment.reset()
        starts = live_starts(simulator, _SAMPLED_STARTS, np.random.default_rng(0))
        self._is_double = [each.needs_doubles(starts) for each in inputs]
        backtracks = np.tile(settings.backtracking_lanes, seeds)
        # The first episodes are of unequal length, so that the lanes do not all start afresh together.
        ages = np.tile(np.arange(settings.envs) * length // settings.envs, seeds)
        self.environment.ages = xp.from_numpy(ages * ~backtracks)
        self.earned = xp.from_numpy(np.zeros(seeds))
        self.best = BestStates(model, seeds, xp) if settings.reports_best else None
        self._backtracking = None
        if backtracks.any():
            self._backtracking = Backtracking(self.environment, backtracks, settings.episode_length)
        self._semi_markov = _SemiMarkov(settings.discount, self._is_real.shape, xp) if settings.bridges else None
        self.state = xp.from_numpy(np.zeros((seeds, settings.envs, 0), np.float32))
        self._observe()

    def lengthen_episodes(self, done: float) -> None:
        """To what is due when this share of the run is done."""
        if self.environment.max_steps:
            self.environment.max_steps = length_at(self.first_length, self._settings.episode_length, done)

    def _observe(self) -> None:
        environment = self.environment
        masks = environment.masks()
        packed = self._inputs[0].packed(environment.observations(), masks.shape[:2], self._is_double[0])
        for central in self._inputs[1:]:
            seen = central.space.observe(environment.states)
            self.state = central.packed(seen, self.state.shape[:2], self._is_double[1])
        self.observations = self.layout.stacked(packed)
        masks = masks if environment.action_space.has_masks else self._xp.empty_like(masks[..., :0])
        self.allowed = self.layout.stacked(masks)
        self._acts = self.layout.stacked(self._population.is_acting(environment.states)) & self._is_real

    def _for_each_agent(self, values: Array) -> Array:
        return self.layout.shared(self._xp.cast(values, self._xp.float32))

    def step(self, actions: Array, memory: Array) -> tuple[Samples, Array]:
        """The samples, and which of them complete an agent's own decision. `memory` is only stored in them."""
        environment = self.environment
        xp = self._xp
        before = self.observations, self.allowed
        state = self.state
        has_acted = self._acts
        terms, rewards, _, terminated, is_restarted = environment.step(self.layout.unstacked(actions))
        reached = environment.states
        payoffs = (xp.constant(self._model.column_signs) @ terms).reshape(len(self.earned), -1)
        self.earned += payoffs.sum(axis=1)
        if self.best:
            self.best.note(reached, terms, payoffs)
        # A terminal state's observations may have no value. So the next episode's stand in, and are discounted by 0.
        environment.reset(terminated)
        self._observe()
        following = self.observations, self.allowed
        self.whole_step = WholeStates(state, self.state)
        acts_next = self._acts
        if self._backtracking:
            is_restarted = is_restarted | self._backtracking.move(reached, payoffs.ravel(), terminated)
        if xp.any_or(is_restarted, True):
            environment.reset(environment.truncated)
            self._observe()
        not_terminated = self._for_each_agent(~terminated)
        if self._model.is_timed:
            lengths = self._model.lengths_in(terms) / self._settings.usual_duration
            not_terminated *= self._for_each_agent((self._settings.discount or 1.0) ** (lengths - 1))
        not_done = self._for_each_agent(~(terminated | is_restarted))
        usage = self._for_each_agent((self._usage[0] @ terms).T + self._usage[1])
        rewards = self.layout.stacked(rewards) if len(rewards) > 1 else self.layout.shared(rewards[0])
        samples = Samples(*before, actions, rewards, *following, not_terminated, not_done, memory, usage)
        return self._semi_markov.joined(samples, has_acted, acts_next) if self._semi_markov else (samples, has_acted)
