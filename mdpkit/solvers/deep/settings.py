"""The options of the deep learners, and the rules that fill in those left on `auto`."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mdpkit.evaluation.problem import Problem
from mdpkit.ir.model import TIME, Model, Objective
from mdpkit.runtime.encoding import observed_features
from mdpkit.solvers.base import option
from mdpkit.solvers.deep.best import is_a_search
from mdpkit.solvers.deep.inputs import Inputs
from mdpkit.solvers.deep.policy import Shape

_UPDATES, _RECURRENT_UPDATES = 20_000, 6_000  # in a run of the default length
_UPDATES_TO_A_COPY = 10  # each copy carries the values back by only one step
_EPISODES_IN_A_LANE = 16
_SHORT_HORIZON = 200
_EXPLORING_SHARE = 0.3  # of the run, over which ε falls
_LAST_EPSILONS = 0.01, 0.8
_GAP_GAIN = 0.5
_BACKTRACKING_SHARE = 0.5
_FIRST_RATE = 2e-3
_RISING_UPDATES = 50
_TRIAL_SHARE = 0.1
_TRIAL_LANES = (8, 1024)
SNAPSHOTS = tuple(tenth / 10 for tenth in range(1, 11))  # shares of a run, after which a policy is kept for the trial


@dataclass(frozen=True, kw_only=True)
class DeepOptions:
    double: bool = option(False, "the network picks the next action, and its target copy values it")
    hidden: tuple[int, ...] = option((64, 64), "the widths of the dense ReLU layers", least=1, most=8192)
    convolution: int = option(0, "channels of a convolution over the inputs, 3 wide; 0 for none", least=0, most=512)
    one_hot: int = option(64, "a number with at most this many values is given one-hot too", least=0, most=4096)
    dueling: bool | None = option(None, "add an output that all actions share, and one for each value of each part")
    gap_gain: float | None = option(None, "advantage learning: gaps widen by 1 / (1 - this)", least=0, most=0.99)

    batch: int | None = option(None, "samples in an update", least=1, most=1 << 16)
    train_every: int | None = option(None, "environment steps to an update", least=1)
    target_every: int | None = option(None, "environment steps to a copy into the target network", least=1)
    replay: int | None = option(None, "samples kept; auto is half of the steps", least=1)
    warmup: int | None = option(None, "random steps before the first update", least=1)
    learning_rate: float | None = option(None, "a constant step size for Adam; auto falls to 0", above=0, most=1)
    discount: float | None = option(None, "the discount to learn with; auto is the objective's", least=0, most=1)
    stationary: bool | None = option(None, "ignore a horizon that no formula reads; auto does so past 200 steps")

    epsilon: float | None = option(None, "ε at the start; given alone, it stays fixed", least=0, most=1)
    epsilon_end: float | None = option(None, "the lowest ε", least=0, most=1)
    epsilon_decay: float | None = option(None, "multiplies ε after each episode", above=0, most=1)
    top_k: int = option(1, "while learning, the greedy step picks at random among this many best actions", least=1)
    backtrack: float | None = option(None, "the share of lanes that return to their best state", least=0, most=1)

    envs: int | None = option(None, "environments that each seed steps side by side", least=1, most=1 << 16)
    episode_length: int | None = option(None, "steps after which an episode is cut off", least=1)
    steps: int | None = option(None, "the budget of environment steps, unless `--steps` gives one", least=1, most=1e15)
    trial: float | None = option(None, "the share of the steps that picks among ten snapshots", least=0, most=0.5)
    report_best: bool | None = option(None, "report the state reached with the best payoff; auto if no step is random")
    carry_on: bool = option(False, "agents: learn in one unbroken run, and evaluate from the state in which it ends")
    bridge: bool | None = option(
        None, "agents: credit an action with the passive steps after it; auto does so if the step size falls"
    )
    checkpoints: int = option(10, "points on the learning curve", least=0, most=1000)
    device: str = option("cpu", "`cpu`, `cuda` or `cuda:N`")
    threads: int = option(1, "threads for torch; small networks are fastest on one", least=1, most=256)
    memory: float = option(4.0, "gigabytes that the replay and the networks may take", above=0)


@dataclass(frozen=True, kw_only=True)
class TransferOptions(DeepOptions):
    source: str | None = option(None, "the folder of a saved run, whose network is the offline one")
    source_params: str | None = option(None, "train the offline network first, under these params: `a=1, b=2 mW`")
    offline_share: float = option(0.5, "the share of the steps that such training takes", least=0.01, most=0.99)
    weights: bool = option(True, "the offline weights start the online network")
    samples: bool = option(True, "the offline samples start the replay")
    imitation: bool = option(True, "pull the Boltzmann policy toward the offline one, until that error settles")
    imitation_weight: float = option(1.0, "the strength of that pull", above=0)
    temperature: float | None = option(None, "of both policies; auto is the offline network's mean gap", above=0)


@dataclass(frozen=True)
class Plan:
    """The options with every `auto` filled in. Counts are for one seed."""

    options: DeepOptions
    steps: int  # of learning
    trial_lanes: int  # episodes for each snapshot in the trial; 0 for no trial
    trial_length: int
    envs: int
    warmup: int
    batch: int
    train_every: int
    target_every: int
    replay: int
    discount: float
    is_centred: bool  # in a task without an end, the mean payoff is taken out of the targets
    episode_length: int
    sequence: int  # steps that a sample runs over; 1 without memory
    first_epsilon: float
    is_dueling: bool
    gap_gain: float
    backtrack: float

    @cached_property
    def backtracking_lanes(self) -> np.ndarray:
        """Flags, spread evenly over the lanes."""
        return np.diff(np.floor(np.arange(self.envs + 1) * self.backtrack)) > 0

    @cached_property
    def _last_epsilons(self) -> np.ndarray:
        """Some lanes go on exploring widely, while others reach the states that only a good policy does."""
        spread = np.geomspace(*_LAST_EPSILONS, 2 * self.envs + 1)[1::2]
        return np.where(self.backtracking_lanes, _LAST_EPSILONS[1], spread)

    def epsilon_at(self, steps: int, episodes: float) -> float | np.ndarray:
        options = self.options
        first = self.first_epsilon
        if options.epsilon_decay:
            return max(options.epsilon_end or 0.0, first * options.epsilon_decay**episodes)
        given = options.epsilon if options.epsilon_end is None else options.epsilon_end
        last = self._last_epsilons if given is None else given
        return last + (first - last) * max(0.0, 1 - steps / self.steps / _EXPLORING_SHARE)

    def rate_at(self, steps: int) -> float:
        """It rises while Adam knows little, and its fall to 0 averages out the noise of the payoffs."""
        rise = (steps - self.warmup) / self.train_every / _RISING_UPDATES
        fall = 1.5 * (1.001 - steps / self.steps)
        return self.options.learning_rate or _FIRST_RATE * min(1.0, rise, fall)


def _ignores_time(model: Model, options: DeepOptions) -> bool:
    """Over a long horizon the time left would be most of what a value says, and seldom changes a choice."""
    horizon = model.objective.horizon
    if (
        horizon is None
        or horizon == 1
        or model.reads_time
        or any(model.time in o.node.inputs for o in model.observations)
    ):
        return False
    return horizon > _SHORT_HORIZON if options.stationary is None else options.stationary


def network_for(problem: Problem, options: DeepOptions, lstm: int = 0) -> tuple[Inputs, Shape]:
    is_timeless = _ignores_time(problem.model, options)
    features = [own for own in observed_features(problem.model) if not (is_timeless and own.name == TIME)]
    inputs = Inputs(problem.model, features, options.one_hot)
    return inputs, Shape(inputs.size, problem.actions.count, options.hidden, options.convolution, lstm)


def _discount(objective: Objective, has_horizon: bool, is_endless: bool) -> float:
    """Without a discount, errors would build up over a long episode, and a free loop would tie with its way out."""
    if objective.discount < 1:
        return objective.discount
    if has_horizon and objective.horizon:
        return 1.0 if objective.horizon <= _SHORT_HORIZON else 1 - 1 / objective.horizon
    return 0.999 if is_endless else 0.99


def _full_length(objective: Objective) -> int:
    """Steps after which an episode has ended, or has little left to show."""
    reach = 3 / (1 - objective.discount) if objective.discount < 1 else math.inf
    return objective.horizon or int(min(max(reach, 20), 1000))


def _widest_step(problem: Problem, shape: Shape) -> int:
    """The steps to an update in a long run. Fresh samples average out noise, as far as their cost allows."""
    cost = max(shape.weights / 16_000, problem.simulator.width / 64)
    return 64 if shape.lstm or cost > 2 else 128 if cost > 1 else 256


def default_steps(problem: Problem, options: DeepOptions, shape: Shape) -> int:
    """It follows from the sizes alone, never from a clock, so results repeat."""
    updates = _RECURRENT_UPDATES if shape.lstm else _UPDATES
    return options.steps or updates * (options.train_every or _widest_step(problem, shape))


def plan_for(problem: Problem, options: DeepOptions, shape: Shape, steps: int | None, sequence: int = 1) -> Plan:
    """With a step size of the user's, the learner is the textbook's: the aids that go with ours are off."""
    model = problem.model
    objective = problem.model.objective
    steps = steps or default_steps(problem, options, shape)
    length = _full_length(objective)
    is_timeless = _ignores_time(model, options)
    episode_length = options.episode_length or length
    if is_timeless:  # the horizon is then a cut-off, and the last state that can be acted in keeps its value
        episode_length = min(episode_length, length - 1)
    has_horizon = objective.horizon is not None and not is_timeless
    is_endless = not (model.terminals or has_horizon)
    is_search = is_a_search(model) and not (model.terminals or model.observations or shape.lstm)
    has_aids = options.learning_rate is None
    # A small budget is replayed more often, so that it still gets enough updates.
    spacing = steps // (_RECURRENT_UPDATES if shape.lstm else _UPDATES)
    train_every = options.train_every or min(max(spacing, 16 if shape.lstm else 8), _widest_step(problem, shape))

    share = _TRIAL_SHARE * has_aids if options.trial is None else options.trial
    trial_lanes = min(int(share * steps) // (len(SNAPSHOTS) * length), _TRIAL_LANES[1])
    trial_lanes *= trial_lanes >= _TRIAL_LANES[0]
    steps -= trial_lanes * len(SNAPSHOTS) * length

    replay = options.replay or min(max(steps // 2, 50_000), 2_000_000)
    roomy = min(steps // (_EPISODES_IN_A_LANE * episode_length), 2 * train_every)
    envs = options.envs or min(max(roomy, 32), steps // 250, replay // max(16, 4 * sequence))
    envs = max(1, min(envs, steps // (2 * sequence)))  # or the warm-up would take the whole budget
    return Plan(
        options,
        steps=steps - steps % envs,
        trial_lanes=trial_lanes,
        trial_length=length,
        envs=envs,
        warmup=max(options.warmup or min(max(steps // 64, 1000), 20_000, steps // 4), envs * sequence),
        batch=options.batch or min(max(2 * train_every, 256 if shape.lstm else 128), 512),
        train_every=train_every,
        target_every=options.target_every or train_every * (_UPDATES_TO_A_COPY if has_aids else 50),
        replay=envs * max(min(replay, steps) // envs, sequence),
        discount=_discount(objective, has_horizon, is_endless) if options.discount is None else options.discount,
        is_centred=is_endless,
        episode_length=episode_length,
        sequence=sequence,
        first_epsilon=1.0 if options.epsilon is None else options.epsilon,
        is_dueling=has_aids if options.dueling is None else options.dueling,
        gap_gain=_GAP_GAIN * has_aids if options.gap_gain is None else options.gap_gain,
        backtrack=_BACKTRACKING_SHARE * (has_aids and is_search) if options.backtrack is None else options.backtrack,
    )
