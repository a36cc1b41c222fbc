"""The metric of a Gaussian likelihood, and the selection and orthonormalisation of whitened rows.

The scheme is that of Field, Galley, Hesthaven, Kaye & Tiglio (2014, PRX 4, 031006), and the
signatures are those of `bayesmith.exact.reduced_basis`.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import qr, solve_triangular

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError

# A Gram matrix squares the condition number, so directions below √eps are of no use in one.
RANK_CUT = float(np.sqrt(np.finfo(np.float64).eps))


def as_real(values: ArrayLike, name: str) -> Array:
    """NumPy would drop an imaginary part, with no more than a warning."""
    if np.iscomplexobj(values):
        raise BisqError(
            f"{name} must be real. Stack real and imaginary parts side by side, and give the "
            "covariance of that vector."
        )
    return np.asarray(values, dtype=np.float64)


class Metric:
    """Whitens by a dense covariance, or by a vector of variances.

    A sample that is True in `mask`, or has infinite variance, has no weight: it whitens to zero,
    whatever it holds.
    """

    def __init__(self, covariance: ArrayLike, mask: ArrayLike | None = None) -> None:
        matrix = as_real(covariance, "covariance")
        if matrix.ndim not in (1, 2) or len(set(matrix.shape)) != 1:
            raise BisqError(
                f"covariance must be square or a vector of variances, not of shape {matrix.shape}."
            )
        self.size = len(matrix)
        variances = matrix if matrix.ndim == 1 else matrix.diagonal()
        self.used = ~np.isposinf(variances)
        if mask is not None:
            mask = np.asarray(mask)
            if mask.shape != (self.size,) or mask.dtype != bool:
                raise BisqError(f"mask must be {self.size} booleans, True where a sample is out.")
            self.used &= ~mask
        if not (variances[self.used] > 0).all():
            raise BisqError("covariance has a variance that is not positive. Mask that sample.")
        self._errors = np.sqrt(variances[self.used])
        self._factor = None
        if matrix.ndim == 2:
            used = matrix[np.ix_(self.used, self.used)]
            correlation = used / np.outer(self._errors, self._errors)
            if not np.abs(correlation - correlation.T).max(initial=0) < 1e-6:
                raise BisqError("covariance must be finite and symmetric.")
            try:
                self._factor = np.linalg.cholesky(correlation)
            except np.linalg.LinAlgError:
                raise BisqError("covariance is not positive definite.") from None

    def whiten(self, rows: ArrayLike) -> Array:
        """Whiten one vector or each row of a matrix."""
        values = as_real(rows, "Every vector")
        if values.ndim not in (1, 2) or values.shape[-1] != self.size:
            raise BisqError(
                f"Expected rows of {self.size} samples, as in the covariance, "
                f"but got shape {values.shape}."
            )
        scaled = values[..., self.used] / self._errors
        if not np.isfinite(scaled).all():
            raise BisqError("A sample that is not masked holds NaN or infinity.")
        if self._factor is not None:
            scaled = solve_triangular(self._factor, scaled.T, lower=True, check_finite=False).T
        whitened = np.zeros(values.shape)
        whitened[..., self.used] = scaled
        return whitened

    def weigh(self, whitened: Array) -> Array:
        """Rows whose product with a vector's `used` samples is that of these with it whitened."""
        rows = whitened[:, self.used]
        if self._factor is not None:
            rows = solve_triangular(self._factor, rows.T, lower=True, trans="T").T
        return rows / self._errors


def _as_rows(values: ArrayLike, name: str) -> Array:
    """`values` as a finite float64 matrix."""
    rows = as_real(values, name)
    if rows.ndim != 2:
        raise BisqError(f"{name} must be 2-D, one direction a row, but has shape {rows.shape}.")
    if not np.isfinite(rows).all():
        row = np.flatnonzero(~np.isfinite(rows).all(axis=1))[0]
        raise BisqError(f"{name} must be finite, but row {row} holds NaN or infinity.")
    return rows


def numerical_rank(whitened_bank: ArrayLike) -> int:
    """How many singular values exceed √eps times the largest. An empty or zero bank has none."""
    bank = _as_rows(whitened_bank, "whitened_bank")
    if bank.size == 0:
        return 0
    singular = np.linalg.svd(bank, compute_uv=False)
    return int(np.count_nonzero(singular > RANK_CUT * singular[0]))


def orthonormal_transform(
    candidates: ArrayLike, rtol: float | None = None
) -> tuple[Array, tuple[int, ...]]:
    """`(M, kept)`, with `M @ candidates` orthonormal and its first rows spanning the first kept.

    A candidate is dropped if what earlier ones leave of it is shorter than `rtol` (√eps) times the
    longest row. Apply M to unwhitened rows to get the same combinations of them.
    """
    _, transform, kept = _gram_schmidt(candidates, rtol)
    return transform, kept


def orthonormalise(candidates: ArrayLike, rtol: float | None = None) -> Array:
    """The orthonormal rows of `orthonormal_transform`, without the rounding of applying M."""
    return _gram_schmidt(candidates, rtol)[0]


def _gram_schmidt(
    candidates: ArrayLike, rtol: float | None
) -> tuple[Array, Array, tuple[int, ...]]:
    rows = _as_rows(candidates, "candidates")
    if rtol is not None and not rtol >= 0:
        raise BisqError(f"rtol must be zero or positive, not {rtol}.")
    # A power of two, so that no norm overflows and nothing is rounded.
    scale = np.ldexp(1.0, np.frexp(np.abs(rows).max(initial=0))[1])
    rows = rows / scale
    floor = (RANK_CUT if rtol is None else rtol) * np.linalg.norm(rows, axis=1).max(initial=0)
    count, length = rows.shape
    # Each vector carries its own coefficients behind it, so one subtraction updates both.
    accepted: list[Array] = []
    kept: list[int] = []
    for index, vector in enumerate(np.hstack([rows, np.eye(count)])):
        for _ in range(2):  # one pass loses orthogonality on nearly dependent rows
            for earlier in accepted:
                vector -= earlier[:length].dot(vector[:length]) * earlier
        norm = np.linalg.norm(vector[:length])
        if norm > floor and len(kept) < length:
            accepted.append(vector / norm)
            kept.append(index)
    both = np.reshape(accepted, (len(kept), length + count))
    return both[:, :length], both[:, length:] / scale, tuple(kept)


def select_svd(whitened_bank: ArrayLike, count: int) -> Array:
    """The `count` leading right singular directions of the bank."""
    bank = _as_rows(whitened_bank, "whitened_bank")
    return np.linalg.svd(bank, full_matrices=False)[2][: _checked(count)]


def select_greedy(whitened_bank: ArrayLike, count: int) -> Array:
    """Rows of the bank, each the worst represented by those before it, up to the bank's rank."""
    bank = _as_rows(whitened_bank, "whitened_bank")
    return bank[greedy_order(bank, count)]


def greedy_order(bank: Array, count: int) -> list[int]:
    """The indices of `select_greedy`'s rows, which are the pivots of a QR decomposition."""
    count = min(_checked(count), numerical_rank(bank))
    return qr(bank.T, mode="r", pivoting=True)[1][:count].tolist() if count else []


def _checked(count: int) -> int:
    if count < 0:
        raise BisqError(f"count must be zero or positive, not {count}.")
    return count
