"""Spectra far from ΛCDM that are in no training bank, fitted with the default and with a template.

The first group is of kinds that the banks hold, at other values. The second is of kinds that they
do not. CLASS takes a few minutes.

    OMP_NUM_THREADS=1 python benchmarks/unusual.py [FOLDER FOR THE FIGURES]
"""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
from common import fit_of
from matplotlib.figure import Figure
from scipy.stats import norm

from cobaya_bisq import Basis, Result, fit
from cobaya_bisq.checks import PROBLEMS
from cobaya_bisq.checks.shape import ShapeTest
from cobaya_bisq.measurement import Points
from cobaya_bisq.mocks.survey import Mock, Survey, make_mock
from cobaya_bisq.observables import OBSERVABLES
from cobaya_bisq.physics.exact import Galaxies
from cobaya_bisq.physics.spectrum import Spectrum, fiducial_spectrum
from cobaya_bisq.spec import resolve
from cobaya_bisq.training.ground_truth import compute_spectra, latin_hypercube

BOSS_VOLUME = 2.5  # (Gpc/h)³, at which a mock has the errors of one BOSS bin
DAMPED = "exp(-0.5 * (2 * k) ** 2)"
IN_BANK: dict[str, dict[str, Any]] = {
    "N_eff = 2": {"N_eff": 2.0},
    "N_eff = 4.5": {"N_eff": 4.5, "h": 0.73},
    "half fluid": {"fluid_share": 0.5},
    "80% fluid, N_eff = 4": {"fluid_share": 0.8, "N_eff": 4.0},
    "low Ω_m": {"Omega_m": 0.25, "h": 0.64},
    "high Ω_m": {"Omega_m": 0.39, "h": 0.72},
    "more baryons": {"omega_b": 0.0262},
    "running +0.06": {"alpha_s": 0.06},
    "running −0.06": {"alpha_s": -0.06},
    "CDM isocurvature": {"f_iso": 1.0, "n_iso": 2.0},
    "step up": {"step": 0.25, "log10_k_step": -1.1, "step_power": 3},
    "step down": {"step": -0.2, "log10_k_step": -0.85, "step_power": 3},
    "scale-dependent growth": {"step": 0.3, "log10_k_step": -1.3},
    **{
        f"2% in k, ω = {frequency}": {
            "linear_amplitude": 0.02,
            "linear_frequency": frequency,
            "linear_phase": phase,
        }
        for frequency, phase in [(55, 1.0), (75, 4.0), (125, 2.5), (160, 0.0)]
    },
    **{
        f"3% in ln k, ω = {frequency}": {
            "log_amplitude": 0.03,
            "log_frequency": frequency,
            "log_phase": phase,
        }
        for frequency, phase in [(4, 0.5), (7, 3.0), (10, 5.0), (14, 1.5)]
    },
}
IN_NO_BANK: dict[str, dict[str, Any]] = {
    "dark acoustic oscillations": {
        "class.N_idr": 0.3,
        "class.f_idm": 0.03,
        "class.a_idm_dr": 3e3,
        "class.nindex_idm_dr": 4,
    },
    "dark matter dragged by radiation": {
        "class.N_idr": 0.4,
        "class.f_idm": 1,
        "class.Gamma_0_nadm": 2e-7,
    },
    "baryon isocurvature": {"class.ic": "ad,bi", "class.f_bi": 5, "class.n_bi": 1.5},
    "neutrino isocurvature": {"class.ic": "ad,nid", "class.f_nid": 0.5, "class.n_nid": 1},
    "correlated isocurvature": {
        "class.ic": "ad,cdi",
        "class.f_cdi": 0.6,
        "class.n_cdi": 1,
        "class.c_ad_cdi": -0.7,
    },
    "heavier electrons": {
        "class.varying_fundamental_constants": "instantaneous",
        "class.varying_me": 1.05,
    },
    "more helium": {"class.YHe": 0.35},
    "warmer CMB": {"class.T_cmb": 2.85},
    "viscous neutrinos": {"class.cvis2_ur": 0.1, "class.ceff2_ur": 0.3},
    "1 eV of neutrinos": {"m_nu": 1.0},
    "wave packet": {"factor": "1 + 0.04 * sin(65 * k) * exp(-0.5 * ((k - 0.12) / 0.04) ** 2)"},
    "chirp": {"factor": f"1 + 0.02 * sin(50 * sqrt(k)) * {DAMPED}"},
    "broken tilt": {"factor": "(1 + (k / 0.08) ** 4) ** 0.03"},
    "free streaming": {"factor": "0.7 + 0.3 / (1 + (k / 0.25) ** 2.24) ** 8.9"},
}
LIKE_THE_BAO = [
    {"linear_amplitude": 0.02, "linear_frequency": frequency, "linear_phase": phase}
    for frequency in (85, 95, 105)
    for phase in np.arange(4) * np.pi / 2
]


def of_usual_height(spectrum: Spectrum) -> Spectrum:
    """So that a mock's covariance and its signal's height stay those of the fiducial spectrum."""
    r = np.arange(50.0, 150)
    heights = [np.ptp(r**2 * s.xi(r * s.r_drag / 99)) for s in (fiducial_spectrum(), spectrum)]
    return replace(spectrum, computed_power=spectrum.computed_power * heights[0] / heights[1])


def mock_of(spectrum: Spectrum, volumes: float, **survey: Any) -> Mock:
    """By default without noise, and with the feature where the fiducial cosmology has it."""
    q = survey.pop("moved", 1) * spectrum.r_drag / fiducial_spectrum().r_drag
    survey = {"noise": False} | survey
    settings = Survey(volume=volumes * BOSS_VOLUME, q=q, s_range=(50, 150), **survey)
    return make_mock(settings, of_usual_height(spectrum))


def fitted(mock: Mock, **options: Any) -> Result:
    return fit(
        data=mock.measurement, reconstruction="reciso", smoothing=15, allow=PROBLEMS, **options
    )


def pulls(result: Result, mock: Mock) -> list[float]:
    found = result.summaries[""].constraints
    return [
        (found[name].median - mock.truth.get(name, np.nan)) / found[name].width
        for name in ("r_lp", "r_d")
    ]


def significance(spectrum: Spectrum, count: int = 15) -> float:
    """The shape test's median over noisy mocks at five times BOSS's volume, in σ."""
    mocks = [mock_of(spectrum, 5, noise=True, seed=seed) for seed in range(count)]
    inputs = [fit_of({"data": mock.measurement}) for mock in mocks]
    return norm.isf(np.median([ShapeTest(resolve(own)).p_value() for own in inputs]))


def basis_error(basis: Basis, spectrum: Spectrum) -> float:
    """On 30–200, after smearing by 3."""
    r = np.linspace(30, 200, 341)
    xi = OBSERVABLES["xi"].exact(
        spectrum, Galaxies(1, 0, 3, 3), Points.grid("xi", [0], np.c_[r, r])
    )
    return np.abs(r**2 * (basis.fit(r, xi) @ basis(r) - xi)).max() / np.abs(r**2 * xi).max()


def like_the_bao() -> None:
    """Oscillations in k at nearly the sound horizon's frequency, which no fit can tell from it."""
    mocks = [mock_of(spectrum, 5) for spectrum in compute_spectra(LIKE_THE_BAO)]
    for options in ({}, {"weight_prior": 0}):
        found = [pulls(fitted(mock, **options), mock) for mock in mocks]
        print("2% in k, ω = 85 to 105, worst:", np.nanmax(np.abs(found), axis=0).round(1), options)


def draw(names: list[str], found: np.ndarray, path: str) -> None:
    figure = Figure(figsize=(7.5, 7.5), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for column, (axes, label) in enumerate(zip(panels, ("linear point", "$r_d$"), strict=True)):
        axes.axvspan(-1, 1, color="0.9")
        axes.plot(found[:, 2 + column], names, "x", color="#D55E00", label="template")
        axes.plot(found[:, column], names, "o", color="#0072B2", label="default")
        axes.set_xlabel(f"{label}: (fit − truth) / σ")
    panels[0].invert_yaxis()
    panels[0].tick_params(labelsize=8)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False
    )
    figure.savefig(path, dpi=100)


def draw_summary(names: list[str], found: np.ndarray, path: str) -> None:
    figure = Figure(figsize=(8, 1.9), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    spread = np.linspace(-0.25, 0.25, len(found))
    for column, (axes, label) in enumerate(
        zip(panels, ("linear point", "sound horizon"), strict=True)
    ):
        axes.axvspan(-1, 1, color="0.9")
        axes.plot(found[:, 2 + column], 1 + spread, "o", ms=4, color="#D55E00")
        axes.plot(found[:, column], spread, "o", ms=4, color="#0072B2")
        axes.set(xlabel=f"{label}: (fit − truth) / σ", ylim=(-0.5, 1.5))
    panels[0].set_yticks([0, 1], ["free weights", "template"])
    figure.suptitle(f"{len(names)} unusual spectra, at five times BOSS's volume", size=10)
    figure.savefig(path, dpi=130)


def main(folder: str | None = None) -> None:
    cosmologies, basis = IN_BANK | IN_NO_BANK, Basis.load("default")
    print(f"{'at 5 times BOSS':34}  basis   r_lp   r_d    template       no dip  shape σ")
    found = []
    for name, spectrum in zip(cosmologies, compute_spectra(cosmologies.values()), strict=True):
        mock = mock_of(spectrum, 5)
        result = fitted(mock)
        found_at = significance(spectrum) if "% in" in name else np.nan
        found.append(pulls(result, mock) + pulls(fitted(mock, weight_prior=0), mock))
        print(
            f"{name:34}{basis_error(basis, spectrum):7.2%}"
            + "{:7.2f}{:6.2f}{:12.2f}{:6.2f}".format(*found[-1])
            + f"{result.summaries[''].without_feature:7.1%}{found_at:9.1f}"
        )
    print(
        f"{'worst':41}" + "{:7.2f}{:6.2f}{:12.2f}{:6.2f}".format(*np.nanmax(np.abs(found), axis=0))
    )
    if folder:
        draw(list(cosmologies), np.array(found), f"{folder}/unusual.png")
        draw_summary(list(cosmologies), np.array(found), f"{folder}/pulls.png")

    like_the_bao()
    usual = compute_spectra(latin_hypercube(1000, [0, 1])[:160])
    moves = np.tile(np.linspace(0.92, 1.08, 40), 4)
    mocks = [mock_of(s, 10, moved=moved) for s, moved in zip(usual, moves, strict=True)]
    own = np.array([pulls(fitted(mock, n_effective=600), mock)[0] for mock in mocks])
    print(f"ΛCDM-like at 10 times BOSS: r_lp pulls of {own.mean():.2f}, scatter {own.std():.2f}")
    for volumes in (1, 5, 50):
        mock = mock_of(fiducial_spectrum(), volumes)
        results = [fitted(mock, n_effective=20_000, **own) for own in ({}, {"weight_prior": 0})]
        widths = [result.summaries[""].constraints["r_lp"].width for result in results]
        print(
            f"σ(r_lp) at {volumes} times BOSS: {widths[0]:.3f}, and {widths[1]:.3f} for a template"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
