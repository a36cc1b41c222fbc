"""ξ_lin as a linear function of unit-normal modes: the basis under its weight prior."""

from functools import cached_property
from typing import Literal

import numpy as np
from scipy.linalg import block_diag

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import Basis
from cobaya_bisq.basis.scales import BAO_RANGE, ScaleFinder
from cobaya_bisq.errors import BisqError
from cobaya_bisq.physics.functions import LinearSpectra
from cobaya_bisq.physics.quadrature import RadialFunctions
from cobaya_bisq.physics.spectrum import (
    Spectrum,
    fiducial_spectrum,
    reference_spectrum,
    without_wiggles,
)

# A survey sees only part of a basis's range, so a prior that is truly flat leaves no posterior.
# Each orthonormal function gets this rms in r²ξ, in (Mpc/h)²: about fifty times a real signal.
FLAT_RMS = 1000.0

_FITTED_RANGE = (30.0, 200.0)
_NEGLIGIBLE = 2e-3  # of the rms of r²ξ over that range
_NEGLIGIBLE_FEATURE = 6e-3  # at unit amplitude, which few data reach
_QUADRUPOLE_WEIGHT = 0.15  # its Kaiser factor over the monopole's, over its greater noise


class WeightPrior:
    """A Gaussian over the weights, inner ones last: they are `[*modes, 1] @ directions`.

    The modes are unit normals. The smooth block's directions come first, then those flagged in
    `is_feature`, which a fit multiplies by a parameter, and last the mean. `functions` holds the
    ξ_lin of each direction, and `scales` finds the BAO scales of any combination of them.
    """

    def __init__(
        self, basis: Basis, width: float | Literal["flat"] | None, features: bool = True
    ) -> None:
        width = basis.prior_width if width is None else width
        self.basis, self.is_flat = basis, width == "flat"
        inner = RadialFunctions.tabulate(basis.inner, 0, basis.r_range[0])
        self._basis_functions = RadialFunctions.tabulate(basis, *basis.r_range).beside(inner)
        if width == "flat":
            factor = FLAT_RMS * block_diag(
                _orthonormalising(basis(basis.r) * basis.r**2),
                _orthonormalising(basis.inner(inner.r) * basis.r_range[0] ** 2),
            )
            mean: Array = np.zeros(len(factor))
        elif basis.prior is None or basis.reference is None:
            raise BisqError(
                "This basis holds no weight prior. Use one made by `bisq train`, "
                "or set `weight_prior: flat`."
            )
        else:
            mean = basis.prior.mean if width or basis.template is None else basis.template
            factor = self._resolved(width * _root(basis.prior.covariance), mean, _NEGLIGIBLE)
        n_smooth = factor.shape[1]
        if features and basis.features is not None and width not in (0, "flat"):
            factor = np.c_[factor, self._resolved(_root(basis.features), mean, _NEGLIGIBLE_FEATURE)]
        # The sound horizon in the basis's coordinates. Flat weights have no use for one.
        self.r_drag = basis.reference.r_drag if basis.reference else 100.0
        self.r_range = basis.r_range
        self._span(factor, mean, n_smooth)

    def _span(self, factor: Array, mean: Array, n_smooth: int) -> None:
        basis, self.n_modes = self.basis, factor.shape[1]
        self.is_feature = np.append(np.arange(self.n_modes) >= n_smooth, False)
        # Flat weights have no mean, and nothing that could set the height of one.
        self._in_mean = np.eye(self.n_modes + 1)[-1] * (not self.is_flat)
        self.directions: Array = np.c_[factor, mean].T
        self.functions = self._basis_functions.combined(self.directions.T)
        may_oscillate = self.is_feature.any() or isinstance(self, EveryWeight)
        rise = basis.scales(mean).neighbourhood if may_oscillate else BAO_RANGE
        self._curves = basis.r, self.directions[:, : basis.size] @ basis.functions, rise
        self.scales = ScaleFinder(*self._curves)

    @cached_property
    def quick_scales(self) -> ScaleFinder:
        """On a grid of 1 Mpc/h, which moves a scale by under 0.02."""
        return ScaleFinder(*self._curves, step=1.0)

    @cached_property
    def spectra(self) -> LinearSpectra:
        """The same functions, with the reference's own spectrum wherever the basis ends."""
        return LinearSpectra([self._reference], self._in_mean[None], self._departures)

    @cached_property
    def split_spectra(self) -> LinearSpectra:
        """The same as `spectra`, with the reference's smooth part set apart."""
        smooth, shares = without_wiggles(self._reference), np.outer([1, -1], self._in_mean)
        return LinearSpectra([self._reference, smooth], shares, self._departures, smooth)

    @cached_property
    def beyond_basis(self) -> LinearSpectra:
        """The part of the reference's spectrum that the basis does not hold, and all of it."""
        inside = self.basis.fit_extended(self._reference.xi)
        departures = self._basis_functions.combined(np.outer(inside, [-1, 0]))
        return LinearSpectra([self._reference], np.ones((1, 2)), departures)

    @cached_property
    def _reference(self) -> Spectrum:
        return fiducial_spectrum() if self.is_flat else reference_spectrum(self.basis)

    @cached_property
    def _departures(self) -> RadialFunctions:
        inside = np.outer(self.basis.fit_extended(self._reference.xi), self._in_mean)
        return self._basis_functions.combined(self.directions.T - inside)

    def _resolved(self, factor: Array, mean: Array, negligible: float) -> Array:
        """The prior's directions, widest first, less those finer than the basis is accurate.

        They change no result, and each would slow every evaluation and every chain.
        """
        low, high = np.clip(_FITTED_RANGE, *self.basis.r_range)
        r = np.linspace(low, high, 200)
        monopole = np.zeros((len(r), len(mean)))
        monopole[:, : self.basis.size] = (self.basis(r) * r**2).T
        # The quadrupole feels the mean of ξ inside r, which is how the inner functions enter.
        inside = (self._basis_functions.r < r[:, None]) @ self._basis_functions.masses
        seen = np.vstack([monopole, _QUADRUPOLE_WEIGHT * 3 * inside / (4 * np.pi * r[:, None])])
        _, widths, axes = np.linalg.svd(seen @ factor, full_matrices=False)
        return _signed(factor @ axes[widths > negligible * np.linalg.norm(monopole @ mean)].T)


class EveryWeight(WeightPrior):
    """For a shape that a cosmology sets: its coefficients are the weights themselves."""

    def __init__(self, basis: Basis) -> None:
        super().__init__(basis, 0)
        self._template, size = self.directions[-1], self.directions.shape[1]
        self._span(np.eye(size), self._template, size)

    def coefficients(self, weights: Array) -> Array:
        return np.concatenate([weights - self._template, np.ones_like(weights[..., :1])], axis=-1)


def _orthonormalising(rows: Array) -> Array:
    """Combinations of the rows, one a column, that are orthogonal and of unit rms."""
    values, vectors = np.linalg.eigh(rows @ rows.T / rows.shape[1])
    independent = values > 1e-14 * values[-1]
    return _signed(vectors[:, independent]) / np.sqrt(values[independent])


def _root(covariance: Array) -> Array:
    """A factor of a covariance that may be singular."""
    scale = np.sqrt(covariance.diagonal()).clip(np.finfo(float).tiny ** 0.25)
    values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    return scale[:, None] * vectors * np.sqrt(values.clip(0))


def _signed(vectors: Array) -> Array:
    """LAPACK builds differ in the signs of eigenvectors, and a stored chain must not notice."""
    return vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), range(vectors.shape[1])])
