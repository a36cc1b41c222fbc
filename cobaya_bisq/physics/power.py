"""From ξ_lin(r) to the multipoles P_ℓ(k) of a tracer, in the data's coordinates.

There a direction μ sees the true spectrum at the wavenumber νk, so the Alcock-Paczynski effect is
a dilation ν(μ) of each function. Their transforms are tabulated against ν once.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import erfc, eval_legendre

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.errors import BisqError
from cobaya_bisq.physics.quadrature import RadialFunctions, gauss_legendre

BIAS_PIVOT = 2.5  # Mpc/h, the R of the scale-dependent bias

_LOG_STEP = 0.01  # spacing in ln ν of the tabulated transforms
_NEIGHBOURS = np.arange(-1, 3)
_POWERS = np.arange(4.0)
_CUBIC = np.linalg.inv(np.vander(_NEIGHBOURS, increasing=True))
_CUT_WIDTH = 4.0  # Mpc/h


class Distortion(NamedTuple):
    """All that stands between ξ_lin and the measured multipoles."""

    amplitude: Batched = 1.0
    beta: Batched = 0.0
    sigma_perp: Batched = 0.0
    sigma_par: Batched = 0.0
    q: Batched = 1.0
    alpha_ap: Batched = 1.0
    B_1: Batched = 0.0
    B_v: Batched = 0.0

    @property
    def dilations(self) -> tuple[Batched, Batched]:
        """q∥ and q⊥: true separations over those in the data."""
        q_perp = self.q * self.alpha_ap ** (-1 / 3)
        return q_perp * self.alpha_ap, q_perp


def anisotropy(d: Distortion, smoothing: float | None, k2: Array, mu2: Array) -> Array:
    """P(k, μ) over amplitude × P_lin(k), at the true k² and μ². `smoothing` is RecIso's Σ."""
    kaiser = (d.beta * mu2) * (1 - (d.B_v * BIAS_PIVOT**2) * k2)
    if smoothing is not None:
        kaiser *= 1 - np.exp((-0.5 * smoothing**2) * k2)
    bias = 1 + (d.B_1 * BIAS_PIVOT**2) * k2 + kaiser
    across, along = -0.5 * d.sigma_perp**2, -0.5 * d.sigma_par**2
    return bias * bias * np.exp((across + (along - across) * mu2) * k2)


class Wavenumbers(NamedTuple):
    """`size` multiples of π / `r_cut`, which fix any function that is zero beyond `r_cut`."""

    r_cut: float
    size: int

    @property
    def k(self) -> Array:
        return np.pi / self.r_cut * np.arange(1, self.size + 1)


class PowerMultipoles:
    """P_ℓ(k) of each of `functions`, for dilations q∥ and q⊥ within `reach`.

    Each function is cut off at the separation `r_cut` of the data's coordinates.
    """

    def __init__(
        self,
        functions: RadialFunctions,
        wavenumbers: Wavenumbers,
        ells: Sequence[int],
        reach: tuple[float, float],
        smoothing: float | None,
        n_mu: int,
    ) -> None:
        self.reach, self._smoothing, self._k2 = reach, smoothing, wavenumbers.k**2
        mu, dmu = (half[n_mu:] for half in gauss_legendre(2 * n_mu))
        self._mu2, self._sin2 = mu[:, None] ** 2, 1 - mu[:, None] ** 2
        self._legendre = np.array([(2 * ell + 1) * dmu * eval_legendre(ell, mu) for ell in ells])
        low, high = (math.floor(math.log(q) / _LOG_STEP) for q in reach)
        self._first, self._middle = low - 2, (high - low + 4) / 2
        nu = np.exp(_LOG_STEP * np.arange(low - 2, high + 4))
        self._table = _dilated_transforms(functions, wavenumbers, nu).reshape(len(nu), -1)

    def __call__(self, distortion: Distortion) -> Array:
        """Of shape (..., n_functions, n_ells · n_k), by multipole and then wavenumber."""
        # The last two axes run over μ and k.
        d = Distortion(
            *(x if type(x) is float else np.asarray(x)[..., None, None] for x in distortion)
        )
        q_par, q_perp = d.dilations
        along = self._mu2 / q_par**2
        nu2 = along + self._sin2 / q_perp**2
        factor = anisotropy(d, self._smoothing, nu2 * self._k2, along / nu2)
        factor = factor * (d.amplitude / (q_par * q_perp**2))

        power = factor[..., None, :] * self._linear_power(nu2)
        *batch, n_mu, n_functions, n_k = power.shape
        poles = self._legendre @ power.reshape(*batch, n_mu, -1)
        by_function = poles.reshape(*batch, -1, n_functions, n_k).swapaxes(-2, -3)
        return by_function.reshape(*batch, n_functions, -1)

    def _linear_power(self, nu2: Array) -> Array:
        """P(νk) of each function, (..., n_mu, n_functions, n_k), by a cubic in ln ν."""
        position = np.log(nu2) * (0.5 / _LOG_STEP) - self._first
        fraction, below = np.modf(position)
        if not np.abs(below - self._middle).max() <= self._middle - 1:
            raise BisqError("The dilations must lie between {:.2f} and {:.2f}.".format(*self.reach))
        neighbours = self._table.take(below.astype(np.intp) + _NEIGHBOURS, axis=0)
        power = (fraction**_POWERS @ _CUBIC)[..., None, :] @ neighbours
        return power.reshape(*nu2.shape[:-1], -1, len(self._k2))


def _dilated_transforms(functions: RadialFunctions, wavenumbers: Wavenumbers, nu: Array) -> Array:
    """∫ d³r f(r) j0(kνr), cut off in νr, of shape (len(nu), n_functions, n_k)."""
    r_cut, count = wavenumbers
    seen_at = np.outer(nu, functions.r)
    phase = np.pi / r_cut * seen_at
    cut = 0.5 * erfc((seen_at - r_cut) / _CUT_WIDTH)
    # sin (n+1)φ = 2 cos φ sin nφ − sin (n−1)φ spares a sine for each wavenumber.
    previous, sine, cosine = np.zeros_like(phase), cut * np.sin(phase) / phase, 2 * np.cos(phase)
    transforms = []
    for n in range(1, count + 1):
        transforms.append(sine @ functions.masses / n)
        previous, sine = sine, cosine * sine - previous
    return np.stack(transforms, axis=-1)
