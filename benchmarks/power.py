"""Noise-free P(k) of cosmologies that are in no training bank, at ten times BOSS's volume.

OMP_NUM_THREADS=1 python benchmarks/power.py [COUNT]
"""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
from common import fit_of
from unusual import BOSS_VOLUME, IN_BANK, IN_NO_BANK

from cobaya_bisq import fit
from cobaya_bisq.checks import PROBLEMS
from cobaya_bisq.measurement import Statistic, WindowMultipoles
from cobaya_bisq.mocks.survey import Survey, galaxies_of, make_mock
from cobaya_bisq.observables import OBSERVABLES
from cobaya_bisq.physics.spectrum import Spectrum
from cobaya_bisq.training.ground_truth import compute_spectra, latin_hypercube

JUDGED = ("r_lp", "r_d", "alpha_ap")
S = np.arange(1.0, 3000, 2)
# About that of a survey a few hundred Mpc/h deep.
WINDOW = WindowMultipoles(
    S, np.array([0, 2, 4]), np.exp(-S / 450) * (S / 450) ** np.c_[0:3] * np.c_[[0.9, -0.9, 0.3]]
)
VARIANTS: dict[str, dict[str, Any]] = {
    "P(k) of a box": {"observable": "pk", "k_range": (0.02, 0.3)},
    "with a window": {"observable": "pk", "k_range": (0.02, 0.3)},
    "with Fingers of God": {"observable": "pk", "k_range": (0.02, 0.3), "sigma_s": 3},
    "ξ, for comparison": {"s_range": (50, 150)},
}


def pulls(spectrum: Spectrum, variant: str, seed: int) -> list[float]:
    moved, alpha_ap = np.random.default_rng(seed).uniform(0.95, 1.05, 2)
    q = spectrum.r_drag / (99 * moved)
    stretch = spectrum.r_drag / 99
    settings = {"volume": 10 * BOSS_VOLUME, "noise": False, "q": q, "alpha_ap": alpha_ap}
    smearing = {"sigma_perp": 3 * stretch, "sigma_par": 5 * stretch}
    survey = Survey(**settings, **smearing, **VARIANTS[variant])
    mock = make_mock(survey, spectrum)
    data = mock.measurement
    if variant == "with a window":
        values = OBSERVABLES["pk"].exact(
            spectrum, galaxies_of(survey, spectrum), data.points, WINDOW
        )
        windows = {Statistic("", "pk"): WINDOW}
        data = replace(data, values=values, covariance=0.81 * data.covariance, windows=windows)
    (theory,) = fit_of({})["theory"].values()
    found = fit(data=data, **theory, allow=PROBLEMS, n_effective=1500).summaries[""].constraints
    return [
        (found[name].median - mock.truth[name]) / found[name].width
        if name in found and name in mock.truth
        else np.nan
        for name in JUDGED
    ]


def main(count: str = "40") -> None:
    groups = {
        "ΛCDM-like": compute_spectra(latin_hypercube(1000, [0, 1])[: int(count)]),
        "far from ΛCDM": compute_spectra((IN_BANK | IN_NO_BANK).values()),
    }
    print(f"{'':36}" + "".join(f"{name + ': mean, rms, worst':>30}" for name in JUDGED))
    for group, spectra in groups.items():
        for variant in VARIANTS:
            found = np.array([pulls(own, variant, seed) for seed, own in enumerate(spectra)])
            figures = np.nanmean(found, 0), np.nanmean(found**2, 0) ** 0.5, np.nanmax(abs(found), 0)
            cells = "".join("{:+18.2f}{:6.2f}{:6.2f}".format(*own) for own in np.transpose(figures))
            print(f"{group + ', ' + variant:36}{cells}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
