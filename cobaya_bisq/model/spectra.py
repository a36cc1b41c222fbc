"""Full linear spectra, for what must not lean on a basis: mocks, and the test for a feature."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter1d

from cobaya_bisq.basis import Basis
from cobaya_bisq.model.radial import RadialFunctions
from cobaya_bisq.spectrum import Spectrum

_FILTER_WIDTH = 0.25 * np.log(10)  # in ln k (Vlah et al. 2016, arXiv:1509.02120)
_FAR = 600.0  # Mpc/h, beyond the reach of any bin


@cache
def fiducial_spectrum() -> Spectrum:
    """CLASS's spectrum of the fiducial cosmology, which the default basis carries."""
    reference = Basis.load("default").reference
    assert reference is not None
    assert reference.k is not None
    assert reference.power is not None
    return Spectrum(dict(reference.parameters), reference.r_drag, reference.k, reference.power)


def without_wiggles(spectrum: Spectrum) -> Spectrum:
    """The spectrum over the smooth fit of Eisenstein & Hu (1998), filtered and multiplied back."""
    k, cosmology = spectrum.k, spectrum.parameters
    k_mpc = k * fiducial_spectrum().parameters["h"]
    matter = cosmology["Omega_m"] * cosmology["h"] ** 2
    baryons = cosmology["omega_b"] / matter
    horizon = 44.5 * np.log(9.83 / matter) / np.sqrt(1 + 10 * cosmology["omega_b"] ** 0.75)
    alpha = 1 - 0.328 * np.log(431 * matter) * baryons + 0.38 * np.log(22.3 * matter) * baryons**2
    suppression = alpha + (1 - alpha) / (1 + (0.43 * k_mpc * horizon) ** 4)
    q = k_mpc * (2.7255 / 2.7) ** 2 / (matter * suppression)
    log = np.log(2 * np.e + 1.8 * q)
    smooth = k ** cosmology["n_s"] * (log / (log + (14.2 + 731 / (1 + 62.5 * q)) * q**2)) ** 2
    width = _FILTER_WIDTH / np.log(k[1] / k[0])
    ratio = gaussian_filter1d(spectrum.power / smooth, width, mode="nearest")
    return replace(spectrum, computed_k=k, computed_power=smooth * ratio)


def tabulated(*spectra: Spectrum) -> RadialFunctions:
    """The ξ_lin of each spectrum, for a `MultipoleOperator`."""
    return RadialFunctions.tabulate(lambda r: np.array([each.xi(r) for each in spectra]), 0, _FAR)
