"""A mock survey of seven bins with one shape: its pulls, its coverage and its export.

OMP_NUM_THREADS=1 python benchmarks/survey.py pulls | coverage [SURVEYS] | export [SURVEYS] | public
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import SURVEY_BINS
from scipy.optimize import least_squares
from unusual import IN_BANK, IN_NO_BANK, LIKE_THE_BAO, of_usual_height

from cobaya_bisq import Basis, Result, fit
from cobaya_bisq.analysis.export import export
from cobaya_bisq.analysis.moments import Exported, Moments
from cobaya_bisq.checks import PROBLEMS
from cobaya_bisq.mocks.survey import Survey, make_mock
from cobaya_bisq.model.parameters import FEATURE_PRIOR
from cobaya_bisq.parallel import parallel_map
from cobaya_bisq.physics.background import FIDUCIALS, Background, Fiducial
from cobaya_bisq.physics.spectrum import Spectrum, fiducial_spectrum
from cobaya_bisq.training.ground_truth import compute_spectra
from cobaya_bisq.training.sampling import like_the_prior

FIDUCIAL = Fiducial(**FIDUCIALS["desi"])
USUAL = {"reconstruction": "recsym", "fiducial": "desi"}
MODELS = {"one shape": {}, "template": {"weight_prior": 0}, "separate": {"shared_shape": False}}
TRUTH = {"Omega_m": FIDUCIAL.Omega_m, "h_rdrag": FIDUCIAL.h * FIDUCIAL.r_drag, "w0": -1, "wa": 0}


def samples_of(
    spectrum: Spectrum, truth: dict[str, float] = TRUTH, seed: int | None = None
) -> dict[str, Any]:
    """With this shape, in a universe with this Ω_m and h r_d. Without a seed there is no noise."""
    universe, samples = Background(truth["Omega_m"], 1.0), {}
    for n, (z, volume, bias, density) in enumerate(SURVEY_BINS):
        d_m, d_h, d_v = np.array(universe.distances(z)) / FIDUCIAL.distances(z)
        settings = {"z": z, "volume": volume, "bias": bias, "density": density}
        settings |= {"q": d_v * spectrum.r_drag / truth["h_rdrag"], "alpha_ap": d_h / d_m}
        settings |= {"noise": False} if seed is None else {"seed": 100 * seed + n}
        survey = Survey(reconstruction="recsym", s_range=(50, 150), **settings)
        mock = make_mock(survey, of_usual_height(spectrum))
        samples[f"z{n}"] = {"data": mock.measurement, "z_eff": z}
    return samples


def from_distances(result: Result, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The best fit of the first parameters of TRUTH to a result's distances, and its errors."""
    moments = Moments.of([Exported(result, tracer) for tracer in result.configuration.tracers])
    whitening = np.linalg.inv(np.linalg.cholesky(moments.covariance))

    def residuals(values: np.ndarray) -> np.ndarray:
        matter, ruler, *dark_energy = values
        universe = Background(matter, 1.0, *dark_energy)
        lengths = [getattr(universe.distances(z), f"D_{n[1]}") for z, n in moments.quantities]
        return whitening @ (np.array(lengths) / ruler - moments.means)

    best = least_squares(residuals, truth := [*TRUTH.values()][:count], x_scale="jac").x
    slopes = least_squares(residuals, truth, max_nfev=1).jac
    return best, np.linalg.inv(slopes.T @ slopes).diagonal() ** 0.5


def pulls_of(job: tuple[Spectrum, int]) -> list[np.ndarray]:
    """For each model, the pulls and the errors: Ω_m and h r_d in ΛCDM, then all four in w0–wa."""
    spectrum, n_effective = job
    samples, rows = samples_of(spectrum), []
    for options in MODELS.values():
        result = fit(samples=samples, **USUAL, **options, n_effective=n_effective, allow=PROBLEMS)
        values, errors = np.hstack([from_distances(result, count) for count in (2, 4)])
        rows.append(
            np.array([(values - [*[*TRUTH.values()][:2], *TRUTH.values()]) / errors, errors])
        )
    return rows


def pulls() -> None:
    print(f"{'':24}{'ΛCDM: Ω_m':>10}{'h r_d':>8}{'w0–wa: Ω_m':>12}{'h r_d':>8}{'w0':>8}{'wa':>8}")
    form = "{:24}{:10.3g}{:8.3g}{:12.3g}{:8.3g}{:8.3g}{:8.3g}"
    for model, (_, errors) in zip(MODELS, pulls_of((fiducial_spectrum(), 50_000)), strict=True):
        print(form.format(f"errors, {model}", *errors), flush=True)
    groups = {"unusual": [*(IN_BANK | IN_NO_BANK).values()], "like the BAO": LIKE_THE_BAO}
    for group, physics in groups.items():
        jobs = [(spectrum, 2000) for spectrum in compute_spectra(physics)]
        found = np.array([rows for _, rows in parallel_map(pulls_of, jobs)])
        for model, worst in zip(MODELS, np.abs(found[:, :, 0]).max(axis=0), strict=True):
            print(form.format(f"{group}, {model}", *worst.round(2)), flush=True)


def covered(job: tuple[int, Spectrum]) -> list[float]:
    """Whether the 68% intervals hold Ω_m and h r_d, their pulls, whether it is withheld, and
    the p-value of one shape."""
    seed, spectrum = job
    rng = np.random.default_rng(seed)
    truth = {"Omega_m": rng.uniform(0.27, 0.35), "h_rdrag": rng.uniform(96, 103)}
    samples = samples_of(spectrum, truth, seed)
    result = fit(samples=samples, **USUAL, spectrum="emulator", n_effective=600, allow=PROBLEMS)
    found = [(result.cosmology.constraints[name], value) for name, value in truth.items()]
    return [
        *(each.lower_68 < value < each.upper_68 for each, value in found),
        *((each.median - value) / each.width for each, value in found),
        not all("NO DETECTION" in problem for problem in result.problems),
        result.shapes[""].agreement,
    ]


def spectra_of_the_prior(count: int) -> tuple[list[Spectrum], np.ndarray]:
    """Each is of a kind in the smooth block, times an oscillation of a kind in the block of
    features. Their amplitudes, which are given too, are drawn from the prior."""
    rng, physics = np.random.default_rng(0), like_the_prior(Basis.load("default"), count, 1)
    amplitudes = np.exp(rng.uniform(*np.log([FEATURE_PRIOR[end] for end in "ab"]), len(physics)))
    for number, amplitude in enumerate(amplitudes):
        kind, usual, ends = [("linear", 0.02, (40, 180)), ("log", 0.03, (3, 15))][number % 2]
        physics[number] = {**physics[number], "feature_damping": 1} | {
            f"{kind}_amplitude": usual * amplitude,
            f"{kind}_frequency": rng.uniform(*ends),
            f"{kind}_phase": rng.uniform(0, 2 * np.pi),
        }
    return compute_spectra(physics), amplitudes


def coverage(count: str = "300") -> None:
    spectra, amplitudes = spectra_of_the_prior(int(count))
    found = dict(parallel_map(covered, enumerate(spectra)))
    found = np.array([found[number] for number in range(len(spectra))])
    for name, rows in {"all": found, "features below 0.25": found[amplitudes < 0.25]}.items():
        print(
            f"{name}: {len(rows)} surveys. Ω_m and h r_d are covered in "
            f"{rows[:, :2].mean(axis=0).round(3)}, with mean pulls of "
            f"{rows[:, 2:4].mean(axis=0).round(2)}. {rows[:, 4].sum():.0f} are withheld, and "
            f"{np.mean(rows[:, 5] < 0.05):.1%} have p < 0.05 for one shape."
        )


def through_export(count: str = "4") -> None:
    """Seven fits apart and their export, against the direct fit. Odd seeds have a feature."""
    feature = compute_spectra([{"log_amplitude": 0.03, "log_frequency": 10, "log_phase": 1}])
    for seed in range(int(count)):
        samples = samples_of([fiducial_spectrum(), *feature][seed % 2], seed=seed)
        direct = fit(samples=samples, **USUAL, spectrum="emulator", n_effective=10_000)
        apart = [fit(**sample, **USUAL, name=name) for name, sample in samples.items()]
        with tempfile.TemporaryDirectory() as folder:
            start = time.process_time()
            block = export(apart, Path(folder) / "survey").likelihood
            seconds = time.process_time() - start
            exported = fit({"likelihood": block}, n_effective=30_000)
        for name in ("Omega_m", "h_rdrag"):
            ours, theirs = (result.cosmology.constraints[name] for result in (exported, direct))
            print(
                f"seed {seed}, {name}: {(ours.median - theirs.median) / theirs.width:+.3f}σ, width "
                f"{ours.width / theirs.width - 1:+.1%}; the export took {seconds:.1f} s"
            )


def public() -> None:
    """BOSS's two independent bins, eBOSS and DESI's LRG1, from $BISQ_SHARED/data."""
    folder = Path(os.environ["BISQ_SHARED"]) / "data"
    reciso = {"reconstruction": "reciso", "smoothing": 15, "fiducial": "boss", "n_mocks": 1000}
    files = {
        "boss_low": ("boss_dr12/*zbin1_corr*", "boss_dr12/*zbin1_cov*", 0.38),
        "desi": ("desi_dr1_lrg1/*xi0.txt", "desi_dr1_lrg1/*cov.txt", 0.51),
        "boss_high": ("boss_dr12/*zbin3_corr*", "boss_dr12/*zbin3_cov*", 0.61),
        "eboss": ("eboss_dr16_lrg/Data*", "eboss_dr16_lrg/Cov*", 0.698),
    }
    samples = {
        name: {"data": f"{folder}/{data}", "covariance": f"{folder}/{covariance}", "z_eff": z}
        | (USUAL if name == "desi" else reciso | {"ells": [0, 2]})
        for name, (data, covariance, z) in files.items()
    }
    for spectrum in ("free", "emulator"):
        print(fit(samples=samples, s_range=[50, 150], spectrum=spectrum, n_effective=10_000))


if __name__ == "__main__":
    tasks = {"pulls": pulls, "coverage": coverage, "export": through_export, "public": public}
    tasks[sys.argv[1]](*sys.argv[2:])
