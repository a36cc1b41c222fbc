"""The last scattering of the CMB, where the optical depth without reionisation is 1, as in CAMB."""

from functools import cache, partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.basis import SHIPPED
from cobaya_bisq.physics.background import Background

# Of ln z*, as `training/calibrate_recombination.py` writes them.
COEFFICIENTS = SHIPPED / "recombination.txt"
_coefficients = cache(partial(np.loadtxt, COEFFICIENTS))


class LastScattering(NamedTuple):
    """Its redshift, the sound horizon there in Mpc, and that horizon's angle in radians."""

    z_star: Batched
    r_star: Batched
    theta_star: Batched

    @classmethod
    def of(cls, background: Background, omega_b: Batched, n_eff: Batched) -> "LastScattering":
        z = np.exp(redshift_terms(background, omega_b, n_eff) @ _coefficients())
        r = background.sound_horizon(z, omega_b)
        return cls(z, r, r / background.transverse_distance(np.asarray(z)[..., None])[..., 0])


def redshift_terms(background: Background, omega_b: Batched, n_eff: Batched) -> Array:
    """Those of a polynomial for ln z*, along a last axis.

    Recombination feels the baryons, the expansion at that time, and the helium that N_eff leaves.
    So one polynomial serves any dark energy, curvature and mass of the neutrinos.
    """
    log_distances = np.log(background.hubble_distance(1 / np.array([1090.0, 850.0])) / 0.2)
    early, late = np.moveaxis(log_distances, -1, 0)
    variables = np.broadcast_arrays(
        np.log(omega_b / 0.022), early, n_eff - 3.044, late - early - 0.4
    )
    products = [
        np.prod(factors, axis=0)
        for degree, count in ((1, 4), (2, 4), (3, 4), (4, 2))
        for factors in combinations_with_replacement(variables[:count], degree)
    ]
    return np.stack([variables[0] ** 0, *products], axis=-1)
