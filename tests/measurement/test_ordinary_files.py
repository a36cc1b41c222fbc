"""Padding, packing and order, as ordinary files have them."""

import gzip

import numpy as np
import pytest
from measurement import writers
from measurement.writers import assert_reads_as, spectrum, survey, table
from scipy.linalg import block_diag

from cobaya_bisq import BisqError, Measurement

pytestmark = pytest.mark.quick

TRUTH = survey()
DATA, COVARIANCE = writers.named(TRUTH), TRUTH.covariance


def ragged(path, rows, mark=" "):
    path.write_text("".join(mark.join(map(repr, row.tolist())) + "\n" for row in rows))
    return path


PACKED = {
    "upper, with zeros": lambda d, c: table(d / "c.txt", np.triu(c).T),
    "lower, with zeros": lambda d, c: np.tril(c),
    "lower, with NaN": lambda d, c: np.where(np.tril(c) != 0, c, np.nan),
    "lower rows": lambda d, c: ragged(d / "c.txt", [row[: i + 1] for i, row in enumerate(c)]),
    "upper rows": lambda d, c: ragged(d / "c.txt", [row[i:] for i, row in enumerate(c)]),
    "upper rows, commas": lambda d, c: ragged(d / "c.csv", [r[i:] for i, r in enumerate(c)], ","),
    "one column": lambda d, c: table(d / "c.txt", [c.ravel()]),
    "one row": lambda d, c: ragged(d / "c.txt", [c.ravel()]),
    "flat array": lambda d, c: c.ravel(),
    "flat upper": lambda d, c: table(d / "c.txt", [c[np.triu_indices(len(c))]]),
    "flat lower": lambda d, c: writers.saved(d / "c.npy", c[np.tril_indices(len(c))]),
}


@pytest.mark.parametrize("layout", PACKED)
def test_a_triangular_or_flattened_covariance(layout, tmp_path):
    # 36 numbers are both a square of 6 and a triangle of 8.
    for truth in (TRUTH, survey((0,)).cut(s_range=[50, 80]), survey((0,)).cut(s_range=[50, 90])):
        covariance = PACKED[layout](tmp_path, truth.covariance)
        assert_reads_as(Measurement.read(writers.named(truth), covariance), truth)


def test_errors_are_no_flattened_covariance():
    with pytest.raises(BisqError, match=r"numpy\.diag"):
        Measurement.read(DATA, TRUTH.errors.ravel()[:36] ** 2)


@pytest.mark.parametrize(
    ("data", "covariance"), [("wide", "square"), ("ecsv", "list by coordinates"), ("npy", "npy")]
)
def test_gzip(data, covariance, tmp_path):
    paths = writers.DATA[data](TRUTH, tmp_path), writers.COVARIANCES[covariance](TRUTH, tmp_path)
    packed = [path.with_name(f"{path.name}.gz") for path in paths]
    for path, target in zip(paths, packed, strict=True):
        target.write_bytes(gzip.compress(path.read_bytes()))
    assert_reads_as(Measurement.read(*packed), TRUTH)
    packed[1].write_bytes(packed[1].read_bytes()[:-20])
    with pytest.raises(BisqError, match="cut off"):
        Measurement.read(*packed)


@pytest.mark.parametrize(
    ("side", "layout", "count"),
    [
        ("data", "wide, no header", "20"),
        ("data", "wide", "20"),
        ("data", "wide, no header", "20 3"),
        ("data", "stacked", "20"),
        ("data", "stacked with ell", "40"),
        ("covariance", "square", "40"),
        ("covariance", "square", "40 40"),
        ("covariance", "list from 0", "40"),
        ("covariance", "upper list", "820"),
        ("covariance", "one column", "40"),
        ("covariance", "lower rows", "40"),
    ],
)
def test_a_leading_count_of_rows(side, layout, count, tmp_path):
    if layout in PACKED:
        path = PACKED[layout](tmp_path, COVARIANCE)
    else:
        path = (writers.DATA if side == "data" else writers.COVARIANCES)[layout](TRUTH, tmp_path)
    given, content = {"data": DATA, "covariance": COVARIANCE, side: path}, path.read_text()
    path.write_text(f"{count}\n{content}")
    assert_reads_as(Measurement.read(**given), TRUTH)
    path.write_text(f"{count}\n" + "".join(content.splitlines(keepends=True)[:-1]))
    with pytest.raises(BisqError):
        Measurement.read(**given)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("layout", ["square", "list from 0", "list by index and separation"])
def test_a_covariance_with_unlabelled_rows_of_power(layout, order, tmp_path):
    power = spectrum()
    whole = block_diag(*[power.covariance, COVARIANCE][::order])
    scales = np.concatenate([power.flat_s, TRUTH.flat_s][::order])
    columns = [np.arange(len(whole)), scales][: 1 + ("separation" in layout)]
    path = tmp_path / "c.txt"
    table(path, whole) if layout == "square" else writers.long_list(path, whole, columns)
    assert_reads_as(Measurement.read(DATA, path), TRUTH)
    assert_reads_as(Measurement.read((power.s, *power.poles), path), power)


@pytest.mark.parametrize("ells", [(0, 2), (0, 2, 4)])
@pytest.mark.parametrize("layout", ["square", "list from 0", "list by index and separation"])
def test_a_covariance_with_the_quadrupole_first(layout, ells, tmp_path):
    truth = survey(ells)
    order = np.r_[20:40, 0:20, 40 : 20 * len(ells)]
    swapped = writers.Truth(truth.edges, ells, truth.poles, truth.covariance[order][:, order])
    path = writers.COVARIANCES[layout](swapped, tmp_path)
    with pytest.raises(BisqError, match=r"variances fall.*`covariance_ells`"):
        Measurement.read(writers.named(truth), path)
    stated = [2, 0, 4][: len(ells)]
    assert_reads_as(Measurement.read(writers.named(truth), path, covariance_ells=stated), truth)


@pytest.mark.parametrize("padded", [slice(None), slice(-2, None), slice(0, 4), slice(8, 11)])
def test_a_multipole_padded_with_zeros_is_no_data(padded):
    poles = TRUTH.poles.copy()
    poles[1, padded] = 0
    data = writers.named(TRUTH.with_values(poles))
    with pytest.raises(BisqError, match=r"ξ2 at s = .* is exactly zero.*`ells`"):
        Measurement.read(data, COVARIANCE)
    assert_reads_as(Measurement.read(data, COVARIANCE, ells=[0]), TRUTH.cut([0]))


def test_a_value_that_rounds_to_zero_is_data():
    poles = TRUTH.poles.copy()
    poles[0, [12, -1]] = 0
    truth = TRUTH.with_values(poles)
    assert_reads_as(Measurement.read(writers.named(truth), COVARIANCE), truth)


@pytest.mark.parametrize("filler", [0.0, np.nan, -999.0, 1e30])
@pytest.mark.parametrize("kind", ["covariance", "inverse"])
def test_padding_that_the_cuts_drop(filler, kind, tmp_path):
    is_out, cuts = TRUTH.flat_s > 100, {"s_range": [50, 100]}
    kept = TRUTH.cut(**cuts)
    padded = TRUTH.with_values(np.where(is_out, filler, TRUTH.values))
    matrix = np.full((40, 40), filler if kind == "covariance" or filler != filler else 0.0)
    inner = kept.covariance if kind == "covariance" else np.linalg.inv(kept.covariance)
    matrix[np.ix_(~is_out, ~is_out)] = inner
    data = writers.DATA["wide"](padded, tmp_path)
    assert_reads_as(Measurement.read(data, matrix, covariance_kind=kind, **cuts), kept)


@pytest.mark.parametrize("layout", ["wide", "stacked", "ell"])
@pytest.mark.parametrize("filler", [0.0, np.nan])
@pytest.mark.parametrize("matrix_is_padded", [False, True])
def test_rows_of_padding_without_a_bin(layout, filler, matrix_is_padded, tmp_path):
    s, *poles = (np.r_[filler, own, filler, filler] for own in (TRUTH.s, *TRUTH.poles))
    columns = {
        "wide": ([s, *poles], "s xi0 xi2"),
        "stacked": ([np.tile(s, 2), np.ravel(poles)], "s xi"),
        "ell": ([np.repeat([0, 2], 23), np.tile(s, 2), np.ravel(poles)], "ell s xi"),
    }
    matrix, is_point = np.zeros((46, 46)), np.tile(s, 2) > 0
    matrix[np.ix_(is_point, is_point)] = COVARIANCE
    data = table(tmp_path / "xi.txt", *columns[layout])
    assert_reads_as(Measurement.read(data, matrix if matrix_is_padded else COVARIANCE), TRUTH)
