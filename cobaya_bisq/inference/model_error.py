"""What the model is known to lack, as rows that add to the covariance with unit normal factors.

Each error is an envelope times an unknown function of the scale, which has unit variance and
changes over an e-fold (as in Baldauf et al. 2016, arXiv:1602.00674). Each multipole has its own.
"""

import math

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.observation import Observation, against_smooth_shape, binnings
from cobaya_bisq.measurement import Points, Statistic
from cobaya_bisq.model.priors import Priors
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.observables import Span, remembered
from cobaya_bisq.physics.functions import smooth_spectrum
from cobaya_bisq.physics.power import Distortion

# A long mode smears only what is larger than its wavelength, and the smooth part of ξ lies inside
# the acoustic scale. So the loop gives back between none and all of its smearing; this is the rms.
_GIVEN_BACK = 1 / math.sqrt(3)
_SEEN = 0.5  # in the data's metric; what lies outside the basis is left out if it is shorter
_FAINT = 1e-4  # of the variance of the leading function


def model_errors(tracer: Tracer, observation: Observation, priors: Priors) -> Array:
    """The errors of one tracer's model, as rows like the observation's `values`. Often none."""
    span = tracer.span(priors)._replace(dilations=(1, 1), margin=1)
    typical = tracer.distortion(tracer.free_priors(priors).centre)
    typical = typical._replace(q=1.0, alpha_ap=1.0, amplitude=1.0)
    errors: list[Array] = [np.zeros((0, len(observation.values)))]
    for key, binning in binnings(observation.measurement, tracer.prefix).items():
        for envelope_of in (_outside_basis, _of_smooth_shape):
            if (envelope := envelope_of(tracer, observation, key, span, typical)) is not None:
                errors.append(observation.placed({key: envelope * _slow_functions(binning.points)}))
    return np.vstack(errors)


def _outside_basis(
    tracer: Tracer, observation: Observation, key: Statistic, span: Span, typical: Distortion
) -> Array | None:
    prior = tracer.shape.prior
    if not prior.n_modes:
        return None
    observable = binnings(observation.measurement, tracer.prefix)[key].observable
    outside = observable.outside_basis(prior, observation.measurement, key, span, typical)
    if np.linalg.norm(observation.whiten(observation.placed({key: outside}))) <= _SEEN:
        return None
    if prior.is_flat:  # whose volume would then pull α_AP to 1
        raise BisqError(
            f"These bins of {observable.symbol}({observable.scale}) measure ξ_lin outside the "
            "basis's range, where flat weights say nothing. Give `weight_prior` a width."
        )
    return outside


def _of_smooth_shape(
    tracer: Tracer, observation: Observation, key: Statistic, span: Span, typical: Distortion
) -> Array | None:
    """Where a cosmology is to set only the wiggles, its smooth part is as unsure as it is large."""
    measurement, prefix = observation.measurement, tracer.prefix
    is_unsound = tracer.shape.is_cosmological and bool(
        against_smooth_shape(tracer.options, measurement, prefix, observation.broadband)
    )
    if not (is_unsound or (tracer.options.smooth_error and tracer.options.has_density_bias)):
        return None
    observable, points, window = binnings(measurement, prefix)[key]
    smooth = remembered(observable.project, smooth_spectrum(), points, window, span)
    (smeared,), (sharp,) = smooth(typical), smooth(typical._replace(sigma_perp=0.0, sigma_par=0.0))
    amplitude = observable.amplitude(measurement, key, smeared)
    return amplitude * (smeared if is_unsound else _GIVEN_BACK * (sharp - smeared))


def _slow_functions(points: Points) -> Array:
    """Rows f, such that fᵀf is the correlation between the points."""
    distance = np.log(points.centre / points.centre[:, None])
    variances, functions = np.linalg.eigh(
        np.exp(-(distance**2) / 2) * (points.ell == points.ell[:, None])
    )
    kept = variances > _FAINT * variances[-1]
    return (functions[:, kept] * np.sqrt(variances[kept])).T
