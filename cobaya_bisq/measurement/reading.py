"""From sources to a data vector: read, match, cut, check and merge."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import angles, bins, plausibility
from cobaya_bisq.measurement.content import Content, in_sample
from cobaya_bisq.measurement.covariance_rows import placed
from cobaya_bisq.measurement.covariances import read_matrix, valid_covariance
from cobaya_bisq.measurement.data_vector import DataVector, select
from cobaya_bisq.measurement.lsstypes import Tree
from cobaya_bisq.measurement.names import OBSERVABLES
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.points import SYMBOL, Points, require_within_limit
from cobaya_bisq.measurement.sets import read_set, read_vectors, with_ells
from cobaya_bisq.measurement.sources import files_of, is_keyed, items_of, open_all
from cobaya_bisq.measurement.text import Table, as_numbers
from cobaya_bisq.measurement.windows import read_windows
from cobaya_bisq.options import entry

_MOST_COLUMNS = 12  # of a tuple of arrays
_Files = Mapping[str, list[Table | Tree]]  # by the keys of `data`


def _opened(
    given: Any, options: ReadOptions
) -> tuple[Mapping[str, Any], dict[str, str], _Files, dict[str, Content]]:
    """By each key of `data`: its source, its sample, its open files and their content."""
    sources = given if is_keyed(given) else {"": given}  # by sample, or by observable
    samples = {key: "" if sources.keys() <= {*OBSERVABLES} else str(key) for key in sources}
    files = {key: [*open_all(_items(sources[key]), "data")] for key in sources}
    parts = {key: _read_data(files[key], samples[key], options) for key in sources}
    return sources, samples, files, parts


def uncut_points(given: Any, options: ReadOptions) -> Points:
    """All that the data's files hold, in their order and unit."""
    given, _, options = angles.unpacked(given, None, options)
    uncut = Content.join([*_opened(given, options)[-1].values()])
    return bins.with_edges(uncut.points, options, uncut.place)[0]


def read_data_vector(given: Any, covariance: Any, options: ReadOptions) -> DataVector:
    given, covariance, options = angles.unpacked(given, covariance, options)
    sources, samples, files, parts = _opened(given, options)
    uncut = Content.join([*parts.values()])
    require_within_limit(len(uncut.points), uncut.name)
    points, is_rough = bins.with_edges(_wanted(uncut, options), options, uncut.place)
    data = replace(uncut, points=points, is_rough=is_rough)

    covariance, options = _covariance_source(covariance, sources, files, data, options)
    if isinstance(covariance, Mapping) and covariance.keys() == sources.keys():
        as_read = matrix = _paired_mocks(covariance, parts, data, options)
    else:
        matrix = placed(as_read := read_matrix(covariance, options), data, options)

    # Where the covariance has wider bins than the data, the cuts keep or drop those whole.
    ours, wide = _rescaled(points, options), bins.widened(points, matrix.points)
    kept = select(_rescaled(wide, options), data.name, options, _rescaled(matrix.points, options))
    kept = kept[np.concatenate([*points[kept].multipoles.values()])]
    plausibility.require_whole(data, kept, matrix, options)
    merged = bins.merged(points[kept], options.rebin)
    rows, is_part = matrix.rows_for(data, kept, merged), np.any(wide.edges != points.edges, axis=1)
    fitted = replace(data, errors=np.where(is_part, np.nan, data.errors))[kept]
    is_used = ~(is_part & (points.modes == 0))[kept]  # an empty part of a bin may hold anything
    plausibility.require_sound_values(data, kept[is_used], options)
    if matrix.kind == "mocks":
        mocks = _mocks(matrix, rows, fitted.points, options)
        cut = np.atleast_2d(np.cov(mocks, rowvar=False, ddof=int(len(mocks) > 1)))
    else:
        mocks, unit = None, _unit(fitted.points, options)
        cut = matrix.values[np.ix_(rows, rows)] * np.outer(unit, unit)
    by_sample = [(samples[key], item) for key in files for item in files[key]]
    read = angles.read_distributions if options.is_angular else partial(read_windows, by_sample)
    windows: Mapping[Any, Any] = read(data, kept, merged, options)
    vector = DataVector(
        ours[kept],
        _converted(fitted.values, fitted.points, options),
        options.covariance_scale * cut,
        mocks,
        {key: window for key, window in windows.items() if window},
        _provenance(replace(data, points=uncut.points), matrix, bool(as_read.points), options),
        lacks_window="pk" in {key.observable for key in merged.statistics - windows.keys()},
    ).merged(options.rebin)
    if mocks is not None and len(mocks) <= len(vector.points):
        raise BisqError(
            f"{matrix.name}: {len(mocks)} mocks are too few for {len(vector.points)} values, whose "
            "covariance is then not positive definite. Use many more mocks, or fewer bins."
        )
    if not np.isfinite(cut).all() or cut.diagonal().min() <= 0:  # merging has hidden where
        valid_covariance(cut, matrix.name, fitted.describe)
    errors = np.sqrt(matrix.variances[rows[is_used]])
    plausibility.require_sound_errors(errors, matrix.name, fitted[is_used], options)
    return angles.apart(vector) if options.separate_bins else vector


def read_mocks_at(
    fine: Points, coarse: Points, source: Any, options: ReadOptions, uncut: Sequence[Points] = ()
) -> tuple[Array, list[str | int]]:
    """The mocks of `source`, one a row, in our unit and merged from `fine` to `coarse` bins. With
    them comes each one's file, or else its index.

    Rows without coordinates may also hold the `coarse` bins, or any of the data's `uncut` ones.
    """
    matrix = read_matrix(source, options)
    width = None if matrix.points else matrix.values.shape[1]
    points, merged = (
        _rescaled(each.of_sample(""), options, -1)
        for each in (coarse if width == len(coarse) else fine, coarse)
    )
    target = Content("the measurement", "", np.zeros(len(points)), points)
    if options.is_angular and uncut and 0 < len(matrix.points.ells) < max(uncut[0].ells):
        raise BisqError(f"{matrix.name} lacks some of the data's bins of redshift. Give them all.")
    held = next((each for each in [points, *uncut] if len(each) == width), points).of_sample("")
    matrix = placed(matrix, Content(target.name, "", np.zeros(len(held)), held), options)
    rows = matrix.rows_for(target, np.arange(len(points)), merged)
    is_named = len(files_of(source)) >= len(matrix.values)
    names = [*matrix.places] if is_named else [*range(len(matrix.values))]
    return bins.mean(_mocks(matrix, rows, points, options), points, merged), names


def _items(source: Any) -> list[Any]:
    """The files or tables of one sample."""
    if source is None:
        raise BisqError("`data` is missing. Give the path of the measured multipoles.")
    if (files := items_of(source)) or not isinstance(source, list | tuple) or not source:
        return files or [source]
    arrays = [as_numbers(item, "`data`") for item in source]
    if all(array.ndim == 2 for array in arrays):
        return arrays
    if len(arrays) == 2 and arrays[0].ndim == 1 and arrays[0].shape != arrays[1].shape:
        return [{"scale": arrays[0], "values": arrays[1]}]
    are_columns = len(arrays) <= _MOST_COLUMNS and np.all(np.diff(arrays[0].ravel()) > 0)
    return [as_numbers(source, "`data`").T if are_columns else source]


def _read_data(items: list[Table | Tree], sample: str, options: ReadOptions) -> Content:
    row, side = options.data_row, options.data_side()
    if row is not None and len(items) > 1:
        parts = [read_set(items, side)]
    elif options.is_angular:
        parts = angles.in_turn(read_vectors(items, side))
    else:
        parts = with_ells(read_vectors(items, side), side)
    parts = [part[in_sample(part.points, sample, side, part.name)] for part in parts]
    held = [key[1:] for part in parts for key in part.points.multipoles]
    if len(set(held)) < len(held) or not held:
        raise BisqError(
            f"{parts[0].name}: `data` holds no multipoles of ξ or P, or one of them twice. List "
            "one file for each, or choose one of a set of mocks with `data_row`."
        )
    data = Content.join(parts)
    if data.values.ndim > 1:
        if row is None or row >= len(data.values):
            raise BisqError(
                f"{data.name} holds {len(data.values)} mocks. Choose one with `data_row`, from 0 "
                f"to {len(data.values) - 1}."
            )
        data = Content(data.mock_name(row), data.layout, data.values[row], data.points)
    elif row is not None:
        raise BisqError(f"{data.name} is one measurement, not a set. Remove `data_row`.")
    return replace(data, points=data.points.of_sample(sample))


def _wanted(data: Content, options: ReadOptions) -> Points:
    """Rows of other `observables` are no points, but keep their places: a covariance has them."""
    points, centre = data.points, data.points.centre.copy()
    for sample in dict.fromkeys(key.sample for key in points.statistics):
        held = [name for name in SYMBOL if (sample, name) in points.statistics]
        wanted = entry(options.observables, "observables", sample) or held[:1]
        wanted = held if wanted == "all" else wanted
        for observable in set(wanted) - set(held):
            raise BisqError(
                f"{data.name} holds {points.summary()}, and no multipoles of {SYMBOL[observable]}. "
                "Separations go with XiLikelihood or `observables: [xi]`, and wavenumbers with "
                "PkLikelihood or `observables: [pk]`."
            )
        centre[(points.sample == sample) & ~np.isin(points.observable, wanted)] = np.nan
    return replace(points, centre=centre)


def _covariance_source(
    given: Any, sources: Mapping[str, Any], files: _Files, data: Content, options: ReadOptions
) -> tuple[Any, ReadOptions]:
    """That `given`, or else the data's own open `files`; and the options that go with it."""
    first, items = next(zip(sources.values(), files.values(), strict=True))

    def is_first(source: Any) -> bool:
        return source is first or files_of(source) == files_of(first) != []

    is_set = options.data_row is not None
    if (is_set or data.layout == "lsstypes") and (given is None or is_first(given)):
        options = options.with_data_names_for_covariance()
    if given is not None:
        return given, options
    is_one = all(map(is_first, sources.values()))
    if is_set:
        return items if is_one else files, options
    if not is_one or (isinstance(items[0], Table) and not items[0].names):
        raise BisqError(f"{data.name} holds no covariance. Give one as `covariance`.")
    return items[:1], options


def _paired_mocks(
    sources: Mapping[str, Any], parts: Mapping[str, Content], data: Content, options: ReadOptions
) -> Content:
    """A set of mocks for each of the `parts` that make up the data, side by side."""
    options, sets = options.model_copy(update={"covariance_kind": "mocks"}), []
    ends = np.cumsum([len(part.points) for part in parts.values()])
    for key, rows in zip(parts, np.split(np.arange(ends[-1]), ends[:-1]), strict=True):
        if (part := replace(parts[key], points=data.points[rows])).points.statistics:
            sets.append(placed(read_matrix(sources[key], options), part, options))
    return replace(Content.join(sets), layout=f"{len(sets[0].values)} mocks, paired")


def _mocks(matrix: Content, rows: Indices, points: Points, options: ReadOptions) -> Array:
    plausibility.require_sound_mocks(matrix.values[:, rows], matrix.mock_name, points, options)
    return _converted(matrix.values[:, rows], points, options)


def _converted(values: Array, points: Points, options: ReadOptions) -> Array:
    """In our unit, and without shot noise."""
    noise = np.zeros(len(points))
    for (sample, observable, ell), rows in points.multipoles.items():
        if observable == "pk" and (ell == 0 or points[rows].wedges):
            noise[rows] = entry(options.shot_noise, "shot_noise", sample, "pk") or 0
    return (values - noise) * _unit(points, options)


def _unit(points: Points, options: ReadOptions) -> Array:
    """What turns the files' value at each point into ours: P(k) is a volume."""
    return np.where(points.observable == "pk", (options.h or 1) ** 3, 1)


def _rescaled(points: Points, options: ReadOptions, power: int = 1) -> Points:
    """From the files' unit to ours, or back with a `power` of −1."""
    scale = np.where(points.observable == "xi", *map(options.scale_of, OBSERVABLES)) ** power
    return replace(points, centre=scale * points.centre, edges=scale[:, None] * points.edges)


def _provenance(
    data: Content, matrix: Content, has_coordinates: bool, options: ReadOptions
) -> dict[str, str]:
    unit = f", in Mpc and converted with h = {options.h:g}" if options.h else ""
    notes = {
        "data": data.name,
        "data layout": data.layout,
        "data cover": data.points.summary() + unit,
        "covariance": matrix.name,
        "covariance layout": matrix.layout,
        "covariance covers": matrix.points.summary() + unit,
        "matched by": "coordinates" if has_coordinates else "position",
        "bin widths": "guessed from uneven centres; give `s_edges` or `k_edges`" * data.is_rough,
        "covariance scale": f"{options.covariance_scale:g}" * (options.covariance_scale != 1),
    }
    return {heading: text for heading, text in notes.items() if text}
