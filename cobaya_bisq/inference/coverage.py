"""Whether a basis reaches as far as the data do."""

import numpy as np

from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.observation import Observation
from cobaya_bisq.inference.priors import Priors
from cobaya_bisq.inference.tracer import Tracer
from cobaya_bisq.measurement import Statistic
from cobaya_bisq.physics.fourier import SpectrumMultipoles

# Outside its basis, a free shape is held at the reference's. That of other cosmologies differs from
# it by these shares, rms: at small k, which feel large r, and at large k, which feel small r.
_SCATTER = ([0.1, 0.3], [0.15, 0.5])
_TOLERATED = 0.5  # the length of that difference in the data's metric, which bounds any bias in σ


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
    typical = tracer.distortion(priors.restricted(tracer.default_priors).centre)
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
