"""The linear-Gaussian solve: modes with a unit normal prior, marginalised exactly."""

import math
from functools import cache

import numpy as np
from scipy.linalg.blas import dsyrk, dtrsv
from scipy.linalg.lapack import dpotrf
from scipy.special import ndtri

from cobaya_bisq.arrays import Array

_POOL_SIZE = 131071  # a prime
_NORMALS = np.random.default_rng(0).permutation(ndtri((np.arange(_POOL_SIZE) + 0.5) / _POOL_SIZE))


@cache
def _identity(size: int) -> Array:
    return np.eye(size, order="F")


class Conditional:
    """The Gaussian of modes z whose whitened residual is `design @ [*z, 1]`.

    One Cholesky factor of the bordered normal matrix holds the best χ², the determinant and the
    means. The direct BLAS calls matter: at this size SciPy's wrappers cost more than the work.
    """

    __slots__ = ("_last", "_upper", "log_evidence", "log_volume")

    def __init__(self, design: Array) -> None:
        normal = dsyrk(1.0, design.T, 1.0, _identity(design.shape[1]))
        self._upper, failed = dpotrf(normal, 0, 0, 1)
        *pivots, self._last = self._upper.diagonal().tolist()
        self.log_volume = math.nan if failed else -sum(map(math.log, pivots))
        # The identity adds 1 to the border too, which keeps a perfect fit positive definite.
        self.log_evidence = 0.5 * (1 - self._last**2) + self.log_volume

    @property
    def root(self) -> Array:
        """The upper triangular R for which R (z − mean) is a unit normal."""
        return np.triu(self._upper[:-1, :-1])

    def mean(self) -> Array:
        """The state `[*z, 1]` at the conditional mean."""
        return self.shifted(np.zeros(len(self._upper)))

    def draw(self, key: tuple[float, ...]) -> Array:
        """A state drawn from the conditional. The same key gives the same draw.

        Seeding a generator would cost as much as the likelihood, so the key picks a stretch of
        shuffled normal quantiles. Python hashes numbers alike in every process.
        """
        size = len(self._upper)
        start = hash(key) % _POOL_SIZE % (_POOL_SIZE - size)
        return self.shifted(_NORMALS[start : start + size].copy())

    def shifted(self, noise: Array) -> Array:
        """The state at which R (z − mean) is `noise`, whose spare last entry is overwritten."""
        noise[-1] = self._last
        return dtrsv(self._upper, noise)
