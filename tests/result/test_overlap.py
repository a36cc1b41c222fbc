"""No data count twice, in a fit or in an export, and independent data are taken."""

import re

import numpy as np
import pytest
from runs import LIKELIHOOD, THEORY, bisq

from cobaya_bisq import BisqError, Chain, fit
from cobaya_bisq.analysis.export import export
from cobaya_bisq.mocks.survey import Survey, make_mock

DISTANCES = "cobaya_bisq.DistanceLikelihood"
SAMPLE = {"reconstruction": "recsym", "fiducial": "desi", "z_eff": 0.6}
QUICK = {"n_effective": 300}
FAR = {"class": DISTANCES, "data": [[2.3, 39.0, 0.5, "DM_over_rs"], [2.3, 8.7, 0.1, "DH_over_rs"]]}


def mock(**survey):
    usual = {"reconstruction": "recsym", "volume": 10, "s_range": (50, 150), "k_range": (0.02, 0.3)}
    return make_mock(Survey(**usual | survey)).measurement


def overlaps(result):
    assert all(sentence.endswith("[overlap]") for sentence in result.problems)
    assert not (result.problems and result.cosmology and result.cosmology.constraints)
    return " ".join(result.problems)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    return export([fit(data=mock(), **SAMPLE, **QUICK)], folder / "out").likelihood[DISTANCES]


@pytest.mark.quick
@pytest.mark.parametrize("options", [{"spectrum": "emulator"}, {"shared_shape": True}], ids=str)
def test_the_same_data_twice_in_one_fit(options):
    second = {"data": mock(), "z_eff": 0.62, "s_range": [60, 140], "independent": True}
    result = fit(samples={"a": {"data": mock()}, "b": second}, **SAMPLE | options, **QUICK)
    assert "a and b hold the same data" in overlaps(result)
    assert not result.summaries["a"].constraints


def test_samples_that_are_only_listed_side_by_side_may_be_anything():
    samples = {"a": {"data": mock()}, "b": {"data": mock()}}
    assert "set `shared_shape: false`" in overlaps(fit(samples=samples, **SAMPLE, **QUICK))
    assert fit(samples=samples, shared_shape=False, **SAMPLE).problems == []


@pytest.mark.parametrize("folder", ["boss_dr12", "boss_dr12_prerecon"])
def test_the_bins_of_boss_in_a_cosmology(folder, shared):
    patterns = {
        f"z{z}": (f"*zbin{n}_corr*", f"*zbin{n}_cov*") for n, z in enumerate((38, 51, 61), 1)
    }
    options = {"reconstruction": "reciso", "smoothing": 15}
    if folder.endswith("prerecon"):
        patterns = {f"z{z}": (f"*0{z}*.xis", f"*0{z}*cov") for z in (38, 51, 61)}
        options = {"reconstruction": "none"}
    samples = {
        name: {"z_eff": int(name[1:]) / 100}
        | {
            key: f"{shared}/data/{folder}/{p}"
            for key, p in zip(("data", "covariance"), pair, strict=True)
        }
        for name, pair in patterns.items()
    }
    options |= {"fiducial": "boss", "spectrum": "emulator", "ells": [0, 2], "s_range": [50, 150]}
    assert "z38 and z51 are bins of one survey" in overlaps(
        fit(samples=samples, **options, **QUICK)
    )
    del samples["z51"]
    assert fit(samples=samples, **options, **QUICK).problems == []


@pytest.mark.parametrize(
    ("z_eff", "seed", "cause"), [(0.6, 0, "same data"), (0.6, 1, "one redshift")]
)
def test_multipoles_beside_an_export(z_eff, seed, cause, exported):
    def beside(**word):
        likelihoods = {
            LIKELIHOOD: {"data": mock(seed=seed)} | word,
            DISTANCES: exported | word,
            "far": FAR,
        }
        theory = {THEORY: SAMPLE | {"spectrum": "emulator", "z_eff": z_eff}}
        return fit({"theory": theory, "likelihood": likelihoods}, **QUICK)

    assert cause in overlaps(beside())
    assert bool(overlaps(beside(independent=True))) == (cause == "same data")


def test_the_same_distances_twice_in_two_blocks_or_in_one(exported):
    near = {"class": DISTANCES} | exported
    for blocks in [
        {"a": near, "b": near, "far": FAR},
        {"a": near, "b": FAR | {"data": 2 * FAR["data"]}},
    ]:
        assert "same data" in overlaps(fit({"likelihood": blocks}, **QUICK))
    assert fit({"likelihood": {"a": near, "far": FAR}}, **QUICK).problems == []


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace(" ", ","),
        lambda text: text.replace(" marks", "\n# marks"),
        lambda text: text.replace("\n0.6 ", "\n0.601 "),
    ],
    ids=["spreadsheet", "wrapped", "redshift"],
)
def test_the_record_survives_an_editor(edit, exported, tmp_path):
    text = (tmp_path / exported["path"] / exported["measurements_file"]).read_text()
    (tmp_path / "mean.txt").write_text(edit(text))
    edited = exported | {"measurements_file": tmp_path / "mean.txt"}
    likelihoods = {LIKELIHOOD: {"data": mock()}, DISTANCES: edited}
    result = fit(
        {"theory": {THEORY: SAMPLE | {"spectrum": "emulator"}}, "likelihood": likelihoods}, **QUICK
    )
    assert "same data" in overlaps(result)


def test_one_file_in_two_binnings(tmp_path):
    data, covariance = make_mock(Survey(reconstruction="recsym", volume=10)).save(tmp_path)
    files = {"data": data, "covariance": covariance, "s_range": [50, 150]}
    samples = {"a": files, "b": files | {"rebin": 2}}
    assert "same data" in overlaps(fit(samples=samples, shared_geometry=True, **SAMPLE, **QUICK))


@pytest.mark.parametrize("third", [[2.3, 39.2, 0.5, "DM_over_rs"], [2.3, 31.2, 0.3, "DV_over_rs"]])
def test_a_list_without_a_matrix_vouches_for_nothing(third):
    blocks = {"a": FAR | {"data": [*FAR["data"], third, [0.5, 13.4, 0.2, "DM_over_rs"]]}}
    assert "one redshift" in overlaps(fit({"likelihood": blocks}, **QUICK))


def test_a_damaged_record_is_named(exported, tmp_path):
    text = (tmp_path / exported["path"] / exported["measurements_file"]).read_text()
    (tmp_path / "mean.txt").write_text(text.replace("marks=", "marx="))
    with pytest.raises(BisqError, match=r"mean\.txt: a line `Made from"):
        fit({"likelihood": {DISTANCES: exported | {"measurements_file": tmp_path / "mean.txt"}}})


@pytest.mark.parametrize("other", [{"reconstruction": "none"}, {"observable": "pk"}], ids=str)
def test_one_sample_measured_in_two_ways(other, in_tmp):
    second = {"data": mock(**other), "reconstruction": other.get("reconstruction", "recsym")}
    fit(data=mock(), **SAMPLE, **QUICK).save("a")
    fit(**SAMPLE | second, **QUICK).save("b")
    assert "--independent" in bisq("export a b", succeeds=False)
    assert not list(in_tmp.glob("*.mean.txt"))
    for word in ("--independent", "--correlation 0.5"):
        assert "Made from" not in bisq(f"export a b {word}")
        assert np.loadtxt("a+b.bao.cov.txt").shape == (4, 4)
    samples = {"a": {"data": mock()}, "b": second}
    assert "one redshift" in overlaps(fit(samples=samples, shared_geometry=True, **SAMPLE, **QUICK))


def test_the_users_word_is_stored_and_exported(in_tmp):
    samples = {"north": {"data": mock()}, "south": {"data": mock(seed=1)}}
    with pytest.raises(BisqError, match=re.escape("[overlap]")):
        export([fit(samples=samples, **SAMPLE, **QUICK)], "both")
    fit(samples=samples, independent=True, **SAMPLE, **QUICK).save("fit")
    blocks = {
        name: {"class": DISTANCES} | export([Chain("fit")], name, [name]).likelihood[DISTANCES]
        for name in samples
    }
    assert fit({"likelihood": blocks | {"far": FAR}}, **QUICK).problems == []
    stranger = FAR | {"data": [[0.6, 15.5, 0.2, "DM_over_rs"]]}
    assert "one redshift" in overlaps(fit({"likelihood": blocks | {"other": stranger}}, **QUICK))


def test_halves_of_the_sky_need_no_word():
    samples = {"north": {"data": mock()}, "south": {"data": mock(seed=1)}}
    assert fit(samples=samples, shared_geometry=True, **SAMPLE, **QUICK).problems == []
