"""Measured multipoles in the likelihood's metric: whitened, with the broadband taken out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.options import ReduceOptions
from cobaya_bisq.measurement import Measurement
from cobaya_bisq.physics.correlation import Bins
from cobaya_bisq.reduced_basis import orthonormal_transform
from cobaya_bisq.reduced_basis.metric import Metric


def hartlap_factor(n_mocks: int, n_data: int) -> float:
    """The bias of an inverse sample covariance (Hartlap, Simon & Schneider 2007)."""
    if n_mocks <= n_data + 4:
        raise BisqError(
            f"{n_mocks} mocks are too few for {n_data} data points: `n_mocks` must exceed "
            f"{n_data + 4}. Use more mocks, or fewer bins or multipoles."
        )
    return (n_mocks - 1) / (n_mocks - n_data - 2)


def percival_factor(n_mocks: int, n_data: int, n_params: int) -> float:
    """m1 of Percival et al. 2014: what the covariance's noise adds to parameter variances."""
    spare, n_params = n_mocks - n_data, min(n_params, n_data)
    a, b = np.array([2, spare - 2]) / ((spare - 1) * (spare - 4))
    return float((1 + b * (n_data - n_params)) / (1 + a + b * (n_params + 1)))


class Observation:
    """The measurements, by prefix, that share one covariance.

    Broadband terms have flat priors, so marginalising them is a projection.
    """

    def __init__(
        self,
        measurements: Mapping[str, Measurement],
        covariance: Array,
        broadband: Sequence[float] = (0, -1, -2),
        n_mocks: int | None = None,
        reduce: ReduceOptions | None = None,
        compression_mocks: Array | None = None,
    ) -> None:
        self.measurements, self.covariance = dict(measurements), covariance
        self.powers, self.reduce, self.compression_mocks = broadband, reduce, compression_mocks
        self.values = np.concatenate([m.values for m in measurements.values()])
        self.n_mocks = self._count_mocks(n_mocks)
        self.hartlap = hartlap_factor(self.n_mocks, len(self.values)) if self.n_mocks else 1.0
        self._metric = Metric(covariance * self.hartlap)

        powers = np.array(broadband)[:, None]
        terms = block_diag(
            *((m.s / m.s.mean()) ** powers for m in measurements.values() for _ in m.ells)
        )
        white = self._metric.whiten(terms)
        transform, kept = orthonormal_transform(white)
        if len(kept) < len(terms) or len(terms) >= len(self.values):
            raise BisqError(
                f"`broadband: {list(broadband)}` repeats a power or leaves nothing to fit in "
                f"{len(self.values)} data points. Widen `s_range` or use fewer terms."
            )
        self._broadband, self._white_broadband = transform @ terms, transform @ white
        self.n_broadband = len(terms)

    def with_values(self, values: Array, covariance: Array | None = None) -> "Observation":
        """The same survey, had it measured `values`, and perhaps estimated another covariance."""
        covariance = self.covariance if covariance is None else covariance
        measurements = {
            prefix: replace(
                self.measurements[prefix],
                values=values[own],
                covariance=covariance[np.ix_(own, own)],
            )
            for prefix, own in self.split(np.arange(len(values))).items()
        }
        return Observation(
            measurements, covariance, self.powers, self.n_mocks, self.reduce, self.compression_mocks
        )

    def only(self, prefixes: Sequence[str]) -> "Observation":
        """Some tracers' measurements, under their own block of the covariance."""
        if set(prefixes) == self.measurements.keys():
            return self
        rows = self.split(np.arange(len(self.values)))
        kept = np.concatenate([rows[prefix] for prefix in prefixes])
        measurements = {prefix: self.measurements[prefix] for prefix in prefixes}
        return Observation(
            measurements, self.covariance[np.ix_(kept, kept)], self.powers, self.n_mocks
        )

    def split(self, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Each tracer's part of an array whose last axis is like `values`."""
        ends = np.cumsum([len(m.values) for m in self.measurements.values()])
        return dict(zip(self.measurements, np.split(values, ends[:-1], axis=-1), strict=True))

    def bins(self, prefix: str) -> Bins:
        """Where the theory of a tracer is needed."""
        source = self.measurements[prefix].window or self.measurements[prefix]
        return Bins.grid(source.ells, source.edges)

    def observed(self, theories: Mapping[str, Array]) -> Array:
        """Some tracers' multipoles, each (..., len(bins)), as the survey would see them."""
        batch = next(iter(theories.values())).shape[:-1]
        seen = np.zeros((*batch, len(self.values)))
        for prefix, own in self.split(seen).items():
            if prefix in theories:
                window = self.measurements[prefix].window
                own[:] = theories[prefix] @ window.matrix.T if window else theories[prefix]
        return seen

    def whiten(self, rows: Array) -> Array:
        """A vector or rows like `values`, with unit noise and no broadband left in them."""
        white = self._metric.whiten(rows)
        return white - white @ self._white_broadband.T @ self._white_broadband

    def best_broadband(self, residuals: Array) -> Array:
        """The broadband that best fits a residual, or each row of them."""
        return self._metric.whiten(residuals) @ self._white_broadband.T @ self._broadband

    def percival(self, n_params: int) -> float:
        """The factor on the covariance for a fit of `n_params` beside the broadband."""
        if self.n_mocks is None:
            return 1.0
        return percival_factor(self.n_mocks, len(self.values), n_params + self.n_broadband)

    def _count_mocks(self, stated: int | None) -> int | None:
        counted = next(iter(self.measurements.values())).n_mocks
        if stated and counted and stated != counted:
            raise BisqError(
                f"`n_mocks` is {stated}, but `covariance` holds {counted} mocks. Leave it out."
            )
        if (stated or counted) and self.compression_mocks is not None:
            raise BisqError(
                "`reduce: {mocks}` needs a `covariance` without noise, such as an analytic one, "
                "and no `n_mocks`: compressing with a noisy covariance does not undo its noise."
            )
        return stated or counted
