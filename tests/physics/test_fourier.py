"""P_ℓ(k) against direct integrals over modes, and windows against a 3-D convolution."""

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from numpy.polynomial.legendre import leggauss
from scipy.integrate import simpson
from scipy.special import eval_legendre, spherical_jn

from cobaya_bisq import Basis, Measurement
from cobaya_bisq.measurement import Points, WindowMatrix, WindowMultipoles
from cobaya_bisq.observables import OBSERVABLES, Span
from cobaya_bisq.observables.correlation import CorrelationMultipoles
from cobaya_bisq.observables.power import SpectrumMultipoles
from cobaya_bisq.physics.exact import Galaxies
from cobaya_bisq.physics.functions import tabulated_xi
from cobaya_bisq.physics.power import Distortion
from cobaya_bisq.physics.spectrum import fiducial_spectrum, without_wiggles
from cobaya_bisq.physics.weight_prior import WeightPrior

pytestmark = pytest.mark.quick

EDGES = 0.01 * np.c_[1:35, 2:36]
BINS = Points.grid("pk", (0, 2, 4), EDGES)
TEMPLATE = WeightPrior(Basis.load("default"), 0)
LINEAR = fiducial_spectrum().power_at
MU, DMU = (half[12:] for half in leggauss(24))
DISTORTIONS = [
    Distortion(2, 0.4, 3, 5, 1.0, 1.0),
    Distortion(1.3, 0.5, 6, 10, 1.08, 0.9),
    Distortion(3, 0.3, 0, 2, 0.9, 1.2),
]


def power(d, across, along, smoothing=None):
    """At the components of k in the data's coordinates."""
    q_perp = d.q * d.alpha_ap ** (-1 / 3)
    across, along = across / q_perp, along / (q_perp * d.alpha_ap)
    k = np.hypot(across, along)
    kept = 1 if smoothing is None else 1 - np.exp(-0.5 * (k * smoothing) ** 2)
    smearing = np.exp(-0.5 * ((across * d.sigma_perp) ** 2 + (along * d.sigma_par) ** 2))
    return d.amplitude / d.q**3 * (1 + d.beta * (along / k) ** 2 * kept) ** 2 * smearing * LINEAR(k)


def binned(function, nodes=6):
    x, dx = leggauss(nodes)
    k = EDGES.mean(axis=1)[:, None] + 0.005 * x
    values = function(k[..., None] * np.sqrt(1 - MU**2), k[..., None] * MU)
    poles = [(2 * ell + 1) * values @ (eval_legendre(ell, MU) * DMU) for ell in (0, 2, 4)]
    return np.sum(np.array(poles) * k**2 * dx, axis=-1) / np.sum(k**2 * dx, axis=-1)


def worst(found, exact):
    """As a share of the monopole in the same bin."""
    exact = np.reshape(exact, (-1, len(EDGES)))
    return np.abs((np.reshape(found, exact.shape) - exact) / exact[0]).max()


def galaxies(d, **more):
    return Galaxies(d.amplitude, d.beta, d.sigma_perp, d.sigma_par, **more).dilated(d.q, d.alpha_ap)


@pytest.mark.parametrize("d", DISTORTIONS)
@pytest.mark.parametrize("smoothing", [None, 15])
def test_a_periodic_box(d, smoothing):
    exact = binned(lambda across, along: power(d, across, along, smoothing))
    assert (
        worst(SpectrumMultipoles(TEMPLATE.spectra, BINS, span=Span(smoothing=smoothing))(d), exact)
        < 3e-4
    )
    mock = OBSERVABLES["pk"].exact(fiducial_spectrum(), galaxies(d, smoothing=smoothing), BINS)
    assert worst(mock, exact) < 1e-5


@pytest.mark.parametrize("d", DISTORTIONS)
def test_a_gaussian_window_is_a_convolution(d):
    """Q = 0.9 exp(−s⊥²/2a² − s∥²/2b²) scatters each mode by 1/a across and 1/b along."""
    a, b, s = 330.0, 240.0, np.arange(0.5, 2000)
    q = 0.9 * np.exp(-0.5 * s[:, None] ** 2 * ((1 - MU**2) / a**2 + MU**2 / b**2))
    ells = np.arange(0, 10, 2)
    poles = np.array([(2 * ell + 1) * q @ (eval_legendre(ell, MU) * DMU) for ell in ells])
    window = WindowMultipoles(s, ells, poles)
    x, weights = hermegauss(10)
    dx, dy, dz = (own.ravel() for own in np.meshgrid(x / a, x / a, x / b))
    weights = np.einsum("i,j,k", *[weights / weights.sum()] * 3).ravel()

    def convolved(across, along):
        moved = np.hypot(across[..., None] + dx, dy), along[..., None] + dz
        return 0.9 * power(d, *moved) @ weights

    exact = binned(convolved, 4)
    found = SpectrumMultipoles(TEMPLATE.spectra, BINS, window)(d)
    mock = OBSERVABLES["pk"].exact(fiducial_spectrum(), galaxies(d), BINS, window)
    print(f"fit {worst(found, exact):.1e}, mocks {worst(mock, exact):.1e}")
    assert worst(found, exact) < 1e-3
    assert worst(mock, exact) < 1e-3


@pytest.mark.parametrize("d", DISTORTIONS[:2])
def test_the_window_of_eboss_in_both_forms(d, shared):
    folder = shared / "data" / "eboss_dr16_lrg_pk"
    cuts = {"observables": "pk", "k_range": [0.02, 0.3]}
    table = Measurement.read(
        f"{folder}/*postrecon*", f"{folder}/ez*", window=f"{folder}/Win*", **cuts
    )
    matrix = Measurement.read(shared / "data/formats/lsstypes_spectrum_likelihood.h5", **cuts)
    bins = table.points
    (by_table,), (by_matrix,) = (
        SpectrumMultipoles(TEMPLATE.spectra, bins, m.windows["", "pk"])(d) for m in (table, matrix)
    )
    exact = OBSERVABLES["pk"].exact(fiducial_spectrum(), galaxies(d), bins, table.windows["", "pk"])
    errors = [np.abs((own - exact) / np.tile(exact[:28], 2)).max() for own in (by_table, by_matrix)]
    print(f"table {errors[0]:.1e}, matrix {errors[1]:.1e}")
    assert errors[0] < 1e-3
    assert errors[1] < 3e-3  # the file's own matrix has bins of 0.005


@pytest.mark.parametrize("d", DISTORTIONS)
def test_a_matrix_that_reaches_far_beyond_the_basis(d):
    k = np.geomspace(1e-4, 5, 700)
    rows = 1 / (1 + ((EDGES.mean(axis=1)[:, None] - k) / 0.005) ** 2) * np.gradient(k)
    matrix = np.kron([[1, 0.1, 0], [0.3, 1, 0.1], [0, 0.2, 1]], rows / rows.sum(axis=1)[:, None])
    theory = Points.grid("pk", (0, 2, 4), np.c_[k, k])
    values = power(d, k[:, None] * np.sqrt(1 - MU**2), k[:, None] * MU)
    poles = [(2 * ell + 1) * values @ (eval_legendre(ell, MU) * DMU) for ell in (0, 2, 4)]
    window = WindowMatrix(matrix, theory.ell, theory.edges)
    assert (
        worst(SpectrumMultipoles(TEMPLATE.spectra, BINS, window)(d), matrix @ np.ravel(poles))
        < 1e-3
    )


def desi_power(d, across, along):
    """As in desilike's DampedBAOWigglesPowerSpectrumMultipoles."""
    smooth = without_wiggles(fiducial_spectrum()).power_at
    k, q_perp = np.hypot(across, along), d.q * d.alpha_ap ** (-1 / 3)
    true_k = np.hypot(across / q_perp, along / (q_perp * d.alpha_ap))
    wiggles = power(d, across, along) * d.q**3 * (1 - smooth(true_k) / LINEAR(true_k))
    fingers = (1 + (along * d.sigma_s) ** 2 / 2) ** -2
    return d.amplitude * (1 + d.beta * (along / k) ** 2) ** 2 * fingers * smooth(k) + wiggles


def test_fingers_of_god_damp_the_smooth_part_alone():
    d, split = Distortion(2, 0.4, 3, 6, 1.04, 0.95, sigma_s=4), TEMPLATE.split_spectra
    assert worst(SpectrumMultipoles(split, BINS)(d), binned(lambda *k: desi_power(d, *k))) < 3e-4

    s, k = np.arange(50.0, 151, 10), np.linspace(1e-4, 4, 16001)
    values = desi_power(d, k[:, None] * np.sqrt(1 - MU**2), k[:, None] * MU)
    exact = []
    for ell in (0, 2):
        pole = (2 * ell + 1) * values @ (eval_legendre(ell, MU) * DMU) * np.exp(-(k**4) / 8)
        exact.append(1j**ell * simpson(k**2 * pole * spherical_jn(ell, k * s[:, None]), x=k))
    exact = np.real(exact) / (2 * np.pi**2)
    bins = Points.grid("xi", (0, 2), np.c_[s, s])
    found = CorrelationMultipoles(split.radial, bins, smooth=tabulated_xi(split.smooth))(d)
    assert np.abs(s**2 * (found.reshape(2, -1) - exact)).max() < 1e-3 * np.max(s**2 * exact[0])


def test_a_departure_from_the_reference_is_the_transform_of_its_function():
    prior, k = WeightPrior(Basis.load("default"), 1), np.arange(0.03, 0.4, 0.01)
    r, masses = prior.functions
    exact = np.sinc(np.outer(k, r) / np.pi) @ masses[:, :-1]
    assert np.abs((prior.spectra.power(k)[:, :-1] - exact) / LINEAR(k)[:, None]).max() < 0.01


def cubic_b_spline(x):
    x = np.abs(x)
    return np.where(x < 1, (4 - 6 * x**2 + 3 * x**3) / 6, (2 - x).clip(0) ** 3 / 6)


def test_the_splines_of_desi():
    spacing, points = 2 * np.pi / fiducial_spectrum().r_drag, Points.grid("pk", [0, 2], EDGES[1:29])
    k = np.linspace(*EDGES[1:29].T, 41)
    splines = [simpson(k**2 * cubic_b_spline(k / spacing - n), axis=0) for n in range(-1, 7)]
    expected = np.kron(np.eye(2), splines / simpson(k**2, axis=0))
    np.testing.assert_allclose(
        OBSERVABLES["pk"].broadband("desi", points, None), expected, atol=2e-4
    )

    s, k = np.arange(50.0, 151, 4), np.linspace(0, 3 * spacing, 2001)
    terms = OBSERVABLES["xi"].broadband("desi", Points.grid("xi", [0, 2], np.c_[s, s]), None)
    bessel = k**2 * spherical_jn(2, k * s[:, None])
    transforms = [-simpson(bessel * cubic_b_spline(k / spacing - n), x=k) for n in (0, 1)]
    powers = np.kron(np.eye(2), [s**0, (s / 100) ** 2])
    np.testing.assert_allclose(
        terms, np.r_[powers, np.c_[np.zeros((2, 26)), transforms]], 1e-6, 1e-12
    )
