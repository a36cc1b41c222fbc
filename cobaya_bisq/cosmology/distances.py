"""The term of measured distances and growth rates, with the files and options of `bao.generic`."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import model_validator
from scipy.interpolate import CubicSpline, RectBivariateSpline, RegularGridInterpolator
from scipy.optimize import minimize

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.cosmology.term import CosmologyOptions, CosmologyTerm, Needs, read_covariance
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.holding import (
    INDEPENDENT,
    SAME_REDSHIFT,
    Holding,
    exported_holdings,
    marks_of,
)
from cobaya_bisq.measurement.sources import read_table
from cobaya_bisq.measurement.text import Table
from cobaya_bisq.options import Positive, Text, option
from cobaya_bisq.physics.background import HUBBLE_LENGTH, Universe
from cobaya_bisq.reduced_basis.algebra import Metric

OUR_GROWTH = "f_sigma8_r40"  # see physics/growth.py
QUANTITIES = (
    *(f"{kind}_over_{ruler}" for ruler in ("rs", "rlp") for kind in ("DV", "DM", "DH", "DA")),
    *("rs_over_DV", "Hz_rs", "F_AP", "f_sigma8", OUR_GROWTH),
)
EXPORT = "cobaya_bisq export"  # how the mark of our own files begins
_ROLES = {"z": 0, "z_eff": 0, "redshift": 0, "value": 1, "error": 2, "err": 2, "sigma": 2}
_NAMES = "(?i)_(over_|rs|AP|sig)"  # what a column of quantities holds
_MOST_GRID_ROWS = 4 * 10**6
_LEAST_LIKELIHOOD = 1e-300
_VERSIONS_DIFFER = 4e-5  # 0.2.0 counted the massive neutrinos as radiation too


class Quantity(NamedTuple):
    z: float
    name: str

    @classmethod
    def of(cls, z: float, name: Any, where: str) -> "Quantity":
        spelt = re.sub(r"^bao_", "", str(name).strip()).replace("rd", "rs").lower()
        known = {quantity.lower(): quantity for quantity in QUANTITIES}
        if spelt not in known:
            raise BisqError(f"{where}: {name} is none of {', '.join(QUANTITIES)}.")
        if not 0 < z < 10:
            raise BisqError(f"{where}: the redshift is {z:g}. It must lie between 0 and 10.")
        return cls(float(z), known[spelt])


class GaussianDistances:
    """`whitening` takes a change of the quantities to one of the residuals."""

    least_chi2, significance = 0.0, math.inf

    def __init__(self, quantities: Sequence[Quantity], values: Array, covariance: Array) -> None:
        self.quantities, self.values, self.covariance = quantities, values, covariance
        self.whitening = Metric(covariance).whiten(np.eye(len(values)))

    def residuals(self, predictions: Array) -> Array:
        """Whitened, for predictions along the last axis."""
        return (predictions - self.values) @ self.whitening

    def log_likelihood(self, predictions: Array) -> Array:
        residuals = self.residuals(predictions)
        return -0.5 * np.vecdot(residuals, residuals)


class GriddedDistances(GaussianDistances):
    """A likelihood on the product of `axes`, which is zero outside them. `values` are its peak.

    Its `significance` is the root of the χ² by which it falls towards the ends of its distances.
    """

    def __init__(
        self, quantities: Sequence[Quantity], axes: Sequence[Array], log_likelihood: Array
    ) -> None:
        self.ends = np.array([axis[[0, -1]] for axis in axes]).T
        self._interpolate: Any
        # A spline would ring about a zero.
        if len(axes) > 2 or log_likelihood.min() <= math.log(_LEAST_LIKELIHOOD):
            self._interpolate = RegularGridInterpolator(axes, log_likelihood)
        elif len(axes) == 2:
            self._interpolate = partial(_on_surface, RectBivariateSpline(*axes, log_likelihood))
        else:
            self._interpolate = CubicSpline(axes[0], log_likelihood)
        nodes = np.reshape(np.meshgrid(*axes, indexing="ij"), (len(axes), -1))
        start = nodes[:, log_likelihood.argmax()]
        peak = minimize(lambda at: -self.log_likelihood(at), start, method="Nelder-Mead", tol=1e-8)
        spread = np.cov(nodes, aweights=np.exp(log_likelihood + peak.fun).ravel(), bias=True)
        cell = np.diag([np.diff(axis).min() ** 2 / 12 for axis in axes])
        super().__init__(quantities, peak.x, spread + cell)
        faces = [
            log_likelihood.take([0, -1], axis).max()
            for axis, (_, name) in enumerate(quantities)
            if not name.startswith("f_sigma8")
        ]
        self.least_chi2 = 2 * float(peak.fun)
        self.significance = math.sqrt(max(-2 * max(faces, default=-math.inf) - self.least_chi2, 0))

    def residuals(self, predictions: Array) -> Array:
        """They point from the peak, and their length is the root of the χ² above its least."""
        inside = predictions.clip(*self.ends)
        offsets, chi2 = super().residuals(inside), -2 * self.log_likelihood(inside)
        squared = (chi2 - self.least_chi2).clip(0) / np.vecdot(offsets, offsets).clip(1e-30)
        return offsets * np.sqrt(squared)[..., None]

    def log_likelihood(self, predictions: Array) -> Array:
        inside = np.nan_to_num(predictions).clip(*self.ends)
        values = self._interpolate(inside).reshape(predictions.shape[:-1])
        return np.where((inside == predictions).all(axis=-1), values, -np.inf)


def _on_surface(spline: RectBivariateSpline, points: Array) -> Array:
    return spline.ev(points[..., 0], points[..., 1])


class DistanceRows(NamedTuple):
    """The lines `z value [error] quantity`."""

    quantities: list[Quantity]
    values: Array
    errors: Array | None
    exported: Sequence[Holding] = ()

    @classmethod
    def read(cls, path: Path) -> "DistanceRows":
        table = read_table(path, "measurements_file")
        named = [cells for cells in table.labels.values() if re.search(_NAMES, str(cells))]
        columns = [index for index in table.body if index not in table.labels]
        for names in table.headers():
            roles = [_ROLES.get(name.strip("[]").lower()) for name in names]
            if table.is_named_by(names) and {0, 1} <= {*roles}:
                columns = [roles.index(role) for role in range(3) if role in roles]
                break
        if len(named) != 1 or len(columns) not in (2, 3):
            raise BisqError(f"{path} must have the columns: z, value, perhaps error, and quantity.")
        numbers = np.transpose([table.column(index) for index in columns])
        places = [table.place(row) for row in range(len(table.numbers))]
        kinds = named[0]
        if table.comments.lstrip('# "').startswith(EXPORT):  # 0.2.0 gave ours the usual name
            kinds = [OUR_GROWTH if str(kind).strip() == "f_sigma8" else kind for kind in kinds]
        return cls._of(numbers, kinds, places)._replace(
            exported=exported_holdings(table.comments, path)
        )

    @classmethod
    def typed(cls, data: Sequence[Any]) -> "DistanceRows":
        """One row, or a list of them."""
        try:
            rows = [data] if isinstance(data[-1], str) else data
            numbers = np.array([row[:-1] for row in rows], float)
        except (IndexError, TypeError, ValueError):
            numbers = np.empty((0, 0))
        if numbers.ndim != 2 or numbers.shape[1] not in (2, 3):
            raise BisqError("`data` must be [z, value, error, quantity], or a list of those.")
        return cls._of(numbers, [row[-1] for row in rows], ["`data`"] * len(rows))

    @classmethod
    def _of(cls, numbers: Array, names: Sequence[Any], places: Sequence[str]) -> "DistanceRows":
        for row in np.flatnonzero(~(np.isfinite(numbers) & (numbers > 0)).all(axis=1)).tolist():
            raise BisqError(f"{places[row]}: each number must be finite and positive.")
        quantities = list(map(Quantity.of, numbers[:, 0], names, places))
        return cls(quantities, numbers[:, 1], numbers[:, 2] if numbers.shape[1] > 2 else None)

    def gaussian(self, path: Path | None, is_inverse: bool) -> GaussianDistances:
        """Under the covariance in `path`, or else with independent errors."""
        if path is None:
            if self.errors is None:
                raise BisqError("These distances have no errors. Give `cov_file` or `invcov_file`.")
            return GaussianDistances(self.quantities, self.values, np.diag(self.errors**2))
        matrix = read_covariance(path, len(self.values), "cov_file", is_inverse)
        if np.any(np.sqrt(matrix.diagonal()) > self.values):
            raise BisqError(
                f"{path} gives errors of over 100%. Check that it belongs to these values, and "
                "that an inverse is given as `invcov_file` and a covariance as `cov_file`."
            )
        return GaussianDistances(self.quantities, self.values, matrix)


def grid_in(table: Table, quantities: Sequence[Quantity]) -> GriddedDistances:
    """A column for each quantity, and then the likelihood, in any order of the rows."""
    path, rows = table.name, table.columns(table.body)
    if rows.shape[1] != len(quantities) + 1:
        raise BisqError(
            f"{path} has {rows.shape[1]} columns. It needs one for each of `observable_1` and so "
            f"on, of which you gave {len(quantities)}, and then the likelihood."
        )
    axes = [np.unique(column) for column in rows.T[:-1]]
    shape = [len(axis) for axis in axes]
    if math.prod(shape) != len(rows) or min(shape) < 4 or not np.isfinite(rows).all():
        raise BisqError(f"{path} is not a whole grid of finite numbers. Is it cut off?")
    for axis, (_, name) in zip(axes, quantities, strict=True):
        if not name.startswith("f_sigma8") and not axis[-1] < 5 * axis[0]:
            raise BisqError(
                f"In {path}, {name} runs from {axis[0]:g} to {axis[-1]:g}, which no distance does. "
                "Put the observables first, in their order, and the likelihood last."
            )
    if rows[:, -1].min() < 0 or not rows[:, -1].any():
        raise BisqError(f"The last column of {path} must be the likelihood, not its logarithm.")
    likelihood = rows[np.lexsort(rows.T[-2::-1]), -1].reshape(shape)
    return GriddedDistances(quantities, axes, np.log(likelihood + _LEAST_LIKELIHOOD))


def read_chi2(
    path: Path, quantities: Sequence[Quantity], bounds: tuple[float, float]
) -> GriddedDistances:
    """One column of χ², at values evenly spaced between the `bounds`."""
    table = read_table(path, "prob_dist", _MOST_GRID_ROWS)
    chi2 = table.columns(table.body)
    if chi2.shape[1] != 1 or len(chi2) < 4 or not np.isfinite(chi2).all() or len(quantities) > 1:
        raise BisqError(f"{path} must hold one column of χ², for one quantity.")
    return GriddedDistances(quantities, [np.linspace(*bounds, len(chi2))], -chi2[:, 0] / 2)


class DistanceOptions(CosmologyOptions):
    file_options = ("measurements_file", "cov_file", "invcov_file", "grid_file", "prob_dist")

    measurements_file: Text | None = option(None, "rows of z, value, perhaps error, and quantity")
    data: list[Any] | None = option(None, "in its place, one such row or a list of them")
    cov_file: Text | None = option(None, "their covariance")
    invcov_file: Text | None = option(None, "or its inverse")
    grid_file: Text | None = option(
        None, "in place of all those, a column for each observable and then the likelihood"
    )
    redshift: Positive | None = option(None, "that of the grid")
    observable_1: str | None = option(None, "the quantity in the grid's first column")
    observable_2: str | None = option(None, "that in its second, if it has three or four")
    observable_3: str | None = option(None, "that in its third, if it has four")
    prob_dist: Text | None = option(None, "a column of χ², for the one quantity in `data`")
    prob_dist_bounds: tuple[float, float] | None = option(None, "its first and last value")
    rs_fid: Positive | None = option(
        None, "a fiducial sound horizon in Mpc, if the data's ruler is the true one over it"
    )
    rs_rescale: Positive | None = option(None, "or any factor on the true sound horizon")
    independent: bool | None = option(None, INDEPENDENT)

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if sum(map(bool, [self.measurements_file, self.data, self.grid_file])) != 1:
            raise ValueError("give one of `measurements_file`, `data` and `grid_file`")
        if sum(map(bool, [self.cov_file, self.invcov_file, self.grid_file, self.prob_dist])) > 1:
            raise ValueError("give only one of `cov_file`, `invcov_file`, `grid_file`, `prob_dist`")
        if self.grid_file and not (self.redshift and self.observable_1):
            raise ValueError("`grid_file`, `redshift` and `observable_1` go together")
        if bool(self.prob_dist) != bool(self.prob_dist_bounds):
            raise ValueError("`prob_dist` and `prob_dist_bounds` go together")
        if self.rs_fid and self.rs_rescale:
            raise ValueError("give `rs_fid` or `rs_rescale`, not both")
        return self


class MeasuredDistances(CosmologyTerm):
    """Distances over the sound horizon or the linear point, and growth rates, in any cosmology.

    It reads the files of `bisq export`, and those that surveys publish for `bao.generic`.
    """

    likelihood, Options, type = "DistanceLikelihood", DistanceOptions, "BAO"

    def read(self, options: DistanceOptions) -> None:
        self.data, exported = _data_of(options)
        # The data's sound horizon is the universe's times this.
        self.rescaling = options.rs_rescale or 1 / (options.rs_fid or 1)
        self.needs, self.size = needs_of(self.data.quantities), len(self.data.values)
        self.holdings = [*self._holdings(exported, options)]
        weak = [h.significance for h in self.holdings if h.significance is not None]
        self.least_chi2, self.significance = (
            self.data.least_chi2,
            min(weak or [self.data.significance]),
        )

    def predictions(self, universe: Universe) -> Array:
        return predicted(self.data.quantities, universe, self.rescaling)

    def residuals(self, universe: Universe) -> Array:
        return self.data.residuals(self.predictions(universe))

    def log_likelihood(self, universe: Universe) -> Array:
        return self.data.log_likelihood(self.predictions(universe))

    @property
    def chi2_tolerance(self) -> float:
        """What distances that are off by _VERSIONS_DIFFER do to a residual of about 2.5σ."""
        signal = float(np.linalg.norm(self.data.values @ self.data.whitening))
        return super().chi2_tolerance + 5 * _VERSIONS_DIFFER * signal

    @property
    def pieces(self) -> dict[str, Array]:
        whitening = self.data.whitening
        back = np.linalg.inv(whitening)
        return {name: back[:, rows] @ whitening[rows] for name, rows in self._by_redshift().items()}

    def margins(self, universe: Universe) -> Sequence[Array]:
        if not isinstance(self.data, GriddedDistances):
            return []
        predictions, (low, high) = self.predictions(universe), self.data.ends
        return [*(predictions - low).T, *(high - predictions).T]

    def _by_redshift(self) -> dict[str, list[int]]:
        """The rows of each measurement. Another begins with a quantity that adds nothing new."""
        quantities, groups = self.data.quantities, dict[str, list[int]]()
        for row, (z, name) in enumerate(quantities):
            earlier = [other for at, other in quantities[:row] if at == z]
            distances = 0 if name.startswith("f_") else sum(n[:2] != "f_" for n in earlier)
            repeats = max(earlier.count(name), distances // 2)
            label = f"z = {z:g}" + f", number {repeats + 1}" * bool(repeats)
            groups.setdefault(label, []).append(row)
        return groups

    def _holdings(self, exported: list[Holding], options: DistanceOptions) -> Iterator[Holding]:
        """Those that an export names, or else one for each measurement."""
        has_matrix, seen = bool(options.cov_file or options.invcov_file), set()
        for label, rows in self._by_redshift().items():
            z = self.data.quantities[rows[0]].z
            marks = marks_of(self.data.values[rows], salt=f"{z:g}")
            # A matrix vouches for all its rows, but for those that it merely repeats.
            covariance = self.name if has_matrix and marks not in seen else (self.name, label)
            seen.add(marks)
            named = [h for h in exported if abs((h.z or 0) - z) < SAME_REDSHIFT]
            for holding in named or [Holding("", z, marks)]:
                yield holding._replace(
                    name=f"{self.name} ({label})",
                    marks=holding.marks | marks,
                    is_independent=holding.is_independent or bool(options.independent),
                    covariance=covariance,
                )


def _data_of(options: DistanceOptions) -> tuple[GaussianDistances, list[Holding]]:
    """And what they were made from, if they are an export."""
    paths = options.paths
    if options.grid_file and options.redshift:
        names = filter(None, (options.observable_1, options.observable_2, options.observable_3))
        quantities = [Quantity.of(options.redshift, name, "`observable`") for name in names]
        table = read_table(paths["grid_file"], "grid_file", _MOST_GRID_ROWS)
        exported = [
            h._replace(z=options.redshift) for h in exported_holdings(table.comments, table.name)
        ]
        return grid_in(table, quantities), exported
    if options.data:
        rows = DistanceRows.typed(options.data)
    else:
        rows = DistanceRows.read(paths["measurements_file"])
    if options.prob_dist_bounds:
        return read_chi2(paths["prob_dist"], rows.quantities, options.prob_dist_bounds), []
    matrix = paths.get("cov_file") or paths.get("invcov_file")
    return rows.gaussian(matrix, "invcov_file" in paths), [*rows.exported]


def needs_of(quantities: Sequence[Quantity]) -> Needs:
    growth = {z for z, name in quantities if name.startswith("f_sigma8")}
    spectra = {z for z, name in quantities if name.endswith("rlp") or name == OUR_GROWTH}
    return Needs({z for z, _ in quantities}, spectra, growth)


def predicted(quantities: Sequence[Quantity], universe: Universe, rescaling: float = 1.0) -> Array:
    """Along the last axis. `rescaling` multiplies the sound horizon."""
    redshifts = sorted({z for z, _ in quantities})
    every = np.moveaxis(np.array(universe.distances(np.array(redshifts))), -1, 0)
    distances = dict(zip(redshifts, every, strict=True))

    def value(z: float, name: str) -> Batched:
        d_m, d_h, d_v = distances[z]
        if name == "f_sigma8":
            return universe.f_sigma8(z)
        if name == OUR_GROWTH:
            return universe.f_sigma8_r40(z)
        if name == "F_AP":
            return d_m / d_h
        ruler = universe.linear_point(z) if name.endswith("rlp") else universe.r_drag * rescaling
        if name == "Hz_rs":
            return 100 * HUBBLE_LENGTH / d_h * ruler
        if name == "rs_over_DV":
            return ruler / d_v
        return {"DM": d_m, "DH": d_h, "DV": d_v, "DA": d_m / (1 + z)}[name[:2]] / ruler

    return np.stack(np.broadcast_arrays(*(value(*quantity) for quantity in quantities)), axis=-1)
