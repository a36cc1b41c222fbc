"""Whole linear power spectra: their correlation function, the fiducial one, and no wiggles."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.fft import fht
from scipy.interpolate import CubicSpline

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import Basis
from cobaya_bisq.basis.scales import ScaleFinder, Scales, find_scales
from cobaya_bisq.errors import BisqError

# A cut in k rings in ξ, and damping biases it, so the transform runs far into both tails.
_FFTLOG_K = np.geomspace(1e-7, 1e7, 2**14)
_XI_RANGE = (1e-4, 1e4)
_TABLE_K = np.geomspace(1e-4, 100, 3001)
_FILTER_WIDTH = 0.25 * np.log(10)  # in ln k (Vlah et al. 2016, arXiv:1509.02120)


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A linear P(k) at z = 0. Lengths are in Mpc/h of the fiducial h, whatever its own h is."""

    parameters: dict[str, float]
    r_drag: float
    computed_k: Array
    computed_power: Array
    hubble: Array | None = None  # rows of a and c / H in Mpc, for a model that may have its own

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
        spline, log_k = self._log_power, np.log(k)
        nodes = spline.x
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
    def _log_power(self) -> CubicSpline:
        return CubicSpline(np.log(self.computed_k), np.log(self.computed_power))

    @cached_property
    def _scaled_xi(self) -> CubicSpline:
        k = _FFTLOG_K
        transform = fht(k**1.5 * self.power_at(k), np.log(k[1] / k[0]), mu=0.5)
        r = 1 / k[::-1]
        kept = (r > _XI_RANGE[0] / 2) & (r < 2 * _XI_RANGE[1])
        return CubicSpline(np.log(r[kept]), transform[kept])


@cache
def fiducial_spectrum() -> Spectrum:
    """CLASS's spectrum of the fiducial cosmology, which the default basis carries."""
    return reference_spectrum(Basis.load("default"))


def reference_spectrum(basis: Basis) -> Spectrum:
    reference = basis.reference
    if reference is None or reference.k is None or reference.power is None:
        raise BisqError(
            "P(k) and Fingers of God need the spectrum of the basis's reference cosmology, which "
            "this basis lacks. Use a shipped one, or one trained from CLASS or from a table of "
            "P(k)."
        )
    parameters = dict(reference.parameters)
    if not parameters.keys() >= {"Omega_m", "h", "omega_b", "n_s"}:
        # A table need not name them. They only guide the smoothing and the tails of its P(k).
        parameters = fiducial_spectrum().parameters | {
            n: parameters[n] for n in parameters.keys() & {"n_s"}
        }
    return Spectrum(parameters, reference.r_drag, reference.k, reference.power)


def true_scales(spectrum: Spectrum) -> Scales:
    """The scales of a spectrum, sought where its own sound horizon puts them."""
    r, stretch = np.arange(40, 200, 0.25), spectrum.r_drag / fiducial_spectrum().r_drag
    usual_rise = find_scales(r, fiducial_spectrum().xi(r)).neighbourhood
    finder = ScaleFinder(r, spectrum.xi(stretch * r)[None], usual_rise)
    return Scales(*(stretch * scale for scale in finder(np.ones(1))))


@lru_cache(maxsize=8)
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
    reach = round(4 * width)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    ratio = np.convolve(
        np.pad(spectrum.power / smooth, reach, "edge"), kernel / kernel.sum(), "valid"
    )
    return replace(spectrum, computed_k=k, computed_power=smooth * ratio)
