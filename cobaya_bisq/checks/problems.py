"""The problems that a fit's data can have."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
from scipy.special import ndtri

from cobaya_bisq.checks import MOST_TENSION
from cobaya_bisq.checks.detection import Detection
from cobaya_bisq.checks.goodness import Goodness, together
from cobaya_bisq.checks.policy import COSMOLOGY, DETECTION, POSTERIOR, Problem
from cobaya_bisq.checks.shape import ShapeAgreement
from cobaya_bisq.checks.tension import Tension
from cobaya_bisq.model.parameters import OF_LINEAR_POINT, RULERS
from cobaya_bisq.model.tracer import Tracer

WORST_P_VALUE = 1e-3
# Features absorb noise that the covariance leaves out, so a fit that needs them must be better.
WORST_P_VALUE_WITH_FEATURES = 0.05
_OF_CLUSTERING = (
    "Check its scale and order, `n_mocks`, `units`, `reconstruction`, the cuts and any window."
)


def of_fit(
    goodness: Goodness,
    whose: str,
    needs_features: bool = False,
    n_averaged: int = 1,
    remedy: str = _OF_CLUSTERING,
) -> Iterator[Problem]:
    """`n_averaged` counts the mocks behind a mean, each of which fits well."""
    p_value = goodness.p_value
    is_bad = p_value < (WORST_P_VALUE_WITH_FEATURES if needs_features else WORST_P_VALUE)
    if is_bad and n_averaged > 1:
        yield Problem(
            "bad_fit",
            f"TOO PRECISE FOR THE MODEL: the mean of {n_averaged} mocks has χ² = "
            f"{goodness.chi2:.1f} for {goodness.dof:.1f} degrees of freedom (p = {p_value:.2g}), "
            "although each fits well. The model's own error shows at this precision, so these "
            'errors mean nothing. Judge a bias by one mock\'s error, with `fit_mean("mock")`.',
            (*POSTERIOR, DETECTION),
        )
    elif is_bad:
        yield Problem(
            "bad_fit",
            f"BAD FIT{whose}: χ² = {goodness.chi2:.1f} for {goodness.dof:.1f} degrees of freedom "
            f"(p = {p_value:.2g}), so no error means anything. The data scatter "
            f"{np.sqrt(goodness.chi2 / goodness.dof):.2g} times more than the covariance says. "
            f"{remedy}",
            (*POSTERIOR, DETECTION),
        )


def of_all_fits(parts: Collection[Goodness]) -> Iterator[Problem]:
    """Fits that pass one by one may fail together."""
    if len(passed := [part for part in parts if part.p_value >= WORST_P_VALUE]) > 1:
        yield from of_fit(together(passed), " of all samples together")


def of_tensions(tensions: Mapping[str, Tension]) -> Iterator[Problem]:
    worst = sorted(tensions, key=lambda name: -tensions[name].sigma)
    worst = [name for name in worst if tensions[name].sigma > MOST_TENSION]
    blamed = [name for name in worst if not tensions[name].is_misfit]
    parts = "; ".join(f"{name} ({tensions[name].sigma:.1f}σ)" for name in (blamed or worst)[:3])
    if blamed:
        yield Problem(
            "tension",
            f"TENSION: the rest of the fit contradicts {parts}, so the joint result suits neither. "
            "Check the files, `z_eff`, `fiducial` and `reconstruction`. Widen that prior, free "
            "more parameters, or fit them apart.",
            POSTERIOR,
        )
    elif worst:
        yield Problem(
            "bad_fit",
            f"BAD FIT: the cosmology misses {parts}, so no error means anything. Check the files, "
            "their units and the priors, or try another cosmology.",
            POSTERIOR,
        )


def of_disagreement(agreement: ShapeAgreement) -> Iterator[Problem]:
    if (sigma := -ndtri(max(agreement.p_value, 1e-300) / 2)) > MOST_TENSION:
        yield Problem(
            "tension",
            f"TENSION: the samples differ on the shape by {sigma:.1f}σ, most of all "
            f"{agreement.outlier}, so one shape suits none. Check its files, `reconstruction` and "
            "`broadband`, or leave it out. `shared_shape: false`, or --separate-shapes in an "
            "export, gives each its own.",
            POSTERIOR,
        )


def of_weak_features(significance: float, threshold: float) -> Iterator[Problem]:
    """For a cosmology whose only distances are those of features without a detection."""
    if significance < threshold:
        yield Problem(
            "no_detection",
            f"NO DETECTION: all these data together have {significance:.1f}σ of an acoustic "
            f"feature, below the threshold of {threshold:g}σ, so they measure no cosmology. Add a "
            "detection.",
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


def is_detected(detection: Detection | None, without_feature: float, threshold: float) -> bool:
    """With no test against data, by whether most draws have a dip and a peak."""
    return detection.significance >= threshold if detection else without_feature < 0.5


def of_rulers(
    detection: Detection | None,
    without_feature: float,
    threshold: float,
    of_priors: Iterable[Problem],
) -> list[Iterable[Problem]]:
    """These checks, the graver first: a prior's edge may hide a feature, or follow from none."""
    of_feature = _of_detection(detection, without_feature, threshold)
    if is_detected(detection, without_feature, threshold):
        return [of_priors, of_feature]
    return [of_feature, of_priors]


def _of_detection(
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
            RULERS if detection is None else OF_LINEAR_POINT,
        )
