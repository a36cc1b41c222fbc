"""The numbers that a paper can quote for one tracer, and the problems that withhold the others."""

from dataclasses import dataclass

import numpy as np

from cobaya_bisq.checks import problems
from cobaya_bisq.checks.detection import Detection, Detector
from cobaya_bisq.checks.goodness import Goodness, goodness_of_fit
from cobaya_bisq.checks.policy import DETECTION, SHAPE_TEST, Policy, Problem
from cobaya_bisq.checks.priors import prior_share, problems_of_tracer
from cobaya_bisq.inference.sampling import prior_draws
from cobaya_bisq.mocks.survey import stored_truth
from cobaya_bisq.model.parameters import ANISOTROPIC, QUOTED, RULERS
from cobaya_bisq.model.tracer import Tracer
from cobaya_bisq.result.sampled import Constraint, Sampled

DRAWS = 4000  # of equal weight, on which the priors are judged
_UNUSUAL = 0.00135  # 3σ


@dataclass(frozen=True, eq=False)
class Summary:
    """One redshift bin or tracer. Keys carry no prefix. Without data, the checks are None.

    `constraints` holds only what its `policy` lets one quote.
    """

    tracer: Tracer
    policy: Policy
    constraints: dict[str, Constraint]
    mostly_prior: frozenset[str]
    without_feature: float
    detection: Detection | None
    detected: bool
    goodness: Goodness | None
    shape_p_value: float | None
    truth: dict[str, float]
    correlation: float | None  # of D_M and D_H

    @classmethod
    def of(cls, result: Sampled, tracer: Tracer) -> "Summary":
        spec, columns, prefix = result.configuration, result.columns, tracer.prefix
        policy, detection, goodness, shape_p_value, truth = (
            result.policy.of_part(),
            None,
            None,
            None,
            {},
        )
        if source := spec.source_of.get(prefix):
            posterior = spec.posterior_for_checks
            detector = Detector(posterior, prefix)
            detection, goodness = detector(), goodness_of_fit(posterior.part_of(prefix))
            if goodness.p_value >= problems.WORST_P_VALUE:
                shape_p_value = result.shape_test.p_value(prefix)
            policy = policy.adding(problems.of_settings(source, tracer))
            if posterior.priors.sampled_dependencies(tracer.name("r_d")):
                policy = policy.adding(problems.of_position(tracer, detector.r_d_elsewhere()))
            policy = policy.adding(problems.of_fit(goodness, _is_unusual(shape_p_value)))
            if source.files and len(source.measurement.samples) == 1:
                truth = stored_truth(next(iter(source.files)))
        without = 1 - float(
            np.average(columns[tracer.name("has_feature")], weights=columns["weight"])
        )
        detected = detection.significance >= result.threshold if detection else without < 0.5
        after = result.draws(DRAWS)
        # A problem that a graver one explains would only mislead.
        checks = [problems.of_detection(detection, without, result.threshold)]
        checks.insert(not detected, problems_of_tracer(tracer, spec.posterior.priors, after))
        for check in checks:
            if not Policy(policy.allow, policy.own).withholds("r_d"):
                policy = policy.adding(check)

        unmeasured = () if spec.posterior.measures_alpha_ap(tracer) else ANISOTROPIC
        constraints = {
            base: constraint
            for base in QUOTED
            if base not in unmeasured and not policy.withholds(base)
            if (constraint := result.constraint(base, tracer))
        }
        before = prior_draws(spec.posterior.priors, tracer)
        judged = [base for base in constraints if not (tracer.has_cosmology and base in RULERS)]
        correlation = None
        if "DM_over_rd" in constraints:
            distances = [columns[tracer.name(base)] for base in ("DM_over_rd", "DH_over_rd")]
            covariance = np.cov(distances, aweights=columns["weight"])
            correlation = float(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()))
        return cls(
            tracer,
            policy,
            constraints,
            frozenset(base for base in judged if prior_share(tracer, base, before, after) > 0.5),
            without,
            detection,
            detected,
            goodness,
            None if policy.withholds(SHAPE_TEST) else shape_p_value,
            truth,
            correlation,
        )

    @property
    def problems(self) -> list[Problem]:
        """This tracer's own."""
        return [*self.policy.own]

    @property
    def withheld(self) -> frozenset[str]:
        return frozenset(filter(self.policy.withholds, QUOTED))

    @property
    def notes(self) -> list[str]:
        notes = [self.verdict, *map(str, self.problems)]
        notes += [self.use_of_cosmology] * self.tracer.has_cosmology
        if self.goodness is not None and self.goodness.p_value >= problems.WORST_P_VALUE:
            notes.append(
                "χ² = {:.1f} for {:.1f} degrees of freedom (p = {:.2g}).".format(*self.goodness)
            )
        if (p_value := self.shape_p_value) is not None:
            verdict = (
                "unusual features at over 3σ" if _is_unusual(p_value) else "no unusual feature"
            )
            notes.append(f"The shape shows {verdict} (p = {p_value:.2g}).")
        return notes

    @property
    def use_of_cosmology(self) -> str:
        shape = " and the shape" if self.tracer.shape.is_cosmological else ", and the shape is free"
        return f"The cosmology sets the distances{shape}." * self.tracer.has_cosmology

    @property
    def significance(self) -> float | None:
        """Of the detection, if the model describes the data."""
        is_withheld = self.policy.withholds(DETECTION)
        return None if self.detection is None or is_withheld else self.detection.significance

    @property
    def verdict(self) -> str:
        if self.detection is None:
            test = "No likelihood of ours, so no test for a feature"
        elif self.significance is None:
            return "The model does not describe these data, so there is no test for a feature."
        else:
            test = (
                f"{'BAO detected at' if self.detected else 'NO DETECTION:'} "
                f"{self.significance:.1f}σ against no wiggles "
                f"(Δχ² = {self.detection.delta_chi2:.1f})"
            )
        return f"{test}. {self.without_feature:.1%} of draws have no dip and peak."


def _is_unusual(shape_p_value: float | None) -> bool:
    return shape_p_value is not None and shape_p_value < _UNUSUAL
