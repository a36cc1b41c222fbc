"""Functions of separation, held as a quadrature rule so that any transform of them is a sum."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cobaya_bisq.arrays import Array

_PANEL = 5.0  # Mpc/h; eight Gauss nodes on it resolve j0(kr) up to k = 2 h/Mpc
_NODES = 8

gauss_legendre = cache(np.polynomial.legendre.leggauss)


def gauss_panels(edges: ArrayLike, nodes: int) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights, each (n, nodes), on the n intervals `edges` (n, 2)."""
    low, high = np.asarray(edges, float).T[:, :, None]
    x, weight = gauss_legendre(nodes)
    return (low + high) / 2 + (high - low) / 2 * x, (high - low) / 2 * weight


def over_shells(edges: Array, nodes: int) -> tuple[Array, Array]:
    """Nodes and weights, each (n, nodes), for the mean over the volume of each of n bins."""
    x, _ = gauss_panels(edges, nodes)
    volume = x.clip(1e-30) ** 2 * gauss_legendre(nodes)[1]
    return x, volume / volume.sum(axis=1, keepdims=True)


class RadialFunctions(NamedTuple):
    """Functions f_i(r), such that ∫ d³r f_i(r) g(r) = Σ_j masses[j, i] g(r[j])."""

    r: Array
    masses: Array

    @classmethod
    def tabulate(
        cls, functions: Callable[[Array], Array], r_min: float, r_max: float
    ) -> "RadialFunctions":
        """Tabulate `functions(r)`, of shape (n, len(r)) or (len(r),), as zero outside the range."""
        breaks = np.linspace(r_min, r_max, int(np.ceil((r_max - r_min) / _PANEL)) + 1)
        if r_min == 0:
            # A real ξ diverges at the origin, and the quadrupole feels its integral.
            breaks = np.concatenate([[0], breaks[1] * np.array([0.04, 0.2]), breaks[1:]])
        r, dr = (a.ravel() for a in gauss_panels(np.c_[breaks[:-1], breaks[1:]], _NODES))
        return cls(r, (4 * np.pi * r**2 * dr * np.atleast_2d(functions(r))).T)

    def combined(self, weights: Array) -> "RadialFunctions":
        """The functions Σ_i weights[i, j] f_i."""
        return RadialFunctions(self.r, self.masses @ weights)

    def beside(self, other: "RadialFunctions") -> "RadialFunctions":
        """These functions, then the other's."""
        masses = np.zeros(np.add(self.masses.shape, other.masses.shape))
        rows, columns = self.masses.shape
        masses[:rows, :columns], masses[rows:, columns:] = self.masses, other.masses
        return RadialFunctions(np.concatenate([self.r, other.r]), masses)
