"""Giving Cobaya's prior starting points, fast densities and derived parameters."""

import ast
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np
from cobaya.model import Model
from cobaya.prior import ExternalPrior

from cobaya_bisq.arrays import Array
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.model.priors import Function, Priors
from cobaya_bisq.spec import Spec

_MOST_ELONGATED = 4.0


def start_at_peaks(model: Model, posterior: Posterior) -> None:
    """Set the `ref` of each parameter that has none. Cobaya takes its first steps from it too."""
    for part in posterior.independent_parts:
        best = part.peaks[0]
        # Without a clear feature there are several peaks, and first steps must reach them all.
        variances = [peak.covariance.diagonal() + (peak.x - best.x) ** 2 for peak in part.peaks]
        shares = np.exp([peak.log_evidence - best.log_evidence for peak in part.peaks])
        width = np.sqrt(np.average(variances, axis=0, weights=shares))
        # Steps along the axes must not leave a thin ridge, such as that of the CMB's angle.
        across = np.linalg.inv(best.covariance).diagonal() ** -0.5
        width *= (_MOST_ELONGATED * across / best.covariance.diagonal() ** 0.5).clip(max=1)
        start_about(model, part.priors, best.x, width)


def start_about(model: Model, priors: Priors, x: Array, width: Array | float) -> None:
    """Give the parameters without a `ref` of the user's this centre and width, in coordinates x."""
    infos = model.parameterization.sampled_params_info()
    around = priors.quantiles(x + np.outer([-1, 0, 1], width))
    model.prior.set_reference({
        name: {"dist": "norm", "loc": float(centre), "scale": float(high - low) / 2}
        for name, (low, centre, high) in around.items()
        if name in infos and infos[name].get("ref") is None and high > low
    })  # fmt: skip


def use_closed_forms(model: Model, priors: Priors, names: Collection[str]) -> None:
    """Replace the densities of our priors. Cobaya checks their bounds itself.

    For most kinds it calls SciPy's `logpdf`, which costs as much as the whole likelihood.
    """
    prior = model.prior
    for slot, index in enumerate(prior._non_uniform_indices):
        name = prior.params[index]
        if name in names:
            prior._non_uniform_logpdf[slot] = priors.sampled[name].log_density


def with_optional_arguments(prior: str | Callable[..., float], names: Collection[str]) -> Any:
    """Cobaya refuses a prior that needs a derived parameter, but not one that may take it."""
    if not isinstance(prior, str):
        return partial(prior, **dict.fromkeys(names))
    if not isinstance(tree := ast.parse(prior.strip(), mode="eval").body, ast.Lambda):
        return prior
    arguments = tree.args.args
    defaults = dict(zip(arguments[::-1], tree.args.defaults[::-1], strict=False))
    defaults = {a: ast.Constant(None) for a in arguments if a.arg in names} | defaults
    tree.args.args = sorted(arguments, key=defaults.__contains__)
    tree.args.defaults = [defaults[a] for a in tree.args.args if a in defaults]
    return ast.unparse(tree)


def evaluate_derived_priors(model: Model, spec: Spec) -> None:
    """Have such a prior ask the model, whose cache then spares the likelihood a second call."""
    for name in spec.derived_priors:
        log_prior = partial(_derived_prior, model, spec.priors.external[name])
        model.prior.external[name] = ExternalPrior(log_prior, model.prior.params)


def _derived_prior(model: Model, prior: Function, /, **sampled: float) -> float:
    log_likelihoods, derived = model.loglikes(sampled, as_dict=True)
    if not np.isfinite([*log_likelihoods.values()]).all():
        return -np.inf
    values = model.parameterization.input_params() | sampled | derived
    return prior.function(**{name: values[name] for name in prior.names})
