"""Where a prior, and not the data, sets a value or its error. All draws are of equal weight."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cobaya_bisq.arrays import Array, Columns, Flags
from cobaya_bisq.checks.policy import COSMOLOGY, CURVES, Problem
from cobaya_bisq.inference.posterior import Posterior
from cobaya_bisq.inference.sampling import Samples, mean_and_std, quantiles, refit
from cobaya_bisq.model.parameters import ANISOTROPIC, RULERS, SCALES, flag_of
from cobaya_bisq.model.priors import Priors
from cobaya_bisq.model.tracer import Tracer

# Either limit lets a prior take about a tenth off an error. A Gaussian that is cut off at 1.5σ
# loses that much, and has this share within a quarter of a σ of the cut.
EDGE_SHARE, EDGE_STEP = 0.033, 0.25
_PRIOR_NARROWING, _PRIOR_SHIFT = 1.1, 0.3  # of a width, and of a mean in σ
_MOST_LOG_WEIGHT = 4.0  # stray draws far out in a prior would otherwise take all the weight
_FEWEST_DRAWS, _REFIT_DRAWS = 20, 4000


def noise_margin(n_effective: float) -> float:
    """A factor on the limits here, which is four Monte Carlo errors of the share at an edge."""
    return float(np.exp(4 / np.sqrt(EDGE_SHARE * n_effective)))


def problems_of_tracer(
    tracer: Tracer, priors: Priors, draws: Columns, leniency: float
) -> Iterator[Problem]:
    spoilt, most = (CURVES, COSMOLOGY), leniency * EDGE_SHARE
    r_d = tracer.name("r_d")
    if tracer.has("r_d") and not tracer.has_cosmology and not priors.sampled_dependencies(r_d):
        yield Problem(
            "narrow_prior",
            f"NARROW PRIOR: {r_d} is fixed, so the fit measures no distance, and the errors of its "
            "scales leave that out. Give it a wide prior.",
            (*RULERS, *spoilt),
        )
    for base, withheld in (("r_d", RULERS), ("alpha_ap", ANISOTROPIC), ("amplitude", ())):
        is_input = tracer.has(base) and tracer.name(base) not in tracer.implied
        for name in sorted(priors.sampled_dependencies(tracer.name(base))) if is_input else ():
            below, above = np.mean(at_edges(priors, draws, name), axis=1)
            if base == "amplitude" and not priors.sampled[name].low:
                below = 0.0  # zero is no edge
            if min(below, above) > most or (
                withheld and _is_narrowed(priors, draws, name, leniency)
            ):
                if withheld:
                    fix = " For an isotropic fit, fix it." * (base == "alpha_ap")
                    sentence = f"NARROW PRIOR: that of {name} sets its error. Widen it.{fix}"
                    yield Problem("narrow_prior", sentence, (*withheld, *spoilt))
            elif max(below, above) > most:
                side, end = ("lower", np.min) if below > above else ("upper", np.max)
                yield Problem(
                    "prior_edge",
                    f"AT A PRIOR'S EDGE: the posterior of {name} is cut off at its {side} end, "
                    f"near {end(draws[name]):.4g}, which moves the rulers and shrinks their "
                    "errors. Widen that prior.",
                    (*RULERS, *spoilt),
                )


def problems_of_derived_priors(tracer: Tracer, posterior: Posterior) -> Iterator[Problem]:
    """Such a prior reaches every value that is correlated with its own, so fit without it too."""
    part = posterior.part_of(tracer.prefix)
    priors, implied = part.priors, {name for t in part.tracers.values() for name in t.implied}
    plain = {
        name: prior
        for name, prior in priors.external.items()
        if name not in priors.late and implied.isdisjoint(priors.dependencies(prior.arguments))
    }
    if not (names := ", ".join(name for name in priors.external if name not in plain)):
        return
    without = Posterior(part.terms, replace(priors, external=plain))
    after, before = (refit(each, _REFIT_DRAWS) for each in (part, without))
    bases = [base for base in (*RULERS, "f_sigma8") if tracer.has(base)]
    verdict = "may set the errors, since the importance sampler cannot fit without it. Leave it out"
    if after and before:
        bases = [base for base in bases if _is_set_by_prior(tracer, base, before, after)]
        verdict = f"narrows or moves {', '.join(bases)}. Widen it"
    if bases:
        spoilt = (CURVES, COSMOLOGY) if {"r_d", "alpha_ap"} & {*bases} else ()
        yield Problem(
            "narrow_prior", f"NARROW PRIOR: `prior: {names}` {verdict}.", (*bases, *spoilt)
        )


def prior_share(tracer: Tracer, base: str, before: Columns, after: Columns) -> float:
    """Roughly how much of a variance the priors set, from draws without data and with them."""
    name, flag = tracer.name(base), flag_of(base)
    widths = []
    for draws in (before, after):
        has = draws[tracer.name(flag)] > 0 if flag else np.ones(len(draws[name]), bool)
        if has.sum() < _FEWEST_DRAWS:
            return 0.0
        # A scale over r_d belongs to the shape alone, whose prior is far narrower than r_d's.
        values, r_d = draws[name][has], np.broadcast_to(tracer.value(draws, "r_d"), has.shape)[has]
        of_shape = half_width(values / r_d) * np.median(r_d) if base in SCALES else 0.0
        widths.append((half_width(values), of_shape))
    (prior, shape_prior), (posterior, shape_posterior) = widths
    share = (posterior / prior) ** 2 if prior else 0.0
    if shape_prior > 1e-6 and posterior:
        of_shape = shape_posterior / shape_prior * min(shape_posterior / posterior, 1)
        share = max(share, of_shape**2)
    return share


def half_width(values: Array) -> float:
    """Half of the 68% interval."""
    low, high = np.sort(values)[[int(share * len(values)) for share in (0.1587, 0.8413)]]
    return float(high - low) / 2


def _is_set_by_prior(tracer: Tracer, base: str, before: Samples, after: Samples) -> bool:
    intervals = []
    for weights, params, *_ in (before, after):
        if flag := flag_of(base):
            weights = weights * params[tracer.name(flag)]
        intervals.append(quantiles(params[tracer.name(base)], weights, (0.1587, 0.5, 0.8413)))
    (low, centre, high), (new_low, new_centre, new_high) = intervals
    is_narrowed = high - low > _PRIOR_NARROWING * (new_high - new_low)
    return bool(is_narrowed or abs(new_centre - centre) > _PRIOR_SHIFT * (high - low) / 2)


def at_edges(priors: Priors, draws: Columns, name: str) -> list[Flags]:
    """The draws that a small step down, or up, would take out of what the priors allow."""
    priors, count = priors.bounding(name), len(draws[name])
    steps = EDGE_STEP * half_width(draws[name]) * np.array([-1, 1])
    moved = (priors.completed(draws | {name: draws[name] + step}, count) for step in steps)
    return [np.isinf(priors.log_density(values, count)) for values in moved]


def _is_narrowed(priors: Priors, draws: Columns, name: str, leniency: float) -> bool:
    """Whether the draws of a sampled parameter would widen or move if its priors were flat."""
    values = draws[name]
    external = (priors.external[prior](draws, len(values)) for prior in priors.bearing_on(name))
    log_prior = priors.sampled[name].log_density(values) + sum(external)
    weights = np.exp(np.minimum(np.median(log_prior) - log_prior, _MOST_LOG_WEIGHT))
    mean, width = mean_and_std(values, weights)
    is_wider = width > (1 + leniency * (_PRIOR_NARROWING - 1)) * values.std()
    return bool(is_wider or abs(mean - values.mean()) > leniency * _PRIOR_SHIFT * width)
