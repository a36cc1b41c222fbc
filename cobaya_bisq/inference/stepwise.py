"""A survey's posterior as one of its few common parameters, with each data set's own drawn in turn.

One proposal for all parameters loses a like share of its draws to every data set, and so fails for
many. Here each set gets several candidates for its own parameters, and keeps one by its weight
(Rosenbluth & Rosenbluth 1955). The product of the mean weights is an unbiased estimate of the
density of the common parameters, which is all that importance sampling needs. The sets that are
yet to come stand in as linear models, so that an early choice already suits the common shape.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp

from cobaya_bisq.arrays import BATCH, Array, Columns, batches, joined, rows_of
from cobaya_bisq.inference.clustering import Clustering, residuals
from cobaya_bisq.inference.laplace import LaplaceApproximation
from cobaya_bisq.inference.marginal import Conditional
from cobaya_bisq.inference.mixture import EXTRA_UNIFORMS, Mixture, tempered
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.term import Evaluation
from cobaya_bisq.model.priors import Params, Priors

_STEP = 1e-4
_STRAYS = 0.02  # of the candidates come from the prior
_MOST_CANDIDATES = 32
_OVERHEAD = 0.6  # what a step costs beside its candidates, in candidates
# Of a candidate's relative weight: before any is known, and the least that a fit may claim.
_FIRST_VARIANCE, _LEAST_VARIANCE = 0.3, 0.2
_KEPT = 10_000  # candidates, from which a proposal learns
_OUTLIERS = 0.002  # of the candidates have weights that say more of the linear models' errors
# A draw is completed if the linear models give it this many times the mean weight. Lighter ones are
# so by chance, which is never below the second.
_FULL, _LEAST_CHANCE = 1.3, 0.02


def own_parameters(posterior: Posterior) -> dict[str, list[str]]:
    """For each set of clustering data, the sampled parameters on which nothing else depends."""
    inputs = {
        name: term.of_data(name).inputs for term in posterior.clustering for name in term.data
    }
    users, priors = Counter(n for names in inputs.values() for n in names), posterior.priors
    return {
        name: [n for n in priors.sampled if n in names and users[n] == 1 and n not in priors.used]
        for name, names in inputs.items()
    }


class _Linear(NamedTuple):
    """A data set's design, linear in its parameters, with its own ones integrated out.

    `design` is that of features of unit amplitude at the `origin` of the common inputs, and
    `slopes` are those of its last row. At a residual r of that design, the own coordinates are
    normal about `centre − r @ response`, with this `covariance`.
    """

    design: Array
    origin: dict[str, float]
    slopes: Array
    centre: Array
    response: Array
    covariance: Array

    @classmethod
    def about(cls, term: Clustering, priors: Priors, x: Array, name: str, own: Priors) -> "_Linear":
        point, alone = priors.point_at(x), term.of_data(name)
        state, features = term.best_state(point), term.feature_names
        common = [n for n in alone.inputs if n not in {*own.sampled, *features}]
        common = [n for n in common if priors.sampled_dependencies(n)]
        x = x[[n in own.sampled for n in priors.sampled]]
        steps = _STEP * np.eye(len(x) + len(common))
        steps = np.vstack([np.zeros(len(steps)), steps, -steps])
        moved: dict[str, Array | float] = point | own.quantiles(x + steps[:, : len(x)])
        moved |= {n: point[n] + step for n, step in zip(common, steps.T[len(x) :], strict=True)}
        designs = alone.designs(moved)[name]
        residuals = np.broadcast_to(state @ designs, (len(steps), designs.shape[-1]))
        slopes = np.subtract(*np.split(residuals[1:], 2)) / (2 * _STEP)
        by_own, by_common = np.split(slopes, [len(x)])
        # The prior's centre moves to where this model has its peak at x, as the true one has.
        centre = x + by_own @ residuals[0]
        design = alone.designs(point | dict.fromkeys(features, 1.0))[name]
        design[-1] += (centre - x) @ by_own
        variances, axes = np.linalg.eigh(np.eye(by_own.shape[1]) + by_own.T @ by_own)
        marginal = axes / np.sqrt(variances) @ axes.T
        return cls(
            design @ marginal,
            {n: point[n] for n in common},
            by_common @ marginal,
            centre,
            marginal @ by_own.T,
            np.linalg.inv(np.eye(len(x)) + by_own @ by_own.T),
        )

    def at(self, params: Params, widths: Array) -> Array:
        """The design at a batch of the common inputs, with these factors on its rows."""
        design = widths[..., None] * self.design
        if self.origin:
            offsets = np.transpose([params[name] - value for name, value in self.origin.items()])
            design[:, -1] += offsets @ self.slopes
        return design


class _LinearClustering(Clustering):
    """The linear models of a term's data sets as one, in as few columns as hold them."""

    def __init__(self, term: Clustering, models: list[_Linear]) -> None:
        super().__init__(term.tracers, term.multipoles, term.data)
        origin = {name: value for model in models for name, value in model.origin.items()}
        slopes = []
        for model in models:
            slopes.append(np.zeros((len(origin), model.design.shape[1])))
            slopes[-1][[[*origin].index(name) for name in model.origin]] = model.slopes
        rows = np.vstack([np.hstack([model.design for model in models]), np.hstack(slopes)])
        axes, lengths, _ = np.linalg.svd(rows, full_matrices=False)
        design, by_common = np.split(axes * lengths, [self.n_modes + 1])
        self._model = models[0]._replace(design=design, origin=origin, slopes=by_common)

    def designs(self, params: Params) -> dict[str, Array]:
        return {self.names[0]: self._model.at(params, self.widths(params))}

    def of_designs(self, params: Params, designs: Mapping[str, Array], noise: Any) -> Evaluation:
        return Evaluation({self.names[0]: self.conditional(designs, params).log_evidence}, {})

    def expand(self, params: Params) -> tuple[Evaluation, list[Array]]:
        conditional = self.conditional(designs := self.designs(params), params)
        state, evaluation = conditional.draw(0.0), Evaluation({"": conditional.log_evidence}, {})
        return evaluation, [*residuals(designs, state).values(), state[..., :-1]]


class _Step:
    """Draws one data set's own coordinates. Its proposal is for their offsets from the mean that
    the linear models give them, in units of their covariance there."""

    def __init__(
        self, term: Clustering, own: Priors, model: _Linear, peaks: list[LaplaceApproximation]
    ) -> None:
        self._term, self.own, self.model = term, own, model
        whitening = np.linalg.inv(np.linalg.cholesky(peaks[0].covariance))
        prior = Mixture.of_equals(np.zeros((1, len(own))), np.eye(len(own))[None])
        self._body, self._strays = (
            mixture.moved(peaks[0].x, whitening) for mixture in (Mixture.at_peaks(peaks), prior)
        )
        self._proposal = self._body.beside(self._strays, _STRAYS)
        self._tried: list[Columns] = []
        self.variance, self.count = _FIRST_VARIANCE, 1

    def __call__(
        self,
        params: Columns,
        linear: Array,
        rest: Array,
        present: Conditional,
        log_relevance: Array,
        rng: np.random.Generator,
    ) -> tuple[Array, Array, Array, Conditional]:
        """In place of this set's `linear` design, beside the `rest` of the normal matrix.

        It gives the log of the mean weight, and the chosen coordinates, design and conditional.
        `log_relevance` is how much each draw is to count when the proposal learns.
        """
        count, size, model = len(rest), len(self.own), self.model
        shift, covariance = present.moments(linear @ model.response)
        factor = np.linalg.cholesky(model.covariance + covariance)
        offsets = self._proposal.draw(rng.random((count * self.count, size + EXTRA_UNIFORMS)))
        x = (model.centre - shift)[:, None] + offsets.reshape(count, self.count, size) @ factor.mT
        x = x.reshape(len(offsets), size)
        owners = np.repeat(np.arange(count), self.count)
        candidates = {n: params[n][owners] for n in self._term.inputs} | self.own.quantiles(x)
        designs, is_inside = self._designs(candidates, linear.shape[1:])
        normal = designs @ designs.mT
        normal.reshape(count, self.count, *rest.shape[1:])[...] += rest[:, None]
        conditional = Conditional.of_normal(normal)

        log_prior = -0.5 * (np.vecdot(x, x) + size * np.log(2 * np.pi))
        log_volume = np.log(factor.diagonal(axis1=1, axis2=2)).sum(axis=1) - present.log_evidence
        log_proposal = self._proposal.log_density(offsets)
        log_weights = conditional.log_evidence + log_prior - log_proposal
        log_weights = np.where(is_inside & np.isfinite(log_weights), log_weights, -1e300)
        log_weights = log_weights.reshape(count, -1) + log_volume[:, None]
        if len(self._tried) < _KEPT / BATCH:
            tried = {"offsets": offsets, "log_proposal": log_proposal}
            self._tried.append(
                tried | {"log_weights": (log_weights + log_relevance[:, None]).ravel()}
            )
        # The highest of the logarithms plus Gumbel noise is a draw by weight.
        chosen = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=1)
        chosen += self.count * np.arange(count)
        log_mean = np.logaddexp.reduce(log_weights, axis=1) - np.log(self.count)
        return log_mean, x[chosen], designs[chosen], conditional.take(chosen)

    def learn(self, rng: np.random.Generator) -> None:
        """Refit the proposal to all candidates so far."""
        if not len(self.own):
            return
        tried = joined(self._tried)
        self._tried = [rows_of(tried, slice(-_KEPT, None))]
        offsets, log_weights = tried["offsets"], tried["log_weights"]
        log_weights = log_weights.clip(max=np.quantile(log_weights, 1 - _OUTLIERS))
        weights = tempered(log_weights, 30 * len(self.own))
        self._body = self._body.fitted(offsets, weights, self._strays, _STRAYS, rng)
        self._proposal = self._body.beside(self._strays, _STRAYS)
        gain = np.exp(tried["log_proposal"] - self._proposal.log_density(offsets))
        variance = float(np.mean(weights**2 * gain) / weights.mean() ** 2) - 1
        self.variance = max(variance, _LEAST_VARIANCE)

    def _designs(self, params: Columns, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """And whether each point has one. Outliers go apart, since they slow a whole batch."""
        count = len(next(iter(params.values())))
        is_inside = ~np.broadcast_to(self._term.is_out_of_reach(params), count)
        remoteness, designs = self._term.remoteness(params, count), np.zeros((count, *shape))
        is_far = remoteness > 4 * np.median(remoteness)
        for group in (is_inside & ~is_far, is_inside & is_far):
            for rows in batches(np.flatnonzero(group), 2 * BATCH):
                (designs[rows],) = self._term.designs(rows_of(params, rows)).values()
        return designs, is_inside


class Stepwise:
    """The posterior of the `common` parameters, as the importance sampler needs it.

    `common` has the linear models for its terms, which is enough for peaks and ridges. `evaluate`
    is exact but for its noise, and adds every coordinate of the whole posterior as "whole".
    """

    def __init__(self, posterior: Posterior, rng: np.random.Generator) -> None:
        self._posterior, self._rng, priors = posterior, rng, posterior.priors
        best, own = posterior.best_fit, own_parameters(posterior)
        self._steps, models = dict[str, _Step](), {}
        for term in posterior.clustering:
            for name in term.data:
                own_priors = priors.restricted(own[name])
                models[name] = _Linear.about(term, priors, posterior.peaks[0].x, name, own_priors)
                peaks = _own_peaks(term.of_data(name), own_priors, best)
                self._steps[name] = _Step(term.of_data(name), own_priors, models[name], peaks)
        linear: dict[Any, Any] = {
            term: _LinearClustering(term, [models[name] for name in term.data])
            for term in posterior.clustering
        }
        held = {n: best[n] for names in own.values() for n in names}
        self._is_common = np.array([name not in held for name in priors.sampled], bool)
        external = {name: f for name, f in priors.external.items() if name not in priors.late}
        self.common = Posterior(
            tuple(linear.get(term, term) for term in posterior.terms),
            replace(priors.with_fixed(held), external=external),
            starts=np.array([peak.x[self._is_common] for peak in posterior.peaks]),
        )
        self._share_candidates()

    def evaluate(self, points: Columns) -> Columns:
        """As `Posterior.evaluate`. Draws that the linear models find poor are mostly dropped, and
        the rest of those count for more."""
        if not (rough := self.common.evaluate(points)):
            return {}
        log_weights = rough["log_density"] - rough["log_proposal"]
        log_shares = np.minimum(
            log_weights - logsumexp(log_weights) + np.log(len(log_weights) / _FULL), 0
        )
        kept = self._rng.random(len(log_shares)) < np.exp(log_shares).clip(_LEAST_CHANCE)
        points = {name: rough[name][kept] for name in points} | {"log_share": log_shares[kept]}
        return self.common.map_in_batches(self._completed, points)

    def learn(self) -> None:
        for step in self._steps.values():
            step.learn(self._rng)
        self._share_candidates()

    def _share_candidates(self) -> None:
        """The numbers that make the least of cost × exp(Σ variance / count)."""
        steps = self._steps.values()
        roots = sum(step.variance**0.5 for step in steps)
        root_of_cost = roots / 2 + np.sqrt(roots**2 / 4 + _OVERHEAD * len(steps))
        for step in steps:
            count = round(step.variance**0.5 * root_of_cost) if len(step.own) else 1
            step.count = min(max(count, 1), _MOST_CANDIDATES)

    def _completed(self, params: Columns, points: Columns) -> Columns:
        designs, x, log_share = {}, dict[str, Array](), points.pop("log_share")
        log_estimate = -log_share.clip(np.log(_LEAST_CHANCE))
        log_relevance = log_share + log_estimate
        for term in self._posterior.clustering:
            widths = term.widths(params)
            linear = {name: self._steps[name].model.at(params, widths) for name in term.data}
            grams = {name: design @ design.mT for name, design in linear.items()}
            normal = np.sum([*grams.values()], axis=0)
            conditional = Conditional.of_normal(normal.copy())
            log_estimate = log_estimate + conditional.log_evidence
            for name in term.data:
                step, normal = self._steps[name], normal - grams[name]
                log_mean, own, designs[name], conditional = step(
                    params, linear[name], normal, conditional, log_relevance, self._rng
                )
                normal += designs[name] @ designs[name].mT
                log_estimate, params = log_estimate + log_mean, params | step.own.quantiles(own)
                x.update(zip(step.own.sampled, own.T, strict=True))
            # The exact likelihood of the chosen point is added below.
            log_estimate = log_estimate - conditional.log_evidence
        x.update(zip(self.common.priors.sampled, points["x"].T, strict=True))
        points["whole"] = np.transpose([x[name] for name in self._posterior.priors.sampled])
        points["log_density"] = points["log_density"] + log_estimate
        return self._posterior.evaluate_batch(params, points, designs)


def _own_peaks(
    term: Clustering, own: Priors, best: Mapping[str, float]
) -> list[LaplaceApproximation]:
    """Of a data set alone, at the `best` common parameters. The first is the joint fit's."""
    fixed = {name: best[name] for name in term.inputs if name not in own.sampled}
    priors = replace(own, fixed=fixed)
    (joint, *_), others = (
        Posterior((term,), priors, starts=starts).peaks
        for starts in (own.coordinates(best)[None], None)
    )
    precision = np.linalg.inv(joint.covariance)
    return [joint, *(p for p in others if (p.x - joint.x) @ precision @ (p.x - joint.x) > 1)]
