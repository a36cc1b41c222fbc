"""Every file of yaml_examples runs. Those that only need to start are cut short."""

import json
import shutil

import numpy as np
import pytest
from cobaya import run
from runs import REPOSITORY, moments, shell

from cobaya_bisq.report import Chain, summarise, write_report

EXAMPLES = REPOSITORY / "yaml_examples"
BRIEFLY = {"sampler": {"mcmc": {"max_samples": 1500, "seed": 1}}}
OWN_TEST = {"demo", "minimize", "boss_shared_shape", "cosmology_from_distances"}


@pytest.fixture
def folder(in_tmp):
    shutil.copytree(EXAMPLES, in_tmp, dirs_exist_ok=True, ignore=shutil.ignore_patterns("chains"))
    return in_tmp


def test_demo(folder):
    printed = shell("cobaya-run demo.yaml", folder)
    shell("getdist chains/demo || true", folder)  # GetDist exits with its own log as the status
    assert "[cobaya_bisq.importancesampler] chains/demo: Converged" in printed
    assert "r_lp" in (folder / "demo.margestats").read_text()
    mean, width = moments(Chain("chains/demo").rows, "r_lp")
    assert abs(mean - 91.06) < width < 1


def test_minimize(folder):
    best = run("minimize.yaml", no_mpi=True)[1].products()["minimum"]
    assert best["r_lp"] == pytest.approx(91.06, abs=0.7)


@pytest.mark.parametrize("name", sorted({p.stem for p in EXAMPLES.glob("*.yaml")} - OWN_TEST))
def test_example(name, folder, request):
    packages = request.getfixturevalue("packages") if name.startswith("boss") else None
    briefly = BRIEFLY if "mcmc" in (folder / f"{name}.yaml").read_text() else {}
    run(f"{name}.yaml", packages_path=packages, override=briefly, no_mpi=True)
    chain = Chain(f"chains/{name}", allow=["unconverged"] * bool(briefly))
    assert np.isfinite(chain.rows.to_numpy()).all()
    for summary in summarise(chain, checks=False):
        assert 85 < summary.constraints["r_lp"].median < 100
    if name in ("own_likelihood", "paper_model"):
        assert "r_lp" in write_report(chain)


def test_from_two_bins_to_a_cosmology(folder, packages, with_bao_generic):
    run("boss_shared_shape.yaml", packages_path=packages, no_mpi=True)
    shell("bisq export chains/boss_shared_shape; bisq report chains/boss_shared_shape", folder)
    report = json.loads((folder / "chains" / "boss_shared_shape.report.json").read_text())
    assert list(report["samples"]) == ["boss_shared_shape (low)", "boss_shared_shape (high)"]
    briefly = {"sampler": {"mcmc": {"max_samples": 40, "seed": 1}}}
    briefly["packages_path"] = with_bao_generic(folder)
    rows = run("cosmology_from_distances.yaml", override=briefly, no_mpi=True)[1].collection.data
    best = rows.loc[rows["chi2"].idxmin()]
    assert best["chi2"] < 8
    assert best["H0_rd"] == pytest.approx(10_000, rel=0.06)


def test_a_small_training_from_class_to_a_fit(folder):
    (folder / "small.yaml").write_text(
        "size: 8\nr_range: [20, 240]\n"
        "cosmologies: {vary: seven, training: 12, validation: 2, basic: 2, stringent: 0,\n"
        "              prior: training}\n"
        "nnw: {steps: 20}\n"
    )
    script = REPOSITORY / "training" / "train_basis.py"
    shell(f"python {script} small.yaml --output small.npz --workers 1", folder, BISQ_CACHE="cache")
    theory = {"theory": {"cobaya_bisq.BasisTheory": {"basis": "small.npz"}}}
    rows = run("demo.yaml", override=theory, no_mpi=True)[1].collection.data
    assert "w_7" in rows
    assert "w_8" not in rows
    assert moments(rows, "r_lp")[0] == pytest.approx(91.06, abs=0.7)
