"""The importance sampler against long Markov chains, and its evidence against nautilus.

The chains take an hour, and are kept in FOLDER. nautilus is used if it is installed.

    OMP_NUM_THREADS=1 python benchmarks/agreement.py FOLDER [NAME ...]
"""

import importlib.util
import math
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cobaya import run
from common import posteriors
from scipy.special import ndtri

from cobaya_bisq import Result, fit

ROWS = 150_000  # for every 12 parameters, and for fewer


def long_chain(info: dict[str, Any], path: Path, count: int) -> pd.DataFrame:
    if not path.is_file():
        mcmc = {"seed": 1, "Rminus1_stop": 0, "max_samples": count, "learn_every": "1000d"}
        run(info | {"sampler": {"mcmc": mcmc}}, no_mpi=True)[1].collection.data.to_pickle(path)
    return pd.read_pickle(path).iloc[count // 50 :]


def medians_and_widths(rows: pd.DataFrame, names: list[str]) -> np.ndarray:
    """A width is half of the 68% interval."""
    low, median, high = np.quantile(
        rows[names], [0.1587, 0.5, 0.8413], axis=0, weights=rows["weight"], method="inverted_cdf"
    )
    return np.array([median, (high - low) / 2])


def nautilus_evidence(result: Result) -> float:
    from nautilus import Sampler

    posterior = result.configuration.posterior

    def log_likelihood(cube: np.ndarray) -> np.ndarray:
        return posterior.log_likelihood(**posterior.priors.quantiles(ndtri(cube)))

    sampler = Sampler(np.asarray, log_likelihood, len(posterior.priors), vectorized=True, seed=0)
    sampler.run(n_eff=10_000, discard_exploration=True)
    return sampler.log_z


def main(folder: Path, chosen: list[str]) -> None:
    folder.mkdir(exist_ok=True)
    print(
        f"{'of five seeds':32}{'median/σ':>9}{'mean':>11}{'width':>7}{'ln Z':>9}{'off by':>8}"
        f"{'common scale':>14}{'width':>7}"
    )
    for name, info in posteriors().items():
        if chosen and name not in chosen:
            continue
        results = [fit(info, seed=seed) for seed in range(5)]
        configuration = results[0].configuration
        names = [*configuration.posterior.priors.sampled]
        count = ROWS * math.ceil(len(names) / 12)
        chain = long_chain(info, folder / (re.sub(r"\W+", "_", name) + ".pkl"), count)
        names += [tracer.name("r_lp") for tracer in configuration.tracers]
        for base in ("r_d", "r_lp"):  # the common scale
            for rows in (chain, *(result.rows for result in results)):
                rows[f"mean {base}"] = rows[[t.name(base) for t in configuration.tracers]].mean(
                    axis=1
                )
        names += ["mean r_d", "mean r_lp"]
        median, width = medians_and_widths(chain, names)
        found = np.array([medians_and_widths(result.rows, names) for result in results])
        shift, change = (found[:, 0] - median) / width, np.abs(found[:, 1] / width - 1)
        evidences, off_by = np.array([result.log_evidence for result in results]), np.nan
        if importlib.util.find_spec("nautilus") and len(configuration.tracers) == 1:
            off_by = np.abs(evidences - nautilus_evidence(results[0])).max()
        print(
            f"{name:32}{np.abs(shift).max():9.3f}{np.abs(shift.mean(axis=0)).max():11.3f}"
            f"{change.max():7.1%}{evidences.mean():9.3f}{off_by:8.3f}"
            f"{np.abs(shift[:, -2:]).max():14.3f}{change[:, -2:].max():7.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
