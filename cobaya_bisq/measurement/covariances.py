"""From a source of covariance to one Matrix: a covariance, never its inverse, or mocks."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import columns, names
from cobaya_bisq.measurement.bins import pairs
from cobaya_bisq.measurement.lsstypes import read_lsstypes
from cobaya_bisq.measurement.names import COORDINATES, role_of
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import MAX_POINTS, Points, require_within_limit, usual_ells
from cobaya_bisq.measurement.sets import read_set
from cobaya_bisq.measurement.sources import Arrays, files_of, opened
from cobaya_bisq.measurement.text import Table
from cobaya_bisq.measurement.vectors import (
    MOST_MULTIPOLES,
    Vector,
    read_vector,
    whole_numbers,
)

_RASCALC_KEY = "full_theory_covariance"
# In units of the correlation coefficient. It allows for a matrix printed with five digits.
_ASYMMETRY = 2e-4


@dataclass(frozen=True)
class Matrix:
    """A covariance, its inverse, or mocks (one a row). `kind` is None where the file is silent."""

    name: str
    layout: str
    values: Array
    kind: Literal["covariance", "inverse", "mocks"] | None = None
    points: Points | None = None
    # What its format tells of a matrix without `points`.
    ells: tuple[int, ...] | None = None
    edges: Array | None = None
    order: Literal["by_ell", "by_s"] | None = None
    comments: str = ""
    mock_names: Sequence[str] = ()

    @classmethod
    def of_mocks(cls, mocks: Vector) -> "Matrix":
        layout = f"{len(mocks.values)} mocks, {mocks.layout}"
        return cls(mocks.name, layout, mocks.values, "mocks", mocks.points, mock_names=mocks.places)

    @property
    def variances(self) -> Array:
        with np.errstate(invalid="ignore"):
            is_set = self.kind == "mocks"
            return (
                self.values.var(axis=0, ddof=len(self.values) > 1)
                if is_set
                else self.values.diagonal()
            )

    def describe(self, row: int) -> str:
        return self.points.describe(row) if self.points else f"row {row + 1}"

    def mock_name(self, mock: int) -> str:
        return self.mock_names[mock] if self.mock_names else f"{self.name}, mock {mock}"


def read_matrix(source: Any, options: ReadOptions) -> Matrix:
    files, stated = files_of(source), options.covariance_kind
    if len(files) > 1:
        matrix = Matrix.of_mocks(read_set(files, options.covariance_side()))
    else:
        matrix = _as_rascalc_names_it(_read(files[0] if files else source, options))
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
    words = f"{Path(matrix.name).name}\n{matrix.comments}"
    is_power = matrix.points and "pk" in matrix.points.observable
    # Variances of ξ are far below 1. Words that speak of an inverse there mean something else.
    if (
        not kind
        and names.mentions_inverse(words)
        and not is_power
        and np.mean(values.diagonal() < 1e-2) < 0.5
    ):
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
    inverse = valid_covariance(
        values[np.ix_(used, used)], matrix.name, lambda i: matrix.describe(used[i])
    )
    scale, values = np.outer(*[inverse.diagonal() ** -0.5] * 2), np.zeros_like(values)
    values[np.ix_(used, used)] = np.linalg.inv(inverse * scale) * scale
    return replace(matrix, values=values, layout=f"{matrix.layout}, inverted")


def _as_rascalc_names_it(matrix: Matrix) -> Matrix:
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
        edges=pairs(np.arange(low, high + width / 2, width)),
        ells=tuple(map(int, ells[1])) if ells else matrix.ells,
    )


def _read(source: Any, options: ReadOptions) -> Matrix:
    content = opened(source, "covariance")
    if isinstance(content, Arrays):
        return _from_arrays(content, options)
    if isinstance(content, Table):
        return _from_table(content, options)
    for found in read_lsstypes(content, "covariance").values():
        return Matrix(str(content), "lsstypes", found.values, "covariance", found.points)
    raise BisqError(f"{content} holds no covariance. Give one as `covariance`.")


def _from_arrays(arrays: Arrays, options: ReadOptions) -> Matrix:
    labels, key, side = list(arrays.labels), options.covariance_key, options.covariance_side()
    kinds = [role_of(label).kind for label in labels]
    listed = columns.columns_of_list(labels)
    if listed and len({arrays[own[0]].shape for own in listed.values()}) == 1:
        return _long_list(arrays, listed, lambda row: f"{arrays.name}, row {row + 1}")
    found = [i for i, label in enumerate(labels) if label == (key or _RASCALC_KEY)]
    for kind in ("cov", "inverse") if key is None else ():
        found = found or [index for index, own in enumerate(kinds) if own == kind]
    found = [0] if len(labels) == 1 else found
    bins = [index for index, kind in enumerate(kinds) if kind in (*COORDINATES, "ell", "space")]
    array = arrays[found[0]] if len(found) == 1 and kinds[found[0]] != "value" else np.zeros(0)
    is_square = array.ndim == 2 and len(set(array.shape)) == 1
    if bins and (not is_square or options.covariance_kind == "mocks"):
        mocks = read_set([arrays], side)
        if len(mocks.values) == 1 and options.covariance_kind != "mocks":
            raise BisqError(f"{arrays.name} holds no covariance or mocks. Give `covariance`.")
        return Matrix.of_mocks(mocks)
    if len(found) != 1:
        raise BisqError(f"{arrays.name} holds {', '.join(labels)}. Choose with `covariance_key`.")
    matrix = _from_table(Table(arrays.name, array if array.size else arrays[found[0]]), options)
    if kinds[found[0]] == "inverse":
        matrix = replace(matrix, kind="inverse")
    if labels[found[0]] == _RASCALC_KEY:  # unlike its text, it is ordered by separation
        return replace(matrix, layout="RascalC results", order="by_s")
    if not bins or {"xi", "pk"} <= {role_of(labels[index]).observable for index in bins}:
        return matrix
    # The coordinates are those that these arrays would give to its diagonal.
    held = [*(arrays[index] for index in bins), np.ones(len(array))]
    beside = Arrays(arrays.name, [*(labels[index] for index in bins), "values"], held.__getitem__)
    vector = read_vector(beside, side._replace(key=None))
    assert vector is not None
    return replace(matrix, points=vector.points)


def _from_table(table: Table, options: ReadOptions) -> Matrix:
    name, values, are_mocks = table.name, table.numbers, options.covariance_kind == "mocks"
    names.require_unit(table.comments, options.units, name)
    if table.is_a_stack:
        return Matrix.of_mocks(read_set([table], options.covariance_side()))
    if values.ndim == 3 and min(values.shape[1:]) <= MOST_MULTIPOLES:
        poles = values.swapaxes(1, 2) if values.shape[1] > values.shape[2] else values
        flat, ells = poles.reshape(len(poles), -1), usual_ells(poles.shape[1])
        return Matrix(
            name, f"{len(flat)} mocks in one array", flat, "mocks", None, ells, None, "by_ell"
        )
    if values.ndim == 2:
        if not are_mocks and (listed := columns.list_columns(table, options.covariance_columns)):
            samples = [index for index in listed.get("sample", ()) if index in table.labels]

            def load(index: int) -> Any:
                return table.labels[index] if index in samples else table.column(index)

            arrays = Arrays(name, [f"column {i + 1}" for i in range(table.width)], load)
            return replace(_long_list(arrays, listed, table.place), comments=table.comments)
        values = table.columns(table.body)
        for skipped in (1, 0) if min(values.shape) > 3 else ():  # pandas numbers rows and columns
            if np.array_equal(values[0, skipped:], np.arange(values.shape[1] - skipped)):
                values = values[1:, skipped:]
    if values.squeeze().ndim == 1 and not are_mocks:
        return Matrix(
            name, "flattened matrix", _unflattened(values.ravel(), name), comments=table.comments
        )
    height, width = values.shape if values.ndim == 2 else (0, 1)
    if height == width and not are_mocks:
        return Matrix(name, "square matrix", values, comments=table.comments)
    # Few columns are more likely a list or a measurement; few extra rows, a damaged matrix.
    is_tall = width > 9 and height > width + 2
    if height and (
        are_mocks or (is_tall and not np.allclose(values[0, 1:3], values[1:3, 0], 1e-4, 0))
    ):
        places = [table.place(row) for row in range(len(table.numbers))][-height:]
        return Matrix(name, f"{height} mocks, one a row", values, "mocks", mock_names=places)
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


def _long_list(arrays: Arrays, listed: dict[str, list[int]], place: Callable[[int], str]) -> Matrix:
    """One entry a row, placed by indices or by coordinates."""
    import pandas as pd

    def both(kind: str) -> Any:
        if kind == "sample":
            return np.concatenate([np.asarray(arrays.load(index)) for index in listed[kind]])
        values = np.concatenate([arrays[index] for index in listed[kind]])
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            raise BisqError(f"{place(row % count)}: its bin is empty or not finite. Fill it in.")
        return values if kind == "centre" else whole_numbers(values, lambda r: place(r % count))

    entries = arrays[listed.get("cov", listed.get("inverse"))[0]]  # type: ignore[index]
    name, count = arrays.name, len(entries)
    kinds = [kind for kind in ("sample", "space", "ell", "centre") if kind in listed]
    if "index" in listed:
        codes = both("index")
        if (first := codes.min()) > 1:
            raise BisqError(
                f"{name}: its indices start at {first}, not at 0 or 1. If they are separations, "
                "give `covariance_columns: [s_i, s_j, cov]`; otherwise count them from 0."
            )
        codes -= first
    else:
        codes = np.zeros(2 * count, np.intp)
        for kind in kinds:
            own, levels = pd.factorize(both(kind), sort=kind != "sample")
            if kind == "centre":  # the two sides may be printed with different digits
                own = np.r_[0, np.cumsum(np.diff(levels) > 1e-6 * levels[1:])][own]
            require_within_limit(own.max(), name)
            codes = codes * len(levels) + own
        codes = pd.factorize(codes, sort=True)[0]
    require_within_limit(size := int(codes.max()) + 1, name)
    found: dict[str, Any] = {}
    for kind in kinds * ("centre" in listed):
        values = both(kind)
        found[kind] = np.zeros(size, values.dtype)
        found[kind][codes] = values
        if "index" in listed and kind != "sample":
            for row in np.flatnonzero(~np.isclose(found[kind][codes], values, 1e-4))[:1]:
                raise BisqError(f"{place(row % count)}: other lines put this index in another bin.")
    points = None
    if found:
        centre = np.where(found["centre"] > 0, found["centre"], np.nan)
        is_xi: Any = columns.observable_of(centre) == "xi"
        if "space" in found:
            is_xi = found["space"] == 1
        elif np.count_nonzero(centre < 1) > 4 and not np.any((centre > 1) & (centre < 2)):
            is_xi = centre > 1  # wavenumbers, beside any separations
        sample = np.asarray(found.get("sample", "")).astype(str)
        points = Points.of(np.where(is_xi, "xi", "pk"), found.get("ell", -1), centre, sample=sample)
    matrix = Matrix(
        name, "", np.empty((size, size)), None if "cov" in listed else "inverse", points
    )

    def named(cell: Any) -> str:
        return f"the entry for {matrix.describe(cell // size)} and {matrix.describe(cell % size)}"

    cells = codes[:count] * size + codes[count:]
    counts = np.bincount(cells, minlength=size**2)
    for cell in np.flatnonzero(counts > 1)[:1]:
        raise BisqError(
            f"{place(np.flatnonzero(cells == cell)[1])}: {named(cell)} is repeated. Keep one of "
            "them, and one sample in a file."
        )
    given = counts.reshape(size, size) > 0
    for cell in np.flatnonzero(~(given | given.T))[:1]:
        raise BisqError(
            f"{name}: {named(cell)} is missing. Is the file cut off? A long list needs the whole "
            "matrix or one whole triangle, zeros included."
        )
    matrix.values.flat[cells] = entries
    layout = f"long list by {'index' if 'index' in listed else 'coordinates'}"
    return replace(matrix, layout=layout, values=np.where(given, matrix.values, matrix.values.T))


def require_symmetric(matrix: Array, name: str, point: Callable[[int], str]) -> None:
    """Rows without a variance pass, since they matter only inside the fit range."""
    scale = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), np.nan))
    with np.errstate(invalid="ignore", over="ignore"):
        uneven = np.abs(matrix - matrix.T) > _ASYMMETRY * np.outer(scale, scale)
    for i, j in np.argwhere(uneven)[:1]:
        raise BisqError(
            f"{name} is not symmetric: the entry for {point(i)} and {point(j)} is "
            f"{matrix[i, j]:g}, but its mirror image is {matrix[j, i]:g}. Save it again."
        )


def valid_covariance(matrix: Array, name: str, point: Callable[[int], str]) -> Array:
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
