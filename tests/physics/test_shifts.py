"""The two dilations, A_iso and A_ap, that mode coupling gives the BAO feature."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import fsolve

from cobaya_bisq.physics.background import growth
from cobaya_bisq.physics.mode_coupling import ModeCoupling
from cobaya_bisq.physics.spectrum import fiducial_spectrum

pytestmark = pytest.mark.quick

OMEGA_M = 0.3153


@pytest.fixture(scope="module")
def coupling():
    spectrum = fiducial_spectrum()
    return ModeCoupling(spectrum.k, spectrum.power, spectrum.r_drag)


def halo(b1):
    """b1, b2 (Lazeyras et al. 2016) and the tidal bias."""
    return b1, 0.412 - 2.143 * b1 + 0.929 * b1**2 + 0.008 * b1**3, -2 / 7 * (b1 - 1)


def test_real_space_has_one_shift(coupling):
    expected = coupling.shift(2, 0.5, -0.3), 0
    assert coupling.shifts(2, 0.5, -0.3) == pytest.approx(expected, abs=1e-12)


def test_rare_tracers_fall_together_faster_along_the_line_of_sight():
    """For b2 ≫ b1 ≫ 1 only the infall of pairs is left, and redshift space adds f to it there."""
    spectrum = fiducial_spectrum()
    variance = quad(
        lambda k: k**2 * spectrum.power_at(k) * np.exp(-32 * k**2) / (2 * np.pi**2), 1e-4, 1
    )[0]
    b1, b2, f = 1e4, 1e8, 0.8
    a_iso, a_ap = ModeCoupling(spectrum.k, spectrum.power, 1e-4).shifts(b1, b2, f=f)
    infall = 2 * b2 / (3 * b1) * variance
    assert a_iso - a_ap / 3 == pytest.approx(infall, rel=2e-3)
    assert a_iso + 2 * a_ap / 3 == pytest.approx((1 + f) * infall, rel=2e-3)


@pytest.mark.parametrize(("b1", "b2", "tidal", "f"), [(1, 0, 0, 1), (2.2, 0.7, -0.5, 0.75)])
def test_the_dilated_wiggles_have_the_multipoles_of_the_whole_p22(b1, b2, tidal, f):
    """P22 is summed in three dimensions, at a node of the wiggles, where nothing is in phase."""
    r_d = 100.0
    k = 40 * np.pi / r_d

    def long_power(q):
        return 1e-2 * np.exp(-((q / 0.02) ** 2))

    def wiggles(k):
        return np.sin(k * r_d) / (k * r_d)

    def z2(p, q):
        p_length, q_length = np.linalg.norm(p, axis=0), np.linalg.norm(q, axis=0)
        cosine = (p * q).sum(axis=0) / (p_length * q_length)
        transport = cosine * (p_length / q_length + q_length / p_length) / 2
        density = b1 * (5 / 7 + transport + 2 / 7 * cosine**2)
        density += b2 / 2 + tidal * (cosine**2 - 1 / 3)
        k_par = p[2] + q[2]
        velocity = f * (k_par / k) ** 2 * (3 / 7 + transport + 4 / 7 * cosine**2)
        mapping = p[2] / p_length**2 * (b1 + f * (q[2] / q_length) ** 2)
        mapping += q[2] / q_length**2 * (b1 + f * (p[2] / p_length) ** 2)
        return density + velocity + f * k_par / 2 * mapping

    x, dx = np.polynomial.legendre.leggauss(24)
    q, polar, azimuth = np.meshgrid(0.04 * (x + 1), x, np.arange(24) * np.pi / 12, indexing="ij")
    volume = q**2 * 0.04 * dx[:, None, None] * dx[:, None] * np.pi / 12 / (2 * np.pi) ** 3
    across = np.sqrt(1 - polar**2)
    long = q * np.array([across * np.cos(azimuth), across * np.sin(azimuth), polar])
    variance = long_power(q) * np.exp(-32 * q**2) * volume

    def p22(mu):
        short = k * np.reshape([np.sqrt(1 - mu**2), 0, mu], (3, 1, 1, 1)) - long
        return 4 * np.sum(variance * z2(long, short) ** 2 * wiggles(np.linalg.norm(short, axis=0)))

    def dilated(a_iso, a_ap):
        k_par = k * x / np.exp(a_iso + 2 * a_ap / 3)
        k_true = np.hypot(k_par, k * np.sqrt(1 - x**2) / np.exp(a_iso - a_ap / 3))
        return (b1 + f * (k_par / k_true) ** 2) ** 2 * wiggles(k_true)

    multipoles = np.array([dx, (3 * x**2 - 1) / 2 * dx])
    loop = np.array([p22(mu) for mu in x])
    expected = fsolve(lambda a: multipoles @ (dilated(*a) - loop), [1e-8, 1e-8], epsfcn=1e-4)
    table = np.linspace(0, 1, 4001)
    shifts = ModeCoupling(table, long_power(table), r_d).shifts(b1, b2, tidal, f)
    assert shifts == pytest.approx(expected, rel=3e-3)


# A_iso and A_ap in percent, from velocileptors 3.1 (Chen et al. 2020, arXiv:2005.00523, and 2021,
# arXiv:2012.04636): REPT, and LPT_RSD with kIR = 0.2, for the fiducial spectrum, the biases of
# `halo`, and no b3 or counterterms. ξ_0 and ξ_2 with wiggles less those without were fitted over
# 50 < s < 150 with the linear wiggles: two dilations, amplitude, β, σ⊥, σ∥ and three broadband
# terms each, under the Gaussian covariance of a density of 3e-4 (h/Mpc)³.
@pytest.mark.parametrize(
    ("z", "b1", "eulerian", "lagrangian"),
    [
        (0.3, 2.0, (0.457, 0.496), (0.448, 0.451)),
        (0.56, 2.0, (0.378, 0.456), (0.374, 0.420)),
        (0.9, 1.2, (0.168, 0.350), (0.148, 0.284)),
        (0.9, 3.0, (0.477, 0.460), (0.498, 0.484)),
        (1.5, 2.0, (0.192, 0.273), (0.196, 0.264)),
    ],
)
def test_the_shifts_are_those_of_velocileptors(coupling, z, b1, eulerian, lagrangian):
    factor, f = growth(OMEGA_M, z)
    percent = 100 * factor**2 * np.array(coupling.shifts(*halo(b1), f))
    # The two schemes differ beyond one loop, so the allowance grows with the variance.
    assert percent == pytest.approx(eulerian, abs=0.1 * factor**2)
    assert percent == pytest.approx(lagrangian, abs=0.15 * factor**2)


def test_the_prior_is_the_scatter_of_random_tracers(coupling):
    factor, f = growth(OMEGA_M, 0.6)
    draws = np.random.default_rng(0).normal(size=(500, 3))
    draws = (draws - draws.mean(axis=0)) @ np.linalg.inv(np.linalg.cholesky(np.cov(draws.T))).T
    shifts = factor**2 * np.array(
        [
            coupling.shifts(*np.add(halo(2 + 0.4 * u), [0, v, 0.3 * w]), f)
            for u, v, w in draws.tolist()
        ]
    )
    mean, covariance = coupling.priors(OMEGA_M, 0.6, 2.0)
    assert mean == pytest.approx(shifts.mean(axis=0), rel=0.03)
    assert covariance == pytest.approx(np.cov(shifts.T), rel=0.2)


def test_without_a_bias_the_prior_mixes_the_tracers_of_that_redshift(coupling):
    factor, _ = growth(OMEGA_M, 0.3)
    (bright, bright_scatter), (red, red_scatter) = (
        coupling.priors(OMEGA_M, 0.3, b / factor) for b in (1.34, 1.7)
    )
    mean, covariance = coupling.priors(OMEGA_M, 0.3, None)
    between = np.outer(red - bright, red - bright) / 4
    np.testing.assert_allclose(mean, (bright + red) / 2)
    np.testing.assert_allclose(covariance, between + (bright_scatter + red_scatter) / 2)
