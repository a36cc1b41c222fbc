"""The multipoles of a mock, by a calculation that shares nothing with the fit.

The fit dilates a basis in Fourier space, on some sixty wavenumbers. Here the whole spectrum goes to
configuration space by FFTLog, in its true coordinates, and each pair separation is then distorted.
P(k) is evaluated at each mode. So an error in either calculation shows in a calibration.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander
from scipy.fft import fht
from scipy.interpolate import CubicSpline

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.physics.spectrum import Spectrum, without_wiggles

_K = np.geomspace(1e-6, 1e3, 4096)
_ORDERS = np.arange(0, 17, 2)  # of the true multipoles, which anisotropic smearing spreads
_RESOLUTION = 0.05  # Mpc/h; a smearing that no bin can see, so that FFTLog has an end to work with
MU, _DMU = (half[24:] for half in leggauss(48))
_PIVOT = 2.5  # Mpc/h, of the scale-dependent bias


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

    @property
    def unsmeared(self) -> "Galaxies":
        """With Kaiser's factor alone, as in a Gaussian covariance."""
        return Galaxies(self.amplitude, self.beta, smoothing=self.smoothing)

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


def bin_nodes(edges: Array, resolution: float) -> tuple[Array, Array]:
    """Nodes in each bin, and their shares of its volume."""
    nodes, weights = leggauss(4 + int(np.ptp(edges, axis=1).max() / resolution))
    x = (edges.mean(axis=1, keepdims=True) + np.diff(edges) / 2 * nodes).clip(1e-6)
    return x, x**2 * weights / np.sum(x**2 * weights, axis=1, keepdims=True)


def legendre_weights(ell: Indices) -> Array:
    """A row for each of `ell`, which takes a function at MU to that multipole."""
    return (2 * ell[:, None] + 1) * legvander(MU, ell.max()).T[ell] * _DMU


def binned(
    signal: Callable[[Array], Array], ell: Indices, edges: Array, resolution: float
) -> Array:
    """The multipole `ell` of a signal in each bin, averaged over the bin's volume."""
    x, shares = bin_nodes(edges, resolution)
    return np.sum(np.sum(signal(x) * legendre_weights(ell)[:, None], axis=-1) * shares, axis=1)


def exact_correlation(spectrum: Spectrum, galaxies: Galaxies, s: Array) -> Array:
    """ξ(s, μ) in the data's coordinates, with μ along a last axis."""
    along, across = galaxies.q_par * MU, galaxies.q_perp * np.sqrt(1 - MU**2)
    stretch = np.hypot(along, across)
    true_poles = _true_multipoles(spectrum, galaxies)(np.log(s[..., None] * stretch))
    return np.sum(true_poles * _legendre(along / stretch), axis=-1)


def exact_power(spectrum: Spectrum, galaxies: Galaxies, k: Array) -> Array:
    """P(k, μ) in the data's coordinates, with μ along a last axis."""
    along, across = MU / galaxies.q_par, np.sqrt(1 - MU**2) / galaxies.q_perp
    stretch = np.hypot(along, across)
    volume = galaxies.q_par * galaxies.q_perp**2
    return galaxies.power(spectrum, k[..., None] * stretch, along / stretch) / volume


def _true_multipoles(spectrum: Spectrum, galaxies: Galaxies) -> CubicSpline:
    """ξ_L against ln r, with L along the last axis."""
    projection = (2 * _ORDERS + 1) * _legendre(MU) * _DMU[:, None]
    poles = (galaxies.power(spectrum, _K[:, None], MU) @ projection).T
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
