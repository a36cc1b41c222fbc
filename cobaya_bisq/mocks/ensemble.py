"""Mocks of a user's own survey: its bins, window and covariance, with a truth that varies."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.observation import Observation, binnings
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.measurement import Measurement, Statistic
from cobaya_bisq.model.parameters import SCALES
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.physics.exact import Galaxies
from cobaya_bisq.physics.growth import quoted_sigma8
from cobaya_bisq.physics.spectrum import Spectrum, fiducial_spectrum, true_scales, without_wiggles

_SPREAD = 0.05  # of the true r_d and α_AP about the middle of their priors
_HEIGHT_AT = np.arange(30.0, 150.0)
_CANDIDATES = 200


class Realisation(NamedTuple):
    """What each likelihood measured, by its name, and the true values that are known.

    With a `covariance_seed`, each gets its own noisy estimate of a covariance from `n_mocks`.
    """

    values: dict[str, Array]
    truth: dict[str, float]
    covariance_seed: int | None = None
    name: str | int = ""  # its file or its index

    def measurements(self, survey: Mapping[str, Observation]) -> dict[str, Measurement]:
        rng, measurements = np.random.default_rng(self.covariance_seed), {}
        for name, observation in survey.items():
            covariance = observation.covariance
            if observation.n_mocks and self.covariance_seed is not None:
                from scipy.stats import wishart  # which takes longer than many fits

                dof = observation.n_mocks - 1
                covariance = wishart.rvs(dof, covariance / dof, random_state=rng)
            like = observation.measurement
            measurements[name] = like.of_mock(self.values[name], covariance)
        return measurements


def from_spectra(
    posterior: Posterior, spectra: list[Spectrum], seed: int, wiggles: bool = True
) -> list[Realisation]:
    """One realisation for each spectrum. Smearing, β and the like are drawn from their priors."""
    heights = {prefix: _height(posterior, prefix) for prefix in posterior.tracers}
    for prefix, tracer in posterior.tracers.items():
        if tracer.parents and not tracer.has("amplitude_ratio"):
            heights[prefix] = np.prod([heights[parent.prefix] for parent in tracer.parents]) ** 0.5
    factors = {n: np.linalg.cholesky(o.covariance) for n, o in posterior.observations.items()}
    realisations = []
    for index, spectrum in enumerate(spectra):
        rng = np.random.default_rng([seed, index])
        params = _true_parameters(posterior, rng)
        signals: dict[Statistic, Array] = {}
        truth: dict[str, float] = {}
        measured = spectrum if wiggles else without_wiggles(spectrum)
        for prefix, tracer in posterior.tracers.items():
            r_d = params.get(tracer.name("r_d")) or tracer.r_drag * (
                1 + _SPREAD * rng.uniform(-1, 1)
            )
            # The model's lengths are those of its reference cosmology, and this is another.
            stretch = spectrum.r_drag / tracer.r_drag
            galaxies = _galaxies(tracer, params, spectrum.r_drag / r_d, stretch)
            galaxies = galaxies._replace(amplitude=heights[prefix] / _norm(spectrum, stretch))
            signals |= _signals(posterior.observation_of(prefix), prefix, measured, galaxies)
            if wiggles:
                scales = np.array(true_scales(spectrum)) * r_d / spectrum.r_drag
                known = dict(zip(SCALES, scales.tolist(), strict=True))
                known |= {"r_d": r_d, "alpha_ap": params.get(tracer.name("alpha_ap"), 1.0)}
                if tracer.has("f_sigma8"):
                    known["f_sigma8"] = (
                        galaxies.beta * galaxies.amplitude**0.5 * quoted_sigma8(spectrum)
                    )
                truth |= {tracer.name(base): value for base, value in known.items()}
        values = {
            name: observation.placed(signals)
            + factors[name] @ rng.standard_normal(len(factors[name]))
            for name, observation in posterior.observations.items()
        }
        realisations.append(Realisation(values, truth, int(rng.integers(2**63)), index))
    return realisations


def _signals(
    observation: Observation, prefix: str, spectrum: Spectrum, galaxies: Galaxies
) -> dict[Statistic, Array]:
    return {
        key: observable.exact(spectrum, galaxies, points, window)
        for key, (observable, points, window) in binnings(observation.measurement, prefix).items()
    }


def _true_parameters(posterior: Posterior, rng: np.random.Generator) -> dict[str, float]:
    """A draw from the priors, with r_d and α_AP near the middle of theirs."""
    priors = posterior.priors
    sampled = priors.quantiles(rng.standard_normal((_CANDIDATES, len(priors))))
    geometry = [t.name(base) for t in posterior.tracers.values() for base in ("r_d", "alpha_ap")]
    for name in [name for name in priors.sampled if name in geometry]:
        low, high = priors.limits[name]
        middle = (low + high) / 2
        reach = min(_SPREAD * middle, high - middle)
        sampled[name] = middle + reach * rng.uniform(-1, 1, _CANDIDATES)
    params = priors.completed(sampled, _CANDIDATES)
    # The highest of the logarithms plus Gumbel noise is a draw weighted by the external priors.
    scores = priors.log_external(params, _CANDIDATES) + rng.gumbel(size=_CANDIDATES)
    if not np.isfinite(scores.max()):
        raise BisqError(
            "The external priors allow too little of the parameters' own for mocks to be drawn. "
            "Narrow those to the region that you mean."
        )
    return {name: float(values[scores.argmax()]) for name, values in params.items()}


def _galaxies(tracer: Tracer, params: Mapping[str, float], q: float, stretch: float) -> Galaxies:
    """At amplitude 1, and with smearing lengths that are `stretch` times the parameters'."""

    def value(base: str, otherwise: float = 0.0) -> float:
        return params[tracer.name(base)] if tracer.has(base) else otherwise

    shift, ap_shift = map(float, tracer.shifts(params))
    galaxies = Galaxies(
        beta=value("beta"),
        sigma_perp=stretch * value("sigma_perp", value("sigma")),
        sigma_par=stretch * value("sigma_par", value("sigma_perp", value("sigma"))),
        smoothing=tracer.smoothing,
        B_1=value("B_1"),
        B_v=value("B_v"),
        sigma_s=stretch * value("sigma_s") if tracer.has("sigma_s") else None,
        by_bin=tuple(np.exp(params[name]) for name in tracer.ratios) or (1.0,),
    )
    if tracer.parents:
        galaxies = Galaxies.crossed(*(_galaxies(p, params, q, stretch) for p in tracer.parents))
    if fiducial := tracer.options.fiducial:
        galaxies = galaxies._replace(omega_m=fiducial.Omega_m)
    return galaxies.dilated(q * np.exp(shift), value("alpha_ap", 1.0) * np.exp(ap_shift))


def _norm(spectrum: Spectrum, stretch: float = 1.0) -> float:
    return float(np.linalg.norm(_HEIGHT_AT**2 * spectrum.xi(stretch * _HEIGHT_AT)))


def _height(posterior: Posterior, prefix: str) -> float:
    """The `_norm` of the fiducial spectrum, when it is scaled to fit the user's data."""
    observation, tracer = posterior.observation_of(prefix).only([prefix]), posterior.tracers[prefix]
    best = posterior.part_of(prefix).best_fit
    galaxies = _galaxies(tracer, best, float(tracer.dilation(best)), 1.0)
    theory = _signals(observation, prefix, fiducial_spectrum(), galaxies)
    template = observation.whiten(observation.placed(theory))
    amplitude = template @ observation.whiten(observation.values) / (template @ template)
    if amplitude <= 0:
        raise BisqError("The data hold no signal from which to take the mocks' amplitude.")
    return float(amplitude) * _norm(fiducial_spectrum())
