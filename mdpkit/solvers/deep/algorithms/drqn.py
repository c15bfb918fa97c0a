"""Deep recurrent Q-learning (Hausknecht and Stone, 2015). It learns from runs of consecutive samples."""

from typing import Any

import torch
from torch import Tensor

from mdpkit.runtime.arrays import Array
from mdpkit.solvers.deep.algorithms.branching import BranchingLearner
from mdpkit.solvers.deep.algorithms.dqn import DQNLearner, Passes
from mdpkit.solvers.deep.dqn_settings import RecurrentOptions
from mdpkit.solvers.deep.experience.replay import Samples


class DRQNLearner(DQNLearner):
    options: RecurrentOptions

    def features(self) -> dict[str, Any]:
        return super().features() | {
            "stored_memory": self.options.stored_memory,
            "skip_connection": self.network.shape.skip_connection,
        }

    def outputs(self, inputs: Tensor, memory: Array) -> tuple[Tensor, Array]:
        outputs, later = self.network.unroll(inputs, self.tensor(memory))
        return outputs, self.env_xp.from_tensor(later)

    def passes(self, samples: Samples, both: Tensor) -> Passes:
        inputs, following = both.chunk(2, dim=1)
        runs = samples.length // self.settings.sequence
        if self.options.stored_memory:
            first = self.tensor(samples.memory[:, :runs])
        else:
            first = inputs.new_zeros((self.members, runs, self.network.shape.memory_size))
        not_done = self.tensor(samples.not_done[..., None])
        online, memory = self.network.unroll(inputs, first, not_done)
        with torch.no_grad():
            target, target_memory = self.target.unroll(inputs, first, not_done)
            next_target, _ = self.target.unroll(following, target_memory)
            next_online = self.network.unroll(following, memory)[0] if self.is_double else None
        return Passes(online, target if self.settings.gap_gain else None, next_target, next_online)


class BranchingDRQNLearner(DRQNLearner, BranchingLearner):
    """With a head for each element of the actions."""
