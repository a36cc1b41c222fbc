"""The acoustic feature against a spectrum without one: its curve, and the profile of χ²."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from cobaya_bisq.arrays import Array, Batched, batches
from cobaya_bisq.inference.detection import wiggle_templates
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.measurement import Measurement, Statistic
from cobaya_bisq.physics.power import Distortion, Multipoles
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.summary import measures_alpha_ap

# The model is a quadratic in β, which three values fix.
_BETA_NODES, _BETAS = np.array([0.0, 1.0, 2.0]), np.linspace(0, 2, 501)
_TO_POWERS = np.linalg.inv(np.vander(_BETA_NODES, increasing=True))
_SWEEPS = 4  # over samples that share a geometry, each fitted with the others held


class Feature(NamedTuple):
    """The data and the best fit, both less the same smooth curve."""

    measurement: Measurement
    data: Array
    best: Array


class Profile(NamedTuple):
    """The least χ² of the data at each r_d, with the fit's own shape and with no wiggles.

    α_AP, β, the amplitude and the broadband are free. The smearing and the shape are held at the
    best fit, so no prior adds to either curve.
    """

    r_d: Array
    with_wiggles: Array
    without_wiggles: Array


class _BestFit:
    """A tracer at its posterior's peak."""

    def __init__(self, result: Result, tracer: Tracer) -> None:
        posterior = result.configuration.posterior.part_of(tracer.prefix).uncompressed
        likelihood, self.params = posterior.likelihood_of(tracer.prefix), posterior.best_fit
        self.tracer, self.observation = tracer, posterior.observation_of(tracer.prefix)
        state = likelihood.best_state(self.params)
        self._coefficients = likelihood.coefficients(self.params, state)[tracer.shape.prefix]
        keys = self.observation.statistics_of(tracer.prefix)
        self._multipoles = {key: likelihood.multipoles[key] for key in keys}
        self._templates = wiggle_templates(posterior, tracer)

    def own_shape(self, observation: Observation, **changes: Batched) -> Array:
        return _seen(observation, self._multipoles, self._distortion(changes), self._coefficients)

    def fiducial(self, observation: Observation, has_wiggles: bool, **changes: Batched) -> Array:
        distortion = self._distortion(changes)
        q = distortion.q * fiducial_spectrum().r_drag / self.tracer.r_drag
        shares = np.array([has_wiggles, not has_wiggles], float)
        return _seen(observation, self._templates, distortion._replace(q=q), shares)

    def _distortion(self, changes: Mapping[str, Batched]) -> Distortion:
        named = {self.tracer.name(base): own for base, own in changes.items()}
        return self.tracer.distortion(self.params | named)


def _seen(
    observation: Observation,
    multipoles: Mapping[Statistic, Multipoles],
    distortion: Distortion,
    coefficients: Array,
) -> Array:
    return observation.placed(
        {
            key: coefficients @ own.power(distortion) @ own.projection
            for key, own in multipoles.items()
        }
    )


def acoustic_feature(result: Result, tracer: Tracer) -> Feature:
    """The smooth curve is the fit's broadband, plus the spectrum without wiggles, plus whatever
    usual broadband terms make of the shape's departure from the fiducial one."""
    fit = _BestFit(result, tracer)
    observation = fit.observation.only([tracer.prefix])
    usual, theory = Observation(observation.measurement), fit.own_shape(observation)
    wiggly, smooth = (fit.fiducial(observation, has_wiggles) for has_wiggles in (True, False))
    white = usual.whiten(wiggly)
    height = white @ usual.whiten(theory) / (white @ white)
    smooth = height * smooth + usual.best_broadband(theory - height * wiggly)
    broadband = observation.best_broadband(observation.values - theory)
    return Feature(
        observation.measurement, observation.values - broadband - smooth, theory - smooth
    )


def chi2_profile(result: Result, tracer: Tracer) -> Profile:
    """Of a tracer and those that share its geometry, over the prior of r_d."""
    posterior = result.configuration.posterior
    fits = [
        _BestFit(result, t) for t in posterior.tracers.values() if t.geometry == tracer.geometry
    ]
    prefixes = [fit.tracer.prefix for fit in fits]
    observations = [
        each.only(own)
        for each in dict.fromkeys(fit.observation for fit in fits)
        if (own := [prefix for prefix in each.prefixes if prefix in prefixes])
    ]
    whitening = block_diag(*(each.whiten(np.eye(len(each.values))) for each in observations))
    data = np.concatenate([each.values for each in observations]) @ whitening
    limits, best = tracer.unlinked(posterior.priors).limits, fits[0].params
    low, high = limits[tracer.name("r_d")]
    width = np.std(result.draws(500)[0][tracer.name("r_d")])
    near = best[tracer.name("r_d")] + width * np.linspace(-4, 4, 17)
    r_d = np.unique(np.r_[np.linspace(low, high, 41), near.clip(low, high)])
    alpha_range = (float(tracer.value(best, "alpha_ap")),) * 2
    if measures_alpha_ap(result.configuration, tracer):
        alpha_range = limits[tracer.name("alpha_ap")]

    def chi2(model: Callable[..., Array], r_d: Array, alpha_ap: Array) -> Array:
        terms = []
        for fit in fits:
            is_free = bool(posterior.priors.sampled_behind([fit.tracer.name("beta")]))
            betas = _BETA_NODES if is_free else np.full(1, fit.tracer.value(fit.params, "beta"))
            changes = {"r_d": r_d[:, None], "alpha_ap": alpha_ap[:, None], "beta": betas}
            parts = [
                model(fit, each, **changes)
                if fit.tracer.prefix in each.prefixes
                else np.zeros((len(r_d), len(betas), len(each.values)))
                for each in observations
            ]
            white = np.concatenate(parts, axis=-1) @ whitening
            terms.append(_TO_POWERS @ white if is_free else white)
        return _least_chi2(data, terms)

    smooth = partial(_BestFit.fiducial, has_wiggles=False)
    return Profile(
        r_d,
        _over_alpha_ap(partial(chi2, _BestFit.own_shape), r_d, alpha_range, zooms=3),
        _over_alpha_ap(partial(chi2, smooth), r_d, alpha_range, zooms=1),
    )


def _over_alpha_ap(
    chi2: Callable[[Array, Array], Array], r_d: Array, ends: tuple[float, float], zooms: int
) -> Array:
    """The least χ² at each r_d, on a grid in α_AP and then on finer ones about its best point."""
    is_free = ends[0] < ends[1]
    alphas = np.tile(np.linspace(*ends, 13 if is_free else 1), (len(r_d), 1))
    step, least = np.ptp(ends) / 12, np.full(len(r_d), np.inf)
    for _ in range(1 + zooms * is_free):
        points = np.repeat(r_d, alphas.shape[1]), alphas.ravel()
        found = [chi2(*(own[rows] for own in points)) for rows in batches(np.arange(alphas.size))]
        values = np.concatenate(found).reshape(alphas.shape)
        least, step = np.minimum(least, values.min(axis=1)), step / 3
        best = np.take_along_axis(alphas, values.argmin(axis=1, keepdims=True), axis=1)
        alphas = (best + step * np.arange(-2, 3)).clip(*ends)
    return least


def _least_chi2(data: Array, terms: list[Array]) -> Array:
    """Over each tracer's β and positive amplitude. Its `terms` (n, power, data) are powers of β."""
    models = [np.zeros(own[:, 0].shape) for own in terms]
    for _ in range(_SWEEPS if len(terms) > 1 else 1):
        for index, own in enumerate(terms):
            rest = data - sum(models) + models[index]
            powers = np.vander(_BETAS, own.shape[1], increasing=True)
            overlap = (np.vecdot(own, rest[:, None]) @ powers.T).clip(0)
            norm = np.sum(powers @ (own @ own.mT) * powers, axis=-1)
            rows, best = np.arange(len(own)), (overlap**2 / norm).argmax(axis=1)
            amplitude = overlap[rows, best] / norm[rows, best]
            models[index] = np.einsum("n,np,npd->nd", amplitude, powers[best], own)
    return np.sum((data - sum(models)) ** 2, axis=1)
