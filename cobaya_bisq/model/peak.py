"""The peak of the posterior and its curvature, from which chains start and take their steps."""

import itertools
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from cobaya_bisq.arrays import Array
from cobaya_bisq.model.fit import Block, Fit
from cobaya_bisq.model.priors import PriorSpace

# Finer across a flat prior than the BAO peak is wide, and far enough out for a low amplitude.
_SCAN = np.sort(
    np.concatenate([[0], *np.outer([-1, 1], [0.2, 0.4, 0.65, 0.9, 1.2, 1.7, 2.2, 2.8])])
)
_STEP = 0.01


class Peak:
    """In the normal coordinates of `space`: the best point `x`, and the `covariance` about it."""

    def __init__(self, fit: Fit, space: PriorSpace) -> None:
        self.fit, self.space = fit, space
        self.x, self.covariance = np.zeros(len(space)), np.eye(len(space))
        spread = np.zeros(len(space))
        if len(space):
            spread = self._scan()
            self.x = minimize(self.cost, self.x, method="BFGS", options={"gtol": 0.02}).x
            curvature, axes = np.linalg.eigh(_hessian(self.cost, self.x))
            self.covariance = axes / curvature.clip(1) @ axes.T
        self.params = space.params(self.x)
        self.state = fit.marginalised(self.params)[1].mean()
        # Without a clear feature there are several peaks, and first steps must reach them all.
        self._width = np.maximum(np.sqrt(self.covariance.diagonal()), spread)

    def cost(self, x: Array) -> float:
        """Minus the log of the posterior, with the modes marginalised."""
        return 0.5 * x.dot(x) - sum(self.fit.marginalised(self.space.params(x))[0])

    def starts(self) -> dict[str, tuple[float, float]]:
        """The centre and width of each sampled parameter."""
        low, centre, high = (self.space.values(self.x + n * self._width) for n in (-1, 0, 1))
        return dict(zip(self.space.names, zip(centre, (high - low) / 2, strict=True), strict=True))

    def slopes(self, block: Block) -> Array:
        """∂(whitened prediction)/∂x at the peak, with the modes held."""
        slopes = np.zeros((len(block.data), len(self.x)))
        for axis, step in enumerate(1e-4 * np.eye(len(self.x))):
            up, down = (
                block.design(self.space.params(x), len(self.state)) @ self.state
                for x in (self.x + step, self.x - step)
            )
            slopes[:, axis] = (up - down) / 2e-4
        return slopes

    def _scan(self) -> Array:
        """Find the feature, move along each axis, and return the posterior's spread on each."""
        names = self.space.names
        # At too high an amplitude the weights can invert the wiggles and fit half a period away,
        # where a chain would stay. So each r_d is scanned together with its amplitude.
        for position, name in enumerate(names):
            if name.endswith("r_d") and (partner := name[:-3] + "amplitude") in names:
                grid = np.tile(self.x, (len(_SCAN) ** 2, 1))
                grid[:, [position, names.index(partner)]] = list(itertools.product(_SCAN, _SCAN))
                self.x = min(grid, key=self.cost)
        order = sorted(range(len(names)), key=lambda i: not names[i].endswith(("r_d", "amplitude")))
        spread = np.zeros(len(names))
        for axis in order:
            along = np.where(np.arange(len(names)) == axis, _SCAN[:, None], self.x)
            costs = np.array([self.cost(x) for x in along])
            self.x = along[costs.argmin()]
            weights = np.exp(costs.min() - costs) * np.gradient(_SCAN)
            spread[axis] = np.sqrt(np.cov(_SCAN, aweights=weights, bias=True))
        return spread


def _hessian(function: Callable[[Array], float], x: Array) -> Array:
    steps, centre = _STEP * np.eye(len(x)), function(x)

    def bend(step: Array) -> float:
        return (function(x + step) + function(x - step) - 2 * centre) / _STEP**2

    hessian = np.diag([bend(step) for step in steps])
    for i, j in zip(*np.triu_indices(len(x), 1), strict=True):
        mixed = bend(steps[i] + steps[j]) - hessian[i, i] - hessian[j, j]
        hessian[i, j] = hessian[j, i] = mixed / 2
    return hessian
