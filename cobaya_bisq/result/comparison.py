"""Two models of the same data: Δχ², its significance, and the Bayes factor."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cobaya_bisq.checks.policy import COSMOLOGY, EVIDENCE
from cobaya_bisq.checks.tension import Tension
from cobaya_bisq.errors import BisqError
from cobaya_bisq.inference.sampling import unit_normals
from cobaya_bisq.model.priors import Priors
from cobaya_bisq.result.findings import Findings
from cobaya_bisq.spec import Spec

_PRIOR_DRAWS = 2**13
_OF_A_RUN = ("path", "python_path", "speed", "stop_at_error", "input_params", "output_params")
# A misfit of the narrower model is what is to be measured, and bounds do not spoil a best fit.
_EXPLAINED, _HARMLESS = ("bad_fit", "tension"), ("prior_edge", "no_linear_point")


class ModelComparison(NamedTuple):
    """One fit against another. A negative Δχ² and a positive logarithm favour the first.

    Attributes:
        delta_chi2: between the best fits, with the χ² of priors that are not flat.
        extra: the parameters that one fit samples and the other fixes, if that is all that differs.
        significance: of that Δχ² for so many parameters, as a two-sided σ.
        log_bayes_factor, log_bayes_error: None unless the importance sampler drew both.
        chi2_error: what Δχ² may be off by, if it is from the best rows of chains.
    """

    delta_chi2: float
    extra: tuple[str, ...]
    significance: float | None
    log_bayes_factor: float | None
    log_bayes_error: float | None
    chi2_error: float

    def __str__(self) -> str:
        text = f"Δχ² = {self.delta_chi2:+.2f}"
        if self.chi2_error:
            text += f" between the chains' best rows, good to about {self.chi2_error:.1g}"
        if self.significance is not None:
            text += f", which is {self.significance:.2f}σ for {', '.join(self.extra)}"
        if self.log_bayes_factor is None:
            return f"{text}."
        evidence = f"{self.log_bayes_factor:+.2f} ± {self.log_bayes_error:.2f}"
        return f"{text}. ln of the Bayes factor is {evidence}."


def compare(first: Findings, second: Findings) -> ModelComparison:
    """Of two results with the same data, such as w0–wa and ΛCDM."""
    if not have_same_data(first.configuration, second.configuration):
        raise BisqError(
            f"{first.name} and {second.name} differ in their data, cuts, covariance or broadband, "
            "so their χ² cannot be compared. Change only the model."
        )
    narrower, wider = sorted((first, second), key=lambda result: len(result.configuration.priors))
    _require_same_priors(narrower.configuration, wider.configuration)
    extra = _freed(narrower.configuration, wider.configuration)
    for result in (first, second):
        harmless = (*_HARMLESS, *(_EXPLAINED if extra and result is narrower else ()))
        problems = [p for summary in result.summaries.values() for p in summary.problems]
        for problem in [*result.policy.own, *problems, *getattr(result.cosmology, "problems", ())]:
            if COSMOLOGY in problem.withholds and not (problem.allowed or problem.name in harmless):
                raise BisqError(f"{result.name} cannot be compared. {problem}")
    gain, priors = narrower.best.total - wider.best.total, wider.configuration.priors.sampled
    if extra and all(priors[name].is_flat for name in extra):
        gain = max(gain, 0.0)  # the narrower's best fit is one of the wider's too
    extra = tuple(n for n in extra if priors[n].is_flat or n not in _unmeasured(wider))
    # A search over what means nothing in the narrower model gains more than Wilks's theorem says.
    has_search = not _unmeasured(narrower).isdisjoint(wider.configuration.own_parameters)
    evidences = [_log_evidence(result) for result in (first, second)]
    has_both = not math.isnan(log_ratio := evidences[0] - evidences[1])
    errors = [result.log_evidence_error or 0.0 for result in (first, second)]
    return ModelComparison(
        gain if first is narrower else -gain,
        extra,
        Tension(max(gain, 0.0), len(extra)).sigma if extra and not has_search else None,
        log_ratio if has_both else None,
        math.hypot(*errors) if has_both else None,
        max(first.best.excess, second.best.excess),
    )


def comparisons(results: Sequence[Findings]) -> dict[tuple[int, int], ModelComparison | BisqError]:
    """Each result against the first before it that has the same data, by their indices."""
    compared: dict[tuple[int, int], ModelComparison | BisqError] = {}
    for index, result in enumerate(results):
        earlier = [have_same_data(r.configuration, result.configuration) for r in results[:index]]
        if any(earlier):
            try:
                compared[index, earlier.index(True)] = compare(result, results[earlier.index(True)])
            except BisqError as error:
                compared[index, earlier.index(True)] = error
    return compared


def have_same_data(first: Spec, second: Spec) -> bool:
    def terms(spec: Spec) -> list[str]:
        ours = [term.fingerprint for term in spec.cosmology_terms.values()]
        for name in spec.completed.foreign("likelihood"):
            block = spec.info["likelihood"][name]
            ours.append(repr([name, *((k, block[k]) for k in sorted(block) if k not in _OF_A_RUN)]))
        return sorted(ours)

    def signals(spec: Spec) -> list[float]:
        """The χ² of no model at all, which changes with the values, the cuts and the metric."""
        observations = spec.posterior_for_checks.observations.values()
        return sorted(float(np.sum(o.whiten(o.values) ** 2)) for o in observations)

    if terms(first) != terms(second) or len(first.sources) != len(second.sources):
        return False
    return np.allclose(signals(first), signals(second), rtol=1e-6)


def _require_same_priors(narrower: Spec, wider: Spec) -> None:
    """A prior that is not flat is data, and its χ² is in the best fit's."""
    few, many = narrower.priors, wider.priors
    differing = [
        name
        for name in [*narrower.cosmological, *wider.cosmological]
        if name in few.sampled and name in many.sampled
        if few.sampled[name].arguments != many.sampled[name].arguments
        if not (few.sampled[name].is_flat and many.sampled[name].is_flat)
    ]
    extra = many.sampled.keys() - few.sampled.keys()
    differing += [
        f"`prior: {name}`"
        for name, prior in {**many.external, **few.external}.items()
        if narrower.info["prior"].get(name) != wider.info["prior"].get(name)
        if name in few.external or extra.isdisjoint(many.dependencies(prior.arguments))
    ]
    for name in differing:
        raise BisqError(
            f"These fits differ in the prior of {name}, which counts as data. Match it."
        )


def _unmeasured(result: Findings) -> frozenset[str]:
    return result.cosmology.mostly_prior if result.cosmology else frozenset()


def _freed(narrower: Spec, wider: Spec) -> tuple[str, ...]:
    """Nothing unless the first is the second with some parameters fixed inside their priors."""
    few, many = narrower.priors, wider.priors
    extra = tuple(name for name in many.sampled if name not in few.sampled)
    is_nested = (
        all(
            n in many.sampled and many.sampled[n].arguments == p.arguments
            for n, p in few.sampled.items()
        )
        and all(few.fixed.get(name) == value for name, value in many.fixed.items())
        and all(
            many.sampled[n].low <= few.fixed.get(n, math.nan) <= many.sampled[n].high for n in extra
        )
        and _models(narrower) == _models(wider)
    )
    return extra if is_nested else ()


def _models(spec: Spec) -> list[object]:
    shapes = [
        (m.basis, m.options.spectrum, m.options.width, m.options.shared_shape)
        for m in spec.models.values()
    ]
    return [spec.emulation, *shapes, *(vars(tracer.options) for tracer in spec.tracers)]


def _log_evidence(result: Findings) -> float:
    """Under priors that are normalised within their cuts, such as w0 + wa < 0. NaN if unknown."""
    if result.log_evidence is None or result.policy.withholds(EVIDENCE):
        return math.nan
    return result.log_evidence - math.log(_allowed_share(result.configuration.priors))


def _allowed_share(priors: Priors) -> float:
    priors = priors.restricted(priors.tied, priors.external)
    draws = priors.at(unit_normals(len(priors), _PRIOR_DRAWS))
    return max(np.isfinite(priors.log_external(draws, _PRIOR_DRAWS)).mean(), 1 / _PRIOR_DRAWS)
