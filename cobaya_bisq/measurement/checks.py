"""What makes numbers a data vector and a matrix a covariance."""

from collections.abc import Callable

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError

MAX_POINTS = 5000
# In units of the correlation coefficient. It allows for a matrix printed with five digits.
_ASYMMETRY = 2e-4


def require_within_limit(size: int, name: str) -> None:
    if size > MAX_POINTS:
        raise BisqError(
            f"{name}: {size:,} points are over the limit of {MAX_POINTS:,} in a data vector. "
            "Use wider bins, or save only those that you fit."
        )


def require_symmetric(matrix: Array, name: str, point: Callable[[int], str]) -> None:
    """Entries that are not finite pass: they matter only inside the fit range."""
    scale = np.sqrt(np.abs(matrix.diagonal()))
    with np.errstate(invalid="ignore", over="ignore"):
        uneven = np.abs(matrix - matrix.T) > _ASYMMETRY * np.outer(scale, scale)
    uneven &= np.isfinite(matrix) & np.isfinite(matrix.T)
    for i, j in np.argwhere(uneven)[:1]:
        raise BisqError(
            f"{name} is not symmetric: the entry for {point(i)} and {point(j)} is "
            f"{matrix[i, j]:g}, but its mirror image is {matrix[j, i]:g}. "
            "Save the whole matrix again."
        )


def valid_covariance(matrix: Array, name: str, point: Callable[[int], str]) -> Array:
    """`matrix` made exactly symmetric, if it is a covariance. `point` describes a row."""
    for i, j in np.argwhere(~np.isfinite(matrix))[:1]:
        raise BisqError(
            f"{name}: the entry for {point(i)} and {point(j)} is {matrix[i, j]}, not a finite "
            "number. Repair it, or leave that bin out with `s_range` or `ells`."
        )
    variance = matrix.diagonal()
    for i in np.flatnonzero(variance <= 0)[:1]:
        raise BisqError(
            f"{name} is not positive definite: the diagonal is {variance[i]:g} at {point(i)}. "
            "Repair it, or leave that bin out with `s_range` or `ells`."
        )
    require_symmetric(matrix, name, point)
    correlation = matrix / np.outer(np.sqrt(variance), np.sqrt(variance))
    if not _is_positive_definite(correlation):
        raise BisqError(
            f"{name} is not positive definite: the smallest eigenvalue of its correlation matrix "
            f"is {np.linalg.eigvalsh(correlation)[0]:.2g}. It may come from fewer mocks than it "
            "has bins, or be printed with too few digits. Fit fewer bins or save it again."
        )
    return (matrix + matrix.T) / 2


def _is_positive_definite(correlation: Array) -> bool:
    # Rounding lets a singular matrix through a bare factorisation about half of the time.
    margin = 1e-12 * np.eye(len(correlation))
    try:
        np.linalg.cholesky((correlation + correlation.T) / 2 - margin)
    except np.linalg.LinAlgError:
        return False
    return True
