"""Fits of public data, and tests on 200 cosmologies that no basis was trained or tuned on.

The eBOSS and Nseries files are read from $BISQ_SHARED/data. CLASS takes a few minutes.

    OMP_NUM_THREADS=1 python benchmarks/accuracy.py
"""

import os
from pathlib import Path

import numpy as np
from common import BOSS_BINS, boss, fit_of, nseries
from scipy.optimize import brentq
from scipy.stats import norm

from cobaya_bisq import Basis, fit
from cobaya_bisq.checks.detection import Detector
from cobaya_bisq.mocks.ensemble import from_spectra
from cobaya_bisq.physics.spectrum import Spectrum
from cobaya_bisq.result.tables import as_text, columns_of
from cobaya_bisq.spec import resolve
from cobaya_bisq.training.ground_truth import compute_spectra, latin_hypercube


def surveys(data: Path) -> None:
    lrg = data / "eboss_dr16_lrg"
    eboss = {"data": f"{lrg}/Data*", "covariance": f"{lrg}/Covariance*", "n_mocks": 1000}
    runs = {name: boss(name) for name in BOSS_BINS}
    runs["eBOSS LRG"] = fit_of(eboss | {"ells": [0, 2], "s_range": [50, 150]}, 0.698)
    runs["Nseries"] = nseries()
    runs["Nseries, no shift"] = nseries() | {"params": {"mode_coupling": 0, "mode_coupling_ap": 0}}
    results = [fit(info, name=name, n_effective=20_000) for name, info in runs.items()]
    print(as_text(results, columns_of(results)))


def basis_errors(spectra: list[Spectrum]) -> None:
    for r in (np.linspace(10, 300, 581), np.linspace(30, 200, 341)):
        xi = np.array([spectrum.xi(r) for spectrum in spectra])
        for name in ("default", "lcdm"):
            basis = Basis.load(name)
            errors = np.abs(r**2 * (basis.fit(r, xi) @ basis(r) - xi)).max(axis=1)
            worst = (errors / (r**2 * xi).max(axis=1)).max()
            print(f"{name}: worst r²ξ on [{r[0]:g}, {r[-1]:g}] is {worst:.2%}")


def false_detections(spectra: list[Spectrum], repeats: int = 10) -> None:
    posterior = resolve(boss()).posterior
    detector = Detector(posterior, "")
    smooth = from_spectra(posterior, spectra * repeats, seed=0, wiggles=False)
    gains = detector.delta_chi2(np.array([own for mock in smooth for own in mock.values.values()]))
    for sigma in (2, 3):
        threshold = brentq(lambda gain, s=sigma: detector.significance(gain) - s, 1, 40, xtol=0.01)
        passed = np.sum(gains > threshold)
        print(f"{sigma}σ: {passed} of {len(gains)} pass; claimed {norm.sf(sigma) * len(gains):.1f}")


if __name__ == "__main__":
    surveys(Path(os.environ["BISQ_SHARED"]) / "data")
    unseen = compute_spectra(latin_hypercube(1000, [0, 1])[:200])
    basis_errors(unseen)
    false_detections(unseen)
