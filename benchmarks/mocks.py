"""`fit_mocks` against single fits of the same mocks: the cost, and the agreement.

OMP_NUM_THREADS=1 python benchmarks/mocks.py speed | agreement
"""

import resource
import sys
import time
from dataclasses import replace
from typing import Any

import numpy as np
from common import LIKELIHOOD, boss, eboss, fit_of, mocks_like

from cobaya_bisq import Result, fit, fit_mocks
from cobaya_bisq.spec import resolve

SINGLES = 100
COMPARED = ("r_lp", "r_peak", "r_dip", "r_d", "alpha_ap", "DM_over_rd", "DH_over_rd")


def singles(info: dict[str, Any], mocks: np.ndarray, **options: Any) -> list[Result]:
    (source,) = resolve(info).sources.values()
    likelihood = {"n_mocks": source.observation.n_mocks}
    data = [replace(source.measurement, values=values) for values in mocks]
    return [fit(fit_of(likelihood | {"data": each}), **options) for each in data]


def seconds(work: Any, *arguments: Any, **options: Any) -> float:
    start = time.process_time()
    work(*arguments, **options)
    return time.process_time() - start


def speed() -> None:
    def report(name: str, taken: float) -> None:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
        print(f"{name:28}{taken:7.1f} CPU s, peak so far {peak:.0f} MB", flush=True)

    mocks, power = mocks_like(boss(), 10_000), eboss()["pk"]
    report("1,000 mocks of BOSS ξ", seconds(fit_mocks, boss(), mocks=mocks[:1000]))
    report("10,000 of them", seconds(fit_mocks, boss(), mocks=mocks))
    report("1,000 mocks of eBOSS P(k)", seconds(fit_mocks, power, mocks=mocks_like(power, 1000)))
    report(f"{SINGLES} single fits of BOSS ξ", seconds(singles, boss(), mocks[:SINGLES]))


def agreement() -> None:
    """The rms differences of the worst quantity, over mocks with and without a detection."""
    for volume in (1, 1 / 3, 10):
        info = fit_of(boss()["likelihood"][LIKELIHOOD] | {"covariance_scale": 1 / volume})
        campaign = fit_mocks(info, mocks=(mocks := mocks_like(info, 1000)))
        table, results = campaign.table[:SINGLES], singles(info, mocks[:SINGLES])
        shifts, changes = [], []
        for name in COMPARED:
            found = [result.constraint(name, *result.configuration.tracers) for result in results]
            median, width = np.transpose([[each.median, each.width] for each in found])
            shifts.append(np.sqrt(np.mean(((table[name] - median) / width) ** 2)))
            changes.append(np.sqrt(np.mean((table[f"{name}_error"] / width - 1) ** 2)))
        summaries = [result.summaries[""] for result in results]
        chi2 = np.abs(table["chi2"] - [summary.goodness.chi2 for summary in summaries])
        sigma = np.abs(table["significance"] - [s.detection.significance for s in summaries])
        same = table["problems"] == [" ".join(p.name for p in s.problems) for s in summaries]
        print(
            f"volume {volume:.2g}: medians {max(shifts):.3f}σ, errors {max(changes):.1%}; at worst "
            f"χ² {chi2.max():.2f} and the detection {sigma.max():.2f}σ; the same problems in "
            f"{same.sum()} of {SINGLES}. {campaign.method}",
            flush=True,
        )


if __name__ == "__main__":
    {"speed": speed, "agreement": agreement}[sys.argv[1]]()
