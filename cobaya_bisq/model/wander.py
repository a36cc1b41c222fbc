"""A short Metropolis walk over a posterior, for checks that cannot wait for a chain."""

from collections.abc import Callable

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.model.peak import Peak


def wander(
    cost: Callable[[Array], float], peak: Peak, steps: int, rng: np.random.Generator
) -> Array:
    """Points from exp(−cost), in the normal coordinates of the priors.

    Steps are local, or drawn afresh about the peak, or from the prior, which finds far peaks.
    """
    dimension = len(peak.x)
    factor = np.linalg.cholesky(peak.covariance)
    inverse = np.linalg.inv(factor)
    x, current = peak.x, cost(peak.x)
    points = np.empty((steps, dimension))
    kinds = rng.choice(["local", "peak", "prior"], steps, p=[0.4, 0.5, 0.1]).tolist()
    noise, slack = rng.standard_normal((steps, dimension)), rng.exponential(size=steps)
    for step, (kind, z) in enumerate(zip(kinds, noise, strict=True)):
        if kind == "local":
            trial, correction = x + 2.4 / np.sqrt(dimension or 1) * factor @ z, 0.0
        elif kind == "peak":
            back = inverse @ (x - peak.x)
            trial, correction = peak.x + factor @ z, 0.5 * (back @ back - z @ z)
        else:
            trial, correction = z, 0.5 * (x @ x - z @ z)
        proposed = cost(trial)
        if proposed - current + correction < slack[step]:
            x, current = trial, proposed
        points[step] = x
    return points
