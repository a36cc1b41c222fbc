"""A nested basis for a model's predictions, orthonormal in the likelihood's metric."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.reduced_basis.algebra import (
    RANK_CUT,
    Metric,
    as_real,
    greedy_order,
    orthonormal_transform,
    select_svd,
)


@dataclass(frozen=True, eq=False)
class Fidelity:
    """What each prefix of a basis loses. Entry i of each array is for `sizes[i]` rows."""

    sizes: Array
    worst_chi2_error: Array
    median_chi2_error: Array
    fisher_share: dict[str, Array]

    def smallest_size(self, tolerance: float) -> int | None:
        """The fewest rows whose worst χ² error is within `tolerance`, if any are."""
        within = self.sizes[self.worst_chi2_error <= tolerance]
        return int(within[0]) if len(within) else None

    def __str__(self) -> str:
        names = ["size", "worst Δχ²", "median Δχ²", *self.fisher_share]
        columns = [self.sizes, self.worst_chi2_error, self.median_chi2_error]
        table = np.transpose([*columns, *self.fisher_share.values()])
        lines = [names, *([f"{value:.4g}" for value in row] for row in table)]
        return "\n".join(" ".join(f"{cell:>11}" for cell in line) for line in lines)


class ReducedBasis:
    """Score directions first, then the leading directions of a bank of predictions.

    `scores` maps each parameter's name to ∂μ/∂θ, and `bank` holds one prediction a row. Scores
    alone give MOPED, and a bank alone gives PCA. Without `size` the bank is used to its numerical
    rank. `covariance` and `mask` are as in `Metric`.

    `whitened` holds the orthonormal rows, and `raw` the same combinations of the unwhitened
    inputs, masked samples included.
    """

    def __init__(
        self,
        covariance: ArrayLike,
        scores: Mapping[str, ArrayLike] | None = None,
        bank: ArrayLike | None = None,
        *,
        size: int | None = None,
        select: Literal["svd", "greedy"] = "svd",
        mask: ArrayLike | None = None,
    ) -> None:
        if select not in ("svd", "greedy"):
            raise BisqError(f"select must be svd or greedy, not {select!r}.")
        self.metric = Metric(covariance, mask)
        self.scores = {n: as_real(row, f"The score of {n}") for n, row in (scores or {}).items()}
        if size is not None and size < len(self.scores):
            raise BisqError(f"size {size} cannot hold {len(self.scores)} seeds. Raise it.")
        self.raw = self.whitened = np.empty((0, self.metric.size))
        self._add_seeds()
        if bank is not None:
            room = (self.metric.size if size is None else size) - len(self)
            self._append(self._picks(np.atleast_2d(as_real(bank, "bank")), room, select))
        if len(self) == 0:
            raise BisqError("The basis is empty. Give scores, or a bank that is not zero.")

    def __len__(self) -> int:
        return len(self.whitened)

    def project(self, values: ArrayLike) -> Array:
        """Coefficients of one unwhitened vector, or of each row. Their noise is a unit normal."""
        return self.metric.whiten(values) @ self.whitened.T

    def expand(self, coefficients: ArrayLike) -> Array:
        """The unwhitened vector, or vectors, with these coefficients."""
        return as_real(coefficients, "coefficients") @ self.raw

    def truncated(self, size: int) -> Self:
        """The basis of the first `size` rows."""
        if not 1 <= size <= len(self):
            raise BisqError(f"size must be between 1 and {len(self)}, not {size}.")
        prefix = copy.copy(self)
        prefix.raw, prefix.whitened = self.raw[:size], self.whitened[:size]
        return prefix

    def fidelity(
        self,
        draws: ArrayLike,
        data: ArrayLike | None = None,
        scores: Mapping[str, ArrayLike] | None = None,
    ) -> Fidelity:
        """Judge each prefix on `draws`, predictions that did not build the basis.

        The χ² error is that of projecting a draw onto the prefix: against `data` if given, and
        otherwise against the draw itself. Fisher shares are of `scores`, by default the seeds.
        """
        white = self.metric.whiten(np.atleast_2d(draws))
        error = self._beyond_each_prefix(white, white)
        if data is not None:
            error -= 2 * self._beyond_each_prefix(white, self.metric.whiten(data))
        shares: dict[str, Array] = {}
        for name, score in (self.scores if scores is None else scores).items():
            row = self.metric.whiten(score)
            shares[name] = np.cumsum((self.whitened @ row) ** 2) / (row @ row)
        error = np.abs(error)
        sizes = np.arange(1.0, len(self) + 1)
        return Fidelity(sizes, error.max(axis=0), np.median(error, axis=0), shares)

    def _beyond_each_prefix(self, left: Array, right: Array) -> Array:
        """Dot products outside each prefix, summed from the far end so that nothing cancels."""
        a, b = left @ self.whitened.T, right @ self.whitened.T
        outside = np.sum((left - a @ self.whitened) * (right - b @ self.whitened), axis=-1)
        terms = np.c_[(a * b)[:, 1:], outside]
        return np.cumsum(terms[:, ::-1], axis=1)[:, ::-1]

    def _add_seeds(self) -> None:
        for name, score in self.scores.items():
            if score.ndim != 1:
                raise BisqError(f"The score of {name} must be 1-D, not of shape {score.shape}.")
            if not self.metric.whiten(score).any():
                raise BisqError(f"The score of {name} is zero in the data. Leave it out.")
        names = list(self.scores)
        kept = self._append(np.reshape(list(self.scores.values()), (-1, self.metric.size)))
        for index in sorted(set(range(len(names))) - set(kept)):
            raise BisqError(
                f"The seed {names[index]} is degenerate with the seeds before it "
                f"({', '.join(names[:index])}). Leave one of them out."
            )

    def _picks(self, bank: Array, count: int, select: str) -> Array:
        """Unwhitened candidates for what the rows so far leave of the bank."""
        white = self.metric.whiten(bank)
        floor = RANK_CUT * np.linalg.norm(white, axis=1).max(initial=0)
        explained = white @ self.whitened.T
        white, bank = white - explained @ self.whitened, bank - explained @ self.raw
        if select == "greedy":
            mixtures: Array = np.eye(len(bank))[greedy_order(white, count)]
        else:
            mixtures = select_svd(white.T, count)
        return mixtures[np.linalg.norm(mixtures @ white, axis=1) > floor] @ bank

    def _append(self, candidates: Array) -> tuple[int, ...]:
        # At unit length, no candidate is dropped for being small beside another.
        white = self.metric.whiten(candidates)
        lengths = np.hypot.reduce(white, axis=1)[:, None]
        raw = np.vstack([self.raw, candidates / lengths])
        white = np.vstack([self.whitened, white / lengths])
        transform, kept = orthonormal_transform(white)
        # Applying a transform with large entries costs digits, which a second one restores.
        raw, white = transform @ raw, transform @ white
        transform, _ = orthonormal_transform(white)
        self.raw, self.whitened = transform @ raw, transform @ white
        return kept
