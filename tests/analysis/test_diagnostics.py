"""The detection, the goodness of fit, the priors' share and the measured modes."""

from dataclasses import replace

import numpy as np
import pytest
from runs import SMOOTH_POINT, make_fit, make_model, moments, posterior_of
from scipy.stats import kstest, norm

from cobaya_bisq import Chain
from cobaya_bisq.analysis import diagnostics
from cobaya_bisq.checks.detection import Detector
from cobaya_bisq.checks.goodness import goodness_of_fit
from cobaya_bisq.mocks.survey import Survey, make_mock


def noisy_copies(measurement, count):
    rng = np.random.default_rng(0)
    return rng.multivariate_normal(measurement.values, measurement.covariance, count)


def test_data_without_wiggles_are_detected_as_often_as_claimed():
    smooth = make_mock(Survey(wiggles=False, noise=False, s_range=(50, 150), q=1.04)).measurement
    detect = Detector(posterior_of(make_model(likelihood={"data": smooth})), "")
    assert detect().delta_chi2 < 0.01
    gains = detect.delta_chi2(noisy_copies(smooth, 40_000))
    for rate in (0.1, 0.02, 0.003):
        claimed = norm.sf(detect.significance(np.quantile(gains, 1 - rate)))
        assert claimed == pytest.approx(rate, rel=0.25)


def test_the_search_costs_significance_and_volume_adds_it():
    found = []
    for volume in (2, 8):
        mock = make_mock(Survey(volume=volume, noise=False, s_range=(50, 150)))
        found.append(
            Detector(posterior_of(make_model(likelihood={"data": mock.measurement})), "")()
        )
    assert found[1].delta_chi2 == pytest.approx(4 * found[0].delta_chi2, rel=1e-3)
    assert 5 < found[0].significance < np.sqrt(found[0].delta_chi2) - 0.3


def test_p_values_of_good_fits_are_uniform_and_a_bad_fit_is_seen():
    clean = make_mock(Survey(noise=False, s_range=(50, 150))).measurement

    def goodness(values, **theory):
        model = make_model(theory, {"data": replace(clean, values=values)})
        return goodness_of_fit(posterior_of(model))

    found = [goodness(values) for values in noisy_copies(clean, 60)]
    assert kstest([each.p_value for each in found], "uniform").pvalue > 0.01
    assert np.mean([each.chi2 - each.dof for each in found]) == pytest.approx(0, abs=3)
    sawtooth = clean.values + 0.5 * clean.errors * (-1) ** np.arange(40)
    assert goodness(sawtooth, features=False).p_value < 1e-3
    result = make_fit(likelihood={"data": replace(clean, values=sawtooth)}, n_effective=300)
    assert "r_d" not in result.summaries[""].constraints


def test_a_template_fit_leaves_the_linear_point_the_prior_of_r_d():
    prior = diagnostics.prior_linear_point(posterior_of(make_model({"weight_prior": 0})), "")
    assert prior.mean == pytest.approx(92.9, abs=0.5)
    assert prior.std == pytest.approx(0.3 * 92.9 / np.sqrt(12), rel=0.04)
    assert prior.without_feature == 0


def test_the_refit_agrees_with_the_chain_and_widens_with_the_prior(demo_chain):
    chain = Chain(demo_chain)
    moved = diagnostics.sensitivity(chain.configuration, (0, 1, 30))[""]
    mean, width = moments(chain.rows, "r_lp")
    assert moved[1].mean == pytest.approx(mean, abs=0.25 * width)
    assert moved[1].std == pytest.approx(width, rel=0.2)
    assert moved[30].std > 1.5 * moved[0].std


def test_the_measured_modes_are_orthonormal_in_the_datas_metric():
    posterior = posterior_of(make_model({"basis": "lcdm"}, params=dict(SMOOTH_POINT)))
    modes = diagnostics.measured_modes(posterior, "")
    observation, tracer = posterior.observation_of(""), posterior.tracers[""]
    # The inner weights of each mode follow from its place in the prior's span.
    mixtures = np.linalg.lstsq(tracer.shape.weights(np.eye(9)).T, modes.weights[:4].T)[0]
    multipoles = posterior.terms[0].multipoles["", "xi"](tracer.distortion(SMOOTH_POINT))
    images = observation.whiten(mixtures.T @ multipoles).T
    np.testing.assert_allclose(images.T @ images, np.eye(4), atol=0.01)
    coefficients = images.T @ observation.whiten(observation.values)
    np.testing.assert_allclose(modes.signal_to_noise[:4], coefficients, atol=0.02)
    assert modes.signal_to_noise[0] > 10
