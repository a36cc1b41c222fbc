"""Whole chains on BOSS, to Cobaya's default R−1 < 0.01, set-up included.

OMP_NUM_THREADS=1 python benchmarks/sampling.py
"""

import time
from typing import Any

from cobaya import run
from common import BOSS_BINS, boss, floor

SEEDS = (1, 2, 3)


def three_bins() -> dict[str, Any]:
    info: dict[str, Any] = {"theory": {}, "likelihood": {}, "debug": 40}
    for prefix in BOSS_BINS:
        for kind in ("theory", "likelihood"):
            ((name, options),) = boss(prefix)[kind].items()
            info[kind][f"{prefix}_{kind}"] = options | {"class": name, "prefix": prefix}
    return info


def measure(name: str, info: dict[str, Any], column: str, seed: int) -> None:
    start = time.process_time()
    sampler = run(info | {"sampler": {"mcmc": {"seed": seed}}}, no_mpi=True)[1]
    seconds = time.process_time() - start
    samples = sampler.samples(to_getdist=True)
    effective = samples.getEffectiveSamples(samples.index[column])
    print(
        f"{name:14}{seed:5}{seconds:8.1f}{seconds / sampler.n_steps_raw * 1e6:9.0f}"
        f"{effective / seconds:7.0f}{seconds / effective / floor():12.0f}",
        flush=True,
    )


def main() -> None:
    print(f"{'':14}{'seed':>5}{'CPU s':>8}{'µs/step':>9}{'ESS/s':>7}{'floors/ESS':>12}")
    for weights in ("marginalised", "sampled"):
        for seed in SEEDS:
            measure(weights, boss(weights=weights), "r_lp", seed)
    measure("three bins", three_bins(), "boss_dr12_z061_r_lp", SEEDS[0])


if __name__ == "__main__":
    main()
