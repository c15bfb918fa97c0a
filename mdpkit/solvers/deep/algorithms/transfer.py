"""Starts online learning from an offline network, the *teacher*: a saved one, or one trained under other params."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from mdpkit._support import timing
from mdpkit.errors import Unsuited, UsageError
from mdpkit.evaluation.problem import Origin, Problem
from mdpkit.solvers.base import Run, Solution
from mdpkit.solvers.deep.algorithms.branching import q_learner_for
from mdpkit.solvers.deep.algorithms.dqn import DQNLearner
from mdpkit.solvers.deep.algorithms.imitation import Imitation
from mdpkit.solvers.deep.dqn_settings import (
    DQNOptions,
    TransferOptions,
    default_steps,
    dqn_settings,
    has_branches,
    network_for,
)
from mdpkit.solvers.deep.experience.replay import Samples
from mdpkit.solvers.deep.networks.graph.layers import GraphShape
from mdpkit.solvers.deep.policies.trained import NetworkPolicy, QPolicy, q_policy

_FIRST_EPSILON = 0.2  # with the offline weights, whose policy is already worth following
_IMITATING_SHARE = 0.3  # of the updates, at most: the offline policy is made for another task


def _origin(problem: Problem) -> Origin:
    if problem.origin is None:
        raise UsageError("a transfer needs a model that `mdpkit.load` or `mdpkit.loads` has read")
    return problem.origin


def _parse_params(text: str) -> dict[str, str]:
    parts = [
        re.fullmatch(r"\s*(\w+)\s*=(?!=)\s*(\S.*?)\s*", part) for part in re.split(r"[,;](?=\s*\w+\s*=(?!=))", text)
    ]
    if not all(parts):
        raise UsageError(f"the option `source_params` takes NAME=VALUE, with commas between, not `{text}`")
    return {part[1]: part[2] for part in parts if part}


def _saved_teacher(problem: Problem, options: TransferOptions, folder: str) -> NetworkPolicy:
    teacher = cast(NetworkPolicy, _origin(problem).saved_policy(folder, problem))
    is_graph = teacher.saved_as == "graph" and "gap_gain" in teacher.network.arrays  # only a Q-learner stores that
    if not (is_graph or teacher.saved_as == QPolicy.saved_as) or teacher.first_memory(0):
        raise Unsuited(f"the run in {folder} has no network to start from; use one of `dqn`, `ddqn` or `transfer-dqn`")
    if is_graph != (options.network == "graph"):
        kind = "graph" if is_graph else "dense"
        raise UsageError(f"the run in {folder} has a {kind} network; give `network={kind}`")
    network = teacher.network
    if network.inputs.payoff_count:
        raise Unsuited(f"the network in {folder} leaves out the payoffs; train it with `lookahead=false`")
    layers = {"hidden": network.shape.hidden, "convolution": network.shape.convolution} if options.weights else {}
    for name, value in {"one_hot": network.inputs.one_hot, **layers}.items():
        if getattr(options, name) not in (value, getattr(DQNOptions, name)):
            shown = list(value) if isinstance(value, tuple) else value
            raise UsageError(f"the network in {folder} has `{name}` = {shown}; give the same, or leave it out")
    return teacher


def _moved(policy: NetworkPolicy, source: Problem, problem: Problem, options: TransferOptions) -> NetworkPolicy:
    """An offline policy, for `problem`. A graph network is laid out afresh, since its sets may have other sizes."""
    if source is problem:
        return policy
    if options.network == "graph":
        return cast(NetworkPolicy, _origin(problem).carried(policy, source.model, problem))
    inputs, shape = network_for(problem, options)
    if (inputs.layout, shape) != (policy.network.inputs.layout, policy.network.shape):
        message = "under `source_params` the model has other inputs or actions, so its network does not fit this one"
        fixes = ["where only a number's range differs, `one_hot=0` lets them share a network"]
        raise Unsuited(message, None, [*fixes, "where the size of a set differs, `network=graph` may"])
    moved = q_policy(problem, replace(policy.network, inputs=inputs)).also_uses(policy.uses)
    moved.samples = policy.samples
    return moved


def _train_offline(problem: Problem, options: TransferOptions, run: Run, seeds: int) -> list[Solution]:
    """The policies that it returns are made for `problem`."""
    source = _origin(problem).with_params(_parse_params(options.source_params)) if options.source_params else problem
    inputs, shape = network_for(source, options)
    settings = dqn_settings(source, replace(options, checkpoints=0, report_best=False), shape, run.steps)
    learner = q_learner_for(source, options)(source, inputs, shape, settings, run, seeds)
    # The untrained network is moved first, so that a misfit costs no training.
    moved = _moved(cast(NetworkPolicy, learner.policies()[0]), source, problem, options)
    is_resized = isinstance(shape, GraphShape) and cast(GraphShape, moved.network.shape).layout != shape.layout
    if options.samples and is_resized:
        message = "under `source_params` a set has another size, so the offline samples do not fit this model"
        raise Unsuited(message, None, ["set the option `samples` to false"])
    return [
        replace(solution, policy=_moved(cast(NetworkPolicy, solution.policy), source, problem, options))
        for solution in learner.train("learning offline")
    ]


def _samples_of(problem: Problem, options: TransferOptions, teachers: Sequence[NetworkPolicy]) -> Samples:
    if not all(teacher.samples for teacher in teachers):
        raise Unsuited("the saved run holds no samples that fit this model; set the option `samples` to false")
    samples = Samples.joined([teacher.samples for teacher in teachers if teacher.samples], axis=0)
    width = 0 if has_branches(problem, options) else problem.actions.count * bool(problem.model.requirements)
    if samples.allowed.shape[2] == width:
        return samples
    every = np.ones((*samples.actions.shape, width), bool)  # only one of the two models has requirements
    return samples._replace(allowed=every, next_allowed=every)


def _online_learner(
    problem: Problem, options: TransferOptions, run: Run, teachers: Sequence[NetworkPolicy]
) -> DQNLearner:
    first = teachers[0].network
    arrays = {name: np.concatenate([each.network.arrays[name] for each in teachers]) for name in first.arrays}
    teacher = replace(first, arrays=arrays)
    hidden = network_for(problem, options)[1].hidden
    own_shape = replace(first.shape, hidden=hidden, convolution=options.convolution)
    shape = first.shape if options.weights else own_shape
    settings = dqn_settings(problem, options, shape, run.steps)
    if options.weights:
        settings = replace(settings, first_epsilon=_FIRST_EPSILON)
    if samples := _samples_of(problem, options, teachers) if options.samples else None:
        replay = options.replay or settings.replay + samples.length
        settings = replace(settings, warmup=options.warmup or 0, replay=replay)
    learner = q_learner_for(problem, options)(problem, first.inputs, shape, settings, run, len(teachers))
    learner.scalings = [teacher.scaling]
    learner.is_scaled = True
    xp = learner.env_xp
    if options.weights:
        learner.network.load(arrays)
        learner.target.load(arrays)
        learner.units.offset[:, 0, 0] = xp.from_numpy(arrays["offset"])
        learner.units.scale[:, 0, 0] = xp.from_numpy(arrays["scale"])
    if samples:
        learner.keep(Samples(*map(xp.from_numpy, samples)), xp.flags(samples.rewards.shape, True))
    if options.imitation:
        most = int(_IMITATING_SHARE * settings.steps / settings.train_every)
        learner.imitation = Imitation(teacher, learner.xp, options.imitation_weight, options.temperature, most)
    return learner


def transfer(problem: Problem, options: TransferOptions, run: Run, seeds: int) -> list[Solution]:
    """The budget covers the offline training too. The learning curve counts online steps only."""
    if options.source and options.source_params:
        raise UsageError("give the option `source` or `source_params`, not both")
    inputs, shape = network_for(problem, options)
    budget = run.steps or default_steps(problem, options, shape)
    offline_steps = 0 if options.source else max(1, int(options.offline_share * budget))
    if offline_steps >= budget:
        raise UsageError("one step is too few to share between offline and online learning")
    online = replace(run, steps=budget - offline_steps)
    spent = [0] * seeds
    started = timing.without_compiling()
    teachers = [_saved_teacher(problem, options, options.source)] * seeds if options.source else []
    is_cold = not (options.weights or options.samples or options.imitation)
    if not (teachers or is_cold):
        offline = _train_offline(problem, options, replace(run, steps=offline_steps), seeds)
        if offline[0].is_interrupted:
            return offline
        teachers = [cast(NetworkPolicy, solution.policy) for solution in offline]
        spent = [solution.steps for solution in offline]
    offline_seconds = (timing.without_compiling() - started) / seeds
    if is_cold:
        settings = dqn_settings(problem, options, shape, online.steps)
        learner = q_learner_for(problem, options)(problem, inputs, shape, settings, online, seeds)
    else:
        learner = _online_learner(problem, options, online, teachers)
    results = []
    for seed, solution in enumerate(learner.train()):
        solution.policy.also_uses(() if is_cold else teachers[seed].uses)
        record = {
            "offline_steps": spent[seed],
            "online_steps": solution.steps,
            "offline_seconds": offline_seconds,
            "imitation_updates": int(learner.imitation.updates[seed]) if learner.imitation else 0,
        }
        extras = solution.extras | {"transfer": record}
        results.append(replace(solution, steps=solution.steps + spent[seed], extras=extras))
    return results
