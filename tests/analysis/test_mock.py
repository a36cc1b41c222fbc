import numpy as np
import pytest
from runs import bisq, make_fit, moments

from cobaya_bisq import Measurement
from cobaya_bisq.basis import SHIPPED
from cobaya_bisq.basis.scales import find_scales
from cobaya_bisq.measurement import Points
from cobaya_bisq.mocks.survey import Survey, make_mock, stored_truth
from cobaya_bisq.observables import OBSERVABLES
from cobaya_bisq.physics.exact import Galaxies, NoisyPower
from cobaya_bisq.physics.spectrum import fiducial_spectrum, without_wiggles
from cobaya_bisq.training.ground_truth import compute_spectra, latin_hypercube


@pytest.mark.parametrize(
    ("name", "galaxies"),
    [
        ("pre_recon", Galaxies(1, 0.4, 6, 10).dilated(1.03, 1.06)),
        ("real_space", Galaxies(1, 0, 8, 8)),
        ("reciso", Galaxies(1, 0.4, 3, 5, smoothing=15).dilated(0.96, 0.94)),
    ],
)
def test_the_signal_of_mocks_is_the_reference(shared, name, galaxies):
    s, *exact = np.loadtxt(shared / "reference" / f"multipoles_{name}.txt").T
    bins = Points.grid("xi", (0, 2, 4), np.c_[s - 2.5, s + 2.5])
    found = OBSERVABLES["xi"].exact(fiducial_spectrum(), galaxies, bins).reshape(3, -1)
    assert np.abs(s**2 * (found - exact)).max() < 1e-4 * np.abs(s**2 * exact[0]).max()


def test_the_signal_without_smearing_or_distortion_is_the_linear_correlation_function():
    spectrum, s = fiducial_spectrum(), np.arange(20.0, 200, 7)
    found = OBSERVABLES["xi"].exact(spectrum, Galaxies(), Points.grid("xi", [0], np.c_[s, s]))
    np.testing.assert_allclose(s**2 * found, s**2 * spectrum.xi(s), atol=2e-3)


def test_the_covariance_is_that_of_gaussian_fields_in_a_box():
    cells, side, density = 48, 480.0, 3e-4
    spectrum, rng = fiducial_spectrum(), np.random.default_rng(0)
    axis = np.fft.fftfreq(cells, 1 / cells)
    grid = np.array(np.meshgrid(axis, axis, axis, indexing="ij"))
    length = np.linalg.norm(grid, axis=0)
    mu_squared = (grid[2] / length.clip(1)) ** 2
    power = spectrum.power_at(2 * np.pi / side * length.clip(1)) * (1 + 0.5 * mu_squared) ** 2
    power = (3 * power * (length > 0) + 1 / density) / (side / cells) ** 3
    edges = np.array([[40.0, 70], [70, 100]])
    shells = [
        (low <= length * side / cells) & (length * side / cells < high) for low, high in edges
    ]
    weights = np.array(
        [
            (w * shell).ravel() / shell.sum()
            for w in (1, 2.5 * (3 * mu_squared - 1))
            for shell in shells
        ]
    )
    draws = []
    for _ in range(500):
        measured = np.abs(np.fft.fftn(rng.standard_normal(length.shape))) ** 2 * power / cells**3
        draws.append(weights @ np.fft.ifftn(measured).real.ravel())
    noisy = NoisyPower(lambda k, mu: Galaxies(3, 0.5).power(spectrum, k, mu), 1 / density)
    points = Points.grid("xi", (0, 2), edges)
    exact = OBSERVABLES["xi"].gaussian_covariance(points, None, side**3, noisy, noisy)
    scale = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    np.testing.assert_allclose(np.cov(np.transpose(draws)) / scale, exact / scale, atol=0.17)


def test_a_spectrum_without_wiggles_has_no_feature_and_the_same_broadband():
    spectrum, r = fiducial_spectrum(), np.arange(40, 200, 0.5)
    smooth = without_wiggles(spectrum)
    assert not find_scales(r, smooth.xi(r)).has_feature
    assert np.abs(smooth.power / spectrum.power - 1).max() < 0.1
    assert smooth.xi(10) == pytest.approx(spectrum.xi(10), rel=0.01)


def test_the_command_makes_the_shipped_demo(in_tmp):
    command = "mock new -o q=1.02 -o alpha_ap=1.03 -o volume=4 -o seed=1"
    assert "r_lp = 91.06" in bisq(command)
    new, shipped = (
        Measurement.read(folder / "xi.txt", folder / "covariance.txt")
        for folder in (in_tmp / "new", SHIPPED / "demo")
    )
    # The shipped signal came from the fit's operator, which is good to 0.03% of it.
    np.testing.assert_allclose(new.values / new.errors, shipped.values / new.errors, atol=5e-3)
    assert stored_truth(SHIPPED / "demo" / "xi.txt")["r_lp"] == pytest.approx(92.885 / 1.02, 1e-4)
    assert "--force" in bisq(command, succeeds=False)
    assert "Did you mean `volume`" in bisq("mock x -o volum=1", succeeds=False)


@pytest.mark.parametrize(("index", "q", "alpha_ap"), [(0, 0.92, 1.04), (1, 1.08, 0.95), (2, 1, 1)])
def test_noise_free_data_of_unseen_cosmologies_return_the_truth(tmp_path, index, q, alpha_ap):
    (spectrum,) = compute_spectra([latin_hypercube(3, seed=2027)[index]], cache=tmp_path)
    q *= spectrum.r_drag / fiducial_spectrum().r_drag
    survey = Survey(volume=25, q=q, alpha_ap=alpha_ap, s_range=(50, 150), noise=False)
    mock = make_mock(survey, spectrum)
    rows = make_fit(likelihood={"data": mock.measurement}).rows
    for name in ("r_lp", "alpha_ap"):
        mean, width = moments(rows, name)
        assert abs(mean - mock.truth[name]) < 0.7 * width
