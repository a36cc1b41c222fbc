"""The shape of a ξ_lin: what is left once its position and its height are taken out."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import scipy
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import Basis

_WIGGLE_RANGE = (50.0, 150.0)  # what a BAO fit sees
_SEEN_RANGE, _LEAST_SMEARING = (30.0, 200.0), 3.0
_KNOTS = 201


class Curve(Protocol):
    """A cosmology's ξ_lin, from a Boltzmann code or from a row of the user's table."""

    @property
    def parameters(self) -> Mapping[str, float]: ...
    @property
    def r_drag(self) -> float: ...
    @property
    def k(self) -> Array | None: ...
    @property
    def power(self) -> Array | None: ...
    def xi(self, r: ArrayLike) -> Array: ...


def without_broadband(r: Array, xi: Array) -> Array:
    """ξ, or each row of it, less its best fit by r⁰, r⁻¹ and r⁻²."""
    # Errors of ξ fall roughly as 1/r, so rξ is what has even noise.
    smooth = np.linalg.qr((r[:, None] / r.mean()) ** np.array([1.0, 0, -1]))[0]
    return xi - (r * xi) @ smooth @ smooth.T / r


class Alignment:
    """Rescales curves in r to the reference's sound horizon, and in ξ to its wiggle's height."""

    def __init__(self, basis: Basis, reference: Curve) -> None:
        self._basis, self._r_drag = basis, reference.r_drag
        r = basis.r[(basis.r >= _WIGGLE_RANGE[0]) & (basis.r <= _WIGGLE_RANGE[1])]
        self.r = r = r if len(r) > len(basis.r) / 10 else basis.r
        wiggle = r * without_broadband(r, reference.xi(r))
        self._filter = r * wiggle / (wiggle @ wiggle)

    def aligned(self, curves: Sequence[Curve], r: Array) -> Array:
        return np.array([curve.xi(curve.r_drag / self._r_drag * r) for curve in curves])

    def height(self, xi: Array) -> Array:
        """Of aligned curves at `r`, over the reference's."""
        return xi @ self._filter

    def weights(self, curves: Sequence[Curve], is_normalised: bool = True) -> Array:
        """A row for each curve, inner weights last."""
        weights = self._basis.fit_extended(lambda r: self.aligned(curves, r))
        if not is_normalised:
            return weights
        return weights / self.height(self.aligned(curves, self.r))[:, None]

    def errors(self, curves: Sequence[Curve], weights: Array, heights: Array) -> Array:
        """What each row of weights has too much of its curve over its height, at `knots(basis)`.

        Below the basis, it is the error of the inner functions' own best fit.
        """
        basis, size = self._basis, self._basis.size
        inner, outer = np.split(r := knots(basis), [np.searchsorted(r, basis.r[0])])
        best = self.weights(curves, is_normalised=False) / heights[:, None]
        return np.hstack([
            (weights - best)[:, size:] @ basis.inner(inner),
            weights[:, :size] @ basis(outer) - self.aligned(curves, outer) / heights[:, None],
        ])  # fmt: skip

    def share_outside(self, curve: Curve, weights: Array) -> float:
        """The worst error of these weights in r²ξ, over its maximum, where a fit can see it."""
        r = self._basis.r[(self._basis.r >= _SEEN_RANGE[0]) & (self._basis.r <= _SEEN_RANGE[1])]
        exact = r**2 * self.aligned([curve], r)[0] / self.height(self.aligned([curve], self.r))
        error = r**2 * (weights[: self._basis.size] @ self._basis(r)) - exact
        smeared = scipy.ndimage.gaussian_filter1d(error, _LEAST_SMEARING / (r[1] - r[0]))
        return float(np.abs(smeared).max() / np.abs(exact).max())


def knots(basis: Basis) -> Array:
    """Separations from 0 to the end of a basis, at which its errors are tabulated."""
    return np.linspace(0, basis.r[-1], _KNOTS)
