"""What generated NumPy code calls. The last axis of every value runs over the batch, or has length 1."""

from typing import Any

import numpy as np

from mdpkit.ir.types import TOLERANCE

_REDUCERS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "any": np.logical_or,
    "all": np.logical_and,
}


def gather(array: np.ndarray, position: np.ndarray) -> np.ndarray:
    if position.ndim == 0 or position.shape[-1] == 1:
        return array.take(position[..., 0] if position.ndim else position, axis=0)
    if array.shape[1] == 1:
        return array[:, 0].take(position)
    return array[position, np.arange(array.shape[1])]


def spread(value: Any, lengths: tuple[int, ...], rank: int) -> np.ndarray:
    """The value with `rank` axes, of which the first are stretched to `lengths`."""
    if value.ndim == rank and value.shape[: len(lengths)] == lengths:  # as usual; broadcasting is slow to call
        return value
    shape = (1,) * (rank - value.ndim) + value.shape
    return np.broadcast_to(value, (*lengths, *shape[len(lengths) :]))


def store(value: Any, lengths: tuple[int, ...]) -> np.ndarray:
    full = spread(value, lengths, len(lengths) + 1)
    return full.reshape(-1, full.shape[-1]) if lengths[1:] else full


def reduce(operation: str, value: Any, keep: Any, start: Any, lengths: tuple[int, ...], rank: int) -> np.ndarray:
    kept = spread(value if keep is np.True_ else np.where(keep, value, start), lengths, rank)
    return _REDUCERS[operation].reduce(kept, axis=tuple(range(len(lengths))), initial=start)


def first_best(operation: str, value: Any, keep: Any, start: Any, lengths: tuple[int, ...], rank: int) -> np.ndarray:
    best = reduce(operation.removeprefix("arg"), value, keep, start, lengths, rank)
    is_best = value == best
    if best.dtype.kind == "f":
        is_best |= np.isfinite(best) & (np.abs(value - best) <= TOLERANCE * np.abs(best))
    return spread(is_best & keep, lengths, rank).argmax(axis=0)
