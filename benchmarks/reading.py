"""Time and memory to read a 1,500 × 1,500 covariance as a long list.

The baseline is numpy.loadtxt, which only parses the numbers; Measurement.read also places,
matches and checks them. Each read runs in a fresh process, imports included.

    python benchmarks/reading.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

BINS, ELLS = 500, (0, 2, 4)
OURS = "import cobaya_bisq, sys; cobaya_bisq.Measurement.read(sys.argv[1], sys.argv[2])"
BASELINE = "import numpy, sys; numpy.loadtxt(sys.argv[2])"
# The labels of a row and a column, and the format of every number but the entry's.
LAYOUTS = {
    "i j cov": ("{index}", "g"),
    "space ell s, twice, and cov": ("{space} {ell} {s}", "g"),
    "the same in numpy.savetxt's default format": ("{space} {ell} {s}", ".18e"),
}


def write_list(path: Path, s: np.ndarray, template: str, form: str) -> None:
    points = [(ell, centre) for ell in ELLS for centre in s]
    labels = [
        template.format(index=i, space=f"{1:{form}}", ell=f"{ell:{form}}", s=f"{centre:{form}}")
        for i, (ell, centre) in enumerate(points)
    ]
    sigma = np.array([np.sqrt(2 * ell + 1) * 0.1 / centre for ell, centre in points])
    with path.open("w") as stream:
        for i, label in enumerate(labels):
            row = sigma[i] * sigma * np.exp(-np.abs(np.arange(len(labels)) - i) / 50)
            entries = zip(labels, row.tolist(), strict=True)
            stream.writelines(f"{label} {other} {value:.18e}\n" for other, value in entries)


def measure(code: str, *paths: Path) -> tuple[float, float]:
    """Seconds, and peak memory in MB."""
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-c", code, *paths]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {code}")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    s = 0.4 * (np.arange(BINS) + 0.5)
    print("| Layout | File | Measurement.read | Peak memory | numpy.loadtxt | Ratio |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        data, covariance = Path(folder, "xi.txt"), Path(folder, "covariance.txt")
        poles = [40 / (s**2 + 20 + ell) for ell in ELLS]
        np.savetxt(data, np.column_stack([s, *poles]), header="s xi0 xi2 xi4")
        for name, layout in LAYOUTS.items():
            write_list(covariance, s, *layout)
            seconds, memory = measure(OURS, data, covariance)
            baseline, _ = measure(BASELINE, data, covariance)
            print(
                f"| {name} | {covariance.stat().st_size / 1e6:.0f} MB | {seconds:.1f} s "
                f"| {memory:.0f} MB | {baseline:.1f} s | {seconds / baseline:.1f} |"
            )


if __name__ == "__main__":
    main()
