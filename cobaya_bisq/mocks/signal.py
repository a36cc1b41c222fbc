"""The multipoles of a mock, by a calculation that shares nothing with the fit.

The fit dilates a basis in Fourier space, on some sixty wavenumbers. Here the whole spectrum goes to
configuration space by FFTLog, in its true coordinates, and each pair separation is then distorted.
P(k) is evaluated at each mode, and a window is applied by direct quadrature in s.
So an error in either calculation shows in a calibration.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander
from scipy.fft import fht
from scipy.interpolate import CubicSpline
from scipy.special import eval_legendre, spherical_jn

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.measurement import Window, WindowMatrix, WindowMultipoles
from cobaya_bisq.physics.spectrum import Spectrum, without_wiggles

_K = np.geomspace(1e-6, 1e3, 4096)
_ORDERS = np.arange(0, 17, 2)  # of the true multipoles, which anisotropic smearing spreads
_RESOLUTION = 0.05  # Mpc/h; a smearing that no bin can see, so that FFTLog has an end to work with
_MU, _DMU = (half[24:] for half in leggauss(48))
_PIVOT = 2.5  # Mpc/h, of the scale-dependent bias
# Gauss's rule in s for a window: fine where ξ diverges, and then fine enough for k = 1 h/Mpc.
_BREAKS = np.r_[0.02, 0.1, 0.4, 1, 2.5, np.arange(5, 4001.0, 5)]
_S = (_BREAKS[:-1, None] + np.diff(_BREAKS)[:, None] * (1 + leggauss(5)[0]) / 2).ravel()
_DS = np.outer(np.diff(_BREAKS), leggauss(5)[1] / 2).ravel()


class Galaxies(NamedTuple):
    """How a tracer clusters. Each q is a true separation over that in the data.

    With `sigma_s`, only the wiggles are smeared, and the smooth part has Fingers of God.
    """

    amplitude: float = 1.0
    beta: float = 0.0
    sigma_perp: float = 0.0
    sigma_par: float = 0.0
    q_par: float = 1.0
    q_perp: float = 1.0
    smoothing: float | None = None
    B_1: float = 0.0
    B_v: float = 0.0
    sigma_s: float | None = None

    def dilated(self, q: float, alpha_ap: float) -> "Galaxies":
        """With q³ = q∥ q⊥² and α_AP = q∥ / q⊥."""
        q_perp = (q**3 / alpha_ap) ** (1 / 3)
        return self._replace(q_par=alpha_ap * q_perp, q_perp=q_perp)

    def power(self, spectrum: Spectrum, k: Array, mu: Array) -> Array:
        """P(k, μ), in true coordinates."""
        left = 1.0 if self.smoothing is None else -np.expm1(-((k * self.smoothing) ** 2) / 2)
        density = 1 + self.B_1 * (k * _PIVOT) ** 2
        velocity = self.beta * mu**2 * left * (1 - self.B_v * (k * _PIVOT) ** 2)
        smearing = (k * mu * self.sigma_par) ** 2 + (1 - mu**2) * (k * self.sigma_perp) ** 2
        smooth = 0.0 if self.sigma_s is None else without_wiggles(spectrum).power_at(k)
        fingers = (1 + (k * mu * (self.sigma_s or 0)) ** 2 / 2) ** -2
        nonlinear = (spectrum.power_at(k) - smooth) * np.exp(-smearing / 2) + smooth * fingers
        return self.amplitude * (density + velocity) ** 2 * nonlinear


def exact_multipoles(
    spectrum: Spectrum,
    galaxies: Galaxies,
    ell: Indices,
    edges: Array,
    observable: str = "xi",
    window: Window | None = None,
) -> Array:
    """The multipole `ell` in the bin `edges` of each point, averaged over the bin's volume."""
    if isinstance(window, WindowMatrix):
        theory = exact_multipoles(spectrum, galaxies, window.ell, window.edges, observable)
        return window.matrix @ theory
    projection = (2 * ell[:, None] + 1) * legvander(_MU, ell.max()).T[ell] * _DMU
    if isinstance(window, WindowMultipoles):
        q = np.array([np.interp(_S, window.s, own, right=0) for own in window.values])
        even = window.ells % 2 == 0
        q = q[even].T @ eval_legendre(window.ells[even, None], _MU)
        poles = projection @ (q * _correlation(spectrum, galaxies, _S)).T
        return np.sum(poles * _to_power(tuple(ell.tolist()), edges.tobytes()), axis=1)
    x, weights = _over_bins(edges, 2.0 if observable == "xi" else 0.003)
    signal = (_correlation if observable == "xi" else _power)(spectrum, galaxies, x)
    return np.sum(np.sum(signal * projection[:, None], axis=-1) * weights, axis=1)


def _over_bins(edges: Array, resolution: float) -> tuple[Array, Array]:
    """Nodes in each bin, and their shares of its volume."""
    nodes, weights = leggauss(4 + int(np.ptp(edges, axis=1).max() / resolution))
    x = (edges.mean(axis=1, keepdims=True) + np.diff(edges) / 2 * nodes).clip(1e-6)
    return x, x**2 * weights / np.sum(x**2 * weights, axis=1, keepdims=True)


def _correlation(spectrum: Spectrum, galaxies: Galaxies, s: Array) -> Array:
    """ξ(s, μ) in the data's coordinates, with μ along a last axis."""
    along, across = galaxies.q_par * _MU, galaxies.q_perp * np.sqrt(1 - _MU**2)
    stretch = np.hypot(along, across)
    true_poles = _true_multipoles(spectrum, galaxies)(np.log(s[..., None] * stretch))
    return np.sum(true_poles * _legendre(along / stretch), axis=-1)


def _power(spectrum: Spectrum, galaxies: Galaxies, k: Array) -> Array:
    """Likewise P(k, μ)."""
    along, across = _MU / galaxies.q_par, np.sqrt(1 - _MU**2) / galaxies.q_perp
    stretch = np.hypot(along, across)
    volume = galaxies.q_par * galaxies.q_perp**2
    return galaxies.power(spectrum, k[..., None] * stretch, along / stretch) / volume


@lru_cache(maxsize=4)
def _to_power(ells: tuple[int, ...], edges: bytes) -> Array:
    """4π (−i)^ℓ s² ds j_ℓ(ks) at `_S`, averaged over each bin."""
    k, weights = _over_bins(np.frombuffer(edges).reshape(-1, 2), 0.001)
    bessel = [
        (-1) ** (ell // 2) * own @ spherical_jn(ell, np.outer(nodes, _S))
        for ell, nodes, own in zip(ells, k, weights, strict=True)
    ]
    return 4 * np.pi * _S**2 * _DS * bessel


def _true_multipoles(spectrum: Spectrum, galaxies: Galaxies) -> CubicSpline:
    """ξ_L against ln r, with L along the last axis."""
    projection = (2 * _ORDERS + 1) * _legendre(_MU) * _DMU[:, None]
    poles = (galaxies.power(spectrum, _K[:, None], _MU) @ projection).T
    poles *= np.exp(-((_K * _RESOLUTION) ** 2) / 2)
    r, step = 1 / _K[::-1], np.log(_K[1] / _K[0])
    xi = [
        (-1) ** (order // 2) * fht(_K**1.5 * pole, step, mu=order + 0.5) / (2 * np.pi * r) ** 1.5
        for order, pole in zip(_ORDERS, poles, strict=True)
    ]
    useful = (r > 0.01) & (r < 8000)
    return CubicSpline(np.log(r[useful]), np.transpose(xi)[useful])


def _legendre(mu: Array) -> Array:
    return legvander(mu, _ORDERS[-1])[..., _ORDERS]
