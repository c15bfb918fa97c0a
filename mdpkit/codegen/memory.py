"""The two flat arrays, of integers and of reals, in which numba code keeps everything that it reads and writes."""

from dataclasses import dataclass

import numpy as np

from mdpkit.codegen.scalar_ops import RANDOM_STATE
from mdpkit.ir.types import Kind, Scalar


@dataclass(frozen=True)
class Cell:
    """A run of slots. `first` is code: a number, or a read of the slot that holds the number."""

    kind: Kind
    first: str
    size: int

    @property
    def bank(self) -> str:
        return "reals" if self.kind is Kind.REAL else "ints"

    def at(self, position: str = "") -> str:
        return f"{self.bank}[uint64({self.first} + {position})]" if position else f"{self.bank}[{self.first}]"

    def read(self, position: str = "") -> str:
        return f"({self.at(position)} != 0)" if self.kind is Kind.BOOL else self.at(position)

    def view(self, ints: np.ndarray, reals: np.ndarray) -> np.ndarray:
        return (reals if self.kind is Kind.REAL else ints)[int(self.first) : int(self.first) + self.size]


class Memory:
    """Param values live here and not in the code, so a change of value compiles nothing."""

    def __init__(self) -> None:
        self._sizes = {"ints": RANDOM_STATE + 1, "reals": 0}
        self._constants: list[tuple[Cell, Scalar]] = []
        self._tables: list[tuple[Cell, np.ndarray]] = []

    def reserve(self, kind: Kind, size: int = 1) -> Cell:
        bank = Cell(kind, "", size).bank
        self._sizes[bank] += size
        return Cell(kind, str(self._sizes[bank] - size), size)

    def constant(self, kind: Kind, value: Scalar) -> Cell:
        self._constants.append((self.reserve(kind), value))
        return self._constants[-1][0]

    def table(self, kind: Kind, values: np.ndarray) -> Cell:
        """Tables go last, behind a pointer, so that their sizes do not move anything else."""
        self._tables.append((self.reserve(Kind.INT), values))
        return Cell(kind, self._tables[-1][0].at(), len(values))

    def allocate(self) -> tuple[np.ndarray, np.ndarray]:
        ints = [np.zeros(self._sizes["ints"], np.int64)]
        reals = [np.zeros(self._sizes["reals"])]
        for cell, value in self._constants:
            cell.view(ints[0], reals[0])[:] = value
        for pointer, values in self._tables:
            parts = reals if values.dtype.kind == "f" else ints
            pointer.view(ints[0], reals[0])[:] = sum(map(len, parts))
            parts.append(values)
        return np.concatenate(ints), np.concatenate(reals)
