"""Is the shape of ξ_lin standard? A p-value under the smooth prior, and a Bayes factor."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_triangular
from scipy.optimize import brentq
from scipy.special import log_ndtr

from cobaya_bisq.arrays import Array
from cobaya_bisq.checks.goodness import goodness_of_fit
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.sampling import refit
from cobaya_bisq.spec import Spec

_EVIDENCE = {"n_effective": 1000, "max_draws": 60_000}  # good to about 0.03 in each logarithm


class FeatureScores(NamedTuple):
    """The directions in which features of unit amplitude move the data, and nothing else can.

    `variances` are what the features add along each. Without features, the data's `scores` along
    them are independent unit normals.
    """

    variances: Array
    scores: Array

    @classmethod
    def of(cls, smooth: Posterior) -> "FeatureScores":
        """From a posterior with `feature_amplitude` held at zero, made linear about its peak."""
        best = smooth.best_fit
        names = {tracer.shape.feature_name for tracer in smooth.tracers.values()}
        without, with_features = (
            [np.hstack([*term.designs(params).values()]) for term in smooth.clustering]
            for params in (best, best | dict.fromkeys(names, 1.0))
        )
        slopes = np.hstack([*smooth.slopes().values()])
        # The data less the prediction at the priors' centre, and what else could explain that.
        excess = smooth.peaks[0].x @ slopes - np.concatenate([design[-1] for design in without])
        others = np.vstack([slopes, block_diag(*(design[:-1] for design in without))])
        features = block_diag(*((a - b)[:-1] for a, b in zip(with_features, without, strict=True)))
        factor = np.linalg.cholesky(np.eye(len(excess)) + others.T @ others)
        white = solve_triangular(factor, np.c_[features.T, excess], lower=True)
        directions, strengths, _ = np.linalg.svd(white[:, :-1], full_matrices=False)
        return cls(strengths**2, white[:, -1] @ directions)

    @property
    def p_value(self) -> float:
        """Of the likelihood ratio for features of unit amplitude, Σ c z² with c = λ / (1 + λ).

        The tail of that sum is the saddlepoint approximation of Lugannani & Rice (1980), which is
        good to a few per cent of p however small p is.
        """
        c = self.variances / (1 + self.variances)
        if not c.max(initial=0) > 1e-12:
            return 1.0
        c = c / c.max()
        total = max(float(c @ self.scores**2), 1e-9)
        if abs(total / c.sum() - 1) < 1e-3:  # the formula is 0/0 at the mean
            total = 1.001 * c.sum()
        t = brentq(
            lambda t: np.sum(c / (1 - 2 * t * c)) - total, -len(c) / total, 0.5 - 0.25 / (total + 1)
        )
        w = np.sign(t) * np.sqrt(2 * t * total + np.log1p(-2 * t * c).sum())
        v = t * np.sqrt(2 * np.sum((c / (1 - 2 * t * c)) ** 2))
        return float(np.exp(log_ndtr(-w - np.log(v / w) / w)))


class ShapeTest:
    """Of any fit whose basis has a block for features, whether or not that fit used it.

    Each answer is for the tracer with a `prefix` and those fitted jointly with it, or for all.
    """

    def __init__(self, spec: Spec) -> None:
        changes: dict[str, dict[str, Any]] = {}
        for name, model in spec.models_with_data.items():
            # A template has no smooth block of its own to be judged by.
            width = model.options.weight_prior or None
            changes[name] = {"spectrum": "free", "features": True, "weight_prior": width}
            changes[name] |= {"weights": "marginalised"} if model.modes_are_given else {}
        featured = spec.keeping_data(theory=changes)
        names = {name for tracer in featured.tracers for name in tracer.shape.default_priors}
        # The user's own prior of the features' amplitude serves, unless it is a fixed value.
        if held := [name for name in names if not featured.priors.sampled_dependencies(name)]:
            featured = featured.keeping_data(params={n: featured.defaults[n] for n in held})
        parts = featured.posterior_for_checks.independent_parts if names else []
        self._without_features = {
            part: part.with_fixed(dict.fromkeys(amplitudes, 0.0), is_near=featured is spec)
            for part in parts
            if (amplitudes := names & part.priors.names)
        }
        self._scores: dict[Posterior, FeatureScores] = {}

    def p_value(self, prefix: str | None = None) -> float | None:
        """The chance that a smooth shape looks as much like features. None without such a block."""
        parts = self._parts(prefix).values()
        self._scores |= {part: FeatureScores.of(part) for part in parts if part not in self._scores}
        scores = [self._scores[part] for part in parts]
        return FeatureScores(*np.hstack(scores)).p_value if scores else None

    def log_bayes_factor(self, prefix: str | None = None) -> float | None:
        """For features against none. None also where an evidence is beyond the sampler."""
        parts = self._parts(prefix)
        return _log_ratio(parts.keys(), parts.values()) if parts else None

    def _parts(self, prefix: str | None) -> dict[Posterior, Posterior]:
        pairs = self._without_features.items()
        return {part: smooth for part, smooth in pairs if prefix is None or prefix in part.tracers}


class Comparison(NamedTuple):
    """One model less another: the data's χ² at the best fit, and ln of the evidence."""

    delta_chi2: float
    log_bayes_factor: float | None


def against_others(spec: Spec) -> dict[str, Comparison]:
    """Tables against the reference template and the free shape, under the same other priors."""
    tables = {name: model for name, model in spec.models_with_data.items() if model.options.table}
    prefixes = {prefix for model in tables.values() for prefix in model.tracers}

    def parts(**changes: Any) -> list[Posterior]:
        other = spec.keeping_data(theory=dict.fromkeys(tables, changes))
        every = other.posterior_for_checks.independent_parts
        return [part for part in every if prefixes & part.tracers.keys()]

    def chi2(parts: list[Posterior]) -> float:
        return sum(goodness_of_fit(part).chi2 for part in parts)

    widths = {"reference": 0, "free": None} if tables else {}
    rivals = {name: parts(spectrum="free", weight_prior=width) for name, width in widths.items()}
    return {
        name: Comparison(chi2(parts()) - chi2(rival), _log_ratio(parts(), rival))
        for name, rival in rivals.items()
    }


def _log_ratio(above: Collection[Posterior], below: Collection[Posterior]) -> float | None:
    """Of the evidences. None where one is beyond the sampler."""
    total = 0.0
    for sign, parts in ((1, above), (-1, below)):
        for part in parts:
            if (samples := refit(part, **_EVIDENCE)) is None:
                return None
            total += sign * (samples.convergence.log_evidence or 0.0)
    return total
