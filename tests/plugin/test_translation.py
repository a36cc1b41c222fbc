"""The Cobaya components translate one Spec, whatever their class and whatever Cobaya's version."""

import collections
import sys

import numpy as np
import pytest
from cobaya import get_model, run
from cobaya.input import update_info
from cobaya.log import LoggedError
from cobaya.model import Model
from runs import (
    LIKELIHOOD,
    POINT,
    SAMPLER,
    THEORY,
    log_like,
    make_info,
    make_model,
    moments,
    sample,
)

from cobaya_bisq import BasisTheory, BisqError, Chain, XiLikelihood, fit
from cobaya_bisq.inference.clustering import Clustering
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.model.bao import BaoModel
from cobaya_bisq.plugin import caller
from cobaya_bisq.spec import resolve, sources

pytestmark = pytest.mark.quick
DEMO = {"dataset": "demo", "s_range": [50, 150]}
EMULATOR = {"spectrum": "emulator", "fiducial": "boss", "z_eff": 0.6}


class Renamed(XiLikelihood):
    pass


class WithSplines(XiLikelihood):
    broadband = "desi"


class Tempered(XiLikelihood):
    def logp(self, **params):
        return super().logp(**params) / 2


class OwnTheory(BasisTheory):
    pass


def with_class(likelihood, **options):
    return make_info() | {"likelihood": {"mine": DEMO | {"external": likelihood} | options}}


@pytest.mark.parametrize(
    ("kind", "options", "factor"),
    [
        (Renamed, {"broadband": "desi"}, 1),
        (WithSplines, {}, 1),
        (Tempered, {"broadband": "desi"}, 0.5),
    ],
)
def test_a_subclass_gets_the_model_that_its_data_call_for(kind, options, factor):
    info, point = with_class(kind, **options), POINT | {"sigma_s": 3.0}
    info["theory"] = {"own": info["theory"][THEORY] | {"external": OwnTheory}}
    expected = log_like(make_model(likelihood={"broadband": "desi"}), point)
    assert log_like(get_model(info), point) == pytest.approx(factor * expected)


def test_only_cobaya_evaluates_a_subclass_with_methods_of_its_own(in_tmp):
    assert "sigma_s" in fit(with_class(WithSplines), n_effective=100).rows
    with pytest.raises(BisqError, match="cannot do so for mine"):
        fit(with_class(Tempered))


@pytest.mark.parametrize("sampler", [{SAMPLER: {"n_effective": 100}}, {"mcmc": {"max_samples": 5}}])
def test_a_run_reads_its_files_and_builds_its_model_once(in_tmp, monkeypatch, sampler):
    info, calls = make_info(sampler=sampler, output="run"), collections.Counter()

    def counted(owner, name):
        function = getattr(owner, name)

        def call(*arguments, **options):
            calls[owner.__name__] += 1
            return function(*arguments, **options)

        monkeypatch.setattr(owner, name, call)

    counted(BaoModel, "__init__")
    counted(Clustering, "__init__")
    counted(sources.Source, "__init__")
    counted(sys.modules["cobaya_bisq.measurement.model"], "read_data_vector")
    for _ in ("new", "over an old chain"):
        calls.clear()
        run(info, force=True)
        assert [*calls.values()] == [1] * 4, calls


def test_an_input_that_is_edited_after_its_defaults_were_filled_in():
    info = update_info(make_info())
    info["likelihood"][LIKELIHOOD]["s_range"] = [60, 140]
    model = Model(info["params"], info["likelihood"], None, info["theory"])
    assert log_like(model) == log_like(make_model(likelihood={"s_range": [60, 140]}))


@pytest.mark.parametrize("name", ["RUN", "POST", "UPDATE_INFO", "MODEL", "GET_MODEL"])
def test_a_function_that_cobaya_has_renamed_stops_the_run(monkeypatch, name):
    module, function = getattr(caller, name).split(":")
    monkeypatch.delattr(sys.modules[module], function.partition(".")[0])
    monkeypatch.setattr(caller, "_code", caller._code.__wrapped__)
    with pytest.raises((LoggedError, NameError), match=function.partition(".")[0]):
        run(make_info(sampler={"evaluate": None}))


def test_a_variable_that_cobaya_has_renamed_stops_the_run():
    with pytest.raises(BisqError, match=r"has no `out` in .*on which cobaya_bisq relies"):
        caller.variable(sys._getframe(), "out")


def test_the_tables_span_the_dilations_that_tied_priors_allow():
    params = {name: {"prior": [0.7, 1.3], "drop": True} for name in ("along", "across")}
    params["alpha_ap"] = "lambda along, across: along / across"
    r_drag = resolve(make_info()).tracers[0].r_drag
    params["r_d"] = f"lambda along, across: {r_drag} / (along * across**2) ** (1 / 3)"
    spec = resolve(make_info(params=params))
    assert spec.priors.limits["alpha_ap"] == pytest.approx((0.7 / 1.3, 1.3 / 0.7))
    assert spec.tracers[0].span(spec.priors).dilations == pytest.approx((0.7, 1.3))
    summary = fit(spec.typed.info, n_effective=300).summaries[""]
    assert summary.constraints["alpha_ap"].median == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("theory", "name", "centre", "width"),
    [(EMULATOR, "rdrag", 147, 1), ({}, "r_zc", 112, 2), ({}, "ratio", 1.14, 0.005)],
)
def test_a_prior_on_a_derived_parameter_reweights_the_posterior(theory, name, centre, width):
    info = make_info(theory, params={"ratio": {"derived": "lambda r_peak, r_dip: r_peak / r_dip"}})
    prior = {"known": f"lambda {name}: -0.5 * (({name} - {centre}) / {width}) ** 2"}
    rows, result = fit(info, n_effective=6000).rows, fit(info, prior=prior, n_effective=1000)
    rows["weight"] *= np.exp(-0.5 * ((rows[name] - centre) / width) ** 2)
    for column in (name, "r_d"):
        mean, std = moments(rows, column)
        assert moments(result.rows, column) == pytest.approx((mean, std), abs=0.15 * std)
    np.testing.assert_allclose(
        result.rows["minuslogprior__known"], 0.5 * ((result.rows[name] - centre) / width) ** 2
    )


@pytest.mark.parametrize(
    "prior",
    ["lambda rdrag, h: -(rdrag - 147) ** 2 - h", lambda rdrag, h: -((rdrag - 147) ** 2) - h],
)
def test_cobayas_samplers_take_such_a_prior(in_tmp, prior):
    info = make_info(EMULATOR, prior={"known": prior})
    run(info | {"sampler": {SAMPLER: {"n_effective": 200}}, "output": "weighted"})
    sample(info, "markov", max_samples=130)
    for rows in (Chain(prefix, burn_in=0).rows for prefix in ("weighted", "markov")):
        expected = (rows["rdrag"] - 147) ** 2 + rows["h"]
        np.testing.assert_allclose(rows["minuslogprior__known"], expected, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("theory", "name", "share", "withheld"),
    [
        ({}, "r_lp", 0.5, {"r_lp", "r_d"}),
        ({}, "r_lp", 5, set()),
        (EMULATOR, "r_d", 0.5, {"r_lp", "r_d"}),
        (
            {"growth": True, "reconstruction": "none", "smoothing": None},
            "f_sigma8",
            0.5,
            {"f_sigma8"},
        ),
    ],
)
def test_a_prior_on_a_derived_parameter_withholds_what_it_sets(theory, name, share, withheld):
    survey = Survey(reconstruction="none", s_range=(50, 150))
    info = make_info(theory, {"data": make_mock(survey).measurement} if "growth" in theory else {})
    free = fit(info, n_effective=500).summaries[""].constraints
    known = (
        f"lambda {name}: -0.5 * (({name} - {free[name].median}) / {share * free[name].std}) ** 2"
    )
    summary = fit(info, prior={"known": known}, n_effective=500).summaries[""]
    assert [problem.name for problem in summary.problems] == ["narrow_prior"] * bool(withheld)
    assert {"r_lp", "r_d", "f_sigma8"} & free.keys() - summary.constraints.keys() == withheld


def test_a_chain_of_an_installed_data_set_notes_no_checksums_for_it(packages):
    """Those of 0.2.0 have none, and Cobaya resumes only what it finds unchanged."""
    info = {
        "theory": {THEORY: {"weights": "marginalised"}},
        "likelihood": {LIKELIHOOD: {"dataset": "boss_dr12_z051", "s_range": [50, 150]}},
    }
    block = update_info(info | {"packages_path": str(packages)})["likelihood"][LIKELIHOOD]
    assert (block["checksums"], block["n_mocks"]) == (None, 1000)
