"""DESI's baseline here and in desilike, on the same files: the results, and the cost of each.

It needs desilike, cosmoprimo, lsstypes, camb, jax, interpax, iminuit and emcee, and $BISQ_SHARED.
desilike gets its best case: its likelihood is compiled and batched over the walkers, the broadband
is marginalised exactly, and neither its set-up nor its burn-in is counted.

    OMP_NUM_THREADS=1 taskset -c 0 python benchmarks/against_desilike.py [START OF A NAME]
"""

import os
import sys
import time
from pathlib import Path
from typing import Any

import emcee
import jax
import numpy as np
from common import mocks_like
from cosmoprimo.fiducial import DESI
from desilike.likelihoods import ObservablesGaussianLikelihood
from desilike.observables import galaxy_clustering as observables
from desilike.profilers import MinuitProfiler
from desilike.theories import galaxy_clustering as theories

from cobaya_bisq import Measurement, fit, fit_mocks
from cobaya_bisq.spec import resolve

DATA = Path(os.environ["BISQ_SHARED"]) / "data"
Z, EFFECTIVE, WALKERS = 0.698, 3000, 32
XI = {"ells": [0, 2], "s_range": [50, 150]}
AFTER = {"reconstruction": "reciso", "smoothing": 15}
CASES: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "xi": (
        XI | {"data": f"{DATA}/eboss_dr16_lrg/Data*", "covariance": f"{DATA}/eboss_dr16_lrg/Cov*"},
        AFTER,
    ),
    "pk": (
        {"data": f"{DATA}/formats/lsstypes_spectrum_likelihood.h5", "k_range": [0.02, 0.3]},
        AFTER,
    ),
    "before reconstruction, xi": (
        XI | {"data": f"{DATA}/eboss_dr16_lrg/Corr*", "covariance": f"{DATA}/eboss_dr16_lrg/ez*"},
        {"reconstruction": "none"},
    ),
    "boss, xi": (
        XI
        | {"data": f"{DATA}/boss_dr12/*zbin2*pole*", "covariance": f"{DATA}/boss_dr12/*zbin2_cov*"},
        AFTER,
    ),
}


def their_likelihood(files: dict[str, Any], reconstruction: str, smoothing: float = 15) -> Any:
    """As DESI's pipeline sets it up for luminous red galaxies."""
    m = Measurement.read(**files)
    template = theories.BAOPowerSpectrumTemplate(
        z=Z, fiducial=DESI(engine="camb"), apmode="qisoqap"
    )
    settings = {"template": template, "smoothing_radius": smoothing}
    settings["mode"] = reconstruction.replace("none", "")
    given = {"data": np.array(m.values), "ells": m.ells, "covariance": np.array(m.covariance)}
    if m.observables == ["xi"]:
        theory = theories.DampedBAOWigglesTracerCorrelationFunctionMultipoles(
            broadband="pcs2", **settings
        )
        observable = observables.TracerCorrelationFunctionMultipolesObservable(
            s=m.s, sedges=np.unique(m.edges), wmatrix={"resolution": 5}, theory=theory, **given
        )
    else:
        theory = theories.DampedBAOWigglesTracerPowerSpectrumMultipoles(broadband="pcs", **settings)
        (window,) = m.windows.values()
        observable = observables.TracerPowerSpectrumMultipolesObservable(
            k=m.k,
            kedges=np.unique(m.edges),
            wmatrix=window.matrix,
            kin=np.unique(window.edges),
            ellsin=np.unique(window.ell).tolist(),
            theory=theory,
            **given,
        )
    across, along = (4.5, 9) if reconstruction == "none" else (3, 6)
    for name, mean, width in [("sigmaper", across, 1), ("sigmapar", along, 2), ("sigmas", 2, 2)]:
        prior = {"dist": "norm", "loc": mean, "scale": width, "limits": [0, 20]}
        theory.init.params[name].update(fixed=False, value=mean, prior=prior)
    for parameter in theory.init.params.select(basename="*l*_*", fixed=False):
        if parameter.basename[2] == "4":
            parameter.update(fixed=True)
        else:
            parameter.update(derived=".prec")
    likelihood = ObservablesGaussianLikelihood(observables=[observable])
    likelihood()
    return likelihood


def theirs(files: dict[str, Any], model: dict[str, Any]) -> tuple[np.ndarray, float, float]:
    """Draws of α_iso and α_AP, the CPU seconds for `EFFECTIVE` of them, and those of the set-up."""
    start = time.process_time()
    likelihood = their_likelihood(files, **model)
    varied = likelihood.varied_params
    names, limits = varied.names(), np.array([own.prior.limits for own in varied]).T
    batched = jax.jit(jax.vmap(lambda x: likelihood(dict(zip(names, x, strict=True)))))

    def log_posterior(x: np.ndarray) -> np.ndarray:
        inside = ((x > limits[0]) & (x < limits[1])).all(axis=1)
        return np.where(inside, batched(x.clip(*limits)), -np.inf)

    centre = np.array([2.0 if own.basename == "b1" else own.value for own in varied])
    first = centre * (1 + 0.01 * np.random.default_rng(0).standard_normal((WALKERS, len(names))))
    sampler = emcee.EnsembleSampler(WALKERS, len(names), log_posterior, vectorize=True)
    sampler.random_state = np.random.RandomState(0).get_state()
    state = sampler.run_mcmc(first, 1000)
    sampler.reset()
    set_up, start = time.process_time() - start, time.process_time()
    sampler.run_mcmc(state, 12_000)
    seconds = time.process_time() - start
    chain = sampler.get_chain()[..., [names.index("qiso"), names.index("qap")]]
    effective = chain[..., 0].size / emcee.autocorr.integrated_time(chain, quiet=True).max()
    return chain.reshape(-1, 2), seconds * EFFECTIVE / effective, set_up


def ours(files: dict[str, Any], model: dict[str, Any]) -> tuple[np.ndarray, float]:
    """The same, with reading and set-up counted."""
    baseline = {"desi_tracer": "LRG", "broadband": "desi", "weight_prior": 0}
    options = files | model | baseline | {"fiducial": "desi", "z_eff": Z}
    start = time.process_time()
    fit(**options, n_effective=EFFECTIVE)
    seconds = time.process_time() - start
    rows = fit(**options, n_effective=30_000).draws(100_000)
    return np.c_[rows["alpha_iso"], rows["alpha_ap"]], seconds


def on_mocks(count: int = 10) -> None:
    """1,000 mocks here, and the first few with desilike's minimiser, which gives no posterior."""
    files, model = CASES["boss, xi"]
    options = files | model | {"fiducial": "desi", "z_eff": Z}
    mocks = mocks_like(resolve(None, options).info, 1000)
    start = time.process_time()
    table = fit_mocks(**options, mocks=mocks).table
    seconds, likelihood = (
        (time.process_time() - start) / len(mocks),
        their_likelihood(files, **model),
    )
    best, times = [], []
    for values in mocks[: count + 1]:  # the first is not counted
        start = time.process_time()
        likelihood.observables[0].init.update(data=values)
        profiler = MinuitProfiler(likelihood, seed=0)
        best.append(float(profiler.maximize(niterations=1).bestfit["qiso"][0]))
        whole, start = time.process_time() - start, time.process_time()
        profiler.maximize(niterations=1)  # again, now that it is compiled for these data
        times.append([whole, time.process_time() - start])
    for name, other in zip(("in all", "once compiled"), np.median(times[1:], axis=0), strict=True):
        print(
            f"{1e3 * seconds:.1f} ms against {1e3 * other:.0f} {name}: {other / seconds:.0f} times"
        )
    offsets = (best - table["alpha_iso"][: len(best)]) / table["alpha_iso_error"][: len(best)]
    print(f"α_iso differs by {np.sqrt(np.mean(offsets**2)):.2f}σ rms")


def main(only: str = "") -> None:
    if "mocks".startswith(only):
        on_mocks()
    for name, (files, model) in CASES.items():
        if not name.startswith(only):
            continue
        (mine, seconds), (other, other_seconds, set_up) = ours(files, model), theirs(files, model)
        print(
            f"{name}: {seconds:.2f} s against {other_seconds:.1f} s, {other_seconds / seconds:.0f} "
            f"times less; desilike's set-up and burn-in take {set_up:.0f} s more"
        )
        for index, parameter in enumerate(["alpha_iso", "alpha_ap"]):
            (low, median, high), (their_low, their_median, their_high) = (
                np.quantile(draws[:, index], [0.1587, 0.5, 0.8413]) for draws in (mine, other)
            )
            width, their_width = (high - low) / 2, (their_high - their_low) / 2
            print(
                f"  {parameter:10}{median:.4f} ± {width:.4f} against {their_median:.4f} ± "
                f"{their_width:.4f}: {(median - their_median) / their_width:+.2f}σ, "
                f"{width / their_width - 1:+.1%}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
