"""CmbPrior, against CAMB and CLASS, and dark energy against DESI's published values."""

import json

import camb
import numpy as np
import pytest
import yaml
from cobaya import get_model, run
from runs import SAMPLER, bisq, moments, sample
from scipy.stats import multivariate_normal
from universes import CMB, DISTANCES, SUPERNOVAE, camb_point, with_code

from cobaya_bisq import Basis, BisqError, Chain, compare, fit
from cobaya_bisq.cosmology.emulator import emulation_of
from cobaya_bisq.result.comparison import have_same_data
from cobaya_bisq.spec import resolve
from cobaya_bisq.training.cosmology import latin_hypercube

DARK_ENERGY = {"w0": {"prior": [-3, 1]}, "wa": {"prior": [-3, 2]}}
ROWS = [
    [0.5, 13.4, 0.15, "DM_over_rs"],
    [0.5, 22.6, 0.4, "DH_over_rs"],
    [2.3, 8.7, 0.1, "DH_over_rs"],
]


@pytest.fixture(scope="module")
def desi(shared):
    stem = shared / "data" / "distances" / "desi_gaussian_bao_ALL_GCcomb"
    return {DISTANCES: {"measurements_file": f"{stem}_mean.txt", "cov_file": f"{stem}_cov.txt"}}


def test_the_angle_is_cambs_all_over_the_priors():
    ranges = {"Omega_m": (0.15, 0.6), "h": (0.5, 0.9), "omega_b": (0.015, 0.03), "n_s": (1, 1)}
    ranges |= {"w0": (-3, 1), "wa": (-3, 2), "Omega_k": (-0.2, 0.2), "m_nu": (0, 0.5)}
    points = latin_hypercube(60, 23, ranges | {"N_eff": (2, 4.5)})
    points += [points[0] | {"w0": -0.8, "wa": 0.79}, points[1] | {"m_nu": 0, "w0": -1, "wa": 0}]
    for point in [point for point in points if point["w0"] + point["wa"] < 0]:
        solved = camb.get_background(
            camb.set_params(**camb_point(**point), dark_energy_model="ppf")
        )
        universe, true = emulation_of(Basis.load("default"))(point), solved.get_derived_params()
        assert universe.derived("theta_star") == pytest.approx(true["thetastar"] / 100, rel=5e-5)
        assert universe.derived("z_star") == pytest.approx(true["zstar"], rel=5e-5)
        assert pytest.approx(1 / solved.h_of_z(2.0), rel=1e-5) == universe.distances(2.0).D_H


@pytest.mark.parametrize(
    ("has_union3", "delta_chi2", "w0", "wa", "lcdm"),
    [
        (False, -8.0, (-0.43, 0.22), (-1.72, 0.64), (0.3005, 0.6836, 15.16)),
        (True, -13.8, (-0.679, 0.090), (-1.03, 0.31), (0.3018, 0.6826, 43.59)),
    ],
)
def test_desis_dark_energy(desi, shared, has_union3, delta_chi2, w0, wa, lcdm):
    folder = shared / "data" / "supernovae" / "Union3"
    union3 = {"path": folder, "data": "lcparam_full.txt", "covariance": "mag_covmat.txt"}
    whole = {"likelihood": desi | {CMB: None} | ({SUPERNOVAE: union3} if has_union3 else {})}
    constant, evolving = fit(whole), fit(whole, params=DARK_ENERGY)
    assert constant.problems == evolving.problems == []
    assert [constant.best.params[n] for n in ("Omega_m", "h")] == pytest.approx(lcdm[:2], abs=2e-4)
    assert sum(constant.best_chi2.values()) == pytest.approx(lcdm[2], abs=0.05)
    found = compare(evolving, constant)
    assert found.delta_chi2 == pytest.approx(delta_chi2, abs=0.2)
    assert found.significance == pytest.approx(3.3 if has_union3 else 2.4, abs=0.06)
    for name, (mean, error) in {"w0": w0, "wa": wa}.items():
        assert evolving.cosmology.constraints[name].mean == pytest.approx(mean, abs=0.15 * error)
        assert evolving.cosmology.constraints[name].std == pytest.approx(error, rel=0.1)


def test_desi_alone_gives_its_limit_on_wa(desi):
    """DESI has wa < −1.34 at 68%, and Δχ² = −4.7 (arXiv:2503.14738)."""
    result = fit({"likelihood": desi}, params=DARK_ENERGY)
    assert (result.problems, [*result.cosmology.limits]) == ([], ["wa"])
    assert result.cosmology.limits["wa"].at_68 == pytest.approx(-1.34, abs=0.1)
    assert compare(result, fit({"likelihood": desi})).delta_chi2 == pytest.approx(-4.7, abs=0.1)


def test_one_distance_measures_no_cosmology():
    result = fit({"likelihood": {DISTANCES: {"data": [0.5, 12.6, 0.05, "DV_over_rs"]}}})
    assert "cut off at both ends" in result.problems[0]
    assert not result.cosmology.constraints


def test_a_comparison_of_gaussians_is_analytic():
    """w0 is measured 3σ from −1, and its flat prior is 40σ wide. Half of it has w0 + wa ≥ 0."""
    term = {"names": ["w0", "h", "Omega_m"], "mean": [-0.7, 0.7, 0.3]}
    whole = {"likelihood": {CMB: term | {"covariance": np.diag([0.01, 1e-4, 1e-4]).tolist()}}}
    found = compare(fit(whole, params={"w0": {"prior": [-2, 2]}}), fit(whole))
    assert (found.delta_chi2, found.significance) == pytest.approx((-9, 3), abs=0.02)
    assert found.extra == ("w0",)
    assert found.log_bayes_factor == pytest.approx(
        4.5 + np.log(0.1 * (2 * np.pi) ** 0.5 / 2), abs=0.04
    )


def test_other_data_are_not_compared():
    first, second = (
        fit({"likelihood": {DISTANCES: {"data": rows}, CMB: None}}) for rows in (ROWS, ROWS[:2])
    )
    with pytest.raises(BisqError, match="differ in their data"):
        compare(first, second)


def test_it_replaces_the_prior_of_nucleosynthesis():
    term = {"names": ["omega_b", "h", "Omega_m"], "mean": [0.025, 0.7, 0.3]}
    term["covariance"] = np.diag([1e-6, 1e-4, 1e-4]).tolist()
    found = fit({"likelihood": {CMB: term}}).cosmology.constraints["omega_b"]
    assert (found.mean, found.std) == pytest.approx((0.025, 0.001), abs=5e-5)


@pytest.mark.parametrize("code", ["emulator", "camb", "classy"])
def test_any_parameters_under_any_code(code):
    """CLASS's own θ* would be off by 12σ."""
    point = {"Omega_m": 0.3, "h": 0.69, "omega_b": 0.0215, "n_s": 0.98}
    true = camb.get_background(camb.set_params(**camb_point(**point))).get_derived_params()
    names = ["theta_star", "omega_b", "omega_bc", "h_rdrag", "Omega_m", "ratio"]
    values = [
        true["thetastar"] / 100,
        0.0215,
        0.3 * 0.69**2,
        0.69 * true["rdrag"],
        0.3,
        0.69 / true["rdrag"],
    ]
    errors = np.multiply(values, [3e-4, 0.01, 0.01, 0.01, 0.01, 0.01])
    covariance = np.outer(errors, errors) * (0.2 + 0.8 * np.eye(6))
    mean = values + errors * [1, -1, 0.5, 0, 2, -1]
    term = {"names": names, "mean": mean.tolist(), "covariance": covariance.tolist()}
    whole = {
        "likelihood": {CMB: term},
        "debug": 40,
        "params": {"ratio": {"derived": "lambda h_rdrag, rdrag: h_rdrag / rdrag**2"}},
    }
    if code == "emulator":
        whole["params"] |= {"omega_b": 0.0215, "n_s": 0.98, "m_nu": 0}
    else:
        whole["params"]["ratio"]["derived"] = "lambda h, rdrag: h / rdrag"
        whole = with_code(code, whole)
    normal = multivariate_normal(mean / errors, covariance / np.outer(errors, errors))
    expected = normal.logpdf(values / errors) - normal.logpdf(mean / errors)
    found = get_model(whole).loglike({"Omega_m": 0.3, "h": 0.69}, return_derived=False)
    assert found == pytest.approx(expected, abs=0.3 if code == "classy" else 0.05)


def test_chains_of_either_sampler_agree_and_are_compared_in_a_report(in_tmp):
    whole = {
        "likelihood": {DISTANCES: {"data": ROWS}, CMB: None},
        "params": {"H0": None, "n_s": 1},
        "debug": 40,
    }
    run(whole | {"sampler": {SAMPLER: None}, "output": "lcdm"})
    wider = whole | {"params": whole["params"] | {"w0": {"prior": [-2, -0.4]}}}
    (in_tmp / "w.yaml").write_text(yaml.safe_dump(wider))
    fit("w.yaml").save("w")
    text = bisq("report lcdm w")
    (record,) = json.loads((in_tmp / "lcdm.comparison.json").read_text())["comparisons"]
    assert f"w against lcdm: Δχ² = {record['delta_chi2']:+.2f}, which is" in text
    assert "Δχ² =" in (in_tmp / "lcdm.comparison.html").read_text()

    rows = sample(whole, output="walk", Rminus1_stop=0.02)
    drawn = Chain("lcdm").cosmology.constraints["H0"]
    assert moments(rows, "H0") == pytest.approx((drawn.mean, drawn.std), abs=0.2 * drawn.std)
    assert Chain("walk").best_chi2 == pytest.approx(Chain("lcdm").best_chi2, abs=0.02)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ({"names": ["h"]}, "give all of"),
        (
            {"names": ["h", "h"], "mean": [1, 1], "covariance": [[1, 0], [0, 1]]},
            "each parameter once",
        ),
        ({"names": "theta_star", "mean": 1.04, "covariance": 1e-7}, "not 100 times it"),
        ({"names": "sigma8", "mean": 0.8, "covariance": 1e-4}, "has no parameter sigma8"),
        ({"names": "h", "mean": 0.7, "covariance": [[1, 0], [0, 1]]}, "2 × 2, for 1 values"),
        ({"names": "h", "mean": 0.7, "covariance": -1}, "not positive"),
    ],
)
def test_bad_input(term, message):
    with pytest.raises(BisqError, match=message):
        fit({"likelihood": {CMB: term}})


def test_the_same_prior_counts_once():
    assert "OVERLAP" in fit({"likelihood": {CMB: None, "again": {"class": CMB}}}).problems[0]


def test_a_degeneracy_is_withheld_although_one_end_alone_cuts():
    result = fit({"likelihood": {CMB: None}}, params={"Omega_k": {"prior": [-0.1, 0.1]}})
    assert not result.cosmology.constraints
    assert "only a combination" in result.problems[0]


def test_the_default_does_not_measure_the_neutrinos_number():
    blocks = {"likelihood": {CMB: None, DISTANCES: {"data": ROWS}}}
    result = fit(blocks, params={"N_eff": {"prior": [2.5, 4]}}, n_effective=200)
    assert "made for N_eff = 3.044" in result.problems[0]
    assert not result.cosmology.constraints


def test_only_fits_under_the_same_priors_have_a_significance():
    blocks = {"likelihood": {CMB: None, DISTANCES: {"data": ROWS}}}
    wider, gaussian = fit(blocks, params={"w0": {"prior": [-2, 0]}}), {"dist": "norm", "loc": 0.69}
    for changes in (
        {"params": {"h": {"prior": gaussian | {"scale": 0.01}}}},
        {"prior": {"local": "lambda h: -5e3 * (h - 0.69) ** 2"}},
    ):
        with pytest.raises(BisqError, match="differ in the prior of"):
            compare(wider, fit(blocks, **changes))
    cut = fit(blocks, params={"Omega_m": {"prior": [0.2, 0.5]}})
    assert compare(wider, cut).significance is None
    assert compare(wider, fit(blocks, params={"n_s": 0.9649})).extra == ("w0",)


def test_another_codes_data_are_told_by_their_options():
    def spec(mean):
        return resolve({"likelihood": {CMB: None, "H0.riess2020": {"H0_mean": mean}}})

    assert have_same_data(spec(73.2), spec(73.2))
    assert not have_same_data(spec(73.2), spec(68))
