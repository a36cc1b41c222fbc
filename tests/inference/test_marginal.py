"""Exact marginalisation and the mock-number corrections, against dense algebra and simulation."""

import numpy as np
import pytest
from runs import LIKELIHOOD, POINT, SMOOTH_POINT, log_like, make_model, posterior_of
from scipy.linalg import block_diag, null_space
from scipy.stats import kstest, multivariate_normal, wishart

from cobaya_bisq.inference.marginal import Conditional, keyed_normals
from cobaya_bisq.inference.observation import hartlap_factor, percival_factor

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("seed", range(4))
def test_the_evidence_and_the_conditional_are_those_of_the_joint_gaussian(seed):
    rng = np.random.default_rng(seed)
    design = rng.standard_normal((12, 6)) * [30, 5, 1, 0.1, 0, 3]
    response, residual = design[:, :-1], design[:, -1]
    total = np.eye(12) + response @ response.T
    conditional = Conditional(design.T)
    exact = multivariate_normal(cov=total).logpdf(residual) + 6 * np.log(2 * np.pi)
    assert conditional.log_evidence == pytest.approx(exact)

    gain = response.T @ np.linalg.inv(total)
    np.testing.assert_allclose(conditional.draw(0.0), [*(-gain @ residual), 1], atol=1e-10)
    copies = Conditional(np.tile(design.T, (5, 1, 1)))
    departures = (copies.draw(np.eye(5)) - conditional.draw(0.0))[:, :-1]
    np.testing.assert_allclose(departures.T @ departures, np.eye(5) - gain @ response, atol=1e-10)


def test_keyed_draws_are_independent_normals_whatever_the_order_of_the_key():
    keys = 100 + 1e-9 * np.arange(100_000)
    draws = np.array([keyed_normals({"r_d": key, "beta": 0.4}, "0", 4) for key in keys])
    assert len(np.unique(draws, axis=0)) == len(keys)
    assert kstest(draws.ravel(), "norm").pvalue > 0.01
    np.testing.assert_allclose(np.cov(np.c_[draws[1:], draws[:-1]].T), np.eye(8), atol=0.015)
    np.testing.assert_array_equal(keyed_normals({"beta": 0.4, "r_d": 100.0}, "0", 4), draws[0])


def test_a_perfect_fit_is_no_failure():
    assert Conditional(np.zeros((2, 3))).log_evidence == 0


@pytest.mark.parametrize("width", [0, 3, "flat"])
def test_the_likelihood_is_a_gaussian_in_what_the_broadband_cannot_reach(width):
    model = make_model({"weight_prior": width})
    posterior = posterior_of(model)
    tracer, m = posterior.tracers[""], posterior.observation_of("").measurement
    broadband = block_diag(*[(m.s[:, None] / 100) ** np.array([0.0, -1, -2])] * 2)
    blind = null_space(broadband.T).T

    def difference(changes):
        point = {name: (POINT | changes)[name] for name in model.prior.params}
        columns = posterior.terms[0].multipoles["", "xi"](tracer.distortion(point)).T
        columns[:, tracer.shape.prior.is_feature] *= POINT["feature_amplitude"]
        total = blind @ (m.covariance + columns[:, :-1] @ columns[:, :-1].T) @ blind.T
        residual = blind @ (m.values - columns[:, -1])
        exact = residual @ np.linalg.solve(total, residual) + np.linalg.slogdet(total)[1]
        return log_like(model, point) + exact / 2

    assert difference({}) == pytest.approx(
        difference({"r_d": 103, "amplitude": 1, "alpha_ap": 0.9, "sigma_par": 8}), abs=1e-5
    )


@pytest.mark.parametrize("width", [3, "flat"])
def test_sampled_modes_give_the_posterior_density_of_the_weights(width):
    """Likelihood times prior, per unit volume of the weights, with a numerical Jacobian."""
    model = make_model({"weights": "sampled", "weight_prior": width})
    (theory,), rng = model.theory.values(), np.random.default_rng(0)
    names, is_feature = theory.bao.mode_names, theory.bao.tracers[""].shape.prior.is_feature

    def evaluate(point, modes):
        log_like = model.loglike(point | dict(zip(names, modes, strict=True)), cached=False)[0]
        widths = np.where(is_feature, point.get("feature_amplitude"), 1).astype(float)
        return log_like - modes @ modes / 2, theory.current_state["coefficients"][""] / widths

    for _ in range(3):
        point = dict(zip(model.prior.params, model.prior.reference(random_state=rng), strict=True))
        modes = np.array([point[name] for name in names])
        density, state = evaluate(point, modes)
        jacobian = [evaluate(point, modes + step)[1] - state for step in 0.1 * np.eye(len(modes))]
        density -= np.linalg.slogdet(np.array(jacobian)[:, :-1] / 0.1)[1]
        residual = state @ theory.posterior.terms[0].designs(point)[LIKELIHOOD]
        assert density == pytest.approx(
            -(residual @ residual + state[:-1] @ state[:-1]) / 2, abs=1e-4
        )


def test_modes_that_a_user_overrides_are_the_priors_own():
    """With all of them at zero, the fit is the template's."""
    zeros = {f"mode_{i}": 0 for i in range(8)}
    held = make_model({"basis": "lcdm", "weights": "sampled"}, params=zeros)
    template = make_model({"basis": "lcdm", "weight_prior": 0})
    first, second = (model.logposterior(SMOOTH_POINT) for model in (held, template))
    assert first.loglike == pytest.approx(second.loglike)
    assert first.derived == pytest.approx(second.derived)


def test_the_corrections_make_errors_equal_the_scatter():
    n_mocks, n_data, n_params, count = 60, 20, 3, 6000
    rng = np.random.default_rng(0)
    design = np.linalg.qr(rng.standard_normal((n_data, n_params)))[0]
    estimates = wishart.rvs(n_mocks - 1, np.eye(n_data) / (n_mocks - 1), count, rng)
    precisions = np.linalg.inv(estimates) / hartlap_factor(n_mocks, n_data)
    assert np.einsum("nii->", precisions) / (count * n_data) == pytest.approx(1, rel=0.01)
    covariances = np.linalg.inv(design.T @ precisions @ design)
    fits = covariances @ design.T @ precisions @ rng.standard_normal((count, n_data, 1))
    quoted = np.einsum("nii->", covariances) * percival_factor(n_mocks, n_data, n_params)
    assert np.sum(fits**2) / quoted == pytest.approx(1, rel=0.03)


def test_the_corrections_count_the_points_left_after_the_cuts():
    plain, corrected = (make_model({"weight_prior": 0}, {"n_mocks": n}) for n in (None, 200))
    factor = 199 / 158 * 1.088161  # by hand: Hartlap's, and Percival's m₁ for 6 + 6 parameters
    assert log_like(plain, SMOOTH_POINT) / log_like(corrected, SMOOTH_POINT) == pytest.approx(
        factor
    )
