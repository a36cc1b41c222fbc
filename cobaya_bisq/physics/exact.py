"""The multipoles of a mock, by a calculation that shares nothing with the fit.

The fit dilates a basis in Fourier space, on some sixty wavenumbers. Here the whole spectrum goes to
configuration space by FFTLog, in its true coordinates, and each pair separation is then distorted.
P(k) is evaluated at each mode. So an error in either calculation shows in a calibration.
"""

from collections.abc import Callable
from itertools import cycle
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander
from scipy.fft import fht
from scipy.interpolate import CubicSpline, RectBivariateSpline
from scipy.special import hyp2f1

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.physics.spectrum import Spectrum, without_wiggles

_K = np.geomspace(1e-6, 1e3, 4096)
_ORDERS = np.arange(0, 17, 2)  # of the true multipoles, which anisotropic smearing spreads
_RESOLUTION = 0.05  # Mpc/h; a smearing that no bin can see, so that FFTLog has an end to work with
MU, _DMU = (half[24:] for half in leggauss(48))
_PIVOT = 2.5  # Mpc/h, of the scale-dependent bias
_LAG_STEP = 3.0  # Mpc/h
_GEOMETRIC = ("amplitude", "q_par", "q_perp")


class Galaxies(NamedTuple):
    """How a tracer clusters. Each q is a true separation over that in the data.

    With `sigma_s`, only the wiggles are smeared, and the smooth part has Fingers of God. A
    cross-correlation takes its other bias from `second`. For w(θ), `omega_m` turns redshifts into
    distances, and `by_bin` are the amplitudes of its bins.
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
    second: "Galaxies | None" = None
    omega_m: float = 0.31
    by_bin: tuple[float, ...] = (1.0,)

    def dilated(self, q: float, alpha_ap: float) -> "Galaxies":
        """With q³ = q∥ q⊥² and α_AP = q∥ / q⊥."""
        q_perp = (q**3 / alpha_ap) ** (1 / 3)
        return self._replace(q_par=alpha_ap * q_perp, q_perp=q_perp)

    @property
    def unsmeared(self) -> "Galaxies":
        """With Kaiser's factor alone, as in a Gaussian covariance."""
        second = self.second and self.second.unsmeared
        return Galaxies(self.amplitude, self.beta, smoothing=self.smoothing, second=second)

    def crossed(self, other: "Galaxies") -> "Galaxies":
        """Its cross-correlation with another tracer in the same volume."""
        lengths = ["sigma_perp", "sigma_par"] + ["sigma_s"] * (self.sigma_s is not None)
        rms = {n: np.hypot(getattr(self, n), getattr(other, n)) / 2**0.5 for n in lengths}
        rms |= {n: (getattr(self, n) * getattr(other, n)) ** 0.5 for n in _GEOMETRIC}
        return self._replace(second=other, **rms)

    def bias(self, k: Array, mu: Array) -> Array:
        left = 1.0 if self.smoothing is None else -np.expm1(-((k * self.smoothing) ** 2) / 2)
        density = 1 + self.B_1 * (k * _PIVOT) ** 2
        return density + self.beta * mu**2 * left * (1 - self.B_v * (k * _PIVOT) ** 2)

    def power(self, spectrum: Spectrum, k: Array, mu: Array) -> Array:
        """P(k, μ), in true coordinates."""
        smearing = (k * mu * self.sigma_par) ** 2 + (1 - mu**2) * (k * self.sigma_perp) ** 2
        smooth = 0.0 if self.sigma_s is None else without_wiggles(spectrum).power_at(k)
        fingers = (1 + (k * mu * (self.sigma_s or 0)) ** 2 / 2) ** -2
        nonlinear = (spectrum.power_at(k) - smooth) * np.exp(-smearing / 2) + smooth * fingers
        return self.amplitude * self.bias(k, mu) * (self.second or self).bias(k, mu) * nonlinear


class NoisyPower(NamedTuple):
    """A `signal` P(k, μ) and its shot `noise`. A Gaussian covariance is a product of two."""

    signal: Callable[[Array, Array], Array]
    noise: float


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


def exact_angular(
    spectrum: Spectrum, galaxies: Galaxies, bins: Indices, edges: Array, z: Array, n: Array
) -> Array:
    """w(θ) between `edges` in degrees, for the rows `bins` of n(z).

    It sums ξ over an even lattice in χ₂ − χ₁ and √(χ₁χ₂), on which θ only scales one axis.
    """
    fine = np.linspace(0, z[-1], 20_000)
    d_h = 2997.92458 / np.sqrt(1 + galaxies.omega_m * ((1 + fine) ** 3 - 1))
    chi, a = (np.cumsum(d_h) - (d_h + d_h[0]) / 2) * fine[1], 1 / (1 + fine)
    growing = a * hyp2f1(1 / 3, 1, 11 / 6, (1 - 1 / galaxies.omega_m) * a**3)
    lag, depth = (
        _LAG_STEP * np.c_[0.5:500],
        np.linspace(np.interp(z[0], fine, chi) + 1, chi[-1], 600),
    )
    nodes, weights = leggauss(8)
    theta = np.radians(edges.mean(axis=1, keepdims=True) + np.diff(edges) / 2 * nodes)
    gap = np.geomspace(0.5, depth[-1] * theta.max() * 1.01, 250)
    r = np.hypot(galaxies.q_par * lag, galaxies.q_perp * gap)
    poles = _true_multipoles(spectrum, galaxies)(np.log(r))
    xi = np.vecdot(poles, _legendre(galaxies.q_par * lag / r))
    cell = 2 * _LAG_STEP * (depth[1] - depth[0])  # with both signs of the lag
    mean, w = np.hypot(depth, lag / 2), np.zeros(len(edges))
    for row, amplitude in zip(np.unique(bins), cycle(galaxies.by_bin)):
        density = np.interp(fine, z, n[row], 0) * growing / d_h
        near, far = (np.interp(mean + side * lag / 2, chi, density, 0, 0) for side in (-1, 1))
        pairs = cell * near * far * depth / mean / np.trapezoid(density, chi) ** 2
        angles, summed = theta[bins == row], RectBivariateSpline(depth, np.log(gap), pairs.T @ xi)
        at_angles = summed.ev(depth, np.log(2 * depth * np.sin(angles[..., None] / 2))).sum(axis=-1)
        w[bins == row] = amplitude * np.average(at_angles, 1, np.sin(angles) * weights)
    return w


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
