"""The operator, against closed forms, brute force in configuration space, and reference tables."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad, simpson
from scipy.special import eval_legendre, spherical_jn

from cobaya_bisq import Basis, BisqError
from cobaya_bisq.measurement import Points
from cobaya_bisq.observables import Span
from cobaya_bisq.observables.correlation import CorrelationMultipoles
from cobaya_bisq.physics.power import Distortion
from cobaya_bisq.physics.quadrature import RadialFunctions
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.physics.weight_prior import WeightPrior

pytestmark = pytest.mark.quick

S = np.arange(52.5, 150, 5)
EDGES = np.c_[S - 2.5, S + 2.5]
WIDTH = 40.0


def gaussian(r):
    return np.exp(-0.5 * (r / WIDTH) ** 2)


def tabulated(spectrum):
    return RadialFunctions.tabulate(spectrum.xi, 0, 600)


def points(ells):
    return Points.grid("xi", ells, np.c_[S, S])


@pytest.mark.parametrize("sigma", [0, 3, 12])
def test_a_smeared_gaussian_is_a_wider_gaussian(sigma):
    operator = CorrelationMultipoles(RadialFunctions.tabulate(gaussian, 0, 400), points((0,)))
    variance = WIDTH**2 + sigma**2
    exact = (WIDTH**2 / variance) ** 1.5 * np.exp(-0.5 * S**2 / variance)
    found = operator(Distortion(sigma_perp=sigma, sigma_par=sigma))[0]
    np.testing.assert_allclose(found, exact, atol=1e-5)


@pytest.mark.parametrize(("q", "alpha_ap"), [(1, 1), (0.9, 1.2), (1.1, 0.8)])
def test_anisotropic_smearing_distortion_and_bin_average_of_a_gaussian(q, alpha_ap):
    along, across = WIDTH**2 + 12**2, WIDTH**2 + 5**2
    q_par, q_perp = q * alpha_ap ** (2 / 3), q * alpha_ap ** (-1 / 3)
    s, mu = np.linspace(*EDGES.T, 21)[..., None], np.linspace(0, 1, 201)
    exponent = s**2 * ((q_par * mu) ** 2 / along + q_perp**2 * (1 - mu**2) / across)
    xi = WIDTH**3 / (np.sqrt(along) * across) * np.exp(-exponent / 2)
    averaged = simpson(xi * s**2, axis=0) / simpson(s**2, axis=0)
    exact = [(2 * ell + 1) * simpson(averaged * eval_legendre(ell, mu), x=mu) for ell in (0, 2, 4)]
    operator = CorrelationMultipoles(
        RadialFunctions.tabulate(gaussian, 0, 400), Points.grid("xi", (0, 2, 4), EDGES)
    )
    found = operator(Distortion(1, 0, 5, 12, q, alpha_ap))
    np.testing.assert_allclose(found.reshape(3, -1), exact, atol=2e-5)


def test_isotropic_smearing_is_the_papers_integral():
    spectrum, sigma = fiducial_spectrum(), 8.0
    r = np.linspace(0.01, 260, 5001)
    kernel = np.exp(-0.5 * ((r - S[:, None]) / sigma) ** 2)
    kernel -= np.exp(-0.5 * ((r + S[:, None]) / sigma) ** 2)
    exact = simpson(r * spectrum.xi(r) * kernel, x=r) / (np.sqrt(2 * np.pi) * sigma * S)
    found = CorrelationMultipoles(tabulated(spectrum), points((0,)))(Distortion(1, 0, sigma, sigma))
    np.testing.assert_allclose(S**2 * found[0], S**2 * exact, atol=2e-3)


def test_the_kaiser_limit_is_hamiltons():
    beta = 0.5
    inside = [
        np.array([(n + 1) / s ** (n + 1) * quad(lambda r: r**n * gaussian(r), 0, s)[0] for s in S])  # noqa: B023
        for n in (2, 4)
    ]
    exact = [
        (1 + 2 * beta / 3 + beta**2 / 5) * gaussian(S),
        (4 * beta / 3 + 4 * beta**2 / 7) * (gaussian(S) - inside[0]),
        8 * beta**2 / 35 * (gaussian(S) + 2.5 * inside[0] - 3.5 * inside[1]),
    ]
    operator = CorrelationMultipoles(RadialFunctions.tabulate(gaussian, 0, 400), points((0, 2, 4)))
    np.testing.assert_allclose(operator(Distortion(beta=beta)).reshape(3, -1), exact, atol=1e-5)


@pytest.mark.parametrize("smoothing", [None, 15.0])
def test_scale_dependent_bias_against_a_direct_transform(smoothing):
    spectrum = fiducial_spectrum()
    k, mu = np.linspace(1e-4, 1.2, 6001)[:, None], np.linspace(0, 1, 81)
    kept = 1 if smoothing is None else 1 - np.exp(-0.5 * (k * smoothing) ** 2)
    bias = 1 + 1.5 * (2.5 * k) ** 2 + 0.4 * mu**2 * kept * (1 + 2 * (2.5 * k) ** 2)
    power = 2 * bias**2 * np.exp(-0.5 * k**2 * (36 + 64 * mu**2)) * spectrum.power_at(k)
    exact = []
    for ell in (0, 2):
        pole = (2 * ell + 1) * simpson(power * eval_legendre(ell, mu), x=mu)
        integrand = k.T**2 * pole * spherical_jn(ell, k.T * S[:, None])
        exact.append((-1) ** (ell // 2) * simpson(integrand, x=k[:, 0]) / (2 * np.pi**2))
    operator = CorrelationMultipoles(
        tabulated(spectrum), points((0, 2)), span=Span(sigma=18, smoothing=smoothing)
    )
    found = operator(Distortion(2, 0.4, 6, 10, 1, 1, B_1=1.5, B_v=-2)).reshape(2, -1)
    assert np.abs(S**2 * (found - exact)).max() < 5e-4 * np.abs(S**2 * exact[0]).max()


@pytest.mark.parametrize(
    ("name", "distortion"),
    [
        ("pre_recon", Distortion(1, 0.4, 6, 10, 1.03, 1.06)),
        ("real_space", Distortion(1, 0, 8, 8)),
        ("reciso", Distortion(1, 0.4, 3, 5, 0.96, 0.94)),
    ],
)
def test_the_basis_fit_reproduces_the_reference_multipoles(shared, name, distortion):
    s, *exact = np.loadtxt(shared / "reference" / f"multipoles_{name}.txt").T
    basis = Basis.load("default")
    reference = replace(basis, prior=basis.prior._replace(mean=basis.reference.weights))
    functions, smoothing = WeightPrior(reference, 0).functions, 15.0 if name == "reciso" else None
    operator = CorrelationMultipoles(
        functions, Points.grid("xi", (0, 2, 4), EDGES), span=Span(smoothing=smoothing)
    )
    found = operator(distortion).reshape(3, -1)
    error = np.abs(s**2 * (found - exact)).max() / np.abs(s**2 * exact[0]).max()
    print(f"{name}: {error:.3%} of max s²ξ0")
    assert error < 0.002


def test_a_batch_is_its_points_one_by_one_in_any_order_of_the_bins():
    functions, rng = WeightPrior(Basis.load("default"), 3).functions, np.random.default_rng(0)
    bins, order = Points.grid("xi", (0, 2), EDGES), rng.permutation(40)
    shuffled = CorrelationMultipoles(functions, bins[order])
    values = rng.uniform(0.9, 1.1, (8, 2, 3)) * np.array([2, 0.4, 3, 5, 1, 1, 1, -1])[:, None, None]
    batch = CorrelationMultipoles(functions, bins)(Distortion(*values))
    assert batch.shape == (2, 3, functions.masses.shape[1], 40)
    for index in np.ndindex(2, 3):
        one = shuffled(Distortion(*(float(own[index]) for own in values)))
        np.testing.assert_allclose(one, batch[index][:, order], atol=1e-15)


@pytest.mark.parametrize("q", [0.5, 1.6])
def test_a_dilation_beyond_the_table_is_refused(q):
    operator = CorrelationMultipoles(RadialFunctions.tabulate(gaussian, 0, 400), points((0,)))
    with pytest.raises(BisqError, match=r"between 0\.70 and 1\.40"):
        operator(Distortion(q=np.array([1, q])))
