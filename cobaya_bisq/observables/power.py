"""Binned and windowed multipoles P_ℓ(k), as one fixed matrix on their values at some fifty k."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.fft import fht
from scipy.interpolate import BSpline, make_interp_spline
from scipy.special import erfc, eval_legendre, spherical_jn

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import (
    Points,
    Window,
    WindowMatrix,
    WindowMultipoles,
)
from cobaya_bisq.observables.base import (
    USUAL_SPAN,
    Broadband,
    Observable,
    Span,
    knot_spacing,
    theory_points,
)
from cobaya_bisq.physics import exact as mock
from cobaya_bisq.physics.exact import Galaxies, NoisyPower
from cobaya_bisq.physics.functions import LinearSpectra
from cobaya_bisq.physics.power import Multipoles, PowerMultipoles
from cobaya_bisq.physics.quadrature import gauss_legendre, gauss_panels, over_shells
from cobaya_bisq.physics.spectrum import Spectrum, fiducial_spectrum, without_wiggles

_LARGEST_K = 1.0  # h/Mpc, of any data
# Between the nodes of a quintic spline, which then follows the wiggles to 10⁻⁴ of their height.
_STEP = 0.009
_RATIO = 1.35  # of neighbouring nodes, where that is finer, and beyond the data
_LOWEST, _HIGHEST = 1e-3, 2.0
# Of k, in a detection's null. Fewer leave some of a smooth P(k), and more follow the wiggles.
_TERMS_AN_E_FOLD = 2.85
_MARGIN = 0.02  # the width of a survey's window in k
_FFTLOG_K = np.geomspace(2e-5, 20, 2048)
FFTLOG_S = 1 / _FFTLOG_K[::-1]
# A mock's quadrature in s: fine where ξ diverges, and then fine enough for k = 1 h/Mpc.
_BREAKS = np.r_[0.02, 0.1, 0.4, 1, 2.5, np.arange(5, 4001.0, 5)]
_S, _DS = (a.ravel() for a in gauss_panels(np.c_[_BREAKS[:-1], _BREAKS[1:]], 5))


class Power(Observable):
    """P0, P2 and P4"""

    name, likelihood = "pk", "PkLikelihood"
    symbol, scale, unit = "P", "k", "h/Mpc"
    own_options = ("k_range", "k_edges", "covariance_k_range", "shot_noise")
    usual_range, usual_width, usual_broadband = (0.02, 0.3), 0.01, "spline"
    plotted_power, x_label = 1, r"$k$ [$h$ Mpc$^{-1}$]"
    y_label = r"$k{delta}P_{{{ell}}}(k)$ [$h^{{-2}}$Mpc$^2$]"
    other_cuts = (("min", 0.03), ("max", -0.05), ("max", -0.1), ("max", 0.02))
    other_broadbands = (
        ("five-term", [-1, 0, 1, 2, 3]),
        ("six-term", [-2, -1, 0, 1, 2, 3]),
        ("spline", "spline"),
    )
    without_window = "none, as for a periodic box"
    beyond_scatter = ([0.1, 0.3], [0.15, 0.5])  # small k feel large r, and large k small r

    def project(
        self, spectra: LinearSpectra, points: Points, window: Window | None, span: Span
    ) -> Multipoles:
        return SpectrumMultipoles(spectra, points, window, span)

    def splines(self, points: Points, window: Window | None) -> Array:
        """They are part of the theory, and pass through the window."""
        (k, ells, matrix), spacing, terms = _projection(points, window), knot_spacing(), []
        for ell in sorted({*points.ells} & {*ells}):
            centres = points.centre[points.ell == ell]
            first, last = int(centres.min() / spacing), int(centres.max() / spacing)
            knots = spacing * np.arange(first - 3, last + 5)
            at = k.clip(centres.min() - spacing, centres.max() + spacing)
            splines = BSpline.design_matrix(at, knots, 3, extrapolate=True)
            terms.append(splines.T @ matrix[:, ells.index(ell)])
        return np.vstack(terms)

    def smooth_terms(self, kind: Broadband, points: Points, window: Window | None) -> Array:
        """Analytic terms in place of splines: P_nw times powers of ln k, and powers of k.

        Splines less a smooth P(k) ripple at the BAO's own frequency, and would swallow it.
        """
        if kind not in ("spline", "desi"):
            return super().smooth_terms(kind, points, window)
        (k, ells, matrix), terms = _projection(points, window), []
        smooth = without_wiggles(fiducial_spectrum()).power_at(k)
        for ell in sorted({*points.ells} & {*ells}):
            centres = points.centre[points.ell == ell]
            x = k.clip(centres.min() / 2, centres.max() + knot_spacing())
            log = np.log(x)  # the most needed terms come first
            functions = [smooth, x**0, smooth * log, x, smooth * log**2, x**2, smooth * log**3]
            count = int(_TERMS_AN_E_FOLD * np.ptp(np.log(centres)))
            terms.append(functions[: max(count, 1)] @ matrix[:, ells.index(ell)])
        return np.vstack(terms)

    def trust(self, points: Points) -> Array:
        """Neither smearing nor shot noise matters much at small k."""
        return np.exp(-((points.edges.mean(axis=1) / 0.08) ** 2))

    def exact_in_bins(self, spectrum: Spectrum, galaxies: Galaxies, points: Points) -> Array:
        power = partial(mock.exact_power, spectrum, galaxies)
        return mock.binned(power, points.ell, points.edges, 0.003)

    def exact(
        self, spectrum: Spectrum, galaxies: Galaxies, points: Points, window: Window | None = None
    ) -> Array:
        """A window's multipoles are applied by direct quadrature in s."""
        if not isinstance(window, WindowMultipoles):
            return super().exact(spectrum, galaxies, points, window)
        even = window.ells % 2 == 0
        poles = np.array([np.interp(_S, window.s, pole, right=0) for pole in window.values[even]])
        q = poles.T @ eval_legendre(window.ells[even, None], mock.MU)
        windowed = q * mock.exact_correlation(spectrum, galaxies, _S)
        return np.sum(mock.legendre_weights(points.ell) @ windowed.T * _to_power(points), axis=1)

    def gaussian_covariance(
        self, points: Points, window: Any, volume: float, first: NoisyPower, second: NoisyPower
    ) -> Array:
        """Of a periodic box, whose bins are independent."""
        (k, shares), ((mu,), (dmu,)) = over_shells(points.edges, 4), gauss_panels([[0, 1]], 12)
        a, b = (each.signal(k[..., None], mu) + each.noise for each in (first, second))
        modes = volume * np.diff(points.edges**3) / (6 * np.pi**2)
        legendre = (2 * points.ell[:, None] + 1) * eval_legendre(points.ell[:, None], mu)
        whole = (np.einsum("bq,bqm->bm", shares, 2 * a * b) / modes * legendre * dmu) @ legendre.T
        return whole * (points.edges[:, 0] == points.edges[:, :1])


class Projection(NamedTuple):
    """The data are Σ P_ℓ(k) `matrix[k, ℓ]`, over these `k` and `ells`."""

    k: Array
    ells: list[int]
    matrix: Array


class SpectrumMultipoles(Multipoles):
    """The multipoles at `points` of each of `spectra`, as seen through a `window`."""

    def __init__(
        self,
        spectra: LinearSpectra,
        points: Points,
        window: Window | None = None,
        span: Span = USUAL_SPAN,
    ) -> None:
        k, ells, matrix = _projection(points, window)
        if span.is_isotropic:
            ells, matrix = [0], matrix[:, :1] * (ells[0] == 0)
        self.projection = matrix.reshape(-1, len(points))
        smooth = spectra.smooth.power_at(k) if spectra.smooth else None

        def transforms(nu: Array) -> Array:
            return spectra.power(np.outer(k, nu))

        self.power = PowerMultipoles(
            transforms, k, ells, span.reach, span.smoothing, span.n_mu(ells), smooth
        )


@lru_cache(maxsize=16)
def _projection(bins: Points, window: Window | None) -> Projection:
    low, high = float(bins.edges.min()), float(bins.edges.max())
    if high > _LARGEST_K * 1.01:
        raise BisqError(
            f"The bins reach k = {high:g}, but the model ends at {_LARGEST_K:g} h/Mpc. A BAO fit "
            "usually has `k_range: [0.02, 0.3]`."
        )
    if isinstance(window, WindowMultipoles):
        k, ells = spline_nodes(0, high + _MARGIN, _HIGHEST), sorted({0, 2, 4, *bins.ells})
        return Projection(k, ells, _convolved(k, ells, bins, window))
    if isinstance(window, WindowMatrix):
        theory, weight = theory_points(bins, window), np.abs(window.matrix).sum(axis=0)
        most = np.quantile(theory.edges[:, 1], 0.99, weights=weight, method="inverted_cdf")
        k = spline_nodes(theory.edges.min(), min(float(most), _LARGEST_K), theory.edges.max())
        return Projection(k, sorted(theory.ells), _binned(k, theory) @ window.matrix.T)
    k = spline_nodes(low, high, high)
    return Projection(k, sorted(bins.ells), _binned(k, bins))


def spline_nodes(low: float, dense_until: float, high: float) -> Array:
    nodes = [max(low, _LOWEST)]
    while nodes[-1] < high or len(nodes) < 6:
        # The step grows by degrees, since a spline rings where it jumps.
        step = _STEP + (_RATIO - 1) * max(nodes[-1] - dense_until, 0) * (len(nodes) > 5)
        nodes.append(nodes[-1] + min(step, (_RATIO - 1) * nodes[-1]))
    return np.array(nodes)


def _interpolation(nodes: Array, k: Array) -> Array:
    """The weight of each node at each k, along a last axis."""
    return make_interp_spline(nodes, np.eye(len(nodes)), k=5)(k.clip(nodes[0], nodes[-1]))


def _binned(nodes: Array, bins: Points) -> Array:
    k, weights = over_shells(bins.edges, 3 + int(np.ptp(bins.edges, axis=1).max() / _STEP * 2))
    averages = np.einsum("bq,bqn->nb", weights, _interpolation(nodes, k))
    return averages[:, None] * (bins.ell == np.c_[sorted(bins.ells)])


def _hankel(values: Array, ell: int) -> Array:
    """Between k^(3/2) P_ℓ and (2πs)^(3/2) ξ_ℓ, either way."""
    return (-1) ** (ell // 2) * fht(values, np.log(_FFTLOG_K[1] / _FFTLOG_K[0]), mu=ell + 0.5)


def scaled_correlations(nodes: Array, ell: int) -> Array:
    """(2πs)^(3/2) ξ_ℓ at FFTLOG_S, for a P_ℓ(k) that is 1 at each of the `nodes` in turn."""
    taper = erfc(4 * np.log(_FFTLOG_K / _HIGHEST)) / 2
    return _hankel(_interpolation(nodes, _FFTLOG_K).T * taper * _FFTLOG_K**1.5, ell)


def _convolved(nodes: Array, ells: list[int], bins: Points, window: WindowMultipoles) -> Array:
    """P_ℓ' to ξ_ℓ', times Q(s, μ), and back to P_ℓ (Wilson et al. 2017, arXiv:1511.07799)."""
    k, s = _FFTLOG_K, FFTLOG_S
    # A table that ends early is taken to fall to zero by twice its reach.
    ends = np.append(window.s, 2 * window.s[-1])
    poles = np.array([np.interp(s, ends, np.append(pole, 0)) for pole in window.values])
    mu, dmu = gauss_legendre(max(ells) + int(window.ells.max()) // 2 + 1)
    q = poles.T @ eval_legendre(window.ells[:, None], mu)
    xi = [scaled_correlations(nodes, ell) for ell in ells]
    matrix = np.zeros((len(nodes), len(ells), len(bins)))
    for ell in bins.ells:
        rows = bins.ell == ell
        at, weights = over_shells(bins.edges[rows], 8)
        linear = BSpline.design_matrix(at.ravel().clip(k[0]), np.r_[k[0], k, k[-1]], 1)
        for index, other in enumerate(ells):
            coupling = (ell + 0.5) * q @ (eval_legendre(ell, mu) * eval_legendre(other, mu) * dmu)
            power = linear @ (_hankel(xi[index] * coupling, ell) / k**1.5).T
            matrix[:, index, rows] = np.einsum("bq,bqn->nb", weights, power.reshape(*at.shape, -1))
    return matrix


@lru_cache(maxsize=4)
def _to_power(points: Points) -> Array:
    """4π (−i)^ℓ s² ds j_ℓ(ks) at `_S`, averaged over each bin."""
    bessel = [
        (-1) ** (ell // 2) * shares @ spherical_jn(ell, np.outer(k, _S))
        for ell, k, shares in zip(points.ell, *mock.bin_nodes(points.edges, 0.001), strict=True)
    ]
    return 4 * np.pi * _S**2 * _DS * bessel
