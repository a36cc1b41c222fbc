"""What blinding does to a fit beside its shift: the rms over many keys.

OMP_NUM_THREADS=1 python benchmarks/blinding.py [KEYS [START OF A NAME]]
"""

import sys
import tempfile
from typing import Any

import numpy as np
from common import boss, eboss, mock_survey

from cobaya_bisq import Result, blind, fit, unblind
from cobaya_bisq.checks import PROBLEMS
from cobaya_bisq.parallel import parallel_map

CASES = {"BOSS ξ": boss, "eBOSS P(k)": lambda: eboss()["pk"], "four bins": lambda: mock_survey(4)}


def measured(result: Result) -> np.ndarray:
    """For each sample: α_iso and α_AP, their errors, and χ² twice."""
    rows = []
    for summary in result.summaries.values():
        found = [summary.constraints[name] for name in ("alpha_iso", "alpha_ap")]
        rows.append([[each.median, each.width, summary.goodness.chi2] for each in found])
    return np.moveaxis(rows, -1, 0)


def blinded(job: tuple[dict[str, Any], int]) -> tuple[np.ndarray, np.ndarray, bool]:
    info, key = job[0], f"the key number {job[1]}"
    with tempfile.TemporaryDirectory() as folder:
        result = fit(path := blind(info, key, folder), allow=PROBLEMS)
        return measured(result), np.array([*unblind(path, key)[1].values()]), bool(result.problems)


def main(count: str = "50", only: str = "") -> None:
    for name in [name for name in CASES if name.startswith(only)]:
        info = CASES[name]()
        median, error, chi2 = measured(fit(info, n_effective=20_000))
        found = [row for _, row in parallel_map(blinded, [(info, n) for n in range(int(count))])]
        fits, shifts, problems = map(np.array, zip(*found, strict=True))
        changes = {
            "shift/σ": (shifts - 1) * median / error,
            "miss/σ": (fits[:, 0] - shifts * median) / error,
            "errors": fits[:, 1] / error - 1,
            "χ²": fits[:, 2] - chi2,
        }
        figures = [
            f"{n} {np.sqrt(np.mean(x**2, axis=(0, 1))).round(3)}" for n, x in changes.items()
        ]
        print(
            f"{name}, α_iso and α_AP: {', '.join(figures)}; {problems.sum()} with a problem",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
