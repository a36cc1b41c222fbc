"""The format of the files does not change the likelihood."""

import numpy as np
import pytest
from cobaya import get_model
from measurement import writers
from measurement.test_public_files import FORMATS

pytestmark = pytest.mark.quick


def log_likelihoods(**options):
    # The error of the smooth shape is stated for each multipole, and does not mix with them.
    theory = {"weights": "marginalised", "reconstruction": "none", "smooth_error": False}
    info = {
        "theory": {"cobaya_bisq.BasisTheory": theory},
        "likelihood": {"cobaya_bisq.XiLikelihood": options},
    }
    with get_model(info) as model:
        points = model.prior.sample(4, random_state=np.random.default_rng(0))
        return np.array([model.loglike(point, return_derived=False) for point in points])


def test_formats_of_eboss(shared):
    cuts = {"ells": [0, 2], "s_range": [50, 150]}
    folder = shared / "data" / "eboss_dr16_lrg"
    expected = log_likelihoods(data=str(folder / "Corr*"), covariance=str(folder / "ez*"), **cuts)
    assert np.ptp(expected) > 1
    folder = shared / "data" / "formats"
    for data, covariance in FORMATS:
        found = log_likelihoods(
            data=str(folder / data),
            covariance=covariance and str(folder / covariance),
            covariance_s_range=[20, 195] if covariance == "rascalc_results.npz" else None,
            **cuts,
        )
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.fixture(scope="module")
def without_a_window():
    truth = writers.survey()
    return log_likelihoods(data=writers.named(truth), covariance=truth.covariance, broadband=[])


@pytest.mark.parametrize("mixing", [0, 0.3])
def test_a_window_that_is_not_the_identity(mixing, without_a_window, tmp_path):
    """Averaging fine bins by volume is what the model does without a window. Mixing the
    multipoles in data, covariance and window alike, with unit determinant, changes nothing."""
    truth = writers.survey()
    theory = writers.random_truth(0, (0, 2, 4), np.arange(30, 181, 1))
    inside = np.abs(truth.s[:, None] - theory.s) < 2.5
    average = inside * np.diff(theory.edges**3) / np.diff(truth.edges**3)[:, None]
    mix = np.kron([[1, 0], [mixing, 1]], np.eye(20))
    mixed = writers.Truth(
        truth.edges, truth.ells, (mix @ truth.values).reshape(2, -1), mix @ truth.covariance @ mix.T
    )
    window = mix @ np.kron(np.eye(2, 3), average)
    path = writers.lsstypes_likelihood(tmp_path / "like.h5", mixed, window, theory)
    with_a_window = log_likelihoods(data=str(path), broadband=[])
    np.testing.assert_allclose(with_a_window, without_a_window, atol=1e-5)
