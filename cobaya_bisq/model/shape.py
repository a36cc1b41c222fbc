"""The shape of ξ_lin in a fit: from named parameters to the coefficients of its functions."""

import numpy as np

from cobaya_bisq.arrays import Array, Columns
from cobaya_bisq.model.options import prefixed
from cobaya_bisq.model.parameters import FEATURE_PRIOR, PARAMETERS, label
from cobaya_bisq.model.priors import Params
from cobaya_bisq.physics.weight_prior import EveryWeight, WeightPrior


class Shape:
    """One ξ_lin, which several tracers may share: `coefficients @ prior.functions`.

    A likelihood integrates over the prior's modes, unless they are `given` as parameters. A
    cosmology gives the weights themselves, and then the shape `is_cosmological`. It `is_free` if
    the data and a prior choose them.
    """

    def __init__(self, prefix: str, prior: WeightPrior, modes_are_given: bool) -> None:
        self.prefix, self.prior = prefix, prior
        self.is_cosmological = isinstance(prior, EveryWeight)
        self.is_free = bool(prior.n_modes) and not (self.is_cosmological or prior.is_flat)
        self.labels: dict[str, str] = {}
        self.mode_names = [] if self.is_cosmological else self._numbered("mode", prior.n_modes)
        self.weight_names = self._numbered("w", prior.basis.size)
        self.given = self.mode_names if modes_are_given else []
        if self.is_cosmological:
            self.given = self._numbered("w", prior.n_modes)
        self.n_free = prior.n_modes - len(self.given)
        self.feature_name = prefixed(prefix, "feature_amplitude") if prior.is_feature.any() else ""
        self.default_priors = {self.feature_name: FEATURE_PRIOR} if self.feature_name else {}
        for name in self.default_priors:
            self.labels[name] = label(PARAMETERS["feature_amplitude"].latex, prefix)
        self.inputs = [*self.default_priors, *self.given]

    def by_mode(self, params: Params, by_function: Array) -> Array:
        """From a row for each function to one for each free mode, and one for the mean."""
        if self.given:
            return self.coefficients(params, np.ones(1))[..., None, :] @ by_function
        return self._widths(params)[..., None] * by_function if self.feature_name else by_function

    def coefficients(self, params: Params, state: Array) -> Array:
        """Of the functions, given a `state` of the free modes and then a 1."""
        if isinstance(self.prior, EveryWeight):
            return state * self.prior.coefficients(np.array([params[n] for n in self.given]).T)
        if self.given:
            modes = (params[name] for name in self.given)
            state = np.stack(np.broadcast_arrays(*modes, state[..., -1]), -1)
        return self._widths(params) * state if self.feature_name else state

    def weights(self, coefficients: Array) -> Array:
        """The w_i, along the last axis."""
        return coefficients.dot(self.prior.directions[:, : self.prior.basis.size])

    def modes_in(self, draws: Columns) -> Array:
        """The coefficients of the modes, from the draws' weights."""
        weights = np.column_stack([draws[name] for name in self.weight_names])
        *directions, mean = self.prior.directions[:, : self.prior.basis.size]
        return (weights - mean) @ np.linalg.pinv(directions)

    def typical_widths(self, draws: Columns) -> Array:
        """The width of each mode's prior, at the draws' rms amplitude of features."""
        amplitude = np.mean(draws[self.feature_name] ** 2) ** 0.5 if self.feature_name else 0
        return np.where(self.prior.is_feature[:-1] & (amplitude > 0), amplitude, 1.0)

    def _widths(self, params: Params) -> Array:
        return np.where(
            self.prior.is_feature, np.asarray(params[self.feature_name])[..., None], 1.0
        )

    def _numbered(self, base: str, count: int) -> list[str]:
        names, latex = (
            [prefixed(self.prefix, f"{base}_{i}") for i in range(count)],
            PARAMETERS[base].latex,
        )
        self.labels |= {n: label(f"{latex}_{{{i}}}", self.prefix) for i, n in enumerate(names)}
        return names
