"""Cutting a measurement gives what reading its files with those cuts gives."""

import pickle

import numpy as np
import pytest
from measurement import writers
from measurement.writers import random_truth, spectrum, survey

from cobaya_bisq import BisqError, Measurement
from cobaya_bisq.measurement import Points, WindowMatrix, points, read_mocks

pytestmark = pytest.mark.quick

XI, POWER = survey((0, 2, 4)), spectrum()
THEORY = random_truth(4, (0, 2, 4), np.arange(40, 161, 2))
S = np.arange(1.0, 1000, 3)
CUTS = [
    {},
    {"ells": None, "s_range": None, "rebin": None},
    {"ells": [2]},
    {"s_range": [0, 900], "k_range": [0, 9]},
    {"s_range": [62.5, 122.5], "k_range": [0.05, 0.2]},
    {"s_range": {0: [60, 150], 2: [80, 120]}},
    {"rebin": 3},
    {"ells": {"xi": [4, 0], "pk": None}, "s_range": [70, 140], "rebin": {"xi": 2, "pk": 1}},
    {"s_range": {"north": None, "south": {2: [70, 99]}}, "rebin": {"north": 1, "south": 4}},
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two samples with mocks: ξ under a window matrix, and ξ beside P(k) under Q_0(s)."""
    folder = tmp_path_factory.mktemp("cuts")
    near = np.abs(XI.flat_s[:, None] - THEORY.flat_s) < 6
    window = near * np.random.default_rng(0).uniform(0.01, 0.1, near.shape)
    power = writers.table(folder / "pk.txt", [POWER.s, *POWER.poles], "k P0 P2")
    mocks = np.hstack([XI.mocks(300), XI.mocks(300, seed=1), POWER.mocks(300, seed=2)])
    return {
        "data": {
            "south": writers.lsstypes_likelihood(folder / "south.h5", XI, window, THEORY),
            "north": [writers.DATA["wide"](survey((0, 2, 4), seed=2), folder), power],
        },
        "covariance": writers.saved(folder / "mocks.npy", mocks),
        "window": np.c_[S, 0.9 * np.exp(-S / 400)],
        "observables": "all",
    }


@pytest.fixture(scope="module")
def whole(files):
    return Measurement.read(**files)


def assert_same(first, second):
    assert (first.unmerged is None) == (second.unmerged is None)
    for name in ("points", "unmerged")[: 1 + bool(first.unmerged)]:
        np.testing.assert_equal(getattr(first, name).columns, getattr(second, name).columns)
    np.testing.assert_allclose(first.values, second.values, rtol=1e-12)
    np.testing.assert_allclose(first.mocks, second.mocks, rtol=1e-11)
    scale = np.outer(first.errors, first.errors)
    np.testing.assert_allclose(first.covariance / scale, second.covariance / scale, atol=1e-12)
    assert list(first.windows) == list(second.windows)
    for key, window in first.windows.items():
        for name, array in vars(window).items():
            np.testing.assert_allclose(array, getattr(second.windows[key], name), rtol=1e-12)


@pytest.mark.parametrize("cuts", CUTS, ids=str)
def test_a_cut_equals_a_read(cuts, files, whole):
    assert_same(whole.cut(**cuts), Measurement.read(**files, **cuts))


def test_merged_bins_are_cut_and_merged_again(files, whole):
    cuts = {"ells": [0, 2], "s_range": [70, 130]}
    merged = whole.cut(rebin=2)
    assert_same(merged.cut(**cuts), Measurement.read(**files, **cuts, rebin=2))
    assert_same(merged.cut(**cuts, rebin=2), Measurement.read(**files, **cuts, rebin=4))
    assert_same(merged.only(["south"]), whole.only(["south"]).cut(rebin=2))


def test_mocks_are_read_in_the_bins_of_a_cut_measurement():
    mocks = XI.mocks(100)
    cut = Measurement.read(writers.named(XI), mocks).of_sample("lrg").cut(ells=[2], rebin=2)
    placed = {"covariance_s_range": [50, 150], "covariance_ells": [0, 2, 4]}
    np.testing.assert_allclose(read_mocks(mocks, cut, **placed), cut.mocks)


@pytest.mark.parametrize(
    ("cuts", "message"),
    [
        ({"ells": [0, 4]}, "`ells` asks for ξ4, but the measurement holds ξ0, ξ2"),
        ({"s_range": [160, 200]}, r"`s_range: \[160.0, 200.0\]` is empty.*52\.5 to 147\.5"),
        ({"s_range": [150, 50]}, "`s_range.*empty"),
        ({"k_range": [0.1, 0.2]}, "`k_range` has no effect"),
        ({"rebin": 0}, "`rebin: 0` is not valid"),
        ({"rebin": {0: 2}}, "`rebin` has no entry for xi or 2"),
        ({"shot_noise": 1}, "`shot_noise` is not an option"),
    ],
)
def test_bad_cuts(cuts, message):
    with pytest.raises(BisqError, match=message):
        Measurement.read(writers.named(XI), XI.covariance, ells=[0, 2]).cut(**cuts)


def test_an_observable_that_no_reader_knows(monkeypatch):
    monkeypatch.setitem(points.SYMBOL, "w", "w")
    monkeypatch.setitem(points.SCALE, "w", "theta")
    edges = np.c_[1:7, 2:8] / 2
    angular = Measurement(Points.grid("w", [0, 1], edges), np.arange(12.0), np.eye(12))
    assert angular.cut(theta_range=[1, 2.5]).values.tolist() == [1, 2, 3, 7, 8, 9]
    assert angular.cut(ells=[1], rebin=3).edges.tolist() == [[0.5, 2], [2, 3.5]]
    with pytest.raises(BisqError, match=r"`theta_range.*is empty"):
        angular.cut(theta_range=[5, 6])
    writers.assert_reads_as(Measurement.read(writers.named(XI), XI.covariance), XI)


@pytest.mark.parametrize("name", ["Measurement", "WindowMatrix", "WindowMultipoles"])
def test_the_names_that_stored_chains_hold(name):
    assert pickle.loads(f"ccobaya_bisq.measurement.model\n{name}\n.".encode()).__name__ == name


def test_a_window_follows_rows_in_any_order():
    edges = np.c_[[60, 50], [70, 60]]
    window = WindowMatrix(np.array([[0.0, 2], [3, 0]]), np.zeros(2, int), edges[::-1])
    falling = Measurement(
        Points.grid("xi", [0], edges), [1, 2], np.eye(2), None, {("", "xi"): window}
    )
    assert falling.cut().windows["", "xi"].matrix.tolist() == [[3, 0], [0, 2]]
