"""A survey has one shape: in a fit, in a cosmology, in an export and in what a result says."""

import json
from dataclasses import replace

import numpy as np
import pytest
from runs import LIKELIHOOD, THEORY, bisq

from cobaya_bisq import BisqError, Chain, fit
from cobaya_bisq.analysis.export import export, export_correlation
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.physics.spectrum import fiducial_spectrum
from cobaya_bisq.report import correlation_figure, departure_figure, modes_figure

USUAL = {"reconstruction": "recsym", "fiducial": "desi"}
QUICK = {"n_effective": 300}
REDSHIFTS = {"a": 0.4, "b": 0.8, "c": 1.3}


def oscillating(amplitude, phases=lambda k: 10 * np.log(k) + 1):
    spectrum, k = fiducial_spectrum(), np.geomspace(1e-4, 10, 6000)
    power = spectrum.power_at(k) * (1 + amplitude * np.sin(phases(k)) * np.exp(-(k**2)))
    return replace(spectrum, computed_k=k, computed_power=power)


def sample(z, spectrum=None, **survey):
    usual = {"reconstruction": "recsym", "volume": 12, "s_range": (50, 150), "noise": False}
    return {"data": make_mock(Survey(z=z, **usual | survey), spectrum).measurement, "z_eff": z}


def samples(spectrum=None, **survey):
    pairs = enumerate(REDSHIFTS.items())
    return {name: sample(z, spectrum, seed=n, **survey) for n, (name, z) in pairs}


def logarithms(result, base="r_d"):
    draws = result.draws(4000)
    return np.log([draws[f"{name}_{base}"] for name in REDSHIFTS])


def read(exported):
    means, covariance = exported.paths
    return np.loadtxt(means, usecols=1), np.loadtxt(covariance)


def names_in(result):
    return [sentence.rpartition("[")[2][:-1] for sentence in result.problems]


@pytest.fixture(scope="module")
def survey():
    return fit(samples=samples(), **USUAL)


@pytest.fixture(scope="module")
def template():
    return fit(samples=samples(), **USUAL, weight_prior=0)


@pytest.mark.quick
def test_differences_are_a_templates_and_the_common_scale_is_honest(survey, template):
    ours, theirs = logarithms(survey), logarithms(template)
    assert np.std(ours[0] - ours[1]) == pytest.approx(np.std(theirs[0] - theirs[1]), rel=0.06)
    extra = np.sqrt(ours.mean(axis=0).var() - theirs.mean(axis=0).var())
    assert survey.shapes[""].common_error["r_d"] == pytest.approx(extra, rel=0.1)
    # A covariance between bins can only come from the shape.
    for base, error in survey.shapes[""].common_error.items():
        between = np.cov(logarithms(survey, base))[np.triu_indices(3, 1)].mean()
        assert error == pytest.approx(between**0.5, rel=0.15)
    assert len(template.configuration.posterior.independent_parts) == 3


def test_the_datas_part_of_an_error_is_a_templates_error(survey, template):
    for name in REDSHIFTS:
        ours, theirs = survey.summaries[name], template.summaries[name]
        assert not theirs.splits
        for base in ("r_d", "r_lp", "DM_over_rd", "DH_over_rd", "DV_over_rlp"):
            assert ours.splits[base].data == pytest.approx(theirs.constraints[base].width, rel=0.07)
            assert np.hypot(*ours.splits[base]) == pytest.approx(ours.constraints[base].width)


def test_a_survey_says_each_thing_of_its_shape_once(survey, template, tmp_path, unrendered):
    for words in ("share one shape", "The shape shows", "is common to", "rest on the prior"):
        assert repr(survey).count(words) == 1
    assert "rest on the template" in repr(template)
    for figure, count in ((correlation_figure, 1), (departure_figure, 1), (modes_figure, 2)):
        assert len(figure(survey).axes) == count
    r, xi, error = np.loadtxt(export_correlation(survey, tmp_path / "xi")[0]).T
    assert len(r) == 20
    assert np.all(np.abs(xi - fiducial_spectrum().xi(r)) < error)
    assert np.loadtxt(export_correlation(survey, tmp_path / "a", ["a"])[0], usecols=1).size == 20

    survey.save(tmp_path / "fit")
    bisq(f"report {tmp_path}/fit")
    report = json.loads((tmp_path / "fit.report.json").read_text())
    (shape,) = report["shapes"].values()
    assert shape["samples"] == [*REDSHIFTS]
    assert shape["log_bayes_factor"] < 0
    assert report["samples"]["fit (a)"]["splits"]["r_d"]["shape"] > 0.2
    assert "rest on the prior" in (tmp_path / "fit.report.html").read_text()


def test_an_oscillation_like_the_bao_moves_the_common_scale_alone():
    plain, moved = (
        fit(samples=samples(oscillating(a, lambda k: 100 * k + 1.5)), **USUAL, spectrum="emulator")
        for a in (0, 0.02)
    )
    shifts = {
        name: (moved.cosmology.constraints[name].median - value.median) / value.width
        for name, value in plain.cosmology.constraints.items()
    }
    assert abs(shifts["h_rdrag"]) > 2
    assert abs(shifts["Omega_m"]) < 0.3
    assert plain.cosmology.splits["Omega_m"].share < 0.05 < plain.cosmology.splits["h_rdrag"].share
    (sentence,) = plain.reliance
    assert "% for h_rdrag" in sentence
    assert "under 5% for Omega_m" in sentence
    assert "follow from ratios" in sentence
    prior = {"cmb": "lambda Omega_m, h: -0.5 * ((Omega_m * h**2 - 0.143) / 0.001) ** 2"}
    tied = fit(samples=samples(), **USUAL, spectrum="emulator", prior=prior, n_effective=1000)
    assert "may tie the other parameters" in tied.reliance[0]
    assert tied.cosmology.splits["Omega_m"].share > 0.1


def test_samples_that_differ_on_the_shape_are_a_problem_by_either_road(tmp_path):
    data = samples(volume=30) | {"b": sample(0.8, oscillating(0.04), volume=30)}
    result = fit(samples=data, **USUAL, **QUICK)
    assert names_in(result) == ["tension"]
    assert "most of all b," in result.problems[0]
    assert not any(summary.constraints for summary in result.summaries.values())
    assert fit(samples=data, **USUAL, **QUICK, shared_shape=False).problems == []
    apart = [fit(**data[name], **USUAL, **QUICK, name=name) for name in data]
    for correlation in (None, 0.2):
        with pytest.raises(BisqError, match="most of all b,"):
            export(apart, tmp_path / "out", correlation=correlation)
    assert export(apart, tmp_path / "out", shared_shape=False).paths


def test_a_feature_in_all_samples_is_no_disagreement():
    result = fit(samples=samples(oscillating(0.03), noise=True), **USUAL, **QUICK)
    assert result.shapes[""].p_value < 1e-6
    assert result.shapes[""].agreement > 0.05


def test_a_feature_that_samples_share_asks_no_better_fit_of_them():
    data = samples(oscillating(0.04))
    noisy = data["a"]["data"]
    ripple = np.linalg.cholesky(noisy.covariance) @ np.cos(np.pi * np.arange(40))
    data["a"]["data"] = replace(noisy, values=noisy.values + 1.05 * ripple)
    alone = fit(**data["a"], **USUAL, **QUICK)
    assert 0.001 < alone.summaries[""].goodness.p_value < 0.05
    assert names_in(alone) == ["bad_fit"]
    assert fit(samples=data, **USUAL, **QUICK).problems == []


def test_a_narrow_prior_in_one_sample_reaches_the_others_through_the_shape():
    params = {"a_r_d": {"prior": {"dist": "norm", "loc": 99, "scale": 0.1}}}
    result = fit(samples=samples(), **USUAL, **QUICK, params=params)
    assert names_in(result) == ["narrow_prior"]
    assert "r_d" not in result.summaries["b"].constraints


@pytest.mark.parametrize("spectrum", ["free", "emulator"])
def test_samples_in_several_theories(spectrum, in_tmp):
    def info(**options):
        theory = {"class": THEORY, "spectrum": spectrum, **USUAL, **options}
        return {
            "theory": {n: theory | {"prefix": n, "z_eff": REDSHIFTS[n]} for n in "ab"},
            "likelihood": {
                f"{n}_xi": {"class": LIKELIHOOD, "prefix": n, "data": sample(REDSHIFTS[n])["data"]}
                for n in "ab"
            },
        }

    fit(info(), **QUICK).save("both")
    result = Chain("both")
    assert names_in(result) == ["separate_shapes"]
    assert "in one theory" in result.problems[0]
    # Each sample's own numbers are right, as long as nothing joins them.
    assert ("r_d" in result.summaries["a"].constraints) == (spectrum == "free")
    assert not (result.cosmology and result.cosmology.constraints)
    assert fit(info(shared_shape=False), **QUICK).problems == []


def test_a_refit_keeps_what_was_typed_and_decides_the_rest_again(in_tmp):
    def n_shapes(name, **changes):
        return len(Chain(name).configuration.replace(**changes).models[THEORY].shapes)

    for name, options in {"one": {}, "apart": {"shared_shape": False}}.items():
        fit(samples=samples(), **USUAL, **options, n_effective=100).save(name)
    assert (n_shapes("one"), n_shapes("one", weight_prior="flat"), n_shapes("apart")) == (1, 3, 3)


def test_free_shapes_are_one_beside_a_shape_that_the_cosmology_sets():
    data = samples() | {"a": sample(0.4, reconstruction="none") | {"reconstruction": "none"}}
    result = fit(samples=data, **USUAL, **QUICK, spectrum="emulator", params={"m_nu": 0})
    first, second, third = (tracer.shape for tracer in result.configuration.tracers)
    assert (first.is_cosmological, second.is_free, second is third) == (True, True, True)
    assert result.problems == []
    assert [shape.samples for shape in result.shapes.values()] == [["a"], ["b", "c"]]
    assert not result.shape_test.has_features_alone(["b", "c"])
    assert "the shape of a, so every parameter rests on that" in result.reliance[0]


def test_bins_that_are_known_to_overlap_stay_apart(packages):
    def n_shapes(*names):
        data = {name: {"dataset": f"boss_dr12_{name}"} for name in names}
        result = fit(samples=data, s_range=[50, 150], packages_path=packages, **QUICK)
        assert result.problems == []
        return len(result.shapes)

    assert (n_shapes("z038", "z061"), n_shapes("z038", "z051", "z061")) == (1, 3)


@pytest.mark.parametrize("amplitude", [0, 0.03])
def test_an_export_of_fits_apart_is_that_of_the_joint_fit(amplitude, tmp_path):
    data = samples(oscillating(amplitude), noise=True)
    data["b"] |= {"broadband": [0, -1]}
    own = {"params": {"sigma_par": "lambda sigma_perp: 1.7 * sigma_perp", "beta": 0.4}}
    own |= {"prior": {"smearing": "lambda sigma_par: -(sigma_par - 5) ** 2"}}
    apart = [fit(**data[n], **USUAL, **QUICK, **own if n == "a" else {}, name=n) for n in data]
    joint = fit(
        samples=data,
        **USUAL,
        params={"a_sigma_par": "lambda a_sigma_perp: 1.7 * a_sigma_perp", "a_beta": 0.4},
        prior={"smearing": "lambda a_sigma_par: -(a_sigma_par - 5) ** 2"},
    )
    (means, covariance), (expected, joint_covariance) = (
        read(export(results, tmp_path / name)) for name, results in (("a", apart), ("b", [joint]))
    )
    errors = joint_covariance.diagonal() ** 0.5
    np.testing.assert_allclose(means / errors, expected / errors, atol=0.1)
    np.testing.assert_allclose(
        (covariance - joint_covariance) / np.outer(errors, errors), 0, atol=0.12
    )
    assert "fitted again with one shape" in (tmp_path / "a.mean.txt").read_text()


def test_correlated_fits_carry_the_scatter_that_shapes_from_the_prior_give_them(tmp_path):
    """Against the fits of noise-free data that each mode of the prior has moved by 1σ."""
    options = USUAL | {"features": False, "n_effective": 10_000}
    data = [sample(z, ells=(0,), volume=20) for z in (0.5, 0.9)]
    fits = [fit(**each, **options, name=name) for name, each in zip("ab", data, strict=True)]
    shifts = []
    for result in fits:
        posterior, (name,) = result.configuration.posterior, result.configuration.sources
        (term,), measurement = posterior.terms, posterior.observations[name].measurement
        coefficients = {"": np.eye(term.n_modes + 1)[:-1]}
        shifts.append([])
        for change in term.prediction(name, posterior.best_fit, coefficients):
            moved = {name: replace(measurement, values=measurement.values + 0.1 * change)}
            best = result.configuration.keeping_data(moved).posterior.best_fit
            shifts[-1].append(np.log(best["r_d"] / posterior.best_fit["r_d"]) / 0.1)
    means, plain = read(export(fits, tmp_path / "out", shared_shape=False))
    (kept, without), (_, correlated) = (
        read(export(fits, tmp_path / "out", correlation=rho)) for rho in (0, 0.4)
    )
    np.testing.assert_allclose([kept, without.diagonal()], [means, plain.diagonal()], rtol=1e-6)
    assert without[0, 1] / means.prod() == pytest.approx(np.dot(*shifts), rel=0.12)
    noise = plain.diagonal() / means**2 - np.sum(np.square(shifts), axis=1)
    assert (correlated - without)[0, 1] / means.prod() == pytest.approx(
        0.4 * noise.prod() ** 0.5, rel=0.15
    )


def correlations_in(exported):
    covariance = read(exported)[1]
    return covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))


def test_a_correlation_of_the_noise_comes_on_top_of_a_shared_shape(survey, tmp_path):
    plain, zero, some = (
        correlations_in(export([survey], tmp_path / "out", correlation=rho))
        for rho in (None, 0, 0.3)
    )
    np.testing.assert_allclose(zero, plain, atol=1e-6)
    assert 0.1 < plain[0, 2] < some[0, 2] - 0.15


def test_correlated_fits_of_a_strong_feature(tmp_path):
    data = samples(oscillating(0.03, lambda k: 80 * k), volume=30)
    fits = [fit(**data[name], **USUAL, n_effective=1500, name=name) for name in data]
    joint, apart = (
        correlations_in(export(fits, tmp_path / "out", correlation=rho)) for rho in (None, 0)
    )
    assert np.linalg.eigvalsh(apart)[0] > 0
    assert 0 < apart[0, 2] < joint[0, 2] + 0.05


def test_fits_under_different_priors_of_the_shape_are_not_combined(in_tmp):
    for name, options in {"a": {}, "b": {"weight_prior": 2}}.items():
        fit(**sample(REDSHIFTS[name]), **USUAL, **QUICK, **options).save(name)
    assert "[separate_shapes]" in bisq("export a b", succeeds=False)
    assert "count as independent" in bisq("export a b --separate-shapes")
    assert not np.loadtxt("a+b.bao.cov.txt")[:2, 2:].any()
