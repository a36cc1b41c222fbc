"""The profile of χ² against a plain minimiser, the bare feature against its truth, and overlays."""

import numpy as np
import pytest
from runs import make_fit
from scipy.linalg import block_diag
from scipy.optimize import minimize

from cobaya_bisq import BisqError, fit
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.observables import OBSERVABLES
from cobaya_bisq.physics.exact import Galaxies
from cobaya_bisq.physics.spectrum import fiducial_spectrum, without_wiggles
from cobaya_bisq.report import correlation_figure, dilation_figure, profile_figure, triangle_figure
from cobaya_bisq.report.acoustic import acoustic_feature, chi2_profile

SETTINGS = {"reconstruction": "recsym", "fiducial": "boss", "z_eff": 0.6, "n_effective": 500}


def mock(**survey):
    return make_mock(
        Survey(**{"reconstruction": "recsym", "s_range": (50, 150)} | survey)
    ).measurement


@pytest.mark.parametrize("has_wiggles", [True, False])
def test_the_profile_is_the_least_chi2_of_a_plain_minimiser(has_wiggles):
    m = mock(volume=5, seed=4)
    result = fit(data=m, **SETTINGS, weight_prior=0, params={"sigma_perp": 3, "sigma_par": 5})
    r_d, *curves = chi2_profile(result, result.configuration.tracers[0])
    spectrum = fiducial_spectrum() if has_wiggles else without_wiggles(fiducial_spectrum())
    whiten = np.linalg.inv(np.linalg.cholesky(m.covariance))
    broadband = block_diag(*[(m.s / 100) ** np.c_[[0, -1, -2]]] * 2)

    def chi2(x, r_d):
        galaxies = Galaxies(1, x[1], 3, 5).dilated(spectrum.r_drag / r_d, x[0])
        signal = OBSERVABLES["xi"].exact(spectrum, galaxies, m.points)
        return np.linalg.lstsq(whiten @ np.c_[signal, broadband.T], whiten @ m.values)[1][0]

    best = curves[0].argmin()
    for index in (best, best + 5):
        found = minimize(chi2, [1, 0.4], (r_d[index],), bounds=[(0.7, 1.3), (0, 2)], tol=1e-4)
        assert curves[not has_wiggles][index] == pytest.approx(found.fun, abs=0.1, rel=0.01)


def test_samples_that_share_a_geometry_add_their_profiles():
    m = mock(noise=False)
    one = fit(data=m, **SETTINGS, weight_prior=0)
    arrays = {"s": m.s, "xi0": m.values[:20], "xi2": m.values[20:]}
    two = fit(
        data={"a": arrays, "b": arrays},
        covariance=block_diag(m.covariance, m.covariance),
        shared_geometry=True,
        samples={"a": None, "b": None},
        weight_prior=0,
        **SETTINGS,
    )
    single, double = (chi2_profile(own, own.configuration.tracers[0]) for own in (one, two))
    for index in (0, -1):
        assert double.with_wiggles[index] == pytest.approx(2 * single.with_wiggles[index], rel=0.01)
    assert double.without_wiggles.min() == pytest.approx(2 * single.without_wiggles.min(), rel=0.01)


@pytest.mark.parametrize("observable", ["xi", "pk"])
def test_the_bare_feature_is_the_mock_less_its_twin_without_wiggles(observable):
    survey = {"noise": False, "volume": 25, "observable": observable, "q": 1.03}
    m = mock(**survey)
    expected = m.values - mock(**survey, wiggles=False).values
    result = fit(data=m, **SETTINGS)
    _, data, best = acoustic_feature(result, result.configuration.tracers[0])
    for found in (data, best):
        assert (
            np.abs((found - expected) / m.errors).max()
            < 0.3
            < np.abs(expected / m.errors).max() / 10
        )


def test_five_runs_overlay_and_one_without_a_detection_sets_no_axis():
    results = [
        fit(data=mock(volume=8, seed=seed), **SETTINGS, name=f"run {seed}") for seed in range(4)
    ]
    results.append(fit(data=mock(volume=0.05, wiggles=False), **SETTINGS, name="nothing"))
    assert not results[-1].summaries[""].detected
    figures = [triangle_figure(own) for own in (results, results[:4])]
    assert [axes.get_xlim() for axes in figures[0].axes] == [a.get_xlim() for a in figures[1].axes]
    assert len(correlation_figure(results).axes) == 5
    for figure in (
        figures[0],
        *(make(results) for make in (correlation_figure, dilation_figure, profile_figure)),
    ):
        figure.draw_without_rendering()
        (legend,) = figure.legends
        assert not any(legend.get_window_extent().overlaps(axes.bbox) for axes in figure.axes)


def test_the_user_chooses_the_rows():
    result = make_fit({"fiducial": "boss", "z_eff": 0.6})
    table = result.table(["correlation", "r_lp", "z_eff", "chi2", "significance"])["fit"]
    assert [*table.index] == [
        "corr(D_M, D_H)",
        "r_lp [Mpc/h]",
        "z_eff",
        "χ² / dof",
        "detection [σ]",
    ]
    correlation = result.samples.corr(["DM_over_rd", "DH_over_rd"])[0, 1]
    assert float(table.iloc[0]) == pytest.approx(correlation, abs=0.005)
    with pytest.raises(BisqError, match="no row r_drag"):
        result.table(["r_drag"])
