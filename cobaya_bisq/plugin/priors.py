"""Giving Cobaya's prior starting points and fast densities."""

from collections.abc import Collection

import numpy as np
from cobaya.model import Model

from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.priors import Priors


def start_at_peaks(model: Model, posterior: Posterior) -> None:
    """Set the `ref` of each parameter that has none. Cobaya takes its first steps from it too."""
    infos, starts = model.parameterization.sampled_params_info(), {}
    for part in posterior.independent_parts:
        best = part.peaks[0]
        # Without a clear feature there are several peaks, and first steps must reach them all.
        variances = [peak.covariance.diagonal() + (peak.x - best.x) ** 2 for peak in part.peaks]
        shares = np.exp([peak.log_evidence - best.log_evidence for peak in part.peaks])
        width = np.sqrt(np.average(variances, axis=0, weights=shares))
        around = part.priors.quantiles(best.x + np.outer([-1, 0, 1], width))
        for name, (low, centre, high) in around.items():
            if name in infos and infos[name].get("ref") is None and high > low:
                starts[name] = {
                    "dist": "norm",
                    "loc": float(centre),
                    "scale": float(high - low) / 2,
                }
    model.prior.set_reference(starts)


def use_closed_forms(model: Model, priors: Priors, names: Collection[str]) -> None:
    """Replace the densities of our priors. Cobaya checks their bounds itself.

    For most kinds it calls SciPy's `logpdf`, which costs as much as the whole likelihood.
    """
    prior = model.prior
    for slot, index in enumerate(prior._non_uniform_indices):
        name = prior.params[index]
        if name in names:
            prior._non_uniform_logpdf[slot] = priors.sampled[name].log_density
