"""How well the model fits the data."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtrc, fdtrc

from cobaya_bisq.inference.clustering import residuals
from cobaya_bisq.inference.posterior import Posterior


class Goodness(NamedTuple):
    chi2: float
    dof: float
    p_value: float
    n_data: int


def goodness_of_fit(posterior: Posterior) -> Goodness:
    """The χ² of the clustering data at the peak, and its effective degrees of freedom.

    A broadband term removes one degree. A parameter or mode under a prior removes the share h of
    its variance that the data set, so χ² is a sum of squares with weights 1 − h.
    """
    params, value, free, by_mode = posterior.best_fit, 0.0, 0, []
    for term in posterior.clustering:
        designs = term.designs(params)
        for name, residual in residuals(designs, term.best_state(params)).items():
            data = term.data[name]
            # The Percival factor widens parameters. It is no part of the data's noise.
            chi2, observation = float(residual @ residual), data.observation
            if observation.compression_mocks is None:
                chi2, size = (
                    chi2 + data.lost_chi2,
                    len(observation.values) - observation.n_broadband,
                )
            else:
                size = len(residual)
            value, free = value + data.inflation * chi2, free + size
        by_mode.append(np.hstack([*designs.values()])[:-1])
    slopes = np.vstack([np.hstack([*posterior.slopes().values()]), block_diag(*by_mode)])
    left = 1 / (1 + np.linalg.svd(slopes, compute_uv=False) ** 2)
    dof, half_variance = free - np.sum(1 - left), free - np.sum(1 - left**2)
    scale = half_variance / dof
    first, *others = observations = posterior.observations.values()
    if first.n_mocks and not others:
        # Under an estimated covariance the statistic is Hotelling's, whose tail is longer.
        n, spare = first.n_mocks, first.n_mocks - free
        p_value = fdtrc(dof / scale, spare, value * first.hartlap * spare / (dof * (n - 1)))
    else:
        p_value = chdtrc(dof / scale, value / scale)
    n_data = sum(len(observation.values) for observation in observations)
    return Goodness(float(value), float(dof), float(p_value), n_data)
