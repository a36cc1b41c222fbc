"""Adaptive importance sampling, in coordinates x in which the prior is a unit normal.

The proposal is a mixture of Student-t densities, in three parts:
- the body starts at the posterior's peaks, and is refitted to the weighted draws;
- scouts stand at the ends of the draws so far, and follow ridges that the body has not reached;
- strays come from the prior, find far peaks, and keep every weight bounded.

The samples come from one fixed proposal, so they owe nothing to the draws that it was fitted to.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtri

from cobaya_bisq.arrays import Array, Columns, joined
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.convergence import Draws
from cobaya_bisq.inference.laplace import ridge_points
from cobaya_bisq.inference.mixture import EXTRA_UNIFORMS, Mixture, quasi_random, tempered
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.stepwise import Stepwise, own_parameters

MOST_PARAMETERS = 48
_MOST_TOGETHER = 24  # parameters; above that, data sets are faster to draw in turn

_STRAYS, _SCOUTS = 0.05, 0.13  # shares of the draws
_SCOUTS_LEVEL = 0.002  # of the posterior lies beyond each scout
_FIRST_ROUND = 512  # draws for every six parameters
_FEWEST_DRAWS, _FASTEST_GROWTH = 64, 4  # a batch's least size, and its most over the draws so far
_ADAPTING = 0.6  # the share of the budget after which the proposal stays as it is
# A proposal is kept if it takes this many draws for each effective sample, and one more for every
# `_PATIENCE` draws spent: the longer refits have failed, the less another is likely to gain.
_GOOD_COST, _PATIENCE = 1.7, 3000
_GOOD_STEPWISE_COST = 2.7  # since few candidates are cheaper than even weights
_REHEARSAL = 3000, 30_000  # effective samples and the budget, for the linear models


class ImportanceSampling:
    """Draws from a posterior whose parameters all depend on each other."""

    def __init__(self, posterior: Posterior, rng: np.random.Generator) -> None:
        require_few_parameters(posterior)
        stepwise = Stepwise(posterior, rng) if _is_stepwise(posterior) else None
        posterior = stepwise.common if stepwise else posterior
        self._posterior, self._rng, self._dimension = posterior, rng, len(posterior.priors)
        self._body = Mixture.at_peaks(posterior.peaks)
        self._proposal = self._body.beside(self._strays(), _STRAYS)
        self._rounds: list[tuple[Mixture, int]] = []
        self._pool: Columns = {}
        self._stepwise: Stepwise | None = None
        self.count = 0
        if stepwise:  # Its linear models are cheap, and good enough to learn the first proposal.
            self.run(*_REHEARSAL)
            self._stepwise, self.count = stepwise, 0

    def run(
        self, n_effective: float, budget: int, report: Callable[[int], None] | None = None
    ) -> Draws:
        """Draw until the diagnostics pass, or until `budget` draws are spent.

        `report` is called after each batch of draws, with their number.
        """
        size = _FIRST_ROUND * max(round(self._dimension / 6), 1)
        while True:
            is_last = self.count + size > _ADAPTING * budget or not (
                self._dimension or self._stepwise
            )
            good_cost = _GOOD_STEPWISE_COST if self._stepwise else _GOOD_COST
            tolerated_cost = good_cost + self.count / _PATIENCE if self.count else 0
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
                # Of stepwise draws, only those that are completed take time.
                costly = missing * (len(draws.weights) / drawn if self._stepwise else 1)
                if not 0 < costly <= most_missing or self.count >= budget:
                    break
                batch = int(min(missing + _FEWEST_DRAWS / 2, _FASTEST_GROWTH * drawn))
            if is_last or draws.passes(n_effective) or self.count >= budget:
                return draws._replace(
                    columns=draws.columns | {"x": draws.columns.get("whole", draws.columns["x"])}
                )
            if self._dimension:
                self._learn(draws)
            if self._stepwise:
                self._stepwise.learn()
            size = max(size, self.count // 4)

    def _evaluated(self, seed: int, start: int, stop: int) -> Columns:
        """The posterior at these of a sequence of draws from the proposal, with their noise."""
        n_uniforms = self._dimension + EXTRA_UNIFORMS
        uniforms = quasi_random(n_uniforms + self._posterior.n_modes, seed, start, stop)
        x, noise = self._proposal.draw(uniforms[:, :n_uniforms]), ndtri(uniforms[:, n_uniforms:])
        points = {"x": x, "noise": noise, "log_proposal": self._proposal.log_density(x)}
        return (self._stepwise or self._posterior).evaluate(points)

    def _learn(self, draws: Draws) -> None:
        """Refit the proposal to all draws so far."""
        x, log_weights = self._pooled(draws)
        weights = tempered(log_weights, 10 * self._dimension)
        scouts, strays = self._scouts(x, weights), self._strays()
        self._body = self._body.fitted(x, weights, strays, _STRAYS, self._rng)
        self._proposal = self._body.beside(scouts, _SCOUTS).beside(strays, _STRAYS)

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


def _is_stepwise(posterior: Posterior) -> bool:
    return len(posterior.observations) > 1 and len(posterior.priors) > _MOST_TOGETHER


def most_at_once(posterior: Posterior) -> int:
    """The greatest number of parameters that one proposal has to draw."""
    own = [*map(len, own_parameters(posterior).values())] if _is_stepwise(posterior) else []
    return max([len(posterior.priors) - sum(own), *own])


def require_few_parameters(posterior: Posterior) -> None:
    if (count := most_at_once(posterior)) > MOST_PARAMETERS:
        raise BisqError(
            f"{count} parameters depend on each other here, and importance "
            f"sampling takes at most {MOST_PARAMETERS}. Run this input with `sampler: {{mcmc: }}`."
        )


def _weighed(columns: Columns, count: int) -> Draws:
    if not columns:
        raise BisqError(
            f"The external priors and ties allow none of {count:,} draws about the posterior's "
            "peak. Narrow the parameters' own priors to the region that you mean."
        )
    log_weights = columns["log_density"] - columns["log_proposal"]
    weights = np.exp(log_weights - log_weights.max())
    return Draws(columns, weights, float(log_weights.max() + np.log(weights.sum() / count)), count)
