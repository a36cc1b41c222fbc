"""A stored chain stays whole, opens under any prefix, and serves as the input of a new fit."""

import itertools
import os
from pathlib import Path

import numpy as np
import pytest
from cobaya import run
from cobaya.grid_tools.batchjob import JobItem
from cobaya.log import LoggedError
from getdist import loadMCSamples
from runs import SAMPLER, make_fit, make_info

from cobaya_bisq import BisqError, Chain, fit
from cobaya_bisq.cli import main
from cobaya_bisq.mocks.survey import Survey, make_mock

pytestmark = pytest.mark.quick
QUICKLY = {"sampler": {SAMPLER: {"n_effective": 200}}}


@pytest.fixture(scope="module")
def results():
    mocks = (make_mock(Survey(seed=seed, s_range=(50, 150))).measurement for seed in (1, 2))
    return [make_fit(likelihood={"data": data}, n_effective=200) for data in mocks]


def is_chain_of(prefix, result):
    rows = Chain(prefix).rows
    return rows.shape == result.rows.shape and np.allclose(rows, result.rows, rtol=1e-6)


def test_a_bare_folder_is_a_prefix_of_its_own(in_tmp, results):
    results[0].save("chains/run")
    info = make_info({"fiducial": "boss", "z_eff": 0.6}, output="chains/run/", **QUICKLY)
    drawn = run(info)[1].products()["result"]
    assert is_chain_of("chains/run", results[0])
    for prefix in ("chains/run/", "chains/run/1.txt", "chains/run/updated.yaml"):
        assert is_chain_of(prefix, drawn)
    assert loadMCSamples(f"{in_tmp}/chains/run/").numrows == len(drawn.rows)
    with pytest.raises(LoggedError, match="Delete the previous output"):
        run(info)
    assert main(["export", "chains/run/"]) == 0
    results[1].save("other/")
    assert is_chain_of(Path("other"), results[1])
    assert is_chain_of("chains/run", results[0])


def test_a_save_that_stops_at_any_step_leaves_the_old_chain_or_the_new(
    in_tmp, results, monkeypatch
):
    old, new = results
    outcomes = []
    for last in itertools.count():
        old.save(prefix := f"{last}/chain")
        steps = itertools.count()

        def until_full(function, last=last, steps=steps):
            def step(*arguments, **options):
                if next(steps) >= last:
                    raise OSError("No space left on device")
                return function(*arguments, **options)

            return step

        with monkeypatch.context() as patch:
            for name in ("replace", "rename", "unlink"):
                patch.setattr(os, name, until_full(getattr(os, name)))
            try:
                new.save(prefix, force=True)
                break
            except OSError:
                pass
        outcomes.append("old" if is_chain_of(prefix, old) else "new" * is_chain_of(prefix, new))
    assert set(outcomes) == {"old", "new"}
    assert is_chain_of(prefix, new)
    assert len([*Path(prefix).parent.glob("*.npz")]) == 1
    with pytest.raises(BisqError, match="force=True"):
        old.save(prefix)
    Chain(prefix).save(prefix, force=True)
    assert is_chain_of(prefix, new)


def test_cobayas_grid_tools_see_a_finished_run(in_tmp):
    job = JobItem.__new__(JobItem)
    job.chainRoot, job.isImportanceJob = "run", False
    for draws, is_finished in [(100, False), (None, True)]:
        run(
            make_info(output="run", sampler={SAMPLER: {"n_effective": 200, "max_draws": draws}}),
            force=True,
        )
        assert job.chainFinished() is is_finished


@pytest.mark.parametrize("sampler", [QUICKLY["sampler"], {"mcmc": {"max_samples": 10, "seed": 0}}])
@pytest.mark.parametrize(
    "change",
    [{}, {"broadband": "desi"}, {"ells": [0]}, {"reconstruction": "none", "smoothing": None}],
)
def test_a_chains_settings_give_the_fit_that_its_users_input_would(in_tmp, sampler, change):
    params = {"r_d": {"prior": [88, 108]}}
    info = make_info({"weights": "sampled"}, params=params, output="x", sampler=sampler)
    run(info)
    again, anew = (fit(source, **change, n_effective=100) for source in ("x.updated.yaml", info))
    assert again.rows.equals(anew.rows)
    assert ("sigma_s" in again.rows) == ("broadband" in change)


def test_draws_that_agree_to_the_stored_digits_in_one_parameter_are_not_one_draw(in_tmp):
    precise = make_mock(Survey(volume=3000, s_range=(50, 150), noise=False)).measurement
    make_fit({"weight_prior": 0}, {"data": precise}).save("precise")
    chain = Chain("precise")
    assert chain.rows["alpha_ap"].nunique() < 0.98 * len(chain.rows)
    assert chain.convergence.converged
