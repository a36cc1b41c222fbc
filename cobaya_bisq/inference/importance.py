"""Adaptive importance sampling, in coordinates x in which the prior is a unit normal.

The proposal is a mixture of Student-t densities, in three parts:
- the body starts at the posterior's peaks, and is refitted to the weighted draws;
- scouts stand at the ends of the draws so far, and follow ridges that the body has not reached;
- strays come from the prior, find far peaks, and keep every weight bounded.

The samples come from one fixed proposal, so they owe nothing to the draws that it was fitted to.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import ndtri

from cobaya_bisq.arrays import Array, Columns, joined
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.convergence import Draws, effective_size
from cobaya_bisq.inference.laplace import FAINT, LaplaceApproximation, ridge_points
from cobaya_bisq.inference.mixture import EXTRA_UNIFORMS, Mixture, quasi_random
from cobaya_bisq.inference.posterior import Posterior

MOST_PARAMETERS = 48

_STRAYS, _SCOUTS, _SMALLEST_PEAK = 0.05, 0.13, 0.08  # shares of the draws
# The first draws must reach into tails that a peak's curvature does not show. A variance that is
# wider by this over √dimension wastes a like share of them in any dimension.
_WIDENING = 1.3
_SCOUTS_LEVEL = 0.002  # of the posterior lies beyond each scout
_MOST_COMPONENTS, _REFITS = 12, 3
_FIRST_ROUND = 512  # draws for every six parameters
_FEWEST_DRAWS, _FASTEST_GROWTH = 64, 4  # a batch's least size, and its most over the draws so far
_FITTED_POINTS = 10_000
_ADAPTING = 0.6  # the share of the budget after which the proposal stays as it is
# A proposal is kept if it takes this many draws for each effective sample, and one more for every
# `_PATIENCE` draws spent: the longer refits have failed, the less another is likely to gain.
_GOOD_COST, _PATIENCE = 1.7, 3000


class ImportanceSampling:
    """Draws from a posterior whose parameters all depend on each other."""

    def __init__(self, posterior: Posterior, rng: np.random.Generator) -> None:
        self._posterior, self._rng, self._dimension = posterior, rng, len(posterior.priors)
        require_few_parameters(posterior)
        self._body = _mixture_at_peaks(posterior.peaks)
        self._proposal = self._body.beside(self._strays(), _STRAYS)
        self._rounds: list[tuple[Mixture, int]] = []
        self._pool: Columns = {}
        self.count = 0

    def run(
        self, n_effective: float, budget: int, report: Callable[[int], None] | None = None
    ) -> Draws:
        """Draw until the diagnostics pass, or until `budget` draws are spent.

        `report` is called after each batch of draws, with their number.
        """
        size = _FIRST_ROUND * max(round(self._dimension / 6), 1)
        while True:
            is_last = self.count + size > _ADAPTING * budget or not self._dimension
            tolerated_cost = _GOOD_COST + self.count / _PATIENCE if self._rounds else 0
            most_missing = math.inf if is_last else tolerated_cost * n_effective - size
            seed, pieces, drawn, batch = int(self._rng.integers(2**63)), [], 0, size
            # Draw from this proposal until there are enough, or a refit seems the shorter way.
            while True:
                batch = max(min(batch, budget - self.count), _FEWEST_DRAWS)
                pieces.append(self._evaluated(seed, drawn, drawn + batch))
                drawn, self.count = drawn + batch, self.count + batch
                if report:
                    report(batch)
                draws = _weighed(joined(pieces), drawn)
                missing = drawn * (n_effective / draws.n_effective - 1)
                if not 0 < missing <= most_missing or self.count >= budget:
                    break
                batch = int(min(missing + _FEWEST_DRAWS / 2, _FASTEST_GROWTH * drawn))
            if is_last or draws.passes(n_effective) or self.count >= budget:
                return draws
            self._learn(draws)
            size = max(size, self.count // 4)

    def _evaluated(self, seed: int, start: int, stop: int) -> Columns:
        """The posterior at these of a sequence of draws from the proposal, with their noise."""
        n_uniforms = self._dimension + EXTRA_UNIFORMS
        uniforms = quasi_random(n_uniforms + self._posterior.n_modes, seed, start, stop)
        x, noise = self._proposal.draw(uniforms[:, :n_uniforms]), ndtri(uniforms[:, n_uniforms:])
        points = {"x": x, "noise": noise, "log_proposal": self._proposal.log_density(x)}
        return self._posterior.evaluate(points)

    def _learn(self, draws: Draws) -> None:
        """Refit the proposal to all draws so far."""
        x, log_weights = self._pooled(draws)
        weights = _tempered(log_weights, 10 * self._dimension)
        scouts, strays = self._scouts(x, weights), self._strays()
        weights = weights * _emphasis(x, weights)
        # Fewer points for the fit: light ones are kept by chance, and then count for more.
        light = weights.sum() / _FITTED_POINTS
        kept = weights > light * self._rng.random(len(weights))
        x, weights = x[kept], weights[kept].clip(light)
        body, log_strays = self._grown(x, weights), np.log(_STRAYS) + strays.log_density(x)
        for _ in range(_REFITS):
            body = body.refitted(x, weights, log_strays)
        self._body, self._proposal = body, body.beside(scouts, _SCOUTS).beside(strays, _STRAYS)

    def _pooled(self, draws: Draws) -> tuple[Array, Array]:
        """All points and their log-weights, as if the sum of all proposals had drawn them."""
        pool, new = self._pool, {name: draws.columns[name] for name in ("x", "log_density")}
        if pool:
            latest = np.log(draws.n_drawn) + self._proposal.log_density(pool["x"])
            pool["log_proposal"] = np.logaddexp(pool["log_proposal"], latest)
        self._rounds.append((self._proposal, draws.n_drawn))
        terms = [np.log(count) + proposal.log_density(new["x"]) for proposal, count in self._rounds]
        self._pool = pool = joined([pool, new | {"log_proposal": np.logaddexp.reduce(terms)}])
        return pool["x"], pool["log_density"] - pool["log_proposal"]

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


def _mixture_at_peaks(peaks: Sequence[LaplaceApproximation]) -> Mixture:
    log_shares = np.array([peak.log_evidence for peak in peaks])
    log_shares -= log_shares.max()
    kept = log_shares > -FAINT
    shares = np.exp(log_shares[kept]).clip(_SMALLEST_PEAK)
    centres, scales = np.array([p.x for p in peaks]), np.array([p.covariance for p in peaks])
    widening = 1 + _WIDENING / math.sqrt(centres.shape[1] or 1)
    return Mixture(shares / shares.sum(), centres[kept], widening * scales[kept])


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
