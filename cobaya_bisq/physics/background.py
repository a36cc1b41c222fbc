"""The expansion of a universe, and the fiducial one that turns redshifts into separations."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Annotated, NamedTuple, Protocol

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from pydantic import Field
from scipy.special import expit, hyp2f1, roots_genlaguerre

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.basis import Basis
from cobaya_bisq.options import Options, option
from cobaya_bisq.physics.quadrature import gauss_panels

HUBBLE_LENGTH = 2997.92458  # c / (100 km/s/Mpc), in Mpc/h
PHOTONS = 2.47298e-5  # Ω_γ h², at 2.7255 K
NEUTRINO = 7 / 8 * (4 / 11) ** (4 / 3)  # the density of one massless species over the photons'
NEUTRINO_MASS = 93.14  # in eV, for Ω_ν h² = 1
_MASSIVE_STATE = 3.044 / 3  # its part of N_eff
_NEUTRINO_TEMPERATURE = 1.6825e-4  # of that state today, in eV
# A quadrature of its Fermi-Dirac distribution, over momenta in units of the temperature.
_MOMENTA, _SHARES = roots_genlaguerre(6, 2)
_SHARES = _SHARES * expit(_MOMENTA) / (_SHARES * expit(_MOMENTA) @ _MOMENTA)
_Z_DRAG = 1060.0
_unit_panel = cache(partial(gauss_panels, [[0, 1]]))
EARLIEST = 1 / 11  # the scale factor from which a `departure` is known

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
    def at(cls, z: Batched, d_m: Batched, d_h: Batched) -> "Distances":
        return cls(d_m, d_h, np.cbrt(z * d_m**2 * d_h))


class Universe(Protocol):
    """A cosmology as a fit sees it, from the emulator or a Boltzmann code. Lengths are in Mpc."""

    @property
    def r_drag(self) -> Batched: ...
    def parameter(self, name: str) -> Batched:
        """Any that it has, be it an input or derived."""

    def distances(self, z: Batched) -> Distances:
        """At one redshift, or at several along a last axis."""

    def linear_point(self, z: float) -> Batched: ...
    def f_sigma8(self, z: float) -> Batched: ...
    def f_sigma8_r40(self, z: float) -> Batched:
        """In the convention of our fits, which takes σ at 40 Mpc/h."""

    def weights(self, z: float, basis: Basis) -> Array:
        """Of the shape of ξ_lin, at the reference's sound horizon and wiggle height."""


class Background(NamedTuple):
    """`omega_r` is Ω_r h² if all neutrinos were massless, and w(a) = w0 + wa (1 − a).

    One state has the mass `m_nu`, which counts in `Omega_m`. A model with an expansion of its own
    adds to ln H a `departure`: the coefficients of `departure_terms`, along a last axis.
    """

    Omega_m: Batched
    h: Batched
    w0: Batched = -1.0
    wa: Batched = 0.0
    Omega_k: Batched = 0.0
    omega_r: Batched = 0.0
    m_nu: Batched = 0.0
    departure: Array | None = None

    @classmethod
    def of(cls, cosmology: Mapping[str, Batched]) -> "Background":
        late = (cosmology[name] for name in ("Omega_m", "h", "w0", "wa", "Omega_k"))
        radiation = PHOTONS * (1 + NEUTRINO * cosmology["N_eff"])
        return cls._make([*late, radiation, cosmology["m_nu"], None])

    def hubble_distance(self, a: Array) -> Array:
        """c / H in Mpc, with the scale factors `a` along a last axis."""
        matter, h, w0, wa, curvature, omega_r, m_nu = (np.asarray(x)[..., None] for x in self[:-1])

        def radiation_and_matter(a: Batched) -> Array:
            mass = (m_nu * a / _NEUTRINO_TEMPERATURE) ** 2
            energy = sum(w * np.sqrt(p * p + mass) for p, w in zip(_MOMENTA, _SHARES, strict=True))
            radiation = omega_r + _MASSIVE_STATE * NEUTRINO * PHOTONS * (energy - 1)
            return (radiation / a + matter * h**2 - m_nu / NEUTRINO_MASS) / (h**2 * a * a * a)

        today = 1 - radiation_and_matter(1.0) - curvature
        dark_energy = today * np.exp(-3 * (1 + w0 + wa) * np.log(a) - 3 * wa * (1 - a))
        rate = h * np.sqrt(radiation_and_matter(a) + curvature / a**2 + dark_energy)
        if self.departure is not None:
            rate = rate * np.exp(self.departure @ departure_terms(a, self.departure.shape[-1]).T)
        return HUBBLE_LENGTH / rate

    def radial_distance(self, z: Array) -> Array:
        """Comoving, in Mpc. The last axis of `z` runs over redshifts, and others over points."""
        # In u = a^(1/3), the onset of dark energy and the end of radiation are alike smooth.
        (nodes,), (steps,) = _unit_panel(48 if np.any(z > 1 / EARLIEST) else 16)
        reach = -np.expm1(-np.log1p(z) / 3)
        u = (1 - reach[..., None] * nodes).reshape(*z.shape[:-1], -1)
        integrand = 3 * self.hubble_distance(u**3) / u**4
        return reach * (integrand.reshape(*integrand.shape[:-1], -1, len(nodes)) @ steps)

    def transverse_distance(self, z: Array) -> Array:
        """D_M, with the axes of `radial_distance`."""
        radial = self.radial_distance(z)
        if not np.count_nonzero(self.Omega_k):
            return radial
        # sinh(x) / x, which is sin|x| / |x| in a closed universe.
        x = radial * np.asarray(np.sqrt(self.Omega_k + 0j) * self.h / HUBBLE_LENGTH)[..., None]
        return radial * np.sinc(1j * x / np.pi).real

    def distances(self, z: Batched) -> Distances:
        """In Mpc, at one redshift or at several along a last axis."""
        every = np.ravel(z)
        both = self.transverse_distance(every), self.hubble_distance(1 / (1 + every))
        return Distances.at(z, *(d.reshape(d.shape[:-1] + np.shape(z))[()] for d in both))

    def sound_horizon(self, z: Batched, omega_b: Batched) -> Array:
        """Comoving, in Mpc."""
        (nodes,), (steps,) = _unit_panel(16)
        a = nodes / (1 + np.asarray(z)[..., None])
        speed = (3 + 9 / 4 * np.asarray(omega_b / PHOTONS)[..., None] * a) ** -0.5
        return (speed * self.hubble_distance(a) / a**2) @ steps / (1 + z)

    def early_shrinking(self) -> Batched:
        """The sound horizon over that of flat ΛCDM with the same densities and drag epoch.

        It is NaN if w0 + wa ≥ 0, for which dark energy would rule the early universe.
        """
        (a,), (steps,) = gauss_panels([[0, 1 / (1 + _Z_DRAG)]], 8)
        plain = self._replace(w0=-1.0, wa=0.0, Omega_k=0.0)
        here, there = ((model.hubble_distance(a) / a**2) @ steps for model in (self, plain))
        return np.where(np.add(self.w0, self.wa) < 0, here / there, np.nan)[()]


def departure_terms(a: Array, count: int) -> Array:
    """Chebyshev polynomials of the scale factor, along a new last axis. NaN before EARLIEST."""
    x = (2 * a - 1 - EARLIEST) / (1 - EARLIEST)
    return chebvander(np.where(a < EARLIEST, np.nan, x), count - 1)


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
