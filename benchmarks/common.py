"""The floor, and the fits that the benchmarks share."""

import os
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from cobaya import Likelihood, Theory, get_model
from cobaya.model import Model

LIKELIHOOD = "cobaya_bisq.XiLikelihood"
BOSS_BINS = {"boss_dr12_z038": 0.38, "boss_dr12_z051": 0.51, "boss_dr12_z061": 0.61}

# Roughly DESI's final data: the redshift, the volume in (Gpc/h)³, the bias and the density.
SURVEY_BINS = [
    (0.3, 1.7, 1.5, 1e-3),
    (0.51, 2.7, 2.0, 5e-4),
    (0.71, 4.3, 2.1, 5e-4),
    (0.93, 8, 1.9, 7e-4),
    (1.32, 15, 1.5, 3e-4),
    (1.49, 25, 2.3, 3e-5),
    (1.1, 7, 1.4, 5e-4),
]


class IdleTheory(Theory):
    params = {name: {"prior": [0, 1]} for name in "abcdef"}  # noqa: RUF012

    def get_nothing(self) -> None:
        return None


class IdleLikelihood(Likelihood):
    def get_requirements(self) -> list[str]:
        return ["nothing"]

    def logp(self, **_: float) -> float:
        return 0.0


def seconds_per_call(function: Callable[[Any], Any], points: Sequence[Any], rounds: int) -> float:
    """The median over rounds of the mean CPU time at distinct points."""
    times = []
    for _ in range(rounds):
        start = time.process_time()
        for point in points:
            function(point)
        times.append((time.process_time() - start) / len(points))
    return float(np.median(times))


@cache
def _idle_model() -> Model:
    info = {"theory": {"t": IdleTheory}, "likelihood": {"l": IdleLikelihood}, "debug": 40}
    return get_model(info)


def floor(rounds: int = 30) -> float:
    """Seconds for `model.logposterior` with six flat priors and components that do nothing."""
    points = list(np.random.default_rng(0).random((200, 6)))
    return seconds_per_call(_idle_model().logposterior, points, rounds)


def floors_per_call(function: Callable[[Any], Any], points: Sequence[Any]) -> float:
    """Each round is set against a floor of its own, since a machine's speed drifts."""
    return float(np.median([seconds_per_call(function, points, 1) / floor(3) for _ in range(25)]))


def fit_of(likelihood: dict[str, Any], z_eff: float = 0.61, **theory: Any) -> dict[str, Any]:
    """A fit after RecIso with every derived parameter."""
    theory = {"weights": "marginalised", "reconstruction": "reciso", "smoothing": 15} | theory
    return {
        "theory": {"cobaya_bisq.BasisTheory": theory | {"fiducial": "boss", "z_eff": z_eff}},
        "likelihood": {LIKELIHOOD: likelihood},
        "debug": 40,
    }


def boss(name: str = "boss_dr12_z061", reduce: Any = None, **theory: Any) -> dict[str, Any]:
    """Needs the data sets that `cobaya-install yaml_examples/boss_dr12.yaml` fetches."""
    likelihood = {"dataset": name, "s_range": [50, 150], "reduce": reduce}
    return fit_of(likelihood, BOSS_BINS[name], **theory)


def boss_bins(count: int = 3, shared_shape: bool = False) -> dict[str, Any]:
    """The BOSS bins in one run. Beyond three, they repeat."""
    names = {f"z{n}": list(BOSS_BINS)[n % 3] for n in range(count)}
    samples = {prefix: {"z_eff": BOSS_BINS[name]} for prefix, name in names.items()}
    likelihoods = {
        prefix: {"class": LIKELIHOOD, "prefix": prefix} | boss(name)["likelihood"][LIKELIHOOD]
        for prefix, name in names.items()
    }
    return boss(samples=samples, shared_shape=shared_shape) | {"likelihood": likelihoods}


def mock_survey(count: int = 7, has_feature: bool = False, **theory: Any) -> dict[str, Any]:
    """Noisy mocks after RecSym with one shape. Beyond seven, the bins repeat at other redshifts."""
    from cobaya_bisq.mocks.survey import Survey, make_mock
    from cobaya_bisq.physics.spectrum import fiducial_spectrum

    spectrum, k = fiducial_spectrum(), np.geomspace(1e-4, 10, 6000)
    power = spectrum.power_at(k) * (1 + 0.02 * has_feature * np.sin(75 * k + 4) * np.exp(-(k**2)))
    spectrum, samples = replace(spectrum, computed_k=k, computed_power=power), {}
    for n in range(count):
        z, volume, bias, density = SURVEY_BINS[n % 7]
        settings = {"z": z + 0.03 * (n // 7), "volume": volume, "bias": bias, "density": density}
        mock = make_mock(
            Survey(reconstruction="recsym", s_range=(50, 150), seed=n, **settings), spectrum
        )
        samples[f"z{n}"] = {"data": mock.measurement, "z_eff": settings["z"]}
    usual = {"weights": "marginalised", "reconstruction": "recsym", "fiducial": "desi"}
    return {
        "theory": {"cobaya_bisq.BasisTheory": usual | theory},
        "likelihood": {LIKELIHOOD: {"samples": samples}},
        "debug": 40,
    }


def mocks_like(info: dict[str, Any], count: int) -> np.ndarray:
    """The mean shape at the best fit of one data set, with noise from its covariance: one a row."""
    from cobaya_bisq.spec import resolve

    posterior = resolve(info).posterior
    ((name, observation),), (term,) = posterior.observations.items(), posterior.terms
    best = posterior.best_fit
    signal = term.prediction(name, best, term.coefficients(best, np.eye(term.n_modes + 1)[-1]))
    noise = np.random.default_rng(0).standard_normal((count, len(signal)))
    return signal + noise @ np.linalg.cholesky(observation.covariance).T


def boss_cosmology(is_reconstructed: bool = True) -> dict[str, Any]:
    """The two independent BOSS bins under the emulator."""
    bins = {"low": "038", "high": "061"}
    samples = {prefix: {"z_eff": int(z) / 100, "fiducial": "boss"} for prefix, z in bins.items()}
    theory = {"spectrum": "emulator", "weights": "marginalised", "samples": samples}
    likelihoods = {}
    for prefix, z in bins.items():
        files: dict[str, Any] = {"dataset": f"boss_dr12_z{z}"}
        if not is_reconstructed:
            stem = f"{os.environ['BISQ_SHARED']}/data/boss_dr12_prerecon/*{z}*"
            files = {"data": f"{stem}.xis", "covariance": f"{stem}cov", "ells": [0, 2]}
            theory["reconstruction"] = "none"
        likelihoods[prefix] = {"class": LIKELIHOOD, "prefix": prefix, "s_range": [50, 150]} | files
    return {"theory": {"cobaya_bisq.BasisTheory": theory}, "likelihood": likelihoods, "debug": 40}


def nseries() -> dict[str, Any]:
    """The mean of the Nseries mocks before reconstruction, from $BISQ_SHARED/data."""
    folder = Path(os.environ["BISQ_SHARED"]) / "data" / "nseries"
    files = {"data": f"{folder}/*.mul", "covariance": f"{folder}/*.cov", "covariance_scale": 0.013}
    cuts = {"ells": [0, 2], "s_range": [50, 150]}
    return fit_of(files | cuts, 0.56, reconstruction="none", smoothing=None)


def eboss() -> dict[str, dict[str, Any]]:
    """The same galaxies in each observable, from the published files in $BISQ_SHARED/data."""
    folder = Path(os.environ["BISQ_SHARED"]) / "data" / "eboss_dr16_lrg_pk"
    files = {"data": f"{folder}/*postrecon*", "covariance": f"{folder}/ez*", "ells": [0, 2]}
    xi, pk = {"s_range": [50, 150]}, {"k_range": [0.02, 0.3], "window": f"{folder}/Window*"}
    kinds = {"xi": ("Xi", xi), "pk": ("Pk", pk), "both": ("Joint", xi | pk)}
    return {
        name: fit_of({}, 0.698) | {"likelihood": {f"cobaya_bisq.{kind}Likelihood": files | cuts}}
        for name, (kind, cuts) in kinds.items()
    }


def posteriors() -> dict[str, dict[str, Any]]:
    """Fits whose posteriors differ in kind."""
    on_boss = boss()["likelihood"][LIKELIHOOD]
    return {
        "BOSS z = 0.61": boss(),
        "BOSS z = 0.38": boss("boss_dr12_z038"),
        "BOSS, 10 times the covariance": fit_of(on_boss | {"covariance_scale": 10}),
        "BOSS monopole": fit_of(on_boss | {"ells": [0]}, model="isotropic"),
        "Nseries": nseries(),
        "three bins, shared shape": boss_bins(shared_shape=True),
        "survey of seven bins": mock_survey(),
    }
