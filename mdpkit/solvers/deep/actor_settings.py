"""The options of the actor-critic learners, and the rules that fill in those left on `auto`."""

from dataclasses import dataclass, replace

import numpy as np

from mdpkit.errors import Unsuited
from mdpkit.evaluation.problem import Problem
from mdpkit.ir.jumps import moves_the_state
from mdpkit.ir.model import TIME, Model
from mdpkit.ir.types import FiniteSet, Interval
from mdpkit.runtime.action_shapes import jumping_ends, periodic_actions
from mdpkit.runtime.encoding import observed_features, state_features
from mdpkit.runtime.population import Population
from mdpkit.runtime.scaled_actions import Columns, ScaledActions
from mdpkit.runtime.spaces import ActionSpace, ObservationSpace
from mdpkit.solvers.base import option
from mdpkit.solvers.deep.networks.graph.inputs import GraphInputs, picks_arrays
from mdpkit.solvers.deep.networks.inputs import Inputs
from mdpkit.solvers.deep.networks.layers import Activation
from mdpkit.solvers.deep.settings import (
    SHORT_HORIZON,
    DeepSettings,
    NetworkOptions,
    ignores_time,
    inputs_for,
    shared_settings,
)

_FEW_ACTIONS = 64  # up to which one head with a mask serves all of an agent's finite actions
_LONG_DISCOUNT = 0.99
_SHORTEST_CUT_OFF = 20  # a horizon that the learner cannot see is taken as a cut-off if it is longer
_UNSATURATE = "pull back outputs that squashing leaves flat"


@dataclass(frozen=True, kw_only=True)
class ActorOptions(NetworkOptions):
    hidden: tuple[int, ...] | None = option(None, "the widths of the actor's layers", least=1, most=8192)
    critic_hidden: tuple[int, ...] | None = option(None, "those of the critic; auto is `hidden`", least=1, most=8192)
    activation: Activation = option("silu", "of the hidden layers")
    critic_learning_rate: float | None = option(None, "auto is `learning_rate`", above=0, most=1)
    central: bool = option(False, "the critic sees the whole state, and a Q critic the other agents' actions too")
    myopic: bool | None = option(None, "learn with a discount of 0 if no action affects a later step")
    directions: bool | None = option(None, "give an angle over a full turn as a direction in the plane")
    ends: bool | None = option(None, "a real can be exactly at an end of its range; auto if the step jumps there")


@dataclass(frozen=True, kw_only=True)
class StochasticOptions(ActorOptions):
    stochastic: bool | None = option(None, "return the random policy, or else its mode; auto takes the better")


@dataclass(frozen=True, kw_only=True)
class OnPolicyOptions(ActorOptions):
    entropy: float | None = option(None, "a fixed weight of the entropy bonus", least=0, unset="none")
    anneal_entropy: bool | None = option(None, "without an `entropy`, add a small bonus that falls to 0")
    spread: float = option(0.6, "the first standard deviation of the noise, before squashing", above=0, most=2.5)
    clip_gradient: bool | None = option(None, "cut the actor's gradient to the length `max_gradient`")
    max_gradient: float = option(1.0, "that length; 0 for none", least=0)


@dataclass(frozen=True, kw_only=True)
class RolloutOptions(OnPolicyOptions):
    rollout: int | None = option(None, "steps of each environment between updates", least=1, most=1 << 16)
    gae_lambda: float = option(0.8, "λ of the returns and the advantages", least=0, most=1)


@dataclass(frozen=True, kw_only=True)
class PPOOptions(StochasticOptions, RolloutOptions):
    clip: float = option(0.2, "how far from 1 a ratio of probabilities may count", above=0)
    epochs: int | None = option(None, "passes over each rollout", least=1, most=1000)
    standardise: bool | None = option(None, "give each rollout's advantages the mean 0 and the deviation 1")
    unclipped_values: bool | None = option(True, "false applies `clip` to the critic's change of each value too")


@dataclass(frozen=True, kw_only=True)
class PathwiseOptions(RolloutOptions):
    score_function: bool | None = option(None, "use it for a jump, and for a draw that passes no gradient on")
    online_critic: bool = option(False, "take values from the critic itself, and not from a target network")


@dataclass(frozen=True, kw_only=True)
class UnfoldedOptions(PathwiseOptions):
    unsaturate: bool | None = option(None, _UNSATURATE)


@dataclass(frozen=True, kw_only=True)
class VineOptions(OnPolicyOptions):
    branches: int = option(7, "changed actions that are tried in each state", least=1, most=4096)
    trust_region: float = option(0.01, "the greatest KL divergence of a round's step, for each element", above=0)
    depth: int = option(6, "the most steps of a branch, after which the critic values the rest", least=1, most=1 << 16)
    unsaturate: bool | None = option(None, _UNSATURATE)


@dataclass(frozen=True, kw_only=True)
class OffPolicyOptions(ActorOptions):
    train_every: int | None = option(None, "environment steps to an update", least=1)
    replay: int | None = option(None, "steps kept", least=1)
    warmup: int | None = option(None, "random steps before the first update", least=1)
    tau: float = option(0.05, "the share of the way that the target networks move at each update", above=0, most=1)
    critics: int = option(2, "Q networks, of which the least counts", least=1, most=16)
    policy_delay: int = option(1, "updates of the critics to one of the actor", least=1)
    critic_lead: bool | None = option(None, "the actor's step size rises from 0 over the first 300 updates")


@dataclass(frozen=True, kw_only=True)
class SACOptions(StochasticOptions, OffPolicyOptions):
    temperature: float | None = option(
        None, "a fixed weight of the entropy, in the payoff's units", least=0, unset="tuned"
    )
    target_entropy: float | None = option(None, "a fixed target for each real")
    anneal_entropy: bool | None = option(None, "the temperature starts low, and follows targets that fall over the run")
    dueling: bool | None = option(None, "finite actions: the critic has an output that they all share")
    min_of_means: bool = option(False, "finite actions: average each critic over them, and then take the least")


@dataclass(frozen=True, kw_only=True)
class TD3Options(OffPolicyOptions):
    CITED_NOISE = 0.1, 1.0  # the paper's `noise` and `noise_pull`

    noise: float | None = option(None, "the deviation of the exploration, on actions scaled to ±1", least=0)
    anneal_noise: bool = option(False, "without a `noise`, independent noise that falls from 0.4 to 0.05")
    noise_decay: float = option(1.0, "multiplies a given `noise` after each step", above=0, most=1)
    noise_end: float = option(0.0, "the least to which that decay takes it", least=0)
    noise_pull: float | None = option(None, "θ of Ornstein-Uhlenbeck noise; 1 makes it independent", above=0, most=1)
    target_noise: float = option(0.1, "added to the target actor's actions", least=0)
    target_noise_clip: float = option(0.5, "its greatest size", least=0)
    unsaturate: bool = option(False, _UNSATURATE)


def _has_few_actions(population: Population) -> bool:
    bits = np.zeros(population.agent_count)
    for action, elements, agents, _ in population.picks:
        bits[agents] += elements.shape[1] * np.log2(len(action.domain) if isinstance(action.domain, FiniteSet) else 1)
    is_finite = all(isinstance(action.domain, FiniteSet) for action in population.model.actions)
    return is_finite and bits.max() <= np.log2(_FEW_ACTIONS)


def action_space(
    problem: Problem, options: ActorOptions, has_categories: bool, may_list: bool
) -> tuple[ActionSpace, Columns]:
    model = problem.model
    if not model.actions:
        raise Unsuited("this model has no actions to learn; `simulate` finds its value", model.objective.place)
    may_list = may_list and not (options.network == "graph" and picks_arrays(problem))
    if has_categories and may_list and _has_few_actions(problem.population):
        return problem.choices, Columns(0, 0, (problem.choices.count,))
    angles = periodic_actions(model) if options.keeps(options.directions) else []
    space = ScaledActions(problem.population, angles, scores_all=not has_categories)
    reals = [action for action in model.actions if isinstance(action.domain, Interval) and action.name not in angles]
    reals = reals if options.keeps(options.ends) else []
    ends = {action.name: [True, True] if options.ends else jumping_ends(space, action) for action in reals}
    if gates := {name: flags for name, flags in ends.items() if any(flags)}:
        space = ScaledActions(problem.population, angles, not has_categories, gates=gates)
    return space, space.columns


def is_stationary(problem: Problem, options: NetworkOptions) -> bool:
    longest = _SHORTEST_CUT_OFF if problem.population.is_partially_observed else SHORT_HORIZON
    return ignores_time(problem, options, longest)


def actor_critic_inputs(problem: Problem, options: ActorOptions) -> list[Inputs]:
    """The actor's. Then, for a central critic, the state and the observations, which often give it in a better form."""
    own = inputs_for(problem, options, is_stationary(problem, options))
    if not (options.central and problem.population.is_partially_observed):
        return [own]
    model = problem.model
    features = state_features(model, with_time=not is_stationary(problem, options))
    nodes = {feature.node for feature in features}
    seen = [feature for feature in observed_features(model) if feature.node not in nodes and feature.name != TIME]
    whole = ObservationSpace(model, [*features, *seen])
    is_graph = options.network == "graph"
    return [own, GraphInputs(problem, whole, is_central=True) if is_graph else Inputs(whole, options.one_hot)]


def is_myopic(model: Model, options: ActorOptions) -> bool:
    return options.discount is None and options.keeps(options.myopic) and not moves_the_state(model)


def actor_settings(
    problem: Problem, options: ActorOptions, steps: int, envs: int, rollout: int = 1, wants_trial: bool = False
) -> DeepSettings:
    """The steps are rounded down to whole rollouts of all environments, if there is room for one."""
    discount = min(_LONG_DISCOUNT, 1 - 4 / max(problem.model.objective.horizon or np.inf, 40))
    shared = shared_settings(problem, options, steps, is_stationary(problem, options), discount, wants_trial)
    steps = shared.steps
    envs = min(envs, steps)
    return replace(
        shared,
        steps=steps - steps % (envs * rollout if envs * rollout <= steps else envs),
        envs=envs,
        discount=0.0 if is_myopic(problem.model, options) else shared.discount,
        is_staggered=True,
    )
