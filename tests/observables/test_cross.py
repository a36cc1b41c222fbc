"""The cross-correlation of two samples."""

import numpy as np
import pytest
from cobaya import get_model
from runs import LIKELIHOOD, THEORY, bisq

from cobaya_bisq import BisqError, Chain, blind, fit, fit_mocks, forecast, unblind
from cobaya_bisq.analysis.export import export
from cobaya_bisq.measurement import Points
from cobaya_bisq.mocks.survey import Survey, crossed
from cobaya_bisq.observables import OBSERVABLES, Span
from cobaya_bisq.physics.functions import LinearSpectra
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.spec import resolve

SAMPLES = {"lrg": {}, "elg": {}, "x": {"cross": ["lrg", "elg"]}}
MODEL = {"reconstruction": "recsym", "fiducial": "desi", "z_eff": 0.9, "shared_geometry": True}


def surveys(**common):
    common = {"z": 0.9, "volume": 8, "reconstruction": "recsym", "s_range": (50, 150)} | common
    return {
        "lrg": Survey(bias=2.3, density=2e-4, **common),
        "elg": Survey(bias=1.2, density=6e-4, sigma_perp=2, sigma_par=7, **common),
    }


@pytest.fixture(scope="module")
def data():
    return crossed(surveys(q=1.02, alpha_ap=0.97), {"x": ("lrg", "elg")})


def test_it_has_both_kaiser_factors_and_the_mean_squared_smearing(data):
    tracer = resolve(None, {"data": data, "samples": SAMPLES, **MODEL}).tracers[-1]
    params = {"r_d": tracer.r_drag, "alpha_ap": 1.0, "lrg_amplitude": 4.0, "elg_amplitude": 1.0}
    params |= {"lrg_beta": 0.3, "elg_beta": 0.8}
    for axis in ("perp", "par"):
        params |= {f"lrg_sigma_{axis}": 1.0, f"elg_sigma_{axis}": 7.0}
    k, spectrum = np.linspace(0.02, 0.2, 10), fiducial_spectrum()
    points, spectra = (
        Points.grid("pk", [0, 2, 4], np.c_[k, k]),
        LinearSpectra([spectrum], np.eye(1)),
    )
    (poles,) = OBSERVABLES["pk"].project(spectra, points, None, Span())(tracer.distortion(params))
    kaiser = [1 + 1.1 / 3 + 0.24 / 5, 2 * 1.1 / 3 + 4 * 0.24 / 7, 8 * 0.24 / 35]
    truth = np.outer(kaiser, 2 * spectrum.power_at(k) * np.exp(-((5 * k) ** 2) / 2))
    assert poles == pytest.approx(truth.ravel(), rel=2e-3)
    assert not any(name.startswith("x_") for name in tracer.inputs)


def test_the_mocks_covariance_is_that_of_gaussian_fields():
    bins = {"observable": "pk", "ells": 0, "k_range": (0.1, 0.104), "bin_width": 0.002, "z": 300}
    bins |= {"sigma_perp": 0, "sigma_par": 0}
    still = {
        "a": Survey(bias=300, volume=8, **bins),
        "b": Survey(bias=200, density=6e-4, volume=8, **bins),
    }
    box = crossed(still, {"x": ("a", "b")})
    (aa, _, bb, _, ab, _), modes = box.values, 8e9 * (0.102**3 - 0.1**3) / (6 * np.pi**2)
    assert box.covariance[4, 4] * modes == pytest.approx(
        (aa + 3333) * (bb + 1667) + ab**2, rel=0.01
    )
    assert box.covariance[0, 4] * modes == pytest.approx(2 * (aa + 3333) * ab, rel=0.01)


def test_it_is_unbiased_and_tightens_the_fit(data, in_tmp, unrendered):
    both = fit(data=data.only(["lrg", "elg"]), **MODEL).summaries["lrg"].constraints["r_d"]
    result = fit(data=data, samples=SAMPLES, **MODEL)
    found = result.summaries["lrg"].constraints
    assert result.problems == []
    assert found["r_d"].median == pytest.approx(
        fiducial_spectrum().r_drag / 1.02, abs=0.2 * both.width
    )
    assert found["alpha_ap"].median == pytest.approx(0.97, abs=0.2 * found["alpha_ap"].width)
    assert found["r_d"].width < 0.98 * both.width
    result.save("chain")
    assert "chain (x)" in bisq("report chain")
    assert len(np.loadtxt(export([Chain("chain")], "out").paths[1])) == 2
    theory = MODEL | {"samples": SAMPLES, "weights": "marginalised"}
    model = get_model({"theory": {THEORY: theory}, "likelihood": {LIKELIHOOD: {"data": data}}})
    row = result.rows.iloc[0]
    log_like = model.loglike(dict(row[model.prior.params]), return_derived=False)
    assert -2 * log_like == pytest.approx(row["chi2"])


def test_mocks_blinding_and_robustness(data, in_tmp):
    fit(data=data, samples=SAMPLES, **MODEL, n_effective=100).save("chain")
    rows = np.random.default_rng(0).multivariate_normal(data.values, data.covariance, 20)
    table = fit_mocks("chain.updated.yaml", mocks=rows).table
    assert np.std((table["alpha_ap"] - 0.97) / table["alpha_ap_error"]) == pytest.approx(1, abs=0.4)
    assert "r_d" in bisq("calibrate chain.updated.yaml -n 4 -j 1")
    assert "monopole alone" in bisq("robustness chain.updated.yaml")
    path = blind("chain.updated.yaml", "some long words", "blinded")
    moved, (iso, _) = (
        fit(path).summaries["x"].constraints["r_d"],
        unblind(path, "some long words")[1]["x"],
    )
    assert moved.median * iso == pytest.approx(
        fiducial_spectrum().r_drag / 1.02, abs=0.3 * moved.width
    )


def test_samples_at_other_redshifts_free_its_amplitude(data):
    samples = {
        n: s | {"z_eff": z} for (n, s), z in zip(SAMPLES.items(), (0.7, 0.9, 0.8), strict=True)
    }
    options = {"data": data, "reconstruction": "recsym", "fiducial": "desi", "n_effective": 500}
    result = fit(samples=samples, **options)
    ratio = result.summaries["x"].constraints["amplitude_ratio"]
    assert ratio.median == pytest.approx(1, abs=0.5 * ratio.width)
    with pytest.raises(BisqError, match="overlap in part"):
        fit(samples=samples | {"x": samples["x"] | {"free_amplitude": False}}, **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": {"cross": ["lrg", "qso"]}}, "two other samples"),
        ({"x": {"cross": ["lrg", "lrg"]}}, "two other samples"),
        ({"lrg": {"reconstruction": "none"}}, "need one `reconstruction`"),
        ({"lrg": {"free_amplitude": True}}, "goes with `cross`"),
    ],
)
def test_bad_input(data, changes, message):
    with pytest.raises(BisqError, match=message):
        fit(
            data=data,
            samples={n: {"reconstruction": "recsym"} | s for n, s in (SAMPLES | changes).items()},
        )


def test_it_needs_the_joint_covariance(data):
    samples = {n: s | {"data": data.only([n]).of_sample("")} for n, s in SAMPLES.items()}
    with pytest.raises(BisqError, match="one `covariance` of all three"):
        fit(samples=samples, **MODEL)


def test_two_halves_and_their_cross_forecast_what_the_whole_sample_does():
    tracer = {"volume": 8, "density": 3e-4, "bias": 2, "z": 0.9}
    bins = {"a": tracer, "b": tracer | {"bias": 2.001}, "x": {"cross": ["a", "b"]}}
    together = forecast(bins, shared_geometry=True, weight_prior=0).bins["a"]
    merged = forecast(**tracer | {"density": 6e-4}, weight_prior=0)
    assert together.errors["DV_over_rd"] == pytest.approx(merged.errors["DV_over_rd"], rel=0.08)
