"""From ξ_lin(r) to the multipoles P_ℓ(k) of a tracer, in the data's coordinates.

There a direction μ sees the true spectrum at the wavenumber νk, so the Alcock-Paczynski effect is
a dilation ν(μ) of each function. Their transforms are tabulated against ν once.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import eval_legendre

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.errors import BisqError
from cobaya_bisq.physics.quadrature import gauss_legendre

BIAS_PIVOT = 2.5  # Mpc/h, the R of the scale-dependent bias

_LOG_STEP = 0.01  # spacing in ln ν of the tabulated transforms
_NEIGHBOURS = np.arange(-1, 3)
_POWERS = np.arange(4.0)
_CUBIC = np.linalg.inv(np.vander(_NEIGHBOURS, increasing=True))


class Distortion(NamedTuple):
    """All that stands between ξ_lin and the measured multipoles.

    A cross-correlation has the β, B_1 and B_v of a second tracer. `by_bin` are further factors on
    the bins of a w(θ).
    """

    amplitude: Batched = 1.0
    beta: Batched = 0.0
    sigma_perp: Batched = 0.0
    sigma_par: Batched = 0.0
    q: Batched = 1.0
    alpha_ap: Batched = 1.0
    B_1: Batched = 0.0
    B_v: Batched = 0.0
    sigma_s: Batched = 0.0
    second_beta: Batched | None = None
    second_B_1: Batched = 0.0
    second_B_v: Batched = 0.0
    by_bin: Sequence[Batched] | None = None

    @property
    def dilations(self) -> tuple[Batched, Batched]:
        """q∥ and q⊥: true separations over those in the data."""
        q_perp = self.q * self.alpha_ap ** (-1 / 3)
        return q_perp * self.alpha_ap, q_perp


def kaiser(d: Distortion, smoothing: float | None, k2: Array, mu2: Array) -> Array:
    """The product of the two biases in redshift space. `smoothing` is RecIso's Σ."""

    def bias(beta: Batched, B_1: Batched, B_v: Batched) -> Array:
        density: Batched = 1.0
        velocity = beta * mu2
        if smoothing is not None:
            velocity = velocity - velocity * np.exp((-0.5 * smoothing**2) * k2)
        if np.count_nonzero(B_1) or np.count_nonzero(B_v):
            density = 1 + (B_1 * BIAS_PIVOT**2) * k2
            velocity = velocity * (1 - (B_v * BIAS_PIVOT**2) * k2)
        return density + velocity

    first = bias(d.beta, d.B_1, d.B_v)
    second = first if d.second_beta is None else bias(d.second_beta, d.second_B_1, d.second_B_v)
    return np.multiply(first, second)


def smearing(d: Distortion, k2: Array, mu2: Array) -> Array:
    across, along = -0.5 * d.sigma_perp**2, -0.5 * d.sigma_par**2
    return np.exp((across + (along - across) * mu2) * k2)


def fingers_of_god(d: Distortion, k2: Array, mu2: Array) -> Array:
    return 1 / np.square(1 + (0.5 * d.sigma_s**2 * mu2) * k2)


class PowerMultipoles:
    """P_ℓ at `k` of several functions, for dilations q∥ and q⊥ within `reach`.

    `transforms(ν)` gives their P(νk), of shape (len(k), len(ν), n_functions). With a `smooth`
    spectrum this is DESI's model (Chen et al. 2024, arXiv:2402.14070): that part goes with the
    last function, has Fingers of God, and stays in the data's coordinates.
    """

    def __init__(
        self,
        transforms: Callable[[Array], Array],
        k: Array,
        ells: Sequence[int],
        reach: tuple[float, float],
        smoothing: float | None,
        n_mu: int,
        smooth: Array | None = None,
    ) -> None:
        self.reach, self._smoothing, self._k2, self._smooth = reach, smoothing, k**2, smooth
        mu, dmu = (half[n_mu:] for half in gauss_legendre(2 * n_mu))
        self._mu2, self._sin2 = mu[:, None] ** 2, 1 - mu[:, None] ** 2
        legendre = [(2 * ell + 1) * dmu * eval_legendre(ell, mu) for ell in ells]
        self._legendre = np.transpose(legendre)[..., None]
        low, high = (math.floor(-math.log(q) / _LOG_STEP) for q in reversed(reach))  # ν is 1 / q
        self._first = low - 2
        self._table = transforms(np.exp(_LOG_STEP * np.arange(low - 2, high + 4)))

    def __call__(self, distortion: Distortion, projection: Array | None = None) -> Array:
        """(..., n_functions, n_k · n_ells), by k and then multipole, times any `projection`."""
        # The last two axes run over μ and k.
        d = Distortion._make(
            x if x is None or type(x) is float else np.asarray(x)[..., None, None]
            for x in distortion
        )
        q_par, q_perp = d.dilations
        along = self._mu2 / q_par**2
        nu2 = along + self._sin2 / q_perp**2
        true_k2, true_mu2 = nu2 * self._k2, along / nu2
        factor = kaiser(d, self._smoothing, true_k2, true_mu2) * smearing(d, true_k2, true_mu2)
        nodes, interpolation = self._interpolation(nu2)
        # Beside a smooth part that is not dilated, the wiggles keep their height in P(k).
        volume = d.amplitude / (q_par * q_perp**2) if self._smooth is None else d.amplitude

        # P_ℓ(k) = Σ_j [Σ_μ L_ℓ(μ) factor(μ, k) interpolation(μ, j)] P(ν_j k). Summing over μ first
        # leaves the many functions to one product for each k.
        by_node = self._legendre * (volume * interpolation)[..., None, :]
        *batch, n_mu, n_ells, n_nodes = by_node.shape
        kernel = factor.mT @ by_node.reshape(*batch, n_mu, -1)
        batch, (n_k, _, n_functions) = kernel.shape[:-2], self._table.shape
        # From here the points run along the last axis, so that each product takes them all.
        kernel = kernel.reshape(-1, n_k, n_ells, n_nodes).transpose(1, 2, 3, 0)
        poles = self._table[:, None, nodes].mT @ kernel
        if self._smooth is not None:
            k2, mu2 = self._k2, self._mu2
            smooth = kaiser(d, self._smoothing, k2, mu2) * fingers_of_god(d, k2, mu2)
            by_ell = (smooth * (d.amplitude * self._smooth)).mT @ self._legendre[..., 0]
            by_ell = np.broadcast_to(by_ell, (*batch, n_k, n_ells))
            poles[:, :, -1] += by_ell.reshape(-1, n_k, n_ells).transpose(1, 2, 0)
        rows = poles.reshape(n_k * n_ells, -1).T
        rows = rows if projection is None else rows.dot(projection)
        by_point = rows.reshape(n_functions, -1, rows.shape[1]).swapaxes(0, 1)
        return by_point.reshape(*batch, n_functions, -1)

    def _interpolation(self, nu2: Array) -> tuple[slice, Array]:
        """The nodes ν_j that the batch needs, and the weights (..., n_mu, j) of cubics in ln ν."""
        position = np.log(nu2.reshape(-1, 1)) * (0.5 / _LOG_STEP) - self._first
        lowest, highest = min(flat := position.ravel().tolist()), max(flat)
        if not (1 <= lowest <= highest < self._table.shape[1] - 2 and math.isfinite(sum(flat))):
            raise BisqError("The dilations must lie between {:.2f} and {:.2f}.".format(*self.reach))
        start, stop, below = int(lowest) - 1, int(highest) + 3, position.astype(np.intp)
        weights = np.zeros((len(flat), stop - start))
        rows = np.arange(-start, weights.size - start, stop - start)[:, None]
        weights.put(rows + below + _NEIGHBOURS, ((position - below) ** _POWERS).dot(_CUBIC))
        return slice(start, stop), weights.reshape(*nu2.shape[:-1], -1)


class Multipoles:
    """An observable is a fixed `projection` of P_ℓ(k), into which a likelihood folds its metric."""

    power: PowerMultipoles
    projection: Array

    def __call__(self, distortion: Distortion) -> Array:
        """Of shape (..., n_functions, n_points)."""
        return self.power(distortion, self.projection)
