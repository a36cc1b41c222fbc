"""Posterior draws of the curves that a chain implies."""

from typing import NamedTuple

import numpy as np

from cobaya_bisq.analysis.chain import Chain
from cobaya_bisq.arrays import Array
from cobaya_bisq.measurement import Measurement
from cobaya_bisq.model.sample import Sample
from cobaya_bisq.theory import BasisTheory


class FittedData(NamedTuple):
    """The best fit and one draw a row, each like the measurement's `values`, broadband included."""

    measurement: Measurement
    best: Array
    draws: Array


def fitted_data(chain: Chain, theory: BasisTheory, sample: Sample, count: int = 300) -> FittedData:
    assert theory.posterior is not None
    peak, observation = theory.posterior.peak, theory.posterior.observation_of(sample.prefix)
    block = next(block for block in peak.fit.blocks if block.observation is observation)
    curves = [block.prediction(peak.params, peak.state)]
    for row in chain.draws(count)[chain.model.prior.params].to_numpy():
        inputs = chain.model.parameterization.to_input(row)
        params = {name: inputs[name] for name in theory.input_params}
        state: dict[str, Array] = {}
        theory.calculate(state, **params)
        curves.append(block.prediction(params, state["modes"]))
    # Fitting the broadband to the residual plus noise draws it from its conditional.
    noise = np.random.default_rng(0).standard_normal((count + 1, len(observation.values)))
    noise[0] = 0
    residuals = observation.values - curves + noise @ np.linalg.cholesky(observation.covariance).T
    own = observation.split(curves + observation.best_broadband(residuals))[sample.prefix]
    return FittedData(observation.measurements[sample.prefix], own[0], own[1:])


def linear_correlation(
    chain: Chain, theory: BasisTheory, sample: Sample, s: Array, count: int = 1000
) -> Array:
    """Draws of Σ w_i b_i at separations `s` in the data's coordinates. NaN beyond the basis."""
    rows, basis = chain.draws(count), sample.shape.basis
    weights = rows[theory.bao.weight_names[theory.bao.group_of[sample.prefix]]].to_numpy()
    dilations = [
        sample.dilation(chain.model.parameterization.to_input(row))
        for row in rows[chain.model.prior.params].to_numpy()
    ]
    r = np.outer(dilations, s)
    inside = r.clip(*basis.r_range)
    return np.where(r == inside, np.einsum("di,ids->ds", weights, basis(inside)), np.nan)
