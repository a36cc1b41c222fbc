"""Fits of public data, and tests on 200 cosmologies that no basis was trained or tuned on.

The eBOSS and Nseries files are read from $BISQ_SHARED/data. CLASS takes a few minutes.

    OMP_NUM_THREADS=1 python benchmarks/accuracy.py
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
from cobaya import get_model, run
from common import BOSS_BINS, boss, fit_of
from scipy.optimize import brentq
from scipy.stats import norm

from cobaya_bisq import Basis
from cobaya_bisq.analysis.chain import with_feature
from cobaya_bisq.analysis.detection import Detector
from cobaya_bisq.analysis.ensemble import from_spectra
from cobaya_bisq.analysis.summary import Constraint
from cobaya_bisq.mock import Survey, make_mock
from cobaya_bisq.model.spectra import fiducial_spectrum
from cobaya_bisq.parallel import parallel_map
from cobaya_bisq.report.tables import rounded
from cobaya_bisq.spectrum import Spectrum
from cobaya_bisq.training.ground_truth import compute_spectra, latin_hypercube

QUOTED = (
    "r_lp",
    "r_d",
    "alpha_ap",
    "alpha_iso",
    "alpha_par",
    "alpha_perp",
    "DM_over_rd",
    "DH_over_rd",
)


def fit(info: dict[str, Any]) -> dict[str, Constraint]:
    sampler = run(info | {"sampler": {"mcmc": {"seed": 1}}}, no_mpi=True)[1]
    (theory,), rows = sampler.model.theory.values(), sampler.collection.data
    rows = with_feature(rows.iloc[len(rows) // 10 :], theory.bao.sample(""))
    return {name: Constraint.of(rows, name) for name in QUOTED}


def surveys(data: Path) -> None:
    cuts = {"ells": [0, 2], "s_range": [50, 150]}
    lrg, nseries = data / "eboss_dr16_lrg", data / "nseries"
    eboss = {"data": f"{lrg}/Data*", "covariance": f"{lrg}/Covariance*", "n_mocks": 1000}
    mean = {"data": f"{nseries}/*.mul", "covariance": f"{nseries}/*.cov", "covariance_scale": 0.013}
    runs = {name: boss(name) for name in BOSS_BINS}
    runs["eBOSS LRG"] = fit_of(eboss | cuts, 0.698)
    runs["Nseries"] = fit_of(mean | cuts, 0.56, reconstruction="none")
    runs["Nseries, no shift"] = runs["Nseries"] | {"params": {"mode_coupling": 0}}
    for index, found in sorted(parallel_map(fit, runs.values())):
        print(
            list(runs)[index],
            *(f"{n} {rounded(c.mean, c.std)}" for n, c in found.items()),
            sep="; ",
        )


def basis_errors(spectra: list[Spectrum]) -> None:
    basis = Basis.load("default")
    for r in (np.linspace(10, 300, 581), np.linspace(15, 220, 411)):
        xi = np.array([spectrum.xi(r) for spectrum in spectra])
        errors = np.abs(r**2 * (basis.fit(r, xi) @ basis(r) - xi)).max(axis=1)
        print(f"worst r²ξ on [{r[0]:g}, {r[-1]:g}]: {(errors / (r**2 * xi).max(axis=1)).max():.2%}")


def noise_free(spectra: list[Spectrum]) -> None:
    """Ten times BOSS's volume, with the feature moved by up to ±8%."""
    rng, mocks = np.random.default_rng(0), []
    for spectrum, moved in zip(spectra, np.linspace(0.92, 1.08, len(spectra)), strict=True):
        q = moved * spectrum.r_drag / fiducial_spectrum().r_drag
        geometry = {"q": q, "alpha_ap": rng.uniform(0.95, 1.05), "s_range": (50, 150)}
        mocks.append(make_mock(Survey(volume=25, noise=False, **geometry), spectrum))
    fits = dict(parallel_map(fit, [fit_of({"data": mock.measurement}) for mock in mocks]))
    for name in ("r_lp", "alpha_ap"):
        pulls = [(f[name].mean - mocks[i].truth[name]) / f[name].std for i, f in fits.items()]
        print(f"noise-free {name}: mean {np.mean(pulls):+.2f}σ, sorted", np.sort(pulls).round(2))


def false_detections(spectra: list[Spectrum], repeats: int = 10) -> None:
    model = get_model(boss())
    (theory,) = model.theory.values()
    detector = Detector(theory.posterior, "")
    smooth = from_spectra(model, spectra * repeats, seed=0, wiggles=False)
    gains = detector.delta_chi2(
        np.array([each.values for mock in smooth for each in mock.observations.values()])
    )
    for sigma in (2, 3):
        threshold = brentq(lambda gain, s=sigma: detector.significance(gain) - s, 1, 40, xtol=0.01)
        passed = np.sum(gains > threshold)
        print(f"{sigma}σ: {passed} of {len(gains)} pass; claimed {norm.sf(sigma) * len(gains):.1f}")


if __name__ == "__main__":
    surveys(Path(os.environ["BISQ_SHARED"]) / "data")
    unseen = compute_spectra(latin_hypercube(200, [0, 1]))
    basis_errors(unseen)
    noise_free(unseen[100:124])
    false_detections(unseen)
