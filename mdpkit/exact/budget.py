"""How large a model's tables may grow."""

from dataclasses import dataclass

import numpy as np

from mdpkit.errors import Unsuited

DEFAULT_MEMORY = 6e9  # for an exact solver
REFERENCE_MEMORY = 1e9  # for the optimum beside a learner, and for evaluating a policy exactly
_BYTES_FOR_A_STATE = 200
_BYTES_FOR_A_FACTORED_STATE = 130
_BYTES_FOR_A_PAIR = 120
_BYTES_FOR_AN_ENTRY = 48  # at the peak of building; 12 stay


class TooLarge(Unsuited):
    """The tables do not fit their budget."""


class TooManyEntries(Unsuited):
    """No budget would help."""


def as_int32(positions: np.ndarray) -> np.ndarray:
    """Row pointers or state numbers, in the type that the compiled loops take."""
    most = np.iinfo(np.int32).max
    if positions.dtype != np.int32 and positions.max(initial=0) > most:
        raise TooManyEntries(f"a sparse table would have more than {most:,} entries")
    return positions.astype(np.int32, copy=False)


def sparse_bytes(states: float = 0, pairs: float = 0, entries: float = 0) -> float:
    return states * _BYTES_FOR_A_STATE + pairs * _BYTES_FOR_A_PAIR + entries * _BYTES_FOR_AN_ENTRY


def factored_bytes(states: float) -> float:
    return states * _BYTES_FOR_A_FACTORED_STATE


@dataclass
class Budget:
    limit: float  # bytes
    spent: float = 0

    @property
    def work(self) -> float:
        """How many values may be computed on the way; about 3 s of work for each gigabyte."""
        return 0.2 * self.limit

    def has_room(self, **sizes: float) -> bool:
        return self.spent + sparse_bytes(**sizes) <= self.limit

    def spend(self, states: float = 0, pairs: float = 0, entries: float = 0) -> None:
        if not self.has_room(states=states, pairs=pairs, entries=entries):
            raise TooLarge(f"its sparse tables need more than {self.limit / 1e9:.2g} GB")
        self.spent += sparse_bytes(states, pairs, entries)
