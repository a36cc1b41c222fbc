"""One linear power spectrum, and its correlation function by FFTLog."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.fft import fht
from scipy.interpolate import CubicSpline

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError

# A cut in k rings in ξ, and damping biases it, so the transform runs far into both tails.
_FFTLOG_K = np.geomspace(1e-7, 1e7, 2**14)
_XI_RANGE = (1e-4, 1e4)
_TABLE_K = np.geomspace(1e-4, 100, 3001)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A linear P(k) at z = 0. Lengths are in Mpc/h of the fiducial h, whatever its own h is."""

    parameters: dict[str, float]
    r_drag: float
    computed_k: Array
    computed_power: Array

    @property
    def k(self) -> Array:
        """Log-spaced from 10⁻⁴ to 100 h/Mpc."""
        return _TABLE_K.copy()

    @property
    def power(self) -> Array:
        """P(k) at `k`, in (Mpc/h)³."""
        return self.power_at(_TABLE_K)

    def power_at(self, k: ArrayLike) -> Array:
        """P(k) at any k > 0: as k^n_s below the computed range, and k^(n_s − 4) ln²k above it."""
        nodes, log_k = np.log(self.computed_k), np.log(k)
        spline = CubicSpline(nodes, np.log(self.computed_power))
        below, above = np.minimum(log_k - nodes[0], 0), np.maximum(log_k - nodes[-1], 0)
        tilt = self.parameters["n_s"]
        last_slope = (spline(nodes[-1]) - spline(nodes[-1] - 0.1)) / 0.1
        growth = max(last_slope - (tilt - 4), 0) / 2
        tail = (min(last_slope, tilt - 4)) * above + 2 * np.log1p(growth * above)
        return np.exp(spline(np.clip(log_k, nodes[0], nodes[-1])) + tilt * below + tail)

    def xi(self, r: ArrayLike) -> Array:
        """ξ_lin(r), with no damping."""
        r = np.asarray(r, float)
        if not np.all((r >= _XI_RANGE[0]) & (r <= _XI_RANGE[1])):
            raise BisqError(
                f"ξ_lin was asked for at r from {r.min():g} to {r.max():g} Mpc/h. It diverges at "
                f"r = 0: keep r within [{_XI_RANGE[0]:g}, {_XI_RANGE[1]:g}]."
            )
        return self._scaled_xi(np.log(r)) / (2 * np.pi * r) ** 1.5

    @cached_property
    def _scaled_xi(self) -> CubicSpline:
        k = _FFTLOG_K
        transform = fht(k**1.5 * self.power_at(k), np.log(k[1] / k[0]), mu=0.5)
        r = 1 / k[::-1]
        kept = (r > _XI_RANGE[0] / 2) & (r < 2 * _XI_RANGE[1])
        return CubicSpline(np.log(r[kept]), transform[kept])
