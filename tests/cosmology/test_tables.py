"""A table of P(k) or ξ(r) as the `spectrum`."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from cobaya import run
from runs import SAMPLER, make_info

from cobaya_bisq import BisqError, Chain, fit
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.report import write_report

K, R = np.geomspace(1e-4, 10, 3000), np.arange(2.0, 260)
USUAL = fiducial_spectrum()


def with_oscillation(frequency, amplitude=0.06):
    factor = 1 + amplitude * np.sin(frequency * K) * np.exp(-((K / 0.4) ** 2))
    return replace(USUAL, computed_k=K, computed_power=USUAL.power_at(K) * factor)


def write(path, spectrum, kind="pk", unit=1.0, header=None):
    """With lengths in `unit` times the spectrum's."""
    columns = (
        (K * unit, spectrum.power_at(K) / unit**3) if kind == "pk" else (R / unit, spectrum.xi(R))
    )
    header = f"r_drag = {spectrum.r_drag / unit}" if header is None else header
    np.savetxt(path, np.transpose(columns), header=header)
    return path


def fit_mock(spectrum, table, observable="xi", **options):
    survey = Survey(volume=25, noise=False, q=1.03, reconstruction="recsym", observable=observable)
    mock = make_mock(survey, spectrum)
    data = mock.measurement
    return mock.truth, fit(data=data, reconstruction="recsym", spectrum=table, **options)


@pytest.mark.parametrize("observable", ["xi", "pk"])
@pytest.mark.parametrize(("kind", "unit"), [("pk", 1), ("pk", 0.6737), ("xi", 1), ("xi", 0.6737)])
def test_the_reference_as_a_table_is_the_template(kind, unit, observable, tmp_path):
    table = write(tmp_path / "table.txt", USUAL, kind, unit)
    _, own = fit_mock(USUAL, table, observable)
    _, template = fit_mock(USUAL, "free", observable, weight_prior=0)
    for name in ("r_d", "r_lp", "amplitude"):
        found, expected = (each.summaries[""].constraints[name] for each in (own, template))
        assert found.mean == pytest.approx(expected.mean, abs=0.05 * expected.std)
    assert own.template_test["reference"] == pytest.approx((0, 0), abs=0.1)


@pytest.mark.parametrize("kind", ["pk", "xi"])
def test_a_feature_is_found_and_leaves_the_distances_unbiased(kind, tmp_path):
    spectrum = with_oscillation(125)
    truth, result = fit_mock(spectrum, write(tmp_path / "table.txt", spectrum, kind))
    for name in ("r_d", "r_lp", "alpha_ap"):
        found = result.summaries[""].constraints[name]
        assert found.median == pytest.approx(truth[name], abs=0.2 * found.width)
    _, template = fit_mock(spectrum, "free", weight_prior=0)
    against = result.template_test["reference"]
    assert against.delta_chi2 == pytest.approx(-template.summaries[""].goodness.chi2, abs=0.5)
    assert against.log_bayes_factor == pytest.approx(
        result.log_evidence - template.log_evidence, abs=0.15
    )
    assert against.log_bayes_factor > result.template_test["free"].log_bayes_factor > 3


def test_what_the_basis_cannot_hold_is_still_fitted(tmp_path):
    spectrum = with_oscillation(150, 0.3)
    table = write(tmp_path / "table.txt", spectrum)
    truth, result = fit_mock(spectrum, table, basis="lcdm")
    assert result.problems == []
    assert result.summaries[""].constraints["r_d"].median == pytest.approx(truth["r_d"], abs=0.03)
    assert result.summaries[""].goodness.chi2 < 1
    assert result.template_test["free"].delta_chi2 < -100


@pytest.mark.parametrize("kind", ["pk", "xi"])
@pytest.mark.parametrize("factor", [0.97, 0.982, 1.03])
def test_a_sound_horizon_that_the_table_contradicts(factor, kind, tmp_path):
    table = write(tmp_path / "table.txt", USUAL, kind, header=f"r_drag = {factor * USUAL.r_drag}")
    truth, result = fit_mock(USUAL, table, n_effective=500)
    (problem,) = result.problems
    assert problem.endswith("[wrong_settings]")
    assert float(re.search(r"horizon of ([\d.]+)", problem)[1]) == pytest.approx(
        USUAL.r_drag, abs=0.1
    )
    found = result.summaries[""].constraints
    assert "r_d" not in found
    assert found["r_lp"].median == pytest.approx(truth["r_lp"], abs=0.3 * found["r_lp"].width)


@pytest.mark.parametrize(("frequency", "phase"), [(5, 0), (8, 3.1), (10, 1.6), (20, 3.1)])
def test_a_strong_oscillation_in_ln_k_is_a_linear_spectrum(frequency, phase, tmp_path):
    power = USUAL.power_at(K) * (1 + 0.1 * np.sin(frequency * np.log(K / 0.05) + phase))
    spectrum = replace(USUAL, computed_k=K, computed_power=power)
    truth, result = fit_mock(spectrum, write(tmp_path / "table.txt", spectrum), n_effective=500)
    assert [p.name for p in result.summaries[""].problems if p.name != "no_linear_point"] == []
    found = result.summaries[""].constraints["r_d"]
    assert found.median == pytest.approx(truth["r_d"], abs=0.3 * found.width)


@pytest.mark.usefixtures("unrendered")
def test_a_chain_is_tied_to_its_table(in_tmp):
    table = write(in_tmp / "table.txt", with_oscillation(125), header="")
    whole = make_info({"spectrum": "table.txt", "sound_horizon": USUAL.r_drag})
    run(whole | {"sampler": {SAMPLER: None}, "output": "chains/own"}, no_mpi=True)
    assert "The table against the free shape" in write_report(Chain("chains/own"))
    record = json.loads((in_tmp / "chains" / "own.report.json").read_text())
    assert record["table_against"]["chains/own"]["reference"]["delta_chi2"] > 5
    write(table, USUAL, header="")
    with pytest.raises(BisqError, match=r"table\.txt has changed"):
        Chain("chains/own")


@pytest.mark.parametrize(
    ("columns", "header", "message"),
    [
        ((K, USUAL.power_at(K)), "", "needs its sound horizon"),
        ((K, USUAL.power_at(K)), "r_d = 99\nr_drag = 147", "needs its sound horizon"),
        ((K, USUAL.power_at(K)), "r_drag = 147", "no linear spectrum with an acoustic feature"),
        ((K, K**3 * USUAL.power_at(K)), "r_drag = 99", "no linear spectrum"),
        ((K, K**3 * USUAL.power_at(K) / 19.7), "r_drag = 98.98", "no linear spectrum"),
        ((K, 1 + 0.05 * np.sin(99 * K)), "r_drag = 99", "no linear spectrum"),
        ((R, R**2 * USUAL.xi(R)), "r_drag = 99", "no linear spectrum"),
        ((R[40:], USUAL.xi(R[40:])), "r_drag = 99", "must cover 22 to 180"),
        ((K[::100], USUAL.power_at(K[::100])), "r_drag = 99", "in steps below"),
        ((np.log(K), USUAL.power_at(K)), "r_drag = 99", "no logarithms"),
        ((USUAL.power_at(K), K), "r_drag = 99", "must cover|no linear spectrum"),
        ((K, K, K), "r_drag = 99", "has 3 columns"),
    ],
)
def test_bad_tables(columns, header, message, tmp_path):
    np.savetxt(tmp_path / "table.txt", np.transpose(columns), header=header)
    with pytest.raises(BisqError, match=message):
        fit(make_info({"spectrum": tmp_path / "table.txt"}))
