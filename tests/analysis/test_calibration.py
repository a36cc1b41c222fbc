import json

import numpy as np
import pandas as pd
import pytest
import yaml
from runs import LOCAL_RANKS, bisq, make_info, shell

from cobaya_bisq.analysis.calibration import Calibration
from cobaya_bisq.analysis.campaign import Campaign
from cobaya_bisq.checks.shape import ShapeTest
from cobaya_bisq.mocks import ensemble
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.physics import power
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.spec import resolve

MONOPOLE = make_info({"model": "isotropic"}, {"ells": [0]}, sampler={"mcmc": None})


@pytest.fixture(autouse=True)
def in_its_own_folder(in_tmp, monkeypatch):
    monkeypatch.setenv("BISQ_CACHE", str(in_tmp))


def calibrated(folder, info, arguments, launcher=None):
    (folder / "fit.yaml").write_text(yaml.safe_dump(info))
    command = f"calibrate fit.yaml {arguments}"
    printed = shell(f"{launcher} {command}", folder) if launcher else bisq(command)
    assert (folder / "fit_calibration" / "calibration.pdf").stat().st_size > 1000
    return json.loads((folder / "fit_calibration" / "calibration.json").read_text()), printed


def test_mocks_from_varied_cosmologies_are_fitted_without_bias(tmp_path, monkeypatch):
    # A mock's truth is that of its own spectrum, however coarse.
    coarse = {"k_per_decade_for_pk": 10, "k_per_decade_for_bao": 70, "P_k_max_1/Mpc": 1}
    monkeypatch.setattr("cobaya_bisq.training.ground_truth.PRECISION", coarse)
    info = make_info(likelihood={"n_mocks": 1000})
    summary, printed = calibrated(tmp_path, info, "-n 10 --workers 1")
    assert summary["mocks"] == 10
    assert summary["share_detected"] == 1
    for name in ("r_lp", "alpha_ap"):
        found = summary["parameters"][name]
        assert abs(found["pull_mean"]) < 3 / np.sqrt(10)
        assert 0.4 < found["pull_std"] < 1.7
    assert "coverage" in printed
    assert "each has its own estimate of the covariance" in printed
    assert summary["not_converged"] == 0


def test_an_interrupted_run_takes_up_only_results_that_still_hold(tmp_path):
    def stored():
        return {p: p.stat().st_mtime_ns for p in (tmp_path / "fit_calibration" / "fits").iterdir()}

    calibrated(tmp_path, MONOPOLE, "--fiducial -n 2 --workers 2")
    first = stored()
    assert calibrated(tmp_path, MONOPOLE, "--fiducial -n 3 --workers 1")[0]["mocks"] == 3
    assert len(stored()) == 3
    assert first.items() < stored().items()
    next(iter(first)).write_text("")
    assert calibrated(tmp_path, MONOPOLE, "--fiducial -n 3 --workers 1")[0]["mocks"] == 3
    calibrated(tmp_path, MONOPOLE | {"params": {"sigma": 4}}, "--fiducial -n 2 --workers 1")
    assert len(stored()) == 5


def test_own_mocks_on_two_ranks(tmp_path):
    pytest.importorskip("mpi4py")
    mocks = [make_mock(Survey(ells=0, volume=4, seed=seed)) for seed in range(3)]
    for seed, mock in enumerate(mocks):
        mock.save(tmp_path / f"mock{seed}")
    launcher = f"{LOCAL_RANKS} python -m mpi4py.futures -m cobaya_bisq"
    arguments = "--mocks mock*/xi.txt -o r_lp=92.885 --workers mpi"
    found = calibrated(tmp_path, MONOPOLE, arguments, launcher)[0]["parameters"]
    assert found["r_lp"]["truth_is_known"]
    assert not found["r_d"]["truth_is_known"]
    assert abs(found["r_lp"]["bias"]) < 1.5


def test_mocks_without_wiggles_are_not_detections(tmp_path):
    summary, _ = calibrated(tmp_path, MONOPOLE, "--fiducial --no-wiggles -n 3 --workers 1")
    assert summary["share_detected"] == 0
    assert summary["parameters"] == {}


@pytest.mark.quick
def test_the_truth_of_a_realisation_is_where_its_signal_lies():
    quiet = make_mock(Survey(volume=1e4, s_range=(50, 150))).measurement
    configuration = resolve(make_info({"weight_prior": 1}, {"data": quiet}))
    survey = configuration.posterior.observations
    for realisation in ensemble.from_spectra(configuration.posterior, [fiducial_spectrum()] * 2, 3):
        best = configuration.keeping_data(realisation.measurements(survey)).posterior.best_fit
        assert best["r_d"] == pytest.approx(realisation.truth["r_d"], rel=2e-3)
        assert best["alpha_ap"] == pytest.approx(realisation.truth["alpha_ap"], rel=3e-3)
        assert realisation.truth["r_lp"] / realisation.truth["r_d"] == pytest.approx(0.9384, 1e-4)


@pytest.mark.parametrize("error", [0, 0.02])
def test_a_calibration_sees_an_error_in_the_fits_own_operator(monkeypatch, error):
    def dilations(self):
        q_perp = self.q * self.alpha_ap ** (-1 / 3)
        return (1 + error) * q_perp * self.alpha_ap, q_perp

    monkeypatch.setattr(power.Distortion, "dilations", property(dilations))
    precise = make_mock(Survey(volume=200, s_range=(50, 150))).measurement
    configuration = resolve(make_info(likelihood={"data": precise}))
    mocks = ensemble.from_spectra(configuration.posterior, [fiducial_spectrum()] * 6, seed=0)
    found = Calibration.of(Campaign(configuration.replace(n_effective=300), mocks))
    assert found.statistics("alpha_ap").bias == pytest.approx(-error, abs=0.005)


def test_the_statistics_of_known_offsets():
    def row(offset, significance=9):
        entries = {"x": [offset + end for end in (-2, -1, 0, 1, 2)], "significance": significance}
        return entries | {"without_feature": 0, "problems": [], "chi2": 30 + offset}

    rows = [row(0.5), row(-0.5), row(1.5), row(2.5), row(50, 2)]
    summary = Calibration(rows, [{"x": 0}] * 5, {"x": ""}, {"": "x"}, data=row(1)).summary()
    assert summary["data"]["chi2"] == {"value": 31, "share_of_mocks_below": 0.4}
    found = summary["parameters"]["x"]
    assert summary["share_detected"] == 0.8
    assert (found["bias"], found["coverage_68"], found["coverage_95"]) == (1, 0.5, 0.75)


def test_mocks_that_share_a_covariance_share_their_draws_and_keep_their_shape_tests(tmp_path):
    summary, printed = calibrated(tmp_path, make_info(), "--fiducial -n 14 --workers 1")
    assert "mocks share one set of draws" in printed
    assert set(summary["data"]) == {"r_d_error", "chi2", "significance"}
    assert len(pd.read_csv(tmp_path / "fit_calibration" / "mocks.csv")) == 14
    spec = resolve(make_info(), {})
    mocks = ensemble.from_spectra(spec.posterior, [fiducial_spectrum()] * 12, seed=0)
    rows = Campaign(spec, mocks, tests_shape=True).rows
    for row, mock in zip(rows[:3], mocks, strict=False):
        alone = ShapeTest(spec.keeping_data(mock.measurements(spec.posterior.observations)))
        assert row["shape_p_value"] == pytest.approx(alone.p_value(), rel=0.05)


@pytest.mark.parametrize(
    ("likelihood", "theory", "arguments", "count"),
    [
        (
            {"data": "boss_mocks/*.npz", "data_key": "xi0_post", "data_row": 0},
            {"z_eff": 0.61, "fiducial": "boss"},
            "boss_mocks/*.npz -n 100",
            100,
        ),
        (
            {"data": "abacus/cutsky_z068/xi_00.txt", "covariance": "abacus/cutsky_z068_cov.txt"},
            {"z_eff": 0.7, "fiducial": "desi", "reconstruction": "recsym", "smoothing": None},
            "abacus/cutsky_z068 -o r_d=99.09 -o r_lp=93.0 -o alpha_ap=1 --mean",
            25,
        ),
    ],
    ids=["boss", "abacus"],
)
def test_public_mocks(likelihood, theory, arguments, count, shared, tmp_path):
    files = {n: f"{shared}/data/{v}" for n, v in likelihood.items() if n in ("data", "covariance")}
    info = make_info(theory, likelihood | files | {"s_range": [50, 150]})
    summary, _ = calibrated(tmp_path, info, f"--workers 1 --mocks {shared}/data/{arguments}")
    assert summary["mocks"] == count
    for found in summary["parameters"].values():
        assert abs(found["pull_mean"]) < 3 / np.sqrt(count)
        assert 0.5 < found["pull_std"] < 1.3
