"""Every file of yaml_examples runs. Those that only need to start are cut short."""

import json
import shutil

import numpy as np
import pytest
from cobaya import get_model, run
from cobaya.yaml import yaml_load_file
from runs import REPOSITORY, bisq, moments, shell

from cobaya_bisq import Basis
from cobaya_bisq.report import Chain, summarise, write_report

EXAMPLES = REPOSITORY / "yaml_examples"
BRIEFLY = {"sampler": {"mcmc": {"max_samples": 1500, "seed": 1}}}
OWN_TEST = {"demo", "minimize", "boss_shared_shape"}
# The truth of a mock, or Planck's values.
COSMOLOGIES = {
    "boss_cosmology": {"Omega_m": 0.315, "h": 0.674},
    "linear_point_ruler": {"Omega_m": 0.315, "h": 0.674},
    "w0wa": {"Omega_m": 0.3153, "h": 0.6737, "w0": -1, "wa": 0},
    "cosmology_from_distances": {"H0_rd": 9910},
    "with_camb": {"omch2": 0.12},
}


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
@pytest.mark.usefixtures("unrendered")
def test_example(name, folder, request):
    packages = request.getfixturevalue("packages") if name.startswith("boss") else None
    briefly = BRIEFLY if "mcmc" in (folder / f"{name}.yaml").read_text() else {}
    if "camb" in (folder / f"{name}.yaml").read_text() and briefly:
        briefly = {"sampler": {"mcmc": {"max_samples": 250, "seed": 1}}}
    run(f"{name}.yaml", packages_path=packages, override=briefly, no_mpi=True)
    chain = Chain(f"chains/{name}", allow=["unconverged"] * bool(briefly))
    assert np.isfinite(chain.rows.to_numpy()).all()
    for summary in summarise(chain, checks=False):
        assert 85 < summary.constraints["r_lp"].median < 100
    for parameter, value in COSMOLOGIES.get(name, {}).items():
        found = chain.cosmology.constraints[parameter]
        assert found.median == pytest.approx(value, abs=2.5 * found.width)
    if name in ("own_likelihood", "paper_model"):
        assert "r_lp" in write_report(chain)


@pytest.mark.usefixtures("unrendered")
def test_from_two_bins_to_cobayas_own_likelihood(folder, packages, with_bao_generic):
    run("boss_shared_shape.yaml", packages_path=packages, no_mpi=True)
    bisq("export chains/boss_shared_shape")
    bisq("report chains/boss_shared_shape")
    report = json.loads((folder / "chains" / "boss_shared_shape.report.json").read_text())
    assert list(report["samples"]) == ["boss_shared_shape (low)", "boss_shared_shape (high)"]
    stem = "boss_shared_shape.bao"
    files = {
        "path": "chains",
        "measurements_file": f"{stem}.mean.txt",
        "cov_file": f"{stem}.cov.txt",
    }
    info = yaml_load_file("cosmology_from_distances.yaml") | {"likelihood": {"bao.generic": files}}
    model = get_model(info, packages_path=with_bao_generic(folder))
    assert -2 * model.loglike({"H0": 73.5, "omch2": 0.18}, return_derived=False) < 5


def test_a_small_training_from_class_to_a_fit(folder):
    (folder / "small.yaml").write_text(
        "size: 8\nr_range: [20, 240]\n"
        "cosmologies: {vary: seven, training: 12, validation: 2, basic: 2, stringent: 0,\n"
        "  prior: training, precision: {k_per_decade_for_pk: 10, k_per_decade_for_bao: 70,\n"
        "    P_k_max_1/Mpc: 0.6}}\n"
        "nnw: {steps: 20}\n"
        "emulator: {size: 8, omega_m: [0.13, 0.15], omega_b: [0.02, 0.024], n_s: [0.9, 1],\n"
        "           N_eff: [3, 3.1], m_nu: [0, 0.01], nnw: {width: 8, steps: 50}}\n"
    )
    script = REPOSITORY / "training" / "train_basis.py"
    shell(f"python {script} small.yaml --output small.npz --workers 1", folder, BISQ_CACHE="cache")
    theory = {"theory": {"cobaya_bisq.BasisTheory": {"basis": "small.npz"}}}
    rows = run("demo.yaml", override=theory, no_mpi=True)[1].collection.data
    assert "w_7" in rows
    assert "w_8" not in rows
    assert moments(rows, "r_lp")[0] == pytest.approx(91.06, abs=0.7)
    errors = Basis.load("small.npz").validation["emulator"]
    assert errors["r_drag"]["worst"] < 1e-3
