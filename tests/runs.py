"""Short ways to describe and run a fit."""

import io
import os
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
from cobaya import get_model, run

from cobaya_bisq import fit
from cobaya_bisq.cli import main

THEORY, LIKELIHOOD = "cobaya_bisq.BasisTheory", "cobaya_bisq.XiLikelihood"
SAMPLER = "cobaya_bisq.ImportanceSampler"
REPOSITORY = Path(__file__).parents[1]
RECISO = {"weights": "marginalised", "reconstruction": "reciso", "smoothing": 15}
SMOOTH_POINT = {
    "r_d": 97.0,
    "amplitude": 2.0,
    "alpha_ap": 1.02,
    "beta": 0.4,
    "sigma_perp": 3.0,
    "sigma_par": 5.0,
}
POINT = SMOOTH_POINT | {"feature_amplitude": 0.3}
LOCAL_RANKS = "mpirun -launcher fork -hosts 127.0.0.1 -iface lo -n 2"


def make_info(theory=None, likelihood=None, **blocks):
    """By default, the demo mock with marginalised weights."""
    likelihood = likelihood or {}
    if "data" not in likelihood:
        likelihood = {"dataset": "demo", "s_range": [50, 150]} | likelihood
    return {
        "theory": {THEORY: RECISO | (theory or {})},
        "likelihood": {LIKELIHOOD: likelihood},
        "debug": 40,
        **blocks,
    }


def make_model(theory=None, likelihood=None, **blocks):
    return get_model(make_info(theory, likelihood, **blocks))


def log_like(model, point=POINT):
    return model.loglike(point, return_derived=False)


def posterior_of(model):
    return model.theory[THEORY].posterior


def make_fit(theory=None, likelihood=None, **options):
    return fit(make_info(theory, likelihood), **options)


def percentiles(rows, name):
    """The median, and half of the 68% interval."""
    levels, weights = [0.1587, 0.5, 0.8413], rows["weight"].to_numpy()
    low, median, high = np.quantile(rows[name], levels, weights=weights, method="inverted_cdf")
    return median, (high - low) / 2


def sample(info, output=None, **mcmc):
    """The rows of a seeded chain, after its burn-in."""
    info = info | {"sampler": {"mcmc": {"seed": 1} | mcmc}, "output": output and str(output)}
    rows = run(info, no_mpi=True)[1].collection.data
    return rows.iloc[len(rows) // 10 :]


def moments(rows, name, prefix=""):
    if name in ("r_lp", "r_dip", "r_peak"):
        rows = rows[rows[f"{prefix}has_feature"] > 0]
    values, weights = rows[prefix + name].to_numpy(), rows["weight"].to_numpy()
    mean = np.average(values, weights=weights)
    return mean, np.sqrt(np.average((values - mean) ** 2, weights=weights))


def bisq(command, succeeds=True):
    """What the `bisq` command prints, without the cost of a new process."""
    with redirect_stdout(printed := io.StringIO()), redirect_stderr(printed):
        assert (main(shlex.split(command)) == 0) == succeeds, printed.getvalue()
    return printed.getvalue()


def shell(command, folder, succeeds=True, **variables):
    """Run a command line as a user would, with this environment's programs first on the path."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-ec", command],
        cwd=folder,
        env=os.environ | {"PATH": path} | variables,
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    output = done.stdout + done.stderr
    assert (done.returncode == 0) == succeeds, output
    return output
