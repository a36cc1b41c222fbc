"""The prior's block of features, the test of the shape, and the two shifts of mode coupling."""

import json
from dataclasses import replace

import numpy as np
import pytest
from runs import POINT, RECISO, make_fit, make_info, make_model, percentiles, posterior_of
from scipy.linalg import null_space
from scipy.stats import chi2, kstest, norm

from cobaya_bisq import Basis, fit
from cobaya_bisq.analysis.curves import View, departure
from cobaya_bisq.checks.shape import FeatureScores, ShapeTest
from cobaya_bisq.cli import main
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.model.parameters import shift_prior
from cobaya_bisq.physics.mode_coupling import ModeCoupling
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.spec import resolve
from cobaya_bisq.training.factors import factor

OSCILLATING = {"log_amplitude": 0.03, "log_frequency": 12.0, "log_phase": 2.0}


def spectrum_with(**physics):
    plain = fiducial_spectrum()
    return replace(plain, computed_power=plain.computed_power * factor(plain.computed_k, physics))


def mock_of(spectrum=None, **survey):
    return make_mock(
        Survey(**{"volume": 12.5, "s_range": (50, 150), "noise": False} | survey), spectrum
    )


@pytest.fixture(scope="module")
def oscillating():
    mock = mock_of(spectrum_with(**OSCILLATING))
    return mock, fit(data=mock.measurement, **RECISO)


def test_oscillations_in_ln_k_are_found_and_do_not_move_the_rulers(oscillating):
    mock, result = oscillating
    assert result.problems == []
    # Without noise the statistic lacks its mean under the null, so power is judged with it.
    noisy = [mock_of(spectrum_with(**OSCILLATING), noise=True, seed=seed) for seed in range(9)]
    inputs = [make_info(likelihood={"data": each.measurement}) for each in noisy]
    assert np.median([ShapeTest(resolve(i)).p_value() for i in inputs]) < norm.sf(3)
    assert result.log_bayes_factor > 5
    for name, limit in [("r_lp", 1.3), ("r_d", 2)]:
        median, width = percentiles(result.rows, name)
        assert abs(median - mock.truth[name]) < limit * width
    template = fit(data=mock.measurement, **RECISO, weight_prior=0)
    median, width = percentiles(template.rows, "r_d")
    assert abs(median - mock.truth["r_d"]) > 3 * width
    assert template.shape_p_value == pytest.approx(result.shape_p_value, rel=0.01)


def test_the_departure_from_the_reference_is_the_true_one(oscillating):
    _, result = oscillating
    s, (tracer,) = np.arange(60.0, 140, 5), result.configuration.tracers
    curves = departure(result, View(tracer), s)
    true = spectrum_with(**OSCILLATING).xi(s) - fiducial_spectrum().xi(s)
    # The data say nothing of what the broadband absorbs.
    blind = null_space(s ** np.c_[[1.0, 0, -1]]).T * s
    assert np.corrcoef(blind @ curves.mean(axis=0), blind @ true)[0, 1] > 0.8


def test_ordinary_data_drive_the_features_down_and_the_bayes_factor_is_the_ratio_of_evidences():
    data = mock_of().measurement
    free, off = (fit(data=data, **RECISO, features=on) for on in (True, False))
    assert "feature_amplitude" not in off.rows
    assert percentiles(free.rows, "feature_amplitude")[0] < 0.1
    assert free.shape_p_value > 0.9
    assert off.log_bayes_factor == pytest.approx(free.log_evidence - off.log_evidence, abs=0.1)
    assert free.log_bayes_factor < 0
    held = fit(data=data, **RECISO, params={"feature_amplitude": 0})
    assert held.log_evidence == pytest.approx(off.log_evidence, abs=0.03)


def test_no_width_is_the_reference_template():
    basis, rows = Basis.load("default"), make_fit(weight_prior=0).rows
    assert "feature_amplitude" not in rows
    np.testing.assert_allclose(
        rows[[f"w_{i}" for i in range(basis.size)]].iloc[7], basis.reference.weights[:-3]
    )


def test_p_values_are_uniform_for_shapes_drawn_from_the_smooth_block():
    clean, rng = mock_of(volume=5).measurement, np.random.default_rng(0)
    info = {
        "theory": {"cobaya_bisq.BasisTheory": RECISO | {"features": False}},
        "likelihood": {"cobaya_bisq.XiLikelihood": {"data": clean}},
    }
    configuration = resolve(info)
    (name,) = configuration.sources
    (likelihood,), p_values = configuration.posterior.terms, []
    for _ in range(150):
        shape = {"": np.append(rng.standard_normal(likelihood.n_modes), 1)}
        values = rng.multivariate_normal(
            likelihood.prediction(name, POINT, shape), clean.covariance
        )
        p_values.append(
            ShapeTest(configuration.keeping_data({name: replace(clean, values=values)})).p_value()
        )
    assert kstest(p_values, "uniform").pvalue > 0.01


@pytest.mark.parametrize("total", [0.5, 6, 20, 120])
def test_the_tail_of_equal_variances_is_that_of_chi2(total):
    found = FeatureScores(np.full(6, 2.0), np.full(6, np.sqrt(total / 6))).p_value
    assert found == pytest.approx(chi2.sf(total, 6), rel=0.03)


def test_the_tail_of_unequal_variances_by_simulation():
    variances, rng = np.geomspace(30, 0.01, 12), np.random.default_rng(0)
    scores = rng.standard_normal((400_000, 12))
    order = np.argsort(scores**2 @ (variances / (1 + variances)))
    for level in (0.5, 0.05, 0.002):
        found = FeatureScores(variances, scores[order[int((1 - level) * len(order))]]).p_value
        assert found == pytest.approx(level, rel=0.08)


def test_a_basis_without_features_has_no_test():
    result = make_fit(basis="lcdm")
    assert (result.shape_p_value, result.log_bayes_factor) == (None, None)


def test_the_report_and_the_export_of_the_shape(oscillating, in_tmp):
    _, result = oscillating
    result.save("fit")
    assert main(["report", "fit"]) == main(["export", "fit", "--xi"]) == 0
    record = json.loads((in_tmp / "fit.report.json").read_text())["samples"]["fit"]
    assert record["shape_p_value"] == pytest.approx(result.shape_p_value)
    assert record["log_bayes_factor_for_features"] == pytest.approx(result.log_bayes_factor)
    assert (in_tmp / "fit.report.departure.pdf").is_file()
    r, xi, error = np.loadtxt("fit.xi.mean.txt").T
    covariance = np.loadtxt("fit.xi.cov.txt")
    np.testing.assert_allclose(np.sqrt(covariance.diagonal()), error, rtol=1e-6)
    assert np.all(np.abs(xi - spectrum_with(**OSCILLATING).xi(r)) < 3 * error)


def test_the_two_shifts_have_the_joint_prior_of_perturbation_theory():
    theory = {"reconstruction": "none", "smoothing": None, "z_eff": 0.6}
    posterior = posterior_of(make_model(theory))
    tracer, priors = posterior.tracers[""], posterior.priors
    shifts = tracer.shifts(
        priors.at(np.random.default_rng(0).standard_normal((40_000, len(priors))))
    )
    spectrum = fiducial_spectrum()
    mean, covariance = ModeCoupling(spectrum.k, spectrum.power, spectrum.r_drag).priors(
        0.3153, 0.6, None
    )
    covariance[1, 1] += (0.15 * mean[1]) ** 2
    np.testing.assert_allclose(np.mean(shifts, axis=1), mean, atol=1e-4)
    np.testing.assert_allclose(np.cov(shifts), covariance, rtol=0.13)
    assert shift_prior(tracer.options).slope == pytest.approx(
        covariance[0, 1] / covariance[0, 0], abs=0.005
    )


def test_alpha_ap_is_corrected_before_reconstruction():
    data = mock_of(reconstruction="none", volume=300).measurement
    options = {"reconstruction": "none", "z_eff": 0.6, "bias": 2, "weight_prior": 0}
    both, one = (fit(data=data, **options, anisotropic_shift=on).rows for on in (True, False))
    assert percentiles(both, "alpha_ap")[0] == pytest.approx(1, abs=0.001)
    assert percentiles(one, "alpha_ap")[0] > 1.004


def test_a_steeper_oscillation_elsewhere_does_not_pass_for_the_bao():
    prior = posterior_of(make_model()).tracers[""].shape.prior
    states = np.random.default_rng(0).standard_normal((2000, prior.n_modes + 1)) * prior.is_feature
    states = 3 * states + np.eye(prior.n_modes + 1)[-1]  # at the top of their amplitude's prior
    anywhere = prior.basis.scales(states @ prior.directions).inflection
    found = prior.scales(states).inflection
    assert np.mean(np.abs(anywhere - 93) > 16) > 0.01
    assert np.nanmax(np.abs(found - 93)) < 16
