"""What BasisTheory offers to anyone's likelihood."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import Points
from cobaya_bisq.model.priors import Params, Priors
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.observables import OBSERVABLES, Observable, Span
from cobaya_bisq.observables.correlation import Correlation, CorrelationMultipoles, require_coverage
from cobaya_bisq.physics.power import Distortion, Multipoles

LINEAR = ("xi_lin", "xi_smeared", "pk_lin")
_SIGMA_STEP = 15.0  # one table serves every smearing up to a multiple of this


def multipole_products() -> dict[str, Observable]:
    return {f"{name}_multipoles": kind for name, kind in OBSERVABLES.items() if kind.has_multipoles}


class Products:
    """One tracer's products, given the parameters and its shape's coefficients."""

    def __init__(self, tracer: Tracer, priors: Priors) -> None:
        self._tracer, self._priors = tracer, priors
        self._prepared: dict[object, Multipoles] = {}

    def xi_lin(self, _: Params, coefficients: Array, r: ArrayLike) -> Array:
        """Σ w_i b_i(r), with neither amplitude nor dilation."""
        shape = self._tracer.shape
        return shape.weights(coefficients) @ shape.prior.basis(r)

    def xi_smeared(self, _: Params, coefficients: Array, s: ArrayLike, sigma: float) -> Array:
        """ξ_0(s|σ): `xi_lin` convolved with a 3-D Gaussian of width σ."""
        prior, points = self._tracer.shape.prior, _points(Correlation.name, [0], np.c_[s, s])
        span = Span((1, 1), sigma, is_isotropic=True)
        require_coverage(prior, points, span)
        span = span._replace(sigma=_SIGMA_STEP * np.ceil(sigma / _SIGMA_STEP))
        if (key := (points, span)) not in self._prepared:
            self._prepared[key] = CorrelationMultipoles(prior.functions, points, None, span)
        return coefficients @ self._prepared[key](Distortion(sigma_perp=sigma, sigma_par=sigma))

    def pk_lin(self, _: Params, coefficients: Array, k: ArrayLike) -> Array:
        """The transform of `xi_lin`, with the reference cosmology's beyond the basis's range."""
        if not np.all((k := np.asarray(k, float)) > 0):
            raise BisqError("The wavenumbers of `pk_lin` must be positive.")
        return self._tracer.shape.prior.spectra.power(k) @ coefficients

    def multipoles(
        self,
        observable: Observable,
        params: Params,
        coefficients: Array,
        ells: Sequence[int],
        edges: ArrayLike,
    ) -> Array:
        """The model without a window, averaged over each bin's volume: (len(ells), n_bins)."""
        multipoles = self.prepare(observable, ells, edges)(self._tracer.distortion(params))
        return (coefficients @ multipoles).reshape(len(ells), -1)

    def prepare(self, observable: Observable, ells: Sequence[int], edges: ArrayLike) -> Multipoles:
        tracer, points = self._tracer, _points(observable.name, ells, edges)
        if points not in self._prepared:
            tracer.require_model(observable.distances(points))
            span = tracer.span(self._priors)
            self._prepared[points] = observable.multipoles(tracer.shape.prior, points, None, span)
        return self._prepared[points]


def _points(observable: str, ells: Sequence[int], edges: ArrayLike) -> Points:
    edges = np.asarray(edges, float)
    if edges.ndim == 1:
        edges = np.column_stack([edges[:-1], edges[1:]])
    if edges.shape[1:] != (2,) or not len(edges) or not np.all(edges[:, 0] <= edges[:, 1]):
        raise BisqError("`edges` must be rising bin edges, or one (low, high) pair for each bin.")
    return Points.grid(observable, ells, edges)
