"""The convention of fσ8: σ8 rests on scales that BAO data do not see, so σ is taken at 40 Mpc/h.

    f_sigma8 = f σ(R) × σ8_ref / σ_ref(40),    R = 40 r_d / r_d_ref

The reference is the fiducial cosmology. For any spectrum with its shape this is f σ(8 r_d/r_d_ref).
"""

from functools import cache

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.physics.quadrature import RadialFunctions
from cobaya_bisq.physics.spectrum import Spectrum, fiducial_spectrum

_RADIUS = 40.0


def quoted_variances(functions: RadialFunctions, r_drag: float) -> Array:
    """The square of what stands for σ8, for each function. Their sound horizon is `r_drag`."""
    return _variances(functions, _radius(r_drag)) * _to_sigma8() ** 2


def quoted_sigma8(spectrum: Spectrum) -> float:
    return _sigma(spectrum, _radius(spectrum.r_drag)) * _to_sigma8()


def _radius(r_drag: float) -> float:
    return _RADIUS * r_drag / fiducial_spectrum().r_drag


@cache
def _to_sigma8() -> float:
    return _sigma(fiducial_spectrum(), 8.0) / _sigma(fiducial_spectrum(), _RADIUS)


def _sigma(spectrum: Spectrum, radius: float) -> float:
    functions = RadialFunctions.tabulate(spectrum.xi, 0, 2 * radius)
    return float(np.sqrt(_variances(functions, radius)[0]))


def _variances(functions: RadialFunctions, radius: float) -> Array:
    """σ²(R) = ∫ d³r ξ(r) × the overlap of two spheres of unit mass that lie r apart."""
    x = np.minimum(functions.r / radius, 2)
    return (1 - 3 * x / 4 + x**3 / 16) / (4 * np.pi / 3 * radius**3) @ functions.masses
