"""Binned multipoles ξ_ℓ(s), as one fixed matrix on P_ℓ(k).

A multipole at s feels ξ_lin only below s plus the reach of the smearing. Cutting each function off
there makes the integrand band-limited, and some sixty evenly spaced k integrate it exactly.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfc, spherical_jn

from cobaya_bisq.arrays import Array
from cobaya_bisq.physics.power import Distortion, PowerMultipoles, Wavenumbers
from cobaya_bisq.physics.quadrature import RadialFunctions, gauss_legendre, gauss_panels

_K_ACOUSTIC = 0.45  # h/Mpc; Silk damping leaves no wiggles above it
_MIN_REACH = 45.0  # Mpc/h


@dataclass(frozen=True, eq=False)
class Bins:
    """A list of points: the multipole `ell` and the `edges` of each. A bin may have no width."""

    ell: NDArray[np.intp]
    edges: Array

    @classmethod
    def grid(cls, ells: Sequence[int], edges: Array) -> Self:
        """The same bins for each multipole, one multipole after another."""
        return cls(np.repeat(ells, len(edges)), np.tile(edges, (len(ells), 1)))

    def __len__(self) -> int:
        return len(self.ell)

    @property
    def ells(self) -> list[int]:
        return sorted(set(self.ell.tolist()))


class CorrelationMultipoles:
    """The multipoles in `bins` of each of `functions`, for smearing lengths up to `max_sigma`.

    They are `power(distortion) @ hankel`. A likelihood folds its own matrices into `hankel` once.
    """

    def __init__(
        self,
        functions: RadialFunctions,
        bins: Bins,
        *,
        smoothing: float | None = None,
        max_sigma: float = 15.0,
        reach: tuple[float, float] = (0.7, 1.4),
        is_isotropic: bool = False,
    ) -> None:
        r_cut = float(bins.edges.max()) + max(_MIN_REACH, 3 * max_sigma)
        # A sharper end of the integral over k would spread ξ's spike at r = 0 into the first bin.
        width = 4.4 / min(max(float(bins.edges.min()), 10.0), 50.0)
        middle = _K_ACOUSTIC + 1.5 * width
        wavenumbers = Wavenumbers(r_cut, math.floor((middle + 3.8 * width) * r_cut / np.pi))
        k = wavenumbers.k
        measure = k[0] * k**2 / (2 * np.pi**2) * 0.5 * erfc((k - middle) / (math.sqrt(2) * width))
        bessel = averaged_bessel(bins, k) * measure
        ells, n_mu = ([0], 1) if is_isotropic else (bins.ells, 5 + max(bins.ells) // 4)
        by_ell = bessel.T[:, None] * (bins.ell == np.c_[ells])
        self.hankel: Array = by_ell.reshape(-1, len(bins))
        self.power = PowerMultipoles(functions, wavenumbers, ells, reach, smoothing, n_mu)

    def __call__(self, distortion: Distortion) -> Array:
        """Of shape (..., n_functions, len(bins))."""
        return self.power(distortion) @ self.hankel


def averaged_bessel(bins: Bins, k: Array) -> Array:
    """i^ℓ j_ℓ(ks), averaged over each bin's volume, of shape (len(bins), len(k))."""
    nodes = 3 + int(k[-1] * np.ptp(bins.edges, axis=1).max() / 2)
    s, _ = gauss_panels(bins.edges, nodes)
    volume = s**2 * gauss_legendre(nodes)[1]
    volume *= (-1) ** (bins.ell[:, None] // 2) / volume.sum(axis=1, keepdims=True)
    return np.einsum("bn,bnk->bk", volume, spherical_jn(bins.ell[:, None, None], s[..., None] * k))
