"""Whether the model holds wherever the data reach."""

import numpy as np

from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.options import TracerOptions
from cobaya_bisq.inference.priors import Priors
from cobaya_bisq.inference.shape import CosmologicalShape
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.measurement import Statistic
from cobaya_bisq.physics.fourier import SpectrumMultipoles

# Outside its basis, a free shape is held at the reference's. That of other cosmologies differs from
# it by these shares, rms: at small k, which feel large r, and at large k, which feel small r.
_SCATTER = ([0.1, 0.3], [0.15, 0.5])
_TOLERATED = 0.5  # the length of that difference in the data's metric, which bounds any bias in σ

_SMALLEST_SEPARATION = 50.0


def against_shape(
    options: TracerOptions, observation: Observation, prefix: str, has_broadband: bool = True
) -> str | None:
    """What would bias a fit that uses the smooth shape of ξ_lin, if anything would."""
    keys, points = observation.statistics_of(prefix), observation.points_of(prefix)
    if options.reconstruction != "none":
        return "reconstruction changes the smooth shape"
    if any(key.observable == "pk" for key in keys):
        return "the smooth shape of P(k) is not linear enough"
    if options.has_fingers or options.desi_tracer:
        return "DESI's model does not dilate the smooth shape"
    if points.centre.min() < _SMALLEST_SEPARATION - 1e-6:
        return f"`s_range` starts below {_SMALLEST_SEPARATION:g} Mpc/h"
    if has_broadband and observation.broadband_of(keys[0]) not in ((), (0,)):
        return "`broadband` is neither [] nor [0]"
    return None


def require_unbiased_shape(tracer: Tracer, observation: Observation) -> None:
    is_set = isinstance(tracer.shape, CosmologicalShape)
    cause = against_shape(tracer.options, observation, tracer.prefix)
    if cause and (is_set or tracer.has("f_sigma8")):
        raise BisqError(
            f"`{'growth' if tracer.has('f_sigma8') else 'full_shape'}: true` would be biased here, "
            f"since {cause}. It needs ξ before reconstruction, above {_SMALLEST_SEPARATION:g} "
            "Mpc/h, with at most a constant as its broadband."
        )
    if is_set and observation.reduce and tracer.shape.weight_names[0] in tracer.shape.inputs:
        raise BisqError("`reduce` cannot foresee a Boltzmann code's shapes. Leave it out.")


def require_power_within_basis(tracer: Tracer, observation: Observation, priors: Priors) -> None:
    """Refuse P(k) that measures the part of ξ_lin which the weights cannot change."""
    key, prior = Statistic(tracer.prefix, "pk"), tracer.shape.prior
    if key not in observation.statistics or not prior.n_modes:
        return
    bins, rows = observation.bins(key), observation.statistics[key]
    multipoles = SpectrumMultipoles(
        prior.beyond_basis,
        bins,
        observation.measurement.windows.get(key),
        smoothing=tracer.smoothing,
        reach=(1, 1),
        is_isotropic=not tracer.options.is_anisotropic,
    )
    typical = tracer.distortion(tracer.unlinked(priors).centre)
    beyond, whole = multipoles(typical._replace(q=1.0, alpha_ap=1.0, amplitude=1.0))
    errors = observation.measurement.errors[rows]
    # At small k, where neither smearing nor shot noise matters much.
    k = bins.edges.mean(axis=1)
    weights = whole / errors**2 * np.exp(-((k / 0.08) ** 2))
    missed = abs(weights @ observation.values[rows] / (weights @ whole)) * beyond
    missed *= 1 if prior.is_flat else np.interp(k, *_SCATTER)
    length = np.linalg.norm(observation.whiten(observation.placed({key: missed})))
    if length > _TOLERATED:
        raise BisqError(
            "These bins of P(k), through any window, measure ξ_lin outside the basis's range of "
            "{:g} to {:g} Mpc/h, ".format(*prior.basis.r_range)
            + f"which could move a result by up to {length:.1f}σ. Narrow `k_range`, as to "
            "[0.02, 0.3]; use `broadband: spline`; or use the default basis and its prior."
        )
