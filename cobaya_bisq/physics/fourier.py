"""Binned and windowed multipoles P_ℓ(k), as one fixed matrix on their values at some fifty k."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.fft import fht
from scipy.interpolate import BSpline, make_interp_spline
from scipy.special import erfc, eval_legendre

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import Window, WindowMatrix, WindowMultipoles
from cobaya_bisq.physics.bins import Bins
from cobaya_bisq.physics.functions import LinearSpectra
from cobaya_bisq.physics.power import Multipoles, PowerMultipoles
from cobaya_bisq.physics.quadrature import gauss_legendre

LARGEST_K = 1.0  # h/Mpc, of any data
# Between the nodes of a quintic spline, which then follows the wiggles to 10⁻⁴ of their height.
_STEP = 0.009
_RATIO = 1.35  # of neighbouring nodes, where that is finer, and beyond the data
_LOWEST, _HIGHEST = 1e-3, 2.0
_MARGIN = 0.02  # the width of a survey's window in k
_FFTLOG_K = np.geomspace(2e-5, 20, 2048)


class Projection(NamedTuple):
    """The data are Σ P_ℓ(k) `matrix[k, ℓ]`, over these `k` and `ells`."""

    k: Array
    ells: list[int]
    matrix: Array


class SpectrumMultipoles(Multipoles):
    """The multipoles in `bins` of each of `spectra`, as seen through a `window`."""

    def __init__(
        self,
        spectra: LinearSpectra,
        bins: Bins,
        window: Window | None = None,
        *,
        smoothing: float | None = None,
        reach: tuple[float, float] = (0.7, 1.4),
        is_isotropic: bool = False,
    ) -> None:
        k, ells, matrix = projection(bins, window)
        if is_isotropic:
            ells, matrix = [0], matrix[:, :1] * (ells[0] == 0)
        self.projection = matrix.reshape(-1, len(bins))
        self.power = PowerMultipoles(
            lambda nu: spectra.power(np.outer(k, nu)),
            k,
            ells,
            reach,
            smoothing,
            n_mu=1 if is_isotropic else 5 + max(ells) // 4,
            smooth=spectra.smooth.power_at(k) if spectra.smooth else None,
        )


@lru_cache(maxsize=16)
def projection(bins: Bins, window: Window | None) -> Projection:
    low, high = float(bins.edges.min()), float(bins.edges.max())
    if high > LARGEST_K * 1.01:
        raise BisqError(
            f"The bins reach k = {high:g}, but the model ends at {LARGEST_K:g} h/Mpc. A BAO fit "
            "usually has `k_range: [0.02, 0.3]`."
        )
    if isinstance(window, WindowMultipoles):
        k, ells = _nodes(0, high + _MARGIN, _HIGHEST), sorted({0, 2, 4, *bins.ells})
        return Projection(k, ells, _convolved(k, ells, bins, window))
    if isinstance(window, WindowMatrix):
        theory, weight = Bins(window.ell, window.edges), np.abs(window.matrix).sum(axis=0)
        most = np.quantile(theory.edges[:, 1], 0.99, weights=weight, method="inverted_cdf")
        k = _nodes(theory.edges.min(), min(float(most), LARGEST_K), theory.edges.max())
        return Projection(k, theory.ells, _binned(k, theory) @ window.matrix.T)
    k = _nodes(low, high, high)
    return Projection(k, bins.ells, _binned(k, bins))


def _nodes(low: float, dense_until: float, high: float) -> Array:
    nodes = [max(low, _LOWEST)]
    while nodes[-1] < high or len(nodes) < 6:
        # The step grows by degrees, since a spline rings where it jumps.
        step = _STEP + (_RATIO - 1) * max(nodes[-1] - dense_until, 0) * (len(nodes) > 5)
        nodes.append(nodes[-1] + min(step, (_RATIO - 1) * nodes[-1]))
    return np.array(nodes)


def _interpolation(nodes: Array, k: Array) -> Array:
    """The weight of each node at each k, along a last axis."""
    return make_interp_spline(nodes, np.eye(len(nodes)), k=5)(k.clip(nodes[0], nodes[-1]))


def _binned(nodes: Array, bins: Bins) -> Array:
    k, weights = bins.quadrature(3 + int(np.ptp(bins.edges, axis=1).max() / _STEP * 2))
    averages = np.einsum("bq,bqn->nb", weights, _interpolation(nodes, k))
    return averages[:, None] * (bins.ell == np.c_[bins.ells])


def _convolved(nodes: Array, ells: list[int], bins: Bins, window: WindowMultipoles) -> Array:
    """P_ℓ' to ξ_ℓ', times Q(s, μ), and back to P_ℓ (Wilson et al. 2017, arXiv:1511.07799)."""
    k, s, step = _FFTLOG_K, 1 / _FFTLOG_K[::-1], np.log(_FFTLOG_K[1] / _FFTLOG_K[0])
    # A table that ends early is taken to fall to zero by twice its reach.
    ends = np.append(window.s, 2 * window.s[-1])
    poles = np.array([np.interp(s, ends, np.append(own, 0)) for own in window.values])
    mu, dmu = gauss_legendre(max(ells) + int(window.ells.max()) // 2 + 1)
    q = poles.T @ eval_legendre(window.ells[:, None], mu)

    def hankel(values: Array, ell: int) -> Array:
        """Between k^(3/2) P_ℓ and (2πs)^(3/2) ξ_ℓ, either way."""
        return (-1) ** (ell // 2) * fht(values, step, mu=ell + 0.5)

    taper = erfc(4 * np.log(k / _HIGHEST)) / 2
    xi = [hankel(_interpolation(nodes, k).T * taper * k**1.5, ell) for ell in ells]
    matrix = np.zeros((len(nodes), len(ells), len(bins)))
    for ell in bins.ells:
        own = bins.ell == ell
        at, weights = bins[own].quadrature(8)
        linear = BSpline.design_matrix(at.ravel().clip(k[0]), np.r_[k[0], k, k[-1]], 1)
        for index, other in enumerate(ells):
            coupling = (ell + 0.5) * q @ (eval_legendre(ell, mu) * eval_legendre(other, mu) * dmu)
            power = linear @ (hankel(xi[index] * coupling, ell) / k**1.5).T
            matrix[:, index, own] = np.einsum("bq,bqn->nb", weights, power.reshape(*at.shape, -1))
    return matrix
