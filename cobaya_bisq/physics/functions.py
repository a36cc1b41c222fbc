"""Linear spectra for the projections: tabulated functions of r, plus whole known spectra.

A basis ends at some r, and is coarse near r = 0, so its own transform is not P(k). It therefore
gives only the departure from a reference cosmology, whose whole spectrum is known.
"""

from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import erfc

from cobaya_bisq.arrays import Array
from cobaya_bisq.physics.quadrature import RadialFunctions
from cobaya_bisq.physics.spectrum import Spectrum, fiducial_spectrum, without_wiggles

_FAR = 600.0  # Mpc/h, beyond the reach of any bin of ξ
# Shares of the functions' range. A sharp end would ring at all k.
_TAPER_CENTRE, _TAPER_WIDTH = 0.88, 0.06
_K = np.arange(0, 2, 0.004)  # h/Mpc; the quadrature resolves no more, and smearing leaves no more


class LinearSpectra:
    """Function i is `departures[i] + Σ_j shares[j, i] whole[j]`.

    `smooth` is a spectrum without wiggles that goes with the last function, but is neither
    smeared nor dilated.
    """

    def __init__(
        self,
        whole: Sequence[Spectrum],
        shares: Array,
        departures: RadialFunctions | None = None,
        smooth: Spectrum | None = None,
    ) -> None:
        self._whole, self._shares, self._departures, self.smooth = whole, shares, departures, smooth

    @cached_property
    def radial(self) -> RadialFunctions:
        tabulated = [tabulated_xi(spectrum) for spectrum in self._whole]
        r, masses = tabulated[0].r, np.hstack([xi.masses for xi in tabulated]) @ self._shares
        if self._departures is None:
            return RadialFunctions(r, masses)
        return RadialFunctions(np.r_[self._departures.r, r], np.r_[self._departures.masses, masses])

    def power(self, k: Array) -> Array:
        """Of shape (*k.shape, n_functions)."""
        power = np.stack([spectrum.power_at(k) for spectrum in self._whole], -1) @ self._shares
        if self._departures is not None:
            power += self._transform(k.clip(max=_K[-1])) * erfc((k[..., None] - 1.5) / 0.2) / 2
        return power

    @cached_property
    def _transform(self) -> CubicSpline:
        assert self._departures is not None
        r, masses = self._departures
        taper = erfc((r / r.max() - _TAPER_CENTRE) / _TAPER_WIDTH) / 2
        return CubicSpline(_K, (np.sinc(np.outer(_K, r) / np.pi) * taper) @ masses)


@cache
def tabulated_xi(spectrum: Spectrum) -> RadialFunctions:
    return RadialFunctions.tabulate(spectrum.xi, 0, _FAR)


@cache
def smooth_spectrum() -> LinearSpectra:
    """The fiducial one, without its wiggles."""
    return LinearSpectra([without_wiggles(fiducial_spectrum())], np.eye(1))
