"""Whether the data hold an acoustic feature at all, against a spectrum with no wiggles."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.physics.correlation import CorrelationMultipoles
from cobaya_bisq.physics.quadrature import RadialFunctions
from cobaya_bisq.physics.spectrum import fiducial_spectrum, without_wiggles
from cobaya_bisq.reduced_basis import orthonormalise

_FREE_DILATIONS = (1 / 1.15, 1 / 0.85)  # where flat weights leave no r_d to set the range
_FAR = 600.0  # Mpc/h, beyond the reach of any bin


class Detection(NamedTuple):
    """`significance`, in one-sided σ, allows for the search over the feature's position."""

    delta_chi2: float
    significance: float


def is_detected(detection: Detection | None, without_feature: float, threshold: float) -> bool:
    """Whether to quote a ruler, given the share of a chain's draws that have no dip and peak."""
    return without_feature < 0.5 and (detection is None or detection.significance >= threshold)


class Detector:
    """A matched filter for the wiggles in one tracer's data.

    The null is any mixture of smooth spectra and the broadband. The alternative adds wiggles of
    any positive height, anywhere in the prior of r_d and α_AP. The filters do not depend on the
    data, so the null distribution of the best one is known exactly.
    """

    def __init__(self, posterior: Posterior, prefix: str) -> None:
        self._own = posterior.observation_of(prefix).alone(prefix)
        tracer = posterior.tracers[prefix]
        priors = posterior.priors.restricted(tracer.default_priors)
        centre = {name: own[0] for name, own in priors.at(np.zeros((1, len(priors)))).items()}
        typical = tracer.distortion(centre)._replace(amplitude=1.0)
        spectrum = fiducial_spectrum()
        multipoles = CorrelationMultipoles(
            _with_and_without_wiggles(),
            self._own.bins(prefix),
            smoothing=tracer.smoothing,
            reach=posterior.likelihood_of(prefix).multipoles[prefix].power.reach,
        )

        def seen(**changes: Batched) -> Array:
            """The whitened multipoles with wiggles and without them."""
            theories = multipoles(typical._replace(**changes))
            rows = self._own.observed({prefix: theories.reshape(-1, theories.shape[-1])})
            return self._own.whiten(rows).reshape(*theories.shape[:-1], -1).swapaxes(0, -2)

        smooth = [seen()[1], seen(q=1.2 * typical.q)[1]]
        if tracer.options.is_anisotropic:
            smooth.append(seen(beta=typical.beta + 0.3)[1])
        null = orthonormalise(smooth)
        r_d = priors.limits.get(tracer.name("r_d"))
        low, high = _FREE_DILATIONS if r_d is None else spectrum.r_drag / np.array(r_d[::-1])
        alpha_ap = _evenly(*priors.limits.get(tracer.name("alpha_ap"), (1, 1)), 0.06)
        wiggles = np.vstack(
            [np.subtract(*seen(q=_evenly(low, high, 0.005), alpha_ap=alpha)) for alpha in alpha_ap]
        )
        wiggles -= wiggles @ null.T @ null
        self._filters = wiggles / np.linalg.norm(wiggles, axis=1, keepdims=True)

    def __call__(self) -> Detection:
        """The detection in the tracer's own data."""
        delta_chi2 = float(self.delta_chi2(self._own.values))
        return Detection(delta_chi2, self.significance(delta_chi2))

    def delta_chi2(self, values: Array) -> Array:
        """What the best wiggles gain on a vector like the tracer's data, or on each row."""
        heights = (self._own.whiten(values) @ self._filters.T).max(axis=-1)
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


@cache
def _with_and_without_wiggles() -> RadialFunctions:
    spectra = fiducial_spectrum(), without_wiggles(fiducial_spectrum())
    return RadialFunctions.tabulate(lambda r: np.array([each.xi(r) for each in spectra]), 0, _FAR)
