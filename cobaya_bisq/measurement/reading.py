"""From sources to a Measurement: read, match, cut, check and merge."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import bins, cuts, plausibility
from cobaya_bisq.measurement.covariance_rows import chosen, place
from cobaya_bisq.measurement.covariances import Matrix, read_matrix
from cobaya_bisq.measurement.model import Measurement, valid_covariance
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import SCALE, SYMBOL, Points, require_within_limit
from cobaya_bisq.measurement.sets import read_set, read_vectors, with_ells
from cobaya_bisq.measurement.sources import files_of, is_keyed, numbers, opened
from cobaya_bisq.measurement.text import Table
from cobaya_bisq.measurement.vectors import Vector
from cobaya_bisq.measurement.windows import read_windows
from cobaya_bisq.options import entry

_MOST_COLUMNS = 12  # of a tuple of arrays


def read(given: Any, covariance: Any, options: ReadOptions) -> Measurement:
    # By sample, or by observable for one sample.
    sources = given if is_keyed(given) else {"": given}
    samples = {key: "" if sources.keys() <= SYMBOL.keys() else str(key) for key in sources}
    vectors = {key: _read_data(sources[key], samples[key], options) for key in sources}
    uncut = Vector.join([*vectors.values()])
    require_within_limit(len(uncut.points), uncut.name)
    data = _with_edges(cuts.with_wanted_observables(uncut, options), options)

    matrix, placed = _read_covariance(covariance, sources, vectors, data, options)
    kept = cuts.select(data, placed, matrix.name, options)
    fine = data.points[kept]
    rows = cuts.rows_in(placed, matrix.name, fine, data)
    plausibility.require_sound_values(data, kept, options)
    coarse = bins.merged(fine, lambda *key: entry(options.rebin, "rebin", *key) or 1)

    def finished(values: Array) -> Array:
        return bins.averaged(_in_our_units(values, fine, options), fine, coarse)

    mocks, variances = None, matrix.variances[rows]
    if matrix.kind == "mocks":
        plausibility.require_sound_mocks(matrix.values[:, rows], matrix, fine, options)
        mocks = finished(matrix.values[:, rows] - _shot_noise(fine, options))
        if len(mocks) <= len(coarse):
            raise BisqError(
                f"{matrix.name}: {len(mocks)} mocks are too few for {len(coarse)} values, whose "
                "covariance is then not positive definite. Use many more mocks, or fewer bins."
            )
        cut = np.atleast_2d(np.cov(mocks, rowvar=False))
    else:
        cut = matrix.values[np.ix_(rows, rows)]
        if not np.isfinite(cut).all() or variances.min() <= 0:  # merging would hide where
            valid_covariance(cut, matrix.name, fine.describe)
        cut = finished(finished(cut).T)
    files = [(samples[key], path) for key in sources for path in files_of(sources[key])]
    measurement = Measurement(
        _rescaled(coarse, options, 1),
        finished(data.values[kept] - _shot_noise(fine, options)),
        options.covariance_scale * cut,
        mocks,
        read_windows(files, data, fine, coarse, options),
        _provenance(replace(data, points=uncut.points), matrix, placed, options),
        _rescaled(fine, options, 1) if len(fine) > len(coarse) else None,
    )
    plausibility.require_sound_errors(np.sqrt(variances), matrix.name, data, kept, options)
    return measurement


def read_mocks(source: Any, like: Measurement, key: str | None = None, **given: Any) -> Array:
    """A set of mocks, one a row, in the bins of `like`.

    `source` and the options are those of a covariance given as mocks. `key` is short for
    `covariance_key`.
    """
    options = ReadOptions.parse({"covariance_key": key, **given, "covariance_kind": "mocks"})
    fine = (like.unmerged or like.points).of_sample("")
    points = _rescaled(fine, options, -1)
    target = Vector.of("the measurement", "", points, np.zeros(len(points)))
    matrix = read_matrix(source, options)
    rows = cuts.rows_in(place(matrix, target, options), matrix.name, points, target)
    plausibility.require_sound_mocks(matrix.values[:, rows], matrix, points, options)
    mocks = _in_our_units(matrix.values[:, rows] - _shot_noise(points, options), points, options)
    return bins.averaged(mocks, fine, like.points.of_sample(""))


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
    stated = {own: getattr(options, f"{scale}_edges") for own, scale in SCALE.items()}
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
