"""Weighted samples of a whole posterior, whose independent parts are drawn apart."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from cobaya_bisq.arrays import Array, Columns, Indices, rows_of
from cobaya_bisq.inference.importance import ImportanceSampling
from cobaya_bisq.inference.model import derived_in_batches
from cobaya_bisq.inference.options import SamplerOptions
from cobaya_bisq.inference.posterior import Posterior, coefficients_column, log_likelihood_column
from cobaya_bisq.inference.priors import Priors
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.inference.weighted import HEAVIEST_TAIL, Draws, effective_size
from cobaya_bisq.parallel import one_thread

_NEGLIGIBLE = 1e-9  # of the total weight; a draw with less is not kept
_RESAMPLING_LOSS = 1.15  # of effective samples, when parts are joined


class Samples(NamedTuple):
    """Every parameter, each data set's log-likelihood and each shape's coefficients, by name.

    With several parts, the effective size and the tail's Pareto shape are those of the worst.
    """

    weights: Array
    params: Columns
    log_likelihoods: Columns
    coefficients: Columns
    n_effective: float
    pareto_shape: float
    log_evidence: float
    log_evidence_error: float
    n_draws: int

    def has_converged(self, options: SamplerOptions) -> bool:
        return self.n_effective >= options.n_effective and self.pareto_shape < HEAVIEST_TAIL


def sample(posterior: Posterior, options: SamplerOptions, salt: Sequence[int] = ()) -> Samples:
    """Draw each part from a seed of its own, so that no part depends on the others."""
    seed = [options.seed or 0, *salt]
    target = options.n_effective * (_RESAMPLING_LOSS if len(posterior.independent_parts) > 1 else 1)
    found, n_draws = [], 0
    with one_thread():
        for part in posterior.independent_parts:
            rng = np.random.default_rng([*seed, _signature(part)])
            sampling = ImportanceSampling(part, rng)
            found.append((part, sampling.run(target, options.budget), rng))
            n_draws += sampling.count

    if len(found) == 1:
        weights = found[0][1].weights
        rows = [np.flatnonzero(weights > _NEGLIGIBLE * weights.sum())]
        weights = weights[rows[0]] / weights[rows[0]].mean()
        sizes = [effective_size(weights)]
    else:
        # A product of the parts' weights would multiply their losses, so each is made equal first.
        count = max(min(draws.n_drawn, 2 * int(target)) for _, draws, _ in found)
        rows = [_resampled(draws, count, rng) for _, draws, rng in found]
        weights, sizes = np.ones(count), [effective_size(1.0 * np.bincount(own)) for own in rows]

    sampled: Columns = {}
    log_likelihoods: Columns = {}
    coefficients: Columns = {}
    for (part, draws, _), own in zip(found, rows, strict=True):
        columns = rows_of(draws.columns, own)
        sampled |= part.priors.quantiles(columns["x"])
        noise = iter(columns["noise"].T)
        for likelihood in part.likelihoods:
            log_likelihoods |= {n: columns[log_likelihood_column(n)] for n in likelihood.data}
            for shape in likelihood.modes_of:
                coefficients[shape.prefix] = columns[coefficients_column(shape.prefix)]
            sampled |= {name: next(noise) for name in likelihood.mode_names}
    rng = np.random.default_rng(seed)
    for name, distribution in posterior.priors.sampled.items():
        if name not in sampled:  # no likelihood or external prior depends on it
            sampled[name] = distribution.quantile(rng.standard_normal(len(weights)))
    params = posterior.priors.completed(
        {n: sampled[n] for n in posterior.priors.sampled}, len(weights)
    )
    with one_thread():
        if coefficients:
            params |= derived_in_batches(posterior.tracers.values(), params, coefficients)
    return Samples(
        weights,
        params,
        log_likelihoods,
        coefficients,
        n_effective=min(sizes),
        pareto_shape=max(draws.pareto_shape for _, draws, _ in found),
        log_evidence=sum(draws.log_evidence for _, draws, _ in found),
        log_evidence_error=float(np.linalg.norm([d.log_evidence_error for _, d, _ in found])),
        n_draws=n_draws,
    )


def prior_draws(priors: Priors, tracer: Tracer, count: int) -> Columns:
    """A tracer's parameters, derived ones too, at draws of equal weight from the priors alone."""
    rng, shape = np.random.default_rng(0), tracer.shape
    params = equal_draws(priors.marginal([*tracer.inputs, *shape.inputs]), count, rng)
    state = np.c_[rng.standard_normal((count, shape.n_free)), np.ones(count)]
    return params | derived_in_batches(
        [tracer], params, {shape.prefix: shape.coefficients(params, state)}
    )


def equal_draws(priors: Priors, count: int, rng: np.random.Generator) -> Columns:
    params = priors.at(rng.standard_normal((count, len(priors))))
    log_weights = priors.log_external(params, count)
    if log_weights.any() and np.isfinite(log_weights.max()):
        params = rows_of(params, rng.choice(count, count, p=softmax(log_weights)))
    return params


def _signature(part: Posterior) -> int:
    return zlib.crc32(repr([sorted(part.tracers), sorted(part.priors.sampled)]).encode())


def _resampled(draws: Draws, count: int, rng: np.random.Generator) -> Indices:
    """Rows of equal weight in random order, evenly spread along the best-measured coordinate."""
    x, order = draws.columns["x"], np.arange(len(draws.weights))
    if x.shape[1]:
        offsets = np.abs(x - np.average(x, axis=0, weights=draws.weights))
        order = x[:, np.average(offsets, axis=0, weights=draws.weights).argmin()].argsort()
    total = draws.weights[order].cumsum()
    marks = (np.arange(count) + rng.random()) / count * total[-1]
    return rng.permutation(order[np.searchsorted(total, marks)])
