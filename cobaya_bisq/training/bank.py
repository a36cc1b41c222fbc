"""Banks of ξ_lin, and the independent samples that training and testing use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from cobaya_bisq.arrays import Array
from cobaya_bisq.physics.alignment import Curve
from cobaya_bisq.training.cosmology import Cosmology, Family

# Every twentieth point is one of the paper's 60 test separations.
DENSE_POINTS = 1181
# The weight prior's mean is that of the `usual` sample, and each other one gives a block.
PRIOR_SAMPLES = ("usual", "smooth", "features")


@dataclass(frozen=True, eq=False)
class Bank:
    """f(r; θ): each member has a row of `values`, and an entry in each of `parameters`."""

    r: Array
    values: Array
    parameters: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Sequence[int]) -> "Bank":
        parameters = {name: column[rows] for name, column in self.parameters.items()}
        return Bank(self.r, self.values[rows], parameters)

    def on_grid(self, points: int, r_range: tuple[float, float] | None = None) -> "Bank":
        """The same bank on an even grid, over its whole range or a part of it."""
        low, high = r_range or (self.r[0], self.r[-1])
        r = np.linspace(low, high, points)
        return Bank(r, self._spline(r), self.parameters)

    @cached_property
    def _spline(self) -> CubicSpline:
        return CubicSpline(self.r, self.values, axis=1)

    @property
    def theta(self) -> Array:
        return np.column_stack(list(self.parameters.values()))

    @cached_property
    def heights(self) -> Array:
        """max |r²ξ| of each row, as a column: the yardstick of worst errors."""
        return np.abs(self.r**2 * self.values).max(axis=1, keepdims=True)

    def principal_shapes(self, r_power: float) -> tuple[Array, Array]:
        """The singular values and shapes of r^r_power ξ, beyond the constant, largest first.

        Each row counts alike, whatever its amplitude. The shapes are of ξ itself.
        """
        scale = self.r**r_power
        rows = self.values / self.heights * scale
        constant = scale / np.linalg.norm(scale)
        rows -= np.outer(rows @ constant, constant)
        _, strengths, shapes = np.linalg.svd(rows, full_matrices=False)
        return strengths, shapes / scale


class TrainingData(NamedTuple):
    """All that a recipe's source of data gives."""

    banks: Mapping[str, Bank]  # for training, validation, further physics and tests
    ranges: Family  # of NNw's parameters
    defaults: Cosmology  # for those that a user of NNw leaves out
    reference: Curve | None = None
    prior: Mapping[str, Sequence[Curve]] = {}  # any of PRIOR_SAMPLES
    curves: Mapping[str, Sequence[Curve]] = {}  # the members of `banks`, if they have an r_drag
