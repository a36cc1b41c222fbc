"""lsstypes: window matrices, and files of several observables."""

import numpy as np
import pytest
from measurement import writers
from measurement.writers import assert_reads_as, lsstypes, random_truth, survey

from cobaya_bisq import BisqError, Measurement

pytestmark = pytest.mark.quick

TRUTH = survey()
THEORY = random_truth(4, (0, 2, 4), np.arange(20, 201, 1))


def mixing_window():
    """Each bin draws on the finer bins within 4 Mpc/h of its centre, of every multipole."""
    near = np.abs(TRUTH.flat_s[:, None] - THEORY.flat_s) < 4
    return near * np.random.default_rng(0).uniform(0.01, 0.1, near.shape)


@pytest.mark.parametrize("separate", [False, True])
def test_the_cut_window_predicts_what_the_whole_one_does(separate, tmp_path):
    window = mixing_window()
    if separate:
        data = [
            lsstypes(tmp_path / "w.h5", TRUTH, window, THEORY),
            lsstypes(tmp_path / "d.h5", TRUTH),
        ]
        sources = data, TRUTH.covariance
    else:
        sources = [writers.lsstypes_likelihood(tmp_path / "like.h5", TRUTH, window, THEORY)]
    read = Measurement.read(*sources, ells=[2], s_range=[80, 120])
    assert_reads_as(read, TRUTH.cut([2], [80, 120]))
    (cut,) = read.windows.values()
    assert set(cut.ell) == {0, 2, 4}
    assert (cut.edges.min(), cut.edges.max()) == (79, 121)
    kept = (TRUTH.flat_ell == 2) & (np.abs(TRUTH.flat_s - 100) < 20)
    predicted = cut.matrix @ THEORY.cut(s_range=[79, 121]).values
    np.testing.assert_allclose(predicted, (window @ THEORY.values)[kept])


def test_an_identity_window_asks_only_for_the_fit_range(tmp_path):
    theory = random_truth(0, (0, 2, 4), np.arange(20, 201, 5))
    same = (TRUTH.flat_s[:, None] == theory.flat_s) & (TRUTH.flat_ell[:, None] == theory.flat_ell)
    path = writers.lsstypes_likelihood(tmp_path / "like.h5", TRUTH, 1.0 * same, theory)
    read = Measurement.read(path, ells=[0], s_range=[80, 120])
    (cut,) = read.windows.values()
    assert set(cut.ell) == {0}
    np.testing.assert_array_equal(cut.edges, read.edges)
    np.testing.assert_array_equal(cut.matrix, np.eye(8))


def test_windows_that_cannot_be_used(tmp_path):
    window = mixing_window()
    window[3] = np.nan
    path = writers.lsstypes_likelihood(tmp_path / "like.h5", TRUTH, window, THEORY)
    with pytest.raises(BisqError, match=r"not finite for ξ0 at s = 67\.5"):
        Measurement.read(path)
    assert Measurement.read(path, s_range=[70, 150]).windows["", "xi"].matrix.shape[0] == 32
    with pytest.raises(BisqError, match=r"such as P\(k\)"):
        Measurement.read(
            writers.lsstypes_likelihood(path, TRUTH, mixing_window(), {"spectrum": THEORY})
        )
    with pytest.raises(BisqError, match="damaged"):
        Measurement.read(writers.lsstypes_likelihood(path, TRUTH, window[1:], THEORY))


def test_one_of_several_observables(tmp_path):
    other = survey(seed=9)
    observables = {"spectrum": other, "correlation-ELG": other, "correlation-LRG": TRUTH}
    matrix = np.kron(np.diag([1e12, 3, 1]), TRUTH.covariance)
    data, covariance = (
        lsstypes(tmp_path / "d.h5", observables),
        lsstypes(tmp_path / "c.h5", observables, matrix),
    )
    with pytest.raises(
        BisqError, match=r"correlation-ELG, correlation-LRG\. Choose one with `data_key`"
    ):
        Measurement.read(data, covariance)
    assert_reads_as(Measurement.read(data, covariance, data_key="LRG", covariance_key="LRG"), TRUTH)
    with pytest.raises(BisqError, match="no multipoles of ξ"):
        Measurement.read(lsstypes(data, {"spectrum": other}), TRUTH.covariance, observables="xi")
    with pytest.raises(BisqError, match="a covariance, not a measurement"):
        Measurement.read(covariance, data)
