"""Systematic errors in the input widen tables, exports and cosmologies by just their sizes."""

import numpy as np
import pytest

from cobaya_bisq import BisqError, Chain, fit, robustness
from cobaya_bisq.analysis.export import export
from cobaya_bisq.mocks.survey import Survey, make_mock

USUAL = {"reconstruction": "recsym", "fiducial": "desi", "n_effective": 6000}
OWN, COMMON = {"a": (0.008, 0.02), "b": (0.004, 0)}, (0.006, 0.015)


def samples(names="ab"):
    survey = {"reconstruction": "recsym", "volume": 20, "s_range": (50, 150), "noise": False}
    return {
        name: {"data": make_mock(Survey(z=z, **survey)).measurement, "z_eff": z}
        for name, z in zip(names, (0.5, 1.0, 1.2, 1.4), strict=False)
    }


def in_alphas(exported):
    """The covariance of ln α_iso and ln α_AP of each sample in turn."""
    means, covariance = np.loadtxt(exported.paths[0], usecols=1), np.loadtxt(exported.paths[1])
    slopes = np.kron(np.eye(len(means) // 2), [[2 / 3, 1 / 3], [-1, 1]]) / means
    return slopes @ covariance @ slopes.T


@pytest.mark.parametrize("options", [{"features": False}, {"weight_prior": 0}], ids=str)
@pytest.mark.parametrize("is_apart", [False, True])
def test_tables_and_exports_gain_just_these_errors(options, is_apart, tmp_path):
    plain = fit(samples=samples(), **USUAL, **options)
    data = {name: own | {"systematic": OWN[name]} for name, own in samples().items()}
    options = USUAL | options | {"common_systematic": COMMON}
    results = (
        [fit(**data[name], **options, name=name) for name in data]
        if is_apart
        else [fit(samples=data, **options)]
    )
    added = np.diag(np.square([*OWN["a"], *OWN["b"]])) + np.kron(
        np.ones((2, 2)), np.diag(COMMON) ** 2
    )
    expected = in_alphas(export([plain], tmp_path / "plain")) + added
    found, errors = in_alphas(export(results, tmp_path / "out")), expected.diagonal() ** 0.5
    np.testing.assert_allclose((found - expected) / np.outer(errors, errors), 0, atol=0.08)
    summary = next(iter(results[0].summaries.values()))
    for name, error in {"alpha_iso": errors[0], "alpha_ap": errors[1]}.items():
        assert summary.constraints[name].width == pytest.approx(error, rel=0.06)
    results[0].save(tmp_path / "fit")
    for text in (repr(Chain(tmp_path / "fit")), (tmp_path / "out.mean.txt").read_text()):
        assert "0.8% in alpha_iso, 2% in alpha_ap, 0.6% in alpha_iso (common)" in text


def test_a_common_error_widens_the_scale_of_a_surveys_cosmology_alone():
    options = USUAL | {"spectrum": "emulator", "n_effective": 2000, "samples": samples("abcd")}
    plain, wider = (fit(**options, common_systematic=e).cosmology.constraints for e in (None, 0.01))
    assert wider["Omega_m"].width == pytest.approx(plain["Omega_m"].width, rel=0.1)
    assert wider["h_rdrag"].width == pytest.approx(np.hypot(plain["h_rdrag"].width, 0.99), rel=0.08)


@pytest.mark.quick
def test_per_cent_for_a_fraction_is_refused():
    with pytest.raises(BisqError, match=r"give 0\.0025"):
        fit(**samples()["a"], **USUAL, systematic=0.25)


def test_the_total_of_a_robustness_study():
    variations = {"narrow": {"s_range": [70, 130]}, "sharp": {"params": {"sigma_par": 1}}}
    options = samples()["a"] | USUAL | {"n_effective": 300}
    study = robustness(**options, variations=variations, usual=False)
    for name, total in study.total.items():
        medians = study.table[name, "median"]
        assert total == pytest.approx(np.linalg.norm(medians - medians["baseline"]))
    assert "\ntotal " in repr(study)
    variations = {"tight": {"params": {"r_d": {"prior": {"min": 99, "max": 104}}}}}
    assert "LOWER BOUND: it lacks tight" in repr(
        robustness(**options, variations=variations, usual=False)
    )


@pytest.mark.parametrize("option", ["systematic", "common_systematic"])
def test_large_errors_keep_their_tails_in_a_survey_that_is_drawn_in_turn(option):
    """The free distances absorb them, so their posterior is their prior."""
    result = fit(samples=samples("abcd"), **USUAL | {"n_effective": 1500, option: [0.02, 0.03]})
    names = [n for n in result.configuration.priors.sampled if n.endswith(("_iso", "_ap"))]
    for name in [name for name in names if "alpha" not in name]:
        assert result.constraint(name).std == pytest.approx(1, abs=0.07), name


@pytest.mark.parametrize("option", ["systematic", "common_systematic"])
def test_a_correlation_of_the_noise_leaves_systematic_errors_alone(option, tmp_path):
    def fits(**errors):
        return [
            fit(**own, **USUAL, **errors, weight_prior=0, name=n) for n, own in samples().items()
        ]

    errors = {option: [0.005, 0.01]}
    expected = in_alphas(export(fits(), tmp_path / "out", correlation=0.5, **errors))
    found = in_alphas(export(fits(**errors), tmp_path / "out", correlation=0.5))
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    np.testing.assert_allclose((found - expected) / scale, 0, atol=0.06)
