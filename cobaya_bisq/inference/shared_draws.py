"""One set of draws for the posteriors of many data vectors that share their bins and covariance.

Let other data lie δ from a posterior's own, whitened. At a draw whose design has the rows M and
whose residual at the best modes is r, their likelihood and their modes differ from its own by

    Δ ln L = r·δ + ½ δᵀ Mᵀ G δ − ½ δ·δ,        Δz = G δ,        G = (1 + M Mᵀ)⁻¹ M

The last term is the same for all draws. The others are one matrix product for all draws and data.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from cobaya_bisq.arrays import Array, Columns, batches, joined, rows_of
from cobaya_bisq.inference.convergence import Draws
from cobaya_bisq.inference.importance import strays_of
from cobaya_bisq.inference.mixture import EXTRA_UNIFORMS, Mixture, quasi_random, tempered
from cobaya_bisq.inference.posterior import Posterior

MOST_PARAMETERS = 24  # beyond which no two mocks' posteriors overlap enough

_ROUNDS, _ROUND = 4, 2500  # of adapting, and the draws in each
_LEARNT_FROM = 400  # data vectors
_STRAYS = 0.05
_SPREAD = 2.5  # of the first variances: mocks scatter by their errors, and each has its own too
_DRAWS_PER_SAMPLE, _MOST_BYTES = 60, 3e8
_UNSEEN = 3e-3  # in σ; no mode moves the data so much along the directions that are left out
_AT_ONCE = 64  # data vectors
_FAINTEST = -60.0  # in the logarithm; single precision is slow for lighter weights


class Served(NamedTuple):
    """One data vector's draws of equal weight, with the `x` of the best and their effective size.

    `state` holds the modes of each draw, and then a 1.
    """

    params: Columns
    state: Array
    x: Array
    n_effective: float


class SharedDraws:
    """For a posterior with one term of clustering, and data at these `offsets` from its own."""

    def __init__(
        self, posterior: Posterior, offsets: Array, n_effective: int, rng: np.random.Generator
    ) -> None:
        (self._term,) = posterior.clustering
        self._posterior, self._offsets, self._rng = posterior, offsets, rng
        self._n_effective, size = n_effective, offsets.shape[1]
        peaks = Mixture.at_peaks(posterior.peaks)
        body = Mixture(peaks.shares, peaks.centres, _SPREAD * peaks.scales)
        self._span: Array = np.eye(size)
        self._span = self._span_of_modes(self._drawn(self._with_strays(body), _ROUND // 5))
        self._pairs = np.triu_indices(self._span.shape[1])
        proposal = self._adapted(body)
        floats = len(self._pairs[0]) + size + self._term.n_modes * (self._span.shape[1] + 1)
        count = min(_DRAWS_PER_SAMPLE * n_effective, int(_MOST_BYTES / (4 * floats)))
        self._draws = self._drawn(proposal, count)
        self._params = posterior.priors.at(self._draws["x"])

    def serve(self, count: int) -> Iterator[Served | None]:
        """This many draws for each data vector, or None for one that fails the diagnostics."""
        draws = self._draws
        for rows in batches(np.arange(len(self._offsets)), _AT_ONCE):
            log_weights = self._log_weights(draws, self._offsets[rows])
            log_weights -= log_weights.max(axis=1, keepdims=True)
            for offset, logarithms in zip(self._offsets[rows], log_weights, strict=True):
                weights = np.exp(logarithms.clip(_FAINTEST)).astype(float)
                weighed = Draws({}, weights, 0.0, len(weights))
                if not weighed.passes(self._n_effective):
                    yield None
                    continue
                total = weights.cumsum()
                marks = (np.arange(count) + self._rng.random()) / count * total[-1]
                chosen = np.searchsorted(total, marks)
                state = draws["state"][chosen]
                state[:, :-1] += draws["gain"][chosen] @ (offset @ self._span).astype(np.float32)
                best = chosen[(logarithms[chosen] + draws["log_proposal"][chosen]).argmax()]
                params = {name: column[chosen] for name, column in self._params.items()}
                yield Served(params, state, draws["x"][best], weighed.n_effective)

    def _adapted(self, body: Mixture) -> Mixture:
        """Fitted to √(Σ posterior²), which makes the least of the mean of 1 / effective size."""
        offsets = self._offsets[self._rng.permutation(len(self._offsets))[:_LEARNT_FROM]]
        proposals, pool = list[Mixture](), dict[str, Array]()
        for _ in range(_ROUNDS):
            proposals.append(self._with_strays(body))
            draws = self._drawn(proposals[-1], _ROUND)
            log_densities = self._log_weights(draws, offsets).T + draws["log_proposal"][:, None]
            pool = joined([pool, {"x": draws["x"], "log_densities": log_densities}])
            log_proposal = np.logaddexp.reduce([each.log_density(pool["x"]) for each in proposals])
            log_weights = (pool["log_densities"] - log_proposal[:, None]).astype(np.float32)
            weights = np.exp((log_weights - log_weights.max(axis=0)).clip(_FAINTEST / 2))
            target = np.linalg.norm(weights / weights.sum(axis=0), axis=1).astype(float)
            target = tempered(np.log(target), 10 * pool["x"].shape[1])
            strays = strays_of(self._posterior, body)
            body = body.fitted(pool["x"], target, strays, _STRAYS, self._rng)
        return self._with_strays(body)

    def _with_strays(self, body: Mixture) -> Mixture:
        return body.beside(strays_of(self._posterior, body), _STRAYS)

    def _drawn(self, proposal: Mixture, count: int) -> Columns:
        """Draws in the order of the first tracer's dilation, which keeps resampling even in it."""
        priors, first = self._posterior.priors, next(iter(self._term.tracers.values()))
        size, seed = len(priors) + EXTRA_UNIFORMS, int(self._rng.integers(2**63))
        uniforms = quasi_random(size + self._term.n_modes, seed, 0, count)
        x, noise = proposal.draw(uniforms[:, :size]), ndtri(uniforms[:, size:])
        order = np.argsort(np.zeros(count) + first.dilation(priors.at(x)))
        points = {
            "x": x[order],
            "noise": noise[order],
            "log_proposal": proposal.log_density(x[order]),
        }
        # Filled piece by piece, since joining the pieces would take thrice the memory.
        draws, filled = dict[str, Array](), 0
        for rows in batches(np.arange(count), _ROUND):
            piece = self._posterior.map_in_batches(self._coefficients, rows_of(points, rows))
            size = len(piece.get("x", ()))
            for name, column in piece.items():
                empty = np.empty((count, *column.shape[1:]), column.dtype)
                draws.setdefault(name, empty)[filled : filled + size] = column
            filled += size
        return rows_of(draws, slice(filled))

    def _coefficients(self, params: Columns, points: Columns) -> Columns:
        designs, span = self._term.designs(params), self._span
        conditional = self._term.conditional(designs, params)
        design = np.concatenate([*designs.values()], axis=-1)
        gain = conditional.solved(modes := design[:, :-1] @ span)
        residual = (conditional.draw(0.0)[:, None] @ design)[:, 0]
        rows, columns = np.triu_indices(span.shape[1])
        curvature = (modes.mT @ gain)[:, rows, columns] * np.where(rows == columns, 0.5, 1)
        points["log_density"] += conditional.log_evidence
        noise = points.pop("noise")
        return points | {
            "by_offset": np.hstack([residual, curvature], dtype=np.float32),
            "gain": gain.astype(np.float32),
            "state": conditional.draw(noise),
        }

    def _span_of_modes(self, draws: Columns) -> Array:
        """Orthonormal columns for all that the modes can do to the data."""
        gains = draws["gain"].reshape(-1, len(self._span)).astype(float)
        variances, axes = np.linalg.eigh(gains.T @ gains / len(draws["x"]))
        return axes[:, variances > _UNSEEN**2]

    def _log_weights(self, draws: Columns, offsets: Array) -> Array:
        """A row for each offset."""
        seen, (rows, columns) = offsets @ self._span, self._pairs
        powers = np.hstack([offsets, seen[:, rows] * seen[:, columns]], dtype=np.float32)
        own = draws["log_density"] - draws["log_proposal"]
        return powers @ draws["by_offset"].T + (own - own.max()).astype(np.float32)
