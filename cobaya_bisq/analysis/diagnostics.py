"""How well the model fits, and how much of a result comes from the priors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2

from cobaya_bisq.arrays import Array
from cobaya_bisq.model.bao import BaoModel
from cobaya_bisq.model.posterior import Posterior
from cobaya_bisq.model.wander import wander
from cobaya_bisq.reduced_basis import ReducedBasis

WIDTHS = (0.0, 1.0, 3.0, 10.0, 30.0)


class Goodness(NamedTuple):
    chi2: float
    dof: float
    p_value: float
    n_data: int


class LinearPoint(NamedTuple):
    """The mean and width among draws with a feature, and the share of draws without one."""

    mean: float | None
    std: float | None
    without_feature: float


@dataclass(frozen=True, eq=False)
class Modes:
    """Shapes of ξ_lin whose images in the data are orthonormal, the prior mean's first.

    `weights @ basis(r)` are the shapes. `signal_to_noise` is the data's coefficient along each,
    which has unit error, and `prior_width` is the prior's width in the same unit.
    """

    weights: Array
    signal_to_noise: Array
    prior_width: Array


def goodness_of_fit(posterior: Posterior) -> Goodness:
    """The full data's χ² at the peak, and its effective degrees of freedom.

    A broadband term removes one degree. A parameter or mode under a prior removes the share h of
    its variance that the data set, so χ² is a sum of squares with weights 1 − h.
    """
    peak = posterior.peak
    value, slopes = 0.0, []
    for block, design in zip(peak.fit.blocks, peak.fit.designs(peak.params), strict=True):
        # The Percival factor widens parameters. It is no part of the data's noise.
        value += block.inflation * (np.sum((design @ peak.state) ** 2) + block.lost_chi2)
        slopes.append(np.c_[peak.slopes(block), design[:, :-1]])
    left = 1 / (1 + np.linalg.svd(np.vstack(slopes), compute_uv=False) ** 2)
    n_data = sum(len(each.values) for each in posterior.observations)
    free = n_data - sum(each.n_broadband for each in posterior.observations)
    dof, half_variance = free - np.sum(1 - left), free - np.sum(1 - left**2)
    scale = half_variance / dof
    return Goodness(float(value), float(dof), float(chi2.sf(value / scale, dof / scale)), n_data)


def prior_linear_points(posterior: Posterior, count: int = 2000) -> dict[str, LinearPoint]:
    """The linear point of each sample, before any data."""
    rng, model, space = np.random.default_rng(0), posterior.model, posterior.space
    draws = [
        model.derived(
            space.params(rng.standard_normal(len(space))),
            np.append(rng.standard_normal(model.n_modes), 1),
        )
        for _ in range(count)
    ]
    return _linear_points(model, draws)


def sensitivity(
    posterior: Posterior, widths: Iterable[float] = WIDTHS, steps: int = 2400
) -> dict[float, dict[str, LinearPoint]]:
    """The linear point of each sample, refitted under each `weight_prior`, unless it is flat."""
    if posterior.model.shape.is_flat:
        return {}
    results = {}
    for width in widths:
        model = BaoModel(posterior.model.options.model_copy(update={"weight_prior": width}))
        peak = Posterior(model, posterior.observations, posterior.space, reduce=False).peak
        points = wander(peak.cost, peak, steps * len(model.samples), np.random.default_rng(0))
        thinned = points[:: 3 * len(model.samples)]
        draws = [peak.fit.draw(peak.space.params(x), seed) for seed, x in enumerate(thinned)]
        results[width] = _linear_points(model, draws)
    return results


def measured_modes(posterior: Posterior, prefix: str) -> Modes:
    """The shapes of a sample's ξ_lin that the data measure, at the peak."""
    peak, model = posterior.peak, posterior.model
    design = np.vstack(peak.fit.designs(peak.params))
    data = np.concatenate([block.data for block in peak.fit.blocks])
    design[:, -1] += data
    columns = model.state_columns(model.group_of[prefix])
    if len(model.weight_names) > 1:
        # The last column is the sum of every group's mean, so take this group's own.
        silent = {model.sample(p).name("amplitude"): 0.0 for p in model.samples if p != prefix}
        design[:, -1] = np.vstack(peak.fit.designs(peak.params | silent))[:, -1] + data
    images = design[:, columns].T
    # Each function's weights ride along as masked samples, and so undergo the same transform.
    rows = np.c_[images, model.shape.columns[: model.shape.basis.size].T]
    variances = np.r_[np.ones(len(data)), np.full(model.shape.basis.size, np.inf)]
    seeds = {} if model.shape.is_flat else {"mean": rows[-1]}
    basis = ReducedBasis(variances, seeds, rows[:-1])
    unit = basis.whitened[:, : len(data)]
    sign = np.where(unit @ data < 0, -1, 1)[:, None]
    return Modes(
        sign * basis.raw[:, len(data) :],
        np.abs(unit @ data),
        np.linalg.norm(unit @ images[:-1].T, axis=1),
    )


def _linear_points(model: BaoModel, draws: Sequence[Mapping[str, float]]) -> dict[str, LinearPoint]:
    points = {}
    for prefix, sample in model.samples.items():
        found = [d[sample.name("r_lp")] for d in draws if d[sample.name("has_feature")]]
        mean, std = (float(np.mean(found)), float(np.std(found))) if found else (None, None)
        points[prefix] = LinearPoint(mean, std, 1 - len(found) / len(draws))
    return points
