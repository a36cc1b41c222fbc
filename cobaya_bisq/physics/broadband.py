"""The smooth terms that a fit marginalises, for what no linear model describes."""

from typing import Literal

import numpy as np
from scipy.interpolate import BSpline

from cobaya_bisq.arrays import Array
from cobaya_bisq.measurement import Points, Window
from cobaya_bisq.physics.bins import Bins
from cobaya_bisq.physics.correlation import averaged_bessel
from cobaya_bisq.physics.fourier import projection
from cobaya_bisq.physics.quadrature import gauss_panels
from cobaya_bisq.physics.spectrum import fiducial_spectrum

Broadband = tuple[float, ...] | Literal["spline", "desi"]
DEFAULT_BROADBAND: dict[str, Broadband] = {"xi": (0, -1, -2), "pk": "spline"}


def broadband_terms(kind: Broadband, points: Points, window: Window | None) -> Array:
    """A row for each term, at the points of one observable of one sample.

    The splines are DESI's (Chen et al. 2024, arXiv:2402.14070). Their knots lie 2π/r_d apart, so
    they cannot follow the wiggles.
    """
    if not isinstance(kind, str):
        return _powers(kind, points)
    bins, spacing = Bins(points.ell, points.edges), 2 * np.pi / fiducial_spectrum().r_drag
    if points.observable[0] == "pk":
        return _splines(points, bins, window, spacing)
    # In ξ the splines die out by 50 Mpc/h, all but the first two of the higher multipoles.
    k, dk = (a.ravel() for a in gauss_panels(spacing * np.c_[0:3, 1:4], 16))
    cubic = BSpline.basis_element(np.arange(-2, 3), extrapolate=False)
    splines = (
        np.nan_to_num(cubic(k / spacing - np.c_[0:2])) * k**2 * dk @ averaged_bessel(bins, k).T
    )
    return np.vstack(
        [_powers((0, 2), points), *(splines * (bins.ell == ell) for ell in bins.ells if ell)]
    )


def _powers(powers: tuple[float, ...], points: Points) -> Array:
    x = points.centre / points.centre.mean()
    return np.vstack([x ** np.array(powers)[:, None] * (points.ell == ell) for ell in points.ells])


def _splines(points: Points, bins: Bins, window: Window | None, spacing: float) -> Array:
    """They are part of the theory, and pass through the window."""
    k, ells, matrix = projection(bins, window)
    terms = []
    for ell in [ell for ell in bins.ells if ell in ells]:
        centres = points.centre[points.ell == ell]
        first, last = int(centres.min() / spacing), int(centres.max() / spacing)
        knots = spacing * np.arange(first - 3, last + 5)
        at = k.clip(centres.min() - spacing, centres.max() + spacing)
        splines = BSpline.design_matrix(at, knots, 3, extrapolate=True)
        terms.append(splines.T @ matrix[:, ells.index(ell)])
    return np.vstack(terms)
