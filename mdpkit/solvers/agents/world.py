"""The environments that the agents' networks act in, and a replay in which each learner has its own count."""

import numpy as np

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.evaluation.rollout import live_starts, restarted
from mdpkit.ir.model import TIME
from mdpkit.runtime.team import PASSIVE, Team
from mdpkit.solvers.agents.networks import AgentLayout
from mdpkit.solvers.deep.replay import Replay, Samples
from mdpkit.solvers.deep.settings import Plan


class AgentsWorld:
    """A step gives a sample for every seat, with the action `PASSIVE` where there is nothing to learn from.

    As in the tabular loop, an action stays open for one step, or when bridging until its agent's next decision.
    """

    RESUMED = ("_generator", "states", "readings", "allowed", "earned", "_acts", "_ages", "_open", "_gains", "_fades")

    def __init__(
        self,
        team: Team,
        agent_layout: AgentLayout,
        plan: Plan,
        carries_on: bool,
        bridges: bool,
        generator: np.random.Generator,
    ) -> None:
        self._team = team
        self._agent_layout = agent_layout
        self._plan = plan
        self._generator = generator
        self._carries_on = carries_on
        self._bridges = bridges
        self.earned = 0.0
        self._signs = [team.model.column_signs[team.model.columns_of(term.name).start] for term in team.model.terms]
        self._is_taken = agent_layout.is_taken(plan.envs)
        # The first episodes are of unequal length, so that the lanes do not all start afresh together.
        is_cut = plan.episode_length < (team.model.objective.horizon or np.inf) and not carries_on
        self._ages = np.arange(plan.envs) * plan.episode_length // plan.envs if is_cut else None
        self._enter(live_starts(team.simulator, plan.envs, generator))
        self._open = self.readings, self.allowed, np.full(self._is_taken.shape, PASSIVE)
        self._gains, self._fades = np.zeros((2, *self._is_taken.shape))

    def _enter(self, states: Batch) -> None:
        team = self._team
        agent_layout = self._agent_layout
        self.states = states
        self.readings = agent_layout.readings(states)
        self._acts = agent_layout.seated(team.is_acting(states)) & self._is_taken
        if team.has_masks:
            self.allowed = agent_layout.seated(np.moveaxis(team.allowed(states), 0, 2))
        else:
            self.allowed = np.zeros((*self._acts.shape, 0), bool)

    def _by_seat(self, flags: np.ndarray) -> np.ndarray:
        return np.broadcast_to(np.repeat(flags, self._agent_layout.per_lane), self._acts.shape)

    def step(self, actions: np.ndarray, memory: np.ndarray) -> Samples:
        team = self._team
        simulator = self._team.simulator
        generator = self._generator
        acts = self._acts
        now = self.readings, self.allowed, actions
        readings, allowed, taken = (
            np.where(acts[..., None] if new.ndim == 3 else acts, new, old)
            for new, old in zip(now, self._open, strict=True)
        )
        choices = self._agent_layout.unseated(np.where(acts, actions, PASSIVE))
        step = simulator.step(self.states, team.actions(self.states, choices, generator), generator)
        self.earned += sum(sign * own.sum() for sign, own in zip(self._signs, step.terms, strict=False) if sign)
        self._fades = np.where(acts, 1.0, self._fades * self._plan.discount)
        self._gains = np.where(acts, 0.0, self._gains) + self._fades * self._agent_layout.seated(step.terms[-1])
        if self._carries_on and (horizon := team.model.objective.horizon):
            step.states[TIME] %= horizon
        is_last = ended = simulator.has_ended(step.states)
        # A terminal state is never read, since its views may have no value. Its successor's stand in, unused.
        self._enter(restarted(simulator, step.states, ended, generator))
        following = (self.readings, self.allowed)
        decides = self._acts
        if self._ages is not None:
            self._ages += 1
            is_cut = (self._ages >= self._plan.episode_length) & ~ended
            if is_cut.any():
                self._enter(restarted(simulator, self.states, is_cut, generator))
            is_last = ended | is_cut
            self._ages[is_last] = 0
        closes = decides | self._by_seat(is_last) | (not self._bridges)
        self._open = readings, allowed, np.where(closes, PASSIVE, taken)
        goes_on, carries = (
            own.astype(np.float32) for own in (self._fades * self._by_seat(~ended), self._by_seat(~is_last))
        )
        return Samples(
            readings, allowed, np.where(closes, taken, PASSIVE), self._gains, *following, goes_on, carries, memory
        )


class UnevenReplay(Replay):
    """A learner with no sample yet draws a blank one, which has no payoff and so teaches nothing."""

    RESUMED = (*Replay.RESUMED, "counts")

    def __init__(self, capacity: int, members: int) -> None:
        super().__init__(capacity)
        self.counts = np.zeros(members, np.int64)
        self._members = np.arange(members)[:, None]

    def add(self, samples: Samples) -> None:
        if not self._fields:
            self._fields = [np.zeros((len(new), self.capacity, *new.shape[2:]), new.dtype) for new in samples]
            blank = Samples(*self._fields)
            blank.allowed[:, 0] = blank.next_allowed[:, 0] = True
        is_kept = samples.actions != PASSIVE
        members, seats = np.nonzero(is_kept)
        places = (self.counts[members] + is_kept.cumsum(axis=1)[members, seats] - 1) % self.capacity
        for field, new in zip(self._fields, samples, strict=True):
            field[members, places] = new[members, seats]
        self.counts += is_kept.sum(axis=1)

    def draw(self, generator: np.random.Generator, count: int, length: int = 1, lanes: int = 1) -> Samples:
        places = generator.integers(self.counts.clip(1, self.capacity)[:, None], size=(len(self.counts), count))
        return Samples(*(field[self._members, places] for field in self._fields))
