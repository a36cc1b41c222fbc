"""The errors that a survey can expect: a fit of its noise-free mock."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from cobaya_bisq.analysis.moments import Exported, Moments
from cobaya_bisq.arrays import differences
from cobaya_bisq.checks.linear import spanned, stepped
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.observation import distances_in
from cobaya_bisq.mocks.survey import Survey, crossed, make_mock
from cobaya_bisq.model.options import prefixed
from cobaya_bisq.model.parameters import positive_normal
from cobaya_bisq.observables import OBSERVABLES, USUAL
from cobaya_bisq.physics.background import Background, growth
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.reduced_basis.algebra import Metric
from cobaya_bisq.result.findings import Summary
from cobaya_bisq.result.result import Result, fit
from cobaya_bisq.result.tables import Table

if TYPE_CHECKING:
    from pandas import DataFrame

Bins = Sequence[Mapping[str, Any]] | Mapping[str, Mapping[str, Any]]

_OF_MOCK = (
    *("volume", "density", "area", "angular_density", "z_width", "bias", "z", "observable"),
    *("reconstruction", "smoothing", "sigma_perp", "sigma_par"),
    *("ells", "mu_edges", "s_range", "k_range", "theta_range"),
)
_DISTANCES = ("DV_over_rd", "DM_over_rd", "DH_over_rd", "alpha_ap", "DV_over_rlp", "DM_over_rlp")
_QUANTITIES = (*_DISTANCES, "f_sigma8")
_K = np.arange(0.5, 2000) * 0.001  # h/Mpc


class Forecast(NamedTuple):
    """`errors` are half of each 68% interval over its median. `correlation` is that of D_M and D_H.

    A survey that cannot expect a detection has no errors, and its `result` says why.
    """

    errors: dict[str, float]
    correlation: float | None
    significance: float
    result: Result

    def __repr__(self) -> str:
        lines = [f"Expected detection: {self.significance:.1f}σ", *self.result.problems]
        lines += self.result.configuration.remarks
        lines += [f"{name:12} {error:.2%}" for name, error in self.errors.items()]
        if self.correlation is not None:
            lines.append(f"The correlation of D_M and D_H is {self.correlation:+.2f}.")
        return "\n".join(lines)


class SurveyForecast(NamedTuple):
    """`bins` holds each one's own forecast, with the shape that they share.

    Attributes:
        covariance: that of the detected bins' distances over r_d, by z and quantity.
        cosmology: the errors from those distances alone, in "lcdm" and in "w0wa". They are not
            fractions. A model that the bins cannot measure is left out. With a `spectrum` that
            is a cosmology, they are those of the "fit" itself.
        common_error: the fraction by which the shape moves every "r_d" and every "r_lp" alike.
    """

    bins: dict[str, Forecast]
    covariance: "DataFrame"
    cosmology: dict[str, dict[str, float]]
    common_error: dict[str, float]
    result: Result

    def __repr__(self) -> str:
        every, summaries = self.bins.values(), self.result.summaries.values()
        body = {
            "z": [f"{summary.tracer.z:g}" for summary in summaries],
            "detection [σ]": [f"{each.significance:.1f}" for each in every],
        }
        for name in [name for name in _QUANTITIES if any(name in each.errors for each in every)]:
            body[name] = [f"{e.errors[name]:.2%}" if name in e.errors else "–" for e in every]
        lines = [*self.result.problems, *Table([*self.bins], body).lines]
        lines += self.result.configuration.remarks
        common = [f"{error:.2%} in {name}" for name, error in self.common_error.items()]
        lines += [f"The shape's error is common to the bins: {', '.join(common)}."] * bool(common)
        for model, errors in self.cosmology.items():
            lines.append(f"{model}: " + ", ".join(f"σ({n}) = {e:.2g}" for n, e in errors.items()))
        return "\n".join(lines)


@overload
def forecast(bins: None = None, **options: Any) -> Forecast: ...
@overload
def forecast(bins: Bins, **options: Any) -> SurveyForecast: ...
def forecast(bins: Bins | None = None, **options: Any) -> Forecast | SurveyForecast:
    """Of one redshift bin, or of a survey's `bins`: a list of mappings, or one of them by name.

    A bin has a `volume` in (Gpc/h)³, a number `density` in (h/Mpc)³, a `bias` and a `z`. It may
    have a `reconstruction`, `smoothing`, `observable`, `sigma_perp` and `sigma_par`, and any option
    of a sample in `fit`. Those beside `bins` apply to all, and may be any option of `fit`.
    With `observable: w` it has an `area`, an `angular_density` and a `z_width` in place of the
    first two. A bin may also be the `cross` of two others in one volume.
    """
    params, options = options.pop("params", {}), {"name": "forecast"} | options
    if bins is None:
        _, sample, priors = _sample_of(options)
        result = fit(params=priors | params, **sample)
        return _of_sample(result, *result.summaries.values())

    named = _named(bins)
    common = {name: options.pop(name) for name in [*options] if name in _OF_MOCK}
    samples, priors, surveys = {}, {}, {}
    crosses = {name: given["cross"] for name, given in named.items() if "cross" in given}
    for number, (name, given) in enumerate(p for p in named.items() if p[0] not in crosses):
        try:
            surveys[name], sample, own = _sample_of({**common, **given})
        except BisqError as error:
            raise BisqError(f"{name}: {error}") from None
        # Bins that differ only in volume have the same mock, which would pass for the same data.
        sample["data"] = replace(sample["data"], values=sample["data"].values * (1 + 1e-5 * number))
        samples[name] = {key: sample[key] for key in sample if key in given or key not in options}
        priors |= {prefixed(name, base): prior for base, prior in own.items()}
    angular = [s for s in surveys.values() if not OBSERVABLES[s.observable].has_multipoles]
    for a, b in itertools.combinations(angular, 2):
        if abs(a.z - b.z) < 1.5 * np.hypot(a.z_width, b.z_width):  # their noise correlates by 0.1
            raise BisqError(f"The n(z) at {a.z:g} and {b.z:g} overlap. Make one bin of them.")
    for name, pair in crosses.items():
        if len({*pair} & surveys.keys()) != 2:
            raise BisqError(f"The `cross` of {name} must name two of: {', '.join(surveys)}.")
        samples[name] = {k: v for k, v in samples[pair[0]].items() if k != "bias"} | {**named[name]}
    if crosses:
        options["data"] = crossed(surveys, crosses)
        samples = {n: {k: s[k] for k in s if k != "data"} for n, s in samples.items()}
    options.setdefault("independent", True)
    return _of_survey(fit(samples=samples, params=priors | params, **options))


def _named(bins: Any) -> Mapping[str, Mapping[str, Any]]:
    named = {f"bin{n}": b for n, b in enumerate(bins, 1)} if isinstance(bins, Sequence) else bins
    entries = named.values() if isinstance(named, Mapping) else ()
    if not entries or not all(isinstance(given, Mapping) for given in entries):
        raise BisqError("`bins` must be a list of {volume: ..., density: ..., bias: ..., z: ...}.")
    for name in [name for name in named if not str(name).isidentifier()]:
        raise BisqError(f"The bin {name} needs a name of letters, digits and _.")
    return named


def _sample_of(given: Mapping[str, Any]) -> tuple[Survey, dict[str, Any], dict[str, Any]]:
    """One bin's mock survey, the options of its fit, and the priors of its smearing."""
    observable = OBSERVABLES.get(given.get("observable", ""), USUAL)
    required = (*observable.mock_extent, "bias", "z")
    if missing := [name for name in required if given.get(name) is None]:
        raise BisqError(f"A forecast needs {', '.join(required)}, and `{missing[0]}` is missing.")
    ranges = {o.range_option: o.usual_range for o in OBSERVABLES.values()}
    usual: dict[str, Any] = {"noise": False}
    usual["reconstruction"] = "recsym" if observable.has_multipoles else "none"
    usual |= {name: value for name, value in ranges.items() if name in Survey.model_fields}
    survey = Survey.parse(usual | {name: given[name] for name in given if name in _OF_MOCK})
    if survey.density > 1 or survey.volume > 1e4:
        raise BisqError(
            "Give `volume` in (Gpc/h)³, such as 5, and `density` in (h/Mpc)³, such as 3e-4."
        )
    across, along = _smearing(survey)
    survey = survey.model_copy(update={"sigma_perp": across, "sigma_par": along})

    reference = fiducial_spectrum()
    fiducial = {name: reference.parameters[name] for name in ("Omega_m", "h")}
    sample: dict[str, Any] = {"reconstruction": survey.reconstruction, "z_eff": survey.z}
    sample["fiducial"] = fiducial | {"r_drag": reference.r_drag / fiducial["h"]}
    by_kind = {"reciso": {"smoothing": survey.smoothing}, "none": {"bias": survey.bias}}
    sample |= by_kind.get(survey.reconstruction, {}) | {"data": make_mock(survey).measurement}
    centres = {"sigma_perp": (across, 1.0), "sigma_par": (along, 2.0)}
    if not observable.has_multipoles:
        del centres["sigma_par"]
    elif distances_in(sample["data"], "") == {"DV"}:
        centres = {"sigma": (np.sqrt((2 * across**2 + along**2) / 3), 1.5)}
    priors = {
        name: {"prior": positive_normal(float(centre), width)}
        for name, (centre, width) in centres.items()
    }
    return survey, sample | {name: given[name] for name in given if name not in _OF_MOCK}, priors


def _of_sample(result: Result, summary: Summary) -> Forecast:
    assert summary.detection is not None
    quoted = {
        name: summary.constraints[name] for name in _QUANTITIES if name in summary.constraints
    }
    errors = {name: value.width / value.median for name, value in quoted.items()}
    return Forecast(errors, summary.correlation, summary.detection.significance, result)


def _of_survey(result: Result) -> SurveyForecast:
    from pandas import DataFrame, MultiIndex

    bins = {name: _of_sample(result, summary) for name, summary in result.summaries.items()}
    measured = [
        Exported(result, summary.tracer)
        for summary in result.summaries.values()
        if summary.tracer.is_lead and f"{summary.tracer.distance}_over_rd" in summary.constraints
        if not summary.tracer.has_cosmology
    ]
    covariance, cosmology = DataFrame(), {}
    if measured:
        moments = Moments.of(measured)
        index = MultiIndex.from_tuples(
            [(z, name.replace("_rs", "_rd")) for z, name in moments.quantities],
            names=["z", "quantity"],
        )
        covariance, cosmology = DataFrame(moments.covariance, index, index), _expansion(moments)
    if result.cosmology:
        cosmology["fit"] = {name: c.width for name, c in result.cosmology.constraints.items()}
    (first, *others) = result.shapes.values()
    return SurveyForecast(bins, covariance, cosmology, {} if others else first.common_error, result)


def _expansion(moments: Moments) -> dict[str, dict[str, float]]:
    """Each model's errors, from the Fisher matrix of the distances at the reference cosmology."""
    reference = fiducial_spectrum()
    centre = {"Omega_m": reference.parameters["Omega_m"], "h_rdrag": reference.r_drag}
    centre |= {"w0": -1.0, "wa": 0.0}
    moved = stepped(centre, [*centre])
    background = Background(moved["Omega_m"], 1.0, moved["w0"], moved["wa"])  # in Mpc/h
    rows = [row for row, (_, name) in enumerate(moments.quantities) if name[0] == "D"]
    distances = [
        getattr(background.distances(z), f"D_{name[1]}") / moved["h_rdrag"]
        for z, name in (moments.quantities[row] for row in rows)
    ]
    slopes = Metric(moments.covariance[np.ix_(rows, rows)]).whiten(
        differences(np.transpose(distances))
    )
    errors = {}
    for model, count in {"lcdm": 2, "w0wa": 4}.items():
        if len(spanned(own := slopes[:count])) == count:
            widths = np.linalg.inv(own @ own.T).diagonal() ** 0.5
            errors[model] = dict(zip(centre, widths.tolist(), strict=False))
    return errors


def _smearing(survey: Survey) -> tuple[float, float]:
    """The rms relative displacement of pairs at the sound horizon, across and along the sight line.

    Reconstruction removes the share S(k) of it, and adds S(k) times the shot noise.
    """
    reference = fiducial_spectrum()
    factor, f = growth(reference.parameters["Omega_m"], survey.z)
    removed = np.exp(-((_K * survey.smoothing) ** 2) / 2) * (survey.reconstruction != "none")
    left = factor**2 * reference.power_at(_K) * (1 - removed) ** 2
    noise = removed**2 / (survey.density * survey.bias**2)
    pairs = 1 - np.sinc(_K * reference.r_drag / np.pi)
    across = float(np.sqrt(np.trapezoid((left + noise) * pairs, _K) / (3 * np.pi**2)))
    return (
        across if survey.sigma_perp is None else survey.sigma_perp,
        (1 + f) * across if survey.sigma_par is None else survey.sigma_par,
    )
