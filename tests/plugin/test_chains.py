"""Chains stay whole through --resume, --force, post and MPI."""

import shutil

import cobaya
import numpy as np
import pytest
import yaml
from cobaya import get_model, run
from cobaya.log import LoggedError
from getdist import loadMCSamples
from runs import (
    LIKELIHOOD,
    LOCAL_RANKS,
    POINT,
    REPOSITORY,
    SAMPLER,
    THEORY,
    bisq,
    make_fit,
    make_info,
    moments,
    percentiles,
    sample,
    shell,
)

from cobaya_bisq import Basis, BisqError, Chain
from cobaya_bisq.basis import SHIPPED
from cobaya_bisq.mocks.survey import Survey, make_mock

FILES = {"data": "xi.txt", "covariance": "covariance.txt", "s_range": [50, 150]}


def settings(weights="marginalised", rows=300, **changes):
    return make_info(
        {"basis": "basis.npz", "weights": weights},
        FILES | changes,
        sampler={"mcmc": {"max_samples": rows, "seed": 1}},
        output="chains/fit",
    )


@pytest.fixture
def folder(in_tmp):
    shutil.copytree(SHIPPED / "demo", in_tmp, dirs_exist_ok=True)
    shutil.copy(Basis.locate("default"), "basis.npz")
    (in_tmp / "elsewhere").mkdir()
    return in_tmp


def rows_of(path):
    return np.loadtxt(path)


def resume_from_elsewhere(folder, monkeypatch):
    monkeypatch.chdir(folder / "elsewhere")
    longer = {"sampler": {"mcmc": {"max_samples": 500}}}
    run(str(folder / "chains" / "fit"), override=longer, no_mpi=True)


def post(folder, **changes):
    return run({"output": str(folder / "chains" / "fit"), "post": {"suffix": "p", **changes}})[1]


def refit(folder, **changes):
    files = {name: str(folder / FILES[name]) for name in ("data", "covariance")}
    return {
        "remove": {"likelihood": LIKELIHOOD},
        "add": {"likelihood": {LIKELIHOOD: FILES | files | changes}},
    }


@pytest.mark.parametrize("weights", ["marginalised", "sampled"])
def test_resume_and_post_work_from_another_folder(folder, monkeypatch, weights):
    run(settings(weights))
    before = rows_of("chains/fit.1.txt")
    run(settings(weights, rows=400), resume=True)
    resume_from_elsewhere(folder, monkeypatch)
    after = rows_of(folder / "chains" / "fit.1.txt")
    assert len(after) == 500
    assert np.isfinite(after).all()
    np.testing.assert_array_equal(after[:300], before)

    again = post(folder, **refit(folder)).samples()[0]
    np.testing.assert_allclose(
        again["weight"] / again["weight"][0], after[:, 0] / after[0, 0], 1e-4
    )
    assert loadMCSamples(str(folder / "chains" / "fit")).mean("r_lp") == pytest.approx(91, abs=1.5)
    posted, plain = (Chain(folder / "chains" / name) for name in ("fit.post.p", "fit"))
    assert posted.convergence.r_minus_1 == pytest.approx(plain.convergence.r_minus_1, rel=0.01)


def test_post_recomputes_the_same_weights_from_sampled_modes(folder):
    run(settings("sampled"))
    names = ["r_lp", "w_3"]
    changes = refit(folder)
    changes["remove"]["params"], changes["add"]["params"] = names, dict.fromkeys(names)
    before = loadMCSamples("chains/fit")
    after = post(folder, **changes).samples()[0]
    np.testing.assert_allclose(after["w_3"], before["w_3"], atol=1e-8)


@pytest.mark.parametrize("weights", ["marginalised", "sampled"])
def test_post_cannot_change_the_data_under_the_weights(folder, weights):
    run(settings(weights))
    with pytest.raises(LoggedError, match="or run a new chain"):
        post(folder, **refit(folder, s_range=[60, 130]))
    changes = refit(folder)
    changes["add"]["theory"] = {THEORY: {"weight_prior": 1.01, "weights": weights}}
    changes["add"]["theory"][THEORY]["sample_features"] = weights != "sampled"
    with pytest.raises(LoggedError, match="or run a new chain"):
        post(folder, suffix="q", **changes)


@pytest.mark.parametrize("name", ["xi.txt", "covariance.txt", "basis.npz"])
def test_a_changed_file_is_refused(folder, monkeypatch, name):
    run(settings())
    chain = (folder / "chains" / "fit.1.txt").read_bytes()
    if name == "basis.npz":
        basis = Basis.load(name)
        basis.prior.mean[0] *= 1.01
        basis.save(name)
    else:
        (folder / name).write_text((folder / name).read_text().replace("34", "43"))
    with pytest.raises(LoggedError, match="not compatible"):
        run(settings(rows=400), resume=True)
    with pytest.raises(LoggedError, match=f"{name} has changed"):
        resume_from_elsewhere(folder, monkeypatch)
    with pytest.raises(LoggedError, match=f"{name} has changed"):
        post(folder, add={"prior": {"low": "lambda beta: -beta"}})
    assert (folder / "chains" / "fit.1.txt").read_bytes() == chain


@pytest.mark.parametrize(
    "mistake",
    [
        {"data": "xj.txt"},
        {"covariance": "xi.txt"},
        {"ells": [6]},
        {"prefix": "other"},
        {"reduce": {"size": 2, "seeds": []}},
        {"params": {"betta": 0.4}},
        {"params": {"r_d": {"prior": [40, 110]}}},
        {"params": {"alpha_iso": {"prior": [0.9, 1.1]}}},
        {"prior": {"late": "lambda r_pl: 0"}},
    ],
)
def test_force_with_a_mistake_keeps_the_old_chain(folder, mistake):
    run(settings())
    before = rows_of("chains/fit.1.txt")
    is_block = mistake.keys() & {"params", "prior"}
    with pytest.raises(LoggedError):
        run(settings() | mistake if is_block else settings(**mistake), force=True)
    np.testing.assert_array_equal(Chain("chains/fit", burn_in=0).rows, before)


@pytest.mark.parametrize(
    ("theory", "change", "cause"),
    [
        ({}, {"data": "other/xi.txt"}, "χ² differs"),
        ({}, {"n_mocks": 1000}, "χ² differs"),
        ({"weight_prior": 2}, {}, "χ² differs"),
        ({"z_eff": 0.7}, {}, "DV_over_rd differs"),
        ({"reconstruction": "none", "smoothing": None}, {}, "lack mode_coupling"),
    ],
)
def test_old_samples_do_not_stand_under_new_settings(folder, theory, change, cause):
    def with_distances(own, **changes):
        info = settings(**changes)
        info["theory"][THEORY] |= {"fiducial": "boss", "z_eff": 0.6} | own
        return info

    make_mock(Survey(seed=9)).save(folder / "other")
    run(with_distances({}))
    with pytest.raises(LoggedError, match="s_rang"):
        run(with_distances(theory, **change, s_rang=1), force=True)
    with pytest.raises(LoggedError, match="Delete the previous output"):
        run(with_distances(theory, **change))
    with pytest.raises(BisqError, match=f"not drawn with the settings.*{cause}.*backup"):
        Chain("chains/fit")
    shutil.copy("chains/fit.updated.yaml.backup", "chains/fit.updated.yaml")
    assert len(Chain("chains/fit", burn_in=0).rows) == 300


def test_a_second_force_leaves_a_live_run_readable(folder):
    info, seen = settings(rows=400), []
    (folder / "fit.yaml").write_text(yaml.safe_dump(info))

    def intrude(sampler):
        if len(sampler.collection) >= 200 and not seen:
            assert "locked" in shell("cobaya-run --force fit.yaml", folder, succeeds=False)
            sampler.collection.out_update()
            seen.append(len(Chain("chains/fit", burn_in=0).rows))
            (folder / "chains" / "fit.input.yaml.lock_err").unlink()

    info["sampler"]["mcmc"] |= {"callback_function": intrude, "callback_every": 50}
    run(info)
    assert seen == [200]
    assert loadMCSamples("chains/fit").numrows == 400


@pytest.mark.parametrize("sampler", [{"mcmc": {"seed": 1, "Rminus1_stop": 0.05}}, {SAMPLER: None}])
def test_a_chain_that_lost_rows_is_not_converged(folder, sampler):
    run(settings() | {"sampler": sampler})
    assert Chain("chains/fit").problems == []
    path = folder / "chains" / "fit.1.txt"
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 8])
    assert "NOT CONVERGED" in Chain("chains/fit").problems[0]
    (folder / "chains" / "fit.checkpoint").write_text("sampler:\n  mcmc: [")
    assert "NOT CONVERGED" in Chain("chains/fit").problems[0]


@pytest.mark.parametrize("sampler", [{"mcmc": {"seed": 1, "max_samples": 1500}}, {SAMPLER: None}])
@pytest.mark.parametrize(
    "cut",
    [
        {"prior": {"cut": "lambda beta: 0 if beta < 0.5 else -np.inf"}},
        {
            "params": {
                "beta": {
                    "prior": {
                        "dist": "truncnorm",
                        "loc": 0.4,
                        "scale": 0.3,
                        "a": -4 / 3,
                        "b": 1 / 3,
                    }
                }
            }
        },
        {"likelihood": {"cut": "lambda beta: 0 if beta < 0.5 else -np.inf"}},
    ],
)
def test_a_cut_by_post_keeps_each_rows_own_weight(folder, sampler, cut):
    run(settings() | {"sampler": sampler})
    rows = Chain("chains/fit", burn_in=0).rows
    expected = rows["weight"][rows["beta"] < 0.5]
    written = post(folder, add=cut).samples()[0]["weight"]
    read = Chain("chains/fit.post.p", burn_in=0).rows["weight"]
    # Only running an added likelihood shows what it forbids, so there Cobaya's file is wrong.
    for weights in [read] if "likelihood" in cut else [read, written]:
        np.testing.assert_allclose(weights / weights.sum(), expected / expected.sum(), rtol=1e-5)
    (folder / "chains" / "fit.1.txt").unlink()
    assert any("UNVERIFIED" in problem for problem in Chain("chains/fit.post.p").problems)


def test_a_new_prior_leaves_the_meaning_of_sampled_modes(folder):
    run(settings("sampled"))
    changes = refit(folder)
    changes["add"]["params"] = {"amplitude": {"prior": {"dist": "norm", "loc": 6, "scale": 2}}}
    after = post(folder, **changes).samples()[0]
    np.testing.assert_allclose(
        after["chi2"], Chain("chains/fit", burn_in=0).rows["chi2"], atol=1e-3
    )


def test_ignore_prior_with_sampled_weights_is_refused(folder):
    with pytest.raises(LoggedError, match="Set `weights: marginalised`"):
        run(settings("sampled") | {"sampler": {"minimize": {"ignore_prior": True}}})


@pytest.mark.parametrize("sampler", [{"minimize": {"best_of": 1}}, {"evaluate": {"N": 200}}])
def test_single_points_are_no_posterior(folder, sampler):
    run(settings() | {"sampler": sampler})
    with pytest.raises(BisqError, match=r"no posterior.*ImportanceSampler"):
        Chain("chains/fit")


def test_two_ranks_converge_after_a_resume(folder):
    pytest.importorskip("mpi4py")
    # Cobaya can hang if one rank stops while another starts a check, and its first is at row 280.
    for rows, flag in [(250, ""), (100_000, "--resume")]:
        info = settings(rows=rows)
        info["sampler"]["mcmc"]["Rminus1_stop"] = 0.03
        (folder / "fit.yaml").write_text(yaml.safe_dump(info))
        shell(f"{LOCAL_RANKS} cobaya-run fit.yaml {flag}", folder)
        if not flag:
            first = rows_of("chains/fit.2.txt")
    np.testing.assert_array_equal(rows_of("chains/fit.2.txt")[: len(first)], first)
    convergence = Chain("chains/fit").convergence
    assert convergence.converged
    assert convergence.n_chains == 2


@pytest.mark.parametrize("stored", ["0.1.0/demo", "0.2.0/demo", "0.2.0/emulator"])
def test_a_chain_of_each_release_opens_with_the_same_posterior(stored):
    prefix = REPOSITORY / "tests" / "stored" / stored
    chain, model = Chain(prefix), get_model(f"{prefix}.updated.yaml")
    for _, row in chain.rows.iloc[::20].iterrows():
        log_posterior = model.logpost(row[model.prior.params].to_numpy())
        assert log_posterior == pytest.approx(-row["minuslogpost"], abs=0.03)


@pytest.mark.parametrize("name", ["demo", "sampled", "monopole"])
@pytest.mark.usefixtures("unrendered")
def test_chains_of_the_first_release_report_and_export(in_tmp, name):
    shutil.copytree(REPOSITORY / "tests" / "stored" / "0.1.0", in_tmp, dirs_exist_ok=True)
    printed = bisq(f"report {name} --allow unconverged")
    assert "r_lp [Mpc/h]" in printed
    assert ("alpha_ap" in printed) == (name != "monopole")
    if name != "demo":
        exported = bisq(f"export {name} --allow unconverged")
        assert ("DV_over_rs" if name == "monopole" else "DM_over_rs") in exported


def test_only_chains_of_the_last_release_resume(in_tmp):
    for release in ("0.1.0", "0.2.0"):
        shutil.copytree(REPOSITORY / "tests" / "stored" / release, release)
    if cobaya.__version__.startswith("3.5"):
        pytest.skip("Cobaya 3.6 wrote these chains, and an older one does not know its options")
    for name in ("sampled", "demo"):
        with pytest.raises(LoggedError, match="not compatible"):
            run(f"0.1.0/{name}.updated.yaml", resume=True)
    run("0.2.0/demo.updated.yaml", resume=True)
    assert Chain("0.2.0/demo").problems == []
    run(
        "0.2.0/emulator.updated.yaml",
        resume=True,
        override={"sampler": {SAMPLER: {"n_effective": 900}}},
    )
    assert Chain("0.2.0/emulator").n_effective > 900


def test_mcmc_of_sampled_weights_gives_the_posterior_of_marginalised_ones(in_tmp):
    """The modes of features are no parameters, but are drawn."""
    fixed = {name: POINT[name] for name in ("beta", "sigma_perp", "sigma_par", "alpha_ap")}
    chain = sample(make_info({"weights": "sampled"}, params=fixed), "chain", Rminus1_stop=0.02)
    assert set(chain) & {f"mode_{i}" for i in range(38)} == {f"mode_{i}" for i in range(8)}
    exact = make_fit(params=fixed, n_effective=10_000).rows
    for name in ("r_lp", "r_dip", "w_10", "w_20", "w_30"):
        median, width = percentiles(exact, name)
        assert percentiles(chain, name) == pytest.approx((median, width), abs=0.25 * width), name
    for name in ("r_lp", "r_d", "r_dip", "w_1", "w_4"):
        (mean, width), (chain_mean, chain_width) = (moments(rows, name) for rows in (exact, chain))
        assert abs(mean - chain_mean) < 0.15 * width
        assert chain_width == pytest.approx(width, rel=0.12)
    assert Chain("chain", burn_in=0.1).rows["r_lp"].mean() == pytest.approx(
        chain["r_lp"].mean(), 1e-4
    )
    every = sample(make_info({"weights": "sampled", "sample_features": True}), max_samples=5)
    assert "mode_37" in every
    with pytest.raises(BisqError, match="for `mcmc` alone"):
        make_fit({"weights": "sampled", "sample_features": False})
