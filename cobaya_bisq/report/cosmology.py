"""The figures of a cosmology: its contours, and distance against redshift."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from cobaya_bisq.arrays import Array
from cobaya_bisq.cosmology.distances import (
    GriddedDistances,
    MeasuredDistances,
    Quantity,
    needs_of,
    predicted,
)
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.sampling import mean_and_std, refit
from cobaya_bisq.physics.background import Universe
from cobaya_bisq.plugin import boltzmann
from cobaya_bisq.report.contours import Cloud, triangle
from cobaya_bisq.report.figures import (
    COLOURS,
    NothingToDraw,
    Results,
    band,
    listed,
    plain,
    says_if_blinded,
)
from cobaya_bisq.result.cosmology import CosmologySummary
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.storage import quietly

KINDS = ("DM", "DV", "DH")
# The kind of distance that each quantity measures, and its power.
_MEASURES = {"DM": ("DM", 1), "DA": ("DM", 1), "DV": ("DV", 1), "DH": ("DH", 1)}
_MEASURES |= {"rs": ("DV", -1), "Hz": ("DH", -1)}
_EMULATED_DRAWS, _BOLTZMANN_DRAWS, _REFIT_DRAWS = 500, 24, 600
_MOST_SHOWN = 6
_STYLES = {
    "DM": ("o", "-", r"$D_M$"),
    "DV": ("s", "--", r"$D_V$"),
    "DH": ("^", ":", r"$zD_H$"),
}


class Point(NamedTuple):
    """A measured distance and its error, both over the cosmology's median."""

    z: float
    kind: str
    ratio: float
    error: float


class _Measured(NamedTuple):
    """`rescaling` multiplies the sound horizon."""

    quantity: Quantity
    value: float
    error: float
    rescaling: float = 1.0


class Expansion(NamedTuple):
    """`curves` holds draws of each of KINDS over r_d, of shape (draws, kinds, len(z))."""

    z: Array
    curves: Array
    points: list[Point]

    @classmethod
    def of(cls, result: Result) -> "Expansion":
        spec, measured = result.configuration, [*_refitted(result), *_given(result)]
        redshifts = [z for term in spec.cosmology_terms.values() for z in term.needs.distances]
        redshifts += [tracer.z for tracer in spec.tracers if tracer.has_cosmology]
        if not redshifts:
            raise NothingToDraw("distances")
        z = np.linspace(0.05, 1.15, 30) * max(redshifts)
        grid = [Quantity(redshift, f"{kind}_over_rs") for kind in KINDS for redshift in z.tolist()]

        def predict(universe: Universe) -> Array:
            at_points = [predicted([m.quantity], universe, m.rescaling) for m in measured]
            return np.concatenate([predicted(grid, universe), *at_points], axis=-1)

        if spec.emulation:
            draws = predict(spec.emulation(result.draws(_EMULATED_DRAWS)))
        else:  # the chain's Boltzmann code runs again
            needs = boltzmann.requirements(needs_of([*grid, *(m.quantity for m in measured)]))
            with quietly():
                draws = boltzmann.replay(spec, result.draws(_BOLTZMANN_DRAWS), needs, predict)
        points = []
        for m, median in zip(measured, np.nanmedian(draws[:, len(grid) :], axis=0), strict=True):
            kind, power = _MEASURES[m.quantity.name[:2]]
            points.append(Point(m.quantity.z, kind, (m.value / median) ** power, m.error / m.value))
        return cls(z, draws[:, : len(grid)].reshape(len(draws), len(KINDS), -1), points)


def _given(result: Result) -> Iterator[_Measured]:
    for term in result.configuration.cosmology_terms.values():
        if isinstance(term, MeasuredDistances) and not isinstance(
            data := term.data, GriddedDistances
        ):
            rows = zip(data.quantities, data.values, data.covariance.diagonal() ** 0.5, strict=True)
            yield from (
                _Measured(*row, term.rescaling) for row in rows if row[0].name[:2] in _MEASURES
            )


def _refitted(result: Result) -> Iterator[_Measured]:
    """The distances of each detection, with a free shape and a free geometry."""
    free = result.configuration.keeping_data(spectrum="free").posterior_for_checks
    shown = {p for p, s in result.summaries.items() if s.detected and s.tracer.has_cosmology}
    for part in free.independent_parts:
        tracers = [t for prefix, t in part.tracers.items() if prefix in shown and t.is_lead]
        if tracers and (samples := refit(part, _REFIT_DRAWS)):
            for tracer in tracers:
                for kind in ["DM", "DH"] if part.measures_alpha_ap(tracer) else [tracer.distance]:
                    values = samples.params[tracer.name(f"{kind}_over_rd")]
                    mean, std = map(float, mean_and_std(values, samples.weights))
                    yield _Measured(Quantity(tracer.z, f"{kind}_over_rs"), mean, std)


@says_if_blinded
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


@says_if_blinded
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
        raise NothingToDraw("cosmology")
    return drawn
