"""`fit`, and the Result that it returns."""

import copy
import logging
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import yaml
from cobaya import get_model, load_samples, run
from getdist import loadMCSamples
from runs import (
    LIKELIHOOD,
    POINT,
    RECISO,
    SAMPLER,
    THEORY,
    bisq,
    make_fit,
    make_info,
    make_model,
    percentiles,
    posterior_of,
)

from cobaya_bisq import BisqError, Chain, Measurement, fit
from cobaya_bisq.analysis.export import export
from cobaya_bisq.basis import SHIPPED
from cobaya_bisq.measurement import Statistic, WindowMatrix
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.report import write_report

FILES = {"data": SHIPPED / "demo" / "xi.txt", "covariance": SHIPPED / "demo" / "covariance.txt"}
MODEL = {"reconstruction": "reciso", "smoothing": 15, "fiducial": "boss", "z_eff": 0.6}
CUT = {"s_range": [50, 150]}


@pytest.fixture(scope="module")
def demo():
    return fit(**FILES, **MODEL, **CUT)


def bins(count, **theory):
    """A Cobaya input of independent mocks under one theory."""
    mocks = {f"z{n}": make_mock(Survey(seed=n, volume=5, **CUT)).measurement for n in range(count)}
    likelihoods = {p: {"class": LIKELIHOOD, "prefix": p, "data": m} for p, m in mocks.items()}
    return {
        "theory": {THEORY: RECISO | {"samples": dict.fromkeys(mocks)} | theory},
        "likelihood": likelihoods,
    }


def test_files_arrays_a_measurement_and_a_cobaya_input_give_one_result(demo, in_tmp):
    hook, handlers = sys.excepthook, [*logging.root.handlers]
    whole = Measurement.read(*FILES.values())
    info = make_info(MODEL, {name: str(path) for name, path in FILES.items()} | CUT)
    others = [
        fit(data=(whole.s, whole.values), covariance=whole.covariance, **MODEL, **CUT),
        fit(data=Measurement.read(*FILES.values(), **CUT), **MODEL),
        fit(info),
    ]
    assert not list(in_tmp.iterdir())
    assert (sys.excepthook, logging.root.handlers) == (hook, handlers)
    (in_tmp / "fit.yaml").write_text(yaml.safe_dump(info | {"sampler": {"mcmc": None}}))
    for other in [*others, fit("fit.yaml"), run(info | {"sampler": {SAMPLER: None}})[1].result]:
        pd.testing.assert_frame_equal(other.rows, demo.rows)
    assert demo.problems == []
    assert demo.n_effective >= 3000
    assert demo.samples.mean("r_lp") == pytest.approx(91.06, abs=0.5)
    assert {*POINT, "w_15", "DM_over_rd"} <= set(demo.samples.index)


def test_options_beside_an_input_replace_its_own():
    info = make_info(sampler={SAMPLER: {"n_effective": 200, "seed": 4}})
    assert 200 <= fit(info).n_effective < 1000
    changed = fit(info, weight_prior=0, n_effective=1000, params={"beta": 0.4})
    assert changed.n_effective >= 1000
    assert "beta" not in changed.rows
    assert np.ptp(changed.rows["r_lp"] / changed.rows["r_d"]) < 1e-12
    assert info == make_info(sampler={SAMPLER: {"n_effective": 200, "seed": 4}})


@pytest.mark.parametrize("weights", ["marginalised", "sampled"])
def test_each_row_is_what_cobaya_gives_at_that_point(weights):
    params = {
        "ratio": {"prior": {"dist": "loguniform", "a": 1, "b": 3}, "drop": True},
        "sigma_par": "lambda sigma_perp, ratio: np.prod([sigma_perp, ratio])",
        "gap": {"derived": "lambda r_peak, r_dip: r_peak - r_dip"},
        "beta": 0.3,
    }
    prior = {"soft": "lambda amplitude, centre=2: -0.5 * (amplitude - centre) ** 2"}
    info = make_info({"weights": weights}, params=params, prior=prior)
    rows, model = fit(info, n_effective=200).rows, get_model(info)
    np.testing.assert_allclose(rows["gap"], rows["r_peak"] - rows["r_dip"])
    for _, row in rows.iloc[::40].iterrows():
        found = model.logposterior(row[model.prior.params].to_numpy(), as_dict=True)
        assert found["logpost"] == pytest.approx(-row["minuslogpost"])
        assert found["logpriors"]["soft"] == pytest.approx(-row["minuslogprior__soft"])
        names = found["derived"] if weights == "sampled" else ["sigma_par", "chi2__BAO"]
        assert [found["derived"][n] for n in names] == pytest.approx([row[n] for n in names])


def test_the_weights_are_integrated_out_whichever_way_they_are_set():
    marginalised, sampled = (make_fit({"weights": w}).rows for w in ("marginalised", "sampled"))
    pd.testing.assert_frame_equal(
        sampled[marginalised.columns].drop(
            columns=["minuslogpost", "minuslogprior", "minuslogprior__0"]
        ),
        marginalised.drop(columns=["minuslogpost", "minuslogprior", "minuslogprior__0"]),
    )
    assert percentiles(sampled, "mode_3") == pytest.approx((0, 1), abs=0.05)


def test_a_narrow_external_prior_sets_the_width_and_the_evidence(demo):
    narrow = fit(
        **FILES, **MODEL, **CUT, prior={"r": "lambda r_d: -0.5 * ((r_d - 97) / 0.01) ** 2"}
    )
    held = fit(**FILES, **MODEL, **CUT, params={"r_d": 97})
    assert percentiles(narrow.rows, "r_d") == pytest.approx((97, 0.01), abs=5e-4)
    share = np.sqrt(2 * np.pi) * 0.01 / (113.8 - 84.1)
    assert narrow.log_evidence == pytest.approx(held.log_evidence + np.log(share), abs=0.04)


def test_independent_samples_are_drawn_apart_and_a_tie_joins_them():
    info = bins(3, shared_shape=False)
    together = fit(info)
    apart = [fit(data=own["data"], **RECISO) for own in info["likelihood"].values()]
    assert together.n_effective >= 3000
    assert together.convergence.n_draws < 1.3 * sum(one.convergence.n_draws for one in apart)
    assert together.log_evidence == pytest.approx(sum(r.log_evidence for r in apart), abs=0.05)
    widths = []
    for prefix, one in zip(info["likelihood"], apart, strict=True):
        median, width = percentiles(one.rows, "r_lp")
        assert percentiles(together.rows, f"{prefix}_r_lp") == pytest.approx(
            (median, width), abs=0.06 * width
        )
        widths.append(percentiles(one.rows, "r_d")[1])
    assert (
        np.abs(np.corrcoef(together.rows[["z0_r_d", "z1_r_d", "z2_r_d"]].T) - np.eye(3)).max()
        < 0.05
    )

    tied = fit(info, params={"z1_r_d": "lambda z0_r_d: z0_r_d"}).rows
    np.testing.assert_array_equal(tied["z0_r_d"], tied["z1_r_d"])
    assert percentiles(tied, "z0_r_d")[1] == pytest.approx(
        np.sum(np.power(widths[:2], -2)) ** -0.5, rel=0.1
    )


def test_a_shared_shape_converges_and_too_many_coupled_parameters_are_refused():
    rows = (result := fit(bins(3))).rows
    assert result.problems == []
    np.testing.assert_allclose(rows["z0_r_lp"] / rows["z0_r_d"], rows["z2_r_lp"] / rows["z2_r_d"])
    with pytest.raises(BisqError, match=r"55 parameters depend on each other.*mcmc"):
        # A prior on a derived parameter makes one block of all samples.
        fit(bins(9), prior={"late": "lambda z0_r_lp: -z0_r_lp / 1000"})


def test_threads_copies_and_pickles_give_the_same_numbers():
    info = make_info(params={"sigma_par": "lambda sigma_perp: 1.7 * sigma_perp"})
    result = fit(info, n_effective=300)
    posterior, points = result.configuration.posterior, result.rows.iloc[:200]
    points = [dict(row) for _, row in points[[*posterior.priors.sampled]].iterrows()]
    expected = -result.rows["chi2"][:200] / 2
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            threaded = list(pool.map(lambda point: posterior.log_likelihood(**point), points))
            fits = list(pool.map(lambda _: fit(info, n_effective=300), range(3)))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_allclose(threaded, expected)
    for other in fits:
        pd.testing.assert_frame_equal(other.rows, result.rows)
    for other in (copy.deepcopy(result), pickle.loads(pickle.dumps(result))):
        assert repr(other) == repr(result)
        found = [other.configuration.posterior.log_likelihood(**point) for point in points]
        np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("weights", ["marginalised", "sampled"])
def test_a_cobaya_model_can_be_copied_and_pickled(weights):
    model = make_model({"weights": weights})
    points = model.prior.sample(5, random_state=np.random.default_rng(0))
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    expected = [model.logposterior(point) for point in points]
    for other in copies:
        assert [other.logposterior(point) for point in points] == expected


def test_a_template_with_nothing_free_still_has_a_goodness_of_fit():
    info = make_info({"weight_prior": 0})
    fixed = fit(info, n_effective=100).configuration.posterior.best_fit
    goodness = fit(info, params=fixed, n_effective=100).summaries[""].goodness
    assert goodness.p_value > 0.01


def test_a_misspelt_or_missing_parameter_is_an_error():
    posterior = posterior_of(make_model())
    misspelt = {name.replace("beta", "betta"): value for name, value in POINT.items()}
    with pytest.raises(BisqError, match="betta is not sampled; beta is missing"):
        posterior.log_likelihood(**misspelt)
    with pytest.raises(BisqError, match="'beta' is missing"):
        posterior.terms[0](misspelt)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"params": {"betta": 0.4}}, "betta.*Did you mean beta"),
        ({"params": {"B_1": {"prior": [0, 1]}}}, "B_1, which this model neither uses nor gives"),
        ({"params": {"beta": {"ref": 0.3}}}, "beta without a `prior`"),
        ({"params": {"beta": {"prio": [0, 1]}}}, "the key `prio`"),
        ({"params": {"beta": {"prior": [1, 0]}}}, "prior of beta.*not valid"),
        ({"params": {"beta": "lambda f: f / 2"}}, "depends on f"),
        ({"params": {"beta": "0.4x"}}, "neither a number nor a function"),
        ({"params": {"beta": "lambda r_d: np.sqrt(-r_d)"}}, "beta is not a number anywhere"),
        ({"params": {"beta": "lambda r_d: r_d", "r_d": "lambda beta: beta"}}, "Break the circle"),
        ({"params": {"r_lp": 93}}, "r_lp is derived"),
        ({"prior": {"none": "lambda r_d: -np.inf"}}, "allow none of"),
        ({"prior": {"late": "lambda r_pl: 0"}}, "depends on r_pl"),
        ({"n_efective": 10}, "Did you mean `n_effective`"),
        ({"n_effective": 10**9}, "less than or equal to 1000000"),
        ({"reconstruction": None, "smoothing": None}, "need the theory's `reconstruction`"),
    ],
)
def test_bad_input_is_named(options, cause):
    with pytest.raises(BisqError, match=cause):
        make_fit(**options)


def test_what_fit_cannot_take_is_named(in_tmp):
    with pytest.raises(BisqError, match="Give measurements as `data=`"):
        fit("xi.txt")
    with pytest.raises(BisqError, match="no such file"):
        fit("absent.yaml")
    info = make_info({"weights": "sampled"})
    info["likelihood"]["mine"] = "lambda r_d: -r_d"
    with pytest.raises(BisqError, match=r"cannot do so for mine.*mcmc"):
        fit(info)


def test_it_shows_itself_as_a_table_and_names_stay_text():
    result = make_fit(name="<b>", n_effective=200)
    assert "r_lp [Mpc/h]" in repr(result)
    assert "ln Z = " in repr(result)
    page = result._repr_html_()
    assert "<table" in page
    assert "&lt;b&gt;" in page
    assert "<b>" not in page


@pytest.mark.usefixtures("unrendered")
@pytest.mark.quick
def test_it_feeds_the_report_and_the_export_without_a_chain(demo, in_tmp):
    assert "fit 1" in write_report([demo, make_fit(weight_prior=0)])
    mean, _ = export([demo], in_tmp / "out").paths
    assert np.loadtxt(mean, usecols=1)[0] == pytest.approx(
        demo.samples.mean("DM_over_rd"), abs=0.01
    )


def in_memory():
    m = Measurement.read(*FILES.values(), **CUT)
    windows = {Statistic("", "xi"): WindowMatrix(np.eye(40), m.points.ell, m.points.edges)}
    mocks = np.random.default_rng(0).multivariate_normal(m.values, m.covariance, 300)
    return {
        "files": FILES | CUT,
        "arrays": {"data": (m.s, m.values), "covariance": m.covariance, "covariance_scale": 0.9},
        "window": {"data": Measurement(m.points, m.values, m.covariance, mocks, windows)},
        "mocks": {"data": m, "covariance_scale": 0.9, "reduce": {"mocks": mocks}},
        "function": {"data": m, "params": {"sigma_par": lambda sigma_perp: 2 * sigma_perp}},
    }


@pytest.mark.parametrize("kind", in_memory())
def test_a_saved_result_opens_whole_from_another_folder(kind, in_tmp, monkeypatch):
    result = fit(**in_memory()[kind], **MODEL)
    result.save("chains/fit")
    monkeypatch.chdir("chains")
    chain = Chain("fit")
    pd.testing.assert_frame_equal(chain.rows, result.rows, rtol=1e-7)
    assert chain.convergence == result.convergence
    point = dict(chain.rows[[*chain.configuration.posterior.priors.sampled]].iloc[0])
    assert -2 * chain.configuration.posterior.log_likelihood(**point) == pytest.approx(
        chain.rows["chi2"][0]
    )
    for samples in (loadMCSamples("./fit", no_cache=True), load_samples("fit", to_getdist=True)):
        for name in ("r_d", "sigma_par", "r_lp", "chi2"):
            assert samples.mean(name) == pytest.approx(result.samples.mean(name))


@pytest.mark.usefixtures("unrendered")
def test_the_commands_and_post_open_a_saved_result_which_is_not_replaced_by_accident(demo, in_tmp):
    demo.save("fit")
    assert "DM_over_rs" in bisq("report fit") + bisq("export fit")
    with pytest.raises(BisqError, match=r"exists.*force=True"):
        make_fit().save("fit")
    assert Chain("fit").log_evidence == demo.log_evidence
    run({"output": "fit", "post": {"suffix": "p", "add": {"prior": {"b": "lambda beta: -beta"}}}})
    posted = Chain("fit.post.p")
    assert posted.convergence.converged
    expected = np.average(
        demo.rows["beta"], weights=demo.rows["weight"] * np.exp(-demo.rows["beta"])
    )
    assert posted.samples.mean("beta") == pytest.approx(expected)
    make_fit(n_effective=200).save("fit", force=True)
    assert Chain("fit").n_effective < 1000
