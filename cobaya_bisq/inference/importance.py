"""Adaptive importance sampling, in coordinates x in which the prior is a unit normal.

The proposal is a mixture of Student-t densities, in three parts:
- the body starts at the posterior's peaks, and is refitted to the weighted draws;
- scouts stand at the ends of the draws so far, and follow ridges that the body has not reached;
- strays come from the prior, find far peaks, and keep every weight bounded.

The samples come from one fixed proposal, so they owe nothing to the draws that it was fitted to.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from cobaya_bisq.arrays import Array, Columns, joined
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.laplace import LaplaceApproximation, ridge_points
from cobaya_bisq.inference.mixture import EXTRA_UNIFORMS, Mixture
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.weighted import Draws, effective_size

MOST_PARAMETERS = 48

# Shares of the draws.
_STRAYS, _SCOUTS = 0.05, 0.13
_SMALLEST_PEAK, _SMALLEST_COMPONENT = 0.08, 0.01

_FAINTEST_PEAK = 12.0  # in ln of the evidence, below the best peak's
_SCOUTS_LEVEL = 0.002  # of the posterior lies beyond each scout
_MOST_COMPONENTS = 12
_FIRST_ROUND = 512  # draws for every six parameters
_FEWEST_DRAWS = 64
_FITTED_POINTS = 10_000


class ImportanceSampling:
    """Draws from a posterior whose parameters all depend on each other."""

    def __init__(self, posterior: Posterior, rng: np.random.Generator) -> None:
        self._posterior, self._rng, self._dimension = posterior, rng, len(posterior.priors)
        require_few_parameters(posterior)
        self._body = _about(posterior.peaks)
        self._proposal = self._body.beside(self._strays(), _STRAYS)
        self._rounds: list[tuple[Mixture, int]] = []
        self._pool: Columns = {}
        self.count = 0

    def run(self, n_effective: float, budget: int, report: object = None) -> Draws:
        """Draw until the diagnostics pass, or until `budget` draws are spent."""
        size = _FIRST_ROUND * max(self._dimension // 6, 1)
        while True:
            # Draws for each effective sample: the longer the fit has taken, the more will do.
            acceptable = 1.7 + self.count / 3000 if self._rounds else 0
            is_last = self.count + size > 0.6 * budget or not self._dimension
            draws = self._attempt(size, n_effective, math.inf if is_last else acceptable, budget)
            if is_last or draws.passes(n_effective) or self.count >= budget:
                return draws
            self._learn(draws)
            size = max(size, self.count // 4)

    def _attempt(self, size: int, n_effective: float, acceptable: float, budget: int) -> Draws:
        """Draw from the present proposal until there are enough, or it proves too wasteful."""
        draw, pieces, count = self._quasi_random(), [], 0
        while True:
            size = max(min(size, budget - self.count), _FEWEST_DRAWS)
            pieces.append(draw(size))
            count += size
            draws = _weighed(joined(pieces), count)
            cost = count / draws.n_effective
            if draws.n_effective >= n_effective or cost > acceptable or self.count >= budget:
                return draws
            size = int(min(1.02 * cost * n_effective - count, 4 * count))

    def _quasi_random(self) -> Callable[[int], Columns]:
        """Gives the next points of a Sobol sequence, whose means err less than random ones'."""
        own = self._dimension + EXTRA_UNIFORMS
        sobol = qmc.Sobol(own + self._posterior.n_modes, seed=self._rng)
        sobol.random(1)  # SciPy asks that the first batch be a power of two

        def draw(count: int) -> Columns:
            self.count += count
            uniforms = sobol.random(count) + 2.0**-31  # the middle of each cell, so never 0
            x = self._proposal.draw(uniforms[:, :own])
            points = {"x": x, "noise": ndtri(uniforms[:, own:])}
            return self._posterior.evaluate(
                points | {"log_proposal": self._proposal.log_density(x)}
            )

        return draw

    def _learn(self, draws: Draws) -> None:
        """Refit the proposal to all draws so far."""
        x, log_weights = self._pooled(draws)
        weights = _tempered(log_weights, 10 * self._dimension)
        scouts, strays = self._scouts(x, weights), self._strays()
        x, weights = self._thinned(x, weights * _emphasis(x, weights))
        body, log_strays = self._grown(x, weights), np.log(_STRAYS) + strays.log_density(x)
        for _ in range(3):
            body = body.refitted(x, weights, log_strays)
            shares = body.shares.clip(_SMALLEST_COMPONENT)
            body = replace(body, shares=shares / shares.sum())
        self._body = body
        self._proposal = body.beside(scouts, _SCOUTS).beside(strays, _STRAYS)

    def _pooled(self, draws: Draws) -> tuple[Array, Array]:
        """All points and their log-weights, as if the sum of all proposals had drawn them."""
        pool, x = self._pool, draws.columns["x"]
        if pool:
            latest = np.log(draws.n_drawn) + self._proposal.log_density(pool["x"])
            pool["log_proposal"] = np.logaddexp(pool["log_proposal"], latest)
        log_proposal = np.log(draws.n_drawn) + draws.columns["log_proposal"]
        for proposal, count in self._rounds:
            log_proposal = np.logaddexp(log_proposal, np.log(count) + proposal.log_density(x))
        new = {"x": x, "log_density": draws.columns["log_density"], "log_proposal": log_proposal}
        self._pool = pool = joined([pool, new])
        self._rounds.append((self._proposal, draws.n_drawn))
        return pool["x"], pool["log_density"] - pool["log_proposal"]

    def _thinned(self, x: Array, weights: Array) -> tuple[Array, Array]:
        """Fewer points for the fit: light ones are kept by chance, and then count for more."""
        light = weights.sum() / _FITTED_POINTS
        kept = weights > light * self._rng.random(len(weights))
        return x[kept], weights[kept].clip(light)

    def _grown(self, x: Array, weights: Array) -> Mixture:
        """The body, with new components at heavy points if there are enough draws to fit them."""
        body, unknowns = self._body, (self._dimension + 1) * (self._dimension + 2) / 2
        supported = int(effective_size(weights) / (3 * unknowns))
        count = min(supported, _MOST_COMPONENTS, len(body) + 2) - len(body)
        if count <= 0:
            return body
        chances = weights**2 / (weights @ weights)
        centres = x[self._rng.choice(len(x), count, replace=False, p=chances)]
        nearest = body.log_components(body.squared_distances(centres)).argmax(axis=0)
        added = Mixture.of_equals(centres, body.scales[nearest])
        return body.beside(added, 0.5 * count / (count + len(body)))

    def _scouts(self, x: Array, weights: Array) -> Mixture:
        """A Laplace approximation on the ridge, at either end of the posterior along each axis."""
        order = x.argsort(axis=0)
        below = weights[order].cumsum(axis=0) / weights.sum()
        ranks = [(below < level).sum(axis=0) for level in (_SCOUTS_LEVEL, 1 - _SCOUTS_LEVEL)]
        axes = np.tile(np.arange(self._dimension), 2)
        ends = x[order[np.concatenate(ranks), axes]]
        return Mixture.of_equals(*ridge_points(self._posterior.expand, ends, axes))

    def _strays(self) -> Mixture:
        """One component for each tracer: the prior along its axes, and the body along the rest."""
        posterior, every_axis = self._posterior, np.arange(self._dimension)
        blocks = [posterior.axes_of(tracer) for tracer in posterior.tracers.values()]
        held = np.array([~np.isin(every_axis, block) for block in blocks or [[*every_axis]]])
        centre, spread = self._body.moments()
        scales = spread * held[:, None] * held[..., None] + ~held[:, None] * np.eye(self._dimension)
        return Mixture.of_equals(centre * held, scales)


def require_few_parameters(posterior: Posterior) -> None:
    if len(posterior.priors) > MOST_PARAMETERS:
        raise BisqError(
            f"{len(posterior.priors)} parameters depend on each other here, and importance "
            f"sampling takes at most {MOST_PARAMETERS}. Run this input with `sampler: {{mcmc: }}`."
        )


def _about(peaks: Sequence[LaplaceApproximation]) -> Mixture:
    log_shares = np.array([peak.log_evidence for peak in peaks])
    log_shares -= log_shares.max()
    kept = log_shares > -_FAINTEST_PEAK
    shares = np.exp(log_shares[kept]).clip(_SMALLEST_PEAK)
    centres, scales = np.array([p.x for p in peaks]), np.array([p.covariance for p in peaks])
    return Mixture(shares / shares.sum(), centres[kept], scales[kept])


def _weighed(columns: Columns, count: int) -> Draws:
    if not columns:
        raise BisqError(
            f"The external priors and ties allow none of {count:,} draws about the posterior's "
            "peak. Narrow the parameters' own priors to the region that you mean."
        )
    log_weights = columns["log_density"] - columns["log_proposal"]
    weights = np.exp(log_weights - log_weights.max())
    return Draws(columns, weights, float(log_weights.max() + np.log(weights.sum() / count)), count)


def _tempered(log_weights: Array, fewest: float) -> Array:
    """Weights to a power of at most 1, such that enough points count for a fit."""
    log_weights = log_weights - log_weights.max()
    for power in 0.7 ** np.arange(40):
        weights = np.exp(power * log_weights)
        if effective_size(weights) >= min(fewest, len(weights) / 2):
            break
    return weights


def _emphasis(x: Array, weights: Array) -> Array:
    """A factor that favours far points, since a thousandth at 20σ adds 40% to a variance."""
    offsets = x - np.average(x, axis=0, weights=weights)
    squared = offsets**2 / np.average(offsets**2, axis=0, weights=weights).clip(1e-300)
    return np.sqrt(1 + 0.1 * squared.max(axis=1, initial=0) ** 2)
