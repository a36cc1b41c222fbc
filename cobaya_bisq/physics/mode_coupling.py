"""The shift of the BAO feature before reconstruction, from one-loop perturbation theory.

Long modes squeeze the acoustic shell where tracers are dense (Sherwin & Zaldarriaga 2012,
arXiv:1202.3998; in redshift space, Chen et al. 2024, arXiv:2402.14070). In P22 this is the part
that is out of phase with the wiggles, and it acts as ξ + A ∂ξ/∂ln s. In redshift space A grows
towards the line of sight, nearly as A(μ) = A_iso + A_ap (μ² − 1/3), which is a pair of dilations:
q → q exp(A_iso) and α_AP → α_AP exp(A_ap).
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import Array
from cobaya_bisq.physics.background import growth
from cobaya_bisq.physics.quadrature import gauss_panels

# The tracers of BAO surveys: b1 times the growth factor, as in DESI's forecasts
# (arXiv:1611.00036), and the redshifts at which each is used.
_TRACERS = {
    "bright galaxies": (1.34, 0.0, 0.4),
    "luminous red galaxies": (1.7, 0.2, 1.1),
    "emission-line galaxies": (0.84, 0.8, 1.7),
    "quasars": (1.2, 0.8, np.inf),
}
_REDSHIFTS = (0.1, 0.3, 0.5, 0.7, 0.9, 1.1, 1.5)  # where the sample's own is not given
_HALO_B2 = (0.008, 0.929, -2.143, 0.412)  # a cubic in b1 (Lazeyras et al. 2016, arXiv:1511.01096)
_B1_SCATTER = 0.2  # relative
_B2_SCATTER = 1.0  # of galaxies about the relation for haloes
_TIDAL_SCATTER = 0.3
_SMOOTHING = 8.0  # Mpc/h; modes shorter than the smeared peak do not move it as a whole

_MU, _DMU = (a[0] for a in gauss_panels([[0, 1]], 6))
_LEGENDRE = np.array([np.ones_like(_MU), (3 * _MU**2 - 1) / 2])  # ℓ = 0 and 2


class ModeCoupling:
    """The shifts for a linear spectrum at z = 0 and its sound horizon."""

    def __init__(self, k: Array, power: Array, r_drag: float) -> None:
        x, dx = np.polynomial.legendre.leggauss(48)
        q, dq = (a.ravel() for a in gauss_panels([[0, 0.03], [0.03, 4 / _SMOOTHING]], 64))
        variance = np.interp(q, k, power) * np.exp(-((q * _SMOOTHING) ** 2) / 2) * q**2 * dq
        phase = np.outer(x, q * r_drag)
        # Integrals over the long mode's length, for each cosine x between it and the short one.
        self._x = x[:, None, None]
        self._sine = (np.sin(phase) / (q * r_drag)) @ variance * dx / (4 * np.pi**2)
        self._cosine = np.cos(phase) @ variance * dx / (4 * np.pi**2)

    def shift(self, b1: float, b2: float = 0.0, tidal: float = 0.0, f: float = 0.0) -> float:
        """A of the monopole, for δ_g = b1 δ + b2 δ²/2 + tidal K² and a growth factor of 1."""
        kaiser = (b1 + f * _MU**2) ** 2
        return float(self._out_of_phase(b1, b2, tidal, f) @ _DMU / (kaiser @ _DMU))

    def shifts(
        self, b1: float, b2: float = 0.0, tidal: float = 0.0, f: float = 0.0
    ) -> tuple[float, float]:
        """A_iso and A_ap, for the same tracer and a growth factor of 1.

        They are the dilations of the Kaiser wiggles that have the monopole and the quadrupole of
        the out-of-phase term. Two multipoles fix two dilations, whatever their errors are. A(μ) is
        so nearly linear in μ² that the smearing's weight in μ, left out, changes A_ap by under 2%.
        """
        dilations = (b1 + f * _MU**2) ** 2 * np.array([np.ones_like(_MU), _MU**2 - 1 / 3])
        multipoles = _LEGENDRE * _DMU
        a_iso, a_ap = np.linalg.solve(
            multipoles @ dilations.T, multipoles @ self._out_of_phase(b1, b2, tidal, f)
        )
        return float(a_iso), float(a_ap)

    def prior(self, omega_m: float, z: float | None, bias: float | None) -> tuple[float, float]:
        """The mean and width of A. Without `bias`, it covers the tracers that surveys use at z."""
        mean, covariance = _over_tracers(self.shift, omega_m, z, bias)
        return mean.item(), float(np.sqrt(covariance.item()))

    def priors(self, omega_m: float, z: float | None, bias: float | None) -> tuple[Array, Array]:
        """The mean (2,) and covariance (2, 2) of A_iso and A_ap, over the tracers of `prior`."""
        return _over_tracers(self.shifts, omega_m, z, bias)

    def _out_of_phase(self, b1: float, b2: float, tidal: float, f: float) -> Array:
        """(b1 + fμ²)² A(μ) at `_MU`: the factor of −∂P_wiggles/∂ln k in P22."""
        x, mu = self._x, _MU
        azimuth = np.cos((np.arange(4) + 0.5) * np.pi / 4)[:, None]
        mu_long = x * mu + np.sqrt((1 - x**2) * (1 - mu**2)) * azimuth

        def kernel(q: float) -> Array:
            """q Z2(q, k − q) at k = 1."""
            p = np.sqrt(1 - 2 * q * x + q**2)
            cosine, mu_short = (x - q) / p, (mu - q * mu_long) / p
            transport = cosine / 2 * (q / p + p / q)
            f2, g2 = 5 / 7 + transport + 2 / 7 * cosine**2, 3 / 7 + transport + 4 / 7 * cosine**2
            mapping = mu_long / q * (b1 + f * mu_short**2) + mu_short / p * (b1 + f * mu_long**2)
            bias = b1 * f2 + b2 / 2 + tidal * (cosine**2 - 1 / 3)
            return q * (bias + f * mu**2 * g2 + f * mu / 2 * mapping)

        # Z2 = a k/q + b + O(q/k). The terms of Z2² j0(|k − q| r_d) that grow as k are the shift.
        step = 1e-4
        a, b = (kernel(step) + kernel(-step)) / 2, (kernel(step) - kernel(-step)) / (2 * step)
        out_of_phase = np.tensordot(self._sine, 2 * a * b + a**2 * x, 1)
        out_of_phase -= np.tensordot(self._cosine, a**2 * (1 - x**2) / 2, 1)
        return 4 * out_of_phase.mean(axis=0)


def _over_tracers(
    shifts: Callable[..., ArrayLike],
    omega_m: float,
    z: float | None,
    bias: float | None,
) -> tuple[Array, Array]:
    """The mean and covariance of `shifts`, between tracers and from the scatter of their biases."""
    centres, scatters = [], []
    for redshift in [z] if z else _REDSHIFTS:
        factor, f = growth(omega_m, redshift)
        usual = [b / factor for b, low, high in _TRACERS.values() if low <= redshift <= high]
        for b1 in [bias] if bias else usual:
            # The tracer itself, and then with each of its biases moved by its scatter.
            db1, db2, dtidal = np.eye(4)[1:] * [[_B1_SCATTER * b1], [_B2_SCATTER], [_TIDAL_SCATTER]]
            b2 = np.polyval(_HALO_B2, b1 + db1) + db2
            tidal = -2 / 7 * (b1 + db1 - 1) + dtidal  # about no Lagrangian tidal bias
            biases = np.c_[b1 + db1, b2, tidal]
            moved = factor**2 * np.vstack([shifts(*row, f) for row in biases])
            centres.append(moved[0])
            scatters.append((moved[1:] - moved[0]).T @ (moved[1:] - moved[0]))
    between = np.cov(np.transpose(centres), bias=True)
    return np.mean(centres, axis=0), between + np.mean(scatters, axis=0)
