"""What every deep algorithm does alike: it steps its environments, scales its inputs, and makes policies."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mdpkit.errors import ModelError, Unsuited
from mdpkit.evaluation.problem import Problem, seed_for
from mdpkit.exact.algorithms.constraints import bounds_of
from mdpkit.runtime.arrays import NUMPY, Array, namespace_of
from mdpkit.runtime.policies import Policy
from mdpkit.runtime.spaces import ActionSpace
from mdpkit.solvers.base import Run, Solution
from mdpkit.solvers.deep.algorithms.trial import Looks, best_of
from mdpkit.solvers.deep.experience.collector import Collector
from mdpkit.solvers.deep.networks.inputs import Inputs
from mdpkit.solvers.deep.networks.stack import Stack
from mdpkit.solvers.deep.networks.tensors import namespace_on
from mdpkit.solvers.deep.policies.trained import TrainedNetwork
from mdpkit.solvers.deep.settings import SNAPSHOTS, DeepSettings, NetworkOptions
from mdpkit.solvers.learning import Learner, Trainer

_TEMPORARIES = 16  # arrays of a step's greatest width that are held at once
_ROUND = 16  # steps of each environment, at least, between two waits for a GPU
_EARLY_SNAPSHOTS = 0.01, 0.03  # shares of a run; these serve only a run that diverges
_RESCUING_LANES = 64


@contextmanager
def _torch_settings(threads: int) -> Iterator[None]:
    usual = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(usual)


class DeepLearner(Learner):
    """It trains stacks of networks, with a member for each seed, or for each learner of a model's agents.

    `all_inputs` are the agents' own inputs, and then those of the whole model if a central critic takes them.
    The networks are in the namespace `xp`, and the environments and their samples in `env_xp`.
    """

    RESUMED: tuple[str, ...] = (
        *("steps", "updates", "collector", "generator", "scalings", "prices"),
        *("_seed_generators", "_snapshots", "_earning_since", "budget", "next_look", "_looks"),
    )
    options: NetworkOptions

    def __init__(
        self,
        problem: Problem,
        all_inputs: Sequence[Inputs],
        space: ActionSpace,
        settings: DeepSettings,
        run: Run,
        seeds: int,
    ) -> None:
        is_asked_for = settings.options.network == "graph" and type(settings.options).network is None
        if is_asked_for and all(inputs.sharing == 1 for inputs in all_inputs):
            message = "a graph network needs inputs over a set whose members the formulas treat alike"
            raise Unsuited(message, None, ["`q[1]`, `q[i - 1]` and `i == 1` tell members apart; use `network=dense`"])
        self.problem = problem
        self.all_inputs = all_inputs
        self.inputs = all_inputs[0]
        self.prices = np.zeros(len(bounds_of(problem.model)))
        self.settings = settings
        self.options = settings.options
        self.xp = namespace_on(self.options.device)
        self.env_xp = self.xp.for_steps
        self.tensor = self.xp.from_numpy
        self._run = run
        self.seeds = seeds
        self.steps = self.updates = 0
        self.budget = settings.steps
        self.stride = settings.envs
        self._looks = Looks(problem, self.budget, settings.trial_length, run.seed)
        self._seed_generators = [np.random.default_rng(seed_for(run.seed + n, "learning")) for n in range(seeds)]
        world, self.generator = map(self.env_xp.generator, self._seed_generators[0].spawn(2))
        self._reserved = 0.0
        self.reserve_steps(seeds * settings.envs, "lower `envs`")
        self.collector = Collector(problem, all_inputs, space, settings, seeds, world)
        self.layout = self.collector.layout
        self.members = self.layout.members
        is_alone = self.layout.agent_count == 1
        self.weight_generators = self._seed_generators if is_alone else self._seed_generators[0].spawn(self.members)
        self.fit_scalings(self.collector.observations[:, :0], self.collector.state[:, :0])
        self._snapshots: list[tuple[int, list[Policy]]] = []
        self._earning_since = 0

    def reserve(self, size: float, advice: str, is_for_each_learner: bool = False) -> None:
        """Counts bytes that are about to be taken, and refuses if all of them together would pass `memory`."""
        self._reserved += size
        if (needed := self._reserved / 1e9) <= self.options.memory:
            return
        message = f"training would take at least {needed:.3g} GB, and the option `memory` is {self.options.memory:g}"
        population = self.problem.population
        if is_for_each_learner and population.learner_count > 1:
            fix = f"there are {self.members:,} networks; share them with `learner`, or raise `memory`"
            raise Unsuited(message, max(population.blocks, key=lambda block: block.learner_count).place, [fix])
        raise Unsuited(message, None, [f"{advice}{', run fewer seeds' * (self.seeds > 1)}, or raise `memory`"])

    def reserve_steps(self, lanes: int, advice: str) -> None:
        observed = self.problem.population.agent_count * self.inputs.packed_size
        observed += sum(whole.size for whole in self.all_inputs[1:])
        self.reserve(lanes * 8 * (_TEMPORARIES * self.problem.simulator.width + 4 * observed), advice)

    def reserve_replay(self, wanted: int, least: int, size: float, is_given: bool) -> int:
        """How many entries of `size` bytes to keep. Unless their number `is_given`, they leave a third of the room."""
        room = 1e9 * self.options.memory - self._reserved
        count = wanted if is_given else min(wanted, max(least, int(2 / 3 * room / size)))
        self.reserve(count * size, "lower `replay`")
        return count

    def fit_scalings(self, *packed: Array) -> None:
        """From a sample of each of `all_inputs`."""
        samples = [namespace_of(part).to_numpy(part) for part in packed]
        self.scalings = [inputs.scaling_for(part) for inputs, part in zip(self.all_inputs, samples, strict=False)]

    def encode(self, packed: Array) -> Tensor:
        return self.tensor(self.inputs.encode(packed, self.scalings[0]))

    def durations(self, discounts: Array) -> Array:
        """Under a `duration`, the discounted length of each sample's step, in steps of the usual length."""
        usual = self.settings.discount
        return (1 - discounts) / (1 - usual) if self.problem.model.is_timed and usual < 1 else 1.0

    def trained(self, stack: Stack, **numbers: Any) -> list[TrainedNetwork]:
        """One for each seed. `numbers` are stored beside the weights, and each is one number or one for each member."""
        arrays = stack.arrays() | self.scalings[0]._asdict()
        arrays |= {
            name: np.resize(namespace_of(values).to_numpy(values), self.members) for name, values in numbers.items()
        }
        count = self.problem.population.learner_count
        return [
            TrainedNetwork(self.inputs, stack.shape, {name: own[first : first + count] for name, own in arrays.items()})
            for first in range(0, self.members, count)
        ]

    def train(self, activity: str = "learning") -> list[Solution]:
        with _torch_settings(self.options.threads):
            return list(map(self.finished, Trainer(self, self.problem, self._run, activity).train()))

    def finished(self, solution: Solution) -> Solution:
        return solution

    @abstractmethod
    def step(self) -> None:
        """Steps every environment once, adds that to `steps`, and makes the updates that are then due."""

    @abstractmethod
    def solution(self, seed: int, policy: Any) -> Solution: ...

    def advance(self, limit: int) -> None:
        """A round. On a GPU it reads nothing back until its end, where it reads whether any check has failed."""
        marks = (int(self.budget * share) for share in (*_EARLY_SNAPSHOTS, *SNAPSHOTS[:-1]))
        due = next((mark for mark in marks if mark > self.steps), math.inf)
        last = min(limit, due, self.steps + (0 if self.env_xp is NUMPY else _ROUND * self.settings.envs))
        with self._blaming_divergence(), self.env_xp.deferred_checks():
            while True:
                self.collector.lengthen_episodes(self.steps / self.budget)
                self.step()
                if self.steps >= last:
                    break
        if self.steps >= due:
            self._snapshots.append((self.steps, self.policies()))

    @contextmanager
    def _blaming_divergence(self) -> Iterator[None]:
        """Weights that are no longer numbers give actions that fail the model's checks, through no fault of its own."""
        try:
            yield
        except ModelError:
            self.policies()  # raises `NotConverged` for such weights
            raise

    def has_settled(self) -> bool:
        return self._looks.have_settled(self.policies())

    def features(self) -> dict[str, Any]:
        """By the name of its option, each part of the algorithm that can be switched, as something true if it is on."""
        return {
            "trial": self.settings.trial_lanes,
            "pop_art": self.options.keeps(self.options.pop_art),
            "centre": self.settings.is_centred,
            "curriculum": self.collector.first_length < self.settings.episode_length,
            "network": self.options.network == "graph",
        }

    def extensions(self) -> dict[str, Any]:
        """What a solver's class switches on by default is part of its cited algorithm, and so no extension."""
        return {name: is_on for name, is_on in self.features().items() if not getattr(type(self.options), name)}

    def chosen(self) -> dict[str, Any]:
        found = {name: getattr(self.settings, name) for name in ("discount", "episode_length", "envs")}
        found |= {"trial": self.settings.trial_share, "stationary": "on" if self.settings.is_stationary else "off"}
        return super().chosen() | found | {"network": self.options.network or "dense"}

    def set_prices(self, prices: np.ndarray) -> None:
        self.prices = prices

    def count_side_steps(self, count: int) -> None:
        """Steps of the simulator that are no part of an episode. They are rounded up to whole strides."""
        count = min(math.ceil(count / self.stride) * self.stride, self.budget - self.steps)
        self.steps += count
        self._earning_since += count

    def take_earnings(self) -> list[float]:
        earned = self.env_xp.to_numpy(self.collector.earned) / (self.steps - self._earning_since)
        self.collector.earned[:] = 0
        self._earning_since = self.steps
        return earned.tolist()

    def solutions(self, is_interrupted: bool) -> list[Solution]:
        lanes = 0 if is_interrupted else self.settings.trial_lanes
        earlier = [each for each in self._snapshots if lanes and each[0] >= int(self.budget * SNAPSHOTS[0])]
        return self._best_among([*earlier[1 - len(SNAPSHOTS) :], (self.steps, self.policies())], lanes)

    def best_snapshots(self) -> list[Solution]:
        return self._best_among(self._snapshots, _RESCUING_LANES) if self._snapshots else []

    def _best_among(self, snapshots: list[tuple[int, list[Policy]]], lanes: int) -> list[Solution]:
        trial_size = lanes, self.settings.trial_length
        solutions = []
        for seed, generator in enumerate(self._seed_generators):
            policies = [policies[seed] for _, policies in snapshots]
            chosen = trial_steps = 0
            if len(policies) > 1:
                self._run.progress("trying the snapshots", seed / len(self._seed_generators))
                chosen, trial_steps = best_of(self.problem, policies, *trial_size, int(generator.integers(1 << 63)))
            solution = self.solution(seed, policies[chosen])
            solution.extras["training"] |= {"policy_from": snapshots[chosen][0], "trial_steps": trial_steps}
            if self.collector.best:
                solution.extras["best"] = self.collector.best.found(seed)
            solutions.append(replace(solution, steps=self.steps + self._looks.steps + trial_steps))
        return solutions
