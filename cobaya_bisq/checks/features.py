"""Whether ξ_lin has oscillating features that the smooth block of the prior cannot explain."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_triangular
from scipy.optimize import brentq
from scipy.special import log_ndtr

from cobaya_bisq.arrays import Array
from cobaya_bisq.inference.posterior import Posterior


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
