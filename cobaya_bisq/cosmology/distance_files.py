"""Measured distances and growth rates, in the files that Cobaya's `bao.generic` reads."""

import math
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline, RectBivariateSpline, RegularGridInterpolator

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement.sources import read_table
from cobaya_bisq.reduced_basis.metric import Metric

QUANTITIES = (
    *(f"{kind}_over_{ruler}" for ruler in ("rs", "rlp") for kind in ("DV", "DM", "DH", "DA")),
    *("rs_over_DV", "Hz_rs", "F_AP", "f_sigma8"),
)
EXPORT = "cobaya_bisq export"  # how the mark of our own files begins
_ROLES = {"z": 0, "z_eff": 0, "redshift": 0, "value": 1, "error": 2, "err": 2, "sigma": 2}
_NAMES = "(?i)_(over_|rs|AP|sig)"  # what a column of quantities holds
_MOST_GRID_ROWS = 4 * 10**6
_LEAST_LIKELIHOOD = 1e-300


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
    """`is_ours` says that any f_sigma8 has the convention of our own fits."""

    def __init__(
        self, quantities: Sequence[Quantity], values: Array, covariance: Array, is_ours: bool
    ) -> None:
        self.quantities, self.values, self.covariance = quantities, values, covariance
        self.is_ours = is_ours
        self._whitening = Metric(covariance).whiten(np.eye(len(values)))

    def residuals(self, predictions: Array) -> Array:
        """Whitened, for predictions along the last axis."""
        return (predictions - self.values) @ self._whitening


class GriddedDistances:
    """A likelihood on the product of `axes`, which is zero outside them."""

    is_ours = False

    def __init__(
        self, quantities: Sequence[Quantity], axes: Sequence[Array], log_likelihood: Array
    ) -> None:
        self.quantities, self._ends = quantities, np.array([axis[[0, -1]] for axis in axes]).T
        self._interpolate: Any
        # A spline would ring about a zero.
        if len(axes) > 2 or log_likelihood.min() <= math.log(_LEAST_LIKELIHOOD):
            self._interpolate = RegularGridInterpolator(axes, log_likelihood)
        elif len(axes) == 2:
            self._interpolate = partial(_on_surface, RectBivariateSpline(*axes, log_likelihood))
        else:
            self._interpolate = CubicSpline(axes[0], log_likelihood)

    def log_likelihood(self, predictions: Array) -> Array:
        inside = np.nan_to_num(predictions).clip(*self._ends)
        values = self._interpolate(inside).reshape(predictions.shape[:-1])
        return np.where((inside == predictions).all(axis=-1), values, -np.inf)


def _on_surface(spline: RectBivariateSpline, points: Array) -> Array:
    return spline.ev(points[..., 0], points[..., 1])


class DistanceRows(NamedTuple):
    """The lines `z value [error] quantity`."""

    quantities: list[Quantity]
    values: Array
    errors: Array | None
    is_ours: bool = False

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
        is_ours = table.comments.lstrip('# "').startswith(EXPORT)
        return cls._of(numbers, named[0], places)._replace(is_ours=is_ours)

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
            return GaussianDistances(self.quantities, self.values, np.diag(self.errors**2), False)
        size = len(self.values)
        table = read_table(path, "cov_file")
        matrix = table.columns(table.body)
        if matrix.shape != (size, size) and matrix.shape != (size**2, 1):
            raise BisqError(f"{path} is {len(matrix)} × {matrix.shape[1]}, for {size} values.")
        if not np.isfinite(matrix := matrix.reshape(size, size)).all():
            raise BisqError(f"{path} has an entry that is empty or not finite. Give every one.")
        # Published matrices are rounded, and some unevenly.
        if np.allclose(matrix, matrix.T, rtol=1e-3, atol=1e-8 * matrix.max()):
            matrix = (matrix + matrix.T) / 2
        try:
            whitening = Metric(matrix).whiten(np.eye(size))
        except BisqError as error:
            raise BisqError(f"{path}: the {error}") from None
        matrix = whitening @ whitening.T if is_inverse else matrix
        if np.any(np.sqrt(matrix.diagonal()) > self.values):
            raise BisqError(
                f"{path} gives errors of over 100%. Check that it belongs to these values, and "
                "that an inverse is given as `invcov_file` and a covariance as `cov_file`."
            )
        return GaussianDistances(self.quantities, self.values, matrix, self.is_ours)


def read_grid(path: Path, quantities: Sequence[Quantity]) -> GriddedDistances:
    """A column for each quantity, and then the likelihood, in any order of the rows."""
    table = read_table(path, "grid_file", _MOST_GRID_ROWS)
    rows = table.columns(table.body)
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
        if name != "f_sigma8" and not axis[-1] < 5 * axis[0]:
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
