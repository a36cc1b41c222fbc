"""The problems that a fit's data can have."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from cobaya_bisq.checks.detection import Detection
from cobaya_bisq.checks.goodness import Goodness
from cobaya_bisq.checks.policy import COSMOLOGY, DETECTION, POSTERIOR, Problem
from cobaya_bisq.datasets import known_dataset
from cobaya_bisq.model.parameters import RULERS, SCALES
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.spec.completion import contradictions
from cobaya_bisq.spec.sources import Source

WORST_P_VALUE = 1e-3
# Features absorb noise that the covariance leaves out, so a fit that needs them must be better.
WORST_P_VALUE_WITH_FEATURES = 0.05


def of_settings(source: Source, tracer: Tracer) -> Iterator[Problem]:
    """A stored chain may have been run against what its data set knows."""
    if source.dataset is not None:
        for sentence in contradictions(source.dataset, tracer.options, source.observation.n_mocks):
            yield Problem("wrong_settings", f"WRONG SETTINGS: {sentence} Fit it again.", POSTERIOR)


def of_fit(goodness: Goodness, needs_features: bool) -> Iterator[Problem]:
    if goodness.p_value < (WORST_P_VALUE_WITH_FEATURES if needs_features else WORST_P_VALUE):
        yield Problem(
            "bad_fit",
            f"BAD FIT: χ² = {goodness.chi2:.1f} for {goodness.dof:.1f} degrees of freedom "
            f"(p = {goodness.p_value:.2g}), so no error means anything. The data scatter "
            f"{np.sqrt(goodness.chi2 / goodness.dof):.2g} times more than the covariance says. "
            "Check its scale and order, `n_mocks`, `units`, `reconstruction`, the cuts and any "
            "window.",
            (*POSTERIOR, DETECTION),
        )


def of_cosmology_term(name: str, chi2: float, count: int) -> Iterator[Problem]:
    if count and chdtrc(count, chi2) < WORST_P_VALUE:
        yield Problem(
            "bad_fit",
            f"BAD FIT: the best χ² of {name} is {chi2:.1f} for {count} values, so no error means "
            "anything. Check its files, its units and the priors, or try another cosmology.",
            (COSMOLOGY,),
        )


def of_position(tracer: Tracer, r_d: float | None) -> Iterator[Problem]:
    """For data whose feature lies at an `r_d` that the prior does not allow."""
    if r_d is not None:
        remedy = "Check the unit of s or k and `units`, or else widen that prior."
        if 1.3 < r_d / tracer.r_drag < 1.7:  # about 1/h
            remedy = "The lengths are probably in Mpc: set `units: Mpc` and `h`."
        sentence = (
            f"WRONG UNITS OR PRIOR: the feature lies near r_d = {r_d:.0f}, outside its prior."
        )
        yield Problem("units", f"{sentence} {remedy}", (*POSTERIOR, DETECTION))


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


def of_overlap(
    first: tuple[Source, str], second: tuple[Source, str], are_correlated: bool
) -> Iterator[Problem]:
    """Of two samples, each a source and a prefix, that were fitted as independent."""
    (a, b), sources = (
        (source.measurement.only([p]) for source, p in (first, second)),
        (first[0], second[0]),
    )
    in_both = len(np.intersect1d(np.float32(a.values), np.float32(b.values)))
    one, other = ([*source.files.values()] for source in sources)
    is_one_file = one and one[:1] == other[:1] and a.observables != b.observables
    known, also_known = known_dataset(one), known_dataset(other)
    if sources[0] is sources[1]:
        return  # one covariance holds both
    if in_both > min(len(a.values), len(b.values)) / 4 or is_one_file:
        cause = "fit the same data, which would count twice"
    elif known and also_known and known.overlaps(also_known) and not are_correlated:
        cause = f"are bins of {known.survey} that share galaxies, and need their --correlation"
    else:
        return
    sentence = f"OVERLAP: these {cause}. Leave one out; --samples chooses within a chain."
    yield Problem("overlap", sentence, RULERS)
