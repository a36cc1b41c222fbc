"""A posterior made linear about its peak, in which any departure from the model can be tested."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg import orth

from cobaya_bisq.arrays import STEP, Array, Columns, central_steps, differences
from cobaya_bisq.inference.clustering import Clustering
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.model.priors import Priors

_NOISE = 1e-6  # of finite differences, relative
_NEWTON_STEPS = 12


class PriorKey(NamedTuple):
    """The prior of a parameter, or an entry of the `prior` block."""

    name: str
    is_external: bool = False


class Linearised:
    """A `residual` of unit normals, and its `slopes` along each coordinate x, a row each.

    It has entries for each term, with the modes of the shapes integrated out, and for each prior
    that is not flat. `entries` picks them by the term or the PriorKey. `moved` holds the
    parameters at the peak, and then a step up and a step down each x.
    """

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.best = posterior, posterior.best_fit
        self.x = posterior.peaks[0].x + central_steps(len(posterior.priors))
        self.moved = posterior.priors.at(self.x)
        self._marginal: dict[Hashable, Array] = {}
        blocks: dict[Hashable, Array] = {
            term: self._of_clustering(term)
            if isinstance(term, Clustering)
            else np.hstack(term.expand(self.moved)[1])
            for term in posterior.terms
        }
        blocks |= self._of_priors()
        ends = np.cumsum([block.shape[1] for block in blocks.values()])
        self.entries = {
            key: slice(end - block.shape[1], end)
            for (key, block), end in zip(blocks.items(), ends, strict=True)
        }
        values = np.hstack([*blocks.values()])
        self.residual, self.slopes = values[0], differences(values)
        self.fitted = spanned(self.slopes)

    def placed(self, key: Hashable, vectors: Array | None = None) -> Array:
        """Rows like `residual`, by default one for each of these entries. Those of clustering are
        given like its whitened data."""
        entries, marginal = self.entries[key], self._marginal.get(key)
        vectors = np.eye(entries.stop - entries.start) if vectors is None else vectors
        whole = np.zeros((len(vectors), len(self.residual)))
        whole[:, entries] = vectors if marginal is None else vectors @ marginal
        return whole

    def scores(self, departures: Array, fitted: Array | None = None) -> tuple[Array, Array]:
        """The lengths of the directions in which these rows move the data as no parameter can,
        and the data along each. Under the model, those are independent unit normals.

        `fitted` are orthonormal rows to take for what the parameters can do.
        """
        fitted = self.fitted if fitted is None else fitted
        left = departures - departures @ fitted.T @ fitted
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
        priors, blocks = self.posterior.priors, dict[Hashable, Array]()
        for (name, prior), x in zip(priors.sampled.items(), self.x.T, strict=True):
            if prior.is_normal:
                centre, width = prior.centre_and_width
                blocks[PriorKey(name)] = (self.moved[name][:, None] - centre) / width
            elif not prior.is_flat:
                blocks[PriorKey(name)] = x[:, None]
        for name in [name for name in priors.external if name not in priors.late]:
            blocks[PriorKey(name, True)] = _as_residuals(priors.restricted([], [name]), self.moved)
        return blocks


def _as_residuals(priors: Priors, points: Columns) -> Array:
    """Of an external prior at each point, one for each direction that it constrains.

    Only at its own peak does its curvature show those, so we seek that nearest to the first point.
    """
    if not (size := len(priors)):
        return np.zeros((len(next(iter(points.values()))), 0))
    widths = np.array([np.ptp(d.quantile(np.array([-0.5, 0.5]))) for d in priors.sampled.values()])
    values = np.transpose([points[name] for name in priors.sampled]) / widths

    def chi2(at: Array) -> Array:
        sampled = dict(zip(priors.sampled, (at * widths).T, strict=True))
        total = priors.log_external(priors.completed(sampled, len(at)), len(at))
        return np.where(np.isfinite(total), -2 * total, np.nan)  # a cut has no slope

    peak, steps = values[0], central_steps(size)
    for _ in range(_NEWTON_STEPS):
        around = chi2((peak + steps[:, None] + steps).reshape(-1, size)).reshape(len(steps), -1)
        slopes = (around[1 : 1 + size] - around[1 + size :]) / (4 * STEP)
        curvatures, axes = np.linalg.eigh(differences(slopes.T))
        step = axes @ (np.nan_to_num(slopes[:, 0]) @ axes / np.abs(curvatures).clip(1))
        trials = peak - np.c_[[0, 0.1, 0.4, 1]] * step
        peak = trials[np.nanargmin(chi2(trials))]
    # The slopes there serve here too, once they give the χ² and its gradient that hold here.
    slopes = (axes * np.sqrt(curvatures.clip(0)))[:, curvatures > 1]
    here = chi2(values[0] + steps)
    gradient = differences(here) / 2
    residual, excess = np.linalg.lstsq(slopes, gradient)[0], here[0] - chi2(peak[None])[0]
    if min(excess, residual @ residual) > 1:
        residual *= np.sqrt(excess / (residual @ residual))
        slopes = slopes + np.outer(gradient - slopes @ residual, residual) / excess
    return residual + (values - values[0]) @ slopes


def spanned(rows: Array) -> Array:
    """Orthonormal rows with the same span."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    kept = lengths[:, 0] > _NOISE * lengths.max(initial=0)
    return orth((rows[kept] / lengths[kept]).T, _NOISE).T if kept.any() else rows[:0]


def stepped(point: Mapping[str, float], names: list[str]) -> Columns:
    """A point, and steps along these parameters, in the order of `differences`."""
    steps = central_steps(len(names))
    columns = {name: np.full(len(steps), value) for name, value in point.items()}
    return columns | {name: point[name] + step for name, step in zip(names, steps.T, strict=True)}
