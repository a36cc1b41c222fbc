"""From a source of covariance to one Matrix: a covariance, never its inverse, or mocks."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import rascalc
from cobaya_bisq.measurement.bundles import MOST_MULTIPOLES, keys_of, read_bundle, value_keys
from cobaya_bisq.measurement.checks import (
    MAX_POINTS,
    require_symmetric,
    require_within_limit,
    valid_covariance,
)
from cobaya_bisq.measurement.containers import Bare, Bundle, Container, Hdf5, open_source
from cobaya_bisq.measurement.long_lists import list_columns, read_list
from cobaya_bisq.measurement.lsstypes import read_lsstypes_covariance
from cobaya_bisq.measurement.names import list_role_of, mentions_inverse, require_unit, role_of
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.parts import FOREIGN, Matrix, Points, Vector, usual_ells
from cobaya_bisq.measurement.sources import files_of
from cobaya_bisq.measurement.table import Table
from cobaya_bisq.measurement.vectors import are_tables, read_set


def read_matrix(source: Any, options: ReadOptions) -> Matrix:
    files = files_of(source)
    if len(files) > 1:
        matrix = _mocks(read_set(files, options.covariance_side))
    else:
        container = open_source(files[0] if files else source, "covariance", MAX_POINTS**2)
        matrix = rascalc.with_bins_from_name(_read(container, options))
    require_within_limit(matrix.size, matrix.name)
    stated = options.covariance_kind
    if stated and (stated == "mocks") != (matrix.kind == "mocks"):
        raise BisqError(
            f"`covariance_kind: {stated}` does not fit {matrix.name} ({matrix.layout}). Remove it."
        )
    if matrix.kind == "mocks":
        return matrix

    def point(row: int) -> str:
        return matrix.points.describe(row) if matrix.points else f"row {row + 1}"

    require_symmetric(matrix.values, matrix.name, point)
    if (stated or matrix.kind or _kind_by_words(matrix)) == "covariance":
        return replace(matrix, kind="covariance")
    # A cut of the inverse would hold the other bins fixed, and so shrink the errors.
    values = np.linalg.inv(valid_covariance(matrix.values, matrix.name, point)).astype(float)
    return replace(matrix, values=values, kind="covariance", layout=f"{matrix.layout}, inverted")


def _kind_by_words(matrix: Matrix) -> str:
    """Words are believed only if the numbers agree: ξ's variances are far below 1."""
    if not mentions_inverse(f"{Path(matrix.name).name}\n{matrix.comments}"):
        return "covariance"
    if np.mean(matrix.variances > 1) > 0.5:
        return "inverse"
    if np.mean(matrix.variances < 1e-2) > 0.5:
        return "covariance"
    raise BisqError(
        f"{matrix.name}: its name or comments speak of an inverse, but its numbers could be "
        "either. Give `covariance_kind: inverse` or `covariance_kind: covariance`."
    )


def _read(container: Container, options: ReadOptions) -> Matrix:
    if isinstance(container, Hdf5):
        if matrix := read_lsstypes_covariance(container.path, options.covariance_key):
            return matrix
        raise BisqError(f"{container.path} holds no covariance. Give one as `covariance`.")
    if isinstance(container, Bundle):
        return _from_bundle(container, options)
    if isinstance(container, Bare):
        return _from_array(container.name, container.values, options)
    require_unit(container.comments, options.units, container.name)
    return _from_table(container, options)


def _mocks(mocks: Vector) -> Matrix:
    layout = f"{len(mocks.values)} mocks, {mocks.layout}"
    return Matrix(mocks.name, layout, mocks.values, "mocks", mocks.points, mock_names=mocks.places)


def _from_bundle(bundle: Bundle, options: ReadOptions) -> Matrix:
    side, key = options.covariance_side, options.covariance_key
    names = list(bundle.loaders)
    is_rascalc = rascalc.COVARIANCE_KEY in names
    found = (
        [rascalc.COVARIANCE_KEY]
        if is_rascalc
        else keys_of(bundle, "cov") or keys_of(bundle, "inverse")
    )
    if (
        sum(list_role_of(name)[0] in ("index", "s") for name in names) > 1
        and len(keys_of(bundle, "s")) < 2
    ):
        columns = [name for name in names if list_role_of(name)[0]]
        arrays = [bundle[name] for name in columns]
        if {array.shape for array in arrays} == {(arrays[0].size,)}:
            table = Table(bundle.name, np.column_stack(arrays), preamble=["\t".join(columns)])
            return _from_table(table, options)
    if key is None and len(found) == 1 and options.covariance_kind != "mocks":
        key = found[0]
    elif key not in names or role_of(key or "").kind == "xi":
        key = names[0] if len(names) == 1 and key is None else value_keys(bundle, side)[0]
    array = bundle[key]
    has_bins = bool(keys_of(bundle, "s", "s_avg", "edges", "s_low"))
    is_square = array.ndim == 2 and array.shape[0] == array.shape[1]
    if has_bins and (
        not is_square or role_of(key).kind == "xi" or options.covariance_kind == "mocks"
    ):
        mocks = read_set([bundle], side)
        if len(mocks.values) == 1 and options.covariance_kind != "mocks":
            raise BisqError(f"{bundle.name} holds no covariance or mocks. Give `covariance`.")
        return _mocks(mocks)
    matrix = replace(_from_array(bundle.name, array, options), comments=key)
    if role_of(key).kind == "inverse":
        matrix = replace(matrix, kind="inverse")
    if has_bins:
        return replace(matrix, points=_points_of_square(bundle, matrix, options))
    return rascalc.as_results(matrix) if is_rascalc else matrix


def _points_of_square(bundle: Bundle, matrix: Matrix, options: ReadOptions) -> Points:
    """The coordinates that the bundle would give to a vector as long as the matrix's side."""
    keys = keys_of(bundle, "s", "s_avg", "s_low", "s_high", "edges", "ell", "space")
    loaders = {key: bundle.loaders[key] for key in keys}
    counter = Bundle(bundle.name, {**loaders, "xi": lambda: np.arange(matrix.size)})
    vector = read_bundle(counter, options.covariance_side._replace(key=None))
    ell, s = np.full(matrix.size, FOREIGN), np.zeros(matrix.size)
    rows = vector.values.astype(np.intp)
    if len(rows) == matrix.size:
        return vector.points
    ell[rows], s[rows] = vector.points.ell, vector.points.s
    return Points(ell, s, named=vector.points.named)


def _from_array(name: str, array: Array, options: ReadOptions) -> Matrix:
    if array.ndim == 2:
        return _from_table(Table(name, array), options)
    if array.ndim != 3:
        raise BisqError(
            f"{name} has the wrong size: its shape is {array.shape}. Give a square matrix (for "
            "independent errors, numpy.diag(errors**2)), a long list, or mocks."
        )
    if are_tables(array):
        return _mocks(read_set([Bare(name, array)], options.covariance_side))
    tables = array if array.shape[1] > array.shape[2] else array.swapaxes(1, 2)
    if tables.shape[2] > MOST_MULTIPOLES:
        raise BisqError(f"{name} has the shape {array.shape}. Give (mocks, multipoles, bins).")
    flat = tables.swapaxes(1, 2).reshape(len(array), -1)
    layout = f"{len(array)} mocks in one array"
    return Matrix(name, layout, flat, "mocks", ells=usual_ells(tables.shape[2]), order="by_ell")


def _from_table(table: Table, options: ReadOptions) -> Matrix:
    are_mocks = options.covariance_kind == "mocks"
    if not are_mocks and (columns := list_columns(table, options.covariance_columns)):
        return read_list(table, columns)
    values = _without_labels(table.columns(table.body))
    height, width = values.shape
    if height == width and not are_mocks:
        return Matrix(table.name, "square matrix", values, comments=table.comments)
    # Few columns are more likely a list or a measurement; few extra rows, a damaged matrix.
    if are_mocks or (width > 9 and height > width + 2 and not _starts_symmetric(values)):
        names = [table.place(row) for row in range(len(table.numbers) - height, len(table.numbers))]
        return Matrix(table.name, f"{height} mocks, one a row", values, "mocks", mock_names=names)
    raise BisqError(
        f"{table.name} has the wrong size: {height} rows of {width} numbers are not a square "
        "matrix. Is it cut off, or a row repeated? For a long list, name the columns in "
        "`covariance_columns`; for one mock a row, give `covariance_kind: mocks`."
    )


def _without_labels(values: Array) -> Array:
    """Drop the numbering of rows and columns that pandas writes by default."""
    if min(values.shape) > 3:
        if np.array_equal(values[0, 1:], np.arange(values.shape[1] - 1)):
            return values[1:, 1:]
        if np.array_equal(values[0], np.arange(values.shape[1])):
            return values[1:]
    return values


def _starts_symmetric(values: Array) -> bool:
    return bool(np.allclose(values[0, 1:3], values[1:3, 0], rtol=1e-4, atol=0))
