"""The figures of a BAO paper: the dilations, the feature itself, and the profile of χ²."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from cobaya_bisq.arrays import Array, Batched, batches
from cobaya_bisq.checks.detection import wiggle_templates
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.measurement import Measurement, Statistic
from cobaya_bisq.model.parameters import PARAMETERS
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.physics.power import Distortion, Multipoles
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.report.contours import Cloud, draw_contours, legend_lines
from cobaya_bisq.report.figures import Results, Series, multipole_panels, says_if_blinded, series_of
from cobaya_bisq.result.result import Result

# The model is a quadratic in β, which three values fix.
_BETA_NODES, _BETAS = np.array([0.0, 1.0, 2.0]), np.linspace(0, 2, 501)
_TO_POWERS = np.linalg.inv(np.vander(_BETA_NODES, increasing=True))
_SWEEPS = 4  # over samples that share a geometry, each fitted with the others held
DILATIONS = ("alpha_perp", "alpha_par")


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


@says_if_blinded
def dilation_figure(results: Results) -> Figure:
    """The 68% and 95% contours of α∥ and α⊥."""
    subject = "α∥ and α⊥, which need a quadrupole and `fiducial`,"
    every = series_of(
        results, subject, lambda s: s.tracer.is_lead and "alpha_par" in s.summary.constraints
    )
    figure = Figure(figsize=(6.4, 4.6), layout="constrained")
    axes = figure.subplots()
    clouds = []
    for series in every:
        columns = {base: series.tracer.name(base) for base in DILATIONS}
        samples = series.result.getdist(columns, columns)
        clouds.append(Cloud(samples, series.colour, series.label))
    draw_contours(axes, clouds, *DILATIONS)
    fiducial = axes.plot(1, 1, "k+", ms=10, label="fiducial")
    axes.set_xlabel(f"${PARAMETERS['alpha_perp'].latex}$")
    axes.set_ylabel(f"${PARAMETERS['alpha_par'].latex}$")
    handles = legend_lines(clouds) + fiducial
    figure.legend(handles=handles, frameon=False, loc="outside right upper", fontsize=9)
    return figure


@says_if_blinded
def feature_figure(results: Results) -> Figure:
    """For each sample and multipole, the data and the best fit with the smooth part taken out."""
    features = {s: acoustic_feature(s.result, s.tracer) for s in _with_wiggles(results)}
    measured = {series: feature.measurement for series, feature in features.items()}
    figure = Figure(layout="constrained")
    for (axes,), series, rows, observable in multipole_panels(figure, [2.7], measured):
        m, data, best = features[series]
        weight = (x := m.points.centre[rows]) ** observable.plotted_power
        axes.axhline(0, color="0.7", lw=0.8)
        axes.errorbar(x, weight * data[rows], weight * m.errors[rows], fmt="k.", lw=0.8)
        axes.plot(x, weight * best[rows], color=series.colour)
        axes.set(
            xlabel=observable.x_label, ylabel=observable.axis_label(m.points[rows], r"\Delta ")
        )
    return figure


@says_if_blinded
def profile_figure(results: Results) -> Figure:
    """Δχ² against α_iso with and without wiggles, or against r_d where there is no `fiducial`."""
    every = [series for series in _with_wiggles(results) if series.tracer.is_lead]
    has_alpha = all(series.tracer.options.fiducial for series in every)
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for series in every:
        r_d, wiggly, smooth = chi2_profile(series.result, series.tracer)
        x = series.tracer.horizon / r_d if has_alpha and series.tracer.horizon else r_d
        axes.plot(x, wiggly - wiggly.min(), color=series.colour, label=series.label)
        axes.plot(x, smooth - wiggly.min(), "--", color=series.colour)
    axes.plot([], [], "k--", label="no wiggles")
    axes.set_ylim(bottom=0)
    top = axes.get_ylim()[1] ** 0.5
    levels = range(1 + int(top) // 4, int(top) + 1, 1 + int(top) // 10)
    axes.secondary_yaxis("right").set_yticks([n**2 for n in levels], [f"{n}²" for n in levels])
    axes.margins(x=0)
    unit = r" [$h^{-1}$Mpc]" * (not has_alpha)
    names = dict.fromkeys(series.tracer.alpha if has_alpha else "r_d" for series in every)
    axes.set_xlabel(" or ".join(f"${PARAMETERS[name].latex}$" for name in names) + unit)
    axes.set_ylabel(r"$\Delta\chi^2$")
    figure.legend(frameon=False, loc="outside right upper", fontsize=9)
    return figure


def _with_wiggles(results: Results) -> list[Series]:
    """Those whose model describes the data, with a feature or without one."""
    return series_of(
        results, "feature", lambda s: s.has_data and s.has_curves and s.tracer.has("r_d")
    )
