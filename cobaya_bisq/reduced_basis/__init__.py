"""Whitened reduced bases, seeded with score directions. Usable on any model, without Cobaya."""

from cobaya_bisq.reduced_basis.algebra import (
    numerical_rank,
    orthonormal_transform,
    orthonormalise,
    select_greedy,
    select_svd,
)
from cobaya_bisq.reduced_basis.basis import Fidelity, ReducedBasis
from cobaya_bisq.reduced_basis.likelihood import ReducedLikelihood

__all__ = [
    "Fidelity",
    "ReducedBasis",
    "ReducedLikelihood",
    "numerical_rank",
    "orthonormal_transform",
    "orthonormalise",
    "select_greedy",
    "select_svd",
]
