"""How well the model fits the data."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtrc

from cobaya_bisq.inference.likelihood import residuals
from cobaya_bisq.inference.posterior import Posterior


class Goodness(NamedTuple):
    chi2: float
    dof: float
    p_value: float
    n_data: int


def goodness_of_fit(posterior: Posterior) -> Goodness:
    """The full data's χ² at the peak, and its effective degrees of freedom.

    A broadband term removes one degree. A parameter or mode under a prior removes the share h of
    its variance that the data set, so χ² is a sum of squares with weights 1 − h.
    """
    posterior = posterior.uncompressed
    params, value, by_mode, observations = posterior.best_fit, 0.0, [], []
    for likelihood in posterior.likelihoods:
        designs = likelihood.designs(params)
        for name, residual in residuals(designs, likelihood.best_state(params)).items():
            data = likelihood.data[name]
            # The Percival factor widens parameters. It is no part of the data's noise.
            value += data.inflation * (float(residual @ residual) + data.lost_chi2)
            observations.append(data.observation)
        by_mode.append(np.hstack([*designs.values()])[:-1])
    slopes = np.vstack([np.hstack([*posterior.slopes().values()]), block_diag(*by_mode)])
    left = 1 / (1 + np.linalg.svd(slopes, compute_uv=False) ** 2)
    n_data = sum(len(each.values) for each in observations)
    free = n_data - sum(each.n_broadband for each in observations)
    dof, half_variance = free - np.sum(1 - left), free - np.sum(1 - left**2)
    scale = half_variance / dof
    return Goodness(float(value), float(dof), float(chdtrc(dof / scale, value / scale)), n_data)
