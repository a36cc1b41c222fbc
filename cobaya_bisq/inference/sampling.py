"""Weighted samples of a whole posterior, whose independent parts are drawn apart."""

import zlib
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field, PositiveInt
from scipy.special import ndtri

from cobaya_bisq.arrays import Array, Columns, Indices, rows_of
from cobaya_bisq.inference.convergence import (
    Draws,
    ImportanceConvergence,
    effective_size,
)
from cobaya_bisq.inference.importance import MOST_PARAMETERS, most_at_once, sampling_of
from cobaya_bisq.inference.mixture import quasi_random
from cobaya_bisq.inference.posterior import COEFFICIENTS, LOG_LIKELIHOOD, Posterior
from cobaya_bisq.model.bao import derived_in_batches
from cobaya_bisq.model.priors import Priors
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.options import Options, option
from cobaya_bisq.parallel import one_thread, progress

_NEGLIGIBLE = 1e-9  # of the total weight; a draw with less is not kept
_RESAMPLING_LOSS = 1.15  # of effective samples, when parts are joined
_PRIOR_DRAWS = 2048


class SamplerOptions(Options):
    n_effective: Annotated[int, Field(ge=100, le=1_000_000)] = option(
        3000, "the effective number of samples to reach, from 100 to a million"
    )
    max_draws: PositiveInt | None = option(
        None,
        "the number of draws after which to give up "
        "(default: 200,000, or 50 times n_effective if that is more)",
    )
    seed: Annotated[int, Field(ge=0)] | None = option(None, "the seed of the draws (default: 0)")

    @property
    def budget(self) -> int:
        return self.max_draws or max(200_000, 50 * self.n_effective)


class Samples(NamedTuple):
    """Every parameter, and each data set's log-likelihood, by name.

    With several parts, the effective size and the tail's Pareto shape are those of the worst.
    """

    weights: Array
    params: Columns
    log_likelihoods: Columns
    convergence: ImportanceConvergence


def sample(posterior: Posterior, options: SamplerOptions, salt: Sequence[int] = ()) -> Samples:
    """Draw each part from a seed of its own, so that no part depends on the others."""
    seed, parts = [options.seed or 0, *salt], posterior.independent_parts
    target = options.n_effective * (_RESAMPLING_LOSS if len(parts) > 1 else 1)
    rngs = [np.random.default_rng([*seed, _signature(part)]) for part in parts]
    with one_thread(), progress(None, "sampling", unit=" draws") as bar:
        runs = [sampling_of(part, rng) for part, rng in zip(parts, rngs, strict=True)]
        drawn = [run.run(target, options.budget, bar.update) for run in runs]

    if len(parts) == 1:
        kept = [np.flatnonzero(drawn[0].weights > _NEGLIGIBLE * drawn[0].weights.sum())]
        weights = drawn[0].weights[kept[0]] / drawn[0].weights[kept[0]].mean()
        size = effective_size(weights)
    else:
        # A product of the parts' weights would multiply their losses, so each is made equal first.
        count = max(min(draws.n_drawn, 2 * int(target)) for draws in drawn)
        kept = [_resampled(draws, count, rng) for draws, rng in zip(drawn, rngs, strict=True)]
        weights, size = np.ones(count), min(effective_size(1.0 * np.bincount(r)) for r in kept)

    sampled: Columns = {}
    columns: Columns = {}
    for part, draws, rows in zip(parts, drawn, kept, strict=True):
        columns |= rows_of(draws.columns, rows)
        sampled |= part.priors.quantiles(columns["x"])
        modes = [name for term in part.terms for name in term.mode_names]
        sampled.update(zip(modes, columns["noise"].T, strict=True))
    rng = np.random.default_rng(seed)
    for name, distribution in posterior.priors.sampled.items():
        if name not in sampled:  # no term or external prior depends on it
            sampled[name] = distribution.quantile(rng.standard_normal(len(weights)))
    params = posterior.priors.completed(sampled, len(weights))
    tracers = posterior.tracers.values()
    coefficients = {t.shape.prefix: columns[COEFFICIENTS + t.shape.prefix] for t in tracers}
    with one_thread():
        params |= derived_in_batches(tracers, params, coefficients)
    tail = max(draws.pareto_shape for draws in drawn)
    convergence = ImportanceConvergence(
        len(weights),
        size,
        options.n_effective,
        tail,
        sum(draws.log_evidence for draws in drawn),
        float(np.linalg.norm([draws.log_evidence_error for draws in drawn])),
        sum(run.count for run in runs),
    )
    shares = {n: columns[LOG_LIKELIHOOD + n] for term in posterior.terms for n in term.names}
    return Samples(weights, params, shares, convergence)


def refit(part: Posterior, n_effective: int, max_draws: int | None = None) -> Samples | None:
    """Samples for a check, or None where that is beyond the sampler."""
    if most_at_once(part) > MOST_PARAMETERS:
        return None
    samples = sample(part, SamplerOptions(n_effective=n_effective, max_draws=max_draws))
    return samples if samples.convergence.converged else None


def prior_draws(priors: Priors, tracer: Tracer) -> Columns:
    """A tracer's parameters, derived ones too, at draws of equal weight from the priors alone."""
    shape, marginal = tracer.shape, priors.marginal([*tracer.inputs, *tracer.shape.inputs])
    normals = unit_normals(len(marginal) + shape.n_free, _PRIOR_DRAWS)
    params = marginal.equally_weighted(normals[:, : len(marginal)])
    state = np.c_[normals[:, len(marginal) :], np.ones(_PRIOR_DRAWS)]
    coefficients = {shape.prefix: shape.coefficients(params, state)}
    return params | derived_in_batches([tracer], params, coefficients)


def unit_normals(dimension: int, count: int) -> Array:
    """Evenly spread, and the same each time."""
    return ndtri(quasi_random(dimension, 0, 0, count))


def mean_and_std(values: Any, weights: Array) -> tuple[Array, Array]:
    """Along the last axis."""
    mean = np.average(values, axis=-1, weights=weights)
    return mean, np.sqrt(np.average((values - mean[..., None]) ** 2, axis=-1, weights=weights))


def quantiles(values: Array, weights: Array, shares: Sequence[float]) -> Array:
    order = values.argsort()
    return values[order[np.searchsorted(weights[order].cumsum(), weights.sum() * np.array(shares))]]


def _signature(part: Posterior) -> int:
    return zlib.crc32(repr([sorted(part.tracers), sorted(part.priors.sampled)]).encode())


def _resampled(draws: Draws, count: int, rng: np.random.Generator) -> Indices:
    """Rows of equal weight, evenly spread along the best-measured coordinate.

    The draws come in random order, and each one's repeats follow it as in a Markov chain. From
    that, GetDist finds how many of the rows are independent.
    """
    x, order = draws.columns["x"], np.arange(len(draws.weights))
    if x.shape[1]:
        offsets = np.abs(x - np.average(x, axis=0, weights=draws.weights))
        order = x[:, np.average(offsets, axis=0, weights=draws.weights).argmin()].argsort()
    total = draws.weights[order].cumsum()
    marks = (np.arange(count) + rng.random()) / count * total[-1]
    rows = order[np.searchsorted(total, marks)]
    return rows[rng.permutation(len(order))[rows].argsort()]
