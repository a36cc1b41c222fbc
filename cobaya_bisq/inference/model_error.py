"""What the model is known to lack, as rows that add to the covariance with unit normal factors.

Each error is an envelope times an unknown function of the scale, which has unit variance and
changes over an e-fold (as in Baldauf et al. 2016, arXiv:1602.00674). Each multipole has its own.
"""

import math
from functools import cache

import numpy as np

from cobaya_bisq.arrays import Array
from cobaya_bisq.inference.observation import Observation, binnings
from cobaya_bisq.measurement import Points
from cobaya_bisq.model.priors import Priors
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.observables import remembered
from cobaya_bisq.physics.functions import LinearSpectra
from cobaya_bisq.physics.spectrum import fiducial_spectrum, without_wiggles

# A long mode smears only what is larger than its wavelength, and the smooth part of ξ lies inside
# the acoustic scale. So the loop gives back between none and all of its smearing; this is the rms.
_GIVEN_BACK = 1 / math.sqrt(3)
_SEEN = 0.5  # in the data's metric; what lies outside the basis is left out if it is shorter
_FAINT = 1e-4  # of the variance of the leading function


def model_errors(tracer: Tracer, observation: Observation, priors: Priors) -> Array:
    """A tracer's, as rows like the observation's `values`. There may be none."""
    prior, data = tracer.shape.prior, observation.measurement
    span = tracer.span(priors)._replace(dilations=(1, 1), margin=1)
    typical = tracer.distortion(tracer.free_priors(priors).centre)
    typical = typical._replace(q=1.0, alpha_ap=1.0, amplitude=1.0)
    unsmeared = typical._replace(sigma_perp=0.0, sigma_par=0.0)
    errors: list[Array] = [np.zeros((0, len(observation.values)))]
    for key, (observable, points, window) in binnings(data, tracer.prefix).items():
        envelopes = []
        if prior.n_modes:
            outside = observable.outside_basis(prior, data, key, span, typical)
            if np.linalg.norm(observation.whiten(observation.placed({key: outside}))) > _SEEN:
                envelopes.append(outside)
        if tracer.options.smooth_error and tracer.options.has_density_bias:
            smooth = remembered(observable.project, _smooth_spectrum(), points, window, span)
            (smeared,), (sharp,) = smooth(typical), smooth(unsmeared)
            amplitude = observable.amplitude(data, key, smeared)
            envelopes.append(_GIVEN_BACK * amplitude * (sharp - smeared))
        errors += [observation.placed({key: e * _slow_functions(points)}) for e in envelopes]
    return np.vstack(errors)


def _slow_functions(points: Points) -> Array:
    """Rows f, such that fᵀf is the correlation between the points."""
    distance = np.log(points.centre / points.centre[:, None])
    variances, functions = np.linalg.eigh(
        np.exp(-(distance**2) / 2) * (points.ell == points.ell[:, None])
    )
    kept = variances > _FAINT * variances[-1]
    return (functions[:, kept] * np.sqrt(variances[kept])).T


@cache
def _smooth_spectrum() -> LinearSpectra:
    return LinearSpectra([without_wiggles(fiducial_spectrum())], np.eye(1))
