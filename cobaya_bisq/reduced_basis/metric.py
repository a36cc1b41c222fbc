"""The metric of a Gaussian likelihood."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError


class Metric:
    """Whitens by a dense covariance, or by a vector of variances.

    A sample that is True in `mask`, or has infinite variance, has no weight: it whitens to zero,
    whatever it holds.
    """

    def __init__(self, covariance: ArrayLike, mask: ArrayLike | None = None) -> None:
        matrix = np.asarray(covariance, dtype=np.float64)
        if matrix.ndim not in (1, 2) or len(set(matrix.shape)) != 1:
            raise BisqError(
                f"covariance must be square or a vector of variances, not of shape {matrix.shape}."
            )
        self.size = len(matrix)
        variances = matrix if matrix.ndim == 1 else matrix.diagonal()
        self._used = ~np.isposinf(variances)
        if mask is not None:
            mask = np.asarray(mask)
            if mask.shape != (self.size,) or mask.dtype != bool:
                raise BisqError(f"mask must be {self.size} booleans, True where a sample is out.")
            self._used &= ~mask
        if not (variances[self._used] > 0).all():
            raise BisqError("covariance has a variance that is not positive. Mask that sample.")
        self._errors = np.sqrt(variances[self._used])
        self._factor = None
        if matrix.ndim == 2:
            used = matrix[np.ix_(self._used, self._used)]
            correlation = used / np.outer(self._errors, self._errors)
            if not np.abs(correlation - correlation.T).max(initial=0) < 1e-6:
                raise BisqError("covariance must be finite and symmetric.")
            try:
                self._factor = np.linalg.cholesky(correlation)
            except np.linalg.LinAlgError:
                raise BisqError("covariance is not positive definite.") from None

    def whiten(self, rows: ArrayLike) -> Array:
        """Whiten one vector or each row of a matrix."""
        values = np.asarray(rows, dtype=np.float64)
        if values.ndim not in (1, 2) or values.shape[-1] != self.size:
            raise BisqError(
                f"Expected rows of {self.size} samples, as in the covariance, "
                f"but got shape {values.shape}."
            )
        scaled = values[..., self._used] / self._errors
        if not np.isfinite(scaled).all():
            raise BisqError("A sample that is not masked holds NaN or infinity.")
        if self._factor is not None:
            scaled = solve_triangular(self._factor, scaled.T, lower=True, check_finite=False).T
        whitened = np.zeros(values.shape)
        whitened[..., self._used] = scaled
        return whitened
