"""The agents' networks as a policy. They are stacked arrays, one member for each learner, and run without torch."""

from dataclasses import replace

import numpy as np

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.ir.agents import by_group
from mdpkit.ir.model import TIME
from mdpkit.ir.nodes import Input
from mdpkit.ir.types import FiniteSet
from mdpkit.runtime.agent_policies import AgentsPolicy
from mdpkit.runtime.batches import lanes_of
from mdpkit.runtime.observation_index import own_feature
from mdpkit.runtime.policies import best_allowed
from mdpkit.runtime.team import Team
from mdpkit.solvers.deep.inputs import Inputs, Scaling
from mdpkit.solvers.deep.policy import QFunction


class AgentLayout:
    """Lays the agents out as a stack wants them: (learners, seats), with a seat for each agent in each lane.

    All networks have one shape, so each takes the views of every block, and those of other blocks stay constant.
    """

    def __init__(self, team: Team, one_hot: int) -> None:
        self._team = team
        seats = by_group(team.learners, team.learner_count)
        self._agents = np.maximum(seats, 0)
        self._is_taken = seats >= 0
        self.per_lane = seats.shape[1]
        self._views = [
            (span, view) for block, span in zip(team.blocks, team.spans, strict=True) for view in block.views
        ]
        features = []
        for block in team.blocks:
            for own in map(own_feature, block.views):
                name = f"{block.name}: {own.name}"
                features.append(replace(own, name=name, node=Input(name, "cut", own.domain, own.node.axes)))
        self.inputs = Inputs(team.model, features, one_hot)

    def seated(self, values: np.ndarray) -> np.ndarray:
        """From (agents, lanes, …) to (learners, seats, …). A spare seat repeats the first agent."""
        own = values[self._agents].swapaxes(1, 2)
        return own.reshape(len(own), values.shape[1] * self.per_lane, *values.shape[2:])

    def is_taken(self, lanes: int) -> np.ndarray:
        return np.tile(self._is_taken, lanes)

    def unseated(self, values: np.ndarray) -> np.ndarray:
        """From (learners, seats) to (agents, lanes)."""
        own = values.reshape(len(values), -1, self.per_lane).swapaxes(1, 2)
        by_agent = np.empty((self._team.count, own.shape[2]), values.dtype)
        by_agent[self._agents[self._is_taken]] = own[self._is_taken]
        return by_agent

    def readings(self, states: Batch) -> np.ndarray:
        """As (learners, seats, reading size)."""
        agents = self._team.count
        lanes = lanes_of(states)
        batch = {TIME: np.zeros(agents * lanes, np.int64)}
        for feature, (span, view), seen in zip(self.inputs.features, self._views, self._team.seen(states), strict=True):
            filler = view.domain.members[0] if isinstance(view.domain, FiniteSet) else 0
            values = np.full((seen.shape[1], agents, lanes), filler, seen.dtype)
            values[:, span] = seen.swapaxes(0, 1)
            batch[feature.name] = values.reshape(-1, agents * lanes) if feature.node.axes else values.ravel()
        return self.seated(self.inputs.read(batch).reshape(agents, lanes, self.inputs.reading_size))


class AgentNetworks(AgentsPolicy):
    """Each of `q`'s arrays has a first axis over the learners."""

    def __init__(self, team: Team, agent_layout: AgentLayout, q: QFunction) -> None:
        self.team = team
        self.agent_layout = agent_layout
        self.q = q
        self._scaling = Scaling(*(q.arrays[name] for name in Scaling._fields))

    def best(self, states: Batch) -> np.ndarray:
        agent_layout = self.agent_layout
        outputs = self.q.layer(
            "head", self.q.hidden(agent_layout.inputs.encode(agent_layout.readings(states), self._scaling))
        )
        if not self.team.has_masks:
            return agent_layout.unseated(outputs.argmax(axis=2))
        allowed = agent_layout.seated(np.moveaxis(self.team.allowed(states), 0, 2))
        return agent_layout.unseated(best_allowed(np.moveaxis(outputs, 2, 0), np.moveaxis(allowed, 2, 0)))
