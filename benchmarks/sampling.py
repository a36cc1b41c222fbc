"""Whole posteriors, with their set-up, each in a fresh process whose imports are not timed.

OMP_NUM_THREADS=1 python benchmarks/sampling.py [START OF A NAME]
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from cobaya import get_model, run
from common import boss, boss_bins, boss_cosmology, eboss, floor, mock_survey, posteriors

from cobaya_bisq import BasisTheory, ImportanceSampler, fit  # noqa: F401

SEEDS = range(5)


def with_fit(info: dict[str, Any], seed: int) -> float:
    result = fit(info, seed=seed)
    assert result.convergence.converged
    return result.n_effective


def with_cobaya(info: dict[str, Any], seed: int) -> float:
    """The chain's files included."""
    with tempfile.TemporaryDirectory() as folder:
        sampler = {"cobaya_bisq.ImportanceSampler": {"seed": seed}}
        done = run(info | {"sampler": sampler, "output": f"{folder}/fit"}, no_mpi=True)[1]
    return done.result.n_effective


def with_cobaya_in_memory(info: dict[str, Any], seed: int) -> float:
    sampler = {"cobaya_bisq.ImportanceSampler": {"seed": seed}}
    return run(info | {"sampler": sampler}, no_mpi=True)[1].result.n_effective


def with_mcmc(info: dict[str, Any], seed: int) -> float:
    """To Cobaya's default R−1 < 0.01. The size is that of the linear point."""
    done = run(info | {"sampler": {"mcmc": {"seed": seed}}}, no_mpi=True)[1]
    samples = done.samples(to_getdist=True)
    return samples.getEffectiveSamples(samples.index["r_lp"])


def set_up_only(info: dict[str, Any], _: int) -> float:
    get_model(info)
    return np.nan


def measure(way: Callable[..., float], info: dict[str, Any], seed: int) -> list[float]:
    before, start = floor(), time.process_time()
    effective = way(info, seed)
    seconds = time.process_time() - start
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return [seconds, seconds / effective / np.mean([before, floor()]), megabytes]


def main(only: str = "") -> None:
    cases = [(f"fit: {name}", with_fit, info, SEEDS) for name, info in posteriors().items()]
    cases += [
        ("fit: BOSS, no features", with_fit, boss(features=False), SEEDS),
        *((f"fit: eBOSS, {name}", with_fit, info, SEEDS) for name, info in eboss().items()),
        ("fit: three independent bins", with_fit, boss_bins(), SEEDS),
        ("fit: two bins to a cosmology", with_fit, boss_cosmology(), SEEDS),
        ("fit: two bins to a cosmology, full shape", with_fit, boss_cosmology(False), SEEDS),
        ("fit: survey to a cosmology", with_fit, mock_survey(spectrum="emulator"), SEEDS),
        ("fit: survey with a feature", with_fit, mock_survey(has_feature=True), SEEDS[:1]),
        ("fit: survey of twenty bins", with_fit, mock_survey(20), SEEDS[:1]),
        ("ImportanceSampler: BOSS", with_cobaya_in_memory, boss(), SEEDS),
        ("ImportanceSampler: BOSS, with files", with_cobaya, boss(), SEEDS),
        ("set-up: 30 bins, shared shape", set_up_only, boss_bins(30, True), SEEDS[:1]),
        ("mcmc: BOSS", with_mcmc, boss(), SEEDS[:1]),
        ("mcmc: BOSS, sampled weights", with_mcmc, boss(weights="sampled"), SEEDS[:1]),
    ]
    print(f"{'':38}{'CPU s':>7}{'worst':>7}{'floors/ESS':>12}{'worst':>7}{'peak MB':>9}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name, way, info, seeds in [case for case in cases if case[0].startswith(only)]:
            found = [pool.apply(measure, (way, info, seed)) for seed in seeds]
            median, worst = np.median(found, axis=0), np.max(found, axis=0)
            print(
                f"{name:38}{median[0]:7.2f}{worst[0]:7.2f}{median[1]:12.1f}{worst[1]:7.1f}"
                f"{worst[2]:9.0f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
