"""From a source of covariance to one matrix: a covariance, never its inverse, or mocks."""

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import columns, names
from cobaya_bisq.measurement.bins import Place, pairs
from cobaya_bisq.measurement.content import Content
from cobaya_bisq.measurement.lsstypes import Tree
from cobaya_bisq.measurement.names import COORDINATES, role_of
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import MAX_POINTS, Points, require_within_limit, usual_ells
from cobaya_bisq.measurement.sets import read_set
from cobaya_bisq.measurement.sources import items_of, opened
from cobaya_bisq.measurement.text import Table
from cobaya_bisq.measurement.vectors import (
    MOST_MULTIPOLES,
    from_named,
    require_filled,
    whole_numbers,
)

_RASCALC_KEY = "full_theory_covariance"
# In units of the correlation coefficient. It allows for a matrix printed with five digits.
_ASYMMETRY = 2e-4


def read_matrix(source: Any, options: ReadOptions) -> Content:
    """`source` is as a user gives it, or a list of what is already open."""
    is_open = isinstance(source, list) and source and isinstance(source[0], Table | Tree)
    items, stated = source if is_open else items_of(source) or [source], options.covariance_kind
    if len(items) > 1:
        matrix = read_set(items, options.covariance_side())
    else:
        matrix = _as_rascalc_names_it(_read(opened(items[0], "covariance"), options))
    if matrix.kind == "mocks":
        matrix = replace(matrix, layout=f"{len(matrix.values)} mocks, {matrix.layout}")
    require_within_limit(matrix.values.shape[1], matrix.name)
    if stated and (stated == "mocks") != (matrix.kind == "mocks"):
        raise BisqError(
            f"`covariance_kind: {stated}` does not fit {matrix.name} ({matrix.layout}). Remove it."
        )
    if matrix.kind == "mocks":
        return matrix
    values, kind = matrix.values, stated or matrix.kind
    for half in (values, values.T):
        if not (np.abs(np.tril(half, -1)) > 0).any():  # one triangle, beside zeros or nothing
            values = np.triu(half) + np.triu(half, 1).T
            break
    require_symmetric(values, matrix.name, matrix.describe)
    # Variances of ξ are far below 1. Words that speak of an inverse there mean something else.
    is_large = "pk" not in matrix.points.observable and np.mean(values.diagonal() < 1e-2) < 0.5
    words = f"{Path(matrix.name).name}\n{matrix.comments}"
    if not kind and is_large and names.mentions_inverse(words):
        if not options.trusts_words:
            raise BisqError(
                f"{matrix.name}: its name or comments speak of an inverse, but no column does. "
                "Give `covariance_kind: inverse` or `covariance_kind: covariance`."
            )
        kind = "inverse"
    if kind != "inverse":
        return replace(matrix, values=values)
    # A cut of the inverse would hold the other bins fixed, and so shrink the errors.
    used = np.flatnonzero(np.abs(values.diagonal()) > 0)
    cells = np.ix_(used, used)
    inverse = valid_covariance(values[cells], matrix.name, lambda row: matrix.describe(used[row]))
    scale, values = np.outer(*[inverse.diagonal() ** -0.5] * 2), np.zeros_like(values)
    values[cells] = np.linalg.inv(inverse * scale) * scale
    return replace(matrix, values=values, layout=f"{matrix.layout}, inverted")


def _as_rascalc_names_it(matrix: Content) -> Content:
    """RascalC (github.com/oliverphilcox/RascalC) records its bins in the file's name alone."""
    name, number = Path(matrix.name).name, r"(\d+(?:\.\d+)?)"
    if matrix.layout == "RascalC results":
        if name.startswith("Rescaled_") and ("Legendre" not in name or "Multi_Field" in name):
            raise BisqError(
                f"{matrix.name}: by its name, RascalC wrote it for bins in μ or for two tracers. "
                "Give the Legendre covariance of one correlation function."
            )
        if highest := re.search(r"Legendre.*_n\d+_l(\d)(?!\d)", name):
            matrix = replace(matrix, ells=usual_ells(int(highest[1]) // 2 + 1))
    bins = re.search(f"(?i)(?<![a-z])lin{number}_s{number}-{number}", name)
    width, low, high = map(float, bins.groups()) if bins else (0, 0, 0)
    if matrix.points or not 0 < high - low <= MAX_POINTS * width:
        return matrix
    ells = re.search(r"(?i)(?<![a-z])xi(0|02|024|0246)_", name)
    return replace(
        matrix,
        layout=f"{matrix.layout}, binned as its RascalC name says",
        grid=Points.grid("xi", [0], pairs(np.arange(low, high + width / 2, width))),
        ells=tuple(map(int, ells[1])) if ells else matrix.ells,
    )


def _read(item: Table | Tree, options: ReadOptions) -> Content:
    if isinstance(item, Table):
        return _from_named(item, options) if item.names else _from_numbers(item, options)
    if not (matrix := item.read("covariance", options.covariance_key)):
        raise BisqError(f"{item.name} holds no covariance. Give one as `covariance`.")
    return matrix


def _from_named(table: Table, options: ReadOptions) -> Content:
    """From the arrays of an .npz file, a mapping or a data frame."""
    labels, key, side = table.names, options.covariance_key, options.covariance_side()
    kinds = [role_of(label).kind for label in labels]
    listed = columns.columns_of_list(labels)
    if listed and len({table.column(indices[0]).shape for indices in listed.values()}) == 1:
        return _long_list(table, listed)
    chosen = [i for i, label in enumerate(labels) if label == (key or _RASCALC_KEY)]
    for kind in ("cov", "inverse") if key is None else ():
        chosen = chosen or [i for i in range(len(labels)) if kinds[i] == kind]
    index = 0 if len(labels) == 1 else chosen[0] if len(chosen) == 1 else None
    array = np.zeros(0) if index is None else table.column(index)
    is_square = array.ndim == 2 and len(set(array.shape)) == 1 and kinds[index or 0] != "value"
    bins = [i for i, kind in enumerate(kinds) if kind in (*COORDINATES, "ell", "space")]
    if bins and (not is_square or options.covariance_kind == "mocks"):
        mocks = read_set([table], side)
        if len(mocks.values) == 1 and options.covariance_kind != "mocks":
            raise BisqError(f"{table.name} holds no covariance or mocks. Give `covariance`.")
        return mocks
    if index is None:
        raise BisqError(f"{table.name} holds {', '.join(labels)}. Choose with `covariance_key`.")
    matrix = _from_numbers(Table(table.name, array), options)
    if kinds[index] == "inverse":
        matrix = replace(matrix, kind="inverse")
    if labels[index] == _RASCALC_KEY:  # unlike its text, it is ordered by separation
        return replace(matrix, layout="RascalC results", order="by_s")
    if not bins or {"xi", "pk"} <= {role_of(labels[i]).observable for i in bins}:
        return matrix
    # The coordinates are those that these arrays would give to its diagonal.
    held = [*map(table.column, bins), np.ones(len(array))]
    beside = replace(table, names=[*(labels[i] for i in bins), "values"], load=held.__getitem__)
    names.require_unit(" ".join(beside.names), options.units, table.name)
    return replace(matrix, points=from_named(beside, side._replace(key=None)).points)


def _from_numbers(table: Table, options: ReadOptions) -> Content:
    name, values, are_mocks = table.name, table.numbers, options.covariance_kind == "mocks"
    names.require_unit(table.comments, options.units, name)
    if table.is_a_stack:
        return read_set([table], options.covariance_side())
    if values.ndim == 3 and min(values.shape[1:]) <= MOST_MULTIPOLES:
        poles = values.swapaxes(1, 2) if values.shape[1] > values.shape[2] else values
        flat, ells = poles.reshape(len(poles), -1), usual_ells(poles.shape[1])
        return Content(name, "in one array", flat, kind="mocks", ells=ells, order="by_ell")
    if values.ndim == 2:
        if not are_mocks and (listed := columns.list_columns(table, options.covariance_columns)):
            return _long_list(table, listed)
        values = table.columns(table.body)
        for skipped in (1, 0) if min(values.shape) > 3 else ():  # pandas numbers rows and columns
            if np.array_equal(values[0, skipped:], np.arange(values.shape[1] - skipped)):
                values = values[1:, skipped:]
    if values.squeeze().ndim == 1 and not are_mocks:
        square = _unflattened(values.ravel(), name)
        return Content(name, "flattened matrix", square, comments=table.comments)
    height, width = values.shape if values.ndim == 2 else (0, 1)
    if height == width and not are_mocks:
        return Content(name, "square matrix", values, comments=table.comments)
    # Few columns are more likely a list or a measurement; few extra rows, a damaged matrix.
    if width > 9 and height > width + 2:
        are_mocks |= not np.allclose(values[0, 1:3], values[1:3, 0], 1e-4, 0)
    if height and are_mocks:
        places = [table.place(row) for row in range(len(table.numbers))][-height:]
        return Content(name, "one a row", values, kind="mocks", places=places)
    raise BisqError(
        f"{name} has the wrong size: {' rows of '.join(map(str, values.shape))} numbers are no "
        "square. Is it cut off, or a row repeated? For a long list, name the columns in "
        "`covariance_columns`; for one mock a row, give `covariance_kind: mocks`."
    )


def _unflattened(flat: Array, name: str) -> Array:
    """A whole matrix or either triangle, row after row, whichever gives a covariance."""
    side, half = math.isqrt(len(flat)), math.isqrt(2 * len(flat))
    candidates: list[Array] = []
    require_within_limit(side, name)
    if side**2 == len(flat):
        candidates.append(flat.reshape(side, side))
    if half * (half + 1) == 2 * len(flat):
        for rows, others in (np.triu_indices(half), np.tril_indices(half)):
            candidates.append(np.empty((half, half)))
            candidates[-1][rows, others] = candidates[-1][others, rows] = flat
    for matrix in candidates:
        variances = np.nan_to_num(matrix.diagonal())
        is_bounded = not np.any(matrix**2 > 1.001 * np.outer(variances, variances))
        if is_bounded and np.allclose(matrix, matrix.T, 1e-3, 1e-3 * variances.min(), True):
            return matrix
    raise BisqError(
        f"{name} has the wrong size: its {len(flat)} numbers are no flattened covariance, nor one "
        "of its triangles. Is it cut off? For independent errors, give numpy.diag(errors**2)."
    )


def _long_list(table: Table, listed: dict[str, list[int]]) -> Content:
    """One entry a row, placed by indices or by coordinates."""
    entries = table.column((listed.get("cov") or listed["inverse"])[0])
    size, cells, coordinates = _cells(table, listed, len(entries))
    layout = f"long list by {'index' if 'index' in listed else 'coordinates'}"
    kind: Any = None if "cov" in listed else "inverse"
    matrix = Content(table.name, layout, np.empty((size, size)), kind=kind, comments=table.comments)
    if coordinates:
        centre = np.where(coordinates["centre"] > 0, coordinates["centre"], np.nan)
        is_xi: Any = columns.observable_of(centre) == "xi"
        if "space" in coordinates:
            is_xi = coordinates["space"] == 1
        elif np.count_nonzero(centre < 1) > 4 and not np.any((centre > 1) & (centre < 2)):
            is_xi = centre > 1  # wavenumbers, beside any separations
        ell, sample = coordinates.get("ell", -1), np.asarray(coordinates.get("sample", ""), str)
        points = Points.of(np.where(is_xi, "xi", "pk"), ell, centre, sample=sample)
        matrix = replace(matrix, points=points)

    def named(cell: Any) -> str:
        return f"the entry for {matrix.describe(cell // size)} and {matrix.describe(cell % size)}"

    counts = np.bincount(cells, minlength=size**2)
    for cell in np.flatnonzero(counts > 1)[:1]:
        raise BisqError(
            f"{table.place(np.flatnonzero(cells == cell)[1])}: {named(cell)} is repeated. Keep one "
            "of them, and one sample in a file."
        )
    given = counts.reshape(size, size) > 0
    for cell in np.flatnonzero(~(given | given.T))[:1]:
        raise BisqError(
            f"{table.name}: {named(cell)} is missing. Is the file cut off? A long list needs the "
            "whole matrix or one whole triangle, zeros included."
        )
    matrix.values.flat[cells] = entries
    return replace(matrix, values=np.where(given, matrix.values, matrix.values.T))


def _cells(table: Table, listed: dict[str, list[int]], count: int) -> tuple[int, Any, Any]:
    """The matrix's side, the flat index of each of `count` entries, and its rows' coordinates."""
    import pandas as pd

    def place(row: int) -> str:
        return table.place(row % count)

    def both_sides(kind: str) -> Any:
        if kind == "sample":
            return np.concatenate([*map(table.label_column, listed[kind])])
        require_filled(values := np.concatenate([*map(table.column, listed[kind])]), place)
        return values if kind == "centre" else whole_numbers(values, place)

    kinds = [kind for kind in ("sample", "space", "ell", "centre") if kind in listed]
    if "index" in listed:
        rows = both_sides("index")
        if (first := rows.min()) > 1:
            raise BisqError(
                f"{table.name}: its indices start at {first}, not at 0 or 1. If they are "
                "separations, give `covariance_columns: [s_i, s_j, cov]`; otherwise count from 0."
            )
        rows -= first
    else:
        rows = np.zeros(2 * count, np.intp)
        for kind in kinds:
            codes, levels = pd.factorize(both_sides(kind), sort=kind != "sample")
            if kind == "centre":  # the two sides may be printed with different digits
                codes = np.r_[0, np.cumsum(np.diff(levels) > 1e-6 * levels[1:])][codes]
            require_within_limit(codes.max(), table.name)
            rows = rows * len(levels) + codes
        rows = pd.factorize(rows, sort=True)[0]
    require_within_limit(size := int(rows.max()) + 1, table.name)
    coordinates = {}
    for kind in kinds if "centre" in listed else ():
        values = both_sides(kind)
        coordinates[kind] = np.zeros(size, values.dtype)
        coordinates[kind][rows] = values
        if "index" in listed and kind != "sample":
            for row in np.flatnonzero(~np.isclose(coordinates[kind][rows], values, 1e-4))[:1]:
                raise BisqError(f"{place(row)}: other lines put this index in another bin.")
    return size, rows[:count] * size + rows[count:], coordinates


def require_symmetric(matrix: Array, name: str, point: Place) -> None:
    """Rows without a variance pass, since they matter only inside the fit range."""
    scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.nan))
    with np.errstate(invalid="ignore", over="ignore"):
        uneven = np.abs(matrix - matrix.T) > _ASYMMETRY * np.outer(scale, scale)
    for i, j in np.argwhere(uneven)[:1]:
        raise BisqError(
            f"{name} is not symmetric: the entry for {point(i)} and {point(j)} is "
            f"{matrix[i, j]:g}, but its mirror image is {matrix[j, i]:g}. Save it again."
        )


def valid_covariance(matrix: Array, name: str, point: Place) -> Array:
    """`matrix` made exactly symmetric, if it is a covariance. `point` describes a row."""
    remedy, variance = "Repair it, or leave that bin out with the cuts.", matrix.diagonal()
    for i, j in np.argwhere(~np.isfinite(matrix))[:1]:
        raise BisqError(
            f"{name}: the entry for {point(i)} and {point(j)} is {matrix[i, j]}. {remedy}"
        )
    for i in np.flatnonzero(variance <= 0)[:1]:
        raise BisqError(
            f"{name} is not positive definite: the diagonal is {variance[i]:g} at {point(i)}. "
            + remedy
        )
    require_symmetric(matrix, name, point)
    matrix = (matrix + matrix.T) / 2
    correlation = matrix / np.outer(np.sqrt(variance), np.sqrt(variance))
    try:  # without the margin, rounding lets a singular matrix through half of the time
        np.linalg.cholesky(correlation - 1e-12 * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        raise BisqError(
            f"{name} is not positive definite: the smallest eigenvalue of its correlation matrix "
            f"is {np.linalg.eigvalsh(correlation)[0]:.2g}. It may come from fewer mocks than it "
            "has bins, or be printed with too few digits. Fit fewer bins or save it again."
        ) from None
    return matrix
