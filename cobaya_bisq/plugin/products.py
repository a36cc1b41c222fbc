"""What BasisTheory offers to anyone's likelihood."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.priors import Params
from cobaya_bisq.inference.tracer import Limits, Tracer
from cobaya_bisq.physics.bins import Bins
from cobaya_bisq.physics.correlation import CorrelationMultipoles
from cobaya_bisq.physics.power import Distortion, Multipoles

MULTIPOLES = {"xi_multipoles": "xi", "pk_multipoles": "pk"}
PRODUCTS = ("xi_lin", "xi_smeared", "pk_lin", *MULTIPOLES)


class Products:
    """One tracer's products, given the parameters and its shape's coefficients."""

    def __init__(self, tracer: Tracer, limits: Limits) -> None:
        self._tracer, self._limits = tracer, limits
        self._prepared: dict[object, Multipoles] = {}

    def xi_lin(self, _: Params, coefficients: Array, r: ArrayLike) -> Array:
        """Σ w_i b_i(r), with neither amplitude nor dilation."""
        shape = self._tracer.shape
        return shape.weights(coefficients) @ shape.prior.basis(r)

    def xi_smeared(self, _: Params, coefficients: Array, s: ArrayLike, sigma: float) -> Array:
        """ξ_0(s|σ): `xi_lin` convolved with a 3-D Gaussian of width σ."""
        bins = _bins([0], np.column_stack([s, s]))
        self._tracer.require_coverage(bins, 1, 1, sigma)
        key = (bins.edges.tobytes(), widest := 15 * np.ceil(sigma / 15))
        if key not in self._prepared:
            functions = self._tracer.shape.prior.functions
            self._prepared[key] = CorrelationMultipoles(
                functions, bins, max_sigma=widest, reach=(1, 1), is_isotropic=True
            )
        return coefficients @ self._prepared[key](Distortion(sigma_perp=sigma, sigma_par=sigma))

    def pk_lin(self, _: Params, coefficients: Array, k: ArrayLike) -> Array:
        """The transform of `xi_lin`, with the reference cosmology's beyond the basis's range."""
        if not np.all((k := np.asarray(k, float)) > 0):
            raise BisqError("The wavenumbers of `pk_lin` must be positive.")
        return self._tracer.shape.prior.spectra.power(k) @ coefficients

    def xi_multipoles(
        self, params: Params, coefficients: Array, ells: Sequence[int], edges: ArrayLike
    ) -> Array:
        """The whole model, averaged over each bin's volume, of shape (len(ells), n_bins)."""
        multipoles = self.prepare("xi", ells, edges)(self._tracer.distortion(params))
        return (coefficients @ multipoles).reshape(len(ells), -1)

    def pk_multipoles(
        self, params: Params, coefficients: Array, ells: Sequence[int], edges: ArrayLike
    ) -> Array:
        """As `xi_multipoles`, in bins of k and without a window."""
        multipoles = self.prepare("pk", ells, edges)(self._tracer.distortion(params))
        return (coefficients @ multipoles).reshape(len(ells), -1)

    def prepare(self, observable: str, ells: Sequence[int], edges: ArrayLike) -> Multipoles:
        self._tracer.require_multipoles(ells)
        key = observable, _bins(ells, edges)
        if key not in self._prepared:
            self._prepared[key] = self._tracer.multipoles(*key, None, self._limits)
        return self._prepared[key]


def _bins(ells: Sequence[int], edges: ArrayLike) -> Bins:
    edges = np.asarray(edges, float)
    if edges.ndim == 1:
        edges = np.column_stack([edges[:-1], edges[1:]])
    if edges.shape[1:] != (2,) or not len(edges) or not np.all(edges[:, 0] <= edges[:, 1]):
        raise BisqError("`edges` must be rising bin edges, or one (low, high) pair for each bin.")
    return Bins.grid(ells, edges)
