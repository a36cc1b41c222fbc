"""Distance against redshift: a fitted cosmology's curves, and what was measured without it."""

from functools import partial
from typing import NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.inference.cosmology import Universe
from cobaya_bisq.inference.distances import DistanceComparison
from cobaya_bisq.inference.options import SamplerOptions
from cobaya_bisq.inference.sampling import sample
from cobaya_bisq.measurement.distances import GaussianDistances, Quantity
from cobaya_bisq.plugin import boltzmann
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.storage import quietly
from cobaya_bisq.result.summary import measures_alpha_ap

KINDS = ("DM", "DV", "DH")
# The kind of distance that each quantity measures, and its power.
_MEASURES = {"DM": ("DM", 1), "DA": ("DM", 1), "DV": ("DV", 1), "DH": ("DH", 1)}
_MEASURES |= {"rs": ("DV", -1), "Hz": ("DH", -1)}
_EMULATED_DRAWS, _BOLTZMANN_DRAWS = 500, 24


class Point(NamedTuple):
    """A measured distance and its error, both over the cosmology's median."""

    z: float
    kind: str
    ratio: float
    error: float


class Expansion(NamedTuple):
    """`curves` holds draws of each of KINDS over r_d, of shape (draws, kinds, len(z))."""

    z: Array
    curves: Array
    points: list[Point]

    @classmethod
    def of(cls, result: Result) -> "Expansion":
        configuration = result.configuration
        measured = [source.comparison for source in configuration.distances.values()]
        redshifts = [z for each in measured for z in each.redshifts()]
        measured = [*_without_cosmology(result), *filter(None, map(_distances_only, measured))]
        redshifts += [t.options.z_eff or 0 for t in configuration.tracers if t.has_cosmology]
        z = np.linspace(0.05, 1.15, 30) * max(redshifts)
        quantities = [Quantity(own, f"{kind}_over_rs") for kind in KINDS for own in z.tolist()]
        ones = np.ones(len(quantities))
        curves = DistanceComparison(GaussianDistances(quantities, ones, ones, is_ours=False))
        draws = _predictions(result, [curves, *measured])
        medians = iter(np.nanmedian(draws, axis=0)[len(quantities) :])
        points = []
        for data in (each.data for each in measured if isinstance(each.data, GaussianDistances)):
            errors = np.sqrt(data.covariance.diagonal()) / data.values
            for (own, name), value, error in zip(data.quantities, data.values, errors, strict=True):
                kind, power = _MEASURES[name[:2]]
                points.append(Point(own, kind, (value / next(medians)) ** power, error))
        return cls(z, draws[:, : len(quantities)].reshape(len(draws), len(KINDS), -1), points)


def _distances_only(comparison: DistanceComparison) -> DistanceComparison | None:
    if not isinstance(data := comparison.data, GaussianDistances):
        return None
    rows = [row for row, (_, name) in enumerate(data.quantities) if name[:2] in _MEASURES]
    kept = [data.quantities[row] for row in rows], data.values[rows], data.covariance[rows][:, rows]
    return (
        DistanceComparison(GaussianDistances(*kept, False), comparison.rescaling) if rows else None
    )


def _without_cosmology(result: Result) -> list[DistanceComparison]:
    """The distances of each detection, refitted with a free shape and a free geometry."""
    configuration, found = result.configuration, []
    models = [m.changed(spectrum="free") for m in configuration.models_with_data]
    for part in configuration.posterior_of(models, configuration.priors).independent_parts:
        summaries = {prefix: result.summaries[prefix] for prefix in part.tracers}
        shown = [p for p, s in summaries.items() if s.detected and s.tracer.has_cosmology]
        samples = sample(part, SamplerOptions.parse({"n_effective": 600})) if shown else None
        for tracer in (part.tracers[p] for p in shown if samples and part.tracers[p].is_lead):
            assert samples is not None
            kinds = ["DM", "DH"] if measures_alpha_ap(configuration, tracer) else ["DV"]
            draws = [samples.params[tracer.name(f"{kind}_over_rd")] for kind in kinds]
            data = GaussianDistances(
                [Quantity(tracer.options.z_eff or 0, f"{kind}_over_rs") for kind in kinds],
                np.average(draws, axis=1, weights=samples.weights),
                np.atleast_2d(np.cov(draws, aweights=samples.weights)),
                is_ours=False,
            )
            found.append(DistanceComparison(data))
    return found


def _predictions(result: Result, comparisons: list[DistanceComparison]) -> Array:
    """At posterior draws. A chain's Boltzmann code runs again, for a few."""
    predict, configuration = partial(_side_by_side, comparisons), result.configuration
    if configuration.emulation:
        return predict(configuration.emulation(result.draws(_EMULATED_DRAWS)[0]))
    needs = [{z for each in comparisons for z in each.needs[kind]} for kind in range(2)]
    rows = result.draws(_BOLTZMANN_DRAWS)[1].to_dict("records")
    with quietly():
        return boltzmann.replay(configuration, rows, boltzmann.requirements(*needs), predict)


def _side_by_side(comparisons: list[DistanceComparison], universe: Universe) -> Array:
    return np.concatenate([each.predictions(universe) for each in comparisons], axis=-1)
