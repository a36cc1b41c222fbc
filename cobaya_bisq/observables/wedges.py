"""Wedges of ξ or P(k): the means over ranges of μ, as sums of multipoles."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import eval_legendre, legendre

from cobaya_bisq.arrays import Array
from cobaya_bisq.measurement import Points, Window, WindowMatrix
from cobaya_bisq.observables.base import Broadband, Observable, Span
from cobaya_bisq.physics.exact import Galaxies, NoisyPower
from cobaya_bisq.physics.functions import LinearSpectra
from cobaya_bisq.physics.power import Multipoles
from cobaya_bisq.physics.spectrum import Spectrum
from cobaya_bisq.physics.weight_prior import WeightPrior

_ELLS = (0, 2, 4, 6, 8)  # smearing and α_AP put under 0.1% of the feature into higher ones
_MOCK_ELLS = tuple(range(0, 17, 2))


class Wedges(Observable):
    """Those of an observable with multipoles. The rows of a window's matrix are wedges already."""

    has_multipoles = False

    def __init__(self, whole: Observable) -> None:
        self._whole = whole
        for name in ("symbol", "scale", "plotted_power", "x_label", "beyond_scatter"):
            setattr(self, name, getattr(whole, name))
        for name in ("trust", "against_smooth_shape", "separations"):
            setattr(self, name, getattr(whole, name))

    def axis_label(self, points: Points, delta: str = "") -> str:
        wedge = r"{:.2g}<\mu<{:.2g}".format(*points.mu[0])
        return self._whole.y_label.format(ell=wedge, delta=delta)

    def distances(self, points: Points) -> tuple[str, ...]:
        is_monopole = np.isin(points.mu, (-1, 0, 1)).all()
        return ("DV",) if is_monopole else ("DM", "DH")

    def project(
        self, spectra: LinearSpectra, points: Points, window: Window | None, span: Span
    ) -> Multipoles:
        poles, mixing = _as_multipoles(points, window, _ELLS)
        return _mixed(self._whole.project(spectra, poles, window, span), mixing)

    def multipoles(
        self, prior: WeightPrior, points: Points, window: Window | None, span: Span
    ) -> Multipoles:
        poles, mixing = _as_multipoles(points, window, _ELLS)
        return _mixed(self._whole.multipoles(prior, poles, window, span), mixing)

    def broadband(self, kind: Broadband, points: Points, window: Window | None) -> Array:
        return self._terms(self._whole.broadband, kind, points, window)

    def smooth_terms(self, kind: Broadband, points: Points, window: Window | None) -> Array:
        return self._terms(self._whole.smooth_terms, kind, points, window)

    def _terms(self, terms: Any, kind: Broadband, points: Points, window: Window | None) -> Array:
        """Powers are each wedge's own. Other terms are those of as many multipoles."""
        if not isinstance(kind, str):
            return terms(kind, points, window)
        poles, mixing = _as_multipoles(points, window, range(0, 2 * len(points.ells), 2))
        return terms(kind, poles, window) @ mixing

    def exact(
        self, spectrum: Spectrum, galaxies: Galaxies, points: Points, window: Window | None = None
    ) -> Array:
        if isinstance(window, WindowMatrix):
            return self._whole.exact(spectrum, galaxies, points, window)
        bins, which = np.unique(points.edges, axis=0, return_inverse=True)
        grid = Points.grid(self._whole.name, _MOCK_ELLS, bins)
        poles = self._whole.exact(spectrum, galaxies, grid, window).reshape(-1, len(bins))
        mu = points.mu[:, :1] + np.diff(points.mu) * np.arange(0.5, 400) / 400
        means = np.array([eval_legendre(ell, mu).mean(axis=1) for ell in _MOCK_ELLS])
        return np.sum(poles[:, which.ravel()] * means, axis=0)

    def gaussian_covariance(
        self, points: Points, window: Any, volume: float, first: NoisyPower, second: NoisyPower
    ) -> Array:
        """Beyond the last multipole, each has that one's covariance in proportion to 2ℓ + 1."""
        poles, mixing = _as_multipoles(points, window, _ELLS)
        whole = self._whole.gaussian_covariance(poles, window, volume, first, second)
        bins = np.abs(mixing[poles.ell == 0]).argmax(axis=0)
        last = whole[np.ix_(*[np.flatnonzero(poles.ell == _ELLS[-1])[bins]] * 2)]
        means = _mean_legendre(points, _ELLS)
        rest = (points.ell == points.ell[:, None]) / np.diff(points.mu)
        rest -= means.T * (2 * np.array(_ELLS) + 1) @ means
        return mixing.T @ whole @ mixing + rest * last / (2 * _ELLS[-1] + 1)


def _as_multipoles(points: Points, window: Window | None, ells: Any) -> tuple[Points, Array]:
    """Multipoles in the same bins, and the matrix from those to the wedges."""
    if isinstance(window, WindowMatrix):
        return replace(points, mu=np.nan), np.eye(len(points))
    _, first, which = np.unique(points.centre, return_index=True, return_inverse=True)
    poles = Points.grid(points.observable[0], ells, points.edges[first], points.centre[first])
    in_bin = which == np.arange(len(first))[:, None]
    return poles, np.vstack([mean * in_bin for mean in _mean_legendre(points, ells)])


def _mean_legendre(points: Points, ells: Any) -> Array:
    integrals = [np.diff(legendre(ell).integ()(points.mu)) / np.diff(points.mu) for ell in ells]
    return np.array(integrals)[..., 0]


def _mixed(multipoles: Multipoles, mixing: Array) -> Multipoles:
    multipoles.projection = multipoles.projection @ mixing
    return multipoles
