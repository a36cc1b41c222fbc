"""Each figure in the README, to the digits with which it is printed. Speed is in `benchmarks/`.

Those given as a bound are in test_surveys.py and cosmology/test_distances.py, at that bound.
"""

import re

import numpy as np
import pytest
import unusual
from runs import REPOSITORY

from cobaya_bisq import Basis, fit
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.training.ground_truth import compute_spectra


def stated(phrase):
    """The README's numbers in the place of each #."""
    pattern = re.escape(phrase).replace(r"\#", r"([\d.]+)")
    found = re.search(pattern, (REPOSITORY / "README.md").read_text(encoding="utf-8"))
    return [
        pytest.approx(float(n), abs=0.5 * 10.0 ** -len(n.partition(".")[2])) for n in found.groups()
    ]


def test_the_linear_point_of_boss(packages):
    result = fit(
        dataset="boss_dr12_z061", s_range=[50, 150], packages_path=packages, n_effective=20_000
    )
    found = result.summaries[""].constraints["r_lp"]
    assert [found.median, found.width] == stated("| # ± # Mpc/h")


def test_the_worst_pulls():
    """Both are on this spectrum."""
    assert [len(unusual.IN_BANK | unusual.IN_NO_BANK)] == stated("| # unusual spectra")
    (spectrum,) = compute_spectra([unusual.IN_BANK["2% in k, ω = 75"]], workers=1)
    mock = unusual.mock_of(spectrum, 5)
    found = [
        unusual.pulls(unusual.fitted(mock, n_effective=40_000, **own), mock)[0]
        for own in ({}, {"weight_prior": 0})
    ]
    assert found == stated("worst pull is #σ, where a template has #σ")


def test_the_price():
    mock = unusual.mock_of(fiducial_spectrum(), 1)
    free, template = (
        unusual.fitted(mock, n_effective=20_000, **own).summaries[""].constraints["r_lp"].width
        for own in ({}, {"weight_prior": 0})
    )
    assert [100 * (free / template - 1)] == stated("error is #% above")


def test_nine_functions(shared):
    with np.load(shared / "reference" / "stringent.npz") as bank:
        r, xi = bank["r"][::4], bank["xi"][:, ::4]
    found = []
    for basis in map(Basis.load, ("bao9", shared / "reference" / "published_basis.txt")):
        errors = basis.fit(r, xi, weighted=False) @ basis(r) / xi - 1
        found.append(100 * np.ptp(np.percentile(errors, [16, 84])) / 2)
    assert found == stated("#% on the stringent test, where the published nine give #%")
