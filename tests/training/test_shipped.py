import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from cobaya_bisq import Basis
from cobaya_bisq.physics.spectrum import Spectrum
from cobaya_bisq.training.ground_truth import compute_spectra, latin_hypercube
from cobaya_bisq.training.recipe import read_recipe

NAMES = ["default", "lcdm", "bao9", "bao6", "paper"]


@pytest.fixture(scope="module")
def stringent(shared):
    with np.load(shared / "reference" / "stringent.npz") as bank:
        return dict(bank)


@pytest.mark.parametrize("name", NAMES)
def test_each_is_the_output_of_nnb_from_its_committed_recipe(name, repository):
    basis = Basis.load(name)
    assert read_recipe(basis.recipe) == read_recipe(repository / f"training/recipes/{name}.yaml")
    between = (basis.r[1:] + basis.r[:-1]) / 2
    heights = np.abs(basis.functions).max(axis=1, keepdims=True)
    np.testing.assert_allclose(basis(between) / heights, basis.nnb(between) / heights, atol=1e-4)
    assert (basis.functions[0] == 1).all()
    weighted = basis.functions * basis.r / np.linalg.norm(basis.r)
    np.testing.assert_allclose(weighted @ weighted.T, np.eye(basis.size), atol=0.1)
    emulator = sum(layer.weight.nbytes for layer in getattr(basis.emulator, "layers", ()))
    assert Basis.locate(name).stat().st_size - emulator < max(500_000, 15_000 * basis.size)


@pytest.mark.parametrize("name", NAMES)
def test_each_prior_is_centred_on_the_reference_and_fixes_the_linear_point(name):
    basis = Basis.load(name)
    reference, (mean, covariance) = basis.reference, basis.prior
    assert reference.r_drag == pytest.approx(98.98, abs=0.001)
    spectrum = Spectrum(reference.parameters, reference.r_drag, reference.k, reference.power)
    widths = np.diag(covariance) ** 0.5
    assert (np.abs(basis.fit_extended(spectrum.xi) - reference.weights) < 0.01 * widths).all()
    offset = (mean - reference.weights) / widths
    correlation = covariance / np.outer(widths, widths)
    assert offset @ np.linalg.pinv(correlation) @ offset < len(mean)  # closer than a typical draw
    draws = np.random.default_rng(0).multivariate_normal(mean, covariance, 200)
    linear_points = [basis.scales(draw).linear_point for draw in draws]
    assert np.nanpercentile(linear_points, [16, 84]) == pytest.approx([92.9, 92.9], rel=0.01)


@pytest.mark.parametrize("name", ["default", "lcdm"])
def test_unseen_cosmologies_from_the_whole_range_are_fitted(name):
    basis = Basis.load(name)
    for spectrum in compute_spectra(latin_hypercube(2, seed=77), workers=1):
        for ends in ((10, 300), (15, 220)):
            r = np.linspace(*ends, 400)
            xi = spectrum.xi(r)
            # Unweighted, the small separations rule, and 48 functions ring at the far end.
            rings = (name, ends) == ("default", (10, 300))
            for weighted in (True,) if rings else (True, False):
                error = basis.fit(r, xi, weighted=weighted) @ basis(r) - xi
                assert np.abs(r**2 * error).max() < 0.003 * np.abs(r**2 * xi).max()


@pytest.mark.parametrize(("name", "limit"), [("bao9", 0.05), ("bao6", 0.35), ("paper", 0.5)])
@pytest.mark.parametrize("weighted", [True, False])
def test_the_stringent_sigma(stringent, name, limit, weighted):
    basis, r, xi = Basis.load(name), stringent["r"][::4], stringent["xi"][:, ::4]
    low, high = np.percentile(basis.fit(r, xi, weighted=weighted) @ basis(r) / xi - 1, [16, 84])
    assert 100 * (high - low) / 2 <= limit


def test_bao9_returns_the_linear_point(stringent):
    basis, r = Basis.load("bao9"), stringent["r"]
    errors = []
    for xi in stringent["xi"]:
        turns = CubicSpline(r, xi).derivative().roots(extrapolate=False)
        truth = turns[(turns > 70) & (turns < 115)].mean()
        errors.append(basis.scales(basis.fit(r[::4], xi[::4])).linear_point / truth - 1)
    assert np.percentile(np.abs(errors), 68) < 1e-4


def test_the_nnw_of_bao9_stands_in_for_class(stringent):
    matter, h, log_amplitude, n_s, omega_b, curvature, w0 = stringent["theta"].T
    r, truth = stringent["r"], stringent["r"] ** 2 * stringent["xi"]
    predicted = r**2 * Basis.load("bao9").predict(
        r,
        Omega_m=matter,
        h=h,
        A_s=1e-10 * np.exp(log_amplitude),
        n_s=n_s,
        Omega_b=omega_b / h**2,
        Omega_k=curvature,
        w0=w0,
    )
    assert (np.abs(predicted - truth).max(axis=1) < 1e-3 * truth.max(axis=1)).all()
