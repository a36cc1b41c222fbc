"""From sources to a Measurement: read, match, cut, check."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import plausibility
from cobaya_bisq.measurement.bins import require_distinct
from cobaya_bisq.measurement.containers import format_of
from cobaya_bisq.measurement.matching import cut_window, rows_in, select
from cobaya_bisq.measurement.matrices import read_matrix
from cobaya_bisq.measurement.mock_sets import kept_mocks, sample_covariance
from cobaya_bisq.measurement.model import Measurement
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.parts import Indices, Matrix, Points, Vector
from cobaya_bisq.measurement.placing import place
from cobaya_bisq.measurement.sources import files_of
from cobaya_bisq.measurement.vectors import read_data


def read(data: Any, covariance: Any = None, **given: Any) -> Measurement:
    options = ReadOptions.parse(given)
    vector = read_data(data, options)
    is_set, kind = options.data_row is not None, format_of(data)
    if covariance is None:
        if not (is_set or kind in ("npz", "hdf5") or isinstance(data, Mapping)):
            raise BisqError(f"{vector.name} holds no covariance. Give one as `covariance`.")
        covariance = data
    is_same = covariance is data or (kind and files_of(data) == files_of(covariance))
    if is_same and (is_set or kind == "hdf5"):
        # What describes the data then describes the mocks or the observable of the covariance.
        shared = {
            "covariance_key": options.covariance_key or options.data_key,
            "covariance_columns": options.covariance_columns or options.columns,
            "covariance_ells": options.covariance_ells or options.data_ells,
        }
        options = options.model_copy(update=shared)
    return assemble(vector, read_matrix(covariance, options), options)[0]


def assemble(data: Vector, matrix: Matrix, options: ReadOptions) -> tuple[Measurement, Indices]:
    """The measurement, and the rows of `matrix` that it took."""
    h = options.h or 1.0
    placed = _placed(matrix, data, options)
    kept = select(data, placed, matrix.name, options)
    rows = rows_in(placed, matrix.name, data, kept)
    points = data.points[kept]
    plausibility.require_sound_values(data, kept, h)

    mocks = kept_mocks(matrix, rows, points, h) if matrix.kind == "mocks" else None
    cut = matrix.part(rows).values if mocks is None else sample_covariance(mocks, matrix.name)
    bins = points[points.rows_of(points.ells[0])]
    assert bins.edges is not None
    measurement = Measurement(
        h * bins.s,
        h * bins.edges,
        points.ells,
        data.values[kept],
        options.covariance_scale * cut,
        mocks,
        cut_window(data.window, data, kept, h) if data.window else None,
        _provenance(data, matrix, placed, options),
    )
    if options.covariance_kind != "covariance":
        plausibility.require_covariance_of_xi(measurement.covariance, matrix.name, data, kept)
    plausibility.require_matching_errors(cut, matrix.name, data, kept, options)
    return measurement, rows


def read_mocks(source: Any, like: Measurement, key: str | None = None, **given: Any) -> Array:
    """A set of mocks, one a row, cut to the bins and multipoles of `like`.

    `source` and the options are those of a covariance given as mocks. `key` is short for
    `covariance_key`.
    """
    options = ReadOptions.parse({**given, "covariance_kind": "mocks"})
    options = options.model_copy(update={"covariance_key": key or options.covariance_key})
    h = options.h or 1.0
    points = Points.grid(like.ells, like.s / h, like.edges / h)
    target = Vector("the measurement", "", points, like.values)
    matrix = read_matrix(source, options)
    rows = rows_in(_placed(matrix, target, options), matrix.name, target, np.arange(len(points)))
    return kept_mocks(matrix, rows, points, h)


def _placed(matrix: Matrix, data: Vector, options: ReadOptions) -> Points:
    points = place(matrix, data, options)
    require_distinct(points, lambda _: matrix.name)
    return points


def _provenance(
    data: Vector, matrix: Matrix, placed: Points, options: ReadOptions
) -> dict[str, str]:
    unit = f" Mpc, converted with h = {options.h:g}" if options.h else " Mpc/h"
    notes = {
        "data": data.name,
        "data layout": data.layout,
        "data cover": data.points.summary() + unit,
        "covariance": matrix.name,
        "covariance layout": matrix.layout,
        "covariance covers": placed.summary() + unit,
        "matched by": "coordinates" if matrix.points else "position",
    }
    if data.rough_edges:
        notes["bin widths"] = "estimated from uneven centres; `s_edges` gives them exactly"
    if options.covariance_scale != 1:
        notes["covariance scale"] = f"{options.covariance_scale:g}"
    return notes
