"""TD3 (Fujimoto, van Hoof and Meger, 2018). With one critic, no delay and no target noise it is DDPG (Lillicrap and
others, 2016).
"""

from typing import Any

import torch
from torch import Tensor

from mdpkit.evaluation.problem import Problem
from mdpkit.solvers.base import Run
from mdpkit.solvers.deep.actor_settings import TD3Options
from mdpkit.solvers.deep.algorithms.off_policy import CriticAction, OffPolicyLearner
from mdpkit.solvers.deep.networks.actor_head import mode, squashed
from mdpkit.solvers.deep.networks.critic import CriticInputs, mean_over
from mdpkit.solvers.deep.networks.heads import saturation
from mdpkit.solvers.learning import falling

_NOISES = 0.4, 0.05  # at the start and at the end
_FLAT = 2.0  # an output past this is pulled back, since squashing would leave it no gradient
_PULL = 3e-3  # the weight of that penalty
_ACTOR_SHARE = 0.1  # of the critic's step size, as in DDPG's paper


class TD3Learner(OffPolicyLearner):
    RESUMED = (*OffPolicyLearner.RESUMED, "_target_actor", "_noise")
    HAS_CATEGORIES = False
    options: TD3Options

    def __init__(self, problem: Problem, options: TD3Options, run: Run, seeds: int) -> None:
        super().__init__(problem, options, run, seeds)
        self._target_actor = self.actor.copy()
        self._noise = torch.zeros(*self.is_real.shape, self.heads.columns.width, device=self.xp.device)

    def begin(self) -> None:
        super().begin()
        self._target_actor.flat.copy_(self.actor.flat)

    @property
    def actor_share(self) -> float:
        """At the critic's default step size, an actor that does not wait for it runs to an end of its range."""
        is_unchanged = self.options.learning_rate or self.options.wants(self.options.critic_lead)
        return 1.0 if is_unchanged else _ACTOR_SHARE

    def _choice(self, continuous: Tensor) -> CriticAction:
        return CriticAction(continuous, continuous.new_zeros(*continuous.shape[:2], 0, 0))

    def _noise_now(self) -> tuple[float, float]:
        """Its size and its pull."""
        options = self.options
        if options.noise is not None:
            size, pull = max(options.noise * options.noise_decay**self.steps, options.noise_end), 1.0
        elif options.anneal_noise:
            size, pull = falling(*_NOISES, self.done), 1.0
        else:
            size, pull = options.CITED_NOISE
        return size, options.noise_pull or pull

    def explore(self, inputs: Tensor, allowed: Tensor) -> Tensor:
        size, pull = self._noise_now()
        self._noise = (1 - pull) * self._noise + size * self.heads.noise(self._noise, self.generator)
        return (mode(self.actor(inputs), self.heads.columns) + self._noise).clamp(-1, 1)

    def next_choice(self, inputs: Tensor, allowed: Tensor) -> tuple[CriticAction, float]:
        options = self.options
        chosen = mode(self._target_actor(inputs), self.heads.columns)
        if options.target_noise:
            noise = options.target_noise * self.heads.noise(chosen, self.generator)
            chosen = (chosen + noise.clamp(-options.target_noise_clip, options.target_noise_clip)).clamp(-1, 1)
        return self._choice(chosen), 0.0

    def improve(self, inputs: Tensor, allowed: Tensor, context: CriticInputs, weights: Tensor) -> None:
        means = self.actor(inputs)[..., : self.heads.columns.continuous]
        gains = self.q(context, self._choice(squashed(means, self.heads.columns)))[0]
        if self.options.unsaturate:
            gains = gains - _PULL * saturation(means, _FLAT)
        self.actor_optimiser.descend(-mean_over(gains, weights), None, self.actor_rate)
        self._target_actor.flat.lerp_(self.actor.flat, self.options.tau)

    def chosen(self) -> dict[str, Any]:
        size, pull = self._noise_now()
        usual = "falling from {:g} to {:g}".format(*_NOISES) if self.options.anneal_noise else size
        given = self.options.noise
        return super().chosen() | {"noise": usual if given is None else given, "noise_pull": pull}

    def features(self) -> dict[str, Any]:
        options = self.options
        return super().features() | {
            "anneal_noise": options.noise is None and options.anneal_noise,
            "unsaturate": options.unsaturate,
        }
