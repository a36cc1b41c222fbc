"""What BasisTheory offers to anyone's likelihood."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.model.bao import BaoModel
from cobaya_bisq.model.multipoles import Bins, Distortion, MultipoleOperator
from cobaya_bisq.model.sample import Limits, Params

RESULTS = ("xi_lin", "xi_smeared", "xi_multipoles")


class Results:
    """One sample's correlation functions, at the point that `at` last gave."""

    def __init__(self, model: BaoModel, prefix: str, limits: Limits) -> None:
        self._model, self._sample, self._limits = model, model.samples[prefix], limits
        self._operators: dict[object, MultipoleOperator] = {}

    def at(self, params: Params, state: Array) -> "Results":
        self._params = params
        self._state = state[self._model.state_columns(self._model.group_of[self._sample.prefix])]
        return self

    def xi_lin(self, r: ArrayLike) -> Array:
        """Σ w_i b_i(r), with neither amplitude nor dilation."""
        shape = self._sample.shape
        return (shape.columns @ self._state)[: shape.basis.size] @ shape.basis(r)

    def xi_smeared(self, s: ArrayLike, sigma: float) -> Array:
        """ξ_0(s|σ): `xi_lin` convolved with a 3-D Gaussian of width σ."""
        bins = _bins([0], np.column_stack([s, s]))
        self._sample.require_coverage(bins, 1, 1, sigma)
        key = (bins.edges.tobytes(), reach := 15 * np.ceil(sigma / 15))
        if key not in self._operators:
            functions = self._sample.shape.functions.combined(self._sample.shape.columns)
            self._operators[key] = MultipoleOperator(functions, bins, reach, n_mu=1)
        return self._operators[key](Distortion(sigma_perp=sigma, sigma_par=sigma)) @ self._state

    def xi_multipoles(self, ells: Sequence[int], edges: ArrayLike) -> Array:
        """The whole model, averaged over each bin's volume, of shape (len(ells), n_bins)."""
        design = self.operator(ells, edges)(self._sample.distortion(self._params))
        return (design @ self._state).reshape(len(ells), -1)

    def operator(self, ells: Sequence[int], edges: ArrayLike) -> MultipoleOperator:
        bins = _bins(ells, edges)
        key = (bins.ells, bins.edges.tobytes())
        if key not in self._operators:
            self._operators[key] = self._sample.operator(bins, self._limits)
        return self._operators[key]


def _bins(ells: Sequence[int], edges: ArrayLike) -> Bins:
    edges = np.asarray(edges, float)
    if edges.ndim == 1:
        edges = np.column_stack([edges[:-1], edges[1:]])
    if edges.shape[1:] != (2,) or not len(edges) or not np.all(edges[:, 0] <= edges[:, 1]):
        raise BisqError("`edges` must be rising bin edges, or one (low, high) pair for each bin.")
    return Bins(tuple(ells), edges)
