"""From sources to a Measurement: read, match, cut, check and merge."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import bins, plausibility
from cobaya_bisq.measurement.covariances import Matrix, read_matrix
from cobaya_bisq.measurement.lsstypes import Content, read_lsstypes
from cobaya_bisq.measurement.model import Measurement, Window, valid_covariance
from cobaya_bisq.measurement.names import COORDINATES, role_of
from cobaya_bisq.measurement.options import ReadOptions
from cobaya_bisq.measurement.placing import chosen, place
from cobaya_bisq.measurement.points import SCALE, SYMBOL, Points, Statistic, require_within_limit
from cobaya_bisq.measurement.sources import files_of, is_paths, numbers, opened
from cobaya_bisq.measurement.vectors import Vector, read_set, read_vector, with_ells
from cobaya_bisq.measurement.windows import on_theory, read_window
from cobaya_bisq.options import entry

_MOST_COLUMNS = 12  # of a tuple of arrays


def read(data: Any, covariance: Any, options: ReadOptions) -> Measurement:
    # By sample, or by observable for one sample.
    sources = data if _is_keyed(data) else {"": data}
    samples = {key: "" if sources.keys() <= SYMBOL.keys() else str(key) for key in sources}
    vectors = {key: _read_data(sources[key], samples[key], options) for key in sources}
    whole = Vector.join([*vectors.values()])
    require_within_limit(len(whole.points), whole.name)
    held, whole = whole.points.summary(), _with_wanted_observables(whole, options)
    bins.require_distinct(whole.points, whole.place)
    stated = {o: getattr(options, f"{scale}_edges") for o, scale in SCALE.items()}
    edges = {o: own and bins.pairs(np.array(own)) for o, own in stated.items()}
    points, is_rough = bins.with_edges(whole.points, edges, whole.place)
    whole = replace(whole, points=points)

    matrix, placed = _read_covariance(covariance, sources, vectors, whole, options)
    kept = _select(whole, placed, matrix.name, options, is_rough)
    fine = whole.points[kept]
    rows = _rows_in(placed, matrix.name, fine, whole, is_rough)
    plausibility.require_sound_values(whole, kept, options)
    coarse = bins.merged(fine, lambda *key: entry(options.rebin, "rebin", *key) or 1)

    def finished(values: Array) -> Array:
        return bins.averaged(_in_our_units(values, fine, options), fine, coarse)

    mocks = None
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
        if not np.isfinite(cut).all() or cut.diagonal().min() <= 0:  # merging would hide where
            valid_covariance(cut, matrix.name, fine.describe)
        cut = finished(finished(cut).T)
    windows = dict(_windows(sources, samples, whole, fine, coarse, options, is_rough))
    unit = f", in Mpc and converted with h = {options.h:g}" if options.h else ""
    provenance = {
        "data": whole.name,
        "data layout": whole.layout,
        "data cover": held + unit,
        "covariance": matrix.name,
        "covariance layout": matrix.layout,
        "covariance covers": placed.summary() + unit,
        "matched by": "coordinates" if matrix.points else "position",
    }
    if is_rough:
        provenance["bin widths"] = "estimated from uneven centres; `s_edges` or `k_edges` is exact"
    if options.covariance_scale != 1:
        provenance["covariance scale"] = f"{options.covariance_scale:g}"
    measurement = Measurement(
        _rescaled(coarse, options, 1),
        finished(whole.values[kept] - _shot_noise(fine, options)),
        options.covariance_scale * cut,
        mocks,
        windows,
        provenance,
        _rescaled(fine, options, 1) if len(fine) > len(coarse) else None,
    )
    errors = np.sqrt(
        matrix.variances[rows] * (1 if mocks is None else len(mocks) / (len(mocks) - 1))
    )
    plausibility.require_sound_errors(errors, matrix.name, whole, kept, options)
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
    rows = _rows_in(place(matrix, target, options), matrix.name, points, target, False)
    plausibility.require_sound_mocks(matrix.values[:, rows], matrix, points, options)
    mocks = _in_our_units(matrix.values[:, rows] - _shot_noise(points, options), points, options)
    return bins.averaged(mocks, fine, like.points.of_sample(""))


def _is_keyed(source: Any) -> bool:
    """Whether a mapping holds several sources, and not the named arrays of one."""
    if not isinstance(source, Mapping) or not source:
        return False
    has_bins = any(role_of(str(key)).kind in COORDINATES for key in source)
    return is_paths(source) or not has_bins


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
    items, row = _items(source), options.data_row
    side = options.data_side()
    if row is not None and len(items) > 1:
        vectors = [read_set(items, side)]
    else:
        vectors = with_ells([v for item in items if (v := read_vector(item, side))], side)
    if not vectors:
        raise BisqError("`data` holds a window, and no measurement. List the multipoles too.")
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


def _read_covariance(
    source: Any,
    data: Mapping[str, Any],
    vectors: Mapping[str, Vector],
    whole: Vector,
    options: ReadOptions,
) -> tuple[Matrix, Points]:
    """The matrix, and the point of each of its rows."""
    first, is_set = next(iter(data.values())), options.data_row is not None
    if source is None:
        is_alone = all(
            own is first or files_of(own) == files_of(first) != [] for own in data.values()
        )
        is_table = not isinstance(first, Mapping) and whole.layout != "lsstypes"
        if not is_set and (
            not is_alone or (is_table and not (files_of(first) and "arrays" in whole.layout))
        ):
            raise BisqError(f"{whole.name} holds no covariance. Give one as `covariance`.")
        source = first if is_alone else data
    if (is_set or whole.layout == "lsstypes") and (
        source is first or source is data or files_of(source) == files_of(first) != []
    ):
        # What describes the data then describes the covariance too.
        options = options.model_copy(
            update={
                "covariance_key": options.covariance_key or options.data_key,
                "covariance_columns": options.covariance_columns or options.columns,
                "covariance_ells": options.covariance_ells or options.data_ells,
            }
        )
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


def _with_wanted_observables(data: Vector, options: ReadOptions) -> Vector:
    """The rows of others keep their places, as a covariance may have them, but are no points."""
    points, centre, fitted = data.points, data.points.centre.copy(), set()
    for sample in dict.fromkeys(key.sample for key in points.statistics):
        held = [observable for observable in SYMBOL if (sample, observable) in points.statistics]
        wanted = entry(options.observables, "observables", sample) or held[:1]
        fitted |= (wanted := set(held if wanted == "all" else wanted))
        for observable in wanted - set(held):
            raise BisqError(
                f"{data.name} holds {points.summary()}, and no multipoles of {SYMBOL[observable]}. "
                "Separations go with XiLikelihood or `observables: [xi]`, and wavenumbers with "
                "PkLikelihood or `observables: [pk]`."
            )
        centre[(points.sample == sample) & ~np.isin(points.observable, [*wanted])] = np.nan
    own = {"xi": ["s_range", "s_edges"], "pk": ["k_range", "k_edges", "shot_noise"]}
    for option in [name for o in own.keys() - fitted for name in own[o] if getattr(options, name)]:
        raise BisqError(f"`{option}` has no effect on what is fitted. Check `observables`.")
    return replace(data, points=replace(points, centre=centre))


def _select(
    data: Vector, other: Points, name: str, options: ReadOptions, is_rough: bool
) -> Indices:
    """The points to fit, in the order of a Measurement. `other` are the covariance's."""
    points, kept, samples = data.points, [], data.points.sample.tolist()
    is_shared = bins.match(points, other, not is_rough) != bins.ABSENT
    for own in sorted(points.statistics, key=lambda k: (samples.index(k[0]), k[1] != "xi")):
        scale = SCALE[own.observable]
        for ell in _ells(data, other, own, f"{scale}_range", options):
            rows = points.multipoles[*own, ell]
            stated = entry(getattr(options, f"{scale}_range"), f"{scale}_range", *own, ell)
            if stated:
                low, high = np.divide(stated, options.scale_of(own.observable))
            else:
                shared = points.centre[rows[is_shared[rows]]]
                low, high = (shared[0], shared[-1]) if len(shared) else (0, np.inf)
            kept.append(rows[bins.in_range(points.centre[rows], low, high)])
            if not len(kept[-1]):
                raise BisqError(
                    f"`{scale}_range: {list(stated)}` is empty: {data.name} holds "
                    f"{points.summary()}. Give a range that holds some of those centres."
                )
            end, theirs = (
                points.edges[rows[-1], 1],
                other.centre[other.multipoles.get((*own, ell), [])],
            )
            # Multipoles of one file that end apart are more likely damaged than meant so.
            reach = high if stated else np.nanmax(points.edges[points.statistics[own]])
            if np.any((theirs > end) & (theirs < reach)):
                raise BisqError(
                    f"{data.name} ends at {scale} = {end:g}, but the fit and {name} go on. Is the "
                    f"file cut off? If not, end `{scale}_range` where the data do."
                )
    return np.concatenate(kept)


def _ells(
    data: Vector, other: Points, key: Statistic, option: str, options: ReadOptions
) -> list[int]:
    held, covered = (
        {k[2] for k in each.multipoles if k[:2] == key} for each in (data.points, other)
    )
    ranges = entry(getattr(options, option), option, *key, is_keyed=_has_names)
    wanted = entry(options.ells, "ells", *key) or (ranges if isinstance(ranges, dict) else ())
    for ell in sorted(set(wanted) - held):
        raise BisqError(
            f"`ells` asks for {SYMBOL[key.observable]}{ell}, but {data.name} holds "
            f"{data.points.summary()}. Change it, or say what the file holds with `columns` or "
            "`data_ells`."
        )
    return sorted(wanted or {ell for ell in held & covered if ell % 2 == 0} or held)


def _has_names(value: Any) -> bool:
    return isinstance(value, Mapping) and any(isinstance(key, str) for key in value)


def _rows_in(other: Points, name: str, points: Points, data: Vector, is_rough: bool) -> Indices:
    """The rows of `other`, from the file `name`, for these points of the data."""
    rows = bins.match(points, other, not is_rough)
    if (worst := rows.min()) < 0:
        cause = "has other bins at" if worst == bins.DIFFERENT else "does not cover"
        raise BisqError(
            f"{name} {cause} {points.describe(int(rows.argmin()))}: it holds {other.summary()}, "
            f"while {data.name} holds {data.points.summary()}. Give files of the same bins and "
            "unit, and keep the cuts to what both hold."
        )
    return rows


def _windows(
    sources: Mapping[str, Any],
    samples: Mapping[str, str],
    data: Vector,
    fine: Points,
    coarse: Points,
    options: ReadOptions,
    is_rough: bool,
) -> Iterator[tuple[Statistic, Window]]:
    """Those that are given, and those in the data's own lsstypes files."""
    is_used = options.window is None
    for key, rows in fine.statistics.items():
        files = [f for n, own in sources.items() if samples[n] == key.sample for f in files_of(own)]
        if options.data_row is not None:
            files = files[options.data_row :][:1] or files
        trees = [
            f for f in files * ("lsstypes" in data.layout) if isinstance(opened(f, "data"), Path)
        ]
        found: list[tuple[str, Any]] = [
            (str(path), own)
            for path in trees
            for own in read_lsstypes(path, "window").values()
            if key.observable in own.points.observable
        ]
        theory = options.window_bins
        # A plain window beside both observables is that of P(k).
        is_for_power = key.observable == "xi" and "pk" in fine.observable
        given = None
        if _names_xi(options.window) or not is_for_power:
            given = entry(options.window, "window", *key, is_keyed=_is_keyed)
        if given is not None:
            uncut = data.points[data.points.statistics[key]]
            uncut = uncut[np.lexsort((uncut.centre, uncut.ell))]
            found.append(read_window(given, entry(theory, "window_bins", *key), uncut, options))
            is_used = True
        if len(found) > 1:
            raise BisqError(f"{found[0][0]} and {found[1][0]} each hold a window. Give one.")
        for name, own in found:
            if isinstance(own, Content):
                assert own.theory is not None
                is_own = chosen(own.points, key.sample, options.data_key, name, "data")
                seen = own.points[is_own].of_sample(key.sample)
                matrix = own.values[is_own][_rows_in(seen, name, fine[rows], data, is_rough)]
                own = on_theory(
                    name, matrix, own.theory, fine[rows], options.scale_of(key.observable)
                )
                merged = bins.averaged(own.matrix.T, fine[rows], coarse[coarse.statistics[key]])
                own = replace(own, matrix=merged.T)
            yield key, own
    if not is_used:
        raise BisqError("`window` has no effect on what is fitted. Check `observables`.")


def _names_xi(window: Any) -> bool:
    return isinstance(window, Mapping) and ("xi" in window or any(map(_names_xi, window.values())))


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
