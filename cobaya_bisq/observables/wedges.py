"""Wedges of ξ or P(k): the means over ranges of μ, as sums of multipoles."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import eval_legendre, legendre

from cobaya_bisq.arrays import Array
from cobaya_bisq.measurement import Points, Window, WindowMatrix
from cobaya_bisq.observables.base import Observable, Span
from cobaya_bisq.physics.power import Multipoles

_ELLS = (0, 2, 4, 6, 8)  # smearing and α_AP put under 0.1% of the feature into higher ones
_MOCK_ELLS = tuple(range(0, 17, 2))


class Wedges:
    """Stands for a `whole` observable, whose multipoles it mixes. All else is that one's own."""

    has_multipoles, outside_basis = False, Observable.outside_basis

    def __init__(self, whole: Observable) -> None:
        self._whole = whole
        self.project = partial(_mixed, whole.project)
        self.multipoles = partial(_mixed, whole.multipoles)
        self.broadband = partial(_terms, whole.broadband)
        self.smooth_terms = partial(_terms, whole.smooth_terms)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole, name)

    def axis_label(self, points: Points, delta: str = "") -> str:
        return self.y_label.format(ell=r"{:.2g}<\mu<{:.2g}".format(*points.mu[0]), delta=delta)

    def distances(self, points: Points) -> tuple[str, ...]:
        return ("DV",) if np.isin(points.mu, (-1, 0, 1)).all() else ("DM", "DH")

    def exact(self, spectrum: Any, galaxies: Any, points: Points, window: Any = None) -> Array:
        if isinstance(window, WindowMatrix):
            return self._whole.exact(spectrum, galaxies, points, window)
        bins, which = np.unique(points.edges, axis=0, return_inverse=True)
        grid = Points.grid(self.name, _MOCK_ELLS, bins)
        poles = self._whole.exact(spectrum, galaxies, grid, window)
        mu = points.mu[:, :1] + np.diff(points.mu) * np.arange(0.5, 400) / 400
        means = np.array([eval_legendre(ell, mu).mean(axis=1) for ell in _MOCK_ELLS])
        return np.sum(poles.reshape(-1, len(bins))[:, which.ravel()] * means, axis=0)

    def gaussian_covariance(self, points: Points, *survey: Any) -> Array:
        """Beyond the last multipole, each has that one's covariance in proportion to 2ℓ + 1."""
        poles, mixing = _as_multipoles(points, None, _ELLS)
        whole = self._whole.gaussian_covariance(poles, *survey)
        rows = np.flatnonzero(poles.ell == _ELLS[-1])[mixing[poles.ell == 0].argmax(axis=0)]
        means, orders = _mean_legendre(points, _ELLS), 2 * np.array(_ELLS) + 1
        rest = (points.ell == points.ell[:, None]) / np.diff(points.mu) - means.T * orders @ means
        return mixing.T @ whole @ mixing + rest * whole[np.ix_(rows, rows)] / orders[-1]


def _mixed(project: Any, functions: Any, points: Points, window: Any, span: Span) -> Multipoles:
    poles, mixing = _as_multipoles(points, window, _ELLS)
    multipoles = project(functions, poles, window, span)
    multipoles.projection = multipoles.projection @ mixing
    return multipoles


def _terms(terms: Any, kind: Any, points: Points, window: Window | None) -> Array:
    """Powers are each wedge's own. Other smooth terms are those of as many multipoles."""
    if not isinstance(kind, str):
        return terms(kind, points, window)
    poles, mixing = _as_multipoles(points, window, range(0, 2 * len(points.ells), 2))
    return terms(kind, poles, window) @ mixing


def _as_multipoles(points: Points, window: Window | None, ells: Any) -> tuple[Points, Array]:
    """Multipoles in the same bins, and the matrix from those to the wedges."""
    if isinstance(window, WindowMatrix):  # whose rows are wedges already
        return replace(points, mu=np.nan), np.eye(len(points))
    _, first, which = np.unique(points.centre, return_index=True, return_inverse=True)
    poles = Points.grid(points.observable[0], ells, points.edges[first], points.centre[first])
    in_bin = which == np.arange(len(first))[:, None]
    return poles, np.vstack([mean * in_bin for mean in _mean_legendre(points, ells)])


def _mean_legendre(points: Points, ells: Any) -> Array:
    integrals = [np.diff(legendre(ell).integ()(points.mu)) / np.diff(points.mu) for ell in ells]
    return np.array(integrals)[..., 0]
