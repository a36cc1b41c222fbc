import math
import re

import numpy as np
import pytest
from scipy.optimize import brentq

from cobaya_bisq.basis.scales import ScaleFinder, find_scales

pytestmark = pytest.mark.quick

R = np.linspace(30, 150, 481)


@pytest.mark.parametrize("seed", range(20))
def test_a_cubic_has_its_scales_at_known_roots(seed):
    generator = np.random.default_rng(seed)
    dip = generator.uniform(70, 100)
    peak = dip + generator.uniform(8, 20)
    cubic = (-np.polynomial.Polynomial.fromroots([dip, peak])).integ()
    zero = peak + generator.uniform(5, 25)
    scales = find_scales(R, cubic(R) - cubic(zero))
    middle = (dip + peak) / 2
    assert scales == pytest.approx((middle, peak, dip, middle, zero), rel=1e-4)


@pytest.mark.parametrize("centre", np.linspace(85, 115, 7) + 0.123)
def test_a_bump_on_a_power_law_matches_root_finding(centre):
    def bump(r):
        return 0.002 * np.exp(-0.5 * ((r - centre) / 7) ** 2)

    def xi(r):
        return 20 / r**2 - 0.0013 + bump(r)

    def slope(r):
        return -40 / r**3 - bump(r) * (r - centre) / 49

    def curvature(r):
        return 120 / r**4 + bump(r) * ((r - centre) ** 2 / 49 - 1) / 49

    inflection = brentq(curvature, centre - 10, centre)
    dip, peak = brentq(slope, 50, inflection), brentq(slope, inflection, centre + 1)
    expected = ((dip + peak) / 2, peak, dip, inflection, brentq(xi, peak, 150))
    assert find_scales(R, xi(R)) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("xi", [R**-2, R / 100, 0 * R, -((R - 100) ** 2), (R - 90) ** 2])
def test_a_curve_without_both_dip_and_peak_has_no_feature(xi):
    scales = find_scales(R, xi)
    assert not scales.has_feature
    assert all(math.isnan(scale) for scale in scales)


def test_a_curve_that_stays_positive_lacks_only_the_zero_crossing():
    scales = find_scales(R, 2 + np.sin((R - 93) / 10) * np.exp(-(((R - 93) / 40) ** 2)))
    assert scales.linear_point == pytest.approx(93, rel=1e-4)
    assert math.isnan(scales.zero_crossing)


def test_the_finder_of_a_basis_agrees_with_the_summed_curve():
    functions = np.array([R**-2, np.exp(-0.5 * ((R - 100) / 7) ** 2), np.ones_like(R)])
    weights = np.array([20, 0.002, -0.0013])
    assert ScaleFinder(R, functions)(weights) == pytest.approx(find_scales(R, weights @ functions))


def test_the_fiducial_scales_match_the_reference(shared):
    path = shared / "reference" / "fiducial_xi.txt"
    header = dict(re.findall(r"(\w+)=([\d.]+)", path.read_text().splitlines()[2]))
    for name, value in find_scales(*np.loadtxt(path).T)._asdict().items():
        assert value == pytest.approx(float(header[name]), rel=2e-5), name


def test_a_batch_of_curves_with_and_without_a_feature():
    functions = np.array([R**-2, np.exp(-0.5 * ((R - 100) / 7) ** 2), np.ones_like(R)])
    weights = np.random.default_rng(0).uniform([0, -0.001, -0.003], [40, 0.003, 0.001], (5, 40, 3))
    found = ScaleFinder(R, functions)(weights)
    assert 0.2 < found.has_feature.mean() < 0.8
    for index in np.ndindex(5, 40):
        alone = find_scales(R, weights[index] @ functions)
        np.testing.assert_allclose([scale[index] for scale in found], alone)
