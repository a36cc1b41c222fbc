"""Weighted draws, and what their weights say of how far they can be trusted."""

from typing import NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array, Columns

# Above this Pareto shape, weighted means are not to be trusted (Vehtari et al., arXiv:1507.02646).
HEAVIEST_TAIL = 0.7


class Draws(NamedTuple):
    """The columns of the points, their `weights`, and how many points were drawn for them."""

    columns: Columns
    weights: Array
    log_evidence: float
    n_drawn: int

    @property
    def n_effective(self) -> float:
        return effective_size(self.weights)

    @property
    def log_evidence_error(self) -> float:
        """As for independent draws. Ours are quasi-random, and err somewhat less."""
        return float(np.sqrt(max(1 / self.n_effective - 1 / self.n_drawn, 0)))

    @property
    def pareto_shape(self) -> float:
        return pareto_shape(self.weights)

    def passes(self, n_effective: float) -> bool:
        return self.n_effective >= n_effective and self.pareto_shape < HEAVIEST_TAIL


def effective_size(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def pareto_shape(weights: Array) -> float:
    """The shape k of the largest weights' tail, by the estimator of Zhang & Stephens (2009)."""
    size = int(min(len(weights) / 5, 3 * np.sqrt(len(weights))))
    if size < 5:
        return np.inf
    largest = np.sort(weights)[-size - 1 :]
    excess = (largest[1:] - largest[0]) / largest[-1]
    quartile = excess[int(size / 4 + 0.5) - 1]
    if quartile < 1e-9:  # equal weights have no tail, and a lone weight is nothing else
        return 0.0 if excess[-1] < 0.5 else np.inf
    nodes = 30 + int(np.sqrt(size))
    rates = 1 / excess[-1] + (1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    log_likelihoods = size * (np.log(-rates / shapes) - shapes - 1)
    rate = np.average(rates, weights=np.exp(log_likelihoods - log_likelihoods.max()))
    return float(np.log1p(-rate * excess).mean())
