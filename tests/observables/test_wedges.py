"""Wedges: against integrals over μ, against the multipoles that they hold, and from files."""

import numpy as np
import pytest
from runs import bisq

from cobaya_bisq import BisqError, Measurement, blind, fit, fit_mocks, forecast, unblind
from cobaya_bisq.measurement import Points
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.observables import Span, observable_of
from cobaya_bisq.physics.exact import Galaxies
from cobaya_bisq.physics.functions import LinearSpectra
from cobaya_bisq.physics.power import Distortion
from cobaya_bisq.physics.spectrum import fiducial_spectrum, without_wiggles

EDGES = [0, 0.25, 0.7, 1]
SURVEY = {"volume": 10, "reconstruction": "recsym", "noise": False, "alpha_ap": 1.04}
MODEL = {"reconstruction": "recsym", "k_range": [0.02, 0.3]}
CUTS = {"xi": {"s_range": [50, 150]}, "pk": {"k_range": [0.02, 0.3]}}


def test_narrow_wedges_of_the_spectrum_are_its_means_over_mu():
    spectrum, k = fiducial_spectrum(), np.arange(0.02, 0.3, 0.01)
    wedges = {0: (0, 0.1), 2: (0.4, 0.6), 4: (0.9, 1)}
    points = Points.grid("pk", [*wedges], np.c_[k, k]).with_wedges(wedges)
    both = LinearSpectra([spectrum, without_wiggles(spectrum)], np.eye(2))
    distortion = Distortion(1.0, 0.5, 5.0, 9.0, 1.02, 1.05)
    model, smooth = observable_of(points).project(both, points, None, Span())(distortion)
    galaxies = Galaxies(1, 0.5, 5, 9).dilated(1.02, 1.05)
    mu = points.mu[:, :1] + np.diff(points.mu) * np.arange(0.5, 200) / 200
    along, across = mu / galaxies.q_par, np.sqrt(1 - mu**2) / galaxies.q_perp
    stretch = np.hypot(along, across)
    truth = galaxies.power(spectrum, points.centre[:, None] * stretch, along / stretch).mean(axis=1)
    mock, height = observable_of(points).exact(spectrum, galaxies, points), (model - smooth).max()
    assert model == pytest.approx(truth / 1.02**3, abs=0.001 * height, rel=1e-4)
    assert mock == pytest.approx(truth / 1.02**3, abs=0.001 * height)


@pytest.mark.parametrize("observable", CUTS)
def test_they_measure_what_multipoles_do(observable):
    found = []
    for parts in ({"mu_edges": EDGES}, {"ells": (0, 2, 4)}):
        mock = make_mock(Survey(observable=observable, **SURVEY | parts))
        result = fit(data=mock.measurement, reconstruction="recsym", **CUTS[observable])
        found.append(result.summaries[""].constraints)
    for name in ("r_d", "alpha_ap"):
        wedges, poles = (each[name] for each in found)
        assert wedges.median == pytest.approx(mock.truth[name], abs=0.2 * wedges.width)
        assert 0.97 < wedges.width / poles.width < 1.15


def test_wedges_of_a_box_are_independent():
    measured = make_mock(Survey(observable="pk", mu_edges=EDGES, bias=1e-3, z=20)).measurement
    modes = 2.5e9 * np.diff(measured.points.edges**3) / (6 * np.pi**2) * np.diff(measured.points.mu)
    scaled = measured.covariance * np.sqrt(modes * modes.T) / 2 * 3e-4**2
    assert scaled[-1] == pytest.approx(np.eye(len(scaled))[-1], abs=0.02)


@pytest.fixture(scope="module")
def measured():
    return make_mock(Survey(mu_edges=[0, 0.5, 1], **SURVEY)).measurement


def read(measured, header, delimiter=" ", **options):
    (first, second), (error, other) = measured.values.reshape(2, -1), measured.errors.reshape(2, -1)
    np.savetxt(
        "xi.txt", np.c_[measured.s, first, error, second, other], header=header, delimiter=delimiter
    )
    return Measurement.read("xi.txt", measured.covariance, **options)


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("s/(Mpc/h)   xi_2w,1   sigma xi_2w,1   xi_2w,2   sigma xi_2w,2", {}),
        ("s,xi_2w,1,sigma xi_2w,1,xi_2w,2,sigma xi_2w,2", {"delimiter": ","}),
        ("s corr(s,[0.00,0.50]) std(s,[0.00,0.50]) corr(s,[0.50,1.00]) std(s,[0.50,1.00])", {}),
        ("s xi_mu0-0.5 err xi_mu0.5-1 err", {}),
        ("s xi(0<mu<0.5) err xi(0.5<mu<1) err", {}),
        ("s xi_perp err xi_par err", {"mu_edges": [0, 0.5, 1]}),
        ("two wedges", {"mu_edges": [[0, 0.5], [0.5, 1]]}),
    ],
)
def test_names_or_an_option_declare_them(measured, in_tmp, header, options):
    found = read(measured, header, **options)
    assert found.points.wedges == {0: (0, 0.5), 2: (0.5, 1)}
    assert found.values == pytest.approx(measured.values)
    assert found.cut(mu_range=[0.5, 1]).values == pytest.approx(measured.values[30:])


@pytest.mark.parametrize(
    ("header", "options", "message"),
    [
        ("s xi_perp err xi_par err", {}, "Give `mu_edges`"),
        ("s xi_par err xi_perp err", {"mu_edges": [0, 0.5, 1]}, "a pair for each"),
        ("s xi0 err xi2 err", {"mu_edges": [0, 0.5, 1]}, "not the wedges"),
        ("s xi err xi err", {"mu_edges": EDGES}, "not the wedges"),
        ("s xi_mu0-0.5 err xi_mu0.5-1 err", {"mu_edges": [0, 0.3, 1]}, "not the wedges"),
        ("s xi_mu0.5-1 err xi_mu0-0.5 err", {}, "do not rise"),
        ("s xi_mu0-0.5 err xi err", {}, "not the wedges"),
        ("s xi_mu0-0.5 err xi_mu0.5-1 err", {"ells": [0]}, "`mu_range` wedges"),
        ("s xi0 err xi2 err", {"mu_range": [0, 0.5]}, "`mu_range` wedges"),
        ("s xi err xi err", {"mu_edges": [0, 1, 2]}, "less than or equal to 1"),
    ],
)
def test_bad_input(measured, in_tmp, header, options, message):
    with pytest.raises(BisqError, match=message):
        read(measured, header, **options)


def test_an_analysis_from_files(in_tmp, unrendered):
    for seed in range(4):
        bisq(
            f"mock m{seed} -o 'mu_edges={EDGES}' -o seed={seed} -o volume=10 "
            "-o reconstruction=recsym"
        )
    bisq("inspect m0/xi.txt -c m0/covariance.txt --reconstruction recsym --yaml fit.yaml")
    result = fit("fit.yaml", n_effective=500)
    result.save("chain")
    assert "alpha_ap" in bisq("report chain")
    assert "bins twice as wide" in bisq("robustness fit.yaml")
    found = result.summaries[""].constraints["r_d"]
    assert fit_mocks("fit.yaml", mocks="m?/xi.txt").table["r_d"][0] == pytest.approx(
        found.median, abs=0.2 * found.width
    )
    for seed in range(2):
        bisq(f"mock poles{seed} -o 'ells=[0, 2, 4]' -o seed={seed}")
    with pytest.raises(BisqError, match="same wedges or multipoles"):
        fit_mocks("fit.yaml", mocks="poles?/xi.txt")
    path = blind("fit.yaml", "some long words", "blinded")
    moved, (iso, _) = (
        fit(path).summaries[""].constraints["r_d"],
        unblind(path, "some long words")[1][""],
    )
    assert moved.median == pytest.approx(found.median / iso, abs=0.2 * found.width)


def test_two_wedges_forecast_a_little_less_than_multipoles():
    survey = {"volume": 10, "density": 3e-4, "bias": 2, "z": 0.7}
    wedges, poles = (forecast(**survey, **parts) for parts in ({"mu_edges": [0, 0.5, 1]}, {}))
    assert 1 < wedges.errors["alpha_ap"] / poles.errors["alpha_ap"] < 1.3


def test_shot_noise_leaves_every_wedge():
    box = make_mock(Survey(observable="pk", mu_edges=EDGES)).measurement
    table = {"k": box.k, "P": box.values.reshape(3, -1) + 3000}
    found = Measurement.read(table, box.covariance, mu_edges=EDGES, shot_noise=3000)
    assert found.values == pytest.approx(box.values)


def test_a_window_that_is_nearly_one_leaves_them_as_they_are():
    box = make_mock(Survey(observable="pk", mu_edges=EDGES, **SURVEY)).measurement
    s, table = np.geomspace(1, 5000, 300), {"k": box.k, "P": box.values.reshape(3, -1)}
    found = [
        fit(data=table, covariance=box.covariance, mu_edges=EDGES, window=window, **MODEL)
        for window in ("box", np.c_[s, np.exp(-s / 2e4)])
    ]
    plain, seen = (result.summaries[""].constraints["alpha_ap"] for result in found)
    assert seen.median == pytest.approx(plain.median, abs=0.1 * plain.width)


def test_the_rows_of_a_windows_matrix_are_the_wedges():
    box = make_mock(Survey(observable="pk", mu_edges=[0, 0.5, 1], **SURVEY)).measurement
    means = [[1, -3 / 8, 15 / 128], [1, 3 / 8, -15 / 128]]  # of 1, L2 and L4 in either half
    window = {"window": np.kron(means, np.eye(len(box.k))), "window_bins": box.edges}
    table = {"k": box.k, "P": box.values.reshape(2, -1)}
    files = {"data": table, "covariance": box.covariance, "mu_edges": [0, 0.5, 1]}
    found = fit(**files, **window, **MODEL).summaries[""].constraints["alpha_ap"]
    assert found.median == pytest.approx(1.04, abs=0.2 * found.width)
