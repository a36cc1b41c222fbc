"""The priors of the sampled parameters, in coordinates in which they are unit normals."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import ndtr

from cobaya_bisq.arrays import Array

_GRID = np.linspace(-5, 5, 101)
_UNBOUNDED_SIGMAS = 2.0  # how far an unbounded prior is taken to allow a parameter to go


class PriorSpace:
    """`distributions` are SciPy's, by name. `inputs` turns their values into the model's."""

    def __init__(
        self,
        distributions: Mapping[str, Any],
        inputs: Callable[[dict[str, float]], dict[str, float]] = dict,
    ) -> None:
        self.names = list(distributions)
        self._inputs = inputs
        table = np.reshape([d.ppf(ndtr(_GRID)) for d in distributions.values()], (-1, len(_GRID)))
        self._quantiles = CubicSpline(_GRID, table.T)
        self._ends = np.reshape([d.support() for d in distributions.values()], (-1, 2)).T

    def __len__(self) -> int:
        return len(self.names)

    def values(self, x: Array) -> Array:
        """The sampled parameters at normal coordinates x."""
        return self._quantiles(x.clip(_GRID[0], _GRID[-1])).diagonal()

    def params(self, x: Array) -> dict[str, float]:
        """The model's inputs at normal coordinates x."""
        return self._named(self.values(x))

    def limits(self) -> dict[str, tuple[float, float]]:
        """The lowest and highest value that the priors allow each input."""
        soft = self._quantiles([-_UNBOUNDED_SIGMAS, _UNBOUNDED_SIGMAS])
        ends, middle = np.where(np.isfinite(self._ends), self._ends, soft), self._quantiles(0)
        one_at_a_time = [np.where(axis, end, middle) for end in ends for axis in np.eye(len(self))]
        points = [self._named(values) for values in [*ends, *one_at_a_time]]
        return {
            name: (min(p[name] for p in points), max(p[name] for p in points)) for name in points[0]
        }

    def _named(self, values: Array) -> dict[str, float]:
        return self._inputs(dict(zip(self.names, values.tolist(), strict=True)))
