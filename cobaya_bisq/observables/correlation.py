"""Binned multipoles ξ_ℓ(s), as one fixed matrix on P_ℓ(k).

A multipole at s feels ξ_lin only below s plus the reach of the smearing. Cutting each function off
there makes the integrand band-limited, and some sixty evenly spaced k integrate it exactly.
"""

import itertools
import math
from functools import partial
from typing import Any

import numpy as np
from scipy.interpolate import BSpline
from scipy.special import erfc, eval_legendre, spherical_jn

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import Points, Window, WindowMatrix
from cobaya_bisq.observables.base import (
    USUAL_SPAN,
    Observable,
    Span,
    knot_spacing,
    power_terms,
    theory_points,
)
from cobaya_bisq.physics.exact import Galaxies, NoisyPower, binned, exact_correlation
from cobaya_bisq.physics.functions import LinearSpectra, tabulated_xi
from cobaya_bisq.physics.power import Multipoles, PowerMultipoles
from cobaya_bisq.physics.quadrature import RadialFunctions, gauss_panels, over_shells
from cobaya_bisq.physics.spectrum import Spectrum
from cobaya_bisq.physics.weight_prior import WeightPrior

_K_ACOUSTIC = 0.45  # h/Mpc; Silk damping leaves no wiggles above it
_MIN_REACH = 45.0  # Mpc/h
_CUT_WIDTH = 4.0  # Mpc/h
_LINEAR_FROM = 50.0  # Mpc/h; below it the smooth shape is not the linear one


class Correlation(Observable):
    """ξ0, ξ2 and ξ4"""

    name, likelihood = "xi", "XiLikelihood"
    symbol, scale, unit = "ξ", "s", "Mpc/h"
    own_options = ("s_range", "s_edges", "covariance_s_range", "dataset")
    usual_range, usual_width, usual_broadband = (50.0, 150.0), 5.0, (0, -1, -2)
    plotted_power, x_label = 2, r"$s$ [$h^{-1}$Mpc]"
    y_label = r"$s^2{delta}\xi_{{{ell}}}(s)$ [$h^{{-2}}$Mpc$^2$]"
    other_cuts = (("min", 10), ("min", -10), ("max", -20), ("max", 20))
    other_broadbands = (
        ("no", []),
        ("constant", [0]),
        ("three-term", [0, -1, -2]),
        ("four-term", [1, 0, -1, -2]),
        ("spline", "spline"),
    )

    def project(
        self, spectra: LinearSpectra, points: Points, window: Window | None, span: Span
    ) -> Multipoles:
        smooth = tabulated_xi(spectra.smooth) if spectra.smooth else None
        return CorrelationMultipoles(spectra.radial, points, window, span, smooth)

    def multipoles(
        self, prior: WeightPrior, points: Points, window: Window | None, span: Span
    ) -> Multipoles:
        """Bins within the basis's range need nothing of the reference's spectrum beyond it."""
        require_coverage(prior, theory_points(points, window), span)
        if span.has_fingers:
            return super().multipoles(prior, points, window, span)
        return CorrelationMultipoles(prior.functions, points, window, span)

    def splines(self, points: Points, window: Window | None) -> Array:
        """DESI's splines die out by 50 Mpc/h, all but the first two of the higher multipoles."""
        k, dk = (a.ravel() for a in gauss_panels(knot_spacing() * np.c_[0:3, 1:4], 16))
        cubic = BSpline.basis_element(np.arange(-2, 3), extrapolate=False)
        in_k = np.nan_to_num(cubic(k / knot_spacing() - np.c_[0:2])) * k**2 * dk
        splines = in_k @ _averaged_bessel(points, k).T
        higher = [splines * (points.ell == ell) for ell in sorted(points.ells) if ell]
        return np.vstack([power_terms((0, 2), points), *higher])

    def against_smooth_shape(self, points: Points) -> str | None:
        is_nonlinear = points.centre.min() < _LINEAR_FROM - 1e-6
        return f"`s_range` starts below {_LINEAR_FROM:g} Mpc/h" if is_nonlinear else None

    def separations(self, points: Points) -> Points | None:
        return points[next(iter(points.multipoles.values()))]

    def exact_in_bins(self, spectrum: Spectrum, galaxies: Galaxies, points: Points) -> Array:
        return binned(partial(exact_correlation, spectrum, galaxies), points.ell, points.edges, 2)

    def gaussian_covariance(
        self, points: Points, window: Any, volume: float, first: NoisyPower, second: NoisyPower
    ) -> Array:
        """As in Grieb et al. 2016 (arXiv:1509.04293)."""
        k = np.arange(0.5, 1000) * 0.002
        (mu,), (dmu,) = gauss_panels([[0, 1]], 12)
        a, b = first.signal(k[:, None], mu), second.signal(k[:, None], mu)
        # Shot noise alone does not converge in k, but it is diagonal and known.
        variance = a * b + a * second.noise + b * first.noise
        variance *= (0.002 * k**2 / (2 * np.pi**2))[:, None]
        bessel, shells = _averaged_bessel(points, k), 4 * np.pi / 3 * np.diff(points.edges**3)
        covariance = np.diag((2 * points.ell + 1) / shells.ravel()) * first.noise * second.noise
        for ells in itertools.product(points.ells, repeat=2):
            left, right = ((2 * ell + 1) * eval_legendre(ell, mu) for ell in ells)
            rows, columns = (points.ell == ell for ell in ells)
            block = bessel[rows] * (variance @ (left * right * dmu)) @ bessel[columns].T
            covariance[np.ix_(rows, columns)] += block
        return (covariance + covariance.T) / volume


class CorrelationMultipoles(Multipoles):
    """The multipoles at `points` of each of `functions`. `smooth` is as in `PowerMultipoles`."""

    def __init__(
        self,
        functions: RadialFunctions,
        points: Points,
        window: Window | None = None,
        span: Span = USUAL_SPAN,
        smooth: RadialFunctions | None = None,
    ) -> None:
        bins = theory_points(points, window)
        # RecIso's filter spreads the Kaiser term too, which is a small part of the signal.
        spread = 3 * math.hypot(span.sigma, span.smoothing or 0)
        r_cut = float(bins.edges.max()) + max(_MIN_REACH, spread)
        # A sharper end of the integral over k would spread ξ's spike at r = 0 into the first bin.
        width = 4.4 / min(max(float(bins.edges.min()), 10.0), 50.0)
        middle = _K_ACOUSTIC + 1.5 * width
        k = np.pi / r_cut * np.arange(1, 1 + math.floor((middle + 3.8 * width) * r_cut / np.pi))
        measure = k[0] * k**2 / (2 * np.pi**2) * 0.5 * erfc((k - middle) / (math.sqrt(2) * width))
        bessel = _averaged_bessel(bins, k) * measure
        ells = [0] if span.is_isotropic else sorted(bins.ells)
        hankel = (bessel.T[:, None] * (bins.ell == np.c_[ells])).reshape(-1, len(bins))
        self.projection = hankel @ window.matrix.T if isinstance(window, WindowMatrix) else hankel
        fixed = None if smooth is None else _dilated_transforms(smooth, k, np.ones(1)).ravel()
        transforms = partial(_dilated_transforms, functions, k)
        self.power = PowerMultipoles(
            transforms, k, ells, span.reach, span.smoothing, span.n_mu(ells), fixed
        )


def require_coverage(prior: WeightPrior, points: Points, span: Span) -> None:
    # The inner functions stand in below the range, so less margin is needed there.
    (r_min, r_max), (q_min, q_max), sigma = prior.r_range, span.dilations, span.sigma
    low, high = (r_min + sigma) / q_min, (r_max - 2 * sigma) / q_max
    s_min, s_max = points.edges.min(), points.edges.max()
    if s_min < low or s_max > high:
        raise BisqError(
            f"The bins span {s_min:g} to {s_max:g} Mpc/h, but with dilations of {q_min:.2f} to "
            f"{q_max:.2f} and smearing up to {sigma:.1f} Mpc/h, a basis on [{r_min:g}, "
            f"{r_max:g}] covers only {low:.1f} to {high:.1f}. Narrow `s_range`, narrow the "
            "priors of r_d, alpha_ap and the smearing, or use a basis with a wider range."
        )


def _averaged_bessel(points: Points, k: Array) -> Array:
    """i^ℓ j_ℓ(ks), averaged over each bin's volume, of shape (len(points), len(k))."""
    ell, edges = points.ell[:, None], points.edges
    s, shares = over_shells(edges, 3 + int(k[-1] * np.ptp(edges, axis=1).max() / 2))
    bessel = spherical_jn(ell[..., None], s[..., None] * k)
    return np.einsum("bn,bnk->bk", shares * (-1) ** (ell // 2), bessel)


def _dilated_transforms(functions: RadialFunctions, k: Array, nu: Array) -> Array:
    """∫ d³r f(r) j0(kνr) at multiples k of π / r_cut, cut off where νr passes r_cut.

    Its shape is (len(k), len(nu), n_functions).
    """
    seen_at = np.outer(nu, functions.r)
    phase = k[0] * seen_at
    cut = 0.5 * erfc((seen_at - np.pi / k[0]) / _CUT_WIDTH)
    # sin (n+1)φ = 2 cos φ sin nφ − sin (n−1)φ spares a sine for each wavenumber.
    previous, sine, cosine = np.zeros_like(phase), cut * np.sin(phase) / phase, 2 * np.cos(phase)
    transforms = []
    for n in range(1, len(k) + 1):
        transforms.append(sine @ functions.masses / n)
        previous, sine = sine, cosine * sine - previous
    return np.array(transforms)
