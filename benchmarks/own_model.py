"""Limits on a primordial oscillation from BOSS and eBOSS, and an injected one in noisy mocks.

OMP_NUM_THREADS=1 BISQ_SHARED=... python benchmarks/own_model.py [limits | injected]
"""

import os
import sys
import tempfile

import numpy as np

from cobaya_bisq import fit
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.training import train


def trained(low: float, high: float, folder: str) -> dict[str, str]:
    """The recipe of docs/own-model.md, for frequencies in this range."""
    vary = {
        "linear_amplitude": [0, 0.1],
        "linear_frequency": [low, high],
        "linear_phase": [0, 6.2832],
    }
    recipe = {"size": 20, "r_range": [10, 300], "r_power": 1.5, "nnw": {"steps": 500}}
    recipe["nnb"] = {"width": 200, "steps": 50}
    recipe["cosmologies"] = {"vary": vary, "training": 1000, "stringent": 0, "prior": "training"}
    train(recipe, path := f"{folder}/{low}.npz")
    return {"spectrum": "emulator", "basis": path}


def limits(folder: str) -> None:
    """BOSS's lowest bin and eBOSS's LRG, which share no galaxies."""
    shared = f"{os.environ['BISQ_SHARED']}/data"
    boss = {
        "data": f"{shared}/boss_dr12/*zbin1_corr*",
        "covariance": f"{shared}/boss_dr12/*zbin1_cov*",
    }
    eboss = {
        "data": f"{shared}/eboss_dr16_lrg/Data*",
        "covariance": f"{shared}/eboss_dr16_lrg/Cov*",
    }
    samples = {"boss": boss | {"z_eff": 0.38}, "eboss": eboss | {"z_eff": 0.698}}
    settings = {"reconstruction": "reciso", "smoothing": 15, "fiducial": "boss", "n_mocks": 1000}
    settings |= {"ells": [0, 2], "s_range": [40, 180], "n_effective": 10_000}
    for low in range(50, 170, 20):
        result = fit(samples=samples, **settings, **trained(low, low + 20, folder))
        draws = result.draws(10_000)["linear_amplitude"]
        figures = (
            f"below {np.quantile(draws, 0.95):.2%}, {np.median(draws):.2%} ± {draws.std():.2%}"
        )
        print(f"{low} to {low + 20}: {figures}", *result.problems)


def injected(folder: str, count: int = 100) -> None:
    model, truth = trained(130, 150, folder), {"linear_amplitude": 0.03, "linear_frequency": 140}
    for reconstruction in ("none", "recsym"):
        for observable, cuts in (("xi", {"s_range": [50, 180]}), ("pk", {"k_range": [0.02, 0.3]})):
            pulls = []
            for seed in range(count + 1):
                survey = {"reconstruction": reconstruction, "observable": observable, "volume": 10}
                cosmology = truth | {"linear_phase": 2.0}
                mock = make_mock(Survey(**survey, cosmology=cosmology, seed=seed, noise=seed > 0))
                result = fit(
                    data=mock.measurement,
                    reconstruction=reconstruction,
                    **cuts,
                    **model,
                    n_effective=1000,
                )
                found = result.constraint("linear_amplitude")
                pulls.append((found.median - 0.03) / found.width)
            quiet, *noisy = pulls
            print(
                f"{reconstruction} {observable}: ± {found.width:.4f}; {quiet:+.2f}σ without noise; "
                f"with it {np.mean(noisy):+.2f}σ, and {np.mean(np.abs(noisy) < 1):.0%} within 1σ"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"limits": limits, "injected": injected}[sys.argv[1]](scratch)
