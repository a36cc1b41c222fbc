import json

import numpy as np
import pytest
import yaml
from runs import LOCAL_RANKS, bisq, make_info, shell

from cobaya_bisq.analysis.calibration import Calibration, calibrate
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
def test_a_calibration_sees_an_error_in_the_fits_own_operator(tmp_path, monkeypatch, error):
    def dilations(self):
        q_perp = self.q * self.alpha_ap ** (-1 / 3)
        return (1 + error) * q_perp * self.alpha_ap, q_perp

    monkeypatch.setattr(power.Distortion, "dilations", property(dilations))
    precise = make_mock(Survey(volume=200, s_range=(50, 150))).measurement
    configuration = resolve(make_info(likelihood={"data": precise}))
    mocks = ensemble.from_spectra(configuration.posterior, [fiducial_spectrum()] * 6, seed=0)
    found = calibrate(configuration.replace(n_effective=300), mocks, tmp_path, workers=1)
    assert found.statistics("alpha_ap").bias == pytest.approx(-error, abs=0.005)


def test_the_statistics_of_known_offsets():
    def fit(offset, significance=9):
        ends = {"lower_68": -1, "upper_68": 1, "lower_95": -2, "upper_95": 2, "median": 0}
        record = {name: offset + end for name, end in ends.items()} | {"std": 1, "truth": 0}
        sample = {"detection": [0, significance], "without_feature": 0, "parameters": {"x": record}}
        return {"converged": True, "samples": [sample | {"problems": [], "shape_p_value": None}]}

    summary = Calibration([fit(0.5), fit(-0.5), fit(1.5), fit(2.5), fit(50, 2)]).summary()
    found = summary["parameters"]["x"]
    assert summary["share_detected"] == 0.8
    assert (found["bias"], found["coverage_68"], found["coverage_95"]) == (1, 0.5, 0.75)
