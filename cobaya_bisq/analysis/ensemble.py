"""Mocks of a user's own survey: its bins, window and covariance, with a truth that varies."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from cobaya.model import Model
from scipy.stats import wishart

from cobaya_bisq.analysis.chain import samples_of
from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.measurement import read_mocks
from cobaya_bisq.mock import exact_multipoles, true_scales
from cobaya_bisq.model.observation import Observation
from cobaya_bisq.model.posterior import Posterior
from cobaya_bisq.model.sample import Sample
from cobaya_bisq.model.spectra import fiducial_spectrum, without_wiggles
from cobaya_bisq.scales import Scales
from cobaya_bisq.spectrum import Spectrum

_SPREAD = 0.05  # of the true r_d and α_AP about the middle of their priors
_HEIGHT_AT = np.arange(30.0, 150.0)


class Realisation(NamedTuple):
    """What each likelihood measured, by its name, and the true values that are known."""

    observations: dict[str, Observation]
    truth: dict[str, float]


def observations_of(model: Model) -> dict[str, Observation]:
    if not all(hasattr(each, "observation") for each in model.likelihood.values()):
        raise BisqError("Mocks can be made for XiLikelihood only. Remove the other likelihoods.")
    return {name: each.observation for name, each in model.likelihood.items()}


def from_files(
    model: Model, source: Any, truth: Mapping[str, float], **reading: Any
) -> list[Realisation]:
    """The user's own mocks, each to be fitted with the configured covariance."""
    (name, observation), *others = observations_of(model).items()
    if others or len(observation.measurements) > 1:
        raise BisqError("Mock files go with one sample. Calibrate each sample on its own.")
    (like,) = observation.measurements.values()
    rows = read_mocks(source, like, **reading)
    return [Realisation({name: observation.with_values(row)}, dict(truth)) for row in rows]


def from_spectra(
    model: Model, spectra: list[Spectrum], seed: int, wiggles: bool = True
) -> Iterator[Realisation]:
    """One realisation for each spectrum, with the user's covariance.

    Smearing, β and the like are drawn from their priors. Where the covariance is from `n_mocks`,
    each realisation gets its own noisy estimate of it, so that the corrections are tested too.
    """
    observations = observations_of(model)
    theories = dict.fromkeys(theory for theory, _ in samples_of(model))
    posteriors = [theory.posterior for theory in theories if theory.posterior is not None]
    heights = {p: _height(post, p) for post in posteriors for p in post.model.samples}
    for index, spectrum in enumerate(spectra):
        rng = np.random.default_rng([seed, index])
        measured = spectrum if wiggles else without_wiggles(spectrum)
        signals: dict[str, Array] = {}
        truth: dict[str, float] = {}
        for posterior in posteriors:
            drawn = posterior.space.params(rng.standard_normal(len(posterior.space)))
            for prefix, sample in posterior.model.samples.items():
                params = drawn | _geometry(posterior, sample, rng)
                # The model dilates its reference's sound horizon to r_d, and this is another's.
                stretch = spectrum.r_drag / sample.r_drag
                height = heights[prefix] / _norm(spectrum, stretch)
                plain = sample.distortion(params)
                distortion = plain._replace(
                    amplitude=height,
                    q=plain.q * stretch,
                    sigma_perp=plain.sigma_perp * stretch,
                    sigma_par=plain.sigma_par * stretch,
                )
                owner = posterior.observation_of(prefix)
                signals[prefix] = exact_multipoles(measured, owner.bins(prefix), distortion)
                if wiggles:
                    scales = Scales(*(np.array(true_scales(spectrum)) / stretch))
                    truth |= zip(sample.derived_names, sample.derived(params, scales), strict=True)
                    truth |= {name: params[name] for name in map(sample.name, ("r_d", "alpha_ap"))}
        noisy = {name: _measured(each, signals, rng) for name, each in observations.items()}
        yield Realisation(noisy, truth)


def _geometry(posterior: Posterior, sample: Sample, rng: np.random.Generator) -> dict[str, float]:
    """A true r_d and α_AP near the middle of what the priors allow."""
    limits = posterior.space.limits()
    free = {"r_d": sample.r_drag * (1 + _SPREAD * np.array([-1, 1])), "alpha_ap": (1, 1)}
    geometry = {}
    for base, otherwise in free.items():
        low, high = limits.get(sample.name(base), otherwise)
        middle = (low + high) / 2
        geometry[sample.name(base)] = middle + min(_SPREAD * middle, high - middle) * rng.uniform(
            -1, 1
        )
    return geometry


def _norm(spectrum: Spectrum, stretch: float = 1.0) -> float:
    return float(np.linalg.norm(_HEIGHT_AT**2 * spectrum.xi(stretch * _HEIGHT_AT)))


def _height(posterior: Posterior, prefix: str) -> float:
    """The `_norm` of the fiducial spectrum, when it is scaled to fit the user's data."""
    observation, sample = posterior.observation_of(prefix), posterior.model.sample(prefix)
    distortion = sample.distortion(posterior.peak.params)._replace(amplitude=1.0)
    theory = exact_multipoles(fiducial_spectrum(), observation.bins(prefix), distortion)
    template = observation.whiten(observation.observed({prefix: theory}))
    amplitude = template @ observation.whiten(observation.values) / (template @ template)
    if amplitude <= 0:
        raise BisqError("The data hold no signal from which to take the mocks' amplitude.")
    return float(amplitude) * _norm(fiducial_spectrum())


def _measured(
    observation: Observation, signals: Mapping[str, Array], rng: np.random.Generator
) -> Observation:
    noise = np.linalg.cholesky(observation.covariance) @ rng.standard_normal(
        len(observation.values)
    )
    covariance = None
    if observation.n_mocks:
        dof = observation.n_mocks - 1
        covariance = wishart.rvs(dof, observation.covariance / dof, random_state=rng)
    return observation.with_values(observation.observed(signals) + noise, covariance)
