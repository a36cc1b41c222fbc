"""The four panels of `bisq validate`."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cobaya_bisq.training.validation import TESTS, Validation


def draw(validation: Validation) -> Figure:
    """Draw the functions, the residuals, the errors of the scales, and accuracy against size."""
    figure = Figure(figsize=(12, 9), layout="constrained")
    panels = (_functions, _residuals, _scales, _sizes)
    for panel, axes in zip(panels, figure.subplots(2, 2).flat, strict=True):
        panel(axes, validation)
    return figure


def _functions(axes: Axes, validation: Validation) -> None:
    basis = validation.basis
    colours = colormaps["viridis"](np.linspace(0, 0.95, basis.size))
    for function, colour in zip(basis.functions, colours, strict=True):
        axes.plot(basis.r, function / np.abs(function).max(), color=colour, lw=1)
    axes.set(xlabel="$r$ [Mpc/$h$]", ylabel=r"$b_i(r)\,/\,\max|b_i|$")
    axes.set_title(f"The {basis.size} functions, from dark to light")


def _residuals(axes: Axes, validation: Validation) -> None:
    tests = {
        name: test for name, test in validation.tests.items() if name in (*TESTS, validation.main)
    }
    reach = 5 * max(1e-15, *(test.sigma for test in tests.values()))
    edges = np.linspace(-reach, reach, 101)
    for name, test in tests.items():
        share = np.histogram(test.residuals, edges)[0] / len(test.residuals)
        axes.stairs(share, 100 * edges, label=f"{name}: σ = {100 * test.sigma:.3g}%")
    axes.set(xlabel=r"$\hat\xi/\xi - 1$ [%]", ylabel="share of points", title="Residuals")
    axes.legend()


def _scales(axes: Axes, validation: Validation) -> None:
    name = validation.main if validation.main in validation.tests else "elementary"
    for scale, errors in validation.tests[name].scales.items():
        sizes = np.sort(np.abs(errors[np.isfinite(errors)]))
        if sizes.any():
            share = np.arange(1, len(sizes) + 1) / len(errors)
            axes.semilogx(100 * sizes, share, drawstyle="steps-post", label=scale.replace("_", " "))
            axes.legend()
    axes.axhline(0.68, color="grey", ls=":")
    axes.set(xlabel="error [%]", ylabel="share with a smaller error", ylim=(0, 1.02))
    axes.set_title(f"BAO scales, {name} sample")


def _sizes(axes: Axes, validation: Validation) -> None:
    for name, sigmas in validation.by_size.items():
        axes.semilogy(list(sigmas), 100 * np.array(list(sigmas.values())), "o-", ms=4, label=name)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="number of functions", ylabel="σ [%]")
    axes.set_title(f"Accuracy against size, {validation.main} sample")
    axes.legend()
