"""The array types that annotations share, evaluation in batches, and finite differences."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
# One number, or one for each point of a batch.
Batched = float | Array
# Arrays by name, with one entry along their first axis for each point.
Columns = dict[str, NDArray[Any]]

# Enough points to hide Python's overhead, and few enough to stay in the processor's cache.
BATCH = 96
_WORKSPACE_BYTES = 2**24  # more than the temporary arrays of one batch
STEP = 1e-4  # of a finite difference


def batches(rows: Indices, size: int = BATCH) -> list[Indices]:
    # Linux's allocator keeps freed memory only up to twice the largest block that it has freed.
    # Without this one, every batch would fetch its pages anew, which takes a quarter of its time.
    np.empty(_WORKSPACE_BYTES, np.uint8)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def rows_of(columns: Mapping[str, Array], rows: slice | Flags | Indices) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def joined(pieces: Iterable[Columns]) -> Columns:
    """The points of each piece, one after another."""
    filled = [piece for piece in pieces if piece]
    names = filled[0] if filled else ()
    return {name: np.concatenate([piece[name] for piece in filled]) for name in names}


def central_steps(size: int) -> Array:
    """No step, a step up each axis, and then a step down each."""
    return STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])


def differences(values: Array, axis: int = 0) -> Array:
    """The slopes, from the values at `central_steps` along this axis."""
    up, down = np.split(np.delete(values, 0, axis), 2, axis)
    return np.nan_to_num(up - down) / (2 * STEP)
