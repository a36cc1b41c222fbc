"""The expansion of a universe, and the fiducial one that turns redshifts into separations."""

from typing import Annotated, NamedTuple, Protocol

import numpy as np
from pydantic import Field
from scipy.special import hyp2f1

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.basis import Basis
from cobaya_bisq.options import Options, option
from cobaya_bisq.physics.quadrature import gauss_panels

HUBBLE_LENGTH = 2997.92458  # c / (100 km/s/Mpc), in Mpc/h
PHOTONS = 2.4728e-5  # Ω_γ h², at 2.7255 K
NEUTRINO = 7 / 8 * (4 / 11) ** (4 / 3)  # the density of one massless species over the photons'
_Z_DRAG = 1060.0

FIDUCIALS = {
    "boss": {"Omega_m": 0.31, "h": 0.676, "r_drag": 147.78},
    "desi": {"Omega_m": 0.315192, "h": 0.6736, "r_drag": 147.09},
}


class Distances(NamedTuple):
    """The comoving distances across the line of sight and along it, and their volume average."""

    D_M: Batched
    D_H: Batched
    D_V: Batched

    @classmethod
    def at(cls, z: float, d_m: Batched, d_h: Batched) -> "Distances":
        return cls(d_m, d_h, np.cbrt(z * d_m**2 * d_h))


class Universe(Protocol):
    """A cosmology as a fit sees it, from the emulator or a Boltzmann code. Lengths are in Mpc."""

    @property
    def r_drag(self) -> Batched: ...
    def distances(self, z: float) -> Distances: ...
    def linear_point(self, z: float) -> Batched: ...
    def f_sigma8(self, z: float) -> Batched: ...
    def f_sigma8_r40(self, z: float) -> Batched:
        """In the convention of our fits, which takes σ at 40 Mpc/h."""

    def weights(self, z: float, basis: Basis) -> Array:
        """Of the shape of ξ_lin, at the reference's sound horizon and wiggle height."""


class Background(NamedTuple):
    """Massive neutrinos count as matter. `omega_r` is Ω_r h², and w(a) = w0 + wa (1 − a)."""

    Omega_m: Batched
    h: Batched
    w0: Batched = -1.0
    wa: Batched = 0.0
    Omega_k: Batched = 0.0
    omega_r: Batched = 0.0

    def hubble_distance(self, a: Array) -> Array:
        """c / H in Mpc, with the scale factors `a` along a last axis."""
        matter, h, w0, wa, curvature, omega_r = (np.asarray(value)[..., None] for value in self)
        radiation = omega_r / h**2
        today = 1 - matter - curvature - radiation
        dark_energy = today * np.exp(-3 * (1 + w0 + wa) * np.log(a) - 3 * wa * (1 - a))
        density = radiation / a**4 + matter / a**3 + curvature / a**2 + dark_energy
        return HUBBLE_LENGTH / (h * np.sqrt(density))

    def distances(self, z: float) -> Distances:
        """In Mpc."""
        (log_a,), (steps,) = gauss_panels([[-np.log1p(z), 0]], 16)
        a = np.append(np.exp(log_a), 1 / (1 + z))
        hubble = self.hubble_distance(a)
        radial = (hubble / a)[..., :-1] @ steps
        # sinh(x) / x, which is sin|x| / |x| in a closed universe.
        x = np.sqrt(self.Omega_k + 0j) * radial * self.h / HUBBLE_LENGTH
        return Distances.at(z, radial * np.sinc(1j * x / np.pi).real, hubble[..., -1][()])

    def early_shrinking(self) -> Batched:
        """The sound horizon over that of flat ΛCDM with the same densities and drag epoch.

        It is NaN if w0 + wa ≥ 0, for which dark energy would rule the early universe.
        """
        (a,), (steps,) = gauss_panels([[0, 1 / (1 + _Z_DRAG)]], 8)
        plain = self._replace(w0=-1.0, wa=0.0, Omega_k=0.0)
        here, there = ((model.hubble_distance(a) / a**2) @ steps for model in (self, plain))
        return np.where(np.add(self.w0, self.wa) < 0, here / there, np.nan)[()]


class Fiducial(Options):
    """Flat ΛCDM."""

    Omega_m: Annotated[float, Field(gt=0, le=1)] = option(..., "the matter density")
    h: Annotated[float, Field(gt=0.2, le=1.5)] = option(..., "H0 / (100 km/s/Mpc)")
    # The lower bound catches a value in Mpc/h, which would put every α off by a third.
    r_drag: Annotated[float, Field(gt=115, lt=250)] = option(
        ..., "the sound horizon in Mpc, not in Mpc/h"
    )

    def distances(self, z: float) -> Distances:
        """In Mpc/h, without radiation."""
        return Distances(*map(float, Background(self.Omega_m, h=1.0).distances(z)))


def growth(omega_m: float, z: float) -> tuple[float, float]:
    """The linear growth factor, 1 today, and its rate f, in flat ΛCDM."""
    vacuum = (1 / omega_m - 1) / np.array([1, (1 + z) ** 3])
    today, then = hyp2f1(1 / 3, 1, 11 / 6, -vacuum)
    return float(then / today / (1 + z)), float((1 + vacuum[1]) ** -0.55)
