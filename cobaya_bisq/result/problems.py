"""Why a number may not be quoted. Whatever is printed, drawn or exported obeys these."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from cobaya_bisq.arrays import Array, Columns
from cobaya_bisq.inference.detection import Detection
from cobaya_bisq.inference.goodness import Goodness
from cobaya_bisq.inference.parameters import ANISOTROPIC, COSMOLOGY, QUOTED, RULERS, SCALES
from cobaya_bisq.inference.priors import Priors
from cobaya_bisq.inference.tracer import Tracer

WORST_P_VALUE = 1e-3
# Features absorb noise that the covariance leaves out, so a fit that needs them must be better.
WORST_P_VALUE_WITH_FEATURES = 0.05
# Either limit lets a prior take about a tenth off an error. A Gaussian that is cut off at 1.5σ
# loses that much, and has this share within a quarter of a σ of the cut.
_EDGE_SHARE, _EDGE_STEP = 0.033, 0.25
_PRIOR_NARROWING, _PRIOR_SHIFT = 1.1, 0.3  # of a width, and of a mean in σ


class Problem(NamedTuple):
    """`name` is one of PROBLEMS. It `withholds` these parameters, unless it is `allowed`."""

    name: str
    sentence: str
    withholds: tuple[str, ...]
    allowed: bool = False

    def __str__(self) -> str:
        if self.allowed:
            return f"{self.sentence} QUOTED ALL THE SAME, by request (allow {self.name})."
        return f"{self.sentence} [{self.name}]"


def of_fit(goodness: Goodness, needs_features: bool) -> Iterator[Problem]:
    if goodness.p_value < (WORST_P_VALUE_WITH_FEATURES if needs_features else WORST_P_VALUE):
        yield Problem(
            "bad_fit",
            f"BAD FIT: χ² = {goodness.chi2:.1f} for {goodness.dof:.1f} degrees of freedom "
            f"(p = {goodness.p_value:.2g}), so no error means anything. The data scatter "
            f"{np.sqrt(goodness.chi2 / goodness.dof):.2g} times more than the covariance says. "
            "Check its scale and order, `n_mocks`, `units`, `reconstruction`, the cuts and any "
            "window.",
            QUOTED,
        )


def of_position(tracer: Tracer, r_d: float) -> Problem:
    """For data whose feature lies at an `r_d` that the prior does not allow."""
    is_mpc = 1.3 < r_d / tracer.r_drag < 1.7
    remedy = (
        "The lengths are probably in Mpc: set `units: Mpc` and `h`."
        if is_mpc
        else "Check the unit of s or k and `units`, or else widen that prior."
    )
    sentence = f"WRONG UNITS OR PRIOR: the feature lies near r_d = {r_d:.0f}, outside its prior."
    return Problem("units", f"{sentence} {remedy}", QUOTED)


def of_detection(
    detection: Detection | None, without_feature: float, threshold: float
) -> Iterator[Problem]:
    if detection is not None and detection.significance < threshold:
        yield Problem(
            "no_detection",
            f"NO DETECTION: the feature has {detection.significance:.1f}σ, below the threshold of "
            f"{threshold:g}σ, so no ruler is quoted. Fit more data, or join it with another "
            "sample.",
            RULERS,
        )
    elif without_feature >= 0.5:
        yield Problem(
            "no_linear_point",
            f"NO LINEAR POINT: {without_feature:.0%} of draws have no dip and peak. "
            "Narrow `weight_prior`, or quote r_d.",
            RULERS if detection is None else (*SCALES, "DV_over_rlp"),
        )


def of_priors(tracer: Tracer, priors: Priors, draws: Columns) -> Iterator[Problem]:
    """Where a prior, and not the data, sets a ruler. `draws` are of equal weight."""
    count = len(next(iter(draws.values()), ()))
    if (
        tracer.has("r_d")
        and not tracer.has_cosmology
        and not priors.sampled_behind([tracer.name("r_d")])
    ):
        yield Problem(
            "narrow_prior",
            f"NARROW PRIOR: {tracer.name('r_d')} is fixed, so the fit measures no distance, and "
            "the errors of its scales leave that out. Give it a wide prior.",
            RULERS,
        )
    for base, withheld in (("r_d", RULERS), ("alpha_ap", ANISOTROPIC), ("amplitude", ())):
        is_own = tracer.has(base) and tracer.name(base) not in tracer.implied
        own = sorted(priors.sampled_behind([tracer.name(base)])) if is_own else []
        for name in own:
            below, above = _shares_at_edges(priors, draws, name, count)
            if base == "amplitude" and not priors.sampled[name].low:
                below = 0.0  # zero is no edge
            if min(below, above) > _EDGE_SHARE or (
                withheld and _is_narrowed(priors, draws, name, count)
            ):
                if withheld:
                    fix = " For an isotropic fit, fix it." * (base == "alpha_ap")
                    sentence = f"NARROW PRIOR: that of {name} sets its error. Widen it.{fix}"
                    yield Problem("narrow_prior", sentence, withheld)
            elif max(below, above) > _EDGE_SHARE:
                side = "lower" if below > above else "upper"
                yield Problem(
                    "prior_edge",
                    f"AT A PRIOR'S EDGE: the posterior of {name} is cut off at its {side} end, "
                    f"near {(np.min if below > above else np.max)(draws[name]):.4g}, which moves "
                    "the rulers and shrinks their errors. Widen that prior.",
                    RULERS,
                )


def of_cosmology(priors: Priors, draws: Columns, names: tuple[str, ...]) -> Iterator[Problem]:
    """Where a bound of the emulator's parameters, and not the data, sets an error."""
    count = len(draws["h"])
    for name in sorted(priors.sampled_behind(n for n in COSMOLOGY if n != "m_nu")):
        below, above = _shares_at_edges(priors, draws, name, count)
        if max(below, above) > _EDGE_SHARE:
            yield Problem(
                "prior_edge",
                f"AT A PRIOR'S EDGE: the posterior of {name} is cut off at its "
                f"{'lower' if below > above else 'upper'} end, so these data alone do not measure "
                "the cosmology. Add other redshifts, widen that prior, or give a Gaussian one.",
                names,
            )


def of_distances(name: str, chi2: float, count: int, names: tuple[str, ...]) -> Iterator[Problem]:
    if chdtrc(count, chi2) < WORST_P_VALUE:
        yield Problem(
            "bad_fit",
            f"BAD FIT: the best χ² of {name} is {chi2:.1f} for {count} values, so no error means "
            "anything. Check its files, `rs_fid` and the priors, or try another cosmology.",
            names,
        )


def half_width(values: Array) -> float:
    """Half of the 68% interval of draws of equal weight."""
    return float(np.ptp(np.quantile(values, [0.1587, 0.8413])) / 2)


def _shares_at_edges(priors: Priors, draws: Columns, name: str, count: int) -> list[float]:
    """How many draws a small step down, or up, would take out of what the priors allow."""
    step, shares = _EDGE_STEP * half_width(draws[name]), []
    for moved in (draws[name] - step, draws[name] + step):
        values = priors.completed({n: draws[n] for n in priors.sampled} | {name: moved}, count)
        shares.append(float(np.isinf(priors.log_density(values, count)).mean()))
    return shares


def _is_narrowed(priors: Priors, draws: Columns, name: str, count: int) -> bool:
    """Whether the draws would widen or move if the parameter's priors were flat."""
    values = draws[name]
    log_prior = priors.sampled[name].log_density(values) + sum(
        prior(draws, count)
        for prior in priors.external.values()
        if name in priors.behind(prior.arguments)
    )
    # Stray draws far out would otherwise take all the weight.
    weights = np.exp(np.minimum(np.median(log_prior) - log_prior, 4))
    mean = np.average(values, weights=weights)
    width = np.sqrt(np.average((values - mean) ** 2, weights=weights))
    return bool(
        width > _PRIOR_NARROWING * values.std() or abs(mean - values.mean()) > _PRIOR_SHIFT * width
    )
