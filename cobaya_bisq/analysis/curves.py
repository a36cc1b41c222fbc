"""Posterior draws of the curves that a result implies."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array, Batched, Columns
from cobaya_bisq.inference.observation import binnings
from cobaya_bisq.measurement import Measurement, Points
from cobaya_bisq.model.shape import Shape
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.observables import USUAL
from cobaya_bisq.physics.alignment import without_broadband
from cobaya_bisq.result.result import Result

_USUAL_BINS = Points.grid(USUAL.name, [0], np.c_[50:150:5, 55:155:5] * 1.0)


class FittedData(NamedTuple):
    """The best fit and one draw a row, each like the measurement's `values`, broadband included."""

    measurement: Measurement
    best: Array
    draws: Array


def fitted_data(result: Result, tracer: Tracer, count: int = 300) -> FittedData:
    posterior = result.configuration.posterior.uncompressed.part_of(tracer.prefix)
    term, observation = posterior.term_of(tracer.prefix), posterior.observation_of(tracer.prefix)
    drawn, best = result.draws(count), posterior.best_fit
    params = {name: np.append(best[name], drawn[name]) for name in term.inputs}
    rng = np.random.default_rng(0)

    def noise(size: int) -> Array:
        return np.vstack([np.zeros(size), rng.standard_normal((count, size))])

    coefficients = term(params, noise(term.n_modes)).coefficients
    curves = term.prediction(term.name_of(tracer.prefix), params, coefficients)
    # Fitting the broadband to the residual plus noise draws it from its conditional.
    scatter = noise(len(observation.values)) @ np.linalg.cholesky(observation.covariance).T
    broadband = observation.best_broadband(observation.values - curves + scatter)
    fits = (curves + broadband)[:, observation.measurement.points.sample == tracer.prefix]
    return FittedData(observation.measurement.only([tracer.prefix]), fits[0], fits[1:])


def fitted_separations(result: Result, tracer: Tracer) -> Points:
    """The bins in which to show ξ_lin: those that a tracer's data suggest, or else usual ones."""
    source = result.configuration.source_of.get(tracer.prefix)
    seen = binnings(source.measurement, tracer.prefix).values() if source else ()
    suggested = (observable.separations(points) for observable, points, _ in seen)
    return next(filter(None, suggested), _USUAL_BINS)


class View(NamedTuple):
    """A shape, in its first tracer's coordinates. If it `is_common` to several geometries, it is
    in the basis's, where r_d is the reference's and no sample's own error blurs it."""

    tracer: Tracer
    is_common: bool = False

    @property
    def name(self) -> str:
        return self.tracer.shape.prefix if self.is_common else self.tracer.geometry

    def dilation(self, draws: Columns) -> Batched:
        return 1.0 if self.is_common else self.tracer.dilation(draws)


def views_of(tracers: Collection[Tracer]) -> list[View]:
    """One for each shape."""
    leads: dict[Shape, list[Tracer]] = {}
    for tracer in [tracer for tracer in tracers if tracer.is_lead]:
        leads.setdefault(tracer.shape, []).append(tracer)
    return [View(first, bool(others)) for first, *others in leads.values()]


def linear_correlation(
    result: Result, view: View, s: Array, count: int = 1000, less: Array | float = 0.0
) -> Array:
    """Draws of Σ (w_i − less_i) b_i at `s` in the view's coordinates. NaN beyond the basis."""
    draws, tracer, basis = result.draws(count), view.tracer, view.tracer.shape.prior.basis
    r = np.outer(np.broadcast_to(view.dilation(draws), count), s)
    inside = r.clip(*basis.r_range)
    weights = np.column_stack([draws[name] for name in tracer.shape.weight_names]) - less
    curves = [
        np.interp(at, basis.r, row)
        for at, row in zip(inside, weights @ basis.functions, strict=True)
    ]
    return np.where(r == inside, curves, np.nan)


def departure(result: Result, view: View, s: Array, count: int = 1000) -> Array:
    """Draws of ξ_lin less the reference's at the draw's own r_d, and less a smooth broadband.

    The data say nothing of the broadband, whose scatter would hide all else.
    """
    shape = view.tracer.shape
    reference = shape.prior.basis.reference
    assert reference is not None
    less = reference.weights[: len(shape.weight_names)]
    curves = linear_correlation(result, view, s, count, less)
    known = np.isfinite(curves).all(axis=0)
    curves[:, known] = without_broadband(s[known], curves[:, known])
    return np.where(known, curves, np.nan)
