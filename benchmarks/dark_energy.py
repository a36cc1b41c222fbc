"""Dark energy from DESI DR2, the CMB prior and Union3, against `mcmc` with CAMB in the same run.

OMP_NUM_THREADS=1 BISQ_SHARED=... python benchmarks/dark_energy.py [speed | supernovae | angle]
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import camb
import numpy as np
from cobaya import run

from cobaya_bisq import Basis, Chain, compare, fit
from cobaya_bisq.cosmology.emulator import emulation_of
from cobaya_bisq.physics.background import Background
from cobaya_bisq.training.cosmology import latin_hypercube

SUPERNOVAE = "cobaya_bisq.SupernovaLikelihood"
DARK_ENERGY = {"w0": {"prior": [-3, 1]}, "wa": {"prior": [-3, 2]}}


def likelihoods(has_union3: bool) -> dict[str, Any]:
    folder = Path(os.environ["BISQ_SHARED"]).absolute() / "data"
    stem = folder / "distances" / "desi_gaussian_bao_ALL_GCcomb"
    desi = {"measurements_file": f"{stem}_mean.txt", "cov_file": f"{stem}_cov.txt"}
    union3 = {"path": f"{folder}/supernovae/Union3", "data": "lcparam_full.txt"}
    blocks = {"cobaya_bisq.DistanceLikelihood": desi, "cobaya_bisq.CmbPrior": None}
    return blocks | ({SUPERNOVAE: union3 | {"covariance": "mag_covmat.txt"}} if has_union3 else {})


def timed(blocks: dict[str, Any]) -> tuple[Any, float]:
    """A fit of w0 and wa with its checks and its table."""
    start = time.process_time()
    str(result := fit({"likelihood": blocks}, params=DARK_ENERGY))
    return result, time.process_time() - start


def camb_chain(blocks: dict[str, Any], drawn: Any, rows: int) -> tuple[Chain, float]:
    """It samples what the CMB measures, starts at the peak, and is given the covariance."""
    draws, names = drawn.draws(4000), ["H0", "ombh2", "omch2", "w", "wa"]
    cold = draws["omega_bc"] - draws["omega_b"]
    values = np.array([100 * draws["h"], draws["omega_b"], cold, draws["w0"], draws["wa"]])
    bounds = [[50, 90], [0.015, 0.03], [0.05, 0.3], [-3, 1], [-3, 2]]
    params = {
        name: {"prior": ends, "ref": float(row.mean())}
        for name, ends, row in zip(names, bounds, values, strict=True)
    }
    mcmc = {"covmat": np.cov(values), "covmat_params": names, "max_samples": rows, "seed": 1}
    info = {
        "theory": {"camb": {"extra_args": {"dark_energy_model": "ppf", "mnu": 0.06}}},
        "likelihood": blocks,
        "params": params,
        "prior": {"early": "lambda w, wa: 0 if w + wa < 0 else -np.inf"},
        "sampler": {"mcmc": mcmc | {"Rminus1_stop": 1e-6, "max_tries": 10_000}},
    }
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        run(info | {"output": f"{folder}/camb", "debug": 40}, no_mpi=True)
        return Chain(f"{folder}/camb", burn_in=0), time.process_time() - start


def speed(rows: int = 1500) -> None:
    for has_union3 in (False, True):
        result, seconds = timed(blocks := likelihoods(has_union3))
        print(result, compare(result, fit({"likelihood": blocks})), sep="\n")
        chain, spent = camb_chain(blocks, result, rows)
        needed = spent * result.n_effective / chain.n_effective
        print(
            f"{seconds:.2f} s. CAMB has {chain.n_effective:.0f} effective samples in {spent:.0f} s"
            f", and so needs {needed:.0f} s: {needed / seconds:.0f} times as long."
        )
        print({name: chain.constraint(name)[:2] for name in ("w", "wa")})


def supernovae(count: int = 1700) -> None:
    """With a covariance as one column of text, like that of Pantheon+."""
    rng = np.random.default_rng(0)
    z = np.sort(np.exp(rng.uniform(np.log(0.01), np.log(2.3), count)))
    covariance = 1e-3 * np.exp(-(np.subtract.outer(z, z) ** 2) / 0.1) + 0.02 * np.eye(count)
    mu = 5 * np.log10((1 + z) * Background(0.32, 0.67, -0.75, -0.8).distances(z).D_M)
    mu += np.linalg.cholesky(covariance) @ rng.standard_normal(count)
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(f"{folder}/sn.txt", np.c_[z, mu], header="z mu")
        np.savetxt(f"{folder}/cov.txt", covariance.ravel(), "%.8f", header=str(count), comments="")
        blocks = likelihoods(False)
        own = {SUPERNOVAE: {"path": folder, "data": "sn.txt", "covariance": "cov.txt"}}
        _, without, with_them = (timed(each)[1] for each in (blocks, blocks, blocks | own))
    print(f"{without:.2f} s without them, and {with_them:.2f} s with {count} supernovae.")


def angle(count: int = 1000) -> None:
    ranges = {"Omega_m": (0.15, 0.6), "h": (0.5, 0.9), "omega_b": (0.015, 0.03), "n_s": (1, 1)}
    ranges |= {"w0": (-3, 1), "wa": (-3, 2), "Omega_k": (-0.2, 0.2), "m_nu": (0, 0.5)}
    emulation, errors = emulation_of(Basis.load("default")), []
    for p in latin_hypercube(count, 1, ranges | {"N_eff": (2, 4.5)}):
        if p["w0"] + p["wa"] < 0:
            universe = emulation(p)
            early = {"ombh2": p["omega_b"], "omch2": universe.derived("omega_bc") - p["omega_b"]}
            late = {"H0": 100 * p["h"], "w": p["w0"], "wa": p["wa"], "omk": p["Omega_k"]}
            late |= {"mnu": p["m_nu"], "nnu": p["N_eff"], "dark_energy_model": "ppf"}
            true = camb.get_background(camb.set_params(**early, **late)).get_derived_params()
            errors.append(100 * universe.derived("theta_star") / true["thetastar"] - 1)
    print(
        f"{len(errors)} cosmologies: {np.std(errors):.5%} rms, {np.abs(errors).max():.5%} at worst"
    )


if __name__ == "__main__":
    tasks = {"speed": speed, "supernovae": supernovae, "angle": angle}
    tasks[sys.argv[1]](*map(int, sys.argv[2:]))
