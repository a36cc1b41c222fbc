"""A posterior made linear about its peak, in which any departure from the model can be tested."""

from collections.abc import Hashable, Mapping

import numpy as np
from scipy.linalg import orth

from cobaya_bisq.arrays import Array, Columns
from cobaya_bisq.inference.clustering import Clustering
from cobaya_bisq.inference.posterior import Posterior

STEP = 1e-4
_NOISE = 1e-6  # of finite differences, relative


class Linearised:
    """A `residual` of unit normals, and its `slopes` along each coordinate x, a row each.

    It has rows for each term, with the modes of the shapes integrated out, and for each prior
    that is not flat. `rows` picks them by the term, or by the name of the parameter or the prior.
    """

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.best = posterior, posterior.best_fit
        steps = STEP * np.eye(len(posterior.priors))
        self.x = posterior.peaks[0].x + np.vstack([np.zeros(len(steps)), steps, -steps])
        self.moved = posterior.priors.at(self.x)
        self._marginal: dict[Hashable, Array] = {}
        blocks: dict[Hashable, Array] = {
            term: self._of_clustering(term)
            if isinstance(term, Clustering)
            else np.hstack(term.expand(self.moved)[1])
            for term in posterior.terms
        }
        blocks |= self._of_priors() | self._of_external_priors()
        ends = np.cumsum([block.shape[1] for block in blocks.values()])
        self.rows = {
            key: slice(end - block.shape[1], end)
            for (key, block), end in zip(blocks.items(), ends, strict=True)
        }
        values = np.hstack([*blocks.values()])
        self.residual, self.slopes = values[0], differences(values)
        self._fitted = spanned(self.slopes)

    def placed(self, key: Hashable, vectors: Array) -> Array:
        """Rows like `residual`. Those of clustering are given like its whitened data."""
        whole = np.zeros((len(vectors), len(self.residual)))
        marginal = self._marginal.get(key)
        whole[:, self.rows[key]] = vectors if marginal is None else vectors @ marginal
        return whole

    def scores(self, departures: Array) -> tuple[Array, Array]:
        """The lengths of the directions in which these rows move the data as no parameter can,
        and the data along each. Under the model, those are independent unit normals."""
        left = departures - departures @ self._fitted.T @ self._fitted
        _, lengths, directions = np.linalg.svd(left, full_matrices=False)
        return lengths, directions @ self.residual

    def _of_clustering(self, term: Clustering) -> Array:
        designs = np.concatenate([*term.designs(self.moved).values()], axis=-1)
        modes, state = designs[0, :-1], term.best_state(self.best)
        _, strengths, directions = np.linalg.svd(modes, full_matrices=False)
        shrinking = directions.T * (1 - 1 / np.hypot(1, strengths)) @ directions
        self._marginal[term] = np.eye(modes.shape[1]) - shrinking  # (1 + MᵀM)^(−1/2)
        return (state @ designs - state[:-1] @ modes) @ self._marginal[term]

    def _of_priors(self) -> dict[Hashable, Array]:
        blocks: dict[Hashable, Array] = {}
        for (name, prior), x in zip(self.posterior.priors.sampled.items(), self.x.T, strict=True):
            if prior.is_normal:
                centre, width = prior.centre_and_width
                blocks[name] = (self.moved[name][:, None] - centre) / width
            elif not prior.is_flat:
                blocks[name] = x[:, None]
        return blocks

    def _of_external_priors(self) -> dict[Hashable, Array]:
        """Each as one residual, the root of the χ² that it has above its least."""
        priors, blocks = self.posterior.priors, dict[Hashable, Array]()
        for name in [name for name in priors.external if name not in priors.late]:
            best = {
                n: np.array([v]) for n, v in self.posterior.of_terms([], [name]).best_fit.items()
            }
            chi2 = -2 * priors.external[name](self.moved, len(self.x))
            chi2 = np.where(np.isfinite(chi2), chi2, chi2[0])  # a cut has no slope
            root = np.sqrt(max(chi2[0] + 2 * priors.external[name](best, 1)[0], _NOISE))
            blocks[f"prior: {name}"] = (root + (chi2 - chi2[0]) / (2 * root))[:, None]
        return blocks


def differences(values: Array) -> Array:
    """The slopes, from the values at a centre, a step up each axis, and then a step down each."""
    up, down = np.split(values[1:], 2)
    return np.nan_to_num(up - down) / (2 * STEP)


def spanned(rows: Array) -> Array:
    """Orthonormal rows with the same span."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    kept = lengths[:, 0] > _NOISE * lengths.max(initial=0)
    return orth((rows[kept] / lengths[kept]).T, _NOISE).T if kept.any() else rows[:0]


def stepped(point: Mapping[str, float], names: list[str]) -> Columns:
    """A point, and steps along these parameters, in the order of `differences`."""
    steps = STEP * np.vstack([np.zeros(len(names)), np.eye(len(names)), -np.eye(len(names))])
    columns = {name: np.full(len(steps), value) for name, value in point.items()}
    return columns | {name: point[name] + step for name, step in zip(names, steps.T, strict=True)}
