"""Well-formed input that is wrong, or that could be read in two ways."""

import dataclasses

import numpy as np
import pytest
from measurement import writers
from measurement.writers import assert_reads_as, random_truth, survey, table

from cobaya_bisq import BisqError, Measurement
from cobaya_bisq.measurement import Points, ReadOptions

pytestmark = pytest.mark.quick

TRUTH = survey()
DATA, COVARIANCE = writers.named(TRUTH), TRUTH.covariance


def changed(index, value):
    matrix = COVARIANCE.copy()
    matrix[index] = value
    return matrix


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (changed((3, 4), 1e-6), "is not symmetric.*row 4 and row 5"),
        (changed(([3, 4], [4, 3]), 1e-4), "is not positive definite.*smallest eigenvalue"),
        (changed((3, 3), -1e-6), r"is not positive definite.*ξ0 at s = 67\.5"),
        (np.cov(TRUTH.mocks(40).T), "is not positive definite"),
        (changed((23, 23), np.inf), r"ξ2 at s = 67\.5 is inf"),
        (COVARIANCE[:-1, :-1], "wrong size.*39 values.*holds 40"),
        (COVARIANCE[:-1], "wrong size.*39 rows of 40"),
        (np.vstack([COVARIANCE, COVARIANCE]), "wrong size"),
        (COVARIANCE / np.outer(TRUTH.errors, TRUTH.errors), "correlation matrix"),
        (np.linalg.inv(COVARIANCE), "`covariance_kind: inverse`"),
        (COVARIANCE * np.outer(TRUTH.flat_s, TRUTH.flat_s) ** 2, "s²ξ"),
    ],
)
def test_bad_covariances(matrix, message, tmp_path):
    with pytest.raises(BisqError, match=rf"(?s)matrix\.txt.*{message}"):
        Measurement.read(DATA, table(tmp_path / "matrix.txt", matrix.T))
    with pytest.raises(BisqError, match=f"`covariance`.*{message}"):
        Measurement.read(DATA, matrix)


def test_an_inverse_is_inverted_before_it_is_cut():
    cuts = {"ells": [0], "s_range": [80, 120]}
    read = Measurement.read(DATA, np.linalg.inv(COVARIANCE), covariance_kind="inverse", **cuts)
    assert_reads_as(read, TRUTH.cut(**cuts))


def test_a_name_alone_does_not_invert(tmp_path):
    assert_reads_as(
        Measurement.read(DATA, table(tmp_path / "high_precision.txt", COVARIANCE)), TRUTH
    )
    with pytest.raises(BisqError, match=r"speak of an inverse.*`covariance_kind: inverse`"):
        Measurement.read(DATA, table(tmp_path / "inv_cov.txt", 0.5 * np.eye(40)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"s_range": [160, 200]}, r"`s_range: \[160.0, 200.0\]` is empty.*52\.5 to 147\.5"),
        ({"s_range": [150, 50]}, "`s_range.*empty"),
        ({"s_range": [50]}, "`s_range"),
        ({"ells": [0, 4]}, "`ells` asks for ξ4"),
        ({"ells": [0, 0]}, "each multipole once"),
        ({"ells": []}, "each multipole once"),
        ({"s_rnage": [50, 150]}, "Did you mean `s_range`.*covariance_order"),
        ({"covariance_order": "by_r"}, "'by_ell', 'by_s' or 'as_data'"),
        ({"covariance_scale": 0}, "`covariance_scale: 0`"),
        ({"covariance_scale": np.nan}, "finite"),
        ({"covariance_ells": [0, 2, 4]}, "wrong size"),
        ({"covariance_columns": ["i", "k", "cov"]}, "`covariance_columns`"),
        ({"units": "Mpc"}, "`units: Mpc` and `h` go together"),
        ({"h": 0.7}, "`units: Mpc` and `h` go together"),
        ({"units": "Mpc", "h": 67.6}, "`h: 67.6`"),
        ({"s_edges": [50, 100, 150]}, "`s_edges` makes 2 bins"),
        ({"data_row": 0}, "Remove `data_row`"),
        ({"data_ells": [0, 4]}, "`data_ells`"),
        ({"columns": ["s", "xi0", "second"]}, "valid names are"),
        ({"columns": ["s", "xi0"]}, "3 columns, but `columns` names 2"),
    ],
)
def test_bad_options(options, message, tmp_path):
    with pytest.raises(BisqError, match=message):
        Measurement.read(writers.DATA["wide"](TRUTH, tmp_path), COVARIANCE, **options)


def test_a_missing_covariance(tmp_path):
    for layout in ("wide", "lsstypes", "npz by multipole", "npz with ells", "npy", "mapping"):
        with pytest.raises(BisqError, match="holds no covariance"):
            Measurement.read(writers.DATA[layout](TRUTH, tmp_path))


@pytest.mark.parametrize("layout", writers.DATA)
def test_values_that_are_s2_xi(layout, tmp_path):
    data = writers.DATA[layout](TRUTH.with_values(TRUTH.s**2 * TRUTH.poles), tmp_path)
    with pytest.raises(BisqError, match="s²ξ"):
        Measurement.read(data, COVARIANCE)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("s s2xi0 s2xi2", "s²ξ"),
        ("s s^2*xi_0 s^2*xi_2", "s²ξ"),
        ("k P0 P2", "look like separations"),
        ("rp pi xi", "a projected function"),
        ("s xi0_pre xi0_post", "same multipole"),
        ("n xi0 xi2", "bin centre"),
        ("s xi0 err0 xi2", "3 columns, but the header names 4"),
        ("the quadrupole, then the monopole", "`data_ells`"),
    ],
)
def test_headers_that_rule_out_the_usual_reading(header, message, tmp_path):
    with pytest.raises(BisqError, match=message):
        Measurement.read(table(tmp_path / "xi.txt", DATA.values(), header), COVARIANCE)


@pytest.mark.parametrize("layout", ["file per multipole", "wide, errors between", "stacked"])
def test_errors_that_contradict_the_diagonal(layout, tmp_path):
    data = writers.DATA[layout](TRUTH, tmp_path)
    tilt = np.linspace(0.9, 1.1, 40)
    for factor in (2.0, 0.5, np.outer(tilt, tilt)):
        with pytest.raises(BisqError, match=r"line \d+: the error of ξ"):
            Measurement.read(data, factor * COVARIANCE)
    Measurement.read(data, 1.08 * COVARIANCE)
    Measurement.read(data, COVARIANCE, covariance_scale=0.1)
    assert_reads_as(Measurement.read(data, 10 * COVARIANCE, covariance_scale=0.1), TRUTH)
    if layout != "stacked":
        Measurement.read(data, 2 * COVARIANCE, check_errors=False)


def test_titles_are_not_headers(tmp_path):
    data = table(tmp_path / "xi2pcf.txt", DATA.values(), "Monopole and quadrupole")
    covariance = table(tmp_path / "c.txt", COVARIANCE, "covariance between i and j")
    assert_reads_as(Measurement.read(data, covariance), TRUTH)


def test_a_power_spectrum_without_a_header():
    with pytest.raises(BisqError, match="wavenumbers"):
        Measurement.read((TRUTH.s / 500, 1e6 * TRUTH.poles), 1e12 * COVARIANCE, observables="xi")


def test_rounded_errors_do_not_contradict(tmp_path):
    truth = survey((0,))
    columns = [truth.s, truth.values, truth.errors[0].round(4)]
    assert_reads_as(Measurement.read(table(tmp_path / "xi.txt", columns), truth.covariance), truth)


def test_a_positive_column_without_a_header_is_not_guessed(tmp_path):
    truth = TRUTH.with_values(np.abs(TRUTH.poles))
    data = writers.DATA["wide, no header"](truth, tmp_path)
    for covariance in (COVARIANCE, writers.COVARIANCES["list by coordinates"](truth, tmp_path)):
        with pytest.raises(BisqError, match="`columns`"):
            Measurement.read(data, covariance, check_errors=False)
    assert_reads_as(Measurement.read(data, COVARIANCE, columns=["s", "xi0", "xi2"]), truth)


def test_a_size_that_fits_the_cuts_proves_nothing():
    """Ten bins could be any ten."""
    covariance = TRUTH.cut(s_range=[60, 110]).covariance
    with pytest.raises(BisqError, match="`covariance_s_range`"):
        Measurement.read(DATA, covariance, s_range=[70, 120])


def test_two_multipoles_of_thirty_bins_are_not_three_of_twenty():
    covariance = random_truth(0, (0, 2), np.arange(30, 181, 5)).covariance
    with pytest.raises(BisqError, match="shows 2 multipoles of 30 bins"):
        Measurement.read(writers.named(survey((0, 2, 4))), covariance)


def test_more_multipoles_in_the_covariance_than_in_the_data():
    monopole = writers.named(TRUTH.cut([0]))
    assert_reads_as(Measurement.read(monopole, COVARIANCE), TRUTH.cut([0]))
    with pytest.raises(BisqError, match="`covariance_ells`"):
        Measurement.read(monopole, 1e-6 * np.eye(40))
    assert len(Measurement.read(monopole, 1e-6 * np.eye(40), covariance_ells=[0, 2]).values) == 20


def test_a_matrix_ordered_by_separation_is_noticed():
    for truth in (TRUTH, survey((0, 2, 4))):
        data, matrix = writers.named(truth), writers.by_separation(truth)
        with pytest.raises(BisqError, match="`covariance_order`"):
            Measurement.read(data, matrix)
        assert_reads_as(Measurement.read(data, matrix, covariance_order="by_s"), truth)


def test_data_in_an_unusual_order():
    order = np.argsort(-TRUTH.flat_s, kind="stable")
    data = {"ell": TRUTH.flat_ell[order], "s": TRUTH.flat_s[order], "xi": TRUTH.values[order]}
    matrix = COVARIANCE[order][:, order]
    with pytest.raises(BisqError, match="`covariance_order`"):
        Measurement.read(data, matrix)
    assert_reads_as(Measurement.read(data, matrix, covariance_order="as_data"), TRUTH)
    assert_reads_as(Measurement.read(data, COVARIANCE, covariance_order="by_ell"), TRUTH)


def test_a_covariance_that_follows_falling_multipoles():
    data = {"s": TRUTH.s, "xi2": TRUTH.poles[1], "xi0": TRUTH.poles[0]}
    matrix = np.roll(COVARIANCE, 20, axis=(0, 1))
    with pytest.raises(BisqError, match="`covariance_ells`"):
        Measurement.read(data, matrix)
    assert_reads_as(Measurement.read(data, matrix, covariance_ells=[2, 0]), TRUTH)


def test_a_precise_covariance_with_the_quadrupole_first():
    """Its variances end below 1, as those of a block of ξ would."""
    k = np.arange(0.0025, 0.5, 0.005)
    data, variances = {"k": k, "P0": 200 / k, "P2": 100 / k}, np.kron([1, 5], 0.03 / k**4)
    swapped = np.diag(np.roll(variances, 100))
    with pytest.raises(BisqError, match=r"fall with ℓ.*`covariance_ells`, such as \[2, 0\]"):
        Measurement.read(data, swapped)
    read = Measurement.read(data, swapped, covariance_ells=[2, 0])
    np.testing.assert_array_equal(read.covariance, np.diag(variances))


def test_the_covariance_of_abacus_with_the_quadrupole_first(shared):
    data, path = (shared / "data" / "abacus" / f"pk_recsym_{n}.txt" for n in ("mean", "cov"))
    covariance = np.loadtxt(path) / 25
    swapped = np.roll(covariance, 100, axis=(0, 1))
    with pytest.raises(BisqError, match="fall with ℓ"):
        Measurement.read(data, swapped)
    read = Measurement.read(data, swapped, covariance_ells=[2, 0])
    np.testing.assert_allclose(read.covariance, covariance)


def test_a_covariance_of_the_right_size_blames_the_option_that_contradicts_it():
    with pytest.raises(BisqError, match=r"fits `data`.*for the multipoles \[0\].*not what to fit"):
        Measurement.read(DATA, COVARIANCE, ells=[0], covariance_ells=[0])


def test_a_covariance_of_five_multipoles_that_the_data_name():
    truth = survey((0, 1, 2, 3, 4))
    assert_reads_as(Measurement.read(writers.named(truth), truth.covariance), truth.cut([0, 2, 4]))


def test_unnamed_files_of_multipoles(tmp_path):
    truth = survey((0, 2, 4)).cut([0, 4])
    files = [
        table(tmp_path / f"{n}.txt", [truth.s, xi]) for n, xi in zip("ab", truth.poles, strict=True)
    ]
    assert_reads_as(Measurement.read(files, truth.covariance, data_ells=[0, 4]), truth)
    with pytest.raises(BisqError, match="listed twice"):
        Measurement.read([files[0], files[0]], truth.covariance)
    files[1].write_text(files[0].read_text())
    with pytest.raises(BisqError, match="ξ2 repeats the numbers of ξ0"):
        Measurement.read(files, truth.covariance)
    liar = table(tmp_path / "monopole.txt", [truth.s, truth.poles[0]], "quadrupole")
    with pytest.raises(BisqError, match="`data_ells`"):
        Measurement.read(liar, COVARIANCE)


def test_rascalc_results_of_other_modes(tmp_path):
    name = "Rescaled_Covariance_Matrices_Default_n20_m2.npz"
    with pytest.raises(BisqError, match="bins in μ"):
        Measurement.read(DATA, writers.saved(tmp_path / name, full_theory_covariance=COVARIANCE))


def test_a_rascalc_name_that_contradicts_the_size(tmp_path):
    with pytest.raises(BisqError, match=r"wrong size.*45 bins"):
        Measurement.read(DATA, table(tmp_path / "xi02_lin4_s20-200_cov.txt", COVARIANCE))


def test_the_constructor_validates_and_freezes():
    good = {"points": Points.grid("xi", [0, 2], TRUTH.pairs), "values": TRUTH.values}
    good["covariance"] = COVARIANCE
    measurement = Measurement(**good)
    assert_reads_as(measurement, TRUTH)
    assert not np.shares_memory(measurement.values, TRUTH.values)
    with pytest.raises(ValueError, match="read-only"):
        measurement.covariance[0, 0] = 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        measurement.values = TRUTH.values
    for name, value in [
        ("values", TRUTH.values[1:]),
        ("values", np.r_[np.nan, TRUTH.values[1:]]),
        ("covariance", -COVARIANCE),
        ("covariance", np.triu(COVARIANCE)),
    ]:
        with pytest.raises(BisqError, match=f"`{name}`"):
            Measurement(**{**good, name: value})


def test_none_stands_for_the_default():
    assert ReadOptions.parse(dict.fromkeys(ReadOptions.model_fields)) == ReadOptions()
