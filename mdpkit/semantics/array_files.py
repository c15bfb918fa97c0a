"""`load`: an array that NumPy or MATLAB has saved."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from mdpkit._support import limits
from mdpkit.errors import ModelError, Place, suggestion

SUFFIXES = (".npy", ".npz", ".mat")
_MOST_BYTES = 17 * limits.ARRAY_SIZE  # of a complex array at the limit, with room for its header


def read(path: Path, variable: str | None, shape: tuple[int, ...] | None, place: Place) -> np.ndarray:
    """A shape of None takes any vector."""
    if not path.is_file():
        raise ModelError(f"there is no file {path}", place)
    reader = {".npy": _npy, ".npz": _npz, ".mat": _mat}[path.suffix.lower()]
    try:
        values = reader(path, variable, place)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as problem:
        raise ModelError(f"cannot read {path} as an array of numbers: {problem}", place) from None
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biufc" or not values.size:
        raise ModelError(f"{path} does not hold an array of numbers", place)
    sizes = [size for size in values.shape if size != 1]
    if shape is None and (sizes[1:] or values.size > limits.ARRAY_SIZE):
        raise ModelError(f"{path} has the shape {values.shape}, but `[]` takes a vector; declare its sets", place)
    if shape is not None and sizes != [size for size in shape if size != 1]:
        raise ModelError(f"{path} has the shape {values.shape}, but the param's is {shape}", place)
    if np.isnan(values).any():
        raise ModelError(f"{path} holds NaN at position {tuple(np.argwhere(np.isnan(values))[0].tolist())}", place)
    is_integer = values.dtype.kind in "iu" and np.abs(values.astype(float)).max() < limits.INTEGER
    return np.array(values, {"b": bool, "c": complex}.get(values.dtype.kind, np.int64 if is_integer else float))


def _chosen(path: Path, variable: str | None, sizes: dict[str, int], place: Place) -> str:
    """`sizes` has each variable's bytes. A file with only one needs no name."""
    name = next(iter(sizes)) if variable is None and len(sizes) == 1 else variable
    listed = f"; it holds {', '.join(list(sizes)[:12]) or 'nothing'}"
    if name is None:
        raise ModelError(f'name a variable of {path}, as in load("{path.name}", "H"){listed}', place)
    if name not in sizes:
        raise ModelError(f"{path} has no variable `{name}`{suggestion(name, sizes) or listed}", place)
    if sizes[name] > _MOST_BYTES:
        raise ModelError(f"`{name}` in {path} has more than {limits.ARRAY_SIZE:,} elements", place)
    return name


def _npy(path: Path, variable: str | None, place: Place) -> Any:
    if variable is not None:
        raise ModelError(f"{path} holds one array, which has no name", place)
    return np.load(path, mmap_mode="r", allow_pickle=False)


def _npz(path: Path, variable: str | None, place: Place) -> Any:
    with zipfile.ZipFile(path) as archive:
        sizes = {entry.filename.removesuffix(".npy"): entry.file_size for entry in archive.infolist()}
    with np.load(path, allow_pickle=False) as arrays:
        return arrays[_chosen(path, variable, sizes, place)]


def _mat(path: Path, variable: str | None, place: Place) -> Any:
    from scipy import io, sparse  # slow to import

    try:
        sizes = {name: 16 * int(np.prod(shape)) for name, shape, _ in io.whosmat(path)}
    except NotImplementedError:
        raise ModelError(f"{path} is in MATLAB's format 7.3; save it again with the option '-v7'", place) from None
    except (io.matlab.MatReadError, IndexError, TypeError) as problem:
        raise ValueError(problem) from None
    name = _chosen(path, variable, sizes, place)
    values = io.loadmat(path, variable_names=[name])[name]
    return values.toarray() if sparse.issparse(values) else values
