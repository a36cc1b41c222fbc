"""Binned multipoles ξ_ℓ(s), as one fixed matrix on P_ℓ(k).

A multipole at s feels ξ_lin only below s plus the reach of the smearing. Cutting each function off
there makes the integrand band-limited, and some sixty evenly spaced k integrate it exactly.
"""

import math
from functools import partial

import numpy as np
from scipy.special import erfc, spherical_jn

from cobaya_bisq.arrays import Array
from cobaya_bisq.measurement import WindowMatrix
from cobaya_bisq.physics.bins import Bins
from cobaya_bisq.physics.power import Multipoles, PowerMultipoles
from cobaya_bisq.physics.quadrature import RadialFunctions

_K_ACOUSTIC = 0.45  # h/Mpc; Silk damping leaves no wiggles above it
_MIN_REACH = 45.0  # Mpc/h
_CUT_WIDTH = 4.0  # Mpc/h


class CorrelationMultipoles(Multipoles):
    """The multipoles in `bins` of each of `functions`, for smearing lengths up to `max_sigma`.

    With a `window`, they are its rows instead. `smooth` is as in `PowerMultipoles`.
    """

    def __init__(
        self,
        functions: RadialFunctions,
        bins: Bins,
        window: WindowMatrix | None = None,
        *,
        smoothing: float | None = None,
        max_sigma: float = 15.0,
        reach: tuple[float, float] = (0.7, 1.4),
        is_isotropic: bool = False,
        smooth: RadialFunctions | None = None,
    ) -> None:
        bins = Bins(window.ell, window.edges) if window else bins
        r_cut = float(bins.edges.max()) + max(_MIN_REACH, 3 * max_sigma)
        # A sharper end of the integral over k would spread ξ's spike at r = 0 into the first bin.
        width = 4.4 / min(max(float(bins.edges.min()), 10.0), 50.0)
        middle = _K_ACOUSTIC + 1.5 * width
        k = np.pi / r_cut * np.arange(1, 1 + math.floor((middle + 3.8 * width) * r_cut / np.pi))
        measure = k[0] * k**2 / (2 * np.pi**2) * 0.5 * erfc((k - middle) / (math.sqrt(2) * width))
        bessel = averaged_bessel(bins, k) * measure
        ells, n_mu = ([0], 1) if is_isotropic else (bins.ells, 5 + max(bins.ells) // 4)
        hankel = (bessel.T[:, None] * (bins.ell == np.c_[ells])).reshape(-1, len(bins))
        self.projection = hankel @ window.matrix.T if window else hankel
        fixed = None if smooth is None else _dilated_transforms(smooth, k, np.ones(1)).ravel()
        transforms = partial(_dilated_transforms, functions, k)
        self.power = PowerMultipoles(transforms, k, ells, reach, smoothing, n_mu, fixed)


def averaged_bessel(bins: Bins, k: Array) -> Array:
    """i^ℓ j_ℓ(ks), averaged over each bin's volume, of shape (len(bins), len(k))."""
    s, volume = bins.quadrature(3 + int(k[-1] * np.ptp(bins.edges, axis=1).max() / 2))
    volume *= (-1) ** (bins.ell[:, None] // 2)
    return np.einsum("bn,bnk->bk", volume, spherical_jn(bins.ell[:, None, None], s[..., None] * k))


def _dilated_transforms(functions: RadialFunctions, k: Array, nu: Array) -> Array:
    """∫ d³r f(r) j0(kνr) at multiples k of π / r_cut, cut off where νr passes r_cut.

    Its shape is (len(k), len(nu), n_functions).
    """
    seen_at = np.outer(nu, functions.r)
    phase = k[0] * seen_at
    cut = 0.5 * erfc((seen_at - np.pi / k[0]) / _CUT_WIDTH)
    # sin (n+1)φ = 2 cos φ sin nφ − sin (n−1)φ spares a sine for each wavenumber.
    previous, sine, cosine = np.zeros_like(phase), cut * np.sin(phase) / phase, 2 * np.cos(phase)
    transforms = []
    for n in range(1, len(k) + 1):
        transforms.append(sine @ functions.masses / n)
        previous, sine = sine, cosine * sine - previous
    return np.array(transforms)
