"""Bases that need no network: a bank's singular vectors, and polynomials."""

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.basis import Basis
from cobaya_bisq.training.bank import Bank


def principal_shapes(bank: Bank, r_power: float = 0.0) -> tuple[Array, Array]:
    """The singular values and shapes of r^r_power ξ, beyond the constant, largest first.

    Each row counts alike, whatever its amplitude. The shapes are of ξ itself.
    """
    scale = bank.r**r_power
    rows = bank.values / bank.heights * scale
    constant = scale / np.linalg.norm(scale)
    rows -= np.outer(rows @ constant, constant)
    _, strengths, shapes = np.linalg.svd(rows, full_matrices=False)
    return strengths, shapes / scale


def svd_basis(bank: Bank, size: int, r_power: float = 0.0) -> Basis:
    """The basis of this size, with the constant in it, that has the least squared error."""
    shapes = principal_shapes(bank, r_power)[1]
    return Basis(bank.r, np.vstack([np.ones_like(bank.r), shapes[: size - 1]]))


def monomial_basis(r: Array, size: int) -> Basis:
    """The span of 1, r, r², …, as Legendre polynomials, which are well conditioned."""
    x = 2 * (r - r[0]) / (r[-1] - r[0]) - 1
    return Basis(r, np.polynomial.legendre.legvander(x, size - 1).T)
