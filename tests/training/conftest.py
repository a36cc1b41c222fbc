import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def _private_cache(cache, monkeypatch):
    monkeypatch.setenv("BISQ_CACHE", str(cache))


@pytest.fixture(scope="session", autouse=True)
def _quick_compilation(tmp_path_factory):
    """Compile each program once, and roughly. tests/test_examples.py trains as users do."""
    jax.config.update("jax_disable_most_optimizations", True)
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("jax")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session")
def rough():
    """Precision settings at which CLASS takes a tenth of a second."""
    tables = {"background_Nloga": 3000, "thermo_Nz_lin": 4000, "thermo_Nz_log": 1000}
    return {"k_per_decade_for_pk": 10, "k_per_decade_for_bao": 40, "P_k_max_1/Mpc": 0.6} | tables


@pytest.fixture(scope="session")
def repository():
    return Path(__file__).parents[2]


@pytest.fixture(scope="session")
def toy_xi():
    """A correlation function in closed form, whose shape depends on r / r_drag alone."""

    def xi(r, height, r_drag):
        x = r / r_drag
        return height * (x**-1.5 - 0.8 + np.exp(-0.5 * ((x - 1) / 0.08) ** 2)) / 1000

    return xi


@pytest.fixture(scope="session")
def toy_table(toy_xi, tmp_path_factory):
    theta = np.random.default_rng(0).uniform([0.8, 96], [1.2, 104], (50, 2))
    theta[0] = 1, 100
    r = np.geomspace(2, 200, 900)
    path = tmp_path_factory.mktemp("table") / "toy.npz"
    xi = toy_xi(r, theta[:, :1], theta[:, 1:])
    np.savez(path, r=r, xi=xi, theta=theta, names=["height", "r_drag"], r_drag=theta[:, 1])
    return path


@pytest.fixture
def paper_recipe(toy_table):
    """The paper's method, on a network small enough to train in a moment."""
    return {
        "method": "paper",
        "size": 4,
        "r_points": 30,
        "table": {"path": toy_table},
        "nnb": {"depth": 2, "activations": ["relu", "tanh"], "learning_rate": 3e-3},
        "nnw": {"depth": 1, "activations": ["linear"], "learning_rate": 3e-3},
        "max_epochs": 30,
    }


@pytest.fixture(scope="session")
def mpirun():
    """Run a script on two local ranks."""
    pytest.importorskip("mpi4py")
    launcher = Path(sys.executable).with_name("mpirun")
    if not launcher.exists():
        pytest.skip("needs the mpich wheel")
    local = ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n", "2"]

    def run(*arguments):
        command = [launcher, *local, sys.executable, "-m", "mpi4py.futures", *arguments]
        variables = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, env=variables)
        assert done.returncode == 0, done.stderr
        return done

    return run
