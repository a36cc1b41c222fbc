"""Fits of a cosmology: pulls on noise-free mocks, the emulator's own error, and Boltzmann codes.

OMP_NUM_THREADS=1 python benchmarks/cosmology.py [pulls | emulator | camb | classy] [before]
"""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from cobaya import get_model
from common import boss_cosmology
from scipy.stats import qmc
from unusual import BOSS_VOLUME

from cobaya_bisq import Basis, Result, fit
from cobaya_bisq.checks import PROBLEMS
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.physics.alignment import Alignment
from cobaya_bisq.physics.background import FIDUCIALS, NEUTRINO, PHOTONS, Background, Fiducial
from cobaya_bisq.physics.spectrum import Spectrum, fiducial_spectrum
from cobaya_bisq.training.cosmology import FIDUCIAL
from cobaya_bisq.training.ground_truth import compute_spectra

RANGES = {"Omega_m": (0.25, 0.38), "h": (0.62, 0.76), "omega_b": (0.02, 0.025), "n_s": (0.9, 1.03)}
JUDGED = ("Omega_m", "h")


def unseen(count: int = 20) -> list[Spectrum]:
    points = qmc.scale(
        qmc.LatinHypercube(4, seed=14).random(count), *np.transpose([*RANGES.values()])
    )
    return compute_spectra([dict(zip(RANGES, row.tolist(), strict=True)) for row in points])


def fitted(spectrum: Spectrum, reconstruction: str, is_known: bool = True) -> Result:
    """One bin at ten times BOSS's volume, in BOSS's coordinates. ω_b and n_s may be known."""
    truth, z = spectrum.parameters, 0.6
    radiation = PHOTONS * (1 + NEUTRINO * truth["N_eff"])
    true = Background(truth["Omega_m"], truth["h"], omega_r=radiation).distances(z)
    across, along, mean = np.divide(true, Fiducial.parse(FIDUCIALS["boss"]).distances(z))
    survey = Survey(
        volume=10 * BOSS_VOLUME,
        noise=False,
        s_range=(50, 150),
        reconstruction=reconstruction,
        q=mean * FIDUCIAL["h"],
        alpha_ap=along / across,
    )
    widths = {"omega_b": 0.00055, "n_s": 0.03}
    params = {
        n: truth[n] if is_known else {"prior": {"dist": "norm", "loc": truth[n], "scale": width}}
        for n, width in widths.items()
    }
    return fit(
        data=make_mock(survey, spectrum).measurement,
        spectrum="emulator",
        reconstruction=reconstruction,
        fiducial="boss",
        z_eff=z,
        params=params | {"m_nu": 0},
        allow=PROBLEMS,
    )


def pulls() -> None:
    for reconstruction in ("none", "recsym"):
        for is_known in (True, False):
            found = []
            for spectrum in unseen():
                own = fitted(spectrum, reconstruction, is_known).cosmology.constraints
                found.append(
                    [(own[n].median - spectrum.parameters[n]) / own[n].width for n in JUDGED]
                )
            show(f"{reconstruction}, ω_b and n_s {'known' if is_known else 'free'}", found)


def emulator() -> None:
    """The shift of each parameter between CLASS's spectrum and the emulator's own, as mocks."""
    basis, found = Basis.load("default"), []
    for spectrum in unseen():
        exact, emulated = (fitted(own, "none") for own in (spectrum, as_emulated(spectrum, basis)))
        first, second = (
            {**r.cosmology.constraints, **r.summaries[""].constraints} for r in (exact, emulated)
        )
        shifts = {n: abs(second[n].mean - own.mean) / own.std for n, own in first.items()}
        found.append([*(shifts[name] for name in JUDGED), max(shifts.values())])
    show("emulator less CLASS; the last is the worst of any parameter", found)


def as_emulated(spectrum: Spectrum, basis: Basis) -> Spectrum:
    """CLASS's spectrum plus the emulator's error in the weights, at the emulator's r_drag."""
    weights, r_drag = basis.emulator(spectrum.parameters)
    alignment = Alignment(basis, fiducial_spectrum())
    height = alignment.height(alignment.aligned([spectrum], alignment.r))[0]
    r = np.arange(0.125, 300, 0.25)
    functions = np.zeros((len(weights), len(r)))
    functions[:-3, r >= 10], functions[-3:, r < 10] = basis(r[r >= 10]), basis.inner(r[r < 10])
    exact = alignment.aligned([spectrum], r)[0]
    error = height * weights @ functions - np.where(
        r < 10, height * alignment.weights([spectrum])[0] @ functions, exact
    )
    error *= 0.5 - 0.5 * np.tanh((r - 260) / 10)
    stretch, k = spectrum.r_drag / fiducial_spectrum().r_drag, spectrum.computed_k
    transform = np.sinc(np.outer(k * stretch, r) / np.pi) @ (np.pi * r**2 * error) * stretch**3
    power = spectrum.computed_power + transform * np.exp(-((k / 0.7) ** 4)) * (k > 1e-3)
    moved = r_drag * FIDUCIAL["h"] / spectrum.r_drag
    return replace(
        spectrum, r_drag=spectrum.r_drag * moved, computed_k=k / moved, computed_power=power
    )


def against(code: str, when: str = "after") -> None:
    """Two BOSS bins: the emulator's posterior, reweighted to the Boltzmann code's likelihood."""
    info = boss_cosmology(is_reconstructed=when == "after")
    emulated = fit(info, params={"m_nu": 0})
    names = ["Omega_m", "h", "omega_b", *["n_s"] * (when != "after")]
    params: dict[str, Any] = {name: emulated.configuration.params[name] for name in names}
    settings: dict[str, Any] = {"N_ncdm": 0}
    if code == "camb":
        settings = {"num_massive_neutrinos": 0, "nnu": 3.044}
        params = {name: own | {"drop": True} for name, own in params.items()} | {
            "H0": "lambda h: 100 * h",
            "ombh2": "lambda omega_b: omega_b",
            "omch2": "lambda Omega_m, h, omega_b: Omega_m * h**2 - omega_b",
            "mnu": 0,
            **({"ns": "lambda n_s: n_s"} if "n_s" in names else {}),
        }
    theories = {name: own | {"spectrum": "boltzmann"} for name, own in info["theory"].items()}
    theories[code] = {"path": "global", "extra_args": settings}
    model, rows = (
        get_model(info | {"theory": theories, "params": params}),
        pd.DataFrame(emulated.draws(200)),
    )
    exact = [model.loglike(dict(row))[0] for _, row in rows[model.prior.params].iterrows()]
    weights = np.exp(exact + rows["chi2"] / 2)
    for name in names:
        shift = (np.average(rows[name], weights=weights) - rows[name].mean()) / rows[name].std()
        ratio = np.sqrt(np.cov(rows[name], aweights=weights) / rows[name].var())
        print(f"{code}, {when}: {name} moves by {shift:+.3f}σ, and its error by {ratio - 1:+.1%}")


def show(title: str, found: list[list[float]]) -> None:
    means, worst = np.mean(found, axis=0), np.abs(found).max(axis=0)
    print(f"{title}: mean {means.round(3)}, worst {worst.round(3)} in σ of {JUDGED}", flush=True)


if __name__ == "__main__":
    task, *rest = sys.argv[1:] or ["pulls"]
    {"pulls": pulls, "emulator": emulator}.get(task, lambda: against(task, *rest))()
