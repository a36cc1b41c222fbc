"""The multipoles and bins, in s or in k, at which a theory is needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cobaya_bisq.arrays import Array, Indices
from cobaya_bisq.physics.quadrature import gauss_legendre, gauss_panels


@dataclass(frozen=True, eq=False)
class Bins:
    """A list of points: the multipole `ell` and the `edges` of each. A bin may have no width."""

    ell: Indices
    edges: Array

    @classmethod
    def grid(cls, ells: Sequence[int], edges: Array) -> Self:
        """The same bins for each multipole, one multipole after another."""
        return cls(np.repeat(ells, len(edges)), np.tile(edges, (len(ells), 1)))

    def __len__(self) -> int:
        return len(self.ell)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.ell[rows], self.edges[rows])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bins) and self._content() == other._content()

    def __hash__(self) -> int:
        return hash(self._content())

    @property
    def ells(self) -> list[int]:
        return sorted(set(self.ell.tolist()))

    def quadrature(self, count: int) -> tuple[Array, Array]:
        """Nodes and weights, each (len(self), count), for the mean over each bin's volume."""
        nodes, _ = gauss_panels(self.edges, count)
        volume = nodes.clip(1e-30) ** 2 * gauss_legendre(count)[1]
        return nodes, volume / volume.sum(axis=1, keepdims=True)

    def _content(self) -> tuple[bytes, bytes]:
        return self.ell.tobytes(), self.edges.tobytes()
