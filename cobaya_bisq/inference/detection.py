"""Whether the data hold an acoustic feature at all, against a spectrum with no wiggles."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtri_exp

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.inference.posterior import Posterior, linked
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.physics.correlation import CorrelationMultipoles
from cobaya_bisq.physics.quadrature import RadialFunctions
from cobaya_bisq.physics.spectrum import fiducial_spectrum, without_wiggles
from cobaya_bisq.reduced_basis import orthonormalise

_FREE_DILATIONS = (1 / 1.15, 1 / 0.85)  # where flat weights leave no r_d to set the range
_ANY_DILATIONS = (0.6, 1.6)  # which take in separations in Mpc, and those converted twice
_FAR = 600.0  # Mpc/h, beyond the reach of any bin
_STEPS = (0.006, 0.04)  # between filters, in ln q and ln α_AP; each is far less than their widths
_CLEARLY_BETTER = 16.0  # in Δχ², which a search over all dilations does not reach by chance


class Detection(NamedTuple):
    """`significance`, in one-sided σ, allows for the search over the feature's position."""

    delta_chi2: float
    significance: float


def sharing_r_d(posterior: Posterior, prefix: str) -> list[Tracer]:
    """The tracers whose r_d is tied to this one's, and which so have one detection."""
    behind = {
        tracer: posterior.priors.sampled_behind([tracer.name("r_d")])
        for tracer in posterior.tracers.values()
    }
    return next(group for group in linked(behind) if posterior.tracers[prefix] in group)


class Detector:
    """A matched filter for the wiggles in the data of a tracer, and of any that share its r_d.

    The null is any mixture of smooth spectra and the broadband. The alternative adds wiggles of
    any positive height, anywhere in the prior of r_d and α_AP. The filters do not depend on the
    data, so the null distribution of the best one is known exactly.
    """

    def __init__(self, posterior: Posterior, prefix: str) -> None:
        tracers = sharing_r_d(posterior, prefix)
        self._observations = [
            observation.only(own)
            for observation in posterior.observations.values()
            if (own := [t.prefix for t in tracers if t.prefix in observation.measurements])
        ]
        priors = posterior.priors.restricted(n for t in tracers for n in t.default_priors)
        centre = {name: own[0] for name, own in priors.at(np.zeros((1, len(priors)))).items()}
        lead, horizon = tracers[0], fiducial_spectrum().r_drag
        r_d = priors.limits.get(lead.name("r_d"))
        self._q_range = _FREE_DILATIONS if r_d is None else (horizon / r_d[1], horizon / r_d[0])
        self._alpha_range = priors.limits.get(lead.name("alpha_ap"), (1.0, 1.0))

        self._typical, self._multipoles = {}, {}
        for tracer in tracers:
            # Tied tracers keep the ratios of their dilations.
            self._typical[tracer.prefix] = tracer.distortion(centre)._replace(
                amplitude=1.0,
                q=tracer.dilation(centre) / lead.dilation(centre),
                alpha_ap=tracer.value(centre, "alpha_ap") / lead.value(centre, "alpha_ap"),
            )
            low, high = posterior.likelihood_of(tracer.prefix).multipoles[tracer.prefix].power.reach
            self._multipoles[tracer.prefix] = CorrelationMultipoles(
                _with_and_without_wiggles(),
                posterior.observation_of(tracer.prefix).bins(tracer.prefix),
                smoothing=tracer.smoothing,
                reach=(min(low, 0.5), max(high, 1.9)),
                is_isotropic=not tracer.options.is_anisotropic,
            )
        smooth = []
        for tracer in tracers:
            changes = [{"q": 1.0}, {"q": 1.2}]
            changes += [{"q": 1.0, "extra_beta": 0.3}] * tracer.options.is_anisotropic
            smooth += [self._seen(tracer.prefix, **change)[0, 1] for change in changes]
        self._null = orthonormalise(smooth)
        self._grid = _grid(self._q_range, self._alpha_range, _STEPS)
        self._filters = self._filters_at(*self._grid)
        self._own = self._whitened(np.concatenate([each.values for each in self._observations]))

    def __call__(self) -> Detection:
        """The detection in the tracers' own data, at the best position between the filters too."""
        (q, alpha), heights = self._grid, self._filters @ self._own
        for zoom in (1, 1 / 4):
            best, steps = heights.argmax(), zoom * np.array(_STEPS)
            near = [
                np.clip(centre * np.exp([-step, step]), *limits)
                for centre, step, limits in zip(
                    (q[best], alpha[best]), steps, (self._q_range, self._alpha_range), strict=True
                )
            ]
            q, alpha = _grid(near[0], near[1], steps / 4)
            heights = self._filters_at(q, alpha) @ self._own
        delta_chi2 = float(heights.max().clip(0) ** 2)
        return Detection(delta_chi2, self.significance(delta_chi2))

    def delta_chi2(self, values: Array) -> Array:
        """What the best filter gains on a vector like the tracers' data, or on each row."""
        return (self._whitened(values) @ self._filters.T).max(axis=-1).clip(0) ** 2

    def significance(self, delta_chi2: float) -> float:
        return max(-float(ndtri_exp(self._log_chance_of(np.sqrt(delta_chi2)))), 0.0)

    def r_d_elsewhere(self) -> float | None:
        """The r_d of a feature outside the prior that fits clearly better than any inside it."""
        q, alpha = _grid(_ANY_DILATIONS, (1.0, 1.0), _STEPS)
        gains = (self._filters_at(q, alpha) @ self._own).clip(0) ** 2
        inside = (self._filters @ self._own).max().clip(0) ** 2
        is_outside = not self._q_range[0] <= q[gains.argmax()] <= self._q_range[1]
        if is_outside and gains.max() > 1.5 * inside + _CLEARLY_BETTER:
            return float(fiducial_spectrum().r_drag / q[gains.argmax()])
        return None

    def _seen(
        self, prefix: str, q: Batched, alpha_ap: Batched = 1.0, extra_beta: float = 0.0
    ) -> Array:
        """One tracer's whitened multipoles, (n, 2, n_data), with wiggles and without them."""
        typical = self._typical[prefix]
        distortion = typical._replace(
            q=np.atleast_1d(q * typical.q),
            alpha_ap=alpha_ap * typical.alpha_ap,
            beta=typical.beta + extra_beta,
        )
        theories = self._multipoles[prefix](distortion)
        flat = {prefix: theories.reshape(-1, theories.shape[-1])}
        rows = np.hstack([observation.observed(flat) for observation in self._observations])
        return self._whitened(rows).reshape(len(theories), 2, -1)

    def _filters_at(self, q: Array, alpha_ap: Array) -> Array:
        seen = np.sum([self._seen(prefix, q, alpha_ap) for prefix in self._typical], axis=0)
        wiggles = seen[:, 0] - seen[:, 1]
        wiggles -= wiggles @ self._null.T @ self._null
        return wiggles / np.linalg.norm(wiggles, axis=1, keepdims=True)

    def _whitened(self, values: Array) -> Array:
        ends = np.cumsum([len(each.values) for each in self._observations])
        parts = zip(self._observations, np.split(values, ends[:-1], axis=-1), strict=True)
        return np.concatenate([o.whiten(own) / np.sqrt(o.percival(1)) for o, own in parts], axis=-1)

    def _log_chance_of(self, height: float) -> float:
        """The log of the chance that noise lifts any filter above `height`.

        Each draw is made to lift one filter, and counts once over the number that it lifts (Owen,
        Maximov & Chertkov 2019, arXiv:1710.06965). That is as precise at 10σ as at 2σ.
        """
        rng, draws = np.random.default_rng(0), 2000
        chosen = self._filters[rng.integers(len(self._filters), size=draws)]
        noise = rng.standard_normal(chosen.shape)
        log_tail = log_ndtr(-height)
        lifted = -ndtri_exp(log_tail - rng.exponential(size=draws))
        noise += (lifted - np.sum(noise * chosen, axis=1))[:, None] * chosen
        counts = np.sum(noise @ self._filters.T >= height, axis=1).clip(1)
        return min(float(log_tail + np.log(len(self._filters) * np.mean(1 / counts))), 0.0)


def _grid(q_range: ArrayLike, alpha_range: ArrayLike, steps: ArrayLike) -> tuple[Array, Array]:
    """Each pair of q and α_AP, evenly spaced in their logarithms from end to end."""
    axes = [
        np.geomspace(low, high, 1 + int(np.ceil(np.log(high / low) / step)))
        for (low, high), step in zip(np.array([q_range, alpha_range]), np.array(steps), strict=True)
    ]
    q, alpha = np.meshgrid(*axes)
    return q.ravel(), alpha.ravel()


@cache
def _with_and_without_wiggles() -> RadialFunctions:
    spectra = fiducial_spectrum(), without_wiggles(fiducial_spectrum())
    return RadialFunctions.tabulate(lambda r: np.array([each.xi(r) for each in spectra]), 0, _FAR)
