"""Settings that the data, or a table, show to be wrong."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cobaya_bisq.checks import MOST_TENSION
from cobaya_bisq.checks.goodness import goodness_of_fit, set_free
from cobaya_bisq.checks.policy import COSMOLOGY, POSTERIOR, SHAPE_TEST, Problem
from cobaya_bisq.inference.laplace import LaplaceApproximation
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.model.parameters import OF_LINEAR_POINT, RULERS
from cobaya_bisq.model.priors import Priors
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.observables import USUAL, Span
from cobaya_bisq.physics.background import growth
from cobaya_bisq.physics.power import Distortion
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.physics.template import TabulatedTemplate
from cobaya_bisq.spec import Spec, resolve
from cobaya_bisq.spec.completion import contradictions

_USUAL_SMOOTHING = 15.0  # Mpc/h
_USUAL_Z = 0.5  # where none is given; up to z = 3, flows are over half as fast as there
_SOME_EVIDENCE = 1.0  # in ln Z, which counts it no fault that a model lacks flows
_MISFIT = 3.0  # in χ², without noise
# So precise that the prior of the shape, and not the noise, limits where a table's feature lies.
_PRECISE = Survey(volume=100, reconstruction="recsym", ells=(0,), s_range=(50, 150), noise=False)


def of_settings(spec: Spec, alone: Posterior) -> Iterator[Problem]:
    """Of the one sample that a posterior holds."""
    ((prefix, tracer),) = alone.tracers.items()
    if dataset := (source := spec.source_of[prefix]).dataset:  # a stored chain may contradict it
        for sentence in contradictions(dataset, tracer.options, source.observation.n_mocks):
            yield Problem("wrong_settings", f"WRONG SETTINGS: {sentence} Fit it again.", POSTERIOR)
    is_still = lacks_flows(tracer, alone.priors, alone.peaks[0])
    if is_still and (gain := _gain_of_reciso(spec, alone)) > _SOME_EVIDENCE:
        yield Problem(
            "wrong_settings",
            f"WRONG SETTINGS: these data lack the quadrupole of `reconstruction: "
            f"{tracer.options.reconstruction}`, and reciso fits them better (ln of the Bayes "
            f"factor is {gain:.1f}). Check how they were reconstructed.",
            POSTERIOR,
        )
    if isinstance(table := tracer.shape.prior, TabulatedTemplate):
        (ratio, error), stated = _horizon_of(table), table.stated_r_drag
        if abs(ratio - 1) > MOST_TENSION * error:
            yield Problem(
                "wrong_settings",
                "WRONG SETTINGS: the feature in the table `spectrum` is that of a sound horizon of "
                f"{ratio * stated:.4g} ± {error * stated:.2g}, and not of {stated:g}. Give r_drag "
                "as a Boltzmann code finds it, and not r* or a fitting formula. Allow this only if "
                "your model itself moves the feature.",
                (
                    *(base for base in RULERS if base not in (*OF_LINEAR_POINT, "alpha_ap")),
                    COSMOLOGY,
                ),
            )


def of_theories(spec: Spec) -> Iterator[Problem]:
    """Theories cannot share their weights, so a fit that joins them averages one error down."""
    free = {name: model for name, model in spec.models.items() if model.options.has_free_shape}
    if len(free) < 2 or all(model.options.shared_shape is False for model in free.values()):
        return
    are_joined = sum(model.options.has_cosmology for model in free.values()) > 1 or any(
        sum(not part.tracers.keys().isdisjoint(model.tracers) for model in free.values()) > 1
        for part in spec.posterior.independent_parts
    )
    yield Problem(
        "separate_shapes",
        f"SEPARATE SHAPES: the theories {' and '.join(free)} each have a shape of their own, so "
        "what their samples have in common is too sure, and their differences too unsure. List "
        "the samples under `samples` in one theory. For a check, give each `shared_shape: false`.",
        (SHAPE_TEST, *((*RULERS, COSMOLOGY) if are_joined else ())),
    )


def lacks_flows(tracer: Tracer, priors: Priors, peak: LaplaceApproximation) -> bool:
    """Whether β √amplitude, which is f D, is under half of what gravity gives, and 3σ under it."""
    beta, is_seen = tracer.name("beta"), tracer.options.is_anisotropic and not tracer.smoothing
    if not is_seen or beta not in priors.sampled or not tracer.has("amplitude"):
        return False
    (value, error), best = _peak_and_error(priors, peak, beta), priors.point_at(peak.x)
    usual = np.prod(growth(fiducial_spectrum().parameters["Omega_m"], tracer.z or _USUAL_Z))
    expected = usual / tracer.value(best, "amplitude") ** 0.5
    return bool(value < min(expected / 2, expected - 3 * error))


def _peak_and_error(priors: Priors, peak: LaplaceApproximation, name: str) -> tuple[float, float]:
    axis = [*priors.sampled].index(name)
    step = peak.covariance[axis] / peak.covariance[axis, axis] ** 0.5
    best, upper = priors.at(np.array([peak.x, peak.x + step]))[name]
    return float(best), float(upper - best)


def _gain_of_reciso(spec: Spec, alone: Posterior) -> float:
    """ln of the Bayes factor, in Laplace's approximation."""
    (prefix,) = alone.tracers
    changes = {"reconstruction": "reciso", "smoothing": _USUAL_SMOOTHING}
    changes |= {"spectrum": "free"} if alone.tracers[prefix].has_cosmology else {}
    name = next(name for name, model in spec.models.items() if prefix in model.tracers)
    part = spec.keeping_data(theory={name: changes}).posterior_for_checks.part_of(prefix)
    rival = set_free(part, part.term_of(prefix).alone(prefix))
    return rival.peaks[0].log_evidence - alone.peaks[0].log_evidence


def _horizon_of(table: TabulatedTemplate) -> tuple[float, float]:
    """The r_d that a free shape finds in a table, over the one that it states, and the error.

    That is infinite for a table beyond the prior of the shape, whose feature could lie anywhere.
    """
    mock = make_mock(_PRECISE).measurement
    multipoles = USUAL.project(table.spectra, mock.points, None, Span(is_isotropic=True))
    (values,) = multipoles(Distortion(sigma_perp=4.0, sigma_par=4.0))
    data = replace(mock, values=values * np.linalg.norm(mock.values) / np.linalg.norm(values))
    free = resolve(None, {"data": data, "reconstruction": "recsym"}).posterior
    r_d, error = _peak_and_error(free.priors, free.peaks[0], "r_d")
    is_described = goodness_of_fit(free).chi2 < _MISFIT and free.best_fit["feature_amplitude"] < 1
    return r_d / table.r_drag, error / table.r_drag if is_described else np.inf
