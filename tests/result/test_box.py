"""P(k) is fitted without a window only on the word of the user or of its file."""

import re
from pathlib import Path

import numpy as np
import pytest
from cobaya import get_model, run
from measurement import writers
from runs import bisq
from scipy.linalg import block_diag

from cobaya_bisq import BisqError, Chain, Measurement, fit
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.spec import resolve

USUAL = {"reconstruction": "recsym", "k_range": [0.02, 0.3]}
FILES = {"data": "pk.txt", "covariance": "box/covariance.txt"}
S = np.arange(1.0, 3000, 2)
REFUSAL = "no `window`.*`window: box`"


@pytest.fixture(scope="module")
def mock():
    return make_mock(Survey(observable="pk", reconstruction="recsym", volume=10))


@pytest.fixture(autouse=True)
def files(mock, in_tmp):
    """The mock as we write it, in a folder that is named like the option, and as a bare table."""
    rows = np.loadtxt(mock.save(in_tmp / "box")[0])
    modes = np.random.default_rng(0).integers(10, 99, len(rows))
    np.savetxt("pk.txt", np.c_[rows, modes], header="k P0 P2 nmodes")
    np.savetxt("window.txt", np.c_[S, np.exp(-S / 900)])


def log_likelihood(spec):
    return spec.posterior.log_likelihood(**spec.priors.centre)


def spec_of(**options):
    return resolve(None, USUAL | options)


def test_every_road_asks_and_every_answer_gives_the_same_fit(mock):
    read = Measurement.read(**FILES)
    read.cut(rebin=2).save("unknown.measurement.npz")
    for given in (FILES, {"data": read}, {"data": "unknown.measurement.npz"}):
        with pytest.raises(BisqError, match=REFUSAL):
            fit(**given, **USUAL)
    expected = log_likelihood(spec_of(data=mock.measurement))
    for given in (
        FILES | {"window": "box"},
        FILES | {"data": "box/pk.txt"},
        {"data": read, "window": "box"},
        {"data": Measurement.read(**FILES, window="box")},
    ):
        assert log_likelihood(spec_of(**given)) == pytest.approx(expected)
    assert spec_of(**FILES, window="window.txt").source_of[""].measurement.windows


@pytest.mark.parametrize(
    ("header", "is_box"),
    [
        ("window: box", True),
        ("randoms_size1 = 0\nshifted_size1 = 9000\nlos_type = global", True),
        ("randoms_size1 = 9000\nlos_type = global", False),
        ("randoms_size1 = 0\nlos_type = firstpoint", False),
        ("a survey, cut from a periodic box\nboxsize = 2000", False),
    ],
)
def test_what_a_header_may_say(header, is_box):
    np.savetxt("said.txt", np.loadtxt("pk.txt"), header=f"{header}\nk P0 P2 nmodes")
    assert Measurement.read(**FILES | {"data": "said.txt"}).lacks_window != is_box


def test_a_box_has_no_other_window(in_tmp):
    truth = writers.survey()
    path = writers.lsstypes_likelihood(in_tmp / "like.h5", truth, np.eye(40), truth)
    with pytest.raises(BisqError, match="each hold a window"):
        Measurement.read(path, window="box")
    with pytest.raises(BisqError, match="no effect"):
        Measurement.read(**FILES, window="box", window_ells=[0])


def test_inspect_and_its_starter():
    command = "inspect pk.txt -c box/covariance.txt"
    assert "not stated" in bisq(command)
    command += " --yaml fit.yaml --reconstruction recsym"
    assert re.search(REFUSAL, bisq(command, succeeds=False))
    assert "as for a periodic box" in bisq(f"{command} -w box")
    assert "window: box\n" in Path("fit.yaml").read_text()
    model = get_model("fit.yaml")
    assert np.isfinite(model.logpost(model.prior.reference()))


def joint(windows):
    covariance = np.loadtxt(FILES["covariance"])
    np.savetxt("both.txt", block_diag(covariance, covariance))
    np.savetxt("other.txt", np.loadtxt("pk.txt") * [1, 1.02, 1.02, 1], header="k P0 P2 nmodes")
    return {"data": {"a": "pk.txt", "b": "other.txt"}, "covariance": "both.txt", "window": windows}


def test_each_sample_needs_its_own_word():
    with pytest.raises(BisqError, match=REFUSAL):
        spec_of(**joint({"a": "window.txt", "b": None}))
    samples = {"a": FILES | {"window": "window.txt"}, "b": FILES | {"data": "other.txt"}}
    with pytest.raises(BisqError, match=rf"\(b\): .*{REFUSAL}"):
        spec_of(samples=samples)
    sources = spec_of(samples=samples, window="box").source_of
    assert [len(sources[name].measurement.windows) for name in "ab"] == [1, 0]


@pytest.mark.usefixtures("unrendered")
@pytest.mark.parametrize(
    "options",
    [
        lambda: FILES | {"window": "box", "rebin": 2, "rebin_weights": "volume"},
        lambda: joint({"a": "window.txt", "b": "box"}),
    ],
)
def test_a_chain_of_the_last_release_was_of_a_box_and_merged_by_volume(options):
    (result := fit(**options(), **USUAL, n_effective=300)).save("old")
    settings = Path("old.updated.yaml")
    text = settings.read_text().replace(": box\n", ": null\n")
    settings.write_text(text.replace("    rebin_weights: volume\n", ""))
    assert "Converged" in bisq("report old")
    refit = Chain("old").configuration.replace(seed=3)
    assert log_likelihood(refit) == pytest.approx(log_likelihood(result.configuration))
    run("old.updated.yaml", resume=True)


def test_a_new_chain_keeps_its_box_and_its_mode_counts():
    (result := fit(**FILES, **USUAL, window="box", rebin=2, n_effective=300)).save("new")
    by_modes = result.configuration.source_of[""].measurement.values
    assert not np.allclose(
        by_modes,
        Measurement.read(**FILES, k_range=[0.02, 0.3], rebin=2, rebin_weights="volume").values,
    )
    np.testing.assert_array_equal(
        Chain("new").configuration.source_of[""].measurement.values, by_modes
    )
    run("new.updated.yaml", resume=True)
