"""Reading Cobaya's priors, and giving it starting points and fast densities."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from cobaya.model import Model

from cobaya_bisq.model.priors import PriorSpace


def prior_space(model: Model, inputs: Collection[str]) -> PriorSpace:
    """The sampled parameters on which `inputs` depend, as the user has left or overridden them."""
    parameterization = model.parameterization
    distributions = dict(zip(model.prior.params, model.prior.pdf, strict=True))
    dependents = parameterization.sampled_input_dependence()
    relevant = {
        name: distribution
        for name, distribution in distributions.items()
        if not {name, *dependents[name]}.isdisjoint(inputs)
    }
    elsewhere = {
        name: math.nan if name in relevant else float(distribution.median())
        for name, distribution in distributions.items()
    }

    def to_inputs(values: dict[str, float]) -> dict[str, float]:
        every_input = parameterization.to_input(elsewhere | values)
        return {name: every_input[name] for name in inputs}

    return PriorSpace(relevant, to_inputs)


def start_at(model: Model, starts: Mapping[str, tuple[float, float]]) -> None:
    """Set the `ref` of each parameter that has none. Cobaya takes its first steps from it too."""
    infos = model.parameterization.sampled_params_info()
    model.prior.set_reference(
        {
            name: {"dist": "norm", "loc": float(centre), "scale": float(width)}
            for name, (centre, width) in starts.items()
            if name in infos and infos[name].get("ref") is None and width > 0
        }
    )


def use_closed_forms(model: Model, names: Collection[str]) -> None:
    """Evaluate normal and truncated normal priors with Python's own floats.

    For the latter Cobaya calls SciPy's generic `logpdf`, which costs more than the whole
    likelihood. It checks the bounds itself, so the density is all that is replaced.
    """
    prior = model.prior
    for slot, index in enumerate(prior._non_uniform_indices):
        if prior.params[index] in names and (closed := _closed_form(prior.pdf[index])):
            prior._non_uniform_logpdf[slot] = closed


def _closed_form(distribution: Any) -> Callable[[float], float] | None:
    if distribution.dist.name not in ("norm", "truncnorm"):
        return None
    loc, scale = distribution.kwds.get("loc", 0), distribution.kwds.get("scale", 1)
    inside = float(distribution.median())
    peak = float(distribution.logpdf(inside)) + 0.5 * ((inside - loc) / scale) ** 2
    return lambda x: peak - 0.5 * ((float(x) - loc) / scale) ** 2
