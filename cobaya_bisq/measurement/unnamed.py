"""The columns of a measurement without a header, where its numbers leave one reading."""

import re
from itertools import permutations

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.table import Table


def name_columns(table: Table, option: str) -> list[str]:
    """Names as a header would give them. A column named `err` is still to be confirmed."""
    columns = list(table.columns(table.body).T)
    names = _coordinates(columns)
    stacked = "ell" in names
    values = _values(columns[len(names) :], stacked)
    if not values or re.search("wedge|perp|transverse", table.comments, re.I):
        raise BisqError(
            f"{table.name}: no header says what its {len(columns)} columns are, and their numbers "
            f"do not settle it. Name them in `{option}`, such as [s, xi0, err0, xi2, skip]."
        )
    return ["skip"] * table.body.start + names + values


def is_multipoles(column: Array) -> bool:
    return bool(np.isin(column[np.isfinite(column)], (0, 2, 4, 6, 8)).all())


def _coordinates(columns: list[Array]) -> list[str]:
    first, *rest = columns
    if len(rest) > 2 and np.isin(first, (0, 1)).all() and is_multipoles(rest[0]):
        return ["space", "ell", *_separations(rest[1:])]
    if len(rest) > 1:
        if is_multipoles(first):
            return ["ell", *_separations(rest)]
        if is_multipoles(rest[0]) and rest[0].any():
            return ["s", "ell"]
        counts = first[0] in (0, 1) and np.all(np.diff(first) == 1)
        if counts and np.mean(np.diff(rest[0]) > 0) > 0.8 and not _is_near(rest[0], first):
            return ["skip", *_separations(rest)]
    return _separations(columns)


def _separations(columns: list[Array]) -> list[str]:
    """Names for the leading columns that all follow the separation: centres, means and edges."""
    count = 1
    while count < len(columns) and _is_near(columns[count], columns[0]):
        count += 1
    names = ["skip"] * count
    for low, high in permutations(range(count), 2):
        if np.mean(np.isclose(columns[low][1:], columns[high][:-1], rtol=1e-4)) > 0.7:
            names[low], names[high] = "s_low", "s_high"
            return names
    return ["s", *names[1:]]


def _is_near(column: Array, s: Array) -> bool:
    steps = np.abs(np.diff(np.unique(s[np.isfinite(s)])))
    return (
        len(steps) > 0
        and bool(np.mean(np.abs(column - s) <= 2 * steps.max()) > 0.8)
        and (np.mean(np.sign(np.diff(column)) == np.sign(np.diff(s))) > 0.8)
    )


def _values(columns: list[Array], stacked: bool) -> list[str]:
    # Errors are never negative, and measured higher multipoles nearly always are somewhere.
    positive = [not np.any(column < 0) and bool(np.any(column > 0)) for column in columns]
    count, half = len(columns), len(columns) // 2
    if count == 1:
        return ["xi"]
    if count == 2 and positive[1]:
        return ["xi", "err"]
    if stacked:
        return []
    if count in (2, 3):
        return [] if positive[1] else ["xi"] * count
    if count in (4, 6):
        between, after = all(positive[1::2]), all(positive[half:])
        if between != after:
            return ["xi", "err"] * half if between else ["xi"] * half + ["err"] * half
    return []
