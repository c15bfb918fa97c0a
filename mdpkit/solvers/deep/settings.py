"""The options that all deep learners share, and the rules that fill in those left on `auto`."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from mdpkit.evaluation.problem import Problem
from mdpkit.ir.model import Model
from mdpkit.solvers.base import option
from mdpkit.solvers.deep.networks.graph.inputs import GraphInputs
from mdpkit.solvers.deep.networks.inputs import Inputs
from mdpkit.solvers.learning import TrainingOptions, usual_duration

LONGEST_HISTORY = 256
SHORT_HORIZON = 200
SNAPSHOTS = tuple(tenth / 10 for tenth in range(1, 11))  # shares of a run, after which a policy is kept for the trial
_TRIAL_SHARE = 0.1  # of the steps
_TRIAL_LANES = 8, 1024  # the fewest and the most


@dataclass(frozen=True, kw_only=True)
class NetworkOptions(TrainingOptions):
    network: Literal["graph", "dense"] | None = option(None, "`graph` is laid out by the model's sets")
    train_instances: int | None = option(
        None, "learn on this many draws of the random params", least=1, most=100_000, unset="none"
    )
    history: int = option(
        0, "the learner also sees this many earlier observations and actions", least=0, most=LONGEST_HISTORY
    )
    one_hot: int = option(64, "a number with at most this many values is given one-hot too", least=0, most=4096)
    batch: int | None = option(None, "samples in an update", least=1, most=1 << 16)
    envs: int | None = option(None, "environments that each seed steps side by side", least=1, most=1 << 16)
    stationary: bool | None = option(None, "ignore a horizon that no formula reads; auto does so past 200 steps")
    trial: float | None = option(None, "the share of the steps that picks among ten snapshots", least=0, most=0.5)
    pop_art: bool | None = option(None, "rescale the outputs to the targets, so that the payoff's unit does not matter")
    centre: bool | None = option(None, "reward centring: subtract the mean payoff; auto in a task without an end")
    curriculum: bool | None = option(None, "episodes start short; auto if the payoff runs away under random actions")
    device: str = option("cpu", "`cpu`, `cuda` or `cuda:N`")
    threads: int = option(1, "threads for torch; small networks are fastest on one", least=1, most=256)

    def keeps(self, given: bool | None) -> bool:
        """Whether an extension is on that a `learning_rate` does not switch off."""
        return self.wants(given, at_any_rate=True)


@dataclass(frozen=True, kw_only=True)
class DeepSettings:
    """The options with every `auto` filled in. Counts are for one seed."""

    options: NetworkOptions
    steps: int  # of learning, without those of the trial
    trial_lanes: int  # episodes for each snapshot in the trial; 0 for no trial
    trial_length: int
    trial_share: float
    is_stationary: bool
    discount: float  # of a step of the usual duration
    usual_duration: float
    is_centred: bool  # whether the mean payoff is taken out of the targets
    episode_length: int
    envs: int = 1
    is_staggered: bool = False  # the first episodes are cut short even where a horizon would end them
    is_cooperative: bool = False  # every agent earns the model's payoff
    carries_on: bool = False
    bridges: bool = False
    reports_best: bool = False
    backtrack: float = 0.0

    @cached_property
    def backtracking_lanes(self) -> np.ndarray:
        """Flags, spread evenly over the lanes."""
        return np.diff(np.floor(np.arange(self.envs + 1) * self.backtrack)) > 0


def rate_in_words(peak: float) -> str:
    return f"rising to {peak:.3g} and then falling to 0"


def ignores_time(problem: Problem, options: NetworkOptions, longest: int = SHORT_HORIZON) -> bool:
    """Whether the horizon is treated as a cut-off, and the time is no input.

    Over a long horizon a value would mostly measure the time that is left, which seldom changes a choice.
    """
    model = problem.model
    horizon = model.objective.horizon
    is_read = model.reads_time or any(model.time in node.inputs for node in problem.model.seen)
    if horizon is None or horizon == 1 or is_read:
        return False
    return horizon > longest if options.stationary is None else options.stationary


def inputs_for(problem: Problem, options: NetworkOptions, is_stationary: bool) -> Inputs:
    space = problem.population.observations
    space = space.without_time() if is_stationary else space
    return GraphInputs(problem, space) if options.network == "graph" else Inputs(space, options.one_hot)


def centres_rewards(model: Model, options: NetworkOptions, is_stationary: bool) -> bool:
    """Only in a task without an end does a constant in the rewards leave the best policy as it is."""
    return options.keeps(options.centre) and not model.terminals and (is_stationary or not model.objective.horizon)


def shared_settings(
    problem: Problem,
    options: NetworkOptions,
    steps: int,
    is_stationary: bool,
    long_run_discount: float,
    wants_trial: bool,
    carries_on: bool = False,
) -> DeepSettings:
    """`long_run_discount` serves where the objective has neither a discount nor a horizon that the learner keeps.

    Without one, errors would build up over a long episode, and a loop that costs nothing would tie with leaving it.
    """
    model = problem.model
    horizon = model.objective.horizon
    usual = usual_duration(problem)
    discount = model.objective.discount**usual
    reach = 3 / (1 - discount) if discount < 1 else math.inf  # later steps weigh under 5%
    length = horizon or int(min(max(reach, 20), 1000))
    if discount == 1 and horizon and not (is_stationary or carries_on):
        discount = 1.0 if horizon <= SHORT_HORIZON else 1 - 1 / horizon
    elif discount == 1:
        discount = long_run_discount
    episode_length = options.episode_length or length
    if is_stationary:  # cut off before the horizon, so that the last state keeps its value
        episode_length = min(episode_length, length - 1)
    trial_share = _TRIAL_SHARE * wants_trial if options.trial is None else options.trial
    trial_lanes = min(int(trial_share * steps) // (len(SNAPSHOTS) * length), _TRIAL_LANES[1])
    if trial_lanes < _TRIAL_LANES[0] or problem.population.agent_count > 1 or model.constraints or carries_on:
        trial_lanes = 0
    return DeepSettings(
        options=options,
        steps=steps - trial_lanes * len(SNAPSHOTS) * length,
        trial_lanes=trial_lanes,
        trial_length=length,
        trial_share=trial_share * bool(trial_lanes),
        is_stationary=is_stationary,
        discount=discount if options.discount is None else options.discount,
        usual_duration=usual,
        is_centred=centres_rewards(model, options, is_stationary),
        episode_length=episode_length,
        carries_on=carries_on,
    )
