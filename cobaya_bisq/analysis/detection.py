"""Whether the data hold an acoustic feature at all, against a spectrum with no wiggles."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from cobaya_bisq.arrays import Array
from cobaya_bisq.model.multipoles import MultipoleOperator
from cobaya_bisq.model.observation import Observation
from cobaya_bisq.model.posterior import Posterior
from cobaya_bisq.model.spectra import fiducial_spectrum, tabulated, without_wiggles
from cobaya_bisq.reduced_basis import orthonormalise

_FREE_DILATIONS = (1 / 1.15, 1 / 0.85)  # where flat weights leave no r_d to set the range


class Detection(NamedTuple):
    """`significance`, in one-sided σ, allows for the search over the feature's position."""

    delta_chi2: float
    significance: float


def is_detected(detection: Detection | None, without_feature: float, threshold: float) -> bool:
    """Whether to quote a ruler, given the share of a chain's draws that have no dip and peak."""
    return without_feature < 0.5 and (detection is None or detection.significance >= threshold)


class Detector:
    """A matched filter for the wiggles in one sample's data.

    The null is any mixture of smooth spectra and the broadband. The alternative adds wiggles of
    any positive height, anywhere in the prior of r_d and α_AP. The filters do not depend on the
    data, so the null distribution of the best one is known exactly.
    """

    def __init__(self, posterior: Posterior, prefix: str) -> None:
        joint = posterior.observation_of(prefix)
        measurement = joint.measurements[prefix]
        self._own = Observation(
            {prefix: measurement}, measurement.covariance, joint.powers, joint.n_mocks
        )
        sample, space = posterior.model.sample(prefix), posterior.space
        centre, limits = space.params(np.zeros(len(space))), space.limits()
        typical = sample.distortion(centre)._replace(amplitude=1.0)
        spectrum = fiducial_spectrum()
        operator = MultipoleOperator(
            tabulated(spectrum, without_wiggles(spectrum)), self._own.bins(prefix)
        )

        def seen(**changes: float) -> Array:
            theory = operator(typical._replace(**changes))
            return self._own.whiten(self._own.observed({prefix: theory})).T

        smooth = [seen()[1], seen(q=1.2 * typical.q)[1]]
        if sample.options.model == "anisotropic":
            smooth.append(seen(beta=typical.beta + 0.3)[1])
        null = orthonormalise(smooth)
        r_d = limits.get(sample.name("r_d"))
        low, high = _FREE_DILATIONS if r_d is None else spectrum.r_drag / np.array(r_d[::-1])
        grid = itertools.product(
            _evenly(low, high, 0.005), _evenly(*limits.get(sample.name("alpha_ap"), (1, 1)), 0.06)
        )
        wiggles = np.array([np.subtract(*seen(q=q, alpha_ap=alpha)) for q, alpha in grid])
        wiggles -= wiggles @ null.T @ null
        self._filters = wiggles / np.linalg.norm(wiggles, axis=1, keepdims=True)

    def __call__(self) -> Detection:
        """The detection in the sample's own data."""
        delta_chi2 = float(self.delta_chi2(self._own.values))
        return Detection(delta_chi2, self.significance(delta_chi2))

    def delta_chi2(self, values: Array) -> Array:
        """What the best wiggles gain on a vector like the sample's data, or on each row."""
        heights = (self._filters @ self._own.whiten(values.T)).max(axis=0)
        return heights.clip(0) ** 2 / self._own.percival(1)

    def significance(self, delta_chi2: float) -> float:
        return max(-float(ndtri_exp(self._log_chance_of(np.sqrt(delta_chi2)))), 0.0)

    def _log_chance_of(self, height: float) -> float:
        """The log of the chance that noise lifts any filter above `height`.

        Each draw is made to lift one filter, and counts once over the number that it lifts (Owen,
        Maximov & Chertkov 2019, arXiv:1710.06965). That is as precise at 10σ as at 2σ.
        """
        rng, draws = np.random.default_rng(0), 4000
        chosen = self._filters[rng.integers(len(self._filters), size=draws)]
        noise = rng.standard_normal(chosen.shape)
        log_tail = log_ndtr(-height)
        lifted = -ndtri_exp(log_tail - rng.exponential(size=draws))
        noise += (lifted - np.sum(noise * chosen, axis=1))[:, None] * chosen
        counts = np.sum(noise @ self._filters.T >= height, axis=1).clip(1)
        return min(float(log_tail + np.log(len(self._filters) * np.mean(1 / counts))), 0.0)


def _evenly(low: float, high: float, step: float) -> Array:
    return np.geomspace(low, high, 1 + int(np.ceil(np.log(high / low) / step)))
