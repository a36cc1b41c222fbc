"""The linear-Gaussian solve: modes with a unit normal prior, marginalised exactly."""

import hashlib
from collections.abc import Mapping
from functools import cache

import numpy as np
from scipy.special import ndtri

from cobaya_bisq.arrays import Array

_identity = cache(np.eye)


class Conditional:
    """The Gaussian of modes z whose whitened residual is `[*z, 1] @ design`.

    `design` has shape (..., n_modes + 1, n_data). One Cholesky factor of 1 + design designᵀ holds
    the best χ², the determinant and the mean.
    """

    def __init__(self, design: Array) -> None:
        normal = design @ design.mT + _identity(design.shape[-2])
        try:
            self._lower = np.linalg.cholesky(normal)
        except np.linalg.LinAlgError:  # only what is not finite can spoil such a matrix
            self._lower = np.full(normal.shape, np.nan)
        pivots = self._lower.diagonal(axis1=-2, axis2=-1)
        self._last = pivots[..., -1][()]
        # The 1 that the identity adds to the last pivot keeps a perfect fit positive definite.
        self.log_evidence = 0.5 * (1 - self._last**2) - np.log(pivots[..., :-1]).sum(axis=-1)

    def draw(self, noise: Array | float) -> Array:
        """`[*z, 1]`, for unit normal `noise` of shape (..., n_modes). No noise gives the mean."""
        column = np.empty((*self._lower.shape[:-1], 1))
        column[..., :-1, 0], column[..., -1, 0] = noise, self._last
        return np.linalg.solve(self._lower.mT, column)[..., 0]


def keyed_normals(key: Mapping[str, float], salt: str, count: int) -> Array:
    """Unit normals that depend on the values of `key` and on `salt` alone, in every process.

    A chain needs one draw for each point, and hashing is faster than seeding a generator.
    """
    message = np.array([key[name] for name in sorted(key)], "<f8").tobytes() + salt.encode()
    bits = np.frombuffer(hashlib.shake_128(message).digest(4 * count), "<u4")
    return ndtri((bits + 0.5) / 2**32)
