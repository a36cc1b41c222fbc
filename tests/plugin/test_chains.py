"""Chains stay whole through --resume, --force, post and MPI."""

import shutil

import numpy as np
import pytest
import yaml
from cobaya import get_model, run
from cobaya.log import LoggedError
from getdist import loadMCSamples
from runs import LIKELIHOOD, LOCAL_RANKS, REPOSITORY, THEORY, make_info, shell

from cobaya_bisq import Basis, Chain
from cobaya_bisq.basis import SHIPPED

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
    assert Chain(folder / "chains" / "fit.post.p").convergence.r_minus_1 > 0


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
    changes["add"]["theory"] = {THEORY: {"weight_prior": 3.1, "weights": weights}}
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


@pytest.mark.parametrize("mistake", [{"data": "xj.txt"}, {"covariance": "xi.txt"}, {"ells": [6]}])
def test_force_with_a_mistake_keeps_the_old_chain(folder, mistake):
    run(settings())
    before = rows_of("chains/fit.1.txt")
    with pytest.raises(LoggedError):
        run(settings(**mistake), force=True)
    np.testing.assert_array_equal(rows_of("chains/fit.1.txt"), before)
    run(settings(), output="chains/again", test=True)
    (folder / "chains" / "again.updated.yaml").rename("chains/fit.updated.yaml")
    assert len(Chain("chains/fit", burn_in=0).rows) == len(before)


def test_two_ranks_converge_after_a_resume(folder):
    pytest.importorskip("mpi4py")
    for rows, flag in [(300, ""), (100_000, "--resume")]:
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


@pytest.mark.parametrize("release", sorted((REPOSITORY / "tests" / "stored").iterdir()))
def test_a_chain_of_each_release_opens_with_the_same_posterior(release):
    chain, model = Chain(release / "demo"), get_model(release / "demo.updated.yaml")
    for _, row in chain.rows.iloc[::20].iterrows():
        log_posterior = model.logpost(row[model.prior.params].to_numpy())
        assert log_posterior == pytest.approx(-row["minuslogpost"], abs=0.03)
