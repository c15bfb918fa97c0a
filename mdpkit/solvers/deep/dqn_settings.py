"""The options of the DQN family, and the rules that fill in those left on `auto`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mdpkit.errors import Unsuited, UsageError
from mdpkit.evaluation.problem import Problem
from mdpkit.runtime.arrays import Array, namespace_of
from mdpkit.runtime.population import Population
from mdpkit.runtime.scaled_actions import ScaledActions
from mdpkit.runtime.spaces import ActionSpace
from mdpkit.solvers.base import option
from mdpkit.solvers.deep.networks.graph.inputs import GraphInputs, picks_arrays
from mdpkit.solvers.deep.networks.graph.layers import GraphShape
from mdpkit.solvers.deep.networks.graph.recurrence import RecurrentShape
from mdpkit.solvers.deep.networks.graph.shapes import actor_shape
from mdpkit.solvers.deep.networks.inputs import Inputs
from mdpkit.solvers.deep.networks.layers import Shape
from mdpkit.solvers.deep.networks.lookahead import is_a_search, suits_lookahead, with_payoffs
from mdpkit.solvers.deep.settings import (
    SHORT_HORIZON,
    DeepSettings,
    NetworkOptions,
    centres_rewards,
    ignores_time,
    inputs_for,
    shared_settings,
)
from mdpkit.solvers.learning import LearnerOptions, falling

_UPDATES = 20_000  # in a run of the default length
_RECURRENT_UPDATES = 6_000
_GRAPH_UPDATES = 10_000
_AGENTS_UPDATES = 40_000  # over all learners
_LEARNER_UPDATES = 2000, 10_000  # the fewest and the most for each
_AGENTS_REPLAY = 4_000_000  # samples, over all learners
_MANY_PAYOFFS = 64  # with more actions than this, `lookahead` makes the steps cost more than the updates
_COSTLY_SPACING = 16  # steps to an update, then
_PAYOFFS_KEPT = 20_000_000  # in a seed's replay, under `lookahead`
_AGENTS_REPLAY_SHARE = 0.2  # of the run; older samples show the other agents as they no longer are
_UPDATES_TO_A_COPY = 10  # into the target network. Values move back by only one step with each copy
_EPISODES_IN_A_LANE = 16
_DISCOUNT_OF_HEADS = 0.9  # each head's maximum is biased upward, and nearer 1 those biases swamp its own small effect
_HORIZON_OF_HEADS = 20  # a longer one is a cut-off, since that discount hardly reaches it

_EXPLORING_SHARE = 0.3  # of the run, over which ε falls
_LAST_EPSILON = 0.05
_LAST_EPSILONS = 0.01, 0.8  # the least and the greatest, under `spread_epsilon`
_GAP_GAIN = 0.5
FIRST_RATE = 2e-3
_RISING_UPDATES = 50


@dataclass(frozen=True, kw_only=True)
class DQNOptions(NetworkOptions, LearnerOptions):
    double: bool = option(False, "the network picks the next action, and its target copy values it")
    hidden: tuple[int, ...] = option((64, 64), "the widths of the dense ReLU layers", least=1, most=8192)
    convolution: int = option(0, "channels of a convolution over the inputs, 3 wide; 0 for none", least=0, most=512)
    train_every: int | None = option(None, "environment steps to an update", least=1)
    target_every: int | None = option(None, "environment steps to a copy into the target network", least=1)
    replay: int | None = option(None, "samples kept; auto is half of the steps", least=1)
    warmup: int | None = option(None, "random steps before the first update", least=1)
    top_k: int = option(1, "while learning, the greedy step picks at random among this many best actions", least=1)

    dueling: bool | None = option(None, "add an output that all actions share, and one for each value of each part")
    lookahead: bool | None = option(None, "add each action's payoff to its output; auto if no step is random")
    gap_gain: float | None = option(None, "advantage learning: gaps widen by 1 / (1 - this)", least=0, most=0.99)
    spread_epsilon: bool | None = option(None, "the last ε differs between environments, from 0.01 to 0.8")
    backtrack: float = option(0.0, "local search: the share of lanes that return to their best state", least=0, most=1)

    report_best: bool | None = option(None, "report the state reached with the best payoff; auto if no step is random")


@dataclass(frozen=True, kw_only=True)
class RecurrentOptions(DQNOptions):
    lstm: int = option(32, "the width of the LSTM", least=1, most=4096)
    sequence: int = option(16, "steps in a run of samples; a batch holds `batch` / `sequence` runs", least=2, most=4096)
    stored_memory: bool = option(False, "a run of samples starts from the memory stored with it, and not from 0")
    skip_connection: bool | None = option(None, "the last layer reads the dense layers as well as the LSTM")


@dataclass(frozen=True, kw_only=True)
class TransferOptions(DQNOptions):
    source: str | None = option(None, "the folder of a saved run, whose network is the offline one", unset="none")
    source_params: str | None = option(
        None, "train the offline network first, under these params: `a=1, b=2 mW`", unset="none"
    )
    offline_share: float = option(0.5, "the share of the steps that such training takes", least=0.01, most=0.99)
    weights: bool = option(True, "the offline weights start the online network")
    samples: bool = option(True, "the offline samples start the replay")
    imitation: bool = option(True, "pull the Boltzmann policy toward the offline one, until that error settles")
    imitation_weight: float = option(1.0, "the strength of that pull", above=0)
    temperature: float | None = option(
        None,
        "of both policies; auto is the offline network's mean gap",
        above=0,
        unset="the offline network's mean gap",
    )


@dataclass(frozen=True, kw_only=True)
class DQNSettings(DeepSettings):
    options: DQNOptions
    warmup: int
    batch: int
    train_every: int
    target_every: int
    replay: int
    sequence: int  # steps that a sample runs over; 1 without memory
    kept_memory: int  # entries of the network's memory that each sample holds
    gap_gain: float
    first_epsilon: float = 1.0

    @property
    def spreads_epsilon(self) -> bool:
        options = self.options
        return options.keeps(options.spread_epsilon) and not options.sets_epsilon

    @cached_property
    def _last_epsilons(self) -> np.ndarray:
        """Some lanes go on exploring widely, while others reach the states that only a good policy does."""
        spread = np.geomspace(*_LAST_EPSILONS, 2 * self.envs + 1)[1::2] if self.spreads_epsilon else _LAST_EPSILON
        return np.where(self.backtracking_lanes, _LAST_EPSILONS[1], spread)

    def epsilon_at(self, done: float, episodes: Array) -> Array:
        options = self.options
        xp = namespace_of(episodes)
        first, last = options.epsilon_ends(self.first_epsilon, xp.constant(self._last_epsilons))
        if options.epsilon_decay:
            return xp.clip(first * options.epsilon_decay**episodes, options.epsilon_end or 0.0, None)
        return falling(first, last, done / _EXPLORING_SHARE)

    def chosen_exploration(self) -> dict[str, float | str]:
        options = self.options
        spread = "from {:g} to {:g}, by environment".format(*_LAST_EPSILONS)
        _, last = options.epsilon_ends(self.first_epsilon, spread if self.spreads_epsilon else _LAST_EPSILON)
        return {
            "epsilon": f"falling from {self.first_epsilon:g}" if options.epsilon is None else options.epsilon,
            "epsilon_end": options.epsilon_end or 0.0 if options.epsilon_decay else last,
        }

    def rate_at(self, steps: int, budget: int) -> float:
        """It rises while Adam's estimates are still rough, and its fall to 0 averages out the noise of the payoffs."""
        rise = (steps - self.warmup) / self.train_every / _RISING_UPDATES
        fall = 1.5 * (1.001 - steps / budget)
        return self.options.learning_rate or FIRST_RATE * min(1.0, rise, fall)


def _looks_ahead(problem: Problem, options: DQNOptions, lstm: int) -> bool:
    is_plain = not (lstm or options.history or isinstance(options, TransferOptions) or options.network == "graph")
    if options.lookahead and not is_plain:
        raise UsageError("the option `lookahead` combines with neither a memory nor a transfer")
    if options.lookahead is None:
        return is_plain and options.is_extended and suits_lookahead(problem)
    return options.lookahead


def has_branches(problem: Problem, options: DQNOptions) -> bool:
    """Whether each element of the actions has a head of its own."""
    return options.network == "graph" and picks_arrays(problem)


def _is_stationary(problem: Problem, options: DQNOptions) -> bool:
    return ignores_time(problem, options, _HORIZON_OF_HEADS if has_branches(problem, options) else SHORT_HORIZON)


def q_space(problem: Problem, options: DQNOptions) -> ActionSpace:
    if not has_branches(problem, options):
        return problem.choices
    for name in ("top_k", "backtrack", "carry_on"):
        if getattr(options, name) != getattr(DQNOptions, name):
            raise UsageError(f"the option `{name}` needs listed actions; use `network=dense`")
    space = ScaledActions(problem.population, [], scores_all=False)
    if space.columns.continuous:
        message = "a head for each element needs finite actions, whose elements no `require` ties together"
        raise Unsuited(message, None, ["use `network=dense`, or `solve('ppo')`"])
    return space


def _graph_shape(problem: Problem, options: DQNOptions, inputs: GraphInputs, lstm: int) -> Shape:
    for name in ("convolution", "dueling", "lookahead"):
        if getattr(options, name):
            raise UsageError(f"the option `{name}` is for a dense network")
    hidden = () if options.hidden == DQNOptions.hidden else options.hidden
    shape = actor_shape(inputs, q_space(problem, options), hidden, "silu")
    return RecurrentShape.around(shape, lstm) if lstm else shape


def network_for(problem: Problem, options: DQNOptions, lstm: int = 0) -> tuple[Inputs, Shape]:
    inputs = inputs_for(problem, options, _is_stationary(problem, options))
    if isinstance(inputs, GraphInputs):
        return inputs, _graph_shape(problem, options, inputs, lstm)
    if _looks_ahead(problem, options, lstm):
        inputs = with_payoffs(problem, inputs)
    return inputs, Shape(inputs.size, problem.choices.count, options.hidden, options.convolution, lstm)


class _Schedule(NamedTuple):
    """The sizes that suit a model and a network, where the options give none."""

    updates: int  # in a run of the default length
    spacing: int  # environment steps to an update in such a run. Fresh samples average out noise, but cost time
    spacings: tuple[int, int]  # the least and the most under another budget


def _schedule(problem: Problem, shape: Shape) -> _Schedule:
    population = problem.population
    width = population.simulator.width
    if population.agent_count > 1:
        updates = int(np.clip(_AGENTS_UPDATES // population.learner_count, *_LEARNER_UPDATES))
        return _Schedule(updates, int(np.clip(2048 // width, 1, 32)), (1, 256))
    if shape.lstm:
        return _Schedule(_RECURRENT_UPDATES, 64, (16, 64))
    if isinstance(shape, GraphShape):
        return _Schedule(_GRAPH_UPDATES, 32, (8, 32))
    cost = max(shape.weight_count / 16_000, width / 64)
    spacing = 64 if cost > 2 else 128 if cost > 1 else 256
    return _Schedule(_UPDATES, spacing, (8, spacing))


def default_steps(problem: Problem, options: DQNOptions, shape: Shape) -> int:
    """It follows from the sizes alone, never from a clock, so results repeat."""
    updates, spacing, _ = _schedule(problem, shape)
    is_costly = shape.actions > _MANY_PAYOFFS and _looks_ahead(problem, options, shape.lstm)
    return options.steps or updates * (options.train_every or (_COSTLY_SPACING if is_costly else spacing))


def _replay_steps(problem: Problem, options: DQNOptions, shape: Shape, steps: int) -> int:
    if problem.population.agent_count > 1:
        return max(1000, int(_AGENTS_REPLAY_SHARE * steps))
    most = _PAYOFFS_KEPT // shape.actions if _looks_ahead(problem, options, shape.lstm) else np.inf
    return int(min(max(steps // 2, 50_000), 2_000_000, most))


def _capacity(population: Population, steps: int) -> int:
    """Of each member's replay, for the samples of this many steps."""
    most = max(1000, _AGENTS_REPLAY // population.learner_count) if population.agent_count > 1 else steps
    return min(steps * int(np.bincount(population.learners).max()), most)


def dqn_settings(
    problem: Problem, options: DQNOptions, shape: Shape, steps: int | None, sequence: int = 1
) -> DQNSettings:
    options = options.fitted_to_agents(problem)
    if problem.population.agent_count > 1:
        options = replace(options, backtrack=0.0, report_best=False)
    if options.bridge:  # a cut-off may shorten a sample of several steps, which would then lose too little centre
        options = replace(options, centre=False)
    steps = steps or default_steps(problem, options, shape)
    updates, _, spacings = _schedule(problem, shape)
    train_every = options.train_every or int(np.clip(steps // updates, *spacings))
    is_stationary = _is_stationary(problem, options)
    discount = 0.999 if centres_rewards(problem.model, options, is_stationary) else 0.99
    discount = _DISCOUNT_OF_HEADS if has_branches(problem, options) else discount
    shared = shared_settings(problem, options, steps, is_stationary, discount, options.is_extended, options.carry_on)
    steps = shared.steps
    replay = options.replay or _replay_steps(problem, options, shape, steps)
    wanted_envs = max(min(steps // (_EPISODES_IN_A_LANE * shared.episode_length), 2 * train_every), 32)
    usual_envs = 1 if options.carry_on else min(wanted_envs, steps // 250, replay // max(16, 4 * sequence))
    envs = max(1, min(options.envs or usual_envs, steps // (2 * sequence)))  # or the warm-up would take all the steps
    shared = replace(
        shared,
        steps=steps - steps % envs,
        envs=envs,
        bridges=bool(options.bridge),
        backtrack=options.backtrack,
        reports_best=is_a_search(problem.model) if options.report_best is None else options.report_best,
    )
    least_batch = (256 if shape.lstm else 128) // (2 if isinstance(shape, GraphShape) else 1)
    # A graph network's memory is far larger than the rest of a sample, so it is kept only where it will be read.
    keeps_memory = not isinstance(shape, GraphShape) or getattr(options, "stored_memory", False)
    return DQNSettings(
        **vars(shared),
        warmup=max(options.warmup or min(max(steps // 64, 1000), 20_000, steps // 4), envs * sequence),
        batch=options.batch or min(max(2 * train_every, least_batch), 512),
        train_every=train_every,
        target_every=options.target_every or train_every * (_UPDATES_TO_A_COPY if options.is_extended else 50),
        replay=_capacity(problem.population, envs * max(min(replay, steps) // envs, sequence)),
        sequence=sequence,
        kept_memory=shape.memory_size * keeps_memory,
        gap_gain=_GAP_GAIN * options.is_extended if options.gap_gain is None else options.gap_gain,
    )
