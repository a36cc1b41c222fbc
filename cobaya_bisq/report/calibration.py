"""The figure of `bisq calibrate`."""

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import norm

from cobaya_bisq.analysis.calibration import Calibration


def calibration_figure(calibration: Calibration) -> Figure:
    """The significances, then each parameter's pulls beside a unit normal."""
    count = 1 + len(calibration.names)
    columns = min(count, 4)
    rows = -(-count // columns)
    figure = Figure(figsize=(3.4 * columns, 3.1 * rows), layout="constrained")
    first, *others = (figure.add_subplot(rows, columns, n + 1) for n in range(count))
    significances = [s["detection"][1] for fit in calibration.fits for s in fit["samples"]]
    first.hist(significances, bins=20, color="0.6")
    first.axvline(calibration.threshold, color="k", linestyle="--")
    first.set(xlabel=r"significance of the feature [$\sigma$]", ylabel="mocks")
    for axes, name in zip(others, calibration.names, strict=True):
        pulls, statistics = calibration.pulls(name), calibration.statistics(name)
        reach = max(4, np.ceil(np.abs(pulls).max()))
        axes.hist(pulls, int(4 * reach), range=(-reach, reach), density=True, alpha=0.7)
        x = np.linspace(-reach, reach, 200)
        axes.plot(x, norm.pdf(x), "k")
        axes.set_xlabel(
            f"{name}: (fit − {'truth' if statistics.truth_is_known else 'mean'}) / error"
        )
        axes.set_title(
            f"pulls {statistics.pull_mean:+.2f} ± {statistics.pull_std:.2f}, "
            f"coverage {statistics.coverage_68:.0%} and {statistics.coverage_95:.0%}",
            fontsize=9,
        )
    return figure
