"""How much of a result comes from the data, and how much from the priors."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cobaya_bisq.arrays import Array, Columns
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.sampling import mean_and_std, prior_draws, refit
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.parallel import progress
from cobaya_bisq.reduced_basis import ReducedBasis
from cobaya_bisq.result.findings import Summary
from cobaya_bisq.result.result import Result
from cobaya_bisq.spec import Spec

WIDTHS = (0.0, 1.0, 3.0, 10.0)
# Good to about 0.04σ.
_REFIT = {"n_effective": 600, "max_draws": 30_000}


class LinearPoint(NamedTuple):
    """The mean and width among draws with a feature, and the share of draws without one."""

    mean: float | None
    std: float | None
    without_feature: float

    @classmethod
    def of(cls, tracer: Tracer, values: Columns, weights: Array) -> "LinearPoint":
        kept = weights * values[tracer.name("has_feature")]
        if not kept.any():
            return cls(None, None, 1.0)
        mean, std = mean_and_std(values[tracer.name("r_lp")], kept)
        return cls(float(mean), float(std), float(1 - kept.sum() / weights.sum()))


@dataclass(frozen=True, eq=False)
class CheckedSummary(Summary):
    """With the linear point under the priors alone, and refitted under each `weight_prior`.

    `log_bayes_factor` is that for oscillating features against none.
    """

    log_bayes_factor: float | None
    prior: LinearPoint | None
    sensitivity: dict[float, LinearPoint]


@dataclass(frozen=True, eq=False)
class Modes:
    """Shapes of ξ_lin whose images in the data are orthonormal, the prior mean's first.

    `weights @ basis(r)` are the shapes. `signal_to_noise` is the data's coefficient along each,
    which has unit error, and `prior_width` is the prior's width in the same unit.
    """

    weights: Array
    signal_to_noise: Array
    prior_width: Array


def summarise(result: Result, checks: bool = True) -> list[CheckedSummary]:
    """Each tracer's summary. `checks` adds those that refit the data."""
    posterior = result.configuration.posterior
    # With a cosmology the linear point is its prediction, which no prior of the weights moves.
    is_quoted = any(
        "r_lp" in summary.constraints and not summary.tracer.has_cosmology
        for summary in result.summaries.values()
    )
    moved = sensitivity(result.configuration) if checks and is_quoted else {}
    priors = {
        prefix: prior_linear_point(posterior, prefix)
        for prefix, tracer in posterior.tracers.items()
        if checks and not tracer.has_cosmology
    }
    return [
        CheckedSummary(
            **vars(summary),
            log_bayes_factor=(
                result.shape_test.log_bayes_factor(prefix)
                if checks and summary.shape_p_value is not None
                else None
            ),
            prior=priors.get(prefix),
            sensitivity=moved.get(prefix, {}) if "r_lp" in summary.constraints else {},
        )
        for prefix, summary in result.summaries.items()
    ]


def prior_linear_point(posterior: Posterior, prefix: str) -> LinearPoint:
    """The linear point of a tracer, before any data."""
    draws = prior_draws(posterior.priors, tracer := posterior.tracers[prefix])
    return LinearPoint.of(tracer, draws, np.ones(len(draws[tracer.name("r_lp")])))


def sensitivity(
    spec: Spec, widths: Iterable[float] = WIDTHS
) -> dict[str, dict[float, LinearPoint]]:
    """The linear point of each tracer, refitted under each `weight_prior`.

    Flat weights have no width to change, and a refit that does not converge is left out.
    """
    models = spec.models_with_data
    names = [n for n, m in models.items() if m.options.width != "flat" and not m.modes_are_given]
    points: dict[str, dict[float, LinearPoint]] = {}
    for width in progress(widths, "refitting"):
        changes = {"spectrum": "free", "weight_prior": width}
        other = spec.keeping_data(theory=dict.fromkeys(names, changes))
        # A template fit has no features, and neither then have its refits.
        new = {name for t in other.tracers for name in t.shape.default_priors} - spec.priors.names
        other = other.keeping_data(params=dict.fromkeys(new, 0.0))
        for part in other.posterior_for_checks.independent_parts:
            tracers = [
                t for p, t in part.tracers.items() if any(p in models[n].tracers for n in names)
            ]
            if tracers and (samples := refit(part, **_REFIT)):
                for tracer in tracers:
                    point = LinearPoint.of(tracer, samples.params, samples.weights)
                    points.setdefault(tracer.prefix, {})[width] = point
    return points


def measured_modes(posterior: Posterior, prefix: str) -> Modes:
    """The shapes of a tracer's ξ_lin that the data measure, at the peak."""
    posterior = posterior.uncompressed.part_of(prefix)
    term, shape = posterior.term_of(prefix), posterior.tracers[prefix].shape
    params, blocks = posterior.best_fit, []
    for data in term.data.values():
        sharing = [key for key in data.responses if term.tracers[key.sample].shape is shape]
        nothing = np.zeros((shape.prior.n_modes + 1, len(data.values)))
        blocks.append(sum((term.images(data, key, params) for key in sharing), nothing))
    images, values = np.hstack(blocks), np.concatenate([d.values for d in term.data.values()])
    # The T that makes T·images orthonormal is wanted as T·weights. Columns of infinite variance
    # leave T as it is, so the weights are appended as such.
    rows = np.c_[images, shape.weights(np.eye(len(images)))]
    variances = np.r_[np.ones(len(values)), np.full(shape.prior.basis.size, np.inf)]
    basis = ReducedBasis(variances, {} if shape.prior.is_flat else {"mean": rows[-1]}, rows[:-1])
    unit = basis.whitened[:, : len(values)]
    sign = np.where(unit @ values < 0, -1, 1)[:, None]
    return Modes(
        sign * basis.raw[:, len(values) :],
        np.abs(unit @ values),
        np.linalg.norm(unit @ images[:-1].T, axis=1),
    )
