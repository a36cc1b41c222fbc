"""Whether the data hold an acoustic feature at all, against a spectrum with no wiggles."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_ndtr, ndtri_exp

from cobaya_bisq.arrays import Array, Batched
from cobaya_bisq.inference.posterior import Posterior, linked
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.measurement import Statistic
from cobaya_bisq.physics.correlation import CorrelationMultipoles
from cobaya_bisq.physics.fourier import SpectrumMultipoles
from cobaya_bisq.physics.functions import LinearSpectra
from cobaya_bisq.physics.power import Multipoles
from cobaya_bisq.physics.spectrum import fiducial_spectrum, without_wiggles

_FREE_DILATIONS = (1 / 1.15, 1 / 0.85)  # where flat weights leave no r_d to set the range
_ANY_DILATIONS = (0.6, 1.6)  # which take in separations in Mpc, and those converted twice
_STEPS = (0.006, 0.04)  # between filters, in ln q and ln α_AP; each is far less than their widths
_CLEARLY_BETTER = 16.0  # in Δχ², which a search over all dilations does not reach by chance


class Detection(NamedTuple):
    """`significance`, in one-sided σ, allows for the search over the feature's position."""

    delta_chi2: float
    significance: float


def sharing_r_d(posterior: Posterior, prefix: str) -> list[Tracer]:
    """The tracers whose r_d is this one's or is tied to it, and which so have one detection."""
    behind = {
        tracer: {
            (tracer.geometry,),
            *tracer.unlinked(posterior.priors).sampled_behind([tracer.name("r_d")]),
        }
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
        self._observations = posterior.observations_of(tracers)
        centre = {n: v for t in tracers for n, v in t.unlinked(posterior.priors).centre.items()}
        lead = next(tracer for tracer in tracers if tracer.is_lead)
        priors, horizon = lead.unlinked(posterior.priors), fiducial_spectrum().r_drag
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
            self._multipoles[tracer.prefix] = wiggle_templates(posterior, tracer)
        self._null, self._shrinking = self._smooth_directions(tracers)
        self._grid = _grid(self._q_range, self._alpha_range, _STEPS)
        self._filters = self._filters_at(*self._grid)
        values = np.concatenate([each.values for each in self._observations])
        self._own = self._without_smooth(self._whitened(values))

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
        white = self._without_smooth(self._whitened(values))
        return (white @ self._filters.T).max(axis=-1).clip(0) ** 2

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

    def _smooth_directions(self, tracers: list[Tracer]) -> tuple[Array, Array]:
        """Orthonormal rows that smooth spectra span, and how much of each to take out of the data.

        What splines leave of a smooth P(k) is tiny, but it ripples at the BAO's own frequency, and
        a free amplitude would let it swallow the wiggles. So that amplitude has a Gaussian prior.
        """
        rows = []
        for tracer in tracers:
            changes = [{"q": 1.0}, {"q": 1.2}]
            changes += [{"q": 1.0, "extra_beta": 0.3}] * tracer.options.is_anisotropic
            smooth = np.array([self._seen(tracer.prefix, **change)[0, 1] for change in changes])
            rows.append(smooth * self._largest_amplitude(tracer.prefix))
        _, lengths, directions = np.linalg.svd(np.vstack(rows), full_matrices=False)
        return directions, 1 - 1 / np.hypot(1, lengths)

    def _largest_amplitude(self, prefix: str) -> float:
        """Far more than the data allow: from their whole length, noise and shot noise included."""
        typical, squares = self._typical[prefix], np.zeros(2)
        for observation in self._observations:
            for key in observation.statistics_of(prefix):
                rows, errors = observation.statistics[key], observation.measurement.errors
                both = np.array(
                    [observation.values[rows], self._multipoles[prefix][key](typical)[1]]
                )
                squares += np.sum((both / errors[rows]) ** 2, axis=1)
        has_power = any(key.observable == "pk" for key in self._multipoles[prefix])
        return (2 if has_power else 1e4) * float(np.sqrt(squares[0] / squares[1]))

    def _without_smooth(self, white: Array) -> Array:
        return white - (white @ self._null.T * self._shrinking) @ self._null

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
        theories = {key: own(distortion) for key, own in self._multipoles[prefix].items()}
        rows = np.concatenate([each.placed(theories) for each in self._observations], axis=-1)
        return self._whitened(rows.reshape(-1, rows.shape[-1])).reshape(rows.shape)

    def _filters_at(self, q: Array, alpha_ap: Array) -> Array:
        seen = np.sum([self._seen(prefix, q, alpha_ap) for prefix in self._typical], axis=0)
        wiggles = self._without_smooth(seen[:, 0] - seen[:, 1])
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


def wiggle_templates(posterior: Posterior, tracer: Tracer) -> dict[Statistic, Multipoles]:
    """The tracer's multipoles of the fiducial spectrum, and of that without wiggles."""
    observation, spectra = posterior.observation_of(tracer.prefix), _with_and_without_wiggles()
    low, high = posterior.likelihood_of(tracer.prefix).reach[tracer.prefix]
    settings: dict[str, Any] = {
        "smoothing": tracer.smoothing,
        "reach": (min(low, 0.5), max(high, 1.9)),
        "is_isotropic": not tracer.options.is_anisotropic,
    }
    found: dict[Statistic, Multipoles] = {}
    for key in observation.statistics_of(tracer.prefix):
        seen: Any = observation.bins(key), observation.measurement.windows.get(key)
        if key.observable == "pk":
            found[key] = SpectrumMultipoles(spectra, *seen, **settings)
        else:
            found[key] = CorrelationMultipoles(spectra.radial, *seen, **settings)
    return found


@cache
def _with_and_without_wiggles() -> LinearSpectra:
    return LinearSpectra([fiducial_spectrum(), without_wiggles(fiducial_spectrum())], np.eye(2))
