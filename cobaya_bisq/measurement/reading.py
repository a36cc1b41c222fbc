"""From sources to a Measurement: read, match, cut, check and merge."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import bins, cuts, plausibility
from cobaya_bisq.measurement.covariance_rows import chosen, place
from cobaya_bisq.measurement.covariances import Matrix, read_matrix, valid_covariance
from cobaya_bisq.measurement.data_vector import DataVector, select
from cobaya_bisq.measurement.names import OBSERVABLES
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import SCALE, Points, require_within_limit
from cobaya_bisq.measurement.sets import read_set, read_vectors, with_ells
from cobaya_bisq.measurement.sources import files_of, is_keyed, numbers, opened
from cobaya_bisq.measurement.text import Table
from cobaya_bisq.measurement.vectors import Vector
from cobaya_bisq.measurement.windows import read_windows
from cobaya_bisq.options import entry

_MOST_COLUMNS = 12  # of a tuple of arrays


def read_data_vector(given: Any, covariance: Any, options: ReadOptions) -> DataVector:
    # By sample, or by observable for one sample.
    sources = given if is_keyed(given) else {"": given}
    samples = {key: "" if sources.keys() <= {*OBSERVABLES} else str(key) for key in sources}
    vectors = {key: _read_data(sources[key], samples[key], options) for key in sources}
    uncut = Vector.join([*vectors.values()])
    require_within_limit(len(uncut.points), uncut.name)
    data = _with_edges(cuts.with_wanted_observables(uncut, options), options)

    matrix, placed = _read_covariance(covariance, sources, vectors, data, options)
    kept = select(
        _rescaled(data.points, options, 1), data.name, options, _rescaled(placed, options, 1)
    )
    cuts.require_whole(data, kept, placed, matrix.name, options)
    points, mocks = data.points[kept], None
    rows = cuts.rows_in(placed, matrix.name, points, data)
    plausibility.require_sound_values(data, kept, options)
    if matrix.kind == "mocks":
        plausibility.require_sound_mocks(mocks := matrix.values[:, rows], matrix, points, options)
        cut = np.atleast_2d(np.cov(mocks, rowvar=False, ddof=int(len(mocks) > 1)))
    else:
        cut = matrix.values[np.ix_(rows, rows)]
    files = [(samples[key], path) for key in sources for path in files_of(sources[key])]
    unit = _in_our_units(np.ones(len(points)), points, options)
    vector = DataVector(
        _rescaled(points, options, 1),
        unit * (data.values[kept] - _shot_noise(points, options)),
        options.covariance_scale * (unit * (unit * cut).T),
        None if mocks is None else unit * (mocks - _shot_noise(points, options)),
        read_windows(files, data, points, options),
        _provenance(replace(data, points=uncut.points), matrix, placed, options),
    ).merged(options.rebin)
    if mocks is not None and len(mocks) <= len(vector.points):
        raise BisqError(
            f"{matrix.name}: {len(mocks)} mocks are too few for {len(vector.points)} values, whose "
            "covariance is then not positive definite. Use many more mocks, or fewer bins."
        )
    if not np.isfinite(cut).all() or cut.diagonal().min() <= 0:  # merging has hidden where
        valid_covariance(cut, matrix.name, points.describe)
    plausibility.require_sound_errors(np.sqrt(cut.diagonal()), matrix.name, data, kept, options)
    return vector


def read_mocks_at(fine: Points, source: Any, options: ReadOptions) -> Array:
    points = _rescaled(fine, options, -1)
    target = Vector.of("the measurement", "", points, np.zeros(len(points)))
    matrix = read_matrix(source, options)
    rows = cuts.rows_in(place(matrix, target, options), matrix.name, points, target)
    plausibility.require_sound_mocks(matrix.values[:, rows], matrix, points, options)
    return _in_our_units(matrix.values[:, rows] - _shot_noise(points, options), points, options)


def _items(source: Any) -> list[Any]:
    """The files or tables of one sample."""
    if source is None:
        raise BisqError("`data` is missing. Give the path of the measured multipoles.")
    if (files := files_of(source)) or not isinstance(source, list | tuple) or not source:
        return files or [source]
    arrays = [numbers(item, "`data`") for item in source]
    if all(array.ndim == 2 for array in arrays):
        return arrays
    if len(arrays) == 2 and arrays[0].ndim == 1 and arrays[0].shape != arrays[1].shape:
        return [{"scale": arrays[0], "values": arrays[1]}]
    are_columns = len(arrays) <= _MOST_COLUMNS and np.all(np.diff(arrays[0].ravel()) > 0)
    return [numbers(source, "`data`").T if are_columns else source]


def _read_data(source: Any, sample: str, options: ReadOptions) -> Vector:
    items, row, side = _items(source), options.data_row, options.data_side()
    if row is not None and len(items) > 1:
        vectors = [read_set(items, side)]
    else:
        vectors = with_ells(read_vectors(items, side), side)
    key = options.data_key
    vectors = [own[chosen(own.points, sample, key, own.name, "data")] for own in vectors]
    held = [own[1:] for vector in vectors for own in vector.points.multipoles]
    if len(set(held)) < len(held) or not held:
        raise BisqError(
            f"{vectors[0].name}: `data` holds no multipoles of ξ or P, or one of them twice. List "
            "one file for each, or choose one of a set of mocks with `data_row`."
        )
    data = Vector.join(vectors)
    data = replace(data, points=data.points.of_sample(sample))
    if data.values.ndim == 1:
        if row is not None:
            raise BisqError(f"{data.name} is one measurement, not a set. Remove `data_row`.")
        return data
    if row is None or row >= len(data.values):
        raise BisqError(
            f"{data.name} holds {len(data.values)} mocks. Choose one with `data_row`, from 0 to "
            f"{len(data.values) - 1}."
        )
    return Vector.of(data.places[row], data.layout, data.points, data.values[row])


def _with_edges(data: Vector, options: ReadOptions) -> Vector:
    bins.require_distinct(data.points, data.place)
    stated = {own: getattr(options, f"{SCALE[own]}_edges") for own in OBSERVABLES}
    edges = {own: given and bins.pairs(np.array(given)) for own, given in stated.items()}
    points, is_rough = bins.with_edges(data.points, edges, data.place)
    return replace(data, points=points, is_rough=is_rough)


def _read_covariance(
    source: Any,
    data: Mapping[str, Any],
    vectors: Mapping[str, Vector],
    whole: Vector,
    options: ReadOptions,
) -> tuple[Matrix, Points]:
    """The matrix, and the point of each of its rows."""
    (first, *others), is_set = data.values(), options.data_row is not None
    is_own = source is None or source is first or files_of(source) == files_of(first) != []
    if is_own and (is_set or whole.layout == "lsstypes"):  # what describes the data describes it
        names = {"key": "data_key", "columns": "columns", "ells": "data_ells"}
        shared = {f"covariance_{name}": getattr(options, own) for name, own in names.items()}
        options = options.model_copy(
            update=shared | options.typed(include={*shared}, exclude_none=True)
        )
    if source is None:
        is_one = all(files_of(own) == files_of(first) != [] for own in others)
        source = (first if is_one else data) if is_set else _items(first)[0]
        if not is_set and (not is_one or isinstance(opened(source, "data"), Table)):
            raise BisqError(f"{whole.name} holds no covariance. Give one as `covariance`.")
    if not (isinstance(source, Mapping) and source.keys() == data.keys()):
        matrix = read_matrix(source, options)
        return matrix, place(matrix, whole, options)
    options, sets, start = options.model_copy(update={"covariance_kind": "mocks"}), [], 0
    for key, vector in vectors.items():
        own = replace(vector, points=whole.points[start : start + len(vector.points)])
        start += len(vector.points)
        if own.points.statistics:
            matrix = read_matrix(source[key], options)
            sets.append(
                Vector.of(matrix.name, "paired", place(matrix, own, options), matrix.values)
            )
    matrix = Matrix.of_mocks(Vector.join(sets))
    return matrix, Points.join([each.points for each in sets])


def _shot_noise(points: Points, options: ReadOptions) -> Array:
    noise = np.zeros(len(points))
    for (sample, observable, ell), rows in points.multipoles.items():
        if (observable, ell) == ("pk", 0):
            noise[rows] = entry(options.shot_noise, "shot_noise", sample) or 0
    return noise


def _in_our_units(values: Array, points: Points, options: ReadOptions) -> Array:
    return values * np.where(points.observable == "pk", (options.h or 1) ** 3, 1)


def _rescaled(points: Points, options: ReadOptions, power: int) -> Points:
    """From the files' unit to ours, or back with a `power` of −1."""
    scale = np.where(points.observable == "xi", *map(options.scale_of, ("xi", "pk"))) ** power
    return replace(points, centre=scale * points.centre, edges=scale[:, None] * points.edges)


def _provenance(
    data: Vector, matrix: Matrix, placed: Points, options: ReadOptions
) -> dict[str, str]:
    unit = f", in Mpc and converted with h = {options.h:g}" if options.h else ""
    notes = {
        "data": data.name,
        "data layout": data.layout,
        "data cover": data.points.summary() + unit,
        "covariance": matrix.name,
        "covariance layout": matrix.layout,
        "covariance covers": placed.summary() + unit,
        "matched by": "coordinates" if matrix.points else "position",
        "bin widths": "guessed from uneven centres; give `s_edges` or `k_edges`" * data.is_rough,
        "covariance scale": f"{options.covariance_scale:g}" * (options.covariance_scale != 1),
    }
    return {heading: text for heading, text in notes.items() if text}
