"""Surveys' own files, against a plain NumPy reading written for each."""

import numpy as np
import pytest

from cobaya_bisq import BisqError, Measurement
from cobaya_bisq.measurement import input_files, read_mocks

pytestmark = pytest.mark.quick

FORMATS = [
    (data, covariance)
    for data in ("pycorr_xipoles.txt", "pycorr_xipoles_nan*", "lsstypes_correlation*")
    for covariance in ("rascalc_xi024*", "rascalc_results.npz", "lsstypes_covariance*")
] + [("lsstypes_likelihood*", None)]


@pytest.fixture(scope="module")
def find(shared):
    def only(pattern):
        (path,) = (shared / "data").glob(pattern)
        return path

    return only


def assert_holds(measurement, s, values, covariance):
    np.testing.assert_array_equal(measurement.s, s)
    np.testing.assert_array_equal(measurement.edges, np.add.outer(s, [-2.5, 2.5]))
    np.testing.assert_array_equal(measurement.values, values)
    np.testing.assert_allclose(measurement.covariance, covariance, rtol=1e-9)


@pytest.mark.parametrize("zbin", [1, 2, 3])
def test_boss(zbin, find):
    paths = [find(f"boss_dr12/*zbin{zbin}*_{pole}_*") for pole in ("monopole", "quadrupole")]
    covariance = find(f"boss_dr12/*zbin{zbin}_covariance*")
    rows = np.vstack([np.loadtxt(path) for path in paths])
    for listed, ells in ((paths, None), (paths[::-1], [2, 0])):
        read = Measurement.read(listed, covariance, data_ells=ells)
        assert_holds(read, rows[:36, 0], rows[:, 1], np.loadtxt(covariance))
    with pytest.raises(BisqError, match="`data_ells`"):
        Measurement.read(paths[::-1], covariance)
    monopole = Measurement.read(paths[0], covariance)
    assert_holds(monopole, rows[:36, 0], rows[:36, 1], np.loadtxt(covariance)[:36, :36])
    for other in {1, 2, 3} - {zbin}:
        with pytest.raises(BisqError, match="same sample"):
            Measurement.read(paths, find(f"boss_dr12/*zbin{other}_cov*"), s_range=[50, 150])


@pytest.mark.parametrize(
    ("data", "covariance", "skip"), [("Data*", "Cov*", (0, 0)), ("Corr*", "ezmock*", (9, 12))]
)
def test_eboss_lrg(data, covariance, skip, find):
    paths = [find(f"eboss_dr16_lrg/{name}") for name in (data, covariance)]
    rows, entries = (np.loadtxt(p, skiprows=n) for p, n in zip(paths, skip, strict=True))
    matrix = entries[(entries[:, 0] == 1) & (entries[:, 3] == 1), 6].reshape(117, 117)
    assert_holds(Measurement.read(*paths), rows[:39, 2], rows[:, 3], matrix)


@pytest.mark.parametrize(("data", "rows"), [("Data*", slice(10, 30)), ("Model*", slice(None))])
def test_eboss_elg(data, rows, find):
    paths = find(f"eboss_dr16_elg/{data}"), find("eboss_dr16_elg/invCov*")
    s, xi = np.loadtxt(paths[0])[rows, :2].T
    matrix = np.linalg.inv(np.loadtxt(paths[1], usecols=6).reshape(20, 20))
    assert_holds(Measurement.read(*paths), s, xi, matrix)
    assert_holds(Measurement.read(*paths, s_range=[60, 150]), s[2:], xi[2:], matrix[2:, 2:])


def test_nseries(find):
    paths = find("nseries/*.mul"), find("nseries/*.cov")
    s, *poles = np.loadtxt(paths[0]).T
    matrix = 0.013 * np.loadtxt(paths[1], usecols=4).reshape(117, 117)
    assert_holds(Measurement.read(*paths, covariance_scale=0.013), s, np.ravel(poles), matrix)
    with pytest.raises(BisqError):
        Measurement.read(find("nseries/pk_*"), paths[1])


@pytest.mark.parametrize(("key", "count"), [("xi0_pre", 2048), ("xi0_post", 1000)])
def test_boss_mocks(key, count, find):
    path = find("boss_mocks/*.npz")
    with np.load(path) as content:
        s, mocks = content["s"][10:30], content[key][:, 10:30].astype(float)
    read = Measurement.read(path, data_key=key, data_row=7, s_range=[50, 150])
    assert_holds(read, s, mocks[7], np.cov(mocks.T))
    assert read.n_mocks == count
    np.testing.assert_array_equal(read_mocks(path, read, key=key), mocks)


@pytest.fixture(scope="module")
def original(find):
    paths = find("eboss_dr16_lrg/Corr*"), find("eboss_dr16_lrg/ezmock*")
    return Measurement.read(*paths, ells=[0, 2], s_range=[50, 150])


@pytest.mark.parametrize(("data", "covariance"), FORMATS)
def test_formats_hold_the_same_measurement(data, covariance, find, original):
    read = Measurement.read(
        find(f"formats/{data}"),
        covariance and find(f"formats/{covariance}"),
        ells=[0, 2],
        s_range=[50, 150],
        covariance_s_range=[20, 195] if covariance == "rascalc_results.npz" else None,
    )
    np.testing.assert_array_equal(read.edges, original.edges)
    np.testing.assert_allclose(read.covariance, original.covariance, rtol=1e-12)
    # pycorr wrote its multipoles from bins in μ, which moved them slightly.
    assert np.abs((read.values - original.values) / original.errors).max() < 1e-3


def test_the_spellings_and_the_text_form_of_lsstypes(find):
    now = Measurement.read(find("formats/*spelling_now.h5"))
    for name in ("866018a", "bc6a607"):
        older = Measurement.read(find(f"formats/*spelling_{name}.h5"))
        np.testing.assert_allclose(older.values, now.values, rtol=1e-14)
        np.testing.assert_allclose(older.covariance, now.covariance, rtol=1e-14)
        np.testing.assert_allclose(older.windows["", "xi"].matrix, now.windows["", "xi"].matrix)
    folder = find("formats/lsstypes_text_poles")
    text = Measurement.read(folder, find("formats/*spelling_now.h5"))
    values = [np.loadtxt(folder / ell / "value.txt")[12:38] for ell in "02"]
    np.testing.assert_array_equal(text.values, np.ravel(values))
    np.testing.assert_array_equal(text.edges, now.edges)
    assert len(input_files(folder)) == len(list(folder.rglob("*.txt")))


def test_eboss_power_is_the_same_in_both_forms(find):
    paths = [find(f"eboss_dr16_lrg_pk/{name}") for name in ("*postrecon.ecsv", "ezmock*")]
    rows = np.loadtxt(paths[0], skiprows=9)
    published = Measurement.read(*paths, observables="pk")
    np.testing.assert_array_equal(published.values, rows[rows[:, 0] == 0, 3])
    np.testing.assert_allclose(published.edges, 0.01 * np.c_[0:32, 1:33], atol=1e-5)
    # Its shot noise is already subtracted, and must not be again.
    converted = Measurement.read(find("formats/lsstypes_spectrum*"))
    np.testing.assert_allclose(converted.values, published.values, rtol=1e-12)
    np.testing.assert_allclose(converted.covariance, published.covariance, rtol=1e-12)
