"""A survey's posterior as one of its few common parameters, with each block's own drawn in turn.

One proposal for all parameters loses a like share of its draws to every block, and so fails for
many. Here each block gets several candidates for its own parameters, and keeps one by its weight
(Rosenbluth & Rosenbluth 1955). Let Z_i be the likelihood in which the first i blocks are exact and
the others are their linear models. A candidate for block i has the weight

    w_i = Z_i prior(x_i) / (Z_(i−1) proposal(x_i))

and Z_0 Π mean(w_i) is an unbiased estimate of the likelihood of the common parameters. That is all
that importance sampling needs. Through the linear models, an early choice suits the later blocks.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from cobaya_bisq.arrays import BATCH, Array, Columns, Flags, batches, joined, rows_of
from cobaya_bisq.inference.blocks import Block, LinearBlock, LinearClustering
from cobaya_bisq.inference.laplace import LaplaceApproximation
from cobaya_bisq.inference.marginal import Conditional
from cobaya_bisq.inference.mixture import EXTRA_UNIFORMS, Mixture, tempered
from cobaya_bisq.inference.posterior import Posterior

WHOLE = "whole x"  # the column of every coordinate, beside the "x" of the common ones

_STRAYS = 0.02  # of the candidates come from the prior
_MOST_CANDIDATES = 32
_OVERHEAD = 0.6  # what a step costs beside its candidates, in candidates
# Of a candidate's relative weight: before any is known, and the least that a fit may claim.
_FIRST_VARIANCE, _LEAST_VARIANCE = 0.3, 0.2
_KEPT = 10_000  # candidates, from which a proposal learns
_FEWEST_EFFECTIVE = 30  # of them for each dimension
_OUTLIERS = 0.002  # of them have weights that say more of the linear models' errors
_FAR = 4.0  # times the median remoteness; such candidates would slow a whole batch
_IMPOSSIBLE = -1e300  # a log-weight that, unlike −∞, can be compared and subtracted
# A draw to which the linear models give this many times the mean weight is always completed.
# Lighter ones are completed by chance, and at least with _LEAST_CHANCE.
_FULL_WEIGHT, _LEAST_CHANCE = 1.3, 0.05


class _Choice(NamedTuple):
    """The candidate that each draw has kept, and the log of all candidates' mean weight."""

    log_mean_weight: Array
    x: Array
    design: Array
    conditional: Conditional


class _Step:
    """Draws one block's own coordinates. Its proposal is for their offsets from the mean that the
    linear models give them, in units of their covariance there."""

    def __init__(self, block: Block, posterior: Posterior) -> None:
        self.block, self.linear = block, LinearBlock.at_peak(block, posterior)
        peaks, size = _peaks_alone(block, posterior.best_fit), len(block.priors)
        whitening = np.linalg.inv(np.linalg.cholesky(peaks[0].covariance))
        prior = Mixture.of_equals(np.zeros((1, size)), np.eye(size)[None])
        self._body, self._strays = (
            mixture.moved(peaks[0].x, whitening) for mixture in (Mixture.at_peaks(peaks), prior)
        )
        self._proposal = self._body.beside(self._strays, _STRAYS)
        self._tried: list[Columns] = []
        self.variance, self.count = _FIRST_VARIANCE, 1

    def choose(
        self,
        params: Columns,
        stand_in: Array,
        others: Array,
        before: Conditional,
        log_relevance: Array,
        rng: np.random.Generator,
    ) -> _Choice:
        """Replace the block's linear design, the `stand_in`, by an exact one for each draw.

        `others` is design designᵀ of the other blocks, and `before` the conditional of all.
        `log_relevance` is how much each draw is to count when the proposal learns.
        """
        count, priors, linear = len(others), self.block.priors, self.linear
        shift, covariance = before.moments(stand_in @ linear.response)
        factor = np.linalg.cholesky(linear.covariance + covariance)
        offsets = self._proposal.draw(
            rng.random((count * self.count, len(priors) + EXTRA_UNIFORMS))
        )
        x = offsets.reshape(count, self.count, len(priors)) @ factor.mT
        x = (x + (linear.centre - shift)[:, None]).reshape(offsets.shape)
        given = rows_of(params, np.repeat(np.arange(count), self.count))
        candidates = priors.completed(priors.quantiles(x), len(x), given)
        log_prior = priors.log_external(candidates, len(x))
        log_prior -= 0.5 * (np.vecdot(x, x) + len(priors) * np.log(2 * np.pi))
        is_allowed = np.isfinite(log_prior) & ~np.asarray(
            self.block.data.is_out_of_reach(candidates)
        )
        designs = self._designs(candidates, is_allowed, stand_in.shape[1:])
        normal = designs @ designs.mT
        normal.reshape(count, self.count, *others.shape[1:])[...] += others[:, None]
        after = Conditional.of_normal(normal)

        log_proposal = self._proposal.log_density(offsets)
        log_weights = after.log_evidence + log_prior - log_proposal
        log_weights = np.where(is_allowed & np.isfinite(log_weights), log_weights, _IMPOSSIBLE)
        log_volume = np.log(factor.diagonal(axis1=1, axis2=2)).sum(axis=1)
        log_weights = log_weights.reshape(count, -1) + (log_volume - before.log_evidence)[:, None]
        if len(self._tried) < _KEPT / BATCH:
            log_relevance = log_relevance - linear.marginal.log_factor(params, count)
            tried = {"offsets": offsets, "log_proposal": log_proposal}
            self._tried.append(tried | {"log_weights": (log_weights.T + log_relevance).T.ravel()})
        # The highest of the logarithms plus Gumbel noise is a draw by weight.
        chosen = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=1)
        chosen += self.count * np.arange(count)
        log_mean = np.logaddexp.reduce(log_weights, axis=1) - np.log(self.count)
        log_mean = np.where(is_allowed[chosen], log_mean, -np.inf)
        return _Choice(log_mean, x[chosen], designs[chosen], after.take(chosen))

    def learn(self, rng: np.random.Generator) -> None:
        """Refit the proposal to the latest candidates, and find the variance that it will give."""
        tried, size = joined(self._tried), len(self.block.priors)
        self._tried = [rows_of(tried, slice(-_KEPT, None))]
        if not (size and tried):
            return
        offsets, log_weights = tried["offsets"], tried["log_weights"]
        log_weights = log_weights.clip(max=np.quantile(log_weights, 1 - _OUTLIERS))
        weights = tempered(log_weights, _FEWEST_EFFECTIVE * size)
        self._body = self._body.fitted(offsets, weights, self._strays, _STRAYS, rng)
        self._proposal = self._body.beside(self._strays, _STRAYS)
        gain = np.exp(tried["log_proposal"] - self._proposal.log_density(offsets))
        variance = float(np.mean(weights**2 * gain) / weights.mean() ** 2) - 1
        self.variance = max(variance, _LEAST_VARIANCE)

    def _designs(self, candidates: Columns, is_allowed: Flags, shape: tuple[int, ...]) -> Array:
        """Zero for a candidate that is not allowed."""
        designs, allowed = np.zeros((len(is_allowed), *shape)), np.flatnonzero(is_allowed)
        params = {name: candidates[name] for name in self.block.data.inputs}
        remoteness = self.block.data.remoteness(rows_of(params, allowed), len(allowed))
        is_far = remoteness > _FAR * np.median(remoteness) if len(allowed) else is_allowed[:0]
        for rows in [*batches(allowed[~is_far], 2 * BATCH), *batches(allowed[is_far])]:
            designs[rows] = self.block.design(rows_of(params, rows))
        return designs


class Stepwise:
    """The posterior of the common parameters, as the importance sampler needs it.

    `rough` is that posterior under the linear models, which is cheap and enough for peaks and
    ridges. `evaluate` is exact but for its noise.
    """

    def __init__(self, posterior: Posterior, blocks: list[Block], rng: np.random.Generator) -> None:
        self._posterior, self._rng, best = posterior, rng, posterior.best_fit
        steps = [_Step(block, posterior) for block in blocks]
        self._steps = {t: [s for s in steps if s.block.term is t] for t in posterior.clustering}
        stand_ins: dict[Any, Any] = {
            term: LinearClustering(term, [step.linear.marginal for step in of_term])
            for term, of_term in self._steps.items()
        }
        held = {name: best[name] for block in blocks for name in block.priors.sampled}
        priors, taken = (
            posterior.priors.with_fixed(held),
            [n for b in blocks for n in b.priors.external],
        )
        is_common = np.array([name not in held for name in posterior.priors.sampled], bool)
        self.rough = Posterior(
            tuple(stand_ins.get(term, term) for term in posterior.terms),
            replace(priors, external={n: f for n, f in priors.external.items() if n not in taken}),
            starts=np.array([peak.x[is_common] for peak in posterior.peaks]),
        )
        self._share_candidates()

    def evaluate(self, points: Columns) -> Columns:
        """As `Posterior.evaluate`, and with the column WHOLE.

        Draws that the linear models find poor are mostly dropped, and the rest count for more.
        """
        if not (rough := self.rough.evaluate(points)):
            return {}
        log_weights = rough["log_density"] - rough["log_proposal"]
        log_full = logsumexp(log_weights) + np.log(_FULL_WEIGHT / len(log_weights))
        log_shares = np.minimum(log_weights - log_full, 0)
        kept = self._rng.random(len(log_shares)) < np.exp(log_shares).clip(_LEAST_CHANCE)
        points = {name: rough[name][kept] for name in points} | {"log_share": log_shares[kept]}
        return self.rough.map_in_batches(self._completed, points)

    def learn(self) -> None:
        """Improve each block's proposal, and the number of its candidates."""
        for step in [step for steps in self._steps.values() for step in steps]:
            step.learn(self._rng)
        self._share_candidates()

    def _share_candidates(self) -> None:
        """Set the numbers that make the least of cost × exp(Σ variance / count)."""
        steps = [step for steps in self._steps.values() for step in steps]
        roots = sum(step.variance**0.5 for step in steps)
        root_of_cost = roots / 2 + np.sqrt(roots**2 / 4 + _OVERHEAD * len(steps))
        for step in steps:
            count = round(step.variance**0.5 * root_of_cost) if len(step.block.priors) else 1
            step.count = min(max(count, 1), _MOST_CANDIDATES)

    def _completed(self, params: Columns, points: Columns) -> Columns:
        """Draws of the common parameters, with every block's own and the estimated density."""
        log_share = points.pop("log_share")
        log_chance = log_share.clip(np.log(_LEAST_CHANCE))
        x = dict(zip(self.rough.priors.sampled, points["x"].T, strict=True))
        log_estimate, designs = -log_chance, dict[str, Array]()
        for term, steps in self._steps.items():
            widths = term.widths(params)
            stand_ins = [step.linear.marginal.at(params, widths) for step in steps]
            squares = [design @ design.mT for design in stand_ins]
            normal = np.sum(squares, axis=0)
            conditional = Conditional.of_normal(normal.copy())
            log_estimate = log_estimate + conditional.log_evidence  # Z_0
            for step, stand_in, square in zip(steps, stand_ins, squares, strict=True):
                (_, data, priors), others = step.block, normal - square
                choice = step.choose(
                    params, stand_in, others, conditional, log_share - log_chance, self._rng
                )
                normal, conditional = others + choice.design @ choice.design.mT, choice.conditional
                log_estimate = log_estimate + choice.log_mean_weight
                params = priors.completed(priors.quantiles(choice.x), len(choice.x), params)
                x.update(zip(priors.sampled, choice.x.T, strict=True))
                ends = np.cumsum([len(each.values) for each in data.data.values()])[:-1]
                designs.update(zip(data.names, np.split(choice.design, ends, axis=-1), strict=True))
            log_estimate = log_estimate - conditional.log_evidence  # `evaluate_batch` adds it again
        points[WHOLE] = np.transpose([x[name] for name in self._posterior.priors.sampled])
        points["log_density"] = points["log_density"] + log_estimate
        return self._posterior.evaluate_batch(params, points, designs)


def _peaks_alone(block: Block, best: dict[str, float]) -> list[LaplaceApproximation]:
    """Those of a block's own parameters, at the `best` common ones. The joint fit's comes first."""
    fixed = {name: value for name, value in best.items() if name not in block.priors.names}
    priors = replace(block.priors, fixed=fixed)
    (joint, *_), others = (
        Posterior((block.data,), priors, starts=starts).peaks
        for starts in (priors.coordinates(best)[None], None)
    )
    precision = np.linalg.inv(joint.covariance)
    return [joint, *(p for p in others if (p.x - joint.x) @ precision @ (p.x - joint.x) > 1)]
