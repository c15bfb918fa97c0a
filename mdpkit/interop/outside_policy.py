"""Lets the evaluator score a policy that was learned elsewhere, on the values of an exported environment."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from mdpkit.codegen.numpy_backend import Batch
from mdpkit.errors import UsageError
from mdpkit.interop.spaces import Actions, ListedActions
from mdpkit.runtime.batches import lanes_of
from mdpkit.runtime.policies import DeterministicPolicy, Policy

Chooser = Callable[[np.ndarray, np.ndarray | None], Any]
_CHECKED_CHOICES = 5000


def _chooser(agent: Any, is_random: bool) -> Chooser:
    if not hasattr(agent, "predict"):
        if not callable(agent):
            raise UsageError("a policy is a function of (observations, masks), or has Stable-Baselines3's `predict`")
        return agent
    if "action_masks" in inspect.signature(agent.predict).parameters:
        return lambda seen, masks: agent.predict(seen, deterministic=not is_random, action_masks=masks)[0]
    return lambda seen, _: agent.predict(seen, deterministic=not is_random)[0]


class _Simulated(Policy):
    def __init__(self, choose: Chooser, observe: Any, actions: Actions) -> None:
        self._choose = choose
        self._observe = observe
        self._actions = actions

    def act(self, states: Batch, generator: np.random.Generator) -> Batch:
        masks = self._actions.masks(states, np.zeros(lanes_of(states), bool))
        chosen = self._actions.checked(self._choose(self._observe(states), masks), lanes_of(states))
        return self._actions.taken(states, chosen, masks, generator)[0]


class _Listed(DeterministicPolicy):
    def __init__(self, choose: Chooser, observe: Any, actions: ListedActions) -> None:
        self._choose = choose
        self._observe = observe
        self._own = actions
        self.actions = actions.listed
        self.reads_time = observe.reads_time
        self._unchecked = _CHECKED_CHOICES

    def best(self, states: Batch, allowed: np.ndarray) -> np.ndarray:
        seen = self._observe(states)
        masks = np.ascontiguousarray(allowed.T)
        lanes = lanes_of(states)
        shown = masks | ~masks.any(axis=1, keepdims=True)  # a terminal state allows everything, as in the environment
        chosen = self._own.checked(self._choose(seen, shown), lanes)
        # One draw of a random policy would be scored as if it were the policy, and the value called exact.
        if self._unchecked > 0 and (self._own.checked(self._choose(seen, shown), lanes) != chosen).any():
            raise UsageError("this policy chose differently in the same state; pass is_random=True")
        self._unchecked -= lanes
        return self._own.numbers(chosen, masks)


def outside_policy(agent: Any, is_random: bool, observe: Any, actions: Actions) -> Policy:
    choose = _chooser(agent, is_random)
    if isinstance(actions, ListedActions) and not is_random:
        return _Listed(choose, observe, actions)
    return _Simulated(choose, observe, actions)
