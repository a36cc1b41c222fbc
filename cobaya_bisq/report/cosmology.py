"""The figures of a cosmology: its contours, and distance against redshift."""

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from cobaya_bisq.analysis.expansion import KINDS, Expansion
from cobaya_bisq.errors import BisqError
from cobaya_bisq.report.contours import Cloud, triangle
from cobaya_bisq.report.figures import COLOURS, Results, band, listed, plain
from cobaya_bisq.result.findings import CosmologySummary
from cobaya_bisq.result.result import Result

_MOST_SHOWN = 6
_STYLES = {
    "DM": ("o", "-", r"$D_M$"),
    "DV": ("s", "--", r"$D_V$"),
    "DH": ("^", ":", r"$zD_H$"),
}


def cosmology_figure(results: Results, names: Sequence[str] | None = None) -> Figure:
    """A triangle of the parameters. By default it leaves out what is mostly its prior."""
    every = _with_cosmology(results)
    measured = [
        n
        for _, cosmology, _ in every
        for n in cosmology.constraints
        if n not in cosmology.mostly_prior
    ]
    names = names or [*dict.fromkeys(measured or every[0][1].constraints)][:_MOST_SHOWN]
    clouds = []
    for result, cosmology, colour in every:
        if columns := {name: name for name in names if name in cosmology.constraints}:
            samples = result.getdist(columns, cosmology.labels)
            clouds.append(Cloud(samples, colour, plain(result.name)))
    if not clouds:
        raise BisqError(f"These results quote none of {', '.join(names)}.")
    return triangle(clouds, names)


def distance_figure(results: Results) -> Figure:
    """The cosmology's distances over r_d with the measured ones, and the ratio of the two."""
    every = _with_cosmology(results)
    figure = Figure(figsize=(7, 7.5), layout="constrained")
    top, *ratios = figure.subplots(1 + len(KINDS), sharex=True, height_ratios=[3.5, 1, 1, 1])
    first = None
    for result, _, colour in every:
        z, curves, points = Expansion.of(result)
        medians = np.nanmedian(curves, axis=0)
        # Every ratio is to the first cosmology, so that several can be compared.
        first = (z, medians) if first is None else first
        top.plot([], [], color=colour, label=plain(result.name))
        for index, (kind, axes) in enumerate(zip(KINDS, ratios, strict=True)):
            marker, line, _ = _STYLES[kind]
            scale = z ** (0.5 if kind == "DH" else -0.5)
            unit = np.interp(z, first[0], first[1][index], left=np.nan, right=np.nan)
            top.plot(z, scale * medians[index], line, color=colour, lw=1)
            band(top, z, scale * curves[:, index], 68, colour)
            band(axes, z, curves[:, index] / unit, 68, colour)
            for point in (point for point in points if point.kind == kind):
                for panel, curve in ((top, scale * medians[index]), (axes, medians[index] / unit)):
                    value = point.ratio * np.interp(point.z, z, curve)
                    panel.errorbar(
                        point.z, value, value * point.error, fmt=marker, color=colour, ms=4
                    )
    for axes, (marker, line, name) in zip(ratios, _STYLES.values(), strict=True):
        top.plot([], [], marker + line, color="k", lw=1, ms=4, label=name)
        axes.axhline(1, color="0.5", lw=0.8, zorder=0)
        axes.set_ylabel(name.replace("z", "") + " ratio")
    top.set_ylabel(r"distance / $(r_\mathrm{d}\sqrt{z})$")
    ratios[-1].set_xlabel("$z$")
    figure.legend(frameon=False, loc="outside upper center", ncols=4)
    return figure


def _with_cosmology(results: Results) -> list[tuple[Result, CosmologySummary, str]]:
    coloured = zip(listed(results), itertools.cycle(COLOURS), strict=False)
    drawn = [
        (r, cosmology, colour)
        for r, colour in coloured
        if (cosmology := r.cosmology) and cosmology.constraints
    ]
    if not drawn:
        raise BisqError("These results have no cosmology to draw. Any `problems` say why.")
    return drawn
