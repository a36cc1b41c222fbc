"""Blinded data move by the key's shift, say that they are blinded, and never meet plain ones."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from runs import LIKELIHOOD, THEORY, bisq

from cobaya_bisq import BisqError, Chain, blind, fit, robustness, unblind
from cobaya_bisq.analysis.blinding import Shift
from cobaya_bisq.analysis.export import export, export_correlation
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.report import correlation_figure, write_report

KEY = "amber falcon river"
USUAL = {"reconstruction": "recsym", "fiducial": "desi"}
QUICK = {"n_effective": 300}


def mock(**survey):
    return make_mock(Survey(**{"reconstruction": "recsym", "volume": 8} | survey))


def input_of(folder, **survey):
    data, covariance = mock(**survey).save(folder / "plain")
    files = {"data": str(data), "covariance": str(covariance), "s_range": [50, 150]}
    info = {
        "theory": {THEORY: USUAL | {"z_eff": 0.6}},
        "likelihood": {LIKELIHOOD: files | {"ells": [0, 2]}},
        "sampler": {"cobaya_bisq.ImportanceSampler": None},
        "output": "chains/survey",
    }
    (folder / "fit.yaml").write_text(yaml.safe_dump(info))
    return folder / "fit.yaml"


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A plain input and the blinded one, and their fits."""
    plain = input_of(folder := tmp_path_factory.mktemp("blind"), ells=(0, 2, 4))
    path = blind(plain, KEY, folder / "blinded")
    return plain, path, fit(plain), fit(path)


def assert_moved(plain, blinded, dilations):
    for prefix, factors in dilations.items():
        before, after = plain.summaries[prefix], blinded.summaries[prefix]
        for name, factor in zip(("alpha_iso", "alpha_ap"), factors, strict=True):
            if old := before.constraints.get(name):
                new = after.constraints[name]
                assert new.median == pytest.approx(factor * old.median, abs=0.4 * old.width), name
                assert new.width == pytest.approx(old.width, rel=0.15)
        assert after.goodness.chi2 == pytest.approx(before.goodness.chi2, abs=1.5)


@pytest.mark.quick
def test_shifts_are_as_wide_as_asked_and_follow_from_the_words_alone():
    shifts = [Shift.of(f"key number {n}", 0.02) for n in range(30)]
    assert np.std([np.log(s.dilations(0.7)[0]) for s in shifts]) == pytest.approx(0.02, rel=0.3)
    assert len({shift.tag for shift in shifts}) == 30
    assert Shift.of(" key  number 3\n", 0.02) == shifts[3]
    others = [Shift.of(f"key number {n}", 0.03).wa for n in range(12)]
    assert abs(np.corrcoef(others, [shift.wa for shift in shifts[:12]])[0, 1]) < 0.8
    # Blinded files must stay readable with their keys.
    tag, *cosmology = Shift.of(KEY)
    assert (tag, cosmology) == (
        "9c08ccf7-0.025",
        pytest.approx([0.99433, -0.74023, -0.3677], abs=1e-5),
    )
    for arguments, message in [(["abc"], "at least 8"), ([KEY, 3], "give 0.03")]:
        with pytest.raises(BisqError, match=message):
            Shift.of(*arguments)


def test_the_fit_moves_by_the_keys_shift_under_other_cuts_too(pair):
    plain, path, before, after = pair
    _, dilations = unblind(path, KEY)
    assert abs(dilations[""][0] - 1) > 2 * before.summaries[""].constraints["alpha_iso"].width
    assert_moved(before, after, dilations)
    wider = {"s_range": [40, 170], "ells": [0, 2, 4]}
    assert_moved(fit(plain, **wider), fit(path, **wider), dilations)


def test_merged_bins_keep_their_reach_and_the_shift_is_that_of_the_redshift_at_the_time(in_tmp):
    info = yaml.safe_load(input_of(in_tmp).read_text())
    info["likelihood"][LIKELIHOOD]["rebin"] = 2
    info["theory"][THEORY] = {"reconstruction": "recsym"}
    blinded = yaml.safe_load(blind(info, KEY, "blinded").read_text())
    printed = bisq(f"inspect {blinded['likelihood'][LIKELIHOOD]['data']}")
    assert "BLINDED" in printed
    assert re.search(r"values +52\b", printed)  # 40 to 170 in bins of 5
    blinded["theory"][THEORY]["z_eff"] = 1.5
    assert unblind(blinded, KEY)[1][""] == Shift.of(KEY).dilations(0.7)


def test_a_survey_moves_as_one_cosmology(tmp_path):
    kinds = {"a": {"z": 0.4}, "b": {"z": 0.9, "observable": "pk"}, "c": {"z": 1.5, "ells": (0,)}}
    samples = {
        name: {"data": mock(**own, volume=20, seed=n).measurement, "z_eff": own["z"]}
        for n, (name, own) in enumerate(kinds.items())
    }
    info = {
        "theory": {THEORY: USUAL},
        "likelihood": {"cobaya_bisq.JointLikelihood": {"samples": samples}},
    }
    cuts = {"s_range": [50, 150], "k_range": [0.02, 0.3]}
    info["likelihood"]["cobaya_bisq.JointLikelihood"] |= cuts
    path = blind(info, KEY, tmp_path)
    shift, dilations = unblind(path, KEY)
    assert_moved(fit(info), fit(path), dilations)
    universe = {"spectrum": "emulator", "n_effective": 1000}
    plain = fit(info, **universe).cosmology.constraints
    moved = fit(path, **universe, params={"w0": shift.w0, "wa": shift.wa}).cosmology.constraints
    for name, factor in {"Omega_m": 1, "h_rdrag": shift.h_rdrag}.items():
        expected = factor * plain[name].median
        assert moved[name].median == pytest.approx(expected, abs=0.5 * plain[name].width)


def test_nothing_that_the_command_gives_reveals_the_key_the_shift_or_the_plain_data(in_tmp):
    input_of(in_tmp)
    printed = bisq(f"blind fit.yaml --key {KEY} --output blinded")
    assert not re.search(r"\d\.\d", printed.replace(str(in_tmp), ""))
    assert {path.suffix for path in Path("blinded").iterdir()} == {".yaml", ".npz"}
    text = Path("blinded/fit.yaml").read_text()
    assert not any(word in text.replace(str(in_tmp), "") for word in [*KEY.split(), "plain/", "w0"])
    assert yaml.safe_load(text)["output"] == str(in_tmp / "blinded" / "chains" / "survey")
    plain = np.loadtxt("plain/xi.txt")[:, 1:]
    with np.load(next(Path("blinded").glob("*.npz"))) as arrays:
        assert not np.isclose(arrays["values"][:, None], plain.ravel(), 1e-9, 0).any()
    shift = Shift.of(KEY)
    assert f"α_iso × {shift.dilations(0.6)[0]:.5f}" in bisq(f"unblind blinded/fit.yaml --key {KEY}")
    for command, message in {
        "unblind blinded/fit.yaml --key some other words": "another key",
        f"unblind fit.yaml --key {KEY}": "not blinded",
        f"blind blinded/fit.yaml --key {KEY} --output again": "blinded already",
        "blind fit.yaml --key some other words --output blinded": "--force",
        f"blind fit.yaml --key {KEY} --output . --force": "would replace",
    }.items():
        assert message in bisq(command, succeeds=False)


def test_a_fit_that_misses_the_feature_is_not_blinded_and_shows_no_number(tmp_path):
    with pytest.raises(BisqError, match="has the problem") as error:
        blind(input_of(tmp_path, q=1.25), KEY, tmp_path / "blinded")
    assert not re.search(r"\d", str(error.value))
    assert not (tmp_path / "blinded").exists()


def test_every_product_says_that_it_is_blinded(pair, tmp_path, unrendered):
    _, path, _, result = pair
    result.save(tmp_path / "fit")
    chain = Chain(tmp_path / "fit")
    assert "BLINDED" in repr(chain)
    assert "blinded" in chain.table().columns[0]
    assert "BLINDED" in [text.get_text() for text in correlation_figure(chain).texts]
    write_report(chain)
    study = robustness(path, usual=False, variations={"narrow": {"s_range": [60, 140]}}, **QUICK)
    paths = [*(tmp_path / f"fit.report.{suffix}" for suffix in ("html", "tex", "json"))]
    paths += [*export([chain], tmp_path / "bao").paths, *export_correlation(chain, tmp_path / "xi")]
    for file in [*paths, *study.write(tmp_path / "study")[:3]]:
        assert "BLINDED" in file.read_text(), file
    assert study.figure().texts
    assert unblind(tmp_path / "fit.updated.yaml", KEY)[0] == Shift.of(KEY)


def test_blinded_and_plain_data_never_mix(pair, tmp_path):
    plain_input, path, plain, blinded = pair
    (exported,) = export([blinded], tmp_path / "bao").likelihood.values()
    alone = {"ours": {"class": "cobaya_bisq.DistanceLikelihood"} | exported}
    assert fit({"likelihood": alone}, **QUICK).configuration.blinding == Shift.of(KEY).tag
    other = {"class": "cobaya_bisq.DistanceLikelihood", "data": [2.3, 39.0, 0.5, "DM_over_rs"]}
    info = yaml.safe_load(path.read_text())
    another = fit(blind(plain_input, "some other words", tmp_path / "other"), **QUICK)
    (files,) = yaml.safe_load(plain_input.read_text())["likelihood"].values()
    for mixing in (
        lambda: export([plain, blinded], tmp_path / "both"),
        lambda: export([another, blinded], tmp_path / "both"),
        lambda: write_report([plain, blinded], tmp_path / "both"),
        lambda: correlation_figure([plain, blinded]),
        lambda: fit({"likelihood": alone | {"other": other}}),
        lambda: fit(info | {"likelihood": info["likelihood"] | {"other": other}}),
        lambda: robustness(path, variations={"peek": files}),
    ):
        with pytest.raises(BisqError, match="would show the shift"):
            mixing()
