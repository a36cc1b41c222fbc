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
from cobaya_bisq.inference.blocks import Anchor, Block, blocks_of
from cobaya_bisq.inference.convergence import Draws
from cobaya_bisq.inference.laplace import ridge_points
from cobaya_bisq.inference.mixture import EXTRA_UNIFORMS, Mixture, quasi_random, tempered
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.stepwise import WHOLE, Stepwise

MOST_PARAMETERS = 48
_MOST_TOGETHER = 24  # parameters; above that, blocks are faster to draw in turn

_STRAYS, _SCOUTS = 0.05, 0.13  # shares of the draws
_SCOUTS_LEVEL = 0.002  # of the posterior lies beyond each scout
_FIRST_ROUND = 512  # draws for every six parameters
_FEWEST_DRAWS, _FASTEST_GROWTH = 64, 4  # a batch's least size, and its most over the draws so far
_ADAPTING = 0.6  # the share of the budget after which the proposal stays as it is
# A proposal is kept if it takes this many draws for each effective sample, and one more for every
# `_PATIENCE` draws spent: the longer refits have failed, the less another is likely to gain.
_GOOD_COST, _PATIENCE = 1.7, 3000
_REHEARSED, _REHEARSAL_BUDGET = 3000, 30_000  # effective samples and draws, of linear models


class ImportanceSampling:
    """Draws from a posterior whose parameters all depend on each other."""

    _good_cost = _GOOD_COST

    def __init__(self, posterior: Posterior, rng: np.random.Generator) -> None:
        self._posterior, self._rng, self._dimension = posterior, rng, len(posterior.priors)
        self._body = Mixture.at_peaks(posterior.peaks)
        self._proposal = self._body.beside(strays_of(posterior, self._body), _STRAYS)
        self._rounds: list[tuple[Mixture, int]] = []
        self._pool: Columns = {}
        self._evaluate = posterior.evaluate
        self._can_learn = self._dimension > 0
        self.count = 0

    def run(
        self, n_effective: float, budget: int, report: Callable[[int], None] | None = None
    ) -> Draws:
        """Draw until the diagnostics pass, or until `budget` draws are spent.

        `report` is called after each batch of draws, with their number.
        """
        size = _FIRST_ROUND * max(round(self._dimension / 6), 1)
        while True:
            is_last = self.count + size > _ADAPTING * budget or not self._can_learn
            tolerated_cost = self._good_cost + self.count / _PATIENCE if self.count else 0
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
                if (
                    not 0 < missing * self._time_of_draw(draws) <= most_missing
                    or self.count >= budget
                ):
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
        return self._evaluate(points)

    def _time_of_draw(self, draws: Draws) -> float:
        """On average, over that of a whole evaluation."""
        return 1.0

    def _learn(self, draws: Draws) -> None:
        """Refit the proposal to all draws so far."""
        x, log_weights = self._pooled(draws)
        weights = tempered(log_weights, 10 * self._dimension)
        scouts, strays = self._scouts(x, weights), strays_of(self._posterior, self._body)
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


class StepwiseSampling(ImportanceSampling):
    """Its proposal draws the common parameters alone, and learns them first from linear models."""

    def __init__(self, posterior: Posterior, blocks: list[Block], rng: np.random.Generator) -> None:
        self._stepwise = Stepwise(posterior, blocks, rng)
        rehearsal = ImportanceSampling(self._stepwise.rough, rng)
        rehearsal.run(_REHEARSED, _REHEARSAL_BUDGET)
        super().__init__(self._stepwise.rough, rng)
        self._body, self._proposal = rehearsal._body, rehearsal._proposal
        self._evaluate, self._can_learn = self._stepwise.evaluate, True
        self._good_cost = 2.7  # since few candidates are cheaper than even weights
        self._has_learnt = False

    def run(
        self, n_effective: float, budget: int, report: Callable[[int], None] | None = None
    ) -> Draws:
        draws = super().run(n_effective, budget, report)
        return draws._replace(columns=draws.columns | {"x": draws.columns[WHOLE]})

    def _time_of_draw(self, draws: Draws) -> float:
        return len(draws.weights) / draws.n_drawn  # the others were dropped at little cost

    def _learn(self, draws: Draws) -> None:
        # The noise of the first draws is that of the blocks' own proposals.
        if self._dimension and self._has_learnt:
            super()._learn(draws)
        self._stepwise.learn()
        self._has_learnt = True


def strays_of(posterior: Posterior, body: Mixture) -> Mixture:
    """One component for each tracer: the prior along its axes, and the body along the rest."""
    every_axis = np.arange(len(posterior.priors))
    blocks = [posterior.axes_of(tracer) for tracer in posterior.tracers.values()]
    held = np.array([~np.isin(every_axis, block) for block in blocks or [[*every_axis]]])
    centre, spread = body.moments()
    scales = spread * held[:, None] * held[..., None] + ~held[:, None] * np.eye(len(every_axis))
    return Mixture.of_equals(centre * held, scales)


def sampling_of(posterior: Posterior, rng: np.random.Generator) -> ImportanceSampling:
    require_few_parameters(posterior)
    blocks = _blocks_in_turn(posterior)
    return (
        StepwiseSampling(posterior, blocks, rng) if blocks else ImportanceSampling(posterior, rng)
    )


def _blocks_in_turn(posterior: Posterior) -> list[Block]:
    seen = [each for term in posterior.clustering for each in Anchor.inputs_in(term)]
    anchors = [name for each in seen for name in (each.name, *each.shifts)]
    blocks = blocks_of(posterior, anchors) if len(posterior.priors) > _MOST_TOGETHER else []
    return blocks if len(blocks) > 1 else []


def most_at_once(posterior: Posterior) -> int:
    """The greatest number of parameters that one proposal has to draw."""
    of_blocks = [len(block.priors) for block in _blocks_in_turn(posterior)]
    return max([len(posterior.priors) - sum(of_blocks), *of_blocks])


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
