"""The array types that annotations share, and evaluation in batches."""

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
BATCH = 64


def batches(rows: Indices, size: int = BATCH) -> list[Indices]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def rows_of(columns: Mapping[str, Array], rows: slice | Flags | Indices) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def joined(pieces: Iterable[Columns]) -> Columns:
    """The points of each piece, one after another."""
    found = [piece for piece in pieces if piece]
    names = found[0] if found else ()
    return {name: np.concatenate([piece[name] for piece in found]) for name in names}
