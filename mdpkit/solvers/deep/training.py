"""Trains one network for each seed on a model, all as one stack."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from mdpkit.errors import Place, Unsuited, UsageError
from mdpkit.evaluation.problem import Problem, seed_for
from mdpkit.runtime.actions import ActionSpace
from mdpkit.runtime.team import OwnActions
from mdpkit.solvers.base import Checkpoint, Run, Solution
from mdpkit.solvers.deep.best import BestStates, is_a_search
from mdpkit.solvers.deep.environments import Environments
from mdpkit.solvers.deep.inputs import Inputs, Scaling
from mdpkit.solvers.deep.loop import Loop
from mdpkit.solvers.deep.network import Stack
from mdpkit.solvers.deep.policy import NetworkPolicy, RecurrentPolicy, Shape, greedy_policy
from mdpkit.solvers.deep.replay import Samples
from mdpkit.solvers.deep.settings import SNAPSHOTS, Plan
from mdpkit.solvers.deep.trial import best_of
from mdpkit.solvers.deep.updates import QLearner
from mdpkit.solvers.interrupts import deferred_interrupt

_SAMPLES_PASSED_ON, _BYTES_PASSED_ON = 20_000, 1e7  # with a policy, for a later transfer
_SAMPLES_FOR_SCALING = 20_000


def device_named(name: str) -> torch.device:
    if not (match := re.fullmatch(r"cpu|cuda(?::(\d{1,2}))?", name.lower())):
        raise UsageError(f"the device must be `cpu`, `cuda` or `cuda:N`, not `{name}`")
    if match[0] != "cpu" and int(match[1] or 0) >= torch.cuda.device_count():
        raise Unsuited(f"torch finds no CUDA device `{name}` here; use `device='cpu'`")
    return torch.device("cpu") if match[0] == "cpu" else torch.device("cuda", int(match[1] or 0))


@contextmanager
def torch_settings(threads: int) -> Iterator[None]:
    usual = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(usual)


def shared_outputs(actions: ActionSpace | OwnActions) -> np.ndarray:
    """One for all actions, and one for each value of each part, so that a sample teaches the actions like its own."""
    parts = [row for column in actions.columns.values() for row in np.atleast_2d(column)]
    groups = [part == value for part in parts for value in np.unique(part)]
    return np.array([np.ones(actions.count), *(own for own in groups if 1 < own.sum() < actions.count)], np.float32)


def sample_bytes(inputs: Inputs, shape: Shape, has_masks: bool) -> int:
    return 8 * inputs.reading_size + 2 * shape.actions * has_masks + 8 * shape.lstm + 24


def check_memory(
    plan: Plan, shape: Shape, members: int, replay_bytes: int, lanes: int, fix: str, place: Place | None = None
) -> None:
    values = max(plan.batch, lanes, plan.sequence, 512) * sum(map(sum, shape.layers.values()))
    needed = members * (replay_bytes + 28 * shape.weights + 12 * values) / 1e9
    if needed > plan.options.memory:
        message = f"training would take about {needed:.3g} GB, and the option `memory` is {plan.options.memory:g}"
        raise Unsuited(message, place, [fix])


class Training:
    RESUMED = ("loop", "_generators", "_curves", "_snapshots")

    def __init__(self, problem: Problem, inputs: Inputs, shape: Shape, plan: Plan, run: Run, seeds: int) -> None:
        model = problem.model
        options = plan.options
        self._problem = problem
        self._plan = plan
        self._run = run
        self._seeds = seeds
        self.inputs = inputs
        self.shape = shape
        self.device = device_named(options.device)
        self._sample_bytes = sample_bytes(inputs, shape, bool(model.requirements))
        sizes = f"there are {shape.inputs:,} inputs and {shape.actions:,} actions"
        fix = f"{sizes}; lower `replay`, `hidden` or `batch`{', run fewer seeds' * (seeds > 1)}, or raise `memory`"
        check_memory(plan, shape, seeds, plan.replay * self._sample_bytes, plan.envs, fix)
        self._generators = [np.random.default_rng(seed_for(run.seed + n, "learning")) for n in range(seeds)]
        world, choices = self._generators[0].spawn(2)
        self._environments = Environments(problem, self.inputs, seeds, plan.envs, plan.episode_length, world)
        if is_a_search(model) if options.report_best is None else options.report_best:
            self._environments.best = BestStates(model, seeds)
        if plan.backtracking_lanes.any():
            self._environments.backtrack_in(plan.backtracking_lanes)
        self.loop = Loop(self._environments, plan, shape.actions, shape.lstm, choices)
        self._curves: list[list[Checkpoint]] = [[] for _ in range(seeds)]
        self._snapshots: list[tuple[int, list[NetworkPolicy | RecurrentPolicy]]] = []

    def new_learner(self, scaling: Scaling) -> QLearner:
        sharing = shared_outputs(self._problem.actions) if self._plan.is_dueling else None
        network = Stack(self.shape, self._seeds, self.device, sharing)
        network.randomise(self._generators)
        self.loop.learner = QLearner(network, self.inputs, scaling, self._plan)
        return self.loop.learner

    def _policies(self) -> list[NetworkPolicy | RecurrentPolicy]:
        assert self.loop.learner
        return [greedy_policy(self._problem, self.loop.learner.q_function(member)) for member in range(self._seeds)]

    def solve(self, activity: str = "learning") -> list[Solution]:
        plan = self._plan
        loop = self.loop
        count = self._plan.options.checkpoints
        marks = [plan.steps * mark // count for mark in range(1, count + 1)]
        shots = [int(plan.steps * share) for share in SNAPSHOTS[:-1] if plan.trial_lanes]
        with torch_settings(plan.options.threads), deferred_interrupt() as interrupt:
            if loop.learner is None:
                for _ in loop.run_to(plan.warmup):
                    if interrupt.is_set():
                        break
                self.new_learner(self.inputs.scaling_for(loop.replay.latest(_SAMPLES_FOR_SCALING).readings))
            name = f"{activity} {self._run.seed}"
            backups = self._run.backups
            is_warm = not interrupt.is_set()  # a warm-up that was cut short is no state of the whole run
            if is_warm and backups.restore(name, self, self._problem):
                marks = [mark for mark in marks if mark > loop.steps]
                del shots[: len(self._snapshots)]
            for number, _ in enumerate(loop.run_to(plan.steps)):
                if marks and loop.steps >= marks[0]:
                    marks = [mark for mark in marks if mark > loop.steps]
                    self._add_checkpoint()
                if shots and loop.steps >= shots[0]:
                    shots.pop(0)
                    self._snapshots.append((loop.steps, self._policies()))
                if number % 32 == 0:
                    self._run.progress(activity, loop.steps / plan.steps)
                is_stopping = interrupt.is_set()
                if is_warm:
                    backups.keep(name, self, self._problem, is_stopping)
                if is_stopping:
                    break
            self._snapshots.append((loop.steps, self._policies()))
            solutions = [self._solution(member, not interrupt.is_set()) for member in range(self._seeds)]
        return [replace(solution, is_interrupted=interrupt.is_set()) for solution in solutions]

    def _add_checkpoint(self) -> None:
        loop = self.loop
        for curve, policy, earned in zip(self._curves, self._policies(), loop.earned, strict=True):
            curve.append(Checkpoint(loop.steps, policy, earned / (loop.steps - (curve[-1].steps if curve else 0))))
        loop.earned[:] = 0

    def _solution(self, member: int, may_try: bool) -> Solution:
        plan = self._plan
        loop = self.loop
        best = self._environments.best
        policies = [policies[member] for _, policies in self._snapshots]
        chosen = -1
        trial_steps = 0
        if may_try and len(policies) > 1:
            self._run.progress("trying the snapshots", member / self._seeds)
            seed = int(self._generators[member].integers(1 << 63))
            chosen, trial_steps = best_of(self._problem, policies, plan.trial_lanes, plan.trial_length, seed)
        policy = policies[chosen]
        if isinstance(policy, NetworkPolicy):
            latest = loop.replay.latest(max(1, min(_SAMPLES_PASSED_ON, int(_BYTES_PASSED_ON / self._sample_bytes))))
            policy.samples = Samples(*(field[member : member + 1].copy() for field in latest))
        assert loop.learner
        record = {
            "updates": loop.learner.updates,
            "policy_from": self._snapshots[chosen][0],
            "trial_steps": trial_steps,
        }
        return Solution(
            policy,
            loop.steps + trial_steps,
            checkpoints=tuple(self._curves[member]),
            details={"q": policy.q},
            extras={"training": record} | ({"best": best.found[member]} if best else {}),
        )
