"""How well the model fits the data."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.special import chdtrc, chdtri, fdtrc

from cobaya_bisq.arrays import Array, Batched, Columns
from cobaya_bisq.inference.clustering import Clustering, WhitenedData
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.model.priors import Distribution


class Goodness(NamedTuple):
    chi2: float
    dof: float
    p_value: float
    n_data: int


def set_free(part: Posterior, term: Clustering) -> Posterior:
    """Some samples of a posterior without its other terms, and with their distances free."""
    if part.terms == (term,) and not any(t.has_cosmology for t in term.tracers.values()):
        return part
    implied = {n: prior for tracer in term.tracers.values() for n, prior in tracer.implied.items()}
    priors = part.priors.with_sampled({n: Distribution.of(prior) for n, prior in implied.items()})
    priors = priors.restricted(term.inputs)
    # The joint fit is the better start for precise data, unless it has lost their feature.
    starts = priors.coordinates(part.best_fit)[None], None
    candidates = [Posterior((term,), priors, starts=start) for start in starts]
    return max(candidates, key=lambda posterior: posterior.peaks[0].log_density)


def together(parts: Collection[Goodness]) -> Goodness:
    """Of independent fits. Each counts with the χ² that has its p under a known covariance."""
    chi2, dof, p_values, n_data = np.transpose([*parts])
    p_value = chdtrc(dof.sum(), chdtri(dof, p_values).sum())
    return Goodness(float(chi2.sum()), float(dof.sum()), float(p_value), int(n_data.sum()))


def chi2_of_data(data: WhitenedData, residual: Array, lost_chi2: Batched) -> Batched:
    """The Percival factor widens parameters, and is no part of the data's noise."""
    is_whole = data.observation.compression_mocks is None
    return data.inflation * (np.vecdot(residual, residual) + lost_chi2 * is_whole)


def goodness_of_fit(posterior: Posterior) -> Goodness:
    """The χ² of the clustering data at the peak, and its effective degrees of freedom."""
    lost = {n: data.lost_chi2 for term in posterior.clustering for n, data in term.data.items()}
    return goodness_at(posterior, posterior.peaks[0].x[None], lost)[0]


def goodness_at(
    posterior: Posterior, x: Array, lost_chi2: Mapping[str, Batched], offsets: Columns | None = None
) -> list[Goodness]:
    """At each of the peaks x, which may be those of data with other `offsets`.

    A broadband term removes one degree. A parameter or mode under a prior removes the share h of
    its variance that the data set, so χ² is a sum of squares with weights 1 − h.
    """
    value, free, terms = np.zeros(len(x)), 0, [*posterior.about(x, offsets)]
    for term, residuals, *_ in terms:
        for name, residual in residuals.items():
            data = term.data[name]
            value, observation = (
                value + chi2_of_data(data, residual, lost_chi2[name]),
                data.observation,
            )
            is_whole = observation.compression_mocks is None
            free += (
                len(observation.values) - observation.n_broadband if is_whole else residual.shape[1]
            )
    by_x = np.concatenate([rows for term in terms for rows in term.slopes.values()], axis=-1)
    by_mode = np.array(
        [block_diag(*each) for each in zip(*(t.by_mode for t in terms), strict=True)]
    )
    slopes = np.concatenate([by_x, by_mode], axis=1)
    left = 1 / (1 + np.linalg.svd(slopes, compute_uv=False) ** 2)
    dof, half_variance = free - np.sum(1 - left, axis=1), free - np.sum(1 - left**2, axis=1)
    scale = half_variance / dof
    first, *others = observations = posterior.observations.values()
    if first.n_mocks and not others:
        # Under an estimated covariance the statistic is Hotelling's, whose tail is longer.
        n, spare = first.n_mocks, first.n_mocks - dof
        p_value = fdtrc(dof / scale, spare, value * first.hartlap * spare / (dof * (n - 1)))
    else:
        p_value = chdtrc(dof / scale, value / scale)
    n_data = sum(len(observation.values) for observation in observations)
    return [Goodness._make([*row, n_data]) for row in np.c_[value, dof, p_value].tolist()]
