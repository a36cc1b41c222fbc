"""The linear-Gaussian solve: modes with a unit normal prior, marginalised exactly."""

import hashlib
from collections.abc import Mapping
from copy import copy
from typing import Self

import numpy as np
from scipy.linalg.blas import dtrsm, dtrsv
from scipy.linalg.lapack import dpotrf
from scipy.special import ndtri

from cobaya_bisq.arrays import Array, Indices


class Conditional:
    """The Gaussian of modes z whose whitened residual is `[*z, 1] @ design`.

    `design` has shape (..., n_modes + 1, n_data). One Cholesky factor of 1 + design designᵀ holds
    the best χ², the determinant and the mean.
    """

    def __init__(self, design: Array) -> None:
        self._factorise(np.matmul(design, design.mT, order="C"))

    @classmethod
    def of_normal(cls, normal: Array) -> Self:
        """From design designᵀ, which it overwrites."""
        conditional = cls.__new__(cls)
        conditional._factorise(normal)
        return conditional

    def _factorise(self, normal: Array) -> None:
        self._shape, size = normal.shape[:-1], normal.shape[-1]
        pivots = normal.reshape(*self._shape[:-1], -1)[..., :: size + 1]  # a view of the diagonal
        pivots += 1
        # NumPy has no triangular solve, and LAPACK in place is faster than its batched Cholesky.
        self._factors = list(normal.reshape(-1, size, size).mT)
        for factor in self._factors:
            if dpotrf(factor, 1, 0, 1)[1]:  # lower and in place; keywords would slow the loop
                factor.fill(np.nan)
        self._last = pivots[..., -1][()]
        # The 1 that the identity adds to the last pivot keeps a perfect fit positive definite.
        self.log_evidence = 0.5 * (1 - self._last**2) - np.log(pivots[..., :-1]).sum(axis=-1)

    def draw(self, noise: Array | float) -> Array:
        """`[*z, 1]`, for unit normal `noise` of shape (..., n_modes). No noise gives the mean."""
        state = np.empty(self._shape)
        state[..., :-1], state[..., -1] = noise, self._last
        for factor, row in zip(self._factors, state.reshape(len(self._factors), -1), strict=True):
            dtrsv(factor, row, 1, 0, 1, 1, 0, 1)  # row = factor⁻ᵀ row
        return state

    def moments(self, response: Array) -> tuple[Array, Array]:
        """The mean and covariance of `[*z, 1] @ response`, for one batch axis."""
        white = np.array(response.mT, order="C").mT
        for factor, columns in zip(self._factors, white, strict=True):
            dtrsm(1.0, factor, columns, 0, 1, 0, 0, 1)  # columns = factor⁻¹ columns
        return white[:, -1] * self._last[:, None], white[:, :-1].mT @ white[:, :-1]

    def solved(self, columns: Array) -> Array:
        """The covariance of the modes times these columns, for one batch axis."""
        padded = np.zeros((len(columns), columns.shape[2], self._shape[-1]))
        padded[..., :-1] = columns.mT
        for factor, each in zip(self._factors, padded.mT, strict=True):
            dtrsm(1.0, factor, each, 0, 1, 0, 0, 1)
            each[-1] = 0  # which leaves the last row of the factor out
            dtrsm(1.0, factor, each, 0, 1, 1, 0, 1)
        return padded[..., :-1].mT

    def take(self, rows: Indices) -> Self:
        part = copy(self)
        part._shape, part._factors = (len(rows), self._shape[-1]), [self._factors[r] for r in rows]
        part._last, part.log_evidence = self._last[rows], self.log_evidence[rows]
        return part


def keyed_normals(key: Mapping[str, float], salt: str, count: int) -> Array:
    """Unit normals that depend on the values of `key` and on `salt` alone, in every process.

    A chain needs one draw for each point, and hashing is faster than seeding a generator.
    """
    message = np.array([key[name] for name in sorted(key)], "<f8").tobytes() + salt.encode()
    bits = np.frombuffer(hashlib.shake_128(message).digest(4 * count), "<u4")
    return ndtri((bits + 0.5) / 2**32)
