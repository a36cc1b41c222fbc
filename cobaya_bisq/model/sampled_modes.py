"""Coordinates in which a sampler can walk through the weights."""

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.model.fit import Fit
from cobaya_bisq.model.marginal import Conditional
from cobaya_bisq.model.peak import Peak
from cobaya_bisq.model.sample import Params


class SampledModes:
    """At the peak, the prior's modes rotated so that the data measure them independently.

    Elsewhere they are carried along with the weights' conditional. Left in place they would trade
    against the amplitude along a thin curved ridge, which costs a chain thirty times the steps.
    Their declared prior stays a unit normal, so the log-likelihood takes on the ratio of the true
    prior to it, which is 1 at the peak. The posterior is exact whatever the map.
    """

    def __init__(self, fit: Fit, peak: Peak) -> None:
        self._fit = fit
        design = np.vstack(fit.designs(peak.params))
        axes = np.linalg.svd(design[:, :-1])[2]
        # LAPACK builds differ in these signs, and a stored chain must not notice.
        rotation = axes.T * np.copysign(1, axes.sum(axis=1))
        conditional = Conditional(design)
        mean = conditional.mean()[:-1]
        self._log_volume = conditional.log_volume
        self._to_noise = np.vstack([conditional.root @ np.c_[rotation, -mean], design[0] * 0])
        widths = (1 + np.sum((design[:, :-1] @ rotation) ** 2, axis=0)) ** -0.5
        self.starts = list(zip(mean @ rotation, widths, strict=True))

    def __call__(self, params: Params, modes: Array) -> tuple[list[float], Array]:
        """The log-likelihoods and the state, for the sampled `modes` followed by a 1."""
        designs = self._fit.designs(params)
        conditional = Conditional(np.concatenate(designs))
        state = conditional.shifted(self._to_noise.dot(modes))
        log_ratio = 0.5 * float(modes.dot(modes) - state.dot(state))
        log_ratio += conditional.log_volume - self._log_volume
        return self._fit.given(designs, state, log_ratio, params), state
