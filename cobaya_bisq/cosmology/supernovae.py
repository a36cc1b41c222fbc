"""The term of type Ia supernovae, with their absolute magnitude integrated out."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy.linalg import orth

from cobaya_bisq.arrays import Array
from cobaya_bisq.cosmology.term import CosmologyOptions, CosmologyTerm, Needs, read_covariance
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.holding import SUPERNOVAE, Holding, marks_of
from cobaya_bisq.measurement.sources import read_table
from cobaya_bisq.measurement.text import Table
from cobaya_bisq.options import Text, option
from cobaya_bisq.physics.background import Universe
from cobaya_bisq.reduced_basis.algebra import Metric

MOST_SUPERNOVAE = 5000
# Redshifts from which ln(D_M / z) is interpolated, to 10⁻⁶ magnitudes for any usual dark energy.
_NODES = 20
# The names of each column, the preferred one first. zHD is corrected for peculiar velocities.
_COLUMNS = {
    "z": ("zhd", "zcmb", "z_cmb", "z", "redshift"),
    "z_hel": ("zhel", "z_hel", "zhelio", "z_helio"),
    "magnitude": ("m_b_corr", "mu", "mb", "m_b", "mag", "magnitude", "m", "distmod", "mu_obs"),
    # DES's and CosmoMC's covariances leave these errors out.
    "added_error": ("muerr_final", "dmb"),
    "error": ("muerr", "mu_err", "mag_err", "error", "err", "sigma"),
}
_LOWEST_OF_PANTHEON_PLUS = np.nextafter(0.01, 1)  # below it, peculiar velocities matter
_FASTEST = 0.03  # of the Sun and a host together, over the speed of light


class SupernovaOptions(CosmologyOptions):
    file_options = ("data", "covariance")

    data: Text | None = option(
        None, "the table of Union3, Pantheon+ or DES, or any with the columns z and mu"
    )
    covariance: Text | None = option(None, "that of all its rows; in an .npz of DES, its inverse")
    z_range: tuple[float, float] | None = option(
        None, "the redshifts to fit (default: all, but those above 0.01 for Pantheon+)"
    )
    independent: bool | None = option(
        None, "your word that these supernovae are in no other block that has this option"
    )


class HubbleDiagram(NamedTuple):
    """`z` is in the frame of the CMB. The magnitudes may be off by any constant."""

    z: Array
    z_hel: Array
    magnitudes: Array
    covariance: Array

    @classmethod
    def read(cls, options: SupernovaOptions) -> "HubbleDiagram":
        if not options.data:
            raise BisqError("SupernovaLikelihood needs `data`, a table of z and magnitudes.")
        table = read_table(options.paths["data"], "data", MOST_SUPERNOVAE)
        named = _named_columns(table)
        columns = {
            role: table.column(next(named[name] for name in names if name in named))
            for role, names in _COLUMNS.items()
            if not named.keys().isdisjoint(names)
        }
        z, magnitudes = columns["z"], columns["magnitude"]
        is_sound = np.isfinite([*columns.values()]).all(axis=0) & (z > 0) & (z < 10)
        for row in np.flatnonzero(~is_sound).tolist():
            raise BisqError(
                f"{table.place(row)}: each number must be finite, and z within 0 to 10."
            )
        for row in np.flatnonzero(np.abs(columns.get("z_hel", z) - z) > _FASTEST).tolist():
            raise BisqError(f"{table.place(row)}: its two redshifts differ by over {_FASTEST}.")
        if (
            "m_b_corr" not in named
            and "mu" not in named
            and "x1" in named
            and table.column(named["x1"]).any()
        ):
            raise BisqError(
                f"{table.name} has magnitudes that are not yet corrected for stretch and colour. "
                "Give corrected ones, or use Cobaya's own likelihood under `mcmc`."
            )
        covariance = _covariance(options.paths.get("covariance"), columns)
        low, high = options.z_range or (_LOWEST_OF_PANTHEON_PLUS * ("m_b_corr" in named), np.inf)
        if np.sum(kept := (z >= low) & (z <= high)) < 2 or not np.ptp(z[kept]):
            raise BisqError(f"{table.name} has under two redshifts from {low:g} to {high:g}.")
        rows = (column[kept] for column in (z, columns.get("z_hel", z), magnitudes))
        return cls(*rows, covariance[np.ix_(kept, kept)])  # type: ignore[call-arg]


class Supernovae(CosmologyTerm):
    """Magnitudes of type Ia supernovae, with the χ² at their best absolute magnitude.

    It reads the files of Cobaya's `sn` likelihoods for Union3, Pantheon+ and DES.
    """

    likelihood, Options, type = "SupernovaLikelihood", SupernovaOptions, "SN"

    def read(self, options: SupernovaOptions) -> None:
        z, z_hel, magnitudes, covariance = HubbleDiagram.read(options)
        # m − 5 log[(1 + z_hel) z] = 5 log(D_M / z) + constant, which is smooth in ln(1 + z).
        low, high = np.log1p([z.min(), z.max()])
        nodes, x = chebpts1(_NODES), (2 * np.log1p(z) - low - high) / (high - low)
        self._z = np.expm1((low + high + nodes * (high - low)) / 2)
        by_node = np.linalg.solve(chebvander(nodes, _NODES - 1).T, chebvander(x, _NODES - 1).T)
        values = magnitudes - 5 * np.log10((1 + z_hel) * z)

        white = Metric(covariance).whiten(np.vstack([np.ones_like(z), values, by_node]))
        constant = white[0] / np.linalg.norm(white[0])
        white = white[1:] - np.outer(white[1:] @ constant, constant)
        # No cosmology leaves the span of the nodes, so the rest of the χ² is the same for all.
        reachable = orth(white[1:].T, 1e-10)
        self._values, self._response = white[0] @ reachable, white[1:] @ reachable
        outside = white[0] - reachable @ self._values
        self.size, self.least_chi2 = len(self._values), float(outside @ outside)
        self.spare_dof = len(z) - 1 - self.size
        self.needs = Needs(distances=self._z.tolist())
        sample = None if options.independent else (SUPERNOVAE, z.min(), z.max())
        self.holdings = [Holding(self.name, None, marks_of(magnitudes + z), bin=sample)]

    def residuals(self, universe: Universe) -> Array:
        return (
            5 * np.log10(universe.distances(self._z).D_M / self._z) @ self._response - self._values
        )


def _named_columns(table: Table) -> dict[str, int]:
    """Each column's index by its name. Two columns without names are z and the magnitude."""
    for names in _headers(table):
        named = {name: index for index, name in enumerate(names)}
        if not any(named.keys().isdisjoint(_COLUMNS[role]) for role in ("z", "magnitude")):
            if len(named) < len(names) and any(
                names.count(n) > 1 for each in _COLUMNS.values() for n in each
            ):
                raise BisqError(f"{table.name} has two columns of one name. Rename one.")
            return named
    if len(table.body) == 2 and (table.column(table.body[0]) < table.column(table.body[1])).all():
        return dict(zip(("z", "mu"), table.body, strict=True))
    raise BisqError(
        f"{table.name} needs a first line that names its columns: the redshift as "
        f"{', '.join(_COLUMNS['z'])}, and the magnitude as {', '.join(_COLUMNS['magnitude'])}."
    )


def _headers(table: Table) -> Iterator[list[str]]:
    """Union3's names a last column that its rows lack."""
    for names in table.headers():
        if table.is_named_by(names) or names[:3] == ["name", "zcmb", "zhel"]:
            yield [name.lower().partition("[")[0].partition("(")[0] for name in names][
                : table.width
            ]


def _covariance(path: Path | None, columns: dict[str, Array]) -> Array:
    size = len(columns["z"])
    variances = columns.get("added_error", np.zeros(size)) ** 2
    if path is None:
        if "error" not in columns or not (columns["error"] > 0).all():
            raise BisqError("Give the supernovae's `covariance`, or a column `error` above zero.")
        return np.diag(columns["error"] ** 2)
    covariance = read_covariance(path, size, "covariance", added=variances)
    if variances.any() and np.all(covariance.diagonal() > 1.99 * variances):
        raise BisqError(
            f"{path} seems to hold the errors in MUERR_FINAL or dmb, which are added to it and "
            "would count twice. Give the systematic covariance, or rename that column."
        )
    if np.median(covariance.diagonal()) > 1:
        raise BisqError(
            f"{path} gives errors of over a magnitude. Give a covariance, not its inverse."
        )
    return covariance
