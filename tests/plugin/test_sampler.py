"""ImportanceSampler under cobaya-run."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from cobaya import load_samples, run
from cobaya.log import LoggedError
from getdist import loadMCSamples
from runs import LOCAL_RANKS, SAMPLER, make_info, shell

from cobaya_bisq import Chain


def settings(theory=None, **options):
    return make_info(theory, sampler={SAMPLER: options}, output="chains/fit")


@pytest.mark.parametrize("weights", ["marginalised", "sampled"])
def test_its_products_and_files_are_those_of_a_cobaya_sampler(in_tmp, weights):
    info = settings({"weights": weights}) | {"params": {"beta": {"prior": [0, 1]}}}
    products = run(info)[1].products()
    collection, stored = products["sample"], load_samples("chains/fit")[0]
    assert list(stored.data.columns) == collection.columns
    np.testing.assert_allclose(stored.data, collection.data, rtol=1e-7)
    samples = loadMCSamples("chains/fit")
    assert samples.sampler == "uncorrelated"
    assert samples.mean("beta") == pytest.approx(products["result"].samples.mean("beta"))
    assert products["logZ"] == Chain("chains/fit").log_evidence
    assert 0 < products["logZstd"] < 0.02


def test_resume_keeps_finished_samples_and_draws_more_if_asked(in_tmp):
    run(settings(n_effective=200))
    before = Path("chains/fit.1.txt").stat().st_mtime_ns
    with pytest.raises(LoggedError, match="Delete the previous output"):
        run(settings(n_effective=200))
    assert run(settings(n_effective=200), resume=True)[1].converged
    assert Path("chains/fit.1.txt").stat().st_mtime_ns == before
    run(settings(n_effective=2000), resume=True)
    assert Chain("chains/fit").n_effective >= 2000


def test_it_replaces_a_markov_chain_only_by_force_and_with_sound_options(in_tmp):
    run(make_info(sampler={"mcmc": {"max_samples": 50}}, output="chains/fit"))
    with pytest.raises(LoggedError, match="n_effective: 5"):
        run(settings(n_effective=5), force=True)
    assert len(np.loadtxt("chains/fit.1.txt")) == 50
    run(settings(), force=True)
    assert Chain("chains/fit").convergence.converged


def test_a_run_that_has_not_converged_says_so(in_tmp):
    (in_tmp / "fit.yaml").write_text(yaml.safe_dump(settings(max_draws=600) | {"debug": 30}))
    assert "NOT CONVERGED" in shell("cobaya-run fit.yaml", in_tmp)
    assert not Chain("chains/fit").convergence.converged


def test_beside_a_component_that_it_cannot_batch_it_names_mcmc(in_tmp):
    info = settings({"weights": "sampled"})
    info["likelihood"]["mine"] = "lambda r_d: -r_d"
    with pytest.raises(LoggedError, match=r"cannot do so for mine.*mcmc"):
        run(info)


def test_two_ranks_write_one_set_of_samples(in_tmp):
    pytest.importorskip("mpi4py")
    (in_tmp / "fit.yaml").write_text(yaml.safe_dump(settings()))
    shell(f"{LOCAL_RANKS} cobaya-run fit.yaml", in_tmp)
    assert Chain("chains/fit").convergence.converged
    assert not Path("chains/fit.2.txt").exists()
