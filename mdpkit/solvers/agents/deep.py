"""Trains a network for each learner, all as one stack in the single learner's loop."""

from dataclasses import replace

import numpy as np

from mdpkit.evaluation.problem import Problem, seed_for
from mdpkit.runtime.team import PASSIVE
from mdpkit.solvers.agents.networks import AgentLayout, AgentNetworks
from mdpkit.solvers.agents.tables import LASTING_EPSILON
from mdpkit.solvers.agents.world import AgentsWorld, UnevenReplay
from mdpkit.solvers.base import Checkpoint, Run, Solution
from mdpkit.solvers.deep.loop import Loop
from mdpkit.solvers.deep.network import Stack
from mdpkit.solvers.deep.policy import QFunction, Shape
from mdpkit.solvers.deep.replay import Samples
from mdpkit.solvers.deep.settings import DeepOptions, Plan, plan_for
from mdpkit.solvers.deep.training import check_memory, device_named, sample_bytes, shared_outputs, torch_settings
from mdpkit.solvers.deep.updates import QLearner
from mdpkit.solvers.interrupts import deferred_interrupt

_UPDATES_IN_ALL, _UPDATES = 40_000, (2000, 10_000)  # over all learners, and the bounds for each
_ELEMENTS_TO_AN_UPDATE = 2048
_WIDEST_STEP = 32
_REPLAY_IN_ALL = 4_000_000
_REPLAY_SHARE = 0.2  # of the run; older samples show the other agents as they no longer are
_UNCENTRED_DISCOUNT = 0.99
_SAMPLES_FOR_SCALING = 4096


def _plan(problem: Problem, options: DeepOptions, shape: Shape, steps: int | None, bridges: bool) -> Plan:
    """In steps of the environment."""
    team = problem.team
    objective = problem.model.objective
    updates = int(np.clip(_UPDATES_IN_ALL // team.learner_count, *_UPDATES))
    widest = int(np.clip(_ELEMENTS_TO_AN_UPDATE // team.simulator.width, 1, _WIDEST_STEP))
    steps = steps or options.steps or updates * (options.train_every or widest)
    if team.count > 1 and options.epsilon is None and options.epsilon_end is None and not options.epsilon_decay:
        options = replace(options, epsilon_end=LASTING_EPSILON)
    options = replace(
        options,
        train_every=options.train_every or int(np.clip(steps // updates, 1, 8 * _WIDEST_STEP)),
        envs=options.envs or (1 if options.carry_on else None),
        replay=options.replay or (max(1000, int(_REPLAY_SHARE * steps)) if team.count > 1 else None),
        trial=0.0,
    )
    plan = plan_for(problem, options, shape, steps)
    if bridges:  # the centre is taken once from each sample, which is wrong for one that spans several steps
        plan = replace(plan, is_centred=False)
    is_endless = options.carry_on or not (objective.horizon or problem.model.terminals)
    if is_endless and not plan.is_centred and options.discount is None and objective.discount == 1:
        plan = replace(plan, discount=_UNCENTRED_DISCOUNT)
    return plan


def _replay_size(plan: Plan, seats: int, members: int) -> int:
    return min(seats * plan.replay, max(1000, _REPLAY_IN_ALL // members))


class _AgentsLoop(Loop):
    """It counts seats where the single learner's counts steps, and leaves out the samples that are passive."""

    RESUMED = (*Loop.RESUMED, "_origins", "_moments")
    replay: UnevenReplay

    def __init__(
        self, world: AgentsWorld, plan: Plan, seats: int, actions: int, generator: np.random.Generator
    ) -> None:
        members = len(world.readings)
        counts = {
            name: seats * getattr(plan, name) for name in ("steps", "envs", "warmup", "train_every", "target_every")
        }
        super().__init__(world, replace(plan, **counts), actions, 0, generator)
        self.replay = UnevenReplay(_replay_size(plan, seats, members), members)
        self._origins = np.full(members, np.nan)
        self._moments = np.zeros((2, members))

    def keep(self, samples: Samples) -> None:
        self.replay.add(samples)
        is_kept = samples.actions != PASSIVE
        firsts = samples.payoffs[np.arange(len(is_kept)), is_kept.argmax(axis=1)] * self._plan.is_centred
        self._origins = np.where(np.isnan(self._origins) & is_kept.any(axis=1), firsts, self._origins)
        changes = np.where(is_kept, samples.payoffs - self._origins[:, None], 0)
        self._moments += changes.sum(axis=1), np.square(changes).sum(axis=1)

    def _payoff_size(self) -> np.ndarray:
        mean, square = self._moments / np.maximum(self.replay.counts, 1)
        return np.sqrt(np.maximum(square - mean**2 * self._plan.is_centred, 0))


class AgentsTraining:
    RESUMED = ("_loop", "_curve")

    def __init__(self, problem: Problem, options: DeepOptions, run: Run) -> None:
        self._problem = problem
        self._team = team = problem.team
        self._curve: list[Checkpoint] = []
        self._options = options
        self._run = run
        self._device = device_named(options.device)
        self._agent_layout = AgentLayout(team, options.one_hot)
        self._shape = Shape(self._agent_layout.inputs.size, team.widest, options.hidden, options.convolution)
        bridges = team.has_fallbacks and (options.learning_rate is None if options.bridge is None else options.bridge)
        self._plan = plan = _plan(problem, options, self._shape, run.steps, bridges)
        self._check_memory()
        self._generator, world, choices = np.random.default_rng(seed_for(run.seed, "learning")).spawn(3)
        self._world = AgentsWorld(team, self._agent_layout, plan, options.carry_on, bridges, world)
        self._loop = _AgentsLoop(self._world, plan, self._agent_layout.per_lane, team.widest, choices)

    def _check_memory(self) -> None:
        team = self._team
        plan = self._plan
        seats = self._agent_layout.per_lane
        replay = _replay_size(plan, seats, team.learner_count) * sample_bytes(
            self._agent_layout.inputs, self._shape, team.has_masks
        )
        fix = f"there are {team.learner_count:,} networks; share them with `learner`, or raise `memory`"
        largest = max(team.blocks, key=lambda block: block.learner_count)
        check_memory(plan, self._shape, team.learner_count, replay, plan.envs * seats, fix, largest.place)

    def _new_learner(self) -> QLearner:
        team = self._team
        inputs = self._agent_layout.inputs
        sharing = None
        if self._plan.is_dueling:
            # Blocks differ in what their actions' parts are, so they share only the common output.
            sharing = (
                shared_outputs(team.options[0]) if len(team.blocks) == 1 else np.ones((1, team.widest), np.float32)
            )
        network = Stack(self._shape, team.learner_count, self._device, sharing)
        network.randomise(self._generator.spawn(team.learner_count))
        readings = self._loop.replay.draw(self._generator, _SAMPLES_FOR_SCALING).readings
        return QLearner(network, inputs, inputs.scaling_for(readings), self._plan)

    def _policy(self) -> AgentNetworks:
        assert self._loop.learner
        members = [self._loop.learner.q_function(member).arrays for member in range(self._team.learner_count)]
        arrays = {name: np.stack([own[name] for own in members]) for name in members[0]}
        policy = AgentNetworks(
            self._team, self._agent_layout, QFunction(self._agent_layout.inputs, self._shape, arrays)
        )
        if self._options.carry_on:
            states = self._world.states
            policy.start = {own.name: np.ravel(states[own.name][..., 0]) for own in self._team.model.variables}
        return policy

    def solve(self) -> Solution:
        plan = self._plan
        loop = self._loop
        seats = self._agent_layout.per_lane
        count = self._options.checkpoints
        marks = [plan.steps * mark // count for mark in range(1, count + 1)]
        name = f"learning {self._run.seed}"
        backups = self._run.backups
        with torch_settings(self._options.threads), deferred_interrupt() as interrupt:
            for _ in loop.run_to(seats * plan.warmup):
                if interrupt.is_set():
                    break
            loop.learner = self._new_learner()
            is_warm = not interrupt.is_set()  # a warm-up that was cut short is no state of the whole run
            if is_warm and backups.restore(name, self, self._problem):
                marks = [mark for mark in marks if mark > loop.steps // seats]
            curve = self._curve
            for number, _ in enumerate(loop.run_to(seats * plan.steps)):
                steps = loop.steps // seats
                if marks and steps >= marks[0]:
                    marks = [mark for mark in marks if mark > steps]
                    earned = self._world.earned / (steps - (curve[-1].steps if curve else 0))
                    curve.append(Checkpoint(steps, self._policy(), earned))
                    self._world.earned = 0.0
                if number % 32 == 0:
                    self._run.progress("learning", steps / plan.steps)
                is_stopping = interrupt.is_set()
                if is_warm:
                    backups.keep(name, self, self._problem, is_stopping)
                if is_stopping:
                    break
        return Solution(
            self._policy(),
            loop.steps // seats,
            checkpoints=tuple(curve),
            is_interrupted=interrupt.is_set(),
            details={"samples": loop.replay.counts},
            extras={"training": {"updates": loop.learner.updates}},
        )
