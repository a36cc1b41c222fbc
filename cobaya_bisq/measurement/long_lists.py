"""Covariances as long lists: one entry a row, placed by indices or by coordinates."""

from collections.abc import Sequence

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.checks import require_within_limit
from cobaya_bisq.measurement.names import list_role_of
from cobaya_bisq.measurement.parts import FOREIGN, Indices, Matrix, Points
from cobaya_bisq.measurement.table import Table
from cobaya_bisq.measurement.unnamed import is_multipoles

_COORDINATES = ("space", "ell", "s")
_VALUES = ("cov", "inverse", "value")
_VALID_NAMES = "i, j, space_i, space_j, ell_i, ell_j, s_i, s_j, cov, inverse and skip"
# Numbers printed for one bin may differ in their last digits between the two sides.
_SAME_SEPARATION = 1e-6

Columns = dict[str, list[int]]


def list_columns(table: Table, stated: Sequence[str] | None) -> Columns | None:
    """The columns of each kind, the row's before the column's. None if `table` is no long list."""
    if stated is not None:
        table.require_width(stated, "`covariance_columns`", "covariance_columns")
        known = all(name == "skip" or list_role_of(name)[0] for name in stated)
        if not known or (columns := _named(stated)) is None:
            raise BisqError(
                f"`covariance_columns: [{', '.join(stated)}]` does not describe a long list. Name "
                f"one column of values and pairs of indices or coordinates, from {_VALID_NAMES}."
            )
        return columns
    for names in table.headers():
        if (columns := _named(names)) is not None:
            table.require_width(names, "the header", "covariance_columns")
            return columns
    if len(table.body) not in (3, 5, 7, 9) or len(table.numbers) == len(table.body):
        return None
    columns = {"value": [table.body[-1]]}
    table.columns(table.body)
    for index in table.body[:-1]:
        distinct = np.unique(table.numbers[:, index])
        if len(distinct) > len(table.numbers) * 0.7:
            return None
        columns.setdefault(_kind(distinct[np.isfinite(distinct)]), []).append(index)
    return columns if _is_complete(columns) else None


def _named(names: Sequence[str]) -> Columns | None:
    columns: Columns = {}
    for kind, _, index in sorted((*list_role_of(name), i) for i, name in enumerate(names)):
        if kind:
            columns.setdefault(kind, []).append(index)
    return columns if _is_complete(columns) else None


def _kind(distinct: Array) -> str:
    if is_multipoles(distinct):
        return "ell"
    if np.isin(distinct, (0, 1)).all():
        return "space"
    counts = len(distinct) > 1 and np.median(np.diff(distinct)) == 1
    return "index" if counts and np.mean(distinct == distinct.round()) > 0.5 else "s"


def _is_complete(columns: Columns) -> bool:
    return (
        sum(len(columns.get(kind, ())) for kind in _VALUES) == 1
        and all(len(found) == 2 for kind, found in columns.items() if kind not in _VALUES)
        and ("index" in columns or "s" in columns)
    )


def read_list(table: Table, columns: Columns) -> Matrix:
    kind = next(kind for kind in _VALUES if kind in columns)
    entries = table.column(columns[kind][0])
    if "index" in columns:
        rows, size, basis = _by_index(table, columns["index"])
    else:
        rows, size = _by_coordinates(table, columns)
        basis = "coordinates"
    points = _points(table, columns, rows, size) if "s" in columns else None

    def describe(row: int) -> str:
        return points.describe(row) if points else f"row {row + 1}"

    cells = rows[0] * size + rows[1]
    counts = np.bincount(cells, minlength=size * size)
    for cell in np.flatnonzero(counts > 1)[:1]:
        line = int(np.flatnonzero(cells == cell)[1])
        raise BisqError(
            f"{table.place(line)}: the entry for {describe(cell // size)} and "
            f"{describe(cell % size)} is repeated. Keep one of them, and one sample in a file."
        )
    given = counts.reshape(size, size) > 0
    for i, j in np.argwhere(~(given | given.T))[:1]:
        raise BisqError(
            f"{table.name}: the entry for {describe(i)} and {describe(j)} is missing. Is the file "
            "cut off? A long list needs the whole matrix or one whole triangle, zeros included."
        )
    values = np.empty((size, size))
    values.flat[cells] = entries
    return Matrix(
        table.name,
        f"long list by {basis}" + ("" if given.all() else ", one triangle"),
        np.where(given, values, values.T),
        "inverse" if kind == "inverse" else None,
        points,
        comments=table.comments,
    )


def _by_index(table: Table, columns: list[int]) -> tuple[list[Indices], int, str]:
    rows = [table.whole_numbers(index) for index in columns]
    first = min(int(side.min()) for side in rows)
    if first > 1:
        raise BisqError(
            f"{table.name}: its indices start at {first}, not at 0 or 1. If they are separations, "
            "give `covariance_columns: [s_i, s_j, cov]`; otherwise count them from 0."
        )
    size = max(int(side.max()) for side in rows) - first + 1
    require_within_limit(size, table.name)
    return [side - first for side in rows], size, f"index from {first}"


def _by_coordinates(table: Table, columns: Columns) -> tuple[list[Indices], int]:
    """Number the distinct points in rising order of space, multipole and separation."""
    codes = [np.zeros(len(table.numbers), np.intp)] * 2
    for kind in (kind for kind in _COORDINATES if kind in columns):
        sides = [table.coordinate(index) for index in columns[kind]]
        levels = np.union1d(*map(np.unique, sides))
        levels = levels[np.r_[True, np.diff(levels) > _SAME_SEPARATION * np.abs(levels[1:])]]
        require_within_limit(len(levels), table.name)
        codes = [
            code * len(levels) + np.searchsorted(levels, side, "right") - 1
            for code, side in zip(codes, sides, strict=True)
        ]
        used = np.logical_or(
            *(np.bincount(c, minlength=max(map(np.max, codes)) + 1) for c in codes)
        )
        require_within_limit(int(used.sum()), table.name)
        codes = [(np.cumsum(used) - 1)[code] for code in codes]
    return codes, int(used.sum())


def _points(table: Table, columns: Columns, rows: list[Indices], size: int) -> Points:
    found = {}
    for kind in (kind for kind in _COORDINATES if kind in columns):
        read = table.coordinate if kind == "s" else table.whole_numbers
        found[kind] = values = np.full(size, np.nan)
        for side, index in zip(rows, columns[kind], strict=True):
            values[side] = read(index)
        for side, index in zip(rows, columns[kind], strict=True) if "index" in columns else ():
            differs = ~np.isclose(values[side], table.column(index), rtol=1e-4)
            for row in np.flatnonzero(differs)[:1]:
                raise BisqError(
                    f"{table.place(row)}: other lines give this index another {kind}. Correct it, "
                    "or say what the columns are in `covariance_columns`."
                )
    ell = np.nan_to_num(found.get("ell", np.zeros(size))).astype(np.intp)
    if "space" in found:
        ell[found["space"] != 1] = FOREIGN
    return Points(ell, found["s"], named="ell" in found)
