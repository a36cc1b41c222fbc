"""The multipoles of a mock, by a calculation that shares nothing with the fit.

The fit dilates a basis in Fourier space, on some sixty wavenumbers. Here the whole spectrum goes to
configuration space by FFTLog, in its true coordinates, and each pair separation is then distorted.
So an error in either calculation shows in a calibration.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander
from numpy.typing import NDArray
from scipy.fft import fht
from scipy.interpolate import CubicSpline

from cobaya_bisq.arrays import Array
from cobaya_bisq.physics.spectrum import Spectrum

_K = np.geomspace(1e-6, 1e3, 4096)
_ORDERS = np.arange(0, 17, 2)  # of the true multipoles, which anisotropic smearing spreads
_RESOLUTION = 0.05  # Mpc/h; a smearing that no bin can see, so that FFTLog has an end to work with
_MU, _DMU = (half[24:] for half in leggauss(48))
_PIVOT = 2.5  # Mpc/h, of the scale-dependent bias


class Galaxies(NamedTuple):
    """How a tracer clusters. Each q is a true separation over that in the data."""

    amplitude: float = 1.0
    beta: float = 0.0
    sigma_perp: float = 0.0
    sigma_par: float = 0.0
    q_par: float = 1.0
    q_perp: float = 1.0
    smoothing: float | None = None
    B_1: float = 0.0
    B_v: float = 0.0

    def dilated(self, q: float, alpha_ap: float) -> "Galaxies":
        """With q³ = q∥ q⊥² and α_AP = q∥ / q⊥."""
        q_perp = (q**3 / alpha_ap) ** (1 / 3)
        return self._replace(q_par=alpha_ap * q_perp, q_perp=q_perp)

    def over_linear(self, k: Array, mu: Array) -> Array:
        """P(k, μ) / P_lin(k), in true coordinates."""
        left = 1.0 if self.smoothing is None else -np.expm1(-((k * self.smoothing) ** 2) / 2)
        density = 1 + self.B_1 * (k * _PIVOT) ** 2
        velocity = self.beta * mu**2 * left * (1 - self.B_v * (k * _PIVOT) ** 2)
        smearing = (k * mu * self.sigma_par) ** 2 + (1 - mu**2) * (k * self.sigma_perp) ** 2
        return self.amplitude * (density + velocity) ** 2 * np.exp(-smearing / 2)


def exact_multipoles(
    spectrum: Spectrum, galaxies: Galaxies, ell: NDArray[np.intp], edges: Array
) -> Array:
    """The multipole `ell` in the bin `edges` of each point, averaged over the bin's volume."""
    x, dx = leggauss(4 + int(np.ptp(edges, axis=1).max() / 2))
    s = edges.mean(axis=1, keepdims=True) + np.diff(edges) / 2 * x
    along, across = galaxies.q_par * _MU, galaxies.q_perp * np.sqrt(1 - _MU**2)
    stretch = np.hypot(along, across)
    true_poles = _true_multipoles(spectrum, galaxies)(np.log(s[..., None] * stretch))
    xi = np.sum(true_poles * _legendre(along / stretch), axis=-1)
    projection = (2 * ell[:, None] + 1) * legvander(_MU, ell.max()).T[ell] * _DMU
    return np.average(np.sum(xi * projection[:, None], axis=-1), axis=1, weights=s**2 * dx)


def _true_multipoles(spectrum: Spectrum, galaxies: Galaxies) -> CubicSpline:
    """ξ_L against ln r, with L along the last axis."""
    linear = spectrum.power_at(_K) * np.exp(-((_K * _RESOLUTION) ** 2) / 2)
    projection = (2 * _ORDERS + 1) * _legendre(_MU) * _DMU[:, None]
    poles = (galaxies.over_linear(_K[:, None], _MU) @ projection).T * linear
    r, step = 1 / _K[::-1], np.log(_K[1] / _K[0])
    xi = [
        (-1) ** (order // 2) * fht(_K**1.5 * pole, step, mu=order + 0.5) / (2 * np.pi * r) ** 1.5
        for order, pole in zip(_ORDERS, poles, strict=True)
    ]
    useful = (r > 0.01) & (r < 3000)
    return CubicSpline(np.log(r[useful]), np.transpose(xi)[useful])


def _legendre(mu: Array) -> Array:
    return legvander(mu, _ORDERS[-1])[..., _ORDERS]
