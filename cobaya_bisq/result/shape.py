"""Is the shape of ξ_lin standard? A p-value under the smooth prior, and a Bayes factor."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from cobaya_bisq.inference.features import FeatureScores
from cobaya_bisq.inference.goodness import goodness_of_fit
from cobaya_bisq.inference.importance import MOST_PARAMETERS
from cobaya_bisq.inference.model import BaoModel, shapes_of
from cobaya_bisq.inference.options import SamplerOptions
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.sampling import sample
from cobaya_bisq.inputs.configuration import Configuration

# Good to about 0.03 in the log of each evidence.
_EVIDENCE = {"n_effective": 1000, "max_draws": 60_000}


class ShapeTest:
    """Of any fit whose basis has a block for features, whether or not that fit used it.

    Each answer is for the tracer with a `prefix` and those fitted jointly with it, or for all.
    """

    def __init__(self, configuration: Configuration) -> None:
        self._configuration = configuration
        self._models = [_with_features(model) for model in configuration.models_with_data]
        tracers = [tracer for model in self._models for tracer in model.tracers.values()]
        self._priors = {
            n: p for shape in shapes_of(tracers) for n, p in shape.default_priors.items()
        }
        self._scores: dict[Posterior, FeatureScores] = {}

    def p_value(self, prefix: str | None = None) -> float | None:
        """The chance that a smooth shape looks as much like features. None without such a block."""
        parts = _parts(self._smooth, prefix) if self._priors else []
        for part in parts:
            if part not in self._scores:
                self._scores[part] = FeatureScores.of(part)
        if not parts:
            return None
        return FeatureScores(*np.hstack([self._scores[part] for part in parts])).p_value

    def log_bayes_factor(self, prefix: str | None = None) -> float | None:
        """For features against none. None also where an evidence is beyond the sampler."""
        if self.p_value(prefix) is None:
            return None
        return _log_ratio(_parts(self._featured, prefix), _parts(self._smooth, prefix))

    @cached_property
    def _smooth(self) -> Posterior:
        priors = self._configuration.priors.holding(dict.fromkeys(self._priors, 0.0))
        return self._configuration.posterior_of(self._models, priors)

    @cached_property
    def _featured(self) -> Posterior:
        """Under the user's own prior of the features' amplitude if there is one, or the default."""
        priors = self._configuration.priors
        held = [name for name in self._priors if not priors.sampled_behind([name])]
        return self._configuration.posterior_of(self._models, priors.without(held))


class Comparison(NamedTuple):
    """One model less another: the data's χ² at the best fit, and ln of the evidence."""

    delta_chi2: float
    log_bayes_factor: float | None


def against_others(configuration: Configuration) -> dict[str, Comparison]:
    """Tables against the reference template and the free shape, under the same other priors."""
    tables = [model for model in configuration.models_with_data if model.options.table]
    if not tables:
        return {}

    def parts(**changes: object) -> list[Posterior]:
        models = [model.changed(weights="marginalised", **changes) for model in tables]
        found = configuration.posterior_of(models, configuration.priors).independent_parts
        return [part for part in found if part.likelihoods]

    def chi2(parts: list[Posterior]) -> float:
        return sum(goodness_of_fit(part).chi2 for part in parts)

    own = parts()
    others = {
        "reference": parts(spectrum="free", weight_prior=0),
        "free": parts(spectrum="free", weight_prior=None),
    }
    return {
        name: Comparison(chi2(own) - chi2(other), _log_ratio(own, other))
        for name, other in others.items()
    }


def _log_ratio(above: list[Posterior], below: list[Posterior]) -> float | None:
    """Of the evidences. None where one is beyond the sampler."""
    total, options = 0.0, SamplerOptions.parse(_EVIDENCE)
    for sign, parts in ((1, above), (-1, below)):
        for part in parts:
            found = sample(part, options) if len(part.priors) <= MOST_PARAMETERS else None
            if found is None or not found.has_converged(options):
                return None
            total += sign * found.log_evidence
    return total


def _with_features(model: BaoModel) -> BaoModel:
    # A template has no smooth block of its own to be judged by.
    width = model.options.weight_prior or None
    return model.changed(spectrum="free", features=True, weight_prior=width, weights="marginalised")


def _parts(posterior: Posterior, prefix: str | None) -> list[Posterior]:
    return [
        part
        for part in posterior.independent_parts
        if prefix is None or prefix in part.tracers
        if any(tracer.shape.feature_name for tracer in part.tracers.values())
    ]
