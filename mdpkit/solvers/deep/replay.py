"""The latest samples of each member of a stack."""

from typing import NamedTuple

import numpy as np


class Samples(NamedTuple):
    """Each is (members, samples, …). A field that is not needed has a last axis of length 0."""

    readings: np.ndarray
    allowed: np.ndarray  # empty where the model allows every action in every state
    actions: np.ndarray
    payoffs: np.ndarray
    next_readings: np.ndarray
    next_allowed: np.ndarray
    goes_on: np.ndarray  # 0 if the episode ended. It is 1 at a cut-off, where the next state keeps its value
    carries: np.ndarray  # 0 if the lane started afresh after this step, for either reason
    memory: np.ndarray  # the network's, before this step

    @property
    def length(self) -> int:
        return self.actions.shape[1]


class Replay:
    RESUMED: tuple[str, ...] = ("size", "_next", "_fields")

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self._next = 0
        self._fields: list[np.ndarray] = []

    def add(self, samples: Samples) -> None:
        if not self._fields:
            self._fields = [np.zeros((len(new), self.capacity, *new.shape[2:]), new.dtype) for new in samples]
        count = min(samples.length, self.capacity)
        end = self._next + count
        places = slice(self._next, end) if end <= self.capacity else np.arange(self._next, end) % self.capacity
        for field, new in zip(self._fields, samples, strict=True):
            field[:, places] = new[:, samples.length - count :]
        self._next, self.size = end % self.capacity, min(self.size + count, self.capacity)

    def _at(self, ages: np.ndarray) -> Samples:
        """`ages` is (members, samples), counted from the oldest."""
        members = len(ages)
        places = (ages + (self._next - self.size)) % self.capacity + self.capacity * np.arange(members)[:, None]
        return Samples(
            *(field.reshape(members * self.capacity, *field.shape[2:]).take(places, axis=0) for field in self._fields)
        )

    def latest(self, count: int) -> Samples:
        return self._at(np.tile(np.arange(max(0, self.size - count), self.size), (len(self._fields[0]), 1)))

    def draw(self, generator: np.random.Generator, count: int, length: int = 1, lanes: int = 1) -> Samples:
        """`count` runs of `length` steps, ordered by step. For runs, every `add` must have held the same `lanes`."""
        members = len(self._fields[0])
        firsts = generator.integers(self.size - (length - 1) * lanes, size=(members, 1, count))
        return self._at((firsts + lanes * np.arange(length)[:, None]).reshape(members, -1))
