"""Whole fits of P(k), against the truth of mocks that share no operator with them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.stats import norm

from cobaya_bisq import BisqError, Chain, fit
from cobaya_bisq.checks.detection import Detector
from cobaya_bisq.cli import main
from cobaya_bisq.measurement import Points, Statistic, WindowMatrix, WindowMultipoles
from cobaya_bisq.mocks.survey import Survey, galaxies_of, make_mock
from cobaya_bisq.observables import OBSERVABLES
from cobaya_bisq.physics.exact import NoisyPower
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.report import fit_figure
from cobaya_bisq.spec import resolve

RECISO = {"reconstruction": "reciso", "smoothing": 15}
S = np.arange(1.0, 3000, 2)
Q = np.exp(-S / 450) * (S / 450) ** np.c_[0:3] * np.c_[[0.9, -0.9, 0.3]]
K = np.geomspace(1e-4, 3, 600)


def mock_of(window=None, **settings):
    usual = {"k_range": (0.02, 0.3), "volume": 25, "noise": False, "q": 1.03, "alpha_ap": 0.97}
    survey = Survey(observable="pk", **usual | settings)
    mock, spectrum = make_mock(survey), fiducial_spectrum()
    data, points = mock.measurement, mock.measurement.points
    if window == "matrix":  # with long tails, far beyond what the basis holds
        rows = np.gradient(K) / (1 + ((data.k[:, None] - K) / 0.004) ** 2)
        matrix = np.kron([[1, 0.05, 0], [0.2, 1, 0.1]], rows / rows.sum(axis=1)[:, None])
        window = WindowMatrix(matrix, np.repeat([0, 2, 4], len(K)), np.tile(np.c_[K, K], (3, 1)))
    elif window:
        window = WindowMultipoles(S, np.array([0, 2, 4]), Q)
    if window:
        galaxies = galaxies_of(survey, spectrum)
        values = OBSERVABLES["pk"].exact(spectrum, galaxies, points, window)
        data = replace(data, values=values, windows={Statistic("", "pk"): window})
    return data, mock.truth


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({}, {}),
        ({"window": "multipoles", "ells": (0, 2, 4)}, {}),
        ({"window": "matrix"}, {}),
        ({"window": "multipoles", "ells": (0,), "alpha_ap": 1}, {}),
        ({"sigma_s": 4}, {}),
        ({"sigma_s": 4}, {"broadband": "desi"}),
        ({}, {"broadband": [-1, 0, 1]}),
        ({"reconstruction": "none"}, {"reconstruction": "none", "smoothing": None, "z_eff": 0.6}),
        ({"k_range": (0, 0.5)}, {"reduce": "auto"}),
    ],
    ids=str,
)
def test_the_truth_returns(settings, options):
    data, truth = mock_of(**settings)
    result = fit(data=data, **RECISO | options, n_effective=1000)
    assert result.problems == []
    summary = result.summaries[""]
    assert summary.goodness.chi2 < 2
    for name in {"r_lp", "r_d", "alpha_ap"} & summary.constraints.keys():
        found = summary.constraints[name]
        assert found.median == pytest.approx(truth[name], abs=0.5 * found.width), name


def test_the_spline_absorbs_shot_noise_that_was_left_in():
    data, _ = mock_of("multipoles")
    noisy = replace(data, values=data.values + 3000 * (data.points.ell == 0))
    first, second = (
        fit(data=own, **RECISO).summaries[""].constraints["r_d"] for own in (data, noisy)
    )
    assert second.median == pytest.approx(first.median, abs=0.05 * first.width)


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"k_range": (0.02, 0.6)}, {"broadband": []}),
        ({}, {"basis": "bao9"}),
        ({"volume": 2000}, {}),
        ({"volume": 2000}, {"weight_prior": 0}),
    ],
    ids=str,
)
def test_what_lies_outside_the_basis_is_integrated_out(settings, options):
    """A free shape meets a spectrum with a fifth more power on small scales than the reference."""
    usual, extra = fiducial_spectrum(), 0.2 * ("weight_prior" not in options)
    power = usual.power_at(K) * (1 + extra * K**2 / (1 + K**2))
    settings = {"k_range": (0.02, 0.3), "volume": 25, "q": 1.03, "alpha_ap": 0.97} | settings
    survey = Survey(observable="pk", noise=False, **settings)
    mock = make_mock(survey, replace(usual, computed_k=K, computed_power=power))
    result = fit(data=mock.measurement, **RECISO, **options, n_effective=500)
    assert result.problems == []
    assert bool(len(result.configuration.posterior.observation_of("").model_errors)) == bool(extra)
    for name in ("r_d", "r_lp", "alpha_ap"):
        found = result.summaries[""].constraints[name]
        assert found.median == pytest.approx(mock.truth[name], abs=found.width)


def test_flat_weights_say_nothing_outside_the_basis():
    with pytest.raises(BisqError, match="outside the basis's range, where flat weights"):
        fit(data=mock_of()[0], **RECISO, weight_prior="flat")


@pytest.mark.parametrize("volume", [2.5, 200])
@pytest.mark.parametrize("reconstruction", ["none", "recsym"])
def test_the_detection_is_as_strong_as_that_of_xi(reconstruction, volume):
    found = []
    for observable in ("pk", "xi"):
        settings = {"k_range": (0.02, 0.3), "s_range": (50, 150), "volume": volume, "noise": False}
        mock = make_mock(Survey(observable=observable, reconstruction=reconstruction, **settings))
        spec = resolve(None, {"data": mock.measurement, "reconstruction": reconstruction})
        found.append(Detector(spec.posterior, "")().significance)
    assert 0.85 < found[0] / found[1] < 1.25


def test_eboss_before_reconstruction_is_a_detection(shared):
    folder = shared / "data" / "eboss_dr16_lrg_pk"
    files = {"data": f"{folder}/*prerecon*", "window": f"{folder}/Window*", "n_mocks": 1000}
    files["covariance"] = f"{shared}/data/eboss_dr16_lrg/ez*"
    result = fit(**files, ells=[0, 2], k_range=[0.02, 0.3], reconstruction="none", n_effective=500)
    assert result.problems == []
    assert result.summaries[""].significance > 4


@pytest.mark.parametrize("volume", [2.5, 100])
def test_detections_without_wiggles_are_no_more_common_than_claimed(volume):
    data, _ = mock_of(wiggles=False, volume=volume, sigma_s=3)
    info = {
        "theory": {"cobaya_bisq.BasisTheory": RECISO},
        "likelihood": {"cobaya_bisq.PkLikelihood": {"data": data}},
    }
    detector = Detector(resolve(info).posterior, "")
    mocks = np.random.default_rng(0).multivariate_normal(data.values, data.covariance, 4000)
    for share in (0.1, 0.02):
        level = np.quantile(detector.delta_chi2(mocks), 1 - share)
        assert 0.8 * share < norm.sf(detector.significance(level)) < 1.25 * share


def test_the_covariance_of_a_box_against_gaussian_fields():
    side, cells, density, rng = 400.0, 32, 3e-4, np.random.default_rng(0)
    k = 2 * np.pi * np.array(np.meshgrid(*[np.fft.fftfreq(cells, side / cells)] * 3))
    size = np.linalg.norm(k, axis=0)
    inside = (size > 0.1) & (size < 0.16)
    mu, galaxies = (
        k[2][inside] / size[inside],
        galaxies_of(Survey(sigma_perp=0, sigma_par=0), fiducial_spectrum()),
    )
    power = galaxies.power(fiducial_spectrum(), size[inside], mu) + 1 / density
    fields = (np.fft.fftn(rng.standard_normal([cells] * 3))[inside] for _ in range(1500))
    modes = np.array([np.abs(field) ** 2 * power / cells**3 for field in fields])
    poles = [modes.mean(axis=1), (modes * 2.5 * (3 * mu**2 - 1)).mean(axis=1)]
    noisy = NoisyPower(partial(galaxies.unsmeared.power, fiducial_spectrum()), 1 / density)
    points = Points.grid("pk", (0, 2), np.array([[0.1, 0.16]]))
    expected = OBSERVABLES["pk"].gaussian_covariance(points, None, side**3, noisy, noisy)
    errors = np.sqrt(expected.diagonal())
    np.testing.assert_allclose((np.cov(poles) - expected) / np.outer(errors, errors), 0, atol=0.1)


def test_from_a_mock_to_a_report_an_export_and_a_calibration(in_tmp, capsys):
    assert main(["mock", "box", "-o", "observable=pk", "-o", "volume=10"]) == 0
    np.savetxt("window.txt", np.c_[S, np.exp(-S / 3000)])
    starter = "box/pk.txt -c box/covariance.txt -w window.txt --yaml fit.yaml --fiducial boss"
    assert (
        main(["inspect", *f"{starter} --z-eff 0.6 --reconstruction reciso --smoothing 15".split()])
        == 0
    )
    result = fit("fit.yaml")
    result.save("chains/fit")
    assert [axes.get_ylabel()[:8] for axes in fit_figure(result).axes[::2]] == [
        "$kP_{0}(",
        "$kP_{2}(",
    ]
    for command in ("report chains/fit", "export chains/fit", "export chains/fit --xi"):
        assert main(command.split()) == 0
    assert main(["calibrate", "fit.yaml", "-n", "2", "--fiducial", "--workers", "1"]) == 0
    assert "100.0% are detections" in capsys.readouterr().out
    np.savetxt("window.txt", np.c_[S, np.exp(-S / 2000)])
    with pytest.raises(BisqError, match=r"window\.txt has changed"):
        Chain("chains/fit")


def test_a_window_cannot_change_behind_the_projections_that_are_remembered():
    window = WindowMatrix(matrix := np.eye(2), np.zeros(2, int), np.array([[0.1, 0.2], [0.2, 0.3]]))
    matrix *= 2
    np.testing.assert_array_equal(window.matrix, np.eye(2))
    with pytest.raises(ValueError, match="read-only"):
        window.matrix[0] = 0


def test_arrays_with_a_window_are_saved_with_the_chain(tmp_path):
    data, _ = mock_of("multipoles")
    arrays = {"data": (data.k, *np.split(data.values, 2)), "covariance": data.covariance}
    result = fit(
        **arrays, window=np.c_[S, Q.T], observables=["pk"], rebin=2, **RECISO, n_effective=300
    )
    result.save(tmp_path / "fit")
    stored = Chain(tmp_path / "fit")
    assert stored.summaries[""].goodness == pytest.approx(result.summaries[""].goodness, rel=1e-6)
    with pytest.raises(BisqError, match=r"PkLikelihood or `observables: \[pk\]`"):
        fit(**arrays, **RECISO)
