"""`reduce` in the likelihood."""

import numpy as np
import pytest
from cobaya.log import LoggedError
from runs import SMOOTH_POINT, log_like, make_model, posterior_of

from cobaya_bisq.inference.clustering import WhitenedData
from cobaya_bisq.inference.observation import hartlap_factor, percival_factor
from cobaya_bisq.mocks.survey import Survey, make_mock


def rows_in(model):
    (data,) = posterior_of(model).terms[0].data.values()
    return len(data.values)


def prior_points(model, count=100):
    return model.prior.sample(count, random_state=np.random.default_rng(5))


@pytest.fixture(scope="module")
def fine():
    """More points than the operator has wavenumbers."""
    return make_mock(Survey(bin_width=1, s_range=(50, 150))).measurement


@pytest.mark.parametrize("select", ["svd", "greedy"])
def test_auto_keeps_the_full_chi2_over_the_prior(fine, select):
    full = make_model(likelihood={"data": fine})
    reduced = make_model(likelihood={"data": fine, "reduce": {"select": select}})
    assert rows_in(reduced) < 60
    errors = [2 * abs(log_like(reduced, x) - log_like(full, x)) for x in prior_points(full)]
    assert np.quantile(errors, 0.95) < 0.05


def test_sampled_weights_are_reduced_too(fine):
    full, reduced = (
        make_model({"weights": "sampled"}, {"data": fine, "reduce": option})
        for option in (None, "auto")
    )
    rng = np.random.default_rng(0)
    for point in (full.prior.reference(random_state=rng) for _ in range(20)):
        assert log_like(reduced, point) == pytest.approx(log_like(full, point), abs=0.025)


def test_fine_bins_are_compressed_without_loss(fine, monkeypatch):
    compressed = make_model(likelihood={"data": fine})
    monkeypatch.setattr(WhitenedData, "projected", lambda self, rows: self)
    whole = make_model(likelihood={"data": fine})
    assert rows_in(compressed) < len(fine.values)
    assert log_like(compressed) == pytest.approx(log_like(whole), abs=1e-8)


def test_a_size_that_keeps_the_posterior_is_taken():
    model, full = (make_model({"basis": "lcdm"}, {"reduce": own}) for own in ({"size": 16}, None))
    assert rows_in(model) == 16
    assert log_like(model, SMOOTH_POINT) == pytest.approx(log_like(full, SMOOTH_POINT), abs=0.2)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ({"size": 2, "seeds": []}, r"would distort the posterior.* \d+\.\d+σ.*reduce: auto"),
        ({"size": 1, "seeds": ["r_d", "beta"]}, "cannot hold 2 seeds"),
        ({"seeds": ["rd"]}, "'rd'.*Choose from: r_d"),
        ({"select": "pca"}, "'svd' or 'greedy'"),
        ({"sise": 3}, "Did you mean `size`"),
        ("yes please", "give auto or"),
    ],
)
def test_a_bad_reduction_is_refused(option, cause):
    with pytest.raises(LoggedError, match=cause):
        make_model(likelihood={"reduce": option})


def test_a_compressed_covariance_from_mocks_earns_the_smaller_correction(fine):
    """Mocks whose sample covariance is exactly the true one isolate the correction."""
    count, size = 300, 30
    noise = np.random.default_rng(0).standard_normal((count, len(fine.values)))
    white = np.linalg.qr(noise - noise.mean(axis=0))[0] * np.sqrt(count - 1)
    mocks = fine.values + white @ np.linalg.cholesky(fine.covariance).T
    option = {"size": size, "seeds": ["r_d", "alpha_ap"]}
    exact, measured = (
        make_model({"weight_prior": 0}, {"data": fine, "reduce": option | extra})
        for extra in ({}, {"mocks": mocks})
    )
    exact_change, measured_change = (
        log_like(model, SMOOTH_POINT) - log_like(model, SMOOTH_POINT | {"r_d": 101})
        for model in (exact, measured)
    )
    factor = hartlap_factor(count, size) * percival_factor(count, size, 6)
    assert exact_change / measured_change == pytest.approx(factor, rel=1e-3)
    assert factor < hartlap_factor(count, len(fine.values)) / 2
    with pytest.raises(LoggedError, match="does not undo its noise"):
        make_model(likelihood={"data": fine, "n_mocks": count, "reduce": {"mocks": mocks}})
