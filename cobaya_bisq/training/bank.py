"""Banks of ξ_lin, and the independent samples that training and testing use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from cobaya_bisq.arrays import Array
from cobaya_bisq.physics.alignment import Curve
from cobaya_bisq.training.cosmology import Cosmology, Family
from cobaya_bisq.training.prior import PriorBanks

# Every twentieth point is one of the paper's 60 test separations.
DENSE_POINTS = 1181


@dataclass(frozen=True, eq=False)
class Bank:
    """f(r; θ): a row of `values` for each row of `theta`, whose columns `names` names."""

    r: Array
    values: Array
    theta: Array
    names: Sequence[str]

    @classmethod
    def tabulate(
        cls, r: Array, curves: Sequence[Curve], points: Sequence[Cosmology], names: Sequence[str]
    ) -> "Bank":
        theta = np.array([[point[name] for name in names] for point in points])
        return cls(r, np.array([curve.xi(r) for curve in curves]), theta, names)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Sequence[int]) -> "Bank":
        return Bank(self.r, self.values[rows], self.theta[rows], self.names)

    def with_curves_of(self, other: "Bank | None") -> "Bank":
        """Both banks' curves on this one's grid, without their parameters."""
        if other is None:
            return self
        values = np.vstack([self.values, other.on((self.r[0], self.r[-1]), len(self.r)).values])
        return Bank(self.r, values, np.empty((len(values), 0)), [])

    def on(self, r_range: tuple[float, float], points: int) -> "Bank":
        """The same bank on an even grid inside its own."""
        r = np.linspace(*r_range, points)
        return Bank(r, CubicSpline(self.r, self.values, axis=1)(r), self.theta, self.names)

    @property
    def parameters(self) -> dict[str, Array]:
        return dict(zip(self.names, self.theta.T, strict=True))

    @cached_property
    def heights(self) -> Array:
        """max |r²ξ| of each row, as a column: the yardstick of worst errors."""
        return np.abs(self.r**2 * self.values).max(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class TrainingData:
    """All that a recipe's source of data gives.

    `banks` holds training, validation, any physics beyond them, and any samples for tests.
    `ranges` and `defaults` belong to NNw. A weight prior needs `reference` and `prior`.
    """

    banks: Mapping[str, Bank]
    ranges: Family
    defaults: Cosmology
    reference: Curve | None
    prior: PriorBanks
