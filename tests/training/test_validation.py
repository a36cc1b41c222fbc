import numpy as np
import pytest
from scipy.stats import norm

from cobaya_bisq import Basis, BisqError
from cobaya_bisq.cli import main
from cobaya_bisq.physics.spectrum import Spectrum
from cobaya_bisq.training import validate
from cobaya_bisq.training.bank import Bank
from cobaya_bisq.training.validation import Accuracy, smear, truncation_errors, width


def test_sigma_is_the_width_of_a_gaussian_whatever_its_outliers():
    residuals = norm.ppf(np.linspace(0, 1, 10_001)[1:-1], loc=5, scale=2)
    residuals[-100:] = 1e9
    assert width(residuals) == pytest.approx(2 * norm.ppf(0.84), rel=1e-3)


def test_errors_of_scales_are_those_of_a_known_dilation_and_a_lost_feature_counts(toy_xi):
    r = np.linspace(30, 150, 1181)
    bank = Bank(r, toy_xi(r, 1, np.array([[100.0]])))
    stretched = Accuracy(Basis(r, toy_xi(r, 1, np.array([[101.0]]))), bank).figures()
    for scale in ("dip", "peak", "linear_point", "zero_crossing"):
        assert stretched[scale] == pytest.approx(0.01, abs=1e-4)
    assert Accuracy(Basis(r, r[None] ** -1.5), bank).figures()["linear_point"] == np.inf


def test_the_published_basis_gives_its_known_figures(shared, tmp_path, capsys):
    basis, bank = (shared / "reference" / name for name in ("published_basis.txt", "stringent.npz"))
    assert main(["validate", str(basis), "--bank", str(bank), "-o", str(tmp_path / "a.png")]) == 0
    rows = {line.split()[0]: line.split() for line in capsys.readouterr().out.splitlines()}
    assert rows["stringent"][1:3] == ["250", "0.535"]
    assert float(rows["stringent"][6]) == pytest.approx(0.13, abs=0.01)
    assert float(rows["monomials"][2]) == pytest.approx(31, abs=1)
    assert (tmp_path / "a.png").stat().st_size > 20_000


def test_the_naive_network_beats_monomials_and_loses_to_the_svd(toy_table):
    validation = validate("bao6", bank=toy_table, limit=12, naive_epochs=60)
    sigma = {name: test.sigma for name, test in validation.comparisons.items()}
    assert sigma["SVD of the sample"] < sigma["naive network"] < sigma["monomials"]


def test_a_bank_outside_the_range_is_refused(tmp_path):
    np.savez(tmp_path / "far.npz", r=np.arange(200.0, 300), xi=np.ones((3, 100)))
    with pytest.raises(BisqError, match="does not overlap"):
        validate("bao9", bank=tmp_path / "far.npz")


def test_smearing_a_gaussian_adds_the_variances():
    def gaussian(r, variance):
        return np.exp(-(r**2) / (2 * variance)) / variance**1.5

    s = np.array([5.0, 40, 90])
    smeared = smear(lambda r: gaussian(r, 900), (0, 300), s, 12)
    np.testing.assert_allclose(smeared, gaussian(s, 900 + 144), rtol=1e-8)


def test_truncation_of_one_over_r_is_the_tail_of_a_gaussian():
    of_value, _ = truncation_errors(lambda r: 1 / r, (30, 150), 12)
    assert of_value == pytest.approx(norm.sf(30 / 12), rel=1e-4)


def test_the_papers_range_costs_about_one_per_cent_at_the_largest_smearing():
    reference = Basis.load("bao9").reference
    spectrum = Spectrum(reference.parameters, reference.r_drag, reference.k, reference.power)
    errors = {sigma: truncation_errors(spectrum.xi, (30, 150), sigma)[0] for sigma in (10, 12)}
    assert errors[10] < 0.01
    assert errors[12] == pytest.approx(0.01, rel=0.3)
