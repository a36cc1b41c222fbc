"""The acoustic feature against a spectrum without one: its curve, and the profile of χ²."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array, Batched, batches
from cobaya_bisq.checks.detection import wiggle_templates
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.measurement import Measurement, Statistic
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.physics.power import Distortion, Multipoles
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.result.result import Result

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


class _Spectrum(NamedTuple):
    """A sum of functions, whose dilation is `stretch` times the tracer's."""

    multipoles: Mapping[Statistic, Multipoles]
    coefficients: Array
    stretch: float = 1.0

    def powers(self, distortion: Distortion) -> dict[Statistic, Array]:
        distortion = distortion._replace(q=self.stretch * distortion.q)
        return {
            key: self.coefficients @ table.power(distortion)
            for key, table in self.multipoles.items()
        }

    def seen(self, distortion: Distortion, observation: Observation) -> Array:
        powers = self.powers(distortion)
        return observation.placed(
            {k: powers[k] @ table.projection for k, table in self.multipoles.items()}
        )


class _BestFit:
    """A tracer at its posterior's peak: its own shape, and the fiducial one in two forms."""

    def __init__(self, result: Result, tracer: Tracer) -> None:
        posterior = result.configuration.posterior.uncompressed.part_of(tracer.prefix)
        term, self.params = posterior.term_of(tracer.prefix), posterior.best_fit
        self.tracer, self.observation = tracer, posterior.observation_of(tracer.prefix)
        state = term.best_state(self.params)
        self.fitted = _Spectrum(
            {key: table for key, table in term.multipoles.items() if key.sample == tracer.prefix},
            term.coefficients(self.params, state)[tracer.shape.prefix],
        )
        templates, stretch = (
            wiggle_templates(posterior, tracer),
            fiducial_spectrum().r_drag / tracer.r_drag,
        )
        self.wiggly, self.smooth = (_Spectrum(templates, row, stretch) for row in np.eye(2))

    def distortion(self, **changes: Batched) -> Distortion:
        named = {self.tracer.name(base): value for base, value in changes.items()}
        return self.tracer.distortion(self.params | named)


def acoustic_feature(result: Result, tracer: Tracer) -> Feature:
    """The smooth curve is the fit's broadband, plus the spectrum without wiggles, plus whatever
    usual broadband terms make of the shape's departure from the fiducial one."""
    fit = _BestFit(result, tracer)
    observation = fit.observation.only([tracer.prefix])
    theory, wiggly, smooth = (
        spectrum.seen(fit.distortion(), observation)
        for spectrum in (fit.fitted, fit.wiggly, fit.smooth)
    )
    usual = Observation(observation.measurement)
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
    observations = posterior.observations_of([fit.tracer for fit in fits])
    data = np.concatenate([o.whiten(o.values) for o in observations])
    limits, best = tracer.free_priors(posterior.priors).limits, fits[0].params
    low, high = limits[tracer.name("r_d")]
    width = np.std(result.draws(500)[tracer.name("r_d")])
    near = best[tracer.name("r_d")] + width * np.linspace(-4, 4, 17)
    r_d = np.unique(np.r_[np.linspace(low, high, 41), near.clip(low, high)])
    alpha_range = (float(tracer.value(best, "alpha_ap")),) * 2
    if posterior.measures_alpha_ap(tracer):
        alpha_range = limits[tracer.name("alpha_ap")]

    def least(spectra: list[_Spectrum], zooms: int) -> Array:
        responses = {
            key: np.hstack([o.whiten(o.placed({key: table.projection})) for o in observations])
            for spectrum in spectra
            for key, table in spectrum.multipoles.items()
        }

        def chi2(r_d: Array, alpha_ap: Array) -> Array:
            terms = []
            for fit, spectrum in zip(fits, spectra, strict=True):
                is_free = bool(posterior.priors.sampled_dependencies(fit.tracer.name("beta")))
                betas = _BETA_NODES if is_free else np.full(1, fit.tracer.value(fit.params, "beta"))
                moved = fit.distortion(r_d=r_d[:, None], alpha_ap=alpha_ap[:, None], beta=betas)
                parts = [
                    np.tensordot(power, responses[k], 1)
                    for k, power in spectrum.powers(moved).items()
                ]
                terms.append(_TO_POWERS @ sum(parts) if is_free else np.sum(parts, axis=0))
            return _least_chi2(data, terms)

        return _over_alpha_ap(chi2, r_d, alpha_range, zooms)

    return Profile(
        r_d, least([f.fitted for f in fits], zooms=3), least([f.smooth for f in fits], zooms=1)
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
        pieces = [
            chi2(*(axis[rows] for axis in points)) for rows in batches(np.arange(alphas.size))
        ]
        values = np.concatenate(pieces).reshape(alphas.shape)
        least, step = np.minimum(least, values.min(axis=1)), step / 3
        best = np.take_along_axis(alphas, values.argmin(axis=1, keepdims=True), axis=1)
        alphas = (best + step * np.arange(-2, 3)).clip(*ends)
    return least


def _least_chi2(data: Array, terms: list[Array]) -> Array:
    """Over each tracer's β and positive amplitude. Its `terms` (n, power, data) are powers of β."""
    models = [np.zeros(term[:, 0].shape) for term in terms]
    for _ in range(_SWEEPS if len(terms) > 1 else 1):
        for index, term in enumerate(terms):
            rest = data - sum(models) + models[index]
            powers = np.vander(_BETAS, term.shape[1], increasing=True)
            overlap = (np.vecdot(term, rest[:, None]) @ powers.T).clip(0)
            norm = np.sum(powers @ (term @ term.mT) * powers, axis=-1)
            rows, best = np.arange(len(term)), (overlap**2 / norm).argmax(axis=1)
            amplitude = overlap[rows, best] / norm[rows, best]
            models[index] = np.einsum("n,np,npd->nd", amplitude, powers[best], term)
    return np.sum((data - sum(models)) ** 2, axis=1)
