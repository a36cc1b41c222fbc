"""Distance against redshift: a fitted cosmology's curves, and what was measured without it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.cosmology.distance_files import GaussianDistances, Quantity
from cobaya_bisq.cosmology.distances import MeasuredDistances, needs_of, predicted
from cobaya_bisq.inference.sampling import mean_and_std, refit
from cobaya_bisq.physics.background import Universe
from cobaya_bisq.plugin import boltzmann
from cobaya_bisq.result.result import Result
from cobaya_bisq.result.storage import quietly

KINDS = ("DM", "DV", "DH")
# The kind of distance that each quantity measures, and its power.
_MEASURES = {"DM": ("DM", 1), "DA": ("DM", 1), "DV": ("DV", 1), "DH": ("DH", 1)}
_MEASURES |= {"rs": ("DV", -1), "Hz": ("DH", -1)}
_EMULATED_DRAWS, _BOLTZMANN_DRAWS, _REFIT_DRAWS = 500, 24, 600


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
        z = np.linspace(0.05, 1.15, 30) * max(redshifts)
        grid = [Quantity(redshift, f"{kind}_over_rs") for kind in KINDS for redshift in z.tolist()]

        def predict(universe: Universe) -> Array:
            at_points = [predicted([m.quantity], universe, m.rescaling) for m in measured]
            return np.concatenate([predicted(grid, universe), *at_points], axis=-1)

        if spec.emulation:
            draws = predict(spec.emulation(result.draws(_EMULATED_DRAWS)))
        else:  # the chain's Boltzmann code runs again
            needs = boltzmann.requirements(*needs_of([*grid, *(m.quantity for m in measured)]))
            with quietly():
                draws = boltzmann.replay(spec, result.draws(_BOLTZMANN_DRAWS), needs, predict)
        points = []
        for m, median in zip(measured, np.nanmedian(draws[:, len(grid) :], axis=0), strict=True):
            kind, power = _MEASURES[m.quantity.name[:2]]
            points.append(Point(m.quantity.z, kind, (m.value / median) ** power, m.error / m.value))
        return cls(z, draws[:, : len(grid)].reshape(len(draws), len(KINDS), -1), points)


def _given(result: Result) -> Iterator[_Measured]:
    for term in result.configuration.cosmology_terms.values():
        if isinstance(term, MeasuredDistances) and isinstance(data := term.data, GaussianDistances):
            rows = zip(data.quantities, data.values, data.covariance.diagonal() ** 0.5, strict=True)
            yield from (
                _Measured(*row, term.rescaling) for row in rows if row[0].name[:2] in _MEASURES
            )


def _refitted(result: Result) -> Iterator[_Measured]:
    """The distances of each detection, with a free shape and a free geometry."""
    free = result.configuration.replace(is_settled=True, spectrum="free").posterior_for_checks
    shown = {p for p, s in result.summaries.items() if s.detected and s.tracer.has_cosmology}
    for part in free.independent_parts:
        tracers = [t for prefix, t in part.tracers.items() if prefix in shown and t.is_lead]
        if tracers and (samples := refit(part, _REFIT_DRAWS)):
            for tracer in tracers:
                for kind in ["DM", "DH"] if part.measures_alpha_ap(tracer) else ["DV"]:
                    values = samples.params[tracer.name(f"{kind}_over_rd")]
                    mean, std = map(float, mean_and_std(values, samples.weights))
                    yield _Measured(Quantity(tracer.z, f"{kind}_over_rs"), mean, std)
