"""The linear operator from ξ_lin(r) to smeared, distorted and bin-averaged multipoles.

The work is done in Fourier space, in the data's coordinates. There a direction μ sees the true
spectrum at the wavenumber νk, so the Alcock-Paczynski effect is a dilation ν(μ) of each function,
and the Hankel transform to the bins is one fixed matrix.

A multipole at s feels ξ_lin only below s plus the reach of the smearing. Cutting each dilated
function off there makes the integrand band-limited, and some sixty evenly spaced k integrate it
exactly.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import erfc, eval_legendre, spherical_jn

from cobaya_bisq.arrays import Array
from cobaya_bisq.model.radial import RadialFunctions, gauss_panels

BIAS_PIVOT = 2.5  # Mpc/h, the R of the scale-dependent bias

_LOG_STEP = 0.01  # spacing in ln ν of the tabulated transforms
_CUBIC = np.linalg.inv(np.vander([-1.0, 0.0, 1.0, 2.0], increasing=True))
_K_ACOUSTIC = 0.45  # h/Mpc; Silk damping leaves no wiggles above it
_CUT_WIDTH = 4.0  # Mpc/h
_MIN_REACH = 45.0  # Mpc/h


@dataclass(frozen=True, eq=False)
class Bins:
    """Multipoles `ells` in each of the bins `edges` (n, 2). A bin of no width is a point."""

    ells: tuple[int, ...]
    edges: Array

    def __len__(self) -> int:
        return len(self.ells) * len(self.edges)


class Distortion(NamedTuple):
    """All that stands between ξ_lin and the measured multipoles."""

    amplitude: float = 1.0
    beta: float = 0.0
    sigma_perp: float = 0.0
    sigma_par: float = 0.0
    q: float = 1.0
    alpha_ap: float = 1.0
    smoothing: float | None = None  # Σ of RecIso; None leaves the Kaiser term whole
    B_1: float = 0.0
    B_v: float = 0.0

    @property
    def dilations(self) -> tuple[float, float]:
        """q∥ and q⊥."""
        q_perp = self.q * self.alpha_ap ** (-1 / 3)
        return q_perp * self.alpha_ap, q_perp


class MultipoleOperator:
    """Multipoles of each of `functions`, for smearing lengths up to `max_sigma`.

    `operator(distortion)` is `hankel @ spectra(distortion)`, of shape (len(bins), n_functions).
    A likelihood folds its own matrices into `hankel` once.
    """

    def __init__(
        self,
        functions: RadialFunctions,
        bins: Bins,
        max_sigma: float = 15.0,
        n_mu: int | None = None,
    ) -> None:
        self._functions = functions
        self._r_cut = float(bins.edges.max()) + max(_MIN_REACH, 3 * max_sigma)
        self._k, taper = _wavenumbers(float(bins.edges.min()), self._r_cut)
        self._powers_of_k = np.vstack([np.ones_like(self._k), self._k**2])
        measure = taper * self._k**2 / (2 * np.pi**2)
        self.hankel: Array = block_diag(
            *(averaged_bessel(ell, bins.edges, self._k) * measure for ell in bins.ells)
        )

        n_mu = n_mu or 5 + max(bins.ells) // 4
        mu, weight = (half[n_mu:] for half in np.polynomial.legendre.leggauss(2 * n_mu))
        # Scratch space for P(νk) of each function, with a row for each μ.
        self._power = np.empty((n_mu, len(self._k) * functions.masses.shape[1]))
        self._by_wavenumber = self._power.reshape(n_mu * len(self._k), -1)
        self._nodes = list(zip(self._power, (mu**2).tolist(), strict=True))
        self._pairs = np.repeat(np.eye(n_mu), 2, axis=1)
        self._legendre = np.array(
            [(2 * ell + 1) * weight * eval_legendre(ell, mu) for ell in bins.ells]
        )
        # A chain visits few dilations, so each is transformed when it is first needed.
        self._transform = cache(self._dilated_transform)
        self._cubic = cache(self._interpolating_cubic)

    def __call__(self, distortion: Distortion) -> Array:
        return self.hankel @ self.spectra(distortion)

    def spectra(self, distortion: Distortion) -> Array:
        """P_ℓ(k) of each function, of shape (n_ells · n_k, n_functions)."""
        amplitude, beta, sigma_perp, sigma_par, _, _, smoothing, b_1, b_v = distortion
        q_par, q_perp = distortion.dilations
        scale = amplitude / (q_par * q_perp * q_perp)

        # The root of the anisotropic factor is Σ (c + c' k²) exp(a k²), of two terms for each μ.
        # Python's floats beat NumPy on arrays as short as these.
        exponents: list[float] = []
        factors: list[float] = []
        for row, mu_squared in self._nodes:
            along = mu_squared / (q_par * q_par)
            across = (1 - mu_squared) / (q_perp * q_perp)
            nu_squared = along + across
            position = math.log(nu_squared) * (0.5 / _LOG_STEP)
            index = math.floor(position)
            t = position - index
            np.array((scale, scale * t, scale * t * t, scale * t**3)).dot(self._cubic(index), row)

            kaiser = beta * along / nu_squared
            pivot = BIAS_PIVOT**2 * nu_squared
            velocity = kaiser * b_v * pivot
            damping = -0.25 * (sigma_par * sigma_par * along + sigma_perp * sigma_perp * across)
            factors += (1 + kaiser, b_1 * pivot - velocity)
            if smoothing is None:
                exponents += (0.0, damping, 0.0, 0.0)
                factors += (0.0, 0.0)
            else:
                exponents += (0.0, damping, 0.0, damping - 0.5 * smoothing**2 * nu_squared)
                factors += (-kaiser, velocity)

        lines = np.array(exponents + factors).reshape(-1, 2).dot(self._powers_of_k)
        half = len(lines) // 2
        terms = np.exp(lines[:half])
        terms *= lines[half:]
        root = self._pairs.dot(terms)
        root *= root
        self._by_wavenumber *= root.reshape(-1, 1)
        return self._legendre.dot(self._power).reshape(-1, self._by_wavenumber.shape[1])

    def _dilated_transform(self, index: int) -> Array:
        r, masses = self._functions
        seen_at = math.exp(index * _LOG_STEP) * r
        near = seen_at < self._r_cut + 4 * _CUT_WIDTH
        cut = 0.5 * erfc((seen_at[near] - self._r_cut) / _CUT_WIDTH)
        return ((np.sinc(np.outer(self._k / np.pi, seen_at[near])) * cut) @ masses[near]).ravel()

    def _interpolating_cubic(self, index: int) -> Array:
        return _CUBIC @ np.array([self._transform(index + shift) for shift in (-1, 0, 1, 2)])


def _wavenumbers(s_min: float, r_cut: float) -> tuple[Array, Array]:
    """Evenly spaced k and their weights, tapered so gently that the origin rings short of s_min."""
    width = 4.4 / min(max(s_min, 10.0), 50.0)
    middle = _K_ACOUSTIC + 1.5 * width
    step = np.pi / r_cut
    k = np.arange(step, middle + 3.8 * width, step)
    return k, step * 0.5 * erfc((k - middle) / (math.sqrt(2) * width))


def averaged_bessel(ell: int, edges: Array, k: Array) -> Array:
    """i^ℓ j_ℓ(ks), averaged over each bin's volume, of shape (len(edges), len(k))."""
    nodes = 3 + int(k[-1] * np.ptp(edges, axis=1).max() / 2)
    s, _ = gauss_panels(edges, nodes)
    volume = s**2 * np.polynomial.legendre.leggauss(nodes)[1]
    volume *= (-1) ** (ell // 2) / volume.sum(axis=1, keepdims=True)
    return np.einsum("bn,bnk->bk", volume, spherical_jn(ell, s[..., None] * k))
