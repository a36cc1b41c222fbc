"""Reading w(θ) in bins of redshift, with θ in degrees, and their n(z)."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.content import Content
from cobaya_bisq.measurement.data_vector import DataVector, RedshiftDistributions
from cobaya_bisq.measurement.names import COORDINATES, angular_name, role_of
from cobaya_bisq.measurement.options import ReadOptions, VectorOptions
from cobaya_bisq.measurement.points import ANGULAR, Points
from cobaya_bisq.measurement.sources import files_of, opened
from cobaya_bisq.measurement.text import Table, refusing_damage
from cobaya_bisq.measurement.vectors import from_named
from cobaya_bisq.options import entry

_DEGREES = {"deg": 1.0, "rad": 180 / np.pi, "arcmin": 1 / 60}
_SACC = {".fits": "load_fits", ".sacc": "load_fits", ".hdf5": "load_hdf5", ".h5": "load_hdf5"}
_THETA = "(?i)theta|θ"
_NOT_OF_N_Z = r"(?i)'z_?(lo|min|hi|max)|err|std"
_WIDEST = 30.0  # degrees; beyond, the curvature of the sky bends the flows that the model holds
_CUT_OFF = 0.05  # of its peak, where an n(z) ends


def angular_vector(table: Table, side: VectorOptions) -> Content:
    """From a table of θ, with w in one bin of redshift or in several."""
    headers = (h for h in table.headers() if table.is_named_by(h) and re.search(_THETA, str(h)))
    is_table = table.numbers.ndim == 2
    given = side.columns or table.names or next(headers, ())
    given = given or ("theta", "w")[: 2 * (is_table and table.width == 2)]
    names, units = [angular_name(n)[0] for n in given], [angular_name(n)[1] for n in given]
    if "value" not in names or not any(role_of(name).kind in COORDINATES for name in names):
        raise BisqError(
            f"{table.name}: no header names θ and plain w among {[*given] or 'its columns'}. Name "
            f"them in `{side.columns_option}`, such as [theta, w, err, w, skip]."
        )
    is_own = side.option == "data" or not any(units)  # mocks may name another unit than the data's
    if len(stated := {u for u in (*units, is_own and side.read.theta_units) if u}) != 1:
        raise BisqError(
            f"{table.name}: θ is given in {' and in '.join(sorted(stated)) or 'no unit'}. Give "
            "`theta_units` as deg, rad or arcmin, or name its column like theta_deg."
        )
    values = " ".join(text for text, name in zip(given, names, strict=True) if name == "value")
    bins = [*map(int, re.findall(r"\d+", values))]
    if len(bins) > 1 and (bins[0] > 1 or set(np.diff(bins)) != {1}):
        raise BisqError(f"{table.name}: its bins must count up from 0 or 1, and are {values}.")
    named = table.named(names, side.columns_option) if is_table else replace(table, names=names)
    vector, scale = from_named(named, side), _DEGREES[stated.pop()]
    centre, edges = scale * vector.points.centre, scale * vector.points.edges
    if not np.nanmax(centre) <= 180:
        raise BisqError(f"{table.name}: θ reaches {np.nanmax(centre):g}°. Check its unit.")
    steps = np.diff(np.log(np.unique(centre[centre > 0])))
    if np.isnan(edges).all() and len(steps) > 1 and np.ptp(steps) < 1e-3 * steps.mean():
        edges = np.outer(centre, np.exp(steps.mean() * np.array([-0.5, 0.5])))
    points = Points.of(ANGULAR, -vector.points.ell, centre, edges)
    return replace(vector, points=points, layout=f"table of {', '.join(given)}")


def in_turn(vectors: Sequence[Content]) -> list[Content]:
    """With the bins of redshift of each file counted on from those of the one before."""
    starts = np.cumsum([0, *(len(vector.points.ells) for vector in vectors)])
    return [
        replace(vector, points=replace(vector.points, ell=vector.points.ell + start))
        for vector, start in zip(vectors, starts, strict=False)
    ]


def read_distributions(data: Content, _: Any, kept: Points, options: ReadOptions) -> dict[Any, Any]:
    """The columns of `n_z` serve all bins of the data in turn, or those of each sample."""
    points, source = data.points, options.n_z
    if kept.edges.max() > _WIDEST:
        raise BisqError(
            f"The model ends at θ = {_WIDEST:g}°. Check the unit, or give `theta_range`."
        )
    if source is None:
        raise BisqError("w(θ) needs `n_z`: a table of z, and then n(z) of each bin of redshift.")
    samples, curves = np.array([key[0] for key in points.multipoles]), []
    counts = Counter(samples.tolist()) if isinstance(source, Mapping) else {"": len(samples)}
    for sample, count in counts.items():
        own = entry(source, "n_z", sample)
        items = files_of(own) or (own if isinstance(own, list) and np.ndim(own[0]) > 1 else [own])
        curves += (found := [c for item in items for c in _curves(opened(item, "n_z"))])
        if len(found) != count:
            raise BisqError(
                f"`n_z` has {len(found)} columns beside z, but {sample or 'the data'} have {count} "
                "bins of redshift. Give one for each, in the same order."
            )
    z = np.unique(np.concatenate([at for at, _ in curves]))
    rows = np.array([np.interp(z, at, n, left=0, right=0) for at, n in curves])
    return {key: RedshiftDistributions(z, rows[samples == key.sample]) for key in kept.statistics}


def _curves(table: Any) -> list[Any]:
    if not isinstance(table, Table) or table.numbers.ndim != 2 or min(table.numbers.shape) < 2:
        raise BisqError(f"{table.name} is no table of z and n(z).")
    if any(re.search(_NOT_OF_N_Z, str(h)) for h in table.headers() if table.is_named_by(h)):
        raise BisqError(f"{table.name} names errors or edges. Give the middles z, and n(z) alone.")
    z, *densities = numbers = table.columns(table.body).T
    is_sound = np.isfinite(numbers).all(axis=0) & (np.diff(z, prepend=-1e-9) > 0) & (z < 20)
    for row in np.flatnonzero(~is_sound)[:1]:
        raise BisqError(f"{table.place(row)}: z must rise from 0 or more, and n(z) must be finite.")
    for number, n in enumerate(densities, 2):
        if not n.sum() > 0 or max(n[-1], n[0] * (z[0] > 0.05)) > _CUT_OFF * n.max():
            raise BisqError(
                f"{table.name}: column {number} is no whole n(z), which falls to 0 at either end. "
                "Is the file cut off? Give z in one column, and end a sharp cut with a row of 0."
            )
    return [(z, n) for n in densities]


def apart(data: DataVector) -> DataVector:
    """With each bin of redshift as a sample of its own."""

    def named(points: Points) -> Points:
        return replace(points, sample=np.char.add(points.sample, np.char.mod("bin%d", points.ell)))

    new = named(data.points)
    windows = {
        key: data.windows[key._replace(sample=key.sample.rpartition("bin")[0])]
        for key in new.statistics
    }
    return replace(
        data, points=new, unmerged=data.unmerged and named(data.unmerged), windows=windows
    )


def unpacked(data: Any, covariance: Any, options: ReadOptions) -> tuple[Any, Any, ReadOptions]:
    """The same three, with the arrays of a sacc file in place of its path."""
    paths = files_of(data) if options.is_angular else []
    if len(paths) != 1 or (path := paths[0]).suffix not in _SACC:
        return data, covariance, options
    held = _load_sacc(path)
    pairs = held.get_tracer_combinations(kind := "galaxy_density_xi")
    if not (tracers := sorted((a for a, b in pairs if a == b), key=[*held.tracers].index)):
        raise BisqError(f"{path} holds no {kind} of a tracer with itself.")
    rows = [held.indices(kind, (tracer, tracer)) for tracer in tracers]
    tables = [_table_of([held.data[row] for row in each]) for each in rows]
    if covariance is None and held.has_covariance():
        covariance = held.covariance.dense[np.ix_(*[np.concatenate(rows)] * 2)]
    if options.n_z is None and all(hasattr(held.tracers[tracer], "nz") for tracer in tracers):
        curves = [(held.tracers[tracer].z, held.tracers[tracer].nz) for tracer in tracers]
        options = options.model_copy(update={"n_z": [np.c_[curve] for curve in curves]})
    return tables, covariance, options


def _load_sacc(path: Path) -> Any:
    try:
        from sacc import Sacc
    except ImportError:
        raise BisqError(f"To read {path}, run: pip install 'cobaya_bisq[sacc]'") from None
    with refusing_damage(str(path)):
        return getattr(Sacc, _SACC[path.suffix])(str(path))


def _table_of(points: Sequence[Any]) -> dict[str, Any]:
    """A top-hat window gives the edges of a bin."""
    table = {"theta": [p.get_tag("theta") for p in points], "w": [p.value for p in points]}
    windows = [point.get_tag("window") for point in points]
    if all(hasattr(window, "min") for window in windows):
        table["theta_edges"] = [[window.min, window.max] for window in windows]
    return table
