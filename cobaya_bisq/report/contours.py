"""Contours and triangles of GetDist's densities."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cobaya_bisq.result.storage import quietly

if TYPE_CHECKING:
    from getdist import MCSamples

MOST_FILLED = 2  # more filled contours or bands than this would hide each other
_PANEL, _MARGIN = 1.45, 0.75  # inches
_BINS = 96  # of a 2-D density; finer ones look the same


class Cloud(NamedTuple):
    """Samples, and how to draw them."""

    samples: "MCSamples"
    colour: str
    label: str


def draw_contours(axes: Axes, clouds: Sequence[Cloud], x: str, y: str) -> None:
    """At 68% and 95%, of each cloud that has both parameters."""
    for samples, colour, _ in [cloud for cloud in clouds if {x, y} <= cloud.samples.index.keys()]:
        with quietly():
            density = samples.get2DDensityGridData(x, y, num_plot_contours=2, fine_bins_2D=_BINS)
        grid, levels = (density.x, density.y, density.P), sorted(density.contours[:2])
        if len(clouds) <= MOST_FILLED:
            axes.contourf(*grid, [*levels, 2], colors=[(colour, 0.25), (colour, 0.55)])
        axes.contour(*grid, levels, colors=[colour], linewidths=[0.6, 1.3])
    axes.set(xlim=_limits(clouds, x), ylim=_limits(clouds, y))


def legend_lines(clouds: Sequence[Cloud]) -> list[Line2D]:
    return [Line2D([], [], color=colour, label=label) for _, colour, label in clouds]


def triangle(clouds: Sequence[Cloud], names: Sequence[str]) -> Figure:
    """Of those `names` that any cloud has."""
    labels = {
        name: f"${samples.parLabel(name)}$"
        for name in names
        for samples, *_ in clouds
        if name in samples.index
    }
    count = len(labels)
    side = max(_PANEL * count, 3) + _MARGIN + 0.1
    # The legend needs an empty corner, which one or two panels do not leave.
    width = side + 2.2 * (count < 3)
    figure = Figure(figsize=(width, side))
    edges = {"left": _MARGIN / width, "right": (side - 0.1) / width}
    edges |= {"bottom": _MARGIN / side, "top": 1 - 0.1 / side}
    grid = figure.add_gridspec(count, count, wspace=0.1, hspace=0.1, **edges)
    for row, y in enumerate(labels):
        for column, x in enumerate([*labels][: row + 1]):
            axes = figure.add_subplot(grid[row, column])
            axes.locator_params(nbins=4, steps=[1, 2, 5, 10])
            axes.tick_params(direction="in", labelsize=8)
            if x == y:
                _draw_marginals(axes, clouds, x)
            else:
                draw_contours(axes, clouds, x, y)
            if row == count - 1:
                axes.set_xlabel(labels[x])
            if column == 0 and row:
                axes.set_ylabel(labels[y])
            axes.tick_params(labelbottom=row == count - 1, labelleft=column == 0)
    figure.legend(handles=legend_lines(clouds), frameon=False, loc="upper right")
    return figure


def _draw_marginals(axes: Axes, clouds: Sequence[Cloud], name: str) -> None:
    for samples, colour, _ in [cloud for cloud in clouds if name in cloud.samples.index]:
        with quietly():
            density = samples.get1DDensity(name)
        axes.plot(density.x, density.P / density.P.max(), color=colour)
    axes.set(xlim=_limits(clouds, name), ylim=(0, 1.08), yticks=[])


def _limits(clouds: Sequence[Cloud], name: str) -> tuple[float, float]:
    """A little beyond 99% of each cloud, so that a far tail does not shrink its body."""
    ends = []
    for samples in [cloud.samples for cloud in clouds if name in cloud.samples.index]:
        low, high = samples.twoTailLimits(samples.index[name], 0.99)
        wide = np.array([low, high]) + 0.15 * (high - low) * np.array([-1, 1])
        ends.append(wide.clip(samples[name].min(), samples[name].max()))
    return float(np.min(ends)), float(np.max(ends))
