"""Data that disagree are never quoted, and tensions that are science are."""

import re
from dataclasses import replace

import numpy as np
import pytest
from runs import LIKELIHOOD, THEORY, bisq
from scipy.stats import chi2, kstest, norm

from cobaya_bisq import Chain, fit
from cobaya_bisq.analysis.export import export
from cobaya_bisq.checks import MOST_TENSION
from cobaya_bisq.checks.goodness import goodness_of_fit
from cobaya_bisq.checks.tension import tensions
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.physics.background import Background
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.spec import resolve

DISTANCES = "cobaya_bisq.DistanceLikelihood"
TRUE = fiducial_spectrum().parameters
R_DRAG = fiducial_spectrum().r_drag / TRUE["h"]
FIDUCIAL = {"Omega_m": TRUE["Omega_m"], "h": TRUE["h"], "r_drag": R_DRAG}
SAMPLE = {"reconstruction": "recsym", "fiducial": FIDUCIAL, "z_eff": 0.6}
QUICK = {"n_effective": 400}


def mock(**survey):
    usual = {"reconstruction": "recsym", "volume": 10, "s_range": (50, 150), "noise": False}
    return make_mock(Survey(**usual | survey)).measurement


def rows(redshifts=(0.3, 0.9, 1.3, 2.3), factor=1.0, error=0.005):
    universe = Background(TRUE["Omega_m"], TRUE["h"])
    return [
        [z, float(factor * d / R_DRAG), float(error * d / R_DRAG), f"{name}_over_rs"]
        for z in redshifts
        for name, d in zip(("DM", "DH"), universe.distances(z), strict=False)
    ]


def normal(centre, width):
    return {"prior": {"dist": "norm", "loc": centre, "scale": width}}


def joint(data=None, blocks=None, params=None, **options):
    info = {"likelihood": {n: {"class": DISTANCES, "data": b} for n, b in (blocks or {}).items()}}
    if data:
        info["theory"] = {THEORY: SAMPLE | {"spectrum": "emulator"}}
        info["likelihood"][LIKELIHOOD] = {"data": data}
    return fit(info, params={"m_nu": 0} | (params or {}), **QUICK | options)


def names_in(result):
    return [re.search(r"\[(\w+)\]$", sentence)[1] for sentence in result.problems]


def assert_withheld(result, name):
    assert names_in(result) == [name]
    assert not result.cosmology.constraints
    assert not any(summary.constraints for summary in result.summaries.values())


@pytest.mark.quick
def test_a_sample_beside_distances_that_are_high():
    sound, result = (joint(mock(), {"far": rows(factor=factor)}) for factor in (1, 1.06))
    assert sound.problems == []
    assert max(sound.tensions.values()) < 0.5
    assert_withheld(result, "tension")
    assert result.tensions["the sample"] > 8
    assert "no unusual feature" not in repr(result)


def test_an_allowed_tension_is_quoted_with_the_features_that_hide_it():
    result = joint(mock(), {"far": rows(factor=1.06)}, allow=["tension"])
    assert "h" in result.cosmology.constraints
    assert "QUOTED ALL THE SAME" in repr(result)
    assert result.shape_p_value < 1e-4
    assert "unusual features at over 3σ" in repr(result)


@pytest.mark.parametrize(
    "options",
    [
        {"params": {"h": normal(0.62, 0.004), "Omega_m": normal(TRUE["Omega_m"], 0.003)}},
        {"params": {"h": 0.62, "Omega_m": TRUE["Omega_m"]}},
        {"prior": {"ruler": "lambda h_rdrag: -0.5 * ((h_rdrag - 91) / 0.4) ** 2"}},
    ],
    ids=["normal", "fixed", "external"],
)
def test_a_sample_beside_a_prior(options):
    params = options.get("params") or {"Omega_m": normal(TRUE["Omega_m"], 0.003)}
    assert_withheld(joint(mock(), **options | {"params": params}), "tension")


def test_a_sample_before_reconstruction_beside_a_prior_on_h():
    data = mock(reconstruction="none", volume=30)
    result = joint(data, params={"h": normal(0.58, 0.004)}, reconstruction="none")
    assert_withheld(result, "tension")
    assert "the prior of h" in result.problems[0]


@pytest.mark.quick
@pytest.mark.parametrize("sigma", [2, 4, 6])
@pytest.mark.parametrize("as_external", [False, True])
def test_a_tension_is_the_difference_over_its_error(sigma, as_external):
    blocks = {"all": rows()}
    h = joint(blocks=blocks, n_effective=5000).cosmology.constraints["h"]
    centre = h.mean + sigma * np.hypot(h.std, 0.005)
    options = {"params": {"h": normal(centre, 0.005)}}
    if as_external:
        options = {"prior": {"h0": f"lambda h: -0.5 * ((h - {centre}) / 0.005) ** 2"}}
    result = joint(blocks=blocks, **options)
    name = "`prior: h0`" if as_external else "the prior of h"
    assert result.tensions[name] == pytest.approx(sigma, rel=0.06)
    assert names_in(result) == ["tension"] * (sigma > MOST_TENSION)
    assert bool(result.cosmology.constraints) == (sigma < MOST_TENSION)
    assert "tensions with the rest of the fit" in repr(result)


@pytest.mark.parametrize("apart", [1.008, 1.023])
def test_two_blocks_of_distances_and_the_same_as_one(apart):
    first, second = rows((0.3, 0.7, 1.3)), rows((0.5, 0.9, 1.5), apart)
    two, one = joint(blocks={"a": first, "b": second}), joint(blocks={"a": first + second})
    # Each block's scale is known to 0.5% / √6, and the blocks share Ω_m too.
    expected = norm.isf(chi2.sf(((apart - 1) / (0.005 * np.sqrt(2 / 6))) ** 2, 2) / 2)
    assert two.tensions["b"] == pytest.approx(expected, rel=0.05)
    assert max(one.tensions.values()) == pytest.approx(max(two.tensions.values()), rel=1e-3)
    assert bool(one.problems) == bool(two.problems) == (expected > MOST_TENSION)


def test_tensions_of_sound_data_follow_their_distribution():
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        noisy = [[z, value + error * rng.normal(), error, n] for z, value, error, n in rows()]
        blocks = {"a": noisy[:4], "b": noisy[4:]}
        info = {"likelihood": {n: {"class": DISTANCES, "data": b} for n, b in blocks.items()}}
        posterior = resolve(info, {"params": {"m_nu": 0}}).posterior
        found.append({name: each.sigma for name, each in tensions(posterior, {}, {}).items()})
    for name in ("b", "a (z = 0.3)", "all data"):
        assert kstest([each[name] for each in found], "halfnorm").pvalue > 0.02


@pytest.mark.parametrize("factor", [1, 1.08])
def test_a_grid_is_tested_as_the_gaussian_that_it_holds(factor, tmp_path):
    (z, d_m, error, _), (_, d_h, along, _) = rows([0.6], factor, 0.01)
    axes = np.meshgrid(d_m * np.linspace(0.85, 1.15, 61), d_h * np.linspace(0.85, 1.15, 71))
    likelihood = np.exp(-0.5 * (((axes[0] - d_m) / error) ** 2 + ((axes[1] - d_h) / along) ** 2))
    np.savetxt(tmp_path / "grid.txt", np.reshape([*axes, likelihood], (3, -1)).T)
    grid = {"grid_file": tmp_path / "grid.txt", "redshift": z}
    grid |= {"observable_1": "DM_over_rs", "observable_2": "DH_over_rs"}
    blocks = {"a": {"class": DISTANCES, "data": rows()}, "b": {"class": DISTANCES} | grid}
    gridded = fit({"likelihood": blocks}, params={"m_nu": 0}, **QUICK)
    gaussian = joint(blocks={"a": rows(), "b": rows([0.6], factor, 0.01)})
    assert gridded.tensions["b"] == pytest.approx(gaussian.tensions["b"], rel=0.02, abs=0.05)
    assert names_in(gridded) == names_in(gaussian) == ["tension"] * (factor > 1)


@pytest.mark.parametrize("q", [1.012, 1.05])
def test_the_verdict_is_the_same_through_an_export(q, tmp_path):
    data = mock(q=q)
    direct = joint(data, {"far": rows()})
    exported = export([fit(data=data, **SAMPLE)], tmp_path / "out").likelihood
    blocks = exported | {"far": {"class": DISTANCES, "data": rows()}}
    through = fit({"likelihood": blocks}, params={"m_nu": 0}, **QUICK)
    assert through.tensions[DISTANCES] == pytest.approx(direct.tensions["the sample"], rel=0.2)
    assert names_in(through) == names_in(direct) == ["tension"] * (q > 1.02)


@pytest.fixture
def desi(shared):
    stem = f"{shared}/data/distances/desi_gaussian_bao_ALL_GCcomb"
    files = {"measurements_file": f"{stem}_mean.txt", "cov_file": f"{stem}_cov.txt"}
    return {"desi": {"class": DISTANCES} | files}


def test_the_tension_of_desi_with_a_local_h_is_science(desi):
    result = fit({"likelihood": desi}, params={"h": normal(0.7317, 0.0093)}, **QUICK)
    assert result.problems == []
    assert max(result.tensions.values()) == pytest.approx(4.2, abs=0.08)


def test_a_fixed_value_is_tested_like_a_narrow_prior(desi):
    for prior, name in [(0.345, "the fixed"), (normal(0.345, 1e-4), "the prior of")]:
        result = fit({"likelihood": desi}, params={"Omega_m": prior}, **QUICK)
        assert_withheld(result, "tension")
        assert result.tensions[f"{name} Omega_m"] == pytest.approx(
            (0.345 - 0.2975) / 0.009, rel=0.05
        )


@pytest.mark.parametrize("omega_m", [0.1431, 0.152])
def test_a_prior_of_several_arguments_is_the_sum_of_its_parts(omega_m):
    parts = {
        "a": "((omega_b - 0.02237) / 0.00015) ** 2",
        "b": f"((Omega_m * h**2 - {omega_m}) / 0.0011) ** 2",
        "c": "((Omega_m * h**3 - 0.09633) / 0.0003) ** 2",
    }
    one, three = (
        joint(
            blocks={"all": rows()},
            params={"omega_b": {"prior": [0.018, 0.027]}},
            prior={
                name: f"lambda omega_b, Omega_m, h: -0.5 * ({chi2})" for name, chi2 in each.items()
            },
        )
        for each in ({"cmb": " + ".join(parts.values())}, parts)
    )
    assert one.tensions["all"] == pytest.approx(three.tensions["all"], rel=0.05, abs=0.05)
    assert names_in(one) == names_in(three) == ["tension"] * (omega_m > 0.15)


@pytest.mark.parametrize(("end", "name"), [(0.95, "bad_fit"), (0.997, "prior_edge")])
def test_a_fit_that_the_end_of_a_grid_holds_back(end, name, tmp_path):
    (z, d_m, *_), _ = rows([0.6])
    np.savetxt(tmp_path / "grid.txt", np.c_[d_m * np.linspace(0.8, end, 30), np.ones(30)])
    grid = {"grid_file": tmp_path / "grid.txt", "redshift": z, "observable_1": "DM_over_rs"}
    blocks = {"a": {"class": DISTANCES, "data": rows()}, "b": {"class": DISTANCES} | grid}
    assert_withheld(fit({"likelihood": blocks}, params={"m_nu": 0}, **QUICK), name)


def test_flat_weights_are_in_no_tension_with_the_smearing():
    data = mock(noise=True, seed=14, s_range=(30, 180))
    assert fit(data=data, **SAMPLE, weight_prior="flat", **QUICK).tensions == {}


def test_halves_of_the_sky_that_disagree():
    samples = {"north": {"data": mock()}, "south": {"data": mock(q=1.05)}}
    result = fit(samples=samples, shared_geometry=True, **SAMPLE, **QUICK)
    assert "tension" in names_in(result)
    assert not result.summaries["north"].constraints


def with_misfit(data, p_value, seed):
    """With the noise that gives this p to a fit of 31 degrees of freedom."""
    noise = np.linalg.cholesky(data.covariance) @ np.random.default_rng(seed).normal(size=40)
    found = goodness_of_fit(
        resolve(None, {"data": replace(data, values=data.values + noise)} | SAMPLE).posterior
    )
    scale = np.sqrt(chi2.isf(p_value, found.dof) / found.chi2)
    return replace(data, values=data.values + scale * noise)


@pytest.mark.parametrize(
    "options", [{"shared_shape": False}, {}, {"spectrum": "emulator"}], ids=str
)
def test_a_bad_bin_does_not_hide_among_good_ones(options):
    data = [with_misfit(mock(), 1e-5, 0), mock(bias=2.2), mock(bias=1.8)]
    samples = {f"z{n}": {"data": each, "z_eff": 0.4 + 0.3 * n} for n, each in enumerate(data)}
    result = fit(samples=samples, **SAMPLE | options, **QUICK)
    assert names_in(result) == ["bad_fit"]
    assert "z0" in result.problems[0]
    assert result.summaries["z0"].goodness.p_value < 0.002
    assert not result.summaries["z0"].constraints
    assert bool(result.summaries["z1"].constraints) == ("shared_shape" in options)
    assert repr(result).count("BAD FIT") == 1


def test_bins_that_pass_one_by_one_fail_together(in_tmp):
    data = [with_misfit(mock(), 0.015, seed) for seed in range(4)]
    samples = {f"z{n}": {"data": each, "z_eff": 0.4 + 0.3 * n} for n, each in enumerate(data)}
    for is_shared, whose in ((False, "all samples together"), (True, "z0, z1, z2, z3")):
        result = fit(samples=samples, **SAMPLE, features=False, shared_shape=is_shared, **QUICK)
        assert names_in(result) == ["bad_fit"]
        assert f"BAD FIT of {whose}" in result.problems[0]
    for name, sample in samples.items():
        fit(**SAMPLE | sample, features=False, **QUICK).save(name)
        assert Chain(name).problems == []
    assert "all samples together" in bisq("export z0 z1 z2 z3", succeeds=False)


@pytest.mark.parametrize(("centre", "is_withheld"), [(7.0, False), (8.5, True)])
def test_a_nuisance_parameter_far_from_its_prior(centre, is_withheld):
    data = mock(volume=200, density=2e-3)
    own = fit(data=data, **SAMPLE, params={"sigma_par": {"prior": [0, 15]}}).constraint("sigma_par")
    result = fit(data=data, **SAMPLE, params={"sigma_par": normal(centre, 0.4)}, **QUICK)
    expected = (centre - own.median) / np.hypot(own.width, 0.4)
    assert result.tensions["the prior of sigma_par"] == pytest.approx(expected, rel=0.15)
    assert "the prior of sigma_par" in repr(result)
    assert names_in(result) == ["tension"] * is_withheld


@pytest.mark.parametrize("seed", range(4))
def test_reciso_stated_as_none(seed):
    survey = {"volume": 1.5, "noise": True, "seed": seed}
    options = SAMPLE | {"reconstruction": "none", "growth": True} | QUICK
    result = fit(data=mock(reconstruction="reciso", **survey), **options)
    assert "wrong_settings" in names_in(result)
    assert not result.summaries[""].constraints
    assert "wrong_settings" not in names_in(
        fit(data=mock(reconstruction="none", **survey), **options)
    )


@pytest.mark.parametrize("number", [1, 2, 3])
def test_boss_stated_as_none(number, shared):
    stem = f"{shared}/data/boss_dr12/*zbin{number}"
    files = {"data": f"{stem}_corr*", "covariance": f"{stem}_cov*", "s_range": [50, 150]}
    result = fit(**files, reconstruction="none", growth=True, **QUICK)
    assert names_in(result) == ["wrong_settings"]


def test_the_grid_of_a_mock_without_wiggles_measures_no_cosmology(tmp_path):
    data = mock(wiggles=False, noise=True, seed=2)
    blocks = export([fit(data=data, **SAMPLE)], tmp_path / "out").likelihood
    known = {"m_nu": 0, "Omega_m": normal(0.31, 0.005)}
    assert_withheld(fit({"likelihood": blocks}, params=known, **QUICK), "no_detection")
    assert not joint(data, params=known).cosmology.constraints
    beside = blocks | {"far": {"class": DISTANCES, "data": rows()}}
    assert fit({"likelihood": beside}, params=known, **QUICK).problems == []


@pytest.mark.parametrize(("qs", "is_quoted"), [((1, 1, 1), True), ((0.9, 1, 1.12), False)])
def test_weak_samples_add_up_where_their_features_agree(qs, is_quoted, tmp_path):
    samples = {
        f"z{n}": {
            "data": mock(volume=0.4 + 0.01 * n, q=q, ells=(0,), bias=2 + 0.01 * n),
            "z_eff": 0.4 + 0.3 * n,
        }
        for n, q in enumerate(qs)
    }
    options, known = SAMPLE | {"samples": samples} | QUICK, {"m_nu": 0, "Omega_m": TRUE["Omega_m"]}
    free = fit(**options)
    assert not any(summary.detected for summary in free.summaries.values())
    blocks = export([free], tmp_path / "out").likelihood
    for result in (
        fit(**options, spectrum="emulator", params=known),
        fit({"likelihood": blocks}, params=known, **QUICK),
    ):
        assert ("no_detection" in [p.name for p in result.cosmology.problems]) != is_quoted


def test_a_published_grid_without_a_detection_needs_other_data(shared):
    grid = {"grid_file": shared / "data" / "distances" / "sdss_DR16_ELG_BAO_DVtable.txt"}
    grid |= {"redshift": 0.845, "observable_1": "DV_over_rs"}
    result = fit({"likelihood": {DISTANCES: grid}}, params={"Omega_m": 0.31}, **QUICK)
    assert_withheld(result, "no_detection")


def test_a_verdict_at_a_priors_edge_does_not_depend_on_the_seed():
    data = mock()
    r_d = fit(data=data, **SAMPLE, n_effective=10_000).constraint("r_d")
    params = {"r_d": {"prior": [r_d.median - 1.5 * r_d.width, 110]}}
    seeds = [fit(data=data, **SAMPLE, params=params, seed=seed, **QUICK) for seed in range(8)]
    assert len({tuple(names_in(result)) for result in seeds}) == 1


def test_the_verdict_on_boss_with_the_emulator_does_not_depend_on_the_seed(packages):
    options = {"dataset": "boss_dr12_z061", "s_range": [50, 150], "packages_path": packages}
    seeds = [fit(**options, spectrum="emulator", seed=seed, n_effective=1000) for seed in range(4)]
    assert len({tuple(names_in(result)) for result in seeds}) == 1


def test_the_p_value_under_a_covariance_from_few_mocks():
    """Against the least χ² of many data sets, each under its own estimated covariance."""
    data, rng, n_mocks = mock(), np.random.default_rng(0), 60
    noisy = with_misfit(data, 1e-6, 0)
    options = {"data": noisy, "n_mocks": n_mocks, "broadband": [], "weight_prior": 3}
    found = goodness_of_fit(resolve(None, options | SAMPLE).posterior)
    size, fitted, values = 40, 40 - round(found.dof), []
    for _ in range(6000):
        precision = np.linalg.inv(np.cov(rng.normal(size=(size, n_mocks))))
        noise, pull = rng.normal(size=size), precision[:fitted]
        least = noise @ precision @ noise
        values.append(least - pull @ noise @ np.linalg.solve(pull[:, :fitted], pull @ noise))
    hartlap = (n_mocks - size - 2) / (n_mocks - 1)
    assert found.p_value == pytest.approx(np.mean(hartlap * np.array(values) > found.chi2), rel=0.2)
