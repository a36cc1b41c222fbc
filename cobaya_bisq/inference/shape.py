"""The shape of ξ_lin in a fit: from named parameters to the coefficients of its functions."""

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.inference.cosmology import Emulation
from cobaya_bisq.inference.options import prefixed
from cobaya_bisq.inference.parameters import FEATURE_PRIOR, PARAMETERS, label
from cobaya_bisq.inference.priors import Params
from cobaya_bisq.physics.weight_prior import EveryWeight, WeightPrior


class Shape:
    """One ξ_lin, which several tracers may share: `coefficients @ prior.functions`.

    A likelihood integrates over the prior's modes, unless they are given as parameters.
    """

    def __init__(self, prefix: str, prior: WeightPrior, modes_are_given: bool) -> None:
        self.prefix, self.prior = prefix, prior
        self.labels: dict[str, str] = {}
        self.mode_names = self._numbered("mode", prior.n_modes)
        self.weight_names = self._numbered("w", prior.basis.size)
        self.given_modes = self.mode_names if modes_are_given else []
        self.n_free = prior.n_modes - len(self.given_modes)
        self.default_priors = {}
        self.feature_name = (
            prefixed(prefix, "feature_amplitude") if prior.is_feature.any() else None
        )
        if self.feature_name:
            self.default_priors[self.feature_name] = FEATURE_PRIOR
            self.labels[self.feature_name] = label(PARAMETERS["feature_amplitude"].latex, prefix)
        self.inputs = [*self.default_priors, *self.given_modes]

    def by_mode(self, params: Params, by_function: Array) -> Array:
        """From a row for each function to one for each free mode, and one for the mean."""
        if self.given_modes:
            return self.coefficients(params, np.ones(1))[..., None, :] @ by_function
        return self._widths(params)[..., None] * by_function if self.feature_name else by_function

    def coefficients(self, params: Params, state: Array) -> Array:
        """Of the functions, given a `state` of the free modes and then a 1."""
        if self.given_modes:
            modes = (params[name] for name in self.given_modes)
            state = np.stack(np.broadcast_arrays(*modes, state[..., -1]), -1)
        return self._widths(params) * state if self.feature_name else state

    def _widths(self, params: Params) -> Array:
        amplitude = np.asarray(params[self.feature_name or ""])[..., None]
        return np.where(self.prior.is_feature, amplitude, 1.0)

    def weights(self, coefficients: Array) -> Array:
        """The w_i, along the last axis."""
        return coefficients.dot(self.prior.directions[:, : self.prior.basis.size])

    def _numbered(self, base: str, count: int) -> list[str]:
        labels = {
            prefixed(self.prefix, f"{base}_{i}"): label(
                f"{PARAMETERS[base].latex}_{{{i}}}", self.prefix
            )
            for i in range(count)
        }
        self.labels |= labels
        return list(labels)


class CosmologicalShape(Shape):
    """A ξ_lin that a cosmology sets, through the emulator or else through its `inputs`."""

    prior: EveryWeight

    def __init__(self, prefix: str, prior: EveryWeight, emulation: Emulation | None) -> None:
        self.prefix, self.prior, self._emulation = prefix, prior, emulation
        self.labels, self.default_priors, self.feature_name = {}, {}, None
        self.mode_names, self.given_modes, self.n_free = [], [], 0
        self.weight_names = self._numbered("w", prior.basis.size)
        self.inputs = [*emulation.inputs] if emulation else self._numbered("w", prior.n_modes)

    def by_mode(self, params: Params, by_function: Array) -> Array:
        return self.coefficients(params, np.ones(1))[..., None, :] @ by_function

    def coefficients(self, params: Params, state: Array) -> Array:
        if self._emulation:
            return state * self.prior.coefficients(self._emulation.weights(params))
        return state * self.prior.coefficients(np.array([params[n] for n in self.inputs]).T)
